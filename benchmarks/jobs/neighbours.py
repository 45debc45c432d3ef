"""``knn``, and the search for a tuning value."""

from functools import partial

import numpy as np
import pandas as pd

import formulasmooth as fs
from benchmarks.harness import Job, Python, report


def waves(n: int, predictors: int = 1) -> pd.DataFrame:
    """Uniform columns ``x1...``, and a response ``y`` that is a noisy wave in each."""
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, size=(n, predictors))
    data = pd.DataFrame(x, columns=[f"x{j + 1}" for j in range(predictors)])
    return data.assign(y=np.sin(x).sum(axis=1) + rng.normal(size=n))


def with_sklearn(k: int, data: pd.DataFrame) -> object:
    from sklearn.neighbors import KNeighborsRegressor

    x = data.drop(columns="y").to_numpy()
    x = x / x.std(axis=0)
    return KNeighborsRegressor(k, n_jobs=-1).fit(x, data["y"]).predict(x)


def knn_job(name: str, n: int, predictors: int, k: int, target: float) -> Job:
    peers = {"scikit-learn": Python(partial(with_sklearn, k), "sklearn")}
    return Job(
        name, partial(waves, n, predictors), lambda data: report(fs.knn("y ~ .", data, k=k)), peers, target
    )


JOBS = [
    knn_job("`knn`, k = 50, 1e6", 10**6, 1, 50, 15),
    knn_job("`knn`, k = 20, 2e5, three predictors", 200_000, 3, 20, 2),
    Job("`knn` tuned by LOOCV, 1e6", partial(waves, 10**6), lambda data: report(fs.knn("y ~ .", data))),
    Job(
        "`knn` tuned by LOOCV, 2e5, three predictors",
        partial(waves, 200_000, 3),
        lambda data: report(fs.knn("y ~ .", data)),
    ),
]
