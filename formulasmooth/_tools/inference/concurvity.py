"""Concurvity: how well the other terms of an additive model can imitate each smooth."""

from typing import cast

import numpy as np
import pandas as pd
from scipy.linalg import orth

from formulasmooth._base.arrays import Matrix, Vector
from formulasmooth._base.errors import Error, one_of
from formulasmooth._numerics.qr import reduce
from formulasmooth._numerics.rank import column_norms
from formulasmooth._report.anova_table import tabular
from formulasmooth._results.basis import BasisFit
from formulasmooth._smoothing.criteria import ratio
from formulasmooth._state.fit import parts_of
from formulasmooth._state.regression import RegressionState
from formulasmooth._tools.checks import require_fits

DEPENDENT = 1e-10  # a direction this short, among columns of length 1, is rounding error


@tabular
def concurvity(fit: BasisFit, full: bool = True) -> pd.DataFrame:
    """The share of each smooth that other terms could fit, from 0 to 1. R: ``mgcv::concurvity``.

    It is to smooths what collinearity is to straight lines. Near 1, the data cannot say which term an effect
    belongs to, though the fit as a whole may be good.

    Parameters
    ----------
    fit : AdditiveFit
    full : bool
        Compare each term with all the others together. If False, compare it with each in turn.

    Returns
    -------
    DataFrame
        A row per term, or per pair of ``term`` and ``other``. ``"para"`` stands, as in mgcv, for the first
        ordinary column. ``worst`` is the largest share of any function in the term's basis, ``observed`` is
        that of the fitted one, and ``estimate`` is the share of the basis as a whole.

    Examples
    --------
    >>> fit = fs.gam("mpg ~ s(wt, k=5) + s(disp, k=5)", fs.datasets.load("mtcars"))
    >>> fs.concurvity(fit)["worst"].round(2).to_dict()
    {'para': 0.0, 's(wt)': 0.93, 's(disp)': 0.93}
    """
    state = cast(RegressionState, require_fits("concurvity", [fit])[0])
    if not (state.coefficients and state.coefficients.smooths):
        raise Error(
            f"Concurvity is the overlap among a gam's smooths, and {state.call} has none. For that of "
            "ordinary terms, use fs.vif."
        )
    if state.predictor.labels:
        raise Error(
            "Concurvity is that of the columns of one linear predictor. Find it from fs.gam of one class "
            'against the rest, with family="binomial".'
        )
    if state.design.absorbed:
        raise Error(
            "Concurvity needs a column for each level of the absorbed factors. Write them as terms, as in "
            "'y ~ s(x) + factor(g)'."
        )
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
        names = [
            (name, other)
            for name in terms
            for other in terms
            if other != name and terms[other][0] in beside[name]
        ]
        index = pd.MultiIndex.from_tuples(names, names=["term", "other"])
        pairs = [(terms[name], terms[other]) for name, other in names]
    shares = [_shares(x[:, own], estimates[own], x[:, others]) for own, others in pairs]
    return pd.DataFrame(shares, index, ["worst", "observed", "estimate"], dtype=float)


def span_of(columns: Matrix) -> Matrix:
    """Orthonormal columns with the same span, whatever the units of these."""
    lengths = column_norms(columns)
    if not lengths.any():
        return 0 * columns[:, :1]
    return orth(columns[:, lengths > 0] / lengths[lengths > 0], DEPENDENT)


def _shares(own: Matrix, estimates: Vector, others: Matrix) -> list[float]:
    span = span_of(others)

    def share(values: Matrix) -> float:
        return ratio(float(np.square(span.T @ values).sum()), float(np.square(values).sum()))

    worst = min(1.0, float(np.linalg.norm(span.T @ span_of(own), 2)) ** 2)
    return [worst, share(own @ estimates), share(own)]
