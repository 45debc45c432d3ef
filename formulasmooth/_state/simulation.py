"""What a regression's fitted distribution gives: new responses, and quantile residuals."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from pandas.util import hash_array, hash_pandas_object

from formulasmooth._base import Error, Matrix, Undefined, Vector, are_whole, require_memory, whole
from formulasmooth._state.fit import RegressionState
from formulasmooth._state.likelihood import FittedRows
from formulasmooth._state.method import Feature
from formulasmooth._state.source import InMemory

FARTHEST = 37.5  # a normal score beyond this has a chance that underflows
SEED = np.uint64(0x9E3779B97F4A7C15)
WHOLE = 1e-3  # rates and proportions are often rounded, so their counts may be this far from whole


def simulate(state: RegressionState, draws: Any, seed: Any) -> pd.DataFrame:
    """``Regression.simulate``, which documents the arguments."""
    draws, rng = whole("draws", draws), np.random.default_rng(whole("seed", seed, 0))
    index = state.source.collect().index
    require_memory(3 * draws * state.n, f"{draws:,} draws of {state.n:,} rows", "Take fewer draws.")
    state.require(Feature.SIMULATION)
    _require_distribution(state, "to draw from", "resample with fs.bootstrap")
    if state.family.is_proportion and not are_whole(state.rows.weights):
        raise Error(
            "Binomial responses need whole numbers of trials, and these weights are not whole. "
            "To resample, use fs.bootstrap."
        )
    names = [f"sim_{number}" for number in range(1, draws + 1)]
    return pd.DataFrame(draw_responses(state, rng, draws).T, index.copy(), names, copy=False)


def draw_responses(state: RegressionState, rng: np.random.Generator, count: int) -> Matrix:
    """New responses at the fit's rows, with shape (count, n). Each draw has new random effects."""
    rows, random = state.rows, state.workings.random
    dispersion = 1.0 if state.family.is_joint else state.dispersion  # its parameters hold their own
    if not (np.isfinite(rows.fitted).all() and math.isfinite(dispersion)):
        raise Error("The fit has no mean in some rows, or no residual df, so it cannot give new responses.")
    if not dispersion:
        return np.tile(rows.fitted, (count, 1))
    if random:
        change: Matrix | None = random.redrawn(rows, math.sqrt(dispersion), rng, count)
    else:
        change = rows.likelihood.redrawn(rows, rng, count)
    distribution = rows.distribution(rows.weights / dispersion, change)
    return distribution.draw(rng, (count, state.n)).astype(float, copy=False)


def _require_distribution(state: RegressionState, purpose: str, remedy: str) -> None:
    """Refuse a family that has only a mean and a variance."""
    if not ((family := state.family).has_likelihood or family.parameters):
        raise Undefined(
            f"The {family.name} family gives a mean and a variance, but no distribution {purpose}. "
            f'Use family="negative_binomial" for counts, or {remedy}.'
        )


def quantile_residuals(state: RegressionState) -> Callable[[FittedRows], Vector]:
    """The function that gives those of a partition, or an error if the fit has no distribution."""
    _require_distribution(state, "for quantile residuals", "see fit.pearson_residuals")
    family, scale, recur = state.family, state.sigma or math.nan, state.source.labels_may_recur

    def of_rows(rows: FittedRows) -> Vector:
        if family.is_linear:
            return rows.pearson / scale
        y, sizes = rows.observed, rows.sizes
        counts = np.r_[y * sizes, sizes] if family.is_proportion else y * sizes
        if (family.is_count or family.is_proportion) and not are_whole(counts, WHOLE):
            raise Undefined(
                f"The {family.name} distribution is of whole counts, and this response does not give such "
                "counts, so it has no quantile residuals. See fit.pearson_residuals."
            )
        out = rows.distribution(sizes / scale**2).normal_scores(y, _uniform(rows.source, y, recur))
        if (far := np.isinf(out)).any():  # so far out, the deviance residual is within about 1%
            size = np.abs(rows.deviance_residuals) * np.sqrt(sizes / rows.weights) / scale
            out[far] = np.copysign(np.maximum(size, FARTHEST), out)[far]
        return out

    return of_rows


def _uniform(part: InMemory, y: Vector, recur: bool) -> Vector:
    """A uniform number for each row, hashed from its label and response so that no partitioning changes it.

    Rows that share both differ by their order and, if labels ``recur`` in other partitions, by their own.
    """
    keys = hash_array(hash_pandas_object(part.index).to_numpy() + SEED) ^ hash_array(y + 0.0)
    if not part.index.is_unique:
        keys += pd.Series(keys).groupby(keys).cumcount().to_numpy(np.uint64)
    bits = hash_array(keys + keys.sum() if recur else keys) >> np.uint64(12)
    return (bits + 0.5) / 2**52
