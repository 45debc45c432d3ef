"""``FitState``: the one interface through which results, plots and tools read a fit."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from formulasmooth._base.arrays import Matrix, Points, Vector
from formulasmooth._base.errors import Error, listing
from formulasmooth._formula import Design, DesignRows, ModelFrame
from formulasmooth._state.call import Call
from formulasmooth._state.source import RowSource
from formulasmooth._state.tuning import Tuning


@dataclass(frozen=True)
class Loss:
    """What a regression's error on a held-out row costs. This one is the squared error."""

    name: ClassVar[str] = "mse"

    def __call__(self, residuals: Vector) -> Vector:
        return residuals**2


@dataclass(frozen=True)
class Method:
    """What the shared code must know of a model, beyond its smoother."""

    name: str = ""  # the summary's first setting
    settings: Sequence[tuple[str, str]] = ()  # those that follow the tuning value
    no_data: str = "no rows are near enough. Smooth more widely."  # why a fit can be NaN, and the remedy
    averages: bool = False  # whether the smoother's weights are all positive, and so cannot explode
    lazy: bool = False  # whether hat values cost so much more than fitted values that they should wait
    local: bool = False  # whether it works on coordinates, with a fit for each level of the factors
    unpenalised: bool = False  # whether the smoother is the projection onto the model matrix
    basis: Callable[[DesignRows], Points] | None = None  # if it has more columns than the model matrix
    jumps: bool = False  # whether the fit jumps as rows enter its window, so that it has no slope
    loss: Loss = Loss()
    estimand: str = ""  # what a prediction estimates, if it is not the mean
    curve: Callable[..., Any] | None = None  # what a plot calls in place of ``predict``, with the state first
    held_out: Mapping[str, Any] = field(default_factory=dict)  # the arguments of ``predict`` for test rows
    defaults: Mapping[str, Any] = field(default_factory=dict)  # of the arguments that the call may leave out
    # The reason and the remedy for each thing that has no meaning for the model, as ``require`` names them.
    lacks: Mapping[str, str] = field(default_factory=dict)


class Selection(NamedTuple):
    """How a search chose a fit's terms. ``search(fit of start, scope, **options)`` chooses again."""

    search: Callable[..., Any]
    start: str
    scope: tuple[str | None, ...]
    options: dict[str, Any]
    path: pd.DataFrame


@dataclass(frozen=True, eq=False, kw_only=True)
class FitState:
    """The parts that every fit has. Regressions, classifiers and densities each add their own."""

    source: RowSource
    method: Method = Method()
    tuning: Tuning | None = None
    selection: Selection | None = None

    @property
    def call(self) -> Call:
        return self.source.call

    @property
    def frame(self) -> ModelFrame:
        return self.source.frame

    @property
    def design(self) -> Design:
        return self.source.frame.design

    @property
    def n(self) -> int:
        return self.source.n

    def require(self, *things: str) -> None:
        """Refuse, with the model's own reason, if it lacks one of these things."""
        for thing in things:
            if thing in self.method.lacks:
                raise Error(f"{self.call} has no {thing}. {self.method.lacks[thing]}")

    def choices(self) -> dict[str, Any]:
        """What the model's searches chose. When a saved fit is loaded, they ask for it with ``recalled``."""
        return {"tuning": self.tuning.tuned} if self.tuning else {}

    def values_at(self, rows: DesignRows) -> Matrix:
        """The fit at a few of its rows, by which a loaded fit is checked."""
        raise NotImplementedError

    def own_plots(self) -> dict[str, Callable[..., Any]]:
        """The kinds of plot that only this model has. Each takes the state, the Axes and its options."""
        return {}

    def points(self, rows: DesignRows) -> Points:
        """Rows as the fit's smoother takes them."""
        if self.method.local:
            return coordinates_of(rows)
        return self.method.basis(rows) if self.method.basis else rows

    def table_rows(self) -> dict[str, str | float]:
        """What a printed fit and a table of models show of this model, beside any coefficients."""
        return {}

    def rows_at(self, new: Any) -> DesignRows:
        """The complete rows of new data, or the fit's own if there are none."""
        return self.source.collect().frame.rows if new is None else self.design.evaluate(new)


def coordinates_of(rows: DesignRows) -> Matrix:
    """The coordinates, after a column of level codes if there are factors."""
    coordinates = rows.coordinates()
    if coordinates.groups is None:
        return coordinates.x
    unseen = np.flatnonzero(coordinates.groups < 0)
    if len(unseen):
        factors = rows.design.factors
        first = " with ".join(f"{f.name}={f.labels[rows.values[f.name][unseen[0]]]!r}" for f in factors)
        raise Error(
            f"The fit had no rows of {first}, so it has no curve for rows {listing(rows.index[unseen])}. "
            "Each combination of levels is fitted on its own. Leave those rows out."
        )
    return np.column_stack([coordinates.groups, coordinates.x])
