"""New responses from a fitted regression."""

from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._base.arrays import require_memory
from formulasmooth._base.errors import whole
from formulasmooth._likelihood.sampling import require_distribution
from formulasmooth._state.regression import RegressionState


def simulate(state: RegressionState, draws: Any, seed: Any) -> pd.DataFrame:
    """``Regression.simulate``, which documents the arguments."""
    draws, rng = whole("draws", draws), np.random.default_rng(whole("seed", seed, 0))
    index = state.source.collect().index
    require_memory(3 * draws * state.n, f"{draws:,} draws of {state.n:,} rows", "Take fewer draws.")
    state.require("likelihood")
    require_distribution(state.family, state.rows.weights)
    names = [f"sim_{number}" for number in range(1, draws + 1)]
    return pd.DataFrame(state.draw_responses(rng, draws).T, index.copy(), names, copy=False)
