"""``smooth_spline`` and ``ridge``, each tuned, with its summary and hat values."""

from functools import partial

import numpy as np
import pandas as pd

import formulasmooth as fs
from benchmarks.harness import Job, R, report


def curves(n: int, count: int) -> pd.DataFrame:
    """Uniform columns ``x1...``, and a response ``y`` with a wave in each."""
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(n, count))
    y = np.sin(x * (3 + 2 * (np.arange(count) % 3))).sum(axis=1) + rng.normal(size=n)
    return pd.DataFrame(x, columns=[f"x{j + 1}" for j in range(count)]).assign(y=y)


def ridge_job(name: str, n: int, count: int) -> Job:
    peer = R("m <- lm.ridge(y ~ ., d, lambda = 10^seq(-2, 6, 0.2)); coef(m)[which.min(m$GCV), ]", ("MASS",))
    return Job(name, partial(curves, n, count), lambda data: report(fs.ridge("y ~ .", data)), {"MASS": peer})


JOBS = [
    Job(
        "`smooth_spline` by GCV, 1e6",
        partial(curves, 10**6, 1),
        lambda data: report(fs.smooth_spline("y ~ x1", data)),
        {"R": R("m <- smooth.spline(d$x1, d$y); capture.output(print(m)); hatvalues(m)")},
        6,
    ),
    ridge_job("`ridge` by GCV, 1e5 x 30", 10**5, 30),
    ridge_job("`ridge` by GCV, 100 x 5,000", 100, 5000),
]
