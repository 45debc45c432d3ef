"""Generalised least squares, which is a linear mixed model with no random terms."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._base import Undefined, one_of
from formulasmooth._families import with_parts
from formulasmooth._families.names import family_named
from formulasmooth._models.mixed import report
from formulasmooth._models.mixed.errors import NOT_INDEPENDENT, correlation_blocks, edge_notes
from formulasmooth._models.mixed.model import LINEAR, linear_state
from formulasmooth._models.mixed.result import MixedFit
from formulasmooth._report import Block, TableBlock, Text, number, together
from formulasmooth._results import GLANCE, BasisFit
from formulasmooth._state import Call, Estimates, Feature, InMemory, predictor_of

NO_BAND = 'Each row has its own degrees of freedom. Use "confidence", or fs.gam.'
LACKS = {Feature.SIMULTANEOUS_INTERVAL: NO_BAND, Feature.SINGLE_CURVE: NOT_INDEPENDENT}
METHOD = replace(LINEAR, curve=None, plots=None, lacks=LACKS)


class GlsFit(BasisFit):
    """A linear model whose errors are correlated, or have a variance that follows a formula.

    Tests and limits use Satterthwaite's df, or Kenward and Roger's with ``cov="KR"``. Hat values and
    influence take the errors' covariance as known. ``aic``, ``bic`` and ``df_residual`` count its parameters.
    """

    _glance_names = (*GLANCE, "log_likelihood")
    steps, correlation, deviance = MixedFit.steps, MixedFit.correlation, MixedFit.deviance
    normalised_residuals = MixedFit.normalised_residuals

    @property
    def dispersion_coef(self) -> pd.Series:
        """The coefficients of ``dispersion=``, for the logarithm of the errors' standard deviation."""
        if not (part := self._state.design.parts.get("dispersion")):
            raise Undefined(f'{self._state.call} has one sigma. Give it a formula, as in dispersion="~ x".')
        names = pd.Index(part.column_names, name="term")
        return pd.Series(predictor_of(self._state).variances.log_sd, names, name="coef", copy=True)

    @property
    def sigma(self) -> float:
        """The errors' standard deviation where the terms of any ``dispersion=`` are zero. R: ``sigma``."""
        part = self._state.design.parts.get("dispersion")
        return float(np.exp(self.dispersion_coef.iloc[0])) if part and part.intercept else self._state.sigma

    def _blocks(self, chosen: Estimates) -> list[Block]:
        state, spread = self._state, list[Block]()
        if state.design.parts:
            names, cells = list(self.dispersion_coef.index), [together(self.dispersion_coef.to_numpy())]
            spread.append(TableBlock("Coefficients for the log of the errors' sd:", names, cells))
        heading = report.linear_heading(state, "Generalised least squares", chosen)
        foot = [f"Residual standard error: {number(self.sigma)} on {self.nobs} rows", *self._dropped_lines()]
        errors = [report.scaled_residuals(state), *correlation_blocks(state), *spread]
        return [*heading, *errors, self._coefficient_table(chosen), Text(foot)]

    def _notes(self) -> list[str]:
        return super()._notes() + edge_notes(self._state)


def gls(
    formula: str,
    data: Any,
    correlation: str | None = None,
    dispersion: str | None = None,
    reml: bool = True,
    *,
    weights: Any = None,
    env: Mapping[str, Any] | None = None,
) -> GlsFit:
    """Fit a linear model by generalised least squares. R: ``nlme::gls``.

    >>> fit = fs.gls("weight ~ Time", fs.datasets.load("chickweight"), "ar1(Time | Chick)", "~ Time")
    >>> round(fit.correlation, 2)
    0.98

    Parameters
    ----------
    formula, data, weights, env
        As for ``lm``, but in memory. The rows may come in any order, and a missing visit needs no row.
    correlation : str, optional
        ``"ar1(time | id)"`` is ``rho ** abs(t - s)`` within each series, for times that may be uneven, and
        ``"ar1(time)"`` has one series. ``"exchangeable(id)"`` is one correlation for every two rows of a
        series, and ``"unstructured(visit | id)"`` one for every two visits.
    dispersion : str, optional
        A formula for the logarithm of the errors' standard deviation, such as ``"~ visit"``.
    reml : bool
        Whether to maximise the restricted likelihood, or else the likelihood.
    """
    one_of("reml", reml, (True, False))
    _, parts = with_parts(family_named("gaussian", None), dispersion=dispersion)
    options = {"correlation": correlation, "dispersion": dispersion, "reml": reml}
    call = Call.of(gls, formula, data, weights, env, **options)
    return GlsFit(linear_state(InMemory.of(call, parts=parts, correlation=correlation), METHOD))
