"""``fs.gam`` against mgcv, and against its definition."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import quad
from scipy.special import chdtrc, fdtrc
from support import reference

import formulasmooth as fs
from formulasmooth._models.gam.inference import tail

R = reference("gam")
DATA, NEW = pd.DataFrame(R["data"]), pd.DataFrame(R["new"])
DATA["o"] = pd.Categorical(DATA["g"], ordered=True)
FORMULA = "y ~ g + s(x) + s(z, k=5)"


def close(got, want, tolerance=2e-3):
    """Equal to within where the two searches stop."""
    assert_allclose(np.asarray(got, float), want, rtol=tolerance, atol=tolerance * np.abs(want).max())


@pytest.mark.parametrize("case", R["cases"], ids=lambda case: f"{case['formula']} {case['method']}")
def test_fits_are_those_of_mgcv(case):
    cubic = re.sub(r"\bs\(([^)]*)\)", r"s(\1, bs='cr')", case["formula"])
    fit = fs.gam(cubic, DATA, weights=case["weights"], method=case["method"])
    for name in ("edf", "sigma", "adj_r_squared"):
        close(getattr(fit, name), case[name])
    close(fit.hatvalues.head(6), case["hat"])
    predicted = fit.predict(NEW, interval="confidence")
    close(predicted["fit"], case["fit"])
    close(predicted["se"], case["se"], 5e-3)
    if "coef" not in case:
        return
    assert list(fit.coef.index) == case["names"]
    close(fit.coef, case["coef"])
    close(fit.tidy()["std_error"], case["std_error"], 5e-3)
    tests, terms = fit.smooth_tests(), fit.predict(NEW, type="terms", interval="confidence")
    assert list(tests.index) == list(fit.term_edf.index) == case["smooths"]
    assert_allclose(tests, case["table"], rtol=5e-3, atol=1e-4)
    assert list(terms["fit"].columns) == case["term_names"]
    close(terms["fit"], case["terms"])
    close(terms["se"], case["term_se"], 5e-3)
    printed = str(fit.summary()).partition("GCV = " if case["method"] == "gcv" else "-REML = ")[2]
    assert float(printed.split()[0]) == pytest.approx(case["score"], rel=1e-4)


def test_a_true_line_has_one_degree_of_freedom():
    assert fs.gam("line ~ s(x)", DATA, method="reml").term_edf["s(x)"] == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize("method", ["gcv", "reml"])
@pytest.mark.parametrize("slope", [0, 3])
def test_an_exact_line_is_fitted_as_a_line(method, slope):
    fit = fs.gam("y ~ s(x)", DATA.assign(y=slope * DATA.x), method=method)
    assert fit.edf == pytest.approx(2, abs=1e-3)
    assert "s(x)" in str(fit.summary())


def test_the_tail_chance_keeps_its_digits_when_tiny():
    def given(angle):
        return fdtrc(2, 100, 150 / 2 / (0.8 + 0.4 * np.cos(angle)))

    assert tail(150, np.array([1.2, 0.4]), 100) == pytest.approx(
        quad(given, 0, np.pi, epsabs=0)[0] / np.pi, rel=1e-6, abs=0
    )


@pytest.mark.parametrize("count", [1, 5, 400])
@pytest.mark.parametrize("ratio", [1e-6, 0.5, 1, 3])
def test_the_tail_chance_of_equal_weights_is_that_of_f_or_chi_square(count, ratio):
    for df, want in [
        (1, fdtrc(count, 1, ratio)),
        (90, fdtrc(count, 90, ratio)),
        (np.inf, chdtrc(count, count * ratio)),
    ]:
        assert tail(2 * count * ratio, np.full(count, 2.0), df) == pytest.approx(want, rel=1e-6, abs=0)


def test_it_is_a_linear_smoother():
    fit = fs.gam(FORMULA, DATA, weights="w")
    s, e, h = fit.smoother_matrix().to_numpy(), fit.residuals.to_numpy(), fit.hatvalues.to_numpy()
    assert_allclose(s @ DATA["y"], fit.fitted)
    assert_allclose(s.diagonal(), h)
    assert fit.edf == pytest.approx(3 + fit.term_edf.sum())
    assert_allclose(fit.predict(interval="confidence", robust=True)["se"] ** 2, s**2 @ (e / (1 - h)) ** 2)
    assert_allclose(fit.predict(interval="confidence"), fit.predict(DATA, interval="confidence"))


def test_terms_add_up_to_the_fit_and_partial_residuals_add_the_residuals():
    fit = fs.gam("y ~ z + g + s(x, by=g)", DATA.assign(z=DATA.z + 1e4))
    terms, partial = fit.predict(type="terms"), fit.partial_residuals()
    assert_allclose(terms.sum(axis=1) + fit.coef["(Intercept)"], fit.fitted, atol=1e-9)
    assert_allclose(partial["z"], terms["z"] + fit.residuals)
    assert_allclose(partial["s(x):gb"], (terms["s(x):gb"] + fit.residuals).where(DATA.g == "b"))


def test_a_missing_new_row_keeps_its_place_among_the_terms():
    terms = fs.gam(FORMULA, DATA).predict(NEW.assign(x=[0.1, np.nan, 0.3, 0.4]), type="terms")
    assert terms.isna().all(axis=1).tolist() == [False, True, False, False]


@pytest.mark.parametrize("method", ["gcv", "reml"])
def test_units_origins_and_row_order_do_not_matter(method):
    moved = DATA.assign(x=DATA.x * 1000 + 1.7e9, z=DATA.z * 1e-9, y=DATA.y * 1e-6 + 1, w=DATA.w * 1e5)
    fit, want = (fs.gam(FORMULA, data, weights="w", method=method) for data in (moved[::-1], DATA))
    assert_allclose((fit.fitted.sort_index() - 1) * 1e6, want.fitted, atol=1e-5)


def test_without_smooths_it_is_least_squares():
    formula = "y ~ x + I(2 * x) + g"
    assert_allclose(fs.gam(formula, DATA).tidy(), fs.lm(formula, DATA).tidy())


def test_a_fit_pickles_and_updates():
    fit = pickle.loads(pickle.dumps(fs.gam("y ~ g + s(x)", DATA, method="reml")))
    assert_allclose(fit.predict(DATA), fit.fitted)
    assert_allclose(
        fit.update(". ~ . + s(z, k=5)", data=DATA).fitted, fs.gam(FORMULA, DATA, method="reml").fitted
    )


def test_the_summary_says_when_k_is_too_small():
    stiff, roomy = (
        str(fs.gam(f"accel ~ s(times, k={k})", fs.datasets.load("mcycle")).summary()) for k in (6, 25)
    )
    assert "close to the limit set by k for s(times)" in stiff and "close to the limit" not in roomy


@pytest.mark.parametrize(
    ("formula", "rows", "says"),
    [
        ("y ~ s(g)", 150, "by=g"),
        ("y ~ s(w)", 150, r"only 4 distinct values. Write s\(w, k=4\)"),
        ("y ~ s(x) + s(z)", 15, "19 coefficients, and only 15 rows"),
        ("y ~ s(x, k=2)", 150, "k"),
        ("y ~ s(poly(x, 2))", 150, "poly"),
        ("y ~ s(x) + s(x, k=5)", 150, "two smooths"),
    ],
)
def test_refusals_say_what_to_do(formula, rows, says):
    with pytest.raises(fs.Error, match=says):
        fs.gam(formula, DATA.head(rows))


def test_a_smooth_in_another_model_points_to_gam():
    with pytest.raises(fs.Error, match="fs.gam"):
        fs.ridge("y ~ s(x)", DATA)


@pytest.mark.parametrize(
    "make",
    [lambda d: fs.gam("y ~ s(x) + z + twin", d), lambda d: fs.ridge("y ~ z + twin", d, penalty=0)],
    ids=["gam", "ridge"],
)
def test_a_new_row_that_breaks_an_aliasing_relation_gets_a_warning(make):
    data = DATA.assign(twin=2 * DATA["z"])
    fit = make(data)
    assert_allclose(fit.predict(data), fit.fitted)
    with pytest.warns(fs.FitWarning, match="do not determine a prediction for rows 1:"):
        fit.predict({"x": [0.5, 0.5], "z": [1, 1], "twin": [2, 3]})
