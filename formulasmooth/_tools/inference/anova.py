"""Analysis of variance and of deviance, for the terms of one fit or for several nested fits."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import pandas as pd

from formulasmooth._base import Error, NullDistribution, Vector, listing, one_of
from formulasmooth._families import Family
from formulasmooth._numerics import triangle_of
from formulasmooth._report.anova_table import anova_table
from formulasmooth._smoothing import Submodel, ratio
from formulasmooth._state import Feature, FitState, RegressionState, TermTest, estimates_of
from formulasmooth._state.estimates import aliased_columns
from formulasmooth._tools.checks import require_fits, same_rows_and_response
from formulasmooth._tools.inference import nesting, terms as _terms
from formulasmooth._tools.inference.curve_test import NO_TEST, curve_test
from formulasmooth._tools.inference.terms import P_TITLES, States, by_term, columns_of
from formulasmooth._tools.inference.wald_tests import origin_notes, sum_coded, term_tests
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
        if correlated := [state.call for state in states if state.method.correlated]:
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
    correlated = any(state.method.correlated for state in states)
    chosen = _terms.chosen_test(largest, test or ("Chisq" if correlated else None))
    thetas = bool(joint) or correlated or any(state.family.estimates_theta for state in states)
    reason = "Each model has its own dispersion or parts" if joint else OWN_THETA
    reason = "Each model has its own correlation" if correlated else reason
    if thetas:  # deviances at different thetas do not compare
        _terms.only_test(chosen, "Chisq", reason)
    deviances = [-2 * s.statistics.log_likelihood if thetas else s.statistics.deviance for s in states]
    constants = np.array([state.family.extra_parameters for state in states])
    df, saved = (-np.diff(values, prepend=np.nan) for values in (left - constants, deviances))
    # A Poisson fit spends degrees of freedom on following the overdispersion, and theta still adds one.
    freed = np.diff(free, prepend=np.nan)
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
    p_value = _terms.tested(df, saved, 1, np.inf, "Chisq")["p_value"]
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
    frame["theta"] = [getattr(state.family, "theta", np.inf) for state in states]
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
    left, chisq = np.array([state.statistics.df_residual for state in states]), [np.nan]
    for pair in pairwise(range(len(states))):
        small, large = sorted(pair, key=lambda i: -left[i])
        estimates = estimates_of(states[large])
        kept = np.isfinite(estimates.values)
        columns, offset = nesting.embedding(states, small, large)
        # The statistic is the squared Mahalanobis distance from the estimates to the smaller model.
        root = triangle_of(estimates.root[kept].T.copy()).T
        both = np.column_stack([columns, estimates.values[kept] - offset])
        regular = (np.abs(root.diagonal()) > 0).all() and left[small] > left[large]
        chisq.append(triangle_of(np.linalg.solve(root, both))[-1, -1] ** 2 if regular else np.nan)
    df, den_df = -np.diff(left, prepend=np.nan), np.minimum(left, np.roll(left, 1))
    tests = _terms.tested(df, np.array(chisq), 1, den_df, test)
    frame = pd.DataFrame({"df_residual": left, "df": df, **tests}, index=range(1, len(states) + 1))
    heading = _heading("Wald tests", [state.call.formula for state in states])
    return anova_table(frame, heading, (), {"p_value": f"Pr(>{test})"})


def anova(
    *fits: Any, type: Literal[1, 2, 3] | None = None, test: NullDistribution | None = None
) -> pd.DataFrame:
    """Test the terms of one model, or several nested models against one another. R: ``anova``.

    The table prints as R's table does, and ends with ``f`` or ``chisq``, then ``p_value``. Before those:

    ============ ====================================================================
    one ``lm``   ``df``, ``sum_sq``, ``mean_sq``, for each term and for ``Residuals``
    several      ``df_residual``, ``rss``, ``df``, ``sum_sq``, for each model
    ``glm``      ``df``, ``deviance``; ``df_residual``, ``residual_deviance`` (only in type 1)
    one ``gam``  ``edf``, ``df``, for each term given all the others
    one ``lmer`` ``df``, and Satterthwaite's ``den_df``. A ``glmer`` has Wald tests
    ``rq``, etc. ``df``, ``den_df`` for each term; ``df_residual``, ``df`` for each model
    mixed models ``npar``, ``aic``, ``bic``, ``log_likelihood``; ``df`` follows ``chisq``
    ============ ====================================================================

    >>> fit = fs.lm("mpg ~ wt + hp", fs.datasets.load("mtcars"))
    >>> fs.anova(fit)["sum_sq"].round(1).to_dict()
    {'wt': 847.7, 'hp': 83.3, 'Residuals': 195.0}
    >>> print(fs.anova(fit.update(". ~ wt"), fit)["f"].iloc[1].round(2))
    12.38

    Parameters
    ----------
    *fits
        One fit whose terms have separate effects; or several fits of one response on the same rows, in
        either order. Among several, any smoother may take part, and the F test is then approximate. With
        a ``gam`` among linear models or other gams, the degrees of freedom are those of ``mgcv::anova.gam``.
        Mixed models are refitted by maximum likelihood and put in order of size, as in lme4.
        Logistic and ordinal classifiers get likelihood-ratio tests, with the columns of a ``glm``.
        Fits from ``rq`` and ``rlm`` get Wald tests, with the larger model's covariance.
    type : {1, 2, 3}, optional
        For one fit. 1 tests each term after those before it. 2 tests it after all others, except the
        interactions that contain it. 3 tests it after all others, averaged equally over the levels of the
        factors that it interacts with, whatever their contrasts. R: ``car::Anova``, with sum contrasts.
        The default is 1, but 3 for a mixed model, and 2 for ``rq`` and ``rlm``. For a ``gam`` it is mgcv's
        test of each term's coefficients.
    test : {"F", "Chisq"}, optional
        By default chi-square if the family fixes the dispersion, and for types 2 and 3 of any ``glm``;
        otherwise F. An F test of a binomial or Poisson model uses Pearson's estimate of the dispersion.
        Several negative binomial fits with estimated thetas get likelihood-ratio tests, and a Poisson
        fit may be among them.
    """
    states = require_fits("anova", fits)
    if len(fits) > 1:
        if type not in (None, 1):
            remedy = "Leave it out to compare several models."
            raise Error(f"type= chooses how the terms of one model are tested. {remedy}")
        for each in states:
            each.require(Feature.ANALYSIS_OF_VARIANCE)
        same_rows_and_response(states)
        return model_tests(fits, test)
    state = _terms.require_terms("anova", fits[0])
    one_of("type", type, (None, 1, 2, 3))
    if state.method.test is not TermTest.DEVIANCE:
        return term_tests(state, type, test)
    _terms.warn_if_perfect(state)
    type = type or 1
    if state.method.additive_errors:
        return _variance(state, type, _terms.chosen_test(state, test))
    if type == 1:
        return _sequential_deviance(state, _terms.chosen_test(state, test))
    return _partial_deviance(state, type, _terms.chosen_test(state, "Chisq" if test is None else test))


def _variance(state: FitState, type: int, test: NullDistribution) -> pd.DataFrame:
    design, solution = state.design, state.workings.basis.solution
    names = np.array([term.name for term in design.terms], dtype=object)
    if type == 1:
        effects = [solution.effects[np.isin(solution.kept, columns_of([term]))] for term in design.terms]
        df, squares = np.array([len(e) for e in effects]), np.array([np.square(e).sum() for e in effects])
        title, shown = "Analysis of Variance Table", df > 0
    else:
        df, squares = _after_the_others(state, type)
        title, shown = f"Anova Table (Type {'I' * type} tests)", df >= 0
    notes = [f"Terms with only aliased columns are left out: {listing(names[~shown])}."] * (not shown.all())
    notes += ["Each term is tested after the absorbed factors."] * bool(design.absorbed)
    notes += origin_notes(design) * (type == 3)
    tests = _terms.tested(df[shown], squares[shown], *_terms.dispersion(state, test), test)
    df = np.append(df[shown], state.statistics.df_residual).astype(int)
    squares = np.append(squares[shown], state.statistics.deviance)
    columns = {"df": df, "sum_sq": squares, "mean_sq": list(map(ratio, squares, df))}
    columns |= {name: np.append(values, np.nan) for name, values in tests.items()}
    titles = {"sum_sq": "Sum Sq", "f": "F value", "p_value": P_TITLES[test]}
    frame = by_term(columns, [*names[shown], "Residuals"])
    return anova_table(frame, [title, "", f"Response: {design.response}"], notes, titles)


def _after_the_others(state: FitState, type: int) -> tuple[Vector, Vector]:
    """The df and the deviance that each term adds to the others.

    Type 2 leaves out those that contain it. Type 3 has them all, with contrasts that sum to zero.
    """
    terms, every = state.design.terms, range(len(state.design.column_names))
    models = state.workings.submodels(sum_coded(state, aliased_columns(state)) if type == 3 else None)
    alike: dict[tuple[int, ...], list[int]] = {}
    for i, term in enumerate(terms):
        alike.setdefault(tuple(columns_of(_terms.containing(term, terms))) if type == 2 else (), []).append(i)
    df, saved = np.zeros((2, len(terms)))
    for left_out, own in alike.items():
        columns, groups = np.setdiff1d(every, left_out), [columns_of([terms[i]]) for i in own]
        whole = models.score(columns)
        df[own], saved[own] = _terms.changes(models.dropping(columns, groups), [whole])
    return df, saved


def _partial_deviance(state: FitState, type: int, test: NullDistribution) -> pd.DataFrame:
    design, (df, deviance) = state.design, _after_the_others(state, type)
    scale = _terms.dispersion(state, test)
    columns = {"df": df.astype(int), "deviance": deviance, **_terms.tested(df, deviance, *scale, test)}
    heading = [f"Analysis of Deviance Table (Type {'I' * type} tests)", "", f"Response: {design.response}"]
    p_title = P_TITLES[test] if state.predictor.labels else f"Pr(>{test})"
    titles = {"chisq": "LR Chisq", "f": "F value", "p_value": p_title}
    frame = by_term(columns, [term.name for term in design.terms])
    notes = _terms.separation_notes(state) + _terms.dispersion_notes(state, test)
    return anova_table(frame, heading, notes + origin_notes(design) * (type == 3), titles)


def _sequential_deviance(state: FitState, test: NullDistribution) -> pd.DataFrame:
    design = state.design
    stages = [columns_of(design.terms[: i + 1], design.intercept) for i in range(len(design.terms))]
    models, first = state.workings.submodels(None), "(Absorbed)" if design.absorbed else "NULL"
    if design.absorbed or state.predictor.labels or design.is_timed:
        null = models.score(columns_of([], design.intercept))
    else:
        null = Submodel(int(design.intercept), state.statistics.null_deviance)
    frame = successive([null, *models.scores(stages)], state, test)
    frame = frame[list(dict.fromkeys(["df", "deviance", *frame.columns]))]
    frame.index = pd.Index([first, *(term.name for term in design.terms)], name="term")
    heading = ["Analysis of Deviance Table", "", f"Response: {design.response}", ""]
    heading.append("Terms added sequentially (first to last)")
    if isinstance(family := state.family, Family):
        heading[2:2] = f"Model: {family.title}, link: {family.link.name}", ""
        heading += "", ""
    titles = {"df_residual": "Resid. Df", "p_value": P_TITLES[test]}
    notes = _terms.separation_notes(state) + _terms.dispersion_notes(state, test)
    return anova_table(frame, heading, notes, titles)
