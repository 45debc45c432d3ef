"""Cross-validation where weights count observations, and where a mean can leave the family's range."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import xlogy

import formulasmooth as fs

CELLS = pd.DataFrame(itertools.product([0, 1], "abc", [1.0, 2.0, 4.0]), columns=["y", "g", "x"])
CELLS["n"] = np.random.default_rng(0).integers(1, 9, len(CELLS))
LISTED = CELLS.loc[CELLS.index.repeat(CELLS["n"])].drop(columns="n").reset_index(drop=True)


@pytest.mark.parametrize(
    ("model", "formula", "options"),
    [
        (fs.classify, "y ~ g + x", {"method": "lda"}),
        (fs.classify, "y ~ g + x", {"method": "logistic"}),
        (fs.classify, "y ~ x", {"method": "knn", "k": 9}),
        (fs.glm, "y ~ g + x", {"family": "binomial"}),
        (fs.glm, "y ~ g + x", {"family": "poisson"}),
    ],
)
def test_a_table_of_counts_has_the_error_of_its_observations(model, formula, options):
    ours = fs.cross_validate(model(formula, CELLS, weights="n", **options), folds=4)
    expected = fs.cross_validate(model(formula, LISTED, **options), folds=4)
    assert_allclose(ours, expected, rtol=1e-6)
    assert ours.attrs["overall"] == pytest.approx(expected.attrs["overall"])


def test_each_fold_of_a_table_of_counts_repeats_the_selection():
    fits = (fs.glm("y ~ g + x", d, weights=w, family="binomial") for d, w in [(CELLS, "n"), (LISTED, None)])
    assert_allclose(*(fs.cross_validate(fs.step(fit), folds=4) for fit in fits), rtol=1e-6)


def test_groups_keep_the_observations_of_a_row_together():
    ours = fs.cross_validate(fs.classify("y ~ g + x", CELLS, weights="n"), 4, groups=np.arange(len(CELLS)))
    row_of = np.repeat(np.arange(len(CELLS)), CELLS["n"])
    assert_allclose(ours, fs.cross_validate(fs.classify("y ~ g + x", LISTED), 4, groups=row_of))


def test_trials_and_precisions_are_not_counts():
    shares = CELLS.assign(y=(CELLS["n"] // 2) / CELLS["n"])
    for fit in (fs.glm("y ~ x", shares, weights="n", family="binomial"), fs.lm("y ~ x", CELLS, weights="n")):
        assert_allclose(fs.cross_validate(fit), fs.cross_validate(fit, groups=np.arange(len(CELLS))))


def test_a_row_whose_held_out_mean_is_outside_the_range_is_left_out():
    d = pd.DataFrame({"x": [1, 2, 3, 4, 5, 6, 10, 1], "y": [33, 29, 22, 18, 12, 6, 2, 34]})
    fit = fs.glm("y ~ x", d, family="poisson", link="identity")
    mean = np.array([fit.update(data=d.drop(i)).predict(d.loc[[i]], type="link").item() for i in d.index])
    inside = mean > 0
    assert not inside[6]
    with pytest.warns(fs.FitWarning, match="6 are left out.* a mean outside the poisson family's range"):
        errors = fs.cross_validate(fit, folds=len(d))
    y, mean = d["y"][inside], mean[inside]
    assert errors.attrs["overall"] == pytest.approx(np.mean(2 * (xlogy(y, y / mean) - y + mean)))
