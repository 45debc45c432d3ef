import pickle

import numpy as np
import pandas as pd
import pytest
from support import reference

import formulasmooth as fs
from formulasmooth._numerics.kernels import KERNELS

FAITHFUL = fs.datasets.load("faithful")
SHAPES = {
    "lognormal": lambda rng, n: rng.lognormal(0, 1.5, n),
    "cauchy": lambda rng, n: rng.standard_cauchy(n),
    "tied": lambda rng, n: rng.normal(size=n).round(1),
    "timestamp": lambda rng, n: 1.7e9 + rng.uniform(0, 50, n),
}


def by_definition(x, weights, at, kernel, bandwidths):
    squared = (((x[None] - at[:, None]) / bandwidths) ** 2).sum(axis=2)
    total = KERNELS[kernel](squared) @ weights / weights.sum()
    return total / KERNELS[kernel].volume(x.shape[1]) / np.prod(bandwidths)


@pytest.mark.parametrize("case", reference("density")["rules"], ids=lambda case: case["data"])
def test_rules_and_estimate_match_r(case):
    fit = fs.density(f"~ {case['column']}", fs.datasets.load(case["data"]))
    assert fit.bandwidth == pytest.approx(case["nrd0"], rel=1e-12)
    assert fit.update(bandwidth="sj").bandwidth == pytest.approx(case["sj"], rel=1e-4)
    found = fit.update(kernel="biweight").predict({case["column"]: case["at"]})
    np.testing.assert_allclose(found, case["biweight"], atol=1e-4 * max(case["biweight"]))


@pytest.mark.parametrize("case", reference("density")["rounded"])
def test_sj_takes_the_root_of_r_on_rounded_data_and_says_that_it_is_spiky(case):
    fit = fs.density("~ x", {"x": np.repeat(case["values"], case["counts"])}, bandwidth="sj")
    assert fit.bandwidth == pytest.approx(case["sj"], rel=1e-3)
    assert "spike" in str(fit.summary()) and "spike" not in str(fit.update(bandwidth="loocv").summary())


def test_loocv_matches_bw_ucv():
    fit = fs.density("~ x", {"x": reference("density")["x"]}, bandwidth="loocv")
    assert fit.bandwidth == pytest.approx(reference("density")["ucv"], rel=0.02)  # R divides by n, not n - 1


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("bandwidth", [0.003, 0.3, 1.0])
def test_linear_time_sums_equal_the_definition(shape, kernel, bandwidth):
    rng = np.random.default_rng(0)
    x, weights = SHAPES[shape](rng, 2000), rng.uniform(0.1, 2, 2000)
    at = np.r_[x[:100], SHAPES[shape](rng, 100), x.max() + bandwidth * np.array([0.5, 3, 8, 100])]
    found = fs.density("~ x", {"x": x}, weights=weights, kernel=kernel, bandwidth=bandwidth).predict(
        {"x": at}
    )
    expected = by_definition(x[:, None], weights, at[:, None], kernel, bandwidth)
    floor = 1e-11 * expected.max() if KERNELS[kernel].compact else 1e-25
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=floor)


@pytest.mark.parametrize("kernel", ["gaussian", "tricube"])
@pytest.mark.parametrize("grid", [True, False])
def test_two_variables_equal_the_definition(kernel, grid):
    rng = np.random.default_rng(1)
    at = np.array(np.meshgrid(np.linspace(1, 6, 40), np.linspace(40, 99, 30))).reshape(2, -1).T
    at = at if grid else at + rng.normal(size=at.shape) / 10
    names, weights = ["eruptions", "waiting"], rng.uniform(size=272)
    fit = fs.density("~ eruptions + waiting", FAITHFUL, weights=weights, kernel=kernel)
    expected = by_definition(FAITHFUL[names].to_numpy(), weights, at, kernel, fit.bandwidth.to_numpy())
    np.testing.assert_allclose(fit.predict(pd.DataFrame(at, columns=names)), expected, atol=1e-15)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(
    ("bounds", "bandwidth"), [((0, 1), 0.1), ((0, 1), 2.5), ((0, None), 0.3), ((None, 1), "loocv")]
)
def test_bounded_density_integrates_to_one_and_is_zero_outside(kernel, bounds, bandwidth):
    x = np.random.default_rng(2).beta(1, 3, 60)
    fit = fs.density("~ x", {"x": x}, kernel=kernel, bounds=bounds, bandwidth=bandwidth)
    low, high = (default if limit is None else limit for limit, default in zip(bounds, (-3, 4), strict=True))
    grid = np.linspace(low, high, 8001)
    assert np.trapezoid(fit.predict({"x": grid}), grid) == pytest.approx(1, abs=1e-3)
    assert fit.predict({"x": [-1e-9 if bounds[0] == 0 else 1 + 1e-9]}).iloc[0] == 0


def test_two_bounded_variables_integrate_to_one():
    data = pd.DataFrame(np.random.default_rng(3).uniform(size=(80, 2)), columns=["a", "b"])
    fit = fs.density("~ a + b", data, bounds={"b": (0, 1), "a": (0, 1)}, bandwidth="loocv")
    a, b = np.meshgrid(*[(np.arange(40) + 0.5) / 40] * 2)
    assert fit.predict({"a": a.ravel(), "b": b.ravel()}).mean() == pytest.approx(1, abs=1e-4)


def test_ties_do_not_drive_loocv_to_zero():
    def chosen(samples):
        return np.array([fs.density("~ x", {"x": x}, bandwidth="loocv").bandwidth for x in samples])

    samples = np.random.default_rng(4).normal(size=(5, 500))
    untied = chosen(samples)
    for tied in (samples.round(1), samples.round(2), np.repeat(samples, 3, axis=1)):
        ratios = chosen(tied) / untied
        assert np.median(ratios) == pytest.approx(1, abs=0.1)
        assert ratios.min() > 0.4


def test_ties_in_one_of_two_variables_do_not_drive_loocv_to_zero():
    fit = fs.density("~ eruptions + waiting", FAITHFUL, bandwidth="loocv")
    assert (fit.bandwidth > fit.update(bandwidth="nrd0").bandwidth / 4).all()


@pytest.mark.parametrize("rule", ["nrd0", "sj", "loocv"])
def test_bandwidth_follows_the_unit_and_ignores_origin_and_order(rule):
    moved = (FAITHFUL * 1e4 + 1e9).iloc[::-1]
    a, b = (fs.density("~ waiting", data, bandwidth=rule).bandwidth for data in (FAITHFUL, moved))
    assert b == pytest.approx(1e4 * a, rel=1e-5)


def test_missing_rows_summary_and_pickle():
    air = fs.datasets.load("airquality")
    fit = fs.density("~ Ozone", air, bounds=(0, None))
    assert fit.predict(air).isna().equals(air["Ozone"].isna())
    assert "0 to Inf, by reflection" in str(fit.summary())
    assert "37 observations deleted" in str(fit.summary())
    assert pickle.loads(pickle.dumps(fit)).predict().equals(fit.predict())


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("~ waiting", {"bandwidth": -1}, "positive"),
        ("~ waiting", {"bandwidth": "scott"}, "not known"),
        ("~ waiting", {"bandwidth": [1, 2]}, "2 values"),
        ("~ waiting", {"bounds": (50, None)}, "outside the bounds"),
        ("~ waiting", {"bounds": (100, 0)}, "below the high"),
        ("~ waiting", {"bounds": 0}, "a low and a high"),
        ("~ waiting + eruptions", {"bounds": (0, 100)}, "a low and a high"),
        ("~ I(0 * waiting)", {}, "one value"),
        ("~ factor(waiting)", {}, "factor"),
        ("~ waiting + eruptions + I(waiting * eruptions)", {}, "one or two"),
    ],
)
def test_bad_input_is_refused(formula, options, message):
    with pytest.raises(fs.Error, match=message):
        fs.density(formula, FAITHFUL, **options)
