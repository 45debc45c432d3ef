"""Quantile residuals, draws, the note on zeros, and the leverage and deviance of joint fits."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from support import reference

import formulasmooth as fs
from formulasmooth._families.joint import joint
from formulasmooth._families.names import family_named

MGCV = reference("joint_deviance")


@pytest.fixture(scope="module")
def d():
    rng, n = np.random.default_rng(0), 1500
    d = pd.DataFrame({"x": rng.random(n), "z": rng.normal(size=n), "w": rng.integers(1, 6, n)})
    mu, p, kept = np.exp(d.x), special.expit(d.x - 1), rng.random(n) > special.expit(d.z - 1)
    d["count"], d["spread"] = rng.poisson(mu), rng.negative_binomial(2, 2 / (2 + 3 * mu))
    d["rate"], d["hits"], d["event"] = rng.poisson(d.w * mu) / d.w, rng.binomial(d.w, p), rng.binomial(1, p)
    d["time"], d["wait"] = rng.gamma(2 * d.w, mu / (2 * d.w)), rng.wald(mu, 3 * d.w)
    d["amount"] = rng.gamma(rng.poisson(mu**0.5), mu**0.5)
    d["share"], d["level"] = rng.beta(8 * p, 8 * (1 - p)) * kept, d.x + rng.standard_t(4, n)
    return d.assign(inflated=d.spread * kept, g=np.arange(n) // 3)


@pytest.mark.parametrize(
    "response, family, options",
    [
        ("count", "poisson", {}),
        ("count", "poisson", {"weights": "w"}),
        ("rate", "negative_binomial", {"weights": "w", "theta": 1e4}),
        ("spread", "negative_binomial", {}),
        ("event", "binomial", {"weights": "w"}),
        ("cbind(hits, w - hits)", "binomial", {}),
        ("time", "gamma", {"weights": "w", "link": "log"}),
        ("wait", "inverse_gaussian", {"weights": "w", "link": "log"}),
        ("amount", "tweedie", {"power": 1.5}),
        ("amount", "tweedie", {}),
        ("level", "student_t", {}),
        ("share", "beta", {"hurdle": "~ z"}),
        ("inflated", "negative_binomial", {"zero": "~ z", "weights": "w"}),
    ],
)
@pytest.mark.filterwarnings("ignore:The response rate holds")
def test_quantile_residuals_are_standard_normal_if_the_model_holds(d, response, family, options):
    fit = fs.glm(f"{response} ~ x", d, family, **options)
    assert stats.kstest(fit.quantile_residuals, "norm").pvalue > 0.01
    assert fit.quantile_residuals.std() == pytest.approx(1, abs=0.06)
    assert fit.quantile_residuals.equals(fit.update().quantile_residuals)


def test_a_quantile_residual_lies_in_its_jump_however_far_out(d):
    far = d.assign(count=np.r_[40, 5000, d["count"][2:]], w=np.r_[1e-9, 1e-9, np.ones(len(d) - 2)])
    fit = fs.glm("count ~ x", far, "poisson", weights="w")
    z, tail = fit.quantile_residuals, stats.poisson(fit.fitted).sf
    inside = (stats.norm.isf(tail(far["count"] - 1)) < z) & (z < stats.norm.isf(tail(far["count"])))
    assert inside.drop(1).all() and z[0] > 10
    assert z[1] == pytest.approx(-special.ndtri_exp(stats.poisson.logpmf(5000, fit.fitted[1])), rel=1e-3)


@pytest.mark.parametrize("power, phi", [(1.02, 0.3), (1.5, 0.002), (1.5, 30.0), (1.97, 1.0)])
def test_the_tails_of_a_tweedie_are_its_whole_series(power, phi):
    y, counts = 2 + np.sqrt(phi * 2**power) * np.array([-6, -1, 0.3, 4, 25]), np.arange(1, 9000)[:, None]
    y = np.maximum(y, 0.01)
    number = stats.poisson(2 ** (2 - power) / (phi * (2 - power)))
    total = stats.gamma(counts * (2 - power) / (power - 1), scale=phi * (power - 1) * 2 ** (power - 1))
    below, _, above = family_named("tweedie").distribution(np.full(5, 2.0), phi, power).chances(y)
    assert_allclose(below, number.pmf(0) + np.sum(number.pmf(counts) * total.cdf(y), axis=0), rtol=1e-8)
    assert_allclose(above, np.sum(number.pmf(counts) * total.sf(y), axis=0), rtol=1e-8)


def test_those_of_least_squares_are_its_scaled_residuals(d):
    fit = fs.lm("level ~ x", d, weights="w")
    assert_allclose(fit.quantile_residuals, fit.residuals * np.sqrt(d.w) / fit.sigma)


def test_rows_that_share_a_label_get_different_quantile_residuals(d):
    fit = fs.glm("event ~ 1", d.set_axis(["a"] * len(d)))
    assert stats.kstest(fit.quantile_residuals, "norm").pvalue > 0.01


def test_partitions_change_no_quantile_residual_hat_value_or_note(d):
    dd = pytest.importorskip("dask.dataframe")
    whole, spread = (fs.glm("inflated ~ x", own, "poisson") for own in (d, dd.from_pandas(d, 3)))
    assert_allclose(spread.quantile_residuals.compute(), whole.quantile_residuals, atol=1e-5)
    assert spread._notes() == whole._notes()
    whole, spread = whole.update(zero="~ z"), spread.update(zero="~ z")
    assert_allclose(spread.hatvalues.compute(), whole.hatvalues, rtol=1e-5)
    assert spread.null_deviance == pytest.approx(whole.null_deviance)
    events = d[["event"]].groupby(d.index // 15)
    recurring = dd.from_map(lambda at: events.get_group(at).reset_index(drop=True), range(20))
    assert fs.glm("event ~ 1", recurring).quantile_residuals.compute().is_unique


@pytest.mark.filterwarnings("ignore::formulasmooth.FitWarning")
@pytest.mark.parametrize("family, reason", [("quasipoisson", "no distribution"), ("poisson", "whole counts")])
def test_a_fit_with_no_distribution_has_no_quantile_residuals(d, family, reason):
    fit = fs.glm("time ~ x", d, family)
    with pytest.raises(fs.Error, match=reason):
        _ = fit.quantile_residuals
    assert fit.plot("residuals").get_ylabel() == "Pearson residuals"


@pytest.mark.parametrize(
    "model, term", [(fs.glmer, "(1 | site)"), (fs.gam, "(1 | site)"), (fs.gam, 's(site, bs="re")')]
)
def test_each_draw_of_a_joint_fit_has_new_groups(model, term):
    rng, site = np.random.default_rng(0), np.arange(300) // 10
    y = rng.poisson(np.exp(7 + 0.3 * stats.zscore(rng.normal(size=30))[site])) * (np.arange(300) % 5 > 0)
    draws = model(f"y ~ {term}", {"y": y, "site": pd.Categorical(site)}, "poisson", hurdle="~ 1").simulate(
        400
    )
    assert (draws == 0).to_numpy().mean() == pytest.approx(0.2, abs=0.01)
    logs = np.log(draws[draws > 0])
    assert_allclose([logs.mean(axis=1), logs.std(axis=1)], np.broadcast_to([[7], [0.3]], (2, 300)), atol=0.06)


def zero_notes(fit):
    return [note for note in fit._notes() if "more zeros" in note]


@pytest.mark.parametrize("model, terms", [(fs.glm, "x"), (fs.gam, "s(x)"), (fs.glmer, "x + (1 | w)")])
def test_the_summary_counts_the_zeros_if_there_are_too_many(d, model, terms):
    fit = model(f"inflated ~ {terms}", d, "poisson")
    [note] = zero_notes(fit)
    assert f": {(d.inflated == 0).sum()}, against " in note and "more zeros" in str(fit.summary())
    assert float(note.split("against ")[1].split(".")[0]) == pytest.approx(np.exp(-fit.fitted).sum(), abs=3)
    assert not zero_notes(fit.update(zero="~ 1")) and not zero_notes(fit.update("count ~ ."))


def test_counted_rows_get_the_note_of_the_rows_themselves(d):
    counted = d.groupby("inflated").size().reset_index(name="n")
    notes = zero_notes(fs.glm("inflated ~ 1", counted, "poisson", weights="n"))
    assert notes and notes == zero_notes(fs.glm("inflated ~ 1", d, "poisson"))


def test_shrunken_random_effects_are_not_taken_for_extra_zeros():
    rng, g = np.random.default_rng(0), np.arange(6000)
    fit = fs.glmer("y ~ (1 | g)", {"g": g, "y": rng.poisson(np.exp(rng.normal(0.7, 1, 6000)))}, "poisson")
    assert (fit._state.rows.observed == 0).sum() > 1.1 * np.exp(-fit.fitted).sum()
    assert not zero_notes(fit)


@pytest.mark.parametrize("zeros", ["zero", "hurdle"])
def test_the_expected_information_is_the_mean_of_the_observed(zeros):
    family, y = joint(family_named("poisson"), zeros), np.arange(60.0)
    eta = [np.full(60, 0.4), np.full(60, -0.7)]
    own = family.density(y, eta)
    assert_allclose(family.expected_information(eta)[..., 0], own.information @ np.exp(own.log), atol=1e-12)


@pytest.mark.parametrize("model, terms", [(fs.glm, "x"), (fs.gam, "s(x, sp=0.1)"), (fs.glmer, "x + (1 | g)")])
def test_hat_values_with_a_zero_part_are_positive_and_add_up_to_the_edf(d, model, terms):
    fit = model(f"inflated ~ {terms}", d, "negative_binomial", zero="~ z", dispersion="~ x")
    hat = fit.hatvalues
    assert hat.min() > 0 and hat.sum() == pytest.approx(fit.edf) and (hat > 2 * hat.mean()).mean() < 0.1


@pytest.mark.parametrize("part", ["zero", "hurdle"])
def test_the_influence_of_a_row_is_near_that_in_a_refit(d, part):
    fit = fs.glm("inflated ~ x", d, "negative_binomial", theta=2, **{part: "~ z"})
    row = fit.cooks_distance.idxmax()
    refit = fit.update(data=d.drop(row))
    move, fall = refit.coef - fit.coef, fit.fitted[row] - refit.predict(d)[row]
    assert fit.cooks_distance[row] == pytest.approx(
        move @ np.linalg.solve(fit.vcov(), move) / fit.edf, rel=0.2
    )
    assert fit.loo_residuals[row] - (d.inflated - fit.fitted)[row] == pytest.approx(fall, rel=0.2)


@pytest.mark.parametrize("r", MGCV["fits"], ids=lambda r: r["call"]["family"])
def test_deviances_are_mgcvs(r):
    fit = fs.gam(data=MGCV["data"], **r["call"])
    assert_allclose([fit.deviance, fit.null_deviance], [r["deviance"], r["null_deviance"]], rtol=1e-4)
    assert_allclose(fit.residuals[:12], r["residuals"], atol=1e-4)


def test_the_summary_and_the_print_have_each_part_and_the_constants(d):
    fit = fs.glm("inflated ~ x", d, "negative_binomial", hurdle="~ z")
    assert "Hurdle model (logit of the chance of a zero)" in fit.summary().to_html()
    assert f"Theta: {fit.theta:.4g} (std. error {fit.theta_std_error:.3g})" in str(fit.summary())
    assert f"{fit.coef['zero~z']:.3f}" in str(fit).split("chance of a zero")[1] and "Theta" in str(fit)
    moved = fit.update(theta=fit.theta + fit.theta_std_error / 10)
    assert fit.log_likelihood - moved.log_likelihood == pytest.approx(0.005, rel=0.05)
