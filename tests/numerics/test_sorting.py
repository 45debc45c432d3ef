import numpy as np
import pytest
from numpy.testing import assert_array_equal

from formulasmooth._numerics.line import ordered

N = 2**16
RNG = np.random.default_rng(0)
SHAPES = {
    "normal": RNG.normal(size=N),
    "tied": RNG.choice([-1.0, -0.0, 0.0, 2.5], N),
    "neighbouring floats": np.append(1 + RNG.integers(99, size=N) * 2.0**-52, 0.0),
    "one far below": np.append(RNG.normal(size=N), -1e30),
    "a range that overflows": RNG.uniform(-1, 1, N) * 1.7e308,
}


@pytest.mark.parametrize("values", SHAPES.values(), ids=SHAPES)
def test_the_packed_sort_orders_every_value(values):
    order, x = ordered(values)
    assert_array_equal(np.sort(order), np.arange(len(values)))
    assert_array_equal(x, np.sort(values))
    assert_array_equal(values[order], x)
