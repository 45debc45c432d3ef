"""``anova`` of fits that are not all unpenalised, which tests whether the more flexible curve is needed."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from formulasmooth._base import Error
from formulasmooth._formula import Variable
from formulasmooth._report.anova_table import anova_table
from formulasmooth._smoothing import LeastSquares
from formulasmooth._smoothing.criteria import residual_df
from formulasmooth._smoothing.least_squares import least_squares
from formulasmooth._state import canonical_order, parts_of
from formulasmooth._state.regression import RegressionState
from formulasmooth._tools.inference.curve_statistic import Model, Outcome, f_test, reproduces
from formulasmooth._tools.inference.nesting import offset_gap
from formulasmooth._tools.inference.terms import freedom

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


class Piece(NamedTuple):
    """One additive part of a model."""

    name: str
    columns: frozenset[str]  # the columns of the data that it is a function of
    is_smooth: bool  # whether the data choose its shape
    curved: frozenset[str]  # the columns in which it need not be a straight line
    part: str = ""  # the linear predictor that has it

    def is_within(self, other: "Piece") -> bool:
        return self.part == other.part and self.columns <= other.columns and self.curved <= other.curved


def require_nestable(states: Sequence[RegressionState]) -> None:
    """Refuse unless each model can be nested with the next one, and within the most flexible.

    That is judged by what each term is a function of.
    """
    sizes = [(freedom(state), state.edf) for state in states]
    largest = max(range(len(states)), key=sizes.__getitem__)
    for pair in [*pairwise(range(len(states))), *((i, largest) for i in range(len(states)))]:
        small, large = sorted(pair, key=sizes.__getitem__)
        inner, outer = _pieces(states[small]), _pieces(states[large])
        lacking = _lacking(inner, outer)
        # Penalties can leave the model with more terms the fewer degrees of freedom.
        shrunk = any(piece.is_smooth for piece in inner) and not _lacking(outer, inner)
        if lacking and not (shrunk and sizes[small][0] == sizes[large][0]):
            raise Error(
                f"The models are not nested: model {small + 1} ({states[small].call.formula}) has "
                f"{lacking[0].name}, which no term of model {large + 1} ({states[large].call.formula}) can "
                "represent, so no test applies. Add it to that model, or rank them with fs.compare."
            )


def _lacking(inner: Sequence[Piece], outer: Sequence[Piece]) -> list[Piece]:
    """The inner pieces that no outer piece can stand for."""
    return [piece for piece in inner if not any(map(piece.is_within, outer))]


def _columns(variables: Sequence[Variable]) -> frozenset[str]:
    return frozenset(column for variable in variables for column in variable.sources)


def _pieces(state: RegressionState) -> list[Piece]:
    design = state.design
    variables = {variable.name: variable for variable in design.variables}

    def piece(name: str, names: Sequence[str], is_smooth: bool) -> Piece:
        own = [variables[name] for name in names]
        curved = [each for each in own if is_smooth or each.levels or each.sources != (each.name.strip("`"),)]
        return Piece(name, _columns(own), is_smooth, _columns(curved))

    if state.method.local:
        return [piece(f"a curve in {', '.join(variables)}", list(variables), True)] if variables else []
    out = []
    for part in parts_of(state):
        own = [piece(part.prefix + term.name, list(term.variables), False) for term in part.design.terms]
        own += [piece(s.name, [*s.variables, *([s.by] if s.by else [])], True) for s in part.design.smooths]
        out += [each._replace(part=part.name) for each in own]
    return out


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
        chosen = "penalties" if state.design.smooths else ""
        if state.tuning and state.tuning.from_data:
            chosen = state.tuning.argument
        if chosen:
            notes.append(
                f"Model {number} was tuned on the same data, which chose its {chosen}, so the p-value is "
                "optimistic (too small). For an honest test, fix the smoothness beforehand, as edf= does."
            )
        if state.workings.robustness is not None:
            notes.append(
                f"The test takes model {number}'s robustness weights as fixed, and is not itself robust."
            )
    return notes
