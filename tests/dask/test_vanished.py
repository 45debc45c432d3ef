"""A fit outlives its files and its cluster: what needs the rows says so, and the rest can be saved."""

import pickle
import shutil
import time

import dask
import dask.dataframe as dd
import pytest
from distributed import Client
from pandas.testing import assert_frame_equal

import formulasmooth as fs

pytestmark = pytest.mark.one_process  # each test that needs a cluster closes its own
MODELS = {
    "lm": lambda frame: fs.lm("amount ~ x", frame, weights=frame["w"]),
    "ridge": lambda frame: fs.ridge("amount ~ x + z", frame, penalty=1),
    "glm": lambda frame: fs.glm("count ~ x", frame, "poisson"),
    "gam": lambda frame: fs.gam("amount ~ s(x, bs='cr', k=4)", frame),
}


def check_without_rows(fit, new, path, message):
    with pytest.raises(fs.Error, match=message):
        fit.vcov(cov="HC0")
    fit.save(path)
    for again in fs.load(path), pickle.loads(pickle.dumps(fit)):
        assert_frame_equal(again.tidy(), fit.tidy())
        assert_frame_equal(*(each.predict(new, interval="confidence") for each in (again, fit)))
        assert "saved without its rows" in str(again.summary())


@pytest.mark.parametrize("model", MODELS)
def test_the_files_may_be_gone(model, outcomes, tmp_path):
    dd.from_pandas(outcomes, npartitions=2).to_parquet(tmp_path / "rows")
    fit = MODELS[model](dd.read_parquet(tmp_path / "rows"))
    shutil.rmtree(tmp_path / "rows")
    check_without_rows(fit, outcomes.dropna(), tmp_path / "fit", "are gone.*FileNotFoundError")


def test_the_cluster_may_be_gone(outcomes, local_cluster, tmp_path):
    with local_cluster(n_workers=1, processes=False, protocol="tcp") as cluster:
        # Given only an address, a client outlives the cluster and tries to reconnect.
        client = Client(cluster.scheduler_address, set_as_default=False, timeout=60)
        with dask.config.set(scheduler=client):
            fit = MODELS["lm"](client.persist(dd.from_pandas(outcomes, npartitions=2)))
    with client, dask.config.set(scheduler=client):
        start = time.monotonic()
        check_without_rows(fit, outcomes.dropna(), tmp_path / "fit", "cluster")
        assert time.monotonic() - start < 20
    check_without_rows(fit, outcomes.dropna(), tmp_path / "fit", "are gone")


def test_a_fault_in_the_work_is_not_blamed_on_the_source(outcomes):
    source = fs.lm("amount ~ x", dd.from_pandas(outcomes, npartitions=2))._state.source
    with pytest.raises(ZeroDivisionError):
        source.reduce(lambda part: part.n / 0, sum)
