"""Searches along one positive argument or several, on a log scale: for a global minimum, or for a target."""

import math
import operator
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from formulasmooth._base import Matrix, Vector

FEWEST_GRID, MOST_GRID = 13, 41  # points in the first grid, which takes a fifth of the budget
# A gap may hide a dip of so many times the roughness near it, times this power of its width. A jagged
# criterion is taken for a random walk.
JAGGED_DIP, SMOOTH_DIP = (12, 0.5), (4, 2)
VERTEX_MARGIN = 4  # a dip may be this many times as deep as the parabola through its lowest three points
TIE = 1e-11  # criteria this close, relatively, differ by rounding alone
LEAST_STEP = 0.45  # of the tolerance; just under half, so that a step to each side ends the refinement
LEAST_DIP = 1e-7  # of the lowest criterion; a shallower dip is not worth finding
LEVEL_TOLERANCE = 1e-9  # a level is met to this relative error, far finer than is ever printed

_OTHERS = (np.arange(1, 4)[:, None] + np.arange(4)) % 4  # column k lists the other three of four points
STARTS = 4  # simplex searches from separate basins, where the budget allows
AMPLE_BUDGET = 60  # from this budget, there are enough evaluations for several starts and rounds
LEAST_GAIN = 1e-3  # a round that lowers the criterion by less than this share is the last
COARSE_STEP = 0.2  # on the log scale: enough to tell basins apart, and so the size of the last simplex


class Evaluation(NamedTuple):
    """A criterion at one value."""

    value: float  # infinite where the value is to be skipped
    floor: float = 0.0  # between two values, the criterion stays above the lower of their floors
    extra: int = 0  # values to try beyond the budget if this one is the lowest
    too_small: bool = False  # whether smaller arguments could show nothing more


LineCriterion: TypeAlias = Callable[[float], Evaluation]


@dataclass(frozen=True)
class Axis:
    """The values to search: all from ``low`` to ``high``, but only ``steps`` up to the last of those."""

    low: float
    high: float
    steps: Vector | None = None
    smooth: bool = False  # whether the criterion has derivatives of every order along the axis

    def is_free(self, value: float) -> bool:
        """Whether every value near this one is allowed."""
        return self.steps is None or value > self.steps[-1]

    def between(self, left: float, right: float, wanted: float) -> float | None:
        """The allowed value strictly between two others that is nearest the one wanted."""
        if self.steps is None or self.is_free(wanted):
            return wanted if left < wanted < right else None
        inside = self.steps[self.steps.searchsorted(left, "right") : self.steps.searchsorted(right)]
        position = inside.searchsorted(wanted)
        near = inside[max(position - 1, 0) : position + 1]
        return float(near[np.abs(near - wanted).argmin()]) if len(near) else None


def first_lowest(criteria: Sequence[float]) -> int:
    """The position of the first value that equals the minimum to within rounding error."""
    limit = min(criteria) * (1 + TIE)
    return next((place for place, criterion in enumerate(criteria) if criterion <= limit), 0)


def first_grid(axis: Axis, budget: int) -> list[float]:
    """The allowed values at which ``minimise`` starts: evenly spaced in their logarithms, with both ends."""
    count = min(max(FEWEST_GRID, budget // 5), MOST_GRID)
    inner = np.exp(np.linspace(math.log(axis.low), math.log(axis.high), count)[1:-1]).tolist()
    found = {axis.between(axis.low, axis.high, value) for value in inner}
    return sorted(value for value in found | {axis.low, axis.high} if value is not None)


def minimise(
    criterion: LineCriterion, axis: Axis, budget: int, tolerance: float, known: Sequence[float] = ()
) -> Iterator[float]:
    """Evaluate a non-negative criterion where its global minimum may be, and yield each value tried.

    After a grid, the lowest point is refined to a relative ``tolerance``. What is left of ``budget``
    goes to the gaps that could still hide a lower one, judged by how rough the criterion is near them.
    So a smooth criterion stops early, and a jagged one is searched densely. The ``known`` values,
    which ascend, cost nothing to evaluate.
    """
    start = first_grid(axis, budget)
    if axis.steps is not None and len(axis.steps) <= budget / 3 and not known:
        start = sorted({*axis.steps.tolist(), *start})
    tried = {value: criterion(value) for value in known}
    if known and min(tried[known[-1]].floor, criterion(axis.high).floor) > min(tried.values()).value:
        start = [value for value in start if not known[-1] < value < axis.high]  # too smooth to be the lowest
    for value in start:
        tried[value] = criterion(value)
        yield value
    values, spent = sorted(tried), len(tried) - len(known)
    criteria = [tried[value].value for value in values]
    while math.isfinite(least := min(criteria)) and len(values) >= 4:
        following = _refinement(axis, values, criteria, tolerance)
        if following is None and spent < budget + tried[values[criteria.index(least)]].extra:
            places, floors = np.array(values), np.array([tried[value].floor for value in values])
            promise = _promise(places, np.array(criteria), axis.smooth)
            promise *= np.minimum(floors[:-1], floors[1:]) <= least
            following = _exploration(axis, places, promise, tolerance)
        if following is None:
            return
        tried[following], place = criterion(following), bisect_left(values, following)
        values.insert(place, following)
        criteria.insert(place, tried[following].value)
        spent += 1
        yield following


def _refinement(axis: Axis, values: list[float], criteria: list[float], tolerance: float) -> float | None:
    """The next value beside the lowest point, or None once its neighbours are close."""
    best = first_lowest(criteria)
    before, after = max(best - 1, 0), min(best + 1, len(values) - 1)
    left, middle, right = values[before], values[best], values[after]
    rise_left = max(criteria[before] - criteria[best], 0)
    rise_right = max(criteria[after] - criteria[best], 0)
    below, above = math.log(middle / left), math.log(right / middle)
    wide, narrow = max(below, above), min(below, above)
    if math.isinf(rise_left + rise_right):
        tolerance /= 8  # the minimum is at the edge of the usable values, where the slope is not zero
    if wide <= tolerance or max(rise_left, rise_right) <= TIE * criteria[best]:
        return None
    side = 1 if above > below else -1
    if math.isinf(rise_right if side > 0 else rise_left):
        step = side * wide / 2
    elif narrow == 0:
        step = side * wide / 4
    elif wide > 4 * narrow or math.isinf(rise_left + rise_right):
        # Parabolic interpolation alone converges from one side, and leaves the bracket wide on the other.
        step = side * min(math.sqrt(wide * narrow), wide / 2)
    else:
        step = (rise_left * above**2 - rise_right * below**2) / (2 * (rise_left * above + rise_right * below))
    if abs(step) < LEAST_STEP * tolerance:
        step = side * LEAST_STEP * tolerance
    wanted = middle * math.exp(round(step / tolerance, 2) * tolerance)  # so rounding error cannot move it
    gaps = [(middle, right), (left, middle)][:: 1 if step > 0 else -1]
    return axis.between(*gaps[0], wanted) or axis.between(*gaps[1], wanted)


def _promise(values: Vector, criteria: Vector, smooth: bool) -> Vector:
    """For each gap, the depth of a possible dip divided by the depth needed for a new minimum."""
    logs = np.log(values)
    widths = logs[1:] - logs[:-1]
    # Roughness is how far four points in a row are from a parabola, which their third difference gives.
    fours = np.arange(4)[:, None] + np.arange(len(logs) - 3)
    places = logs[fours]
    contrasts = 1 / (places - places[_OTHERS]).prod(axis=0)
    with np.errstate(invalid="ignore"):
        misfits = np.abs((contrasts * criteria[fours]).sum(axis=0)) / np.sqrt((contrasts**2).sum(axis=0))
    rates, (caution, power) = np.zeros(len(logs) + 3), SMOOTH_DIP if smooth else JAGGED_DIP
    np.divide(misfits, (logs[3:] - logs[:-3]) ** power, where=np.isfinite(misfits), out=rates[3:-3])
    dips = caution * rates[np.arange(5)[:, None] + np.arange(len(widths))].max(axis=0) * widths**power
    if smooth:  # A steep parabola is not rough, and its vertex may still lie far below the points on it.
        dips = np.maximum(dips, VERTEX_MARGIN * _vertex_depths(widths, criteria))
    least = criteria.min()
    promise = dips / (np.minimum(criteria[:-1], criteria[1:]) - least + max(LEAST_DIP * least, 1e-150))
    borders = np.isinf(criteria[:-1]) != np.isinf(criteria[1:])  # beside skipped values, nothing is known
    return np.where(borders, np.maximum(promise, 10 * widths), promise)


def _vertex_depths(widths: Vector, criteria: Vector) -> Vector:
    """For each gap beside a local minimum, how far the parabola through the three points falls below it."""
    with np.errstate(invalid="ignore", divide="ignore"):
        slopes, before, after = np.diff(criteria) / widths, widths[:-1], widths[1:]
        left, right = slopes[:-1], slopes[1:]
        central_slope = left * after + right * before
        # Squaring first could overflow.
        falls = central_slope / (right - left) * central_slope / (4 * (before + after))
    depths = np.zeros(len(criteria))
    depths[1:-1] = np.where((left < 0) & (right > 0) & np.isfinite(falls), falls, 0)
    return np.maximum(depths[:-1], depths[1:])


def _exploration(axis: Axis, values: Vector, promise: Vector, tolerance: float) -> float | None:
    """The middle of the widest and most promising gap, or None if no gap could hide a lower point."""
    logs = np.log(values)
    widths = logs[1:] - logs[:-1]
    (gaps,) = ((promise > 1) & (widths > tolerance)).nonzero()
    if axis.steps is not None:  # neighbouring steps have nothing between them
        places = axis.steps.searchsorted(values)
        gaps = gaps[(np.diff(places)[gaps] > 1) | (places[gaps + 1] == len(axis.steps))]
    for gap in gaps[np.argsort(-np.minimum(promise[gaps], 10) * widths[gaps], kind="stable")]:
        left, right = values[gap : gap + 2].tolist()
        if middle := axis.between(left, right, math.sqrt(left) * math.sqrt(right)):
            return middle
    return None


def descend_to(level: float, function: Callable[[float], float], axis: Axis) -> Iterator[float]:
    """Evaluate a positive, falling function until it meets ``level``, and yield each value tried.

    It starts at the low end and takes growing steps, because the high end can be far dearer to evaluate.
    """

    def excess(value: float) -> float:
        found = function(value)
        return math.log(found / level) if found > 0 else math.inf

    right, under, step = axis.low, excess(axis.low), 0.0
    left, over = right, under
    yield right
    while under > 0 and right < axis.high:
        left, over = right, under
        step = max(2 * step, min(over, 20), 0.1)
        wanted = left * math.exp(step)
        right = (wanted < axis.high and axis.between(left, axis.high, wanted)) or axis.high
        under = excess(right)
        yield right
    # False position; an end that stays put is discounted (the Illinois rule), so both ends close in.
    moved, miss = 0, under
    while over > 0 > under and abs(miss) > LEVEL_TOLERANCE and right > left * (1 + LEVEL_TOLERANCE):
        share = over / (over - under) if math.isfinite(over) else 0.5
        value = axis.between(left, right, left * (right / left) ** share)
        if value is None:
            return
        miss = excess(value)
        yield value
        if miss > 0:
            left, over, under, moved = value, miss, under / 2 if moved < 0 else under, -1
        else:
            right, under, over, moved = value, miss, over / 2 if moved > 0 else over, 1


def minimise_each(
    criterion: Callable[[Vector], Evaluation], axis: Axis, count: int, budget: int, tolerance: float
) -> Iterator[object]:
    """Evaluate a criterion of ``count`` arguments where its global minimum may be; yield after each stage.

    The diagonal and an even scatter give starting points for simplex searches. Scans along each argument
    then look for a lower basin, such as one where a predictor is smoothed away. ``budget`` is per stage.
    """
    from scipy.optimize import minimize

    low, high = math.log(axis.low), math.log(axis.high)
    box = [(low, high)] * count
    tried: dict[tuple[float, ...], float] = {}
    floors: dict[tuple[float, ...], float] = {}
    ceilings: list[tuple[float, ...]] = []  # nothing that is below one of these in every argument is tried

    def objective(logs: Vector) -> float:
        key = tuple(logs.tolist())
        if key not in tried:
            tried[key], floors[key], _, too_small = criterion(np.exp(logs))
            if too_small:
                ceilings.append(key)
        return tried[key]

    def evaluation(logs: Vector) -> Evaluation:
        return Evaluation(objective(logs), floors[tuple(logs.tolist())])

    def unless_hopeless(logs: Vector) -> Evaluation:
        """The criterion, unless it is under a ceiling, or smaller arguments have too high a floor."""
        key, least = tuple(logs.tolist()), min(tried.values())
        if key not in tried and any(all(map(operator.le, key, ceiling)) for ceiling in ceilings):
            return Evaluation(math.inf)
        for other, floor in floors.items():
            if floor > least and all(map(operator.le, other, key)):
                return Evaluation(max(floor, tried[other]), floor)
        return evaluation(logs)

    def lowest() -> Vector:
        return np.array(min(tried, key=tried.__getitem__))

    def scan(through: Vector, j: int) -> Iterator[float]:
        def along(value: float) -> Evaluation:
            logs = through.copy()
            logs[j] = math.log(value)
            return unless_hopeless(logs)

        return minimise(along, axis, budget // 3, COARSE_STEP)

    def diagonal(value: float) -> Evaluation:
        return evaluation(np.full(count, math.log(value)))

    def simplex(start: Vector, size: float, within: float) -> None:
        inward = np.where(start + size > high, -size, size)
        corners = np.vstack([start, start + np.diag(inward)])
        options = {"initial_simplex": corners, "xatol": within, "fatol": np.inf, "maxfev": count * budget}
        earlier, criteria = np.array(list(tried)), np.array(list(tried.values()))

        def stop_if_known(best: Vector) -> None:
            """A search that comes near a lower point from an earlier one would only end in its basin."""
            if (np.abs(earlier[criteria < objective(best)] - best).max(axis=1) < size / 4).any():
                raise StopIteration

        minimize(objective, start, method="Nelder-Mead", bounds=box, options=options, callback=stop_if_known)

    yield from minimise(diagonal, axis, budget // 3, COARSE_STEP)
    if math.isinf(min(tried.values())):
        return
    if budget >= AMPLE_BUDGET:
        yield from map(unless_hopeless, low + (high - low) * _scatter(count * budget // 3, count))
        for start in _basins(tried, (high - low) / 8)[:STARTS]:
            simplex(start, 2 * COARSE_STEP, COARSE_STEP / 4)
            yield start
    for _ in range(3 if budget >= AMPLE_BUDGET else 1):
        before = min(tried.values())
        for j in range(count):
            yield from scan(lowest(), j)
        settled = budget >= AMPLE_BUDGET and min(tried.values()) > before * (1 - LEAST_GAIN)
        simplex(lowest(), COARSE_STEP / 8 if settled else COARSE_STEP, 10 * tolerance)
        if min(tried.values()) > before * (1 - LEAST_GAIN):
            return


def _scatter(points: int, count: int) -> Matrix:
    """Points spread evenly over the unit cube, by multiples of a generalised golden ratio."""
    ratio = 2.0
    for _ in range(30):
        ratio = (1 + ratio) ** (1 / (count + 1))
    strides: Vector = np.power(ratio, -np.arange(1.0, count + 1))
    return np.mod(0.5 + np.arange(1.0, points + 1)[:, None] * strides, 1.0)


def _basins(tried: dict[tuple[float, ...], float], distance: float) -> list[Vector]:
    """The usable points that have no lower one within this distance, lowest first."""
    from scipy.spatial.distance import cdist

    points = np.array([key for key in sorted(tried, key=tried.__getitem__) if math.isfinite(tried[key])])
    near = cdist(points, points, "chebyshev") <= distance
    return list(points[~np.tril(near, -1).any(axis=1)])
