"""Thin plate regression splines (Wood 2003). R: ``bs="tp"``.

A thin plate spline is a polynomial plus a radial function around each knot. The regression spline keeps
only the ``k`` leading eigenvectors of the radial functions' matrix at the knots.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import scipy
from scipy.linalg.lapack import dgeqrf, dorgqr

from formulasmooth._base import Error, Matrix, Vector, blocks, require_memory, run
from formulasmooth._numerics import Knots, distinct, triangle_of
from formulasmooth._terms.bases.piecewise import Piecewise, require_distinct, spline_basis
from formulasmooth._terms.bases.protocol import BLOCK_NUMBERS, Functions, Margin, PenalisedBasis, on_rows

MOST_KNOTS = 2000  # mgcv's limit
DEFAULT_RANKS = (8, 27, 100)  # mgcv's k beyond the polynomials, in one, two, and three or more variables
# An eigenvalue this small beside the largest is nearly rounding error. If one of the first ten is, as with a
# value some thousands of ranges from the rest, the penalty flattens the curve through the bulk of the rows.
RESOLUTION, MUST_RESOLVE = 1e-14, 10
WIDEST = 1e40  # the squares of cubed distances stay far from overflow below this, and so for its reciprocal
GOLDEN = (math.sqrt(5) - 1) / 2

# For the search for the leading eigenvectors.
BLOCK = 4  # a block finds an eigenvalue that repeats this often, as on a regular grid in three variables
CONVERGED = 1e-14  # a residual this small beside the largest eigenvalue is near the products' rounding error
GROWTH = 1.3  # the space grows by this factor between checks, so that together they cost about two of them


@dataclass(frozen=True, eq=False)
class Radial:
    """Thin plate splines in several variables."""

    centre: Vector
    knots: Matrix  # less the centre, as (knot, variable)
    weights: Matrix  # of the radial functions, as (knot, function); the polynomials come after these
    mixture: Matrix  # from those functions to these
    along: int | None = None  # the variable in which the functions are differentiated

    @property
    def width(self) -> int:
        return self.mixture.shape[1]

    def locate(self, values: Sequence[Vector]) -> Matrix:
        """The functions themselves, since each needs a distance to every knot."""
        points = np.column_stack(values) - self.centre
        require_memory(len(points) * len(self.mixture), "A thin plate basis", "Use te(), or a smaller k.")
        out = np.empty((len(points), len(self.mixture)))

        def work(rows: slice) -> None:
            bent = radial(points[rows], self.knots, self.along) @ self.weights
            out[rows] = np.hstack([bent, monomials(points[rows], self.along)])

        run(work, blocks(len(points), max(1, BLOCK_NUMBERS // len(self.knots))))
        return out

    def fill(self, located: Matrix, rows: Any, out: Matrix) -> None:
        np.matmul(self.mixture.T, located[rows].T, out=out.T)

    def times(self, matrix: Matrix) -> "Radial":
        return replace(self, mixture=self.mixture @ matrix)

    def slopes(self, along: int) -> "Radial":
        return replace(self, along=along)


def _order(d: int) -> int:
    """The order of the derivatives in the penalty: the least with which the spline is visibly smooth."""
    return (d + 1) // 2 + 1


def monomials(points: Matrix, along: int | None = None) -> Matrix:
    """The polynomials that have no penalty, from the constant on, or their slopes in one variable."""
    d, m = points.shape[1], _order(points.shape[1])
    powers = np.array([each[::-1] for each in product(range(m), repeat=d) if sum(each) < m])
    factors = 1 if along is None else powers[:, along]
    powers = np.maximum(powers - (np.arange(d) == along), 0)
    return factors * np.column_stack([np.prod(points**each, axis=1) for each in powers])


def radial(points: Matrix, knots: Matrix, along: int | None = None) -> Matrix:
    """The function of each point's distance r from each knot (Wood 2003, equation 7), or its slope.

    It is a multiple of ``r**3`` in an odd number of variables, and of ``r**2 log(r)`` in an even number.
    """
    d, m = knots.shape[1], _order(knots.shape[1])
    squares = scipy.spatial.distance.cdist(points, knots, "sqeuclidean")
    out = np.sqrt(squares) if d % 2 else np.log(squares + np.finfo(float).tiny)
    if along is None:
        out *= squares
    else:
        out = (3 * out if d % 2 else 2 * (out + 1)) * (points[:, [along]] - knots[:, along])
    out *= (math.gamma(d / 2 - m) if d % 2 else 1) / (4**m * math.pi ** (d / 2) * math.gamma(m))
    return out


def thin_plate(margin: Margin) -> PenalisedBasis:
    """The basis of rank ``k``, whose columns have a mean square of 1."""
    d, n = len(margin.names), len(margin.values[0])
    free = math.comb(_order(d) + d - 1, d)
    k = margin.k or free + DEFAULT_RANKS[min(d, 3) - 1]
    points, given = _distinct_points(margin)
    require_distinct(margin, k, len(points), free + 1, given)
    knots = points if given else _spread_among(points, max(MOST_KNOTS, k))
    require_memory((d > 1) * 2 * len(knots) ** 2, f"A basis on {len(knots):,} knots", "Give fewer knots.")
    if d > 1:
        _require_moderate_units(margin)
    rows = margin.elsewhere
    means = [rows.means[name] for name in margin.names] if rows else [x.mean() for x in margin.values]
    scaled = (knots - knots.mean(axis=0)) / (np.ptp(knots, axis=0) + 1e-300)
    if np.linalg.matrix_rank(monomials(scaled)) < free:
        raise Error(
            f"The variables of {margin.term} do not spread in {d} directions: one is constant, or follows "
            "from the others. Leave it out."
        )
    functions, root = (_curves if d == 1 else _surfaces)(margin.term, knots, np.array(means), k)
    root, can_grow = np.pad(root, [(0, 0), (0, free)]), k < len(points)
    if isinstance(functions, Piecewise):
        basis = spline_basis(functions, margin.values[0], root, free, can_grow)
    else:
        basis = PenalisedBasis(functions, functions.locate(margin.values), n, (root,), free, can_grow)
    basis = on_rows(basis, margin.names, rows)
    return basis.times(np.diag(np.sqrt(basis.n / basis.squares())))


def _require_moderate_units(margin: Margin) -> None:
    """A surface depends on its variables' units, so they cannot be rescaled here as a curve's one is."""
    spans = [float(x.max()) - float(x.min()) for x in margin.values]
    if (span := max(spans)) and not 1 / WIDEST < span < WIDEST:
        raise Error(
            f"The values of {margin.names[spans.index(span)]} span {span:.3g}, and the distances in "
            f"{margin.term} must be between {1 / WIDEST:g} and {WIDEST:g}. Rescale them, or use te()."
        )


def _distinct_points(margin: Margin) -> tuple[Matrix, bool]:
    """The distinct points of the user's knots, or else of the data, in order; and whether they are knots."""
    given = [knots for knots in margin.knots if knots is not None]
    if given and (len(given) < len(margin.names) or len(set(map(len, given))) > 1):
        raise Error(f"For {margin.term}, knots= must give each of its variables, with as many values each.")
    columns = given or margin.values
    if len(columns) == 1:
        return distinct(columns[0])[:, None], bool(given)
    points = np.column_stack(columns)[np.lexsort(columns[::-1])]
    return points[np.r_[True, (points[1:] != points[:-1]).any(axis=1)]], bool(given)


def _spread_among(points: Matrix, count: int) -> Matrix:
    """At most ``count`` of the sorted points: the first, the last, and one from each equal run between."""
    if len(points) <= count:
        return points
    edges = np.linspace(1, len(points) - 1, count - 1).astype(np.intp)
    # Even steps would fall in line with the rows of a grid. Multiples of the golden ratio never do.
    within = (np.arange(count - 2) * GOLDEN % 1 * np.diff(edges)).astype(np.intp)
    return points[np.r_[0, edges[:-1] + within, -1]]


def _truncated(term: str, times: Callable[[Matrix], Matrix], knots: Matrix, k: int) -> Matrix:
    """The radial functions' weights: the leading eigenvectors, made orthogonal to the polynomials."""
    values, vectors = leading_eigenvectors(times, len(knots), k)
    sizes = np.sort(np.abs(values))[::-1][:MUST_RESOLVE]
    if sizes[-1] < RESOLUTION * sizes[0]:
        other = 'bs="cr"' if knots.shape[1] == 1 else 'te() with bs="cr"'
        raise Error(
            f"The points of {term} are so unevenly spread that a thin plate spline cannot resolve most of "
            f"them. Check for a wild value, transform the variable, or use {other}."
        )
    if k == len(knots):  # nothing is left out, and mgcv then keeps the radial functions as they are
        vectors = np.eye(k)
    # The signs of eigenvectors are arbitrary. This fixes them, so that coefficients can be reproduced.
    vectors *= np.where((2 + np.cos(np.arange(len(knots)))) @ vectors < 0, -1, 1)
    constraints = vectors.T @ monomials(knots)
    # Reflections that work from the last eigenvector back give mgcv's columns, apart from their signs.
    return vectors @ np.linalg.qr(constraints[::-1], "complete")[0][::-1, : constraints.shape[1] - 1 : -1]


def _surfaces(term: str, knots: Matrix, centre: Vector, k: int) -> tuple[Functions, Matrix]:
    """The functions of several variables, and a root of the penalty on the radial ones."""
    knots = knots - centre
    matrix = radial(knots, knots)
    weights = _truncated(term, matrix.__matmul__, knots, k)
    values, vectors = np.linalg.eigh(weights.T @ matrix @ weights)
    return Radial(centre, knots, weights, np.eye(k)), np.sqrt(np.abs(values))[:, None] * vectors.T


def _curves(term: str, points: Matrix, centre: Vector, k: int) -> tuple[Functions, Matrix]:
    """The same in one variable, where each function is a natural cubic spline on the knots."""
    knots = Knots(points[:, 0])
    scaled = (points - centre) / knots.span
    weights = _truncated(term, lambda block: _integrated(knots, block)[0], scaled, k)
    value, slope, curvature = _integrated(knots, weights)
    # Curvature is linear between knots, so its mean and its change give the integral of its square.
    h = np.sqrt(knots.widths)[:, None]
    mean, change = (curvature[:-1] + curvature[1:]) / 2, np.diff(curvature, axis=0)
    root = np.vstack([h * mean, h * change / math.sqrt(12)])
    zero, one = np.zeros_like(scaled), np.ones_like(scaled)
    value = np.hstack([value, one, scaled])
    slope = np.hstack([slope, zero, one])
    curvature = np.hstack([curvature, zero, zero])
    return Piecewise.of(knots, value, slope, curvature, cyclic=False), triangle_of(root)


def _integrated(knots: Knots, weights: Matrix) -> tuple[Matrix, Matrix, Matrix]:
    """The value, slope and curvature at the knots of ``sum(weight * |x - knot|**3 / 12)``, for x in [0, 1].

    The third derivative steps by the weight at each knot, so running sums give these in linear time.
    """
    h, x = knots.widths[:, None], (knots.at - knots.at[0]) / knots.span

    def running(first: Vector, steps: Matrix) -> Matrix:
        return np.concatenate([first[None], steps]).cumsum(axis=0)

    third = np.cumsum(weights, axis=0)[:-1] - weights.sum(axis=0) / 2
    curvature = running(x @ weights / 2, h * third)
    slope = running(-(x**2) @ weights / 4, h * (curvature[:-1] + curvature[1:]) / 2)
    value = running(x**3 @ weights / 12, h * (slope[:-1] + h * (curvature[:-1] / 3 + curvature[1:] / 6)))
    return value, slope, curvature


def leading_eigenvectors(times: Callable[[Matrix], Matrix], n: int, k: int) -> tuple[Vector, Matrix]:
    """The ``k`` eigenvalues of largest magnitude, in decreasing order, and their (n, k) vectors.

    The matrix is symmetric, and ``times`` gives its products.
    This is the block Lanczos method with full reorthogonalisation (Golub and Van Loan 2013, section 10.3).
    """
    size = 2 * k + 4 * BLOCK
    space = images = np.empty((n, 0))
    block = np.sin(np.outer(np.arange(1, n + 1) ** 2, np.arange(1, BLOCK + 1)))  # as good as random
    while 2 * size < n:
        while space.shape[1] < size:
            for _ in range(2):  # the second pass removes what rounding left of the earlier directions
                block = dorgqr(*dgeqrf(block - space @ (space.T @ block))[:2])[0]
            space, block = np.vstack([space.T, block.T]).T, times(block)
            images = np.vstack([images.T, block.T]).T
        values, vectors = _largest(space.T @ images, k)
        if np.abs(images @ vectors - space @ vectors * values).max() <= CONVERGED * np.abs(values).max():
            return values, space @ vectors
        size = int(GROWTH * space.shape[1])
    return _largest(times(np.eye(n)), k)


def _largest(matrix: Matrix, k: int) -> tuple[Vector, Matrix]:
    values, vectors = np.linalg.eigh(matrix)
    chosen = np.sort(np.argsort(np.abs(values))[-k:])[::-1]
    return values[chosen], vectors[:, chosen]
