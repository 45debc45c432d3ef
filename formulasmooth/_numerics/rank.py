"""Least squares on a triangular factor: which columns are aliased, and the solution on the rest."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dlarfg, dtrtrs

from formulasmooth._base import Matrix, Positions, Vector, progress
from formulasmooth._numerics.qr import QRFactor, invert

# With columns of norm 1, the 1-norm of a column of inv(R) is the factor by which rounding errors in the data
# are magnified in that column's residual on the earlier ones. Past these limits, for data in double and in
# single precision, the residual is only rounding error.
DOUBLE_LIMIT = 1e13
SINGLE_LIMIT = 5e6
R_TOLERANCE = 1e-7  # R drops a column when its residual on the earlier ones is below this share of it


@dataclass(frozen=True)
class Solution:
    """A factor with its aliased columns taken out."""

    kept: Positions
    factor: QRFactor  # of the kept columns and the responses
    inverse: Matrix  # of the shifted columns' triangle
    condition: float  # the most that collinearity multiplies a coefficient's error
    doubtful: Positions  # kept columns that R would drop

    @property
    def rank(self) -> int:
        return len(self.kept)

    @property
    def effects(self) -> Matrix:
        """``Q'y``, with shape (rank, responses). Its squares are the sequential sums of squares."""
        return self.factor.y[: self.rank]

    @property
    def rss(self) -> Vector:
        """The residual sum of squares of each response."""
        return np.square(self.factor.y[self.rank :]).sum(axis=0)

    def coefficients(self) -> Matrix:
        """The coefficients of the shifted columns, with a column per response."""
        return dtrtrs(self.factor.x[: self.rank], self.effects)[0] if self.rank else self.effects

    def padded(self, values: Matrix, columns: int, fill: float = 0.0) -> Matrix:
        """Rows for the kept columns, among rows of ``fill`` for the aliased ones of so many columns."""
        out = np.full((columns, *values.shape[1:]), fill)
        out[self.kept] = values
        return out

    def null_space(self, x: Matrix, aliased: Positions) -> Matrix:
        """For these columns of the whole triangle, the combinations with the kept ones that are zero."""
        combinations = -self.inverse @ ((x[:, self.kept] @ self.inverse).T @ x[:, aliased])
        out = self.padded(combinations, x.shape[1])
        out[aliased, np.arange(len(aliased))] = 1
        return out


def unshift(coefficients: Matrix, shift: Vector) -> Matrix:
    """Coefficients of X, from those of ``X - shift``. Only the intercept changes."""
    out = coefficients.copy()
    out[:1] -= shift @ coefficients
    return out


def column_norms(a: Matrix) -> Vector:
    """The norm of each column, without overflow."""
    return np.hypot.reduce(a, axis=0, initial=0.0)


def solve(factor: QRFactor, limits: Vector | float = DOUBLE_LIMIT) -> Solution:
    """Drop each column that is a linear combination of earlier ones, to within rounding error.

    ``limits`` is one limit on the magnification of that error, or one for each column.
    """
    p = len(factor.shift)
    plain = factor.about(0) if factor.shift.any() else factor
    norms = column_norms(plain.x)
    rounding = norms / limits
    kept, inverse = np.arange(p), None
    if len(factor.x) >= p and (np.abs(factor.x.diagonal()) > rounding).all():
        inverse = invert(factor.x[:p])
    if inverse is None or not (rounding @ np.abs(unshift(inverse, factor.shift)) < 1).all():
        kept, factor = _without_aliased(factor, rounding)
        inverse = invert(factor.x[: len(kept)])
    scaled = unshift(inverse, factor.shift) * norms[kept, None]
    condition = float(np.sqrt(np.square(scaled).sum(axis=1).max(initial=1.0)))
    doubtful = kept[np.abs(factor.x.diagonal()) < R_TOLERANCE * norms[kept]]
    return Solution(kept, factor, inverse, condition, doubtful)


def _without_aliased(factor: QRFactor, rounding: Vector) -> tuple[Positions, QRFactor]:
    """Go through the columns in order, and restore the triangle after each one that is kept."""
    a, shift = factor.triangle.copy(), factor.shift
    inverse = np.zeros((min(a.shape),) * 2)
    kept: list[int] = []

    def reflect(row: int, column: int) -> None:
        below = a[row : column + 1, column:]
        if len(below) > 1:
            top, tail, tau = dlarfg(len(below), below[0, 0], below[1:, 0])
            v = np.r_[1.0, tail]
            below -= np.outer(tau * v, v @ below)
            below[0, 0], below[1:, 0] = top, 0

    for j in progress(range(len(shift)), len(shift), "Finding aliased columns"):
        k = len(kept)
        combination = np.append(-inverse[:k, :k] @ a[:k, j], 1.0)
        columns = [*kept, j]
        if column_norms(a[k:, j]) > rounding[columns] @ np.abs(unshift(combination, shift[columns])):
            reflect(k, j)
            inverse[: k + 1, k] = combination / a[k, j]
            kept.append(j)
    responses = range(len(shift), a.shape[1])
    for row, column in enumerate(responses, start=len(kept)):
        reflect(row, column)
    columns = [*kept, *responses]
    return np.array(kept, dtype=np.intp), QRFactor(a[: len(columns), columns], shift[kept], factor.n)
