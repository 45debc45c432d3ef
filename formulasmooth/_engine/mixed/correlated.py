"""A criterion of normal errors that are correlated, or whose variance follows a formula.

It is the usual criterion of the whitened rows, plus ``log |V|``. The extras are the parameters of V. At given
estimates their gradient is that of ``log |V| + tr(M' inv(V) M)``, where M holds the residuals over sigma, and
a root of the covariance of whatever part of the fit is integrated out.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag

from formulasmooth._base import Matrix, Vector
from formulasmooth._engine.mixed.descent import Candidate
from formulasmooth._engine.mixed.profiled import ProfiledDeviance
from formulasmooth._numerics import Elimination
from formulasmooth._numerics.error_covariance import ErrorCovariance

NO_MAXIMUM = (
    "The fit did not converge, as the variance of some errors goes to zero or their correlation to 1. The "
    "terms may fit a level of the dispersion exactly, the response may be constant within series, or a visit "
    "may have too few rows. Use a simpler correlation or dispersion."
)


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

    def at(
        self, roots: Sequence[Matrix], extras: Vector, near: Candidate | None, rough: bool = False
    ) -> Candidate | None:
        errors = self.errors.at(extras)
        with np.errstate(all="ignore"):  # a correlation of 1 has no inverse, and then there is no evaluation
            whitened = self.whitened(errors)
            if (found := whitened.at(roots, extras, near)) is None:
                return None
        factor = whitened.products[0].eliminate(1.0, self.layout.scales(found.components))
        own = found.solution
        root = self.fit_root(errors, factor, own.fixed_triangle if self.reml else own.fixed_triangle[:, :0])
        log_sd = errors.to_formula @ np.append(errors.slopes, math.log(own.dispersion) / 2)
        found = replace(found, solution=own._replace(log_sd=log_sd))
        return with_errors(found, errors, self.y - self.columns.times(own.coefficients), root)

    def whitened(self, errors: ErrorCovariance) -> ProfiledDeviance:
        columns = errors.whitened_columns(self.columns)
        return ProfiledDeviance(self.layout, columns, errors.whitened(self.y), None, self.reml)

    def fit_root(self, errors: ErrorCovariance, factor: Elimination, triangle: Matrix) -> Matrix:
        """``triangle`` is the root of the fixed effects' information. With no columns, those are held."""
        right = np.vstack([np.zeros((self.columns.shape[1] - len(triangle), triangle.shape[1])), triangle])
        return errors.fit_root(self.columns, factor.coefficients(right), factor.without_last(len(triangle)))
