"""The coefficients of several fits, side by side."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._base.errors import Error, one_of, whole
from formulasmooth._report.numbers import STARS, degrees, number
from formulasmooth._report.numbers import stars as stars_of
from formulasmooth._report.side_by_side import SideBySide
from formulasmooth._results.basis import BasisFit
from formulasmooth._state.coefficients import Coefficients
from formulasmooth._state.covariance import Covariance, coefficient_tests, covariance_of
from formulasmooth._state.regression import RegressionState
from formulasmooth._tools.checks import require_fits

MEASURES = {"r_squared": "R-squared", "adj_r_squared": "Adj. R-squared", "deviance": "Deviance", "aic": "AIC"}
FIXED_BELOW = 1e15  # larger numbers have no exact decimal places, and take an exponent
Key = tuple[str, int]  # a name, and which of the coefficients with that name


def coef_table(
    *fits: BasisFit,
    names: Sequence[str] | None = None,
    cov: str | Sequence[str | None] | None = None,
    cluster: Any = None,
    lags: int | None = None,
    digits: int = 3,
    stars: bool = True,
) -> SideBySide:
    """Estimates and standard errors with a column per model, for a report. R: ``texreg``, ``modelsummary``.

    Parameters
    ----------
    *fits
        Fits with coefficients. They may differ in their rows and responses.
    names : list of str, optional
        A heading for each column; ``(1)``, ``(2)``... by default.
    cov, cluster, lags
        A robust covariance, as for ``fit.tidy``. ``cov`` may be a list with an entry per fit.
    digits : int
        Decimal places. A number too small to show two digits that way is given more.
    stars : bool
        Whether to mark p-values below 0.05, 0.01 and 0.001.

    Returns
    -------
    SideBySide
        It prints as text, and has ``to_text``, ``to_html``, ``to_markdown``, ``to_latex`` and ``to_frame``.

    Examples
    --------
    >>> fit = fs.lm("mpg ~ wt", fs.datasets.load("mtcars"))
    >>> fs.coef_table(fit, fit.update(". ~ . + hp"), cov="HC3").to_frame().loc["wt"].tolist()
    ['-5.344***', '-3.878***']
    """
    states, coefficients = [], []
    for state in require_fits("coef_table", fits):
        if not (isinstance(state, RegressionState) and state.coefficients):
            raise Error(f"{state.call} has no coefficients to tabulate. Use fs.compare for such fits.")
        states.append(state)
        coefficients.append(state.coefficients)
    digits, stars = whole("digits", digits, 0), one_of("stars", stars, (True, False))
    numbered = [f"({i})" for i in range(1, len(fits) + 1)]
    headings = [str(name) for name in _each("names", numbered if names is None else names, len(fits))]
    kinds: list[Any] = _each("cov", cov, len(fits)) if pd.api.types.is_list_like(cov) else [cov] * len(fits)
    chosen = [covariance_of(state, kind, cluster, lags) for state, kind in zip(states, kinds, strict=True)]
    columns = [_cells(*pair, digits, stars) for pair in zip(coefficients, chosen, strict=True)]

    rows = [("Response", [str(state.design.response) for state in states])]
    for key in dict.fromkeys(key for column in columns for key in column):
        estimates, errors = zip(*(column.get(key, ("", "")) for column in columns), strict=True)
        rows += [(key[0], list(estimates)), ("", list(errors))]
    rows.append(("Observations", [degrees(fit.nobs) for fit in fits]))
    for name, label in MEASURES.items():
        cells = [
            _decimal(getattr(fit, name), digits) if name in _measures(state) else ""
            for fit, state in zip(fits, states, strict=True)
        ]
        rows += [(label, cells)] * any(cells)
    frame = pd.DataFrame([cells for _, cells in rows], [label for label, _ in rows], headings)
    notes = _notes(headings, chosen, stars)
    if any(np.isinf(each.estimates).any() for each in coefficients):
        notes += ("Inf: separation leaves the coefficient without an estimate.",)
    return SideBySide(frame, notes)


def _measures(state: RegressionState) -> set[str]:
    """The measures to show. A glm's share of deviance explained is not what readers know as R-squared."""
    if not state.likelihood.least_squares:
        return {"deviance", "aic"}
    return {"r_squared", "adj_r_squared", "aic"} if state.method.unpenalised else {"r_squared", "aic"}


def _each(argument: str, values: Any, count: int) -> list[Any]:
    if not pd.api.types.is_list_like(values) or len(listed := list(values)) != count:
        raise Error(f"{argument} must be a list with one entry for each of the {count} fits, not {values!r}.")
    return listed


def _cells(
    coefficients: Coefficients, chosen: Covariance, digits: int, stars: bool
) -> dict[Key, tuple[str, str]]:
    """Each coefficient's estimate, and its standard error in brackets."""
    seen: Counter[str] = Counter()
    out, tests = {}, coefficient_tests(coefficients, chosen)
    for name, estimate, error, _, p_value in zip(coefficients.names, *tests, strict=True):
        seen[name] += 1
        mark = stars_of(p_value).strip(".") if stars else ""
        shown = (_decimal(estimate, digits) + mark, f"({_decimal(error, digits)})")
        out[name, seen[name]] = ("NA", "") if math.isnan(estimate) else shown
    return out


def _decimal(value: float, digits: int) -> str:
    if not math.isfinite(value):
        return "NA" if math.isnan(value) else number(value)
    if value and abs(value) < 10.0 ** (1 - max(digits, 1)):
        return f"{value:#.2g}"
    return f"{value:.{digits}{'f' if abs(value) < FIXED_BELOW else 'e'}}"


def _notes(headings: Sequence[str], chosen: Sequence[Covariance], stars: bool) -> tuple[str, ...]:
    kinds = [covariance.name or "classical" for covariance in chosen]
    if len(set(kinds)) > 1:
        kinds = ["; ".join(f"{heading} {kind}" for heading, kind in zip(headings, kinds, strict=True))]
    legend = ", ".join(f"{code} p < {limit}" for limit, code in STARS if "*" in code)
    return (f"Standard errors in parentheses: {kinds[0]}.", *[legend] * stars)
