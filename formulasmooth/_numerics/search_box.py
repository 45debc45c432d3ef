"""The search for a global minimum over several positive arguments that share one range."""

import math
import operator
from collections.abc import Callable, Iterator

import numpy as np

from formulasmooth._base import Matrix, Vector
from formulasmooth._numerics.search import Axis, Evaluation, minimise

STARTS = 4  # simplex searches from separate basins, where the budget allows
AMPLE_BUDGET = 60  # from this budget, there are enough evaluations for several starts and rounds
LEAST_GAIN = 1e-3  # a round that lowers the criterion by less than this share is the last
COARSE_STEP = 0.2  # on the log scale: enough to tell basins apart, and so the size of the last simplex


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
