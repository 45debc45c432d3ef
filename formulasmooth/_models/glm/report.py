"""The foot of R's summary of a generalised linear model."""

import math
from collections.abc import Mapping, Sequence

from formulasmooth._report.blocks import Block, Text
from formulasmooth._report.numbers import DIGITS, together


def deviance_blocks(
    family: str,
    dispersion: float,
    deviances: Mapping[str, tuple[float, int]],
    dropped: Sequence[str],
    aic: float,
    iterations: int,
) -> list[Block]:
    """The dispersion, each deviance with its degrees of freedom, the AIC and the count of iterations."""
    values = _padded(together((value for value, _ in deviances.values()), DIGITS + 1))
    counts = _padded([str(df) for _, df in deviances.values()])
    lines = [
        f"{name} deviance: {value}  on {df}  degrees of freedom"
        for name, value, df in zip(_padded(list(deviances)), values, counts, strict=True)
    ]
    return [
        Text([f"(Dispersion parameter for {family} family taken to be {together([dispersion], 7)[0]})"]),
        Text([*lines, *dropped, f"AIC: {'NA' if math.isnan(aic) else together([aic], DIGITS + 1)[0]}"]),
        Text([f"Number of Fisher Scoring iterations: {iterations}"]),
    ]


def theta_block(theta: float, error: float, log_likelihood: float) -> Block:
    """The estimate of theta with its standard error, to the places that ``MASS::summary.negbin`` shows."""
    places = max(2 - math.floor(math.log10(error)), 0) if math.isfinite(error) else 0
    values = [f"{theta:.{places}f}", f"{error:.{places}f}"] if math.isfinite(theta) else ["Inf", "NA"]
    names = _padded(["Theta", "Std. Err.", "2 x log-likelihood"])
    shown = [*values, f"{2 * log_likelihood:.{max(places, 3)}f}"]
    return Text([f"{name}:  {value}" for name, value in zip(names, shown, strict=True)])


def _padded(texts: Sequence[str]) -> list[str]:
    return [text.rjust(max(map(len, texts))) for text in texts]
