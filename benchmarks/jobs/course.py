"""``rlm``, ``rq``, ``lasso`` and ``subsets``."""

from functools import partial
from importlib import import_module

import numpy as np
import pandas as pd

import formulasmooth as fs
from benchmarks.harness import Job, Python, R, report

MATRIX = 'x <- as.matrix(d[names(d) != "y"])'


def sparse_signal(n: int, count: int, binary: bool = False) -> pd.DataFrame:
    """Normal columns ``x1...``, of which the first five move ``y``. The errors have heavy tails."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, count))
    y = x[:, :5] @ [1, -1, 0.5, -0.5, 0.25] + rng.standard_t(4, n)
    return (
        pd.DataFrame(x)
        .set_axis([f"x{j + 1}" for j in range(count)], axis=1)
        .assign(y=1.0 * (y > 0) if binary else y)
    )


def lasso_job(name: str, n: int, count: int, family: str = "gaussian", target: float | None = None) -> Job:
    peer = R(f'coef(cv.glmnet(x, d$y, family = "{family}"), s = "lambda.min")', ("glmnet",), MATRIX)
    data = partial(sparse_signal, n, count, family == "binomial")
    return Job(name, data, lambda data: fs.lasso("y ~ .", data, family=family).coef, {"glmnet": peer}, target)


def pinball(arrays: tuple[np.ndarray, np.ndarray]) -> object:
    return import_module("pinball").QuantileRegressor(tau=0.5, method="pfn").fit(*arrays)


TALL = partial(sparse_signal, 10**5, 10)
JOBS = [
    Job(
        "`rlm`, 1e5 x 10",
        TALL,
        lambda data: fs.rlm("y ~ .", data).tidy(),
        {"MASS": R("coef(summary(rlm(y ~ ., d)))", ("MASS",))},
        2,
    ),
    Job(
        "`rlm` by MM with its summary, 1e4 x 10",
        partial(sparse_signal, 10**4, 10),
        lambda data: report(fs.rlm("y ~ .", data, method="MM")),
        {"MASS": R('m <- rlm(y ~ ., d, method = "MM"); capture.output(summary(m))', ("MASS",))},
    ),
    Job(
        "`rlm` by MM, 24 rows",
        partial(sparse_signal, 24, 5),
        lambda data: fs.rlm("y ~ x1", data, method="MM").coef,
        {"MASS": R('rlm(y ~ x1, d, method = "MM")', ("MASS",))},
        1,
    ),
    Job(
        "`rq`, 1e5 x 10",
        TALL,
        lambda data: fs.rq("y ~ .", data).coef,
        {
            "pinball-qr": Python(
                pinball, "pinball", lambda d: (d.drop(columns="y").to_numpy(), d["y"].to_numpy())
            ),
            "quantreg": R('rq(y ~ ., data = d, method = "pfn")', ("quantreg",)),
        },
        1,
    ),
    lasso_job("`lasso` by cross-validation, 1e5 x 10", 10**5, 10, target=2),
    lasso_job("`lasso` by cross-validation, 100 x 5,000", 100, 5000),
    lasso_job("`lasso` by cross-validation, binomial, 1e4 x 10", 10**4, 10, "binomial"),
    lasso_job("`lasso` by cross-validation, binomial, 2,000 x 500", 2000, 500, "binomial", 1.5),
    lasso_job("`lasso` by cross-validation, binomial, 200 x 5,000", 200, 5000, "binomial", 1),
    Job(
        "`subsets`, 30 terms, 1,000 rows",
        partial(sparse_signal, 1000, 30),
        lambda data: fs.subsets(fs.lm("y ~ .", data)),
        {"leaps": R("summary(regsubsets(y ~ ., d, nvmax = 30))", ("leaps",))},
    ),
]
