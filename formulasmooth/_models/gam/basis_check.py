"""Whether the residuals keep a pattern that a larger basis could fit (Wood 2017, section 5.9)."""

import math

import numpy as np
import pandas as pd

from formulasmooth._base import Matrix, Positions, Vector
from formulasmooth._base.errors import whole
from formulasmooth._state import terms_of
from formulasmooth._state.regression import RegressionState
from formulasmooth._terms.additive import PenalisedTerm
from formulasmooth._terms.bases.protocol import evaluate

MOST_ROWS = 5000  # as in mgcv, a sample of this size stands for more rows
NEIGHBOURS = 3  # of each row, in several variables, as in mgcv
STEP = 1e-3  # of a variable's range: mgcv's step for the slopes that scale a tensor product's variables


def basis_check(state: RegressionState, draws: int, seed: int) -> pd.DataFrame:
    """``AdditiveFit.basis_check``, which documents the arguments."""
    assert state.coefficients
    rng, draws = np.random.default_rng(whole("seed", seed, 0)), whole("draws", draws)
    rows = np.arange(state.n) if state.n <= MOST_ROWS else rng.choice(state.n, MOST_ROWS, replace=False)
    residuals, values = state.rows.deviance_residuals[rows], state.frame.rows.values
    factors, found = {factor.name for factor in state.design.factors}, {}
    for term, reported in zip(terms_of(state), state.coefficients.smooths, strict=True):
        index = p_value = math.nan
        if factors.isdisjoint(term.variables) and residuals.any():
            x = np.column_stack([values[name][rows] for name in term.variables])
            if term.smooth.kind != "s" and x.shape[1] > 1:
                x = _scaled_by_slopes(term, state.coefficients.basis_estimates[term.columns], x)
            pairs = _neighbours(x)
            observed = _local_variance(residuals, pairs)
            shuffled = np.array([_local_variance(rng.permutation(residuals), pairs) for _ in range(draws)])
            index, p_value = observed / np.mean(residuals**2), float(np.mean(shuffled < observed))
        found[term.name] = term.functions.width, reported.edf, index, p_value
    columns = {"max_edf": int, "edf": float, "k_index": float, "p_value": float}
    table = pd.DataFrame(list(found.values()), pd.Index(list(found), name="term"), list(columns))
    return table.astype(columns)


def _local_variance(residuals: Vector, pairs: tuple[Positions, Positions]) -> float:
    return float(np.mean((residuals[pairs[0]] - residuals[pairs[1]]) ** 2)) / 2


def _neighbours(x: Matrix) -> tuple[Positions, Positions]:
    """Pairs of rows that are close: consecutive in one variable, or each with its nearest in several."""
    if x.shape[1] == 1:
        order = np.argsort(x[:, 0], kind="stable")
        return order[:-1], order[1:]
    from scipy.spatial import KDTree

    own, nearest = np.arange(len(x))[:, None], KDTree(x).query(x, NEIGHBOURS + 1)[1]
    # Among tied points a row need not come first in its own list.
    others = np.argsort(nearest == own, axis=1, kind="stable")[:, :NEIGHBOURS]
    return own, np.take_along_axis(nearest, others, axis=1)


def _scaled_by_slopes(term: PenalisedTerm, coefficients: Vector, x: Matrix) -> Matrix:
    """A tensor product's variables have no common unit, so each gets a range equal to its mean slope."""

    def curve(at: Matrix) -> Vector:
        located = term.functions.locate(list(at.T))
        return evaluate(term.functions, located, slice(None), len(at)) @ coefficients

    spans = np.ptp(x, axis=0)
    spans[spans == 0] = 1  # a sample of the rows can miss a rare value
    changes = np.array([np.abs(curve(x + step) - curve(x)).mean() for step in np.diag(STEP * spans)])
    return (x - x.min(axis=0)) / spans * changes / (STEP * spans)
