"""``anova`` of fits that are not all unpenalised, which tests whether the more flexible curve is needed."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd

from formulasmooth._base.errors import Error
from formulasmooth._report.anova_table import anova_table
from formulasmooth._smoothing.criteria import residual_df
from formulasmooth._smoothing.least_squares import LeastSquares, least_squares
from formulasmooth._state.landmarks import canonical_order
from formulasmooth._state.regression import RegressionState
from formulasmooth._tools.inference.curve_nesting import require_nestable
from formulasmooth._tools.inference.curve_statistic import Model, Outcome, f_test, reproduces
from formulasmooth._tools.inference.nesting import offset_gap

NO_TEST = (
    "A row has no test where two models are equally flexible, the more flexible one fits worse, or "
    "no residual variation is left. fs.compare ranks such models."
)
SAME_SQUARES = 1e-7  # sums of squares that differ by less than this share of the largest print alike


def curve_test(states: Sequence[RegressionState]) -> pd.DataFrame:
    """A row per fit, tested against the one before it with the most flexible fit's variance."""
    for state in states:
        if not state.family.is_linear:
            raise Error(
                f"{state.call} is fitted by deviance and a smoother by squared error, so no test joins them. "
                "Test it against a glm with a flexible term, such as ns(x, 4)."
            )
    require_comparable(states)
    largest = max(states, key=lambda state: state.edf)
    outcomes = [Outcome(*[math.nan] * 4), *(_step(*pair, largest) for pair in pairwise(states))]
    frame = pd.DataFrame(outcomes, pd.RangeIndex(1, len(states) + 1))
    frame.insert(0, "df_residual", [float(state.df_residual) for state in states])
    frame.insert(1, "rss", [state.deviance for state in states])
    frame.loc[frame["df"] * frame["sum_sq"] < 0, ["f", "p_value"]] = math.nan
    heading = ["Analysis of Variance Table", "", *(f"Model {i}: {f.call}" for i, f in enumerate(states, 1))]
    return anova_table(frame, heading, _notes(states, frame))


def require_comparable(states: Sequence[RegressionState]) -> None:
    """Refuse unless the fits have one offset, and terms that can be nested."""
    first = states[0].design.parts
    for state in states:
        own = state.design.parts
        of_parts = any(own[name].offsets != first[name].offsets for name in own.keys() & first.keys())
        if offset_gap(state.frame, states[0].frame).any() or of_parts:
            raise Error(
                f"{states[0].call} and {state.call} have different offsets, so neither holds the other. "
                "Give them the same offset, or rank them with fs.compare."
            )
    require_nestable(states)


def _step(before: RegressionState, after: RegressionState, largest: RegressionState) -> Outcome:
    small, large = sorted((before, after), key=lambda state: state.edf)
    models = [as_model(state) for state in (small, large, *([] if large is largest else [largest]))]
    order = partial(canonical_order, large.frame.rows, large.frame.weights)
    found = f_test(models, _reproduced(small, large), order)
    return found if small is before else found._replace(df=-found.df, sum_sq=-found.sum_sq)


def as_model(state: RegressionState) -> Model:
    """What the F test of smoothers needs to know of a fit."""
    df = state.df_residual
    if state.method.bayesian:  # a gam's is mgcv's n - edf, but the test needs the expected RSS
        df = residual_df(state.n, state.edf, float(state.smoother.weights @ state.smoother.variance()))
    return Model(state.smoother, state.y, df, state.rows.hat)


def _reproduced(small: RegressionState, large: RegressionState) -> LeastSquares | None:
    """A linear model that the smaller fit holds exactly: itself, or else the larger one's straight line."""
    if isinstance(small.smoother, LeastSquares):
        return small.smoother
    frame = large.frame
    if not large.method.local:
        return None
    line = least_squares(frame.rows, small.y, frame.weights, intercept=frame.design.intercept)
    return line if reproduces(small.smoother, line.apply(small.y)) else None


def _notes(states: Sequence[RegressionState], frame: pd.DataFrame) -> list[str]:
    notes = []
    tolerance = SAME_SQUARES * frame["rss"].max()
    if not np.allclose(frame["sum_sq"].iloc[1:], -np.diff(frame["rss"]), atol=tolerance):
        notes.append(
            "The more flexible model does not reproduce the simpler one's trend, so the test takes it out "
            "of the response first. Df and Sum of Sq are the test's, not differences of the first columns."
        )
    if frame["p_value"].iloc[1:].isna().any():
        notes.append(NO_TEST)
    for number, state in enumerate(states, start=1):
        chosen = state.tuning.argument if state.tuning and state.tuning.from_data else ""
        if chosen or state.design.smooths:
            notes.append(
                f"Model {number} was tuned on the same data, which chose its {chosen or 'penalties'}, so the "
                "p-value is optimistic (too small). For an honest test, fix the smoothness beforehand, as "
                "edf= does."
            )
        if state.workings.robustness is not None:
            notes.append(
                f"The test takes model {number}'s robustness weights as fixed, and is not itself robust."
            )
    return notes
