"""Separation in an additive model. A penalty keeps its axes finite, so only the others can run away."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from formulasmooth._base import Error, Matrix, Points, listing
from formulasmooth._engine import NotConverged, Problem, Separation
from formulasmooth._engine.rows import Pass, Submatrix
from formulasmooth._engine.separation import coefficient_signs, may_be_separated
from formulasmooth._formula import Term
from formulasmooth._terms.additive import PenalisedTerm
from formulasmooth._terms.penalties import Penalties

EXACT = 1e-9  # where IRLS stops along a separating direction, the rows that it separates are closer than this


class Separated(Exception):
    """The unpenalised axes fit some rows exactly, along these directions of the shifted columns."""

    def __init__(self, separation: Separation) -> None:
        self.separation = separation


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


def require_maximum(problem: Problem, penalties: Penalties, last: Pass, converged: bool) -> None:
    """Raise ``Separated`` if the likelihood has no maximum. ``last`` is where the iterations ended."""
    if not (penalties.free.any() and may_be_separated(problem.totals, last, EXACT if converged else np.inf)):
        return
    axes, shift = penalties.axes[:, penalties.free], problem.shifted(None)
    limits = problem.limits[: axes.shape[1]]
    free = problem.transformed(lambda x: Along(Submatrix(x, shift), axes), limits, np.zeros(len(limits)))
    with suppress(NotConverged):
        if found := free.fit().separation:
            raise Separated(found._replace(directions=axes @ found.directions))


def refuse_complete(found: Separation, terms: Sequence[Term | PenalisedTerm], problem: Problem) -> None:
    """Raise an error if no rows are left from which to choose the penalties."""
    if not found.finite.any():
        moved = coefficient_signs(found.directions, problem.shifted(None))
        names = [term.name for term in terms if moved[term.columns].any()]
        raise Error(
            f"Complete separation: the unpenalised part of {listing(names)} predicts every response "
            "exactly, so the likelihood has no maximum and no curve can be estimated. Drop or coarsen the "
            "term that separates."
        )
