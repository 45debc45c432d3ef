"""Each basis against mgcv's smoothCon, and against its definition."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import ROOT

from formulasmooth._formula import model_frame
from formulasmooth._models.gam.basis import build_basis

R = json.loads((ROOT / "tests/reference/gam_bases.json").read_text())
DATA, NEW = pd.DataFrame(R["data"]), pd.DataFrame(R["new"])


def built(terms, data=DATA, knots=None):
    frame = model_frame(f"y ~ {terms}", data, smooths=True)
    return frame, build_basis(frame, knots)


@pytest.mark.parametrize("case", R["cases"], ids=lambda case: case["terms"])
def test_columns_and_penalties_are_mgcvs(case):
    frame, basis = built(case["terms"], knots=case["knots"])
    ours = np.vstack([basis.points(frame.rows)[:2], basis.points(frame.design.evaluate(NEW))[:]])
    assert [term.name for term in basis.terms] == [smooth["name"] for smooth in case["smooths"]]
    for term, smooth in zip(basis.terms, case["smooths"], strict=True):
        got, want = ours[:, term.columns], np.array(smooth["rows"])
        assert got.shape[1] == smooth["width"]
        signs = np.where((got * want).sum(axis=0) < 0, -1, 1) if "tp" in term.smooth.bases else 1
        assert_allclose(got * signs, want, rtol=1e-6, atol=1e-6)
        for penalty, diagonal, form in zip(term.penalties, smooth["diagonals"], smooth["forms"], strict=True):
            assert_allclose(penalty.diagonal(), diagonal, rtol=1e-6, atol=1e-9)
            assert_allclose(got[2:] @ penalty @ got[2:].T, form, rtol=1e-6, atol=1e-7 * np.max(form))
        if term.penalties:
            assert term.null_dim == smooth["null_dim"]
