"""Single term deletions."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from formulasmooth._base.arrays import Vector
from formulasmooth._base.choices import InformationCriterion, NullDistribution
from formulasmooth._base.errors import Error, listing, refuse_unused
from formulasmooth._formula import Design, Term, update_formula
from formulasmooth._formula.language.formula import Formula, parse
from formulasmooth._formula.update import as_change
from formulasmooth._report.anova_table import anova_table
from formulasmooth._results.regression import Regression
from formulasmooth._smoothing.criteria import ratio
from formulasmooth._state.regression import RegressionState
from formulasmooth._tools.checks import require_fits
from formulasmooth._tools.inference import terms as _terms
from formulasmooth._tools.inference.mixed_models import deletions


def drop1(
    fit: Regression,
    terms: str | Sequence[str] | None = None,
    *,
    criterion: InformationCriterion | float = "aic",
    test: NullDistribution | None = None,
) -> pd.DataFrame:
    """Leave out each term in turn, on the fit's own rows. R: ``drop1``.

    Parameters
    ----------
    fit : LinearFit, GlmFit or MixedFit
        An ``lmer`` gets Satterthwaite's F tests, as in lmerTest, with ``df``, ``den_df`` and no ``<none>``.
        A ``glmer``, or an ``lmer`` with ``test="Chisq"``, is refitted by maximum likelihood for each term.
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
        ``p_value``. For a ``glm``: ``df``, ``deviance``, ``aic``, ``chisq`` or ``f``, ``p_value``.
        ``aic`` is R's ``extractAIC``, which for an ``lm`` differs from ``fit.aic`` by a constant.
        As in R, the quasi and Tweedie families have no such column.

    Examples
    --------
    >>> fs.drop1(fs.lm("mpg ~ wt + hp", fs.datasets.load("mtcars")))["aic"].round(1).to_dict()
    {'<none>': 63.8, 'wt': 88.4, 'hp': 73.2}
    """
    [given] = require_fits("drop1", [fit])
    tried = _terms.outermost(given.design.terms) if terms is None else _named(given.design, terms)
    if given.design.random:
        return deletions(
            fit, tried, _terms.cost(criterion, given.n), test, "BIC" if criterion == "bic" else "AIC"
        )
    state = _terms.require_unpenalised("drop1", given)
    design, test, cost = state.design, _terms.chosen_test(state, test), _terms.cost(criterion, state.n)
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
        tests = likelihood_ratios(state, df, lost, misfits)
    sizes = df, lost, own.deviance + lost, misfits + cost * ranks
    notes = _terms.dispersion_notes(state, test)
    return single_term_table(
        state, "deletions", [term.name for term in tried], sizes, tests, criterion, notes
    )


def likelihood_ratios(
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
    names: Sequence[str],
    numbers: Sequence[Vector],
    tests: dict[str, Vector],
    criterion: str | float,
    notes: list[str],
) -> pd.DataFrame:
    """The table of ``drop1`` or ``add1``. Each of the ``numbers`` begins with the fit's own."""
    df, change, deviance, aic = numbers
    df[0] = change[0] = math.nan
    sizes = {"sum_sq": change, "rss": deviance} if state.method.additive_errors else {"deviance": deviance}
    index = pd.Index(["<none>", *names], name="term")
    frame = pd.DataFrame({"df": df, **sizes, "aic": aic, **tests}, index=index)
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
        "chisq": "LRT" if state.family.known_dispersion else "scaled dev.",
        "p_value": _terms.P_TITLES["F" if "f" in tests else "Chisq"],
    }
    heading = [f"Single term {kind}", "", "Model:", state.call.formula]
    return anova_table(frame, heading, _terms.separation_notes(state) + notes, titles)


def _named(design: Design, names: str | Sequence[str]) -> list[Term]:
    """The terms with these names, whatever their spacing and the order within an interaction."""
    known = dict(zip(_keys(design.parsed), design.terms, strict=True))
    found = []
    for name in list(names) if pd.api.types.is_list_like(names) else [names]:
        keys = []
        if isinstance(name, str):
            written = update_formula(design, as_change(name))
            keys = _keys(parse(written, design.data_columns))
        if not keys or not known.keys() >= set(keys):
            own = listing([term.name for term in design.terms], 12)
            raise Error(f"The model has no term {name!r}. Its terms are {own}.")
        found += keys
    return [known[key] for key in dict.fromkeys(found)]


def _keys(parsed: Formula) -> list[frozenset[str]]:
    keys = {part.name: part.node.key for part in parsed.variables}
    return [frozenset(keys[name] for name in term) for term in parsed.terms]
