import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal

import formulasmooth as fs

IRIS = fs.datasets.load("iris")
FORMULA = "Species ~ Sepal.Length + Sepal.Width"
OPTIONS = {
    "lm": {},
    "knn": {"k": 4},
    "locpoly": {"bandwidth": 0.7},
    "loess": {},
    "logistic": {},
    "lda": {},
    "qda": {},
}


@pytest.fixture(scope="module", params=OPTIONS)
def fit(request):
    return fs.classify(FORMULA, IRIS, method=request.param, **OPTIONS[request.param])


def test_probabilities_lie_in_the_unit_interval_and_sum_to_one(fit):
    proba = fit.predict_proba(IRIS.assign(**{"Sepal.Width": IRIS["Sepal.Width"] * 1.2}))
    assert list(proba) == list(fit.classes) == ["setosa", "versicolor", "virginica"]
    assert ((proba >= 0) & (proba <= 1)).all(axis=None)
    assert_allclose(proba.sum(axis=1), 1)


def test_row_order_changes_no_prediction(fit):
    shuffled = fit.update(data=IRIS.sample(frac=1, random_state=0))
    assert_series_equal(shuffled.predict(IRIS), fit.predict(IRIS))
    assert shuffled.loocv == pytest.approx(fit.loocv)


def test_new_rows_with_a_gap_stay_in_place(fit):
    new = pd.DataFrame({"Sepal.Length": [5, None, 7.5], "Sepal.Width": [3.5, 3, 3]}, index=list("zzy"))
    assert fit.predict(new).isna().tolist() == [False, True, False]
    assert fit.predict(new).dropna().to_dict() == {"z": "setosa", "y": "virginica"}
    assert fit.predict_proba(new).isna().sum(axis=1).tolist() == [0, 3, 0]
    assert fit.predict_proba(new.iloc[[1]]).isna().all(axis=None)
    assert fit.predict(new.iloc[:0]).empty


def test_tables_and_summary_agree(fit):
    table = fit.confusion_matrix()
    assert_allclose(table, pd.crosstab(IRIS["Species"], fit.predict()))
    assert_frame_equal(table, fit.confusion_matrix(IRIS))
    assert 1 - np.trace(table) / 150 == pytest.approx(fit.error_rate) == fit.glance()["error_rate"].item()
    text = str(fit.summary())
    assert all(
        part in text for part in ("Confusion", "Leave-one-out error", f"{fit.error_rate:.4g}", "degrees")
    )


def test_a_pickle_predicts_the_same_and_holds_no_other_column(fit):
    stored = pickle.dumps(fit)
    assert b"Petal" not in stored
    assert_frame_equal(pickle.loads(stored).predict_proba(IRIS), fit.predict_proba(IRIS))


@pytest.mark.parametrize(
    "labels",
    [
        pd.Series([7, -1]),
        pd.Series([2**60 + 1, 3]),
        pd.Series([0.5, 1.5]),
        pd.Series([True, False]),
        pd.Series([1, 0], dtype="Int8"),
        pd.Series(["<b>", "a"]),
        pd.Series(pd.Categorical(["hi", "lo"], ["lo", "unused", "hi"], ordered=True)),
        pd.Series(pd.to_datetime(["2020-01-01", "2019-01-01"])),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_come_back_in_their_own_type(labels):
    data = pd.DataFrame({"x": [0, 1, 2, 8, 9, 10], "y": labels.repeat(3).reset_index(drop=True)})
    fit = fs.classify("y ~ x", data, method="lda")
    assert_series_equal(fit.predict(data), data["y"], check_names=False)
    assert list(fit.classes) == labels.sort_values().tolist()
    with_gap = fit.predict({"x": [np.nan, 0]})
    assert pd.isna(with_gap[0]) and with_gap[1] == labels[0]
    assert "<b>" not in fit.summary()._repr_html_().replace("<b>Call", "")


def test_a_tie_goes_to_the_first_class():
    for labels in ("ab", "ba"):
        fit = fs.classify("y ~ x", {"x": [0.1, 0.3], "y": list(labels)}, method="knn", k=2)
        assert (
            fit.predict({"x": [0.1]}).tolist() == fit.predict({"x": [0.1]}, threshold=0.5).tolist() == ["a"]
        )


def test_a_threshold_applies_to_the_second_class():
    fit = fs.classify("am ~ wt", fs.datasets.load("mtcars"), method="logistic")
    assert fit.predict(threshold=0.2).tolist() == (fit.predict_proba()[1] > 0.2).tolist()
    assert fit.confusion_matrix(threshold=0.2)[1].sum() > fit.confusion_matrix()[1].sum()


def test_augment_keeps_every_input_row():
    penguins = fs.datasets.load("penguins")
    fit = fs.classify("sex ~ body_mass_g", penguins, method="qda")
    table = fit.augment()
    assert table["fitted"].isna().equals(penguins["sex"].isna())
    assert_allclose(table["prob_male"].dropna(), fit.predict_proba()["male"])


def test_update_drops_the_arguments_that_no_longer_apply():
    fit = fs.classify(FORMULA, IRIS, method="knn", k=3)
    assert (fit.update(". ~ . + Petal.Width").k, fit.update(method="lda").method) == (3, "lda")
    assert fit.update(edf=10).edf == pytest.approx(10, abs=0.5)
    by_label = fs.classify(
        FORMULA, IRIS, method="lda", prior={"virginica": 0.5, "setosa": 0.2, "versicolor": 0.3}
    )
    assert by_label.update(method="qda").prior.tolist() == [0.2, 0.3, 0.5]
    assert not hasattr(by_label, "hatvalues")


def test_no_data_within_the_kernel_gives_no_class():
    fit = fs.classify(FORMULA, IRIS, method="locpoly", bandwidth=1, kernel="uniform", degree=0)
    with pytest.warns(fs.FitWarning, match="no class for rows 0"):
        assert fit.predict({"Sepal.Length": [50], "Sepal.Width": [3]}).isna().all()


@pytest.mark.parametrize(
    ("formula", "data", "options", "message"),
    [
        ("y ~ x", {"x": [1, 2, 3], "y": [1, 1, 1]}, {}, "only one class"),
        ("y ~ x", {"x": [1, 2, 3], "y": [True] * 3}, {}, "only one class"),
        (FORMULA, IRIS[:50], {}, "one (level|class)"),
        ("Petal.Width ~ Sepal.Width", IRIS, {}, "continuous"),
        ("dist ~ speed", fs.datasets.load("cars"), {}, "continuous"),
        (FORMULA, IRIS[:102], {"method": "qda"}, "'virginica' is too small"),
        (
            "Species ~ Sepal.Width + pmax(Petal.Width, 1)",
            IRIS,
            {"method": "qda"},
            "'setosa' is singular.*pmax",
        ),
        ("Species ~ Sepal.Width + I(Petal.Width < 0.8)", IRIS, {"method": "lda"}, "Within every class, I"),
        (FORMULA, IRIS, {"method": "svm"}, "'svm' is not known"),
        ("y ~ x", {"x": range(200), "y": [f"id{i}" for i in range(200)]}, {}, "identifier"),
        (FORMULA, IRIS, {"method": "lda", "k": 3}, "no argument 'k'. It takes prior"),
        (FORMULA, IRIS, {"method": "lda", "prior": [0.5, 0.5]}, "one number for each"),
        (FORMULA, IRIS, {"method": "lda", "prior": [1, 1, 1]}, "add up to 1"),
        (FORMULA + " + offset(Petal.Width)", IRIS, {}, "offset"),
    ],
)
def test_refusals_name_the_cause(formula, data, options, message):
    with pytest.raises(fs.Error, match=message):
        fs.classify(formula, data, **options)


def test_a_threshold_needs_two_classes():
    with pytest.raises(fs.Error, match="two classes"):
        fs.classify(FORMULA, IRIS).predict(threshold=0.3)


def test_labels_too_long_for_floats_are_never_merged():
    data = IRIS.assign(Species=np.repeat([0, 2**60, 2**60 + 1], 50))
    with pytest.raises(fs.Error, match="too many digits"):
        fs.classify(FORMULA, data)
    assert len(fs.classify(FORMULA, data.astype({"Species": str})).classes) == 3
