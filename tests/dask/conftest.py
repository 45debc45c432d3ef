import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.callbacks import Callback
from support import mixed_frame


@pytest.fixture(autouse=True)
def in_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture(scope="session")
def data():
    return mixed_frame()


@pytest.fixture(scope="session")
def split():
    def in_partitions(frame, cuts=(0, 1, 200, 230, 230, 450)):
        parts = [frame.iloc[a:b] for a, b in zip((0, *cuts), (*cuts, None), strict=True)]
        return dd.from_map(pd.DataFrame.copy, parts, meta=frame.iloc[:0])

    return in_partitions


@pytest.fixture(scope="session")
def outcomes():
    """A response for each family. The first rows, which get a partition, are all failures and zeros."""
    rng, n = np.random.default_rng(3), 600
    x, z, trials = rng.uniform(size=n), rng.normal(size=n), rng.integers(6, size=n)
    mean, late = np.exp(np.sin(4 * x)), np.arange(n) > 3
    won = rng.binomial(trials, mean / (1 + mean)) * late
    columns = {
        "x": x,
        "z": z,
        "g": rng.choice(list("abc"), n),
        "w": rng.integers(4, size=n),
        "answer": np.where(late & (rng.uniform(size=n) < mean / (1 + mean)), "yes", "no"),
        "won": won,
        "lost": trials - won,
        "trials": trials,
        "share": won / np.maximum(trials, 1),
        "count": rng.negative_binomial(2, 1 / (1 + mean)) * late,
        "amount": rng.gamma(4, mean),
    }
    return pd.DataFrame(columns).assign(x=lambda frame: frame["x"].mask(frame.index % 97 == 50))


@pytest.fixture(scope="session")
def stored_outcomes(outcomes, split):
    return split(outcomes, (0, 3, 250)).persist(scheduler="synchronous")


@pytest.fixture
def parts(stored_outcomes, monkeypatch):
    """Those rows in partitions, of which the sample holds only a third."""
    monkeypatch.setattr("formulasmooth._dask.few_rows.SAMPLE_ROWS", 200)
    return stored_outcomes


@pytest.fixture
def passes():
    """A list that grows by one with each computation."""
    seen = []
    with Callback(start=lambda graph: seen.append(None)):
        yield seen
