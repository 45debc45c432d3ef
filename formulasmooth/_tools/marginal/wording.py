"""What ``means``, ``contrasts`` and ``slopes`` share: the lines beneath their tables."""

from formulasmooth._base.errors import warn
from formulasmooth._state.fit import FitState
from formulasmooth._state.marginal.sums import LinearForm
from formulasmooth._state.method import Feature

SEPARATED = (
    "There is separation among the classes, so these probabilities have no standard errors. They are those "
    "near the likelihood's limit, which may leave some of them open. Drop or merge the terms that separate."
)


def error_lines(form: LinearForm, level: float) -> list[str]:
    """The confidence level, and the covariance if it is not the model's own."""
    if level != 0.95:
        form.state.require(Feature.STANDARD_ERRORS)
    name = form.covariance_name
    return [f"Confidence level: {level:g}", *[f"Standard errors: {name}"] * bool(name)]


def cautions(state: FitState) -> list[str]:
    """What the estimates and their errors leave out."""
    if reason := state.method.lacks.get(Feature.STANDARD_ERRORS):
        return [f"This fit has no standard errors. {reason}"]
    if state.predictor.separated and state.coefficients is None:
        warn(SEPARATED)
        return [SEPARATED]
    biased = not state.method.bayesian and (state.method.local or state.tuning is not None)
    notes = ["The limits do not allow for the bias of smoothing or shrinkage."] * biased
    return (
        notes
        + ["The random effects are set to zero, but for those of any groups that are named."]
        * bool(state.design.random_smooths)
        + ["The random effects are set to zero."] * bool(state.design.random)
    )
