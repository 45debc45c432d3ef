import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from support import reference, state

import formulasmooth as fs
from formulasmooth._engine import objective
from formulasmooth._models.classify import parametric

R = reference("classify")
PENGUINS = fs.datasets.load("penguins").dropna().reset_index(drop=True)
IRIS = fs.datasets.load("iris")


def blobs(seed, n=40, classes=3, apart=1.2):
    rng = np.random.default_rng(seed)
    y = np.arange(n) % classes
    x = apart * rng.normal(size=(classes, 2))[y] + rng.normal(size=(n, 2))
    return pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": y, "w": rng.integers(1, 4, n)})


@pytest.mark.parametrize("r", R["discriminants"], ids=lambda r: f"{r['method']} {r['formula']}")
def test_discriminants_equal_those_of_mass(r):
    fit = fs.classify(r["formula"], PENGUINS, method=r["method"], prior=r["priors"])
    assert_allclose(fit.predict_proba(PENGUINS.iloc[R["at"]]), r["proba"], rtol=1e-8)
    assert_allclose(
        state(fit).predictor.probabilities(state(fit).rule.left_out())[R["at"]], r["left_out"], rtol=1e-8
    )
    assert (fit.error_rate, fit.loocv) == pytest.approx((r["error_rate"], r["loocv"]))


@pytest.mark.parametrize("r", R["logistic"], ids=lambda r: r["formula"])
def test_logistic_equals_multinom(r):
    fit = fs.classify(r["formula"], PENGUINS, method="logistic")
    assert_allclose(fit.predict_proba(PENGUINS.iloc[R["at"]]), r["proba"], atol=1e-6)
    assert_allclose(fit.coef, r["coef"], rtol=1e-5)
    assert fit.edf == r["edf"] == pytest.approx(fit.hatvalues.sum())


def test_logistic_for_two_classes_equals_glm():
    formula = "sex ~ body_mass_g + species"
    fit, same = fs.classify(formula, PENGUINS, method="logistic"), fs.glm(formula, PENGUINS)
    assert_allclose(fit.coef["male"], same.coef, rtol=1e-8)
    assert_allclose(fit.predict_proba()["male"], same.fitted, rtol=1e-8)
    assert_allclose(fit.hatvalues, same.hatvalues, rtol=1e-4)


def test_logistic_in_blocks_equals_logistic_in_one(monkeypatch):
    data = blobs(0, 700)
    whole = fs.classify("y ~ a + b", data, method="logistic")
    expected = whole.coef, whole.hatvalues
    monkeypatch.setattr(objective, "BLOCK_NUMBERS", 1)
    blocked = whole.update()
    assert_allclose(blocked.coef, expected[0], rtol=1e-10)
    assert_allclose(blocked.hatvalues, expected[1], rtol=1e-10)


def test_logistic_predicts_under_separation_and_withholds_its_coefficients():
    fit = fs.classify("Species ~ .", IRIS, method="logistic")
    assert_allclose(fit.predict_proba()["setosa"], IRIS["Species"] == "setosa", atol=1e-8)
    rest = fs.glm("Species ~ .", IRIS.iloc[50:])
    assert_allclose(fit.predict_proba()["virginica"].iloc[50:], rest.fitted, atol=1e-7)
    assert "separation" in str(fit.summary())
    with pytest.raises(fs.Error, match="separation"):
        _ = fit.coef


def test_logistic_splits_classes_that_all_but_touch():
    x = np.random.default_rng(0).normal(size=5000)
    assert fs.classify("y ~ x", {"x": x, "y": x > 0.3}, method="logistic").error_rate == 0


@pytest.mark.parametrize(
    ("method", "options"),
    [("lm", {}), ("knn", {"k": 5}), ("locpoly", {"bandwidth": 1.5}), ("loess", {"span": 0.9})],
)
def test_a_smoothers_scores_are_its_regressions_of_the_indicators(method, options):
    data, new = blobs(1).eval("w = w / 2"), blobs(2, 9) / 2
    fit = fs.classify("y ~ a + b", data, method=method, weights="w", **options)
    for label in fit.classes:
        one = getattr(fs, method)("y ~ a + b", data.assign(y=data["y"] == label), weights="w", **options)
        assert_allclose(fit.predict_scores(new)[label], one.predict(new), atol=1e-10)
    assert fit.edf == pytest.approx(one.edf)
    assert_allclose(fit.hatvalues, one.hatvalues)


@pytest.mark.filterwarnings("ignore:The fit passes through")
def test_tuning_minimises_the_leave_one_out_brier_score():
    data = blobs(3, 30)
    fit = fs.classify("y ~ a + b", data, method="knn")
    brier = [sum(fs.knn(f"I(y == {c}) ~ a + b", data, k=k).loocv for c in range(3)) for k in range(1, 30)]
    assert fit.k == 1 + np.argmin(brier)
    assert_allclose(fit.tuning["loocv"], brier)


@pytest.mark.parametrize(
    ("method", "options", "data"),
    [
        ("lm", {}, blobs(4)),
        ("knn", {"k": 4, "scale": False}, blobs(4)),
        ("locpoly", {"bandwidth": 1.5}, blobs(4)),
        ("lda", {"prior": [0.2, 0.3, 0.5]}, blobs(4)),
        ("qda", {"prior": [0.2, 0.3, 0.5]}, blobs(4)),
        ("logistic", {}, blobs(4)),
        ("logistic", {}, blobs(5, 24, apart=3)),
    ],
)
def test_leave_one_out_equals_fitting_without_each_row(method, options, data):
    data = data.eval("w = w * 0.7")
    fit = fs.classify("y ~ a + b", data, method=method, weights="w", **options)
    refits = pd.concat(fit.update(data=data.drop(i)).predict(data.loc[[i]]) for i in data.index)
    assert fit.augment()["loo_fitted"].tolist() == refits.tolist()
    assert fit.loocv == pytest.approx(np.average(refits != data["y"], weights=data["w"]))
    assert "one-step" not in str(fit.summary())


def test_the_summary_says_when_leave_one_out_is_approximate(monkeypatch):
    monkeypatch.setattr(parametric, "REFIT_BUDGET", 0)
    assert "one-step" in str(fs.classify("y ~ a + b", blobs(4), method="logistic").summary())


@pytest.mark.parametrize("method", ["lm", "logistic", "lda", "qda"])
def test_whole_weights_equal_repeated_rows(method):
    data = blobs(6)
    weighted = fs.classify("y ~ a + b", data, method=method, weights="w")
    repeated = fs.classify("y ~ a + b", data.loc[data.index.repeat(data["w"])], method=method)
    assert_allclose(weighted.predict_proba(data), repeated.predict_proba(data), atol=1e-9)
    assert_allclose(weighted.confusion_matrix(), repeated.confusion_matrix())


@pytest.mark.parametrize("method", ["lm", "logistic", "lda", "qda"])
def test_origins_units_and_aliased_columns_change_nothing(method):
    data = blobs(7).round(2)
    plain = fs.classify("y ~ a + b", data, method=method)
    moved = data.assign(a=100 * data["a"] + 1e8, b=data["b"] * 1e-9, c=data["b"] * 3, one=5.0)
    other = fs.classify("y ~ a + b + c + one", moved, method=method)
    assert_allclose(other.predict_proba(moved), plain.predict_proba(), atol=1e-7)
    assert (other.edf, other.loocv) == pytest.approx((plain.edf, plain.loocv))


def test_a_class_of_one_row_is_always_missed_when_left_out():
    data = pd.DataFrame({"x": [0, 1, 2, 10, 11, 12, 30], "y": list("aaabbbc")})
    fit = fs.classify("y ~ x", data, method="lda")
    assert (fit.error_rate, fit.loocv) == (0, pytest.approx(1 / 7))


def test_the_brier_score_of_two_classes_counts_each_error_once():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=80)})
    data["y"] = (data["x"] + rng.normal(size=80) > 0).astype(int)
    fit = fs.classify("y ~ x", data, method="knn", k="loocv")
    want = np.mean((fit.predict_proba(data)[1] - data["y"]) ** 2)
    assert_allclose([fit.brier, fit.glance()["brier"].iloc[0]], want)
    assert f"{want:.3f}"[:-1] in str(fit.summary()).partition("Brier score:")[2][:30]
    scores = fit.tuning.set_index("k")["loocv"]
    assert_allclose(scores[fit.k], fs.knn("y ~ x", data, k=fit.k).loocv)
    drawn = fit.plot("tuning", ax=Figure().add_subplot()).lines[0].get_ydata()
    assert_allclose(np.nanmin(drawn), scores.min())
