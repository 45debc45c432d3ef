"""The exact minimum of the check loss. ``x`` has full rank, with shape (n, p), and ``y`` has shape (n,).

The minimum passes through p rows, its basis. The simplex method of Barrodale and Roberts (1973) swaps one
of them at a time, and goes to the lowest point along each edge. On many rows it starts from the solution of
a sample, and first moves only the rows near that fit (Portnoy and Koenker 1997). All rows check the result.
"""

import math
from typing import NamedTuple

import numpy as np

from formulasmooth._base import Error, Matrix, Positions, Vector, progress
from formulasmooth._models.solved import independent_rows, passing_through
from formulasmooth._smoothing.reweighting import median, typical_deviation

# With tied responses many bases give one fit, and the method could circle among them. This much jitter,
# relative to the response, parts them. It only picks the basis, whose rows are then fitted as they are.
JITTER = 1e-11
LEAN = 1e-11  # the quantile is lowered by this, so that of several minima the lowest is found
FLAT = 1e-13  # times the root of n: a slope along an edge that is below this is rounding error
TIED = 1e-8  # a multiplier this near its bound means that the loss is flat along an edge
FEWEST_SAMPLED, ROWS_PER_COLUMN = 2000, 50  # with fewer rows, a sample would save nothing
THINNING = 8  # a sample has one row in so many
BAND = 3.0  # the rows within about this many of the sample's standard errors may change sides
FIRST_CROSSINGS = 64  # most steps pass fewer rows than this, so only those are sorted at first
PIVOTS_PER_COLUMN = 2000  # a solution takes 5 to 20


class Vertex(NamedTuple):
    """A minimum: its coefficients, and whether others may be as good."""

    coefficients: Vector
    tied: bool


class QuantileProblem:
    """A model matrix and a response, ready to be solved at any quantile."""

    def __init__(self, x: Matrix, y: Vector) -> None:
        rng, (n, p) = np.random.default_rng(0), x.shape
        self.x, self.y = x, y
        # Taking out a multiple of the intercept, if that is first, keeps a large origin out of the jitter.
        first = x[:, 0]
        centred = y - first * median(y[first != 0] / first[first != 0])
        sizes = np.abs(centred) + (typical_deviation(centred) or median(np.abs(y)) or 1.0)
        self.jittered = centred + JITTER * sizes * rng.uniform(-1, 1, n)
        self.lengths = np.sqrt(np.einsum("ij,ij->i", x, x))
        self.start = independent_rows(x)
        self.samples: list[Positions] = []  # nested, and each with the rows of the start
        rows = np.arange(n)
        while len(rows) > max(FEWEST_SAMPLED, ROWS_PER_COLUMN * p):
            drawn = rng.random(len(rows)) * THINNING < 1
            drawn[np.searchsorted(rows, self.start)] = True
            self.samples.insert(0, rows := rows[drawn])

    def solve(self, tau: float) -> Vertex:
        """The coefficients of the ``tau`` quantile. R: ``quantreg::rq.fit.br``."""
        basis, fitted, leant = self.start, 0, tau * (1 - LEAN)
        for rows in self.samples:
            x, y, lengths = _take(self.x, rows), self.jittered[rows], self.lengths[rows]
            basis = rows[_from_sample(x, y, lengths, leant, rows.searchsorted(basis), fitted)[0]]
            fitted = len(rows)
        basis, multipliers = _from_sample(self.x, self.jittered, self.lengths, leant, basis, fitted)
        tied = bool(np.minimum(multipliers, 1 - multipliers).min() < TIED + LEAN * len(self.y))
        return Vertex(passing_through(self.x, self.y, basis), tied)


def _take(x: Matrix, rows: Positions) -> Matrix:
    """Rows of a column-major matrix, in that layout."""
    return x.T.take(rows, axis=1).T


def _residuals(x: Matrix, y: Vector, basis: Positions) -> Vector:
    residuals = y - x @ passing_through(x, y, basis)
    residuals[basis] = 0
    return residuals


def _from_sample(
    x: Matrix, y: Vector, lengths: Vector, tau: float, basis: Positions, sampled: int
) -> tuple[Positions, Vector]:
    """The best basis and its multipliers, from the best basis of a sample of so many rows, or of none."""
    n, p = x.shape
    share = BAND * math.sqrt(p / sampled) if sampled else 1.0
    if share < 1 / 2:
        residuals = _residuals(x, y, basis)
        distance = np.abs(residuals) / np.maximum(lengths, FLAT * lengths.max())  # a row of zeros never moves
        near = distance <= np.partition(distance, int(share * n))[int(share * n)]
        rows, far_pull = np.flatnonzero(near), ((tau - (residuals < 0)) * ~near) @ x
        basis = rows[_pivots(_take(x, rows), residuals[rows], tau, rows.searchsorted(basis), far_pull)[0]]
    if not sampled:  # a first basis may pass through a gross outlier, and its residuals then lose digits
        basis = _pivots(x, _residuals(x, y, basis), tau, basis, np.zeros(p))[0]
    return _pivots(x, _residuals(x, y, basis), tau, basis, np.zeros(p))


def _pivots(
    x: Matrix, residuals: Vector, tau: float, basis: Positions, far_pull: Vector
) -> tuple[Positions, Vector]:
    """Swap rows of the basis until no edge descends, or until one descends past all of these rows.

    ``far_pull`` is the part in the gradient of other rows, which keep their sides. At the minimum, each
    multiplier lies between 0 and 1. The residuals are overwritten.
    """
    (n, p), basis = x.shape, basis.copy()
    residuals[basis] = np.inf  # so these count as positive, and no step reaches them
    for count in progress(range(PIVOTS_PER_COLUMN * p), None, "Pivoting"):
        if count % p == 0:
            inverse = np.linalg.inv(x[basis])
        multipliers = ((tau - (residuals < 0)) @ x + far_pull) @ inverse
        descents = np.maximum(multipliers - 1, -multipliers)
        steepness = descents / np.sqrt(np.einsum("ij,ij->j", inverse, inverse))
        j = int(steepness.argmax())
        if steepness[j] <= FLAT * math.sqrt(n):
            return basis, multipliers
        sign = math.copysign(1, multipliers[j])
        rates = x @ (sign * inverse[:, j])
        entering = _lowest_point(residuals, rates, descents[j])
        if entering is None:
            return basis, multipliers
        step = residuals[entering] / rates[entering]
        residuals -= step * rates
        residuals[basis[j]] = -sign * (step or np.finfo(float).tiny)
        residuals[entering] = np.inf
        basis[j] = entering
        row = x[entering] @ inverse
        column = inverse[:, j] / row[j]
        inverse -= column[:, None] * row
        inverse[:, j] = column
    raise Error("The simplex method did not finish. Drop terms that are nearly collinear, and fit again.")


def _lowest_point(residuals: Vector, rates: Vector, descent: float) -> int | None:
    """The row at whose crossing the loss stops falling, as the residuals fall at these rates."""
    with np.errstate(all="ignore"):  # a residual of 0 is crossed at once
        lateness = -rates / residuals  # negative for a row that is crossed, and lowest for the first
    count = FIRST_CROSSINGS
    while True:
        first = lateness.argpartition(count)[:count] if count < len(rates) else np.arange(len(rates))
        first = first[lateness[first] < 0]
        first = first[lateness[first].argsort()]
        place = int(np.abs(rates[first]).cumsum().searchsorted(descent))
        if place < len(first):
            return int(first[place])
        if len(first) < count:
            return None
        count *= THINNING
