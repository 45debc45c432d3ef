"""Means, contrasts and slopes against emmeans and marginaleffects."""

from contextlib import nullcontext
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import reference

import formulasmooth as fs

R = reference("marginal")


@cache
def fitted(call):
    return eval(f"fs.{call}", {"fs": fs, "d": pd.DataFrame(R["data"])})


@pytest.mark.parametrize("case", R["cases"], ids=lambda case: f"{case['fit']}: {case['call']}")
def test_a_table_agrees_with_r(case):
    fit, empty = fitted(case["fit"]), "NA" in case["want"]["estimate"]
    with pytest.warns(fs.FitWarning, match="cannot estimate") if empty else nullcontext():
        table = eval(f"fs.{case['call']}", {"fs": fs, "fit": fit})
    for name, values in case["want"].items():
        want = np.array([np.nan if value == "NA" else float(value) for value in values])
        size = np.abs(want[np.isfinite(want)]).max(initial=0)
        assert_allclose(
            table[name], want, rtol=case["tolerance"], atol=case["tolerance"] * size, err_msg=name
        )
