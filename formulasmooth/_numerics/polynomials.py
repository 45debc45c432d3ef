"""Orthonormal polynomials under many sets of weights at once: the definition of a local fit."""

from functools import cache
from itertools import combinations_with_replacement

import numpy as np

from formulasmooth._base import Mask, Matrix, Vector

EPSILON = float(np.finfo(float).eps)
SMALLEST_NORM = 1e-300  # a smaller norm counts as zero, because its reciprocal could overflow


@cache
def terms(predictors: int, degree: int) -> list[tuple[int, int]]:
    """Each monomial after the constant, lowest degree first, as (an earlier term, the predictor it gains)."""
    monomials = [m for k in range(degree + 1) for m in combinations_with_replacement(range(predictors), k)]
    position = {monomial: j for j, monomial in enumerate(monomials)}
    return [(position[monomial[:-1]], monomial[-1]) for monomial in monomials[1:]]


def _norm(a: Matrix) -> Vector:
    return np.sqrt(np.vecdot(a, a))


def _reciprocal(a: Vector) -> Vector:
    return np.divide(1, a, out=np.zeros_like(a), where=a > SMALLEST_NORM)


class Polynomials:
    """For each row of ``root``, the polynomials in x that are orthonormal under the weights ``root**2``.

    Each term is an earlier one times ``x - centre``, where the centre is the point at which that earlier
    term weighs most. A term is then exactly zero at the points that dominate the terms before it, so no
    digits are lost when weights or gaps differ by many orders of magnitude. A term that is a linear
    combination of earlier ones, to within the rounding of x, is aliased, and its polynomial is zero.

    ``weighted`` holds ``root`` times each polynomial at x, with shape (sets, terms, points).
    """

    def __init__(self, x: Matrix, root: Matrix, degree: int) -> None:
        (m, n), d = root.shape, x.shape[1]
        self.terms = terms(d, degree)
        p = len(self.terms) + 1
        self.centres, self.scales = np.zeros((m, p)), np.zeros((m, p))
        self.weighted = np.empty((m, p, n))
        self.coef = np.zeros((m, p, p))  # each polynomial as a sum of terms

        self.scales[:, 0], self.coef[:, 0, 0] = _reciprocal(_norm(root)), 1
        self.weighted[:, 0] = root * self.scales[:, :1]
        parents = {0: (root, root.argmax(axis=1), self.scales[:, 0])} if degree else {}
        rounding = np.zeros((m, p))  # how far the rounding of x can move each term
        unit = np.ptp(x, axis=0)
        unit[unit == 0] = 1
        for j, (parent, k) in enumerate(self.terms, start=1):
            earlier, heaviest, scale = parents[parent]
            self.centres[:, j] = centre = x[heaviest, k]
            self.scales[:, j] = 1 / unit[k]
            term = x[:, k] - centre[:, None]
            term *= (scale / unit[k])[:, None]
            term *= earlier
            scale = _reciprocal(_norm(term))
            self.scales[:, j] *= scale
            if j <= self.terms[-1][0]:
                parents[j] = (term, np.abs(term).argmax(axis=1), scale)
            # In one predictor the terms are independent until they are exactly zero.
            if d > 1:
                rounding[:, j] = rounding[:, parent] + 4 * EPSILON * (64 + np.abs(centre) * self.scales[:, j])
            self._add(j, term, scale, rounding, passes=min(d, 2))

    def _add(self, j: int, term: Matrix, scale: Vector, rounding: Matrix, passes: int) -> None:
        """Gram-Schmidt: make polynomial j from this term's residual on the earlier polynomials."""
        rest = np.multiply(term, scale[:, None], out=self.weighted[:, j])
        coef = self.coef[:, j]
        coef[:, j] = 1
        for _ in range(passes):
            shares = np.vecdot(self.weighted[:, :j], rest[:, None])[:, None]
            rest -= shares[:, 0] * self.weighted[:, 0] if j == 1 else (shares @ self.weighted[:, :j])[:, 0]
            coef -= (shares @ self.coef[:, :j])[:, 0]
        size = _norm(rest)
        factor = np.where(size > np.vecdot(np.abs(coef), rounding), _reciprocal(size), 0)[:, None]
        rest *= factor
        coef *= factor

    @property
    def kept(self) -> Mask:
        """Whether each polynomial exists, with shape (sets, terms)."""
        return (self.coef.diagonal(axis1=1, axis2=2) > 0) & (self.scales > 0)

    def at(self, points: Matrix, slopes: bool = False) -> Matrix:
        """The polynomials at one point per set, then their slopes if asked: (sets, 1 or 1 + d, terms).

        With a single set, there may be any number of points.
        """
        values = np.zeros((len(points), 1 + slopes * points.shape[1], len(self.terms) + 1))
        values[:, 0, 0] = self.scales[:, 0]
        for j, (parent, k) in enumerate(self.terms, start=1):
            values[:, :, j] = values[:, :, parent] * (points[:, k] - self.centres[:, j])[:, None]
            if slopes:
                values[:, 1 + k, j] += values[:, 0, parent]
            values[:, :, j] *= self.scales[:, j, None]
        return values @ self.coef.mT


def value_and_slope_rows(x: Matrix, at: Matrix, weights: Matrix, degree: int, slopes: bool = True) -> Matrix:
    """The weight of each x in a polynomial fit's value at each point, and then in its slopes.

    ``weights`` has a row per point. The result has shape (points, 1 + d, len(x)), and is NaN where
    every weight is zero.
    """
    root = np.sqrt(weights)
    polynomials = Polynomials(x, root, degree)
    rows = polynomials.at(at, slopes) @ polynomials.weighted
    rows *= root[:, None]
    rows[~polynomials.kept[:, 0]] = np.nan
    return rows


def local_rows(x: Matrix, at: Matrix, weights: Matrix, degree: int, slope: bool) -> Matrix:
    """The rows of S for the fit at each point, or for its slope in the one predictor."""
    rows = value_and_slope_rows(x, at, weights, degree, slope)[:, -1]
    if slope:
        rows[~rows.any(axis=1)] = np.nan  # one distinct x has no slope
    return rows
