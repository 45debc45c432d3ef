"""Wald tests of a fit's terms. R: ``lmerTest::anova``, ``mgcv::anova.gam`` and ``car::Anova``."""

import math

import numpy as np
import pandas as pd

from formulasmooth._base import Error, Matrix, NullDistribution
from formulasmooth._report.anova_table import anova_table
from formulasmooth._smoothing import wald
from formulasmooth._state import Estimates, FitState, TermTest, estimates_of, parts_of
from formulasmooth._tools.inference import terms as _terms
from formulasmooth._tools.inference.term_hypotheses import TermHypotheses, depends_on_contrasts, origin_notes

TITLES = {"F": {"df": "NumDF", "den_df": "DenDF", "f": "F value"}, "Chisq": {"p_value": "Pr(>Chisq)"}}


def wald_test(state: FitState, test: NullDistribution | None) -> NullDistribution:
    """The test that the user chose, or else the usual one."""
    if (chosen := _terms.chosen_test(state, test)) == "F" and state.family.known_dispersion:
        raise Error(f'{state.call} has no denominator degrees of freedom, so no F test. Use test="Chisq".')
    return chosen


def wald_table(hypotheses: dict[str, tuple[Estimates, Matrix]], test: str) -> pd.DataFrame:
    """The test of each term's hypothesis, which has a column for each column of the model matrix."""
    rows = []
    for estimates, own in hypotheses.values():
        used = np.flatnonzero(own.any(axis=0))
        if len(own) and not np.isinf(estimates.values[used]).any():
            chisq = wald(own[:, used] @ estimates.values[used], own[:, used] @ estimates.root[used])
            rows.append((len(own), chisq, estimates.hypothesis_df(own)))
        else:
            rows.append((len(own), math.nan, math.nan))
    df, statistics, den_df = np.reshape(rows, (-1, 3)).T
    columns = {"df": df.astype(int)} | ({"den_df": den_df} if test == "F" else {})
    return _terms.by_term(columns | _terms.tested(df, statistics, 1, den_df, test), list(hypotheses))


def term_tests(state: FitState, type: int | None, test: NullDistribution | None) -> pd.DataFrame:
    """``anova`` of one fit whose terms are tested through its covariance."""
    if state.method.test is TermTest.APPROXIMATE:
        return _with_smooths(state, type, test)
    type, test = type or (3 if state.design.random else 2), wald_test(state, test)
    name, notes = f"Type {'I' * type}", _terms.aliasing_notes(state) + _terms.separation_notes(state)
    if not state.design.random:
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
        raise Error(
            "Under separation the Wald tests of each type are undefined. Compare two fits with fs.anova."
        )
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
