"""What the error in the estimated variances does to the fixed effects' tests.

For a linear model it sets Satterthwaite's degrees of freedom; see Kuznetsova, Brockhoff and Christensen
(2017), "lmerTest package: tests in linear mixed effects models". For a generalised one it adds to the
covariance. A variance that is estimated as zero is held at zero.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from formulasmooth._base import Mask, Matrix, Vector
from formulasmooth._engine.mixed.descent import Candidate, MixedCriterion, differences
from formulasmooth._engine.mixed.profiled import Profile
from formulasmooth._terms.components import PrincipalAxes, lower_triangle

FLAT = 1e-5  # of the curvature along the coordinates. The differences cannot tell a smaller one from zero
EQUAL_DF = 1e-8  # degrees of freedom that differ by less than this share are equal


@dataclass(frozen=True, eq=False)
class Curvature:
    """The criterion's Hessian at its minimum, in the coordinates that are free there."""

    sides: list[tuple[Candidate, Candidate]]  # a short step either way along each variance coordinate
    step: float
    variance_root: Matrix  # of the covariance of those coordinates
    fixed_root: Matrix  # of the covariance of the fixed effects, where they are coordinates too
    identified: bool
    free: Mask  # which variance coordinates are free

    @classmethod
    def of(cls, criterion: MixedCriterion, optimum: Candidate) -> "Curvature":
        of_errors = np.ones(len(optimum.extras) if isinstance(optimum.solution, Profile) else 0, dtype=bool)
        of_terms = (own.snapped().sd[lower_triangle(len(own.sd))[1]] > 0 for own in optimum.components)
        free = np.concatenate([*of_terms, of_errors])
        size, count = len(optimum.gradient), int(free.sum())
        used = [*np.flatnonzero(free).tolist(), *range(size - optimum.fixed, size)]
        sides, columns = [], []
        forward, backward = (differences(criterion, optimum, used, sign) for sign in (1, -1))
        for (up, ahead), (down, behind) in zip(forward, backward, strict=True):
            sides += [(up, down)] * (not optimum.fixed)
            columns.append((ahead + behind)[used])
        hessian = np.reshape(columns, (len(used), len(used)))
        information = (hessian + hessian.T) / 8  # half of the mean of two sides and two triangles

        conditional = np.linalg.inv(np.linalg.cholesky(information[count:, count:])).T
        across = conditional.T @ information[count:, :count]
        profiled = information[:count, :count] - across.T @ across
        scale = np.sqrt(np.abs(profiled.diagonal()) + np.finfo(float).tiny)
        values, vectors = np.linalg.eigh(profiled / np.outer(scale, scale))
        curved = values > FLAT
        root = vectors[:, curved] / np.sqrt(values[curved]) / scale[:, None]
        last = slice(optimum.directions.shape[1] - optimum.fixed, None)  # any theta before them is held
        both = conditional @ np.hstack([np.eye(optimum.fixed), across @ root])
        fixed_root = optimum.directions[last, last] @ both
        return cls(sides, optimum.difference, root, fixed_root, bool(curved.all()), free)


class Variances(NamedTuple):
    """A value of the variance components, with what follows from it for the fixed effects."""

    components: Sequence[PrincipalAxes]
    fixed_triangle: Matrix  # the lower Cholesky factor of their information, in the orthonormal columns
    dispersion: float
    log_sd: Vector = np.empty(0)  # the coefficients of any formula for the errors' standard deviation

    @classmethod
    def of(cls, point: Candidate) -> "Variances":
        own = point.solution
        spread = (own.dispersion, own.log_sd) if isinstance(own, Profile) else (1.0, np.empty(0))
        return cls(point.components, own.fixed_triangle, *spread)

    def of_fixed(self, combinations: Matrix) -> Vector:
        """In a linear model, the variance of each column's combination of the orthonormal fixed effects."""
        whitened = solve_triangular(self.fixed_triangle, combinations, lower=True, check_finite=False)
        return self.dispersion * np.square(whitened).sum(axis=0)


class Satterthwaite(NamedTuple):
    """What a linear model's degrees of freedom need of the ``Curvature``."""

    sides: list[tuple[Variances, Variances]]
    step: float
    variance_root: Matrix
    residual_df: float

    @classmethod
    def of(cls, curvature: Curvature, residual_df: float) -> "Satterthwaite":
        sides = [(Variances.of(up), Variances.of(down)) for up, down in curvature.sides]
        return cls(sides, curvature.step, curvature.variance_root, residual_df)

    def df(self, variances: Callable[[Variances], Vector]) -> Vector | float:
        """The df of estimated variances, given as a function of the fit at which they are taken.

        The df are 2 over the variance of the logarithm, and sigma's own part of that is 2 / residual_df.
        """
        if not self.sides:
            return self.residual_df
        with np.errstate(invalid="ignore"):  # a combination of aliased columns has no variance
            slopes = [np.log(variances(up) / variances(down)) / (2 * self.step) for up, down in self.sides]
        return 1 / (1 / self.residual_df + np.square(self.variance_root.T @ slopes).sum(axis=0) / 2)


def pooled_df(each: Vector) -> float:
    """The denominator df of the mean of independent squared t statistics (Fai and Cornelius, 1996)."""
    if np.ptp(each) <= EQUAL_DF * each.max():
        return float(each.mean())
    if each.min() <= 2:
        return 2.0
    expected = float((each / (each - 2)).sum())
    return 2 * expected / (expected - len(each))
