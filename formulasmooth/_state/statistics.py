"""A regression on its own rows: its residuals, its hat values and the statistics of its whole fit."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, ClassVar, Protocol, cast

import numpy as np
import pandas as pd

from formulasmooth._base import Deferred, Mask, Matrix, Positions, R, T, Vector, cached, dot, fieldwise
from formulasmooth._families import Family
from formulasmooth._formula import DesignRows, ModelFrame
from formulasmooth._numerics import each_block
from formulasmooth._report import Leverage, quartiles
from formulasmooth._report.leverage import leverage, merge_leverage
from formulasmooth._smoothing import BasisSmoother, Smoother, Submodels, criteria
from formulasmooth._state.likelihood import FittedRows, Likelihood
from formulasmooth._state.method import Method
from formulasmooth._state.normal import NormalErrors, aliasing_limits
from formulasmooth._state.source import InMemory, RowSource

PERFECT = 1e-15  # residuals this small beside the fitted values are rounding error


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


@dataclass(frozen=True)
class NominalFamily:
    """What the tools ask of a ``Family``, for a model whose response is a class or that has none."""

    name: str
    has_likelihood: bool = False
    known_dispersion: ClassVar[bool] = True
    estimates_theta: ClassVar[bool] = False
    extra_parameters: ClassVar[int] = 0
    is_linear: ClassVar[bool] = False
    is_joint: ClassVar[bool] = False


def column_means(source: RowSource, part: str = "") -> Vector:
    """Those of the model matrix of the mean, or of another part."""

    def sums(own: InMemory) -> Vector:
        rows = own.frame.rows.parts[part] if part else own.frame.rows
        return np.sum(list(each_block(lambda block: rows[block].sum(axis=0), rows.shape)), axis=0)

    return source.reduce(sums, sum) / source.n


class statistic(cached[T]):
    """A number that the model may give under this name. The decorated method is its usual definition."""

    def __init__(self, usual: Callable[[Any], T]) -> None:
        @wraps(usual)
        def compute(own: Any) -> T:
            if usual.__name__ in own.given:
                return own[usual.__name__]
            return getattr(own.rebuilt.value, usual.__name__) if own.rebuilt else usual(own)

        super().__init__(compute)


@dataclass(eq=False, repr=False)
class Statistics:
    """Each is computed when it is first used.

    ``given`` holds numbers, or functions that take these statistics. It may also have some that only one
    model has, such as a quantile fit's ``"tied"``. A loaded fit is given all that were saved, and asks for
    any other from the statistics that are ``rebuilt`` on its rows.
    """

    n: int
    family: Family | NominalFamily
    deferred: Deferred[Any]  # the workings
    given: dict[str, Any] = field(default_factory=dict)
    rebuilt: "Deferred[Statistics] | None" = None

    def __getitem__(self, name: str) -> Any:
        """A number that the model gave."""
        if self.rebuilt and name not in self.given:
            return self.rebuilt.value[name]
        if callable(value := self.given[name]):
            value = self.given[name] = value(self)
        return value

    @property
    def workings(self) -> Workings:
        return self.deferred.value

    @statistic
    def edf(self) -> float:
        return float(self.workings.rows.hat.sum())

    @statistic
    def df_residual(self) -> float:
        return self.n - self.edf

    @property
    def observations(self) -> float:
        """The sample size in Schwarz's criterion."""
        return self.given.get("observations", self.n)

    @statistic
    def comparison_df(self) -> float:
        """The degrees of freedom that the fit is charged in a test against another."""
        return self.edf

    @statistic
    def parameters(self) -> float:
        """The number that an information criterion charges for."""
        return self.edf + self.family.extra_parameters

    @statistic
    def deviance(self) -> float:
        """For least squares, this is the weighted residual sum of squares."""
        residuals = self.workings.rows.deviance_residuals
        return dot(residuals, residuals)

    @statistic
    def null_deviance(self) -> float:
        return self.workings.likelihood.null_deviance(self.workings.source)

    @statistic
    def pearson_statistic(self) -> float:
        """It estimates the dispersion. With normal errors it is the deviance."""
        return self.deviance

    @statistic
    def dispersion(self) -> float:
        return 1.0 if self.family.known_dispersion else self.estimated_dispersion

    @statistic
    def r_squared(self) -> float:
        return 1 - criteria.ratio(self.deviance, self.null_deviance)

    @statistic
    def total_weight(self) -> float:
        return self.workings.likelihood.total_weight(self.workings.source)

    @statistic
    def log_likelihood(self) -> float:
        return self.workings.likelihood.log_likelihood(self.workings.source, self.deviance)

    @statistic
    def is_perfect(self) -> bool:
        """Whether a least squares fit on a basis has residuals that are no more than rounding error."""
        method, source = self.workings.method, self.workings.source
        return method.additive_errors and self.deviance <= PERFECT**2 * source.response_squares

    @statistic
    def term_centres(self) -> Vector | float:
        """What each column is centred at in a term: its plain mean, as in R."""
        source = self.workings.source
        return column_means(source) if source.design.intercept else 0.0

    @statistic
    def smooth_tests(self) -> pd.DataFrame | None:
        """The approximate test that each smooth term is zero, if the model is additive."""
        return None

    @statistic
    def choices(self) -> Mapping[str, Any]:
        """What the model's searches chose. When its workings are rebuilt, they ask for it by ``recalled``."""
        return {}

    @statistic
    def quick_hat_values(self) -> bool:
        """Whether the hat values cost little enough for a summary to show them."""
        return True

    @statistic
    def leverage(self) -> Leverage:
        """The rows that stand out."""
        return self._diagnosis[1]

    @statistic
    def quartiles(self) -> dict[str, list[float]]:
        """The extremes and quartiles of the hat values and of any additive errors' weighted residuals."""
        return dict(zip(("hat", "residuals"), self._summary_pass[0], strict=False))

    @statistic
    def loocv(self) -> float:
        return self._diagnosis[0] / self.total_weight

    @property
    def gcv(self) -> float:
        return criteria.gcv(self.deviance, self.total_weight, self.edf, self.n)

    @property
    def dispersion_df(self) -> float:
        """The degrees of freedom behind the dispersion. They are infinite if it is known."""
        return math.inf if self.family.known_dispersion else self.df_residual

    @property
    def estimated_dispersion(self) -> float:
        """Pearson's statistic over the residual df, even if the family fixes the dispersion."""
        return criteria.ratio(self.pearson_statistic, self.df_residual)

    @property
    def sigma(self) -> float:
        return math.sqrt(self.dispersion)

    @property
    def scale(self) -> float:
        """Sigma as a divisor. It is NaN for a perfect fit."""
        return self.sigma or math.nan

    def information(self, cost: float) -> float:
        """Minus twice the log-likelihood, plus a cost for each parameter."""
        return -2 * self.log_likelihood + cost * self.parameters if self.dispersion_df else math.nan

    def rstandard(self, rows: FittedRows) -> Vector:
        return rows.rstandard(self.scale)

    def cooks_distance(self, rows: FittedRows) -> Vector:
        return rows.cooks_distance(self.edf or math.nan, self.scale)

    def leverage_of(self, rows: FittedRows) -> Leverage:
        return leverage(rows.source.index, rows.hat, self.cooks_distance(rows), self.edf / self.n)

    def _diagnose(self, rows: FittedRows) -> tuple[float, Leverage]:
        with np.errstate(over="ignore"):  # a step on the log scale can be vast
            press = dot(rows.weights, rows.left_out**2)
        return press, self.leverage_of(rows)

    @cached
    def _diagnosis(self) -> tuple[float, Leverage]:
        """The weighted sum of squared leave-one-out residuals, and the rows that stand out, from one pass."""
        return self._diagnose(self.workings.rows) if self.workings.source.in_memory else self._summary_pass[1]

    @cached
    def _summary_pass(self) -> tuple[list[list[float]], Any]:
        """The quartiles and, where another pass would be costly, the diagnosis."""
        workings, source = self.workings, self.workings.source
        if not self.quick_hat_values:
            return [[], quartiles(workings.rows.pearson)], None

        def of_part(part: InMemory) -> tuple[list[Vector], Callable[[], Any]]:
            rows = workings.on(part)
            columns = [rows.hat, rows.pearson] if workings.method.additive_errors else [rows.hat]
            return columns, lambda: None if source.in_memory else self._diagnose(rows)

        return source.quartiles(of_part, fieldwise(sum, merge_leverage))
