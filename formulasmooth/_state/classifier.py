"""The state of a classifier."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._base.arrays import Matrix, Positions
from formulasmooth._base.cached import cached
from formulasmooth._base.errors import listing, warn
from formulasmooth._formula import DesignRows
from formulasmooth._smoothing.classes import Rule, harden
from formulasmooth._state.fit import FitState
from formulasmooth._state.labels import Labels
from formulasmooth._state.reliability import warn_if_undetermined
from formulasmooth._state.source import in_place


@dataclass(frozen=True, eq=False, kw_only=True)
class ClassifierState(FitState):
    """A rule that gives each class a score. Matrices have a row per point and a column per class."""

    labels: Labels
    rule: Rule

    @property
    def edf(self) -> float:
        return self.rule.edf

    @cached
    def own_scores(self) -> Matrix:
        """The scores of the fit's own rows."""
        return self._watched(self.frame.rows, self.rule.scores())

    @cached
    def left_out(self) -> Positions:
        """The class of each row when it is left out, or -1 if the others cannot classify it."""
        return harden(self.rule.probabilities(self.rule.left_out()))

    def scores_at(self, rows: DesignRows) -> Matrix:
        """The scores of complete new rows."""
        at = self.points(rows)
        if smoother := getattr(self.rule, "smoother", None):
            warn_if_undetermined(smoother, rows, at)
        return self._watched(rows, self.rule.scores(at))

    def values_at(self, rows: DesignRows) -> Matrix:
        return self.rule.probabilities(self.rule.scores(self.points(rows)))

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
        return self.rule.probabilities(self.scores(new)[0])

    def tuning_table(self) -> pd.DataFrame | None:
        """The candidates that the search tried, if there was one."""
        search = self.tuning and self.tuning.tuned.search
        if not (self.tuning and search):
            return None
        table = self.tuning.table(search)
        return table.assign(
            **{name: self.brier(table[name]) for name in ("loocv", "gcv", "auto") if name in table}
        )

    def brier(self, squared_error: Any) -> Any:
        """The Brier score, from a squared error summed over the classes. Two classes repeat one error."""
        return squared_error / 2 if len(self.labels.classes) == 2 else squared_error

    def table_rows(self) -> dict[str, str | float]:
        return {"Classes": listing(self.labels.classes.tolist(), 10)}
