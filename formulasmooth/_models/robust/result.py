"""The result of ``rlm``."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._base.arrays import Mask, Matrix, Vector
from formulasmooth._base.cached import cached
from formulasmooth._base.errors import Error
from formulasmooth._models.solved import SolvedState
from formulasmooth._report.blocks import Block, Facts, Text
from formulasmooth._report.numbers import number
from formulasmooth._results.basis import BasisFit
from formulasmooth._smoothing.reweighting import PSI
from formulasmooth._state.likelihood import FittedRows
from formulasmooth._state.normal import NormalRows
from formulasmooth._state.regression import Variance

SHOWN = 5  # rows of least weight that the summary names
FLAT = 1e-8  # the loss is flat in a direction with this share of the weighted fit's curvature


def psi_name(psi: str | None, method: str) -> str:
    """The weight that these arguments of ``rlm`` choose."""
    return psi or ("huber" if method == "M" else "bisquare")


class RobustRows(NormalRows):
    """A rejected row has hat value 0, though the smoother must give it a trace of weight."""

    kept: Mask

    @cached
    def hat(self) -> Vector:
        return self.sweep.hat * self.kept


@dataclass(frozen=True, eq=False, kw_only=True)
class RobustState(SolvedState):
    """The smoother is the last weighted fit. The covariance is that of least squares, at another scale."""

    robustness: Vector
    robust_scale: float
    error_scale: float

    @cached
    def rows(self) -> FittedRows:
        rows = RobustRows(self.source.collect(), self.smoother, self.y, self.method)
        rows.kept = self.robustness > 0
        return rows

    @cached
    def dispersion(self) -> float:
        return self.robust_scale**2

    def choices(self) -> dict[str, Any]:
        searched = self.call.options["method"] == "MM"
        return {"mm_estimate": (self.smoother.estimates, self.robust_scale)} if searched else {}

    def own_root(self) -> Matrix:
        assert self.smoother.plain
        return self.error_scale * self.smoother.plain.root

    def covariance_root(self, variance: Variance) -> Matrix:
        return self._robust_root if variance == "robust" else self.own_root()

    def reweighted(self, root: Matrix) -> Matrix:
        """The bread of an M-estimate weights each row by the slope of psi: by its size, in R's sandwich."""
        smoother, options = self.smoother, self.call.options
        if not self.robust_scale:
            return np.zeros(root.shape)
        psi = PSI[psi_name(options["psi"], options["method"])]
        slopes = self.rows.weights * psi.slope(self.rows.pearson / (psi.cutoff * self.robust_scale))
        rotated = smoother.rotated(smoother.points[:])
        bread = (rotated.T * np.abs(slopes)) @ rotated
        if np.linalg.eigvalsh(bread)[0] < FLAT:
            raise Error(
                "This sandwich covariance does not exist: only outliers decide some coefficient, as in a "
                "level of two distant rows. Merge that level with another, or use the default errors."
            )
        x = smoother.factor.x
        return smoother.root @ np.linalg.solve(bread, (x @ smoother.root).T @ (x @ root))

    def cooks_distance(self, rows: FittedRows) -> Vector:
        return self.robustness * super().cooks_distance(rows)


class RobustFit(BasisFit):
    """A robust linear model. Hat values and influence are those of its last weighted fit."""

    _state: RobustState

    @property
    def robustness(self) -> pd.Series:
        """The factor on each row's weight: 1 for an ordinary row, and less for an outlier. R: ``fit$w``."""
        return self._series("robustness", lambda rows: self._state.robustness)

    def _kept_options(self, changes: Mapping[str, Any]) -> Mapping[str, Any]:
        options = super()._kept_options(changes)
        return options if changes.get("method", options["method"]) == "MM" else {**options, "seed": 0}

    def _model_blocks(self) -> list[Block]:
        weights = self._state.robustness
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
