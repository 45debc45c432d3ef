import copy
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulasmooth as fs


@pytest.fixture
def cars():
    return fs.datasets.load("mtcars")


@pytest.fixture
def fit(cars):
    return fs.lm("mpg ~ wt + hp", cars)


def test_a_fit_cannot_be_changed_through_what_it_returns(fit):
    before = str(fit.summary())
    for out in (fit.residuals, fit.hatvalues, fit.fitted, fit.coef, fit.predict(), fit.influence()["hat"]):
        out.iloc[:] = 0.0
    table = fit.influence()
    table.loc[:, ["hat", "rstandard", "cooks_distance"]] = 0.0
    with pytest.raises(AttributeError, match="update"):
        fit.sigma = 1
    assert str(fit.summary()) == before
    assert fit.fitted.iloc[0] == pytest.approx(23.57233)


def test_later_edits_to_the_frame_or_weights_change_nothing(cars):
    weights = cars["carb"].to_numpy(float)
    want = fs.lm("mpg ~ wt + hp", cars.copy(), weights=weights.copy()).vcov(cluster="cyl")
    fit = fs.lm("mpg ~ wt", cars, weights=weights)
    cars.loc[:, ["hp", "wt", "cyl"]] = 1
    weights[:] = 1
    assert_allclose(fit.update(". ~ . + hp").vcov(cluster="cyl"), want)


def test_a_pickle_keeps_the_fit_and_drops_other_columns(cars):
    fit = fs.lm("mpg ~ I(wt * k)", cars.assign(secret="hidden"), weights="carb", env={"k": 2, "f": lambda: 0})
    stored = pickle.dumps(fit)
    back = pickle.loads(stored)
    assert b"hidden" not in stored
    assert str(back.summary()) == str(fit.summary()) == str(back.update().summary())


def test_augment_keeps_every_row_and_column():
    d = pd.DataFrame({"x": [1, 2, None, 4, 5], "y": [1, 3, 2, 5, 4], "fitted": "mine"}, index=list("aabbc"))
    fit = fs.lm("y ~ x", d)
    out = fit.augment()
    pd.testing.assert_frame_equal(out[d.columns], d)
    assert out[".fitted"].isna().tolist() == [False, False, True, False, False]
    assert_allclose(out["hatvalues"].dropna(), fit.hatvalues)


def test_glance_is_one_row_named_by_the_call(cars):
    row = fs.lm("mpg ~ wt", cars, weights="carb").glance()
    assert list(row.index) == ['lm("mpg ~ wt", weights="carb")']
    assert (row["nobs"].item(), row["edf"].item()) == (32, 2)


def test_the_summary_names_the_rows_that_matter(fit):
    text = str(fit.summary())
    assert "Effective degrees of freedom: 3 (trace of the hat matrix)" in text
    assert re.search(r"High leverage: +3 rows above 0.188 \(twice the mean\): Maserati Bora \(0.394\)", text)
    assert re.search(r"Most influential: +Chrysler Imperial \(0.424\)", text)
    assert repr(fit.summary()) == text


def test_labels_are_escaped_in_html(cars):
    d = cars.rename(index={"Maserati Bora": "<script>"}, columns={"hp": "<i>"})
    html = fs.lm("mpg ~ wt + `<i>`", d).summary()._repr_html_()
    assert "&lt;script&gt;" in html and "&lt;i&gt;" in html
    assert "<script>" not in html and "<i>" not in html


def test_a_fit_through_every_row_warns_and_gives_nan():
    with pytest.warns(fs.FitWarning, match="passes through all 3 rows"):
        fit = fs.lm("y ~ x + I(x**2) + I(x**3)", {"x": [1, 2, 4], "y": [1, 5, 2]})
    assert_allclose(fit.fitted, [1, 5, 2])
    assert np.isnan([fit.sigma, fit.loocv, fit.gcv, fit.aic, fit.adj_r_squared, fit.f_statistic]).all()
    assert fit.influence()[["rstandard", "rstudent", "cooks_distance"]].isna().all(axis=None)
    assert fit.predict(interval="confidence")["se"].isna().all()
    assert "ALL 3 residuals are 0" in str(fit.summary())


@pytest.mark.parametrize("y", [0.0, 3.0, 2.0 * np.arange(9)])
def test_a_perfect_fit_says_so(y):
    fit = fs.lm("y ~ x", pd.DataFrame({"x": np.arange(9), "y": y}))
    assert "perfect to within rounding" in str(fit.summary())
    assert_allclose(fit.influence()["hat"], 1 / 9 + (np.arange(9) - 4) ** 2 / 60)


def test_a_row_that_fits_itself_has_no_leave_one_out_error(cars):
    fit = fs.lm("mpg ~ factor(carb)", cars)
    assert list(fit.loo_residuals.index[fit.loo_residuals.isna()]) == ["Ferrari Dino", "Maserati Bora"]
    assert "undefined" in str(fit.summary())
    with pytest.raises(fs.Error, match="Ferrari Dino, Maserati Bora"):
        fit.vcov(cov="HC3")


def test_predicting_off_an_aliased_relation_warns(cars):
    fit = fs.lm("mpg ~ wt + kg", cars.assign(kg=cars.wt * 453.6))
    assert_allclose(fit.predict({"wt": [2, 0], "kg": [907.2, 0]}), [26.596183, 37.285126])
    with pytest.warns(fs.FitWarning, match="rows 1:"):
        fit.predict({"wt": [2, 2], "kg": [907.2, 1000]})


def test_no_complete_new_row_gives_nan(fit):
    assert fit.predict({"wt": [np.nan], "hp": [1]}, interval="prediction").isna().all(axis=None)
    assert fit.smoother_matrix({"wt": [np.nan, 2], "hp": [1, 90]}).isna().all(axis=1).tolist() == [
        True,
        False,
    ]


def test_prediction_weights_come_as_a_column_series_or_number(cars):
    fit, new = fs.lm("mpg ~ wt", cars, weights="carb"), cars.head(4)
    own = fit.predict(interval="prediction").head(4)
    for weights in ("carb", cars["carb"][::-1], new["carb"].to_numpy()):
        assert_allclose(fit.predict(new, interval="prediction", weights=weights), own)
    assert_allclose(fit.predict(new, interval="prediction"), own)
    with pytest.warns(fs.FitWarning, match="weight 1"):
        unit = fit.predict(new[["wt"]], interval="prediction")
    assert_allclose(fit.predict(new, interval="prediction", weights=1), unit)


def test_robust_intervals_follow_their_definition(cars):
    fit = fs.lm("mpg ~ wt + hp", cars, weights="carb")
    want = np.linalg.norm(fit.smoother_matrix(cars.head()) * fit.loo_residuals, axis=1)
    assert_allclose(fit.predict(cars.head(), interval="confidence", robust=True)["se"], want)


def test_clusters_come_as_a_column_series_or_array(cars):
    d = cars.assign(wt=cars.wt.mask(cars.hp > 250))
    fit = fs.lm("mpg ~ wt", d)
    for cluster in (
        d["cyl"][::-1],
        d["cyl"].to_numpy(),
        d.dropna()["cyl"],
        list(d.dropna()["cyl"].astype(str)),
    ):
        assert_allclose(fit.vcov(cluster=cluster), fit.vcov(cluster="cyl"))


def test_too_few_clusters_leave_the_f_test_undefined(fit):
    assert "undefined, as this covariance" in str(fit.summary(cluster="am"))


def test_statsmodels_gets_the_same_model(cars):
    fit = fs.lm("mpg ~ wt + I(2 * wt) + factor(cyl)", cars, weights="carb")
    other = fit.to_statsmodels()
    pd.testing.assert_series_equal(other.params, fit.coef.dropna(), check_names=False)
    assert_allclose([other.rsquared, other.fvalue], [fit.r_squared, fit.f_statistic])
    lagged = other.get_robustcov_results("HAC", maxlags=2).bse
    assert_allclose(fit.tidy(cov="HAC", lags=2)["std_error"].dropna(), lagged)


def test_statsmodels_keeps_the_rank_of_a_cubic_in_year():
    year = np.arange(1950.0, 2020)
    fit = fs.lm("y ~ t + I(t**2) + I(t**3)", {"t": year, "y": np.sin(year)})
    assert fit.to_statsmodels().df_resid == 66
    assert_allclose(fit.to_statsmodels().bse, fit.tidy()["std_error"], rtol=1e-6)


def test_a_matrix_too_large_for_memory_is_refused():
    x = np.arange(2e6)
    with pytest.raises(fs.Error, match="GB.*at="):
        fs.lm("y ~ x", {"x": x, "y": x % 7}).smoother_matrix()


@pytest.mark.parametrize(
    ("call", "says"),
    [
        (lambda fit: fit.predict(interval="conf"), "interval='conf'.*'confidence'"),
        (lambda fit: fit.predict(interval="confidence", level=95), "level must lie between 0 and 1"),
        (lambda fit: fit.predict(interval="prediction", weights=[1, 2]), r"weights.*32 rows.*\(2,\)"),
        (lambda fit: fit.predict(interval="prediction", weights=0), "positive"),
        (lambda fit: fit.predict({"wt": [1]}), "hp"),
        (lambda fit: fit.tidy(cov="hc9"), "HC3"),
        (lambda fit: fit.tidy(cov="HC3", cluster="cyl"), "cluster= goes with"),
        (lambda fit: fit.tidy(lags=2), "lags= goes with"),
        (lambda fit: fit.tidy(cov="HAC", lags=-1), "lags must be"),
        (lambda fit: fit.tidy(cluster="cly"), "cyl"),
        (lambda fit: fit.tidy(cluster=[1, 2]), r"cluster.*32 rows.*\(2,\)"),
        (lambda fit: fit.tidy(cluster=np.ones(32)), "one cluster"),
        (lambda fit: fit.tidy(cluster=[None, *range(31)]), "missing in rows Mazda RX4"),
        (lambda fit: fit.tidy(cluster=pd.Series([[1]] * 32, fit.fitted.index)), "one label in each row"),
        (lambda fit: fit.tidy(cluster=pd.Series(range(32))), "cannot be aligned"),
        (lambda fit: fit.predict(interval="prediction", weights={"a": 1}), "each of the 32 rows"),
        (lambda fit: fit.predict(interval="prediction", weights=np.ones((32, 1))), "each of the 32 rows"),
        (lambda fit: fit.predict({"wt": ["3", "?"], "hp": 1}), r"such as '\?'"),
        (lambda fit: fit.update(". ~ 0").to_statsmodels(), "has none"),
        (lambda fit: fit.update(span=1), "lm has no argument 'span'"),
    ],
)
def test_refusals_name_the_cause(fit, call, says):
    with pytest.raises(fs.Error, match=says):
        call(fit)


def test_hac_for_a_ridge_fit_with_twin_columns_approaches_that_of_least_squares(cars):
    twins = fs.ridge("mpg ~ wt + I(1 * wt)", cars, penalty=1e-7).tidy(cov="HAC")["std_error"]
    single = fs.lm("mpg ~ wt", cars).tidy(cov="HAC")["std_error"]
    assert_allclose(twins, single.iloc[[0, 1, 1]] * [1, 0.5, 0.5], rtol=1e-5)


@pytest.mark.parametrize("library", ["pandas", "pyarrow"])
def test_a_pickle_holds_only_the_gaps_of_a_subtracted_column(cars, library):
    as_frame = pd.DataFrame if library == "pandas" else pytest.importorskip("pyarrow").table
    data = cars[["mpg", "wt", "hp"]].reset_index(drop=True).assign(owner=[None, *["J. Doe"] * 31])
    fit = fs.lm("mpg ~ . - owner - hp", as_frame(data), weights="hp")
    stored = pickle.dumps(fit)
    assert b"J. Doe" not in stored
    again = pickle.loads(stored)
    assert_allclose(again.update().coef, fit.coef)
    assert_allclose(fs.cross_validate(again), fs.cross_validate(fit))
    with pytest.raises(fs.Error, match="not saved"):
        again.update(". ~ . + owner")


def test_a_pickle_holds_none_of_the_frames_attrs(cars):
    cars.attrs["source"] = "private remark"
    assert b"private remark" not in pickle.dumps(fs.lm("mpg ~ wt", cars, weights=cars.hp))
    assert cars.attrs == {"source": "private remark"}


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_keeps_the_columns_that_an_update_needs(fit, duplicate):
    assert duplicate(fit).update(". ~ . + am").coef.equals(fit.update(". ~ . + am").coef)


def test_weights_may_come_from_an_iterator(cars):
    assert_allclose(
        fs.lm("mpg ~ wt", cars, weights=iter(cars.hp)).coef, fs.lm("mpg ~ wt", cars, weights="hp").coef
    )


def test_a_row_that_is_not_predicted_needs_no_weight(cars):
    cars.loc["Valiant", ["wt", "hp"]] = np.nan
    fit = fs.lm("mpg ~ wt", cars, weights="hp")
    want = fit.predict(interval="prediction")
    assert_allclose(fit.predict(cars, interval="prediction", weights="hp").dropna(), want)
    assert_allclose(fit.predict(interval="prediction", weights=cars.hp.to_numpy()), want)


def test_the_summary_shows_labels_of_several_levels_plainly(cars):
    text = str(fs.lm("mpg ~ wt", cars.set_index(["cyl", "hp"])).summary())
    assert "Most influential:  (8, 230)" in text


@pytest.mark.parametrize("model", [fs.lm, fs.loess])
def test_an_interaction_that_overflows_is_refused(model, cars):
    with pytest.raises(fs.Error, match="wt:hp is too large"):
        model("mpg ~ wt:hp", cars * 1e200)
