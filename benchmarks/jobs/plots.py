"""Plots of a million rows, rendered to PNG. The fit is made off the clock."""

import io
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import formulasmooth as fs
from benchmarks.harness import Job, Python
from benchmarks.jobs.neighbours import waves


def render(kind: str, fit: Any) -> None:
    from matplotlib import pyplot

    pyplot.switch_backend("Agg")
    figure = np.ravel(fit.plot(kind))[0].figure
    figure.savefig(io.BytesIO(), format="png")
    pyplot.close(figure)


def job(name: str, kind: str, predictors: int, model: Callable[[pd.DataFrame], Any]) -> Job:
    ours = Python(partial(render, kind), prepare=model)
    return Job(f'`plot("{kind}")`, {name}, 1e6', partial(waves, 10**6, predictors), ours)


def line(data: pd.DataFrame) -> Any:
    return fs.lm("y ~ .", data)


def curve(data: pd.DataFrame) -> Any:
    return fs.loess("y ~ x1", data, span=0.2)


JOBS = [
    job("`loess`", "fit", 1, curve),
    job("`lm` surface", "fit", 2, line),
    job("`lda` regions", "fit", 2, lambda data: fs.classify("I(y > 0) ~ x1 + x2", data, method="lda")),
    job("`density`", "fit", 1, lambda data: fs.density("~ y", data)),
    job("`lm` with 12 terms", "terms", 12, line),
    job("`lm`", "diagnostics", 3, line),
    job("`loess`", "weights", 1, curve),
    job("`loess`", "matrix", 1, curve),
]
