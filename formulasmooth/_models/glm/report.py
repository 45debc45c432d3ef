"""The foot of R's summary of a generalised linear model."""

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
        Text([*lines, *dropped, f"AIC: {together([aic], DIGITS + 1)[0]}"]),
        Text([f"Number of Fisher Scoring iterations: {iterations}"]),
    ]


def _padded(texts: Sequence[str]) -> list[str]:
    return [text.rjust(max(map(len, texts))) for text in texts]
