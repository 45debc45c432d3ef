import pandas as pd
from numpy.testing import assert_allclose
from support import reference

import formulasmooth as fs

R = reference("knn")
DATA, NEW = pd.DataFrame(R["data"]), pd.DataFrame(R["new"])


def test_fit_and_leave_one_out_equal_fnn():
    fit = fs.knn("y ~ a + b", DATA, k=5)
    assert_allclose(fit.fitted, R["fitted"], atol=1e-10)
    assert_allclose(fit.predict(NEW), R["predicted"], atol=1e-10)
    assert_allclose(fit.loo_residuals, R["loo_residuals"], atol=1e-10)
    assert_allclose(fit.update(scale=False).predict(NEW), R["unscaled"], atol=1e-10)


def test_the_search_scores_every_k_as_fnn_does():
    fit = fs.knn("y ~ a + b", DATA)
    assert fit.tuning["k"].tolist() == list(range(1, 60))
    assert_allclose(fit.tuning["loocv"][:58], R["loocv"], rtol=1e-10)
    assert fit.k == 1 + R["loocv"].index(min(R["loocv"]))


def test_ties_count_as_in_class_knn():
    iris = fs.datasets.load("iris")
    d = pd.DataFrame(
        {"a": iris.iloc[:, 0], "b": iris.iloc[:, 1], "y": 1.0 * (iris.iloc[:, 4] == "versicolor")}
    )
    assert_allclose(fs.knn("y ~ a + b", d, k=7, scale=False).fitted, R["versicolor"], atol=1e-10)
