"""A Poisson fit lies within a negative binomial one, at the edge of theta's range."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2

import formulasmooth as fs

RNG = np.random.default_rng(2)
DATA = pd.DataFrame({"x": RNG.normal(size=120), "z": RNG.normal(size=120), "g": np.arange(120) % 6})
DATA["y"] = RNG.poisson(np.exp(1 + DATA["x"] / 3) * RNG.gamma(8, 1 / 8, 120))


def statistic(small, large):
    return 2 * (large.log_likelihood - small.log_likelihood)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("model", "formula"),
    [(fs.glm, "y ~ x"), (fs.gam, "y ~ s(x, k=3, fx=TRUE)"), (fs.glmer, "y ~ x + (1 | g)")],
)
def test_the_p_value_is_half_that_of_a_chi_square(model, formula, order):
    fits = model(formula, DATA, "poisson"), model(formula, DATA, "negative_binomial")
    table = fs.anova(*fits[::order])
    assert abs(table["df"].iloc[1]) == pytest.approx(1)
    assert table["p_value"].iloc[1] == pytest.approx(chi2.sf(statistic(*fits), 1) / 2)


def test_with_a_further_term_the_statistic_is_a_mixture_of_chi_squares():
    fits = fs.glm("y ~ x", DATA, "poisson"), fs.glm("y ~ x + z", DATA, "negative_binomial")
    assert fs.anova(*fits)["p_value"].iloc[1] == pytest.approx(chi2.sf(statistic(*fits), [1, 2]).mean())


def test_an_infinite_theta_has_a_p_value_of_one():
    poisson = fs.glm("y ~ x", DATA.assign(y=3 + np.arange(120) % 2), "poisson")
    with pytest.warns(fs.FitWarning, match="theta is infinite"):
        assert fs.anova(poisson, poisson.update(family="negative_binomial"))["p_value"].iloc[1] == 1


@pytest.mark.parametrize(("model", "larger"), [(fs.glm, "y ~ x + z"), (fs.gam, "y ~ x + s(z)")])
def test_a_poisson_fit_with_more_terms_is_not_nested(model, larger):
    with pytest.raises(fs.Error, match="not nested"):
        fs.anova(model(larger, DATA, "poisson"), model("y ~ x", DATA, "negative_binomial"))
