"""A row of totals is refused, and a row that matches a sum by chance is not."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulasmooth as fs


def shops(n=12):
    rng = np.random.default_rng(n)
    x = rng.uniform(5, 50, n).round(2)
    return pd.DataFrame({"shop": [f"s{i}" for i in range(n)], "x": x, "y": x + rng.uniform(0, 9, n).round(2)})


def total(data, label=None):
    return data[["x", "y"]].sum().to_frame().T.assign(shop=label)


def stacked(*parts):
    return pd.concat(parts, ignore_index=True)


D, BLANK = shops(), pd.DataFrame({"x": [np.nan]})
GAPS, LONG = D.assign(y=D.y.mask(D.index == 3)), shops(3000)
SHEETS = {
    "last": (stacked(D, total(D)), 12),
    "five rows": (stacked(D[:5], total(D[:5])), 5),
    "first": (stacked(total(D), D), 0),
    "rounded": (stacked(D, total(D).round()), 12),
    "rounded cells": (stacked(D.round(), total(D).round()), 12),
    "negative": (-stacked(D, total(D))[["x", "y"]], 12),
    "float32": (stacked(D, total(D))[["x", "y"]].astype("float32"), 12),
    "missing cells": (stacked(GAPS, total(GAPS)), 12),
    "blank rows": (stacked(D, BLANK, total(D), BLANK), 13),
    "then means": (stacked(D, total(D), total(D)[["x", "y"]] / 12), 12),
    "beside an average": (stacked(D.assign(rate=D.y / D.x), total(D).assign(rate=1.2)), 12),
    "sorted by label": (stacked(D[:4], total(D, "Total"), D[4:]), 4),
    "filtered": (stacked(D[:7], total(D, "Grand total")), 7),
    "long": (stacked(LONG, total(LONG)), 3000),
    "long, first": (stacked(total(LONG), LONG), 0),
}


@pytest.mark.parametrize("name", SHEETS)
def test_a_row_of_totals_is_named(name):
    data, row = SHEETS[name]
    with pytest.raises(fs.Error, match=rf"(?s)Row {row} .*totals.*data.drop\(index=\[{row}\]\)"):
        fs.lm("log(abs(y)) ~ x", data)


@pytest.mark.parametrize("model", [fs.ridge, fs.loess, fs.rq, fs.gam, fs.knn, fs.lasso])
def test_other_models_refuse_it(model):
    with pytest.raises(fs.Error, match="row of totals"):
        model("y ~ x", SHEETS["last"][0])


def test_subtotals_are_listed_with_the_grand_total():
    data = stacked(D[:5], total(D[:5]), D[5:], total(D[5:]), total(D))
    with pytest.raises(fs.Error, match=r"index=\[5, 13, 14\]"):
        fs.lm("y ~ x", data)


def test_a_total_that_cannot_move_the_fit_is_left_alone():
    incomplete, expected = stacked(D, total(D).assign(y=np.nan, shop="Total")), fs.lm("y ~ x", D).coef
    assert_allclose(fs.lm("y ~ x", incomplete).coef, expected)
    assert_allclose(fs.lm("y ~ x", SHEETS["last"][0], weights=[1] * 12 + [0]).coef, expected)
    with pytest.raises(fs.Error, match="'Total'"):
        fs.lm("y ~ scale(x)", incomplete)


def test_rows_of_weight_zero_count_in_a_total():
    with pytest.raises(fs.Error, match="row of totals"):
        fs.lm("y ~ x", SHEETS["last"][0], weights=[0, 0, 0] + [1] * 10)


def test_a_real_row_is_kept_in_the_middle():
    data = stacked(D[:6], total(D), D[6:])
    assert_allclose(fs.lm("y ~ x", data).coef, np.polyfit(data.x, data.y, 1)[::-1])


def test_a_fold_that_makes_a_row_a_total_is_not_refused():
    data = stacked(D[:8], total(D[1:8]))
    with pytest.raises(fs.Error, match="row of totals"):
        fs.lm("y ~ x", data[1:])
    fit = fs.lm("y ~ x", data)
    assert np.isfinite(fs.cross_validate(fit, folds=9)).all()


@pytest.mark.parametrize("n", [4, 6, 30])
def test_chance_sums_are_not_refused(n):
    rng, steps = np.random.default_rng(0), np.arange(n)[:, None]
    samples = [rng.poisson(mean, (n, 2)) for mean in (0.5, 2) for _ in range(40)]
    samples += [each - each.mean(axis=0) for each in samples[:20]]
    samples += [[3, 7] * 2.0**power for power in (steps, -steps, np.maximum(steps, 1))]
    for x, y in (each.T for each in samples):
        assert fs.ridge("y ~ x", {"x": x, "y": y}, penalty=1).nobs == n


def test_a_category_named_total_is_no_sign_of_a_sum():
    data = D.assign(operation=["partial", "partial", "total"] * 4, nights=[2, 3, 5, 4, 4, 6] * 2)
    assert fs.lm("nights ~ x + operation", data).nobs == 12


@pytest.mark.parametrize("period", [3, 4, 5, 6, 8, 12])
def test_an_exact_wave_holds_no_totals(period):
    """Its whole cycles add up to zero, so a value can equal the sum of those above it."""
    x = np.arange(40.0)
    assert fs.lm("y ~ x", {"x": x, "y": np.sin(2 * np.pi * x / period)}).nobs == 40
