"""How the logistic and the ordinal classifier lay out their coefficients for the engine.

Each of some equations has a coefficient for every column, and any constants follow those.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar, cast

import numpy as np
import pandas as pd
from scipy.special import logit

from formulasmooth._base import Matrix, Positions, Vector
from formulasmooth._engine import ResponseRows, SharedColumnRows
from formulasmooth._engine.objective import LinearPredictor, unless_ones
from formulasmooth._families.classes import Multinomial, ProportionalOdds
from formulasmooth._formula import label
from formulasmooth._smoothing.classes import log_probabilities
from formulasmooth._state.class_predictor import ClassLink


@dataclass(frozen=True, eq=False)
class Odds(ABC):
    """A model of these classes, in which a row of weight w counts as w observations."""

    link: ClassVar[ClassLink]
    codes: Positions
    weights: Vector
    count: int
    far_class: int = 0  # that of a far row, if there is one

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """The numbers of equations and of constants."""

    @property
    @abstractmethod
    def observations(self) -> float:
        """What R takes ``edf`` from to give the residual degrees of freedom."""

    @abstractmethod
    def rows(self, x: Matrix, places: Positions) -> ResponseRows:
        """``places`` has a row for each equation: the positions of its coefficients of the columns x."""

    @abstractmethod
    def null(self) -> tuple[Vector, Vector]:
        """The intercept of each equation and the constants, in the fit that has no other terms."""

    @abstractmethod
    def scores(self, eta: Sequence[Vector], constants: Matrix) -> Matrix:
        """The (n, classes) scores, from the engine's linear predictors and one row of constants or n."""

    @abstractmethod
    def by_predictor(self, estimates: Matrix) -> Matrix:
        """From a row for each estimate, one for each column in each predictor of ``LinearClasses``."""

    @abstractmethod
    def names(self, columns: Sequence[str], classes: pd.Index) -> tuple[pd.Index, Positions]:
        """A label for each reported coefficient, and the column that it multiplies."""

    def start(self, rows: ResponseRows, intercept: int | None) -> Vector:
        """The coefficients of the null fit, given the position of any constant column."""
        if intercept is None:
            return np.zeros(rows.width)
        out, (intercepts, constants) = np.zeros(rows.width), self.null()
        for own, value in zip(rows.linear, intercepts, strict=False):
            out[own.places[intercept]] = value / own.x[0, intercept]
        out[rows.width - len(constants) :] = constants
        return out


class Logistic(Odds):
    """Scores are log odds against the first class. R: ``nnet::multinom``."""

    link = "logit"

    @property
    def shape(self) -> tuple[int, int]:
        return self.count - 1, 0

    @property
    def observations(self) -> float:
        return len(self.codes) * (self.count - 1)

    @property
    def _swap(self) -> Positions:
        """The engine takes a far row's class as the first, so that its curvature is on the diagonal."""
        swap = np.arange(self.count)
        swap[[0, self.far_class]] = self.far_class, 0
        return swap

    def rows(self, x: Matrix, places: Positions) -> ResponseRows:
        linear = [LinearPredictor(x, own) for own in places]
        codes = cast(Vector, self._swap[self.codes])
        return SharedColumnRows(Multinomial(), codes, unless_ones(self.weights), linear, places.size)

    def null(self) -> tuple[Vector, Vector]:
        logs = np.log(np.bincount(self.codes, self.weights))[self._swap]
        return logs[1:] - logs[0], np.empty(0)

    def scores(self, eta: Sequence[Vector], constants: Matrix) -> Matrix:
        scores = np.array([np.zeros_like(eta[0]), *eta])
        return (scores[self._swap] - scores[self.far_class] if self.far_class else scores).T

    def by_predictor(self, estimates: Matrix) -> Matrix:
        equations = list(estimates.reshape(self.count - 1, -1))
        return self.scores(equations, np.empty(0)).T[1:].reshape(estimates.shape)

    def names(self, columns: Sequence[str], classes: pd.Index) -> tuple[pd.Index, Positions]:
        names = pd.MultiIndex.from_product([classes[1:], columns], names=["class", "term"])
        return names, np.tile(np.arange(len(columns)), self.count - 1)


class Ordinal(Odds):
    """Scores are log probabilities. R: ``MASS::polr``.

    As in mgcv's ``ocat``, the engine has an intercept for the first cut. The constants are the others.
    """

    link = "cumulative logit"

    @property
    def shape(self) -> tuple[int, int]:
        return 1, self.count - 2

    @property
    def observations(self) -> float:
        return float(self.weights.sum())

    def rows(self, x: Matrix, places: Positions) -> ResponseRows:
        later = np.arange(1, self.count - 1)
        upper, lower = ((self.codes == classes[:, None]).T.astype(float) for classes in (later, later + 1))
        cuts = [LinearPredictor(own, places.size + later - 1) for own in (upper, lower)]
        linear, width = [LinearPredictor(x, places[0]), *cuts], places.size + len(later)
        codes = cast(Vector, self.codes)
        return ResponseRows(ProportionalOdds(self.count), codes, unless_ones(self.weights), linear, width)

    def null(self) -> tuple[Vector, Vector]:
        below = np.bincount(self.codes, self.weights).cumsum()
        cuts = logit(below[:-1] / below[-1])
        return -cuts[:1], cuts[1:] - cuts[0]

    def scores(self, eta: Sequence[Vector], constants: Matrix) -> Matrix:
        return log_probabilities(np.insert(constants, 0, 0, axis=-1) - eta[0][:, None])

    def by_predictor(self, estimates: Matrix) -> Matrix:
        width = len(estimates) - self.shape[1]
        out = np.concatenate([-estimates[:width]] * (self.count - 1))
        out[width::width] += estimates[width:]
        return out

    def names(self, columns: Sequence[str], classes: pd.Index) -> tuple[pd.Index, Positions]:
        cuts = (f"{label(below)}|{label(above)}" for below, above in pairwise(classes))
        places = np.pad(np.arange(1, len(columns)), (0, self.count - 1))
        return pd.Index([*columns[1:], *cuts], name="term"), places


ODDS: dict[str, type[Odds]] = {"logistic": Logistic, "ordinal": Ordinal}
