"""Coverage of 95% bands, and the size of the test of a line. Run: ``python -m benchmarks.coverage``.

Each method is fitted once, and its smoother matrix is then applied to many responses. The multiples of the
standard error and the p-values come from the package.
"""

import bisect
from functools import partial

import numpy as np
import pandas as pd

import formulasmooth as fs
from formulasmooth._base.threads import serial_blas
from formulasmooth._tools.inference.curve_test import as_model, f_test

METHODS = {
    "lm, cubic": partial(fs.lm, "y ~ poly(x, 3)"),
    "ridge, spline basis": partial(fs.ridge, "y ~ ns(x, 9)", edf=7),
    "knn": partial(fs.knn, "y ~ x", edf=7),
    "locpoly, degree 0": partial(fs.locpoly, "y ~ x", degree=0, edf=7),
    "locpoly, degree 1": partial(fs.locpoly, "y ~ x", edf=7),
    "locpoly, Epanechnikov": partial(fs.locpoly, "y ~ x", kernel="epanechnikov", edf=7),
    "loess": partial(fs.loess, "y ~ x", edf=7),
    "loess, interpolated": partial(fs.loess, "y ~ x", surface="interpolate", span=0.5),
    "loess, two predictors": partial(fs.loess, "y ~ x + z"),
    "smooth_spline": partial(fs.smooth_spline, "y ~ x", edf=7),
    "gam": partial(fs.gam, "y ~ s(x)"),
}


def sample(n: int, rng: np.random.Generator) -> pd.DataFrame:
    data = pd.DataFrame({"x": rng.uniform(size=n), "z": rng.uniform(size=n)})
    return data.assign(y=np.sin(2 * np.pi * data["x"]) + rng.normal(scale=0.5, size=n))


def coverage(fit, data: pd.DataFrame, noise: np.ndarray, robust: bool) -> tuple[float, float]:
    """How often the pointwise and the simultaneous band hold the expected fit, given columns of noise."""
    at = pd.concat([data, data.rolling(2).mean().iloc[1:201]])  # the rows, and points between them
    rows, own = fit.smoother_matrix(at).to_numpy(), fit.smoother_matrix().to_numpy()
    y = np.sin(2 * np.pi * data[["x"]].to_numpy()) + noise
    residuals = y - own @ y
    if robust:
        se = np.sqrt(rows**2 @ (residuals / (1 - own.diagonal()[:, None])) ** 2)
    else:
        unit = fit.predict(at, interval="confidence")["se"] / fit.sigma
        se = np.outer(unit, np.sqrt((residuals**2).sum(axis=0) / fit.df_residual))
    errors = np.abs(rows @ noise) / se
    bands = (fit.predict(at, interval=kind, robust=robust).iloc[0] for kind in ("confidence", "simultaneous"))
    pointwise, whole = ((band["upper"] - band["fit"]) / band["se"] for band in bands)
    return float(np.mean(errors <= pointwise)), float(np.mean(errors.max(axis=0) <= whole))


def size(fit, data: pd.DataFrame, noise: np.ndarray) -> float:
    """How often a steep true line is rejected at 5%. The p-value falls as the fit's share of the rss does."""
    line = fs.lm("y ~ x + z" if "z" in fit.formula else "y ~ x", data)
    y = 100 * data[["x"]].to_numpy() + noise
    if fit._state.method.bayesian:  # its test allows for the choice of penalties, so they are chosen anew
        tables = (fs.anova(*(each.update(data=data.assign(y=new)) for each in (line, fit))) for new in y.T)
        return float(np.mean([table["p_value"].iloc[1] <= 0.05 for table in tables]))
    left = y - line.smoother_matrix().to_numpy() @ y
    shares = ((left - fit.smoother_matrix().to_numpy() @ left) ** 2).sum(axis=0) / (left**2).sum(axis=0)

    def accepted(column: int) -> bool:
        models = [as_model(each._state)._replace(y=y[:, column]) for each in (line, fit)]
        return f_test(models, line._state.smoother, partial(np.argsort, data["x"].to_numpy())).p_value > 0.05

    return bisect.bisect(np.argsort(shares), False, key=accepted) / len(shares)


@serial_blas()
def simulate(n: int, repeats: int, methods=METHODS) -> pd.DataFrame:
    """Percentages for each method. Under unequal variances the sd grows fivefold along x."""
    rng, table = np.random.default_rng(0), {}
    data = sample(n, rng)
    noise = rng.normal(scale=0.5, size=(n, repeats))
    unequal = noise * (1 + 4 * data[["x"]].to_numpy()) / 3
    for name in methods:
        fit = METHODS[name](data)
        table[name] = (
            *coverage(fit, data, noise, False),
            *coverage(fit, data, unequal, True),
            size(fit, data, noise),
        )
    columns = ["pointwise", "simultaneous", "robust pointwise", "robust simultaneous", "size"]
    return 100 * pd.DataFrame.from_dict(table, orient="index", columns=columns)


if __name__ == "__main__":
    for rows in (200, 1000):
        print(f"\n{rows} rows\n{simulate(rows, 5000).round(1).to_string()}")
