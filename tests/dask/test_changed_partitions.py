"""Each later pass over a Dask frame must see the rows of the fit."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulasmooth as fs
from formulasmooth._dask import fingerprint as partition_fingerprint
from formulasmooth._dask.fingerprint import Fingerprint
from formulasmooth._formula import Table

pytestmark = pytest.mark.one_process  # the tests edit a list that the partitions are read from
CHANGES = {
    "scaled": lambda d: d.assign(y=2 * d.y),
    "negated": lambda d: d.assign(y=-d.y, z=-d.z),
    "paired otherwise": lambda d: d.assign(y=d.y.to_numpy()[::-1]),
    "levels": lambda d: d.assign(g=d.g.to_numpy()[::-1]),
    "weights": lambda d: d.assign(w=d.w + 1),
}


@pytest.fixture
def source(data, monkeypatch, request):
    """A list of partitions that can be edited, and a fit that reads them at each pass."""
    monkeypatch.setattr(partition_fingerprint, "SAMPLED", 50)
    parts = [data[:300], data[300:]]
    # Dask reuses a live frame with equal arguments, which would read an earlier test's list.
    frame = dd.from_map(lambda i, _: parts[i], [0, 1], args=[request.node.name], meta=data[:0])
    return parts, fs.lm("y ~ z + g", frame, weights=frame["w"])


@pytest.mark.parametrize("change", CHANGES)
def test_changed_rows_are_refused_until_the_fit_is_updated(change, source):
    parts, fit = source
    lazy = fit.residuals
    parts[1] = CHANGES[change](parts[1])
    for read in (fit.summary, lambda: fit.vcov(cov="HC0"), lazy.compute, fit.predict().compute):
        with pytest.raises(fs.Error, match="other rows than it gave the fit"):
            read()
    assert_allclose(fit.update().loocv, fs.lm("y ~ z + g", pd.concat(parts), weights="w").loocv)


@pytest.mark.parametrize("lost", [1, 300])
def test_lost_rows_are_refused(lost, source):
    parts, fit = source
    parts[1] = parts[1][lost:]
    with pytest.raises(fs.Error, match="other rows"):
        fit.glance()


def test_the_same_rows_may_come_in_another_order_and_division(source, data):
    parts, fit = source
    shuffled, want = data.sample(frac=1, random_state=0).assign(x=0.0), fs.lm("y ~ z + g", data, weights="w")
    parts[:] = shuffled[:100], shuffled[100:]
    assert_allclose(fit.loocv, want.loocv)
    assert_allclose(fit.residuals.compute().sort_index(), want.residuals)


@pytest.mark.parametrize(
    "parts",
    [
        ([1, 2], [0.5, np.nan]),
        ([True, False], [True, None]),
        (["a", "b"], [np.nan, np.nan]),
        (pd.Categorical(["b", "a"]), pd.Categorical(["c", None])),
        (pd.to_datetime(["2020-01-01", None], utc=True), pd.to_datetime(["2021-01-01"], utc=True)),
    ],
)
def test_joining_partitions_of_different_dtypes_keeps_the_fingerprint(parts):
    frames = [pd.DataFrame({"x": part}) for part in parts]
    joined, *apart = (Fingerprint.of(Table.of(frame), ("x",)) for frame in [pd.concat(frames), *frames])
    assert Fingerprint.merge(apart).total == joined.total


def test_only_the_whole_response_can_be_too_small(data, split):
    tiny = data.assign(y=data.y * 1e-170)
    with pytest.raises(fs.Error, match="too small"):
        fs.lm("y ~ z", split(tiny))
    mixed = pd.concat([tiny[:200], data[200:]])
    assert_allclose(fs.lm("y ~ z", split(mixed)).loocv, fs.lm("y ~ z", mixed).loocv)
