"""The coefficients of several fits, side by side."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from formulasmooth._base import Error, listing, one_of, proportion, whole
from formulasmooth._base.public import CovarianceName
from formulasmooth._report import SideBySide, TableBlock, degrees, number
from formulasmooth._report.numbers import STARS, stars as stars_of
from formulasmooth._results import Fit
from formulasmooth._state import CovarianceChoice, Estimates, Feature, FitState, coefficients_of, has_errors
from formulasmooth._tools.checks import require_fits

MEASURES = {
    "r_squared": "R-squared",
    "adj_r_squared": "Adj. R-squared",
    "deviance": "Deviance",
    "log_likelihood": "Log-likelihood",
    "aic": "AIC",
}
FIXED_BELOW = 1e15  # larger numbers have no exact decimal places, and take an exponent
Key = tuple[str, int]  # a name, and which of the coefficients with that name


def coef_table(
    *fits: Fit,
    names: Sequence[str] | None = None,
    cov: CovarianceName | Sequence[CovarianceName | None] | None = None,
    cluster: Any = None,
    lags: int | None = None,
    strata: Any = None,
    digits: int = 3,
    stars: bool = True,
    keep: str | Sequence[str] | None = None,
    drop: str | Sequence[str] | None = None,
    rename: Mapping[str, str] | None = None,
    exponentiate: bool = False,
    level: float | None = None,
    caption: str | None = None,
    label: str | None = None,
) -> SideBySide:
    """Estimates and standard errors with a column per model, for a report. R: ``texreg``, ``modelsummary``.

    The table prints as text, and has ``to_text``, ``to_html``, ``to_markdown``, ``to_latex`` and
    ``to_frame``. A smooth term has one row, with its effective df. A lasso has only its estimates.

    >>> fit = fs.lm("mpg ~ wt", fs.datasets.load("mtcars"))
    >>> fs.coef_table(fit, fit.update(". ~ . + hp"), cov="HC3").to_frame().loc["wt"].tolist()
    ['-5.344***', '-3.878***']

    Parameters
    ----------
    *fits
        Fits with coefficients. They may differ in their rows and responses. An ordinal fit has rows for its
        cut-points, and a logistic one of several classes has rows named ``class:term``.
    names : list of str, optional
        A heading for each column; ``(1)``, ``(2)``... by default.
    cov, cluster, lags, strata
        A robust covariance, as for ``fit.tidy``. ``cov`` and ``cluster`` may be lists with an entry per
        fit. To cluster every fit in two ways, give a tuple of columns.
    digits : int
        Decimal places. A number too small to show two digits that way is given more.
    stars : bool
        Whether to mark p-values below 0.05, 0.01 and 0.001.
    keep, drop : str or list of str, optional
        The coefficients to show, in that order, or those to leave out. A term's name stands for all of its
        coefficients, so ``drop="factor(year)"`` hides every year.
    rename : dict, optional
        New names for rows, or for responses.
    exponentiate : bool
        Show odds ratios, or ratios of means for a log link. Standard errors follow by the delta method.
    level : float, optional
        Show Wald confidence limits of this coverage in place of standard errors.
    caption, label : str, optional
        The table's caption, and its label in LaTeX.
    """
    states = require_fits("coef_table", fits)
    digits = whole("digits", digits, 0)
    one_of("stars", stars, (True, False))
    one_of("exponentiate", exponentiate, (True, False))
    style = _Style(digits, stars, exponentiate, None if level is None else proportion("level", level))
    count, numbered = len(fits), [f"({i})" for i in range(1, len(fits) + 1)]
    headings = [str(name) for name in _each("names", numbered if names is None else names, count)]
    kinds: list[Any] = _each("cov", cov, count) if pd.api.types.is_list_like(cov) else [cov] * count
    per_fit = isinstance(cluster, list) and len(cluster) == count
    clusters = cluster if per_fit else [cluster] * count
    clusters = [list(each) if isinstance(each, tuple) else each for each in clusters]
    choices = [CovarianceChoice(kind, way, lags, strata) for kind, way in zip(kinds, clusters, strict=True)]
    chosen = list(map(Estimates, states, choices))
    if level is not None and not any(map(has_errors, states)):
        states[0].require(Feature.STANDARD_ERRORS)
    columns = [_cells(estimates, style) for estimates in chosen]

    rows = [("Response", [str(state.design.response) for state in states])]
    keys = list(dict.fromkeys(key for column in columns for key in column))
    for key in _selected(states, keys, keep, drop):
        estimates, errors = zip(*(column.get(key, ("", "")) for column in columns), strict=True)
        rows += [(key[0], list(estimates)), *[("", list(errors))] * any(errors)]
    rules = 1, len(rows)
    feet = [_foot(fit, digits) for fit in fits]
    names_below = dict.fromkeys(name for foot in feet for name in foot)
    for name in sorted(names_below, key=["Observations", "Events", *MEASURES.values()].__contains__):
        rows.append((name, [foot.get(name, "") for foot in feet]))
    labels, cells = _renamed(rows, rename)
    notes = _notes(chosen, headings, style)
    return SideBySide([TableBlock(caption or "", headings, cells, labels, notes, rules=rules)], label)


class _Style(NamedTuple):
    digits: int
    stars: bool
    exponentiate: bool
    level: float | None


def _selected(states: Sequence[FitState], keys: list[Key], keep: Any, drop: Any) -> list[Key]:
    members = {name: {name} for name, _ in keys}
    for state in states:
        coefficients = coefficients_of(state)
        labels = coefficients.labels()
        for term in coefficients.terms(state.design):
            own = [term.name] if term.smooth else [labels[j] for j in coefficients.of_columns(term.columns)]
            members.setdefault(term.smooth or term.name, set()).update(own)

    def named(argument: str, given: Any) -> list[Key]:
        wanted = list(given) if pd.api.types.is_list_like(given) else [given]
        for name in wanted:
            if not (isinstance(name, str) and name in members):
                choices = listing(list(members), 20)
                raise Error(f"{argument} names {name!r}, which no fit has. They have {choices}.")
        return list(dict.fromkeys(key for name in wanted for key in keys if key[0] in members[name]))

    dropped = [] if drop is None else named("drop", drop)
    return [key for key in (keys if keep is None else named("keep", keep)) if key not in dropped]


def _renamed(rows: list[tuple[str, list[str]]], rename: Any) -> tuple[list[str], list[list[str]]]:
    """The labels and the cells. The first row holds the responses, which can be renamed too."""
    labels, (responses, *cells) = [label for label, _ in rows], [cells for _, cells in rows]
    if not isinstance(rename := {} if rename is None else rename, Mapping):
        example = '{"wt": "Weight"}'
        raise Error(f"rename must map old names to new ones, as in rename={example}, not {rename!r}.")
    for name in rename.keys() - {*labels, *responses}:
        raise Error(f"rename names {name!r}, but the table has {listing(list(filter(None, labels)), 20)}.")
    return [str(rename.get(a, a)) for a in labels], [[str(rename.get(a, a)) for a in responses], *cells]


def _foot(fit: Fit, digits: int) -> dict[str, str]:
    """What stands below the coefficients."""
    method, facts = fit._state.method, fit._state.predictor.table_rows().items()
    if method.additive_errors:
        names = ["r_squared", "adj_r_squared"] if method.unpenalised else ["r_squared"]
    else:  # a glm's share of deviance explained is not what readers know as R-squared
        names = ["log_likelihood" if Feature.FITTED_MEAN in method.lacks else "deviance"]
    own = {name: value if isinstance(value, str) else _decimal(value, digits) for name, value in facts}
    measures = {MEASURES[name]: getattr(fit, name, math.nan) for name in (*names, "aic")}
    shown = {text: _decimal(value, digits) for text, value in measures.items() if not math.isnan(value)}
    events = {"Events": degrees(fit.events)} if hasattr(fit, "events") else {}
    return own | {"Observations": degrees(fit.nobs)} | events | shown


def _each(argument: str, values: Any, count: int) -> list[Any]:
    if not pd.api.types.is_list_like(values) or len(listed := list(values)) != count:
        raise Error(f"{argument} must be a list with one entry for each of the {count} fits, not {values!r}.")
    return listed


def _cells(chosen: Estimates, style: _Style) -> dict[Key, tuple[str, str]]:
    """Each coefficient's estimate, with its standard error or limits, and each smooth's edf."""
    seen: Counter[str] = Counter()
    out, state, names = {}, chosen.state, chosen.coefficients.labels()
    estimates, errors, _, p_values = chosen.tests()
    limits = chosen.limits(style.level or 0.95).to_numpy()
    if style.exponentiate:
        with np.errstate(over="ignore", invalid="ignore"):
            estimates, errors, limits = np.exp(estimates), np.exp(estimates) * errors, np.exp(limits)

    def marked(value: float, p_value: float) -> str:
        return _decimal(value, style.digits) + stars_of(p_value).strip(".") * style.stars

    for j in chosen.coefficients.ordinary:
        seen[names[j]] += 1
        below = ", ".join(_decimal(v, style.digits) for v in (limits[j] if style.level else [errors[j]]))
        below = f"[{below}]" if style.level else f"({below})"
        shown = marked(estimates[j], p_values[j]), below if has_errors(state) else ""
        out[names[j], seen[names[j]]] = ("NA", "") if math.isnan(estimates[j]) else shown
    smooths = state.statistics.smooth_tests
    for name, test in () if smooths is None else smooths.iterrows():
        out[name, 1] = f"edf {marked(test['edf'], test['p_value'])}", ""
    return out


def _decimal(value: float, digits: int) -> str:
    if not math.isfinite(value):
        return "NA" if math.isnan(value) else number(value)
    if value and abs(value) < 10.0 ** (1 - max(digits, 1)):
        return f"{value:#.2g}"
    return f"{value:.{digits}{'f' if abs(value) < FIXED_BELOW else 'e'}}"


def _notes(chosen: Sequence[Estimates], headings: Sequence[str], style: _Style) -> list[str]:
    states = [each.state for each in chosen]
    kinds = [(each.name or each.state.method.errors) if has_errors(each.state) else "none" for each in chosen]
    if len(set(kinds)) > 1:
        kinds = ["; ".join(f"{heading} {kind}" for heading, kind in zip(headings, kinds, strict=True))]
    below = "Standard errors in parentheses"
    if style.level:
        below = f"{100 * style.level:g}% Wald limits in brackets"
    legend = ", ".join(f"{code} p < {limit}" for limit, code in STARS if "*" in code)
    separated = any(state.predictor.separated for state in states)
    return [
        *["The estimates are exponentiated."] * style.exponentiate,
        *[f"{below}: {kinds[0]}.", *[legend] * style.stars] * any(map(has_errors, states)),
        *["Inf: separation leaves the coefficient without an estimate."] * separated,
    ]
