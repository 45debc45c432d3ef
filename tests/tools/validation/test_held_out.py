import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import formulasmooth as fs

CARS = fs.datasets.load("mtcars")


def test_each_fold_repeats_the_selection_of_terms():
    full = fs.lm("mpg ~ .", CARS)
    misses = [
        CARS.mpg[car] - fs.step(full.update(data=CARS.drop(car))).predict(CARS)[car] for car in CARS.index
    ]
    assert fs.cross_validate(fs.step(full), folds=32).mean() == pytest.approx(np.mean(np.square(misses)))


def test_a_fold_may_choose_a_factor_that_lacks_a_held_out_level():
    d = CARS.assign(mpg=CARS.mpg + 30 * (CARS.carb == 2))
    chosen = fs.step(fs.lm("mpg ~ 1", d), "~ wt + factor(carb)", criterion="bic")
    with pytest.warns(fs.FitWarning, match="Ferrari Dino, Maserati Bora are left out"):
        assert fs.cross_validate(chosen, folds=32).isna().sum() == 2


def test_the_other_columns_of_a_scope_given_as_a_fit_stay_out_of_the_pickle():
    d = CARS.assign(remark=["confidential", "other"] * 16)
    chosen = fs.step(fs.lm("mpg ~ 1", d), fs.lm("mpg ~ wt + drat", d))
    assert chosen.formula == "mpg ~ wt"
    assert b"confidential" not in pickle.dumps(chosen)


def test_test_error_is_over_the_rows_that_every_fit_can_predict():
    air = fs.datasets.load("airquality")
    train, test = air[::2].dropna(), air[1::2]
    fits = [fs.lm("log(Ozone) ~ Solar.R", train), fs.knn("log(Ozone) ~ Wind", train, k=9)]
    want = [((np.log(test.dropna().Ozone) - fit.predict(test.dropna())) ** 2).mean() for fit in fits]
    assert_allclose(fs.compare(*fits, test=test)["test_error"], want)
    with pytest.raises(fs.Error, match="no row"):
        fs.compare(*fits, test=test.assign(Ozone=np.nan))


def test_test_error_of_counts_is_on_their_proportions():
    fit, test = fs.glm("cbind(carb, gear) ~ hp", CARS[::2]), CARS[1::2]
    want = ((test.carb / (test.carb + test.gear) - fit.predict(test)) ** 2).mean()
    assert fs.compare(fit, test=test)["test_error"].item() == pytest.approx(want)


def test_classifiers_of_a_column_and_of_its_factor_compare_by_error_rate():
    train, test = CARS[::2], CARS[1::2].assign(wt=lambda d: d.wt.mask(d.hp == 110))
    fits = [fs.classify(f"{y} ~ wt", train, method="lda") for y in ("cyl", "factor(cyl)")]
    want = (fits[0].predict(test.dropna()) != test.dropna().cyl).mean()
    assert want > 0
    assert_allclose(fs.compare(*fits, test=test)["test_error"], want)


@pytest.mark.parametrize(
    ("model", "formula", "without"),
    [
        (fs.lm, "mpg ~ wt + rare", "mpg ~ wt"),
        (fs.lm, "mpg ~ 0 + rare + wt:rare + offset(am)", "mpg ~ wt + offset(am)"),
        (fs.gam, "mpg ~ s(wt, k=4) + rare", "mpg ~ s(wt, k=4)"),
    ],
)
def test_a_fold_may_leave_a_factor_one_level(model, formula, without):
    d = CARS.assign(rare=["yes"] + ["no"] * 31)
    with pytest.warns(fs.FitWarning, match="Mazda RX4 are left out"):
        errors = fs.cross_validate(model(formula, d), folds=2, groups=np.arange(32) < 8)
    want = ((d.mpg - model(without, d[8:]).predict(d))[1:8] ** 2).mean()
    assert np.isclose(errors, want).sum() == 1


def test_a_fold_may_leave_a_smooth_one_level():
    d = CARS.assign(g=["a"] * 8 + ["b"] * 24)
    with pytest.warns(fs.FitWarning, match="left out"):
        errors = fs.cross_validate(fs.gam("mpg ~ s(wt, by=g, k=3) + g", d), 2, groups=np.arange(32) < 12)
    want = ((d.mpg - fs.gam("mpg ~ s(wt, k=3)", d[12:]).predict(d))[8:12] ** 2).mean()
    assert np.isclose(errors, want).sum() == 1


@pytest.mark.filterwarnings("ignore:Rows Mazda RX4 are left out")
@pytest.mark.parametrize(("start", "scope"), [("wt + rare", None), ("wt", "~ . + rare")])
def test_a_search_may_have_a_candidate_with_a_rare_level(start, scope):
    d = CARS.assign(rare=["yes"] + ["no"] * 31)
    errors = fs.cross_validate(fs.step(fs.lm(f"mpg ~ {start}", d), scope, criterion=9))
    assert_allclose(errors, fs.cross_validate(fs.lm("mpg ~ wt", d)))


@pytest.mark.parametrize("scope", [None, "~ . + qsec + drat", "~ wt + hp + disp + I(gear^k) + drat"])
def test_a_pickled_search_can_be_repeated(scope):
    chosen = fs.step(fs.lm("mpg ~ wt + hp + disp + I(gear^k) + offset(am)", CARS, env={"k": 2}), scope)
    restored = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(chosen))))
    assert "disp" not in chosen.formula
    assert_allclose(fs.cross_validate(restored, 3), fs.cross_validate(chosen, 3))
