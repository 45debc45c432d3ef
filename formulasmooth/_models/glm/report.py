"""The foot of R's summary of a generalised linear model."""

import math
from collections.abc import Sequence

from formulasmooth._report import Block, Text, together
from formulasmooth._report.numbers import DIGITS
from formulasmooth._state.regression import RegressionState


def deviance_blocks(state: RegressionState, dropped: Sequence[str], iterations: int) -> list[Block]:
    """The dispersion, each deviance with its degrees of freedom, the AIC and the count of iterations."""
    values = _padded(together([state.statistics.null_deviance, state.deviance], DIGITS + 1))
    counts = _padded([str(state.n - state.design.has_constant), str(int(state.df_residual))])
    lines = [
        f"{name} deviance: {value}  on {df}  degrees of freedom"
        for name, value, df in zip(_padded(["Null", "Residual"]), values, counts, strict=True)
    ]
    dispersion, aic = together([state.dispersion], 7)[0], state.statistics.information(2)
    return [
        Text([f"(Dispersion parameter for {state.family.title} family taken to be {dispersion})"]),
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
