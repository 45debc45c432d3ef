"""A fit on partitions equals the fit in memory."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal

import formulasmooth as fs

FORMULA = "y ~ x + g + z + I(2 * z) + offset(k / 3)"
SERIES = ["fitted", "residuals", "hatvalues", "leverage", "rstandard", "cooks_distance", "loo_residuals"]
CLOSE = {"rtol": 1e-9, "atol": 1e-11}
MODELS = {
    "lm": (fs.lm, {}),
    "weighted": (fs.lm, {"weights": "w"}),
    "ridge": (fs.ridge, {"weights": "w", "penalty": 30}),
}


@pytest.fixture(scope="module")
def split(split):
    """These tests make many passes, and Dask would convert the text columns again at each one."""
    return lambda *args: split(*args).persist(scheduler="synchronous")


@pytest.fixture(scope="module", params=MODELS)
def pair(request, data, split):
    model, options = MODELS[request.param]
    return model(FORMULA, split(data), **options), model(FORMULA, data, **options)


def test_numbers_and_summary_are_the_same(pair):
    ours, expected = pair
    assert_frame_equal(ours.tidy(), expected.tidy(), **CLOSE)
    assert_frame_equal(ours.glance(), expected.glance(), **CLOSE)
    assert str(ours.summary()) == str(expected.summary())
    assert repr(ours) == repr(expected)


def test_per_row_results_are_lazy_and_the_same(pair):
    ours, expected = pair
    for name in SERIES:
        assert isinstance(getattr(ours, name), dd.Series)
        assert_series_equal(getattr(ours, name).compute(), getattr(expected, name), **CLOSE)
    assert_frame_equal(ours.augment().compute(), expected.augment(), check_dtype=False, **CLOSE)
    assert_frame_equal(ours.influence().compute(), pd.DataFrame(expected.influence()), **CLOSE)
    if hasattr(expected, "dfbetas"):
        assert_frame_equal(ours.dfbetas().compute(), expected.dfbetas(), **CLOSE)


def test_robust_covariances_are_the_same(pair):
    ours, expected = pair
    choices = [{"cov": f"HC{i}"} for i in range(4)] + [{"cluster": "firm"}, {"cluster": "g", "cov": "HC0"}]
    for how in choices + [{"cov": "HAC", "lags": lags} for lags in (0, 4, 250, 700)]:
        assert_frame_equal(ours.vcov(**how), expected.vcov(**how), **CLOSE)
    for how in ({"cov": "HC3"}, {"cluster": "firm"}, {"cov": "HAC", "lags": 1}):
        assert str(ours.summary(**how)) == str(expected.summary(**how))


def test_predictions_are_the_same_on_pandas_dask_and_own_rows(pair, data, split):
    ours, expected = pair
    new = data.drop(columns="y").dropna(subset="x").assign(z=data["z"].mask(data["firm"] == 3))
    assert_series_equal(ours.predict().compute(), expected.predict(), **CLOSE)
    assert_series_equal(ours.predict(split(new)).compute(), expected.predict(new), **CLOSE)
    for how in (
        {"interval": "confidence", "robust": True},
        {"interval": "prediction", "weights": "x", "level": 0.8},
        {"interval": "prediction", "weights": 2},
    ):
        assert_frame_equal(ours.predict(new, **how), expected.predict(new, **how), **CLOSE)
        assert_frame_equal(ours.predict(split(new), **how).compute(), expected.predict(new, **how), **CLOSE)
        assert_frame_equal(ours.predict(**how).compute(), expected.predict(**how), **CLOSE)
    how = {"interval": "prediction"}
    assert_frame_equal(ours.predict(**how).compute(), expected.predict(**how), **CLOSE)


def test_a_fit_can_be_pickled_and_updated(pair, data):
    ours, expected = pair
    back = pickle.loads(pickle.dumps(ours))
    assert_frame_equal(pickle.loads(pickle.dumps(back)).tidy(), expected.tidy(), **CLOSE)
    assert_series_equal(back.predict(data), expected.predict(data), **CLOSE)
    assert_series_equal(
        back.update(data=dd.from_pandas(data, 2)).residuals.compute(), expected.residuals, **CLOSE
    )
    with pytest.raises(fs.Error, match="update"):
        back.residuals.compute()
    assert_series_equal(ours.update(". ~ . + flag").coef, expected.update(". ~ . + flag").coef, **CLOSE)
    assert_series_equal(ours.update(data=data).residuals, expected.residuals, **CLOSE)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ poly(x, 3) * g",
        "y ~ ns(x, 4) + bs(z, df=5) + cut(w, 3)",
        "y ~ scale(x) + I(z - median(z)) + factor(k) + ordered(firm %% 3) + flag",
        "log(y) ~ 0 + relevel(g, 'c') + day + cr(x, df=4, constraints='center')",
        "y ~ interaction(g, flag) + ifelse(z > mean(z), 'up', 'down') + scale(poly(x, 2))",
        "flag ~ . - y - day",
        "y ~ 1",
        "y ~ 0",
    ],
)
def test_terms_learn_from_all_partitions(formula, data, split):
    ours, expected = (fs.lm(formula, d, weights="w") for d in (split(data), data))
    assert_frame_equal(ours.tidy(), expected.tidy(), **CLOSE)
    assert str(ours.summary()) == str(expected.summary())


@pytest.mark.parametrize("how", [{}, {"penalty": "loocv"}, {"edf": 4}, {"penalty": 0}], ids=str)
def test_ridge_is_tuned_to_the_same_penalty(how, data, split):
    ours, expected = (fs.ridge("y ~ x + z + g + k", d, **how) for d in (split(data), data))
    assert ours.penalty == pytest.approx(expected.penalty, rel=1e-6)
    assert_series_equal(ours.coef, expected.coef, rtol=1e-7)
    assert_frame_equal(ours.tuning, expected.tuning, rtol=1e-6)
    assert_frame_equal(ours.path, expected.path, rtol=1e-6)
    assert str(ours.summary()) == str(expected.summary())


def test_tests_of_terms_are_the_same(data, split):
    ours, expected = (fs.lm("y ~ x + g * z", d, weights="w") for d in (split(data), data))
    for table in (fs.anova, lambda fit: fs.anova(fit, type=2), fs.drop1, fs.vif):
        assert_frame_equal(table(ours), table(expected), **CLOSE)
    for table in (fs.coef_table, lambda fit: fs.linear_hypothesis(fit, "x = z", cov="HC1")):
        assert str(table(ours)) == str(table(expected))


def test_several_fits_are_compared_as_in_memory(data, split):
    def fits(d):
        return [fs.lm(f, d, weights="w") for f in ("y ~ x", "y ~ poly(x, 2) + g", "y ~ poly(x, 2) + g * z")]

    ours, expected = fits(split(data)), fits(data)
    assert_frame_equal(fs.anova(*ours), fs.anova(*expected), **CLOSE)
    assert_frame_equal(fs.compare(*ours), fs.compare(*expected), **CLOSE)
    line = ours[0]
    for other, message in [
        (line.update(". ~ log(x) + z"), "not nested"),
        (line.update(". ~ z"), "different rows"),
        (line.update("I(2 * y) ~ x + z"), "different responses"),
        (line.update(". ~ . + z", weights=None, data=split(data[data["w"] > 0])), "different weights"),
        (line.update(". ~ . + z", data=split(data.assign(x=data["x"] ** 2))), "not nested"),
    ]:
        with pytest.raises(fs.Error, match=message):
            fs.anova(line, other)


def test_ill_conditioned_coefficients_are_refined(split):
    x = np.tile(np.arange(21.0), 3)
    d = pd.DataFrame({"x": x, "y": sum(x**k for k in range(6)) + np.repeat([1e7, -1e7, 0], 21)})
    assert_allclose(fs.lm("y ~ poly(x, 5, raw=TRUE)", split(d, (5, 30))).coef, 1, rtol=1e-14)


def test_a_timestamp_keeps_its_column_and_a_sum_is_aliased(split):
    rng = np.random.default_rng(0)
    d = pd.DataFrame({"start": 1.7e9 + rng.uniform(0, 1e6, 90), "span": rng.uniform(1, 9e3, 90)})
    d = d.assign(end=d["start"] + d["span"], y=d["span"] + rng.normal(size=90))
    ours, expected = (fs.lm("y ~ start + end + span", frame) for frame in (split(d, (1, 40)), d))
    assert np.isnan(ours.coef["span"])
    assert_frame_equal(ours.tidy(), expected.tidy(), rtol=1e-8)


def test_a_summary_of_few_rows_lists_the_residuals(data, split):
    few = data.dropna().head(6)
    assert str(fs.lm("y ~ x", split(few, (2, 3))).summary()) == str(fs.lm("y ~ x", few).summary())


def test_dask_series_serve_as_weights_and_clusters(data):
    frame = dd.from_pandas(data, npartitions=11)
    ours, expected = (
        fs.lm("y ~ .", frame, weights=frame["w"] ** 2),
        fs.lm("y ~ .", data, weights=data["w"] ** 2),
    )
    assert_frame_equal(ours.vcov(cluster=frame["firm"] % 7), expected.vcov(cluster=data["firm"] % 7), **CLOSE)
    assert list(ours.augment().columns) == list(expected.augment().columns)
    assert repr(ours).splitlines()[1] == 'lm("y ~ .", weights=<Dask Series>)'
    with_residuals = frame.assign(e=ours.residuals).compute()
    assert_allclose(with_residuals["e"], expected.augment()["residuals"], atol=1e-11)


def test_later_edits_to_the_frame_change_nothing(data):
    frame = dd.from_pandas(data, npartitions=2)
    fit = fs.lm("y ~ x", frame)
    frame["x"] = 0.0
    assert_series_equal(fit.fitted.compute(), fs.lm("y ~ x", data).fitted, **CLOSE)


@pytest.mark.parametrize("model", [fs.lm, fs.ridge])
def test_a_pickle_holds_no_unused_column(model, data):
    frame = dd.from_pandas(data.assign(remark="confidential"), 3)
    fit = model("y ~ x + g", frame, weights=frame["w"])
    text = str(fit.summary())
    stored = pickle.dumps(fit)
    assert b"confidential" not in stored
    assert str(pickle.loads(stored).summary()) == text
