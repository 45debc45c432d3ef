"""``fs.ridge`` against MASS and against its definition."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import reference

import formulasmooth as fs
from formulasmooth._models.linear.ridge import RidgePath
from formulasmooth._numerics.qr import merge, reduce

CARS = fs.datasets.load("mtcars")
FORMULA = "mpg ~ wt + hp + disp"


def coefficient_map(x, w, penalty):
    """The matrix that takes y to the coefficients, intercept first."""
    spread = w @ (x - w @ x / w.sum()) ** 2 / len(x)
    x = np.column_stack([np.ones(len(x)), x])
    return np.linalg.solve(x.T * w @ x + penalty * np.diag(np.r_[0, spread]), x.T * w)


@pytest.mark.parametrize("case", reference("ridge"), ids=lambda case: case["formula"])
def test_coefficients_are_those_of_mass(case):
    fit = fs.ridge(case["formula"], CARS.head(case["rows"]), penalty=case["penalty"])
    assert_allclose(fit.coef, case["coef"], rtol=1e-9)


def test_a_weighted_fit_and_its_covariance_follow_the_definition():
    x, w = CARS[["wt", "hp", "disp"]].to_numpy(), CARS["carb"].to_numpy(float)
    fit, linear = fs.ridge(FORMULA, CARS, weights="carb", penalty=3), coefficient_map(x, w, 3)
    assert_allclose(fit.coef, linear @ CARS["mpg"])
    assert_allclose(fit.smoother_matrix(), np.column_stack([np.ones(32), x]) @ linear, atol=1e-12)
    assert_allclose(fit.vcov(), fit.sigma**2 * (linear / w) @ linear.T)
    assert_allclose(fit.vcov(cov="HC0"), linear * fit.residuals.to_numpy() ** 2 @ linear.T)
    assert_allclose(fit.update(weights=1000 * w).coef, fit.coef)


@pytest.mark.parametrize("criterion", ["gcv", "loocv"])
def test_the_search_beats_every_penalty_on_a_grid(criterion):
    fit = fs.ridge(FORMULA, CARS, weights="gear", penalty=criterion)
    others = [getattr(fit.update(penalty=penalty), criterion) for penalty in np.geomspace(1e-3, 1e3, 25)]
    assert getattr(fit, criterion) <= min(others)
    assert fit.tuning[criterion].min() == pytest.approx(getattr(fit, criterion))


def test_edf_sets_the_penalty():
    fit = fs.ridge(FORMULA, CARS, edf=2.5)
    assert fit.edf == pytest.approx(2.5)
    assert_allclose(fit.update(penalty=fit.penalty).coef, fit.coef)


def test_no_penalty_is_least_squares_with_its_aliased_columns():
    formula = "mpg ~ wt + I(2 * wt) + hp"
    assert_allclose(fs.ridge(formula, CARS, penalty=0).tidy(), fs.lm(formula, CARS).tidy())


@pytest.mark.parametrize("penalty", [1e-40, 2, "gcv"])
def test_twin_columns_share_their_effect(penalty):
    coef = fs.ridge("mpg ~ wt + twin + hp", CARS.assign(twin=CARS.wt / 3 + 0.1), penalty=penalty).coef
    assert coef["twin"] == pytest.approx(3 * coef["wt"])


def test_a_constant_column_is_aliased():
    fit, without = (fs.ridge(f, CARS.assign(c=0.1), penalty=2) for f in ("mpg ~ c + wt", "mpg ~ wt"))
    assert_allclose(fit.coef, np.insert(without.coef.to_numpy(), 1, np.nan))
    assert_allclose(fit.fitted, without.fitted)


def test_the_unit_and_origin_of_a_column_do_not_matter():
    moved = CARS.assign(hp=CARS.hp + 1.7e9, wt=CARS.wt * 1e-9)
    assert_allclose(fs.ridge(FORMULA, moved).fitted, fs.ridge(FORMULA, CARS).fitted, rtol=1e-6)


def test_there_may_be_far_more_columns_than_rows():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(20, 300)), rng.normal(size=20)
    fit = fs.ridge("y ~ .", pd.DataFrame(x).add_prefix("x").assign(y=y), penalty=50)
    assert_allclose(fit.coef, coefficient_map(x, np.ones(20), 50) @ y, atol=1e-12)
    assert fit.update(edf=10).edf == pytest.approx(10)


def test_each_row_of_the_path_is_a_fit():
    fit = fs.ridge(FORMULA, CARS)
    path = fit.path
    assert fit.penalty in path.index
    for penalty in path.index[[0, len(path) // 2, -1]]:
        assert_allclose(path.loc[penalty], fit.update(penalty=penalty).coef)


def test_the_merged_factors_of_parts_give_the_fit_and_its_gcv():
    x, y = fs.model_matrix(FORMULA, CARS).to_numpy(), CARS["mpg"].to_numpy()
    parts = [reduce(x[rows], y[rows], intercept=True) for rows in (slice(3), slice(3, None))]
    path, fit = RidgePath(merge(parts), intercept=True), fs.ridge(FORMULA, CARS, penalty=2)
    assert_allclose(path.estimates(2), fit.coef)
    assert_allclose([path.path.edf(2), path.path.rss(2)], [fit.edf, fit.rss])


def test_the_summary_gives_the_penalty_and_admits_the_bias():
    text = " ".join(str(fs.ridge(FORMULA, CARS, penalty=2.5).summary()).split())
    assert "Penalty: 2.5" in text and "biased towards zero" in text


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ({"penalty": -1}, "at least 0"),
        ({"penalty": [1, 2]}, "penalty"),
        ({"penalty": "aic"}, "gcv"),
        ({"edf": 9}, "at most 4"),
        ({"edf": 2, "penalty": 1}, "one of them"),
    ],
)
def test_bad_penalties_are_refused(arguments, says):
    with pytest.raises(fs.Error, match=says):
        fs.ridge(FORMULA, CARS, **arguments)
