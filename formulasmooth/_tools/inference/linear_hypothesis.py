"""Wald tests of linear hypotheses, and standard errors for functions of the coefficients."""

import difflib
import math
import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from operator import itemgetter
from typing import Any, Unpack

import numpy as np
import pandas as pd

from formulasmooth._base import Error, Matrix, Vector, listing, one_of, proportion, warn
from formulasmooth._base.public import CovarianceArgs, NullDistribution
from formulasmooth._numerics import column_norms
from formulasmooth._report.anova_table import anova_table, printed
from formulasmooth._results import Fit
from formulasmooth._state import CovarianceChoice, coefficients_of, estimates_of, wald_frame
from formulasmooth._tools.checks import labelled_values, require_fits
from formulasmooth._tools.inference.terms import aliasing_notes, dispersion, dispersion_notes, tested

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
Token = int | float | str  # a coefficient's position, a number or an operator
# A function that the method suits is nearly straight over a standard error, so over this share of one the
# five-point rule's error is below rounding. The second bound keeps the step above the estimate's rounding.
STEP_PER_ERROR, STEP_PER_ESTIMATE = 1e-4, 1e-9


def linear_hypothesis(
    fit: Fit,
    hypothesis: Any,
    rhs: Any = None,
    *,
    test: NullDistribution | None = None,
    **choice: Unpack[CovarianceArgs],
) -> pd.DataFrame:
    """Test that linear equations in the coefficients all hold. R: ``car::linearHypothesis``.

    The rows are the restricted model and the fit, with ``df_residual``, ``df``, ``f`` or ``chisq``, and
    ``p_value``. An ``lm`` with its classical covariance also has ``rss`` and ``sum_sq``.

    >>> fit = fs.lm("mpg ~ wt + factor(cyl)", fs.datasets.load("mtcars"))
    >>> table = fs.linear_hypothesis(fit, "factor(cyl)6 = factor(cyl)8")
    >>> print(table["p_value"].iloc[1].round(3))
    0.192

    Parameters
    ----------
    fit : a fit with coefficients
    hypothesis : str, list of str, or array
        Equations in the names of ``fit.coef``, such as ``"x - 2*z = 1"`` or ``"gb = gc = 0"``. A side with
        no equals sign is equated to zero. Or a matrix with a row per equation and a column per coefficient.
        With over two classes, a logistic classifier's names are ``class:term``, as in ``"b:x = c:x"``.
    rhs : number or array, optional
        The right-hand sides of a matrix. Zero by default.
    test : {"F", "Chisq"}, optional
        By default chi-square for a ``glm`` or a classifier without clusters or strata, and F otherwise.
        With the classical covariance, an F test of a binomial or Poisson model uses Pearson's dispersion.
    cov, cluster, lags, strata
        A robust covariance, as for ``fit.tidy``. With clusters, the F test's denominator has their number
        less one as its df, which ``df_residual`` shows. With ``cov="CR2"`` it is Hotelling's test.
    """
    [state] = require_fits("linear_hypothesis", [fit])
    coefficients = coefficients_of(state)
    is_grouped = choice.get("cluster") is not None or choice.get("strata") is not None
    usual: NullDistribution = "F" if state.method.additive_errors or is_grouped else "Chisq"
    test = one_of("test", test, (None, "F", "Chisq")) or usual
    names = coefficients.labels()
    system = _system(hypothesis, rhs, names, coefficients.index())
    matrix, count = system[:, :-1], len(system)
    if (unknown := np.flatnonzero(matrix.any(axis=0) & ~np.isfinite(coefficients.estimates))).size:
        raise Error(
            f"The hypothesis involves {listing([names[j] for j in unknown])}, which the fit could not "
            "estimate, because of aliasing or separation. Leave it out, or compare fits with fs.anova."
        )
    _require_independent(matrix)
    chosen = estimates_of(state, CovarianceChoice(**choice))
    chisq, scaled, df_residual = chosen.wald(matrix, system[:, -1])
    if math.isnan(scaled):
        raise Error(
            f"The covariance of these {count} combinations is singular, so they cannot be tested together. "
            "The fit needs residual variation, and clustered errors need more clusters than equations."
        )
    df, saved = np.array([math.nan, count]), np.array([math.nan, scaled if test == "F" else chisq])
    columns: dict[str, Any] = {"df_residual": [df_residual + count, df_residual], "df": df}
    if state.method.additive_errors and state.method.unpenalised and not chosen.name:
        rss, squares = state.statistics.deviance, saved * state.statistics.dispersion
        columns = {"df_residual": [], "rss": [rss + squares[1], rss]} | columns | {"sum_sq": squares}
    # The classical covariance of counts takes the dispersion as 1. A robust one already allows for it.
    scale = dispersion(state, test)[0] if state.family.known_dispersion and not chosen.name else 1
    frame = pd.DataFrame(columns | tested(df, saved, scale, df_residual, test), index=[1, 2])
    models = ["Model 1: restricted model", f"Model 2: {state.call.formula}"]
    heading = ["Linear hypothesis test:", *(_equation(row, names) for row in system), "", *models, ""]
    notes = [f"The covariance is {chosen.name}."] if chosen.name else dispersion_notes(state, test)
    return anova_table(frame, heading, notes + aliasing_notes(state), {"p_value": f"Pr(>{test})"})


def _system(hypothesis: Any, rhs: Any, names: Sequence[str], index: pd.Index) -> Matrix:
    """A row per equation: the multiple of each coefficient, then the right-hand side."""
    if isinstance(hypothesis, pd.Series) and pd.api.types.is_numeric_dtype(hypothesis):
        hypothesis = hypothesis.to_frame().T
    if isinstance(hypothesis, pd.DataFrame):
        if hypothesis.columns.nlevels > 1:  # by class and term, as in tidy()
            text = dict(zip(index, names, strict=True))
            hypothesis = hypothesis.set_axis([text.get(pair, pair) for pair in hypothesis.columns], axis=1)
        if unknown := [label for label in hypothesis.columns if label not in names]:
            given, known = listing(unknown), listing(names)
            raise Error(f"The hypothesis has columns {given}, but the coefficients are {known}.")
        hypothesis = hypothesis.reindex(columns=names, fill_value=0)
    items = np.array(hypothesis, dtype=object, ndmin=1)
    if not items.size:
        raise Error("The hypothesis is empty. Give at least one equation, such as 'x = 0'.")
    if all(isinstance(item, str) for item in items):
        if rhs is not None:
            raise Error("rhs= goes with a matrix. Write the right-hand side in the equation, as in 'x = 1'.")
        system = np.vstack([equations(text, names) for text in items])
    else:
        try:
            matrix = np.atleast_2d(items.astype(float))
            sides = np.broadcast_to(0 if rhs is None else rhs, len(matrix))
            system = np.column_stack([matrix, sides]).astype(float)
        except (TypeError, ValueError) as error:
            forms = "equations in text, or a matrix of numbers with an rhs for each row"
            raise Error(f"The hypothesis must be {forms}.") from error
        if (width := matrix.shape[1]) != len(names):
            raise Error(f"The hypothesis has {width} columns, but the fit has {len(names)} coefficients.")
    if not np.isfinite(system).all():
        raise Error("The hypothesis holds a missing or infinite number. Every number in it must be finite.")
    return system


def _require_independent(matrix: Matrix) -> None:
    for axis in (0, 1):  # the rank must not depend on the coefficients' units
        size = np.abs(matrix).max(axis=axis, keepdims=True, initial=0.0)
        matrix = matrix / np.where(size > 0, size, 1)
    if np.linalg.matrix_rank(matrix) < len(matrix):
        fault = "involves no coefficient, or repeats or contradicts the others"
        raise Error(f"An equation in the hypothesis {fault}. Leave it out.")


def _equation(row: Matrix, names: Sequence[str]) -> str:
    """An equation as it was understood, so that a misreading shows."""
    terms = [
        f"{'-' if multiple < 0 else '+'} {'' if abs(multiple) == 1 else f'{abs(multiple):.7g} '}{name}"
        for multiple, name in zip(row, names, strict=False)
        if multiple
    ]
    return f"{' '.join(terms).removeprefix('+ ')} = {row[-1] + 0.0:.7g}"


def equations(text: str, names: Sequence[str]) -> Matrix:
    """A row per equals sign: the multiple of each coefficient, then the right-hand side.

    Text without an equals sign is equated to zero.
    """
    tokens, unread = _tokens(text, names)
    if unread:
        # Names hold their expressions as typed, and nobody should have to repeat the spacing.
        tokens, still_unread = _tokens(_without_spaces(text), [_without_spaces(name) for name in names])
        if still_unread or re.search(r"[\d.]\s+[\d.]", unread):
            near = difflib.get_close_matches(re.split(r"\s[-+=]|=", unread)[0].strip(), names)
            hint = f"Did you mean {' or '.join(near)}?" if near else f"They are {listing(names, 12)}."
            if not any(set(name) & set(",;<>") for name in names) and set(unread) & set(",;<>"):
                hint = "Only equalities can be tested, and several go in a list: ['a = 0', 'b = 0']."
            fault = f"{unread!r} does not start with a coefficient's name"
            raise Error(f"In the hypothesis {text!r}, {fault}. {hint}")
    for name in (names[token] for token in tokens if isinstance(token, int)):
        if (count := names.count(name)) > 1:
            raise Error(f"{count} coefficients are named {name!r}. Give the hypothesis as a matrix.")
    cuts = [-1, *(at for at, token in enumerate(tokens) if token == "="), len(tokens)]
    sides = np.array([_side(tokens[start + 1 : end], len(names), text) for start, end in pairwise(cuts)])
    rows = sides[:-1] - sides[1:] if len(sides) > 1 else sides
    rows[:, -1] *= -1
    return rows


def _without_spaces(text: str) -> str:
    return "".join(text.split())


def _tokens(text: str, names: Sequence[str]) -> tuple[list[Token], str]:
    """The tokens, and whatever could not be read. Names may hold operators, so the longest one wins."""
    longest_first = sorted((name for name in names if name in text), key=len, reverse=True)
    known = "|".join(map(re.escape, longest_first)) or "(?!)"  # the second matches nothing
    pattern = re.compile(rf"({known})(?=\s*(?:[-+*/=]|$))|({_NUMBER})|([-+*/]|==?)")
    readers: list[Callable[[str], Token]] = [names.index, float, itemgetter(0)]  # for each of its groups
    tokens, rest = [], text.lstrip()
    while found := pattern.match(rest):
        tokens += [read(word) for read, word in zip(readers, found.groups(), strict=True) if word]
        rest = rest[found.end() :].lstrip()
    return tokens, rest


def _side(tokens: Sequence[Token], count: int, text: str) -> list[float]:
    """The multiple of each coefficient in a sum, then its constant."""
    shape = "".join("c" if isinstance(t, int) else "n" if isinstance(t, float) else t for t in tokens)
    term = r"(?:(?:n(?:[*/]n)*\*?)?c|n)(?:[*/]n)*"
    if not re.fullmatch(rf"[-+]?{term}(?:[-+]{{1,2}}{term})*", shape):
        remedy = "Each side must add up numbers and multiples of coefficients, as in 'a - 2*b = 1'."
        raise Error(f"The hypothesis {text!r} is not a linear equation. {remedy}")
    total = [0.0] * (count + 1)
    for match in re.finditer(r"[-+]*[^-+]+", shape):
        multiple, position = (-1.0) ** match[0].count("-"), count
        for previous, token in pairwise([None, *tokens[match.start() : match.end()]]):
            if isinstance(token, int):
                position = token
            elif isinstance(token, float):
                if previous == "/" and token == 0:
                    raise Error(f"The hypothesis {text!r} divides by zero.")
                multiple = multiple / token if previous == "/" else multiple * token
        total[position] += multiple
    return total


def delta_method(
    fit: Any, function: Callable[[pd.Series], Any], *, level: float = 0.95, **choice: Unpack[CovarianceArgs]
) -> pd.DataFrame:
    """Estimate smooth functions of the coefficients, with first-order errors. R: ``car::deltaMethod``.

    Each value has a row: ``estimate``, ``std_error``, ``lower``, ``upper``, and the ``statistic`` and
    ``p_value`` of the test that it is zero.

    The weight at which half the cars have a manual gearbox:

    >>> fit = fs.glm("am ~ wt", fs.datasets.load("mtcars"), family="binomial")
    >>> table = fs.delta_method(fit, lambda b: -b["(Intercept)"] / b["wt"])
    >>> table[["estimate", "std_error"]].iloc[0].round(3).tolist()
    [2.992, 0.151]

    Parameters
    ----------
    fit : a fit with coefficients
    function : callable
        Takes a Series like ``fit.tidy()["estimate"]``, and returns a number, or a list, dict or Series.
        A logistic classifier's coefficients may also be named as in ``linear_hypothesis``.
    level : float
        The coverage of the limits, which use the degrees of freedom of ``fit.tidy``.
    cov, cluster, lags, strata
        A robust covariance, as for ``fit.tidy``.
    """
    [state] = require_fits("delta_method", [fit])
    if not callable(function):
        raise Error(f"function must be a function, such as lambda b: b['x'] / b['z'], not {function!r}.")
    level = proportion("level", level)
    chosen = estimates_of(state, CovarianceChoice(**choice))
    names, labels = chosen.coefficients.index(), chosen.coefficients.labels()
    known = np.isfinite(chosen.values)
    estimates = np.where(known, chosen.values, np.nan)

    def at(coefficients: Vector) -> pd.Series:
        for index in (names, labels):
            try:
                with np.errstate(all="ignore"):
                    return labelled_values("function", function(pd.Series(coefficients, index, copy=True)))
            except KeyError as error:
                missing = error
        raise Error(f"There is no coefficient {missing}. They are {listing(labels, 12)}.") from missing

    values = at(estimates)
    errors = np.nan_to_num(column_norms(chosen.root.T))
    steps = np.maximum(STEP_PER_ERROR * errors, STEP_PER_ESTIMATE * np.abs(estimates))
    gradient = _gradient(at, estimates, steps, len(values))
    if (undefined := ~np.isfinite(values.to_numpy() + gradient.sum(axis=1))).any():
        cause = f" The fit has no estimate of {listing(names[~known])}." if not known.all() else ""
        warn(f"The function has no finite value or slope for {listing(values.index[undefined])}.{cause}")
    with np.errstate(all="ignore"):
        error = np.where(undefined, np.nan, column_norms((gradient[:, known] @ chosen.root[known]).T))
    df = chosen.combination_df(np.nan_to_num(gradient))
    table = wald_frame(values.to_numpy(), error, df, level).set_axis(values.index)
    return printed(table[["estimate", "std_error", "lower", "upper", "statistic", "p_value"]])


def _gradient(function: Callable[[Vector], pd.Series], at: Vector, steps: Vector, count: int) -> Matrix:
    """The derivatives by the five-point rule, with shape (values, coefficients)."""
    gradient = np.zeros((count, len(at)))
    for j in np.flatnonzero(np.isfinite(at) & (steps > 0)):
        step = np.zeros(len(at))
        step[j] = (at[j] + steps[j]) - at[j]  # the step that the sum really takes
        near, far = (function(at + k * step) - function(at - k * step).to_numpy() for k in (1, 2))
        gradient[:, j] = (8 * near - far) / (12 * step[j])
    return gradient
