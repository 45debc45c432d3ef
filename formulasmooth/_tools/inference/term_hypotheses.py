"""The linear hypothesis behind each type of test of a term, and the coding of factors that type 3 needs.

A hypothesis has a row for each degree of freedom, and a column for each of one part's coefficients.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import solve_triangular

from formulasmooth._base import Error, Mask, Matrix, Positions, listing
from formulasmooth._formula import Design, ModelFrame, Part, Term
from formulasmooth._formula.contrasts import Coding
from formulasmooth._numerics import reduce, solve, triangle_of, unshift
from formulasmooth._state import Estimates, FitState, PartColumns, TermTest
from formulasmooth._tools.inference.terms import columns_of, containing

CENTRED = 1e-12  # contrasts whose mean is this small a share of their size sum to zero but for rounding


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


def _is_uncentred(part: Part) -> bool:
    if part.coding is None or (matrix := part.coding.matrix) is None:
        return bool(part.coding and part.coding.reference is not None)
    return bool((np.abs(matrix.mean(axis=0)) > CENTRED * np.abs(matrix).max(axis=0)).any())


def depends_on_contrasts(design: Design) -> bool:
    """Whether an interaction has contrasts that do not sum to zero. They change what its margins mean."""
    parts = (part for block in design.blocks if len(block.parts) > 1 for part in block.parts)
    return any(map(_is_uncentred, parts))


def _sum_to_zero(part: Part) -> Part:
    """A term's part, with any contrasts moved to sum to zero."""
    if not (part.coding and _is_uncentred(part)):
        return part
    matrix = part.coding.dense()
    return part._replace(coding=Coding(part.suffixes, matrix=matrix - matrix.mean(axis=0)))


def sum_coded(state: FitState, aliased: Mask, part: str = "") -> ModelFrame | None:
    """The fit's frame with the contrasts in its interactions made to sum to zero, or None if they do."""
    design = state.design.parts.get(part, state.design)
    if len(names := np.array(design.column_names)[aliased]):
        raise Error(
            f"Type 3 tests need every coefficient, and {listing(names)} cannot "
            "be estimated, as happens when a cell is empty. Use type=2."
        )
    if not depends_on_contrasts(design):
        return None
    frame = state.source.collect().frame
    blocks = tuple(
        replace(block, parts=tuple(map(_sum_to_zero, block.parts))) if len(block.parts) > 1 else block
        for block in design.blocks
    )
    design = replace(design, blocks=blocks)
    return replace(frame, design=design, rows=replace(frame.rows, design=design))


def origin_notes(design: Design) -> list[str]:
    """A note on the numeric variables whose zero decides what a type III test means."""
    factors, terms = {factor.name for factor in design.factors}, [term.variables for term in design.terms]
    held = {name for inner in terms for outer in terms if inner < outer for name in outer - inner} - factors
    names = listing(sorted(held))
    note = f"A term that interacts with {names} is tested where that is 0. Centre it if need be."
    return [note] if held else []
