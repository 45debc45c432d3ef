"""``density``, from the frame to its values."""

import numpy as np
import pandas as pd

import formulasmooth as fs
from benchmarks.harness import Job, Python, R

GRID = pd.DataFrame({"x": np.linspace(-7, 9, 512)})


def mixture() -> pd.DataFrame:
    rng = np.random.default_rng(0)
    return pd.DataFrame({"x": rng.normal(size=10**6) + 3 * (rng.random(10**6) < 0.3)})


def with_kdepy(data: pd.DataFrame) -> object:
    from KDEpy import FFTKDE

    return FFTKDE(bw="silverman").fit(data["x"].to_numpy()).evaluate(512)


JOBS = [
    Job(
        "`density`, 1e6, at 512 points",
        mixture,
        lambda data: fs.density("~ x", data).predict(GRID),
        {"KDEpy (binned)": Python(with_kdepy, "KDEpy"), "R (binned)": R("density(d$x)")},
        1,
    ),
    Job("`density`, 1e6, at every row", mixture, lambda data: fs.density("~ x", data).predict()),
    Job('`density(bandwidth="sj")`, 1e6', mixture, lambda data: fs.density("~ x", data, bandwidth="sj")),
    Job(
        '`density(bandwidth="loocv")`, 1e6', mixture, lambda data: fs.density("~ x", data, bandwidth="loocv")
    ),
]
