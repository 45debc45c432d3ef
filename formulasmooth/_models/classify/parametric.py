"""The logistic or the ordinal classifier of ordinary terms, which has a limit under separation."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, cast

import numpy as np
from scipy.linalg import block_diag
from scipy.special import softmax

from formulasmooth._base import Matrix, Points, Positions, Vector, cached, progress, require_memory
from formulasmooth._engine import NotConverged, PenalisedFit, ResponseRows, RowObjective, Shrinkage
from formulasmooth._engine.concave import ConcaveFit, NewtonBasis, maximum_or_limit
from formulasmooth._engine.rows import Submatrix
from formulasmooth._engine.separation import has_maximum
from formulasmooth._models.classify.likely import Likely, require_size
from formulasmooth._models.classify.odds import Odds
from formulasmooth._models.joint.model import pilot
from formulasmooth._smoothing import LeastSquares, Submodel, Submodels
from formulasmooth._smoothing.classes import harden
from formulasmooth._smoothing.least_squares import least_squares
from formulasmooth._state import Labels
from formulasmooth._state.class_predictor import LinearClasses

# The most work that leave-one-out may spend on refits, counted as refits times rows times coefficients.
REFIT_BUDGET = 1e8
REFIT_OVERHEAD = 300  # the fixed cost of a refit, as a number of rows
STEP_ERRORS = (-0.5, 2)  # a refit is taken to differ from one step by at most these shares of the step
# A step that moves no score by more than m changes the curvature by a share of about m, and errs by less.
ERROR_PER_MOVE = 5  # this many times that share leaves a margin
HIGH_LEVERAGE = 0.1  # above this, one Newton step may be far from the refit


class Parametric(Likely):
    """``smoother`` is least squares on the same points and weights, which has found the aliased columns."""

    def __init__(self, odds: Odds, smoother: LeastSquares, intercept: bool) -> None:
        rank, (equations, constants) = smoother.solution.rank, odds.shape
        require_size(odds, rank)
        held = len(odds.codes) * (rank + 4 * odds.count)
        require_memory(held, "A logistic classifier", "Use fewer rows or terms.")
        self.smoother, self.basis = smoother, (basis := NewtonBasis.of(smoother, intercept))
        odds = replace(odds, far_class=0 if basis.far_row is None else int(odds.codes[basis.far_row]))
        rows = odds.rows(basis.columns(smoother.points), np.arange(equations * rank).reshape(equations, rank))
        self.edf, self.start = rows.width, odds.start(rows, 0 if intercept else None)
        near = pilot(rows, len(rows.y), Shrinkage(0 * self.start), lambda _: [self.start])
        fit, separated = self._maximise(rows, *(near if basis.far_row is None else ()))
        axes = block_diag(np.kron(np.eye(equations), basis.column_root()), np.eye(constants))
        super().__init__(odds, rows, fit, axes, fit.coefficients + (0 if separated else fit.step), separated)

    def _maximise(self, rows: ResponseRows, *near: Vector) -> tuple[PenalisedFit, bool]:
        """The maximum, and whether the classes are separated. It starts from any coefficients ``near``."""
        total = len(rows.y) if rows.weights is None else float(rows.weights.sum())
        evaluate = partial(ConcaveFit.at, RowObjective(rows.reduce, total), Shrinkage(0 * self.start))
        first = next(filter(None, map(evaluate, [*near, self.start])), None)
        if found := first and maximum_or_limit(first, partial(_is_separated, rows), self.basis.farthest):
            return found
        raise NotConverged(
            "The classifier's likelihood did not converge. Extreme values of a predictor are the usual "
            'cause: correct them, or take logs. method="lda" needs no iterations.'
        )

    def linear_classes(self, labels: Labels, columns: Sequence[str]) -> LinearClasses:
        """The fit at any rows. Its covariance is from the observed information."""
        own = self.predictor(labels, columns, self.basis.column_shift(), lambda: self.fit.root)
        return replace(own, relations=self.smoother.relations)

    def submodels(self, points: Points, intercept: bool, limits: Vector) -> "ClassSubmodels":
        """The models made of some columns of these points, which belong to the same rows."""
        return ClassSubmodels(self.odds, points, intercept, limits)

    @cached
    def _doubtful(self) -> Positions:
        """The rows whose left-out class could differ between one Newton step and a full refit."""
        scores, (hat, change) = self.scores(), self._deletion
        own = np.ptp(change, axis=1, keepdims=True)
        # A row's step moves any other row's scores by about the geometric mean of their own moves, or less.
        doubt = np.fmin(1, ERROR_PER_MOVE * np.sqrt(own * own.max()))
        short, long = (
            harden(softmax(scores + (1 + error * doubt) * change, axis=1)) == self.odds.codes
            for error in STEP_ERRORS
        )
        return np.flatnonzero((short != long) | (hat * self.shares > HIGH_LEVERAGE))

    @property
    def refits(self) -> bool:  # type: ignore[override]
        return len(self._doubtful) * (len(self.rows.y) + REFIT_OVERHEAD) * self.edf <= REFIT_BUDGET

    def left_out(self) -> Matrix:
        scores = super().left_out()
        doubtful = self._doubtful[~self._alone[self._doubtful]] if self.refits else []
        for i in progress(doubtful, len(doubtful), "Leaving out"):
            weights = self.odds.weights.copy()
            weights[i] *= 1 - self.shares[i]
            scores[i] = np.nan
            # A row of little leverage hardly moves the maximum, so a step or two from it are enough.
            close = not self.separated and self.hat[i] * self.shares[i] <= HIGH_LEVERAGE
            with suppress(NotConverged):  # the summary counts the rows that the others cannot classify
                refit = self._maximise(replace(self.rows, weights=weights), *[self.solution] * int(close))[0]
                scores[i] = self.scores_at(self.rows.take([i]), refit.coefficients + refit.step)[0]
        return scores


def _is_separated(rows: ResponseRows, fit: PenalisedFit) -> bool:
    """Whether the iterations that ended at this fit were following a separating direction."""

    def of_block(own: ResponseRows) -> bool:
        change = own.predictors(fit.step)
        if has_maximum(1.0, 2 * np.abs(change)):  # this bounds the moves, and is quicker
            return True
        return has_maximum(1.0, cast(Any, own.family).moves(own.y, own.predictors(fit.coefficients), change))

    return not rows.reduce(of_block, all)


@dataclass(eq=False)
class ClassSubmodels(Submodels):
    """Refits of a classifier. A model's rank is its number of coefficients."""

    odds: Odds
    points: Points
    intercept: bool
    limits: Vector
    _scores: dict[bytes, Submodel] = field(default_factory=dict)

    def score(self, columns: Positions) -> Submodel:
        weights, key = self.odds.weights, columns.tobytes()
        if not len(columns):
            return Submodel(0, 2 * weights.sum() * np.log(self.odds.count))
        if key not in self._scores:
            x = Submatrix(self.points, np.zeros(len(columns)), columns)
            intercept, limits = self.intercept and columns[0] == 0, self.limits[columns]
            basis = least_squares(x, np.empty((len(x), 0)), weights, intercept=intercept, limits=limits)
            own = Parametric(self.odds, basis, intercept)
            self._scores[key] = Submodel(int(own.edf), own.fit.deviance)
        return self._scores[key]
