"""The rows of a fit whose errors have the covariance V, which is taken as known.

Leaving a row out leaves the others their covariance (Martin 1992, "Leverage, influence and residuals in
regression models when observations are correlated").
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from formulasmooth._base import Deferred, Matrix, Undefined, Vector, cached
from formulasmooth._families.distribution import Distribution
from formulasmooth._numerics.correlations import Series
from formulasmooth._numerics.error_covariance import ErrorCovariance
from formulasmooth._smoothing import Sweep, one_minus
from formulasmooth._state.fit import FitState
from formulasmooth._state.normal import NormalErrors, NormalRows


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
        """For each row left out, the rise in its residual, and the squared length of the estimates' move."""
        precisions = self.errors.correlation.precisions() / self.errors.sd[:, 0] ** 2
        lengths = np.einsum("ij,ij->i", self.duals, self.duals)
        surprises = self.errors.solved(residuals) / (precisions * one_minus(lengths / precisions))
        return self.sweep.hat * surprises, lengths * surprises**2


class CorrelatedRows(NormalRows):
    """Their Pearson residuals allow for unequal variances, and are still correlated."""

    likelihood: Any

    @property
    def posterior_variance(self) -> Vector:
        return self.likelihood.correlated.sweep.variance

    @property
    def pearson(self) -> Vector:
        return self.residuals / self.likelihood.correlated.errors.sd[:, 0]

    @cached
    def deletions(self) -> tuple[Vector, Vector]:
        return self.likelihood.correlated.deletions(self.working_residuals)

    @property
    def left_out(self) -> Vector:
        return self.residuals + self.deletions[0]

    def rstandard(self, sigma: float) -> Vector:
        own = self.likelihood.correlated
        return self.pearson / (sigma * np.sqrt(one_minus(own.sweep.variance / own.errors.sd[:, 0] ** 2)))

    def cooks_distance(self, edf: float, sigma: float) -> Vector:
        return self.deletions[1] / (edf * sigma**2)

    def distribution(self, precision: Vector, change: Matrix | None = None) -> Distribution:
        errors, sigma = self.likelihood.correlated.errors, math.sqrt(self.weights[0] / precision[0])
        means = self.fitted if change is None else self.fitted + change

        def draw(rng: np.random.Generator, shape: tuple[int, ...]) -> Matrix:
            return means + sigma * errors.coloured(rng.standard_normal(shape).T).T

        return super().distribution((sigma * errors.sd[:, 0]) ** -2, change)._replace(draw=draw)


@dataclass(frozen=True, eq=False)
class CorrelatedErrors(NormalErrors):
    """Normal errors with the covariance V times the dispersion."""

    rows_class = CorrelatedRows
    correlated: CorrelatedFit


def normalised(rows: Any) -> Vector:
    """The Pearson residuals, less their correlation."""
    return rows.likelihood.correlated.errors.correlation.raised(rows.pearson[:, None], -0.5)[:, 0]


def require_series(state: FitState) -> None:
    """Refuse a fit whose errors are independent."""
    if not state.design.parsed.series:
        raise Undefined(
            f'{state.call} has independent errors. Give it correlation=, such as "ar1(time | id)".'
        )


def series_of(state: FitState) -> Series:
    """Those of a fit that has ``correlation=``."""
    return state.workings.likelihood.correlated.errors.correlation.series
