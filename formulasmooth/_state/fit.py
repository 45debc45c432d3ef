"""``FitState``: the one interface through which results, plots and tools read a fit."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple

import pandas as pd

from formulasmooth._base import Points, T, Vector
from formulasmooth._families import Family
from formulasmooth._formula import Design, DesignRows, ModelFrame
from formulasmooth._state.call import Call
from formulasmooth._state.coefficients import Coefficients
from formulasmooth._state.method import Feature, Method
from formulasmooth._state.predictor import Predictor
from formulasmooth._state.source import RowSource
from formulasmooth._state.statistics import NominalFamily, Statistics
from formulasmooth._state.tuning import Tuning

START = "start"  # among a selection's options, the arguments of the first model that the chosen one lacks


class Selection(NamedTuple):
    """How a search chose a fit's terms. ``search(fit of start, scope, **options)`` chooses again."""

    search: Callable[..., Any]
    start: str
    scope: tuple[str | None, ...]
    options: dict[str, Any]
    path: pd.DataFrame


@dataclass(frozen=True, eq=False, kw_only=True)
class FitState(Generic[T]):
    """The parts that every fit has, with workings of type T. Only a local smoother's predictor needs rows."""

    source: RowSource
    method: Method
    predictor: Predictor
    statistics: Statistics
    tuning: Tuning | None = None
    selection: Selection | None = None

    @property
    def workings(self) -> T:
        """The fit on its own rows. A loaded fit rebuilds it from them when it is first used."""
        return self.statistics.deferred.value

    @property
    def call(self) -> Call:
        return self.source.call

    @property
    def design(self) -> Design:
        return self.source.design

    @property
    def frame(self) -> ModelFrame:
        """All the rows, or an error if they are not in memory."""
        return self.source.collect().frame

    @property
    def weights(self) -> Vector:
        """The prior weights. For successes and failures they include the trials."""
        frame = self.frame
        return frame.weights * frame.y.sum(axis=1) if frame.y.shape[1:] == (2,) else frame.weights

    @property
    def n(self) -> int:
        return self.source.n

    @property
    def coefficients(self) -> Coefficients | None:
        return self.predictor.coefficients

    @property
    def family(self) -> Family | NominalFamily:
        return self.statistics.family

    @property
    def edf(self) -> float:
        return self.statistics.edf

    def require(self, *features: Feature) -> None:
        """Refuse, with the model's own reason, if it lacks one of these features."""
        self.method.require(self.call, *features)

    def points(self, rows: DesignRows) -> Points:
        """Rows as the predictor and the smoother take them."""
        return self.predictor.points(rows)

    def rows_at(self, new: Any) -> DesignRows:
        """The complete rows of new data, or the fit's own if there are none."""
        return self.frame.rows if new is None else self.design.evaluate(new)


class PartColumns(NamedTuple):
    """A linear predictor that has a formula. Its columns in the basis begin with those of its design."""

    name: str
    design: Design
    columns: slice

    @property
    def matrix(self) -> slice:
        """Those that are its model matrix."""
        return slice(self.columns.start, self.columns.start + len(self.design.column_names))

    @property
    def prefix(self) -> str:
        """What its coefficients' names begin with."""
        return f"{self.name}~" if self.name else ""


def parts_of(state: FitState) -> list[PartColumns]:
    """The mean, which has no name, and then any other parts that have coefficients beside its own."""
    places = dict(getattr(state.predictor, "places", ()))
    designs = {"": state.design, **(state.design.parts if places else {})}
    return [PartColumns(name, own, places.get(name, slice(0, None))) for name, own in designs.items()]
