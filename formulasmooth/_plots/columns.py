"""The data columns behind a fit, as a plot sees them: along an axis, as groups, or held at one value."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from formulasmooth._base.arrays import Positions, Vector
from formulasmooth._base.cached import cached
from formulasmooth._base.errors import Error, FitWarning, listing
from formulasmooth._formula.labels import label
from formulasmooth._formula.language.formula import Expression
from formulasmooth._formula.values import Factor, Times, numbers
from formulasmooth._plots.drawing.canvas import Scale, finite_range
from formulasmooth._plots.drawing.points import evenly_spaced
from formulasmooth._report.numbers import number
from formulasmooth._state.fit import FitState
from formulasmooth._state.regression import RegressionState

S = TypeVar("S", bound=FitState, covariant=True)
STEPS = 200  # evenly spaced points on a curve; as many again are placed at quantiles of the data
MOST_STEPS = 1000  # more points on a curve would be less than a pixel apart
MARGIN = 0.03  # the share of the range by which a grid passes the data, so that no row is on the frame
MOST_HELD = 6  # the footnote has room for the values of this many columns


def plain_name(variable: Expression) -> str:
    """A column's name without back-ticks, or an expression as typed."""
    return variable.node.value if variable.node.kind == "name" else variable.name


def response_name(state: FitState) -> str:
    response = state.design.parsed.response
    assert response is not None
    return plain_name(response)


def time_scale(name: str, kind: str, zone: Any) -> Scale:
    """The axis for a column of this kind: dates show as dates, and durations name their unit."""
    return Scale(f"{name} (days)" if kind == "duration" else name, dates=kind == "datetime", zone=zone)


class Column:
    """One data column on the rows of a fit. ``values`` holds numbers, days or the codes of levels."""

    def __init__(self, state: FitState, name: str, series: pd.Series, value: Any) -> None:
        rows = state.frame.rows
        self.name, kept = name, slice(None) if rows.kept is None else rows.kept
        self._times = value if isinstance(value, Times) else None
        factors = [factor for factor in state.design.factors if name in factor.sources]
        # factor(round(x)) may be undefined between the observed values, and cut(x, 3) beyond them.
        self._only_seen = bool(factors)
        self.values: Any = (value.codes if isinstance(value, Factor) else numbers(value))[kept]
        self.scale = time_scale(name, value.kind, value.zone) if self._times else Scale(name)
        if not (factors or isinstance(value, Factor)):
            return
        codes, distinct = pd.factorize(self.values, sort=True, use_na_sentinel=False)
        if isinstance(value, Factor) or len(distinct) <= max(len(factor.labels) for factor in factors):
            examples = np.empty(len(distinct), dtype=np.intp)
            examples[codes] = np.arange(len(codes))
            own = [factor for factor in factors if factor.sources == (name,)]
            order = np.argsort(rows.values[own[0].name][examples], kind="stable") if own else slice(None)
            self._levels = series.iloc[np.arange(len(series))[kept][examples[order]]]
            self.values = np.argsort(np.arange(len(distinct))[order])[codes]
            self.scale = Scale(name, [label(level) for level in self._levels])

    @property
    def discrete(self) -> bool:
        return self.scale.levels is not None

    @cached
    def typical(self) -> Any:
        """The commonest level, or a median that occurs in the data."""
        if self.discrete:
            return np.bincount(self.values).argmax()
        known = self.values[np.isfinite(self.values)]
        return np.partition(known, (len(known) - 1) // 2)[(len(known) - 1) // 2]

    def grid(self, rows: Any = slice(None), steps: int = STEPS) -> Vector:
        """Where to evaluate a curve through these rows: evenly, and more finely where they are dense."""
        seen = np.unique(self.values[rows])
        seen = seen[np.isfinite(seen)]
        if self.discrete or not len(seen):
            return seen
        if self._only_seen or len(seen) == 1:
            return seen[evenly_spaced(len(seen), steps * MOST_STEPS // STEPS)]
        return np.union1d(seen[evenly_spaced(len(seen), steps)], np.linspace(seen[0], seen[-1], steps))

    def even_grid(self, steps: int) -> tuple[Vector, Vector]:
        """Evenly spaced places a little past the data, and for each the value to evaluate there."""
        low, high = finite_range(self.values)
        margin = MARGIN * (high - low)
        places = np.linspace(low - margin, high + margin, steps)
        return places, self.allowed(places)

    def allowed(self, values: Vector) -> Vector:
        """The nearest values at which the formula is likely to be defined."""
        if self._only_seen:
            seen = self.grid()
            return seen[np.searchsorted((seen[1:] + seen[:-1]) / 2, values)]
        low = np.nanmin(self.values)
        return np.maximum(values, low) if values.min() <= 0 <= low else values  # log(x) and sqrt(x) end at 0

    def raw(self, values: Any) -> Any:
        """Numbers or level codes, converted back to the column's own type."""
        if self.discrete:
            return self._levels.array.take(np.asarray(values, dtype=np.intp))
        return (
            Times(np.asarray(values), self._times.kind, self._times.zone).to_pandas()
            if self._times
            else values
        )

    def text(self, value: Any) -> str:
        if self.discrete or self._times:
            return label(self.raw([value])[0])
        return number(float(value))


class Groups(NamedTuple):
    """The combinations of some discrete columns that occur in the rows."""

    heading: str
    labels: list[str]
    codes: Positions  # of each row
    values: dict[str, Positions]  # of each combination, by column

    def members(self) -> list[Any]:
        """The rows of each combination."""
        if len(self.labels) == 1:
            return [slice(None)]
        order = np.argsort(self.codes.astype(np.min_scalar_type(len(self.labels))), kind="stable")
        return np.split(order, np.cumsum(np.bincount(self.codes, minlength=len(self.labels)))[:-1])


class Columns(Generic[S]):
    """A fit's predictors as data columns, of which ``at`` holds some at given values."""

    def __init__(self, state: S, at: Mapping[str, Any] | None = None) -> None:
        design = state.design
        self.state, self._read = state, dict[str, Column]()
        self.table = design.with_env_columns(state.call.table)
        self._evaluator = design.evaluator(self.table)
        known = design.learnt.columns
        reads = (name for part in design.parsed.predictors for name in part.reads if name in known)
        self.needed = list(
            dict.fromkeys(reads)
        )  # all that a prediction reads, including the offsets' columns
        in_terms = {name for part in design.parsed.variables for name in part.reads}
        self.predictors = [name for name in self.needed if name in in_terms]
        if at is not None and not (isinstance(at, Mapping) and all(map(pd.api.types.is_scalar, at.values()))):
            raise Error(f'at must give one value for each column to hold, as in at={{"z": 1}}, not {at!r}.')
        self.at = dict(at or {})
        self.require("at", list(self.at))

    def __getitem__(self, name: str) -> Column:
        if name not in self._read:
            self._read[name] = Column(self.state, name, self.table.column(name), self._evaluator.column(name))
        return self._read[name]

    def require(self, argument: str, names: Sequence[Any]) -> None:
        """Refuse names that are not the fit's predictors."""
        for name in names:
            if name not in self.predictors:
                raise Error(
                    f"{argument} names {name!r}, which is not a predictor column of "
                    f"{self.state.call.formula!r}. Those are: {listing(self.predictors, 20) or 'none'}."
                )

    def chosen(self, x: Any) -> list[str]:
        """The columns that ``x=`` names, as a list."""
        names = list(x) if isinstance(x, list | tuple | pd.Index) else [] if x is None else [x]
        self.require("x", names)
        if len({*names, *self.at}) < len(names) + len(self.at):
            raise Error(f"x={x!r} and at={self.at!r} must name each column at most once between them.")
        return names

    @cached
    def continuous(self) -> list[str]:
        """The numeric predictors that ``at`` leaves free."""
        return [name for name in self.predictors if name not in self.at and not self[name].discrete]

    @cached
    def discrete(self) -> list[str]:
        """The predictors with levels that ``at`` leaves free."""
        return [name for name in self.predictors if name not in self.at and self[name].discrete]

    def groups(self, names: Sequence[str]) -> Groups:
        """The combinations of these columns, in the order of their levels. No columns give one group."""
        codes = np.zeros(self.state.n, dtype=np.intp)
        for name in names:
            column = self[name]
            codes = pd.factorize(codes * len(column.scale.levels or ()) + column.values, sort=True)[0]
        examples = np.zeros(codes.max() + 1, dtype=np.intp)
        examples[codes] = np.arange(len(codes))
        values = {name: self[name].values[examples] for name in names}
        parts = [np.array(self[name].scale.levels, dtype=object)[values[name]] for name in names]
        labels = [", ".join(each) for each in zip(*parts, strict=True)] or [""]
        return Groups(", ".join(names), labels, codes, values)

    def frame(self, varied: Mapping[str, Any], size: int) -> pd.DataFrame:
        """New rows with these columns as given, and the others at their ``at`` or typical values."""
        columns = {}
        for name in self.needed:
            if name in self.at and name not in varied:
                columns[name] = [self.at[name]] * size
            else:
                values = varied[name] if name in varied else self[name].typical
                columns[name] = self[name].raw(np.broadcast_to(values, size))
        return pd.DataFrame(columns, index=pd.RangeIndex(size))

    def held(self, names: Sequence[str]) -> str:
        """A sentence that says where these columns are held. It is empty if there are none."""
        values = [
            label(self.at[name]) if name in self.at else self[name].text(self[name].typical)
            for name in names[:MOST_HELD]
        ]
        more = f" and {len(names) - MOST_HELD} more at typical values" if len(names) > MOST_HELD else ""
        return f"At {', '.join(map('{} = {}'.format, names, values))}{more}." if names else ""

    def shown(self) -> Any:
        """The rows to draw: those of the levels that ``at`` names."""
        masks = [
            np.array([level == label(value) for level in self[name].scale.levels or ()])[self[name].values]
            for name, value in self.at.items()
            if self[name].discrete
        ]
        return np.flatnonzero(np.all(masks, axis=0)) if masks else slice(None)

    def weights(self, rows: Any = slice(None)) -> Vector | None:
        """The weights of these rows, if they differ."""
        weights = (self.state.rows if isinstance(self.state, RegressionState) else self.state.frame).weights[
            rows
        ]
        return weights if len(weights) and np.ptp(weights) else None


@contextmanager
def on_a_grid() -> Iterator[list[str]]:
    """Turn a fit's warnings about new rows, whose numbers mean nothing to the user, into a footnote."""
    notes: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", FitWarning)
        yield notes
    for each in caught:
        if not issubclass(each.category, FitWarning):
            warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)
    if any(issubclass(each.category, FitWarning) for each in caught):
        notes.append("Away from the rows, the fit is in places undefined or unreliable.")
