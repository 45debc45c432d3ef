"""A negative binomial can have a vast mean at its maximum, and no step may overflow there."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import gammaln

import formulasmooth as fs


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("far", [150, 400, 600])
def test_theta_is_found_beside_a_vast_mean(far):
    y, offset = np.array([3, 9, 1, 14, 6, 2, 8, 5]), np.array([0, 1, 0, 2, 1, 0, 1, far])

    def loss(values):
        eta, theta = values[0] + offset, np.exp(values[1])
        size = np.logaddexp(eta, values[1])
        constant = gammaln(y + theta) - gammaln(theta) - gammaln(y + 1)
        return -np.sum(constant + y * (eta - size) + theta * (values[1] - size))

    best = minimize(loss, [1, -4], method="Nelder-Mead", options={"xatol": 1e-8, "fatol": 1e-12})
    fit = fs.glm("y ~ offset(o)", {"y": y, "o": offset}, "negative_binomial")
    assert_allclose([fit.coef.iloc[0], np.log(fit.theta), -fit.log_likelihood], [*best.x, best.fun], 1e-5)
    assert "Theta" in str(fit.summary())
