"""A regression on its own rows: the part that residuals, hat values and robust errors come from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol, cast

import numpy as np

from formulasmooth._base import Mask, Matrix, Positions, R, Vector, cached
from formulasmooth._families import Family
from formulasmooth._formula import DesignRows, ModelFrame
from formulasmooth._smoothing import BasisSmoother, Smoother, Submodels
from formulasmooth._state.likelihood import FittedRows, Likelihood
from formulasmooth._state.method import Method
from formulasmooth._state.normal import NormalErrors, aliasing_limits
from formulasmooth._state.source import InMemory, RowSource


class EffectsOnRows(Protocol):
    """The random effects among ``size`` coefficients."""

    @property
    def size(self) -> int: ...

    def entries(self, rows: FittedRows) -> tuple[Positions, Positions]:
        """Each pair of a row and an effect that acts on it."""


class RandomEffects(EffectsOnRows, Protocol):
    """Those of a smoother. ``nested`` marks the effects whose rows all lie in one cluster."""

    def predicted(self, rows: FittedRows, nested: Mask) -> Vector:
        """The part of the linear predictor that comes from the nested effects."""

    def completed(self, root: Matrix, smoother: Any, sigma: float, nested: Mask | None) -> Matrix:
        """A sandwich's root, with the variation of the other effects, which the residuals do not show."""

    def redrawn(self, rows: FittedRows, sigma: float, rng: np.random.Generator, count: int) -> Matrix:
        """The change in the linear predictor under each of some new draws of the effects."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Workings:
    """A likelihood of the rows and, unless the model has none, the linear smoother that it ends as."""

    source: RowSource
    method: Method
    likelihood: Likelihood = field(default_factory=NormalErrors)
    y: Vector = field(default_factory=lambda: np.empty(0))  # the working response less the offset
    smoother: Smoother | None = None
    of_coefficients: BasisSmoother | None = None  # if another smoother gives the coefficients
    points: Callable[[DesignRows], Any] | None = None  # rows as the smoother takes them, if not as they are
    robustness: Vector | None = None  # the factor on each row's weight, if the fit resists outliers
    random: RandomEffects | None = None
    own: Any = None  # anything else that only this model's result reads
    sums: dict[Any, Vector] = field(default_factory=dict)  # what ``summed`` gives without a pass

    @property
    def family(self) -> Family:
        return self.likelihood.family

    @property
    def basis(self) -> BasisSmoother:
        """The smoother of the coefficients, which is usually the smoother itself."""
        return self.of_coefficients or cast(BasisSmoother, self.smoother)

    @cached
    def rows(self) -> FittedRows:
        """The statistics of all the rows, or an error if they are not in memory."""
        return self.likelihood.fitted_rows(self.source.collect(), self.smoother, self.y, self.method)

    @property
    def hat(self) -> Vector:
        return self.rows.hat

    def on(self, part: InMemory) -> FittedRows:
        """The statistics of one partition of the source."""
        if self.source.in_memory:
            return self.rows
        if self.smoother is None:
            return self.likelihood.fitted_rows(part, None, self.y, self.method)
        rows, weights, y = part.smoother_rows()
        smoother = self.basis.on_rows(self.points(part.frame.rows) if self.points else rows, weights, y)
        return self.likelihood.fitted_rows(part, smoother, y, self.method)

    def basis_on(self, rows: FittedRows) -> BasisSmoother:
        """The smoother of the coefficients, holding the rows of one partition."""
        return cast(BasisSmoother, self.basis if self.source.in_memory else rows.smoother)

    def reduce(self, work: Callable[..., R], merge: Callable[[Any], Any], **arguments: Any) -> R:
        """``RowSource.reduce``, for work that takes the partition's ``FittedRows``."""
        return self.source.reduce(lambda part, *given: work(self.on(part), *given), merge, **arguments)

    def summed(self, term: Callable[["Workings", FittedRows], Vector]) -> Vector:
        """The sum over the partitions of ``term(workings, rows)``."""
        return self.sums[term] if term in self.sums else self.reduce(lambda rows: term(self, rows), sum)

    def map(self, work: Callable[..., Any], *columns: str, **arguments: Any) -> Any:
        """``RowSource.map``, for work that takes the partition's ``FittedRows``."""
        return self.source.map(lambda part, *given: work(self.on(part), *given), *columns, **arguments)

    def submodels(self, frame: ModelFrame | None) -> Submodels:
        """The unpenalised models made of the fit's own columns, or of another frame's on the same rows."""
        limits = aliasing_limits(frame.design if frame else self.source.design)
        return self.likelihood.submodels(self.basis, frame, limits)
