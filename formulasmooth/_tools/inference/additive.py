"""``anova`` of additive models. R: ``mgcv::anova.gam``."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from formulasmooth._base.choices import NullDistribution
from formulasmooth._base.errors import Error, one_of
from formulasmooth._report.anova_table import anova_table
from formulasmooth._smoothing.covariance import wald
from formulasmooth._state.estimates import estimates_of
from formulasmooth._state.regression import RegressionState
from formulasmooth._tools.inference import terms as _terms
from formulasmooth._tools.inference.curve_test import NO_TEST, require_comparable
from formulasmooth._tools.inference.nesting import require_one_family
from formulasmooth._tools.inference.sum_coding import depends_on_contrasts, origin_notes
from formulasmooth._tools.inference.term_hypotheses import alone, term_hypotheses

# A curve that is penalised to a line differs from it by a small fraction of a degree of freedom. On so few,
# the F distribution gives a small p-value to any gain at all.
LEAST_DF = 0.1


def term_tests(state: RegressionState, type: int | None, test: NullDistribution | None) -> pd.DataFrame:
    """Wald tests of the parametric terms, then the tests of the smooths. With no type they are mgcv's."""
    assert state.coefficients
    one_of("test", test, (None, chosen := _terms.chosen_test(state, None)))
    design, count = state.design, len(state.design.column_names)
    estimates, root = state.coefficients.estimates[:count], estimates_of(state).root[:count]
    if type and np.isinf(estimates).any():
        raise Error(
            "Under separation the Wald tests of each type are undefined. Compare two fits with fs.anova."
        )
    hypotheses = term_hypotheses(state, type) if type else [alone(state, term) for term in design.terms]
    df, chisq = np.array([len(own) for own in hypotheses], dtype=float), []
    for own in hypotheses:
        used = own.any(axis=0)
        chisq.append(
            wald(own[:, used] @ estimates[used], own[:, used] @ root[used]) if len(own) else math.nan
        )
    columns = {"edf": df, "df": df, **_terms.tested(df, np.array(chisq), 1, state.df_residual, chosen)}
    parametric = pd.DataFrame(columns, pd.Index([term.name for term in design.terms], name="term"))
    frame = pd.concat([parametric, state.statistics["smooth_tests"].rename(columns={"ref_df": "df"})])
    title = (
        f"Type {'I' * type} Wald tests, given the smooths"
        if type
        else "Tests of each term, given all the others"
    )
    heading = [title, "", f"Response: {design.response}"]
    notes = ["The tests of smooth terms are approximate: they take the penalties as known."]
    notes += origin_notes(design) * (type == 3)
    if not type and depends_on_contrasts(design):
        notes.append(
            "A term within an interaction is tested at the other factors' reference levels. See type=2."
        )
    return anova_table(
        frame, heading, notes + _terms.separation_notes(state), {"df": "Ref.df", "p_value": "p-value"}
    )


def model_tests(states: Sequence[RegressionState], test: NullDistribution | None) -> pd.DataFrame:
    """A row per gam, lm or glm, tested against the one before it on df that allow for the smoothing."""
    require_one_family(states)
    require_comparable(states)
    left = np.array([state.n - state.statistics.comparison_df for state in states])
    own_theta = np.array([state.family.estimates_theta for state in states])
    largest = states[int((left - own_theta).argmin())]
    chosen, thetas = _terms.chosen_test(largest, test), bool(own_theta.any())
    if thetas:  # deviances at different thetas do not compare
        one_of("test", chosen, ("Chisq",))
    deviances = [-2 * state.statistics.log_likelihood if thetas else state.deviance for state in states]
    df, saved = (-np.diff(values, prepend=math.nan) for values in (left, deviances))
    # A Poisson fit spends degrees of freedom on following the overdispersion, and theta still adds one.
    freed = np.diff(own_theta.astype(float), prepend=math.nan)
    df = np.where(np.abs(freed) == 1, freed * (1 + np.maximum(freed * df, 0)), df)
    counted = np.where((np.abs(df) < LEAST_DF) | (df * saved < 0), 0, df)
    tests = _terms.tested(counted, saved, _terms.dispersion(largest, chosen)[0], left.min(), chosen)
    tests["p_value"] = _terms.allowing_for_boundary(states, df, saved, tests["p_value"])
    tests.pop("chisq", None)  # it is the deviance, or that over the dispersion
    squares = largest.family.is_linear
    total, change = ("rss", "sum_sq") if squares else ("residual_deviance", "deviance")
    columns = {"df_residual": left, total: deviances, "df": df, change: saved, **tests}
    heading = [f"Analysis of {'Variance' if squares else 'Deviance'} Table", ""]
    heading += [f"Model {i}: {state.call}" for i, state in enumerate(states, 1)]
    notes = [NO_TEST] * bool(np.isnan(tests["p_value"][1:]).any())
    notes += [
        "Each model has its own theta, so minus twice its log-likelihood stands for its deviance."
    ] * thetas
    notes += (
        _terms.boundary_notes(states)
        + _terms.separation_notes(*states)
        + _terms.dispersion_notes(largest, chosen)
    )
    notes.append("The degrees of freedom allow for smoothing, and the p-values are approximate.")
    titles = {"df_residual": "Res.Df" if squares else "Resid. Df", "p_value": _terms.P_TITLES[chosen]}
    return anova_table(pd.DataFrame(columns, pd.RangeIndex(1, len(states) + 1)), heading, notes, titles)
