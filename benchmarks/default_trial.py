"""How the tuned defaults fare on small samples of known curves. Run: ``python -m benchmarks.default_trial``.

Each is set beside the textbook criterion that it starts from. A fit nearly interpolates if its edf is over
0.7 of the rows. Its error is the root mean squared distance from the true curve, over the sample's range.
"""

import argparse
import warnings
from collections.abc import Callable, Iterable
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

import formulasmooth as fs

CURVES = {
    "line": lambda x: x,
    "sine": lambda x: np.sin(2 * np.pi * x),
    "bump": lambda x: 2 * np.exp(-100 * (x - 0.5) ** 2),
    "waves": lambda x: np.sin(6 * np.pi * x),
}
# The function, the formula, and the arguments of the textbook's choice and of the automatic one.
METHODS: dict[str, tuple[Callable[..., Any], str, dict[str, str], dict[str, str]]] = {
    "smooth_spline": (fs.smooth_spline, "y ~ x", {"penalty": "gcv"}, {}),
    "knn": (fs.knn, "y ~ x", {"k": "loocv"}, {}),
    "locpoly": (fs.locpoly, "y ~ x", {"bandwidth": "loocv"}, {}),
    "loess": (fs.loess, "y ~ x", {"span": "loocv"}, {"span": "auto"}),
    "ridge": (fs.ridge, "y ~ ns(x, df=15)", {"penalty": "gcv"}, {}),
    "gam": (fs.gam, "y ~ s(x)", {"method": "gcv"}, {}),
}


def outcomes(method: str, n: int, curve: str, noise: float, seeds: Iterable[int]) -> pd.DataFrame:
    """A row for each sample and each way of choosing, with the fit's edf and its error."""
    function, formula, textbook, auto = METHODS[method]
    truth, rows = CURVES[curve], []
    for seed in seeds:
        rng = np.random.default_rng([n, seed])
        x = rng.uniform(size=n)
        data, grid = {"x": x, "y": truth(x) + noise * rng.normal(size=n)}, np.linspace(x.min(), x.max(), 200)
        for choice, options in {"textbook": textbook, "auto": auto}.items():
            with warnings.catch_warnings(action="ignore", category=fs.FitWarning):
                fit = function(formula, data, **options)
                error = np.sqrt(np.mean((fit.predict({"x": grid}) - truth(grid)) ** 2))
            rows.append((choice, fit.edf, error))
    return pd.DataFrame(rows, columns=["choice", "edf", "error"])


def figures(method: str, n: int, curve: str, noise: float, samples: int) -> pd.Series:
    """The percentage of fits that nearly interpolate, and the mean and the worst error, for each choice."""
    table = outcomes(method, n, curve, noise, range(samples))
    groups = table.assign(rough=100 * (table["edf"] > 0.7 * n)).groupby("choice", sort=False)
    return groups.agg(
        interpolating=("rough", "mean"), mean=("error", "mean"), worst=("error", "max")
    ).unstack()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--rows", nargs="+", type=int, default=[20, 40])
    parser.add_argument("--curves", nargs="+", choices=CURVES, default=CURVES)
    parser.add_argument("--noise", nargs="+", type=float, default=[0.01, 0.1, 0.4])
    parser.add_argument("--samples", type=int, default=200)
    given = parser.parse_args()
    for name in given.methods:
        cases = product(given.rows, given.curves, given.noise)
        found = pd.DataFrame({case: figures(name, *case, given.samples) for case in cases}).T
        print(f"\n{name}\n{found.rename_axis(['rows', 'curve', 'noise']).round(3).to_string()}", flush=True)
