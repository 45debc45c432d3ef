"""Refusals and warnings say what is wrong, and where."""

import numpy as np
import pandas as pd
import pytest

import formulasmooth as fs
from formulasmooth._state import linear_predictor

X = np.arange(1.0, 31)
DATA = pd.DataFrame(
    {"x": X, "z": np.cos(X), "y": np.sin(X / 4) + np.sin(X**2) / 4, "g": ["a"] * 27 + ["b"] * 3}
)
every_smoother = pytest.mark.parametrize("name", ["knn", "locpoly", "loess", "smooth_spline"])


@pytest.mark.parametrize(
    ("name", "options", "says"),
    [
        ("knn", {"k": 31}, "k=31 is more than the number of rows, 30"),
        ("knn", {"k": 0}, "k must be a whole number of at least 1, not 0"),
        ("knn", {"k": 2.5}, "whole number.*2.5"),
        ("knn", {"k": True}, "whole number.*True"),
        ("knn", {"k": "cv"}, "k='cv' is not known.*'loocv' or 'gcv'"),
        ("knn", {"k": None}, "k=None is not known"),
        ("knn", {"scale": "sd"}, "scale='sd'"),
        ("knn", {"k": "loocv", "edf": 4}, "k='loocv' and edf=4 both"),
        ("knn", {"edf": 40}, "edf=40 is out of reach.*at most 30"),
        ("locpoly", {"bandwidth": -1}, "bandwidth must be a positive number, not -1"),
        ("locpoly", {"bandwidth": np.nan}, "bandwidth must be a positive"),
        ("locpoly", {"bandwidth": [1, 2]}, "2 values for 1 numeric predictor"),
        ("locpoly", {"bandwidth": {"u": 2}}, "bandwidth names u, but the numeric predictors are x"),
        ("locpoly", {"degree": 4}, "degree=4"),
        ("locpoly", {"kernel": "cosine"}, "kernel='cosine'.*'gaussian'"),
        ("locpoly", {"edf": 1.5}, "edf=1.5 is out of reach.*at least 2 "),
        ("locpoly", {"edf": "5"}, "edf must be a positive number"),
        ("loess", {"span": 0}, "span must be a positive number, not 0"),
        ("loess", {"span": 0.01}, "span=0.01 covers none"),
        ("loess", {"span": 0.75, "edf": 5}, "span=0.75 and edf=5 both"),
        ("loess", {"edf": 2.7}, "at least 3 "),
        ("loess", {"family": "binomial"}, "family='binomial'.*'symmetric'"),
        ("loess", {"surface": "exact"}, "surface='exact'"),
    ],
)
def test_a_bad_argument_is_named(name, options, says):
    with pytest.raises(fs.Error, match=says):
        getattr(fs, name)("y ~ x", DATA, **options)


@every_smoother
@pytest.mark.parametrize(
    ("formula", "changes", "says"),
    [
        ("y ~ g", {}, "needs a numeric predictor.*fs.lm"),
        ("y ~ 1", {}, "needs a numeric predictor"),
        ("y ~ u", {}, r"\bu\b"),
        ("y ~ x", {"x": np.nan}, "rows"),
        ("y ~ x", {"x": np.where(X == 3, np.inf, X)}, "infinite"),
    ],
)
def test_bad_data_is_named(name, formula, changes, says):
    with pytest.raises(fs.Error, match=says):
        getattr(fs, name)(formula, DATA.assign(**changes))


@pytest.mark.parametrize(
    ("name", "options", "rows", "says"),
    [
        ("knn", {"k": 5}, 30, "level 'b' of g.*k=5 is more than the number of rows, 3"),
        ("loess", {"span": 0.3}, 30, "level 'b' of g.*covers none of the 3 rows"),
        ("knn", {"k": "loocv"}, 28, "too few rows .level 'b' of g has 1."),
        ("locpoly", {"bandwidth": "loocv"}, 29, "too few rows .level 'b' of g has 2."),
    ],
)
def test_a_level_that_is_too_small_is_named(name, options, rows, says):
    with pytest.raises(fs.Error, match=says):
        getattr(fs, name)("y ~ x + g", DATA.head(rows), **options)


def test_a_combination_of_levels_that_the_fit_lacked_is_refused():
    fit = fs.knn("y ~ x + g + h", DATA.assign(h=["p"] * 10 + ["q"] * 20), k=2)
    with pytest.raises(fs.Error, match="no rows of g='b' with h='p'.*rows second"):
        fit.predict(pd.DataFrame({"x": 5, "g": "b", "h": ["q", "p"]}, index=["first", "second"]))


@pytest.mark.parametrize(
    ("name", "formula", "options", "says"),
    [
        ("knn", "y ~ x", {"derivative": 1}, "needs locpoly, loess or smooth_spline"),
        ("loess", "y ~ x + z", {"derivative": 1}, "one numeric predictor"),
        ("loess", "y ~ x", {"derivative": 2}, "derivative=2"),
        ("loess", "y ~ x", {"derivative": 1, "interval": "prediction"}, "no prediction interval"),
    ],
)
def test_a_slope_that_does_not_exist_is_refused(name, formula, options, says):
    with pytest.raises(fs.Error, match=says):
        getattr(fs, name)(formula, DATA).predict(DATA, **options)


@pytest.mark.parametrize(
    ("name", "options", "says"),
    [
        ("locpoly", {"bandwidth": 3, "kernel": "tricube"}, "NaN in rows far: no data lie within the kernel"),
        ("loess", {"surface": "interpolate"}, 'NaN in rows far: .*surface="direct"'),
    ],
)
def test_no_data_in_reach_gives_nan_and_says_where(name, options, says):
    fit = getattr(fs, name)("y ~ x", DATA, **options)
    with pytest.warns(fs.FitWarning, match=says):
        found = fit.predict(pd.DataFrame({"x": [5, 99]}, index=["near", "far"]), interval="confidence")
    assert found.loc["far"].isna().all() and found.loc["near"].notna().all()


@pytest.mark.parametrize("robust", [False, True])
def test_exploding_weights_say_which_rows_and_why(robust):
    x = np.add.outer([1, 5, 9], [0, 0.001, 0.002, 0.003]).ravel()
    fit = fs.locpoly("y ~ x", {"x": x, "y": [1, -2, -1, 1] * 3}, bandwidth=0.2, weights=1 + x)
    new = pd.DataFrame({"x": [5.001, 5.5, 9.5]}, index=["among", "between", "outside"])
    with pytest.warns(fs.FitWarning, match="rows outside lie far beyond the data; rows between lie in gaps"):
        fit.predict(new, interval="confidence", robust=robust)


def test_a_large_interpolated_fit_still_reports_a_wild_prediction(monkeypatch):
    monkeypatch.setattr(linear_predictor, "ALWAYS_WATCHED", 0)
    x = np.add.outer([1, 5, 9], np.arange(8) / 1000).ravel()
    fit = fs.loess("y ~ x", {"x": x, "y": np.sin(np.arange(24) ** 2)}, span=0.3, surface="interpolate")
    with pytest.warns(fs.FitWarning, match="rows between lie in gaps"):
        fit.predict(pd.DataFrame({"x": [5.001, 3]}, index=["among", "between"]))


def test_a_row_of_tiny_weight_is_not_taken_for_an_explosion():
    fit = fs.locpoly("y ~ x", DATA, bandwidth=1, weights=np.where(X > 15, 1e-6, 1))
    assert fit.predict(DATA).notna().all()


def test_a_fit_that_interpolates_warns_and_has_no_sigma():
    with pytest.warns(fs.FitWarning, match="passes through all 30 rows"):
        fit = fs.knn("y ~ x", DATA, k=1)
    assert np.isnan([fit.sigma, fit.gcv, fit.aic]).all() and np.isfinite(fit.loocv)
    assert "Hat values" in str(fit.summary())


@pytest.mark.parametrize("name", ["lm", "ridge", "knn", "locpoly", "loess", "smooth_spline", "gam"])
@pytest.mark.parametrize(("unit", "says"), [(1e-170, "small"), (1e170, "large")])
def test_a_response_is_fitted_in_any_units_that_can_be_squared(name, unit, says):
    fit = getattr(fs, name)("y ~ s(x)" if name == "gam" else "y ~ x", DATA)
    with pytest.raises(fs.Error, match=f"response y is too {says}.*Change its units"):
        fit.update(data=DATA.assign(y=DATA.y * unit))
    nearer = unit**0.8
    assert fit.update(data=DATA.assign(y=DATA.y * nearer)).sigma / nearer == pytest.approx(
        fit.sigma, rel=1e-4
    )
