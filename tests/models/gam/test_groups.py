"""Random terms and absorbed factors beside smooths. mgcv, ``lmer`` and dense columns are the references."""

import io
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import reference

import formulasmooth as fs
from formulasmooth._models.gam import model

R = reference("gam_groups")
DATA = pd.DataFrame(R["data"]).assign(site=lambda d: "s" + d["g"].astype(str).str.zfill(2))
NEW = DATA.iloc[:8]


def named(case):
    return f"{case['formula']}, {case['family']}, {case['method']}{', select' if case['select'] else ''}"


@pytest.mark.parametrize("case", R["cases"], ids=named)
def test_fits_are_those_of_mgcv(case):
    options = {name: case[name] for name in ("family", "method", "select")}
    fit = fs.gam(case["formula"], DATA, link="log" if case["family"] == "gamma" else None, **options)
    link = fit.predict(NEW, type="link", interval="confidence")
    assert_allclose(link["fit"], case["link"], atol=2e-3)
    assert_allclose(link["se"], case["se"], rtol=5e-3)
    assert_allclose(fit.tidy().loc["z", ["estimate", "std_error"]], case["z"], rtol=5e-3)
    edf, rank, statistic, _ = fit.smooth_tests().iloc[0]
    statistic /= rank if case["family"] == "tweedie" else 1  # mgcv gives F, and not chi-square
    assert_allclose([edf, rank, statistic], case["test"], rtol=1e-2)
    assert fit.edf == pytest.approx(case["edf"], abs=0.02)
    assert fit.hatvalues.sum() == pytest.approx(fit.edf)
    assert fit.criterion == pytest.approx(case["score"], rel=1e-5)
    assert_allclose(fit.aic, np.nan if case["aic"] == "NA" else case["aic"], atol=0.2)


def test_correlated_effects_are_those_of_gamm():
    fit = fs.gam("y ~ z + s(x) + (z | g)", DATA)
    assert_allclose(fit.fitted[:8], R["correlated"]["fitted"], atol=1e-3)
    assert_allclose(fit.variance_components()["sdcor"], R["correlated"]["sdcor"], atol=2e-3)


@pytest.mark.parametrize("terms", ["(z | g) + (1 | h)", "(1 | h / g)"])
def test_without_a_smooth_the_fit_is_lmers(terms):
    ours, theirs = (each(f"y ~ z + x + {terms}", DATA, weights="w") for each in (fs.gam, fs.lmer))
    new = NEW.assign(g=[99, *NEW["g"][1:]])
    for part in (
        lambda fit: fit.tidy()[["estimate", "std_error"]],
        lambda fit: fit.variance_components()["sdcor"],
        lambda fit: np.concatenate([own.to_numpy().ravel() for own in fit.random_effects(se=True).values()]),
        lambda fit: fit.hatvalues,
        lambda fit: fit.smoother_matrix(NEW),
        lambda fit: fit.predict(new, new_levels=True, interval="confidence")[["fit", "se"]],
        lambda fit: fit.predict(NEW[["z", "x"]], random=False, interval="confidence")[["fit", "se"]],
        lambda fit: fit.vcov(cluster="h", cov="HC0"),
        lambda fit: fit.simulate(2, seed=1),
    ):
        assert_allclose(part(ours), part(theirs), rtol=1e-3, atol=1e-4)


ANSWERS = {
    "tidy": lambda fit: fit.tidy().iloc[:2, :3],
    "tests": lambda fit: fit.smooth_tests().iloc[:, :3],
    "log p": lambda fit: np.log(fit.smooth_tests()["p_value"].clip(1e-16)),
    "totals": lambda fit: [fit.edf, fit.deviance, fit.dispersion, fit.criterion, fit.adj_r_squared],
    "aic": lambda fit: fit.aic,
    "penalties": lambda fit: fit.penalties,
    "hat values": lambda fit: fit.hatvalues,
    "vcov": lambda fit: fit.vcov(),
    "clustered": lambda fit: fit.tidy(cluster="g")["std_error"],
    "limits": lambda fit: fit.predict(NEW, interval="confidence"),
    "robust limits": lambda fit: fit.predict(NEW, interval="confidence", robust=True),
    "population": lambda fit: fit.predict(NEW, interval="confidence", random=False),
    "terms": lambda fit: fit.predict(NEW, type="terms", interval="confidence"),
    "slope": lambda fit: fit.predict(NEW, derivative="z", interval="confidence"),
    "average slopes": lambda fit: fs.slopes(fit, ["x", "z"])[["estimate", "std_error"]],
    "components": lambda fit: fit.variance_components()["sdcor"],
    "effects": lambda fit: fit.random_effects(se=True)["site"],
}


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ z + s(x) + s(site, bs='re')", {"weights": "w"}),
        ("y ~ z + s(site, bs='re') + s(x, edf=4) + s(site, z, bs='re')", {"method": "reml"}),
        ("y ~ z + s(x) + s(site, bs='re', sp=2)", {"method": "ml", "select": True}),
        ("count ~ z + s(x) + s(site, bs='re') + offset(log(w))", {"family": "negative_binomial"}),
        ("yes ~ z + s(x) + s(site, bs='re')", {"family": "binomial", "link": "probit"}),
    ],
)
def test_an_eliminated_smooth_answers_as_its_columns_do(formula, options, monkeypatch):
    dense = fs.gam(formula, DATA, **options)
    monkeypatch.setattr(model, "MANY_LEVELS", 0)
    monkeypatch.setattr(model, "_fit", None)
    eliminated = fs.gam(formula, DATA, **options)
    assert eliminated.coef.index.equals(dense.coef.index)
    for name, answer in ANSWERS.items():
        assert_allclose(answer(eliminated), answer(dense), rtol=2e-3, atol=1e-4, err_msg=name)


@pytest.mark.parametrize("response", ["y", "count"])
def test_random_terms_predict_as_random_smooths_do(response):
    family = "gaussian" if response == "y" else "poisson"
    bars = fs.gam(f"{response} ~ z + s(x) + (z || site)", DATA, family)
    dense = bars.update(f"{response} ~ z + s(x) + s(site, bs='re') + s(site, z, bs='re')", method="reml")
    new = NEW.assign(site=["other", *NEW["site"][1:]])
    for how in {"new_levels": True}, {"random": False}:
        for what in {}, {"derivative": "z"}, {"derivative": "x"}:
            ours, theirs = (fit.predict(new, interval="confidence", **how, **what) for fit in (bars, dense))
            assert_allclose(ours, theirs, rtol=2e-3, atol=1e-4)
        interval = "prediction" if response == "y" else "confidence"
        assert_allclose(*(fit.predict(new, interval=interval, **how) for fit in (bars, dense)), rtol=2e-3)
    for random, most in (False, 1.03), (True, 1.1):  # a term's band holds beyond each group's own range
        ours, theirs = (
            fit.predict(NEW, interval="simultaneous", type="link", random=random) for fit in (bars, dense)
        )
        assert ((ours["upper"] - ours["fit"]) / (theirs["upper"] - theirs["fit"])).between(0.97, most).all()
    with pytest.raises(fs.Error, match="new_levels=True"):
        bars.predict(new)


@pytest.mark.parametrize(
    ("function", "formula", "options"),
    [
        (fs.gam, "y ~ z + s(x)", {"weights": "w"}),
        (fs.gam, "count ~ z + s(x, edf=4)", {"family": "negative_binomial"}),
        (fs.gam, "y ~ z + s(x)", {"dispersion": "~ z"}),
        (fs.glm, "share ~ z + x", {"family": "beta"}),
        (fs.glm, "I(count * (w > 1)) ~ z + x", {"family": "poisson", "zero": "~ z"}),
    ],
)
def test_absorbed_factors_answer_as_their_dummies_do(function, formula, options):
    data = DATA[DATA["g"] > 9].astype({"h": "category"})
    absorbed = function(f"{formula} | site + h", data, **options)
    dummies = function(f"{formula} + site + h", data, **options)
    new = data.iloc[:8]
    for answer in (
        lambda fit: fit.tidy().loc["z", ["estimate", "std_error"]],
        lambda fit: fit.tidy(cov="HC0").loc["z", "std_error"],
        lambda fit: [fit.edf, fit.deviance, fit.null_deviance, fit.aic],
        lambda fit: fit.hatvalues,
        lambda fit: fit.predict(new, interval="confidence"),
        lambda fit: fs.slopes(fit, "z")[["estimate", "std_error"]],
        lambda fit: fs.means(fit, "h")[["estimate", "std_error"]],
    ):
        assert_allclose(answer(absorbed), answer(dummies), rtol=2e-3, atol=1e-4)
    if function is fs.glm:
        assert_allclose(absorbed.dfbetas()["z"], dummies.dfbetas()["z"], atol=1e-4)
    effects = absorbed.absorbed()["h"]
    assert_allclose(effects[1:], dummies.coef.filter(regex=r"^h\d"), atol=1e-3)
    with pytest.raises(fs.Error, match="new level"):
        absorbed.predict(new.assign(h=99))


def test_absorbing_a_factor_leaves_the_test_of_a_random_smooth():
    absorbed, dummies = (
        fs.gam(f"y ~ s(x) + s(site, bs='re') {h}", DATA, method="reml") for h in ("| h", "+ factor(h)")
    )
    assert_allclose(absorbed.smooth_tests().iloc[:, :3], dummies.smooth_tests().iloc[:, :3], rtol=1e-3)


@pytest.mark.parametrize("terms", ["s(x, edf=4) + (z | g)", "s(x) + s(site, bs='re') | h"])
def test_a_saved_fit_answers_as_the_live_one(terms):
    fit = fs.gam(f"count ~ z + {terms}", DATA, "negative_binomial")
    fit.save(file := io.BytesIO())
    for again in fs.load(io.BytesIO(file.getvalue())), pickle.loads(pickle.dumps(fit)):
        assert str(again.summary()) == str(fit.summary())
        assert_allclose(again.hatvalues, fit.hatvalues)
        assert_allclose(again.predict(NEW, interval="confidence"), fit.predict(NEW, interval="confidence"))


def test_groups_that_do_not_differ_leave_the_fit_without_them():
    plain = fs.gam("y ~ s(x) + site", DATA, method="reml")
    data = DATA.assign(y=plain.residuals + np.sin(6 * DATA["x"]))
    fit = fs.gam("y ~ s(x) + (1 | g)", data)
    assert fit.is_singular
    assert "The fit is singular" in str(fit.summary())
    assert_allclose(fit.fitted, fs.gam("y ~ s(x)", data, method="reml").fitted, atol=1e-4)
    band = fit.predict(NEW, interval="simultaneous")
    assert ((band["upper"] - band["fit"]) / band["se"]).between(2.5, 3.3).all()


def test_the_populations_band_has_the_critical_value_of_the_posterior():
    fit = fs.gam("y ~ s(x) + s(site, bs='re')", DATA, method="reml")
    spread = fit.model_matrix().to_numpy()[:, :10] @ np.linalg.cholesky(fit.vcov().iloc[:10, :10])
    errors = spread @ np.random.default_rng(0).normal(size=(10, 10_000))
    largest = np.abs(errors / np.linalg.norm(spread, axis=1)[:, None]).max(axis=0)
    band = fit.predict(NEW, interval="simultaneous", random=False)
    assert_allclose((band["upper"] - band["fit"]) / band["se"], np.quantile(largest, 0.95), rtol=0.03)


def test_an_outlier_leaves_the_fit_that_dense_columns_give():
    data = DATA.assign(y=[1e6, *DATA["y"][1:]])
    dense = fs.gam("y ~ s(x) + s(site, bs='re')", data, method="reml")
    assert_allclose(fs.gam("y ~ s(x) + (1 | g)", data).fitted, dense.fitted, atol=1e-3 * dense.sigma)


def test_an_edf_is_met_beside_a_variance_of_zero():
    fit = fs.gam("y ~ s(x, edf=4) + (1 | g) + (1 | w)", DATA)
    assert fit.is_singular
    assert fit.term_edf["s(x)"] == pytest.approx(4, abs=1e-4)


@pytest.mark.parametrize(
    ("formula", "reason"),
    [
        ("I(yes | z > 1) ~ s(x) + I(z > 1) + (1 | g)", r"no finite estimate for I\(z > 1\)TRUE"),
        ("I(yes | z > 1) ~ s(x) + I(z > 1) | h", "separate the response"),
        ("yes ~ s(x) + s(sqrt(h), k=4) | h", r"h explains s\(sqrt\(h\)\)"),
        ("yes ~ s(x) + (1 | h) | h", "already have a coefficient for each level of h"),
    ],
)
def test_a_term_without_an_estimate_is_named(formula, reason):
    with pytest.raises(fs.Error, match=reason):
        fs.gam(formula, DATA, "binomial")


def test_a_term_is_drawn_as_it_is_beside_dense_columns():
    fits = (
        fs.gam(f"y ~ I(z + 3) + s(x) + {g}", DATA, method="reml") for g in ("(1 | g)", "s(site, bs='re')")
    )
    ours, theirs = (np.ravel(fit.plot("terms", x="z"))[0].lines[-1].get_ydata() for fit in fits)
    assert_allclose(ours, theirs, atol=1e-4)
    assert np.ravel(fs.gam("y ~ s(x) | g", DATA).plot())[0].get_ylabel().startswith("s(x), edf")


def test_each_groups_curve_is_its_prediction():
    fit = fs.gam("count ~ s(x) + (1 | h)", DATA, "poisson")
    x, y = fit.plot("groups").lines[0].get_data()
    assert_allclose(y, fit.predict({"x": x, "h": np.ones(len(x), int)}))


@pytest.mark.parametrize("function", [fs.lmer, fs.glmer])
@pytest.mark.parametrize("terms", ["s(x) + (1 | g)", "x + (1 | g) | h"])
def test_mixed_models_point_to_gam(function, terms):
    with pytest.raises(fs.Error, match=r"fs\.gam"):
        function(f"yes ~ {terms}", DATA)


@pytest.mark.parametrize(
    "terms", ["+ (1 | g)", "+ s(factor(g), bs='re') + (1 | h)", "+ s(factor(g), bs='re') | h", "| g"]
)
def test_memory_is_linear_in_the_groups(terms):
    rng, groups = np.random.default_rng(0), 5000
    data = pd.DataFrame({"x": rng.random(3 * groups), "g": np.arange(3 * groups) % groups})
    data["h"] = rng.integers(5, size=len(data))
    data["y"] = np.sin(6 * data["x"]) + rng.normal(size=groups)[data["g"]] + rng.normal(size=len(data))
    tracemalloc.start()
    fit = fs.gam(f"y ~ s(x, bs='cr') {terms}", data, method="reml")
    assert len(fit.tidy()) == len(fit.coef)
    assert "s(x)" in str(fit.summary())
    fit.save(file := io.BytesIO(), rows=False)
    assert fs.load(io.BytesIO(file.getvalue())).predict(data[:5], interval="confidence")["se"].gt(0).all()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * groups**2 / 4
