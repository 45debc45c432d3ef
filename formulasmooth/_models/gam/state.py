"""The state of an additive model."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from formulasmooth._base.threads import serial_blas
from formulasmooth._formula import Smooth
from formulasmooth._models.gam.comparison_df import comparison_df
from formulasmooth._models.gam.smooth_tests import smooth_test
from formulasmooth._models.gam.smoother import Additive
from formulasmooth._numerics.qr import triangle_of
from formulasmooth._state.regression import RegressionState


class CurveLabel(NamedTuple):
    """What a curve is a curve of."""

    name: str
    smooth: Smooth
    level: int | None  # the code of the level of ``by`` that it applies to


@dataclass(frozen=True, eq=False, kw_only=True)
class AdditiveState(RegressionState):
    """A regression whose penalties a criterion chose, with the value of that criterion."""

    smoother: Additive
    labels: tuple[CurveLabel, ...]
    score: float

    @property
    def comparison_df(self) -> float:
        return comparison_df(self.smoother, self.call.options["method"], self.dispersion)

    @serial_blas()
    def smooth_tests(self) -> pd.DataFrame:
        assert self.coefficients
        smoother, estimates, rows = self.smoother, self.coefficients.basis_estimates, {}
        x = smoother.factor.about(0).x
        for term, curve in zip(self.coefficients.smooths, smoother.points.curves, strict=True):
            own = triangle_of(np.array(x[:, curve.columns], order="F"))
            rank = smoother.column_rank[curve.columns].sum()
            values, root = own @ estimates[curve.columns], self.sigma * own @ smoother.root[curve.columns]
            first = own @ np.linalg.pinv(curve.to_knots)[:, 0]
            rows[term.name] = term.edf, rank, *smooth_test(values, root, rank, self.df_residual, first)
        columns = ["edf", "ref_df", "f", "p_value"]
        return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="term"), columns, dtype=float)
