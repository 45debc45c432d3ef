"""The largest of several correlated t statistics, against mvtnorm and against one-dimensional integrals."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import ndtr, stdtr
from support import reference

from formulasmooth._numerics import multivariate_t
from formulasmooth._numerics.multivariate_t import largest_pair, largest_t

Q = np.array([0.0, 0.5, 1.5, 2.5, 3.5, 6, 12, 25])


@pytest.mark.parametrize("case", reference("marginal")["mvt"])
def test_the_tail_agrees_with_mvtnorm(case):
    correlation, q, df, p = (np.array(case[name], dtype=float) for name in ("correlation", "q", "df", "p"))
    assert_allclose(largest_t(correlation).upper_tail(q, df), p, rtol=1e-3)


@pytest.mark.parametrize(("count", "tolerance"), [(2, 1e-4), (8, 5e-4), (40, 3e-3), (300, 2e-2)])
def test_a_tiny_tail_keeps_its_relative_accuracy(count, tolerance):
    """With a balanced control, the statistics are independent once the control's mean is given."""
    control = np.arange(-30, 30, 0.02)[:, None]
    one = np.minimum(ndtr(control - np.sqrt(2) * Q) + ndtr(-control - np.sqrt(2) * Q), 1 - 1e-16)
    want = 0.02 * (-np.expm1(count * np.log1p(-one)) * np.exp(-(control**2) / 2)).sum(axis=0)
    got = largest_t((1 + np.eye(count)) / 2).upper_tail(Q, np.full(len(Q), np.inf))
    assert_allclose(got, want / np.sqrt(2 * np.pi), rtol=tolerance)


@pytest.mark.parametrize("df", [1, 7.5, 1e4])
def test_all_pairs_of_equal_groups_give_the_studentised_range(df):
    first, second = np.triu_indices(6, 1)
    pairs, dfs = np.eye(6)[first] - np.eye(6)[second], np.full(len(Q), float(df))
    got, want = largest_t(pairs @ pairs.T / 2), largest_pair(6)
    assert_allclose(got.upper_tail(Q, dfs), want.upper_tail(Q, dfs), rtol=5e-4)
    assert_allclose(got.critical_value(0.99, dfs), want.critical_value(0.99, dfs), rtol=5e-4)


@pytest.mark.parametrize("r", [1, -1, 1 - 1e-11, 1 - 1e-9])
def test_a_repeated_statistic_is_one_test(r):
    got = largest_t(np.array([[1.0, r], [r, 1]])).upper_tail(Q, np.full(len(Q), 9.0))
    assert_allclose(got, 2 * stdtr(9, -Q), rtol=2e-4)


def test_every_run_gives_the_same_numbers():
    runs = []
    for _ in range(2):
        multivariate_t._directions.cache_clear()
        runs.append(largest_t((1 + np.eye(5)) / 2).upper_tail(Q, np.full(len(Q), 9.0)))
    assert_array_equal(*runs)
