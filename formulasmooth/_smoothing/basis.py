"""Smoothers that fit coefficients to a fixed basis: least squares, with or without a penalty."""

import copy
from typing import Any, Self

import numpy as np

from formulasmooth._base.arrays import Matrix, Points, Positions, Vector
from formulasmooth._base.threads import blocks
from formulasmooth._numerics.qr import QRFactor, each_block, occupied, reduce, run_blocks, stack, triangle_of
from formulasmooth._smoothing.protocol import Smoother, Sweep

TRIANGLE_PANEL = 128  # columns: few enough to follow a diagonal, and enough for a quick matrix product


class BasisSmoother(Smoother):
    """``S = Z(at) Z' W``, where ``Z = (X - shift) root`` and ``root root'`` inverts ``X' W X + penalty``.

    ``factor`` is the reduction of the points and of ``response``, so smoothing that same array again
    needs no second reduction. ``root`` has a row for every column of the points.
    """

    def __init__(
        self,
        points: Points,
        weights: Vector,
        response: Matrix,
        factor: QRFactor,
        root: Matrix,
        order: Positions | None = None,
    ) -> None:
        super().__init__(points, weights)
        self.response, self.factor, self.root, self.order = response, factor, root, order

    def centred(self, block: Matrix) -> Matrix:
        """A block of points, less the factor's shift."""
        return block - self.factor.shift if self.factor.shift.any() else block

    def rotated(self, block: Matrix, root: Matrix | None = None) -> Matrix:
        """Z for a block of points."""
        return _product(self.centred(block), self.root if root is None else root)

    def matrix(self, at: Matrix) -> Matrix:
        # The root goes with the few new points, not with the many rows. The rounding has the same bound.
        directions = self.root @ self.rotated(at).T
        parts = each_block(lambda rows: self.rotated(self.points[rows], directions).T, self.points.shape)
        return np.hstack(list(parts)) * self.weights

    def factor_with(self, y: Matrix) -> QRFactor:
        """The reduction of the points together with these responses."""
        if y is self.response:
            return self.factor
        shift = self.factor.shift
        return reduce(self.points, y, self.weights, intercept=bool(shift.any()), order=self.order).about(
            shift
        )

    def coefficients(self, y: Matrix) -> Matrix:
        """The coefficients of the shifted columns: a vector, or a column per response."""
        factor = self.factor_with(y)
        return (self.root @ ((factor.x @ self.root).T @ factor.y)).reshape(-1, *y.shape[1:])

    def on_rows(self, points: Points, weights: Vector, response: Vector) -> Self:
        """The same solution, holding some of the rows that it was fitted to."""
        part = copy.copy(self)
        Smoother.__init__(part, points, weights)
        part.response, part.order = response, None
        return part

    def model_root(self) -> Matrix:
        """A root of the covariance of the coefficients, if the rows have variances ``1 / weights``."""
        return self.root @ triangle_of(self.factor.x @ self.root).T

    def covariance_root(self, row_variance: Vector | None = None) -> Matrix:
        """A root of the covariance of the coefficients, if the rows have these variances."""
        if row_variance is None or row_variance is self.row_variance:  # the factor then spares a pass
            return self.model_root()

        def scores(rows: Any) -> Matrix:
            scale = self.weights[rows] * np.sqrt(row_variance[rows])
            return triangle_of(self.rotated(self.points[rows]) * scale[:, None])

        return self.root @ stack(each_block(scores, self.points.shape, self.order)).T

    def sweep(
        self,
        y: Matrix | None = None,
        at: Points | None = None,
        row_variance: Vector | None = None,
        hat: bool = False,
    ) -> Sweep:
        coefficients = None if y is None else self.coefficients(y)
        return self.evaluate(
            at, coefficients, None if row_variance is None else self.covariance_root(row_variance), hat
        )

    def posterior_variance(self, at: Points | None = None) -> Vector:
        return self.evaluate(at, None, self.root).variance

    def evaluate(
        self, at: Points | None, coefficients: Matrix | None, root: Matrix | None, hat: bool = False
    ) -> Sweep:
        """``sweep``, given the coefficients and a root of their covariance."""
        points = self.points if at is None else at
        out = Sweep.empty(len(points), coefficients, root, hat)
        lengths = getattr(points, "squared_lengths", squared_lengths)  # they may have a faster way

        def fill(rows: Any) -> None:
            block = self.centred(points[rows])
            if coefficients is not None:
                out.values[rows] = block @ coefficients
            if root is not None:
                out.variance[rows] = lengths(block, root)
            if hat:
                length = out.variance[rows] if root is self.root else lengths(block, self.root)
                out.hat[rows] = length * self.weights[rows]

        run_blocks(fill, points.shape, self.order if at is None else None)
        return out


def _product(block: Matrix, right: Matrix) -> Matrix:
    used = occupied(block)
    return (right[used].T @ block[:, used].T).T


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
