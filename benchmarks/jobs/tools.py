"""The tools for terms, slopes and clusters on classifiers and mixed models, each with its fit."""

from functools import partial

import numpy as np
import pandas as pd

import formulasmooth as fs
from benchmarks.harness import Job, R

TERMS = "x1 + x2 + x3 + x4 + x5"


def ratings(n: int) -> pd.DataFrame:
    """A score and its four grades, for sites of 20 rows. Three of the five predictors have an effect."""
    rng = np.random.default_rng(0)
    x, site = rng.normal(size=(n, 5)), np.arange(n) // 20
    score = x @ [1, -0.5, 0.25, 0, 0] + rng.normal(0, 0.5, n // 20)[site] + rng.logistic(size=n)
    grade = np.digitize(score, [-1.5, 0, 1.5])
    return pd.DataFrame(x, columns=TERMS.split(" + ")).assign(score=score, grade=grade, site=site)


ordinal = partial(fs.classify, f"grade ~ {TERMS}", method="ordinal")
ORDERED = "d$grade <- ordered(d$grade)"
POLR, MIXED = f"polr(grade ~ {TERMS}, d, Hess = TRUE)", f"score ~ {TERMS} + (1 | site)"

JOBS = [
    job
    for n in (500, 50_000)
    for job in (
        Job(
            f"`drop1` of an ordinal fit, {n:,} x 5",
            partial(ratings, n),
            lambda data: fs.drop1(ordinal(data)),
            {"ordinal": R(f"drop1(clm(grade ~ {TERMS}, data = d), test = 'Chisq')", ("ordinal",), ORDERED)},
            2,
        ),
        Job(
            f"average slopes of an ordinal fit, {n:,} x 5",
            partial(ratings, n),
            lambda data: fs.slopes(ordinal(data)),
            {"marginaleffects": R(f"avg_slopes({POLR})", ("MASS", "marginaleffects"), ORDERED)},
            2,
        ),
        Job(
            f"clustered errors of an ordinal fit, {n:,} x 5",
            partial(ratings, n),
            lambda data: ordinal(data).vcov(cluster="site"),
            {"sandwich": R(f"vcovCL({POLR}, d$site)", ("MASS", "sandwich"), ORDERED)},
            2,
        ),
        Job(
            f"`step` of an `lmer`, {n:,} x 5",
            partial(ratings, n),
            lambda data: fs.step(fs.lmer(MIXED, data)),
            {"lmerTest": R(f"step(lmer({MIXED}, d), reduce.random = FALSE)", ("lmerTest",))},
            2,
        ),
    )
]
