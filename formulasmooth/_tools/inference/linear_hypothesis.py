"""Wald tests of linear hypotheses about coefficients."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._base import CovarianceName, Error, Matrix, NullDistribution, listing, one_of
from formulasmooth._report.anova_table import anova_table
from formulasmooth._results.fit import Fit
from formulasmooth._smoothing import wald
from formulasmooth._state import CovarianceChoice, coefficients_of, estimates_of
from formulasmooth._tools.checks import require_fits
from formulasmooth._tools.inference.hypothesis_text import equations
from formulasmooth._tools.inference.terms import aliasing_notes, dispersion, dispersion_notes, tested


def linear_hypothesis(
    fit: Fit,
    hypothesis: Any,
    rhs: Any = None,
    *,
    test: NullDistribution | None = None,
    cov: CovarianceName | None = None,
    cluster: Any = None,
    lags: int | None = None,
    strata: Any = None,
) -> pd.DataFrame:
    """Test that linear equations in the coefficients all hold. R: ``car::linearHypothesis``.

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
        By default chi-square for a ``glm`` or a classifier without clusters, and F otherwise. With the
        classical covariance, an F test of a binomial or Poisson model uses Pearson's dispersion.
    cov, cluster, lags, strata
        A robust covariance, as for ``fit.tidy``. With clusters, the F test's denominator has their number
        less one as its degrees of freedom, and ``df_residual`` shows that.

    Returns
    -------
    DataFrame
        The restricted model, then the fit: ``df_residual``, ``df``, ``f`` or ``chisq``, and ``p_value``.
        For an ``lm`` with its classical covariance, also ``rss`` and ``sum_sq``.

    Examples
    --------
    >>> fit = fs.lm("mpg ~ wt + factor(cyl)", fs.datasets.load("mtcars"))
    >>> table = fs.linear_hypothesis(fit, "factor(cyl)6 = factor(cyl)8")
    >>> print(table["p_value"].iloc[1].round(3))
    0.192
    """
    [state] = require_fits("linear_hypothesis", [fit])
    coefficients = coefficients_of(state)
    usual: NullDistribution = "Chisq" if not state.method.additive_errors and cluster is None else "F"
    test = one_of("test", test, (None, "F", "Chisq")) or usual
    names, estimates = coefficients.labels(), coefficients.estimates
    known = np.isfinite(estimates)
    system = _system(hypothesis, rhs, names, coefficients.index())
    matrix, count = system[:, :-1], len(system)
    if (unknown := np.flatnonzero(matrix.any(axis=0) & ~known)).size:
        raise Error(
            f"The hypothesis involves {listing([names[j] for j in unknown])}, which the fit could not "
            "estimate, because of aliasing or separation. Leave it out, or compare fits with fs.anova."
        )
    _require_independent(matrix)
    chosen = estimates_of(state, CovarianceChoice(cov, cluster, lags, strata))
    root, covariance_name = chosen.root, chosen.name
    df_residual = chosen.hypothesis_df(matrix) if cluster is None else chosen.df
    chisq = wald(matrix[:, known] @ estimates[known] - system[:, -1], matrix[:, known] @ root[known])
    if math.isnan(chisq) or (cluster is not None and count > df_residual):
        raise Error(
            f"The covariance of these {count} combinations is singular, so they cannot be tested together. "
            "The fit needs residual variation, and clustered errors need more clusters than equations."
        )
    df, saved = np.array([math.nan, count]), np.array([math.nan, chisq])
    columns: dict[str, Any] = {"df_residual": [df_residual + count, df_residual], "df": df}
    if state.method.additive_errors and state.method.unpenalised and not covariance_name:
        rss, squares = state.statistics.deviance, saved * state.statistics.dispersion
        columns = {"df_residual": [], "rss": [rss + squares[1], rss]} | columns | {"sum_sq": squares}
    # The classical covariance of counts takes the dispersion as 1. A robust one already allows for it.
    scale = dispersion(state, test)[0] if state.family.known_dispersion and not covariance_name else 1
    frame = pd.DataFrame(columns | tested(df, saved, scale, df_residual, test), index=[1, 2])
    models = ["Model 1: restricted model", f"Model 2: {state.call.formula}"]
    heading = ["Linear hypothesis test:", *(_equation(row, names) for row in system), "", *models, ""]
    notes = [f"The covariance is {covariance_name}."] if covariance_name else dispersion_notes(state, test)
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
            raise Error(
                "The hypothesis must be equations in text, or a matrix of numbers with an rhs for each row."
            ) from error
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
        raise Error(
            "An equation in the hypothesis involves no coefficient, or repeats or contradicts the others. "
            "Leave it out."
        )


def _equation(row: Matrix, names: Sequence[str]) -> str:
    """An equation as it was understood, so that a misreading shows."""
    terms = [
        f"{'-' if multiple < 0 else '+'} {'' if abs(multiple) == 1 else f'{abs(multiple):.7g} '}{name}"
        for multiple, name in zip(row, names, strict=False)
        if multiple
    ]
    return f"{' '.join(terms).removeprefix('+ ')} = {row[-1] + 0.0:.7g}"
