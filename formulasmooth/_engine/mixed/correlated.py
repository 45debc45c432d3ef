"""A criterion of normal errors that are correlated, or whose variance follows a formula.

It is the usual criterion of the whitened rows, plus ``log |V|``. The extras are the parameters of V. At given
estimates their gradient is that of ``log |V| + tr(M' inv(V) M)``, where M holds the residuals over sigma, and
a root of the covariance of whatever part of the fit is integrated out.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.linalg import block_diag

from formulasmooth._base import Deferred, Matrix, Vector, cached
from formulasmooth._engine.mixed.descent import Candidate
from formulasmooth._engine.mixed.profiled import ProfiledDeviance
from formulasmooth._numerics import Elimination
from formulasmooth._numerics.error_covariance import ErrorCovariance
from formulasmooth._smoothing import Sweep, one_minus, recalled

NO_MAXIMUM = (
    "The fit did not converge, as the variance of some errors goes to zero or their correlation to 1. The "
    "terms may fit a level of the dispersion exactly, the response may be constant within series, or a visit "
    "may have too few rows. Use a simpler correlation or dispersion."
)


@dataclass(frozen=True, eq=False)
class CorrelatedFit:
    """``root`` is what ``ErrorCovariance.fit_root`` gives. Within a series, S is ``root @ duals.T``."""

    errors: ErrorCovariance
    root: Deferred[Matrix]

    @cached
    def duals(self) -> Matrix:
        return self.errors.solved(self.root.value)

    @cached
    def sweep(self) -> Sweep:
        """The variance of each fitted value's error at dispersion 1, and its hat value."""
        root = self.root.value
        return Sweep(np.empty(0), np.einsum("ij,ij->i", root, root), np.einsum("ij,ij->i", root, self.duals))

    def deletions(self, residuals: Vector) -> tuple[Vector, Vector]:
        """For each row left out, the rise in its residual, and the squared length of the estimates' move.

        See Martin (1992), "Leverage, influence and residuals in regression models when observations are
        correlated".
        """
        precisions = self.errors.correlation.precisions() / self.errors.sd[:, 0] ** 2
        lengths = np.einsum("ij,ij->i", self.duals, self.duals)
        surprises = self.errors.solved(residuals) / (precisions * one_minus(lengths / precisions))
        return self.sweep.hat * surprises, lengths * surprises**2


def with_errors(found: Candidate, errors: ErrorCovariance, residuals: Vector, root: Matrix) -> Candidate:
    """An evaluation on whitened rows, as one in which the errors' parameters vary too."""
    scaled = residuals / math.sqrt(found.solution.dispersion)
    return replace(
        found,
        value=found.value + errors.log_determinant(),
        extras=errors.parameters,
        extra_slopes=errors.gradient(np.column_stack([root, scaled])),
        directions=np.eye(len(errors.parameters)),
        information=block_diag(found.information, np.diag(errors.information())),
    )


@dataclass(frozen=True, eq=False)
class CorrelatedProfile(ProfiledDeviance):
    """That of ``lmer`` or, with no groups, of ``gls``. The errors' covariance holds any weights."""

    errors: ErrorCovariance

    @classmethod
    def of(cls, plain: ProfiledDeviance, errors: ErrorCovariance) -> Self:
        """From the criterion with independent errors, whose residuals give the start."""
        rough = plain.at(plain.layout.start(), np.empty(0), None)
        left = plain.y - plain.columns.times(rough.solution.coefficients) if rough else plain.y
        errors = errors.restored(saved) if (saved := recalled("errors")) else errors.started(left)
        columns = replace(plain.columns, dense=np.ascontiguousarray(plain.columns.dense))  # rows move whole
        return cls(plain.layout, columns, plain.y, None, plain.reml, errors)

    def fitted(self, optimum: Candidate, factor: Callable[[], Elimination]) -> CorrelatedFit:
        errors, triangle = self.errors.at(optimum.extras), optimum.solution.fixed_triangle
        return CorrelatedFit(errors, Deferred(lambda: self.fit_root(errors, factor(), triangle)))

    def at(
        self, roots: Sequence[Matrix], extras: Vector, near: Candidate | None, rough: bool = False
    ) -> Candidate | None:
        errors = self.errors.at(extras)
        with np.errstate(all="ignore"):  # a correlation of 1 has no inverse, and then there is no evaluation
            columns, y = errors.whitened_columns(self.columns), errors.whitened(self.y)
            whitened = ProfiledDeviance(self.layout, columns, y, None, self.reml)
            if (found := whitened.at(roots, extras, near)) is None:
                return None
        factor = whitened.products[0].eliminate(1.0, self.layout.scales(found.components))
        own = found.solution
        root = self.fit_root(errors, factor, own.fixed_triangle if self.reml else own.fixed_triangle[:, :0])
        log_sd = errors.to_formula @ np.append(errors.slopes, math.log(own.dispersion) / 2)
        found = replace(found, solution=own._replace(log_sd=log_sd))
        return with_errors(found, errors, self.y - self.columns.times(own.coefficients), root)

    def fit_root(self, errors: ErrorCovariance, factor: Elimination, triangle: Matrix) -> Matrix:
        """``triangle`` is the root of the fixed effects' information. With no columns, those are held."""
        right = np.vstack([np.zeros((self.columns.shape[1] - len(triangle), triangle.shape[1])), triangle])
        return errors.fit_root(self.columns, factor.coefficients(right), factor.without_last(len(triangle)))
