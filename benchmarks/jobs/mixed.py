"""``lmer`` and ``glmer``."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import formulasmooth as fs
from benchmarks.harness import Job, Python, R, report


def slopes(n: int, groups: int) -> pd.DataFrame:
    """Each group has its own line. ``success`` has a random intercept alone."""
    rng = np.random.default_rng(0)
    g, x = rng.permutation(n) % groups, rng.normal(size=n)
    eta = x + rng.normal(size=groups)[g]
    y = eta + rng.normal(0, 0.5, groups)[g] * x + rng.normal(size=n)
    return pd.DataFrame({"g": g, "x": x, "y": y, "success": (eta + rng.logistic(size=n) > 0).astype(int)})


def crossed(n: int = 75_000, students: int = 3000, teachers: int = 1100) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    g, h, x = rng.integers(students, size=n), rng.integers(teachers, size=n), rng.normal(size=n)
    y = x + rng.normal(0, 0.35, students)[g] + rng.normal(0, 0.5, teachers)[h] + rng.normal(0, 1.2, n)
    return pd.DataFrame({"g": g, "h": h, "x": x, "y": y})


def nested() -> pd.DataFrame:
    rng, n = np.random.default_rng(0), 200_000
    room, x = rng.integers(25_000, size=n), rng.normal(size=n)
    y = x + rng.normal(size=5000)[room // 5] + rng.normal(size=25_000)[room] + rng.normal(size=n)
    return pd.DataFrame({"y": y, "x": x, "school": room // 5, "room": room})


def movers(n: int = 100_000, share: float = 0.01) -> pd.DataFrame:
    """Pupils of five rows, four to a school. A share of the rows are at another school."""
    rng, schools = np.random.default_rng(0), n // 20
    pupil, x = np.arange(n) // 5, rng.normal(size=n)
    school = np.where(rng.random(n) < share, rng.integers(schools, size=n), pupil // 4)
    y = x + rng.normal(size=schools)[school] + rng.normal(size=n // 5)[pupil] + rng.normal(size=n)
    return pd.DataFrame({"y": y, "x": x, "g": pupil, "h": school, "success": (y > 0).astype(int)})


def grouped_counts() -> pd.DataFrame:
    rng, n = np.random.default_rng(0), 50_000
    g, x = rng.integers(1000, size=n), rng.normal(size=n)
    mu = np.exp(1 + x / 2 + rng.normal(0, 0.5, 1000)[g])
    return pd.DataFrame({"g": g, "x": x, "y": rng.negative_binomial(2, 2 / (2 + mu))})


def by_glmm(text: str, family: str = "gaussian") -> Python:
    """It only fits: it has no summary and no hat values."""

    def fit(data: pd.DataFrame) -> Any:
        import glmm

        return glmm.fit(data, text, family)

    return Python(fit, "glmm")


def with_mixedlm(text: str, data: pd.DataFrame) -> Any:
    import mixedlm

    return mixedlm.lmer(text, data)


def with_lme_python(text: str, data: pd.DataFrame) -> Any:
    import lme_python

    return lme_python.lmer(text, data=data, reml=True)


def as_polars(data: pd.DataFrame) -> Any:
    import polars

    return polars.DataFrame({name: data[name].to_numpy() for name in data}).cast({"g": polars.String})


def with_gpboost(data: pd.DataFrame) -> Any:
    import gpboost

    model = gpboost.GPModel(group_data=data["g"].to_numpy(), likelihood="bernoulli_logit")
    return model.fit(y=data["success"].to_numpy(), X=np.column_stack([np.ones(len(data)), data["x"]]))


def two_factors(name: str, data: Callable[[], pd.DataFrame], text: str) -> Job:
    peers = {
        "lme4": R(f"lmer({text}, d)", ("lme4",)),
        "mixedlm": Python(partial(with_mixedlm, text), "mixedlm"),
        "glmm": by_glmm(text),
    }
    return Job(name, data, partial(fs.lmer, text), peers, 2)


SLOPES, CROSSED, LOGISTIC = "y ~ x + (x | g)", "y ~ x + (1 | g) + (1 | h)", "success ~ x + (1 | g)"
NESTED, INTERCEPTS = "y ~ x + (1 | school) + (1 | room)", "y ~ x + (1 | g)"
JOBS = [
    Job(
        "`lmer`, `(x \\| g)`, 180 rows, with summary",
        partial(slopes, 180, 18),
        lambda data: str(fs.lmer(SLOPES, data).summary()),
        {"lmerTest": R(f"capture.output(print(summary(lmer({SLOPES}, d))))", ("lmerTest",))},
        2,
    ),
    two_factors("`lmer`, crossed, 75,000 rows, 3,000 x 1,100 levels", crossed, CROSSED),
    two_factors("`lmer`, nested, 2e5 rows, 25,000 in 5,000 levels", nested, NESTED),
    Job(
        "`lmer`, 1e5 rows, 20,000 pupils in 5,000 schools, 1% of rows at another",
        movers,
        lambda data: report(fs.lmer(CROSSED, data)),
        {"lme4": R(f"lmer({CROSSED}, d)", ("lme4",))},
        2,
    ),
    Job(
        "`lmer`, `(x \\| g)`, 1e6 rows, with summary and hat values",
        partial(slopes, 10**6, 10**4),
        lambda data: report(fs.lmer(SLOPES, data)),
        {"glmm": by_glmm(SLOPES)},
        1,
    ),
    Job(
        "`lmer`, `(x \\| g)`, 1e6 rows, 1e4 groups",
        partial(slopes, 10**6, 10**4),
        partial(fs.lmer, SLOPES),
        {
            "lme4": R(f"lmer({SLOPES}, d)", ("lme4",)),
            "lme-python": Python(partial(with_lme_python, SLOPES), "lme_python", as_polars),
        },
        2,
    ),
    Job(
        "logistic `glmer`, 1e5 rows, 1e3 groups",
        partial(slopes, 10**5, 1000),
        partial(fs.glmer, LOGISTIC),
        {
            "lme4": R(f"glmer({LOGISTIC}, d, binomial)", ("lme4",)),
            "gpboost": Python(with_gpboost, "gpboost"),
            "glmm": by_glmm(LOGISTIC, "binomial"),
        },
        2,
    ),
    Job(
        "negative binomial `glmer`, 5e4 rows, 1e3 groups, with summary",
        grouped_counts,
        lambda data: str(fs.glmer(INTERCEPTS, data, "negative_binomial").summary()),
        {"glmm": by_glmm(INTERCEPTS, "negativebinomial")},
        2,
    ),
]
