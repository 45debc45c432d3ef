"""The linear hypothesis behind each type of test of a term.

Each has a row for each degree of freedom, and a column for each of one part's coefficients.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import solve_triangular

from formulasmooth._base.arrays import Matrix, Positions
from formulasmooth._formula import Term
from formulasmooth._numerics.qr import reduce, triangle_of
from formulasmooth._numerics.rank import solve, unshift
from formulasmooth._state.estimates import coefficients_of, estimates_of
from formulasmooth._state.fit import FitState, PartColumns
from formulasmooth._state.method import TermTest
from formulasmooth._tools.inference.sum_coding import sum_coded
from formulasmooth._tools.inference.terms import columns_of, containing


def term_hypotheses(state: FitState, part: PartColumns, type: int) -> list[Matrix]:
    """The hypothesis of each term."""
    terms = part.design.terms
    if type == 3:
        return _unweighted(state, part)
    if type == 1:
        return [_after(state, part, term, terms[i + 1 :]) for i, term in enumerate(terms)]
    return [
        _after(state, part, term, larger)
        if (larger := _containing(state, part, term))
        else alone(state, part, term)
        for term in terms
    ]


def _columns(state: FitState, part: PartColumns) -> Positions:
    """The column that each coefficient multiplies. A classifier's have a run for each equation."""
    own = coefficients_of(state).columns
    return np.arange(len(part.design.column_names)) if own is None else own


def _kept(state: FitState, part: PartColumns) -> Positions:
    """The coefficients of the model matrix that are not aliased."""
    ordinary = np.flatnonzero(_columns(state, part) < len(part.design.column_names))
    return ordinary[~np.isnan(coefficients_of(state).estimates[part.columns][ordinary])]


def _follows_sas(state: FitState) -> bool:
    """Whether the fit is a linear mixed model, for which lmerTest takes SAS's definitions."""
    return state.method.test is TermTest.LIKELIHOOD_RATIO and state.method.additive_errors


def alone(state: FitState, part: PartColumns, term: Term) -> Matrix:
    """The hypothesis that the term's own coefficients are zero."""
    return np.eye(len(_columns(state, part)))[_own_columns(state, part, [term])]


def _own_columns(state: FitState, part: PartColumns, terms: Sequence[Term]) -> Positions:
    """The coefficients of these terms that are not aliased."""
    kept = _kept(state, part)
    return kept[np.isin(_columns(state, part)[kept], columns_of(terms))]


def _containing(state: FitState, part: PartColumns, term: Term) -> list[Term]:
    """By SAS's rule, a term contains another only through its factors."""
    factors = {factor.name for factor in state.design.factors}
    larger = containing(term, part.design.terms)
    return [t for t in larger if t.variables - term.variables <= factors or not _follows_sas(state)]


def _after(state: FitState, part: PartColumns, term: Term, later: Sequence[Term]) -> Matrix:
    """The hypothesis that a term adds nothing to all the others, apart from some later ones.

    lmerTest takes it from the unweighted model matrix, and car from the information matrix.
    """
    kept, own, last = _kept(state, part), _own_columns(state, part, [term]), _own_columns(state, part, later)
    order = np.concatenate([np.setdiff1d(kept, np.concatenate([own, last])), own, last])
    if _follows_sas(state):
        root = reduce(state.frame.rows, intercept=state.design.intercept).about(0).x[:, order]
    else:
        root = solve_triangular(
            triangle_of(estimates_of(state).root[part.columns][order].T.copy()), np.eye(len(order))
        ).T
    rows = np.arange(len(own)) + len(order) - len(own) - len(last)
    triangle = triangle_of(np.array(root))
    out = np.zeros((len(own), len(_columns(state, part))))
    out[:, order] = triangle[rows] / triangle[rows, rows][:, None]
    return out


def _unweighted(state: FitState, part: PartColumns) -> list[Matrix]:
    """The hypotheses of type 3: each term's coefficients if every factor's contrasts summed to zero."""
    design, columns = part.design, _columns(state, part)
    hypotheses, larger = (
        np.eye(len(design.column_names)),
        [_containing(state, part, term) for term in design.terms],
    )
    aliased = ~np.isin(range(len(hypotheses)), columns[_kept(state, part)])
    if any(larger) and (centred := sum_coded(state, aliased, part.name)):
        rows = state.frame.rows
        factor = reduce(centred.rows, rows.parts.get(part.name, rows)[:], intercept=design.intercept)
        hypotheses = unshift(solve(factor).coefficients(), factor.shift)
    out, equations = [], np.cumsum(np.diff(columns, prepend=0) < 0)
    for term, others in zip(design.terms, larger, strict=True):
        own, used = _own_columns(state, part, [term]), columns_of([term, *others])
        within = np.isin(columns, used) & (equations[own, None] == equations)
        out.append(hypotheses[columns[own]].take(columns, axis=1, mode="clip") * within)
    return out
