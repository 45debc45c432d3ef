"""The result of ``knn``, ``locpoly``, ``loess`` and ``smooth_spline``."""

from typing import cast

import pandas as pd

from formulasmooth._base import Undefined, listing
from formulasmooth._report import Block, Facts
from formulasmooth._results.fit import tuning_value
from formulasmooth._results.regression import Regression, tuning_table
from formulasmooth._results.summary_blocks import correlation_notes
from formulasmooth._state import Tuning


class SmoothFit(Regression):
    """A fitted curve or surface: one for each level, if the formula has factors."""

    tuning = property(tuning_table)

    @property
    def k(self) -> int:
        """The number of neighbours that ``knn`` used."""
        return tuning_value(self, "k")

    @property
    def bandwidth(self) -> float | pd.Series:
        """The bandwidth that ``locpoly`` used. With several predictors, a Series of one each."""
        return tuning_value(self, "bandwidth")

    @property
    def span(self) -> float:
        """The span that ``loess`` used."""
        return tuning_value(self, "span")

    @property
    def penalty(self) -> float:
        """The penalty that ``smooth_spline`` used. R: ``lambda``."""
        return tuning_value(self, "penalty")

    @property
    def robustness(self) -> pd.Series:
        """For robust ``loess``, the final factor on each row's weight: 0 for an outlier. R: ``robust``."""
        if self._state.workings.robustness is None:
            raise Undefined('Only a robust fit has robustness weights. Use loess with family="symmetric".')
        return self._state.source.collect().series(self._state.workings.robustness, "robustness")

    def _model_blocks(self) -> list[Block]:
        state = self._state
        names = state.design.coordinate_names
        heading = "Predictors" if len(names) > 1 else "Predictor"
        pairs = [("Method", state.method.name), (heading, listing(names, 10))]
        pairs += [cast(Tuning, state.tuning).setting(), *state.method.settings]
        if state.design.factors:
            levels = state.frame.rows.take([]).coordinates().group_labels
            factors = ":".join(factor.name for factor in state.design.factors)
            pairs.append(("Separate fits", f"{len(levels)} levels of {factors} ({listing(levels)})"))
        if state.workings.robustness is not None:
            rejected = state.frame.rows.index[state.workings.robustness == 0]
            described = f"{len(rejected)} ({listing(rejected)})" if len(rejected) else "none"
            pairs.append(("Rows rejected", described))
        return [Facts(pairs, "Smoother:"), *super()._model_blocks()]

    def _notes(self) -> list[str]:
        state, notes, tuning = self._state, super()._notes(), cast(Tuning, self._state.tuning)
        if tuning.from_data:
            notes += correlation_notes(state)
        if state.workings.robustness is not None:
            notes.append(
                "A robust fit is linear only given its final weights. Sigma is robust; R-squared is not."
            )
            if tuning.tuned.chosen_by != "user":
                notes.append("The span was chosen for the fit without robustness weights.")
        return notes
