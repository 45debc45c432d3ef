"""Each file of format 1 gives the numbers that the release which wrote it gave."""

import json
import pickle

import pytest
from format1_cases import ANSWERS, answers, new_rows, opened
from numpy.testing import assert_allclose
from saved_cases import FOLDER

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
