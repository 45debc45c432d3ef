"""What an additive model's user is told of its fit, as warnings and in the summary."""

from typing import cast

import numpy as np

from formulasmooth._base import Mask, Vector, listing
from formulasmooth._families.links import EPS
from formulasmooth._models.glm.result import poisson_limit_notes, separation_note
from formulasmooth._report import counted, number
from formulasmooth._state import FittedRows, Workings, terms_of
from formulasmooth._state.generalised import GlmLikelihood, GlmRows
from formulasmooth._state.regression import RegressionState
from formulasmooth._terms.additive import PenalisedTerm

NEARLY_FULL = 0.9  # of the most edf that a smooth can have
CERTAIN = 10 * EPS  # R's glm warns of a fitted mean this near the end of its range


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
