from functools import partial

import numpy as np
import pandas as pd
import pytest
from support import reference

import formulasmooth as fs
from formulasmooth._tools.inference import curve_test

CARS = fs.datasets.load("cars")
AIR = fs.datasets.load("airquality").dropna()
CURVES = {
    "knn": lambda data: fs.knn("y ~ x", data, weights="w", k=len(data) // 8),
    "rough knn": lambda data: fs.knn("y ~ x", data, weights="w", k=5),
    "nadaraya-watson": lambda data: fs.locpoly("y ~ x", data, weights="w", degree=0, bandwidth=0.08),
    "loess": lambda data: fs.loess("y ~ x", data, weights="w"),
}


def sample(n, slope=0.0):
    rng = np.random.default_rng(0)
    x, w = rng.uniform(size=n), rng.uniform(0.5, 2, n)
    return pd.DataFrame({"x": x, "w": w, "y": slope * x + 0.2 * np.sin(7 * x) + rng.normal(size=n) / w**0.5})


def p_of_line(data, curve):
    return fs.anova(fs.lm("y ~ x", data, weights="w"), CURVES[curve](data))["p_value"].iloc[1]


def test_two_loess_fits_have_the_f_of_r():
    row = fs.anova(fs.loess("dist ~ speed", CARS, degree=1), fs.loess("dist ~ speed", CARS, span=0.5)).iloc[1]
    assert row["f"] == pytest.approx(reference("curve_test")["loess"]["f"], rel=1e-6)


def test_p_value_is_the_chance_under_noise_alone():
    fits = fs.loess("dist ~ speed", CARS, degree=1), fs.loess("dist ~ speed", CARS, span=0.5)
    noise = np.random.default_rng(0).normal(size=(50, 40_000))
    stiff, loose = (((noise - fit.smoother_matrix().to_numpy() @ noise) ** 2).sum(axis=0) for fit in fits)
    simulated = np.mean(stiff / loose > fits[0].rss / fits[1].rss)
    assert fs.anova(*fits)["p_value"].iloc[1] == pytest.approx(simulated, abs=0.004)


@pytest.mark.parametrize("case", reference("curve_test")["gams"], ids=lambda case: case["formulas"][-1])
def test_gams_are_compared_as_in_mgcv(case):
    data = fs.datasets.load(case["data"])
    fits = [fs.gam(f, data, weights=case["weights"], method=case["method"]) for f in case["formulas"]]
    expected = np.array(case["table"], dtype=float)
    np.testing.assert_allclose(fs.anova(*fits).iloc[:, :-1], expected[:, :-1], rtol=5e-3)
    np.testing.assert_allclose(np.log(fs.anova(*fits)["p_value"]), np.log(expected[:, -1]), rtol=5e-3)


def test_a_linear_model_is_compared_as_a_gam_without_curves():
    curve = fs.gam("dist ~ s(speed)", CARS, method="reml")
    tables = [fs.anova(model("dist ~ speed", CARS), curve) for model in (fs.lm, fs.gam)]
    np.testing.assert_allclose(*tables)
    assert tables[0]["p_value"].iloc[1] == pytest.approx(
        fs.anova(curve, fs.lm("dist ~ speed", CARS))["p_value"].iloc[1]
    )


@pytest.mark.parametrize("method", ["gcv", "reml"])
def test_a_curve_that_is_penalised_to_a_line_is_not_significant(method):
    data = sample(40).assign(y=lambda d: d["x"].rank() % 2)
    curve = fs.gam("y ~ s(x)", data, method=method)
    assert curve.edf == pytest.approx(2, abs=1e-3)
    assert fs.anova(fs.lm("y ~ x", data), curve)["p_value"].isna().all()


@pytest.mark.parametrize(
    ("first", "second", "lacking"),
    [
        ((fs.gam, "s(Wind)"), (fs.gam, "s(Temp)"), r"s\((Wind|Temp)\)"),
        ((fs.gam, "s(Wind) + Temp"), (fs.gam, "Wind + s(Temp)"), r"s\((Wind|Temp)\)"),
        ((fs.lm, "Wind * Temp"), (fs.gam, "s(Wind) + s(Temp)"), "Wind:Temp"),
        ((fs.lm, "Wind + Temp"), (fs.loess, "Wind"), "Temp"),
        ((fs.loess, "Wind"), (fs.smooth_spline, "Temp"), "a curve in (Wind|Temp)"),
    ],
)
def test_curves_that_cannot_be_nested_are_refused(first, second, lacking):
    fits = [model(f"Ozone ~ {terms}", AIR) for model, terms in (first, second)]
    for pair in (fits, fits[::-1]):
        with pytest.raises(fs.Error, match=f"not nested.* has {lacking}, .*fs.compare"):
            fs.anova(*pair)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((fs.lm, "log(Wind) + Temp"), (fs.gam, "s(Wind) + s(Temp)")),
        ((fs.gam, "s(Wind)"), (fs.gam, "s(Wind) + Temp")),
        ((fs.lm, "Wind * Temp"), (fs.loess, "Wind + Temp")),
    ],
)
def test_curves_that_can_be_nested_are_tested(first, second):
    fits = [model(f"Ozone ~ {terms}", AIR) for model, terms in (first, second)]
    assert fs.anova(*fits)["p_value"].iloc[1] < 0.05


@pytest.mark.parametrize(
    "stiff", [partial(fs.lm, "y ~ sin(12 * x)"), partial(fs.smooth_spline, "y ~ x", edf=8)]
)
def test_a_more_flexible_fit_that_is_worse_gets_no_test(stiff):
    data = sample(80).assign(z=np.arange(80) % 12)
    data["y"] += 4 * np.sin(12 * data["x"])
    fits = stiff(data), fs.gam("y ~ s(x, k=3) + factor(z)", data)
    for table in (fs.anova(*fits), fs.anova(*fits[::-1])):
        assert table["df"].iloc[1] * table["sum_sq"].iloc[1] < 0
        assert table[["f", "p_value"]].isna().all(axis=None)
        assert "fits worse" in " ".join(str(table).split())


def test_a_smoother_that_is_a_projection_gets_the_exact_f_test():
    line, parabola = fs.lm("dist ~ speed", CARS), fs.lm("dist ~ poly(speed, 2)", CARS)
    flat = fs.locpoly("dist ~ speed", CARS, degree=2, kernel="uniform", bandwidth=100)
    np.testing.assert_allclose(fs.anova(line, flat), fs.anova(line, parabola), rtol=1e-6)


@pytest.mark.parametrize("curve", CURVES)
def test_the_slope_of_the_true_line_does_not_matter(curve):
    assert p_of_line(sample(80, slope=1e3), curve) == pytest.approx(p_of_line(sample(80), curve), rel=1e-6)


@pytest.mark.parametrize("curve", CURVES)
def test_matched_moments_are_near_the_exact_tail_in_any_row_order(curve, monkeypatch):
    data = sample(300)
    exact = p_of_line(data, curve)
    monkeypatch.setattr(curve_test, "EXACT_ROWS", 0)
    matched = p_of_line(data, curve)
    assert matched == pytest.approx(exact, rel=0.15)
    assert p_of_line(data.iloc[::-1], curve) == pytest.approx(matched, rel=1e-8)


def test_either_order_gives_one_p_value_and_tuning_is_noted():
    line, curve = fs.lm("dist ~ speed", CARS), fs.knn("dist ~ speed", CARS)
    assert fs.anova(curve, line)["p_value"].iloc[1] == fs.anova(line, curve)["p_value"].iloc[1]
    assert "optimistic" in str(fs.anova(line, curve))
    assert "optimistic" not in str(fs.anova(line, curve.update(edf=5)))


def test_equally_flexible_fits_get_no_test():
    curve = fs.loess("dist ~ speed", CARS)
    assert fs.anova(curve, curve)["p_value"].isna().all()


def test_a_glm_is_not_tested_against_a_smoother():
    with pytest.raises(fs.Error, match="deviance"):
        fs.anova(fs.glm("dist ~ speed", CARS, family="poisson"), fs.loess("dist ~ speed", CARS))


def test_fits_with_different_offsets_are_refused():
    line = fs.lm("dist ~ speed + offset(speed**3)", CARS)
    with pytest.raises(fs.Error, match="different offsets"):
        fs.anova(line, fs.loess("dist ~ speed", CARS))
