"""The lasso and the elastic net, against glmnet and against the conditions for a minimum."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from support import reference

import formulasmooth as fs
from formulasmooth._families.names import family_named
from formulasmooth._models.lasso.path import ElasticNet, LassoRows

CARS = fs.datasets.load("mtcars")
CASES = reference("course")["lasso"]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["formula"])
def test_agrees_with_glmnet(case):
    fit = fs.lasso(case["formula"], CARS.head(case["rows"]), **case["options"])
    assert_allclose(fit.coef, case["coef"], rtol=1e-5)


@pytest.mark.parametrize("case", [case for case in CASES if "cv" in case], ids=lambda case: case["formula"])
def test_the_search_agrees_with_cv_glmnet(case):
    search = fs.lasso(case["formula"], CARS, **case["options"] | {"penalty": "cv"}).tuning[::-1].head(30)
    assert search["penalty"].iloc[0] == pytest.approx(case["top"], rel=1e-6)
    first = 1 if case["options"]["alpha"] == 0 else 0  # glmnet makes the first penalty of a ridge infinite
    assert_allclose(search["cv"][first:], case["cv"][first:], rtol=1e-3)
    assert_allclose(search["std_error"][first:], case["std_error"][first:], rtol=3e-3)


def test_the_two_rules_pick_from_the_search():
    least, simple = (fs.lasso("mpg ~ .", CARS, penalty=rule) for rule in ("cv", "cv1se"))
    search = least.tuning.set_index("penalty")
    assert least.penalty == search["cv"].idxmin()
    near = search["cv"] <= search.loc[least.penalty, ["cv", "std_error"]].sum()
    assert simple.penalty == search.index[near].max() > least.penalty
    assert_allclose(least.coef, least.update(penalty=least.penalty).coef)
    held = fs.cross_validate(least.update(penalty=least.penalty)).attrs["overall"]
    assert held == pytest.approx(search["cv"].min())


@pytest.mark.parametrize("alpha", [1, 0.1])
@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
def test_wide_data_with_copies_meet_the_conditions_for_a_minimum(family, alpha):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(20, 70))
    x[:, 1], x[:, 2] = x[:, 0], x[:, 3] + x[:, 4]
    y = (x[:, 0] + x[:, 2] > 0) * 1.0 if family == "binomial" else rng.poisson(np.exp(x[:, 0] + x[:, 2] / 2))
    data = pd.DataFrame(x).add_prefix("x").assign(y=y, constant=0.1)
    fit = fs.lasso("y ~ .", data, penalty=0.004, alpha=alpha, family=family)
    slopes, unit = fit.coef.to_numpy()[1:-1] * x.std(axis=0), y.std() if family == "gaussian" else 1
    pull = (y - fit.fitted) @ (x / x.std(axis=0)) / 20 / 0.004 - (1 - alpha) * slopes / unit
    assert_allclose(pull[slopes != 0], alpha * np.sign(slopes[slopes != 0]), rtol=1e-6)
    assert np.abs(pull).max() < alpha * (1 + 1e-6)
    assert fit.coef["constant"] == 0
    assert fit.coef["x1"] == pytest.approx(0 if alpha == 1 else fit.coef["x0"])


@pytest.mark.parametrize(("family", "alpha"), [("gaussian", 1), ("poisson", 1), ("poisson", 0.4)])
def test_hat_values_say_how_the_fit_moves_with_the_response(family, alpha):
    data = CARS.assign(carb=CARS.carb * 1.0)
    fit = fs.lasso("carb ~ wt + hp + qsec + am + disp", data, penalty=0.1, alpha=alpha, family=family)
    data.iloc[3, -1] += 5e-8
    moved = (fit.update(data=data).fitted - fit.fitted).iloc[3] / 5e-8
    assert fit.hatvalues.iloc[3] == pytest.approx(moved, rel=1e-4)
    assert fit.edf == pytest.approx(fit.hatvalues.sum())
    assert (fit.edf == pytest.approx((fit.coef != 0).sum())) == (alpha == 1)


def test_alpha_zero_is_ridge_at_the_converted_penalty():
    net = fs.lasso("mpg ~ wt + hp + disp", CARS, penalty=2, alpha=0)
    ridge = fs.ridge(net.formula, CARS, penalty=2 * len(CARS) / CARS.mpg.std(ddof=0))
    assert_allclose(net.coef, ridge.coef)
    assert_allclose(net.hatvalues, ridge.hatvalues)


def test_the_path_and_its_plots_hold_the_fit_at_each_penalty():
    fit = fs.lasso("mpg ~ wt + hp + drat", CARS, alpha=0.7)
    path, search = fit.path, fit.tuning.set_index("penalty")
    other = fit.update(penalty=path.index[-20])
    assert_allclose(path.iloc[-20], other.coef)
    assert search["edf"].iloc[-20] == pytest.approx(other.edf)
    assert (path.loc[fit.penalty] == fit.coef).all()
    assert not path.iloc[-1, 1:].any()
    [line] = [line for line in fit.plot("path").lines if line.get_label() == "wt"]
    assert_allclose(line.get_ydata(), path["wt"] * CARS.wt.std(ddof=0))
    assert_allclose(fit.plot("tuning").lines[0].get_ydata(), search["cv"])
    assert not [each for each in fit.plot(x="wt").collections if each.get_gid() == "band"]
    pyplot.close("all")


def test_no_p_value_is_reported():
    fit = fs.lasso("mpg ~ wt + hp + gear", CARS, penalty=2)
    assert list(fit.tidy()) == ["estimate"]
    assert "Pr(" not in (text := str(fit.summary()))
    assert "2 of 3 columns are active" in text


def test_means_have_estimates_and_no_errors():
    fit = fs.lasso("mpg ~ wt + factor(am)", CARS, penalty=0.01)
    means = fs.means(fit, "am")
    assert_allclose(means["estimate"], fit.predict({"wt": [CARS.wt.mean()] * 2, "am": [0, 1]}))
    assert means["std_error"].isna().all()


@pytest.mark.parametrize("unit", [1e-170, 1e170])
def test_a_column_in_an_extreme_unit_is_not_taken_for_a_constant(unit):
    fit = fs.lasso("mpg ~ wt + hp", CARS, penalty=1)
    assert_allclose(fit.update(data=CARS.assign(wt=CARS.wt * unit)).fitted, fit.fitted)


def test_a_large_penalty_leaves_the_mean():
    fit = fs.lasso("am ~ wt + hp", CARS, penalty=5, family="binomial")
    assert_allclose(fit.fitted, CARS.am.mean())
    assert "0 of 2 columns are active" in str(fit.summary())


@pytest.mark.parametrize(
    ("ask", "says"),
    [
        (lambda fit: fit.update(penalty=0), "penalty must be a positive number.*fs.lm"),
        (lambda fit: fit.update(penalty="gcv"), "not 'gcv'"),
        (lambda fit: fit.update(alpha=2), "alpha must be a number from 0"),
        (lambda fit: fit.update(family="gamma"), "family='gamma'.*'poisson'"),
        (lambda fit: fit.update(folds=1), "folds must be"),
        (lambda fit: fit.update(". ~ 1"), "needs a predictor that varies"),
        (lambda fit: fit.update("I(carb == 8) ~ .", family="binomial", penalty="cv"), "fold.*0 in every row"),
        (lambda fit: fit.confint(), "no standard errors"),
        (lambda fit: fit.tidy(cov="HC3"), "no standard errors"),
        (lambda fit: fit.predict(interval="confidence"), "no standard errors"),
        (lambda fit: fs.linear_hypothesis(fit, "wt = 0"), "no standard errors"),
        (lambda fit: fs.anova(fit), "no analysis of variance"),
        (lambda fit: fit.smoother_matrix(), "no smoother matrix"),
        (lambda fit: fit.tuning, "not chosen by a search"),
    ],
)
def test_a_refusal_says_why(ask, says):
    with pytest.raises(fs.Error, match=says):
        ask(fs.lasso("mpg ~ wt + hp", CARS, penalty=1))


def test_the_search_gives_the_edf_of_a_net_with_more_active_columns_than_rows():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(12, 61))).add_prefix("x")
    search = fs.lasso("x0 ~ .", data, alpha=0.01, folds=3).tuning
    fit = fs.lasso("x0 ~ .", data, alpha=0.01, penalty=search["penalty"].iloc[0])
    assert (fit.coef != 0).sum() > 2 * len(data)
    assert search["edf"].iloc[0] == pytest.approx(fit.hatvalues.sum())


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
@pytest.mark.parametrize(("n", "p", "alpha"), [(200, 80, 1), (200, 80, 0.5), (40, 150, 1)])
def test_a_path_with_kept_factors_and_weights_equals_each_penalty_alone(family, n, p, alpha):
    rng = np.random.default_rng(0)
    x = rng.standard_t(3, (n, p)).round(1) + rng.normal(size=(n, 1))
    x[:, 1] = x[:, 0]
    y = rng.poisson(np.exp(np.tanh(x[:, 0] - x[:, 2]) * 2)).clip(max=1 if family == "binomial" else 99)
    rows = LassoRows(x, y.astype(float), rng.lognormal(size=n), rng.normal(size=n) / 4)
    net = ElasticNet(rows, family_named(family), alpha, True)

    def objective(point):
        size = alpha * np.abs(point.slopes).sum() + (1 - alpha) * point.slopes @ point.slopes / (2 * net.unit)
        return point.deviance / 2 + point.penalty * size

    for point in list(net.path())[5::17]:
        alone = net.at(point.penalty)
        score = net.family.working(rows.y, alone.intercept + net.x @ alone.slopes + rows.offset).score
        pull = ((net.weights * score) @ net.x - net.ridge(point.penalty) * alone.slopes) / point.penalty
        assert_allclose(pull[alone.slopes != 0], alpha * np.sign(alone.slopes[alone.slopes != 0]), rtol=1e-6)
        assert np.abs(pull).max() < alpha * (1 + 1e-6)
        assert objective(point) == pytest.approx(objective(alone), rel=1e-8)
