"""From the rows of a survival model to the state of its fit: its hat values, residuals, scores and traits."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, NoReturn, cast

import numpy as np

from formulasmooth._base import Mask, Matrix, Undefined, Vector, cached, listing, serial_blas, warn
from formulasmooth._engine import PenalisedFit
from formulasmooth._engine.mixed.marginal import total_edf
from formulasmooth._families.censored import DISTRIBUTIONS, CensoredTimes, SurvivalFamily
from formulasmooth._formula import ENDS, EXACT, INTERVAL, Design, ModelFrame
from formulasmooth._models.gam.grouped_inference import restricted_maximum
from formulasmooth._models.gam.inference import random_columns
from formulasmooth._models.gam.prediction import CombinedPredictions
from formulasmooth._models.joint import Maximum, combined_predictor, joint_predictor
from formulasmooth._models.survival import model as objectives
from formulasmooth._models.survival.concordance import concordance
from formulasmooth._models.survival.partial import Risks
from formulasmooth._models.survival.risk_sets import RiskSets, kind_of
from formulasmooth._report.leverage import leverage
from formulasmooth._smoothing import BasisSmoother, Scores, Submodels
from formulasmooth._state import Feature, FittedRows, Likelihood, Method, RowEquations, TermTest
from formulasmooth._state.fit import FitState, RegressionState, state_of, statistics_of
from formulasmooth._state.source import InMemory, RowSource
from formulasmooth._state.statistics import Statistics, Workings
from formulasmooth._terms.grouped import require_estimable

ESTIMANDS = {"cox": "relative hazard", "conditional logistic": "relative odds"}
LACKS = {
    Feature.FITTED_MEAN: "It describes the chance of an event. See fit.survival and fs.contrasts.",
    Feature.SIGMA: "It has no residual variance, and does not model how rows are censored or matched.",
    Feature.PREDICTION_INTERVAL: "For the times within which most events fall, use fit.quantiles.",
    Feature.SIMULTANEOUS_INTERVAL: 'Use interval="confidence".',
    Feature.SMOOTHER_MATRIX: "Its estimates are not those of a least squares problem. See fit.hatvalues.",
}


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
        return cast(objectives.ConditionalRows, self.likelihood.rows).family.at(self.linear_predictor)

    @cached
    def hat(self) -> Vector:
        fit, rows = self.likelihood.fit, cast(objectives.ConditionalRows, self.likelihood.rows)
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
    rows: objectives.EventRows
    fit: PenalisedFit
    axes: Matrix
    constant: float  # what the deviance of the times adds to that of their logarithms
    frame: ModelFrame

    def fitted_rows(self, source: InMemory, smoother: Any, y: Vector, method: Method) -> SurvivalRows:
        kind = ParametricRows if isinstance(self.rows, objectives.TimeRows) else HazardRows
        return kind(self, source, None, y, method)

    def log_likelihood(self, source: RowSource, deviance: float) -> float:
        return -deviance / 2

    def null_deviance(self, source: RowSource) -> float:
        columns = np.arange(int(source.design.intercept))
        return self.submodels(cast(BasisSmoother, None), None, np.empty(0)).score(columns).deviance

    def submodels(self, own: BasisSmoother, frame: ModelFrame | None, limits: Vector) -> Submodels:
        frame = frame or self.frame
        rows = replace(self.rows, groups=None)
        return objectives.SurvivalSubmodels(rows, frame.rows, frame.design.intercept, self.constant)


def likelihood_of(state: FitState) -> SurvivalLikelihood:
    return cast(SurvivalLikelihood, cast(RegressionState, state).workings.likelihood)


def risks_of(state: RegressionState) -> Risks:
    """A Cox model's partial likelihood, at the estimates."""
    return cast(HazardRows, state.rows).risks


def concordance_of(state: FitState, eta: Vector, weights: Vector) -> tuple[float, float]:
    """That of a linear predictor at a fit's rows, with these weights. A longer time is a lower risk."""
    if isinstance(own := likelihood_of(state).rows, objectives.ConditionalRows):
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


def method_of(family: SurvivalFamily, design: Design) -> Method:
    """What the shared code must know of a survival model with this family and these terms."""
    is_penalised = bool(design.smooths or design.random)
    is_parametric = family.name in DISTRIBUTIONS
    scores = {"log_loss": _log_loss} if is_parametric else {"partial_deviance": _partial_deviance}
    method = Method(
        additive_errors=False,
        linear=False,
        bayesian=is_penalised,
        matched=not design.is_timed,
        test=TermTest.APPROXIMATE if is_penalised else TermTest.DEVIANCE,
        estimand=ESTIMANDS.get(family.name, "typical time"),
        equations=SurvivalEquations,
        predictions=CombinedPredictions if design.random else None,
        held_out=scores | {"concordance": _concordance},
        plots=_plots,
        lacks=LACKS,
    )
    if family.is_sampled and not is_penalised:
        return replace(method, test=TermTest.WALD, errors="robust, as the weights are not whole numbers")
    return method


# A score of a fold takes the whole fit's state, the refit, its linear predictor at all the rows, and the
# weights that the fold holds out and leaves in. A row that the refit cannot predict has neither weight.
def _partial_deviance(state: RegressionState, refit: Any, eta: Vector, out: Vector, kept: Vector) -> Any:
    """What the fold adds to the refit's deviance, for each of its rows (Verweij and van Houwelingen 1993)."""
    likelihood = cast(Any, state.workings.likelihood).rows.family

    def deviance(weights: Vector) -> float:
        rows = np.flatnonzero(weights)
        return -2 * likelihood.take(rows, weights[rows]).at(eta[rows]).log_likelihood

    return (deviance(out + kept) - deviance(kept)) / out.sum()


def _log_loss(state: RegressionState, refit: Any, eta: Vector, out: Vector, kept: Vector) -> Any:
    """Minus the log density of each time, or of its interval."""
    rows = cast(SurvivalLikelihood, state.workings.likelihood).rows
    log = replace(rows, weights=None).density([eta, np.array([refit._state.statistics["log_scale"]])]).log
    return (rows.y[:, 1] * (rows.y[:, 2] == EXACT) * state.family.link.multiplicative - log)[out > 0]


def _concordance(state: RegressionState, refit: Any, eta: Vector, out: Vector, kept: Vector) -> Any:
    """That of the pairs within the fold."""
    return concordance_of(state, eta, out)[0]


def _plots(state: RegressionState) -> dict[str, Any]:
    from formulasmooth._models.survival import plots  # matplotlib is slow to import
    from formulasmooth._plots import terms

    out: dict[str, Any] = {"fit": plots.plot_predicted if state.design.is_timed else terms.plot_terms}
    return out | ({"schoenfeld": plots.plot_schoenfeld} if state.family.name == "cox" else {})


@serial_blas()
def fitted_state(
    source: InMemory, family: SurvivalFamily, bare: objectives.EventRows, events: float, constant: float = 0
) -> RegressionState:
    """``events`` is their total weight, and ``constant`` what the deviance adds to that of these rows."""
    design, model = source.design, objectives.SurvivalModel.on_rows(source, bare, events)
    if design.random:
        require_estimable(design, source.n, source.call.function.__name__, has_residual=False)
    if design.smooths or design.random:
        found, inference = restricted_maximum(model)
        edf, random = total_edf(found.fit), random_columns(design, inference)
    else:
        found = Maximum(fit := model.maximum(), model.rotated, {"choices": {"maximum": fit.coefficients}})
        edf, random = len(model.penalties.owners), None
    given: dict[str, Any] = {"penalties": {}} | found.statistics
    rows = cast(objectives.EventRows, found.rows)
    fit = found.fit.with_constants_free() if family.extra_parameters else found.fit
    likelihood = SurvivalLikelihood(family, rows, fit, model.axes, constant, source.frame)
    workings = Workings(source=source, method=method_of(family, design), likelihood=likelihood)
    if isinstance(rows, objectives.TimeRows):  # an exponential model's scale has no error
        given["log_scale"] = float(rows.predictors(fit.estimates)[1].item())
        given["scale_root"] = fit.covariance_root()[len(model.penalties.owners) :].sum(axis=0)
    statistics = statistics_of(
        workings,
        edf=float(edf),
        df_residual=source.n - edf - family.extra_parameters,
        deviance=fit.sums.deviance + constant,
        events=events,
        observations=source.n if isinstance(rows, objectives.TimeRows) else events,
        leverage=_leverage,
        **given,
    )
    predictor = joint_predictor(model, found._replace(fit=fit), fit)
    predictor = replace(predictor, places=(), link=family.link, random=random)
    state = state_of(statistics, combined_predictor(predictor, model) if found.basis else predictor)
    for note in infinite_notes(state):
        warn(note)
    return state


def _leverage(own: Statistics) -> Any:
    rows = own.workings.rows
    return leverage(rows.source.index, rows.hat, own.cooks_distance(rows), own.edf / own.n)


def infinite_notes(state: RegressionState) -> list[str]:
    """A note, if the likelihood keeps rising as some coefficients go to infinity."""
    own = state.linear.coefficients
    if not (infinite := np.isinf(own.estimates)).any():
        return []
    names = listing(np.array(own.names)[infinite].tolist())
    return [
        f"The likelihood has no maximum, so there is no finite estimate for {names}. That happens when a "
        "level has no events, or when a predictor puts the events in perfect order. The other estimates are "
        "those of that limit. Drop or coarsen the term, or test it with fs.drop1."
    ]
