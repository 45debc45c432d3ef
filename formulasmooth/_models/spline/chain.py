"""The penalised spline in time and memory linear in the number of knots.

An interval's four local numbers are the value, slope and curvature at its left knot, and the curvature at its
right knot. The first three follow from the interval before, so the right curvature is the only new unknown. A
square-root information filter (Bierman 1977) eliminates those from right to left by Givens rotations. That
leaves a state-space model, ``x[j + 1] = step[j] @ x[j] + new``, whose state ``x[j]`` is the first three local
numbers and one new variable of unit precision. Every result is a recurrence along this chain. A banded
Cholesky factor of B-splines is simpler, but loses every digit by 1e5 knots.
"""

import math

import numpy as np

from formulasmooth._base import Matrix, Positions, Vector
from formulasmooth._base.jit import jit
from formulasmooth._numerics import Knots


class ChainSystem:
    """The same problem as ``DenseSystem``, with the same methods."""

    def __init__(self, knots: Knots, data: Matrix) -> None:
        self.widths, self.data = knots.widths, data

    def _eliminated(self, penalty: float, response: int) -> tuple[Matrix, Matrix, Matrix]:
        """The rules of ``_eliminate``, and the mean (3,) and covariance (3, 3) of the first state."""
        rules, last = _eliminate(self.data, response, self.widths, penalty)
        root = np.linalg.inv(last[1:, 1:4])
        return rules, root @ last[1:, 4], root @ root.T

    def score(self, penalty: float) -> tuple[float, float]:
        responses = range(4, self.data.shape[2])
        scores = [_score(self.data, j, self.widths, *self._eliminated(penalty, j)) for j in responses]
        return scores[0][0], sum(rss for _, rss in scores)

    def inverse(self, penalty: float) -> "ChainInverse":
        rules, _, first = self._eliminated(penalty, 0)
        return ChainInverse(self.widths, rules[:, :4], first)


class ChainInverse:
    """The same inverse as ``DenseInverse``, with the same methods."""

    def __init__(self, widths: Vector, rules: Matrix, first: Matrix) -> None:
        self.local = np.tile(np.eye(4), (len(widths), 1, 1))  # It maps x to the local numbers.
        self.local[:, 3] = rules
        h = widths[:-1]
        onward = np.zeros((len(h), 4, 4))
        onward[:, 0, 0] = onward[:, 1, 1] = onward[:, 2, 3] = 1
        onward[:, 0, 1], onward[:, 0, 2], onward[:, 0, 3] = h, h * h / 3, h * h / 6
        onward[:, 1, 2] = onward[:, 1, 3] = h / 2
        self.steps = onward @ self.local[:-1]
        self.covariance = np.zeros_like(self.local)  # Of each x, reading the inverse as a covariance.
        self.covariance[:, 3, 3], self.covariance[0, :3, :3] = 1, first
        _carry(self.steps, self.covariance, both_sides=True, backward=False)

    def solve(self, xtwy: Matrix) -> Matrix:
        carried = _carry(self.steps, self.local.mT @ xtwy, both_sides=False, backward=True)
        new = np.zeros_like(carried)
        new[:, 3], new[0] = carried[:, 3], self.covariance[0] @ carried[0]
        return self.local @ _carry(self.steps, new, both_sides=False, backward=False)

    def blocks(self, maps: Matrix, source: Positions, meat: tuple[Matrix, Matrix] | None = None) -> Matrix:
        middle = self.covariance if meat is None else self._sandwich(*meat)
        left = maps @ self.local[source]
        return left @ middle[source] @ left.mT

    def _sandwich(self, maps: Matrix, terms: Matrix) -> Matrix:
        """The variance of each state (intervals, 4, 4), summed over the rows on its left and on its right."""
        inner = maps @ self.local
        own = inner.mT @ terms @ inner
        variance = self.covariance @ own @ self.covariance
        _carry(self.steps, variance, both_sides=True, backward=False)
        onward = _carry(self.steps, own, both_sides=True, backward=True)
        link = self.steps @ self.covariance[:-1]
        variance[:-1] += link.mT @ onward[1:] @ link
        return variance


@jit
def _eliminate(data: Matrix, response: int, widths: Vector, penalty: float) -> tuple[Matrix, Matrix]:
    """Rules ``right curvature = rule[:4] @ x + rule[4]``, and the triangle left at the first knot.

    The columns of ``rows`` and ``triangle`` are right curvature, value, slope, left curvature, response.
    """
    rules, rows, triangle = np.empty((len(widths), 5)), np.zeros((9, 5)), np.zeros((4, 5))
    for j in range(len(widths) - 1, -1, -1):
        h = widths[j]
        for i in range(3):  # Rewrite the triangle from the right in this interval's local numbers.
            value, slope = triangle[i + 1, 1], triangle[i + 1, 2]
            rows[i, 0] = h * (value * h / 6 + slope / 2) + triangle[i + 1, 3]
            rows[i, 1], rows[i, 2] = value, value * h + slope
            rows[i, 3], rows[i, 4] = h * (value * h / 3 + slope / 2), triangle[i + 1, 4]
        for i in range(4):
            rows[3 + i, 0], rows[3 + i, 4] = data[j, i, 3], data[j, i, response]
            for k in range(3):
                rows[3 + i, k + 1] = data[j, i, k]
        triangle[:] = 0
        # The integral of the squared curvature is h (right + left / 2)**2 / 3 + h left**2 / 4.
        triangle[0, 0] = math.sqrt(penalty * h / 3)
        triangle[0, 3], triangle[3, 3] = triangle[0, 0] / 2, math.sqrt(penalty * h / 4)
        for i in range(7):
            for k in range(4):
                if rows[i, k] != 0:
                    length = math.sqrt(triangle[k, k] ** 2 + rows[i, k] ** 2)
                    cos, sin = triangle[k, k] / length, rows[i, k] / length
                    for m in range(k, 5):
                        upper, lower = triangle[k, m], rows[i, m]
                        triangle[k, m], rows[i, m] = cos * upper + sin * lower, cos * lower - sin * upper
        rules[j, 3] = 1 / triangle[0, 0]
        rules[j, 4] = triangle[0, 4] * rules[j, 3]
        for k in range(3):
            rules[j, k] = -triangle[0, k + 1] * rules[j, 3]
    return rules, triangle


@jit
def _score(
    data: Matrix, response: int, widths: Vector, rules: Matrix, mean: Vector, covariance: Matrix
) -> tuple[float, float]:
    """The edf and residual sum of squares, in one pass from left to right that takes constant memory."""
    edf = rss = 0.0
    rows, product, means = np.zeros((7, 4)), np.empty((7, 3)), np.empty(7)
    for j in range(len(widths)):
        h = widths[j]
        for i in range(4):
            for k in range(4):
                rows[i, k] = data[j, i, k]
        rows[4, 0], rows[4, 1], rows[4, 2], rows[4, 3] = 1, h, h * h / 3, h * h / 6
        rows[5, 0], rows[5, 1], rows[5, 2], rows[5, 3] = 0, 1, h / 2, h / 2
        rows[6, 0], rows[6, 1], rows[6, 2], rows[6, 3] = 0, 0, 0, 1
        for i in range(7):  # Express the data rows, then the next interval's first three numbers, in x.
            means[i] = rows[i, 3] * rules[j, 4]
            for k in range(3):
                means[i] += (rows[i, k] + rows[i, 3] * rules[j, k]) * mean[k]
                rows[i, k] += rows[i, 3] * rules[j, k]
            rows[i, 3] *= rules[j, 3]
            for k in range(3):
                product[i, k] = 0
                for m in range(3):
                    product[i, k] += rows[i, m] * covariance[m, k]
        for i in range(4):
            rss += (data[j, i, response] - means[i]) ** 2
            edf += rows[i, 3] ** 2
            for k in range(3):
                edf += product[i, k] * rows[i, k]
        for i in range(3):
            mean[i] = means[4 + i]
            for k in range(3):
                covariance[i, k] = rows[4 + i, 3] * rows[4 + k, 3]
                for m in range(3):
                    covariance[i, k] += product[4 + i, m] * rows[4 + k, m]
    return edf, rss


@jit
def _carry(steps: Matrix, terms: Matrix, both_sides: bool, backward: bool) -> Matrix:
    """In place: ``terms[j + 1] += step @ terms[j]``, times ``step.T`` if on both sides.

    Backward, each step is transposed and leads from ``j + 1`` to ``j``.
    """
    step, product = np.empty((4, 4)), np.empty((4, terms.shape[2]))
    for count in range(len(steps)):
        j = len(steps) - 1 - count if backward else count
        start, end = (j + 1, j) if backward else (j, j + 1)
        for i in range(4):
            for k in range(4):
                step[i, k] = steps[j, k, i] if backward else steps[j, i, k]
        for i in range(4):
            for k in range(terms.shape[2]):
                product[i, k] = 0
                for m in range(4):
                    product[i, k] += step[i, m] * terms[start, m, k]
            for k in range(terms.shape[2]):
                if both_sides:
                    for m in range(4):
                        terms[end, i, k] += product[i, m] * step[k, m]
                else:
                    terms[end, i, k] += product[i, k]
    return terms
