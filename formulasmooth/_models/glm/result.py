"""The result of ``glm``."""

import math
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import ndtri

from formulasmooth._base.arrays import Vector
from formulasmooth._base.errors import Error, listing, one_of, proportion, warn
from formulasmooth._formula import DesignRows
from formulasmooth._likelihood.families import are_whole
from formulasmooth._likelihood.profile import profile_limits
from formulasmooth._likelihood.working import in_the_limit
from formulasmooth._models.glm.report import deviance_blocks
from formulasmooth._report.blocks import Block, Text
from formulasmooth._report.leverage import leverage_blocks
from formulasmooth._report.numbers import counted, number
from formulasmooth._results.basis import Covariance
from formulasmooth._results.glm_statistics import GlmStatistics
from formulasmooth._results.projection import warn_if_undetermined
from formulasmooth._results.regression import GLANCE
from formulasmooth._smoothing.protocol import Smoother, one_minus


class GlmFit(GlmStatistics):
    """A generalised linear model.

    Hat values and ``smoother_matrix`` belong to the weighted least squares problem at the maximum, which is
    on the link scale. Tests use z for the binomial and Poisson families, and t for the others.
    Clustered tests use t for every family.
    """

    _glance_names = (*GLANCE, "deviance", "null_deviance", "dispersion")
    _cluster_default = "HC0"

    def _checked(self) -> Self:
        if self.separated:
            warn(self._separation())
        return super()._checked()

    def _separation(self) -> str:
        finite = self._maximum.finite
        infinite = [name for name, b in zip(self._names, self._estimates, strict=True) if math.isinf(b)]
        kind = "Quasi-complete" if finite.any() else "Complete"
        fitted = "probabilities go to 0 or 1" if self.family == "binomial" else "means go to 0"
        rest = " The other estimates come from the remaining rows." if finite.any() else ""
        return (
            f"{kind} separation: the fitted {fitted} in {counted(int((~finite).sum()), 'row')} "
            f"({listing(self._frame.rows.index[~finite])}), so there is no finite estimate for "
            f"{listing(infinite)}.{rest} Drop or coarsen the term that separates, or test it by deviance "
            "with fs.drop1."
        )

    @property
    def success(self) -> Any:
        """The value whose probability is modelled, or None if the response is not binary."""
        frame = self._frame
        if self.family != "binomial" or frame.y.ndim == 2 or ((frame.y > 0) & (frame.y < 1)).any():
            return None
        return (frame.y_levels or (0, 1))[1]

    def _quantile(self, level: float) -> float:
        return float(ndtri(0.5 + level / 2)) if self._family.known_dispersion else super()._quantile(level)

    @property
    def _sigma_df(self) -> float:
        return math.inf if self._family.known_dispersion else self.df_residual

    def tidy(
        self,
        *,
        exponentiate: bool = False,
        cov: str | None = None,
        cluster: Any = None,
        lags: int | None = None,
    ) -> pd.DataFrame:
        """A row per coefficient: ``estimate``, ``std_error``, ``statistic``, ``p_value``. R: ``broom::tidy``.

        Parameters
        ----------
        exponentiate : bool
            Give odds ratios for the logit link, or ratios of means for the log link. As in broom, only
            ``estimate`` changes; ``confint(exponentiate=True)`` has the limits.

        Examples
        --------
        >>> fit = fs.glm("am ~ wt", fs.datasets.load("mtcars"))
        >>> float(fit.tidy(exponentiate=True).loc["wt", "estimate"].round(4))
        0.0179
        """
        table = super().tidy(cov=cov, cluster=cluster, lags=lags)
        return table.assign(estimate=_ratios(table["estimate"], exponentiate))

    def confint(
        self,
        level: float = 0.95,
        *,
        method: str | None = None,
        exponentiate: bool = False,
        cov: str | None = None,
        cluster: Any = None,
        lags: int | None = None,
    ) -> pd.DataFrame:
        """Confidence limits for the coefficients: ``lower`` and ``upper``. R: ``confint``.

        Parameters
        ----------
        level : float
            The coverage.
        method : {None, "profile", "wald"}
            By default, profile the likelihood as R does, which takes a few refits for each limit.
            ``"wald"`` is the estimate plus or minus so many standard errors. It is the only method for a
            robust or clustered covariance.
        exponentiate : bool
            Give the limits of odds ratios or ratios of means.

        Examples
        --------
        >>> fs.glm("am ~ wt", fs.datasets.load("mtcars")).confint().loc["wt"].round(2).tolist()
        [-7.7, -1.83]
        """
        robust = any(choice is not None for choice in (cov, cluster, lags))
        if one_of("method", method, (None, "profile", "wald")) == "profile" and robust:
            raise Error('A profile likelihood cannot use a robust covariance. Use method="wald".')
        if robust or method == "wald":
            return _ratios(super().confint(level, cov=cov, cluster=cluster, lags=lags), exponentiate)
        rise = ndtri(0.5 + proportion("level", level) / 2) ** 2 * self.dispersion
        columns, maximum = np.flatnonzero(np.isfinite(self._estimates)), self._maximum
        limits = np.full((len(self._names), 2), np.nan)
        scoring = self._likelihood.scoring(rows=maximum.finite)
        limits[columns] = self._estimates[columns, None] + profile_limits(
            scoring, maximum.state, columns, rise
        )
        if rise > 0 and (lost := [self._names[j] for j in columns.tolist() if np.isnan(limits[j]).any()]):
            warn(
                f"The profile likelihood of {listing(lost)} meets the edge of the family's range, or never "
                'falls far enough, so a limit is NaN. method="wald" always gives limits.'
            )
        return _ratios(self._by_term({"lower": limits[:, 0], "upper": limits[:, 1]}), exponentiate)

    def predict(
        self,
        new: Any = None,
        *,
        type: str = "response",
        interval: str | None = None,
        level: float = 0.95,
        robust: bool = False,
        weights: Any = None,
    ) -> pd.Series | pd.DataFrame:
        """The mean or the linear predictor at new rows, with an interval if asked. R: ``predict``.

        Parameters
        ----------
        new : DataFrame, optional
            The predictors. By default, the rows of the fit.
        type : {"response", "link"}
            The scale of the answer. R's default is ``"link"``.
        interval, level, robust, weights
            As for ``lm``. An interval is made on the link scale and then transformed, so it stays within
            the response's range. ``"prediction"`` needs the Gaussian family with the identity link.

        Returns
        -------
        Series or DataFrame
            As for ``lm``. Where the linear predictor gives no mean in the family's range, such as a
            negative one for the gamma family, the mean and its limits are NaN, with a warning.

        Examples
        --------
        >>> fit = fs.glm("am ~ wt", fs.datasets.load("mtcars"))
        >>> fit.predict({"wt": [3]}, interval="confidence").round(2)
            fit    se  lower  upper
        0  0.49  0.15   0.23   0.76
        """
        one_of("type", type, ("response", "link"))
        if interval == "prediction" and (self.family, self.link) != ("gaussian", "identity"):
            raise Error(
                f"A prediction interval needs normal errors on the link scale, which the {self.family} "
                f'family with the {self.link} link does not have. Use interval="confidence" for the mean.'
            )
        on_link = self._predict(self._smoother, new, interval, level, robust, weights)
        if type == "link":
            return on_link
        eta = self._possible((on_link if interval is None else on_link["fit"]).to_numpy(), on_link.index)
        if interval is None:
            return pd.Series(self._family.mean(eta), index=on_link.index, name="fit")
        lower, upper = self._family.mean_between(
            eta, on_link["lower"].to_numpy(), on_link["upper"].to_numpy()
        )
        se = on_link["se"] * np.abs(self._family.slope(eta))
        on_link = on_link.assign(fit=self._family.mean(eta), se=se, lower=lower, upper=upper)
        on_link.loc[np.isnan(eta)] = np.nan
        return on_link

    def _estimate(
        self, smoother: Smoother, rows: DesignRows, row_variance: Vector | None
    ) -> tuple[Vector, Vector]:
        eta, variance = super()._estimate(smoother, rows, row_variance)
        if rows is not self._frame.rows:
            eta = in_the_limit(self._maximum, rows, eta)
            warn_if_undetermined(self._smoother, rows, np.isfinite(eta))
        return eta, variance if row_variance is None else np.where(np.isinf(eta), np.nan, variance)

    def _residual_block(self) -> Block:
        """R prints no residuals for a glm. What the estimates mean, and whether they exist, stands here."""
        lines = [f"Family: {self.family}, link: {self.link}"]
        response, failure = self._frame.design.response, (self._frame.y_levels or (0,))[0]
        if self.success is not None:
            lines.append(f"Success: {response} = {self.success} (failure: {failure})")
        elif self.family == "binomial":
            lines.append(
                f"Success: the {'proportion' if self._frame.y.ndim == 1 else 'first column of'} {response}"
            )
        if self.separated:
            lines.append("SEPARATION: the coefficients shown as Inf or -Inf have no estimate. See the note.")
        return Text(lines)

    def _coefficient_blocks(self, chosen: Covariance) -> list[Block]:
        deviances = {
            "Null": (self.null_deviance, self.nobs - self._frame.design.intercept),
            "Residual": (self.deviance, int(self.df_residual)),
        }
        return [
            self._coefficient_table(chosen) if self._names else Text(["No Coefficients"]),
            *deviance_blocks(
                self.family, self.dispersion, deviances, self._dropped_lines(), self.aic, self.iterations
            ),
        ]

    def _leverage_blocks(self) -> list[Block]:
        alone = np.isnan(one_minus(self._observation_hat)).any()
        reason = "a row has hat value 1" if alone else "a left-out mean is outside the family's range"
        loocv = f"undefined, as {reason}" if math.isnan(self.loocv) else number(self.loocv)
        errors = (
            "Leave-one-out MSE",
            f"{loocv} (one step, response scale),  GCV: {number(self.gcv)} (deviance)",
        )
        return leverage_blocks(self.edf, self._leverage(), errors)

    def _notes(self) -> list[str]:
        notes = [*super()._notes(), *([self._separation()] if self.separated else [])]
        if self.family == "binomial" and not are_whole(self._trials):
            notes.append(
                "The weights are not whole numbers of trials. As in R, the AIC rounds them, so it means "
                'little. For sampling weights, use cov="HC0".'
            )
        return notes


def _ratios(values: Any, exponentiate: bool) -> Any:
    with np.errstate(over="ignore"):
        return np.exp(values) if one_of("exponentiate", exponentiate, (False, True)) else values
