"""The deviance of normal errors, independent or not, with the fixed effects and sigma profiled out.

See Bates, Maechler, Bolker and Walker (2015), "Fitting linear mixed-effects models using lme4", equations
34 and 41. The rows are read once, for their cross-products.

With a covariance V it is that of the whitened rows, plus ``log |V|``, and the extras are V's parameters. At
given estimates their gradient is that of ``log |V| + tr(M' inv(V) M)``, where M holds the residuals over
sigma, and a root of the covariance of whatever part of the fit is integrated out.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import block_diag

from formulasmooth._base import Deferred, Matrix, Vector, cached, dot
from formulasmooth._engine.mixed.descent import Candidate
from formulasmooth._families import EPS
from formulasmooth._numerics import BlockColumns, CrossProducts, Elimination, ErrorCovariance, split
from formulasmooth._numerics.products import products_of
from formulasmooth._smoothing import Sweep, one_minus, recalled
from formulasmooth._terms import Layout, PrincipalAxes

LEAST_RESIDUAL = 1e-12  # of the response's sum of squares; a smaller remainder has too few correct digits
ROUNDING = 16 * EPS  # the relative error of a long sum
NO_MAXIMUM = (
    "The fit did not converge, as the variance of some errors goes to zero or their correlation to 1. The "
    "terms may fit a level of the dispersion exactly, the response may be constant within series, or a visit "
    "may have too few rows. Use a simpler correlation or dispersion."
)


class Profile(NamedTuple):
    """The estimates at given covariances."""

    coefficients: Vector  # of the columns: the random effects, then the fixed
    dispersion: float
    fixed_triangle: Matrix  # the lower Cholesky factor of the fixed effects' information, at dispersion 1
    log_sd: Vector = np.empty(0)  # the coefficients of any formula for the errors' standard deviation


@dataclass(frozen=True, eq=False)
class ProfiledDeviance:
    """``y`` should be a residual from the fixed columns, and those should be orthonormal, to save digits."""

    layout: Layout
    columns: BlockColumns
    y: Vector
    weights: Vector | None
    reml: bool
    points = 1  # of quadrature: Laplace's approximation is exact for a linear model

    @cached
    def products(self) -> tuple[CrossProducts, Vector, float, float]:
        """``C' W C``, ``C' W y``, ``y' W y`` and the sum of the logarithms of the weights."""
        weighted = self.y if self.weights is None else self.weights * self.y
        logs = 0.0 if self.weights is None else float(np.log(self.weights).sum())
        products = products_of(self.columns, self.weights)
        return products, self.columns.sums(weighted), dot(weighted, self.y), logs

    @property
    def df(self) -> int:
        """The divisor of the penalised sum of squares in the dispersion."""
        return len(self.y) - self.reml * self.columns.dense.shape[1]

    def at(
        self, roots: Sequence[Matrix], extras: Vector, near: Candidate | None, rough: bool = False
    ) -> Candidate | None:
        layout, p, df = self.layout, self.columns.dense.shape[1], self.df
        components = [PrincipalAxes.of(root) for root in roots]
        products, sums, total, log_weights = self.products
        try:
            factor = products.eliminate(1.0, layout.scales(components))
        except np.linalg.LinAlgError:
            return None
        right = factor.scaled(sums, transposed=True)
        solved = factor.solve(right)
        squares = total - dot(solved, right)
        if not squares > LEAST_RESIDUAL * total:
            return None
        dispersion = squares / df
        determinant = factor if self.reml else factor.without_last(p)
        value = determinant.log_determinant() - log_weights + df * (1 + math.log(2 * math.pi * dispersion))

        u, _ = split(solved, layout.shapes)
        traces = determinant.explained()
        if rough and near:
            information = near.information
        else:
            working = layout.working_effects(components, u, p)
            along = solved @ working
            information = working.T @ (working - factor.solve(working)) - np.outer(along, along) / squares
            information /= dispersion
        corner = slice(factor.rest.size - p, None)
        return Candidate(
            components=components,
            extras=extras,
            value=value,
            rounding=ROUNDING * (abs(value) + df * total / squares),
            slopes=layout.by_term([t - own.T @ own / dispersion for t, own in zip(traces, u, strict=True)]),
            traces=layout.by_term(traces),
            extra_slopes=extras,
            directions=np.empty((0, 0)),
            information=information,
            solution=Profile(factor.scaled(solved), dispersion, factor.rest.root[corner, corner].copy()),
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
