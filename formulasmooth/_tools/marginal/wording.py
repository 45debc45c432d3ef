"""What ``means``, ``contrasts`` and ``slopes`` share: the lines beneath their tables."""

from formulasmooth._base.errors import warn
from formulasmooth._state.estimates import has_errors
from formulasmooth._state.fit import FitState
from formulasmooth._state.marginal.sums import LinearForm
from formulasmooth._state.method import Feature

SEPARATED = (
    "There is separation among the classes, so these probabilities have no standard errors. They are those "
    "near the likelihood's limit, which may leave some of them open. Drop or merge the terms that separate."
)


def method_lines(form: LinearForm, level: float, scale: str, adjustment: str = "none") -> list[str]:
    """The scale, the adjustment, the confidence level, and the covariance if it is not the model's own."""
    lines = [f"Scale: {scale}", f"Adjustment: {adjustment}"]
    if has_errors(form.state, needed=level != 0.95):
        lines.append(f"Confidence level: {level:g}")
        if form.covariance_name:
            lines.append(f"Standard errors: {form.covariance_name}")
    return lines


def cautions(state: FitState) -> list[str]:
    """What the estimates and their errors leave out."""
    if reason := state.method.lacks.get(Feature.STANDARD_ERRORS):
        return [f"This fit has no standard errors. {reason}"]
    if not has_errors(state):
        warn(SEPARATED)
        return [SEPARATED]
    notes = []
    if not state.method.bayesian and (state.method.local or state.tuning is not None):
        notes.append("The limits do not allow for the bias of smoothing or shrinkage.")
    if state.design.has_random_effects:
        named = ", but for those of any groups that are named" if state.design.random_smooths else ""
        notes.append(f"The random effects are set to zero{named}.")
    return notes
