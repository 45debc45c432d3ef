"""Correlated errors on untidy data, at the edges of their range, and with the tools."""

import io

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import reference

import formulasmooth as fs

DATA = pd.DataFrame(reference("correlated")["gaps"])
CHICKS = fs.datasets.load("chickweight")
FIT = fs.gls("y ~ x + arm", DATA, "ar1(visit | id)")


def notes(fit):
    return " ".join(str(fit.summary()).split())


def series(rho, n=400, seed=0):
    shocks, out = np.random.default_rng(seed).normal(size=n), np.zeros(n)
    for i in range(n):
        out[i] = rho * out[i - 1] + shocks[i]
    return out


@pytest.mark.parametrize(
    ("times", "per_visit"),
    [
        (DATA["visit"] + 1e9, 1),
        (DATA["visit"] * 86_400, 86_400),
        (DATA["visit"] / 12, 1 / 12),
        (pd.Timestamp("2024-03-01") + pd.to_timedelta(7 * DATA["visit"], "D"), 7),
        (pd.Categorical.from_codes(DATA["visit"] - 1, ["start", "week 2", "week 10", "later", "end"]), 1),
    ],
    ids=["far origin", "seconds", "years", "dates", "categories"],
)
def test_the_unit_of_time_changes_only_the_unit_of_the_correlation(times, per_visit):
    fit = FIT.update(data=DATA.assign(visit=times))
    assert_allclose(fit.tidy(), FIT.tidy(), rtol=1e-4, atol=1e-9)
    assert fit.correlation**per_visit == pytest.approx(FIT.correlation, rel=1e-5)


def test_a_category_that_no_row_has_is_a_gap_in_a_saved_fit_too():
    d = DATA[DATA["visit"] != 3]
    fit = FIT.update(data=d.assign(visit=pd.Categorical(d["visit"], range(1, 6))))
    fit.save(stream := io.BytesIO())
    assert_allclose(fs.load(stream.getvalue()).hatvalues, FIT.update(data=d).hatvalues)


def test_a_row_without_its_time_or_series_is_dropped_and_a_prediction_needs_neither():
    d = DATA.assign(visit=DATA["visit"].mask(DATA.index == 3), id=DATA["id"].mask(DATA.index == 9))
    fit = FIT.update(data=d)
    assert_allclose(fit.coef, FIT.update(data=DATA.drop([3, 9])).coef)
    assert "2 observations deleted due to missingness" in notes(fit)
    assert_allclose(fit.predict(d[["x", "arm"]]).drop([3, 9]), fit.fitted)


def test_series_may_be_numbered_within_sites():
    d = DATA.assign(patient=DATA["id"] % 4)
    assert FIT.update(data=d, correlation="ar1(visit | site:patient)").correlation == pytest.approx(
        FIT.correlation
    )


def test_the_series_are_found_even_if_the_dot_leaves_them_out():
    fit = fs.gls("y ~ . - id - visit", DATA[["y", "x", "arm", "id", "visit"]], "ar1(visit | id)")
    fit.save(stream := io.BytesIO())
    assert_allclose(fs.load(stream.getvalue()).hatvalues, FIT.hatvalues)


def test_visits_that_never_meet_have_no_correlation():
    d = DATA[DATA["visit"] != np.where(DATA["id"] % 2, 1, 5)]
    table = fs.gls("y ~ x", d, "unstructured(visit | id)").correlation
    assert table.isna().sum().to_dict() == {"1": 1, "2": 0, "3": 0, "4": 0, "5": 1}


@pytest.mark.parametrize("dispersion", ["~ 0 + arm", "~ arm + I(arm == 'b')", "~ arm + offset(0 * x + 3)"])
def test_other_spellings_of_a_dispersion_give_one_fit(dispersion):
    fit, plain = FIT.update(dispersion=dispersion), FIT.update(dispersion="~ arm")
    assert_allclose(
        fit.predict(DATA, interval="prediction"), plain.predict(DATA, interval="prediction"), rtol=1e-4
    )
    assert fit.aic == pytest.approx(plain.aic)


@pytest.mark.parametrize(
    ("fit", "cause"),
    [
        (lambda: fs.gls("swing ~ x", DATA, "ar1(I(2 * visit) | id)"), "it is zero"),
        (
            lambda: fs.gls("y ~ 1", {"y": series(1, 5000, 3), "t": np.arange(5000)}, "ar1(t)"),
            "it is nearly 1",
        ),
        (
            lambda: fs.gee(
                "y ~ 1", {"y": [1, 0] * 30, "id": np.arange(60) // 2}, "binomial", "exchangeable(id)"
            ),
            "as negative",
        ),
    ],
)
def test_a_correlation_at_the_edge_gets_a_note(fit, cause):
    assert cause in notes(fit()).partition("at the edge of its range")[2]
    assert "edge" not in notes(FIT)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: FIT.update(correlation="ar1(visit)"), "Rows .* have the same visit.*name the series"),
        (lambda: FIT.update(correlation="unstructured(arm | id)"), "have the same arm"),
        (lambda: FIT.update(correlation="unstructured(time | id)"), "more series than visits"),
        (lambda: FIT.update(correlation="ar1(arm | id)"), "arm is text"),
        (lambda: FIT.update(correlation="ar1(vist | id)"), "visit"),
        (lambda: FIT.update(correlation="exchangeable(visit:id)"), "has one row"),
        (lambda: FIT.update(correlation="exchangeable(visit > 0)"), "not a grouping factor"),
        (lambda: FIT.update(data=DATA.assign(id=1), correlation="exchangeable(id)"), "needs several"),
        (lambda: FIT.update(correlation="exchangeable(visit | id)"), r'"exchangeable\(id\)"'),
        (lambda: FIT.update(correlation="corAR1(form = ~ visit | id)"), r'"ar1\(time \| id\)"'),
        (lambda: FIT.update(correlation="ar1"), "names of your own columns"),
        (lambda: FIT.update(correlation=0.5), "not 0.5"),
        (lambda: FIT.update(dispersion="~ 0 + x"), "needs an intercept"),
        (lambda: FIT.update("I(id * 1.0) ~ x"), "constant within series"),
        (lambda: FIT.update(". ~ . + (1 | site)"), "fs.lmer"),
        (lambda: FIT.update(reml=False).tidy(cov="KR"), "reml=True"),
        (lambda: FIT.tidy(cov="HC0"), "cluster='id'"),
        (lambda: FIT.tidy(cluster="visit"), "cluster='id'"),
        (lambda: FIT.predict(interval="confidence", robust=True), "cluster='id'"),
        (lambda: fs.bootstrap(FIT, method="residuals"), "cluster='id'"),
        (lambda: FIT.dispersion_coef, "has one sigma"),
        (lambda: fs.anova(FIT.update(". ~ x", correlation="exchangeable(id)"), FIT), "not nested"),
        (lambda: fs.anova(FIT.update(". ~ 1", dispersion="~ x"), FIT), "not nested"),
        (lambda: fs.add1(FIT.update(dispersion="~ x"), "dispersion ~ . + arm", test="F"), "has no F test"),
        (lambda: fs.lmer("y ~ x + (1 | visit)", DATA, correlation="ar1(visit | id)"), "cross the levels"),
        (lambda: fs.lmer("y ~ x + (1 | id)", DATA).correlation, "independent errors"),
        (lambda: fs.lmer("y ~ x + (1 | site)", DATA).tidy(cov="CR2", cluster="id"), "whole groups"),
        (lambda: fs.gam("count ~ s(x)", DATA, "poisson", correlation="ar1(visit | id)"), "Gaussian gam"),
        (lambda: fs.gam("y ~ s(x)", DATA, method="gcv", correlation="ar1(visit | id)"), "reml"),
        (lambda: fs.gam("y ~ s(x, edf=4)", DATA, correlation="ar1(visit | id)"), "takes no edf="),
        (lambda: fs.gls("y ~ x + factor(id)", DATA, "exchangeable(id)"), "its own effect"),
        (lambda: fs.lmer("y ~ x + (x | id)", DATA, correlation="exchangeable(id)"), "its own effect"),
        (lambda: fs.gam("y ~ s(x) | id", DATA, correlation="exchangeable(id)"), "its own effect"),
        (lambda: fs.gam("y ~ s(factor(id), bs='re')", DATA, correlation="exchangeable(id)"), "own effect"),
        (lambda: fs.gee("weight ~ Time", CHICKS, "gaussian", "unstructured(Time | Chick)"), "no solution"),
        (lambda: fs.gee("event ~ x", DATA), "needs the series"),
        (lambda: fs.gee("event ~ y", DATA, "binomial", "exchangeable(id)"), "separate"),
        (lambda: fs.gee("y ~ x", DATA, "student_t", "exchangeable(id)"), "gaussian"),
        (lambda: fs.gee("event ~ x", DATA, "binomial", "ar1(I(visit + 9 * id))"), "several series"),
    ],
)
def test_what_cannot_be_done_is_refused_with_its_cause(call, message):
    with pytest.raises(fs.Error, match=message):
        call()


def test_anova_tests_a_correlation_and_a_dispersion_by_their_likelihoods():
    fits = [
        fs.lm("y ~ x + arm", DATA),
        FIT,
        FIT.update(correlation="unstructured(visit | id)", dispersion="~ visit"),
    ]
    table = fs.anova(*fits)
    assert table["df"].tolist()[1:] == [1, 10]
    assert_allclose(table["log_likelihood"][1:], [fit.update(reml=False).log_likelihood for fit in fits[1:]])


def test_drop1_tests_the_terms_of_a_dispersion_only_by_refits():
    fit = FIT.update(dispersion="~ visit")
    assert list(fs.drop1(fit).index) == ["x", "arm"]
    gain = fit.update(reml=False).log_likelihood - FIT.update(reml=False).log_likelihood
    assert fs.drop1(fit, test="Chisq").loc["dispersion~visit", "chisq"] == pytest.approx(2 * gain)


def test_an_exchangeable_correlation_goes_with_a_slope_for_each_series():
    assert 0 < fs.lmer("y ~ x + (0 + x | id)", DATA, correlation="exchangeable(id)").correlation < 1


def test_drop1_of_a_gam_calls_its_likelihoods_deviances():
    fit = fs.gam("y ~ s(x) + arm", DATA, correlation="ar1(visit | id)")
    assert fs.drop1(fit).loc["<none>", "deviance"] == pytest.approx(-2 * fit.log_likelihood)


def test_the_bootstrap_draws_whole_series_or_else_new_errors():
    drawn = fs.bootstrap(FIT, draws=60)
    assert "whole series" in drawn.description
    assert_allclose(drawn.tidy()["std_error"], FIT.tidy(cluster="id")["std_error"], rtol=0.3)
    one = fs.gls("y ~ 1", {"y": series(0.7), "t": np.arange(400)}, "ar1(t)")
    assert_allclose(fs.bootstrap(one, draws=60).tidy()["std_error"], one.tidy()["std_error"], rtol=0.3)


def test_a_curve_no_longer_follows_correlated_noise():
    x = np.linspace(0, 10, 300)
    d = {"x": x, "y": np.sin(x) + 0.18 * series(0.8, 300)}
    rough = fs.gam("y ~ s(x, k=60)", d)
    fit = rough.update(correlation="ar1(x)")
    assert 'correlation="ar1(x)"' in notes(rough)
    assert "serially correlated" not in notes(fit)
    assert fit.edf < 12 < 30 < rough.edf
    assert np.std(fit.fitted - np.sin(x)) < 0.8 * np.std(rough.fitted - np.sin(x))


def test_a_long_series_needs_no_matrix_of_its_pairs():
    n = 100_000
    fit = fs.gls("y ~ t", {"y": series(0.5, n), "t": np.arange(n)}, "ar1(t)")
    assert fit.correlation == pytest.approx(0.5, abs=0.01)
    assert fit.hatvalues.sum() == pytest.approx(2)
    with pytest.raises(fs.Error, match="only in small samples"):
        fit.tidy(cov="KR")


def test_the_plot_shows_the_correlation_and_that_the_fit_removes_it():
    d = pd.DataFrame({"y": series(0.7), "t": np.arange(400)}).sample(frac=1, random_state=0)
    ax = fs.gls("y ~ 1", d, "ar1(t)").plot("autocorrelation", lags=3)
    raw, normalised = (line.get_ydata() for line in ax.lines[:2])
    plain = fs.lm("y ~ 1", d).plot("autocorrelation", x="t", lags=3).lines[0].get_ydata()
    plt.close("all")
    e = (d["y"] - d["y"].mean()).sort_index().to_numpy()
    assert_allclose(plain, [np.mean(e[k:] * e[:-k]) / e.var() for k in (1, 2, 3)])
    assert_allclose(raw, plain, atol=0.01)
    assert np.abs(normalised).max() < 0.1
