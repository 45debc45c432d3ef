"""Analysis of variance and of deviance."""

import math
from typing import Any, Literal

import numpy as np
import pandas as pd

from formulasmooth._base import Error, NullDistribution, Vector, listing, one_of
from formulasmooth._families import Family
from formulasmooth._report.anova_table import anova_table
from formulasmooth._smoothing import Submodel, ratio
from formulasmooth._state import Feature, FitState, TermTest, aliased_columns
from formulasmooth._tools.checks import require_fits, same_rows_and_response
from formulasmooth._tools.inference import terms as _terms
from formulasmooth._tools.inference.model_tests import model_tests, successive
from formulasmooth._tools.inference.terms import P_TITLES, by_term, columns_of
from formulasmooth._tools.inference.wald_tests import origin_notes, sum_coded, term_tests


def anova(
    *fits: Any, type: Literal[1, 2, 3] | None = None, test: NullDistribution | None = None
) -> pd.DataFrame:
    """Test the terms of one model, or several nested models against one another. R: ``anova``.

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

    Returns
    -------
    DataFrame
        It prints as R's table does, and ends with ``f`` or ``chisq``, then ``p_value``. Before those:

        ============ ====================================================================
        one ``lm``   ``df``, ``sum_sq``, ``mean_sq``, for each term and for ``Residuals``
        several      ``df_residual``, ``rss``, ``df``, ``sum_sq``, for each model
        ``glm``      ``df``, ``deviance``; ``df_residual``, ``residual_deviance`` (only in type 1)
        one ``gam``  ``edf``, ``df``, for each term given all the others
        one ``lmer`` ``df``, and Satterthwaite's ``den_df``. A ``glmer`` has Wald tests
        ``rq``, etc. ``df``, ``den_df`` for each term; ``df_residual``, ``df`` for each model
        mixed models ``npar``, ``aic``, ``bic``, ``log_likelihood``; ``df`` follows ``chisq``
        ============ ====================================================================

    Examples
    --------
    >>> fit = fs.lm("mpg ~ wt + hp", fs.datasets.load("mtcars"))
    >>> fs.anova(fit)["sum_sq"].round(1).to_dict()
    {'wt': 847.7, 'hp': 83.3, 'Residuals': 195.0}
    >>> print(fs.anova(fit.update(". ~ wt"), fit)["f"].iloc[1].round(2))
    12.38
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
    columns |= {name: np.append(values, math.nan) for name, values in tests.items()}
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
