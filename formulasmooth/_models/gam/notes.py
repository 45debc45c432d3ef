"""What an additive model's user is told of its fit: warnings, notes, and the check of each basis."""

from typing import cast

import numpy as np
import pandas as pd

from formulasmooth._base import Mask, Matrix, Positions, Vector, listing, whole
from formulasmooth._families import EPS
from formulasmooth._models.glm.result import poisson_limit_notes, separation_note
from formulasmooth._report import counted, number
from formulasmooth._state import FittedRows, RegressionState, Workings, terms_of
from formulasmooth._state.generalised import GlmLikelihood, GlmRows
from formulasmooth._terms import PenalisedTerm
from formulasmooth._terms.bases.protocol import evaluate

NEARLY_FULL = 0.9  # of the most edf that a smooth can have
CERTAIN = 10 * EPS  # R's glm warns of a fitted mean this near the end of its range
MOST_ROWS = 5000  # as in mgcv, a sample of this size stands for more rows
NEIGHBOURS = 3  # of each row, in several variables, as in mgcv
STEP = 1e-3  # of a variable's range: mgcv's step for the slopes that scale a tensor product's variables


def fit_warnings(state: RegressionState) -> list[str]:
    """The notes that are also warnings."""
    if state.method.additive_errors or state.family.is_joint:
        return []
    likelihood, notes = cast(GlmLikelihood, state.workings.likelihood), poisson_limit_notes(state)
    criterion = state.statistics["criterion"]
    if state.predictor.separated:
        notes.append(separation_note(state, "fs.anova(smaller, larger)"))
    if state.source.in_memory:
        exact = _certain(likelihood)
        count, which = int(exact.sum()), f" ({listing(state.frame.rows.index[exact])})"
    else:
        count, which = int(state.workings.summed(certain_rows)[0]), ""
    if count and terms_of(state):
        fitted, ends = ("probabilities", "0 or 1") if state.family.is_proportion else ("means", "0")
        reml = 'method="reml", ' if criterion in ("gcv", "ubre") else ""
        notes.append(
            f"The fitted {fitted} are numerically {ends} in {counted(count, 'row')}{which}. This is "
            "separation, or nearly: there the data do not bound the curves, so their standard errors and "
            f"tests mean little. Try {reml}a smaller k, or a fixed edf=."
        )
    elif not state.statistics["converged"]:
        notes.append(
            f"The search for the penalties did not converge: {criterion.upper()} was still falling "
            f"where the {state.family.link.name} link stopped giving a fit. The estimates hold for the "
            f'penalties reached. Try link="{state.family.safe_link}", a smaller k, or a fixed edf=.'
        )
    return notes


def _certain(likelihood: GlmLikelihood) -> Mask:
    """The rows that are not separated, but whose mean is at a response that no finite predictor fits."""
    family, y, eta = likelihood.family, likelihood.problem.y, likelihood.eta
    return (family.side(y) != 0) & np.isfinite(eta) & (np.abs(y - family.mean(eta)) <= CERTAIN)


def certain_rows(workings: Workings, rows: FittedRows) -> Vector:
    """The number of these rows whose fitted mean is numerically at the end of its range."""
    return np.array([_certain(cast(GlmRows, rows).likelihood).sum()])


def is_chosen(state: RegressionState, term: PenalisedTerm) -> bool:
    """Whether the criterion chose any of a term's penalties."""
    selected = state.call.options["select"] and term.null_dim
    return not term.smooth.fx and term.smooth.edf is None and bool(None in term.smooth.sp or selected)


def stiffness_notes(state: RegressionState) -> list[str]:
    """Advice to raise k, for the penalised terms that use nearly all of it and whose data allow more."""
    assert state.coefficients
    full = [
        f"{term.name} ({number(shown.edf, 3)} of at most {term.functions.width})"
        for term, shown in zip(terms_of(state), state.coefficients.smooths, strict=True)
        if term.can_grow and is_chosen(state, term) and shown.edf > NEARLY_FULL * term.functions.width
    ]
    if not full or len(state.coefficients.names) >= state.n:
        return []
    return [
        f"The edf is close to the limit set by k for {listing(full)}. The curve may be too stiff: "
        "fit again with a larger k, and see whether it changes."
    ]


def basis_check(state: RegressionState, draws: int, seed: int) -> pd.DataFrame:
    """``AdditiveFit.basis_check``, which documents the arguments."""
    assert state.coefficients
    rng, draws = np.random.default_rng(whole("seed", seed, 0)), whole("draws", draws)
    rows = np.arange(state.n) if state.n <= MOST_ROWS else rng.choice(state.n, MOST_ROWS, replace=False)
    residuals, values = state.rows.deviance_residuals[rows], state.frame.rows.values
    factors, found = {factor.name for factor in state.design.factors}, {}
    for term, reported in zip(terms_of(state), state.coefficients.smooths, strict=True):
        index = p_value = np.nan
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
