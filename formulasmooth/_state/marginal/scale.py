"""The scale that an estimate is on."""

import pandas as pd

from formulasmooth._base.arrays import Vector
from formulasmooth._base.errors import one_of
from formulasmooth._state.marginal.left_side import left_side
from formulasmooth._state.prediction import on_response_scale
from formulasmooth._state.regression import RegressionState


def scale_of(state: RegressionState, on_link: bool) -> str:
    """The name of the response as the formula has it, or of its mean's link."""
    link, response = state.family.link, str(state.design.response)
    if link.additive:
        return f"{state.method.estimand} of {response}" if state.method.estimand else response
    if state.design.response_levels and (variable := state.design.response_variable):
        response += f" = {variable.labels[1]}"
    mean = f"{'probability' if state.family.is_proportion else 'mean'} of {response}"
    return f"{link.name} of the {mean}" if on_link else mean


class MeanScale:
    """What ``type`` asks of marginal means. By default the link is undone, and the left side is not."""

    def __init__(self, state: RegressionState, type: str | None) -> None:
        self.state, self.on_link = state, one_of("type", type, (None, "response", "link")) == "link"
        left = left_side(state) if type == "response" else None
        self.left = left if left and left.inverses else None
        self.name = self.left.response if self.left else scale_of(state, self.on_link)

    def description(self) -> str:
        """The name, and the scale on which the means were taken if that is another."""
        link = self.state.family.link
        if self.left:
            return f"{self.name}, transformed back from {scale_of(self.state, True)}"
        if self.on_link or link.additive:
            return self.name
        return f"{self.name}, transformed back from the {link.name} scale"

    def transformed(self, columns: dict[str, Vector], index: pd.Index) -> dict[str, Vector]:
        """A linear predictor with its error and limits, on this scale."""
        if not (self.on_link or self.state.family.is_linear):
            columns = on_response_scale(self.state.family, columns, index)
        return self.left.undone(columns, index) if self.left else columns
