"""A Dask Series that is given as an argument stays with its rows, or is refused."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal, assert_series_equal

import formulasmooth as fs

USES = {
    "weights": lambda frame, values: fs.lm("y ~ z", frame, weights=values).tidy(),
    "cluster": lambda frame, values: fs.lm("y ~ z", frame).vcov(cluster=values),
    "two ways": lambda frame, values: fs.lm("y ~ z", frame).vcov(cluster=["firm", values]),
    "new": lambda frame, values: fs.lm("y ~ z", frame).predict(frame, interval="prediction", weights=values),
    "own rows": lambda frame, values: fs.lm("y ~ z", frame).predict(interval="prediction", weights=values),
}


@pytest.fixture(scope="module")
def rows():
    rng, n = np.random.default_rng(0), 400
    columns = {"z": rng.normal(size=n), "firm": rng.integers(30, size=n), "v": rng.integers(1, 40, n)}
    return pd.DataFrame(columns).assign(y=lambda d: d.z * d.v + rng.normal(size=n), unused=0.0)


@pytest.fixture(scope="module")
def folder(rows, tmp_path_factory):
    path, frame = tmp_path_factory.mktemp("rows"), dd.from_pandas(rows, npartitions=4)
    frame.to_csv(path / "part*.csv", index=False)
    frame.to_parquet(path / "parquet")
    return path


def computed(result):
    return (result.compute() if isinstance(result, dd.DataFrame) else result).reset_index(drop=True)


@pytest.mark.parametrize("use", USES)
def test_repeated_labels_are_matched_only_within_one_source(use, rows, folder):
    frame = dd.read_csv(folder / "part*.csv")  # each partition is numbered from 0
    held = frame.persist()
    assert_frame_equal(computed(USES[use](held, held["v"] + 1)), computed(USES[use](rows, rows["v"] + 1)))
    with pytest.raises(fs.Error, match="not computed from this frame.*name of a column"):
        USES[use](held, frame["v"] + 1)


@pytest.mark.parametrize("use", ["weights", "new"])
def test_another_source_is_matched_by_its_known_divisions(use, rows, folder):
    stored = dd.read_parquet(folder / "parquet", calculate_divisions=True)  # Dask merges its narrow reads
    backwards = dd.from_pandas(rows, npartitions=4).map_partitions(lambda part: part[::-1])
    for frame, values in (stored, backwards["v"]), (dd.from_pandas(rows, npartitions=4), stored["v"]):
        assert_frame_equal(computed(USES[use](frame, values)), computed(USES[use](rows, "v")))


def test_a_series_follows_a_filter_of_its_frame(rows, folder):
    expected = fs.lm("y ~ z", rows[rows["z"] > 0], weights="v").coef
    for frame in dd.read_csv(folder / "part*.csv"), dd.read_parquet(folder / "parquet"):
        assert_series_equal(fs.lm("y ~ z", frame[frame["z"] > 0], weights=frame["v"]).coef, expected)


def test_a_series_of_a_shuffled_frame_keeps_its_rows(rows):
    frame = dd.from_pandas(rows, npartitions=4).shuffle("firm", ignore_index=True)
    assert_series_equal(*(fs.lm("y ~ z", d, weights=1 / d["v"]).coef for d in (frame, rows)))


def test_lazy_results_go_back_into_their_frame_and_into_another_fit(rows, folder):
    frame = dd.read_csv(folder / "part*.csv")
    ours, expected = (fs.lm("y ~ z", d.assign(y=d.y.where(d.v > 3)), weights=d["v"]) for d in (frame, rows))
    joined = computed(frame.assign(e=ours.residuals))
    assert_frame_equal(joined, rows.assign(e=expected.residuals))
    again = ours.update(weights=1 / ours.hatvalues)
    assert_series_equal(again.coef, expected.update(weights=1 / expected.hatvalues.reindex(rows.index)).coef)


def test_what_does_not_identify_the_rows_is_refused(rows, folder):
    two_reads = (dd.read_parquet(folder / "parquet", columns=c) for c in (["y", "z", "firm"], "v"))
    frame, by_firm = (dd.from_pandas(d, npartitions=4) for d in (rows, rows.set_index("firm")))
    for data, values, reason in [
        (frame, dd.from_pandas(rows["v"], npartitions=3), "3 partitions where the frame has 4"),
        (frame, frame.partitions[::-1]["v"], "not computed from this frame"),
        (frame.persist(), frame[frame["z"] != rows["z"][7]]["v"], "index lacks 7"),
        (by_firm.persist(), by_firm["v"], "labels repeat"),
        (by_firm[by_firm["z"] > 0], by_firm["v"], "labels repeat"),
        (*two_reads, "not computed from this frame"),
        (rows, frame["v"], "cannot be matched with rows in memory"),
    ]:
        for use in "weights", "cluster":
            with pytest.raises(fs.Error, match=reason):
                USES[use](data, values)
    with pytest.raises(fs.Error, match="cannot be matched with partitions"):
        fs.lm("y ~ u", frame, env={"u": frame["v"]})
    with pytest.raises(fs.Error, match="cannot be matched with rows in memory"):
        fs.lm("y ~ z", frame, weights=frame["v"]).update(data=rows)
