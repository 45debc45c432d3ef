"""What the logistic and the ordinal classifier share: a likelihood, its covariance and leave-one-out."""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import pandas as pd
from scipy.linalg.lapack import dtrtri

from formulasmooth._base.arrays import Matrix, Points, Positions, Vector, require_memory
from formulasmooth._base.cached import Deferred, cached
from formulasmooth._base.errors import Error
from formulasmooth._base.threads import progress
from formulasmooth._engine.irls import NotConverged
from formulasmooth._engine.rows import Submatrix
from formulasmooth._models.classify.basis import NewtonBasis
from formulasmooth._models.classify.maximum import Newton, ridged_cholesky
from formulasmooth._smoothing.classes import Rule, harden, observation_weights, softmax
from formulasmooth._smoothing.least_squares import LeastSquares, least_squares
from formulasmooth._smoothing.submodels import Submodel, Submodels
from formulasmooth._state.class_predictor import ClassLink, LinearClasses, reported_rows
from formulasmooth._state.coefficients import Coefficients
from formulasmooth._state.labels import Labels

MOST_COEFFICIENTS = 5000  # the information matrix then takes 200 MB
# The most work that leave-one-out may spend on refits, counted as refits times rows times coefficients.
REFIT_BUDGET = 1e8
REFIT_OVERHEAD = 300  # the fixed cost of a refit, as a number of rows
STEP_ERRORS = (-0.5, 2)  # a refit is taken to differ from one step by at most these shares of the step
# A step that moves no score by more than m changes the curvature by a share of about m, and errs by less.
ERROR_PER_MOVE = 5  # this many times that share leaves a margin
HIGH_LEVERAGE = 0.1  # above this, one Newton step may be far from the refit
HAT_RIDGE = 1e-13  # as a share of the information's trace, well above the rounding that inflates hat values


class Parametric(Rule):
    """A classifier fitted by maximum likelihood, in which a row of weight w counts as w observations.

    ``smoother`` is least squares on the same points and weights, which has found the aliased columns.
    """

    link: ClassVar[ClassLink]

    def __init__(self, smoother: LeastSquares, intercept: bool, codes: Positions, count: int) -> None:
        self.smoother, self.codes, self.count = smoother, codes, count
        rank, self.total = smoother.solution.rank, float(smoother.weights.sum())
        self.edf = self.size(rank)
        if not 0 < self.edf <= MOST_COEFFICIENTS:
            raise Error(
                f"{count:,} classes and {rank:,} columns give {self.edf:,} coefficients, and this method "
                f"takes from 1 to {MOST_COEFFICIENTS:,}. Change the terms, merge classes, or use "
                'method="lda".'
            )
        require_memory(len(codes) * (rank + 4 * count), "A logistic classifier", "Use fewer rows or terms.")
        self.basis, self.weights = NewtonBasis.of(smoother, intercept), smoother.weights / self.total
        self.shares = observation_weights(smoother.weights) / smoother.weights  # of a row, in one observation
        self.last, self.separated = self._maximise(self._z(), self.weights)
        self.solution = self.last.coefficients + (0 if self.separated else self.last.step)
        self.deviance = self.total * self.last.deviance

    @abstractmethod
    def size(self, rank: int) -> int:
        """The number of coefficients for a model matrix of this rank."""

    @property
    @abstractmethod
    def observations(self) -> float:
        """What R takes ``edf`` from to give the residual degrees of freedom."""

    @abstractmethod
    def names(self, columns: Sequence[str], classes: pd.Index) -> tuple[pd.Index, Positions]:
        """A label for each reported coefficient, and the column of the model matrix that it multiplies."""

    @abstractmethod
    def _maximise(self, z: Matrix, weights: Vector, near: Matrix | None = None) -> tuple[Newton, bool]:
        """The maximum under weights that add up to about 1, and whether the classes are separated.

        The iterations start at the coefficients ``near``, if they are given.
        """

    @abstractmethod
    def _scores(self, z: Matrix, coefficients: Matrix) -> Matrix:
        """The scores of points in the basis, of shape (n, classes)."""

    @abstractmethod
    def _to_predictors(self) -> Matrix:
        """The map from the coefficients in the basis to those of each linear predictor's shifted columns."""

    @abstractmethod
    def _delete(self, z: Matrix, root: Matrix) -> tuple[Vector, Matrix]:
        """Each row's hat value, and how its scores move in a Newton step without one of its observations.

        This is Pregibon's (1981) step. ``root @ root.T`` is the inverse of the information.
        """

    def _z(self) -> Matrix:
        return self.basis.columns(self.smoother.points)

    def scores(self) -> Matrix:
        return self._scores(self._z(), self.solution)

    def predictor(self, labels: Labels, columns: Sequence[str]) -> LinearClasses:
        """The fit at any rows. Its covariance is from the observed information."""
        mapping, shift = self._to_predictors(), self.basis.column_shift()
        estimates, (names, places) = mapping @ self.solution.T.ravel(), self.names(columns, labels.index())
        values = reported_rows(self.link, shift, estimates[:, None])[:, 0]
        values[~np.isin(places, self.basis.kept)] = np.nan

        def root() -> Matrix:
            return mapping @ dtrtri(ridged_cholesky(self.last.information, 0))[0] / np.sqrt(self.total)

        return LinearClasses(
            labels=labels,
            link=self.link,
            shift=shift,
            estimates=estimates.reshape(self.count - 1, -1).T,
            relations=self.smoother.relations,
            coefficients=None if self.separated else Coefficients(names, values, columns=places),
            covariance=None if self.separated else Deferred(root),
            has_maximum=not self.separated,
        )

    def submodels(self, points: Points, intercept: bool, limits: Vector) -> "ClassSubmodels":
        """The models made of some columns of these points, which belong to the same rows."""
        return ClassSubmodels(self, points, intercept, limits)

    @cached
    def _deletion(self) -> tuple[Vector, Matrix]:
        return self._delete(self._z(), dtrtri(ridged_cholesky(self.last.information, HAT_RIDGE))[0])

    @property
    def hat(self) -> Vector:  # type: ignore[override]
        return self._deletion[0]

    @cached
    def _doubtful(self) -> Positions:
        """The rows whose left-out class could differ between one Newton step and a full refit."""
        scores, (hat, change) = self.scores(), self._deletion
        own = np.ptp(change, axis=1, keepdims=True)
        # A row's step moves any other row's scores by about the geometric mean of their own moves, or less.
        doubt = np.fmin(1, ERROR_PER_MOVE * np.sqrt(own * own.max()))
        short, long = (
            harden(softmax(scores + (1 + error * doubt) * change)) == self.codes for error in STEP_ERRORS
        )
        return np.flatnonzero((short != long) | (hat * self.shares > HIGH_LEVERAGE))

    @property
    def refits(self) -> bool:
        """Whether ``left_out`` can afford to fit again without each doubtful row."""
        return len(self._doubtful) * (len(self.codes) + REFIT_OVERHEAD) * self.edf <= REFIT_BUDGET

    def left_out(self) -> Matrix:
        scores = self.scores() + self._deletion[1]
        # Without its only observation, a class is never chosen.
        alone = (np.bincount(self.codes)[self.codes] == 1) & (self.shares == 1)
        scores[alone, self.codes[alone]] = -np.inf
        if self.refits:
            z, doubtful = self._z(), self._doubtful[~alone[self._doubtful]]
            for i in progress(doubtful, len(doubtful), "Leaving out"):
                weights = self.weights.copy()
                weights[i] *= 1 - self.shares[i]
                scores[i] = np.nan
                # A row of little leverage hardly moves the maximum, so a step or two from it are enough.
                close = not self.separated and self.hat[i] * self.shares[i] <= HIGH_LEVERAGE
                with suppress(NotConverged):  # the summary counts the rows that the others cannot classify
                    refit = self._maximise(z, weights, self.solution if close else None)[0]
                    scores[i] = self._scores(z[[i]], refit.coefficients + refit.step)[0]
        return scores


@dataclass(eq=False)
class ClassSubmodels(Submodels):
    """Refits of a classifier. A model's rank is its number of coefficients."""

    whole: Parametric
    points: Points
    intercept: bool
    limits: Vector
    _scores: dict[bytes, Submodel] = field(default_factory=dict)

    def score(self, columns: Positions) -> Submodel:
        whole, key = self.whole, columns.tobytes()
        if not len(columns):
            return Submodel(0, 2 * whole.total * np.log(whole.count))
        if key not in self._scores:
            x = Submatrix(self.points, np.zeros(len(columns)), columns)
            intercept = self.intercept and columns[0] == 0
            weights, limits = whole.smoother.weights, self.limits[columns]
            basis = least_squares(x, np.empty((len(x), 0)), weights, intercept=intercept, limits=limits)
            fit = type(whole)(basis, intercept, whole.codes, whole.count)
            self._scores[key] = Submodel(int(fit.edf), fit.deviance)
        return self._scores[key]
