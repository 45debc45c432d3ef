"""Which parts go with which family, and what each part predicts."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import formulasmooth as fs

RNG, N = np.random.default_rng(4), 300
DATA = pd.DataFrame({"x": RNG.normal(size=N), "g": np.arange(N) % 15, "normal": RNG.normal(size=N)})
PRESENT = RNG.random(N) < expit(1 + DATA["x"])
DATA["count"] = PRESENT * RNG.poisson(np.exp(1 + 0.3 * DATA["x"]))
DATA["cover"] = PRESENT * RNG.beta(3, 5, N)
DATA["present"] = PRESENT.astype(int)
MODELS = [(fs.glm, "x"), (fs.glmer, "x + (1 | g)"), (fs.gam, "s(x)")]


@pytest.mark.parametrize(("model", "terms"), MODELS, ids=["glm", "glmer", "gam"])
@pytest.mark.parametrize(
    ("response", "options", "message"),
    [
        ("count", {"family": "poisson", "zero": True}, "zero= must be a formula"),
        ("count", {"family": "poisson", "zero": "~ 1", "hurdle": "~ 1"}, "only one of the two"),
        ("count", {"family": "quasipoisson", "zero": "~ 1"}, "needs a likelihood|does not fit the quasi"),
        ("present", {"family": "binomial", "zero": "~ 1"}, "does not go with the binomial"),
        ("normal", {"family": "student_t", "hurdle": "~ 1"}, "does not go with the student_t"),
        ("count", {"family": "poisson", "dispersion": "~ x"}, "has nothing to model"),
        ("count", {"family": "negative_binomial", "theta": 2, "dispersion": "~ x"}, "has nothing to model"),
        ("cover", {"family": "poisson", "zero": "~ 1"}, "whole"),
        ("count", {"family": "nbinom2"}, 'Use family="negative_binomial"'),
        ("count", {"family": "truncated_poisson"}, '"poisson" with hurdle='),
        ("count", {"family": "poisson", "ziformula": "~ 1"}, "zero="),
        ("count", {"family": "negative_binomial", "dispformula": "~ x"}, "dispersion="),
    ],
)
def test_a_part_that_cannot_apply_is_refused_with_its_remedy(model, terms, response, options, message):
    with pytest.raises(fs.Error, match=message):
        model(f"{response} ~ {terms}", DATA, **options)


@pytest.mark.parametrize(
    ("options", "part"),
    [({"family": "negative_binomial", "dispersion": "~ x"}, "zero"), ({"zero": "~ 1"}, "dispersion")],
)
def test_a_part_that_the_fit_lacks_is_not_predicted(options, part):
    fit = fs.glm("count ~ x", DATA, **{"family": "poisson"} | options)
    with pytest.raises(fs.Error, match=part):
        fit.predict(type=part)


def test_a_beta_hurdle_is_a_logistic_fit_times_a_beta_fit():
    fit = fs.glm("cover ~ x", DATA, family="beta", hurdle="~ x")
    chance = fs.glm("present ~ x", DATA, family="binomial")
    amount = fs.glm("cover ~ x", DATA[PRESENT], family="beta")
    assert_allclose(fit.predict(type="zero"), 1 - chance.fitted, rtol=1e-6)
    assert_allclose(fit.fitted, chance.fitted * amount.predict(DATA), rtol=1e-6)
    assert_allclose(fit.log_likelihood, chance.log_likelihood + amount.log_likelihood, rtol=1e-9)
