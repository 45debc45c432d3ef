"""The results of ``lm`` and ``ridge`` on partitions: each sum over the rows is one pass over them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._base.arrays import Matrix, Vector, require_memory
from formulasmooth._base.errors import Error, whole
from formulasmooth._dask.partitions import fieldwise, refuse_to_collect
from formulasmooth._dask.quantiles import exact_quantiles
from formulasmooth._models.linear.result import LinearFit
from formulasmooth._models.linear.ridge_result import RidgeFit
from formulasmooth._numerics.qr import stack
from formulasmooth._report.leverage import Leverage, largest, leverage
from formulasmooth._report.numbers import counted
from formulasmooth._results.basis import Covariance
from formulasmooth._results.fit import cached
from formulasmooth._results.partitioned_rows import PartitionedRows
from formulasmooth._smoothing import criteria
from formulasmooth._smoothing.newey_west import Run


class Partitioned(PartitionedRows):
    """The numbers, covariances and summary of a fit on partitions."""

    @cached
    def _diagnosis(self) -> tuple[float, Leverage]:
        """The weighted sum of squared leave-one-out residuals, and the rows that stand out."""
        mean_hat = self.edf / self.nobs

        def of_part(part: Any) -> tuple[float, Leverage]:
            rows = leverage(part._frame.rows.index, part._hat, part._cooks, mean_hat)
            return float(part._frame.weights @ part._left_out**2), rows

        return self._over(of_part, fieldwise(sum, _merge_leverage))

    @cached
    def loocv(self) -> float:
        """The weighted mean of the squared leave-one-out residuals."""
        return self._diagnosis[0] / self._total_weight

    @cached
    def _quartiles(self) -> Matrix:
        """Of the residuals, and of the hat values."""

        def one_pass(work: Any, merge: Any) -> Any:
            return self._over(lambda part: work([part._pearson, part._hat]), merge)

        return exact_quantiles(one_pass, 2, np.linspace(0, 1, 5))

    def _weights_vary(self) -> bool:
        return self._totals.lightest < self._totals.heaviest

    def _residual_quartiles(self) -> list[float]:
        return self._quartiles[0].tolist()

    def _labelled_residuals(self) -> pd.Series:
        return self._over(lambda part: part._labelled_residuals(), pd.concat)

    def _leverage(self) -> Leverage:
        return self._diagnosis[1]._replace(hat_quartiles=self._quartiles[1].tolist())

    def _heteroskedastic(self, kind: str) -> Matrix:
        # HC1's correction counts the rows of all partitions.
        plain, scale = ("HC0", math.sqrt(self.nobs / self.df_residual)) if kind == "HC1" else (kind, 1)
        return self._over(lambda part: part._heteroskedastic(plain).T, stack).T * scale

    @cached
    def _robust_root(self) -> Matrix:
        return self._over(lambda part: part._smoother.covariance_root(part._robust_noise()).T, stack).T

    def _robust_noise(self) -> Vector:
        return self._robust_root

    def _cluster_sums(self, cluster: Any) -> Matrix:
        def of_part(part: Any, column: str) -> pd.DataFrame:
            labels, kept = part._call.table.column(column), part._frame.rows.kept
            clusters = pd.factorize(labels if kept is None else labels.iloc[kept])[1]
            return pd.DataFrame(part._cluster_sums(column), index=clusters.astype(object))

        def merge(parts: Sequence[pd.DataFrame]) -> pd.DataFrame:
            return pd.concat(parts).groupby(level=0, sort=False).sum()

        return self._over(of_part, merge, cluster=cluster).to_numpy(copy=True)

    def _autocorrelated(self, lags: int | None) -> Covariance:
        if lags is None:
            raise Error(
                'On partitions, cov="HAC" needs lags=, for Newey and West\'s weights. The automatic weights '
                "reach across all the rows at once."
            )
        count, root = whole("lags", lags, 0), self._smoother.root
        require_memory(8 * count * root.shape[1], f"A covariance with {count:,} lags", "Use fewer lags.")

        def of_part(part: Any) -> Run:
            pull = part._frame.weights * part._residuals
            return Run.of(part._smoother.rotated(part._frame.rows[:]) * pull[:, None], count)

        return Covariance(
            root @ self._over(of_part, Run.merge).root(), f"HAC (Newey-West, {counted(count, 'lag')})"
        )

    def plot(self, kind: str = "fit", *, ax: Any = None, **options: Any) -> Any:
        """Only ridge's ``"path"`` and ``"tuning"`` can be drawn without the rows."""
        return super().plot(kind, ax=ax, **options) if kind in ("path", "tuning") else refuse_to_collect()


def _merge_leverage(parts: Sequence[Leverage]) -> Leverage:
    def top(found: list[tuple[Any, float]]) -> list[tuple[Any, float]]:
        return largest([label for label, _ in found], np.array([value for _, value in found]))

    return parts[0]._replace(
        count_above=sum(part.count_above for part in parts),
        highest=top([row for part in parts for row in part.highest]),
        most_influential=top([row for part in parts for row in part.most_influential]),
    )


class PartitionedLinearFit(Partitioned, LinearFit):
    """A least squares fit to a Dask frame."""

    _in_memory = LinearFit

    def dfbetas(self) -> Any:
        """How far each coefficient moves when each row is left out, as a lazy Dask frame. R: ``dfbetas``."""
        return self._lazy(lambda part: part.dfbetas())

    def to_statsmodels(self, *args: Any, **kwargs: Any) -> Any:
        """This is refused, as statsmodels holds the rows in memory."""
        refuse_to_collect()


class PartitionedRidgeFit(Partitioned, RidgeFit):
    """A ridge regression on a Dask frame. The rows of the factor have the same sums as those of the data."""

    _in_memory = RidgeFit

    @property
    def _rotated_factor(self) -> Matrix:
        return self._smoother.factor.x @ self._smoother.root

    @cached
    def edf(self) -> float:
        """Effective degrees of freedom: the sum of the hat values."""
        return float(np.square(self._rotated_factor).sum())

    def _residual_df(self) -> float:
        z = self._rotated_factor
        return criteria.residual_df(self.nobs, self.edf, float(np.square(z.T @ z).sum()))

    @cached
    def rss(self) -> float:
        """The weighted residual sum of squares. R: ``deviance``."""
        factor = self._smoother.factor
        return float(np.square(factor.y[:, 0] - factor.x @ self._smoother.coefficients(self._y)).sum())

    @cached
    def r_squared(self) -> float:
        """The share of the response's variation that the fit explains."""
        return 1 - criteria.ratio(self.rss, self._totals.mean_and_squares()[1])
