"""``gam``, with its summary and hat values. The peers bin the data on many rows, and we do not."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import formulasmooth as fs
from benchmarks.harness import Job, Python, R, report
from benchmarks.jobs.penalised import curves

THIN_PLATE = "y ~ s(x1) + s(x2) + s(x3)"
CUBIC = 'y ~ s(x1, bs = "cr") + s(x2, bs = "cr") + s(x3, bs = "cr")'


def counts(n: int) -> pd.DataFrame:
    data = curves(n, 3)
    mean = np.exp(np.sin(data.drop(columns="y") * [3, 5, 7]).sum(axis=1) / 2)
    return data.assign(y=np.random.default_rng(1).poisson(mean))


def as_polars(data: pd.DataFrame) -> Any:
    import polars

    return polars.DataFrame({name: column.to_numpy() for name, column in data.items()})


def binned_by_hea(formula: str, family: str, data: Any) -> object:
    import hea.family
    from hea.models import bam

    return bam(formula, data, discrete=True, family=getattr(hea.family, family.title())())


def job(name: str, formula: str, n: int, family: str = "gaussian", target: float = 2) -> Job:
    data, method = (partial(curves, n, 3), "gcv") if family == "gaussian" else (partial(counts, n), "reml")
    summary = "capture.output(print(summary(m)))"
    peers: dict[str, Python | R] = {
        "hea (binned)": Python(partial(binned_by_hea, formula, family), "hea", as_polars),
        "mgcv's bam (binned)": R(f"m <- bam({formula}, {family}, d, discrete = TRUE); {summary}", ("mgcv",)),
    }
    if n < 10**4:
        chosen = "GCV.Cp" if method == "gcv" else "REML"
        peers = {"mgcv": R(f'm <- gam({formula}, {family}, d, method = "{chosen}"); {summary}', ("mgcv",))}
    return Job(name, data, lambda data: report(fs.gam(formula, data, family, method=method)), peers, target)


def in_groups(n: int, groups: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    x, g = rng.random(n), rng.integers(groups, size=n)
    return pd.DataFrame(
        {"x": x, "g": g, "y": np.sin(6 * x) + rng.normal(size=groups)[g] + rng.normal(size=n)}
    )


GROUPED = 'm <- bam(y ~ s(x) + s(g, bs = "re"), data = transform(d, g = factor(g)), discrete = TRUE)'
JOBS = [
    job("`gam`, three cubic smooths, 1e6", CUBIC, 10**6),
    job("`gam`, three thin plate smooths, 1e6", THIN_PLATE, 10**6),
    job("Poisson `gam` by REML, three smooths, 1e6", THIN_PLATE, 10**6, "poisson"),
    job("`gam` with `te(x, z)`, 2e5", "y ~ te(x1, x2)", 2 * 10**5, target=1),
    job("Poisson `gam` by REML, three smooths, 400 rows", THIN_PLATE, 400, "poisson"),
    Job(
        "`gam` with a smooth and 1,000 groups, 2e4",
        partial(in_groups, 20_000, 1000),
        lambda data: report(fs.gam("y ~ s(x) + (1 | g)", data)),
        # The summary would test the random effect, which takes mgcv far longer than the fit.
        {
            "mgcv's bam (binned)": R(
                f"{GROUPED}; capture.output(print(summary(m, re.test = FALSE)))", ("mgcv",)
            )
        },
        10,
    ),
]
