"""Numbers as R prints them."""

import math
from collections.abc import Iterable, Sequence

from scipy.special import chdtrc

DIGITS = 4
SMALLEST_P = 2.0**-52  # R prints a p-value below the machine epsilon as a bound
STARS = ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, "."))
STARS_LEGEND = "Signif. codes:  0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1"
_WORDS = {"nan": "NaN", "inf": "Inf", "-inf": "-Inf"}


def together(values: Iterable[float], digits: int = DIGITS) -> list[str]:
    """One layout for all the values: the narrower of fixed and scientific that gives each its digits.

    R: ``format(values, digits=digits)``, without the padding.
    """
    values = [float(value) + 0.0 for value in values]  # adding zero clears the sign of -0.0
    before, after, significant, sign, exponent_width = 1, 0, 1, 0, 4
    for value in filter(math.isfinite, values):
        mantissa, _, power = f"{abs(value):.{digits - 1}e}".partition("e")
        needed, exponent = max(1, len(mantissa.replace(".", "").rstrip("0"))), int(power)
        before = max(before, max(exponent + 1, 1) + (value < 0))
        after = max(after, needed - exponent - 1)
        significant = max(significant, needed)
        sign |= value < 0
        exponent_width = max(exponent_width, len(power) + 1)
    fixed = before + after + (after > 0) <= sign + significant + (significant > 1) + exponent_width
    layout = f".{after}f" if fixed else f".{significant - 1}e"
    return [format(value, layout) if math.isfinite(value) else _WORDS[str(value)] for value in values]


def number(value: float, digits: int = DIGITS) -> str:
    """One value, rounded to so many digits. R: ``format(signif(value, digits))``."""
    text = f"{value + 0.0:.{digits}g}"
    plain = "e" not in text and 1e-3 <= abs(value) < 1e5  # here C's layout is R's
    return text if plain else together([float(text)], digits)[0]


def general(value: float) -> str:
    """One value in C's general format. R: ``formatC(value, digits=4)``."""
    text = f"{value:.{DIGITS}g}"
    return _WORDS.get(text, text).rjust(DIGITS + 1)


def degrees(value: float) -> str:
    """Degrees of freedom, or a count: whole, or to two decimals."""
    return f"{round(value, 2) + 0.0:.2f}".rstrip("0").rstrip(".") if math.isfinite(value) else "NaN"


def zapped(values: Sequence[float], digits: int) -> list[float]:
    """Round away what is small beside the largest value. R: ``zapsmall``."""
    largest = max((abs(value) for value in values if math.isfinite(value)), default=0)
    places = max(0, math.floor(digits - math.log10(largest) + 0.5)) if largest else digits
    return [round(float(value), places) for value in values]


def p_values(values: Sequence[float], digits: int = DIGITS - 1) -> list[str]:
    """Large values in one layout, small ones in another, the tiniest as a bound. R: ``format.pval``."""
    out = ["NaN"] * len(values)
    split = 1e-4 if digits > 1 else 1e-3
    width = 0
    for low, high in ((split, math.inf), (SMALLEST_P, split)):
        group = [i for i, value in enumerate(values) if low <= value < high]
        for i, text in zip(group, together((values[i] for i in group), digits), strict=True):
            out[i], width = text, max(width, len(text))
    shown = max(1, digits - 2)
    if 0 < width < shown + 6:
        shown = max(1, width - 7)
    bound = ("<" if shown == 1 and width <= 6 else "< ") + number(SMALLEST_P, shown)
    return [bound if value < SMALLEST_P else text for value, text in zip(values, out, strict=True)]


def chi_square_line(name: str, chisq: float, df: float) -> str:
    """A chi-square test, as R's survival prints one."""
    [p] = p_values([chdtrc(df, chisq := max(chisq, 0))], 1)
    return f"{name}= {number(chisq)} on {degrees(df)} df,   p={p}"


def stars(p_value: float) -> str:
    """R's significance code."""
    return next((code for limit, code in STARS if p_value <= limit), "")


def counted(count: int, noun: str) -> str:
    """``1 row``, ``2 rows``."""
    return f"{count} {noun}{'' if count == 1 else 's'}"
