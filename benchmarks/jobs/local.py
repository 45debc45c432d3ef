"""The smoothers, with their summaries and hat values, and the inference that follows them."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

import formulasmooth as fs
from benchmarks.harness import Job, Python, R, report

BANDWIDTH = 0.2
SMOOTHERS: dict[str, Callable[..., fs.SmoothFit]] = {
    "loess": fs.loess,
    "smooth_spline": fs.smooth_spline,
    "knn": partial(fs.knn, k=50),
}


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


def skewed(n: int) -> pd.DataFrame:
    """A quick sine of an ``x`` that thins out towards its ends."""
    rng = np.random.default_rng(0)
    x = rng.beta(2, 3, n)
    return pd.DataFrame({"x": x, "y": np.sin(12 * x) + rng.normal(0, 0.3, n)})


def np_regression(formula: str) -> dict[str, Python | R]:
    return {"np": R(f'npreg(npregbw({formula}, d, regtype = "ll"))', ("np",), "options(np.messages = FALSE)")}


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


def inference(name: str) -> list[Job]:
    """A simultaneous band and the test of a line, after a fit that is off the clock."""

    def fits(data: pd.DataFrame) -> tuple[fs.LinearFit, fs.SmoothFit]:
        return fs.lm("y ~ x", data), SMOOTHERS[name]("y ~ x", data)

    data, grid = partial(wave, 10**6), pd.DataFrame({"x": np.linspace(0, 10, 100)})
    band = Python(lambda both: both[1].predict(grid, interval="simultaneous"), prepare=fits)
    return [
        Job(f"simultaneous band, `{name}`, 1e6", data, band),
        Job(
            f"`anova` against a line, `{name}`, 1e6", data, Python(lambda both: fs.anova(*both), prepare=fits)
        ),
    ]


def first_compiled_fit(_: pd.DataFrame) -> None:
    """A new process with no cached loops, as after an install."""
    code = "import formulasmooth as fs; fs.loess('y ~ x', {'x': range(20_000), 'y': [0, 1] * 10_000}).edf"
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            [sys.executable, "-c", code],
            env=os.environ | {"NUMBA_CACHE_DIR": folder},
            capture_output=True,
            check=True,
        )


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
        np_regression("y ~ x"),
        30,
    ),
    Job(
        "`locpoly` tuned by LOOCV, 2e3, skewed x",
        partial(skewed, 2000),
        lambda data: report(fs.locpoly("y ~ x", data)),
        np_regression("y ~ x"),
        30,
    ),
    Job(
        "`locpoly` tuned by LOOCV, 350 rows, two predictors",
        partial(wave, 350),
        lambda data: report(fs.locpoly("y ~ x + z", data)),
        np_regression("y ~ x + z"),
        10,
    ),
    Job(
        "`locpoly` tuned by LOOCV, 5e3, two predictors",
        partial(wave, 5000),
        lambda data: report(fs.locpoly("y ~ x + z", data)),
    ),
    Job(
        '`classify(method="locpoly")`, iris',
        partial(fs.datasets.load, "iris"),
        lambda data: str(fs.classify("Species ~ .", data, method="locpoly").summary()),
    ),
    direct_loess("`loess`, 130 rows", "y ~ x", 130, 1),
    Job(
        "`smooth_spline` by GCV, 130 rows",
        partial(wave, 130),
        lambda data: report(fs.smooth_spline("y ~ x", data)),
        {"R": R("m <- smooth.spline(d$x, d$y); capture.output(print(m)); m$lev")},
        0.3,
    ),
    *(job for name in SMOOTHERS for job in inference(name)),
    Job("start Python, compile, fit `loess`, 2e4", pd.DataFrame, first_compiled_fit),
]
