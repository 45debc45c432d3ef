"""Variances under unequal row variances, which robust bands need, beside their definition."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulasmooth as fs


@pytest.mark.parametrize(
    "right", ["x + z | a", "x | a + b", "1 | a + b", "x + z | b + a + c", "x | a + b + nest"]
)
def test_variances_equal_those_from_the_smoother_matrix(right, monkeypatch):
    rng, n = np.random.default_rng(0), 300
    a = (40 * rng.uniform(size=n) ** 2).astype(int)
    columns = {"a": a, "nest": a // 8, "b": rng.integers(9, size=n), "c": rng.integers(4, size=n)}
    data = pd.DataFrame(columns).assign(x=1e4 + rng.normal(size=n) + a, z=rng.lognormal(size=n))
    fit = fs.lm(f"y ~ {right}", data.assign(y=rng.normal(size=n)), weights=rng.uniform(0.2, 5, n))
    smoother, variances = fit._state.smoother, rng.lognormal(0, 2, n)
    points = fit._state.points(fit._state.design.evaluate(data.assign(x=data.x + 1, b=data.b.values[::-1])))
    expected = [smoother.matrix(at[:]) ** 2 @ variances for at in (smoother.points, points)]
    monkeypatch.delattr(type(smoother), "matrix")  # which takes time in proportion to n for each point
    for at, variance in zip((None, points), expected, strict=True):
        assert_allclose(smoother.sweep(None, at, variances).variance, variance, rtol=1e-10)
