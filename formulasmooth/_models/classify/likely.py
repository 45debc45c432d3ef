"""A logistic or an ordinal classifier on the engine: its layout of coefficients, covariance and hat values.

Each of some equations has a coefficient for every column, and any constants follow those.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, ClassVar, cast

import numpy as np
import pandas as pd
from scipy.linalg.lapack import dtrtri
from scipy.special import logit

from formulasmooth._base import Deferred, Error, Mask, Matrix, Positions, Vector, cached, each
from formulasmooth._engine import Leverages, LinearPredictor, PenalisedFit, ResponseRows, unless_ones
from formulasmooth._engine.concave import ridged_cholesky
from formulasmooth._engine.objective import SharedColumnRows, row_blocks
from formulasmooth._families.classes import Multinomial, ProportionalOdds
from formulasmooth._formula import label
from formulasmooth._models.mixed.equations import MarginalEquations
from formulasmooth._smoothing import Rule, Scores, log_probabilities, observation_weights
from formulasmooth._state import ClassifierState, Coefficients, InMemory, Labels, RowEquations
from formulasmooth._state.classifier import ClassLink, LinearClasses, reported_rows

MOST_COEFFICIENTS = 5000  # the information matrix then takes 200 MB
HAT_RIDGE = 1e-13  # as a share of the information's trace, well above the rounding that inflates hat values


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


def require_size(odds: Odds, columns: int) -> None:
    """Refuse a model with no coefficient, or with too many."""
    equations, constants = odds.shape
    if not 0 < (size := equations * columns + constants) <= MOST_COEFFICIENTS:
        raise Error(
            f"{odds.count:,} classes and {columns:,} columns give {size:,} coefficients, and this method "
            f'takes from 1 to {MOST_COEFFICIENTS:,}. Change the terms, merge classes, or use method="lda".'
        )


@dataclass(eq=False)
class Likely(Rule):
    """``fit`` holds no coefficient, and ``axes`` takes its dense ones to the estimates."""

    odds: Odds
    rows: ResponseRows
    fit: PenalisedFit
    axes: Matrix
    solution: Vector  # the effects of any groups, and the dense coefficients
    separated: bool = False
    random: Positions = field(default_factory=lambda: np.arange(0))  # the places of any random effects

    refits = False  # whether ``left_out`` fits again where one step leaves doubt

    def estimates(self, dense: Matrix) -> Matrix:
        """From a row for each dense coefficient, one for each of the predictor's estimates."""
        return self.odds.by_predictor(self.axes @ dense)

    @cached
    def shares(self) -> Vector:
        """Of each row, in one observation."""
        return observation_weights(self.odds.weights) / self.odds.weights

    def _constants(self, coefficients: Matrix) -> Matrix:
        return coefficients[len(coefficients) - self.odds.shape[1] :]

    def scores_at(self, rows: ResponseRows, coefficients: Vector) -> Matrix:
        return self.odds.scores(rows.predictors(coefficients), self._constants(coefficients))

    def scores(self) -> Matrix:
        return self.scores_at(self.rows, self.solution)

    def redrawn(self, rng: np.random.Generator) -> Matrix:
        """The scores under new random effects."""
        return self.scores_at(self.rows, self.fit.redrawn(self.random, rng))

    def predictor(
        self, labels: Labels, columns: Sequence[str], shift: Vector, root: Callable[[], Matrix]
    ) -> LinearClasses:
        """The fit at any rows. ``root`` gives that of the covariance of the dense coefficients."""
        odds, estimates = self.odds, self.estimates(self.solution[self.fit.sizes[0] :])
        by_class = estimates.reshape(odds.count - 1, -1).T
        plain = LinearClasses(labels, odds.link, shift, by_class)
        if self.separated:
            return replace(plain, has_maximum=False)
        names, places = odds.names(columns, labels.index())
        values = reported_rows(odds.link, shift, estimates[:, None])[:, 0]
        values[~self.axes[places].any(axis=1)] = np.nan
        coefficients = Coefficients(names, values, columns=places)
        return replace(plain, coefficients=coefficients, covariance=Deferred(lambda: self.estimates(root())))

    @cached
    def _deletion(self) -> tuple[Vector, Matrix]:
        """Each row's hat value, and how its scores move in a Newton step without one of its observations."""
        fit, shares, n = self.fit, self.shares, len(self.rows.y)
        root = dtrtri(ridged_cholesky(fit.information, HAT_RIDGE))[0]
        root, at = fit.scaled(fit.joint_root(root)), fit.estimates
        with_constants = root @ self._constants(root).T

        def of_block(block: slice) -> tuple[Vector, Matrix]:
            rows = self.rows.take(block)
            eta, constants = rows.predictors(at), self._constants(at)
            leverages = Leverages.of(rows.covariances(root, fit.groups), rows.density(eta))
            inflated, changes = leverages.deletion(shares[block])
            moved = constants - np.einsum("kn,knc->nc", inflated, rows.spreads(with_constants))
            scores = self.odds.scores(list(eta + changes), moved)
            return leverages.hat, scores - self.odds.scores(eta, constants)

        parts = [slice(None)] if fit.groups else row_blocks(n, len(self.rows.linear) * self.rows.width)
        hats, changes = zip(*each(of_block, parts), strict=True)
        return np.concatenate(hats), np.vstack(changes)

    @property
    def hat(self) -> Vector:  # type: ignore[override]
        return self._deletion[0]

    def left_out(self) -> Matrix:
        scores, codes = self.scores() + self._deletion[1], self.odds.codes
        scores[self._alone, codes[self._alone]] = -np.inf
        return scores

    @property
    def _alone(self) -> Any:
        """The rows that hold a class's only observation. Without it, that class is never chosen."""
        return (np.bincount(self.odds.codes)[self.odds.codes] == 1) & (self.shares == 1)


class ClassEquations(RowEquations):
    """With two classes a row is one residual of a weighted least squares fit, and so has HC2 and HC3."""

    def __init__(self, state: ClassifierState) -> None:
        if state.design.random_smooths:
            raise Error(
                'The scores leave out the variation of the effects of s(g, bs="re"), so the errors would be '
                "too small. Write the term as (1 | g), or use fs.bootstrap with cluster=."
            )
        rule: Likely = state.rule
        super().__init__(state, rule.fit, lambda _: rule.rows, rule.estimates)

    def scores(self, part: InMemory, nested: Mask | None = None) -> Scores:
        scores, rule = super().scores(part, nested), self.state.rule
        return scores._replace(hat=lambda: rule.hat) if rule.odds.count == 2 else scores


class GroupedClassEquations(MarginalEquations):
    """Those of the likelihood in which the random effects are integrated out."""

    def __init__(self, state: Any) -> None:
        super().__init__(state)
        self.root = state.rule.odds.by_predictor(self.root)
