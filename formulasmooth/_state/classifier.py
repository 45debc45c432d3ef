"""The state of a classifier."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pandas as pd

from formulasmooth._base import Matrix, Positions, Vector, cached, listing, warn
from formulasmooth._formula import DesignRows, ModelFrame, Table
from formulasmooth._smoothing import LeastSquares, Submodels
from formulasmooth._smoothing.classes import Rule, harden
from formulasmooth._state.class_predictor import ClassPredictor
from formulasmooth._state.fit import FitState
from formulasmooth._state.labels import Labels
from formulasmooth._state.mixed import require_seen
from formulasmooth._state.normal import aliasing_limits, project
from formulasmooth._state.prediction import require_random_effects
from formulasmooth._state.random_columns import with_new_levels
from formulasmooth._state.reliability import warn_if_undetermined
from formulasmooth._state.source import InMemory, in_place


@dataclass(frozen=True, eq=False)
class ClassWorkings:
    """A classifier on its own rows."""

    source: InMemory
    rule: Rule
    own: Any = None  # the search for any variances, if they maximise the likelihood

    @property
    def basis(self) -> LeastSquares:
        """For a likelihood, least squares on the same columns, which has found those that are aliased."""
        own = getattr(self.rule, "smoother", None)
        return own or project(self.source.frame, np.empty((self.source.n, 0)))

    @property
    def hat(self) -> Vector | None:
        return self.rule.hat

    def reduce(self, work: Callable[..., Any], merge: Callable[[Any], Any], **arguments: Any) -> Any:
        """``Workings.reduce``. The rows are in memory, so these are the workings of the only partition."""
        return self.source.reduce(lambda _, *given: work(self, *given), merge, **arguments)

    def submodels(self, frame: ModelFrame | None) -> Submodels:
        """For a likelihood, the models made of its own columns, or of another frame's on the same rows."""
        frame, rule = frame or self.source.frame, cast(Any, self.rule)
        return rule.submodels(frame.rows, frame.design.intercept, aliasing_limits(frame.design))


@dataclass(frozen=True, eq=False, kw_only=True)
class ClassifierState(FitState[ClassWorkings]):
    """A rule that gives each class a score. Matrices have a row per point and a column per class."""

    predictor: ClassPredictor

    @property
    def labels(self) -> Labels:
        return self.predictor.labels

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
        return self._watched(rows, self.predictor.scores_of(rows) if scores is None else scores)

    @cached
    def left_out(self) -> Positions:
        """The class of each row when it is left out, or -1 if the others cannot classify it."""
        return harden(self.predictor.probabilities(self.rule.left_out()))

    def scores_at(self, rows: DesignRows) -> Matrix:
        """The scores of complete new rows."""
        warn_if_undetermined(self.predictor, rows, rows if self.design.smooths else self.points(rows))
        return self._watched(rows, self.predictor.scores_of(rows))

    def _watched(self, rows: DesignRows, scores: Matrix) -> Matrix:
        if (missing := np.isnan(scores[:, 0])).any():
            warn(f"There is no class for rows {listing(rows.index[missing])}: {self.method.no_data}")
        return scores

    def predicted_rows(self, new: Any, random: bool = True, new_levels: bool = False) -> DesignRows:
        """The complete rows that the arguments of ``predict`` ask for."""
        require_random_effects(self, random, new_levels)
        if new is None:
            return self.frame.rows if random else replace(self.frame.rows, population=True)
        if random and new_levels:
            return with_new_levels(self.design, Table.of(new))
        rows = self.design.evaluate(new, groups=random)
        if random and self.design.random:
            require_seen(self, rows)
        return rows

    def scores(self, new: Any, random: bool, new_levels: bool = False) -> tuple[Matrix, pd.Index]:
        """The scores of new data, NaN where a row is incomplete, and the labels of those rows."""
        rows = self.predicted_rows(new, random, new_levels)
        if new is None:
            return self.own_scores if random else self.scores_at(rows), rows.index
        return in_place(rows, self.scores_at(rows)), rows.input_index

    def probabilities(self, new: Any = None) -> Matrix:
        """The probabilities of the classes at the fit's own rows, or the population's at new data."""
        random = new is None or not self.design.has_random_effects
        return self.predictor.probabilities(self.scores(new, random)[0])

    def redrawn(self, rng: np.random.Generator) -> Matrix:
        """The probabilities at the fit's own rows, under a new draw of any random effects."""
        if not self.design.has_random_effects:
            return self.probabilities()
        return self.predictor.probabilities(self.rule.redrawn(rng))
