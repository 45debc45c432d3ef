import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulasmooth as fs


def test_the_seed_fixes_the_first_rows_whatever_n_is():
    pd.testing.assert_frame_equal(fs.datasets.mixture(500, 3)[:20], fs.datasets.mixture(20, 3))
    assert not fs.datasets.mixture(20, 3).equals(fs.datasets.mixture(20, 4))


def test_the_true_probabilities_are_calibrated():
    data = fs.datasets.mixture(40_000, 1)
    means = data.groupby(pd.qcut(data["prob"], 8), observed=True)[["y", "prob"]].mean()
    assert_allclose(means["y"], means["prob"], atol=0.02)


def test_the_truth_on_a_grid_gives_the_bayes_error():
    x1, x2 = (axis.ravel() for axis in np.mgrid[-6:6:0.05, -6:6:0.05])
    grid = fs.datasets.mixture(seed=1, at={"x1": x1, "x2": x2})
    mass, sample = grid["density"] * 0.05**2, fs.datasets.mixture(40_000, 1)
    assert mass.sum() == pytest.approx(1)
    bayes = mass @ np.minimum(grid["prob"], 1 - grid["prob"])
    assert bayes == pytest.approx(((sample["prob"] > 0.5) != sample["y"]).mean(), abs=0.006)


@pytest.mark.parametrize("arguments", [{"n": 0}, {"seed": -1}, {"at": {"x1": [0]}}])
def test_bad_arguments_are_named(arguments):
    with pytest.raises(fs.Error, match=f"^{next(iter(arguments))}"):
        fs.datasets.mixture(**arguments)
