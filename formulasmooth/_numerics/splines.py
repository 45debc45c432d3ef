"""Cubic splines, piece by piece, continued as straight lines beyond their ends.

On each interval a spline is fixed by four *local* numbers: its value, slope and curvature at the left
knot, and its curvature at the right one, with x scaled to [0, 1]. Unlike B-spline coefficients these
are never differenced, so knots may be nearly tied. To be evaluated, a piece is written in the terms
``u**k * v**(3 - k)``, where u runs from 0 to 1 across it and ``v = 1 - u``. That form is exact at both
ends, however far the curve swings between them.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpbtrf, dtbtrs

from formulasmooth._base import Matrix, Positions, Vector, cached

# From the local numbers to the four terms, on an interval of width 1.
_VALUE = np.array([[1, 0, 0, 0], [3, 1, 0, 0], [3, 2, 1 / 2, 0], [1, 1, 1 / 3, 1 / 6]])
_SLOPE = np.array([[0, 1, 0, 0], [0, 3, 1, 0], [0, 3, 3 / 2, 1 / 2], [0, 1, 1 / 2, 1 / 2]])


class Places(NamedTuple):
    """The piece that each point lies in. Beyond an end, ``u`` is the signed distance and ``v`` is 1."""

    piece: Positions
    u: Vector
    v: Vector

    def take(self, rows: slice | Positions) -> "Places":
        return Places(self.piece[rows], self.u[rows], self.v[rows])

    def terms(self, degree: int = 3) -> Matrix:
        """``u**k * v**(degree - k)``, with a row for each k."""
        out = np.ones((degree + 1, len(self.u)))
        for k in range(degree):
            np.multiply(out[k], self.u, out=out[k + 1])
        power = self.v
        for k in reversed(range(degree)):
            out[k] *= power
            power = power * self.v if k else power
        return out

    def evaluate(self, polynomials: Matrix) -> Matrix:
        """Evaluate polynomials of any degree, whose first axis is the term and whose last is the piece."""
        total, power = polynomials[0].take(self.piece, axis=-1), np.ones_like(self.u)
        for coefficient in polynomials[1:]:
            power *= self.u
            total *= self.v
            total += power * coefficient.take(self.piece, axis=-1)
        return total


class Knots:
    """Increasing knots. The pieces are the intervals in order, then the left line, then the right."""

    def __init__(self, at: Vector) -> None:
        self.at = at
        self.span = float(at[-1] - at[0])
        self.gaps = np.diff(at)
        self.widths = self.gaps / self.span

    def __len__(self) -> int:
        return len(self.at)

    @cached
    def source(self) -> Positions:
        """For each piece, the interval whose local numbers fix it."""
        return np.append(np.arange(len(self.gaps)), (0, len(self.gaps) - 1))

    def locate(self, x: Vector) -> Places:
        """The piece that each x falls in, and its position there."""
        piece = np.searchsorted(self.at[1:-1], x, side="right")
        gap = self.gaps.take(piece)
        u, v = (x - self.at.take(piece)) / gap, (self.at[1:].take(piece) - x) / gap
        for number, outside, end in ((len(self) - 1, u < 0, self.at[0]), (len(self), v < 0, self.at[-1])):
            if outside.any():
                piece[outside], u[outside], v[outside] = number, (x[outside] - end) / self.span, 1
        return Places(piece, u, v)

    def polynomials(self, derivative: bool = False) -> Matrix:
        """For each piece, the matrix from its local numbers to the terms of the curve or of its slope."""
        h = self.widths[:, None, None]
        value, slope = _VALUE * h ** [0, 1, 2, 2], _SLOPE * h ** [0, 0, 1, 1]
        lines = np.zeros((2, 4, 4))
        if derivative:
            lines[:, 0] = slope[0, 0], slope[-1, 3]
            return np.concatenate([slope, lines]) / self.span
        lines[:, 0], lines[:, 1] = (value[0, 0], value[-1, 3]), (slope[0, 0], slope[-1, 3])
        return np.concatenate([value, lines])

    def basis(self) -> Matrix:
        """The local numbers of a basis, as (interval, 4, function).

        The first two functions are a constant and a line. The integral of a curve's squared curvature
        is the sum of its other coefficients' squares.
        """
        h, count = self.widths[:, None], len(self)
        # Curvature is linear between knots, so its squared integral is a tridiagonal quadratic form.
        bands = np.zeros((2, count))
        bands[0, 1:], bands[1, 1:] = self.widths / 6, self.widths / 3
        bands[1, :-1] += self.widths / 3
        root = dpbtrf(bands)[0]
        curvature = np.zeros((count, count + 2))
        curvature[:, 2:] = dtbtrs(root, np.eye(count))[0]
        left, right = curvature[:-1], curvature[1:]
        slope = _outwards(h * (left + right) / 2)
        slope[:, 1] = 1
        value = _outwards(h * (slope[:-1] + h * (left / 3 + right / 6)))
        value[:, 0] = 1
        return np.stack([value[:-1], slope[:-1], left, right], axis=1)


def _outwards(steps: Matrix) -> Matrix:
    """Cumulative sums outward from the middle knot, so that a far outlier causes no cancellation."""
    middle, out = len(steps) // 2, np.zeros((len(steps) + 1, steps.shape[1]))
    out[:middle] = -steps[:middle][::-1].cumsum(axis=0)[::-1]
    out[middle + 1 :] = steps[middle:].cumsum(axis=0)
    return out
