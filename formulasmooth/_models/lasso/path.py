"""The elastic net along a sequence of penalties, as Friedman, Hastie and Tibshirani (2010) define it.

The solver is that of Osborne, Presnell and Turlach (2000). With the signs of the active slopes held, the
minimum solves a linear system. A coefficient leaves when it reaches zero on the way there, and one enters
when its gradient exceeds ``l1``. From the solution at a nearby penalty, that takes one or two systems.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dtrsm, dtrsv
from scipy.linalg.lapack import dpotrf, dpotrs

from formulasmooth._base import Error, Matrix, Positions, Vector, cached
from formulasmooth._families.family import Family, Working
from formulasmooth._numerics import column_norms

# The least of these shares of each variance that rounding error allows is added to it. Collinear columns
# then give a long step, on which one leaves.
RIDGES = 1e-12, 1e-9, 1e-6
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
ON_PATH = 1e-9  # on a path, Newton's method stops once the squared error left is this share of the objective
FINAL = 1e-14  # any search stops at a squared step of this share, which leaves only rounding error
COLUMNS_PER_STEP = 25  # forming G costs about a step of Newton's method for so many columns
SLOW = 0.25  # G is formed again if a step leaves more than this share of its squared length as error
MOST_NEWTON, MOST_HALVINGS = 200, 40
RISE = 1e-12  # the relative rounding error of the objective


class SumOfSquares:
    """A weighted sum of squares, as a function of the slopes once any intercept is at its best.

    ``x`` has shape (n, p). With more rows than columns, G is formed once. Otherwise only the active columns
    are ever weighted. The Cholesky factor of their part of G is kept from one system to the next.
    """

    def __init__(self, x: Matrix, weights: Vector, intercept: bool) -> None:
        self.x, self.weights, self.root = x, weights, np.sqrt(weights)
        self.total = weights.sum() if intercept else np.inf
        self.active, self.l2, self.factor = np.arange(0), 0.0, np.empty((0, 0))
        self.is_tall = len(x) > x.shape[1]
        self.spare_steps = x.shape[1] // COLUMNS_PER_STEP if self.is_tall else 0  # before G is formed again

    @cached
    def whole(self) -> Matrix:
        return (columns := self._columns(np.arange(self.x.shape[1]))) @ columns.T

    def set_response(self, scores: Vector) -> None:
        """``scores`` is the weights times the response."""
        self.scores = scores - self.weights * (scores.sum() / self.total)
        self.all_correlations = self.scores @ self.x if self.is_tall else np.empty(0)

    def correlations(self, active: Positions) -> Vector:
        """These entries of c."""
        return self.all_correlations[active] if self.is_tall else self.x.T.take(active, axis=0) @ self.scores

    def _columns(self, active: Positions) -> Matrix:
        """The active columns, centred and weighted, as the rows of a matrix."""
        columns = self.x.T.take(active, axis=0)
        columns -= (columns @ self.weights / self.total)[:, None]
        return np.multiply(columns, self.root, out=columns)

    def gram(self, active: Positions, first: int = 0) -> Matrix:
        """These rows of G, in their own columns from the ``first`` on."""
        if self.is_tall:
            return self.whole.take(active[first:], axis=0).take(active, axis=1).T
        columns = self._columns(active)
        return (columns[first:] @ columns.T).T

    def descent(self, active: Positions, slopes: Vector) -> Vector:
        """``c - G b`` for every column, where these are the slopes that are not zero."""
        if self.is_tall:
            return self.all_correlations - self.whole @ np.bincount(active, slopes, len(self.whole))
        return (self.scores - self.root * (slopes @ self._columns(active))) @ self.x

    def solve(self, active: Positions, right: Vector, l2: float) -> Vector:
        """The solution of ``(G + l2 I) b = right`` on the active columns."""
        if l2 and len(active) > 2 * len(self.x):  # Woodbury's identity leaves an equation for each row
            columns = self._columns(active)
            factor = _extended(np.empty((0, 0)), columns.T @ columns, l2)
            return (right - columns @ dpotrs(factor, right @ columns)[0]) / l2
        shared = min(len(active), len(self.active)) if l2 == self.l2 else 0
        kept = int(np.append(active[:shared] != self.active[:shared], True).argmax())
        self.active, self.l2, self.factor = active, l2, self.factor[:kept, :kept]
        if kept < len(active):
            self.factor = _extended(self.factor, self.gram(active, kept), l2)
        return dtrsv(self.factor, dtrsv(self.factor, right, trans=True))  # twice as quick as dpotrs

    def edf(self, active: Positions, l2: float) -> float:
        """The trace of the hat matrix of the active columns (Zou, Hastie and Tibshirani 2007)."""
        if not l2:
            return float(len(active))
        if len(active) > len(self.x):  # the other product has the same positive eigenvalues
            gram = (columns := self._columns(active)).T @ columns
        else:
            gram = self.gram(active)
        values = np.maximum(np.linalg.eigvalsh(gram), 0)
        return float((values / (values + l2)).sum())

    def minimise(self, l1: float, l2: float, start: Vector) -> Vector:
        """The slopes at these penalties, from those at others."""
        every, active = np.arange(len(start)), np.flatnonzero(start)
        if not l1:
            return self.solve(every, self.correlations(every), l2) if len(every) else start
        held = self.active[start[self.active] != 0]
        # A column that leaves spoils the factor from its place on, so the smallest slopes come last.
        active = held if len(held) == len(active) else active[np.argsort(-np.abs(start[active]))]
        slopes, signs = start[active], np.sign(start[active])
        for _ in range(STEPS_PER_COLUMN * (len(every) + 1)):
            c = self.correlations(active)
            target = self.solve(active, c - l1 * signs, l2) if len(active) else slopes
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
            slack = SLACK * np.abs(c).max(initial=l1)
            entering = np.flatnonzero(np.abs(descent) > l1 + slack)
            if not len(entering):
                return np.bincount(active, slopes, len(every)).astype(float, copy=False)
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


def _extended(factor: Matrix, border: Matrix, l2: float) -> Matrix:
    """The Cholesky factor of ``G + l2 I``, from that of its leading block and the other columns of G."""
    kept, out = len(factor), np.zeros((len(border),) * 2, order="F")
    corner, variances = border[kept:], border[kept:].diagonal().copy()
    if kept:
        out[:kept, :kept] = factor
        out[:kept, kept:] = above = dtrsm(1.0, factor, border[:kept], trans_a=True)
        corner -= above.T @ above
    for ridge in RIDGES:
        np.einsum("ii->i", corner)[:] += np.maximum(l2, ridge * variances)
        out[kept:, kept:], failed = dpotrf(corner)
        if not failed:
            break
    return out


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
    deviance: float = math.nan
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
            level = float(self.weights @ (self.y - self.offset)) * intercept
            self.residuals = self.y - self.offset - level
            self.null = PathPoint(math.inf, level, zeros, float(self.weights @ self.residuals**2))
            self.unit = math.sqrt(self.null.deviance) or 1.0
        else:
            mean = np.array([self.weights @ self.y])
            if intercept and abs(family.side(self.y).mean()) == 1:
                raise Error(f"The response is {mean[0]:g} in every row, so the intercept has no estimate.")
            first = float(family.predictor(mean)[0] - self.weights @ self.offset) if intercept else 0.0
            self.null, _ = self._newton(PathPoint(math.inf, first, zeros), None, exact=True)
            self.residuals = self._working(self._linear(self.null)).score

    def penalties(self) -> Vector:
        """From the least penalty that keeps every slope at zero, down in equal ratios. R: ``lambda``."""
        gradient = (self.weights * self.residuals) @ self.x
        top = np.abs(gradient).max(initial=0) / max(self.alpha, LEAST_ALPHA) or 1.0
        return top * np.geomspace(1, WIDE_RATIO if len(self.x) < self.x.shape[1] else TALL_RATIO, STEPS)

    def ridge(self, penalty: float) -> float:
        """The cost of half a squared slope."""
        return penalty * (1 - self.alpha) / self.unit

    def follow(self, penalties: Vector, exact_below: float = 0, edf: bool = False) -> Iterator[PathPoint]:
        """The solution at each of some falling penalties, each from the last.

        Newton's method leaves an error of ``ON_PATH``, or only rounding error from ``exact_below`` down.
        """
        point = last = self.null
        quadratic = SumOfSquares(self.x, self.weights, self.intercept) if self.family.is_linear else None
        if quadratic:
            quadratic.set_response(self.weights * self.residuals)
        for penalty in penalties:
            if quadratic and self.family.is_linear:
                slopes = quadratic.minimise(penalty * self.alpha, self.ridge(penalty), point.slopes)
                # At the minimum, G b is c less the gradient of the penalty.
                cost = penalty * self.alpha * np.abs(slopes).sum() + self.ridge(penalty) * (slopes @ slopes)
                explained = quadratic.correlations(active := np.flatnonzero(slopes)) @ slopes[active]
                left = max(self.null.deviance - explained - cost, 0.0)
                point = PathPoint(penalty, point.intercept, slopes, left)
            else:  # the search starts on the line through the last two solutions
                slopes = 2 * point.slopes - last.slopes
                slopes[slopes * point.slopes <= 0] = 0
                start, last = PathPoint(penalty, 2 * point.intercept - last.intercept, slopes), point
                point, quadratic = self._newton(start, quadratic, penalty <= exact_below)
                if edf and self.alpha < 1:
                    quadratic = self._approximation(self._working(self._linear(point)))
            if edf:
                trace = quadratic.edf(np.flatnonzero(point.slopes), self.ridge(penalty))
                point = point._replace(edf=self.intercept + trace)
            yield point

    def path(self, exact_below: float = 0) -> Iterator[PathPoint]:
        """``follow``, down the whole sequence until the deviance stops falling."""
        last = self.null.deviance
        for count, point in enumerate(self.follow(self.penalties(), exact_below, edf=True), start=1):
            yield point
            if count >= FEWEST_STEPS and last - point.deviance <= FLAT * min(last, self.null.deviance - last):
                return
            last = point.deviance

    def at(self, penalty: float) -> PathPoint:
        """The solution at one penalty, by way of some of the larger ones."""
        larger = self.penalties()[::THINNING]
        return list(self.follow(np.append(larger[larger > penalty], penalty), penalty))[-1]

    def coefficients(self, points: list[PathPoint]) -> tuple[Vector, Matrix]:
        """The intercepts, and the slopes in the columns' own units with a row for each point."""
        slopes = np.array([point.slopes for point in points]) / self.spreads
        return np.array([point.intercept for point in points]) - slopes @ self.means, slopes

    def _linear(self, point: PathPoint) -> Vector:
        """The linear predictor without the offset."""
        active = np.flatnonzero(point.slopes)
        used = slice(None) if 8 * len(active) > len(point.slopes) else active
        return point.intercept + self.x[:, used] @ point.slopes[used]

    def _working(self, eta: Vector) -> Working:
        with np.errstate(all="ignore"):  # a step that is too long overflows, and is then halved
            return self.family.working(self.y, eta + self.offset)

    def _approximation(self, values: Working) -> SumOfSquares:
        return SumOfSquares(self.x, self.weights * values.information, self.intercept)

    def _newton(
        self, point: PathPoint, quadratic: SumOfSquares | None, exact: bool
    ) -> tuple[PathPoint, SumOfSquares]:
        """Minimise the quadratic approximation, again and again. An infinite penalty holds the slopes.

        Any weights lead to the same solution, so those of an earlier ``quadratic`` are kept while that pays.
        """
        free = math.isfinite(penalty := point.penalty)
        l1, l2 = (penalty * self.alpha, self.ridge(penalty)) if free else (0.0, 0.0)

        def objective(slopes: Vector, values: Working) -> float:
            return self.weights @ values.deviance / 2 + l1 * np.abs(slopes).sum() + l2 * (slopes @ slopes) / 2

        values = self._working(eta := self._linear(point))
        for _ in range(MOST_NEWTON):
            if exact or not (quadratic and quadratic.spare_steps):
                quadratic = self._approximation(values)
            weights, before = quadratic.weights, objective(point.slopes, values)
            quadratic.set_response(scores := weights * eta + self.weights * values.score)
            slopes = quadratic.minimise(l1, l2, point.slopes) if free else point.slopes
            last_eta, eta = eta, self._linear(PathPoint(penalty, 0.0, slopes))
            eta += (intercept := float((scores.sum() - weights @ eta) / quadratic.total))
            for halvings in range(MOST_HALVINGS):  # noqa: B007
                if objective(slopes, values := self._working(eta)) <= before * (1 + RISE) + RISE**2:
                    break
                intercept, slopes = (intercept + point.intercept) / 2, (slopes + point.slopes) / 2
                eta = (eta + last_eta) / 2
            point = PathPoint(penalty, intercept, slopes, self.weights @ values.deviance)
            moved = weights @ (eta - last_eta) ** 2
            # After a whole step, the change in the working response bounds the next one.
            change = weights * eta + self.weights * values.score - scores
            left = math.inf if exact or halvings else change @ (change / weights)
            if left <= ON_PATH * before or moved <= FINAL * before + RISE**2:
                return point, quadratic
            quadratic.spare_steps = max(quadratic.spare_steps - 1, 0) if left < SLOW * moved else 0
        raise Error(f"The lasso did not converge at penalty {penalty:.3g}. Use a larger penalty.")
