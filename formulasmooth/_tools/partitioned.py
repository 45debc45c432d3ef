"""The checks that fits may be compared, for fits whose rows are in partitions."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._dask.partitions import fieldwise
from formulasmooth._formula import ModelFrame
from formulasmooth._numerics.qr import QRFactor, merge
from formulasmooth._results.fit import Fit
from formulasmooth._results.partitioned import Partitioned
from formulasmooth._results.partitioned_rows import frames


def _hashes(frame: ModelFrame) -> Any:
    labels, y = pd.util.hash_pandas_object(frame.rows.index).to_numpy(), pd.util.hash_array(frame.y + 0.0)
    weights = pd.util.hash_array(y ^ pd.util.hash_array(frame.weights))
    return np.array([each.sum() for each in (labels, y, weights)])


def _fingerprint(fit: Fit) -> Any:
    """Sums of hashes, which do not depend on how the rows are divided."""
    return (
        frames(fit._call, fit._frame.design, _hashes, sum)
        if isinstance(fit, Partitioned)
        else _hashes(fit._frame)
    )


def agreement(a: Fit, b: Fit) -> tuple[bool, bool, bool]:
    """Whether two fits have the same rows, the same response and the same weights."""
    labels, response, weights = (_fingerprint(a) == _fingerprint(b)).tolist()
    # Some readers number the rows within partitions whose size depends on the columns read.
    whole = not any(fit._frame.n_missing or fit._frame.n_zero_weight for fit in (a, b))
    return labels or (response and whole), response, weights


def joint_factor(
    small: Partitioned, large: Partitioned, reduce: Callable[[Any, Any], QRFactor]
) -> QRFactor | None:
    """The merge of ``reduce(small, large)`` over the large fit's partitions.

    It is None if those give the small model other residuals, as its columns then held other values.
    """
    inner, weights = small._detached()[1], large._detached()[1]._call.weights

    def of_part(outer: Any) -> tuple[QRFactor, float]:
        part = inner._part(outer._call.table, weights)
        if not part._frame.rows.index.equals(outer._frame.rows.index):
            return reduce(outer, outer), math.nan
        return reduce(part, outer), float(part._pearson @ part._pearson)

    factor, rss = large._over(of_part, fieldwise(merge, sum), *small._frame.design.data_columns)
    rounding = 1e-20 * np.square(small._smoother.factor.y).sum()
    return factor if math.isclose(rss, small.rss, rel_tol=1e-8, abs_tol=rounding) else None
