"""The default method, masking, counts as weights, and separation."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import state

import formulasmooth as fs
from formulasmooth._engine.concave import ridged_cholesky


def in_a_row(classes=3):
    y = np.arange(90) % classes
    return pd.DataFrame({"x": 5 * y + np.random.default_rng(0).normal(size=90), "y": y})


def table_of_counts():
    rng = np.random.default_rng(2)
    a, b, y = (axis.ravel() for axis in np.mgrid[:4, :3, :3])
    count = 1 + rng.poisson(4 * np.exp((y - 1) * (a - b) / 4))
    return pd.DataFrame({"a": a, "b": b, "y": y, "count": count})


def test_the_default_method_predicts_a_middle_class():
    fit = fs.classify("y ~ x", in_a_row())
    assert fit.method == "lda" and fit.predict({"x": [0, 5, 10]}).tolist() == [0, 1, 2]


def test_the_summary_of_lm_names_a_masked_class():
    def summary(formula, data, method="lm"):
        return " ".join(str(fs.classify(formula, data, method=method).summary()).split())

    assert "Class 1 (0% correct) is masked" in summary("y ~ x", in_a_row())
    assert "masked" not in summary("y ~ poly(x, 2)", in_a_row())
    assert "masked" not in summary("y ~ x", in_a_row(2))
    assert "masked" not in summary("y ~ x", in_a_row(), "lda")
    rare = in_a_row().assign(y=lambda d: np.where(d.index % 15 == 1, 2, d["x"] > 5))
    assert "masked" not in summary("y ~ x", rare)  # lda does not find it either


@pytest.mark.parametrize(
    ("method", "options"),
    [
        *((method, {}) for method in ("lda", "qda", "lm", "logistic", "knn", "locpoly")),
        ("knn", {"k": 20}),
        ("locpoly", {"bandwidth": 0.8}),
        ("loess", {"span": 0.8, "degree": 1}),
    ],
)
def test_counts_give_the_fit_and_the_leave_one_out_error_of_the_listed_rows(method, options):
    cells = table_of_counts()
    counted = fs.classify("y ~ a + b", cells, method=method, weights="count", **options)
    listed = counted.update(data=cells.loc[cells.index.repeat(cells["count"])], weights=None)
    assert (counted.loocv, counted.edf) == pytest.approx((listed.loocv, listed.edf))
    assert_allclose(counted.predict_proba(), listed.predict_proba(cells), atol=1e-9)
    firsts = ~listed.fitted.index.duplicated()
    assert_allclose(state(counted).rule.left_out(), state(listed).rule.left_out()[firsts], atol=1e-6)
    if method not in ("lda", "qda"):
        assert_allclose(counted.hatvalues, listed.hatvalues.groupby(level=0).sum())


@pytest.mark.parametrize("method", ["lda", "qda"])
def test_weights_that_are_not_counts_have_no_unit(method):
    data = in_a_row().assign(w=np.random.default_rng(1).lognormal(size=90))
    fit = fs.classify("y ~ x", data, method=method, weights="w", prior=[0.2, 0.3, 0.5])
    assert_allclose(fit.update(weights=1000 * data["w"]).predict_scores(), fit.predict_scores())
    equal = fit.update(weights=np.full(90, 2.5))
    assert_allclose(equal.predict_scores(), fit.update(weights=None).predict_scores())
    refit = fit.update(data=data.drop(7)).predict_proba(data.loc[[7]])
    assert_allclose(state(fit).predictor.probabilities(state(fit).rule.left_out())[[7]], refit, rtol=1e-8)


def test_one_row_of_counts_for_each_class_gives_their_shares():
    for method in ("lda", "qda"):
        fit = fs.classify("y ~ 1", {"y": ["a", "b"], "n": [3, 9]}, weights="n", method=method)
        assert_allclose(fit.predict_proba().iloc[0], [0.25, 0.75])


@pytest.mark.parametrize("seed", range(12))
def test_hat_values_are_sound_under_separation(seed):
    rng = np.random.default_rng(seed)
    n, classes = 20 + 5 * seed, 3 + seed % 4
    d = pd.DataFrame({"u": rng.exponential(size=n), "v": rng.normal(size=n), "g": rng.integers(4, size=n)})
    d["y"] = (d["u"].rank() - 1) * classes // n
    fit = fs.classify("y ~ u * v + factor(g)", d, method="logistic")
    assert fit.hatvalues.between(0, classes - 1).all() and fit.hatvalues.sum() <= fit.edf
    assert fit.error_rate == 0 and "separation" in str(fit.summary())


def test_an_indefinite_information_gets_a_true_cholesky_factor():
    information = np.array([[1, 1 + 1e-13], [1 + 1e-13, 1]])
    triangle = ridged_cholesky(information, 1e-16)
    assert (triangle.diagonal() > 0).all()
    assert_allclose(triangle.T @ triangle, information, rtol=1e-11)


@pytest.mark.parametrize(("method", "needed"), [("lda", 22), ("qda", 21)])
@pytest.mark.parametrize("repeated", [0, 2])
def test_too_few_rows_are_counted_against_all_the_columns(method, needed, repeated):
    x = np.random.default_rng(0).normal(size=(12, 20))
    x[:repeated] = x[4 : 4 + repeated]
    data = pd.DataFrame(x).add_prefix("x").assign(y=np.arange(12) % 2)
    with pytest.raises(fs.Error, match=f"at least {needed} rows.*knn") as refusal:
        fs.classify("y ~ .", data, method=method)
    assert "20 columns" in str(refusal.value)
