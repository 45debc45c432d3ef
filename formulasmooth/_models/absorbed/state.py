"""The state of a fit with absorbed factors."""

from dataclasses import replace
from typing import Any

from formulasmooth._base.arrays import Vector
from formulasmooth._base.cached import Deferred
from formulasmooth._models.absorbed.marginal import OnEffects
from formulasmooth._models.absorbed.predictor import NO_ROWS, AbsorbedPredictor
from formulasmooth._models.absorbed.smoother import AbsorbedSmoother
from formulasmooth._state.coefficients import Coefficients
from formulasmooth._state.likelihood import Likelihood
from formulasmooth._state.method import Feature, Method
from formulasmooth._state.regression import RegressionState, predictor_fields, state_of, statistics_of
from formulasmooth._state.source import InMemory
from formulasmooth._state.workings import Workings

AS_DUMMIES = "Write the factors as terms, as in 'y ~ x + factor(g)', in place of absorbing them."
LACKS = {
    Feature.SIMULTANEOUS_INTERVAL: f"It would have to hold for the effect of every level. {AS_DUMMIES}",
    Feature.PREDICTION_COVARIANCE: (
        f"The absorbed effects have no rows in it. For intervals, use predict(robust=True). {AS_DUMMIES}"
    ),
    Feature.SPECIFICATION_TESTS: f"They need a column for each level. {AS_DUMMIES}",
    Feature.STATSMODELS_FORM: f"statsmodels needs a column for each level. {AS_DUMMIES}",
}


def absorbing(method: Method, form: type[OnEffects] = OnEffects) -> Method:
    """What the shared code must know of this model, once it has absorbed factors."""
    return replace(method, no_data=NO_ROWS, form=form, lacks=LACKS)


def absorbed_state(
    source: InMemory,
    method: Method,
    likelihood: Likelihood,
    smoother: AbsorbedSmoother,
    estimates: Vector,
    **given: Any,
) -> RegressionState:
    """The smoother is that of the model with dummies. ``given`` are the fit's statistics."""
    workings = Workings(
        source=source,
        method=absorbing(method),
        likelihood=likelihood,
        smoother=smoother,
        of_coefficients=smoother.slopes,
        y=smoother.response,
    )
    statistics = statistics_of(workings, quick_hat_values=not smoother.absorber.iterative, **given)
    predictor = AbsorbedPredictor(
        **predictor_fields(statistics, Coefficients(source.design.column_names, estimates), relations=None),
        groupings=source.design.absorbed,
        solved=smoother.solved,
        dispersion=statistics.dispersion,
        null_direction=Deferred(smoother.null_direction),
    )
    return state_of(statistics, predictor)
