"""The data columns behind a fit, as a plot sees them: along an axis, as groups, or held at one value."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

import numpy as np
import pandas as pd

from formulasmooth._base import Error, Positions, Vector, cached, held_warnings
from formulasmooth._formula import Expression, Factor, Node, Table, label
from formulasmooth._plots.drawing.canvas import Scale, finite_range
from formulasmooth._plots.drawing.curves import Cloud, evenly_spaced
from formulasmooth._plots.drawing.maps import Plane
from formulasmooth._state import FitState
from formulasmooth._state.data_columns import DataColumn, DataColumns
from formulasmooth._state.marginal.grid import MAKE_FACTORS

S = TypeVar("S", bound=FitState, covariant=True)
Names = str | Sequence[str] | None  # the option x, or another that names columns
Held = Mapping[str, Any] | None  # the option at
STEPS = 200  # evenly spaced points on a curve; as many again are placed at quantiles of the data
MOST_STEPS = 1000  # more points on a curve would be less than a pixel apart
MARGIN = 0.03  # the share of the range by which a grid passes the data, so that no row is on the frame
MOST_HELD = 6  # the footnote has room for the values of this many columns
HALVINGS = 30  # of the gap between two rows, which place a step of cut() far closer than a pixel
FEW_WHOLE = 20  # over a wider range, matplotlib's own ticks are whole numbers
QUARTILES = (0.25, 0.5, 0.75)
FACTORS = (*MAKE_FACTORS, "relevel", "C")
LOGARITHMS = ("log", "log2", "log10")


def plain_name(variable: Expression) -> str:
    """A column's name without back-ticks, or an expression as typed."""
    return variable.node.value if variable.node.kind == "name" else variable.name


def response_name(state: FitState) -> str:
    response = state.design.parsed.response
    assert response is not None
    return plain_name(response)


def time_scale(name: str, column: Any) -> Scale:
    """The axis for a column's ``kind`` and ``zone``: dates show as dates, and durations name their unit."""
    unit = " (days)" if column.kind == "duration" else ""
    return Scale(name + unit, dates=column.kind == "datetime", zone=column.zone)


def _only_logged(node: Node, name: str) -> bool:
    """Whether the expression reads this column only as the argument of a logarithm."""
    if node.kind == "name":
        return bool(node.value != name)
    if node.kind == "call" and node.value.removeprefix("np.") in LOGARITHMS and node.args[0].kind == "name":
        return True
    return all(_only_logged(arg, name) for arg in node.args)


def _unwrapped(node: Node) -> Node:
    """The expression inside ``factor()`` or the like, which unlike the factor may take a new value."""
    return _unwrapped(node.args[0]) if node.kind == "call" and node.value in FACTORS else node


class Column(DataColumn):
    """A predictor along an axis."""

    def __init__(self, state: FitState, name: str, series: pd.Series, value: Any) -> None:
        super().__init__(state, name, series, value)
        self._design = state.design
        self._variables = [part for part in state.design.parsed.variables if name in part.reads]

    @cached
    def scale(self) -> Scale:
        """The axis, which is logarithmic if the terms read only the column's logarithm."""
        if self.discrete:
            return Scale(self.name, self.labels)
        if self.times:
            return time_scale(self.name, self.times)
        low, high = finite_range(self.values)
        logged = self._variables and all(_only_logged(part.node, self.name) for part in self._variables)
        if low > 0 and logged:
            return Scale(self.name, log=(low, high))
        return Scale(self.name, whole=high - low <= FEW_WHOLE and not np.any(self.values % 1))

    @cached
    def indicator(self) -> bool:
        """Whether the column is numeric but holds only 0 and 1, and so marks two groups."""
        return self.scale.whole and finite_range(self.values) == (0, 1)

    @cached
    def position(self) -> int:
        """Where the formula first reads the column."""
        return min(part.node.start for part in self._variables)

    @cached
    def _step_edges(self) -> Vector:
        """Both sides of each step that a factor such as ``cut(x, 3)`` takes between the rows."""
        seen = np.unique(self.values[np.isfinite(self.values)])
        seen = seen[evenly_spaced(len(seen), MOST_STEPS)]
        names = {factor.name for factor in self._design.factors if factor.sources == (self.name,)}
        nodes = [_unwrapped(part.node) for part in self._variables if part.name in names]

        def levels(values: Vector) -> Any:
            evaluate = self._design.evaluator(Table.of({self.name: self.raw(values)}))
            found = map(evaluate, nodes)
            labelled = [each.by_row(each.labels, "") if isinstance(each, Factor) else each for each in found]
            return np.column_stack(labelled)

        if not nodes:
            return seen[:0]
        found = levels(seen)
        before = np.flatnonzero((found[1:] != found[:-1]).any(axis=1))
        if not len(before):
            return seen[:0]
        # Each side moves only within its own level, since a level between the two may have no rows.
        own, other = np.r_[before, before + 1], np.r_[before + 1, before]
        inside, outside = seen[own], seen[other]
        for _ in range(HALVINGS):
            middle = (inside + outside) / 2
            try:
                same = (levels(middle) == found[own]).all(axis=1)
            except Error:  # the formula is undefined between these rows, so the step has no known place
                break
            inside, outside = np.where(same, middle, inside), np.where(same, outside, middle)
        return inside

    @cached
    def typical(self) -> Any:
        """The commonest level, or a median that occurs in the data."""
        if self.discrete:
            return np.bincount(self.values).argmax()
        known = self.values[np.isfinite(self.values)]
        return np.partition(known, (len(known) - 1) // 2)[(len(known) - 1) // 2]

    def representatives(self) -> Vector:
        """The values that get a curve each: all the levels or few numbers, or else the quartiles."""
        if len(seen := np.unique(self.values)) <= len(QUARTILES) or self.discrete:
            return seen
        return np.unique(np.nanquantile(self.values, QUARTILES, method="inverted_cdf"))

    def grid(self, rows: Any = slice(None), steps: int = STEPS) -> Vector:
        """Where to evaluate a curve through these rows: evenly, and more finely where they are dense."""
        seen = np.unique(self.values[rows])
        seen = seen[np.isfinite(seen)]
        if self.discrete or len(seen) <= 1:
            return seen
        if self.in_factor:
            edges = self._step_edges[(seen[0] < self._step_edges) & (self._step_edges < seen[-1])]
            return np.union1d(seen[evenly_spaced(len(seen), steps * MOST_STEPS // STEPS)], edges)
        spaced = np.geomspace if self.scale.log else np.linspace
        return np.union1d(seen[evenly_spaced(len(seen), steps)], spaced(seen[0], seen[-1], steps))

    def even_grid(self, steps: int) -> tuple[Vector, Vector]:
        """Evenly spaced places a little past the data, and for each the value to evaluate there."""
        low, high = finite_range(self.scale.evened(self.values))
        margin = MARGIN * (high - low)
        places = self.scale.restored(np.linspace(low - margin, high + margin, steps))
        return places, self.allowed(places)

    def allowed(self, values: Vector) -> Vector:
        """The nearest values at which the formula is likely to be defined."""
        if self.in_factor:
            seen = self.grid()
            return seen[np.searchsorted((seen[1:] + seen[:-1]) / 2, values)]
        low = np.nanmin(self.values)
        return np.maximum(values, low) if values.min() <= 0 <= low else values  # log(x) and sqrt(x) end at 0


class Columns(DataColumns[Column], Generic[S]):
    """A fit's predictors as data columns, of which ``at`` holds some at given values."""

    state: S

    def __init__(self, state: S, at: Held = None) -> None:
        super().__init__(state, Column)
        if at is not None and not (isinstance(at, Mapping) and all(map(pd.api.types.is_scalar, at.values()))):
            raise Error(f'at must give one value for each column to hold, as in at={{"z": 1}}, not {at!r}.')
        self.at = dict(at or {})
        self.require("at", list(self.at))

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
        held = [self[name] for name in self.at if self[name].discrete]
        masks = [(np.array(own.labels, object) == label(self.at[own.name]))[own.values] for own in held]
        return np.flatnonzero(np.all(masks, axis=0)) if masks else slice(None)

    def cloud(self, x: Vector, y: Vector, codes: Positions | None = None, rows: Any = None) -> Cloud:
        """These rows, or those shown, as points. They carry their weights if those differ."""
        rows = self.shown() if rows is None else rows
        weights = self.state.weights[rows]
        differ = len(weights) and np.ptp(weights)
        return Cloud(x[rows], y[rows], None if codes is None else codes[rows], weights if differ else None)

    def plane(self, names: Sequence[str], steps: int) -> tuple[Plane, dict[str, Vector]]:
        """An even grid over two columns, and their values at each point, with the first running fastest."""
        x, y = (self[name] for name in names)
        (u, at_u), (v, at_v) = x.even_grid(steps), y.even_grid(steps)
        return Plane(x.scale, y.scale, (u, v)), {x.name: np.tile(at_u, steps), y.name: np.repeat(at_v, steps)}


@contextmanager
def on_a_grid() -> Iterator[list[str]]:
    """Turn a fit's warnings about new rows, whose numbers mean nothing to the user, into a footnote."""
    notes: list[str] = []
    with held_warnings() as held:
        yield notes
    if held:
        notes.append("Away from the rows, the fit is in places undefined or unreliable.")
