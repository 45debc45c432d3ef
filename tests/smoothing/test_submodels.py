"""The shortcuts from one solution against a fit of each submodel."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from formulasmooth._models.gam.inference import tail
from formulasmooth._numerics.qr import reduce
from formulasmooth._numerics.rank import DOUBLE_LIMIT
from formulasmooth._smoothing.submodels import LinearSubmodels


@pytest.mark.parametrize("seed", range(30))
def test_dropping_and_adding_equal_fitting_from_the_data(seed):
    rng = np.random.default_rng(seed)
    n = rng.choice([7, 40])
    x = np.column_stack([np.ones(n), rng.integers(-9, 9, size=(n, 11))])
    x[:, 3] += 1000
    for _ in range(seed % 4):
        a, b, c = rng.choice(np.arange(1, 12), 3, replace=False)
        x[:, a] = x[:, b] - rng.integers(2) * x[:, c]
    y = rng.normal(size=n)
    models = LinearSubmodels(reduce(x, y, intercept=True), np.full(12, DOUBLE_LIMIT))
    groups = np.split(np.arange(12), [1, 2, 4, 5, 8, 9, 10])
    present = rng.random(len(groups)) < 0.6
    inside, outside = (
        [g for g, keep in zip(groups, present, strict=True) if keep == side] for side in (1, 0)
    )
    columns = np.concatenate([np.arange(0), *inside])

    def direct(used):
        coefficients, _, rank, _ = np.linalg.lstsq(x[:, used], y, rcond=1e-11)
        return rank, np.square(y - x[:, used] @ coefficients).sum()

    expected = [direct(np.setdiff1d(columns, g)) for g in inside] + [
        direct(np.union1d(columns, g)) for g in outside
    ]
    assert_allclose(models.dropping(columns, inside) + models.adding(columns, outside), expected, atol=1e-8)


@pytest.mark.parametrize(
    ("above", "below", "ratio"), [(1, 1, 1.0), (3, 7, 0.4), (40, 50, 0.01), (30, 2, 500)]
)
def test_the_chance_of_a_negative_sum_of_squares_keeps_its_digits_in_the_tail(above, below, ratio):
    from scipy.special import fdtr

    weights = np.r_[np.full(above, 1 / above), np.full(below, -ratio / below)]
    assert tail(0, -weights) == pytest.approx(fdtr(above, below, ratio), rel=1e-7, abs=0)
