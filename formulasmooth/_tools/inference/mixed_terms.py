"""Wald tests of a mixed model's fixed terms. R: ``lmerTest::anova``, and ``car::Anova`` for ``glmer``."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from formulasmooth._base.arrays import Matrix, Positions
from formulasmooth._base.errors import Error, listing, one_of
from formulasmooth._formula import Term
from formulasmooth._formula.blocks import Part
from formulasmooth._models.mixed.state import MixedState
from formulasmooth._numerics.qr import reduce, triangle_of
from formulasmooth._numerics.rank import solve, unshift
from formulasmooth._report.anova_table import anova_table
from formulasmooth._smoothing.covariance import wald
from formulasmooth._state.covariance import covariance_of
from formulasmooth._tools.inference.terms import columns_of, containing, tested

TITLES = {"df": "NumDF", "den_df": "DenDF", "f": "F value"}


def takes_f(state: MixedState, test: str | None) -> bool:
    """Whether the test is Satterthwaite's F, which is the default for a linear model."""
    if one_of("test", test, (None, "F", "Chisq")) == "F" and not state.likelihood.least_squares:
        raise Error('A glmer has no denominator degrees of freedom, so no F test. Use test="Chisq".')
    return state.likelihood.least_squares and test != "Chisq"


def fixed_term_tests(state: MixedState, type: int, test: str | None) -> pd.DataFrame:
    """A row for each fixed term."""
    terms = state.design.terms
    if type == 3:
        hypotheses = _unweighted(state)
    elif type == 2:
        hypotheses = [
            _after(state, term, larger) if (larger := _containing(state, term)) else alone(state, term)
            for term in terms
        ]
    else:
        hypotheses = [_after(state, term, terms[i + 1 :]) for i, term in enumerate(terms)]
    frame = wald_table(state, terms, hypotheses, takes_f(state, test))
    name = f"Type {'I' * type}"
    if "f" in frame:
        title = f"{name} Analysis of Variance Table with Satterthwaite's method"
    else:
        title = f"Analysis of Deviance Table ({name} Wald chi-square tests)"
    titles = TITLES if "f" in frame else {"p_value": "Pr(>Chisq)"}
    return anova_table(frame, [title, "", f"Response: {state.design.response}"], (), titles)


def wald_table(
    state: MixedState, terms: Sequence[Term], hypotheses: Sequence[Matrix], f: bool
) -> pd.DataFrame:
    """The test of each term's hypothesis, which has a column for each coefficient."""
    assert state.coefficients
    estimates, root = np.nan_to_num(state.coefficients.estimates), np.nan_to_num(covariance_of(state).root)
    df = np.array([len(own) for own in hypotheses], dtype=int)
    chisq = np.array([wald(own @ estimates, own @ root) if len(own) else math.nan for own in hypotheses])
    columns = {"df": df}
    if f:
        columns["den_df"] = np.array([state.hypothesis_df(h) if len(h) else math.nan for h in hypotheses])
    tests = tested(df.astype(float), chisq, 1, columns.get("den_df"), "F" if f else "Chisq")  # type: ignore[arg-type]
    return pd.DataFrame(columns | tests, index=pd.Index([term.name for term in terms], name="term"))


def alone(state: MixedState, term: Term) -> Matrix:
    """The hypothesis that the term's own coefficients are zero."""
    return np.eye(len(state.design.column_names))[_own_columns(state, [term])]


def _own_columns(state: MixedState, terms: Sequence[Term]) -> Positions:
    """The columns of these terms that are not aliased."""
    return np.intersect1d(columns_of(terms), state.smoother.solution.kept)


def _containing(state: MixedState, term: Term) -> list[Term]:
    """For a linear model SAS's rule holds, by which a term contains another only through its factors."""
    factors = {factor.name for factor in state.design.factors}
    larger = containing(term, state.design.terms)
    return [
        t for t in larger if t.variables - term.variables <= factors or not state.likelihood.least_squares
    ]


def _after(state: MixedState, term: Term, later: Sequence[Term]) -> Matrix:
    """The hypothesis that a term adds nothing to all the others, apart from some later ones.

    lmerTest takes it from the unweighted model matrix, and car from the information matrix.
    """
    kept, own, last = state.smoother.solution.kept, _own_columns(state, [term]), _own_columns(state, later)
    order = np.concatenate([np.setdiff1d(kept, np.concatenate([own, last])), own, last])
    if state.likelihood.least_squares:
        root = state.unweighted_triangle[:, order]
    else:
        root = np.linalg.inv(covariance_of(state).root[order])
    rows = np.arange(len(own)) + len(order) - len(own) - len(last)
    triangle = triangle_of(np.array(root))
    out = np.zeros((len(own), len(state.design.column_names)))
    out[:, order] = triangle[rows] / triangle[rows, rows][:, None]
    return out


def _unweighted(state: MixedState) -> list[Matrix]:
    """The hypotheses of type 3: each term's coefficients if every factor's contrasts summed to zero."""
    design, rows = state.design, state.frame.rows
    hypotheses, kept = np.eye(len(design.column_names)), state.smoother.solution.kept
    larger = [_containing(state, term) for term in design.terms]
    if any(larger):
        if len(kept) < len(hypotheses):
            aliased = listing([name for j, name in enumerate(design.column_names) if j not in kept])
            raise Error(
                f"Tests of type 3 average over every combination of levels, and {aliased} cannot be "
                "estimated, as when a combination has no rows. Use type=2."
            )
        blocks = tuple(replace(block, parts=tuple(map(_centred, block.parts))) for block in design.blocks)
        centred = replace(rows, design=replace(design, blocks=blocks))
        factor = reduce(centred, rows[:], intercept=design.intercept)
        hypotheses = unshift(solve(factor).coefficients(), factor.shift)
    out = []
    for term, others in zip(design.terms, larger, strict=True):
        own, used = _own_columns(state, [term]), columns_of([term, *others])
        out.append(hypotheses[own] * np.isin(np.arange(len(hypotheses)), used))
    return out


def _centred(part: Part) -> Part:
    if part.coding is None or (matrix := part.coding.dense()).shape[0] == matrix.shape[1]:
        return part
    return part._replace(coding=part.coding._replace(reference=None, matrix=matrix - matrix.mean(axis=0)))
