"""A fit that was saved with rows=False, or from a Dask frame."""

import io
import pickle
import shutil

import numpy as np
import pytest
from pandas.testing import assert_frame_equal, assert_series_equal
from saved_cases import DATA, ENV, FOLDER, NEW, WITH_COEFFICIENTS, fitted, predictions

import formulasmooth as fs

CLOSE = {"rtol": 1e-9}
GRID = {"x": np.repeat(np.linspace(0, 6, 5), 5), "z": np.tile(np.linspace(-2, 2, 5), 5)}


def savable(name):
    return fitted(name).update(knots=GRID) if name == "gam_surfaces" else fitted(name)


@pytest.fixture
def bare(tmp_path):
    def saved_and_loaded(fit):
        fit.save(tmp_path / "fit", rows=False)
        return fs.load(tmp_path / "fit", env=ENV)

    return saved_and_loaded


@pytest.mark.parametrize("name", WITH_COEFFICIENTS)
def test_intervals_and_the_coefficient_table_need_no_rows(name, bare, tmp_path):
    fit = savable(name)
    for again in (first := bare(fit)), pickle.loads(pickle.dumps(first)):
        assert type(again) is type(fit) and repr(again) == repr(fit)
        assert_frame_equal(predictions(again), predictions(fit), **CLOSE)
        assert_frame_equal(again.tidy(), fit.tidy(), **CLOSE)
        with pytest.raises(fs.Error, match="saved without"):
            again.predict()
    content = (tmp_path / "fit").read_bytes()
    assert b"row-" not in content
    assert sum(value.tobytes() in content for value in DATA["y"].dropna().to_numpy()) == 0


@pytest.mark.parametrize("name", WITH_COEFFICIENTS)
def test_each_member_is_right_or_refuses(name, bare):
    fit = savable(name)
    again = bare(fit)
    skipped = ("save", "plot", "summary", "design_info", "to_statsmodels", "update")
    for member in (each for each in dir(fit) if not each.startswith("_") and each not in skipped):
        try:
            found = getattr(again, member)
            found = found() if callable(found) else found
        except fs.Error:
            continue
        expected = getattr(fit, member)
        expected = expected() if callable(expected) else expected
        if isinstance(found, float):
            assert found == pytest.approx(expected, rel=1e-9, nan_ok=True), member
        else:
            assert repr(found) == repr(expected), member


@pytest.mark.parametrize(
    ("name", "how"),
    [
        ("lm", {"interval": "prediction"}),
        ("lm", {"type": "terms", "interval": "confidence"}),
        ("gam", {"derivative": 1, "interval": "confidence"}),
        ("lm_absorbed", {"interval": "prediction"}),
        ("lmer", {"interval": "prediction"}),
        ("lmer", {"interval": "confidence", "random": False}),
        ("glmer", {"interval": "confidence", "random": False, "type": "link"}),
    ],
)
def test_other_predictions_need_no_rows(name, how, bare):
    assert_frame_equal(bare(fitted(name)).predict(NEW, **how), fitted(name).predict(NEW, **how), **CLOSE)


@pytest.mark.parametrize(
    "use",
    [
        lambda fit: fit.tidy(cov="HC3"),
        lambda fit: fit.tidy(cluster="g"),
        lambda fit: fit.predict(NEW, interval="confidence", robust=True),
        lambda fit: fit.predict(NEW, interval="simultaneous"),
        lambda fit: fit.update(),
        lambda fit: fit.plot(),
        fs.anova,
        fs.drop1,
        fs.cross_validate,
        fs.bootstrap,
    ],
)
def test_what_needs_rows_says_so(use, bare):
    with pytest.raises(fs.Error, match="saved without"):
        use(bare(fitted("lm")))


def test_a_classifier_says_so_too(bare):
    with pytest.raises(fs.Error, match="saved without"):
        fs.anova(bare(fitted("logistic")))


def test_the_summary_keeps_its_table(bare):
    fit = fitted("glm")
    lines, whole = str(bare(fit).summary()).splitlines(), str(fit.summary()).splitlines()
    assert sum(line.startswith("ns(x, 3)") and line in whole for line in lines) == 3


@pytest.mark.parametrize("name", WITH_COEFFICIENTS)
def test_every_model_has_a_short_summary(name, bare):
    text = str(bare(savable(name)).summary())
    assert "Estimate" in text and "saved without its rows" in text


@pytest.mark.parametrize("method", ["lda", "qda", "lm"])
def test_a_discriminant_needs_no_rows(method, bare):
    again = bare(fit := fs.classify("grade ~ x + z", DATA, method=method))
    assert_frame_equal(again.predict_proba(NEW), fit.predict_proba(NEW))
    assert repr(again) == repr(fit) and "saved without its rows" in str(again.summary())


def test_the_relations_of_aliased_columns_need_no_rows(bare):
    for again in bare(fitted("lm_aliased")), fs.load(FOLDER / "lm_aliased_without_rows.fit"):
        assert_frame_equal(fs.alias(again), fs.alias(fitted("lm_aliased")), **CLOSE)


def test_a_prediction_that_breaks_an_aliasing_still_warns(bare):
    data = DATA.assign(twin=2 * DATA["z"])
    for fit in fs.lm("y ~ z + twin", data), fs.gam("y ~ z + twin + s(x, k=4)", data):
        assert_series_equal(bare(fit).predict(data), fit.predict(data))
        with pytest.warns(fs.FitWarning, match="do not determine"):
            bare(fit).predict(data.assign(twin=1))


def test_an_update_takes_data_and_asks_for_an_array_of_weights(bare):
    again = bare(fit := fs.lm("y ~ x", DATA, weights=DATA["w"].to_numpy()))
    assert_series_equal(again.update(data=DATA, weights="w").coef, fit.coef)
    with pytest.raises(fs.Error, match="weights.*not saved"):
        again.update(data=DATA)


@pytest.mark.parametrize("name", ["knn", "classify_knn", "density"])
def test_a_model_that_is_made_of_its_rows_is_refused(name, tmp_path):
    with pytest.raises(fs.Error, match="cannot be saved with rows=False"):
        fitted(name).save(tmp_path / "fit", rows=False)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "make",
    [
        lambda: fs.gam("y ~ s(x, z, k=8)", DATA),
        lambda: fs.gam("y ~ s(x, z, k=6, by=g) + s(site, k=4)", DATA, knots={"site": [0, 2, 3, 5]}),
        lambda: fs.gam("count ~ s(x, z, w, k=12)", DATA, family="poisson"),
        lambda: fs.gam("y ~ x", DATA, dispersion="~ s(x, z, k=6)"),
        lambda: fs.load(FOLDER / "thin_plate_surface_without_rows.fit"),
    ],
)
def test_a_surface_whose_knots_are_rows_is_refused(make, tmp_path):
    fit = make()
    with pytest.raises(fs.Error, match=r"rows' own values of x.* te\(x, z.*knots=\{'x'"):
        fit.save(tmp_path / "fit", rows=False)
    assert not list(tmp_path.iterdir())
    assert_series_equal(pickle.loads(pickle.dumps(fit)).coef, fit.coef)


@pytest.mark.parametrize(("formula", "knots"), [("y ~ te(x, z, k=3)", None), ("y ~ s(x, z, k=8)", GRID)])
def test_either_remedy_for_a_surface_keeps_the_rows_out(formula, knots):
    fit = fs.gam(formula, DATA, knots=knots)
    fit.save(stream := io.BytesIO(), rows=False)
    assert_frame_equal(predictions(fs.load(stream.getvalue())), predictions(fit), **CLOSE)
    x = DATA.dropna().query("w > 0")["x"].to_numpy()
    stream.seek(0)
    with np.load(stream) as members:
        held = np.concatenate([members[name].ravel() for name in members if name.isdigit()])
    for values in x, x - DATA.dropna()["x"].mean():  # a thin plate basis centres its knots
        assert np.isclose(values[:, None], held, rtol=1e-12, atol=0).any(axis=1).sum() <= 3


@pytest.mark.parametrize(
    ("model", "formula", "options"),
    [
        ("lm", "y ~ x + g", {"weights": "w"}),
        ("ridge", "y ~ x + z", {"penalty": 1}),
        ("glm", "count ~ x + offset(z)", {"family": "poisson"}),
        ("gam", "y ~ s(x, bs='cr', k=4)", {}),
    ],
)
def test_a_dask_fit_is_saved_once_its_files_are_gone(model, formula, options, tmp_path):
    import dask.dataframe as dd

    dd.from_pandas(DATA[["x", "y", "z", "g", "w", "count"]], 2).to_parquet(tmp_path / "rows")
    fit = getattr(fs, model)(formula, dd.read_parquet(tmp_path / "rows"), **options)
    shutil.rmtree(tmp_path / "rows")
    for rows in True, False:
        fit.save(tmp_path / "fit", rows=rows)
        again = fs.load(tmp_path / "fit")
        assert_frame_equal(predictions(again), predictions(fit), **CLOSE)
        assert again.aic == pytest.approx(fit.aic) and formula in str(again.summary())


def test_a_dask_fit_keeps_its_summary_and_predicts_on_partitions(tmp_path):
    import dask.dataframe as dd

    frame = dd.from_pandas(DATA[["x", "y", "z"]], 2)
    fit = fs.lm("y ~ x + z", frame)
    fit.save(tmp_path / "fit")
    again = fs.load(tmp_path / "fit")
    assert str(again.summary()) == str(fit.summary())
    assert_series_equal(again.predict(frame).compute(), fit.predict(frame).compute())
    content = (tmp_path / "fit").read_bytes()
    assert not any(value.tobytes() in content for value in np.asarray(DATA["z"]))
    fit.save(tmp_path / "fit", rows=False)
    assert b"row-" in content and b"row-" not in (tmp_path / "fit").read_bytes()


def test_a_large_factor_that_was_eliminated_keeps_its_coefficients(bare):
    rng = np.random.default_rng(0)
    data = {"x": rng.normal(size=9000), "y": rng.normal(size=9000), "g": [f"g{i % 220}" for i in range(9000)]}
    fit, new = fs.lm("y ~ x + g", data), {"x": [1.0], "g": ["g7"]}
    assert fit._state.coefficients.unit_errors is not None
    for again in bare(fit), pickle.loads(pickle.dumps(fit)):
        assert_frame_equal(again.tidy(), fit.tidy(), **CLOSE)
        assert_frame_equal(again.predict(new, interval="confidence"), fit.predict(new, interval="confidence"))
