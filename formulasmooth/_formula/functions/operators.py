"""Arithmetic, comparisons and logic, in which missing values propagate as in R, and summary statistics.

Like every function that learns, a summary takes its columns as a ``Sample`` and returns either a constant or
a picklable function of those columns. That result is kept, and is all that runs on new data.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from formulasmooth._base import Error
from formulasmooth._formula import values as kinds
from formulasmooth._formula.columns import parse_times, text_factor
from formulasmooth._formula.limits import MAX_COLUMNS
from formulasmooth._formula.sample import Sample
from formulasmooth._formula.untidy import is_text_column, refuse_near_misses
from formulasmooth._formula.values import Basis, Factor, Times, label, vector

_SEQ_TOLERANCE = 1e-10  # in steps: as in R, rounding error must not drop the last value of a sequence
_MAX_EXPONENT = 300  # powers of ten overflow float64 soon after this
_ALREADY_ROUND = 1e15  # rounding to more than 15 significant digits leaves a number as it is
Transform = Callable[..., Any]

# The mean of equal values can be off by this relative error, which must not be taken for variation.
_ROUNDING_ERROR = 4e-16


def elementwise(function: Callable[..., Any], *args: Any) -> Any:
    """A NumPy function of numbers, applied to values of any shape."""
    arrays = [kinds.numbers(arg) for arg in args]
    per_row = any(isinstance(arg, kinds.PER_ROW) for arg in args)
    lengths = {len(arg) for arg in args if isinstance(arg, tuple)} - {1}
    if len(lengths) > (not per_row):
        raise Error(
            "A list of values cannot be paired with a column or with a list of another length. "
            "To test for any of several values, use %in%. An array from env needs one value for each row."
        )
    bases = [arg for arg in args if isinstance(arg, Basis)]
    if bases:
        if len({len(arg.suffixes) for arg in bases}) > 1:
            raise Error("These matrices have different numbers of columns.")
        result = function(*(array[:, None] if array.ndim == 1 else array for array in arrays))
        return Basis(np.asarray(result, dtype=float), bases[0].suffixes)
    result = np.asarray(function(*arrays))
    if not per_row:
        return tuple(result.tolist()) if result.ndim else result.item()
    if result.dtype == bool:
        return kinds.logical(result, reduce(np.logical_or, map(np.isnan, arrays)))
    return result


def _compare(test: np.ufunc, left: Any, right: Any) -> Any:
    left, right = _as_time(left, right), _as_time(right, left)
    if not (_is_text(left) or _is_text(right)):
        return elementwise(test, left, right)
    sides = [_text_side(left), _text_side(right)]
    texts = list(dict.fromkeys(text for side in sides for text in side.labels))
    if test not in (np.equal, np.not_equal):
        texts = _ranking(left, right, texts)
    elif isinstance(left, str) or isinstance(right, str):
        column, text = (right, left) if isinstance(left, str) else (left, right)
        refuse_near_misses(column, [label(text)])
    a, b = (side.codes_in(texts) for side in sides)
    if not isinstance(left, kinds.PER_ROW) and not isinstance(right, kinds.PER_ROW):
        return bool(test(a, b)[0])
    return kinds.logical(test(a, b), (a < 0) | (b < 0))


def _as_time(value: Any, other: Any) -> Any:
    """Text that is compared with times is a time."""
    if isinstance(value, str) and isinstance(other, Times):
        return float(parse_times([value], other.kind, other.zone).days[0])
    return value


def _is_text(value: Any) -> bool:
    return isinstance(value, str) or (isinstance(value, Factor) and value.kind != "logical")


def _text_side(value: Any) -> Factor:
    if isinstance(value, kinds.PER_ROW):
        return kinds.as_factor(value)
    if not isinstance(value, str | float | bool):
        raise Error(
            f"Text can be compared with one value, not {kinds.describe(value)}. For several, use %in%."
        )
    return Factor(np.array([0 if value == value else -1]), (label(value),), "text")


def _ranking(left: Any, right: Any, texts: list[str]) -> list[str]:
    """The labels from lowest to highest."""
    for side in (left, right):
        if isinstance(side, Factor) and side.kind == "ordered":
            if unknown := [text for text in texts if text not in side.labels]:
                raise Error(f"{unknown[0]!r} is not a level of {kinds.describe(side)}.")
            return list(side.labels)
    for side, other in ((left, right), (right, left)):
        if _is_text(side) and (not _is_text(other) or getattr(side, "kind", "text") != "text"):
            kinds.numbers(side)  # raises: only text has an alphabetical order, and only against text
    return sorted(texts, key=kinds.collation_key)


def _is_in(value: Any, choices: Any) -> Factor:
    wanted = {label(_as_time(choice, value)) for choice in kinds.items("The right side of %in%", choices)}
    refuse_near_misses(value, wanted)
    factor = kinds.as_factor(value.days if isinstance(value, Times) else value)
    return kinds.logical(factor.by_row([text in wanted for text in factor.labels], "NA" in wanted))


def _both(left: Any, right: Any) -> Any:
    if not isinstance(left, kinds.PER_ROW) and not isinstance(right, kinds.PER_ROW):
        return elementwise(np.logical_and, left, right)
    # FALSE & NA is FALSE, whatever the missing value may be.
    truth = elementwise(lambda a, b: np.where((a == 0) | (b == 0), 0.0, np.sign(a) * np.sign(b)), left, right)
    return kinds.logical(kinds.vector(truth) != 0, np.isnan(truth))


_not = partial(elementwise, np.logical_not)


def _either(left: Any, right: Any) -> Any:
    return _not(_both(_not(left), _not(right)))


def seq(from_: Any, to: Any, by: Any = None, length_out: Any = None) -> tuple[float, ...]:
    """R: ``seq``, and ``from:to``."""
    start = kinds.number("The start of a sequence", from_)
    # Dividing a NumPy float by zero gives infinity, so by=0 reaches the error below.
    span: Any = np.float64(kinds.number("The end of a sequence", to) - start)
    if length_out is not None:
        steps = kinds.count("length.out", length_out, 2) - 1.0
        step = span / steps
    else:
        step = np.copysign(1.0, span) if by is None else kinds.number("by", by)
        steps = np.floor(span / step + _SEQ_TOLERANCE)
    if not 0 <= steps < MAX_COLUMNS:
        raise Error(f"A sequence must reach its end within {MAX_COLUMNS:,} steps.")
    return tuple((start + step * np.arange(steps + 1)).tolist())


def combine(*parts: Any) -> tuple[Any, ...]:
    """R: ``c``."""
    return tuple(item for part in parts if part is not None for item in kinds.items("Each item", part))


def ifelse(test: Any, yes: Any, no: Any) -> Any:
    """R: ``ifelse``."""
    if not (_is_text(yes) or _is_text(no)):
        chosen = elementwise(lambda t, a, b: np.where(np.isnan(t), np.nan, np.where(t, a, b)), test, yes, no)
        truths = [isinstance(side, bool) or getattr(side, "kind", None) == "logical" for side in (yes, no)]
        return elementwise(np.not_equal, chosen, 0.0) if all(truths) else chosen
    truth, first, second = kinds.vector(test), _text_side(yes), _text_side(no)
    codes = np.where(truth, first.codes, np.where(second.codes < 0, -1, second.codes + len(first.levels)))
    # If the other branch is a number, the text column was meant as numbers. Keep its name for that error.
    texts = [side for side in (yes, no) if _is_text(side)]
    column = texts[0].column if len(texts) == 1 and is_text_column(texts[0]) else None
    return text_factor(np.where(np.isnan(truth), -1, codes), [*first.labels, *second.labels], column)


def as_date(x: Any) -> Any:
    """R: ``as.Date``, for dates written year first."""
    if isinstance(x, str):
        return float(np.floor(parse_times([x]).days[0]))
    if isinstance(x, Factor):
        return Times(np.floor(x.by_row(parse_times(x.labels).days, np.nan)), "datetime")
    return Times(np.floor(kinds.vector(x)), "datetime")


def is_na(x: Any) -> Any:
    return kinds.logical(kinds.missing(x)) if isinstance(x, kinds.PER_ROW) else elementwise(np.isnan, x)


def log(x: Any, base: Any = None) -> Any:
    if base is None:
        return elementwise(np.log, x)
    return elementwise(lambda value, b: np.log(value) / np.log(b), x, base)


def round_(x: Any, digits: Any = 0.0) -> Any:
    places = kinds.count("digits", digits, least=-_MAX_EXPONENT)

    def nearest(value: Any) -> Any:
        # Scaling by a power of ten can turn 0.15, which is stored just below itself, into an exact tie.
        scale = np.float64(10) ** min(places, _MAX_EXPONENT)
        down, up = np.floor(value * scale), np.ceil(value * scale)
        below, above = value - down / scale, up / scale - value
        rounded = np.where((below < above) | ((below == above) & (down % 2 == 0)), down, up) / scale
        return np.where(np.abs(value * scale) < _ALREADY_ROUND, rounded, value)

    return elementwise(nearest, x)


def pmin(x: Any, *others: Any, na_rm: Any = False) -> Any:
    return reduce(partial(elementwise, np.fmin if kinds.flag("na.rm", na_rm) else np.minimum), others, x)


def pmax(x: Any, *others: Any, na_rm: Any = False) -> Any:
    return reduce(partial(elementwise, np.fmax if kinds.flag("na.rm", na_rm) else np.maximum), others, x)


def clip(a: Any, a_min: Any, a_max: Any) -> Any:
    return pmin(pmax(a, -np.inf if a_min is None else a_min), np.inf if a_max is None else a_max)


_DIVISIONS = {"/": np.divide, "%%": np.mod, "%": np.mod, "%/%": np.floor_divide, "//": np.floor_divide}
_ARITHMETIC: dict[str, Any] = {"+": np.add, "-": np.subtract, "*": np.multiply, "^": pow, **_DIVISIONS}
ORDERINGS: dict[str, np.ufunc] = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}
COMPARISONS = ORDERINGS | {"==": np.equal, "!=": np.not_equal}
BINARY: dict[str, Callable[[Any, Any], Any]] = {
    **{symbol: partial(elementwise, function) for symbol, function in _ARITHMETIC.items()},
    **{symbol: partial(_compare, test) for symbol, test in COMPARISONS.items()},
    "%in%": _is_in,
    "&": _both,
    **dict.fromkeys(["|", "||"], _either),
    ":": seq,
}
UNARY: dict[str, Callable[[Any], Any]] = {
    "+": partial(elementwise, np.positive),
    "-": partial(elementwise, np.negative),
    "!": _not,
}


def column(x: Any) -> Sample:
    """``x``, if it is a column."""
    if not isinstance(x, Sample):
        raise Error(f"This needs a column, but it was given {kinds.describe(x)}.")
    return x


def numeric(x: Any) -> Sample:
    """``x`` as one column of numbers."""
    return column(x).map(vector)


def _pooled(x: Any, na_rm: Any) -> Sample:
    """A column or a list of numbers. Missing values are skipped, unless R's ``na.rm`` forbids it."""
    sample = numeric(x) if isinstance(x, Sample) else Sample(kinds.constants("The argument", x))
    if not kinds.flag("na.rm", na_rm) and sample.map(lambda values: 1.0 * np.isnan(values)).extremes()[1]:
        raise Error("Some values are missing, so with na.rm=FALSE this would be missing too. Omit na.rm.")
    return sample


def _summary(statistic: Callable[[Sample], Any]) -> Callable[..., Any]:
    """A statistic as a function of a formula."""
    return lambda x, *, na_rm=True: statistic(_pooled(x, na_rm))


def _extreme(choose: Callable[..., float], x: Any, *others: Any, na_rm: Any = True) -> float:
    return choose(end for value in (x, *others) for end in _pooled(value, na_rm).extremes())


def quantile(x: Any, probs: Any = (0.0, 0.25, 0.5, 0.75, 1.0), *, na_rm: Any = True) -> Any:
    probabilities = kinds.constants("probs", probs)
    if ((probabilities < 0) | (probabilities > 1)).any():
        raise Error(f"probs must lie from 0 to 1, not {kinds.describe(probs)}.")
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
    origin = x.moments()[1] if center is True else 0.0 if center is False else kinds.number("center", center)
    unit = x.sd(origin) if scale is True else 1.0 if scale is False else kinds.number("scale", scale)
    return _shifting(origin, unit)


def center(x: Any) -> Transform:
    """patsy: ``center``."""
    return scale(x, scale=False)


def standardize(x: Any, center: Any = True, rescale: Any = True, ddof: Any = 0.0) -> Transform:
    """patsy: ``standardize``, whose divisor is n, and whose standard deviation is always about the mean."""
    x, ddof = column(x), kinds.count("ddof", ddof, 0)
    unit = x.sd(ddof=ddof) if kinds.flag("rescale", rescale) else 1.0
    return _shifting(x.moments()[1] if kinds.flag("center", center) else 0.0, unit)


def _shifting(origin: Any, unit: Any) -> Transform:
    if not np.all((np.abs(unit) > _ROUNDING_ERROR * np.abs(origin)) | (unit == 1)):
        raise Error("This cannot be scaled, as its values do not vary. Leave the term out.")
    return partial(shifted, origin, unit)


def shifted(origin: Any, unit: Any, x: Any) -> Any:
    return elementwise(lambda value: (value - origin) / unit, x)
