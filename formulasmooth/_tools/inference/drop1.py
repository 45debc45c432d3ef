"""Single term deletions."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._base.arrays import Vector
from formulasmooth._base.choices import InformationCriterion, NullDistribution
from formulasmooth._base.errors import Error, listing, refuse_unused
from formulasmooth._base.threads import progress
from formulasmooth._formula import Design, update_formula
from formulasmooth._formula.language.formula import Formula, parse
from formulasmooth._formula.update import as_change
from formulasmooth._report.anova_table import anova_table
from formulasmooth._results.fit import Fit
from formulasmooth._smoothing.criteria import ratio
from formulasmooth._state.method import TermTest
from formulasmooth._state.regression import RegressionState
from formulasmooth._tools.inference import terms as _terms
from formulasmooth._tools.inference.model_tests import approximate_tests, likelihood_ratios
from formulasmooth._tools.inference.refits import Refits
from formulasmooth._tools.inference.scope import Effect, effects_of
from formulasmooth._tools.inference.term_hypotheses import alone
from formulasmooth._tools.inference.wald_tests import TITLES, wald_table, wald_test


def drop1(
    fit: Fit,
    terms: str | Sequence[str] | None = None,
    *,
    criterion: InformationCriterion | float = "aic",
    test: NullDistribution | None = None,
) -> pd.DataFrame:
    """Leave out each term in turn, on the fit's own rows. R: ``drop1``.

    Parameters
    ----------
    fit : a fit whose terms have separate effects
        An ``lmer`` gets Satterthwaite's F tests, as in lmerTest, with ``df``, ``den_df`` and no ``<none>``.
        A ``glmer``, or an ``lmer`` with ``test="Chisq"``, is refitted by maximum likelihood for each term.
        So is a ``gam``, by its own criterion: a smooth is a term, and the test is ``anova``'s of two gams.
        Fits from ``rq`` and ``rlm`` get Wald tests, with the columns of an ``lmer``.
    terms : str or list of str, optional
        The terms to try, by name or as a formula such as ``"~ x + g"`` or ``"~ ."``.
        By default, those that no interaction contains.
    criterion : {"aic", "bic"} or float
        The cost of a coefficient in the ``aic`` column: 2, ``log(nobs)`` or this number. R: ``k``.
    test : {"F", "Chisq"}, optional
        By default the likelihood-ratio chi-square if the family fixes the dispersion, and F otherwise.
        An F test of a binomial or Poisson model uses Pearson's estimate of the dispersion.

    Returns
    -------
    DataFrame
        The row ``<none>``, then a row per term. For an ``lm``: ``df``, ``sum_sq``, ``rss``, ``aic``, ``f``,
        ``p_value``. For a ``glm`` or a classifier: ``df``, ``deviance``, ``aic``, ``chisq`` or ``f``,
        ``p_value``.
        ``aic`` is R's ``extractAIC``, which for an ``lm`` differs from ``fit.aic`` by a constant.
        As in R, the quasi and Tweedie families have no such column.

    Examples
    --------
    >>> fs.drop1(fs.lm("mpg ~ wt + hp", fs.datasets.load("mtcars")))["aic"].round(1).to_dict()
    {'<none>': 63.8, 'wt': 88.4, 'hp': 73.2}
    """
    state = _terms.require_terms("drop1", fit)
    design, cost = state.design, _terms.cost(criterion, state)
    effects = _terms.outermost(effects_of(design)) if terms is None else _named(design, terms)
    if takes_wald(state, _terms.chosen_test(state, test)):
        return by_wald(state, "deletions", [(state, term) for term in effects], criterion, test)
    if state.method.test is not TermTest.DEVIANCE:
        return by_refits(Refits(fit, None), "deletions", effects, criterion, test)
    known = {term.variables: term for term in design.terms}
    tried, test = [known[term.variables] for term in effects], _terms.chosen_test(state, test)
    _terms.warn_if_perfect(state)
    models, everything = state.workings.submodels(None), np.arange(len(design.column_names))
    smaller = models.dropping(everything, [_terms.columns_of([term]) for term in tried])
    df, lost = _terms.changes([(own := models.score(everything)), *smaller], [own])
    ranks, misfits = own.rank - df, models.misfits(everything, smaller)
    if test == "F" and state.family.known_dispersion:
        tests = _terms.tested(df, lost, *_terms.dispersion(state, test), test)
    elif test == "F":
        # Here R estimates a gamma model's dispersion from its deviance, not from Pearson's statistic.
        tests = _terms.tested(df, lost, ratio(own.deviance, state.df_residual), state.df_residual, test)
    else:
        tests = chi_square_tests(state, df, lost, misfits)
    sizes = deviance_columns(state, df, lost, own.deviance + lost) | {"aic": misfits + cost * ranks}
    notes = _terms.dispersion_notes(state, test)
    return single_term_table(state, "deletions", effects, sizes | tests, criterion, notes)


def takes_wald(state: RegressionState, test: str | None) -> bool:
    """Whether single terms are tested by the covariance, as they are in a mixed model's F test."""
    return state.method.test is TermTest.WALD or (
        state.method.test is TermTest.LIKELIHOOD_RATIO and test == "F"
    )


def by_wald(
    state: RegressionState,
    kind: str,
    tried: Iterable[tuple[RegressionState, Effect]],
    criterion: str | float,
    test: NullDistribution | None,
) -> pd.DataFrame:
    """The test that each term's coefficients are zero in the fit that it comes with."""
    test, mixed = wald_test(state, test), bool(state.design.random)
    remedy = 'Add test="Chisq", which refits.' if mixed else "Leave it out."
    method = "Satterthwaite's method" if mixed else "Wald tests"
    refuse_unused(f"with {method}", remedy, criterion=_terms.cost(criterion, state) != 2)
    rows = []
    for larger, effect in tried:
        [term] = (term for term in larger.design.terms if term.variables == effect.variables)
        rows.append(wald_table(larger, {effect.name: alone(larger, term)}, test))
    heading = [f"Single term {kind} using {method}", "", "Model:", state.call.formula]
    return anova_table(pd.concat(rows or [wald_table(state, {}, test)]), heading, (), TITLES[test])


def by_refits(
    scope: Refits, kind: str, tried: Sequence[Effect], criterion: str | float, test: NullDistribution | None
) -> pd.DataFrame:
    """The test that ``anova`` makes of the fit and of its refit with or without each term."""
    own, adding = scope.state_with(scope.start), kind == "additions"
    cost, smoothed = _terms.cost(criterion, own), own.method.test is TermTest.APPROXIMATE
    rows, notes = [], []
    for term in progress([None, *tried], len(tried) + 1, "Refitting"):
        other = own
        if term:
            other = scope.state_with(
                [*scope.start, term] if adding else [t for t in scope.start if t != term]
            )
        pair = [own, other] if adding else [other, own]
        frame, remarks = approximate_tests(pair, test) if smoothed else (likelihood_ratios(pair), [])
        row = frame.iloc[1].to_dict() | {"aic": other.statistics.information(cost)}
        if smoothed:
            total = frame.iloc[int(adding), 1]
            row |= deviance_columns(own, row["df"], frame.iloc[1, 3], total)
        if not row["df"] > 0:  # the other smooths may bend more without the term
            row |= {name: math.nan for name in ("f", "chisq", "p_value") if name in row}
        rows.append(row)
        notes += remarks if term else []
    sizes = deviance_columns(own, *[np.empty(0)] * 3) if smoothed else ["df"]
    names = [name for name in (*sizes, "aic", "f", "chisq", "p_value") if name in rows[0]]
    columns = {name: np.array([row[name] for row in rows]) for name in names}
    return single_term_table(scope.fit._state, kind, tried, columns, criterion, notes)


def deviance_columns(state: RegressionState, df: Any, change: Any, deviance: Any) -> dict[str, Any]:
    """The columns that come before the criterion."""
    return {"df": df} | (
        {"sum_sq": change, "rss": deviance} if state.method.additive_errors else {"deviance": deviance}
    )


def chi_square_tests(
    state: RegressionState, df: Vector, change: Vector, misfits: Vector
) -> dict[str, Vector]:
    """The chi-square test of each model against the first, from which its deviance differs by ``change``."""
    with np.errstate(invalid="ignore"):  # a perfect fit is infinitely likely
        by_deviance = state.family.known_dispersion or not state.family.has_likelihood
        chisq = change / state.statistics.scale**2 if by_deviance else misfits - misfits[0]
        return _terms.tested(df, chisq, 1, math.inf, "Chisq")


def single_term_table(
    state: RegressionState,
    kind: str,
    tried: Sequence[Effect],
    columns: dict[str, Vector],
    criterion: str | float,
    notes: list[str],
) -> pd.DataFrame:
    """The table of ``drop1`` or ``add1``. Each column begins with the fit's own number."""
    frame = _terms.by_term(columns, ["<none>", *(term.name for term in tried)])
    frame.loc["<none>", frame.columns.intersection(["df", "sum_sq"])] = math.nan
    if not state.family.has_likelihood:
        refuse_unused(
            f"on the {state.family.name} family, which has no AIC",
            "Leave it out.",
            criterion=criterion != "aic",
        )
        del frame["aic"]
    titles = {
        "aic": "BIC" if criterion == "bic" else "AIC",
        "f": "F value",
        "chisq": "LRT" if state.family.known_dispersion or state.design.random else "scaled dev.",
        "p_value": _terms.P_TITLES["F" if "f" in columns else "Chisq"],
    }
    heading = [f"Single term {kind}", "", "Model:", state.call.formula]
    return anova_table(frame, heading, list(dict.fromkeys(_terms.separation_notes(state) + notes)), titles)


def _named(design: Design, names: str | Sequence[str]) -> list[Effect]:
    """The terms with these names, whatever their spacing and the order within an interaction."""
    effects, calls = effects_of(design), [frozenset([call.whole.node.key]) for call in design.parsed.smooths]
    known = dict(zip(_keys(design.parsed) + calls, effects, strict=True))
    labels = {term.name: term.smooth for term in effects if term.smooth}  # "s(x)" stands for "s(x, k=5)"
    found = []
    for name in list(names) if pd.api.types.is_list_like(names) else [names]:
        keys = []
        if isinstance(name, str):
            written = update_formula(design, as_change(labels.get(name, name)))
            keys = _keys(parse(written, design.data_columns))
        if not keys or not known.keys() >= set(keys):
            own = listing([term.name for term in effects], 12)
            raise Error(f"The model has no term {name!r}. Its terms are {own}.")
        found += keys
    return [known[key] for key in dict.fromkeys(found)]


def _keys(parsed: Formula) -> list[frozenset[str]]:
    keys = {part.name: part.node.key for part in parsed.variables}
    return [frozenset(keys[name] for name in term) for term in parsed.terms]
