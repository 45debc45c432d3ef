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
from formulasmooth._state.estimates import Estimates
from formulasmooth._state.fit import PartColumns
from formulasmooth._state.method import TermTest
from formulasmooth._tools.inference.sum_coding import sum_coded
from formulasmooth._tools.inference.terms import columns_of, containing


class TermHypotheses:
    """Those of the ordinary terms of one linear predictor."""

    def __init__(self, estimates: Estimates, part: PartColumns) -> None:
        self.estimates, self.state, self.part = estimates, estimates.state, part
        own, width = estimates.coefficients.columns, len(part.design.column_names)
        # The column that each coefficient multiplies. A classifier's have a run for each equation.
        self.columns = np.arange(width) if own is None else own
        ordinary = np.flatnonzero(self.columns < width)
        self.kept = ordinary[~np.isnan(estimates.values[part.columns][ordinary])]  # those not aliased
        # For a linear mixed model, lmerTest takes SAS's definitions.
        method = self.state.method
        self.follows_sas = method.test is TermTest.LIKELIHOOD_RATIO and method.additive_errors

    def of_type(self, type: int | None) -> list[Matrix]:
        """The hypothesis of each term. With no type, it is that of its own coefficients."""
        terms = self.part.design.terms
        if type == 3:
            return self._unweighted()
        if type == 1:
            return [self._after(term, terms[i + 1 :]) for i, term in enumerate(terms)]
        larger = [self._containing(term) if type else [] for term in terms]
        return [self._after(t, own) if own else self.alone(t) for t, own in zip(terms, larger, strict=True)]

    def alone(self, term: Term) -> Matrix:
        """The hypothesis that the term's own coefficients are zero."""
        return np.eye(len(self.columns))[self._own([term])]

    def _own(self, terms: Sequence[Term]) -> Positions:
        """The coefficients of these terms that are not aliased."""
        return self.kept[np.isin(self.columns[self.kept], columns_of(terms))]

    def _containing(self, term: Term) -> list[Term]:
        """By SAS's rule, a term contains another only through its factors."""
        factors = {factor.name for factor in self.state.design.factors}
        larger = containing(term, self.part.design.terms)
        return [t for t in larger if t.variables - term.variables <= factors or not self.follows_sas]

    def _after(self, term: Term, later: Sequence[Term]) -> Matrix:
        """The hypothesis that a term adds nothing to all the others, apart from some later ones.

        lmerTest takes it from the unweighted model matrix, and car from the information matrix.
        """
        own, last = self._own([term]), self._own(later)
        order = np.concatenate([np.setdiff1d(self.kept, np.concatenate([own, last])), own, last])
        if self.follows_sas:
            root = reduce(self.state.frame.rows, intercept=self.part.design.intercept).about(0).x[:, order]
        else:
            of_covariance = triangle_of(self.estimates.root[self.part.columns][order].T.copy())
            root = solve_triangular(of_covariance, np.eye(len(order))).T
        rows = np.arange(len(own)) + len(order) - len(own) - len(last)
        triangle = triangle_of(np.array(root))
        out = np.zeros((len(own), len(self.columns)))
        out[:, order] = triangle[rows] / triangle[rows, rows][:, None]
        return out

    def _unweighted(self) -> list[Matrix]:
        """The hypotheses of type 3: each term's coefficients if every factor's contrasts summed to zero."""
        (name, design, _), columns = self.part, self.columns
        hypotheses, larger = np.eye(len(design.column_names)), list(map(self._containing, design.terms))
        aliased = ~np.isin(range(len(hypotheses)), columns[self.kept])
        if any(larger) and (centred := sum_coded(self.state, aliased, name)):
            rows = self.state.frame.rows
            factor = reduce(centred.rows, rows.parts.get(name, rows)[:], intercept=design.intercept)
            hypotheses = unshift(solve(factor).coefficients(), factor.shift)
        out, equations = [], np.cumsum(np.diff(columns, prepend=0) < 0)
        for term, others in zip(design.terms, larger, strict=True):
            own, used = self._own([term]), columns_of([term, *others])
            within = np.isin(columns, used) & (equations[own, None] == equations)
            out.append(hypotheses[columns[own]].take(columns, axis=1, mode="clip") * within)
        return out
