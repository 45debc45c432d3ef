"""Separation in an additive model. A penalty keeps its axes finite, so only the others can run away."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from formulasmooth._base.arrays import Mask, Matrix, Points, Vector
from formulasmooth._base.errors import Error, listing
from formulasmooth._dask.scoring import PartitionedProblem, UnreadMatrix
from formulasmooth._formula import Term
from formulasmooth._likelihood.irls import GlmProblem, NotConverged
from formulasmooth._likelihood.scoring import Submatrix
from formulasmooth._likelihood.separation import coefficient_signs
from formulasmooth._models.gam.basis import PenalisedTerm
from formulasmooth._models.gam.penalties import Penalties

EXACT = 1e-9  # where IRLS stops along a separating direction, the rows that it separates are closer than this


class Separated(Exception):
    """The unpenalised axes fit some rows exactly, along these directions of the shifted columns."""

    def __init__(self, finite: Mask, directions: Matrix) -> None:
        self.finite, self.directions = finite, directions


@dataclass(frozen=True)
class Along:
    """A matrix times some axes, a block of rows at a time."""

    points: Points
    axes: Matrix

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.axes.shape[1]

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, rows: Any) -> Matrix:
        return self.points[rows] @ self.axes


def fitted_exactly(problem: GlmProblem, eta: Vector, within: float) -> Mask:
    """The rows whose mean is this near a response that only an infinite linear predictor fits."""
    return (problem.family.side(problem.y) != 0) & ~(np.abs(problem.y - problem.family.mean(eta)) > within)


def require_maximum(problem: GlmProblem, penalties: Penalties, eta: Vector) -> None:
    """Raise ``Separated`` if the likelihood has no maximum. ``eta`` is where the iterations ended, or NaN."""
    assert problem.shift is not None
    if isinstance(problem, PartitionedProblem):  # ``eta`` holds only the extremes
        gaps = np.abs(np.subtract.outer(problem.family.mean(eta), problem.family.link.asymptotes))
        exact = problem.family.side(np.array([problem.y.min(), problem.y.max()])).any()
        suspect = exact & (np.isnan(eta) | (gaps <= EXACT).any(axis=1))
    else:
        suspect = fitted_exactly(problem, eta, EXACT)
    if not (penalties.free.any() and suspect.any()):
        return
    axes = penalties.axes[:, penalties.free]
    shift, count = problem.shift, axes.shape[1]
    points: Any = Along(Submatrix(problem.points, shift), axes)
    if isinstance(problem, PartitionedProblem):
        basis, points = cast(Any, problem.basis), UnreadMatrix((len(problem.y), count))
        problem = replace(problem, basis=lambda rows: Along(Submatrix(basis(rows), shift), axes))
    try:
        estimate = replace(problem, points=points, limits=problem.limits[:count], shift=np.zeros(count)).fit()
    except NotConverged:
        return
    if estimate.separated:
        raise Separated(estimate.finite, axes @ estimate.directions)


def refuse_complete(found: Separated, terms: Sequence[Term | PenalisedTerm], problem: GlmProblem) -> None:
    """Raise an error if no rows are left from which to choose the penalties."""
    if not found.finite.any():
        moved = coefficient_signs(found.directions, cast(Vector, problem.shift))
        names = [term.name for term in terms if moved[term.columns].any()]
        raise Error(
            f"Complete separation: the unpenalised part of {listing(names)} predicts every response "
            "exactly, so the likelihood has no maximum and no curve can be estimated. Drop or coarsen the "
            "term that separates."
        )
