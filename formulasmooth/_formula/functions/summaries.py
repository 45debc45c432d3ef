"""Terms that learn a summary statistic, a centre or a scale.

Like every function that learns, each takes its columns as a ``Sample`` and returns either a constant or a
picklable function of those columns. That result is kept, and is all that runs on new data.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from formulasmooth._base import Error
from formulasmooth._formula.functions.operators import elementwise
from formulasmooth._formula.sample import Sample
from formulasmooth._formula.values import constants, count, describe, flag, number, vector

Transform = Callable[..., Any]

# The mean of equal values can be off by this relative error, which must not be taken for variation.
_ROUNDING_ERROR = 4e-16


def column(x: Any) -> Sample:
    """``x``, if it is a column."""
    if not isinstance(x, Sample):
        raise Error(f"This needs a column, but it was given {describe(x)}.")
    return x


def numeric(x: Any) -> Sample:
    """``x`` as one column of numbers."""
    return column(x).map(vector)


def _pooled(x: Any, na_rm: Any) -> Sample:
    """A column or a list of numbers. Missing values are skipped, unless R's ``na.rm`` forbids it."""
    sample = numeric(x) if isinstance(x, Sample) else Sample(constants("The argument", x))
    if not flag("na.rm", na_rm) and sample.map(lambda values: 1.0 * np.isnan(values)).extremes()[1]:
        raise Error("Some values are missing, so with na.rm=FALSE this would be missing too. Omit na.rm.")
    return sample


def _summary(statistic: Callable[[Sample], Any]) -> Callable[..., Any]:
    """A statistic as a function of a formula."""
    return lambda x, *, na_rm=True: statistic(_pooled(x, na_rm))


def _extreme(choose: Callable[..., float], x: Any, *others: Any, na_rm: Any = True) -> float:
    return choose(end for value in (x, *others) for end in _pooled(value, na_rm).extremes())


def quantile(x: Any, probs: Any = (0.0, 0.25, 0.5, 0.75, 1.0), *, na_rm: Any = True) -> Any:
    probabilities = constants("probs", probs)
    if ((probabilities < 0) | (probabilities > 1)).any():
        raise Error(f"probs must lie from 0 to 1, not {describe(probs)}.")
    values = _pooled(x, na_rm).quantiles(probabilities).tolist()
    return values[0] if len(values) == 1 else tuple(values)


STATISTICS: dict[str, Any] = {
    "mean": _summary(lambda x: float(x.moments()[1])),
    "sum": _summary(lambda x: float(math.prod(x.moments()))),
    "median": _summary(lambda x: float(x.quantiles(0.5))),
    "sd": _summary(lambda x: float(x.sd())),
    "var": _summary(lambda x: float(x.sd()) ** 2),
    "min": partial(_extreme, min),
    "max": partial(_extreme, max),
    "range": _summary(lambda x: x.extremes()),
    "quantile": quantile,
    "IQR": _summary(lambda x: float(np.ptp(x.quantiles(np.array([0.25, 0.75]))))),
}


def scale(x: Any, center: Any = True, scale: Any = True) -> Transform:
    """R: ``scale``. Each option is TRUE, FALSE or a number."""
    x = column(x)
    origin = x.moments()[1] if center is True else 0.0 if center is False else number("center", center)
    unit = x.sd(origin) if scale is True else 1.0 if scale is False else number("scale", scale)
    return _shifting(origin, unit)


def center(x: Any) -> Transform:
    """patsy: ``center``."""
    return scale(x, scale=False)


def standardize(x: Any, center: Any = True, rescale: Any = True, ddof: Any = 0.0) -> Transform:
    """patsy: ``standardize``, whose divisor is n, and whose standard deviation is always about the mean."""
    x, ddof = column(x), count("ddof", ddof, 0)
    unit = x.sd(ddof=ddof) if flag("rescale", rescale) else 1.0
    return _shifting(x.moments()[1] if flag("center", center) else 0.0, unit)


def _shifting(origin: Any, unit: Any) -> Transform:
    if not np.all((np.abs(unit) > _ROUNDING_ERROR * np.abs(origin)) | (unit == 1)):
        raise Error("This cannot be scaled, as its values do not vary. Leave the term out.")
    return partial(shifted, origin, unit)


def shifted(origin: Any, unit: Any, x: Any) -> Any:
    return elementwise(lambda value: (value - origin) / unit, x)
