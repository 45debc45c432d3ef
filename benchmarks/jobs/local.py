"""The smoothers, with their summaries and hat values, and the inference that follows them."""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd

import formulasmooth as fs
from benchmarks.harness import Job, Python, R, report
from formulasmooth._base.compiling import WAIT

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
    fit = f'locfit(y ~ lp(x, {smoothing}), d, kern = "{kernel}", maxk = 1000)'
    code = f'm <- {fit}; fitted(m); fitted(m, what = "infl")'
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


def in_new_process(call: str, rows: int, cached: bool, _: pd.DataFrame) -> None:
    """A call on ``d`` in a new process, with the compiled loops or, as after an install, an empty cache."""
    code = f"import formulasmooth as fs; from benchmarks.jobs.local import wave; d = wave({rows}); {call}"
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        env = os.environ | ({} if cached else {"NUMBA_CACHE_DIR": folder, WAIT: ""})
        child = subprocess.Popen([sys.executable, "-c", code], env=env, start_new_session=True)
        failed = child.wait()
        with suppress(ProcessLookupError):  # A compiler that the call started would slow the next job.
            os.killpg(child.pid, signal.SIGTERM)
    if failed:
        raise RuntimeError(f"{call} failed")


def first_call(name: str, call: str, rows: int) -> Job:
    """The aim is that the first call takes at most 3 s longer than its peer, which is a later one."""
    later = Python(partial(in_new_process, call, rows, True))
    return Job(
        f"first call: {name}", pd.DataFrame, partial(in_new_process, call, rows, False), {"later": later}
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
        "`loess`, 5e4, two predictors (aim: under 2 s)",
        partial(wave, 50_000),
        lambda data: report(fs.loess("y ~ x + z", data)),
        locfit("z, nn = 0.75, deg = 2, scale = TRUE", "tcub"),
    ),
    Job(
        "`locpoly`, Gaussian, 5e4, two predictors",
        partial(wave, 50_000),
        lambda data: report(fs.locpoly("y ~ x + z", data, bandwidth=0.5)),
        locfit("z, h = 1.25, deg = 1", "gauss"),
        2,
    ),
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
    first_call("`locpoly` tuned, 3e3", "fs.locpoly('y ~ x', d).summary()", 3000),
    first_call("`loess`, 2e4", "fs.loess('y ~ x', d).summary()", 20_000),
    first_call("`slopes` of `loess`, 2e4", "fs.slopes(fs.loess('y ~ x', d))", 20_000),
    first_call("`loess` tuned, 5e3", "fs.loess('y ~ x', d, span='loocv').summary()", 5000),
    first_call("`loess`, 2e4, two predictors", "fs.loess('y ~ x + z', d).summary()", 20_000),
    first_call("`knn` tuned, 2e4, two predictors", "fs.knn('y ~ x + z', d).summary()", 20_000),
    first_call("`gam`, 3e5", "fs.gam('y ~ s(x) + s(z)', d).summary()", 300_000),
]
