"""``anova`` of negative binomial fits that each have their own theta. R: ``MASS::anova.negbin``."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from formulasmooth._report.anova_table import anova_table
from formulasmooth._smoothing.submodels import Submodel
from formulasmooth._state.regression import RegressionState
from formulasmooth._tools.inference import terms as _terms


def theta_tests(states: Sequence[RegressionState]) -> pd.DataFrame:
    """A row per model, tested against the one before it. Deviances at different thetas do not compare."""
    scores = [
        Submodel(int(state.edf) + state.family.estimates_theta, -2 * state.statistics.log_likelihood)
        for state in states
    ]
    df, saved = _terms.changes([scores[0], *scores[:-1]], scores)
    tests = _terms.tested(df, saved, 1, math.inf, "Chisq")
    tests["p_value"] = _terms.allowing_for_boundary(states, df, saved, tests["p_value"])
    columns = {
        "theta": [getattr(state.family, "theta", math.inf) for state in states],
        "df_residual": [int(state.df_residual) for state in states],
        "log_likelihood": [state.statistics.log_likelihood for state in states],
        "df": np.append(math.nan, df[1:]),
    }
    heading = [
        "Likelihood ratio tests of Negative Binomial Models",
        "",
        *(f"Model {i}: {state.call.formula}" for i, state in enumerate(states, 1)),
    ]
    titles = {
        "df_residual": "Resid. Df",
        "log_likelihood": "logLik",
        "chisq": "LR stat.",
        "p_value": "Pr(Chi)",
    }
    frame = pd.DataFrame(columns | tests, index=range(1, len(states) + 1))
    return anova_table(
        frame, heading, _terms.separation_notes(*states) + _terms.boundary_notes(states), titles
    )
