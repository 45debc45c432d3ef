"""The criteria of the best model of each size."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from formulasmooth._plots.drawing.canvas import Scale, legend, looks, name_axes, panels
from formulasmooth._plots.drawing.curves import Curve, line
from formulasmooth._plots.drawing.paths import mark_choice

NAMES = {
    "rss": "Residual sum of squares",
    "adj_r_squared": "Adjusted R-squared",
    "cp": "Mallows's Cp",
    "bic": "BIC",
}


def plot_subsets(table: pd.DataFrame, signs: Mapping[str, int], ax: Any) -> Any:
    """A panel for each criterion. Times its sign, a criterion is least at its best model."""
    axes = panels(ax, len(NAMES))
    best = {name: (sign * table[name]).idxmin() for name, sign in signs.items() if table[name].notna().any()}
    if len(table) > 2 and all(best.values()):  # the model without terms would flatten the others
        table = table.iloc[1:]
    for each, (column, name) in zip(axes, NAMES.items(), strict=True):
        curve = Curve(None, table.index.to_numpy(), table[column].to_numpy())
        line(each, curve, looks(1)[0], marker="o", markersize=4)
        if column in best:
            mark_choice(each, float(best[column]), f"best: size {best[column]}")
        name_axes(each, Scale("Number of terms", whole=True), Scale(name))
        legend(each)
    return axes
