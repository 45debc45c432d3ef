"""The name of the scale that an estimate is on."""

from formulasmooth._state.regression import RegressionState


def scale_of(state: RegressionState, on_link: bool) -> str:
    """The name of the response as the formula has it, or of its mean's link."""
    link, response = state.family.link, str(state.design.response)
    if link.additive:
        return f"{state.method.estimand} of {response}" if state.method.estimand else response
    if state.frame.y_levels and (variable := state.design.response_variable):
        response += f" = {variable.labels[1]}"
    mean = f"{'probability' if state.family.is_proportion else 'mean'} of {response}"
    return f"{link.name} of the {mean}" if on_link else mean
