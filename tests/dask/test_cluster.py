"""Fits on two worker processes."""

import os
import re

import dask.dataframe as dd
import psutil
import pytest
from pandas.testing import assert_frame_equal, assert_series_equal
from support import ROOT

import formulasmooth as fs
from formulasmooth._dask.likelihood import RowsInPartitions
from formulasmooth._engine import irls
from formulasmooth._engine.scoring import Scoring

pytestmark = pytest.mark.cluster
FORMULA = "y ~ poly(x, 2) + g * z"


@pytest.fixture(scope="module")
def stored(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("parquet")
    for part in range(10):
        data.iloc[60 * part : 60 * (part + 1)].to_parquet(folder / f"part.{part}.parquet")
    return dd.read_parquet(folder)


def test_workers_give_the_in_memory_answer(data, stored):
    ours, expected = (fs.lm(FORMULA, d, weights="w") for d in (stored, data))
    assert str(ours.summary(cluster="firm")) == str(expected.summary(cluster="firm"))
    assert_frame_equal(ours.tidy(cov="HC3"), expected.tidy(cov="HC3"), rtol=1e-9)
    assert_series_equal(ours.hatvalues.compute(), expected.hatvalues, rtol=1e-9)
    assert_series_equal(ours.predict(stored).compute(), expected.predict(data), rtol=1e-9)
    ours, expected = (fs.ridge("y ~ x + g", d) for d in (stored, data))
    assert_frame_equal(ours.glance(), expected.glance(), rtol=1e-7)


def test_every_kind_of_learnt_statistic_comes_back_from_the_workers(data):
    formula = (
        "y ~ ns(x, 3) + bs(z, df=4) + I(z > median(z)) + I(x > quantile(x, 0.2)) + scale(day)"
        " + cr(firm, df=3, constraints='center') + factor(k) + interaction(g, flag)"
    )
    ours, expected = (fs.lm(formula, d) for d in (dd.from_pandas(data, npartitions=2), data))
    assert_frame_equal(ours.tidy(), expected.tidy(), rtol=1e-8)


def test_the_manuals_example_runs_on_workers(capsys):
    page, scope = (ROOT / "docs/ecosystem.md").read_text("utf-8"), {}
    exec(re.search(r"## Dask\n.*?```python\n(.*?)```", page, re.DOTALL)[1], scope)
    expected = fs.lm(scope["fit"].formula, scope["penguins"])
    summary, largest = capsys.readouterr().out.removesuffix("\n").rsplit("\n", 1)
    assert summary == str(expected.summary(cov="HC3"))
    assert float(largest) == pytest.approx(expected.residuals.abs().max(), rel=1e-10)


def test_a_refusal_in_a_worker_reaches_the_user(stored):
    with pytest.raises(fs.Error, match="is infinite in row"):
        fs.lm("y ~ log(k)", stored)


def test_workers_fit_an_additive_model(data, stored):
    ours, expected = (fs.gam("I(y > 1) ~ s(x, k=4)", d, "binomial") for d in (stored, data))
    assert_series_equal(ours.hatvalues.compute(), expected.hatvalues, atol=1e-5)


def test_a_worker_may_die_during_the_fit(client, data, tmp_path):
    marker, this_process = tmp_path / "died", os.getpid()

    def dying_once(x):
        # Functions run only once the fit is under way, and this row is in a late partition.
        if os.getpid() != this_process and data.index[500] in x.index and not marker.exists():
            marker.write_text(str(os.getpid()))
            os._exit(1)
        return x

    ours = fs.lm("y ~ f(x) + z", dd.from_pandas(data, npartitions=10), env={"f": dying_once})
    assert_frame_equal(ours.tidy(), fs.lm("y ~ f(x) + z", data, env={"f": dying_once}).tidy(), rtol=1e-9)
    client.wait_for_workers(2, timeout=60)
    assert int(marker.read_text()) not in client.run(os.getpid).values()


def test_a_glm_survives_a_worker_that_dies_between_its_steps(client, data, stored, monkeypatch):
    monkeypatch.setattr("formulasmooth._dask.source.SAMPLE_ROWS", 100)
    before, step = set(client.run(os.getpid).values()), irls.iterate

    def restarting(scoring, *arguments):
        for count, state in enumerate(step(scoring, *arguments)):
            if isinstance(scoring.rows, RowsInPartitions) and count == 1:
                client.restart_workers(list(client.run(os.getpid))[:1])
            yield state

    expected = fs.glm("I(y > 1) ~ x + z", data)
    monkeypatch.setattr(irls, "iterate", restarting)
    assert_frame_equal(fs.glm("I(y > 1) ~ x + z", stored).tidy(), expected.tidy(), rtol=1e-7)
    assert set(client.run(os.getpid).values()) != before


def test_theta_survives_a_worker_that_dies_during_its_search(client, outcomes, monkeypatch):
    monkeypatch.setattr("formulasmooth._dask.source.SAMPLE_ROWS", 100)
    doomed, step = [next(iter(client.run(os.getpid).values()))], Scoring.with_theta

    def restarting(scoring, *point):
        if isinstance(scoring.rows, RowsInPartitions) and doomed:
            psutil.Process(doomed.pop()).kill()  # the fit goes on while the cluster restarts this worker
        return step(scoring, *point)

    expected = fs.glm("count ~ x + z", outcomes, "negative_binomial")
    monkeypatch.setattr(Scoring, "with_theta", restarting)
    ours = fs.glm("count ~ x + z", dd.from_pandas(outcomes, npartitions=3), "negative_binomial")
    assert ours.theta == pytest.approx(expected.theta, rel=1e-7)
    assert_frame_equal(ours.tidy(), expected.tidy(), rtol=1e-6)
    assert not doomed
