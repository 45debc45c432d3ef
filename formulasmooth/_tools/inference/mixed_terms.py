"""Wald tests of a mixed model's fixed terms. R: ``lmerTest::anova``, and ``car::Anova`` for ``glmer``."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from formulasmooth._base.arrays import Matrix
from formulasmooth._base.errors import Error, one_of
from formulasmooth._formula import Term
from formulasmooth._report.anova_table import anova_table
from formulasmooth._smoothing.covariance import wald
from formulasmooth._state.estimates import estimates_of
from formulasmooth._state.regression import RegressionState
from formulasmooth._tools.inference.term_hypotheses import term_hypotheses
from formulasmooth._tools.inference.terms import tested

TITLES = {"df": "NumDF", "den_df": "DenDF", "f": "F value"}


def takes_f(state: RegressionState, test: str | None) -> bool:
    """Whether the test is Satterthwaite's F, which is the default for a linear model."""
    if one_of("test", test, (None, "F", "Chisq")) == "F" and not state.method.additive_errors:
        raise Error('A glmer has no denominator degrees of freedom, so no F test. Use test="Chisq".')
    return state.method.additive_errors and test != "Chisq"


def fixed_term_tests(state: RegressionState, type: int, test: str | None) -> pd.DataFrame:
    """A row for each fixed term."""
    terms = state.design.terms
    frame = wald_table(state, terms, term_hypotheses(state, type), takes_f(state, test))
    name = f"Type {'I' * type}"
    if "f" in frame:
        title = f"{name} Analysis of Variance Table with Satterthwaite's method"
    else:
        title = f"Analysis of Deviance Table ({name} Wald chi-square tests)"
    titles = TITLES if "f" in frame else {"p_value": "Pr(>Chisq)"}
    return anova_table(frame, [title, "", f"Response: {state.design.response}"], (), titles)


def wald_table(
    state: RegressionState, terms: Sequence[Term], hypotheses: Sequence[Matrix], f: bool
) -> pd.DataFrame:
    """The test of each term's hypothesis, which has a column for each coefficient."""
    assert state.coefficients
    estimates, root = np.nan_to_num(state.coefficients.estimates), np.nan_to_num(estimates_of(state).root)
    df = np.array([len(own) for own in hypotheses], dtype=int)
    chisq = np.array([wald(own @ estimates, own @ root) if len(own) else math.nan for own in hypotheses])
    columns = {"df": df}
    if f:
        columns["den_df"] = np.array(
            [estimates_of(state).hypothesis_df(h) if len(h) else math.nan for h in hypotheses]
        )
    tests = tested(df.astype(float), chisq, 1, columns.get("den_df"), "F" if f else "Chisq")  # type: ignore[arg-type]
    return pd.DataFrame(columns | tests, index=pd.Index([term.name for term in terms], name="term"))
