"""Quantile regression, against quantreg and against a general linear programme."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from scipy.optimize import linprog
from support import reference

import formulasmooth as fs
from formulasmooth._models.quantile import simplex

AIR = fs.datasets.load("airquality").dropna()
either_solution = pytest.mark.filterwarnings("ignore:The solution may not be unique")


def least_loss(x, y, tau):
    """By duality, the most of y'a, where x'a = 0 and each a lies between tau - 1 and tau."""
    return -linprog(-y, A_eq=x.T, b_eq=np.zeros(x.shape[1]), bounds=(tau - 1, tau)).fun


@pytest.mark.parametrize("case", reference("course")["rq"], ids=lambda case: case["formula"])
def test_agrees_with_quantreg(case):
    fit = fs.rq(case["formula"], fs.datasets.load(case["data"]), **case["options"])
    assert_allclose(fit.coef, case["coef"], rtol=1e-9)
    assert_allclose(fit.tidy()["std_error"], case["se"], rtol=1e-6)
    assert_allclose(fit.tidy()["p_value"], case["p"], atol=1e-6)
    if case["options"]["weights"] is None:  # quantreg leaves the weights out of these
        assert_allclose([fit.check_loss, fit.aic], [case["loss"], case["aic"]])


def test_whole_weights_count_rows_and_their_unit_does_not_change_the_aic():
    fit = fs.rq("Ozone ~ Wind + Temp", AIR, weights="Month")
    repeated = fs.rq(fit.formula, AIR.loc[AIR.index.repeat(AIR.Month)])
    assert_allclose([*fit.coef, fit.check_loss], [*repeated.coef, repeated.check_loss])
    assert fit.update(weights=AIR.Month / 7).aic == pytest.approx(fit.aic)


@either_solution
@pytest.mark.parametrize("sampled", [False, True])
@pytest.mark.parametrize("tau", [0.02, 0.5, 0.8])
@pytest.mark.parametrize("kind", ["heavy tails", "ties", "mostly zero"])
def test_the_loss_is_the_least_possible(kind, tau, sampled, monkeypatch):
    rng, n = np.random.default_rng(2), 900
    if sampled:
        monkeypatch.setattr(simplex, "FEWEST_SAMPLED", 10)
        monkeypatch.setattr(simplex, "BAND", 1.0)
    data = pd.DataFrame({"x": rng.integers(0, 4, n), "g": ["rare"] + [*rng.choice(["a", "b"], n - 1)]})
    noise = {
        "heavy tails": rng.standard_cauchy(n),
        "ties": rng.integers(0, 3, n),
        "mostly zero": rng.poisson(0.1, n),
    }
    fit = fs.rq("y ~ x + g", data := data.assign(y=noise[kind] * (1.0 + data.x)), tau=tau)
    want = least_loss(fit.model_matrix().to_numpy(), data.y.to_numpy(), tau)
    assert fit.check_loss == pytest.approx(want, rel=1e-9)


def test_a_row_above_the_fit_may_rise_without_limit():
    fit = fs.rq("Ozone ~ Wind + Temp", AIR)
    raised = AIR.assign(Ozone=AIR.Ozone.mask(fit.residuals > 20, 1e15))
    assert_allclose(fit.update(data=raised).tidy()["estimate"], fit.coef, rtol=1e-10)


def test_errors_follow_the_units_of_the_response():
    fit = fs.rq("Ozone ~ Wind + Temp", AIR)
    small = fit.update(data=AIR.assign(Ozone=AIR.Ozone * 1e-12))
    assert_allclose(small.tidy()["std_error"], fit.tidy()["std_error"] * 1e-12, rtol=1e-8)


def test_of_tied_solutions_the_lowest_is_taken_with_a_warning():
    for y in ([1, 2, 3, 4], [4, 3, 2, 1], [3, 1, 4, 2]):
        with pytest.warns(fs.FitWarning, match="may not be unique"):
            assert fs.rq("y ~ 1", {"y": y}).coef.iloc[0] == pytest.approx(2)


@either_solution
def test_errors_are_nan_with_a_warning_if_ties_hide_the_density():
    fit = fs.rq("y ~ x", {"x": np.arange(60), "y": 1.0 * (np.arange(60) % 20 == 3)})
    with pytest.warns(fs.FitWarning, match="standard errors are NaN"):
        assert fit.tidy()["std_error"].isna().all()


def test_held_out_rows_are_scored_by_the_check_loss():
    data = AIR.head(15)
    fit = fs.rq("Ozone ~ Solar.R", data, tau=0.71)
    errors = [
        data.Ozone[row] - fit.update(data=data.drop(row)).predict(data.loc[[row]]).iloc[0]
        for row in data.index
    ]
    scores = fs.cross_validate(fit, folds=15)
    assert scores.name == "check_loss"
    assert scores.mean() == pytest.approx(np.mean([max(0.71 * e, -0.29 * e) for e in errors]))
    assert fs.compare(fit, test=data)["test_error"].iloc[0] == pytest.approx(fit.check_loss / 15)
    mixed = fs.compare(fit, fs.lm(fit.formula, data), test=data)
    assert mixed["test_error"].iloc[0] == pytest.approx((fit.residuals**2).mean())


def test_pseudo_r_squared_compares_with_a_constant():
    fit = fs.rq("Ozone ~ Wind + Temp", AIR, tau=0.71, weights="Day")
    assert fit.r_squared == pytest.approx(1 - fit.check_loss / fit.update(". ~ 1").check_loss)
    assert f"{fit.r_squared:.4g}" in str(fit.summary())


def test_the_plots_draw_each_quantile():
    fit, taus = fs.rq("Ozone ~ Solar.R", AIR), [0.23, 0.81]
    drawn = [line for line in fit.plot("quantiles", tau=taus).lines if line.get_gid() == "curve"]
    assert len(drawn) == 2
    for line in drawn:
        want = fit.update(tau=float(line.get_label())).predict({"Solar.R": line.get_xdata()})
        assert_allclose(line.get_ydata(), want)
    ax = fit.plot("coefficients", tau=taus, terms="Solar.R")
    assert_allclose(ax.lines[0].get_ydata(), [fit.update(tau=tau).coef["Solar.R"] for tau in taus])
    assert ax.lines[1].get_ydata()[0] == pytest.approx(fs.lm(fit.formula, AIR).coef["Solar.R"])
    pyplot.close("all")


@pytest.mark.parametrize(
    ("ask", "says"),
    [
        (lambda fit: fit.update(tau=1), "tau must lie between 0 and 1"),
        (lambda fit: fit.update(tau=[0.1, 0.9]), "one quantile.*plot"),
        (lambda fit: fit.hatvalues, "no hat values.*fs.lm"),
        (lambda fit: fit.loocv, "no hat values.*cross_validate"),
        (lambda fit: fit.influence(), "no hat values"),
        (lambda fit: fit.sigma, "no sigma"),
        (lambda fit: fit.gcv, "no hat values"),
        (lambda fit: fit.simulate(), "no sigma"),
        (lambda fit: fit.smoother_matrix(), "no smoother matrix"),
        (lambda fit: fit.plot("weights"), "no smoother matrix"),
        (lambda fit: fit.predict(interval="prediction"), "no prediction interval.*two quantiles"),
        (lambda fit: fs.anova(fit, fit.update(tau=0.31)), "differ in what they estimate"),
        (lambda fit: fit.plot("quantiles", tau=[]), "tau is empty"),
        (lambda fit: fit.plot("coefficients", terms="z"), "terms='z' must name"),
    ],
)
def test_a_refusal_says_why(ask, says):
    with pytest.raises(fs.Error, match=says):
        ask(fs.rq("Ozone ~ Wind + Temp", AIR))
