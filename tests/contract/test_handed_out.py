"""What a fit hands out is the user's own: safe to edit, and shown as plain text."""

import copy
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_equal

import formulasmooth as fs

CARS = fs.datasets.load("mtcars")
FITS = {
    "step": lambda: fs.step(fs.lm("mpg ~ wt + hp + disp", CARS)),
    "glm": lambda: fs.step(fs.glm("carb ~ wt + hp", CARS, family="poisson")),
    "hurdle": lambda: fs.glm("I(carb - 1) ~ hp", CARS, "poisson", hurdle="~ wt"),
    "beta glmer": lambda: fs.glmer("I(mpg / 40) ~ wt + (1 | cyl)", CARS, "beta"),
    "gam, spread": lambda: fs.gam("mpg ~ s(wt, k=4)", CARS, dispersion="~ hp"),
    "ridge": lambda: fs.ridge("mpg ~ wt + hp", CARS),
    "rlm": lambda: fs.rlm("mpg ~ wt + hp", CARS),
    "rq": lambda: fs.rq("mpg ~ wt + hp", CARS),
    "lasso": lambda: fs.lasso("mpg ~ wt + hp", CARS, folds=3),
    "subsets": lambda: fs.subsets(fs.lm("mpg ~ wt + hp", CARS)).model(1),
    "knn": lambda: fs.knn("mpg ~ wt + hp", CARS),
    "locpoly": lambda: fs.locpoly("mpg ~ wt + hp", CARS, bandwidth=[1, 80]),
    "loess": lambda: fs.loess("mpg ~ wt", CARS, family="symmetric"),
    "smooth_spline": lambda: fs.smooth_spline("mpg ~ wt + factor(am)", CARS, edf=6),
    "gam": lambda: fs.gam("mpg ~ s(wt) + hp", CARS),
    "lmer": lambda: fs.lmer("mpg ~ wt + (1 | cyl)", CARS),
    "coxph": lambda: fs.coxph("Surv(mpg, am) ~ s(wt, k=4) + hp", CARS),
    "survreg": lambda: fs.survreg("Surv(mpg, am) ~ wt", CARS),
    "clogit": lambda: fs.clogit("am ~ hp + strata(cyl)", CARS),
    "survfit": lambda: fs.survfit("Surv(mpg, am) ~ vs", CARS),
    "density": lambda: fs.density("~ wt + hp", CARS),
    **{
        f"classify by {method}": lambda method=method: fs.classify("gear ~ hp", CARS, method=method)
        for method in ("lm", "lda", "qda", "logistic", "ordinal", "knn")
    },
}


def handed_out(fit):
    """Every table and array from an attribute, or from a method that needs no argument."""
    found = {}
    for name in dir(fit):
        if name.startswith("_") or name in ("plot", "update", "to_statsmodels"):
            continue
        try:
            value = getattr(fit, name)
            value = value() if callable(value) else value
        except (fs.Error, AttributeError, TypeError):
            continue
        if isinstance(value, pd.DataFrame | pd.Series | np.ndarray | list | dict):
            found[name] = value
    return found


def described(values):
    if isinstance(values, dict):
        return {name: described(value) for name, value in values.items()}
    return values.to_csv() if hasattr(values, "to_csv") else copy.deepcopy(values)


@pytest.mark.parametrize("name", FITS)
def test_editing_a_result_leaves_the_fit_as_it_was(name):
    fit = FITS[name]()
    values = handed_out(fit)
    before = described(values)
    for value in values.values():
        if isinstance(value, list | dict):
            value.clear()
        elif isinstance(value, np.ndarray):
            value[...] = 0
        elif len(value):
            value.iloc[0] = value.iloc[-1]
            value.index.names = ["edited"] * value.index.nlevels
    assert before
    assert_equal(described(handed_out(fit)), before)


def test_the_path_of_a_search_prints_under_its_heading():
    assert repr(FITS["step"]().steps).startswith("Stepwise path")


def test_a_dollar_sign_is_hidden_from_mathjax():
    fit = fs.lm("mpg ~ `$a` + `$b`", CARS.rename(columns={"wt": "$a", "hp": "$b"}))
    for shown in (fit.summary(), fs.anova(fit), fs.drop1(fit), fs.coef_table(fit), fs.step(fit).steps):
        html = shown._repr_html_()
        assert re.fullmatch(r'<div class="[^"]*tex2jax_ignore mathjax_ignore".*\$a.*</div>', html, re.DOTALL)
