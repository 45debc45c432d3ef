from functools import partial

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.base import get_scheduler
from distributed import Client, LocalCluster
from support import mixed_frame


@pytest.fixture(scope="session")
def local_cluster(tmp_path_factory):
    """Starts a cluster that listens only on this machine."""
    return partial(
        LocalCluster,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=str(tmp_path_factory.mktemp("workers")),
    )


@pytest.fixture(scope="session")
def client(local_cluster):
    """Two worker processes, which run only what is sent to them."""
    with local_cluster(n_workers=2) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture(scope="module", autouse=True)
def scheduler(request):
    """This thread, or the workers for a module that is marked ``cluster`` and under ``pytest --cluster``."""
    marked = request.node.get_closest_marker
    on_cluster = marked("cluster") or (request.config.getoption("cluster") and not marked("one_process"))
    if on_cluster:
        with request.getfixturevalue("client").as_current():
            yield
    else:
        with dask.config.set(scheduler="synchronous"):
            yield


@pytest.fixture
def in_this_thread():
    """For a test that watches or patches what the tasks do."""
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
    monkeypatch.setattr("formulasmooth._dask.source.SAMPLE_ROWS", 200)
    return stored_outcomes


@pytest.fixture
def passes():
    """A list that grows by one with each computation."""
    seen, get = [], get_scheduler()

    def counted(*args, **options):
        seen.append(None)
        return get(*args, **options)

    with dask.config.set(scheduler=counted):
        yield seen
