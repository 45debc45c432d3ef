"""Survival models on awkward input, with the tools, in files and in plots."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import formulasmooth as fs

LUNG = fs.datasets.load("lung").dropna().assign(entry=0.0)
PLAIN = "Surv(time, status) ~ age + sex"


def with_first(**values):
    return LUNG.assign(**{name: np.r_[value, LUNG[name][1:]] for name, value in values.items()})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fs.coxph(PLAIN, with_first(time=-1)), "negative time in row 1"),
        (lambda: fs.survfit(PLAIN, with_first(time=-1)), "negative time in row 1"),
        (lambda: fs.survreg(PLAIN, with_first(time=0)), "zero or negative in row 1"),
        (lambda: fs.coxph(PLAIN, with_first(time=np.inf)), "infinite in row 1"),
        (
            lambda: fs.coxph("Surv(entry, time, status) ~ age", with_first(entry=455)),
            "not after its start in row 1",
        ),
        (
            lambda: fs.coxph("Surv(entry, time, status) ~ age", with_first(entry=455 - 1e-11)),
            "not after its start",
        ),
        (lambda: fs.coxph(PLAIN, with_first(status=2)), 'holds 0, 1, 2.*status == "dead"'),
        (lambda: fs.coxph(PLAIN, LUNG.assign(status=LUNG["sex"].astype(str))), 'status == "dead"'),
        (lambda: fs.coxph("Surv(time, sex) ~ age", LUNG), "factor with the levels female, male"),
        (lambda: fs.coxph(PLAIN, LUNG.assign(status=0)), "no events"),
        (lambda: fs.survreg(PLAIN, LUNG.assign(status=0)), "no events"),
        (lambda: fs.coxph("time ~ age", LUNG), r"must be Surv\(time, status\)"),
        (lambda: fs.glm(PLAIN, LUNG), "response of fs.coxph"),
        (lambda: fs.coxph(f"{PLAIN} + cluster(inst)", LUNG), r"summary\(cluster="),
        (lambda: fs.coxph(f"{PLAIN} + age:strata(inst)", LUNG), "x:factor"),
        (lambda: fs.survreg(f"{PLAIN} + strata(inst)", LUNG), "Only fs.coxph"),
        (lambda: fs.coxph('Surv(time, status, type="left") ~ age', LUNG), "fs.survreg"),
        (lambda: fs.survreg('Surv(time, age, type="interval2") ~ 1', LUNG), "ends before it begins"),
        (lambda: fs.survreg("Surv(entry, time, status) ~ 1", LUNG), "no times of entry"),
        (lambda: fs.coxph(PLAIN, LUNG, "exact"), "efron"),
        (lambda: fs.clogit("status ~ age", LUNG), "matched sets"),
        (lambda: fs.clogit("status ~ age + strata(status)", LUNG), "both a case and a control"),
        (lambda: fs.clogit("status ~ age + strata(inst)", LUNG, weights="age"), "copies of a matched set"),
        (lambda: fs.survfit("Surv(time, status) ~ 1", LUNG).logrank(), "two or more groups"),
        (lambda: fs.survfit("Surv(time, status) ~ ns(age, 2)", LUNG), "makes none"),
        (lambda: fs.coxph(PLAIN, LUNG).survival(LUNG, times="soon"), "finite numbers"),
        (
            lambda: fs.coxph(f"{PLAIN} + strata(inst)", LUNG).survival(with_first(inst=99)),
            "Rows 1 are in none",
        ),
        (lambda: fs.anova(fs.coxph(PLAIN, LUNG), fs.coxph(f"{PLAIN} + wt.loss", LUNG, "breslow")), "Breslow"),
        (
            lambda: fs.anova(fs.coxph(PLAIN, LUNG), fs.coxph("Surv(time, status) ~ ns(wt.loss, 3)", LUNG)),
            "not nested",
        ),
        (lambda: fs.coxph(PLAIN, LUNG).r_squared, "no fitted mean"),
        (lambda: fs.cross_validate(fs.lm("time ~ age", LUNG), score="concordance"), "score"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(fs.Error, match=message):
        call()


@pytest.mark.parametrize(
    "response",
    [
        "Surv(time, status + 1)",
        "Surv(time, status == 1)",
        "Surv(time, event=status)",
        "Surv(entry, time, status)",
        "Surv(time / 10 * (10 + age / 1e12), status)",
        "Surv(time / 1e12, status)",
        "Surv(left - came, status)",
        "Surv(came, left, status)",
    ],
)
def test_every_spelling_of_the_response_gives_one_fit(response):
    came = pd.Timestamp("2020-03-01")
    d = LUNG.assign(came=came, left=came + pd.to_timedelta(LUNG["time"], "D"))
    assert_allclose(fs.coxph(f"{response} ~ age + sex", d).tidy(), fs.coxph(PLAIN, LUNG).tidy())


def test_durations_count_in_days():
    fit = fs.survfit("Surv(time, status) ~ 1", LUNG.assign(time=pd.to_timedelta(LUNG["time"] * 24, "h")))
    assert fit.survival(pd.Timedelta(weeks=10)).equals(
        fs.survfit("Surv(time, status) ~ 1", LUNG).survival(70)
    )


@pytest.mark.parametrize(("model", "limit"), [(fs.coxph, -np.inf), (fs.survreg, np.inf)])
@pytest.mark.parametrize("more", ["", " + s(wt.loss, k=5)"])
def test_a_level_with_no_events_has_an_infinite_coefficient(model, limit, more):
    d = LUNG.assign(spared=(LUNG["status"] == 0) & (LUNG["age"] > 65))
    with pytest.warns(fs.FitWarning, match="no finite estimate for sparedTRUE"):
        fit = model(f"{PLAIN} + spared{more}", d)
    rest = model(PLAIN + more, d[~d["spared"]])
    assert fit.coef["sparedTRUE"] == limit and "no finite estimate" in " ".join(str(fit.summary()).split())
    assert_allclose(
        fit.tidy().loc[["age", "sexmale"]], rest.tidy().loc[["age", "sexmale"]], 2e-2 if more else 1e-5
    )
    assert fit.survival(d[d["spared"]][:1], times=500)["estimate"].item() == pytest.approx(1)
    assert fit.predict(d, interval="confidence")["se"].isna().equals(d["spared"])
    with pytest.warns(fs.FitWarning):
        assert fs.contrasts(fit, "spared")["std_error"].isna().all()


def test_a_predictor_that_orders_the_events_has_an_infinite_coefficient():
    with pytest.warns(fs.FitWarning, match="no finite estimate for x"):
        assert fs.coxph("Surv(time) ~ x", {"time": range(1, 9), "x": range(8)}).coef["x"] == -np.inf


def test_a_column_that_the_strata_fix_is_aliased():
    fit = fs.coxph("Surv(time, status) ~ sex * age + strata(sex)", LUNG)
    assert fit.coef.isna().tolist() == [True, False, False] and fit.edf == 2
    assert fit.coef["age"] == pytest.approx(
        fs.coxph("Surv(time, status) ~ age", LUNG[LUNG["sex"] == "female"]).coef["age"]
    )
    assert "in every risk set" in " ".join(str(fit.summary()).split())


def test_the_origin_and_unit_of_a_column_change_nothing():
    fit, moved = fs.coxph(PLAIN, LUNG), fs.coxph(PLAIN, LUNG.assign(age=LUNG["age"] * 1e4 + 1e12))
    assert_allclose(moved.tidy()["statistic"], fit.tidy()["statistic"])
    assert_allclose(moved.fitted, fit.fitted)


def test_the_summary_says_when_hazards_are_not_proportional():
    rng, arm = np.random.default_rng(0), np.arange(400) % 2
    d = {"time": rng.weibull(1 + arm), "arm": arm, "x": rng.normal(size=400)}
    assert "not proportional in arm," in " ".join(str(fs.coxph("Surv(time) ~ arm + x", d).summary()).split())
    assert "not proportional" not in str(fs.coxph(PLAIN, LUNG).summary())


def test_the_tools_keep_the_strata():
    fit = fs.coxph("Surv(time, status) ~ age + wt.loss + factor(ph.ecog > 1) + strata(sex)", LUNG)
    chosen = fs.step(fit, "~ . + ph.karno")
    assert "strata(sex)" in chosen.formula and "wt.loss" not in chosen.formula
    smaller = fit.update(". ~ . - age")
    assert fs.drop1(fit).at["age", "chisq"] == pytest.approx(
        2 * (fit.log_likelihood - smaller.log_likelihood)
    )
    assert fs.anova(smaller, fit)["p_value"].iloc[1] == pytest.approx(fs.drop1(fit).at["age", "p_value"])
    assert (
        fs.anova(fit.update(". ~ age + strata(sex)"), fit.update(". ~ ns(age, 3) + strata(sex)"))["df"].iloc[
            1
        ]
        == 2
    )
    assert fs.add1(smaller, "~ . + age").at["age", "aic"] == pytest.approx(fit.aic)


def test_a_contrast_is_a_hazard_ratio():
    fit = fs.coxph(PLAIN, LUNG)
    ratio = fs.contrasts(fit, "sex", exponentiate=True)
    assert ratio["estimate"].item() == pytest.approx(
        np.exp(-fit.coef["sexmale"])
    ) and "relative hazard" in str(ratio)


def test_the_exponential_is_tested_within_the_weibull():
    small, large = fs.survreg(PLAIN, LUNG, "exponential"), fs.survreg(PLAIN, LUNG)
    assert fs.anova(small, large).iloc[1][["df", "deviance"]].tolist() == pytest.approx(
        [1, small.deviance - large.deviance]
    )
    with pytest.warns(fs.FitWarning, match="do not compare"):
        fs.compare(large, fs.coxph(PLAIN, LUNG))


def test_the_bootstrap_draws_whole_sets_and_groups():
    matched = fs.clogit("case ~ induced + strata(stratum)", fs.datasets.load("infert"))
    drawn = fs.bootstrap(matched, lambda fit: [len(fit._state.design.strata)], draws=3)
    assert "whole levels of strata(stratum)" in str(drawn) and drawn.tidy()["std_error"].item() == 0
    assert "whole levels of inst" in str(fs.bootstrap(fs.coxph(f"{PLAIN} + (1 | inst)", LUNG), draws=3))
    smooth = fs.coxph(f'{PLAIN} + s(factor(inst), bs="re")', LUNG)
    assert "whole levels of factor(inst)" in str(fs.bootstrap(smooth, draws=3))


FITS = {
    "cox": lambda: fs.coxph(
        "Surv(entry, time, status + 1) ~ ns(age, 2) + strata(sex)", LUNG, weights=LUNG["age"] / 60
    ),
    "frailty": lambda: fs.coxph("Surv(time, status) ~ s(ph.karno, k=5) + sex + (1 | inst)", LUNG),
    "random smooth": lambda: fs.coxph('Surv(time, status) ~ age + sex + s(factor(ph.ecog), bs="re")', LUNG),
    "survreg": lambda: fs.survreg(PLAIN, LUNG, "loglogistic"),
    "mixed survreg": lambda: fs.survreg("Surv(time, status) ~ s(age, k=5) + ph.ecog + (1 | inst)", LUNG),
}


@pytest.mark.parametrize("name", FITS)
def test_a_saved_fit_gives_the_same_answers(name):
    fit = FITS[name]()
    loaded = pickle.loads(pickle.dumps(fit))
    assert str(loaded.summary()) == str(fit.summary())
    assert_allclose(loaded.survival(LUNG[:3], times=300), fit.survival(LUNG[:3], times=300), 1e-6)
    fit.save(stream := io.BytesIO(), rows=False)
    bare = fs.load(stream.getvalue())
    assert_allclose(bare.predict(LUNG, interval="confidence"), fit.predict(LUNG, interval="confidence"))
    if "survreg" in name:
        assert_allclose(bare.quantiles(0.5, LUNG), fit.quantiles(0.5, LUNG))


def test_saved_curves_give_the_same_answers():
    fit = fs.survfit("Surv(time, event) ~ sex", fs.datasets.load("mgus"))
    assert pickle.loads(pickle.dumps(fit)).incidence([60, 120]).equals(fit.incidence([60, 120]))


def test_a_random_smooth_is_a_random_intercept():
    one, two = FITS["random smooth"](), fs.coxph("Surv(time, status) ~ age + sex + (1 | ph.ecog)", LUNG)
    assert_allclose(one.variance_components()["sdcor"], two.variance_components()["sdcor"], 1e-3)
    assert_allclose(one.hatvalues, two.hatvalues, 1e-3)
    for random, new in (True, LUNG[:3]), (False, LUNG[:3].drop(columns="ph.ecog")):
        assert_allclose(*(fit.survival(new, times=300, random=random) for fit in (one, two)), 1e-3)


def test_an_incomplete_new_row_gets_nan():
    table = fs.coxph(PLAIN, LUNG).survival(with_first(age=np.nan)[:2], times=[100, 200])
    assert table.index.tolist() == [1, 1, 2, 2] and table["time"].tolist() == [100, 200] * 2
    assert table["estimate"].isna().tolist() == [True, True, False, False]


def drawn(ax, gid):
    return [each for each in (*ax.lines, *ax.texts) if each.get_gid() == gid]


def test_the_plot_of_curves_has_their_steps_marks_and_numbers_at_risk():
    fit = fs.survfit("Surv(time, status) ~ sex", LUNG)
    ax, women = fit.plot(ax=Figure().add_subplot()), LUNG[LUNG["sex"] == "female"]
    x, y = drawn(ax, "curve")[0].get_data()
    assert y[np.searchsorted(x, 400.5)] == fit.survival(400.5)["estimate"][0]
    assert set(drawn(ax, "censored")[0].get_xdata()) == set(women["time"][women["status"] == 0])
    numbers = [text.get_text() for text in drawn(ax, "at risk")]
    assert numbers[1:4] == ["female", str(len(women)), str((women["time"] >= 200).sum())]


def test_the_plots_of_a_cox_model_show_ratios_and_residuals():
    fit = fs.coxph(PLAIN, LUNG)
    ax = fit.plot("terms", x="sex", ax=Figure().add_subplot())
    assert ax.get_yscale() == "log"
    assert_allclose(drawn(ax, "curve")[0].get_ydata(), [1, np.exp(fit.coef["sexmale"])])
    ax = fit.plot("schoenfeld", terms="age", ax=Figure().add_subplot())
    want = fit.coef["age"] + fit.events * fit.schoenfeld_residuals @ fit.vcov()["age"]
    assert_allclose(np.sort(ax.collections[0].get_offsets()[:, 1]), np.sort(want))
    curve = drawn(fit.plot(at={"age": 70}, ax=Figure().add_subplot()), "curve")[1]
    assert curve.get_ydata()[-1] == pytest.approx(
        fit.survival({"age": [70], "sex": ["male"]})["estimate"].iloc[-1]
    )
