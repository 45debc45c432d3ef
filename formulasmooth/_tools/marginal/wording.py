"""What ``means``, ``contrasts`` and ``slopes`` share: the fits that they take, and the lines beneath them."""

from typing import Any

from formulasmooth._base.errors import Error
from formulasmooth._state.marginal.sums import LinearForm
from formulasmooth._state.method import Feature
from formulasmooth._state.regression import RegressionState
from formulasmooth._tools.checks import require_fits


def require_regression(function: str, fit: Any) -> RegressionState:
    """The state of a fit, if it is a regression."""
    (state,) = require_fits(function, [fit])
    if not isinstance(state, RegressionState):
        raise Error(
            f"{function} takes a regression, and this is a {state.call.function.__name__} fit. "
            'For two classes, use fs.glm with family="binomial".'
        )
    return state


def error_lines(form: LinearForm, level: float) -> list[str]:
    """The confidence level, and the covariance if it is not the model's own."""
    if level != 0.95:
        form.state.require(Feature.STANDARD_ERRORS)
    name = form.covariance_name
    return [f"Confidence level: {level:g}", *[f"Standard errors: {name}"] * bool(name)]


def cautions(state: RegressionState) -> list[str]:
    """What the estimates and their errors leave out."""
    if reason := state.method.lacks.get(Feature.STANDARD_ERRORS):
        return [f"This fit has no standard errors. {reason}"]
    biased = not state.method.bayesian and (state.method.local or state.tuning is not None)
    notes = ["The limits do not allow for the bias of smoothing or shrinkage."] * biased
    return (
        notes
        + ["The random effects are set to zero, but for those of any groups that are named."]
        * bool(state.design.random_smooths)
        + ["The random effects are set to zero."] * bool(state.design.random)
    )
