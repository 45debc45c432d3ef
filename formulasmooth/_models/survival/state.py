"""From the rows of a survival model to the state of its fit, with the traits that the tools read."""

from dataclasses import replace
from typing import Any, cast

import numpy as np

from formulasmooth._base import Vector, listing, warn
from formulasmooth._engine.mixed.marginal import total_edf
from formulasmooth._families.censored import DISTRIBUTIONS, SurvivalFamily
from formulasmooth._formula import EXACT, Design
from formulasmooth._models.gam.grouped_inference import restricted_maximum
from formulasmooth._models.gam.inference import random_columns
from formulasmooth._models.gam.smoothers import CombinedPredictions
from formulasmooth._models.joint.state import Maximum, combined_predictor, joint_predictor
from formulasmooth._models.survival.model import EventRows, SurvivalModel, TimeRows
from formulasmooth._models.survival.rows import SurvivalEquations, SurvivalLikelihood, concordance_of
from formulasmooth._state import Feature, InMemory, Method, RegressionState, TermTest, Workings
from formulasmooth._state.fit import state_of, statistics_of
from formulasmooth._terms.grouped import require_estimable

ESTIMANDS = {"cox": "relative hazard", "conditional logistic": "relative odds"}
LACKS = {
    Feature.FITTED_MEAN: "It describes the chance of an event. See fit.survival and fs.contrasts.",
    Feature.SIGMA: "It has no residual variance, and does not model how rows are censored or matched.",
    Feature.PREDICTION_INTERVAL: "For the times within which most events fall, use fit.quantiles.",
    Feature.SIMULTANEOUS_INTERVAL: 'Use interval="confidence".',
    Feature.SMOOTHER_MATRIX: "Its estimates are not those of a least squares problem. See fit.hatvalues.",
}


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


def fitted_state(
    source: InMemory, family: SurvivalFamily, bare: EventRows, events: float, constant: float = 0
) -> RegressionState:
    """``events`` is their total weight, and ``constant`` what the deviance adds to that of these rows."""
    design, model = source.design, SurvivalModel.on_rows(source, bare, events)
    if design.random:
        require_estimable(design, source.n, source.call.function.__name__, has_residual=False)
    if design.smooths or design.random:
        found, inference = restricted_maximum(model)
        edf, random = total_edf(found.fit), random_columns(design, inference)
    else:
        found = Maximum(fit := model.maximum(), model.rotated, {"choices": {"maximum": fit.coefficients}})
        edf, random = len(model.penalties.owners), None
    given: dict[str, Any] = {"penalties": {}} | found.statistics
    rows = cast(EventRows, found.rows)
    fit = found.fit.with_constants_free() if family.extra_parameters else found.fit
    likelihood = SurvivalLikelihood(family, rows, fit, model.axes, constant, source.frame)
    workings = Workings(source=source, method=method_of(family, design), likelihood=likelihood)
    if isinstance(rows, TimeRows):  # an exponential model's scale has no error
        given["log_scale"] = float(rows.predictors(fit.estimates)[1].item())
        given["scale_root"] = fit.covariance_root()[len(model.penalties.owners) :].sum(axis=0)
    statistics = statistics_of(
        workings,
        edf=float(edf),
        df_residual=source.n - edf - family.extra_parameters,
        deviance=fit.sums.deviance + constant,
        log_likelihood=-(fit.sums.deviance + constant) / 2,
        events=events,
        observations=source.n if isinstance(rows, TimeRows) else events,
        leverage=lambda own: own.leverage_of(own.workings.rows),
        **given,
    )
    predictor = joint_predictor(model, found._replace(fit=fit), fit)
    predictor = replace(predictor, places=(), link=family.link, random=random)
    state = state_of(statistics, combined_predictor(predictor, model) if found.basis else predictor)
    warn(*infinite_notes(state))
    return state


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
