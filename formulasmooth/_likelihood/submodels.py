"""The submodels of a generalised linear model, each fitted by its own iterations."""

from collections.abc import Sequence

import numpy as np

from formulasmooth._base.arrays import Positions, Vector
from formulasmooth._base.cached import cached
from formulasmooth._likelihood.irls import Estimate, GlmProblem
from formulasmooth._likelihood.theta import maximise
from formulasmooth._likelihood.working import linear_predictor
from formulasmooth._smoothing.criteria import ratio
from formulasmooth._smoothing.submodels import Submodel, Submodels


class GlmSubmodels(Submodels):
    """Fits to subsets of the columns. ``whole`` is the fit to all of them, if that has been made already."""

    def __init__(self, likelihood: GlmProblem, trials: Vector, whole: Estimate | None) -> None:
        self.likelihood, self.trials = likelihood, trials
        # The model whose neighbours are being tried. Their iterations start from it.
        self._columns, self._centre = np.arange(likelihood.points.shape[1]), whole
        self._scores: dict[bytes, Submodel] = {}

    def _estimate(self, columns: Positions) -> Estimate:
        if self._centre and np.array_equal(columns, self._columns):
            return self._centre
        return self.likelihood.fit(columns, self._centre)

    def _centred_on(self, columns: Positions) -> Estimate:
        """As in R, a model's theta is estimated when it becomes the centre, and held for its neighbours."""
        moved = self._centre is None or not np.array_equal(columns, self._columns)
        if moved and self.likelihood.family.estimates_theta:
            (self.likelihood, centre), self._scores = maximise(self.likelihood, columns), {}
        else:
            centre = self._estimate(columns)
        self._columns, self._centre = columns, centre
        return centre

    def _dispersion(self, estimate: Estimate) -> float:
        state = estimate.state
        return ratio(float(state.weights @ state.residuals**2), len(self.likelihood.y) - estimate.rank)

    @cached
    def _common_dispersion(self) -> float:
        """The dispersion of the model with all the columns, which is the least inflated by missing terms."""
        return self._dispersion(self._estimate(np.arange(self.likelihood.points.shape[1])))

    def score(self, columns: Positions) -> Submodel:
        if (key := columns.tobytes()) not in self._scores:
            estimate = self._estimate(columns)
            self._scores[key] = Submodel(estimate.rank, estimate.deviance)
        return self._scores[key]

    def misfits(self, columns: Positions, others: Sequence[Submodel]) -> Vector:
        """Minus twice the log-likelihood of this model and of the others, as R's ``drop1`` computes it.

        If the dispersion is estimated and the variance is not constant, all use this model's dispersion.
        A family without a likelihood has the deviance over the largest model's dispersion, as in the QAIC.
        """
        estimate, model = self._centred_on(columns), self.likelihood
        family, n = model.family, len(model.y)
        deviances = np.array([estimate.deviance, *(score.deviance for score in others)])
        if not family.has_likelihood:
            return deviances / (self._common_dispersion or np.nan)
        eta = linear_predictor(model, estimate)
        own = -2 * family.log_likelihood(model.y, eta, model.weights, self.trials, estimate.deviance)
        if family.known_dispersion:  # R's extractAIC does not charge for theta
            return own + deviances - estimate.deviance
        with np.errstate(divide="ignore", invalid="ignore"):  # a perfect fit has no dispersion
            if family.has_constant_variance:
                rise = n * np.log(deviances / estimate.deviance)
            else:
                rise = (deviances - estimate.deviance) / self._dispersion(estimate)
        return own + 2 + rise  # R charges 2 for the dispersion, whatever a coefficient costs
