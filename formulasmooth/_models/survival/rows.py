"""The rows of a survival fit: their hat values, residuals and scores."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, NoReturn, cast

import numpy as np

from formulasmooth._base import Mask, Matrix, Undefined, Vector, cached, warn
from formulasmooth._engine import PenalisedFit
from formulasmooth._families.censored import CensoredTimes, SurvivalFamily
from formulasmooth._formula import ENDS, EXACT, INTERVAL, ModelFrame
from formulasmooth._models.survival import model
from formulasmooth._models.survival.concordance import concordance
from formulasmooth._models.survival.partial import Risks
from formulasmooth._models.survival.risk_sets import RiskSets, kind_of
from formulasmooth._smoothing import BasisSmoother, Scores, Submodels
from formulasmooth._state import FitState, FittedRows, Likelihood, Method, RegressionState, RowEquations
from formulasmooth._state.source import InMemory, RowSource


class SurvivalRows(FittedRows):
    """A hat value is the row's share of the information, with any scale taken as known."""

    likelihood: "SurvivalLikelihood"

    @property
    @abstractmethod
    def steps(self) -> Matrix:
        """The weighted scores along the covariance's root, which make Newton's step without each row."""

    def displacements(self) -> Matrix:
        """How far each estimate falls in that step. R: ``residuals(type="dfbeta")``."""
        return self.steps @ (self.likelihood.axes @ self.likelihood.fit.covariance_root()).T

    @cached
    def eta(self) -> list[Vector]:
        return self.likelihood.rows.predictors(self.likelihood.fit.estimates)

    @property
    def linear_predictor(self) -> Vector:
        return self.eta[0]

    def _no_mean(self) -> NoReturn:
        raise Undefined(f"{self.source.call} fits no mean of its response. See fit.residuals.")

    observed = working_residuals = pearson = left_out = cast(Any, property(_no_mean))


class HazardRows(SurvivalRows):
    """Those of a conditional likelihood."""

    @cached
    def risks(self) -> Any:
        return cast(model.ConditionalRows, self.likelihood.rows).family.at(self.linear_predictor)

    @cached
    def hat(self) -> Vector:
        fit, rows = self.likelihood.fit, cast(model.ConditionalRows, self.likelihood.rows)
        return rows.traced(self.risks.hat, fit.whole_root, fit.groups)

    @cached
    def steps(self) -> Matrix:
        return self.risks.scores(*self.likelihood.rows.spreads(self.likelihood.fit.whole_root))

    def cooks_distance(self, edf: float, sigma: float) -> Vector:
        return np.einsum("ij,ij->i", self.steps, self.steps) / edf

    @property
    def residuals(self) -> Vector:
        return self.risks.score / self.weights

    @property
    def deviance_residuals(self) -> Vector:
        expected = self.risks.expected / self.weights
        events = np.round(self.residuals + expected)
        squares = -2 * (self.residuals + np.log(np.where(events, expected, 1)))
        return np.copysign(np.sqrt(np.maximum(squares, 0)), self.residuals)


class ParametricRows(SurvivalRows):
    """Those of a distribution of the times."""

    @cached
    def density(self) -> Any:
        return self.likelihood.rows.density(self.eta)

    @cached
    def hat(self) -> Vector:
        fit, rows = self.likelihood.fit, self.likelihood.rows
        of_mean = fit.shrinkage.diagonal[rows.linear[0].places]
        held = replace(fit, shrinkage=fit.shrinkage._replace(diagonal=of_mean))
        return rows.covariances(held.whole_root, held.groups)[0, 0] * self.density.information[0, 0]

    @property
    def steps(self) -> Matrix:
        return self.likelihood.rows.along(self.density.score, self.likelihood.fit.whole_root)

    def cooks_distance(self, edf: float, sigma: float) -> Vector:
        covariances = self.likelihood.rows.covariances(self.likelihood.fit.whole_root, None)
        return np.einsum("in,ijn,jn->n", self.density.score, covariances, self.density.score) / edf

    def _likeliest(self) -> Vector:
        """The linear predictor that suits each time best, or the time itself if it is open at one end."""
        rows, scale = self.likelihood.rows, np.exp(self.eta[1])
        out, closed = rows.y[:, 1].copy(), rows.y[:, 2] == INTERVAL
        widths = (rows.y[closed, 1] - rows.y[closed, 0]) / scale
        out[closed] -= scale * cast(CensoredTimes, rows.family).errors.likeliest(widths)
        return out

    @property
    def residuals(self) -> Vector:
        return self.likelihood.family.mean(self._likeliest()) - self.fitted

    @property
    def deviance_residuals(self) -> Vector:
        rows = self.likelihood.rows
        is_bounded = np.isin(rows.y[:, 2], (EXACT, INTERVAL))
        best = np.where(is_bounded, rows.density([self._likeliest(), self.eta[1]]).log, 0)
        squares = 2 * np.maximum(best - self.density.log, 0) / self.weights
        return np.copysign(np.sqrt(squares), self.density.score[0])


@dataclass(frozen=True, eq=False)
class SurvivalLikelihood(Likelihood):
    """The maximum, with any scale free."""

    family: SurvivalFamily
    rows: model.EventRows
    fit: PenalisedFit
    axes: Matrix
    constant: float  # what the deviance of the times adds to that of their logarithms
    frame: ModelFrame

    def fitted_rows(self, source: InMemory, smoother: Any, y: Vector, method: Method) -> SurvivalRows:
        kind = ParametricRows if isinstance(self.rows, model.TimeRows) else HazardRows
        return kind(self, source, None, y, method)

    def null_deviance(self, source: RowSource) -> float:
        columns = np.arange(int(source.design.intercept))
        return self.submodels(cast(BasisSmoother, None), None, np.empty(0)).score(columns).deviance

    def submodels(self, own: BasisSmoother, frame: ModelFrame | None, limits: Vector) -> Submodels:
        rows = replace(self.rows, groups=None)
        return model.SurvivalSubmodels(rows, (frame or self.frame).rows, self.constant)


def likelihood_of(state: FitState) -> SurvivalLikelihood:
    return cast(SurvivalLikelihood, cast(RegressionState, state).workings.likelihood)


def risks_of(state: RegressionState) -> Risks:
    """A Cox model's partial likelihood, at the estimates."""
    return cast(HazardRows, state.rows).risks


def concordance_of(state: FitState, eta: Vector, weights: Vector) -> tuple[float, float]:
    """That of a linear predictor at a fit's rows, with these weights. A longer time is a lower risk."""
    if isinstance(own := likelihood_of(state).rows, model.ConditionalRows):
        sets = own.family.sets
    elif kind_of(state.design) == ENDS:
        raise Undefined(f"{state.call} has no concordance, which needs times that are censored on the right.")
    else:
        sets, eta = RiskSets.of(state.frame), -eta
    rows = np.flatnonzero(weights)
    return concordance(sets.take(rows, weights[rows]), eta[rows])


def warn_if_not_counts(state: RegressionState) -> None:
    """Warn, for a result that takes sampling weights as counts, if they would add or lose many rows."""
    if cast(SurvivalFamily, state.family).is_sampled and not 0.5 < (mean := state.frame.weights.mean()) < 2:
        warn(f"As in R, this takes the weights as counts, and their mean is {mean:.3g}. Divide them by it.")


class SurvivalEquations(RowEquations):
    """A conditional likelihood's scores are those of Lin and Wei (1989), and need all the rows at once."""

    def __init__(self, state: Any) -> None:
        own = state.workings.likelihood
        super().__init__(state, own.fit, lambda _: own.rows, own.axes.__matmul__)

    def scores(self, part: InMemory, nested: Mask | None = None) -> Scores:
        if not isinstance(rows := self.state.rows, HazardRows):
            return super().scores(part, nested)
        [u] = self.on(part).spreads(self.fit.scaled(self._root_beyond(nested)))
        return Scores.held(rows.risks.independent_scores(u))
