"""The deviance of a linear mixed model, with the fixed effects and sigma profiled out.

See Bates, Maechler, Bolker and Walker (2015), "Fitting linear mixed-effects models using lme4", equations
34 and 41. The rows are read once, for their cross-products.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from formulasmooth._base import Matrix, Vector, cached, dot
from formulasmooth._engine.mixed.descent import Candidate
from formulasmooth._families.links import EPS
from formulasmooth._numerics import BlockColumns, CrossProducts, split
from formulasmooth._numerics.nested import penalised_products
from formulasmooth._terms.grouped import Layout, PrincipalAxes

LEAST_RESIDUAL = 1e-12  # of the response's sum of squares; a smaller remainder has too few correct digits
ROUNDING = 16 * EPS  # the relative error of a long sum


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
        products = penalised_products(self.columns, self.weights).for_reuse()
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
        working = layout.working_effects(components, u, p)
        along = solved @ working
        information = working.T @ (working - factor.solve(working)) - np.outer(along, along) / squares
        corner = slice(len(factor.root) - p, None)
        return Candidate(
            components=components,
            extras=extras,
            value=value,
            rounding=ROUNDING * (abs(value) + df * total / squares),
            slopes=layout.by_term([t - own.T @ own / dispersion for t, own in zip(traces, u, strict=True)]),
            traces=layout.by_term(traces),
            extra_slopes=extras,
            directions=np.empty((0, 0)),
            information=information / dispersion,
            solution=Profile(factor.scaled(solved), dispersion, factor.root[corner, corner].copy()),
        )
