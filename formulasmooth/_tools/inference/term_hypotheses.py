"""The linear hypothesis behind each type of test of a term.

Each has a row for each degree of freedom, and a column for each column of the model matrix.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import solve_triangular

from formulasmooth._base.arrays import Matrix, Positions
from formulasmooth._formula import Term
from formulasmooth._numerics.qr import reduce, triangle_of
from formulasmooth._numerics.rank import solve, unshift
from formulasmooth._state.estimates import estimates_of
from formulasmooth._state.fit import FitState
from formulasmooth._tools.inference.sum_coding import sum_coded
from formulasmooth._tools.inference.terms import columns_of, containing


def term_hypotheses(state: FitState, type: int) -> list[Matrix]:
    """The hypothesis of each term."""
    terms = state.design.terms
    if type == 3:
        return _unweighted(state)
    if type == 1:
        return [_after(state, term, terms[i + 1 :]) for i, term in enumerate(terms)]
    return [
        _after(state, term, larger) if (larger := _containing(state, term)) else alone(state, term)
        for term in terms
    ]


def _kept(state: FitState) -> Positions:
    """The columns of the model matrix that are not aliased."""
    assert state.coefficients
    return np.flatnonzero(~np.isnan(state.coefficients.estimates[: len(state.design.column_names)]))


def _follows_sas(state: FitState) -> bool:
    """Whether the fit is a linear mixed model, for which lmerTest takes SAS's definitions."""
    return bool(state.design.random) and state.method.additive_errors


def alone(state: FitState, term: Term) -> Matrix:
    """The hypothesis that the term's own coefficients are zero."""
    return np.eye(len(state.design.column_names))[_own_columns(state, [term])]


def _own_columns(state: FitState, terms: Sequence[Term]) -> Positions:
    """The columns of these terms that are not aliased."""
    return np.intersect1d(columns_of(terms), _kept(state))


def _containing(state: FitState, term: Term) -> list[Term]:
    """By SAS's rule, a term contains another only through its factors."""
    factors = {factor.name for factor in state.design.factors}
    larger = containing(term, state.design.terms)
    return [t for t in larger if t.variables - term.variables <= factors or not _follows_sas(state)]


def _after(state: FitState, term: Term, later: Sequence[Term]) -> Matrix:
    """The hypothesis that a term adds nothing to all the others, apart from some later ones.

    lmerTest takes it from the unweighted model matrix, and car from the information matrix.
    """
    kept, own, last = _kept(state), _own_columns(state, [term]), _own_columns(state, later)
    order = np.concatenate([np.setdiff1d(kept, np.concatenate([own, last])), own, last])
    if _follows_sas(state):
        root = reduce(state.frame.rows, intercept=state.design.intercept).about(0).x[:, order]
    else:
        root = solve_triangular(triangle_of(estimates_of(state).root[order].T.copy()), np.eye(len(order))).T
    rows = np.arange(len(own)) + len(order) - len(own) - len(last)
    triangle = triangle_of(np.array(root))
    out = np.zeros((len(own), len(state.design.column_names)))
    out[:, order] = triangle[rows] / triangle[rows, rows][:, None]
    return out


def _unweighted(state: FitState) -> list[Matrix]:
    """The hypotheses of type 3: each term's coefficients if every factor's contrasts summed to zero."""
    design = state.design
    hypotheses, larger = np.eye(len(design.column_names)), [_containing(state, term) for term in design.terms]
    if any(larger) and (centred := sum_coded(state, ~np.isin(range(len(hypotheses)), _kept(state)))):
        factor = reduce(centred.rows, state.frame.rows[:], intercept=design.intercept)
        hypotheses = unshift(solve(factor).coefficients(), factor.shift)
    out = []
    for term, others in zip(design.terms, larger, strict=True):
        own, used = _own_columns(state, [term]), columns_of([term, *others])
        out.append(hypotheses[own] * np.isin(np.arange(len(hypotheses)), used))
    return out
