"""A separate fit within each level of a factor, with one tuning value for all."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from formulasmooth._base import Error, Mask, Matrix, Points, Positions, Vector, progress
from formulasmooth._smoothing import protocol
from formulasmooth._smoothing.protocol import Score, Smoother, Spectrum, Sweep, Tunable, Where

CALL_COST = 100  # the least ``Tunable.cost`` of a level: Python's overhead, however few its rows
SMALL_LEVEL = 0.5  # of the largest level's rows; a level with more can follow any useful tuning value


def members(codes: Vector | Positions, count: int) -> list[Positions]:
    """The positions of each level's rows."""
    small = codes.astype(np.min_scalar_type(count))  # NumPy sorts short integers in linear time
    return np.split(np.argsort(small, kind="stable"), np.cumsum(np.bincount(small, minlength=count))[:-1])


def small_levels(sizes: Positions) -> Mask:
    """Which levels, of these numbers of rows, are too small to set the tuning value for the others."""
    return sizes <= SMALL_LEVEL * sizes.max()


class ByLevel(Smoother):
    """One smoother for each level. A point is its level's code, followed by its coordinates."""

    def __init__(
        self, points: Points, weights: Vector, rows_of: Sequence[Positions], parts: Sequence[Smoother]
    ) -> None:
        super().__init__(points, weights)
        self.rows_of, self.parts = rows_of, parts
        self.exact_derivative = all(part.exact_derivative for part in parts)

    def _levels(self, at: Matrix | None, label: str) -> Iterator[tuple[Smoother, Positions, Positions]]:
        """For each level that has some of the points: its smoother, its rows, and those points."""
        targets_of = self.rows_of if at is None else members(at[:, 0], len(self.parts))
        levels = progress(zip(self.parts, self.rows_of, targets_of, strict=True), len(self.parts), label)
        return ((part, rows, targets) for part, rows, targets in levels if len(targets))

    def matrix(self, at: Matrix) -> Matrix:
        out = np.zeros((len(at), len(self.weights)))
        for part, rows, targets in self._levels(at, "Smoothing each level"):
            out[np.ix_(targets, rows)] = part.matrix(at[targets, 1:])
        return out

    def sweep(
        self, y: Matrix | None = None, at: Where = None, row_variance: Vector | None = None, hat: bool = False
    ) -> Sweep:
        points = None if at is None else at[:]
        coordinates = None if points is None else points[:, 1:]
        out = Sweep.empty(len(self.weights if points is None else points), y, row_variance, hat)
        for part, rows, targets in self._levels(points, "Smoothing each level"):
            found = part.sweep(_take(y, rows), _take(coordinates, targets), _take(row_variance, rows), hat)
            for whole, piece in zip(out, found, strict=True):
                if len(whole):
                    whole[targets] = piece
        return out

    def combine(self, at: Matrix, multipliers: Vector) -> Vector:
        out = np.zeros(len(self.weights))
        for part, rows, targets in self._levels(at, "Averaging each level"):
            out[rows] = part.combine(at[targets, 1:], multipliers[targets])
        return out

    def leave_one_out(self, y: Matrix, residuals: Matrix, hat: Vector) -> Matrix:
        out = np.empty(y.shape)
        for part, rows in zip(self.parts, self.rows_of, strict=True):
            out[rows] = part.leave_one_out(y[rows], residuals[rows], hat[rows])
        return out

    def thinned(self, rows: Positions, counts: Vector) -> "ByLevel":
        points = self.points[rows]
        rows_of = members(points[:, 0], len(self.parts))
        levels = zip(self.parts, self.rows_of, rows_of, strict=True)
        parts = [part.thinned(own.searchsorted(rows[kept]), counts[kept]) for part, own, kept in levels]
        return ByLevel(points, self.weights[rows] * counts, rows_of, parts)

    def derivative(self) -> "ByLevel":
        return ByLevel(self.points, self.weights, self.rows_of, [part.derivative() for part in self.parts])


class TunableByLevel(Tunable):
    """A tunable method, fitted within each level. ``make`` takes a level's coordinates and weights."""

    def __init__(
        self, make: Callable[[Matrix, Vector], Tunable], points: Matrix, weights: Vector, names: Sequence[str]
    ) -> None:
        self.points, self.weights, self.names = points, weights, names
        self.rows_of = members(points[:, 0], len(names))
        self.parts: list[Tunable] = []
        for name, rows in zip(names, self.rows_of, strict=True):
            with _naming(name):
                self.parts.append(make(points[rows, 1:], weights[rows]))
            self.parts[-1].among(len(weights))
        first = self.parts[0]
        self.argument, self.per_predictor, self.refits = first.argument, first.per_predictor, first.refits
        self.criterion, self.smooth = first.criterion, first.smooth
        if self.per_predictor:
            self.scales = make(points[:, 1:], weights).scales
        self._split: tuple[Matrix, list[Matrix]] = np.empty(0), []
        self.clamped = np.zeros(len(names), dtype=bool)  # levels that take the nearest value they allow

    def scoring(self, rows: Mask) -> Self:
        parts = [part.scoring(rows[own]) for part, own in zip(self.parts, self.rows_of, strict=True)]
        return protocol.altered(self, scored_rows=rows, parts=parts)

    def lenient(self) -> Self:
        return protocol.altered(self, clamped=small_levels(np.array([len(rows) for rows in self.rows_of])))

    def _values(self, value: Any) -> list[Any]:
        """Each level's own tuning value, or values."""
        levels = zip(self.parts, self.clamped, strict=True)
        return [part.within_reach(value) if clamped else value for part, clamped in levels]

    def at(self, value: Any) -> ByLevel:
        parts = []
        for name, part, own in zip(self.names, self.parts, self._values(value), strict=True):
            with _naming(name):
                parts.append(part.at(own))
        return ByLevel(self.points, self.weights, self.rows_of, parts)

    def limits(self) -> tuple[float, float]:
        lows, highs = np.array([part.limits() for part in self.parts], dtype=float).T
        if self.parts[0].steps() is not None:  # a count of rows must suit every level
            return lows[~self.clamped].max(), highs[~self.clamped].min()
        if self.per_predictor:
            ratios = np.array([part.scales / self.scales for part in self.parts])
            lows, highs = lows * ratios.min(axis=1), highs * ratios.max(axis=1)
        return lows.min(), highs.max()

    def steps(self) -> Vector | None:
        each = [steps for part in self.parts if (steps := part.steps()) is not None]
        if not each:
            return None
        steps, (low, high) = np.unique(np.concatenate(each)), self.limits()
        return steps[(steps >= low) & (steps <= high)]

    def cost(self, per_row: bool) -> float:
        return sum(max(part.cost(per_row), CALL_COST) for part in self.parts)

    def batch(self) -> float:
        # A clamped level that scores all of its own steps at once has a score for any value.
        levels = zip(self.parts, self.clamped, strict=True)
        return min(part.batch() for part, clamped in levels if not clamped or part.batch() < part.limits()[1])

    def size(self) -> str:
        smallest = int(np.argmin([len(rows) for rows in self.rows_of]))
        return f"level {self.names[smallest]} has {len(self.rows_of[smallest]):,}"

    def _responses(self, y: Matrix) -> Iterator[tuple[Tunable, Matrix]]:
        """Each level with its part of y. The same y gets the same arrays, so their sums can be cached."""
        split = self._split
        if split[0] is not y:
            split = self._split = y, [y[rows] for rows in self.rows_of]
        return zip(self.parts, split[1], strict=True)

    def spectrum(self, y: Matrix) -> Spectrum | None:
        each = [spectrum for part, own in self._responses(y) if (spectrum := part.spectrum(own))]
        if len(each) < len(self.parts):
            return None
        strengths, squares, unexplained, df = zip(*each, strict=True)
        return Spectrum(np.concatenate(strengths), np.concatenate(squares), sum(unexplained), sum(df))

    def scores(self, values: Vector, y: Matrix) -> Matrix:
        levels = zip(self._responses(y), self._values(values), strict=True)
        return protocol.total_score(np.array([part.scores(steps, own) for (part, own), steps in levels]))

    def score(self, value: Any, y: Matrix, per_row: bool = True) -> Score:
        levels = zip(self._responses(y), self._values(value), strict=True)
        each = np.array([part.score(step, own, per_row) for (part, own), step in levels])
        return Score(*protocol.total_score(each).tolist())


def _take(values: Matrix | None, rows: Positions) -> Matrix | None:
    return None if values is None else values[rows]


@contextmanager
def _naming(level: str) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise Error(f"In level {level}, which is fitted on its own: {error}") from None
