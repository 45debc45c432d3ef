"""The elastic net along a sequence of penalties, as Friedman, Hastie and Tibshirani (2010) define it.

The solver is that of Osborne, Presnell and Turlach (2000). With the signs of the active slopes held, the
minimum solves a linear system. A coefficient leaves when it reaches zero on the way there, and one enters
when its gradient exceeds ``l1``. From the solution at a nearby penalty, that takes one or two systems.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dposv

from formulasmooth._base import Error, Matrix, Positions, Vector
from formulasmooth._families.family import Family, Working
from formulasmooth._numerics import column_norms

LEAST_RIDGE = 1e-12  # of the largest variance. Collinear columns then give a long step, on which one leaves
SLACK = 1e-10  # of the largest correlation: a gradient that exceeds l1 by less is rounding error
FEWEST_ENTERING = 4  # at a time; a large active set may also grow by a quarter
STEPS_PER_COLUMN = 100  # even a start from zero takes only a few
STEPS = 100  # penalties on a path, as in glmnet
THINNING = 5  # a single penalty is reached by way of one in so many of them
# The last penalty of a path over its first, as in glmnet, with more rows than columns and with fewer.
TALL_RATIO, WIDE_RATIO = 1e-4, 1e-2
LEAST_ALPHA = 1e-3  # a ridge never reaches zero, so its path starts where this alpha would
FLAT, FEWEST_STEPS = 1e-5, 5  # the path ends at a gain below this share of the deviance explained, and left
SAFE_TO_SQUARE = 1e140  # beyond this or its reciprocal, a sum of squares may overflow or underflow
CONSTANT = 1e-14  # a column whose spread is below this share of its mean is constant
# Newton's method stops once a step's square is this share of the deviance. The error left is that squared.
ON_PATH, FINAL = 1e-4, 1e-14
MOST_NEWTON, MOST_HALVINGS = 200, 40
RISE = 1e-12  # the relative rounding error of the objective


class SumOfSquares:
    """A weighted sum of squares, as a function of the slopes once any intercept is at its best.

    ``x`` has shape (n, p), and ``scores`` is the weights times the response. With more rows than columns,
    G is formed once. Otherwise only the active columns are ever weighted.
    """

    def __init__(self, x: Matrix, weights: Vector, scores: Vector, intercept: bool) -> None:
        self.x, self.root = x, np.sqrt(weights)
        total = weights.sum() if intercept else np.inf
        # These are the weighted means of the columns and of the response, or zeros without an intercept.
        self.centre, self.level = weights @ x / total, scores.sum() / total
        self.correlations = (scores - self.level * weights) @ x  # c, of shape (p,)
        self.whole: Matrix | None = None
        if len(x) > x.shape[1]:
            scaled = x - self.centre
            scaled *= self.root[:, None]
            self.whole = scaled.T @ scaled

    def _columns(self, active: Positions) -> Matrix:
        """The active columns, centred and weighted, as the rows of a matrix."""
        return (self.x.T.take(active, axis=0) - self.centre[active, None]) * self.root

    def gram(self, active: Positions, smaller: bool = False) -> Matrix:
        """These rows and columns of G. With ``smaller``, any matrix that has their positive eigenvalues."""
        if self.whole is not None:
            return self.whole.take(active, axis=0).take(active, axis=1)
        columns = self._columns(active)
        return columns.T @ columns if smaller and len(active) > len(self.x) else columns @ columns.T

    def descent(self, active: Positions, slopes: Vector) -> Vector:
        """``c - G b`` for every column, where these are the slopes that are not zero."""
        if self.whole is not None:
            return self.correlations - slopes @ self.whole.take(active, axis=0)
        return self.correlations - (self.root * (slopes @ self._columns(active))) @ self.x

    def solve(self, active: Positions, right: Vector, l2: float) -> Vector:
        """The solution of ``(G + l2 I) b = right`` on the active columns."""
        if len(active) <= 2 * len(self.x) or not l2:
            return _ridge_solve(self.gram(active), right, l2)
        columns = self._columns(active)  # Woodbury's identity leaves a system with an equation for each row
        return (right - columns @ _ridge_solve(columns.T @ columns, right @ columns, l2)) / l2

    def edf(self, active: Positions, l2: float) -> float:
        """The trace of the hat matrix of the active columns (Zou, Hastie and Tibshirani 2007)."""
        if not l2:
            return float(len(active))
        values = np.maximum(np.linalg.eigvalsh(self.gram(active, smaller=True)), 0)
        return float((values / (values + l2)).sum())

    def minimise(self, l1: float, l2: float, start: Vector) -> Vector:
        """The slopes at these penalties, from those at others."""
        c, active = self.correlations, np.flatnonzero(start)
        if not l1:
            return self.solve(np.arange(len(c)), c, l2) if len(c) else start
        slopes, slack = start[active], SLACK * np.abs(c).max(initial=0)
        signs = np.sign(slopes)
        for _ in range(STEPS_PER_COLUMN * (len(c) + 1)):
            target = self.solve(active, c[active] - l1 * signs, l2) if len(active) else slopes
            if (wrong := target * signs <= 0).any():
                shares = np.full(len(active), np.inf)
                shares[wrong] = 0  # where a column that has just entered turns the wrong way
                wrong &= slopes != 0
                shares[wrong] = slopes[wrong] / (slopes[wrong] - target[wrong])
                stay = shares > (share := shares.min())
                active, slopes, signs = active[stay], (slopes + share * (target - slopes))[stay], signs[stay]
                continue
            descent = self.descent(active, slopes := target)
            descent[active] = 0
            entering = np.flatnonzero(np.abs(descent) > l1 + slack)
            if not len(entering):
                out = np.zeros(len(c))
                out[active] = slopes
                return out
            if len(entering) > 1:
                entering = _steepest(entering, np.abs(descent[entering]), slack, len(active))
            active, signs = np.append(active, entering), np.append(signs, np.sign(descent[entering]))
            slopes = np.append(slopes, np.zeros(len(entering)))
        raise Error("The lasso did not converge. Use a larger penalty, or an alpha a little below 1.")


def _steepest(columns: Positions, sizes: Vector, slack: float, active: int) -> Positions:
    """The columns that enter together. Of columns that are copies, only the first does."""
    order = np.argsort(-sizes)
    distinct = np.flatnonzero(np.diff(sizes[order], prepend=np.inf) < -slack)
    return np.minimum.reduceat(columns[order], distinct)[: max(FEWEST_ENTERING, active // 4)]


def _ridge_solve(gram: Matrix, right: Vector, l2: float) -> Vector:
    diagonal = np.einsum("ii->i", gram)
    diagonal += max(l2, LEAST_RIDGE * diagonal.max())
    _, solution, failed = dposv(gram, right)
    return np.asarray(np.linalg.solve(gram, right), dtype=float) if failed else solution


class LassoRows(NamedTuple):
    """A model matrix without its intercept, of shape (n, p), and what goes with each row."""

    x: Matrix
    y: Vector
    weights: Vector
    offset: Vector

    def take(self, rows: Positions) -> "LassoRows":
        return LassoRows(self.x.T.take(rows, axis=1).T, self.y[rows], self.weights[rows], self.offset[rows])


class PathPoint(NamedTuple):
    """The solution at one penalty, on the standardised columns. The deviance is a weighted mean."""

    penalty: float
    intercept: float
    slopes: Vector
    deviance: float
    edf: float = math.nan


class ElasticNet:
    """Half the mean deviance, plus ``penalty * (alpha |b| + (1 - alpha) b' b / (2 unit))``.

    The columns are scaled to variance 1. The unit is the spread of a Gaussian response, and otherwise 1.
    """

    def __init__(self, rows: LassoRows, family: Family, alpha: float, intercept: bool) -> None:
        self.family, self.alpha, self.intercept = family, alpha, intercept
        self.y, self.offset, self.weights = rows.y, rows.offset, rows.weights / rows.weights.sum()
        means = self.weights @ rows.x
        self.x = np.subtract(rows.x, means, order="F")
        spreads = np.sqrt(np.einsum("ij,ij,i->j", self.x, self.x, self.weights))
        extreme = ~((spreads > 1 / SAFE_TO_SQUARE) & (spreads < SAFE_TO_SQUARE))
        spreads[extreme] = column_norms(self.x[:, extreme] * np.sqrt(self.weights)[:, None])
        self.spreads = np.where(spreads > CONSTANT * math.sqrt(len(self.y)) * np.abs(means), spreads, np.inf)
        self.means = means * intercept
        if not intercept:
            self.x += means
        self.x /= self.spreads
        self.unit, zeros = 1.0, np.zeros(len(means))
        if family.is_linear:
            response = self.y - self.offset
            level = float(self.weights @ response) * intercept
            response = response - level
            self.quadratic = SumOfSquares(self.x, self.weights, self.weights * response, intercept)
            self.null = PathPoint(math.inf, level, zeros, float(self.weights @ response**2))
            self.unit = math.sqrt(self.null.deviance) or 1.0
        else:
            mean = np.array([self.weights @ self.y])
            if intercept and abs(family.side(self.y).mean()) == 1:
                raise Error(f"The response is {mean[0]:g} in every row, so the intercept has no estimate.")
            first = float(family.predictor(mean)[0] - self.weights @ self.offset) if intercept else 0.0
            start = PathPoint(math.inf, first, zeros, math.inf)
            self.null, self.at_null = self._newton(math.inf, start, self._working(first, zeros), FINAL)
            self.quadratic = self._approximation(self.at_null)

    def penalties(self) -> Vector:
        """From the least penalty that keeps every slope at zero, down in equal ratios. R: ``lambda``."""
        top = np.abs(self.quadratic.correlations).max(initial=0) / max(self.alpha, LEAST_ALPHA) or 1.0
        return top * np.geomspace(1, WIDE_RATIO if len(self.x) < self.x.shape[1] else TALL_RATIO, STEPS)

    def ridge(self, penalty: float) -> float:
        """The cost of half a squared slope."""
        return penalty * (1 - self.alpha) / self.unit

    def follow(self, penalties: Vector, tolerance: float = ON_PATH, edf: bool = False) -> Iterator[PathPoint]:
        """The solution at each of some falling penalties, each from the last."""
        point, quadratic = self.null, self.quadratic
        working = None if self.family.is_linear else self.at_null
        for penalty in penalties:
            if working is None:
                slopes = quadratic.minimise(penalty * self.alpha, self.ridge(penalty), point.slopes)
                # At the minimum, G b is c less the gradient of the penalty.
                cost = penalty * self.alpha * np.abs(slopes).sum() + self.ridge(penalty) * (slopes @ slopes)
                left = max(self.null.deviance - quadratic.correlations @ slopes - cost, 0.0)
                point = PathPoint(penalty, point.intercept, slopes, left)
            else:
                point, working = self._newton(penalty, point, working, tolerance)
            if edf:
                if working is not None and self.alpha < 1:
                    quadratic = self._approximation(working)
                trace = quadratic.edf(np.flatnonzero(point.slopes), self.ridge(penalty))
                point = point._replace(edf=self.intercept + trace)
            yield point

    def path(self, tolerance: float = ON_PATH) -> Iterator[PathPoint]:
        """``follow``, down the whole sequence until the deviance stops falling."""
        last = self.null.deviance
        for count, point in enumerate(self.follow(self.penalties(), tolerance, edf=True), start=1):
            yield point
            if count >= FEWEST_STEPS and last - point.deviance <= FLAT * min(last, self.null.deviance - last):
                return
            last = point.deviance

    def at(self, penalty: float) -> PathPoint:
        """The solution at one penalty, by way of some of the larger ones."""
        larger = self.penalties()[::THINNING]
        return list(self.follow(np.append(larger[larger > penalty], penalty), FINAL))[-1]

    def coefficients(self, points: list[PathPoint]) -> tuple[Vector, Matrix]:
        """The intercepts, and the slopes in the columns' own units with a row for each point."""
        slopes = np.array([point.slopes for point in points]) / self.spreads
        return np.array([point.intercept for point in points]) - slopes @ self.means, slopes

    def _working(self, intercept: float, slopes: Vector) -> tuple[Vector, Working]:
        """The linear predictor without the offset, and the family's values there."""
        active = np.flatnonzero(slopes)
        used = slice(None) if 2 * len(active) > len(slopes) else active
        eta = intercept + self.x[:, used] @ slopes[used]
        with np.errstate(all="ignore"):  # a step that is too long overflows, and is then halved
            return eta, self.family.working(self.y, eta + self.offset)

    def _approximation(self, working: tuple[Vector, Working]) -> SumOfSquares:
        eta, (score, information, _) = working
        weights = self.weights * information
        return SumOfSquares(self.x, weights, weights * eta + self.weights * score, self.intercept)

    def _newton(
        self, penalty: float, point: PathPoint, working: tuple[Vector, Working], tolerance: float
    ) -> tuple[PathPoint, tuple[Vector, Working]]:
        """Minimise the quadratic approximation, again and again. An infinite penalty holds the slopes."""
        free = math.isfinite(penalty)
        l1, l2 = (penalty * self.alpha, self.ridge(penalty)) if free else (0.0, 0.0)

        def objective(slopes: Vector, values: Working) -> float:
            return self.weights @ values.deviance / 2 + l1 * np.abs(slopes).sum() + l2 * (slopes @ slopes) / 2

        for _ in range(MOST_NEWTON):
            quadratic, before = self._approximation(working), objective(point.slopes, working[1])
            slopes = quadratic.minimise(l1, l2, point.slopes) if free else point.slopes
            intercept = float(quadratic.level - quadratic.centre @ slopes)
            for halvings in range(MOST_HALVINGS):  # noqa: B007
                eta, values = self._working(intercept, slopes)
                if objective(slopes, values) <= before * (1 + RISE) + RISE**2:
                    break
                intercept, slopes = (intercept + point.intercept) / 2, (slopes + point.slopes) / 2
            moved = (self.weights * working[1].information) @ (eta - working[0]) ** 2
            point = PathPoint(penalty, intercept, slopes, self.weights @ values.deviance)
            working = (eta, values)
            if moved <= tolerance * before + RISE**2 and (not halvings or moved <= FINAL * before + RISE**2):
                return point, working
        raise Error(f"The lasso did not converge at penalty {penalty:.3g}. Use a larger penalty.")
