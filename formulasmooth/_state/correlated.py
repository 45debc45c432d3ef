"""The rows of a fit whose errors have the covariance V, which is taken as known."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from formulasmooth._base import Matrix, Undefined, Vector, cached
from formulasmooth._engine.mixed.profiled import CorrelatedFit
from formulasmooth._families import Distribution
from formulasmooth._numerics import Series
from formulasmooth._smoothing import one_minus
from formulasmooth._state.fit import FitState
from formulasmooth._state.normal import NormalErrors, NormalRows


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
        errors, sigma = self.likelihood.correlated.errors, np.sqrt(self.weights[0] / precision[0])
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
    if not state.method.correlated:
        raise Undefined(f'{state.call} has independent errors. Add correlation=, such as "ar1(time | id)".')


def series_of(state: FitState) -> Series:
    """Those of a fit that has ``correlation=``."""
    return state.workings.likelihood.correlated.errors.correlation.series
