"""``anova`` of a gam obeys ``type``. Without a penalty, each type is the ``lm``'s."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulasmooth as fs

RNG = np.random.default_rng(6)
DATA = pd.DataFrame(
    {"a": RNG.choice(list("pqr"), 90), "b": RNG.choice(list("uv"), 90), "x": RNG.normal(size=90)}
)
DATA["y"] = np.sin(DATA["x"]) + (DATA["a"] == "q") * (DATA["b"] == "v") + RNG.normal(size=90)
TERMS = ["a", "b", "a:b"]


@pytest.mark.parametrize("type", [1, 2, 3])
def test_each_type_is_that_of_least_squares_on_the_same_columns(type):
    fit = fs.gam("y ~ a * b + s(x, k=4, fx=TRUE)", DATA)
    basis = fit.model_matrix().iloc[:, -3:].set_axis(["s1", "s2", "s3"], axis=1)
    plain = fs.lm("y ~ s1 + s2 + s3 + a * b", DATA.join(basis))
    assert_allclose(*(fs.anova(each, type=type).loc[TERMS, ["f", "p_value"]] for each in (fit, plain)))


@pytest.mark.parametrize("type", [2, 3])
def test_the_reference_level_makes_no_difference(type):
    fits = (fs.gam("y ~ a * b + s(x)", each) for each in (DATA, DATA.replace("p", "z")))
    assert_allclose(*(fs.anova(fit, type=type)["p_value"] for fit in fits), rtol=1e-5)


def test_the_default_says_that_it_depends_on_the_reference_level():
    assert "See type=2" in str(fs.anova(fs.gam("y ~ a * b + s(x)", DATA)))
