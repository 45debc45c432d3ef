"""Evenly spaced x keeps its ties, however far from zero it lies and whatever its unit."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulasmooth as fs
from formulasmooth._base import compiling
from formulasmooth._numerics.line import grid_rounding

RNG = np.random.default_rng(0)
TICKS = np.sort(RNG.choice(400, 300, replace=False))
DATA = pd.DataFrame({"x": TICKS, "z": RNG.integers(4, size=300), "y": RNG.normal(size=300)})
START = pd.Timestamp("2024-03-01 09:30")
GRIDS = {  # x from its ticks, and one tick in the unit of a bandwidth
    "seconds": (lambda ticks: START + pd.to_timedelta(ticks, unit="s"), 1 / 86400),
    "minutes": (lambda ticks: START + pd.to_timedelta(ticks, unit="min"), 1 / 1440),
    "tenths": (lambda ticks: 1e7 + 0.1 * ticks, 0.1),
    "thirds": (lambda ticks: ticks / 3 - 1e9, 1 / 3),
}
FITS = {
    "knn": lambda data, tick: fs.knn("y ~ x", data, k=4),
    "knn, two predictors": lambda data, tick: fs.knn("y ~ x + z", data, k=4),
    "knn, tuned": lambda data, tick: fs.knn("y ~ x + z", data.assign(y=np.sin(TICKS / 9) + data.y / 4)),
    "uniform": lambda data, tick: fs.locpoly("y ~ x", data, bandwidth=3 * tick, kernel="uniform", degree=0),
    "uniform, two predictors": lambda data, tick: fs.locpoly(
        "y ~ x + z", data, bandwidth=[6 * tick, 2], kernel="uniform", degree=0
    ),
    "tricube": lambda data, tick: fs.locpoly("y ~ x", data, bandwidth=2 * tick, kernel="tricube", degree=3),
    "loess": lambda data, tick: fs.loess("y ~ x", data, span=4 / 300),
}


@pytest.mark.filterwarnings("ignore::formulasmooth.FitWarning")
@pytest.mark.parametrize("worth_compiling", [-1, np.inf])
@pytest.mark.parametrize("grid", GRIDS)
@pytest.mark.parametrize("name", FITS)
def test_a_grid_gives_the_fit_of_its_ticks(name, grid, worth_compiling, monkeypatch):
    monkeypatch.setattr(compiling, "WORTH_COMPILING", worth_compiling)
    place, tick = GRIDS[grid]
    want, got = FITS[name](DATA, 1), FITS[name](DATA.assign(x=place(DATA.x)), tick)
    new = DATA.assign(x=DATA.x + DATA.z / 2)
    assert_allclose(got.fitted, want.fitted, atol=1e-4)
    assert_allclose(got.predict(new.assign(x=place(new.x))), want.predict(new), atol=1e-3)
    assert_allclose(got.smoother_matrix(), want.smoother_matrix(), atol=1e-4)
    if "knn" in name:
        assert_allclose(got.tuning, want.tuning)


def test_rounding_is_not_forgiven_where_a_real_difference_could_be_as_small():
    assert grid_rounding(np.sort(1.7e9 + RNG.uniform(0, 100, 10_000))) == 0
    assert grid_rounding(1.7e12 + TICKS) == 0
    assert grid_rounding(1e7 + 0.1 * TICKS) == pytest.approx(1e-8, rel=0.2)
