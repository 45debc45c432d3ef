"""Survival models with extreme linear predictors or sampling weights, and with an R user's habits."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax

import formulasmooth as fs
from formulasmooth._models.survival import partial

LUNG = fs.datasets.load("lung").dropna().assign(entry=lambda d: d["time"] * (d["age"] % 4) // 5)
PLAIN = "Surv(time, status) ~ age + sex"


def assert_is_the_maximum(fit, d):
    """Breslow's likelihood in one column x, summed over each risk set on the log scale."""
    x, log, score, information = d["x"].to_numpy(), 0, 0, 0
    eta = x * fit.coef["x"]
    for i in np.flatnonzero(d["status"]):
        at_risk = ((d["entry"] < d["time"].iloc[i]) & (d["time"] >= d["time"].iloc[i])).to_numpy()
        shares = softmax(eta[at_risk])
        log += eta[i] - logsumexp(eta[at_risk])
        score += x[i] - shares @ x[at_risk]
        information += shares @ (x[at_risk] - shares @ x[at_risk]) ** 2
    assert abs(score) < 1e-5 * information**0.5
    assert [fit.log_likelihood, fit.vcov().iloc[0, 0]] == pytest.approx([log, 1 / information])


@pytest.mark.parametrize("wild", [2_000, 50_000])
def test_a_wild_value_just_before_death_spoils_no_other_risk_set(wild):
    late = pd.DataFrame({"entry": [500.2], "time": 500.4, "status": 1, "x": wild})
    d = pd.concat([LUNG.assign(x=LUNG["age"]), late], ignore_index=True)
    assert_is_the_maximum(fs.coxph("Surv(entry, time, status) ~ x", d, "breslow"), d)


def test_a_predictor_that_almost_orders_the_events_has_its_finite_estimate():
    time = np.arange(1.0, 501)
    x = time + np.random.default_rng(0).normal(size=500)
    d = pd.DataFrame({"entry": 0, "time": time, "status": 1, "x": x})
    assert_is_the_maximum(fit := fs.coxph("Surv(time) ~ x", d, "breslow"), d)
    eta = x * fit.coef["x"]
    steps = np.array([-logsumexp(eta[i:]) for i in range(500)])
    want = np.exp(-np.exp(eta[245:255] + logsumexp(steps[:250])))
    assert_allclose(fit.survival(d[245:255], times=250)["estimate"], want)
    with pytest.warns(fs.FitWarning, match="NaN in rows 499"):
        assert fit.survival(d[499:], times=490)["estimate"].isna().all()


@pytest.mark.parametrize(
    "terms", ["age + offset(900 + 0 * age)", "age + offset(900 * male)", "I(age + 1e5 * male)"]
)
def test_a_baseline_takes_up_any_constant_of_its_stratum(terms):
    d = LUNG.assign(male=1.0 * (LUNG["sex"] == "male"))
    moved, fit = (fs.coxph(f"Surv(time, status) ~ {own} + strata(sex)", d) for own in (terms, "age"))
    assert_allclose(moved.tidy(), fit.tidy(), 1e-5)
    assert_allclose(moved.survival(d, times=300), fit.survival(d, times=300), 1e-5)


@pytest.mark.parametrize("more", ["", " + (1 | inst)"])
def test_the_sums_for_extreme_risks_equal_the_usual_ones(more, monkeypatch):
    def answers():
        fit = fs.coxph(
            f"Surv(entry, time, status) ~ age + ph.ecog + strata(sex){more}", LUNG, weights="ph.karno"
        )
        tables = fit.tidy(), fit.proportional_hazards(), fit.dfbetas(), fit.survival(LUNG, times=300)
        return np.concatenate([np.ravel(own) for own in (*tables, fit.hatvalues, fit.residuals)])

    usual = answers()
    monkeypatch.setattr(partial, "WIDE_WITH_ENTRY", -1)
    assert_allclose(answers(), usual, 1e-5, 1e-8)


def test_sampling_weights_of_any_size_give_the_robust_tests_of_terms():
    fit = fs.coxph(PLAIN, LUNG, weights=LUNG["ph.karno"] + 0.5)
    smaller, want = fit.update(". ~ age"), fit.tidy().at["sexmale", "p_value"]
    tables = fs.anova(fit), fs.drop1(fit), fs.anova(smaller, fit), fs.add1(smaller, "~ . + sex")
    assert [table["p_value"].iloc[-1] for table in tables] == pytest.approx([want] * 4)
    for use in fit.proportional_hazards, fit.survival:
        with pytest.warns(fs.FitWarning, match="as counts.*mean is 82"):
            use()


def test_a_table_names_the_errors_that_sampling_weights_give():
    assert "in parentheses: robust" in str(fs.coef_table(fs.coxph(PLAIN, LUNG, weights=LUNG["age"] / 60)))


@pytest.mark.parametrize("model", [fs.coxph, fs.survreg])
def test_a_smooth_has_the_edf_asked_of_it(model):
    assert model("Surv(time, status) ~ s(age, edf=3) + sex", LUNG).term_edf.item() == pytest.approx(3, 1e-4)


def test_a_smooth_beside_its_own_line_has_a_test_of_proportional_hazards():
    both, line = (fs.coxph(f"{PLAIN}{more}", LUNG) for more in (" + s(age, k=4, sp=1e9)", ""))
    got, want = (fit.proportional_hazards().loc[["age", "sex"]] for fit in (both, line))
    assert_allclose(got, want, 1e-3)


def test_a_first_risk_set_of_one_leaves_a_test_of_proportional_hazards():
    fit = fs.coxph("Surv(age, age + time / 365.25, status) ~ sex", fs.datasets.load("lung"))
    assert fit.proportional_hazards()["df"].tolist() == [1, 1]


def test_a_slope_in_each_stratum_predicts_with_no_warning():
    fit, men = fs.coxph("Surv(time, status) ~ sex * age + strata(sex)", LUNG), LUNG[LUNG["sex"] == "male"]
    alone = fs.coxph("Surv(time, status) ~ age", men)
    assert_allclose(fit.survival(men, times=300), alone.survival(men, times=300), 1e-5)
    assert np.ptp(fit.predict(men, type="link") - alone.predict(type="link")) < 1e-5


def test_a_level_with_no_events_has_no_limits_for_its_quantiles():
    d = LUNG.assign(spared=(LUNG["status"] == 0) & (LUNG["age"] > 65))
    with pytest.warns(fs.FitWarning, match="no finite estimate"):
        table = fs.survreg(f"{PLAIN} + spared", d).quantiles()
    assert table["lower"].isna().equals(d["spared"])


def test_a_long_median_is_printed_whole():
    assert " 18342 " in str(fs.survfit("Surv(time) ~ 1", {"time": [1, 18342, 20000]}).summary())


def test_an_update_drops_one_of_two_strata():
    fit = fs.coxph("Surv(time, status) ~ age + strata(sex) + strata(inst)", LUNG)
    assert fit.update(". ~ . - strata(inst)").formula == "Surv(time, status) ~ age + strata(sex)"


def test_open_intervals_compare_under_repeated_labels():
    d = LUNG.assign(right=LUNG["time"].where(LUNG["status"] == 1)).set_axis([0] * len(LUNG))
    small, large = (fs.survreg(f'Surv(time, right, type="interval2") ~ {own}', d) for own in ("1", "sex"))
    assert fs.anova(small, large)["deviance"].iloc[1] == pytest.approx(small.deviance - large.deviance)


def test_a_censored_normal_response_may_be_negative():
    one, two = (
        fs.survreg(f"Surv({time}, status) ~ age", LUNG, "gaussian") for time in ("time", "time - 900")
    )
    assert two.concordance == one.concordance


def test_a_model_with_no_intercept_is_not_tested_against_one():
    assert "Chisq" not in str(fs.survreg(f"{PLAIN} - 1", LUNG).summary())


def test_a_set_that_says_nothing_has_no_leverage():
    d = fs.datasets.load("infert")
    d.loc[d["stratum"] < 9, "case"] = 1
    assert not fs.clogit("case ~ induced + strata(stratum)", d).hatvalues[d["stratum"] < 9].any()


def test_a_table_of_coefficients_has_the_events():
    fits = [fs.coxph(PLAIN, LUNG), fs.survreg(PLAIN, LUNG)]
    fits[0].save(stream := io.BytesIO(), rows=False)
    table = fs.coef_table(*fits, fs.load(stream.getvalue())).to_frame()
    assert table.loc["Events"].tolist() == [str(LUNG["status"].sum())] * 3
    assert table.index[-4:].tolist() == ["Observations", "Events", "Log-likelihood", "AIC"]


def test_the_linear_predictor_has_the_name_that_r_gives_it():
    fit = fs.coxph(PLAIN, LUNG)
    assert fit.predict(type="lp").equals(fit.predict(type="link"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.update(method="breslow"), "Use ties="),
        (lambda fit: fit.update(ties="exact"), "fs.clogit"),
        (lambda fit: fit.update(robust=True), 'cov="HC0"'),
        (lambda fit: fit.update(id="inst"), "cluster="),
        (lambda fit: fit.update(". ~ frailty.gaussian(inst)"), r"\(1 \| g\)"),
        (lambda fit: fit.predict(type="risk"), 'type="response"'),
        (lambda fit: fit.predict(type="survival"), "fit.survival"),
        (lambda fit: fit.predict(type="expected"), "fit.residuals"),
        (lambda fit: fit.predict(type="quantile"), "fit.quantiles"),
        (lambda fit: fit.quantiles(LUNG), "new rows come second"),
        (lambda fit: fit.smooth_tests(), "no smooth"),
        (lambda fit: fs.add1(fit, "~ . + strata(inst)"), "strata that the model lacks"),
        (lambda fit: fs.survfit(fit, LUNG), r"fit.survival\(new\)"),
        (lambda fit: fs.survreg(PLAIN, LUNG, dist="lognormal"), "Use distribution="),
        (lambda fit: fs.survreg('Surv(time, status, type="left") ~ age', LUNG).concordance, "no concordance"),
        (lambda fit: fs.survfit(PLAIN, LUNG, conf_type="log-log"), "log scale"),
        (lambda fit: fs.survfit(PLAIN, LUNG).summary(times=1), "fit.survival"),
        (lambda fit: fs.survfit(PLAIN, LUNG).tidy(), r"survival\(\)"),
        (lambda fit: fs.gam(PLAIN, LUNG, "cox.ph"), "fs.coxph"),
        (lambda fit: fs.survdiff, "logrank"),
        (lambda fit: fs.cox_zph, "proportional_hazards"),
        (lambda fit: fs.basehaz, "fit.survival"),
        (lambda fit: fs.Surv, "in the formula"),
    ],
)
def test_a_habit_from_r_is_given_our_spelling(call, message):
    with pytest.raises(fs.Error, match=message):
        call(fs.coxph(PLAIN, LUNG))
