"""Hat values as shares of the information, and new classes drawn from the fitted probabilities."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, log_softmax

import formulasmooth as fs

LEVELS = ["low", "mid", "high"]


def sample(n):
    rng = np.random.default_rng(4)
    d = pd.DataFrame({"x": rng.normal(size=n), "z": rng.normal(size=n), "count": rng.integers(1, 5, n)})
    d["y"] = np.digitize(d["x"] + rng.logistic(size=n), [-1, 1])
    return d.assign(share=rng.uniform(0.2, 2, n), text=np.array(LEVELS)[d["y"]], one=1)


def log_likelihoods(method, d, b):
    """Each row's, at the coefficients in the order of ``tidy``."""
    x, y, rows = d[["x", "z"]].to_numpy(), d["y"].to_numpy(), np.arange(len(d))
    if method == "ordinal":
        below = expit(np.r_[-np.inf, b[2:], np.inf] - (x @ b[:2])[:, None])
        return np.log(np.diff(below)[rows, y])
    scores = np.c_[np.ones(len(d)), x] @ b.reshape(2, 3).T
    return log_softmax(np.c_[np.zeros(len(d)), scores], axis=1)[rows, y]


@pytest.mark.parametrize("weights", ["one", "count", "share"])
@pytest.mark.parametrize("method", ["logistic", "ordinal"])
def test_a_hat_value_is_the_rows_share_of_the_information(method, weights):
    d, h = sample(60), 1e-4
    fit = fs.classify("y ~ x + z", d, method=method, weights=weights)
    b = fit.tidy()["estimate"].to_numpy()

    def curvature(u, v):
        return sum(s * t * log_likelihoods(method, d, b + s * u + t * v) for s in (1, -1) for t in (1, -1))

    steps = h * np.eye(len(b))
    each = -np.array([[curvature(u, v) for u in steps] for v in steps]) / (4 * h**2) * d[weights].to_numpy()
    hat = np.einsum("jk,kji->i", np.linalg.inv(each.sum(axis=2)), each)
    assert_allclose(fit.hatvalues, hat, rtol=1e-5)
    assert fit.hatvalues.sum() == pytest.approx(fit.edf) and fit.edf == len(b)
    line = next(line for line in str(fit.summary()).splitlines() if "High leverage" in line)
    assert f"{(hat > 2 * hat.mean()).sum()} row" in line and f"{hat.argmax()} ({hat.max():.3g})" in line


@pytest.mark.parametrize(
    ("formula", "method", "weights"),
    [
        ("y ~ x", "logistic", None),
        ("ordered(text, levels=c('low', 'mid', 'high')) ~ x", "ordinal", "count"),
    ],
)
def test_the_parametric_bootstrap_of_classes_agrees_with_wald_errors(formula, method, weights):
    fit = fs.classify(formula, sample(200), method=method, weights=weights)
    table, wald = fs.bootstrap(fit, draws=100, method="parametric").tidy(), fit.tidy()
    assert_allclose(table["std_error"], wald["std_error"], rtol=0.25)  # 3.5 times the Monte Carlo error
    assert (table["bias"].abs() < 0.5 * wald["std_error"]).all()
    with pytest.raises(fs.Error, match="no residual"):
        fs.bootstrap(fit, method="wild")
