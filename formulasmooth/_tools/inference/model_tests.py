"""``anova`` of several nested fits: a row for each, tested against the one before it."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._base import Error, NullDistribution, Vector
from formulasmooth._numerics import triangle_of
from formulasmooth._report.anova_table import anova_table
from formulasmooth._smoothing import Submodel
from formulasmooth._state import FitState, TermTest, estimates_of
from formulasmooth._state.regression import RegressionState
from formulasmooth._tools.inference import nesting, terms as _terms
from formulasmooth._tools.inference.curve_test import NO_TEST, curve_test
from formulasmooth._tools.inference.terms import States
from formulasmooth._tools.refit import on_one_footing

# A curve that is penalised to a line differs from it by a small fraction of a degree of freedom. On so few,
# the F distribution gives a small p-value to any gain at all.
LEAST_DF = 0.1
OWN_THETA = "Each model has its own theta"


def model_tests(fits: Sequence[Any], test: NullDistribution | None) -> pd.DataFrame:
    """The table of the test that all these fits allow."""
    states, refits = [fit._state for fit in fits], list[str]()
    if states[0].predictor.labels and any(state.method.test is TermTest.APPROXIMATE for state in states):
        fits, refits = on_one_footing(fits)
        states = [fit._state for fit in fits]
    kinds = {state.method.test for state in states}
    if TermTest.WALD in kinds or states[0].predictor.labels:
        nesting.require_one_estimator(states)
    if TermTest.WALD in kinds:
        return _wald_tests(states, _terms.chosen_test(states[0], test))
    mixed = any(state.design.random for state in states if state.method.test is TermTest.LIKELIHOOD_RATIO)
    if TermTest.LIKELIHOOD_RATIO in kinds and (mixed or None in kinds or TermTest.APPROXIMATE not in kinds):
        return _mixed_tests(fits, test)
    if None in kinds:
        if correlated := [state.call for state in states if state.design.parsed.series]:
            remedy = "Compare it with a gam."
            raise Error(f"{correlated[0]} has correlated errors, and a smoother does not. {remedy}")
        _terms.only_test(test, "F", "The variance about a smoother is estimated from its residuals")
        return curve_test(states)
    if TermTest.APPROXIMATE in kinds:
        nesting.require_one_family(states)
        nesting.require_comparable(states)
        frame, notes = approximate_tests(states, test)
        frame = frame.drop(columns="chisq", errors="ignore")
        return _deviance_table(frame, [state.call for state in states], refits + notes)
    largest = max(states, key=lambda state: (state.edf, state.family.estimates_theta))
    _terms.warn_if_perfect(largest)
    nesting.require_nested(states)
    if largest.family.estimates_theta:
        _terms.only_test(test, "Chisq", OWN_THETA)
        return _theta_tests(states)
    test = _terms.chosen_test(largest, test)
    ranks = [round(_terms.observations(state) - state.statistics.df_residual) for state in states]
    scores = [Submodel(rank, state.statistics.deviance) for rank, state in zip(ranks, states, strict=True)]
    frame = successive(scores, largest, test)
    notes = _terms.separation_notes(*states) + _terms.dispersion_notes(largest, test)
    return _deviance_table(frame, [state.call.formula for state in states], notes)


def _heading(title: str, models: Sequence[Any]) -> list[str]:
    return [title, "", *(f"Model {i}: {model}" for i, model in enumerate(models, 1))]


def _deviance_table(frame: pd.DataFrame, models: Sequence[Any], notes: list[str]) -> pd.DataFrame:
    kind, left = ("Variance", "Res.Df") if "rss" in frame else ("Deviance", "Resid. Df")
    titles = {"df_residual": left, "p_value": _terms.P_TITLES["F" if "f" in frame else "Chisq"]}
    return anova_table(frame, _heading(f"Analysis of {kind} Table", models), notes, titles)


def _deviance_frame(largest: FitState, sizes: Sequence[Any], tests: dict[str, Vector]) -> pd.DataFrame:
    """``sizes`` are the residual df and deviance of each model, and then their changes."""
    total, change = ("rss", "sum_sq") if largest.method.additive_errors else ("residual_deviance", "deviance")
    columns = dict(zip(("df_residual", total, "df", change), sizes, strict=True)) | tests
    return pd.DataFrame(columns, index=range(1, len(sizes[0]) + 1))


def successive(scores: Sequence[Submodel], largest: FitState, test: NullDistribution) -> pd.DataFrame:
    """Tests of the changes in deviance, with the largest model's dispersion."""
    df, saved = _terms.changes([_terms.NO_MODEL, *scores[:-1]], scores)
    tests = _terms.tested(df, saved, *_terms.dispersion(largest, test), test)
    tests.pop("chisq", None)  # it is the deviance, or that over the dispersion
    left = [_terms.observations(largest) - score.rank for score in scores]
    return _deviance_frame(largest, (left, [score.deviance for score in scores], df, saved), tests)


def approximate_tests(states: States, test: NullDistribution | None) -> tuple[pd.DataFrame, list[str]]:
    """Those tests on df that allow for smoothing, and the notes on them. R: ``mgcv::anova.gam``."""
    left = np.array([state.n - state.statistics.comparison_df for state in states])
    free = np.array([_terms.freedom(state) for state in states])
    joint = [state for state in states if state.family.is_joint]
    largest = joint[0] if joint else states[int((left - free).argmin())]
    correlated = any(state.design.parsed.series for state in states)
    chosen = _terms.chosen_test(largest, test or ("Chisq" if correlated else None))
    thetas = bool(joint) or correlated or any(state.family.estimates_theta for state in states)
    reason = "Each model has its own dispersion or parts" if joint else OWN_THETA
    reason = "Each model has its own correlation" if correlated else reason
    if thetas:  # deviances at different thetas do not compare
        _terms.only_test(chosen, "Chisq", reason)
    deviances = [-2 * s.statistics.log_likelihood if thetas else s.statistics.deviance for s in states]
    constants = np.array([state.family.extra_parameters for state in states])
    df, saved = (-np.diff(values, prepend=math.nan) for values in (left - constants, deviances))
    # A Poisson fit spends degrees of freedom on following the overdispersion, and theta still adds one.
    freed = np.diff(free, prepend=math.nan)
    df = np.where(freed == 0, df, np.sign(freed) * np.maximum(np.sign(freed) * df, np.abs(freed)))
    counted = np.where((np.abs(df) < LEAST_DF) | (df * saved < 0), 0, df)
    scale = 1 if correlated else _terms.dispersion(largest, chosen)[0]
    tests = _terms.tested(counted, saved, scale, left.min(), chosen)
    tests["p_value"], edges = _terms.allowing_for_boundary(states, df, saved, tests["p_value"])
    notes = [NO_TEST] if np.isnan(tests["p_value"][1:]).any() else []
    if thetas:
        notes.append(f"{reason}, so minus twice its log-likelihood stands for its deviance.")
    notes += edges + _terms.separation_notes(*states)
    notes += [] if thetas else _terms.dispersion_notes(largest, chosen)
    notes.append("The degrees of freedom allow for smoothing, and the p-values are approximate.")
    return _deviance_frame(largest, (left - constants * bool(joint), deviances, df, saved), tests), notes


def likelihood_ratios(states: States) -> tuple[pd.DataFrame, list[str]]:
    """Likelihood-ratio tests of fits on one footing, with each one's parameters and criteria, and notes."""
    statistics = [state.statistics for state in states]
    scores = [Submodel(round(own.parameters), -2 * own.log_likelihood) for own in statistics]
    df, saved = _terms.changes([_terms.NO_MODEL, *scores[:-1]], scores)
    p_value = _terms.tested(df, saved, 1, math.inf, "Chisq")["p_value"]
    p_value, notes = _terms.allowing_for_boundary(states, df, saved, p_value)
    columns: dict[str, Any] = {"npar": [score.rank for score in scores]}
    for name in "aic", "bic":
        columns[name] = [state.statistics.information(_terms.cost(name, state)) for state in states]
    columns["log_likelihood"] = [own.log_likelihood for own in statistics]
    tests = {"chisq": np.abs(saved), "df": df, "p_value": p_value}
    return pd.DataFrame(columns | tests, index=range(1, len(states) + 1)), notes


def _theta_tests(states: States) -> pd.DataFrame:
    """Deviances at different thetas do not compare, but likelihoods do. R: ``MASS::anova.negbin``."""
    frame, notes = likelihood_ratios(states)
    frame["theta"] = [getattr(state.family, "theta", math.inf) for state in states]
    frame["df_residual"] = [int(state.statistics.df_residual) for state in states]
    frame = frame[["theta", "df_residual", "log_likelihood", "df", "chisq", "p_value"]]
    heading = _heading("Likelihood ratio tests of Negative Binomial Models", [s.call.formula for s in states])
    titles = {"df_residual": "Resid. Df", "log_likelihood": "logLik", "chisq": "LR stat."}
    notes = _terms.separation_notes(*states) + notes
    return anova_table(frame, heading, notes, titles | {"p_value": "Pr(Chi)"})


def _mixed_tests(fits: Sequence[Any], test: NullDistribution | None) -> pd.DataFrame:
    """The models in order of size, as lme4's ``anova`` has them."""
    _terms.only_test(test, "Chisq", "These models are compared by their likelihoods")
    given = [fit._state for fit in fits]
    order = sorted(range(len(fits)), key=lambda i: (given[i].statistics.parameters, _terms.freedom(given[i])))
    nesting.require_nested_groups(given, order)
    refits, notes = on_one_footing([fits[i] for i in order])
    states = [fit._state for fit in refits]
    frame, edges = likelihood_ratios(states)
    notes += edges + _terms.separation_notes(*states)
    if len({sum(len(term.column_names) for term in state.design.random) for state in states}) > 1:
        notes.append("A variance of zero is at the edge of its range, so its p-value is conservative.")
    joint = any(_terms.model_text(state) != state.call.formula for state in given)
    heading = ["Likelihood ratio tests", ""]
    heading += [f"Model {i + 1}: {given[i].call if joint else fits[i].formula}" for i in order]
    titles = {"bic": "BIC", "log_likelihood": "logLik", "p_value": "Pr(>Chisq)"}
    return anova_table(frame.set_axis(np.add(order, 1)), heading, notes, titles)


def _wald_tests(states: Sequence[RegressionState], test: NullDistribution) -> pd.DataFrame:
    """Each test has the covariance of the larger of its two fits. R: ``quantreg::anova.rq``."""
    left, chisq = np.array([state.statistics.df_residual for state in states]), [math.nan]
    for pair in pairwise(range(len(states))):
        small, large = sorted(pair, key=lambda i: -left[i])
        estimates = estimates_of(states[large])
        kept = np.isfinite(estimates.values)
        columns, offset = nesting.embedding(states, small, large)
        # The statistic is the squared Mahalanobis distance from the estimates to the smaller model.
        root = triangle_of(estimates.root[kept].T.copy()).T
        both = np.column_stack([columns, estimates.values[kept] - offset])
        regular = (np.abs(root.diagonal()) > 0).all() and left[small] > left[large]
        chisq.append(triangle_of(np.linalg.solve(root, both))[-1, -1] ** 2 if regular else math.nan)
    df, den_df = -np.diff(left, prepend=math.nan), np.minimum(left, np.roll(left, 1))
    tests = _terms.tested(df, np.array(chisq), 1, den_df, test)
    frame = pd.DataFrame({"df_residual": left, "df": df, **tests}, index=range(1, len(states) + 1))
    heading = _heading("Wald tests", [state.call.formula for state in states])
    return anova_table(frame, heading, (), {"p_value": f"Pr(>{test})"})
