"""The simulation error of a simultaneous band's critical value. Run: ``python -m benchmarks.band_error``.

The true value comes from many draws with the exact covariance of the fit on a grid, from all the rows.
"""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

import formulasmooth as fs

DRAWS, BATCH = 200_000, 2000  # the true value is then right to about 0.1%
PREDICTORS: dict[str, Callable[[np.random.Generator, int], np.ndarray]] = {
    "uniform": lambda rng, n: rng.uniform(0, 10, n),
    "normal": lambda rng, n: rng.normal(5, 1.5, n),
    "skewed": lambda rng, n: rng.exponential(1.5, n),
}
FITS: dict[str, Callable[[pd.DataFrame], Any]] = {
    "loess": lambda data: fs.loess("y ~ x", data),
    "loess by level": lambda data: fs.loess("y ~ x + g", data),
    "locpoly by level": lambda data: fs.locpoly("y ~ x + g", data, bandwidth=1.5),
    "spline by level": lambda data: fs.smooth_spline("y ~ x + g", data, edf=15),
}


def true_value(fit: Any, data: pd.DataFrame, draws: int) -> float:
    """The 95% point of the largest standardised error, on so many rows that sigma is as good as known."""
    smoother, rng, largest = fit._state.smoother, np.random.default_rng(0), np.zeros(draws)
    parts = getattr(smoother, "parts", [smoother])
    for part, rows in zip(parts, getattr(smoother, "rows_of", [slice(None)]), strict=True):
        x = data["x"].to_numpy()[rows]
        grid = np.r_[np.quantile(x, np.linspace(0, 1, 50)), np.linspace(x.min(), x.max(), 50)]
        matrix = part.matrix(grid[:, None])
        matrix /= np.linalg.norm(matrix, axis=1, keepdims=True)
        values, vectors = np.linalg.eigh(matrix @ matrix.T)
        root = vectors[:, values > 1e-4] * np.sqrt(values[values > 1e-4])
        for batch in largest.reshape(-1, BATCH):
            errors = root @ rng.standard_normal((root.shape[1], BATCH))
            np.maximum(batch, np.abs(errors).max(axis=0), out=batch)
    return float(np.quantile(largest, 0.95))


def percent_error(method: str, predictor: str, n: int, draws: int = DRAWS) -> float:
    """By how much the band's critical value exceeds the true one."""
    rng = np.random.default_rng(n)
    x, levels = PREDICTORS[predictor](rng, n), rng.choice(list("abc"), n, p=[0.5, 0.3, 0.2])
    data = pd.DataFrame({"x": x, "g": levels, "y": rng.normal(size=n)})
    fit = FITS[method](data)
    band = fit.predict(data.iloc[:1], interval="simultaneous").iloc[0]
    return 100 * ((band["upper"] - band["fit"]) / band["se"] / true_value(fit, data, draws) - 1)


if __name__ == "__main__":
    cases = product(FITS, PREDICTORS, (5000, 45_000, 60_000, 120_000))
    found = pd.Series({case: percent_error(*case) for case in cases})
    print(found.unstack().round(2).to_string())
    print(f"Root mean square {np.sqrt(np.mean(found**2)):.2f}%, worst {found.abs().max():.2f}%")
