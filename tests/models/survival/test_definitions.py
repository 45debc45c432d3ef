"""Survival models beside closed forms, and beside sums over every risk set."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.optimize import minimize_scalar

import formulasmooth as fs
from formulasmooth._models.survival import concordance


def sample(n=60, seed=0):
    rng = np.random.default_rng(seed)
    d = pd.DataFrame({"x": rng.normal(size=n), "z": rng.integers(0, 2, n), "s": rng.integers(0, 2, n)})
    d["start"], d["w"], d["id"] = rng.integers(0, 3, n), rng.integers(1, 4, n), np.arange(n) % 12
    frailty = rng.normal(0, 0.8, 12)[d["id"]]
    d["stop"] = d["start"] + np.ceil(rng.exponential(5 * np.exp(-0.6 * d["x"] - frailty)))
    return d.assign(status=rng.random(n) < 0.8)


D = sample()
LATE = "Surv(start, stop, status) ~ x + z + strata(s)"


def efron_terms(d, eta):
    """For each term of the likelihood, its weight and each row's part in its denominator."""
    for (s, time), events in d[d["status"]].groupby(["s", "stop"]):
        risk = d["w"] * np.exp(eta) * ((d["s"] == s) & (d["start"] < time) & (d["stop"] >= time))
        for j in range(len(events)):
            own = risk * (1 - j / len(events) * d.index.isin(events.index))
            yield events["w"].mean(), own.to_numpy()


def test_four_rows_have_a_closed_form():
    # The likelihood is r / (2r + 2) * 1 / (r + 2) * r / (r + 1), which is highest at r**2 - r - 4 = 0.
    fit = fs.coxph("Surv(time) ~ x", {"time": [1, 2, 3, 4], "x": [1, 0, 1, 0]})
    r = (1 + 17**0.5) / 2
    assert fit.coef["x"] == pytest.approx(np.log(r))
    assert fit.log_likelihood == pytest.approx(np.log(r**2 / (2 * (r + 1) ** 2 * (r + 2))))
    assert fit.residuals[0] == pytest.approx(1 - r / (2 * r + 2))


def test_the_exponential_rate_is_events_over_time():
    fit = fs.survreg("Surv(stop, status) ~ 1", D, "exponential")
    assert fit.fitted.iloc[0] == pytest.approx(D["stop"].sum() / D["status"].sum())
    assert fit.tidy()["std_error"].item() == pytest.approx(D["status"].sum() ** -0.5)


def test_without_censoring_the_curve_is_the_share_that_is_left():
    table = fs.survfit("Surv(time) ~ 1", {"time": [3, 1, 2, 2, 5]}).survival([0, 2, 4, 9])
    assert_allclose(table["estimate"], [1, 0.4, 0.2, 0])
    assert_allclose(table["std_error"][:3], np.sqrt([0, 0.4 * 0.6 / 5, 0.2 * 0.8 / 5]))
    assert table["at_risk"].tolist() == [5, 4, 1, 0]


def test_a_curve_is_unknown_after_follow_up_ends():
    d = {"time": [1, 2, 3, 4], "status": [1, 1, 1, 0], "x": [1, 0, 1, 0]}
    for table in (
        fs.survfit("Surv(time, status) ~ 1", d).survival([4, 4.5]),
        fs.coxph("Surv(time, status) ~ x", d).survival({"x": [0]}, times=[4, 4.5]),
    ):
        assert table["estimate"].isna().tolist() == [False, True]


def test_a_hat_value_is_a_share_of_the_information():
    fit, x = fs.coxph(LATE, D, weights="w"), D[["x", "z"]].to_numpy()
    want, covariance = np.zeros(len(D)), fit.vcov().to_numpy()
    for size, parts in efron_terms(D, x @ fit.coef):
        shares = parts / parts.sum()
        centred = x - shares @ x
        want += size * shares * np.einsum("ij,jk,ik->i", centred, covariance, centred)
    assert_allclose(fit.hatvalues, want)


def test_a_variance_maximises_the_restricted_likelihood_with_efrons_ties():
    fit = fs.coxph("Surv(start, stop, status) ~ x + strata(s) + (1 | id)", D, weights="w")
    x = np.column_stack([D["x"], np.eye(12)[D["id"]]])

    def criterion(sd):
        penalty, b = np.diag(np.r_[0, np.full(12, sd**-2)]), np.zeros(13)
        for _ in range(7):
            sizes, parts = map(np.array, zip(*efron_terms(D, x @ b), strict=True))
            shares = parts / parts.sum(axis=1, keepdims=True)
            information = x.T @ (np.diag(sizes @ shares) - shares.T * sizes @ shares) @ x + penalty
            b = b + np.linalg.solve(information, x.T @ (D["w"] * D["status"] - sizes @ shares) - penalty @ b)
        log = (D["w"] * D["status"]) @ (x @ b) - sizes @ np.log(parts.sum(axis=1))
        return -2 * log + b @ penalty @ b + np.linalg.slogdet(information)[1] + 24 * np.log(sd)

    sd = fit.variance_components()["sdcor"].item()
    lower, middle, upper = (criterion(sd * step) for step in (0.98, 1, 1 / 0.98))
    assert sd > 0.3 and abs(upper - lower) < 0.02 * (upper + lower - 2 * middle)


@pytest.mark.parametrize("compiled", [False, True])
def test_concordance_counts_the_comparable_pairs(compiled, monkeypatch):
    monkeypatch.setattr(concordance, "INTERPRETED_ROWS", 0 if compiled else 1000)
    fit = fs.coxph("Surv(start, stop, status) ~ round(x) + strata(s)", D, weights="w")
    a, b = (
        D.assign(eta=fit.predict(type="link")).iloc[at.ravel()].reset_index() for at in np.indices((60, 60))
    )
    outlasts = (b["stop"] > a["stop"]) | ((b["stop"] == a["stop"]) & ~b["status"])
    weights = a["w"] * b["w"] * (a["status"] & (a["s"] == b["s"]) & (b["start"] < a["stop"]) & outlasts)
    assert fit.concordance == pytest.approx(
        np.average(0.5 + np.sign(a["eta"] - b["eta"]) / 2, weights=weights)
    )


def test_the_matched_likelihood_sums_over_every_choice_of_cases():
    d = D[:36].assign(case=lambda d: d["stop"] < 5, set=np.arange(36) % 3)

    def deviance(b):
        sets = [(own["x"].to_numpy(), own["case"].to_numpy()) for _, own in d.groupby("set")]
        totals = (np.exp(b * np.sum(list(combinations(x, case.sum())), axis=1)).sum() for x, case in sets)
        return -2 * (b * d["x"] @ d["case"] - np.log(list(totals)).sum())

    fit = fs.clogit("case ~ x + strata(set)", d)
    assert fit.coef["x"] == pytest.approx(minimize_scalar(deviance).x, abs=1e-6)
    assert fit.deviance == pytest.approx(deviance(fit.coef["x"]))


def test_one_large_set_has_the_noncentral_hypergeometric_likelihood():
    d = pd.DataFrame({"case": [1, 0, 1, 0], "x": [1, 1, 0, 0], "set": 1}).loc[
        np.repeat(range(4), [300, 200, 400, 900])
    ]
    fit = fs.clogit("case ~ x + strata(set)", d)
    assert np.exp(fit.coef["x"]) == pytest.approx(
        stats.contingency.odds_ratio([[300, 200], [400, 900]]).statistic
    )


def test_sets_of_one_case_are_a_stratified_cox_model():
    d = fs.datasets.load("infert").assign(time=1)
    exact = fs.clogit("case ~ induced + spontaneous + strata(stratum)", d)
    cox = fs.coxph("Surv(time, case) ~ induced + spontaneous + strata(stratum)", d)
    assert_allclose([exact.hatvalues, exact.residuals], [cox.hatvalues, cox.residuals], atol=1e-7)
    assert_allclose(exact.vcov(cov="HC0") * 83 / 82, cox.vcov(cluster="stratum"), 1e-6)


@pytest.mark.parametrize("distribution", ["weibull", "lognormal", "loglogistic"])
def test_intervals_have_their_likelihood_and_their_influence(distribution):
    d = D[:25].assign(left=lambda d: d["stop"] - 1, right=lambda d: d["stop"].where(d["status"]))
    d.loc[d["left"] == 0, "right"] = 1
    fit = fs.survreg('Surv(left, right, type="interval2") ~ x', d, distribution)
    shape = fit.scale if distribution == "lognormal" else 1 / fit.scale
    law = {"weibull": stats.weibull_min, "lognormal": stats.lognorm, "loglogistic": stats.fisk}[distribution]
    fitted = law(shape, scale=fit.fitted)
    logs = np.log(fitted.cdf(d["right"].fillna(np.inf)) - fitted.cdf(d["left"]))
    assert fit.log_likelihood == pytest.approx(logs.sum())
    assert_allclose(fit.survival(d, times=3)["estimate"], fitted.sf(3))
    moved = [fit.update(weights=1 + 1e-4 * (d.index == i)).coef - fit.coef for i in range(4)]
    assert_allclose((fit.dfbetas() * fit.tidy()["std_error"])[:4], np.divide(moved, 1e-4), atol=2e-4)
    row = d[(d["left"] > 0) & d["status"]].iloc[0]
    best = minimize_scalar(
        lambda eta: -np.diff(law(shape, scale=np.exp(eta)).cdf(row[["left", "right"]].astype(float))).item(),
        bounds=(-1, 5),
    )
    assert fit.deviance_residuals[row.name] ** 2 == pytest.approx(
        2 * (np.log(-best.fun) - logs[row.name]), 1e-5
    )


def test_splitting_rows_in_time_changes_nothing():
    whole = D.assign(start=0)
    early = whole.assign(stop=whole["stop"].clip(upper=2.5), status=whole["status"] & (whole["stop"] < 2.5))
    split = pd.concat([early, whole[whole["stop"] > 2.5].assign(start=2.5)], ignore_index=True)
    one, two = fs.coxph(LATE, whole), fs.coxph(LATE, split)
    assert_allclose(one.tidy(), two.tidy())
    assert_allclose(one.proportional_hazards(), two.proportional_hazards())
    assert_allclose(one.survival(D[:2], times=4), two.survival(D[:2], times=4))
    assert one.concordance == pytest.approx(two.concordance)


@pytest.mark.parametrize("model", [lambda *given, **how: fs.coxph(*given, "breslow", **how), fs.survreg])
def test_whole_weights_count_rows_and_their_order_is_immaterial(model):
    copies = D.loc[D.index.repeat(D["w"])].sample(frac=1, random_state=0)
    weighted, copied = (
        model("Surv(stop, status) ~ x + z", D, weights="w"),
        model("Surv(stop, status) ~ x + z", copies),
    )
    assert_allclose(weighted.tidy(), copied.tidy(), 1e-6)
    assert_allclose(weighted.hatvalues, copied.hatvalues.groupby(level=0).sum(), 1e-6)


def test_the_sample_that_starts_a_large_fit_changes_nothing(monkeypatch):
    d = sample(40_000)
    fit = fs.coxph(LATE, d)
    monkeypatch.setattr("formulasmooth._models.joint.model.pilot_rows", lambda *_: None)
    assert_allclose(fit.tidy().iloc[:, :2], fs.coxph(LATE, d).tidy().iloc[:, :2], 1e-6, 1e-8)


def test_cross_validation_scores_what_each_fold_adds_to_the_partial_likelihood():
    fit, folds = fs.coxph(LATE, D), np.arange(60) % 3
    got = fs.cross_validate(fit, 3, groups=folds)

    def deviance(d, b):
        return fs.coxph(
            "Surv(start, stop, status) ~ offset(eta) + strata(s)", d.assign(eta=d[["x", "z"]] @ b)
        ).deviance

    refits = [fit.update(data=D[folds != k]).coef for k in range(3)]
    want = [(deviance(D, b) - deviance(D[folds != k], b)) / 20 for k, b in enumerate(refits)]
    assert got.name == "partial_deviance" and sorted(got) == pytest.approx(sorted(want))
    held = [D[folds == k].assign(eta=lambda d, b=b: d[["x", "z"]] @ b) for k, b in enumerate(refits)]
    want = [fs.coxph("Surv(start, stop, status) ~ offset(eta) + strata(s)", d).concordance for d in held]
    assert sorted(fs.cross_validate(fit, 3, groups=folds, score="concordance")) == pytest.approx(sorted(want))


def test_cross_validation_scores_a_parametric_model_by_the_density_of_the_times():
    fit, folds, want = fs.survreg("Surv(stop, status) ~ x", D), np.arange(60) % 2, []
    for k in range(2):
        refit, out = fit.update(data=D[folds != k]), D[folds == k]
        law = stats.weibull_min(1 / refit.scale, scale=refit.predict(out))
        want.append(-np.where(out["status"], law.logpdf(out["stop"]), law.logsf(out["stop"])).mean())
    assert sorted(fs.cross_validate(fit, 2, groups=folds)) == pytest.approx(sorted(want))


def test_a_parametric_curve_has_the_error_of_the_quantile_at_which_it_is_read():
    fit = fs.survreg("Surv(stop, status) ~ x", D)
    time, upper = fit.quantiles(0.3, D[:1])[["estimate", "upper"]].iloc[0]
    density = stats.weibull_min(1 / fit.scale, scale=fit.fitted[0]).pdf(time)
    want = density * time * np.log(upper / time) / stats.norm.ppf(0.975)
    assert fit.survival(D[:1], times=time)["std_error"].item() == pytest.approx(want)


def test_a_parametric_summary_tests_the_model_against_its_intercept():
    fit, null = (fs.survreg(f"Surv(stop, status) ~ {terms}", D) for terms in ("x + z", "1"))
    assert f"Chisq= {null.deviance - fit.deviance:.4g} on 2 df" in str(fit.summary())


def test_cooks_distance_is_the_length_of_the_step_without_the_row():
    fit = fs.coxph(LATE, D)
    steps = (fit.dfbetas() * fit.tidy()["std_error"]).to_numpy()
    assert_allclose(fit.cooks_distance, np.sum(steps @ np.linalg.inv(fit.vcov()) * steps, axis=1) / 2)
