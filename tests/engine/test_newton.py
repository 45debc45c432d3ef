"""The step-halving loop and the test for separation, which glm and the logistic classifier share."""

import math
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog

import formulasmooth as fs
from formulasmooth._engine.maximum import newton_states


class Point(NamedTuple):
    coefficients: float
    deviance: float


def hyperbola(x):
    """A full Newton step takes x to -x**3, which diverges from outside (-1, 1)."""
    return Point(x, math.hypot(1, x)) if x > -50 else None


def newton_step(point, count=0):
    return -point.coefficients * point.deviance**2


def test_halving_reaches_a_minimum_that_full_steps_overshoot():
    states = list(islice(newton_states(hyperbola(9.0), hyperbola, newton_step, lambda p: abs(p[0])), 12))
    assert (np.diff([state.deviance for state in states]) <= 0).all()
    assert abs(states[-1].coefficients) < 1e-20  # far below where the deviance stops changing


def test_the_states_run_out_when_no_fraction_of_the_step_helps():
    start = hyperbola(9.0)
    assert list(newton_states(start, hyperbola, lambda *_: 1.0, lambda p: abs(p[0]))) == [start]


@pytest.mark.parametrize("seed", range(30))
def test_classes_are_separated_when_a_linear_programme_says_so(seed):
    rng, n, count = np.random.default_rng(seed), 30, 2 + seed % 3
    data = pd.DataFrame({"u": rng.exponential(size=n).round(1), "g": rng.integers(2, size=n)})
    y = (data["u"] + rng.normal(size=n) * rng.choice([0.1, 1])).rank(method="first").astype(int) - 1
    y, x, classes = y * count // n, fs.model_matrix("~ u + g", data).to_numpy(), np.eye(count)
    margins = np.vstack([np.kron(classes[k] - classes, row) for k, row in zip(y, x, strict=True)])
    best = linprog(-margins.sum(axis=0), -margins, np.zeros(len(margins)), bounds=(-1, 1))
    fit = fs.classify("y ~ u + g", data.assign(y=y), method="logistic")
    assert ("separation" in str(fit.summary())) == (-best.fun > 1e-6)


def test_one_overlapping_pair_in_many_rows_gives_the_classifier_the_estimates_of_glm():
    x = np.arange(60_000.0)
    data = {"x": x, "y": (x >= 30_000) ^ np.isin(x, (29_999, 30_000))}
    found = fs.classify("y ~ x", data, method="logistic").coef
    assert_allclose(np.ravel(found), fs.glm("y ~ x", data).coef, rtol=1e-6)
