"""The result of ``lm``."""

import math
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import fdtrc

from formulasmooth._base.arrays import Vector, require_memory
from formulasmooth._base.errors import Error
from formulasmooth._formula import DesignRows
from formulasmooth._numerics.rank import unshift
from formulasmooth._report.blocks import Block, Text
from formulasmooth._report.numbers import degrees, general, p_values
from formulasmooth._results.basis import Covariance
from formulasmooth._results.fit import cached
from formulasmooth._results.projection import Projection, warn_if_undetermined
from formulasmooth._results.regression import GLANCE
from formulasmooth._smoothing import covariance, criteria
from formulasmooth._smoothing.protocol import Smoother

PERFECT = 1e-15  # residuals this small beside the fitted values are rounding error


class LinearFit(Projection):
    """A least squares fit."""

    _glance_names = (*GLANCE, "adj_r_squared", "f_statistic")

    @cached
    def _estimates(self) -> Vector:
        kept = self._smoother.solution.kept
        out = np.full(len(self._names), np.nan)
        out[kept] = self._smoother.estimates()[kept]
        return out

    @cached
    def rss(self) -> float:
        """The weighted residual sum of squares. R: ``deviance``."""
        return float(self._smoother.solution.rss[0])

    @property
    def _is_perfect(self) -> bool:
        """Whether the residuals are no more than rounding error."""
        return self.rss <= PERFECT**2 * float(np.square(self._smoother.factor.y).sum())

    @property
    def _df_model(self) -> int:
        return self.edf - self._frame.design.intercept

    @property
    def _explained(self) -> float:
        return float(np.square(self._smoother.solution.effects[int(self._frame.design.intercept) :]).sum())

    @cached
    def r_squared(self) -> float:
        """The share of variation explained: about the mean, or about zero if there is no intercept."""
        return criteria.ratio(self._explained, self._explained + self.rss) if self._df_model else 0.0

    @property
    def adj_r_squared(self) -> float:
        """R-squared, adjusted for the number of coefficients."""
        return 1 - (1 - self.r_squared) * criteria.ratio(self._df_model + self.df_residual, self.df_residual)

    @property
    def f_statistic(self) -> float:
        """The F statistic for all terms but the intercept."""
        if self.sigma == 0 and self._explained:
            return math.inf
        return criteria.ratio(self._explained, self._df_model * self.sigma**2)

    def _estimate(
        self, smoother: Smoother, rows: DesignRows, row_variance: Vector | None
    ) -> tuple[Vector, Vector]:
        if rows is not self._frame.rows:
            warn_if_undetermined(self._smoother, rows)
        return super()._estimate(smoother, rows, row_variance)

    def to_statsmodels(self) -> Any:
        """The same model as a fitted statsmodels ``OLS`` or ``WLS``, without its aliased columns.

        An offset is taken out of the response.
        """
        from statsmodels.regression.linear_model import (
            OLS,
            WLS,
            OLSResults,
            RegressionResults,
            RegressionResultsWrapper,
        )

        frame, kept = self._frame, self._smoother.solution.kept
        if not len(kept):
            raise Error(f"statsmodels needs a model with a coefficient, and {self.formula!r} has none.")
        require_memory(4 * self.nobs * len(self._names), "A statsmodels fit", "Fit a sample of the rows.")
        x = pd.DataFrame(
            frame.rows[:][:, kept], index=frame.rows.index, columns=[self._names[j] for j in kept]
        )
        y = self._series(self._y, str(frame.design.response))
        constant = {"hasconst": frame.design.intercept}
        model = (
            WLS(y, x, weights=frame.weights.copy(), **constant) if frame.weighted else OLS(y, x, **constant)
        )
        # statsmodels would judge the rank again, and loses it on a cubic in calendar year.
        model.df_model, model.df_resid = float(self._df_model), float(self.df_residual)
        params = model.fit(method="qr").params.to_numpy()
        # It also inverts R'R, which loses digits on that cubic, so the results get our covariance.
        root = unshift(self._smoother.root, self._smoother.factor.shift)[kept]
        kind = RegressionResults if frame.weighted else OLSResults
        return RegressionResultsWrapper(kind(model, params, normalized_cov_params=root @ root.T))

    def _coefficient_blocks(self, chosen: Covariance) -> list[Block]:
        lines = self._sigma_lines()
        if self._df_model:
            lines.append(
                f"Multiple R-squared:  {general(self.r_squared)},\tAdjusted R-squared:  "
                f"{general(self.adj_r_squared)}"
            )
            lines.append(self._f_line(chosen))
        return [self._coefficient_table(chosen) if self._names else Text(["No Coefficients"]), Text(lines)]

    def _f_line(self, chosen: Covariance) -> str:
        f, label = self.f_statistic, "F-statistic"
        if chosen.name:
            tested = self._smoother.solution.kept[int(self._frame.design.intercept) :]
            f, label = (
                covariance.wald(self._estimates[tested], chosen.root[tested]) / len(tested),
                "F-statistic (robust Wald)",
            )
            if math.isnan(f) or chosen.df < min(len(tested), self.df_residual):  # too few clusters
                return f"{label}: undefined, as this covariance of the {len(tested)} coefficients is singular"
        p_value = "NA" if math.isnan(f) else p_values([fdtrc(self._df_model, chosen.df, f)], 4)[0]
        df = f"{self._df_model} and {degrees(chosen.df)} DF"
        return f"{label}: {general(f)} on {df},  p-value: {p_value}"

    def _notes(self) -> list[str]:
        notes = super()._notes()
        if self.df_residual and self._is_perfect:
            notes.append("The fit is perfect to within rounding, so its errors and tests mean little.")
        return notes
