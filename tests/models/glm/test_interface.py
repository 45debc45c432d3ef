import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import formulasmooth as fs
from formulasmooth._families.family import Family

MTCARS = fs.datasets.load("mtcars")


@pytest.fixture(scope="module")
def fit():
    return fs.glm("am ~ wt", MTCARS)


@pytest.mark.parametrize(
    ("values", "success"),
    [
        (MTCARS["am"] == 1, True),
        (MTCARS["am"].map({0: "auto", 1: "manual"}), "manual"),
        (pd.Categorical(MTCARS["am"].map({0: "z", 1: "a"}), ["z", "a"]), "a"),
        (MTCARS["am"], 1),
    ],
)
def test_the_second_level_is_success_and_the_summary_says_so(fit, values, success):
    other = fs.glm("y ~ wt", MTCARS.assign(y=values))
    assert_allclose(other.coef, fit.coef)
    assert other.success == success and f"Success: y = {success}" in str(other.summary())


def test_odds_ratios_and_their_limits(fit):
    table = fit.tidy(exponentiate=True)
    assert_frame_equal(table, fit.tidy().assign(estimate=np.exp(fit.coef)))
    assert_frame_equal(fit.confint(exponentiate=True), np.exp(fit.confint()))


def test_profile_limits_raise_the_deviance_by_the_chi_squared_quantile(fit):
    for limit in fit.confint(0.99).loc["wt"]:
        held = fs.glm("am ~ offset(b * wt)", MTCARS, env={"b": limit})
        assert held.deviance - fit.deviance == pytest.approx(6.634897, rel=1e-5)


def test_wald_limits_use_the_chosen_covariance(fit):
    for limits, cov in ((fit.confint(method="wald"), None), (fit.confint(cov="HC1"), "HC1")):
        assert_allclose(limits["upper"], fit.coef + 1.959964 * fit.tidy(cov=cov)["std_error"], rtol=1e-6)


def test_intervals_are_made_on_the_link_scale(fit):
    new = pd.DataFrame({"wt": [1, np.nan, 6]})
    link, mean = (fit.predict(new, type=scale, interval="confidence") for scale in ("link", "response"))
    assert_allclose(link["lower"], link["fit"] - 1.959964 * link["se"], rtol=1e-6)
    assert_allclose(mean.drop(columns="se"), 1 / (1 + np.exp(-link.drop(columns="se"))))


def test_an_interval_through_the_inverse_link_is_ordered_and_may_be_unbounded():
    table = fs.glm("mpg ~ wt", MTCARS[:6], family="gamma").predict({"wt": [3, -0.5]}, interval="confidence")
    assert ((table["lower"] < table["fit"]) & (table["fit"] < table["upper"])).all()
    assert np.isinf(table["upper"]).tolist() == [False, True]


def test_the_gaussian_family_is_lm():
    ours, same = (
        fs.glm("mpg ~ wt", MTCARS, family="gaussian", weights="cyl"),
        fs.lm("mpg ~ wt", MTCARS, weights="cyl"),
    )
    shared = list(same.glance().columns.intersection(ours.glance().columns))
    assert_allclose(ours.glance()[shared], same.glance()[shared])
    assert_frame_equal(ours.influence(), same.influence())
    assert_frame_equal(ours.predict(interval="prediction"), same.predict(interval="prediction"))


def test_leave_one_out_residuals_are_near_those_of_refits():
    fit = fs.glm("carb ~ wt", MTCARS, family="poisson")
    refits = pd.concat(fit.update(data=MTCARS.drop(car)).predict(MTCARS.loc[[car]]) for car in MTCARS.index)
    assert_allclose(fit.loo_residuals, MTCARS["carb"] - refits, atol=0.03)


def test_the_smoother_matrix_maps_the_working_response_to_the_linear_predictor(fit):
    eta, mu = fit.predict(type="link"), fit.fitted
    assert_allclose(fit.smoother_matrix() @ (eta + (MTCARS["am"] - mu) / (mu * (1 - mu))), eta, atol=1e-7)
    assert_allclose(np.diag(fit.smoother_matrix()), fit.hatvalues)


def test_a_row_of_no_trials_is_dropped():
    data = pd.DataFrame({"s": [1, 0, 4, 6, 2], "f": [5, 0, 3, 1, 2], "x": [1, 2, 3, 4, np.nan]})
    fit = fs.glm("cbind(s, f) ~ x", data)
    assert_allclose(fit.tidy(), fit.update(data=data.drop(1)).tidy())
    assert fit.augment()["fitted"].isna().tolist() == [False, True, False, False, True]
    assert "1 observation deleted due to zero weight" in str(fit.summary())


def test_a_pickle_is_a_whole_fit(fit):
    restored = pickle.loads(pickle.dumps(fit))
    assert str(restored.summary()) == str(fit.summary())
    assert_frame_equal(restored.confint(), fit.confint())


@pytest.mark.parametrize(("formula", "family"), [("I(mpg / 40) ~ wt", "binomial"), ("mpg ~ wt", "poisson")])
def test_counts_that_are_not_whole_get_a_warning(formula, family):
    with pytest.warns(fs.FitWarning, match="not whole"):
        fs.glm(formula, MTCARS, family=family)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("gear ~ wt", {}, "row Mazda RX4 holds 4.*between 0 and 1"),
        ("factor(gear) ~ wt", {}, "needs two levels"),
        ("I(0 * am) ~ wt", {}, "only one class"),
        ("I(wt > 0) ~ wt", {}, "only one class"),
        ("cbind(am, -vs) ~ wt", {}, "negative"),
        ("I(carb - 2) ~ wt", {"family": "poisson"}, "holds -1.*never negative"),
        ("I(0 * am) ~ wt", {"family": "poisson"}, "0 in every row"),
        ("am ~ wt", {"family": "gamma"}, "holds 0.*positive"),
        ("factor(am) ~ wt", {"family": "gaussian"}, "one column of numbers"),
        ("am ~ wt", {"family": "poison"}, "family='poison' is not known"),
        ("am ~ wt", {"link": "sqrt"}, "link='sqrt' does not go with"),
    ],
)
def test_refusals_name_the_cause(formula, options, message):
    with pytest.raises(fs.Error, match=message):
        fs.glm(formula, MTCARS, **options)


def test_what_has_no_meaning_is_refused(fit):
    with pytest.raises(fs.Error, match="prediction interval needs normal errors"):
        fit.predict(interval="prediction")
    with pytest.raises(fs.Error, match="robust"):
        fit.confint(method="profile", cov="HC0")


@pytest.mark.parametrize(
    ("formula", "family"),
    [("am ~ wt", "binomial"), ("cbind(carb, gear) ~ wt", "binomial"), ("carb ~ wt", "poisson")],
)
def test_leave_one_out_takes_one_observation_from_a_count(formula, family):
    cells = MTCARS.assign(n=1 + np.arange(32) % 5)
    counted = fs.glm(formula, cells, family=family, weights="n")
    listed = fs.glm(formula, cells.loc[cells.index.repeat(cells["n"])], family=family)
    assert counted.loocv == pytest.approx(listed.loocv)
    assert_allclose(counted.loo_residuals, listed.loo_residuals.groupby(level=0, sort=False).first())


def test_a_saturated_table_of_counts_has_a_leave_one_out_error():
    cells = pd.DataFrame({"g": ["a", "b"], "y": [2, 5], "n": [3, 4]})
    assert fs.glm("y ~ g", cells, family="poisson", weights="n").loocv == pytest.approx(0, abs=1e-12)


def test_trials_and_precision_weights_are_left_out_whole():
    d = MTCARS.assign(n=MTCARS["carb"] + MTCARS["gear"])
    proportions = fs.glm("I(carb / n) ~ wt", d, weights="n")
    assert proportions.loocv == pytest.approx(fs.glm("cbind(carb, gear) ~ wt", d).loocv)
    gaussian = fs.glm("hp ~ wt", d, family="gaussian", weights="n")
    assert gaussian.loocv == pytest.approx(fs.lm("hp ~ wt", d, weights="n").loocv)


def test_a_profile_that_crawls_along_the_boundary_is_given_up(monkeypatch):
    rng = np.random.default_rng(100)
    x, z = rng.uniform(size=8), rng.normal(size=8)
    fit = fs.glm("y ~ x + z", {"x": x, "z": z, "y": rng.binomial(1, 0.3 + 0.4 * x)}, link="identity")
    passes, working = [], Family.working
    monkeypatch.setattr(Family, "working", lambda *given: passes.append(1) or working(*given))
    with pytest.warns(fs.FitWarning, match="a limit is NaN"):
        limits = fit.confint()
    assert len(passes) < 4000
    reach = limits.sub(fit.coef, axis=0).abs()
    np.testing.assert_allclose(reach, [[np.nan, 0.6093], [0.9744, np.nan], [0.2798, 0.2514]], atol=1e-4)


def test_what_counts_as_a_success_needs_no_rows_if_the_design_knows_it(tmp_path):
    cars = fs.datasets.load("mtcars")
    for formula, family, success in [("factor(am) ~ wt", "binomial", 1), ("carb ~ wt", "poisson", None)]:
        fs.glm(formula, cars, family).save(tmp_path / "fit", rows=False)
        assert fs.load(tmp_path / "fit").success == success
