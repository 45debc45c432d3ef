"""Each file of format 2 gives the numbers of the fit that was saved, whatever has changed since."""

import dataclasses
import io
import json
import pickle
import re
import warnings
import zipfile
from collections import namedtuple

import format1_cases
import numpy as np
import pytest
from format1_cases import answers, grouped, many_levels, surface
from format2_cases import ANSWERS, FOLDER, numbers, opened
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal
from saved_cases import DATA, NEW, WITH_COEFFICIENTS, fitted, predictions

import formulasmooth as fs
from formulasmooth._formula.functions import splines
from formulasmooth._loading.tags import PREDICTORS
from formulasmooth._models.absorbed import absorber
from formulasmooth._models.quantile import model as quantile
from formulasmooth._models.spline import model as spline_smoother
from formulasmooth._saving.codec import RECORDS as TAGS
from formulasmooth._state.source import Call
from formulasmooth._state.statistics import Statistics
from formulasmooth._terms.bases import piecewise, thin_plate

RECORDS = json.loads(ANSWERS.read_text())
pytestmark = pytest.mark.filterwarnings("ignore::formulasmooth.FitWarning")


def assert_unchanged(file):
    found = numbers(opened(file), RECORDS[file])
    for name, expected in RECORDS[file]["answers"].items():
        assert name in found, f"{name} is now refused"
        assert_allclose(found[name], expected, rtol=1e-6, atol=1e-9, err_msg=name)


@pytest.mark.parametrize("file", RECORDS)
def test_a_file_keeps_its_coefficients_limits_totals_and_diagnostics(file):
    assert_unchanged(file)


def test_every_file_has_its_answers_and_every_part_of_a_predictor_is_in_a_file():
    files = [path for path in FOLDER.iterdir() if path.suffix != ".json"]
    assert set(RECORDS) == {path.name for path in files}
    held = {tag.decode() for path in files for tag in re.findall(rb'\{"(\w+)": \{', path.read_bytes())}
    assert {record.tag for record in PREDICTORS} - held == set()


@pytest.fixture
def no_model_function(monkeypatch):
    """Every model function starts by recording its call."""

    def refuse(*_, **__):
        raise fs.Error("A model was fitted.")

    return lambda: monkeypatch.setattr(Call, "of", refuse)


@pytest.mark.parametrize("name", [*WITH_COEFFICIENTS, "lda", "step"])
def test_loading_predicting_printing_and_saving_again_fit_nothing(name, no_model_function):
    fit = fitted(name)
    expected, stored = answers(fit, NEW), pickle.dumps(fit)
    no_model_function()
    again = pickle.loads(pickle.dumps(pickle.loads(stored)))
    found = answers(again, NEW)
    assert set(expected) - set(found) <= {"loocv", "error_rate"}
    for key, values in found.items():
        assert_allclose(values, expected[key], rtol=1e-10, atol=1e-12, err_msg=key)
    assert repr(again) == repr(fit)
    with pytest.raises(fs.Error, match="cannot be rebuilt.*A model was fitted"):
        again.augment()
    assert "cannot be rebuilt" in str(again.summary())


def test_a_failure_to_rebuild_is_not_tried_again(monkeypatch):
    again, calls = pickle.loads(pickle.dumps(fitted("glm"))), []
    monkeypatch.setattr(Call, "of", lambda *_, **__: calls.append(1))
    assert not hasattr(again, "residuals") and not hasattr(again, "hatvalues") and len(calls) == 1


def test_other_thin_plate_knots_change_no_saved_fit(monkeypatch):
    fit = fs.gam("y ~ s(x, k=5)", data := surface(2100))
    stored = pickle.dumps(fit)
    monkeypatch.setattr(thin_plate, "MOST_KNOTS", 20)
    assert not np.allclose(fit.update().fitted, fit.fitted, atol=1e-4)
    again = pickle.loads(stored)
    assert_frame_equal(*(each.predict(data[:5], interval="confidence") for each in (again, fit)), rtol=1e-10)
    assert str(again.summary()) == str(fit.summary())
    assert_unchanged("gam_surfaces.fit")
    with pytest.raises(fs.Error, match="no longer gives the fit"):  # format 1 does not hold its knots
        format1_cases.opened("thin_plate_many_points.fit")


@pytest.mark.parametrize(
    ("name", "module", "rule", "other"),
    [
        ("lm", splines, "_inner_knots", lambda knots: knots * 0.9),
        ("gam_counts", piecewise, "_knots", lambda found: (found[0] * 1.1, found[1])),
        ("smooth_spline", spline_smoother, "knot_count", lambda count: count // 5),
    ],
)
def test_other_spline_knots_change_no_saved_fit(name, module, rule, other, monkeypatch):
    fit, usual = fitted(name), getattr(module, rule)
    monkeypatch.setattr(module, rule, lambda *given: other(usual(*given)))
    assert not np.allclose(fit.update(data=DATA).fitted, fit.fitted, atol=1e-4)
    assert_unchanged(f"{name}.fit")


def test_each_level_of_a_smoothing_spline_keeps_its_own_knots(monkeypatch):
    stored = pickle.dumps(fit := fs.smooth_spline("y ~ round(x, 1) + g", DATA))
    monkeypatch.setattr(spline_smoother, "knot_count", lambda _: 4)
    assert str(pickle.loads(stored).summary()) == str(fit.summary())


@pytest.mark.parametrize("file", ["lmer.fit", "lmer_without_rows.fit", "glmer.fit", "lm_aliased.fit"])
def test_the_order_of_a_private_tuple_changes_no_saved_fit(file, monkeypatch):
    """Each of these tuples is read into a class that has its fields in the other order."""
    for tag in "placement", "rotation", "variances", "satterthwaite", "relations", "tally":
        kind = TAGS[tag].kinds
        methods = {key: own for key, own in vars(kind).items() if key[0] != "_" and key not in kind._fields}
        names = [name for name in kind._fields[::-1] if name not in kind._field_defaults]
        names += kind._field_defaults  # those with defaults must come last
        defaults = kind._field_defaults.values()
        reordered = type(tag, (namedtuple(tag, names, defaults=defaults),), methods)
        monkeypatch.setitem(TAGS, tag, TAGS[tag]._replace(kinds=reordered))
    assert_unchanged(file)


def test_a_field_that_a_file_lacks_takes_its_default(monkeypatch):
    record = TAGS["basis_predictor"]
    later = dataclasses.make_dataclass(
        "Later", [("added", int, 7)], bases=(record.kinds,), frozen=True, eq=False, kw_only=True
    )
    monkeypatch.setitem(TAGS, record.tag, record._replace(kinds=later))
    assert opened("glm.fit")._state.predictor.added == 7
    assert_unchanged("glm.fit")


@pytest.mark.parametrize("name", ["lm", "gam", "ridge", "loess", "smooth_spline"])
def test_another_dispersion_formula_changes_no_saved_fit(name, monkeypatch):
    usual, limits = Statistics.estimated_dispersion, predictions(fitted(name))
    monkeypatch.setattr(Statistics, "estimated_dispersion", property(lambda own: 0.9 * usual.fget(own)))
    assert_unchanged(f"{name}.fit")
    if name != "loess":  # a robust fit has a scale of its own
        assert not np.allclose(predictions(format1_cases.opened(f"{name}.fit")), limits)


@pytest.mark.parametrize("name", ["glm", "gam", "lmer", "rlm", "rq", "lda"])
def test_tools_that_refit_work_on_a_loaded_fit(name):
    fit = fitted(name)
    again = pickle.loads(pickle.dumps(fit))
    assert_frame_equal(predictions(again.update()), predictions(fit.update()), rtol=1e-6)
    assert_series_equal(fs.cross_validate(again, 2), fs.cross_validate(fit, 2), rtol=1e-6)


def test_a_search_and_a_bootstrap_work_on_a_loaded_fit():
    again = pickle.loads(pickle.dumps(fit := fs.lm("y ~ x + z + w", DATA)))
    assert_series_equal(fs.step(again).coef, fs.step(fit).coef)
    assert_frame_equal(fs.bootstrap(again, draws=50).tidy(), fs.bootstrap(fit, draws=50).tidy())


def test_too_many_absorbed_levels_get_their_intervals_from_the_rows(monkeypatch):
    monkeypatch.setattr(absorber, "DENSE_LEVELS", 0)
    fit = fs.lm("y ~ x | a + b", data := many_levels(300, 10))
    again = pickle.loads(pickle.dumps(fit))
    assert_frame_equal(*(each.predict(data[:3], interval="confidence") for each in (again, fit)))


def test_a_file_holds_no_dense_matrix_of_many_levels():
    data = many_levels(9000, 600)
    for formula in "y ~ x + factor(a)", "y ~ x | a + b":
        stored = pickle.dumps(fit := fs.lm(formula, data))
        assert len(stored) < 600**2 * 8 / 4
        assert_frame_equal(
            *(each.predict(data[:3], interval="confidence") for each in (pickle.loads(stored), fit))
        )


def test_every_field_in_a_file_is_still_read():
    """A field that was renamed would silently take its default."""

    def unread(item):
        if isinstance(item, list):
            return {name for each in item for name in unread(each)}
        if not isinstance(item, dict):
            return set()
        [(tag, content)] = item.items()
        if not isinstance(content, dict):
            return unread(content)
        known = TAGS[tag].names if tag in TAGS else content
        return {f"{tag}.{name}" for name in content if name not in known} | unread([*content.values()])

    for path in FOLDER.glob("*.fit"):
        with zipfile.ZipFile(path) as file:
            assert unread(json.loads(file.read("formulasmooth.json"))["fit"]["contents"]) == set()


@pytest.mark.parametrize("open_file", [opened, format1_cases.opened])
def test_a_dask_fit_keeps_its_residuals_hat_values_and_influential_rows(open_file):
    fit = open_file("dask_lm.fit")
    assert str(fit.summary()) == str(fit.update(data=grouped()).summary())


def test_a_warning_about_the_errors_waits_until_they_are_used():
    fit = fs.rq("w ~ g", DATA, tau=0.9)  # the ties leave no estimate of the density
    with warnings.catch_warnings(action="error"):
        again = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(fit))))
        assert_series_equal(again.predict(NEW), fit.predict(NEW))
    for each in fit, again:
        with pytest.warns(fs.FitWarning, match="standard errors are NaN"):
            assert each.tidy()["std_error"].isna().all()


@pytest.mark.parametrize("rows", [True, False])
@pytest.mark.parametrize("part", ["_sandwich_root", "_share_of_loss"])
def test_a_fit_is_saved_although_its_covariance_or_a_total_cannot_be_computed(part, rows, monkeypatch):
    def fail(*_):
        raise np.linalg.LinAlgError("Singular matrix")

    monkeypatch.setattr(quantile, part, fail)
    (fit := fs.rq("y ~ x + z", DATA)).save(stream := io.BytesIO(), rows=rows)
    again = fs.load(stream.getvalue())
    assert_series_equal(again.predict(NEW), fit.predict(NEW))
    if part == "_sandwich_root":
        with pytest.raises(fs.Error, match="Singular matrix"):
            again.vcov()
    else:
        assert_frame_equal(again.vcov(), fit.vcov())
