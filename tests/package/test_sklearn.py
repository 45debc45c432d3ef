"""The scikit-learn adapter."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator
from support import mixed_frame

import formulasmooth as fs
from formulasmooth.sklearn import FormulaClassifier, FormulaRegressor

FOLDS = KFold(3, shuffle=True, random_state=0)
PRECISION = "the check repeats rows, but a weight is a row's precision, and does not add to the rows counted"
DO_NOT_APPLY = {
    FormulaRegressor(): {},
    FormulaRegressor(model="ridge", penalty=1.0): {
        "check_sample_weight_equivalence_on_dense_data": PRECISION
    },
    FormulaClassifier(): dict.fromkeys(
        [
            "check_sample_weights_shape",
            "check_sample_weights_not_overwritten",
            "check_sample_weight_equivalence_on_dense_data",
        ],
        "the check's data have a singular covariance within the classes, which lda refuses",
    ),
    FormulaClassifier(model="lm"): {},
}


@pytest.fixture(scope="module")
def rows():
    complete = mixed_frame().dropna().query("w > 0").iloc[::3]
    return complete[["x", "z", "g"]], complete["y"], complete


@pytest.mark.filterwarnings("ignore")  # the checks' tiny data sets are fitted exactly
@pytest.mark.parametrize("estimator", DO_NOT_APPLY, ids=repr)
def test_estimator_checks_pass_except_those_that_do_not_apply(estimator):
    results = check_estimator(estimator, on_fail=None)
    failed = {each["check_name"]: each["exception"] for each in results if each["status"] == "failed"}
    assert failed.keys() == DO_NOT_APPLY[estimator].keys(), failed
    assert len(results) > 40


@pytest.mark.parametrize(
    ("model", "formula", "options"),
    [
        ("loess", "~ x + g", {"span": 0.5}),
        ("knn", "~ x + z", {"k": 4}),
        ("gam", "~ s(x) + g", {"method": "reml"}),
        ("glm", "~ x", {"family": "gaussian"}),
    ],
)
def test_a_regressor_is_the_model_function(model, formula, options, rows):
    X, y, whole = rows
    by_position = whole["w"].reset_index(drop=True)
    ours = clone(FormulaRegressor(formula, model=model, **options)).fit(X, y, sample_weight=by_position)
    expected = getattr(fs, model)(f"y {formula}", whole, weights="w", **options)
    assert_allclose(ours.predict(X), expected.predict(X))
    pd.testing.assert_series_equal(ours.fit_.hatvalues, expected.hatvalues)


def test_arrays_and_pipelines_score_as_scikit_learns_own_regression(rows):
    X, y = rows[0][["x", "z"]], rows[1]
    expected = cross_val_score(LinearRegression(), X, y, cv=FOLDS)
    for estimator, given in [
        (FormulaRegressor(), X.to_numpy()),
        (FormulaRegressor("~ z + x"), pl.from_pandas(X)),
        (make_pipeline(StandardScaler(), FormulaRegressor("~ x0 + x1")), X),
        (make_pipeline(StandardScaler().set_output(transform="pandas"), FormulaRegressor("y ~ x + z")), X),
    ]:
        assert_allclose(cross_val_score(estimator, given, y, cv=FOLDS), expected)


def test_a_search_sets_arguments_that_the_constructor_was_not_given(rows):
    X, y, _ = rows
    grid = [{"m__span": [0.4, 5.0], "m__degree": [1]}, {"m__model": ["knn"], "m__k": [2]}]
    pipeline = make_pipeline(FormulaRegressor("~ x + z", model="loess"))
    pipeline.steps[0] = "m", pipeline[0]
    search = GridSearchCV(pipeline, grid, cv=FOLDS, error_score="raise").fit(X, y)
    assert len(set(search.cv_results_["mean_test_score"])) == 3
    assert search.best_estimator_[0].fit_.span == search.best_params_["m__span"]
    assert "span" not in pipeline[0].get_params()


def test_a_column_named_y_is_a_predictor_like_any_other(rows):
    X = rows[0].rename(columns={"z": "y"})
    assert list(FormulaRegressor("~ x + y").fit(X, rows[1]).fit_.coef.index) == ["(Intercept)", "x", "y"]


@pytest.mark.parametrize("how", [{"model": "lda"}, {"method": "logistic"}, {"model": "knn", "k": 5}], ids=str)
def test_a_classifier_gives_probabilities_in_the_order_of_its_classes(how, rows):
    X, _, whole = rows
    labels = whole["k"].map({0: "b", 1: "C", 2: "a", 3: "a"})  # R sorts these otherwise than NumPy
    ours = FormulaClassifier("~ x + z", **how).fit(X, labels)
    options = {"method" if name == "model" else name: value for name, value in how.items()}
    expected = fs.classify("label ~ x + z", X.assign(label=labels), **options).predict_proba(X)
    assert list(ours.classes_) == ["C", "a", "b"]
    assert_allclose(ours.predict_proba(X), expected[ours.classes_], atol=1e-7)
    assert_array_equal(ours.predict(X), ours.classes_[ours.predict_proba(X).argmax(axis=1)])


def test_a_class_of_weight_zero_keeps_its_column(rows):
    X, _, whole = rows
    ours = FormulaClassifier("~ x", model="lda").fit(X, whole["k"], sample_weight=1.0 * (whole["k"] != 1))
    assert (ours.predict_proba(X).max(axis=0) > 0).tolist() == [True, False, True, True]
    assert np.isnan(ours.predict(X.assign(x=np.nan))).all()


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (FormulaRegressor("~ x", model="loess", spam=1), "no argument 'spam'. It takes span"),
        (FormulaRegressor("~ x", model="lowess"), "model='lowess' is not known"),
        (FormulaRegressor("log(y) ~ x"), "TransformedTargetRegressor"),
        (FormulaRegressor("~ X"), "Did you mean x"),
        (FormulaClassifier("~ x", model="lda", k=3), "no argument 'k'"),
        (FormulaClassifier("~ x", model="lm", method="qda"), "set one thing"),
    ],
)
def test_mistakes_are_refused_at_the_fit(estimator, message, rows):
    with pytest.raises(fs.Error, match=message):
        estimator.fit(rows[0], rows[2]["k"])


def test_a_parameter_is_an_attribute(rows):
    estimator = FormulaRegressor("~ x", model="loess", span=0.9)
    assert estimator.span == 0.9 and not hasattr(estimator, "degree")
    estimator.span, estimator.degree = 0.4, 1
    fit = clone(estimator).fit(*rows[:2]).fit_
    assert_allclose(fit.fitted, fs.loess("y ~ x", rows[2], span=0.4, degree=1).fitted)
    assert estimator.set_params(span=0.5).span == 0.5
    estimator.spam = 1
    with pytest.raises(fs.Error, match="no argument 'spam'"):
        estimator.fit(*rows[:2])


def test_the_default_classifier_can_predict_a_middle_class():
    iris = fs.datasets.load("iris")
    X, y = iris[["Petal.Length"]], iris["Species"]
    assert FormulaClassifier().fit(X, y).score(X, y) > 0.9


@pytest.mark.parametrize("model", ["knn", "locpoly"])
def test_the_default_tuning_is_the_model_functions(model, rows):
    ours = FormulaRegressor("~ x", model=model).fit(*rows[:2]).fit_
    assert repr(ours) == repr(getattr(fs, model)("y ~ x", rows[2]))
