"""The bounds that spare a stepwise search most of its fits."""

import numpy as np
import pandas as pd
import pytest

import formulasmooth as fs
from formulasmooth._engine import submodels
from formulasmooth._engine.problem import GlmProblem


def sample(family, n, seed):
    rng = np.random.default_rng(seed)
    x = np.column_stack([rng.normal(size=(n, 3)), rng.lognormal(size=(n, 2)), rng.integers(2, size=n)])
    data = pd.DataFrame(x, columns=list("abcdef")).assign(o=rng.normal(0, 0.3, n), w=rng.integers(1, 4, n))
    eta = data.a - data.b / 4 + np.log(data.d) / 3 + data.o
    y = rng.poisson(np.exp(eta)) if "poisson" in family else (eta + rng.logistic(size=n) > 0) * 1
    return data.assign(y=y, g=rng.choice(list("pqr"), n), a=data.a + 100)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize(("n", "seed"), [(30, 0), (60, 1), (200, 2), (2000, 3)])
def test_no_neighbour_fits_better_than_its_bound(family, n, seed):
    fit = fs.glm("y ~ a + b + c + d + e + f + offset(o)", sample(family, n, seed), family, weights="w")
    model, checked = fit._state.workings.likelihood.problem, 0
    for columns in map(np.array, ([0, 1, 2, 3], [0, 2, 4], [0, 1, 4, 6])):
        neighbours = [np.setxor1d(columns, [j]) for j in range(1, 7)]
        bounds = submodels.deviance_bounds(model, model.fit(columns), columns, neighbours)
        for bound, exact in zip(bounds, map(model.fit, neighbours), strict=True):
            if bound:
                checked += 1
                assert bound.rank == exact.rank
                assert bound.deviance <= exact.deviance
    assert checked >= 8


@pytest.mark.parametrize("family", ["binomial", "poisson", "quasipoisson"])
@pytest.mark.parametrize("start", ["1", "a + b + c + d + e + f + g"])
def test_bounds_save_fits_and_leave_the_path_as_it_is(family, start, monkeypatch):
    fit, fits, inner = fs.glm(f"y ~ {start}", sample(family, 600, 4), family), [], GlmProblem.fit
    monkeypatch.setattr(GlmProblem, "fit", lambda *arguments: fits.append(1) or inner(*arguments))
    scope = "~ a + b + c + d + e + f + g + b:g + I(b + c)"
    quick, count = fs.step(fit, scope).steps, len(fits)
    monkeypatch.setattr(submodels, "deviance_bounds", lambda *arguments: [None])
    pd.testing.assert_frame_equal(quick, fs.step(fit, scope).steps, rtol=1e-8)
    assert count < 0.7 * (len(fits) - count)


def test_a_search_with_absorbed_effects_takes_the_path_of_one_with_their_dummies():
    data = sample("poisson", 200, 5)
    absorbed = fs.step(fs.glm("y ~ a + b + c + e | g", data, "poisson")).steps
    dummies = fs.step(
        fs.glm("y ~ a + b + c + e + g", data, "poisson"), {"lower": "~ g"}, direction="backward"
    ).steps
    assert len(absorbed) > 1
    np.testing.assert_allclose(absorbed["aic"], dummies["aic"], rtol=1e-9)
