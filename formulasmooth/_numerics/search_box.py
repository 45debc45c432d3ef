"""The search for a global minimum over several positive arguments that share one range."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from formulasmooth._base.arrays import Matrix, Vector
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
    tried: dict[tuple[float, ...], float] = {}

    def objective(logs: Vector) -> float:
        key = tuple(logs.tolist())
        if key not in tried:
            tried[key] = criterion(np.exp(logs)).value
        return tried[key]

    def lowest() -> Vector:
        return np.array(min(tried, key=tried.__getitem__))

    def scan(through: Vector, free: slice, effort: int) -> Iterator[float]:
        def along(value: float) -> Evaluation:
            logs = through.copy()
            logs[free] = math.log(value)
            return Evaluation(objective(logs))

        return minimise(along, axis, effort, COARSE_STEP)

    def simplex(start: Vector, size: float, within: float) -> None:
        inward = np.where(start + size > high, -size, size)
        corners = np.vstack([start, start + np.diag(inward)])
        options = {"initial_simplex": corners, "xatol": within, "fatol": np.inf, "maxfev": count * budget}
        minimize(objective, start, method="Nelder-Mead", bounds=[(low, high)] * count, options=options)

    yield from scan(np.zeros(count), slice(None), budget // 3)
    if math.isinf(min(tried.values())):
        return
    if budget >= AMPLE_BUDGET:
        yield from map(objective, low + (high - low) * _scatter(count * budget // 3, count))
        for start in _far_apart(tried, (high - low) / 8)[:STARTS]:
            simplex(start, 2 * COARSE_STEP, COARSE_STEP / 4)
            yield start
    for _ in range(3 if budget >= AMPLE_BUDGET else 1):
        before = min(tried.values())
        for j in range(count):
            yield from scan(lowest(), slice(j, j + 1), budget // 3)
        simplex(lowest(), COARSE_STEP, 10 * tolerance)
        if min(tried.values()) > before * (1 - LEAST_GAIN):
            return


def _scatter(points: int, count: int) -> Matrix:
    """Points spread evenly over the unit cube, by multiples of a generalised golden ratio."""
    ratio = 2.0
    for _ in range(30):
        ratio = (1 + ratio) ** (1 / (count + 1))
    strides: Vector = np.power(ratio, -np.arange(1.0, count + 1))
    return np.mod(0.5 + np.arange(1.0, points + 1)[:, None] * strides, 1.0)


def _far_apart(tried: dict[tuple[float, ...], float], distance: float) -> list[Vector]:
    """The usable points, lowest first, without those near a lower one that was kept."""
    kept: list[Vector] = []
    for key in sorted(tried, key=tried.__getitem__):
        if math.isfinite(tried[key]) and all(np.abs(other - key).max() > distance for other in kept):
            kept.append(np.array(key))
    return kept
