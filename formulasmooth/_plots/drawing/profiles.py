"""The profile likelihood of a Box-Cox power."""

from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._plots.drawing.canvas import COLOURS, GUIDE, Scale, legend, name_axes, single


def power_profile(
    ax: Any, curve: pd.Series, response: str, power: float, limits: Any, cut: float, level: float
) -> Any:
    """The curve, with the powers whose log-likelihood is above ``cut`` shaded."""
    ax = single(ax)
    ax.plot(curve.index, curve.to_numpy(), color=COLOURS[0])
    ax.axhline(cut, **GUIDE)
    ax.axvline(power, color=COLOURS[1], linewidth=1, label=f"power {power:.2f}")
    shown = f"{100 * level:g}% limits, {limits[0]:.2f} to {limits[1]:.2f}"
    ends = np.clip(limits, curve.index[0], curve.index[-1])
    ax.axvspan(*ends, color=COLOURS[1], alpha=0.15, linewidth=0, label=shown)
    name_axes(ax, Scale(f"Power of {response} (0 is the log)"), Scale("Profile log-likelihood"))
    legend(ax)
    return ax
