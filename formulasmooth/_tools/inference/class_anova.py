"""Likelihood-ratio tests for the logistic and the ordinal classifier."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from formulasmooth._base.errors import Error, one_of
from formulasmooth._base.threads import progress
from formulasmooth._numerics.rank import column_norms, solve
from formulasmooth._report.anova_table import anova_table
from formulasmooth._smoothing.submodels import Submodel
from formulasmooth._state.classifier import ClassifierState
from formulasmooth._state.fit import FitState
from formulasmooth._state.projection import aliasing_limits, reduce_rows
from formulasmooth._tools.checks import same_rows_and_response
from formulasmooth._tools.inference.nesting import TOLERANCE
from formulasmooth._tools.inference.sum_coding import origin_notes, sum_coded
from formulasmooth._tools.inference.terms import changes, columns_of, containing, tested


def class_anova(given: Sequence[FitState], type: int, test: str | None) -> pd.DataFrame:
    """``anova`` of classifiers. R: ``anova.multinom``, ``anova.polr`` and ``car::Anova``."""
    states = [state for state in given if isinstance(state, ClassifierState) and state.family.has_likelihood]
    if len(states) < len(given) or len({state.method.name for state in states}) > 1:
        raise Error(
            'anova tests regressions, or classifiers that all have method="logistic" or all "ordinal". '
            f"It cannot test {', '.join(str(state.call) for state in given)}. Use fs.compare."
        )
    one_of("test", test, (None, "Chisq"))
    same_rows_and_response(states)
    first, design = states[0], states[0].design
    lines, names = [f"Response: {design.response}"], [term.name for term in design.terms]
    notes = ["Under separation no finite coefficients reach the deviance, and the tests are rough."]
    notes *= any(state.rule.separated for state in states)
    if len(states) > 1:
        _require_nested(states)
        frame = _successive(first, [Submodel(int(state.edf), state.rule.deviance) for state in states])
        lines = [f"Model {i}: {state.call.formula}" for i, state in enumerate(states, 1)]
    elif type == 1:
        stages = [columns_of(design.terms[:i], design.intercept) for i in range(len(names) + 1)]
        scores = [
            first.workings.submodels(first.frame).score(each)
            for each in progress(stages, len(stages), "Refitting")
        ]
        frame = _successive(first, scores).set_axis(pd.Index(["NULL", *names], name="term"))
        frame = frame[["df", "deviance", "df_residual", "residual_deviance", "p_value"]]
        lines += ["", "Terms added sequentially (first to last)"]
    else:
        frame = _partial(first, type).set_axis(pd.Index(names, name="term"))
        notes += origin_notes(design) * (type == 3)
    title = "Analysis of Deviance Table" + f" (Type {'I' * type} tests)" * (type > 1)
    titles = {"df_residual": "Resid. Df", "chisq": "LR Chisq", "p_value": "Pr(>Chi)"}
    return anova_table(frame, [title, "", *lines], notes, titles)


def _successive(state: ClassifierState, scores: Sequence[Submodel]) -> pd.DataFrame:
    df, saved = changes([scores[0], *scores[:-1]], scores)
    p_value = tested(df, saved, 1, math.inf, "Chisq")["p_value"]
    df[0] = saved[0] = math.nan
    ranks, deviances = np.transpose(scores)
    sizes = {"df_residual": state.rule.observations - ranks, "residual_deviance": deviances}
    return pd.DataFrame({**sizes, "df": df, "deviance": saved, "p_value": p_value}, range(1, len(df) + 1))


def _partial(state: ClassifierState, type: int) -> pd.DataFrame:
    design, smaller, larger = state.design, [], []
    everything = np.arange(len(design.column_names))
    frame = state.frame if type == 2 else sum_coded(state, ~np.isin(everything, state.rule.basis.kept))
    for term in progress(design.terms, len(design.terms), "Refitting"):
        columns = np.setdiff1d(everything, columns_of(containing(term, design.terms) * (type == 2)))
        larger.append(state.workings.submodels(frame).score(columns))
        smaller.append(state.workings.submodels(frame).score(np.setdiff1d(columns, columns_of([term]))))
    df, saved = changes(smaller, larger)
    return pd.DataFrame({"df": df.astype(int), "deviance": saved, **tested(df, saved, 1, math.inf, "Chisq")})


def _require_nested(states: Sequence[ClassifierState]) -> None:
    """A model is within another if that one's columns span a random combination of its own."""
    for pair in pairwise(states):
        small, large = sorted(pair, key=lambda state: state.edf)
        z = small.rule.basis.columns(small.frame.rows)
        factor = reduce_rows(large.frame, z @ np.random.default_rng(0).normal(size=(z.shape[1], 1)))
        if (
            np.sqrt(solve(factor, aliasing_limits(large.design)).rss[0])
            > TOLERANCE * column_norms(factor.y)[0]
        ):
            raise Error(
                f"The models are not nested: {small.call.formula} is no special case of "
                f"{large.call.formula}, so no test applies. Rank them with fs.compare."
            )
