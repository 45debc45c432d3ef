"""A method whose tuning value is still open: what a search needs to know about it."""

from abc import ABC, abstractmethod
from copy import copy
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from formulasmooth._base.arrays import Mask, Matrix, Vector
from formulasmooth._smoothing.protocol import Smoother


class Score(NamedTuple):
    """How one candidate fits. Sums run over rows, and over responses if there are several."""

    edf: float
    rss: float
    press: float  # the weighted sum of squared leave-one-out residuals
    largest_hat: float


def total_score(parts: Matrix) -> Matrix:
    """The scores of separate sets of rows, stacked along the first axis, as the score of them all."""
    return np.concatenate([parts[..., :3].sum(axis=0), parts[..., 3:].max(axis=0)], axis=-1)


class Tunable(ABC):
    """One method at fixed points and weights. It holds what all candidates share, such as a sort."""

    argument: str  # the tuning argument's public name
    weights: Vector
    scales: Vector  # needed only with ``per_predictor``
    per_predictor = False  # whether ``at`` takes a vector, and ``limits`` counts in multiples of ``scales``
    refits = False  # whether leave-one-out is a true refit, which is still defined where h is 1
    copies = 1.0  # the whole job, as a multiple of this part of it
    criterion: Literal["loocv", "gcv"] = "loocv"  # the one that "auto" starts from
    scored_rows: Mask | None = None  # the rows that a ``Score`` covers, apart from its edf; None for all

    def among(self, rows: int) -> None:
        """Note that this is one level among so many rows, as the compiler may pay for them together."""
        self.copies = rows / len(self.weights)

    def scoring(self, rows: Mask) -> Self:
        """The same fits, judged on these rows alone. It needs a method whose ``refits`` is false."""
        family = copy(self)
        family.scored_rows = rows
        return family

    def lenient(self) -> Self:
        """The family in which a small level does not limit the tuning value of the others."""
        return self

    def within_reach(self, values: Any) -> Any:
        """The tuning values that these rows take in place of those given, if they are a small level."""
        return values

    @abstractmethod
    def at(self, value: Any) -> Smoother:
        """The smoother for one tuning value."""

    @abstractmethod
    def limits(self) -> tuple[float, float]:
        """The positive range to search, from the roughest fit to the smoothest."""

    def steps(self) -> Vector | None:
        """Where the fit changes in jumps: a value for each fit, ascending. Past the last, it is smooth."""
        return None

    def cost(self, per_row: bool) -> float:
        """The work of one ``score``, in passes over one row. The search is finer where this is small."""
        return len(self.weights)

    def batch(self) -> float:
        """The value up to which one call to ``scores`` should score ``steps``; 0 if they share no work."""
        return 0

    def scores(self, values: Vector, y: Matrix) -> Matrix:
        """Score some ``steps``, ascending: a row for each, with the fields of ``Score``.

        A row of NaN leaves that step to ``score``.
        """
        return np.array([self.score(value, y) for value in values])

    def size(self) -> str:
        """How many rows a fit has to work with, for a message that there may be too few."""
        return f"the fit has {len(self.weights):,}"

    def score(self, value: Any, y: Matrix, per_row: bool = True) -> Score:
        """Score one candidate. With ``per_row=False`` a method may leave the last two fields NaN."""
        smoother = self.at(value)
        fitted, _, hat = smoother.sweep(y, hat=True)
        residuals = y - fitted
        left_out = smoother.leave_one_out(y, residuals, hat)
        rows = slice(None) if self.scored_rows is None else self.scored_rows
        rss, press = (float(np.sum(self.weights[rows] @ e[rows] ** 2)) for e in (residuals, left_out))
        return Score(float(hat.sum()), rss, press, float(hat[rows].max(initial=0)))
