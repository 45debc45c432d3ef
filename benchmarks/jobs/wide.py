"""Fits with many columns, or many candidate models."""

from functools import partial

import numpy as np
import pandas as pd

import formulasmooth as fs
from benchmarks.harness import Job, Python, R, report
from benchmarks.jobs.linear import table
from benchmarks.jobs.workflow import candidates
from benchmarks.sweep import wave


def binary_candidates() -> pd.DataFrame:
    data = candidates(10**5, 20)
    noise = np.random.default_rng(1).logistic(size=len(data))
    return data.assign(y=(data["y"] / data["y"].std() + noise > 0).astype(int))


def dense_job(name: str, shared: float) -> Job:
    """``shared`` is the size of a part that all the columns have in common."""

    def data() -> pd.DataFrame:
        frame = table(20_000, 1000, 1).drop(columns="g")
        return frame.add(shared * np.random.default_rng(1).normal(size=len(frame)), axis=0)

    in_r = R("m <- lm(y ~ ., d); capture.output(print(summary(m))); hatvalues(m)")
    return Job(name, data, lambda data: report(fs.lm("y ~ .", data)), {"R": in_r})


JOBS = [
    dense_job("`lm`, 2e4 x 1,000 independent columns", 0),
    dense_job("`lm`, 2e4 x 1,000 columns with correlation 0.9", 3),
    Job(
        "`step`, logistic `glm`, 1e5 x 20",
        binary_candidates,
        Python(fs.step, prepare=partial(fs.glm, "y ~ .")),
        {"R": R("step(m, trace = 0)", prepare="m <- glm(y ~ ., binomial, d)")},
    ),
    Job(
        "robust band at every row, 2e5 rows, 4,000 absorbed levels",
        partial(wave, 200_000),
        lambda data: fs.lm("y ~ x + z | site", data).predict(data, interval="confidence", robust=True),
    ),
]
