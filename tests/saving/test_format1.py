"""Each file of format 1 gives the numbers that the release which wrote it gave."""

import json
import pickle

import pytest
from format1_cases import ANSWERS, answers, new_rows, opened
from numpy.testing import assert_allclose
from saved_cases import FOLDER

import formulasmooth as fs

RECORDS = json.loads(ANSWERS.read_text())


def test_every_file_has_its_answers():
    assert set(RECORDS) == {path.name for path in FOLDER.iterdir() if path.suffix != ".json"}


@pytest.mark.filterwarnings("ignore::formulasmooth.FitWarning")
@pytest.mark.parametrize("file", RECORDS)
def test_a_file_keeps_its_coefficients_limits_and_totals_when_opened_and_saved_again(file):
    fit = opened(file)
    again = pickle.loads(pickle.dumps(fit))
    for each in fit, again:
        found = answers(each, new_rows(RECORDS[file]))
        for name, expected in RECORDS[file]["answers"].items():
            assert name in found, f"{name} is now refused"
            assert_allclose(found[name], expected, rtol=1e-6, atol=1e-9, err_msg=name)
    assert str(again.summary()) == str(fit.summary())


@pytest.mark.parametrize(("model", "options"), [("lasso", {"penalty": 0.5}), ("rlm", {})])
def test_a_fit_opens_although_it_was_given_a_seed_that_had_no_effect(model, options):
    """Each file is this fit with ``seed=1``, which the release that wrote it accepted."""
    old = fs.load(FOLDER.parent / "ignored_seed" / f"{model}.fit")
    fit = getattr(fs, model)("dist ~ speed", fs.datasets.load("cars"), **options)
    assert "seed=1" in repr(old)
    assert_allclose([old.coef, old.update().coef], [fit.coef, fit.coef])
