"""Awkward partitions, refusals, and how much of the data is read."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal, assert_series_equal

import formulasmooth as fs
from formulasmooth._dask import sample as selection


def as_they_are(parts):
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_map(pd.DataFrame.copy, parts, meta=parts[0].iloc[:0], enforce_metadata=False)


def test_dtypes_may_differ_between_partitions(data):
    whole = data.assign(day=data["day"].dt.tz_localize("UTC"), month=data["day"].dt.to_period("M"))
    parts = [whole.iloc[start : start + 100] for start in range(0, 600, 100)]
    parts[0] = parts[0].assign(g=np.nan, day=np.nan)
    parts[1] = parts[1].astype({"k": float, "flag": object, "g": "category"})
    parts[2] = parts[2].astype({"k": "Int64", "flag": "boolean", "g": object})
    parts[3] = parts[3].assign(z=None, flag=None)
    formula = "y ~ z + g + factor(k) + flag + day + month"
    expected = fs.lm(formula, whole.drop(parts[0].index).drop(parts[3].index))
    ours = fs.lm(formula, as_they_are(parts))
    assert_frame_equal(ours.tidy(), expected.tidy(), rtol=1e-9)
    assert_series_equal(ours.fitted.compute(), expected.fitted, rtol=1e-9)


@pytest.mark.parametrize(
    "dtype",
    ["category", pd.CategoricalDtype(list("dzcAb")), pd.CategoricalDtype(list("dcAb"), ordered=True)],
    ids=["unknown", "known", "ordered"],
)
def test_categories_keep_the_order_that_pandas_gives(dtype, data, split):
    formula = "y ~ g + as.numeric(g):x"
    ours, expected = (fs.lm(formula, d.astype({"g": dtype})) for d in (split(data), data))
    assert_series_equal(ours.coef, expected.coef, rtol=1e-9)
    assert_series_equal(ours.fitted.compute(), expected.fitted, rtol=1e-9)


def test_a_level_seen_only_in_dropped_rows_gets_no_column(data, split):
    d = data.assign(g=data["g"].mask(data["y"].isna(), "gone").mask(data["w"] == 0, "weightless"))
    assert list(fs.lm("y ~ g", split(d), weights="w").coef.index) == ["(Intercept)", "gb", "gc", "gd"]


@pytest.mark.parametrize(
    ("formula", "change"),
    [
        ("y ~ t", lambda d: d.assign(t=d["firm"].astype(str).mask(d["firm"] == 3, "?"))),
        ("y ~ log(t)", lambda d: d.assign(t=d["firm"].astype(str).mask(d["firm"] == 3, "?"))),
        ("y ~ poly(t, 2)", lambda d: d.assign(t=d["day"].astype(str))),
        ("g ~ x", lambda d: d),
        ("y ~ xx", lambda d: d),
        ("y ~ mean(x)", lambda d: d),
        ("y ~ x^2", lambda d: d),
        ("y ~ poly(k, 4)", lambda d: d),
        ("y ~ z", lambda d: d.assign(z=d["z"].mask(d.index == 1003, np.inf))),
        ("y ~ g", lambda d: d.assign(g="one")),
        ("y ~ x", lambda d: d.assign(x=np.nan)),
        ("y ~ g + log(-x)", lambda d: d),
        ("y ~ scale(x)", lambda d: d.assign(x=np.nan)),
        ("y ~ x", lambda d: d.iloc[:0]),
    ],
)
def test_refusals_are_worded_as_in_memory(formula, change, data, split):
    with pytest.raises(fs.Error) as expected:
        fs.lm(formula, change(data))
    with pytest.raises(fs.Error) as ours:
        fs.lm(formula, split(change(data)))
    assert str(ours.value) == str(expected.value)


def test_what_cannot_be_matched_with_partitions_is_refused(data, split):
    frame = split(data)
    with pytest.raises(fs.Error, match="column's name or a Dask Series"):
        fs.lm("y ~ x", frame, weights=np.ones(600))
    with pytest.raises(fs.Error, match="cannot be matched with partitions"):
        fs.lm("y ~ v", frame, env={"v": np.arange(600)})
    with pytest.raises(fs.Error, match="differs in type between partitions"):
        fs.lm("y ~ day", as_they_are([data, data.assign(day=1.0)]))
    with pytest.raises(fs.Error, match="more than 20,000 levels"):
        fs.lm("y ~ id", split(pd.DataFrame({"y": 1.0, "id": [f"id{i}" for i in range(30_000)]}), (15_000,)))


def test_a_function_from_env_must_work_row_by_row(data, split):
    env = {"f": np.vectorize(lambda x: x**0.5)}
    assert_series_equal(*(fs.lm("y ~ f(x)", d, env=env).coef for d in (split(data), data)), rtol=1e-9)
    assert len(fs.lm("y ~ f(x)", split(data), env=env).predict(split(data)).compute()) == len(data)
    for function in (
        lambda x: x - x.mean(),
        lambda x: x.shift(),
        lambda x: x.fillna(x.mean()),
        lambda x: x.max(),
    ):
        with pytest.raises(fs.Error, match="depends on the other rows"):
            fs.lm("y ~ I(z * f(x))", split(data), env={"f": function})


@pytest.mark.parametrize("model", ["knn", "locpoly", "loess", "smooth_spline", "classify", "model_matrix"])
def test_other_models_refuse_partitions_without_reading_them(model, data):
    unreadable = dd.from_map(pytest.fail, ["a partition was read"], meta=data.iloc[:0])
    with pytest.raises(fs.Error, match="cannot run on partitions"):
        getattr(fs, model)("flag ~ x", unreadable)


@pytest.mark.parametrize("model", [fs.lm, fs.ridge])
def test_what_needs_all_rows_at_once_says_so(model, data, split):
    fit = model("y ~ x + z", split(data))
    refused = [
        fit.plot,
        fit.smoother_matrix,
        lambda: fit.smoother_matrix(data.head()),
        lambda: fit.vcov(cov="HAC"),
        lambda: fit.predict(data, interval="simultaneous"),
        lambda: fit.predict(interval="prediction", robust=True),
        lambda: fs.cross_validate(fit),
        lambda: fs.bias_variance(fit, lambda d: d["x"], 1.0),
        lambda: fs.overlay(fit, fit),
        lambda: fs.explore(fit),
    ]
    if model is fs.lm:
        refused += [fit.to_statsmodels, lambda: fs.step(fit), lambda: fs.specification_tests(fit)]
    else:
        refused.append(lambda: fs.anova(fit.update(". ~ x"), fit))
    for call in refused:
        with pytest.raises(fs.Error, match="n partitions"):
            call()


@pytest.mark.parametrize("model", [fs.lm, fs.ridge])
def test_every_member_works_or_says_that_it_cannot(model, data, split, tmp_path):
    fit, refused = model("y ~ x + z", split(data)), set()
    for name in (name for name in dir(model("y ~ x", data)) if not name.startswith("_")):
        try:
            if callable(member := getattr(fit, name)):
                member(tmp_path / "fit") if name == "save" else member()
        except fs.Error:
            refused.add(name)
    of_other_fits = {"to_statsmodels", "first_stage", "instrument_tests"}
    assert refused - of_other_fits == {"plot", "simulate", "smoother_matrix"}


def test_few_passes_read_only_the_columns_used(data, in_this_thread):
    reads = []

    def read(part, columns=None):
        reads.append(set(data if columns is None else columns))
        return data.iloc[part * 300 : (part + 1) * 300][list(data if columns is None else columns)]

    frame = dd.from_map(read, [0, 1], meta=data.iloc[:0])
    fit = fs.lm("y ~ x + z", frame)
    assert reads == [{"y", "x", "z"}] * 4
    _ = fit.tidy(), fs.anova(fit), fit.residuals, fit.augment(), fit.predict(data), fit.aic
    assert len(reads) == 4
    fs.lm("y ~ x + g", frame)
    assert reads[4:] == [{"y", "x", "g"}] * 6


@pytest.mark.parametrize("seed", range(4))
def test_quantiles_from_thinned_sketches_are_exact(seed, monkeypatch):
    monkeypatch.setattr(selection, "SKETCH_SIZE", 32)
    rng = np.random.default_rng(seed)
    columns = np.array(
        [np.sort(rng.lognormal(0, 5, 4001)), rng.integers(0, 3, 4001), rng.normal(size=4001).round(1)]
    )
    pieces = np.split(columns, np.sort(rng.choice(4000, 9)) + 1, axis=1)
    probabilities = np.r_[0, 1, 0.5, rng.random(5)]

    def one_pass(work, merge):
        return merge([merge([work(piece) for piece in half]) for half in (pieces[:4], pieces[4:])])

    found = selection.exact_quantiles(one_pass, 3, probabilities)
    np.testing.assert_allclose(found, np.quantile(columns, probabilities, axis=1).T, rtol=1e-14, atol=1e-15)


def test_na_rm_false_finds_a_missing_value_in_any_partition():
    whole = pd.DataFrame({"x": np.arange(1000.0), "y": np.sin(np.arange(1000))})
    whole.loc[701, "x"] = np.nan
    with pytest.raises(fs.Error, match="with na.rm=FALSE"):
        fs.lm("y ~ I(x - mean(x, na.rm=FALSE))", dd.from_pandas(whole, 4))
