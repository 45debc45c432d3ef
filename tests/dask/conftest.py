import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest


@pytest.fixture(autouse=True)
def in_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture(scope="session")
def data():
    """Sorted by group, with gaps, so that partitions lack levels and one has no usable row."""
    rng, n = np.random.default_rng(3), 600
    d = pd.DataFrame({"x": rng.uniform(1, 10, n), "z": rng.normal(size=n), "w": rng.uniform(0.5, 2, n)})
    d["g"] = np.sort(rng.choice(["b", "A", "c", "d"], n))[::-1]
    d["k"], d["firm"] = rng.integers(0, 4, n), rng.integers(0, 25, n)
    d["flag"] = rng.random(n) < 0.4
    d["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 400, n), unit="D")
    d["y"] = np.sin(d["x"]) + d["z"] * d["k"] + (d["g"] == "c") + rng.normal(size=n) * d["x"] / 5
    d.loc[200:229, "y"] = d.loc[rng.choice(n, 20), "x"] = np.nan
    d.loc[rng.choice(n, 10), "w"], d.loc[rng.choice(n, 5), "w"] = 0, np.nan
    return d.set_axis(pd.Index(np.arange(n) * 3 + 7, name="row"))


@pytest.fixture(scope="session")
def split():
    def in_partitions(frame, cuts=(0, 1, 200, 230, 230, 450)):
        parts = [frame.iloc[a:b] for a, b in zip((0, *cuts), (*cuts, None), strict=True)]
        return dd.from_map(pd.DataFrame.copy, parts, meta=frame.iloc[:0])

    return in_partitions
