import numpy as np
import pandas as pd
import pytest

import formulasmooth as fs

CARS, MTCARS, IRIS = (fs.datasets.load(name) for name in ("cars", "mtcars", "iris"))


def test_compare_stacks_glance_rows_under_distinct_labels():
    line, curve = fs.lm("dist ~ speed", CARS), fs.loess("dist ~ speed", CARS)
    table = fs.compare(line, line, curve=curve, counts=fs.glm("dist ~ speed", CARS, family="poisson"))
    assert table.index.tolist() == ['lm("dist ~ speed")', 'lm("dist ~ speed") [2]', "curve", "counts"]
    assert table.loc["curve", "loocv"] == curve.loocv
    assert table["deviance"].notna().tolist() == [False, False, False, True]


def test_compare_takes_classifiers():
    fits = {method: fs.classify("Species ~ Petal.Width", IRIS, method=method) for method in ("lda", "knn")}
    assert fs.compare(**fits).loc["lda", "error_rate"] == fits["lda"].error_rate


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: fs.lm("dist ~ speed", CARS.iloc[1:]), "different rows"),
        (lambda: fs.lm("log(dist) ~ speed", CARS), "different responses"),
        (lambda: fs.density("~ dist", CARS), "has no response"),
        (lambda: fs.classify("I(dist > 40) ~ speed", CARS, method="lda"), "error rate"),
    ],
)
def test_compare_refuses_unlike_fits(other, message):
    with pytest.raises(fs.Error, match=message):
        fs.compare(fs.lm("dist ~ speed", CARS), other())


def test_one_fold_per_row_is_leave_one_out_with_weights_gaps_and_repeated_labels():
    data = MTCARS.set_axis([0, 1] * 16).assign(hp=lambda d: d["hp"].where(d["hp"] < 300))
    fit = fs.lm("mpg ~ wt + hp + offset(qsec / 9)", data, weights=np.arange(32.0))
    assert fs.cross_validate(fit, folds=fit.nobs).attrs["overall"] == pytest.approx(fit.loocv)


def test_design_and_tuning_are_redone_without_the_held_out_group():
    half = np.arange(50) % 2
    for make in (lambda d: fs.knn("dist ~ speed", d), lambda d: fs.lm("dist ~ ns(speed, 3)", d)):
        held = [(CARS[half != k], CARS[half == k]) for k in (0, 1)]
        expected = [((test["dist"] - make(train).predict(test)) ** 2).mean() for train, test in held]
        assert sorted(fs.cross_validate(make(CARS), 2, groups=half)) == pytest.approx(sorted(expected))


def test_folds_follow_the_seed():
    fit = fs.lm("dist ~ z", CARS, env={"z": CARS["speed"].to_numpy()})
    assert fs.cross_validate(fit).equals(fs.cross_validate(fit.update("dist ~ speed")))
    assert not fs.cross_validate(fit, seed=1).equals(fs.cross_validate(fit))


def test_a_level_seen_only_in_the_held_out_fold_is_left_out_with_a_warning():
    with pytest.warns(fs.FitWarning, match="Ferrari Dino, Maserati Bora"):
        assert fs.cross_validate(fs.lm("mpg ~ factor(carb)", MTCARS), 4).notna().all()


def test_glm_gives_deviance_and_a_classifier_its_error_rate():
    y = MTCARS["carb"].to_numpy()
    mu = (y.sum() - y) / 31
    errors = fs.cross_validate(fs.glm("carb ~ 1", MTCARS, family="poisson"), 32)
    assert (errors.name, errors.mean()) == (
        "deviance",
        pytest.approx(2 * np.mean(y * np.log(y / mu) - y + mu)),
    )
    fit = fs.classify("Species ~ Sepal.Width", IRIS.iloc[::3], method="knn", k=5)
    errors = fs.cross_validate(fit, 50)
    assert (errors.name, errors.mean()) == ("error_rate", pytest.approx(fit.loocv))


@pytest.mark.parametrize(
    "options", [{"folds": 1}, {"folds": 51}, {"seed": -1}, {"groups": np.arange(50) % 3}]
)
def test_impossible_folds_are_refused(options):
    with pytest.raises(fs.Error, match="folds|seed"):
        fs.cross_validate(fs.lm("dist ~ speed", CARS), **options)


def truth(data):
    return 20 * np.sin(data["speed"] / 3)


def test_bias_and_variance_agree_with_monte_carlo():
    rng, weights = np.random.default_rng(0), np.linspace(0.5, 2, 50)
    fit, at = fs.knn("dist ~ speed", CARS, k=9, weights=weights), pd.DataFrame({"speed": [5.0, 12.5, 21.0]})
    errors, train, test = [], [], []
    for _ in range(400):
        y, fresh = truth(CARS).to_numpy() + 5 * rng.normal(size=(2, 50)) / np.sqrt(weights)
        refit = fit.update(data=CARS.assign(dist=y))
        errors.append(refit.predict(at) - truth(at))
        train.append(refit.rss / weights.sum())
        test.append(np.average((fresh - refit.fitted) ** 2, weights=weights))
    exact, swept = fs.bias_variance(fit, truth, 5, at), fs.bias_variance(fit, truth, 5, k=[3, 9]).loc[9]
    np.testing.assert_allclose(exact["bias"], np.mean(errors, axis=0), atol=0.3)
    np.testing.assert_allclose(exact["variance"], np.var(errors, axis=0), rtol=0.2)
    np.testing.assert_allclose(exact["mse"], np.mean(np.square(errors), axis=0), rtol=0.2)
    np.testing.assert_allclose(
        swept[["train_error", "test_error"]], np.mean([train, test], axis=1), rtol=0.03
    )


def test_a_true_linear_model_has_no_bias_and_variance_sigma_squared_times_hat():
    fit = fs.lm("dist ~ speed + offset(speed**2)", CARS)
    table = fs.bias_variance(fit, lambda d: 1 + d["speed"] ** 2, 3)
    np.testing.assert_allclose(table["bias"], 0, atol=1e-10)
    np.testing.assert_allclose(table["variance"], 9 * fit.hatvalues)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"truth": [1, 2]}, "function"),
        ({"truth": lambda d: [1, 2]}, "one number for each"),
        ({"sigma": -1}, "sigma"),
        ({"sigma": lambda d: d["speed"] - 5}, "negative in rows 0, 1"),
        ({"span": [0.5], "at": CARS[:0]}, "no complete row"),
        ({"span": 0.5}, "list of its values"),
        ({"k": [1, 2]}, "no argument"),
    ],
)
def test_bias_variance_refuses_bad_input(arguments, message):
    with pytest.raises(fs.Error, match=message):
        fs.bias_variance(fs.loess("dist ~ speed", CARS), **{"truth": truth, "sigma": 1} | arguments)


@pytest.mark.parametrize("response", ["carb", "factor(carb)"])
@pytest.mark.parametrize("prior", [None, np.arange(1, 7) / 21])
def test_a_class_seen_only_in_the_held_out_fold_counts_as_wrong(response, prior):
    fit = fs.classify(f"{response} ~ hp", MTCARS, method="lda", prior=prior)
    wrong = []
    for label, row in MTCARS.iterrows():
        others = MTCARS.drop(label)
        shares = None if prior is None else prior[np.isin([1, 2, 3, 4, 6, 8], others["carb"])]
        refit = fs.classify(
            "carb ~ hp", others, method="lda", prior=prior if prior is None else shares / shares.sum()
        )
        wrong.append(refit.predict({"hp": [row["hp"]]}).iloc[0] != row["carb"])
    assert fs.cross_validate(fit, 32).mean() == pytest.approx(np.mean(wrong))


def test_interpolating_refits_are_scored_without_a_warning():
    data = pd.DataFrame({"speed": np.arange(20.0) ** 1.1, "dist": np.sin(np.arange(20.0))})
    swept = fs.bias_variance(fs.knn("dist ~ speed", data, k=3), truth, 2, k=[1, 3])
    assert swept.loc[1].tolist() == pytest.approx([20, 0, 4, 0, 8])
    with pytest.warns(fs.FitWarning, match="passes through all"):
        fit = fs.knn("dist ~ speed", data, k=1)
    assert fs.cross_validate(fit, 20).mean() == pytest.approx(fit.loocv)


def test_bias_with_no_data_near_is_nan_with_a_warning():
    fit = fs.locpoly("dist ~ speed", CARS, bandwidth=5, kernel="tricube")
    with pytest.warns(fs.FitWarning, match="no data near rows 1"):
        assert fs.bias_variance(fit, truth, 1, {"speed": [10, 99]})["mse"].isna().tolist() == [False, True]


def test_a_sweep_cannot_make_the_fit_nonlinear():
    with pytest.raises(fs.Error, match="linear in the response"):
        fs.bias_variance(fs.glm("dist ~ speed", CARS, family="gaussian"), truth, 1, link=["log"])
