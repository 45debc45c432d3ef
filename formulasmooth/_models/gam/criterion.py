"""An additive model's GCV and REML criteria, from its triangular factor alone.

They are functions of the logarithms of the penalties. With D the diagonal penalty, every derivative
comes from ``K = D**0.5 inv(X'X + D) D**0.5`` and ``c = D**0.5 b``.
"""

import math
from typing import NamedTuple

import numpy as np

from formulasmooth._base.arrays import Matrix, Vector
from formulasmooth._models.gam.smoother import Reduced
from formulasmooth._numerics.penalised import solve_penalised


class Objective(NamedTuple):
    """A criterion and its derivatives."""

    value: float
    gradient: Vector
    hessian: Matrix

    def log(self) -> "Objective":
        gradient = self.gradient / self.value
        return Objective(
            math.log(self.value), gradient, self.hessian / self.value - np.outer(gradient, gradient)
        )


class Criterion:
    """``n log(GCV)``, or minus twice the restricted log-likelihood without its term in the weights."""

    def __init__(self, reduced: Reduced, method: str) -> None:
        self.triangle, self.members, self.n = reduced
        self.method = method
        # Below this the residuals are rounding error, and the smoothest exact fit is the best.
        self.floor = 1e-28 * float(np.sum(self.triangle[:, -1] ** 2)) + 1e-290

    def __call__(self, logs: Vector) -> Objective:
        members = self.members
        penalty = members @ np.exp(logs)
        root, coefficients, rss = solve_penalised(self.triangle, penalty)
        scaled = np.sqrt(penalty)[:, None] * root
        k, c = scaled @ scaled.T, np.sqrt(penalty) * coefficients
        parts = members * c[:, None]
        k_parts = k @ parts
        traces, overlaps = k.diagonal() @ members, members.T @ (k * k) @ members
        if self.method == "reml":
            ranks, sizes = members.sum(axis=0), c @ parts
            df = self.n - len(penalty) + ranks.sum()
            fit = Objective(
                rss + self.floor + float(c @ c), sizes, np.diag(sizes) - 2 * parts.T @ k_parts
            ).log()
            determinants = -2 * np.log(np.abs(root.diagonal())).sum() - ranks @ logs
            return Objective(
                df * (fit.value + 1 + math.log(2 * math.pi / df)) + determinants,
                df * fit.gradient + traces - ranks,
                df * fit.hessian + np.diag(traces) - overlaps,
            )
        rest = self.n - len(penalty) + traces.sum()  # n - edf
        if rest < 1e-8 * self.n:
            return Objective(math.inf, traces, overlaps)
        rise = traces - overlaps.sum(axis=0)
        left = Objective(
            rest, rise, np.diag(rise) - 2 * overlaps + 2 * members.T @ (k * (k @ k)) @ members
        ).log()
        slope, cross = c @ k_parts, (members * (k @ c)[:, None]).T @ k_parts
        bend = np.diag(slope) + (parts - k_parts).T @ k_parts - cross - cross.T
        fit = Objective(rss + self.floor, 2 * slope, 2 * bend).log()
        return Objective(
            self.n * (fit.value - 2 * left.value + math.log(self.n)),
            self.n * (fit.gradient - 2 * left.gradient),
            self.n * (fit.hessian - 2 * left.hessian),
        )

    def curvature(self, here: Objective) -> Matrix:
        """The Hessian for Newton's method, which Wood (2004) applies to GCV and not to its logarithm."""
        if self.method == "reml":
            return here.hessian
        return here.hessian + np.outer(here.gradient, here.gradient) / self.n
