"""What ``lm`` and ``glm`` share: a projection, its rank, and the effect of deleting a row."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from formulasmooth._base.arrays import Mask, Matrix, Positions, Vector, require_memory
from formulasmooth._base.errors import listing, warn
from formulasmooth._formula import Design, DesignRows
from formulasmooth._numerics.qr import each_block
from formulasmooth._numerics.rank import unshift
from formulasmooth._report.anova_table import AnovaTable
from formulasmooth._results.basis import BasisFit
from formulasmooth._results.fit import Fit, cached
from formulasmooth._smoothing import criteria, influence
from formulasmooth._smoothing.least_squares import LeastSquares
from formulasmooth._smoothing.protocol import one_minus


class Selection(NamedTuple):
    """How ``fs.step`` chose a fit: all that it takes to choose again."""

    start: str
    scope: tuple[str | None, ...]
    options: dict[str, Any]
    design: Design  # of every term that the search could choose
    path: AnovaTable


class Projection(BasisFit):
    """A regression whose smoother is unpenalised least squares."""

    _smoother: LeastSquares
    _selection: Selection | None = None

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if self._selection:  # cross-validation repeats the search, and so needs the candidates' columns
            widest = Fit(self._call, replace(self._frame, design=self._selection.design))
            state["_call"] = widest.__getstate__()["_call"]
        return state

    @property
    def steps(self) -> pd.DataFrame | None:
        """The path by which ``fs.step`` chose this fit, or else None. R: ``step(fit)$anova``."""
        return self._selection.path._duplicate() if self._selection else None

    @cached
    def edf(self) -> int:
        """Effective degrees of freedom: the sum of the hat values, which is the rank."""
        return self._smoother.solution.rank

    def _residual_df(self) -> int:
        return self.nobs - self.edf

    @cached
    def _deletion_residuals(self) -> Vector:
        """The residuals whose squares add up to ``rss``."""
        return self._pearson

    @cached
    def _deleted_sigma(self) -> Vector:
        deleted = influence.deleted_sigma(self._deletion_residuals, self._hat, self.rss, self.df_residual)
        return np.where(deleted > 0, deleted, np.nan)

    def _rstudent(self) -> Vector:
        return influence.rstudent(self._pearson, self._hat, self._deleted_sigma)

    def _measures(self) -> dict[str, Vector]:
        spread = math.sqrt(criteria.ratio(self.rss, self.df_residual))
        student = influence.rstudent(self._deletion_residuals, self._hat, self._deleted_sigma)
        return super()._measures() | {
            "rstudent": self._rstudent(),
            "dffits": influence.dffits(student, self._hat),
            "covratio": influence.covratio(self._hat, self._deleted_sigma, spread or np.nan, self.edf),
        }

    def _flags(self, measures: dict[str, Vector]) -> dict[str, Any]:
        # No coefficient moves by more standard errors than the row's own fitted value does.
        suspects = np.flatnonzero(np.abs(measures["dffits"]) > 1)
        moved = np.zeros(self.nobs, dtype=bool)
        moved[suspects] = (np.abs(self._dfbetas(suspects)) > 1).any(axis=1)
        return super()._flags(measures) | {"flag_dfbetas": moved}

    def _dfbetas(self, rows: Positions | slice) -> Matrix:
        smoother = self._smoother
        root = unshift(smoother.root, smoother.factor.shift)[smoother.solution.kept]
        root[np.isinf(self._estimates[smoother.solution.kept])] = np.nan
        shift = np.nan_to_num(
            np.sqrt(smoother.weights[rows]) * self._deletion_residuals[rows] / one_minus(self._hat[rows])
        )
        return influence.dfbetas(
            smoother.rotated(smoother.points[rows]), root, shift / self._deleted_sigma[rows]
        )

    def dfbetas(self) -> pd.DataFrame:
        """How far each coefficient moves when each row is left out, in standard errors. R: ``dfbetas``.

        Aliased columns are left out, as in R.
        """
        names = [self._names[j] for j in self._smoother.solution.kept]
        require_memory(self.nobs * len(names), "dfbetas()", "influence() flags the rows where it is large.")
        out = np.empty((self.nobs, len(names)))
        for rows, values in each_block(lambda rows: (rows, self._dfbetas(rows)), self._smoother.points.shape):
            out[rows] = values
        return pd.DataFrame(out, index=self._frame.rows.index.copy(), columns=names, copy=False)


def warn_if_undetermined(smoother: LeastSquares, rows: DesignRows, among: Mask | bool = True) -> None:
    """Warn of new rows whose prediction depends on which of the aliased columns were dropped."""
    loose = smoother.undetermined(rows) & among
    if loose.any():
        warn(
            f"The data do not determine a prediction for rows {listing(rows.index[loose])}: they break the "
            "relation that made some columns aliased. The values given treat those coefficients as 0."
        )
