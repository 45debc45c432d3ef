"""A loaded fit is the fit that was saved."""

import io
import pickle
import pickletools
import zipfile
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal
from saved_cases import CASES, DATA, ENV, NEW, Window, Windows, bend, fitted, predictions

import formulasmooth as fs


@cache
def loaded(name):
    return pickle.loads(pickle.dumps(fitted(name)))


@pytest.mark.parametrize("name", CASES)
def test_a_loaded_fit_prints_and_predicts_the_same(name, tmp_path):
    fit = fitted(name)
    fit.save(tmp_path / "fit")
    again = fs.load(tmp_path / "fit", env=ENV)
    assert type(again) is type(fit) and repr(again) == repr(fit)
    assert str(again.summary()) == str(fit.summary())
    assert_frame_equal(predictions(again), predictions(fit), rtol=1e-7)
    if not isinstance(fit, fs.SurvivalCurves):
        assert_series_equal(again.predict(), fit.predict(), rtol=1e-7)


@pytest.mark.parametrize(
    ("name", "search"),
    [
        ("knn", "_smoothing.tuning._Trials"),
        ("loess", "_smoothing.tuning._Trials"),
        ("ridge", "_smoothing.tuning._Trials"),
        ("gam_counts", "_models.gam.search.PenaltySearch.minimum_from"),
        ("lmer", "_engine.mixed.fitting.minimise"),
        ("gam", "_terms.additive.basis_of"),
        ("rlm", "_models.robust.model._mm_estimate"),
        ("lasso", "_models.lasso.model.validate"),
        ("density", "_models.density.model._by_rule"),
    ],
)
def test_rebuilding_repeats_no_search(name, search, monkeypatch):
    fit = fitted(name)
    monkeypatch.setattr(f"formulasmooth.{search}", None)
    again = pickle.loads(pickle.dumps(fit))
    assert_frame_equal(predictions(again), predictions(fit), rtol=1e-7)
    assert str(again.summary()) == str(fit.summary())
    if hasattr(fit, "tuning"):
        assert_frame_equal(again.tuning, fit.tuning)
    with pytest.raises(TypeError):
        again.update()


def test_a_later_default_changes_no_saved_fit(monkeypatch):
    from formulasmooth._models.knn.model import tuned_knn

    stored = pickle.dumps(fit := fitted("classify_knn"))
    monkeypatch.setattr(tuned_knn, "__defaults__", (1, False, None))
    assert not predictions(fit.update()).equals(predictions(fit))
    assert_frame_equal(predictions(pickle.loads(stored)), predictions(fit))


@pytest.mark.parametrize("name", ["lm", "lm_env", "step", "loess", "smooth_spline", "lda"])
def test_tools_give_the_same_although_the_dropped_rows_are_gone(name):
    fit, again = fitted(name), loaded(name)
    assert_series_equal(fs.cross_validate(again, 3), fs.cross_validate(fit, 3))
    assert_frame_equal(predictions(again.update()), predictions(fit.update()))
    assert_frame_equal(fs.compare(again, fit), fs.compare(fit, fit))
    if isinstance(fit, fs.LinearFit):
        assert_frame_equal(fs.anova(again, type=3), fs.anova(fit, type=3))
        assert repr(again.steps) == repr(fit.steps)


def test_a_loaded_fit_draws_the_same_curve():
    import matplotlib.pyplot as plt

    curves = [fit.plot().lines[0].get_xydata() for fit in (fitted("smooth_spline"), loaded("smooth_spline"))]
    plt.close("all")
    assert_allclose(*curves)


def test_other_constants_or_other_data_place_the_knots_again():
    again, env = loaded("lm_env"), {"bend": bend, "k": 3}
    assert_series_equal(again.update(env=env).coef, fitted("lm_env").update(data=DATA.dropna(), env=env).coef)
    assert_series_equal(again.update(data=DATA[:40]).coef, fitted("lm_env").update(data=DATA[:40]).coef)


def test_no_dropped_row_or_unused_column_is_saved():
    stored = pickle.dumps(fs.lm("y ~ z", DATA, weights=DATA["w"]))
    for row in DATA["x"].idxmax(), "row-11":
        assert f'"{row}"'.encode() not in stored and DATA.loc[row, "z"].tobytes() not in stored
    assert b'"row-12"' in stored and DATA.loc["row-12", "z"].tobytes() in stored
    assert DATA.loc["row-12", "x"].tobytes() not in stored


def centred(values):
    return values - values.mean()


def test_a_function_that_looked_across_incomplete_rows_gets_them_again():
    fit = fs.lm("y ~ f(x)", DATA, weights="w", env={"f": centred})
    assert str(pickle.loads(pickle.dumps(fit)).summary()) == str(fit.summary())


def test_rows_that_absorbed_factors_fit_perfectly_are_still_counted():
    data = DATA.assign(site=np.r_[77, DATA["site"][1:]])
    fit = fs.lm("y ~ x | site", data)
    assert "perfect fit" in (text := str(fit.summary()))
    assert str(pickle.loads(pickle.dumps(fit)).summary()) == text


def test_an_infinite_theta_is_kept():
    data = DATA.assign(count=np.arange(len(DATA)) % 2 + 3)
    with pytest.warns(fs.FitWarning, match="Poisson"):
        fit = fs.gam("count ~ s(x, k=4)", data, "negative_binomial")
    assert pickle.loads(pickle.dumps(fit)).theta == np.inf


@pytest.mark.parametrize("rows", [True, False])
def test_functions_are_given_again_and_checked(rows, tmp_path):
    fitted("lm_env").save(path := tmp_path / "fit", rows=rows)
    with pytest.raises(fs.Error, match="needs bend.*env="):
        fs.load(path)
    # Twice the function gives the same fitted values, and half the coefficient.
    for other in np.sin, lambda values: 2 * bend(values), 3:
        with pytest.raises(fs.Error, match="no longer gives the fit"):
            fs.load(path, env={"bend": other})


def test_another_function_in_the_offset_of_a_part_is_refused(tmp_path):
    env = {"bend": lambda values: values / 10}
    fit = fs.glm("y ~ x", DATA, "gaussian", dispersion="~ offset(bend(z))", env=env)
    fit.save(path := tmp_path / "fit")
    assert fs.load(path, env=env).coef.equals(fit.coef)
    with pytest.raises(fs.Error, match="no longer gives the fit"):
        fs.load(path, env={"bend": np.sin})


def test_a_smoother_that_fits_models_of_its_own_gets_none_of_the_saved_choices():
    def mean(values):
        return fs.lm("v ~ 1", {"v": values}).coef.iloc[0]

    class Scaled(Window):
        def matrix(self, at):
            self.width = self.share * mean(self.points[:, 0])
            return super().matrix(at)

    class Shares(Windows):
        def __init__(self, x, weights):
            super().__init__(x, weights)
            self.unit = mean(x[:, 0] ** 2)

        def at(self, value):
            smoother = Scaled(self.x, self.weights)
            smoother.share = value * mean(self.x[:, 0] ** 3) / self.unit
            return smoother

    (fit := fs.fit_smoother("y ~ x", DATA, Shares, width=0.1)).save(stream := io.BytesIO())
    assert_series_equal(fs.load(stream.getvalue(), env={"Shares": Shares}).hatvalues, fit.hatvalues)


def test_a_changed_algorithm_is_an_error(monkeypatch):
    stored = pickle.dumps(fitted("own_smoother"))
    monkeypatch.setattr(Window, "matrix", lambda self, at: np.full((len(at), len(self.points)), 0.01))
    with pytest.raises(fs.Error, match="no longer gives the fit"):
        pickle.loads(stored)


@pytest.mark.parametrize("name", ["gam", "lm_factors", "step"])
def test_a_pickle_is_the_file_and_names_only_load(name, tmp_path):
    fitted(name).save(tmp_path / "fit")
    arguments = [argument for _, argument, _ in pickletools.genops(pickle.dumps(fitted(name)))]
    assert [each for each in arguments if isinstance(each, str)] == ["formulasmooth", "load"]
    assert (content := (tmp_path / "fit").read_bytes()) in arguments
    document = zipfile.ZipFile(io.BytesIO(content)).read("formulasmooth.json")
    assert b"formulasmooth" not in document and b"pandas" not in document


N = len(DATA)
TURN = np.arange(N) % 3
DAYS = pd.date_range("2024-03-30", periods=N, tz="Europe/Paris")
COLUMNS = {
    "object": np.array(["a", 1, (2, "b")], dtype=object)[TURN],
    "bytes": np.array([b"a", b"b", b"c"], dtype=object)[TURN],
    "string": pd.array(["é", "b", None], "string").take(TURN),
    "nullable": pd.array([1, 5, None], "Int16").take(TURN),
    "boolean": pd.array([True, False, None]).take(TURN),
    "float32": (TURN / 10).astype("float32"),
    "sparse": pd.arrays.SparseArray(TURN),
    "arrow": pd.array(["a", "b", None], "large_string[pyarrow]").take(TURN),
    "zoned": DAYS[TURN],
    "offset": DAYS.tz_convert("+05:30")[TURN],
    "dates": DAYS.date[TURN],
    "times of day": (DAYS + pd.to_timedelta(TURN, "h")).time,
    "durations": pd.to_timedelta(TURN, "h"),
    "periods": pd.period_range("2024-01", periods=3, freq="M")[TURN],
    "intervals": pd.cut(TURN, 3),
    "plain intervals": pd.interval_range(0, 3)[TURN],
    "dated categories": pd.Categorical(DAYS[TURN]),
}
if not pd.__version__.startswith("2."):  # pandas 2 cannot always list times in a zone of dateutil's
    COLUMNS["dateutil"] = DAYS.tz_convert("dateutil/Asia/Tokyo")[TURN]


@pytest.mark.parametrize("kind", COLUMNS)
def test_any_dtype_survives_as_a_column_a_level_and_a_label(kind, tmp_path):
    index = pd.Index(COLUMNS[kind], name="label", tupleize_cols=False)
    data = pd.DataFrame({"y": DATA["z"].array, "v": COLUMNS[kind]}).set_axis(index)
    fit = fs.lm("y ~ factor(v)", data)
    fit.save(tmp_path / "fit")
    again = fs.load(tmp_path / "fit")
    assert str(again.summary()) == str(fit.summary())
    assert again.fitted.index.tolist() == fit.fitted.index.tolist()
    assert_series_equal(again.predict(data), fit.predict(data))


@pytest.mark.parametrize(
    "index", [DAYS, pd.RangeIndex(5, 5 + 2 * N, 2), pd.MultiIndex.from_arrays([DAYS, TURN], names=["day", 1])]
)
def test_an_index_keeps_its_kind(index):
    fit = fs.lm("x ~ z", DATA.set_axis(index))
    assert_series_equal(pickle.loads(pickle.dumps(fit)).fitted, fit.fitted, check_index_type=True)


def test_labels_of_an_unknown_class_travel_with_a_pickle_but_not_in_a_file(tmp_path):
    fit = fs.lm("x ~ z", DATA.set_axis(pd.Index([1j * i for i in range(N)], dtype=object)))
    assert_series_equal(pickle.loads(pickle.dumps(fit)).fitted, fit.fitted)
    with pytest.raises(fs.Error, match=r"cannot hold a complex.*astype\(str\)"):
        fit.save(tmp_path / "fit")


def test_a_pipeline_survives_joblib(tmp_path):
    import joblib

    from formulasmooth.sklearn import FormulaRegressor

    model = FormulaRegressor("~ ns(x, 3)").fit(DATA[["x"]], DATA["z"])
    joblib.dump(model, tmp_path / "model")
    assert b"formulasmooth._" not in (tmp_path / "model").read_bytes()
    assert_allclose(joblib.load(tmp_path / "model").predict(NEW[["x"]]), model.predict(NEW[["x"]]))
