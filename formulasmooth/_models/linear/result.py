"""The result of ``lm``."""

import math
import textwrap
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy.special import fdtrc

from formulasmooth._base import CovarianceName, Error, listing, require_memory
from formulasmooth._models.linear.instruments import f_test
from formulasmooth._numerics import unshift
from formulasmooth._report import Block, TableBlock, Text, degrees, general, p_values, printed
from formulasmooth._results import GLANCE, BasisFit, basis, residual_summary
from formulasmooth._smoothing import LeastSquares, criteria
from formulasmooth._state import CovarianceChoice, Estimates, Feature, RegressionState

WEAK_F = 10  # Staiger and Stock's (1997) rule: below it, the bias passes a tenth of that of least squares


class LinearFit(BasisFit):
    """A least squares fit."""

    _glance_names = (*GLANCE, "adj_r_squared", "f_statistic")
    steps = property(basis.steps)
    absorbed = basis.absorbed
    dfbetas = basis.dfbetas

    @property
    def _df_model(self) -> int:
        """The df of the overall F test."""
        return self._state.statistics["explained_df"]

    @property
    def adj_r_squared(self) -> float:
        """R-squared, adjusted for the number of coefficients and absorbed effects."""
        df_total = self.nobs - self._state.design.has_constant
        return 1 - (1 - self.r_squared) * criteria.ratio(df_total, self.df_residual)

    @property
    def f_statistic(self) -> float:
        """The F statistic for all terms but the intercept and any absorbed factors."""
        explained = self._state.statistics["explained_squares"]
        if self.sigma == 0 and explained:
            return math.inf
        return criteria.ratio(explained, self._df_model * self.sigma**2)

    def first_stage(self) -> dict[str, "LinearFit"]:
        """For each endogenous column, its ``lm`` on the instruments, the other terms and any factors."""
        return self._instrumented().workings.own.first_stages()

    def instrument_tests(
        self,
        *,
        cov: CovarianceName | None = None,
        cluster: Any = None,
        lags: int | None = None,
        strata: Any = None,
    ) -> pd.DataFrame:
        """Each first stage's F, then Wu and Hausman's test, then Sargan's. R: ``ivreg``'s diagnostics.

        The F tests have the covariance that the arguments choose, as in ``tidy``. Sargan's chi-square always
        assumes independent errors of equal variance. With several endogenous columns, ``conditional_f`` is
        Sanderson and Windmeijer's F for each, given the others.
        """
        state, choice = self._instrumented(), CovarianceChoice(cov, cluster, lags, strata)
        table = state.workings.own.tests(choice) if choice.is_given else state.statistics["instrument_tests"]
        return printed(table.copy())

    def _instrumented(self) -> RegressionState:
        if not self._state.design.parsed.instruments:
            raise Error(f"{self.formula!r} has no instruments. They follow a bar, as in 'y ~ x | w ~ z'.")
        return self._state

    def _checks(self, chosen: Estimates) -> list[Block]:
        if not self._state.design.parsed.instruments:
            return []
        table, notes = self.instrument_tests(**chosen.choice._asdict()), []
        strength = table.get("conditional_f", table["statistic"]).iloc[:-2]
        if weak := [str(name).removeprefix("First stage: ") for name in strength.index[strength < WEAK_F]]:
            kind = "conditional F" if len(strength) > 1 else "F"
            notes.append(f"The instruments are weak for {listing(weak)}: the {kind} is below {WEAK_F}.")
            notes.append("The estimates are biased towards least squares, and their limits may not cover.")
        if chosen.name and table.at["Sargan", "df"]:
            notes.append("Sargan's test assumes independent errors of equal variance.")
        formats = general, degrees, degrees, lambda p: p_values([p], 3)[0], general
        rows = (zip(formats, row, strict=False) for row in table.to_numpy())
        cells = [["NA" if math.isnan(x) else text(x) for text, x in row] for row in rows]
        headings = ["statistic", "df1", "df2", "p-value", "conditional F"][: table.shape[1]]
        title = "Instruments of two-stage least squares:"
        return [TableBlock(title, headings, cells, list(table.index), textwrap.wrap(" ".join(notes)))]

    def to_statsmodels(self) -> Any:
        """The same model as a fitted statsmodels ``OLS`` or ``WLS``, without its aliased columns.

        An offset is taken out of the response.
        """
        from statsmodels.regression import linear_model

        self._state.require(Feature.STATSMODELS_FORM)
        source, smoother = self._state.source.collect(), cast(LeastSquares, self._state.smoother)
        frame, kept, names = source.frame, smoother.solution.kept, self._coefficients.names
        if not len(kept):
            raise Error(f"statsmodels needs a model with a coefficient, and {self.formula!r} has none.")
        require_memory(4 * self.nobs * len(names), "A statsmodels fit", "Fit a sample of the rows.")
        x = pd.DataFrame(frame.rows[:][:, kept], index=frame.rows.index, columns=[names[j] for j in kept])
        y = source.series(self._state.y, str(frame.design.response))
        make = partial(linear_model.WLS, weights=frame.weights.copy()) if frame.weighted else linear_model.OLS
        model = make(y, x, hasconst=frame.design.intercept)
        # statsmodels would judge the rank again, and loses it on a cubic in calendar year.
        model.df_model, model.df_resid = float(self._df_model), float(self.df_residual)
        params = model.fit(method="qr").params.to_numpy()
        # It also inverts R'R, which loses digits on that cubic, so the results get our covariance.
        root = unshift(smoother.root, smoother.factor.shift)[kept]
        kind = linear_model.RegressionResults if frame.weighted else linear_model.OLSResults
        return linear_model.RegressionResultsWrapper(kind(model, params, normalized_cov_params=root @ root.T))

    def _blocks(self, chosen: Estimates) -> list[Block]:
        lines = self._sigma_lines()
        if self.edf > self._state.design.intercept:
            multiple, adjusted = general(self.r_squared), general(self.adj_r_squared)
            lines.append(f"Multiple R-squared:  {multiple},\tAdjusted R-squared:  {adjusted}")
        if self._df_model:
            if self._state.design.absorbed and self._state.method.unpenalised:
                explained = self._state.statistics["explained_squares"]
                lines.append(f"Within R-squared:  {general(criteria.ratio(explained, explained + self.rss))}")
            lines.append(self._f_line(chosen))
        tables = self._coefficient_table(chosen), *self._checks(chosen)
        return [residual_summary(self._state), *tables, *self._absorbed_blocks(), Text(lines)]

    def _f_line(self, chosen: Estimates) -> str:
        f, label, denominator = self.f_statistic, "F-statistic", chosen.df
        if chosen.name:
            tested = np.arange(int(self._state.design.intercept), len(chosen.values))
            f, count, denominator, _ = f_test(chosen, tested)
            label = "F-statistic (robust Wald)"
            if math.isnan(f):  # there are too few clusters
                return f"{label}: undefined, as this covariance of the {count} coefficients is singular"
        p_value = "NA" if math.isnan(f) else p_values([fdtrc(self._df_model, denominator, f)], 4)[0]
        df = f"{self._df_model} and {degrees(denominator)} DF"
        return f"{label}: {general(f)} on {df},  p-value: {p_value}"

    def _notes(self) -> list[str]:
        notes = super()._notes()
        if self.df_residual and self._state.statistics.is_perfect:
            notes.append("The fit is perfect to within rounding, so its errors and tests mean little.")
        return notes
