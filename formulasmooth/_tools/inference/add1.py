"""Single term additions."""

import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import pandas as pd

from formulasmooth._base.choices import InformationCriterion, NullDistribution
from formulasmooth._base.errors import Error
from formulasmooth._results.fit import Fit
from formulasmooth._smoothing.criteria import ratio
from formulasmooth._state.method import TermTest
from formulasmooth._tools.inference import terms as _terms
from formulasmooth._tools.inference.drop1 import (
    by_refits,
    by_wald,
    chi_square_tests,
    deviance_columns,
    single_term_table,
    takes_wald,
)
from formulasmooth._tools.inference.refits import Refits
from formulasmooth._tools.inference.scope import Scope, as_formula, weights_on_rows
from formulasmooth._tools.refit import refitted


def add1(
    fit: Fit,
    scope: str | Sequence[str] | Fit,
    *,
    criterion: InformationCriterion | float = "aic",
    test: NullDistribution | None = None,
) -> pd.DataFrame:
    """Add each term of a scope in turn, on the fit's own rows. R: ``add1``.

    Parameters
    ----------
    fit : a fit whose terms have separate effects
        A mixed model is refitted by maximum likelihood, unless ``test="F"`` asks for Satterthwaite's test.
    scope : str, list of str, or fit
        The terms to try: a formula such as ``"~ . + z"`` or ``"~ .^2"``, their names, or a larger fit.
        An interaction is tried only if the model has those of its margins that are in the scope.
    criterion, test
        As for ``drop1``. An F test takes its dispersion from the model with the term.

    Returns
    -------
    DataFrame
        The row ``<none>``, then a row per term, with the columns of ``drop1``.

    Examples
    --------
    >>> fit = fs.lm("mpg ~ wt", fs.datasets.load("mtcars"))
    >>> fs.add1(fit, "~ . + hp + drat")["aic"].round(1).to_dict()
    {'<none>': 73.2, 'hp': 63.8, 'drat': 74.2}
    """
    state = _terms.require_terms("add1", fit)
    chosen, cost = _terms.chosen_test(state, test), _terms.cost(criterion, state)
    state.source.collect()  # the new columns need all the rows
    _terms.warn_if_perfect(state)
    refits = None if state.method.test is TermTest.DEVIANCE else Refits(fit, _widened(scope))
    within = refits or Scope(state, _widened(scope))
    if not (tried := within.addable(within.start)):
        raise Error(f'The scope {scope!r} has no term that the model lacks. Name one, as in "~ . + z".')
    weights = weights_on_rows(state)
    fits = (refitted(fit, formula=f". ~ . + {term.text}", weights=weights)._state for term in tried)
    if takes_wald(state, test):
        return by_wald(state, "additions", zip(cast(Any, fits), tried, strict=True), criterion, test)
    if refits:
        return by_refits(refits, "additions", tried, criterion, test)
    test = chosen
    models, columns = within.models, within.columns(within.start, within.coded(within.start))
    own = models.score(columns)
    larger = models.adding(columns, [within.coded(within.start, [term])[term.variables] for term in tried])
    df, saved = _terms.changes([own], [own, *larger])
    misfits, deviance, left = (
        models.misfits(columns, larger),
        own.deviance - saved,
        state.statistics.df_residual - df,
    )
    if test == "Chisq":
        tests = chi_square_tests(state, df, saved, misfits)
    else:
        scale: Any = list(map(ratio, deviance, left))
        if state.family.known_dispersion:
            scale = [math.nan, *(_terms.dispersion(cast(Any, each), test)[0] for each in fits)]
        tests = _terms.tested(df, saved, np.array(scale), left, test)
    sizes = deviance_columns(state, df, saved, deviance) | {"aic": misfits + cost * (own.rank + df)}
    notes = ["Each F test uses Pearson's estimate of the dispersion in the larger model."]
    notes *= test == "F" and state.family.known_dispersion
    return single_term_table(state, "additions", tried, sizes | tests, criterion, notes)


def _widened(scope: Any) -> str:
    """The scope as a formula that holds the model's own terms too."""
    if isinstance(scope := as_formula(scope), list | tuple | pd.Index) and all(
        isinstance(name, str) for name in scope
    ):
        scope = " + ".join([".", *scope])
    if not isinstance(scope, str):
        raise Error(f'scope must be a formula such as "~ . + z", a list of terms or a fit, not {scope!r}.')
    left, _, right = scope.partition("~") if "~" in scope else ("", "", scope)
    return f"{left}~ . + {right}"
