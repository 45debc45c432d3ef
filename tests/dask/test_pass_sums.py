"""A pass of Fisher scoring over partitions gives the sums that it gives in memory, and holds no rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import formulasmooth as fs

FORMULA = "count ~ x + g + offset(z / 5)"


@pytest.mark.parametrize("by_gram", [True, False])
def test_a_pass_gives_the_sums_in_memory(outcomes, parts, by_gram):
    fits = (fs.glm(FORMULA, data, "poisson", weights="w") for data in (parts, outcomes))
    problem, whole = (fit._state.workings.likelihood.problem for fit in fits)
    assert_allclose(problem.totals, whole.totals)
    rows, held = problem.rows(), whole.rows()
    ours, expected = (
        each.sums(whole.family, np.array([0.2, -0.5, 0.1, 0.3]), by_gram) for each in (rows, held)
    )
    for name in "deviance", "score", "gram", "weight":
        assert_allclose(getattr(ours, name), getattr(expected, name))
    assert_allclose(ours.totals(), expected.totals())
    x = rows.factor(ours).x
    assert_allclose(x.T @ x, held.sums(whole.family, ours.coefficients).gram, atol=1e-9)
    with pytest.raises(fs.Error, match="cannot run on partitions"):
        ours.collect()


@pytest.mark.parametrize(
    ("model", "options"),
    [("lm", {}), ("ridge", {"penalty": 0}), ("glm", {"family": "poisson"}), ("gam", {"family": "poisson"})],
)
def test_aliased_columns_are_sized_by_the_weight_of_all_partitions(outcomes, parts, model, options):
    fits = (
        getattr(fs, model)("count ~ x + I(2 * x)", data, weights="w", **options) for data in (parts, outcomes)
    )
    ours, expected = (fit._state.predictor.relations for fit in fits)
    assert_allclose(ours.typical, expected.typical, rtol=1e-6)
