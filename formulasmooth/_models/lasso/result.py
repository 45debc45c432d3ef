"""The result of ``lasso``."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._base import CovarianceName, Undefined, Vector, progress, require_memory, serial_blas
from formulasmooth._models.lasso.path import FINAL, ElasticNet, LassoRows
from formulasmooth._report import Block, Facts, TableBlock, Text, general, number, printed, together
from formulasmooth._report.summary import Summary, quartile_table, quartiles
from formulasmooth._results import BasisFit, leverage_summary, residual_summary
from formulasmooth._state import CoefficientPath, CovarianceChoice, Feature, InMemory, RegressionState

COPIES = 7  # of the model matrix: two of all the rows, and those of the folds in hand
HOW = {"cv": "least cross-validated error", "cv1se": "largest within one standard error of the least"}
MOST_LISTED = 50  # coefficients in a summary


def rows_of(source: InMemory, y: Vector, weights: Vector) -> LassoRows:
    """The rows as the numerics take them."""
    rows = source.frame.rows
    require_memory(COPIES * source.n * rows.shape[1], "The lasso", "Fit a sample of the rows.")
    offset = rows.offset_or_zeros()
    return LassoRows(np.asfortranarray(rows[:][:, int(source.design.intercept) :]), y, weights, offset)


@serial_blas()
def _path(state: RegressionState) -> CoefficientPath:
    """The coefficients along glmnet's sequence of penalties, and at the fit's own."""
    penalty, coefficients = state.statistics["penalty"], state.linear.coefficients
    rows = rows_of(state.source.collect(), state.rows.observed, state.rows.weights)
    net = ElasticNet(rows, state.family, float(state.call.options["alpha"]), state.design.intercept)
    points = [p for p in progress(net.path(FINAL), None, "Following the path") if p.penalty != penalty]
    intercepts, slopes = net.coefficients(points)
    values = np.column_stack([intercepts, slopes]) if net.intercept else slopes
    penalties = np.array([*(point.penalty for point in points), penalty])
    order = np.argsort(penalties)
    values = np.vstack([values, coefficients.estimates])[order]
    table = pd.DataFrame(values, pd.Index(penalties[order], name="penalty"), coefficients.index())
    edf = np.array([*(point.edf for point in points), state.edf])[order]
    return CoefficientPath(table, edf, np.r_[[0.0] * net.intercept, np.nan_to_num(net.spreads, posinf=0)])


def _validation(state: RegressionState) -> pd.DataFrame:
    if (search := state.statistics.choices["validation"]) is None:
        remedy = 'Use fit.update(penalty="cv").'
        raise Undefined(f"The penalty of {state.call} was not chosen by a search. {remedy}")
    return pd.DataFrame(search._asdict())[::-1].reset_index(drop=True)


def lasso_plots(state: RegressionState) -> dict[str, Callable[..., Any]]:
    from formulasmooth._plots.tuning import plot_lasso_path, plot_validation  # matplotlib is slow to import

    return {"path": partial(plot_lasso_path, _path), "tuning": partial(plot_validation, _validation)}


class LassoFit(BasisFit):
    """A lasso or an elastic net. It has no standard errors, tests or intervals.

    Hat values and edf are those of the active columns, whose coefficients are not zero.
    """

    @property
    def penalty(self) -> float:
        """The penalty used. R: ``lambda``."""
        return self._state.statistics["penalty"]

    @property
    def path(self) -> pd.DataFrame:
        """The coefficients, with a row for each penalty of glmnet's sequence, and for the fit's own.

        Examples
        --------
        >>> path = fs.lasso("mpg ~ wt + hp", fs.datasets.load("mtcars"), penalty=2).path
        >>> path.iloc[-1].round(2).tolist()
        [20.09, 0.0, 0.0]
        """
        return _path(self._state).estimates

    @property
    def tuning(self) -> pd.DataFrame:
        """The search: each ``penalty``, its ``edf``, its mean held-out deviance ``cv``, and a ``std_error``.

        R: ``cvm`` and ``cvsd`` of ``cv.glmnet``.
        """
        return printed(_validation(self._state))

    def summary(
        self,
        *,
        cov: CovarianceName | None = None,
        cluster: Any = None,
        lags: int | None = None,
        strata: Any = None,
    ) -> Summary:
        """The coefficients that are not zero, the penalty, the hat values and the most influential rows."""
        state = self._state
        if CovarianceChoice(cov, cluster, lags, strata).is_given:
            state.require(Feature.STANDARD_ERRORS)
        if state.source.why_no_summary:
            return self._summary(self._active_block(), Facts([("Rows", f"{self.nobs:,}")]))
        if state.method.additive_errors:
            residuals = residual_summary(state)
        else:
            residuals = quartile_table("Deviance Residuals:", quartiles(state.rows.residuals))
        return self._summary(residuals, self._active_block(), *self._model_blocks(), *leverage_summary(state))

    def _kept_options(self, changes: Mapping[str, Any]) -> Mapping[str, Any]:
        options = super()._kept_options(changes)
        if isinstance(changes.get("penalty", options["penalty"]), str):
            return options
        return {name: value for name, value in options.items() if name not in ("folds", "seed")}

    def _active_block(self) -> Block:
        coef, first = self.coef, int(self._state.design.intercept)
        active = np.flatnonzero((coef != 0) | (np.arange(len(coef)) < first))
        shown, count = coef.iloc[active[:MOST_LISTED]], len(active) - first
        footer = [f"{count:,} of {len(coef) - first:,} columns are active; any other coefficient is 0."]
        footer += [f"These are the first {MOST_LISTED}. See fit.coef for all."] * (len(active) > MOST_LISTED)
        if shown.empty:
            return Text(footer, "Coefficients:")
        cells = [[text] for text in together(shown.to_numpy())]
        return TableBlock("Coefficients:", ["Estimate"], cells, list(shown.index), footer)

    def _model_blocks(self) -> list[Block]:
        state = self._state
        facts = [("Method", f"{state.method.name}, {state.family.name} family")]
        if search := state.statistics.choices["validation"]:
            best = search.best(rule := state.call.options["penalty"])
            loss = "MSE" if state.method.additive_errors else "deviance"
            error = f"{number(search.cv[best])} (standard error {number(search.std_error[best])})"
            facts.append(("Penalty", f"{number(self.penalty)} ({HOW[rule]})"))
            facts.append((f"Cross-validated {loss}", error))
        else:
            facts.append(("Penalty", number(self.penalty)))
        if state.method.additive_errors:
            return [Facts(facts), *super()._model_blocks()]
        deviance = f"Residual deviance: {number(self.rss)},  share explained: {general(self.r_squared)}"
        return [Facts(facts), Text([deviance, *self._dropped_lines()])]

    def _notes(self) -> list[str]:
        notes = [
            *super()._notes(),
            "There are no standard errors or p-values, as the same data chose the columns and shrank them. "
            "The leave-one-out error holds the penalty and the active columns; fs.cross_validate does not.",
        ]
        search = self._state.statistics.choices["validation"]
        if search and self.penalty == search.penalty[-1]:
            notes.append("The best penalty is the least that was tried, so a smaller one may do better.")
        return notes
