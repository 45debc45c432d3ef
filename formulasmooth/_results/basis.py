"""Coefficients and their tests, for any regression on a basis."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from formulasmooth._base.arrays import Matrix, Positions, Vector
from formulasmooth._base.errors import Error, listing, one_of, proportion, whole
from formulasmooth._numerics.rank import column_norms, unshift
from formulasmooth._report.blocks import Block
from formulasmooth._report.numbers import counted, number
from formulasmooth._report.summary import Summary, coefficient_table
from formulasmooth._results.fit import cached
from formulasmooth._results.regression import Regression
from formulasmooth._smoothing import covariance
from formulasmooth._smoothing.basis import BasisSmoother
from formulasmooth._smoothing.protocol import one_minus


class Covariance(NamedTuple):
    """The coefficients' covariance is ``root @ root.T``. The classical one has no name.

    Tests and limits take ``df`` degrees of freedom. Infinity gives the normal distribution.
    """

    root: Matrix
    name: str = ""
    df: float = math.nan


class BasisFit(Regression):
    """A regression with coefficients.

    ``tidy``, ``confint``, ``vcov`` and ``summary`` take the same choice of covariance:

    - ``cov="HC0"`` to ``"HC3"``, for unequal variances. R: ``sandwich::vcovHC``.
    - ``cluster="column"``, or a Series or array of labels, for rows correlated in groups.
      R: ``sandwich::vcovCL``. ``cov="HC0"`` leaves out its correction for the number of coefficients.
      Tests and limits use t on the number of clusters less one.
    - ``cov="HAC"``, for rows in time order. R: ``sandwich::vcovHAC``.
      With ``lags=``, R: ``sandwich::NeweyWest(prewhite=FALSE)``.
    """

    _smoother: BasisSmoother
    _cluster_default = "HC1"

    @property
    def _names(self) -> Sequence[str]:
        return self._frame.design.column_names

    @cached
    def _estimates(self) -> Vector:
        """NaN marks an aliased column, and infinity one that has no estimate."""
        return unshift(self._smoother.coefficients(self._y), self._smoother.factor.shift)

    def _classical_root(self) -> Matrix:
        return self.sigma * self._smoother.covariance_root(self._smoother.row_variance)

    @property
    def _score_residuals(self) -> Vector:
        """Residuals on the scale that the smoother works on."""
        return self._residuals

    def _covariance(self, cov: str | None = None, cluster: Any = None, lags: int | None = None) -> Covariance:
        one_of("cov", cov, (None, *covariance.HC_TYPES, "HAC"))
        if lags is not None and cov != "HAC":
            raise Error(f'lags= goes with cov="HAC", not with cov={cov!r}.')
        if cluster is not None and cov not in (None, "HC0", "HC1"):
            raise Error(f'cluster= goes with cov="HC0" or "HC1", not with cov={cov!r}.')
        df = self._sigma_df
        if cov is None and cluster is None:
            root, name = self._classical_root(), ""
        elif self.df_residual == 0 or not self._smoother.root.size:
            raise Error(
                "A robust covariance needs finite coefficients and residual degrees of freedom to "
                "estimate it."
            )
        elif cluster is not None:
            root, name, df = self._clustered(cluster, cov or self._cluster_default)
        elif cov == "HAC":
            root, name, _ = self._autocorrelated(lags)
        else:
            root, name = self._heteroskedastic(str(cov)), f"heteroskedasticity-consistent ({cov})"
        root = unshift(root, self._smoother.factor.shift)
        root[~np.isfinite(self._estimates)] = np.nan
        return Covariance(root, name, df)

    def _heteroskedastic(self, kind: str) -> Matrix:
        if kind in ("HC2", "HC3") and (alone := np.isnan(one_minus(self._hat))).any():
            raise Error(
                f"{kind} divides by 1 - h, and the hat value is 1 in rows "
                f'{listing(self._frame.rows.index[alone])}. Use cov="HC1", or drop those rows.'
            )
        return self._smoother.covariance_root(
            covariance.hc_noise(kind, self._score_residuals, self._hat, self.df_residual)
        )

    def _autocorrelated(self, lags: int | None) -> Covariance:
        lags = None if lags is None else whole("lags", lags, 0)
        intercept = self._frame.design.intercept
        root, width = covariance.autocorrelated(self._smoother, self._score_residuals, lags, intercept)
        how = (
            f"Andrews, bandwidth {number(width, 3)}"
            if lags is None
            else f"Newey-West, {counted(lags, 'lag')}"
        )
        return Covariance(root, f"HAC ({how})")

    def _clustered(self, cluster: Any, kind: str) -> Covariance:
        sums = self._cluster_sums(cluster)
        by = f" by {cluster}" if isinstance(cluster, str) else ""
        if len(sums) < 2:
            raise Error(f"Clustering{by} gives one cluster. Clustered errors need at least two.")
        correction = (self.nobs - 1) / self.df_residual if kind == "HC1" else 1
        root = covariance.clustered(self._smoother.root, sums) * math.sqrt(correction)
        df = len(sums) - 1
        return Covariance(root, f"clustered{by} ({len(sums)} clusters, {kind}), with tests on {df} df", df)

    def _cluster_sums(self, cluster: Any) -> Matrix:
        codes = self._codes("cluster", cluster)
        return covariance.cluster_sums(self._smoother, self._score_residuals, codes, int(codes.max()) + 1)

    def _tests(self, chosen: Covariance) -> tuple[Vector, Vector, Vector, Vector]:
        error = column_norms(chosen.root.T)
        error[~np.isfinite(self._estimates)] = np.nan
        with np.errstate(divide="ignore", invalid="ignore"):  # a perfect fit has errors of zero
            statistic = self._estimates / error
        return self._estimates, error, statistic, 2 * stdtr(chosen.df, -np.abs(statistic))

    def _by_term(self, columns: dict[str, Vector]) -> pd.DataFrame:
        return pd.DataFrame(columns, index=pd.Index(self._names, name="term"))

    @property
    def coef(self) -> pd.Series:
        """The coefficients, NaN for aliased columns. R: ``coef``."""
        return pd.Series(self._estimates, index=pd.Index(self._names, name="term"), name="coef", copy=True)

    def tidy(self, *, cov: str | None = None, cluster: Any = None, lags: int | None = None) -> pd.DataFrame:
        """A row per coefficient: ``estimate``, ``std_error``, ``statistic``, ``p_value``. R: ``broom::tidy``.

        Examples
        --------
        >>> fs.lm("dist ~ speed", fs.datasets.load("cars")).tidy(cov="HC3").round(3)
                     estimate  std_error  statistic  p_value
        term
        (Intercept)   -17.579      5.932     -2.964    0.005
        speed           3.932      0.428      9.198    0.000
        """
        tests = self._tests(self._covariance(cov, cluster, lags))
        return self._by_term(dict(zip(("estimate", "std_error", "statistic", "p_value"), tests, strict=True)))

    def confint(
        self, level: float = 0.95, *, cov: str | None = None, cluster: Any = None, lags: int | None = None
    ) -> pd.DataFrame:
        """Confidence limits for the coefficients: ``lower`` and ``upper``. R: ``confint``."""
        level, chosen = proportion("level", level), self._covariance(cov, cluster, lags)
        multiple = stdtrit(chosen.df, 0.5 + level / 2)
        estimate, error, _, _ = self._tests(chosen)
        return self._by_term({"lower": estimate - multiple * error, "upper": estimate + multiple * error})

    def vcov(self, *, cov: str | None = None, cluster: Any = None, lags: int | None = None) -> pd.DataFrame:
        """The covariance matrix of the coefficients. R: ``vcov``."""
        root = self._covariance(cov, cluster, lags).root
        return pd.DataFrame(
            root @ root.T, index=pd.Index(self._names, name="term"), columns=list(self._names)
        )

    def summary(self, *, cov: str | None = None, cluster: Any = None, lags: int | None = None) -> Summary:
        """The fit as R's ``summary`` prints it, followed by its hat values and most influential rows."""
        chosen = self._covariance(cov, cluster, lags)
        return self._summary(
            self._residual_block(), *self._coefficient_blocks(chosen), *self._leverage_blocks()
        )

    def _coefficient_blocks(self, chosen: Covariance) -> list[Block]:
        """What stands between the residuals and the leverage block."""
        return [self._coefficient_table(chosen), *self._model_blocks()]

    def _coefficient_table(self, chosen: Covariance, rows: Positions | slice = slice(None)) -> Block:
        names = np.array(self._names, dtype=object)[rows].tolist()
        estimate, error, statistic, p_value = (column[rows] for column in self._tests(chosen))
        letter = "z" if math.isinf(chosen.df) else "t"
        table = coefficient_table(names, estimate, error, statistic, p_value, letter)
        return (
            table._replace(footer=[*table.footer, f"Standard errors: {chosen.name}"])
            if chosen.name
            else table
        )
