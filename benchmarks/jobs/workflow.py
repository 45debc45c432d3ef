"""Tests and diagnostics of a finished ``lm``, each beside the time of the fit itself; and ``step``."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

import formulasmooth as fs
from benchmarks.harness import Job, Python, R
from benchmarks.jobs.linear import formula, table

fit = partial(fs.lm, formula(10))
data = partial(table, 10**6, 10, 20)


@cache
def finished() -> Any:
    return fit(data())


def after_the_fit(name: str, work: Callable[[Any], object], fresh: bool = False) -> Job:
    """The target is to take no longer than twice the fit. Work that the fit remembers needs a fresh one."""
    prepare = fit if fresh else lambda _: finished()
    return Job(f"{name}, 1e6 x 31", data, Python(work, prepare=prepare), {"our fit": Python(fit)}, 0.5)


def candidates(n: int, terms: int) -> pd.DataFrame:
    """Correlated columns, of which a third affect ``y``."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, terms)) + rng.normal(size=(n, 1))
    frame = pd.DataFrame(x, columns=[f"x{j + 1}" for j in range(terms)])
    return frame.assign(y=x[:, ::3].sum(axis=1) + rng.normal(size=n))


STEP = Python(fs.step, prepare=partial(fs.lm, "y ~ ."))

JOBS = [
    after_the_fit("`anova`", fs.anova),
    after_the_fit("`drop1`", fs.drop1),
    after_the_fit("`vif`", fs.vif),
    after_the_fit("`influence`", lambda fit: fit.influence(), fresh=True),
    after_the_fit("HC3 covariance", lambda fit: fit.vcov(cov="HC3"), fresh=True),
    Job(
        "`step`, 30 terms, 1e5 rows",
        partial(candidates, 10**5, 30),
        STEP,
        {"R": R("step(m, trace = 0)", prepare="m <- lm(y ~ ., d)")},
        20,
    ),
    Job("`step`, 200 terms, 1e4 rows", partial(candidates, 10**4, 200), STEP),
]
