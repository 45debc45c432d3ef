"""Quantile regression, and its result."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._base import Error, proportion, serial_blas, warn
from formulasmooth._models.quantile.state import quantile_state
from formulasmooth._models.solved import least_squares_start
from formulasmooth._report import Block, Facts, Text, degrees, general, number
from formulasmooth._report.summary import quartile_table, quartiles
from formulasmooth._results import basis
from formulasmooth._results.basis import BasisFit
from formulasmooth._state import Call, Estimates, InMemory

TIED = "The solution may not be unique: other coefficients can have the same loss, and R may report those."
FEW_BEYOND = 5  # rows expected beyond the quantile for each coefficient; with fewer the errors are rough


class QuantileFit(BasisFit):
    """A quantile regression. It has no sigma and no hat values, and its ``edf`` is its rank.

    ``r_squared`` is the share of a constant's check loss that the terms remove. ``plot("quantiles")`` draws
    the fits at several quantiles, and ``plot("coefficients")`` each coefficient against the quantile.
    """

    _glance_names = ("nobs", "edf", "df_residual", "tau", "check_loss", "aic", "bic")
    steps = property(basis.steps)

    @property
    def tau(self) -> float:
        """The quantile that was fitted."""
        return float(self._state.call.options["tau"])

    @property
    def check_loss(self) -> float:
        """The weighted sum of the check loss, which the fit minimises. R: ``fit$rho``."""
        return self._state.statistics["total_loss"]

    def _blocks(self, chosen: Estimates) -> list[Block]:
        facts = [
            ("Quantile", f"{self.tau:g}"),
            ("Check loss", f"{number(self.check_loss)} on {degrees(self.df_residual)} degrees of freedom"),
            *([] if chosen.name else [("Standard errors", "from each row's own density (nid)")]),
            ("Pseudo R-squared", general(self.r_squared)),
        ]
        residuals = quartile_table("Residuals:", quartiles(self._state.rows.residuals))
        return [residuals, self._coefficient_table(chosen), Facts(facts), Text(self._dropped_lines())]

    def _notes(self) -> list[str]:
        notes = [*super()._notes(), *[TIED] * self._state.statistics["tied"]]
        if (beyond := self.nobs * min(self.tau, 1 - self.tau)) < FEW_BEYOND * self.edf:
            cause = f"Only about {beyond:.3g} rows lie beyond this quantile"
            notes.append(f"{cause}, so the standard errors are rough.")
        return notes


@serial_blas()
def rq(
    formula: str, data: Any, *, weights: Any = None, env: Mapping[str, Any] | None = None, tau: float = 0.5
) -> QuantileFit:
    """Fit a quantile of the response, exactly. R: ``quantreg::rq``.

    Parameters
    ----------
    formula, data, env
        As for ``lm``, with data in memory.
    weights : str, Series or array, optional
        They multiply each row's loss, so whole numbers give the coefficients of repeated rows.
    tau : float
        The quantile, between 0 and 1. The default is the median, which resists outliers in the response.

    Returns
    -------
    QuantileFit
        Its standard errors allow the spread to vary with the predictors. R: ``se="nid"``.
        As in R, there is a warning if other coefficients may fit as well.

    Examples
    --------
    >>> fs.rq("dist ~ speed", fs.datasets.load("cars"), tau=0.9).coef.round(2).to_dict()
    {'(Intercept)': -8.86, 'speed': 4.71}
    """
    if isinstance(tau, list | tuple | np.ndarray | pd.Series):
        raise Error(
            f"tau must be one quantile, not {tau!r}. Use [fit.update(tau=t) for t in ...] for several, or "
            'draw them together with fit.plot("quantiles", tau=...).'
        )
    quantile = proportion("tau", tau)
    source = InMemory.of(Call.of(rq, formula, data, weights, env, tau=tau))
    state = quantile_state(source, least_squares_start(source), quantile)
    if state.statistics["tied"]:
        warn(TIED)
    return QuantileFit(state)
