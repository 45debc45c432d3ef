"""The rows of a joint fit: their shares of the information, their residuals and their influence."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from formulasmooth._base import Deferred, Matrix, Positions, Vector, cached, dot
from formulasmooth._engine import Leverages, LinearPredictor, PenalisedFit, ResponseRows, Shrinkage, ascend
from formulasmooth._engine.maximum import TOLERANCE
from formulasmooth._families import Density, Distribution, JointFamily
from formulasmooth._models.joint.model import JointModel, objective_on
from formulasmooth._smoothing import one_minus
from formulasmooth._state import FittedRows, InMemory, Likelihood, Method, RowSource

SATURATING_STEPS = 30  # Newton's steps to each row's best mean, of which about five are usual
VANISHING = 1e-300  # in place of the variance or the information of a row that is sure to be zero
SURE = 40.0  # a logit whose chance rounds to 1


@dataclass(frozen=True)
class ExpectedInformation:
    """The expected information alone, which needs no response. The log-likelihood is left at zero."""

    family: JointFamily
    every_part: bool  # whether that about the other linear predictors is wanted, beside the mean's

    def density(self, y: Vector, eta: Sequence[Vector]) -> Density:
        information = self.family.expected_information(eta, self.every_part)
        return Density(np.zeros(len(y)), np.zeros(information.shape[1:]), information)


class JointRows(FittedRows):
    """With V the inverse of the penalised information and I a row's own, its hat value is ``tr(V I)``.

    Both are expected information, so it is never negative. Constant parameters count as known, as
    theta does in a negative binomial ``glm``.
    """

    likelihood: "JointLikelihood"

    @cached
    def observations(self) -> ResponseRows:
        return self.likelihood.on(self.source)

    @cached
    def eta(self) -> list[Vector]:
        """All the linear predictors. The mean's has a value for each row."""
        return self.observations.predictors(self.likelihood.fit.estimates)

    @cached
    def density(self) -> Density:
        return self.observations.density(self.eta)

    @cached
    def _leverages(self) -> tuple[Positions, Leverages]:
        """The linear predictors that are estimated, and the rows' leverages on them."""
        fit, (log, score, _) = self.likelihood.expected.value[0], self.density
        expected = ExpectedInformation(self.likelihood.family, bool(self.source.design.parts))
        information = replace(self.observations, family=expected).density(self.eta).information
        covariances = self.observations.covariances(fit.whole_root, fit.groups)
        free = np.union1d(0, np.flatnonzero(covariances.any(axis=(1, 2))))
        pairs = free[:, None], free
        return free, Leverages.of(covariances[pairs], Density(log, score[free], information[pairs]))

    @cached
    def hat(self) -> Vector:
        return self.likelihood.expected.value[1] * np.maximum(self._leverages[1].hat, 0)

    @cached
    def deletion(self) -> tuple[list[Vector], Vector]:
        """Each row's linear predictors after Pregibon's (1981) step without it, and that step's square."""
        (free, leverages), eta = self._leverages, list(self.eta)
        inflated, changes = leverages.deletion()
        for k, change in zip(free, changes, strict=True):
            eta[k] = eta[k] + change
        return eta, -np.einsum("in,in->n", changes, inflated)

    def displacements(self) -> Matrix:
        """How far each estimate falls in that step, with a row for each row."""
        (free, leverages), fit = self._leverages, self.likelihood.expected.value[0]
        root, slopes = fit.whole_root, np.zeros(self.density.score.shape)
        slopes[free] = leverages.deletion()[0]
        return self.observations.along(slopes, root) @ (self.likelihood.model.axes @ root[fit.sizes[0] :]).T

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
        information = self.weights * self.likelihood.family.expected_information(self.eta)[0, 0]
        return self.density.score[0] / np.maximum(information, VANISHING)

    @cached
    def pearson(self) -> Vector:
        family = self.likelihood.family
        variance = np.maximum(family.total_variance(self.eta) / family.scale, VANISHING)
        return (self.observed - self.fitted) * np.sqrt(self.weights) / np.sqrt(variance)

    @cached
    def deviances(self) -> Vector:
        """Twice each row's shortfall from the log-likelihood at its own best mean and chance of a zero."""
        family, rows, (_, *others) = self.likelihood.family, self.observations, self.eta
        eta = family.predictor(np.where(family.base.impossible(rows.y), self.fitted, rows.y))
        best, unit, left = self.density.log.copy(), rows.linear[0].unit, np.arange(len(eta))
        if family.zeros:
            others[-1] = np.where(rows.y == 0, SURE, -SURE)
        for _ in range(SATURATING_STEPS):
            moving = replace(rows, y=rows.y[left], weights=None)
            own = moving.density([eta, *(at if len(at) == 1 else at[left] for at in others)])
            best[left] = np.fmax(best[left], self.weights[left] * own.log)
            with np.errstate(all="ignore"):
                step = np.clip(np.nan_to_num(own.score[0] / np.abs(own.information[0, 0])), -unit, unit)
            if not (going := np.abs(step * own.score[0]) > TOLERANCE).any():
                break
            eta, left = (eta + step)[going], left[going]
        return 2 * family.scale * (best - self.density.log)

    @cached
    def residuals(self) -> Vector:
        return np.sign(self.observed - self.fitted) * np.sqrt(self.deviances)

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
    # The same fit with the expected information, and the factor that makes its hat values add up to the edf.
    expected: Deferred[tuple[PenalisedFit, float]]

    def whole(self) -> PenalisedFit:
        """Without penalties, the fit with the observed information and with its constants free."""
        model, fit = self.model, self.fit
        if model.terms or model.source.design.random:
            return fit
        rows = replace(self.on(model.source.collect()), family=model.family) if fit.groups else None
        free = fit.shrinkage._replace(diagonal=np.zeros(len(fit.coefficients) - fit.sizes[0]))
        return cast(PenalisedFit, PenalisedFit.at(model.objective(rows), free, fit.coefficients))

    def redrawn(self, rows: FittedRows, rng: np.random.Generator, count: int) -> Matrix | None:
        own = cast(JointRows, rows)
        if not len(random := self.model.random_places(self.fit)):
            return None
        draws = (own.observations.predictors(self.fit.redrawn(random, rng))[0] for _ in range(count))
        return np.fromiter((eta - own.eta[0] for eta in draws), (float, len(own.observed)), count)

    def group_weights(self) -> Vector:
        """Each row's information about the mean, of the kind that ``fit`` has."""
        rows = self.on(self.model.source.collect())
        if not self.model.source.design.parts:
            rows = replace(rows, family=ExpectedInformation(self.family, False))
        return rows.first_information(self.fit.estimates)

    def null_deviance(self, source: RowSource) -> float:
        """That of the intercepts and offsets of the mean and of any zero part, with the dispersion as it is.

        As in mgcv, the mean of a model with no offset and no zero part is the average response.
        """
        family, design = self.family, source.design
        free = {0: int(design.has_constant)}
        if family.zeros:
            free[len(self.model.places) - 1] = int(design.parts["zero"].has_constant)
        width = sum(free.values())

        def fitted(part: InMemory) -> JointRows:
            return JointRows(self, part, None, np.empty(0), Method())

        def without_terms(rows: JointRows) -> ResponseRows:
            linear = [LinearPredictor(np.empty((1, 0)), np.arange(0), at) for at in rows.eta]
            for k, constant in free.items():
                own, places = rows.observations.linear[k], np.arange(constant) + (k > 0) * free[0]
                linear[k] = own._replace(x=np.full((len(rows.observed), constant), own.unit), places=places)
            return ResponseRows(family, rows.observed, rows.observations.weights, linear, width)

        def sums(rows: JointRows) -> Vector:
            offset = rows.observations.linear[0].offset
            level = np.sum(rows.eta[0] - (0 if offset is None else offset))
            return np.array([rows.deviances.sum(), level, dot(rows.weights, rows.observed)])

        deviance, level, total = source.reduce(lambda part: sums(fitted(part)), sum)
        averaged = not (family.zeros or design.offsets or family.base.resists_outliers)
        level /= source.n
        if averaged:
            level = family.predictor(total / source.totals.weight) - self.model.centring[1]
        objective = objective_on(source, lambda part: without_terms(fitted(part)))
        start = np.where(np.arange(width) < free[0], level / self.model.unit, 0.0)
        if not (null := PenalisedFit.at(objective, Shrinkage(np.zeros(width)), start)):
            return np.nan
        rise = (null if averaged else ascend(null)[0]).deviance - self.fit.sums.deviance
        return float(deviance + family.scale * rise)
