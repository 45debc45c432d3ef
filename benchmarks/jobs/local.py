"""``loess`` and ``locpoly``, with their summaries and hat values."""

from functools import partial

import numpy as np
import pandas as pd

import formulasmooth as fs
from benchmarks.harness import Job, Python, R, report

BANDWIDTH = 0.2


def wave(n: int) -> pd.DataFrame:
    """A noisy sine of a uniform ``x``, and a second predictor ``z``."""
    rng = np.random.default_rng(0)
    x, z = rng.uniform(0, 10, n), rng.normal(size=n)
    return pd.DataFrame({"x": x, "z": z, "y": np.sin(x) + 0.3 * z + rng.normal(0, 0.4, n)})


def direct_loess(name: str, formula: str, n: int, target: float) -> Job:
    peer = R(f'capture.output(summary(loess({formula}, d, surface = "direct")))')
    return Job(
        name, partial(wave, n), lambda data: report(fs.loess(formula, data)), {"R, direct": peer}, target
    )


def locfit(smoothing: str, kernel: str) -> dict[str, Python | R]:
    code = f'm <- locfit(y ~ lp(x, {smoothing}), d, kern = "{kernel}"); fitted(m); fitted(m, what = "infl")'
    return {"locfit (approximate)": R(code, ("locfit",))}


def with_scikit_misc(data: pd.DataFrame) -> object:
    from skmisc.loess import loess

    model = loess(np.array(data.x), np.array(data.y), trace_hat="approximate")
    model.fit()
    return model.outputs.fitted_values


def with_fastloess(data: pd.DataFrame) -> object:
    from fastloess import Loess

    model = Loess(
        0.75, iterations=0, degree="quadratic", boundary_policy="noboundary", boundary_degree_fallback=False
    )
    return model.fit(np.array(data.x), np.array(data.y)).y


JOBS = [
    direct_loess("`loess`, 2e4", "y ~ x", 20_000, 200),
    Job(
        "`loess`, 1e6",
        partial(wave, 10**6),
        lambda data: report(fs.loess("y ~ x", data)),
        locfit("nn = 0.75, deg = 2", "tcub"),
        2,
    ),
    direct_loess("`loess`, 8e3, two predictors", "y ~ x + z", 8000, 5),
    Job(
        '`loess(surface="interpolate").fitted`, 1e6',
        partial(wave, 10**6),
        lambda data: fs.loess("y ~ x", data, surface="interpolate").fitted,
        {
            "R": R('fitted(loess(y ~ x, d, statistics = "none"))'),
            "scikit-misc": Python(with_scikit_misc, "skmisc"),
            "fastloess": Python(with_fastloess, "fastloess"),
        },
        2,
    ),
    Job(
        "`locpoly`, Gaussian, 1e6",
        partial(wave, 10**6),
        lambda data: report(fs.locpoly("y ~ x", data, bandwidth=BANDWIDTH)),
        locfit(f"h = {2.5 * BANDWIDTH}, deg = 1", "gauss"),  # locfit's Gaussian has sd h / 2.5
        8,
    ),
    Job(
        "`locpoly` tuned by LOOCV, 2e3",
        partial(wave, 2000),
        lambda data: report(fs.locpoly("y ~ x", data)),
        {"np": R('npreg(npregbw(y ~ x, d, regtype = "ll"))', ("np",), "options(np.messages = FALSE)")},
        30,
    ),
]
