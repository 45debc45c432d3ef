"""The result of ``rlm``."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pandas as pd

from formulasmooth._base import Error, Vector, cached
from formulasmooth._report import Block, Facts, Text, number
from formulasmooth._results.basis import BasisFit
from formulasmooth._smoothing.reweighting import Psi
from formulasmooth._state import NormalErrors, NormalRows, SmootherEquations
from formulasmooth._state.regression import RegressionState

SHOWN = 5  # rows of least weight that the summary names
FLAT = 1e-8  # the loss is flat in a direction with this share of the weighted fit's curvature


def psi_name(psi: str | None, method: str) -> str:
    """The weight that these arguments of ``rlm`` choose."""
    return psi or ("huber" if method == "M" else "bisquare")


class RobustRows(NormalRows):
    """A rejected row has hat value 0, though the smoother must give it a trace of weight."""

    likelihood: "RobustErrors"

    @cached
    def hat(self) -> Vector:
        return self.sweep.hat * (self.likelihood.robustness > 0)

    def cooks_distance(self, edf: float, sigma: float) -> Vector:
        """It is reduced for the rows that the fit gives less weight."""
        return self.likelihood.robustness * super().cooks_distance(edf, sigma)


@dataclass(frozen=True, eq=False)
class RobustErrors(NormalErrors):
    """Normal errors of this scale, among outliers. The smoother is the last weighted fit."""

    rows_class = RobustRows
    psi: Psi
    scale: float
    robustness: Vector


def m_equations(state: RegressionState) -> SmootherEquations:
    """The bread of an M-estimate weights each row by the slope of psi: by its size, in R's sandwich."""
    errors, rows, smoother = cast(RobustErrors, state.workings.likelihood), state.rows, state.workings.basis
    if not errors.scale:
        return SmootherEquations(state, np.zeros(smoother.root.shape))
    slopes = rows.weights * errors.psi.slope(rows.pearson / (errors.psi.cutoff * errors.scale))
    rotated = smoother.rotated(smoother.points[:])
    values, vectors = np.linalg.eigh((rotated.T * np.abs(slopes)) @ rotated)
    if values[0] < FLAT:
        raise Error(
            "This sandwich covariance does not exist: only outliers decide some coefficient, as in a "
            "level of two distant rows. Merge that level with another, or use the default errors."
        )
    return SmootherEquations(state, smoother.root @ (vectors / np.sqrt(values)))


class RobustFit(BasisFit):
    """A robust linear model. Hat values and influence are those of its last weighted fit."""

    @property
    def robustness(self) -> pd.Series:
        """The factor on each row's weight: 1 for an ordinary row, and less for an outlier. R: ``fit$w``."""
        return self._series("robustness", lambda rows: cast(RobustRows, rows).likelihood.robustness)

    def _kept_options(self, changes: Mapping[str, Any]) -> Mapping[str, Any]:
        options = super()._kept_options(changes)
        return options if changes.get("method", options["method"]) == "MM" else {**options, "seed": 0}

    def _model_blocks(self) -> list[Block]:
        weights = cast(RobustRows, self._state.rows).likelihood.robustness
        shown = min(SHOWN, len(weights))
        low = np.flatnonzero((weights <= np.partition(weights, shown - 1)[shown - 1]) & (weights < 1))
        low = low[np.argsort(weights[low], kind="stable")[:shown]]
        labels = self._state.frame.rows.index[low]
        rows = ", ".join(f"{label} ({number(w, 3)})" for label, w in zip(labels, weights[low], strict=True))
        facts = [
            ("Method", self._state.method.name),
            ("Least weight", rows or "every row has its full weight"),
            ("Below half weight", f"{np.count_nonzero(weights < 0.5):,} of {len(weights):,} rows"),
        ]
        return [Text(self._sigma_lines()), Facts(facts, "Robustness:")]

    def _notes(self) -> list[str]:
        caveat = "Hat values and the leave-one-out error hold the final weights. Sigma is robust; MSE is not."
        return [*super()._notes(), caveat]
