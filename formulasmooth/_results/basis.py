"""Coefficients and their tests, for any regression on a basis."""

import copy
from functools import partial
from typing import Any, Unpack

import numpy as np
import pandas as pd

from formulasmooth._base import CovarianceArgs, require_memory
from formulasmooth._formula import Table
from formulasmooth._report import Block, Facts, Summary, Text, coefficient_table, degrees
from formulasmooth._results import coefficients
from formulasmooth._results.fit import Fit
from formulasmooth._results.regression import Regression
from formulasmooth._results.summary_blocks import leverage_summary, residual_summary
from formulasmooth._state import Coefficients, CovarianceChoice, Feature, InMemory, dfbetas_table, in_place
from formulasmooth._state.estimates import Estimates, alias_notes, estimates_of


class BasisFit(Regression):
    """A regression with coefficients. ``summary`` takes the choice of covariance that ``tidy`` describes."""

    tidy = coefficients.tidy
    confint = coefficients.confint
    vcov = coefficients.vcov

    @property
    def _coefficients(self) -> Coefficients:
        return self._state.linear.coefficients

    @property
    def coef(self) -> pd.Series:
        """The coefficients, NaN for aliased columns. R: ``coef``."""
        return pd.Series(self._coefficients.estimates, self._coefficients.index(), name="coef", copy=True)

    def model_matrix(self, new: Any = None) -> pd.DataFrame:
        """The columns that ``coef`` multiplies, with the fit's own knots, centres and levels.

        They are at the data ``new``, or by default at the rows of the fit. A row with a missing value is NaN.

        >>> fit = fs.lm("dist ~ poly(speed, 2)", fs.datasets.load("cars"))
        >>> new = {"speed": [10, 20]}
        >>> (fit.model_matrix(new) @ fit.coef).round(2).tolist(), fit.predict(new).round(2).tolist()
        ([21.6, 60.72], [21.6, 60.72])
        """
        state, names = self._state, list(self._coefficients.names)

        def table(data: Table | InMemory, weights: Any = None) -> pd.DataFrame:
            rows = data.frame.rows if isinstance(data, InMemory) else state.design.evaluate(data)
            what = f"A model matrix of {len(rows):,} rows and {len(names):,} columns"
            require_memory(2 * len(rows) * len(names), what, "Ask for fewer rows.")
            matrix = rows[:] if rows.shape[1] == len(names) else state.points(rows)[:][:, : len(names)]
            if isinstance(data, InMemory):
                return pd.DataFrame(matrix, rows.index.copy(), names)
            return pd.DataFrame(in_place(rows, matrix), rows.input_index.copy(), names)

        return state.source.map(table) if new is None else state.source.map_new(table, new, None)

    def summary(self, **choice: Unpack[CovarianceArgs]) -> Summary:
        """The fit as R's ``summary`` prints it, followed by its hat values and most influential rows."""
        chosen = estimates_of(self._state, CovarianceChoice(**choice))
        if self._state.source.why_no_summary:
            facts = [("Rows", f"{self.nobs:,}"), ("Residual df", degrees(self.df_residual))]
            return self._summary(self._coefficient_table(chosen), *self._checks(chosen), Facts(facts))
        has_hat = Feature.HAT_VALUES not in self._state.method.lacks
        return self._summary(*self._blocks(chosen), *(leverage_summary(self._state) if has_hat else []))

    def _notes(self) -> list[str]:
        return super()._notes() + (alias_notes(self._state) if self._state.method.unpenalised else [])

    def _blocks(self, chosen: Estimates) -> list[Block]:
        """What stands between the call and the leverage block."""
        return [residual_summary(self._state), self._coefficient_table(chosen), *self._model_blocks()]

    def _checks(self, chosen: Estimates) -> list[Block]:
        """What must follow the coefficients, even in the summary of a fit that has no rows."""
        return []

    def _coefficient_table(self, chosen: Estimates, title: str = "Coefficients:") -> Block:
        """The coefficients of the model matrices, without those of any smooth."""
        own, design = chosen.coefficients, self._state.design
        shown = own.ordinary if design.parts else np.arange(len(design.column_names))
        if not (names := [own.names[j] for j in shown.tolist()]):
            return Text(["No Coefficients"])
        table = coefficient_table(names, np.array(chosen.tests())[:, shown], chosen.df, title)
        if chosen.df_differ or getattr(chosen.predictor, "satterthwaite", None):
            each = np.where(np.isnan(own.estimates), np.nan, chosen.coefficient_df)[shown]
            df = ["NA" if np.isnan(value) else f"{value:.3f}" for value in each]
            cells = [[*row[:2], text, *row[2:]] for row, text in zip(table.cells, df, strict=True)]
            table = table._replace(headings=[*table.headings[:2], "df", *table.headings[2:]], cells=cells)
        if not chosen.name:
            return table
        return table._replace(footer=[*table.footer, f"Standard errors: {chosen.name}"])

    def _absorbed_blocks(self) -> list[Block]:
        """The number of levels of each absorbed factor, if there are any."""
        facts = [(name, str(value)) for name, value in self._state.predictor.table_rows().items()]
        return [Facts(facts)] if self._state.design.absorbed else []


def steps(fit: Fit) -> pd.DataFrame | None:
    """The path by which ``fs.step`` chose this fit, or else None. R: ``step(fit)$anova``."""
    return copy.deepcopy(fit._state.selection.path) if fit._state.selection else None


def absorbed(fit: BasisFit) -> dict[str, pd.Series]:
    """The effects of each factor after the formula's bar, by level. R: ``fixest::fixef``.

    The first factor's effects include the intercept, and every other factor's first level has effect 0.
    The slopes of ``firm[year]`` are under ``"firm[[year]]"``, and its effects are at the year 0.

    >>> fit = fs.lm("mpg ~ wt | cyl", fs.datasets.load("mtcars"))
    >>> fit.absorbed()["cyl"].round(2).to_dict()
    {'4': 33.99, '6': 29.74, '8': 27.92}
    """
    return fit._state.predictor.absorbed_effects()


def dfbetas(fit: BasisFit) -> pd.DataFrame:
    """How far each coefficient moves when each row is left out, in standard errors. R: ``dfbetas``.

    Aliased columns are left out, as in R.
    """
    return fit._state.workings.map(partial(dfbetas_table, fit._state))
