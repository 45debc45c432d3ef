"""The state of a classifier."""

from dataclasses import dataclass
from typing import Any, Protocol, cast

import numpy as np
import pandas as pd

from formulasmooth._base.arrays import Matrix, Points, Positions, Vector
from formulasmooth._base.cached import cached
from formulasmooth._base.errors import listing, warn
from formulasmooth._formula import DesignRows, ModelFrame
from formulasmooth._smoothing.classes import Rule, harden
from formulasmooth._smoothing.least_squares import LeastSquares
from formulasmooth._smoothing.submodels import Submodels
from formulasmooth._state.class_predictor import ClassPredictor
from formulasmooth._state.fit import FitState
from formulasmooth._state.labels import Labels
from formulasmooth._state.projection import aliasing_limits
from formulasmooth._state.reliability import warn_if_undetermined
from formulasmooth._state.source import InMemory, in_place


class LikelihoodRule(Protocol):
    """What a rule that maximises a likelihood adds."""

    smoother: LeastSquares

    def submodels(self, points: Points, intercept: bool, limits: Vector) -> Submodels: ...


@dataclass(frozen=True, eq=False)
class ClassWorkings:
    """A classifier on its own rows."""

    source: InMemory
    rule: Rule

    @property
    def basis(self) -> LeastSquares:
        """For a likelihood, least squares on the same columns, which has found those that are aliased."""
        return cast(LikelihoodRule, self.rule).smoother

    @property
    def hat(self) -> Vector | None:
        return self.rule.hat

    def submodels(self, frame: ModelFrame | None) -> Submodels:
        """For a likelihood, the models made of its own columns, or of another frame's on the same rows."""
        frame, rule = frame or self.source.frame, cast(LikelihoodRule, self.rule)
        return rule.submodels(frame.rows, frame.design.intercept, aliasing_limits(frame.design))


@dataclass(frozen=True, eq=False, kw_only=True)
class ClassifierState(FitState):
    """A rule that gives each class a score. Matrices have a row per point and a column per class."""

    predictor: ClassPredictor

    @property
    def labels(self) -> Labels:
        return self.predictor.labels

    @property
    def workings(self) -> ClassWorkings:
        return cast(ClassWorkings, self.statistics.workings)

    @property
    def rule(self) -> Any:
        return self.workings.rule

    @cached
    def codes(self) -> Positions:
        """The class of each row."""
        return self.labels.values.searchsorted(self.frame.y)

    @cached
    def own_scores(self) -> Matrix:
        """The scores of the fit's own rows."""
        rows, scores = self.frame.rows, self.rule.scores()
        return self._watched(rows, self.predictor.scores(self.points(rows)) if scores is None else scores)

    @cached
    def left_out(self) -> Positions:
        """The class of each row when it is left out, or -1 if the others cannot classify it."""
        return harden(self.predictor.probabilities(self.rule.left_out()))

    def scores_at(self, rows: DesignRows) -> Matrix:
        """The scores of complete new rows."""
        at = self.points(rows)
        warn_if_undetermined(self.predictor, rows, at)
        return self._watched(rows, self.predictor.scores(at))

    def _watched(self, rows: DesignRows, scores: Matrix) -> Matrix:
        if (missing := np.isnan(scores[:, 0])).any():
            warn(f"There is no class for rows {listing(rows.index[missing])}: {self.method.no_data}")
        return scores

    def scores(self, new: Any = None) -> tuple[Matrix, pd.Index]:
        """The scores of new data, NaN where a row is incomplete, and the labels of those rows."""
        if new is None:
            return self.own_scores, self.frame.rows.index
        rows = self.design.evaluate(new)
        return in_place(rows, self.scores_at(rows)), rows.input_index

    def probabilities(self, new: Any = None) -> Matrix:
        """The probabilities of the classes at new data, or at the fit's own rows."""
        return self.predictor.probabilities(self.scores(new)[0])
