"""The distribution behind Tukey's comparisons."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import stdtr
from scipy.stats import studentized_range
from support import reference

from formulasmooth._numerics.multivariate_t import largest_pair


def upper_tail(q, k, df):
    return largest_pair(k).upper_tail(q / np.sqrt(2), df)


def critical_value(level, k, df):
    return np.sqrt(2) * largest_pair(k).critical_value(level, df)


def test_the_tail_and_quantile_agree_with_r():
    for k, table in pd.DataFrame(reference("marginal")["tukey"]).astype(float).groupby("k"):
        df = table["df"].to_numpy()
        assert_allclose(upper_tail(table["q"].to_numpy(), k, df), table["p"], atol=1e-6)
        assert_allclose(critical_value(0.95, k, df), table["critical"], rtol=1e-5)


@pytest.mark.parametrize("df", [0.5, 1, 3, 40, 1e4, 1e7, np.inf])
def test_the_range_of_two_is_students_t_far_into_the_tail(df):
    q = np.array([0, 0.01, 1, 4, 12, 30, np.inf])
    assert_allclose(upper_tail(q, 2, np.full(len(q), df)), 2 * stdtr(df, -q / np.sqrt(2)), rtol=1e-7)


@pytest.mark.parametrize(("k", "df"), [(3, 1), (50, 4), (1000, 5), (1000, 3000)])
def test_the_quantile_inverts_scipys_integral_where_r_is_inexact(k, df):
    (q,) = critical_value(0.99, k, np.array([float(df)]))
    assert_allclose(studentized_range.sf(q, k, df), 0.01, rtol=1e-6)
