"""The result of ``gam``."""

import numpy as np
import pandas as pd

from formulasmooth._base.errors import listing
from formulasmooth._models.gam.state import AdditiveState
from formulasmooth._report.blocks import Block, TableBlock, Text
from formulasmooth._report.numbers import number, p_values
from formulasmooth._report.summary import with_stars
from formulasmooth._results.basis import BasisFit
from formulasmooth._results.summary_blocks import correlation_notes
from formulasmooth._smoothing import criteria
from formulasmooth._state.covariance import Covariance

NEARLY_FULL = 0.9  # of the most edf that a smooth can have


class AdditiveFit(BasisFit):
    """An additive model. As in mgcv, standard errors are Bayesian and ``df_residual`` is ``nobs - edf``."""

    _state: AdditiveState

    @property
    def _method(self) -> str:
        return self._state.call.options["method"].upper()

    @property
    def term_edf(self) -> pd.Series:
        """Each smooth's effective degrees of freedom; 1 is a straight line. R: ``summary(fit)$edf``."""
        edf = {term.name: term.edf for term in self._coefficients.smooths}
        return pd.Series(edf, name="edf", dtype=float).rename_axis("term")

    def smooth_tests(self) -> pd.DataFrame:
        """The approximate test that each smooth is zero: ``edf``, ``ref_df``, ``f`` and ``p_value``.

        The penalties are taken as known, so p-values are somewhat too small. R: ``summary(fit)$s.table``.

        Examples
        --------
        >>> fs.gam("mpg ~ s(wt) + s(qsec)", fs.datasets.load("mtcars")).smooth_tests().columns.tolist()
        ['edf', 'ref_df', 'f', 'p_value']
        """
        return self._state.smooth_tests()

    def partial_residuals(self) -> pd.DataFrame:
        """Each term plus the residuals: the data, with the other terms taken out.

        The curve of one level of a factor is NaN in the other levels' rows. R: ``residuals(type="partial")``.
        """
        rows = self._state.frame.rows
        out = self.predict(type="terms").add(self._state.rows.working_residuals, axis=0)
        for label in self._state.labels:
            if label.smooth.by and label.level is not None:
                out[label.name] = np.where(
                    rows.values[label.smooth.by] == label.level, out[label.name], np.nan
                )
        return out

    @property
    def adj_r_squared(self) -> float:
        """R-squared, adjusted for the effective degrees of freedom. R: ``summary(fit)$r.sq``."""
        weights, y = self._state.frame.weights, self._state.frame.y
        total = np.var(np.sqrt(weights) * (y - weights @ y / self._state.total_weight))
        return 1 - criteria.ratio(
            float(np.var(self._state.rows.pearson)) * (self.nobs - 1), float(total) * self.df_residual
        )

    def _coefficient_blocks(self, chosen: Covariance) -> list[Block]:
        out: list[Block] = []
        if self._state.design.column_names:
            out.append(self._coefficient_table(chosen, "Parametric coefficients:"))
        if self._state.labels:
            out.append(self._smooth_table(robust=bool(chosen.name)))
        score = f"{'-REML' if self._method == 'REML' else 'GCV'} = {number(self._state.score, 5)}"
        explained = f"Deviance explained = {number(100 * self.r_squared, 3)}%"
        lines = [
            f"R-sq.(adj) = {number(self.adj_r_squared, 3):>6}   {explained}",
            f"{score}  Scale est. = {number(self.sigma**2, 5):<8}  n = {self.nobs}",
        ]
        return [*out, Text([*lines, *self._sigma_lines()])]

    def _smooth_table(self, robust: bool) -> TableBlock:
        tests = self.smooth_tests()
        p = tests["p_value"].tolist()
        cells = [
            [f"{edf:.3f}", f"{rank:.3f}", f"{f:.3f}" if f < 1e6 else number(f), shown]
            for (edf, rank, f, _), shown in zip(tests.to_numpy().tolist(), p_values(p), strict=True)
        ]
        title = f"Approximate significance of smooth terms{' (not robust)' if robust else ''}:"
        return with_stars(TableBlock(title, ["edf", "Ref.df", "F", "p-value"], cells, list(tests.index)), p)

    def _notes(self) -> list[str]:
        notes = super()._notes()
        state = self._state
        if state.labels:
            notes.append(f"{self._method} chose the penalties. The fit is linear in y only given them.")
            notes += correlation_notes(state)
        sizes = [
            (label, len(curve.to_knots), curve.free)
            for label, curve in zip(state.labels, state.smoother.points.curves, strict=True)
        ]
        full = [
            f"{label.name} ({number(edf, 3)} of at most {most}, with k={most + (free == 1)})"
            for (label, most, free), edf in zip(sizes, self.term_edf, strict=True)
            if edf > NEARLY_FULL * most
        ]
        if full:
            notes.append(
                f"The edf is close to the limit set by k for {listing(full)}. The curve may be too stiff: "
                "fit again with a larger k, and see whether it changes."
            )
        return notes
