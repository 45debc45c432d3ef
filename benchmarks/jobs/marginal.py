"""Average slopes and Tukey's comparisons."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

import formulasmooth as fs
from benchmarks.harness import Job, Python, R
from benchmarks.jobs.glm import outcomes


def ten_predictors() -> pd.DataFrame:
    return outcomes(100_000, 10, 1, "binomial").drop(columns="g")


def slopes_with_statsmodels(data: pd.DataFrame) -> object:
    import statsmodels.api as sm

    text = f"y ~ {' + '.join(data.columns.drop('y'))}"
    return sm.Logit.from_formula(text, data).fit(disp=False).get_margeff().summary_frame()


def fifty_levels() -> pd.DataFrame:
    rng = np.random.default_rng(0)
    level = rng.integers(50, size=1000)
    return pd.DataFrame({"g": [f"g{i:02}" for i in level], "y": level / 50 + rng.normal(size=len(level))})


def thousand_levels() -> pd.DataFrame:
    rng = np.random.default_rng(0)
    level, x = rng.integers(1000, size=20_000), rng.normal(size=20_000)
    y = rng.poisson(np.exp(1 + x / 3 + level / 1000))
    return pd.DataFrame(
        {"g": [f"g{i:03}" for i in level], "x": x, "h": rng.choice(list("abc"), 20_000), "y": y}
    )


def slopes_job(name: str, fit: Callable[[pd.DataFrame], fs.Fit], **asked: str) -> Job:
    """The fit is not timed. There is no peer, and the target is half a second."""
    work = Python(partial(fs.slopes, **asked), prepare=fit)
    return Job(f"`slopes` of {name}, 2e4 rows, a 1,000-level factor", thousand_levels, work)


def tukey_with_statsmodels(data: pd.DataFrame) -> object:
    from statsmodels.stats.multicomp import pairwise_tukeyhsd

    return pairwise_tukeyhsd(data["y"], data["g"])


JOBS = [
    Job(
        "ten average slopes of a logistic `glm`, 1e5 rows",
        ten_predictors,
        lambda data: fs.slopes(fs.glm("y ~ .", data, family="binomial")),
        {"statsmodels": Python(slopes_with_statsmodels)},
        2,
    ),
    slopes_job("an `lm`", partial(fs.lm, "y ~ x + g")),
    slopes_job("an `lm`, by three groups", partial(fs.lm, "y ~ x + h + g"), by="h"),
    slopes_job("an `lm` with an interaction", partial(fs.lm, "y ~ x * g")),
    slopes_job("a Poisson `glm`", partial(fs.glm, "y ~ x + g", family="poisson")),
    slopes_job("an absorbed `lm`", partial(fs.lm, "y ~ x | g"), variables="g"),
    Job(
        "Tukey contrasts of 50 levels, 1,000 rows",
        fifty_levels,
        lambda data: fs.contrasts(fs.lm("y ~ g", data), "g"),
        {
            "R": R("TukeyHSD(aov(y ~ g, d))"),
            "emmeans": R("summary(pairs(emmeans(lm(y ~ g, d), 'g')), infer = TRUE)", ("emmeans",)),
            "statsmodels": Python(tukey_with_statsmodels),
        },
        2,
    ),
]
