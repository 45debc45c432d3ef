"""The rows of a joint fit: their shares of the information, their residuals and their influence."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from formulasmooth._base.arrays import Matrix, Positions, Vector
from formulasmooth._base.cached import cached
from formulasmooth._engine.leverage import Leverages
from formulasmooth._engine.maximum import TOLERANCE, PenalisedFit, Shrinkage, ascend
from formulasmooth._engine.objective import LinearPredictor, ResponseRows
from formulasmooth._families.density import Density
from formulasmooth._families.distribution import Distribution
from formulasmooth._families.joint import JointFamily
from formulasmooth._models.joint.model import JointModel
from formulasmooth._smoothing.protocol import one_minus
from formulasmooth._state.likelihood import FittedRows, Likelihood
from formulasmooth._state.method import Method
from formulasmooth._state.source import InMemory, RowSource

SATURATING_STEPS = 30  # Newton's steps to each row's best mean, of which about five are usual


@dataclass(frozen=True)
class ExpectedWeights:
    """A family whose information about the mean is the expected one, which is never negative."""

    family: JointFamily

    def density(self, y: Vector, eta: Sequence[Vector]) -> Density:
        own = self.family.density(y, eta)
        own.information[0, 0] = self.family.weights(eta)
        return own


class JointRows(FittedRows):
    """With V the inverse of the penalised information and I a row's own, its hat value is ``tr(V I)``.

    Constant parameters count as known, as theta does in a negative binomial ``glm``.
    """

    likelihood: "JointLikelihood"

    @cached
    def observations(self) -> ResponseRows:
        return self.likelihood.on(self.source)

    @cached
    def eta(self) -> list[Vector]:
        """All the linear predictors. The mean's has a value for each row."""
        fit = self.likelihood.fit
        return self.observations.predictors(fit.scaled(fit.coefficients))

    @cached
    def density(self) -> Density:
        return self.observations.density(self.eta)

    @cached
    def _leverages(self) -> tuple[Positions, Leverages]:
        """The linear predictors that are estimated, and the rows' leverages on them."""
        fit, (log, score, information) = self.likelihood.fit, self.density
        root = fit.scaled(fit.joint_root(fit.covariance_root()))
        covariances = self.observations.covariances(root, fit.groups)
        free = np.union1d(0, np.flatnonzero(covariances.any(axis=(1, 2))))
        pairs = free[:, None], free
        return free, Leverages.of(covariances[pairs], Density(log, score[free], information[pairs]))

    @cached
    def hat(self) -> Vector:
        return self._leverages[1].hat

    @property
    def fit_variance(self) -> Vector:
        return self.hat

    @cached
    def deletion(self) -> tuple[list[Vector], Vector]:
        """Each row's linear predictors after Pregibon's (1981) step without it, and that step's square."""
        (free, leverages), eta = self._leverages, list(self.eta)
        inflated, changes = leverages.deletion()
        for k, change in zip(free, changes, strict=True):
            eta[k] = eta[k] + change
        return eta, -np.einsum("in,in->n", changes, inflated)

    def cooks_distance(self, edf: float, sigma: float) -> Vector:
        return self.deletion[1] / edf

    def distribution(self, precision: Vector, change: Matrix | None = None) -> Distribution:
        """A weight multiplies the row's log-likelihood, so each response is one observation."""
        mean, *others = self.eta
        return self.likelihood.family.distribution_at([mean if change is None else mean + change, *others])

    @property
    def sizes(self) -> Vector:
        return np.ones(self.source.n)

    def rstandard(self, sigma: float) -> Vector:
        return self.deviance_residuals / (sigma * np.sqrt(one_minus(self._leverages[1].products[0, 0])))

    @property
    def weights(self) -> Vector:
        return self.source.frame.weights

    @property
    def observed(self) -> Vector:
        return self.observations.y

    @property
    def linear_predictor(self) -> Vector:
        return self.eta[0]

    @cached
    def fitted(self) -> Vector:
        return self.likelihood.family.overall_mean(self.eta)

    @cached
    def working_residuals(self) -> Vector:
        """The score of the mean's linear predictor, over its expected information."""
        return self.density.score[0] / (self.weights * self.likelihood.family.weights(self.eta))

    @cached
    def pearson(self) -> Vector:
        family = self.likelihood.family
        return (self.observed - self.fitted) * np.sqrt(
            self.weights * family.scale / family.total_variance(self.eta)
        )

    @cached
    def deviances(self) -> Vector:
        """Twice what each row's log-likelihood lacks of its best, if only its own mean may change."""
        family, rows, (_, *others) = self.likelihood.family, self.observations, self.eta
        eta = family.predictor(np.where(family.base.impossible(rows.y), self.fitted, rows.y))
        best, unit = self.density.log, rows.linear[0].unit
        for _ in range(SATURATING_STEPS):
            own = rows.density([eta, *others])
            best = np.fmax(best, own.log)
            with np.errstate(all="ignore"):
                step = np.clip(np.nan_to_num(own.score[0] / np.abs(own.information[0, 0])), -unit, unit)
            if not (np.abs(step * own.score[0]) > TOLERANCE * self.weights).any():
                break
            eta = eta + step
        return 2 * family.scale * (best - self.density.log)

    @cached
    def residuals(self) -> Vector:
        return np.sign(self.density.score[0] * self.likelihood.family.slope(self.eta[0])) * np.sqrt(
            self.deviances
        )

    deviance_residuals = residuals

    @cached
    def left_out(self) -> Vector:
        with np.errstate(all="ignore"):
            return self.observed - self.likelihood.family.overall_mean(self.deletion[0])


@dataclass(frozen=True, eq=False)
class JointLikelihood(Likelihood):
    """``fit`` is at the estimates, with the constants held. ``on`` gives the rows whose objective it has."""

    rows_class = JointRows
    family: JointFamily
    fit: PenalisedFit
    on: Callable[[InMemory], ResponseRows]
    model: JointModel

    def log_likelihood(self, source: RowSource, deviance: float) -> float:
        return -self.fit.sums.deviance / 2

    def null_deviance(self, source: RowSource) -> float:
        """That of the mean's intercept and offset, with the other linear predictors as they are."""
        rows = cast(JointRows, self.fitted_rows(source.collect(), None, np.empty(0), Method()))
        mean, others = (
            rows.observations.linear[0],
            [LinearPredictor(np.empty((1, 0)), np.arange(0), at) for at in rows.eta[1:]],
        )
        x = np.full((source.n, int(source.design.has_constant)), mean.unit)
        linear = [mean._replace(x=x, places=np.arange(x.shape[1])), *others]
        null = self.model.objective(
            ResponseRows(self.family, rows.observed, rows.observations.weights, linear, x.shape[1])
        )
        level = np.mean(rows.eta[0] - (0 if mean.offset is None else mean.offset)) / mean.unit
        start = PenalisedFit.at(null, Shrinkage(np.zeros(x.shape[1])), np.full(x.shape[1], level))
        rise = ascend(start)[0].deviance - self.fit.sums.deviance if start else math.nan
        return float(rows.deviances.sum() + self.family.scale * rise)
