"""Slopes, basis_check, concurvity and the plots of each kind of smooth."""

import json

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from support import ROOT

import formulasmooth as fs
from formulasmooth._plots.columns import Columns
from formulasmooth._plots.surfaces import TOO_FAR, far_from

R = json.loads((ROOT / "tests/reference/gam_checks.json").read_text())
DATA = pd.DataFrame(R["data"])


@pytest.fixture(scope="module", params=R["cases"], ids=lambda case: case["formula"])
def pair(request):
    return fs.gam(request.param["formula"], DATA, request.param["family"]), request.param


def test_basis_check_is_mgcvs(pair):
    fit, case = pair
    got, want = fit.basis_check(draws=1000).to_numpy(float), np.array(case["check"], dtype=float)
    assert_allclose(got[:, :3], want[:, :3], rtol=1e-5)
    assert_allclose(got[:, 3], want[:, 3], atol=0.06)  # three standard errors of the two simulations


def test_the_tests_of_smooths_are_mgcvs_beside_other_random_effects(pair):
    fit, case = pair
    assert_allclose(fit.smooth_tests(), case["tests"], rtol=1e-3, atol=2e-5)  # mgcv's tails are so accurate


def test_concurvity_is_mgcvs(pair):
    fit, case = pair
    full, pairs = fs.concurvity(fit), fs.concurvity(fit, full=False)
    if "'re'" in case["formula"]:  # s(g) spans the intercept, so rounding error adds a direction in mgcv
        alone, beside_all = pairs.loc["s(x)", "s(g)"], full.loc["s(x)"]
        assert np.allclose(beside_all, alone, 1e-7, 0) if len(full) == 3 else (beside_all > alone).all()
    else:
        assert_allclose(full, case["full"], atol=1e-6)
    for measure, matrix in case["pairs"].items():
        assert_allclose(pairs[measure], np.transpose(matrix)[~np.eye(len(full), dtype=bool)], atol=1e-6)


def test_the_slope_and_its_error_are_mgcvs(pair):
    fit, case = pair
    got = fit.predict(DATA[:4], type="link", derivative="x", interval="confidence")
    assert_allclose(got[["fit", "se"]].T, [case["slope"], case["se"]], rtol=1e-5)


@pytest.mark.parametrize(
    "terms",
    [
        "s(x, bs='cc') + x:g",
        "te(z, x, k=4, bs=c('tp', 'cr'))",
        "s(z, x, w, k=15)",
        "s(z, by=x) + s(g, x, bs='re')",
        "s(x, by=x, k=5) + I(w + 1000) + offset(z / 9)",
    ],
)
def test_the_slope_of_the_mean_is_the_limit_of_differences(terms):
    fit, new = fs.gam(f"count ~ {terms}", DATA, "poisson"), DATA[:6].assign(x=[-0.2, 0.1, 0.3, 0.5, 0.9, 1.2])
    above, below = (fit.predict(new.assign(x=new.x + step)) for step in (1e-5, -1e-5))
    assert_allclose(fit.predict(new, derivative="x"), (above - below) / 2e-5, rtol=1e-5)


def test_the_error_of_the_slope_of_the_mean_is_the_delta_methods():
    fit, new = fs.gam("count ~ s(x) + I(w + 1000)", DATA, "poisson"), DATA[:3]

    def gradient(step):
        at = new.assign(x=new.x + step)
        return fit.predict(at).to_numpy()[:, None] * np.asarray(fit.model_matrix(at))

    jacobian = (gradient(1e-5) - gradient(-1e-5)) / 2e-5
    want = np.sqrt(np.diag(jacobian @ fit.vcov().to_numpy() @ jacobian.T))
    assert_allclose(fit.predict(new, derivative=1, interval="confidence")["se"], want, rtol=1e-5)


def test_a_simultaneous_band_holds_the_whole_slope():
    fit, grid = fs.gam("y ~ s(x, k=8, fx=TRUE)", DATA), pd.DataFrame({"x": np.linspace(0.01, 0.99, 200)})
    band = fit.predict(grid, derivative=1, interval="simultaneous")
    rows = np.asarray(fit.model_matrix(grid + 1e-5)) - np.asarray(fit.model_matrix(grid - 1e-5))
    rng = np.random.default_rng(0)
    errors = rng.multivariate_normal(np.zeros(8), fit.vcov(), 5000) @ rows.T / 2e-5
    errors /= np.sqrt(rng.chisquare(fit.df_residual, (5000, 1)) / fit.df_residual)
    held = (np.abs(errors) < (band["upper"] - band["fit"]).to_numpy()).all(axis=1)
    assert held.mean() == pytest.approx(0.95, abs=0.012)


@pytest.mark.parametrize(
    ("terms", "derivative", "says"),
    [
        ("s(x) + s(z)", 1, "derivative='x'"),
        ("s(x) + g", "g", "not a numeric variable"),
        ("s(x) + I(x > 0.5)", 1, "read the same column"),
        ("s(g, bs='re')", 1, "no numeric variable"),
        ("s(x)", 2, "derivative"),
    ],
)
def test_a_slope_that_is_not_defined_is_refused(terms, derivative, says):
    with pytest.raises(fs.Error, match=says):
        fs.gam(f"y ~ {terms}", DATA).predict(derivative=derivative)


def test_concurvity_needs_smooths():
    with pytest.raises(fs.Error, match="fs.vif"):
        fs.concurvity(fs.lm("y ~ x + z", DATA))


@pytest.mark.parametrize(
    ("terms", "kinds"),
    [
        ("s(x, z)", ["surface"]),
        ("s(x) + s(w) + ti(x, w)", ["curve", "curve", "surface"]),
        ("g + te(x, w, k=3, by=g)", ["curve", "surface", "surface", "surface"]),
        ("s(x, bs='cc') + s(g, bs='re')", ["curve", "curve"]),
    ],
)
def test_each_kind_of_smooth_has_its_panel(terms, kinds):
    axes = np.ravel(fs.gam(f"y ~ {terms}", DATA).plot("terms"))
    assert [
        ({"curve", "surface"} & {each.get_gid() for each in ax.get_children()}).pop() for ax in axes
    ] == kinds
    pyplot.close("all")


def test_a_surface_is_blank_only_far_from_the_rows():
    steps = np.linspace(0, 1, 100)
    columns = (
        Columns(fs.lm("y ~ u", {"y": [0, 1, 3], "u": [1.0, 7.0, 1.0]})._state),
        Columns(fs.lm("y ~ v", {"y": [0, 1, 3], "v": [0.5, 0.9, 0.5]})._state),
    )
    far = far_from((10 * steps, steps), [columns[0]["u"], columns[1]["v"]], np.arange(3))
    u, v = np.meshgrid(steps, steps)
    distance = np.minimum(np.hypot(u - 0.1, v - 0.5), np.hypot(u - 0.7, v - 0.9))
    assert far[distance > TOO_FAR + 0.01].all() and not far[distance < TOO_FAR - 0.01].any()


def test_a_separated_level_has_no_finite_term():
    rng = np.random.default_rng(0)
    d = pd.DataFrame({"x": rng.uniform(size=300), "g": np.repeat(list("abc"), 100)})
    d["y"] = (rng.random(300) < 0.4) & (d["g"] != "b")
    with pytest.warns(fs.FitWarning, match="separation"):
        fit = fs.gam("y ~ s(x) + g", d, "binomial")
    assert fit.predict(type="terms")["g"].isna().equals(d["g"] == "b")


@pytest.mark.parametrize("penalty", ["1e-3", "1", "1e12"])
def test_random_effects_that_an_ordinary_term_spans_have_no_test(penalty):
    term = f"s(g, bs='re', sp={penalty})"
    spanned, alone = (fs.gam(f"y ~ s(x) + {g}{term}", DATA).smooth_tests().iloc[1] for g in ("g + ", ""))
    assert spanned["ref_df"] == 0 and spanned[["f", "p_value"]].isna().all()
    assert alone["ref_df"] == 2 and alone["p_value"] > 0.01
    assert "NaN" in str(fs.gam(f"y ~ s(x) + g + {term}", DATA).summary())
