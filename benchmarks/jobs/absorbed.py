"""Absorbed factors, and an ordinary factor of many levels."""

import warnings
from functools import partial

import numpy as np
import pandas as pd

import formulasmooth as fs
from benchmarks.harness import Job, Python, R, report

TWO_WAY = "y ~ x + z | firm + year"
INSTRUMENTED = "y ~ x | firm + year | z ~ v"
TRENDS = "y ~ x + z | firm[year] + year"
DESIGN = "svydesign(~firm, strata = ~year, probs = ~1, nest = TRUE, data = d)"
THREADS = "setFixest_nthreads(0)"


def panel(n: int, firms: int) -> pd.DataFrame:
    """Rows of random firms and years, with a predictor that is correlated with the firm's effect."""
    rng = np.random.default_rng(0)
    firm, year = rng.integers(firms, size=n), rng.integers(20, size=n)
    effect = rng.normal(size=firms)[firm]
    x, z = effect + rng.normal(size=n), rng.normal(size=n)
    y = x - z + effect + year / 10 + rng.normal(size=n)
    return pd.DataFrame({"y": y, "x": x, "z": z, "firm": firm, "year": year})


def with_fereg(data: pd.DataFrame, formula: str = TWO_WAY) -> object:
    import fereg

    return fereg.feols(formula, data=data, vcov={"CRV1": "firm"}).tidy()


def instrumented_panel(n: int, firms: int) -> pd.DataFrame:
    """The same, where z is endogenous and v is its instrument."""
    data = panel(n, firms)
    v, error = np.random.default_rng(1).normal(size=(2, n))
    return data.assign(v=v, z=data["z"] + v + error, y=data["y"] - v)


def counts(n: int, firms: int) -> pd.DataFrame:
    """Counts that are so small that some firms have only zeros."""
    data = panel(n, firms)
    return data.assign(y=np.random.default_rng(1).poisson(np.exp(data["y"] / 4 - 1)))


def poisson_with_fereg(data: pd.DataFrame) -> object:
    import fereg

    return fereg.fepois(TWO_WAY, data=data, vcov={"CRV1": "firm"}).tidy()


def with_separation(data: pd.DataFrame) -> object:
    with warnings.catch_warnings(category=fs.FitWarning, action="ignore"):
        return report(fs.glm("y ~ x + factor(firm)", data, "poisson"))


JOBS = [
    Job(
        "Poisson with two absorbed factors, 1e6 rows, clustered",
        partial(counts, 1_000_000, 100_000),
        lambda data: fs.glm(TWO_WAY, data, "poisson").tidy(cluster="firm"),
        {
            "fereg": Python(poisson_with_fereg, "fereg"),
            "fixest": R(f"coeftable(fepois({TWO_WAY}, d, cluster = ~firm))", ("fixest",), THREADS),
        },
        1.5,
    ),
    Job(
        "Poisson with `factor(id)`, 2e4 rows, 3,000 levels, some all zero",
        partial(counts, 20_000, 3000),
        with_separation,
    ),
    Job(
        "an instrument and two absorbed factors, 1e6 rows, clustered, with the summary",
        partial(instrumented_panel, 1_000_000, 100_000),
        lambda data: str(fs.lm(INSTRUMENTED, data).summary(cluster="firm")),
        {
            "fereg": Python(partial(with_fereg, formula=INSTRUMENTED), "fereg"),
            "fixest": R(f"capture.output(feols({INSTRUMENTED}, d, cluster = ~firm))", ("fixest",), THREADS),
        },
        1,
    ),
    Job(
        "absorbed slopes, 1e6 rows, 1e5 firms and 20 years, clustered",
        partial(panel, 1_000_000, 100_000),
        lambda data: fs.lm(TRENDS, data).tidy(cluster="firm"),
        {
            "fereg": Python(partial(with_fereg, formula=TRENDS), "fereg"),
            "fixest": R(f"coeftable(feols({TRENDS}, d, cluster = ~firm))", ("fixest",), THREADS),
        },
    ),
    Job(
        "two absorbed factors, 1e6 rows, 1e5 x 20 levels, clustered",
        partial(panel, 1_000_000, 100_000),
        lambda data: fs.lm(TWO_WAY, data).tidy(cluster="firm"),
        {
            "fereg": Python(with_fereg, "fereg"),
            "fixest": R(f"coeftable(feols({TWO_WAY}, d, cluster = ~firm))", ("fixest",), THREADS),
        },
        1,
    ),
    Job(
        "a survey's errors, 1e5 rows, 20 strata of 100 clusters",
        partial(panel, 100_000, 100),
        lambda data: fs.lm("y ~ x + z", data).tidy(strata="year", cluster="firm"),
        {"survey": R(f"summary(svyglm(y ~ x + z, {DESIGN}))", ("survey",))},
        1,
    ),
    # The peer absorbs the factor, so it has neither the 5,000 coefficients nor the hat values.
    Job(
        "`lm` with `factor(id)`, 2e5 rows, 5,000 levels",
        partial(panel, 200_000, 5000),
        lambda data: report(fs.lm("y ~ x + factor(firm)", data)),
        {"fixest": R("summary(feols(y ~ x | firm, d))", ("fixest",), THREADS)},
        0.1,
    ),
]
