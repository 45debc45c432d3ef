"""New responses from a fitted regression."""

from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._base.arrays import Matrix, require_memory
from formulasmooth._base.errors import whole
from formulasmooth._families.sampling import draw, require_distribution
from formulasmooth._state.regression import RegressionState


def simulate(state: RegressionState, draws: Any, seed: Any) -> pd.DataFrame:
    """``Regression.simulate``, which documents the arguments."""
    draws, rng = whole("draws", draws), np.random.default_rng(whole("seed", seed, 0))
    index = state.source.collect().index
    require_memory(3 * draws * state.n, f"{draws:,} draws of {state.n:,} rows", "Take fewer draws.")
    require_distribution(state.family, state.rows.weights)
    names = [f"sim_{number}" for number in range(1, draws + 1)]
    return pd.DataFrame(draw_responses(state, rng, draws).T, index.copy(), names, copy=False)


def draw_responses(state: RegressionState, rng: np.random.Generator, count: int) -> Matrix:
    """New responses at the fit's rows, with shape (count, n). Each draw has new random effects."""
    rows, workings, dispersion = state.rows, state.workings, state.dispersion
    means = np.broadcast_to(rows.fitted, (count, state.n))
    if workings.random:
        means = state.family.mean(
            rows.linear_predictor + workings.random.redrawn(rows, state.sigma, rng, count)
        )
    return draw(state.family, rng, means, rows.weights, dispersion)
