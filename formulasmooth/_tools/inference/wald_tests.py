"""Wald tests of a fit's terms. R: ``lmerTest::anova``, ``mgcv::anova.gam`` and ``car::Anova``."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular

from formulasmooth._base import Error, Mask, Matrix, NullDistribution, Positions, listing
from formulasmooth._formula import Coding, Design, ModelFrame, Part, Term
from formulasmooth._numerics import reduce, solve, triangle_of, unshift
from formulasmooth._report.anova_table import anova_table
from formulasmooth._state import Estimates, FitState, TermTest, estimates_of, parts_of
from formulasmooth._state.fit import PartColumns
from formulasmooth._tools.inference import terms as _terms
from formulasmooth._tools.inference.terms import columns_of, containing

TITLES = {"F": {"df": "NumDF", "den_df": "DenDF", "f": "F value"}, "Chisq": {"p_value": "Pr(>Chisq)"}}
CENTRED = 1e-12  # contrasts whose mean is this small a share of their size sum to zero but for rounding


def wald_test(state: FitState, test: NullDistribution | None) -> NullDistribution:
    """The test that the user chose, or else the usual one."""
    if (chosen := _terms.chosen_test(state, test)) == "F" and state.family.known_dispersion:
        raise Error(f'{state.call} has no denominator degrees of freedom, so no F test. Use test="Chisq".')
    return chosen


def wald_table(hypotheses: dict[str, tuple[Estimates, Matrix]], test: str) -> pd.DataFrame:
    """The test of each term's hypothesis, which has a column for each column of the model matrix."""
    rows = [(len(own), *estimates.wald(own)) for estimates, own in hypotheses.values()]
    df, chisq, scaled, den_df = np.reshape(rows, (-1, 4)).T
    statistics = scaled if test == "F" else chisq
    columns = {"df": df.astype(int)} | ({"den_df": den_df} if test == "F" else {})
    return _terms.by_term(columns | _terms.tested(df, statistics, 1, den_df, test), list(hypotheses))


def term_tests(state: FitState, type: int | None, test: NullDistribution | None) -> pd.DataFrame:
    """``anova`` of one fit whose terms are tested through its covariance."""
    if state.method.test is TermTest.APPROXIMATE:
        return _with_smooths(state, type, test)
    mixed = bool(state.design.random) or estimates_of(state).df_differ
    type, test = type or (3 if mixed else 2), wald_test(state, test)
    name, notes = f"Type {'I' * type}", _terms.aliasing_notes(state) + _terms.separation_notes(state)
    if not mixed:
        title = f"{name} Wald tests"
        notes += origin_notes(state.design) * (type == 3)
    elif test == "F":
        title = f"{name} Analysis of Variance Table with Satterthwaite's method"
    else:
        title = f"Analysis of Deviance Table ({name} Wald chi-square tests)"
    frame = wald_table(_hypotheses(state, type), test)
    return anova_table(frame, [title, "", f"Response: {state.design.response}"], notes, TITLES[test])


def _hypotheses(state: FitState, type: int | None) -> dict[str, tuple[Estimates, Matrix]]:
    estimates, out = estimates_of(state), {}
    for part in parts_of(state):
        terms = part.design.terms
        usable = not np.isinf(estimates.values[part.matrix]).any()
        each = TermHypotheses(estimates, part).of_type(type if usable else None)
        for term, own in zip(terms, each, strict=True):
            own = np.pad(own, ((0, 0), (part.columns.start, 0)))
            # At a limit, only a term that is within no other keeps its test.
            untested = type and not usable and (type == 1 or _terms.containing(term, terms))
            out[part.prefix + term.name] = estimates, own[:0] if untested else own
    return out


def _with_smooths(state: FitState, type: int | None, test: NullDistribution | None) -> pd.DataFrame:
    """The parametric terms, then the smooths. With no type the tests are mgcv's."""
    design, chosen = state.design, _terms.chosen_test(state, None)
    known = "known" if state.family.known_dispersion else "estimated"
    _terms.only_test(test, chosen, f"The dispersion of {state.call} is {known}")
    if type and np.isinf(estimates_of(state).values[: len(design.column_names)]).any():
        remedy = "Compare two fits with fs.anova."
        raise Error(f"Under separation the Wald tests of each type are undefined. {remedy}")
    parametric = wald_table(_hypotheses(state, type), chosen).drop(columns="den_df", errors="ignore")
    parametric.insert(0, "edf", parametric["df"])
    smooths = state.statistics["smooth_tests"].rename(columns={"ref_df": "df"})
    notes = ["The tests of smooth terms are approximate: they take the penalties as known."]
    if type:
        title = f"Type {'I' * type} Wald tests, given the smooths"
        notes += origin_notes(design) * (type == 3)
    else:
        title = "Tests of each term, given all the others"
        if any(depends_on_contrasts(part.design) for part in parts_of(state)):
            notes.append(
                "A term within an interaction is tested at the other factors' reference levels. See type=2."
            )
    notes += _terms.aliasing_notes(state) + _terms.separation_notes(state)
    frame, titles = pd.concat([parametric.astype(float), smooths]), {"df": "Ref.df", "p_value": "p-value"}
    return anova_table(frame, [title, "", f"Response: {design.response}"], notes, titles)


class TermHypotheses:
    """The linear hypothesis behind each type of test of the ordinary terms of one linear predictor.

    A hypothesis has a row for each degree of freedom, and a column for each of the part's coefficients.
    """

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
        fault = f"{listing(names)} cannot be estimated, as happens when a cell is empty"
        raise Error(f"Type 3 tests need every coefficient, and {fault}. Use type=2.")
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
