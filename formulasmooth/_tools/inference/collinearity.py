"""How far some columns of a model can stand for others: exactly, nearly, or as whole curves."""

import math
from itertools import permutations
from typing import cast

import numpy as np
import pandas as pd
from scipy.linalg import orth, solve_triangular

from formulasmooth._base import Error, Matrix, Vector, listing, one_of
from formulasmooth._numerics import column_norms, reduce, triangle_of
from formulasmooth._report.anova_table import anova_table, printed
from formulasmooth._results import BasisFit, Fit
from formulasmooth._smoothing import ratio
from formulasmooth._state.estimates import Estimates, alias_table, coefficients_of, estimates_of
from formulasmooth._state.fit import PartColumns, RegressionState, parts_of
from formulasmooth._tools.checks import require_fits
from formulasmooth._tools.inference.terms import by_term, columns_of

SINGULAR = 1e-15  # a coefficient whose error the others give to within this share has none of its own
DEPENDENT = 1e-10  # a direction this short, among columns of length 1, is rounding error


def alias(fit: Fit) -> pd.DataFrame:
    """Each aliased column as a linear combination of the estimated ones. R: ``alias(fit)$Complete``.

    The table has a row for each aliased column, if there are any, with the multiple of each other column. The
    columns are those of the model matrix, so a ``gam``'s smooths are not among them.

    >>> fit = fs.lm("mpg ~ wt + hp + I(3 + 2 * wt)", fs.datasets.load("mtcars"))
    >>> fs.alias(fit).iloc[0].round(6).to_dict()
    {'(Intercept)': 3.0, 'wt': 2.0, 'hp': 0.0}
    """
    [state] = require_fits("alias", [fit])
    if not state.method.unpenalised:
        coefficients_of(state)  # a fit that has none multiplies no columns
        if state.design.absorbed:
            raise Error(
                f"The relations among the columns of {state.call} are not known apart from its absorbed "
                "factors. Use fs.alias on the fit of the same terms and factors by fs.lm."
            )
    return printed(alias_table(state))


def vif(fit: Fit) -> pd.DataFrame:
    """How much collinearity inflates the variance of each term's coefficients. R: ``car::vif``.

    The fit needs standard errors. Aliased columns are left out, as they are from the fit, and a term with no
    other column gets infinity. A ``gam``'s ordinary terms are judged given its smooths, and those of a zero
    or dispersion part within that part. A multinomial's term spans every class.

    Each term has a row. ``gvif`` is Fox and Monette's generalised factor, the usual one if ``df`` is 1.
    ``adjusted`` is ``gvif ** (1 / (2 df))``, the inflation of a standard error, comparable across terms.

    >>> fs.vif(fs.lm("mpg ~ wt + factor(cyl)", fs.datasets.load("mtcars"))).round(2)
                 gvif  df  adjusted
    term
    wt           2.58   1      1.61
    factor(cyl)  2.58   2      1.27
    """
    [state] = require_fits("vif", [fit])
    estimates, design = estimates_of(state), state.design
    coefficients, values = estimates.coefficients, estimates.values
    if not design.all_terms:
        advice = " For smooths, use fs.concurvity." if design.all_smooths else ""
        raise Error(f"vif needs a model with ordinary predictors, and {fit.formula!r} has none.{advice}")
    parts = [part for part in parts_of(state) if part.design.terms]
    if any(np.isinf(values[part.columns]).any() for part in parts):
        remedy = "Drop the terms at fault."
        raise Error(f"Under separation some coefficients have no variance to inflate. {remedy}")
    logs, df = np.hstack([_inflation(estimates, part) for part in parts])
    with np.errstate(over="ignore"):  # with hundreds of columns, the determinant can overflow
        columns = {"gvif": np.exp(logs), "df": df.astype(int), "adjusted": np.exp(logs / (2 * df))}
    notes = []
    if aliased := [name for name, b in zip(coefficients.labels(), values, strict=True) if math.isnan(b)]:
        notes.append(f"Aliased columns are left out: {listing(aliased)}.")
    if not design.has_constant:
        notes.append("With no intercept, the columns are not centred, so a mean far from zero inflates too.")
    frame = by_term(columns, [part.prefix + term.name for part in parts for term in part.design.terms])
    titles = {"gvif": "GVIF", "adjusted": "GVIF^(1/(2*Df))"}
    return anova_table(frame, ["Variance inflation factors", ""], notes, titles)


def _inflation(estimates: Estimates, part: PartColumns) -> Matrix:
    """Two rows: the logarithm of the factor of each of a part's terms, and its df."""
    state, coefficients, values = estimates.state, estimates.coefficients, estimates.values
    design, start = part.design, part.columns.start
    # Without the intercepts, the inverse of the covariance is the information of the centred predictors.
    ordinary = start + coefficients.of_columns(columns_of(design.terms))
    slopes = ordinary[~np.isnan(values[ordinary])]
    exact = state.method.unpenalised and not state.statistics.dispersion > 0  # sigma cancels, even then
    whole = state.workings.basis.root if exact else estimates.root
    # Only the span of the smooths' rows matters, and they may be dependent.
    curves = whole[np.setdiff1d(np.arange(len(values))[part.columns], coefficients.ordinary)]
    curves = _span_of(np.nan_to_num(curves).T) if len(curves) else curves.T
    root = triangle_of(np.hstack([whole[slopes].T, curves])).T
    if root.shape[1] < len(root) or not (np.abs(root.diagonal()) > SINGULAR * column_norms(root.T)).all():
        raise Error(
            f"The covariance of {state.call} is singular or undefined, so it shows no inflation. For the "
            "collinearity of its columns, use fs.vif or fs.alias on the fit from fs.lm."
        )
    x = solve_triangular(root, np.eye(len(root)), lower=True)
    of_terms = [coefficients.of_columns(term.columns) for term in design.terms]
    own = [np.flatnonzero(np.isin(slopes - start, each)) for each in of_terms]
    logs = [_log_gram(x[:, each]) + _log_gram(root[each].T) if len(each) else math.inf for each in own]
    return np.array([logs, [len(each) for each in own]])


def _log_gram(a: Matrix) -> float:
    """``log det(a' a)``."""
    return 2 * float(np.log(np.abs(triangle_of(a).diagonal())).sum())


def concurvity(fit: BasisFit, full: bool = True) -> pd.DataFrame:
    """The share of each smooth that other terms could fit, from 0 to 1. R: ``mgcv::concurvity``.

    It is to smooths what collinearity is to straight lines. Near 1, the data cannot say which term an effect
    belongs to, though the fit as a whole may be good.

    The table has a row per term, or per pair of ``term`` and ``other``. ``"para"`` stands, as in mgcv, for
    the first ordinary column. ``worst`` is the largest share of any function in the term's basis,
    ``observed`` is that of the fitted one, and ``estimate`` is the share of the basis as a whole.

    Each term of a ``gam`` is compared with all the others together or, with ``full=False``, with each in
    turn.

    >>> fit = fs.gam("mpg ~ s(wt, k=5) + s(disp, k=5)", fs.datasets.load("mtcars"))
    >>> fs.concurvity(fit)["worst"].round(2).to_dict()
    {'para': 0.0, 's(wt)': 0.93, 's(disp)': 0.93}
    """
    state = cast(RegressionState, require_fits("concurvity", [fit])[0])
    if not (state.coefficients and state.coefficients.smooths):
        remedy = "For that of ordinary terms, use fs.vif."
        raise Error(f"Concurvity is the overlap among a gam's smooths, and {state.call} has none. {remedy}")
    if state.predictor.labels:
        remedy = 'Find it from fs.gam of one class against the rest, with family="binomial".'
        raise Error(f"Concurvity is that of the columns of one linear predictor. {remedy}")
    if state.design.absorbed:
        remedy = "Write them as terms, as in 'y ~ s(x) + factor(g)'."
        raise Error(f"Concurvity needs a column for each level of the absorbed factors. {remedy}")
    x = reduce(state.points(state.frame.rows), intercept=state.design.intercept).about(0).x
    every, estimates = np.arange(x.shape[1]), np.nan_to_num(state.coefficients.basis_estimates)
    terms = {"para": every[:1]} if state.design.column_names else {}
    terms |= {term.name: every[term.columns] for term in state.coefficients.smooths}
    # A term competes only with those of its own linear predictor.
    spans = [every[part.columns] for part in parts_of(state)]
    beside = {name: next(span for span in spans if own[0] in span) for name, own in terms.items()}
    if one_of("full", full, (True, False)):
        index = pd.Index(list(terms), name="term")
        pairs = [(own, np.setdiff1d(beside[name], own)) for name, own in terms.items()]
    else:
        names = [(name, other) for name, other in permutations(terms, 2) if terms[other][0] in beside[name]]
        index = pd.MultiIndex.from_tuples(names, names=["term", "other"])
        pairs = [(terms[name], terms[other]) for name, other in names]
    shares = [_shares(x[:, own], estimates[own], x[:, others]) for own, others in pairs]
    return printed(pd.DataFrame(shares, index, ["worst", "observed", "estimate"], dtype=float))


def _span_of(columns: Matrix) -> Matrix:
    """Orthonormal columns with the same span, whatever the units of these."""
    lengths = column_norms(columns)
    if not lengths.any():
        return 0 * columns[:, :1]
    return orth(columns[:, lengths > 0] / lengths[lengths > 0], DEPENDENT)


def _shares(own: Matrix, estimates: Vector, others: Matrix) -> list[float]:
    span = _span_of(others)

    def share(values: Matrix) -> float:
        return ratio(float(np.square(span.T @ values).sum()), float(np.square(values).sum()))

    worst = min(1.0, float(np.linalg.norm(span.T @ _span_of(own), 2)) ** 2)
    return [worst, share(own @ estimates), share(own)]
