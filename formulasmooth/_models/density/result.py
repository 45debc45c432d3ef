"""The result of ``density``."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._report import Facts, Summary, TableBlock, Text, number, together
from formulasmooth._report.summary import QUARTILE_NAMES, quartiles
from formulasmooth._results.fit import Fit
from formulasmooth._state import in_place
from formulasmooth._state.density import DensityState


class DensityFit(Fit):
    """A kernel density estimate in one or two variables."""

    _state: DensityState

    @property
    def bandwidth(self) -> float | pd.Series:
        """The Gaussian kernel's sd, or another kernel's radius. With two variables, a Series of one each."""
        predictor = self._state.predictor
        if len(predictor.names) == 1:
            return float(predictor.bandwidths[0])
        return pd.Series(predictor.bandwidths, index=list(predictor.names), name="bandwidth", copy=True)

    def predict(self, new: Any = None) -> pd.Series:
        """The estimated density at new rows.

        Parameters
        ----------
        new : DataFrame, optional
            The variables. By default, the rows of the fit.

        Returns
        -------
        Series
            On the index of ``new``: 0 outside the bounds, and NaN where a variable is missing.

        Examples
        --------
        >>> fit = fs.density("~ eruptions", fs.datasets.load("faithful"))
        >>> fit.predict({"eruptions": [2, 3]}).round(3).tolist()
        [0.342, 0.064]
        """
        rows = self._state.rows_at(new)
        values = self._state.predictor.density(rows.coordinates().x)
        if new is None:
            return self._state.source.collect().series(values, "density")
        return pd.Series(in_place(rows, values), index=rows.input_index.copy(), name="density")

    def summary(self) -> Summary:
        """The kernel, the bandwidth and how it was chosen, the bounds, and the data's quartiles."""
        rule, bounds = self._state.call.options["bandwidth"], self._state.predictor.bounds
        width = self._by_variable([number(h) for h in self._state.predictor.bandwidths])
        meaning = "radius" if self._state.predictor.kernel.compact else "sd"
        facts = [
            ("Rows", f"{self.nobs}{', weighted' if self._state.source.tally.weighted else ''}"),
            ("Kernel", f"{self._state.predictor.kernel.name} (the bandwidth is its {meaning})"),
            ("Bandwidth", f"{width} (chosen by {rule})" if isinstance(rule, str) else width),
        ]
        if np.isfinite(bounds).any():
            limits = self._by_variable([f"{number(low)} to {number(high)}" for low, high in bounds])
            facts.append(("Bounds", f"{limits}, by reflection"))
        cells = [together(quartiles(column)) for column in self._state.predictor.x.T]
        data = TableBlock("Data:", QUARTILE_NAMES, cells, self._state.predictor.names)
        dropped = [Text(lines)] if (lines := self._dropped_lines()) else []
        return self._summary(Facts(facts, "Kernel density estimate:"), data, *dropped)

    def _notes(self) -> list[str]:
        return [*super()._notes(), *self._state.predictor.remarks]

    def _by_variable(self, texts: Sequence[str]) -> str:
        if len(texts) == 1:
            return texts[0]
        names = self._state.predictor.names
        return ", ".join(f"{text} for {name}" for text, name in zip(texts, names, strict=True))
