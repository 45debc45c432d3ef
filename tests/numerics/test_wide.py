"""A model matrix of several hundred columns, which is reduced in several blocks."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

import formulasmooth as fs


def test_a_wide_fit_has_the_hat_values_and_sums_of_squares_of_its_definition():
    rng, n = np.random.default_rng(0), 2500
    x = np.column_stack([np.ones(n), rng.normal(size=(n, 270)) + rng.normal(size=(n, 1))])
    y = x @ rng.normal(size=271) + rng.normal(size=n)
    fit = fs.lm("y ~ .", pd.DataFrame(x[:, 1:]).add_prefix("x").assign(y=y))
    q = np.linalg.qr(x)[0]
    assert_allclose(fit.hatvalues, np.square(q).sum(axis=1), rtol=1e-12)
    assert_allclose(fs.anova(fit)["sum_sq"].iloc[:-1], (y @ q[:, 1:]) ** 2, rtol=1e-8)
