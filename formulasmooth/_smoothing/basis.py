"""Smoothers that fit coefficients to a fixed basis: least squares, with or without a penalty."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from formulasmooth._base import Error, Mask, Matrix, Points, Positions, Vector, blocks, cached
from formulasmooth._numerics import DOUBLE_LIMIT, Solution, column_norms, solve
from formulasmooth._numerics.qr import QRFactor, each_block, occupied, reduce, run_blocks, triangle_of
from formulasmooth._smoothing.covariance import Scores
from formulasmooth._smoothing.protocol import Smoother, Sweep, Where, altered

VANISHING = 1e-200  # a separated row's working weight is zero, but a smoother divides by its weights
RELATION_TOLERANCE = 1e-5  # of the size of its terms. Rounded data keep a relation only so well
TRIANGLE_PANEL = 128  # columns: few enough to follow a diagonal, and enough for a quick matrix product
MOST_THINNED = 2**24  # entries of a sample of the model matrix, which is held whole; they take 130 MB


class Relations(NamedTuple):
    """At the rows of the fit, ``(x - shift) @ combinations`` is zero. It has a column per aliased column."""

    shift: Vector
    combinations: Matrix
    typical: Vector  # the size of each shifted column

    @classmethod
    def of(cls, factor: QRFactor, solution: Solution, total_weight: float) -> "Relations | None":
        """The relations that a solution found in the factor's columns, if there are any."""
        if solution.rank == len(factor.shift):
            return None
        x = factor.x
        combinations = solution.null_space(x, np.setdiff1d(np.arange(x.shape[1]), solution.kept))
        return cls(factor.shift, combinations, column_norms(x) / np.sqrt(total_weight))

    @classmethod
    def joined(cls, blocks: Mapping[int, "Relations"]) -> "Relations | None":
        """Those of several blocks of columns together, from the first column of each."""
        width = max((start + len(own.shift) for start, own in blocks.items()), default=0)
        shift, typical, combinations = np.zeros(width), np.zeros(width), []
        for start, own in blocks.items():
            at = slice(start, start + len(own.shift))
            shift[at], typical[at] = own.shift, own.typical
            combinations.append(np.pad(own.combinations, ((start, width - at.stop), (0, 0))))
        return cls(shift, np.hstack(combinations), typical) if blocks else None

    def broken_by(self, at: Points) -> Mask:
        """Whether each point breaks one of them. Any columns after those of the relations play no part."""

        def breaks(rows: slice) -> Mask:
            block = at[rows][:, : len(self.shift)] - self.shift
            sizes = (np.abs(block) + self.typical) @ np.abs(self.combinations)
            return (np.abs(block @ self.combinations) > RELATION_TOLERANCE * sizes).any(axis=1)

        return np.concatenate([np.zeros(0, dtype=bool), *each_block(breaks, at.shape)])


class BasisSmoother(Smoother):
    """``S = Z(at) Z' W``, where ``Z = (X - shift) root`` and ``root root'`` inverts ``X' W X + penalty``.

    ``factor`` is the reduction of the points and of ``response``, the model's own. ``root`` has a row for
    every column of the points. A model that has found its own ``estimates`` of the shifted columns gives
    them, and ``plain`` is the least squares fit that knows which columns are aliased.
    """

    def __init__(
        self,
        points: Points,
        weights: Vector,
        response: Matrix,
        factor: QRFactor,
        root: Matrix,
        order: Positions | None = None,
        estimates: Matrix | None = None,
        plain: "BasisSmoother | None" = None,
    ) -> None:
        super().__init__(points, weights)
        self.response, self.factor, self.root, self.order = response, factor, root, order
        self.plain = plain
        if estimates is not None:
            self.estimates = estimates

    @property
    def relations(self) -> Relations | None:
        """Those among the columns, if some are aliased."""
        return self.plain.relations if self.plain else None

    def centred(self, block: Matrix) -> Matrix:
        """A block of points, less the factor's shift."""
        return block - self.factor.shift if self.factor.shift.any() else block

    def rotated(self, block: Matrix, root: Matrix | None = None) -> Matrix:
        """Z for a block of points."""
        root = self.root if root is None else root
        block = self.centred(block)
        used = occupied(block)
        return (root[used].T @ block[:, used].T).T

    def matrix(self, at: Matrix) -> Matrix:
        # The root goes with the few new points, not with the many rows. The rounding has the same bound.
        directions = self.root @ self.rotated(at).T
        parts = each_block(lambda rows: self.rotated(self.points[rows], directions).T, self.points.shape)
        return np.hstack(list(parts)) * self.weights

    @cached
    def estimates(self) -> Matrix:
        """The coefficients of the model's own response."""
        return self._solved(self.factor).reshape(-1, *self.response.shape[1:])

    def coefficients(self, y: Matrix) -> Matrix:
        """The coefficients of the shifted columns: a vector, or a column per response."""
        shift = self.factor.shift
        factor = reduce(self.points, y, self.weights, intercept=bool(shift.any()), order=self.order)
        return self._solved(factor.about(shift)).reshape(-1, *y.shape[1:])

    def _solved(self, factor: QRFactor) -> Matrix:
        return self.root @ ((factor.x @ self.root).T @ factor.y)

    def on_rows(self, points: Points, weights: Vector, response: Vector) -> Self:
        """The same solution, holding some of the rows that it was fitted to."""
        part = altered(self, response=response, order=None, estimates=self.estimates)
        Smoother.__init__(part, points, weights)
        return part

    def trace(self) -> float:
        """The trace of S."""
        return float(np.square(self.factor.x @ self.root).sum())

    def model_root(self) -> Matrix:
        """A root of the covariance of the coefficients, if the rows have variances ``1 / weights``."""
        return self.root @ triangle_of(self.factor.x @ self.root).T

    def covariance_root(self, row_variance: Vector) -> Matrix:
        """A root of the covariance of the coefficients, if the rows have these variances."""
        if self.has_variances(row_variance):  # for those that the weights imply, the factor spares a pass
            return self.model_root()
        return self.root @ self.scaled_rows(self.root, self.weights * np.sqrt(row_variance)).triangle().T

    def scaled_rows(self, root: Matrix, scale: Vector) -> Scores:
        """Each point times the root and its scale. The weighted residuals make these the fit's scores."""

        def of(rows: Any) -> Matrix:
            return self.rotated(self.points[rows], root) * scale[rows, None]

        return Scores(of, root.shape[1], self.points.shape, self.order)

    def sweep(
        self, y: Matrix | None = None, at: Where = None, row_variance: Vector | None = None, hat: bool = False
    ) -> Sweep:
        return self._evaluate(at, None if y is None else self.coefficients(y), row_variance, hat)

    def fit(self, y: Matrix, row_variance: Vector | None = None, hat: bool = False) -> Sweep:
        return self._evaluate(None, self.estimates, row_variance, hat)

    def posterior_variance(self, at: Where = None) -> Vector:
        points, order = (self.points, self.order) if at is None else (at, None)
        return linear_values(points, self.factor.shift, None, [self.root], order)[1][0]

    def _evaluate(
        self, at: Where, coefficients: Matrix | None, row_variance: Vector | None, hat: bool
    ) -> Sweep:
        points, order = (self.points, self.order) if at is None else (at, None)
        roots = [] if row_variance is None else [self.covariance_root(row_variance)]
        if hat and not (roots and np.array_equal(roots[0], self.root)):  # for a projection, one serves both
            roots.append(self.root)
        values, lengths = linear_values(points, self.factor.shift, coefficients, roots, order)
        variance = np.empty(0) if row_variance is None else lengths[0]
        return Sweep(values, variance, lengths[-1] * self.weights if hat else np.empty(0))


def linear_values(
    points: Points,
    shift: Vector,
    coefficients: Matrix | None,
    roots: Sequence[Matrix] = (),
    order: Positions | None = None,
) -> tuple[Matrix, list[Vector]]:
    """In one pass, the shifted points times the coefficients, and their squared lengths times each root."""
    values = np.empty(0 if coefficients is None else (len(points), *coefficients.shape[1:]))
    squares, shifted = [np.empty(len(points)) for _ in roots], shift.any()
    lengths = getattr(points, "squared_lengths", squared_lengths)  # they may have a faster way

    def fill(rows: Any) -> None:
        block = points[rows] - shift if shifted else points[rows]
        if coefficients is not None:
            values[rows] = block @ coefficients
        for out, root in zip(squares, roots, strict=True):
            out[rows] = lengths(block, root)

    run_blocks(fill, points.shape, order)
    return values, squares


def squared_lengths(block: Matrix, right: Matrix) -> Vector:
    """The squared norm of each row of ``block @ right``."""
    used = occupied(block)
    if not isinstance(used, slice):
        right = triangle_of(right[used].T).T  # the same norms from far fewer columns
    columns = block[:, used].T

    def squares(part: Matrix) -> Vector:
        product = part.T @ columns[: len(part)]
        return np.einsum("ij,ij->j", product, product)

    if right.shape[1] < 2 * TRIANGLE_PANEL:
        return squares(right)
    # A root is often an upper triangle, whose zeros are nearly half of the product.
    panels = (right[:, panel] for panel in blocks(right.shape[1], TRIANGLE_PANEL))
    return np.sum([squares(a[: np.flatnonzero(a.any(axis=1)).max(initial=0) + 1]) for a in panels], axis=0)


def weighted_gram(block: Matrix, weights: Vector) -> Matrix:
    """X'WX. A matrix times its own transpose takes half the work, but needs weights that have roots."""
    if weights.min(initial=0) < 0:
        return block.T * weights @ block
    scaled = block * np.sqrt(weights)[:, None]
    return scaled.T @ scaled


class LeastSquares(BasisSmoother):
    """The projection onto the columns that a solution keeps. Aliased columns get a coefficient of 0."""

    def __init__(
        self,
        points: Points,
        weights: Vector,
        response: Matrix,
        factor: QRFactor,
        solution: Solution,
        order: Positions | None = None,
        total_weight: float | None = None,  # if it does not hold all its rows
    ) -> None:
        root = solution.padded(solution.inverse, len(factor.shift))
        super().__init__(points, weights, response, factor, root, order)
        self.solution = solution
        self.total_weight = weights.sum() if total_weight is None else total_weight

    @cached
    def estimates(self) -> Matrix:
        out = self.solution.padded(self.solution.coefficients(), len(self.root))
        return out.reshape(len(out), *self.response.shape[1:])

    @property
    def relations(self) -> Relations | None:
        return Relations.of(self.factor, self.solution, self.total_weight)

    def trace(self) -> float:
        return self.root.shape[1]

    def model_root(self) -> Matrix:
        return self.root

    def thinned(self, rows: Positions, counts: Vector) -> "LeastSquares":
        if len(rows) * self.points.shape[1] > MOST_THINNED:
            raise Error("The model matrix is too wide to be thinned.")
        weights, shifted = self.weights[rows] * counts, bool(self.factor.shift.any())
        return least_squares(self.points[rows], np.zeros(len(rows)), weights, intercept=shifted)


def least_squares(
    points: Points, y: Matrix, weights: Vector, intercept: bool, limits: Vector | float = DOUBLE_LIMIT
) -> LeastSquares:
    """Fit a matrix to one response or several. R: ``lm.wfit``."""
    factor = reduce(points, y, None if (weights == 1).all() else weights, intercept=intercept)
    return LeastSquares(points, weights, y, factor, solve(factor, limits))


class Oblique(BasisSmoother):
    """A projection onto the model matrix that is not orthogonal: ``S = Z(at) duals'``, with ``duals' Z = I``.

    Generalised least squares has ``duals = inv(V) Z``, and two-stage least squares has Z's weighted fit on
    the instruments. ``root`` is that of the coefficients' covariance. ``plain`` is the least squares fit.
    """

    def __init__(self, plain: LeastSquares, root: Matrix, duals: Matrix, estimates: Vector) -> None:
        rows = plain.points, plain.weights, plain.response
        super().__init__(*rows, plain.factor, root, plain.order, estimates, plain)
        self.duals, self.solution = duals, plain.solution

    trace, model_root = LeastSquares.trace, LeastSquares.model_root

    def matrix(self, at: Matrix) -> Matrix:
        return self.rotated(at) @ self.duals.T

    def coefficients(self, y: Matrix) -> Matrix:
        return self.root @ (self.duals.T @ y)

    def scaled_rows(self, root: Matrix, scale: Vector) -> Scores:
        def of(rows: Any) -> Matrix:
            return self.duals[rows] * (scale[rows] / self.weights[rows])[:, None]

        return Scores(of, self.duals.shape[1], self.duals.shape)

    def _evaluate(
        self, at: Where, coefficients: Matrix | None, row_variance: Vector | None, hat: bool
    ) -> Sweep:
        sweep = super()._evaluate(at, coefficients, row_variance, False)
        if not hat:
            return sweep
        return sweep._replace(hat=np.einsum("ij,ij->i", self.rotated(self.points[:]), self.duals))
