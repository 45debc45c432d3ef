"""Stepwise selection, beyond the paths that are checked against R."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import formulasmooth as fs


@pytest.mark.parametrize("weights", [None, "w"])
def test_the_chosen_fit_keeps_the_rows_and_knots_when_a_term_with_gaps_leaves(d, weights):
    d.loc[d.x > 1.2, "o"], d.loc[:2, "w"] = np.nan, 0
    fit = fs.lm("y ~ ns(x, 2) + o", d, weights=weights)
    chosen = fs.step(fit)
    assert chosen.formula == "y ~ ns(x, 2)"
    assert chosen.fitted.index.equals(fit.fitted.index)
    assert chosen.rss == pytest.approx(chosen.steps["residual_deviance"].iloc[-1], rel=1e-12)
    assert fs.anova(chosen, fit)["df"].iloc[1] == 1
    assert ("weights" in repr(chosen)) == bool(weights)
    assert fs.step(chosen).nobs == fit.nobs


def test_a_scope_with_gaps_in_the_fits_rows_is_refused(d):
    d.loc[5, "z"] = np.nan
    with pytest.raises(fs.Error, match="missing values in rows 5"):
        fs.step(fs.lm("y ~ x", d), "~ . + z")


def test_every_way_of_writing_a_scope_gives_the_same_path(d):
    start, upper = fs.lm("y ~ I(u**2) + v", d), "~ I(u ** 2) + v + x + (z > 2)"
    whole = fs.lm(f"y {upper}", d)
    scopes = [upper, f"y {upper}", ". + x + (z > 2)", whole, (None, upper), {"lower": "~ 1", "upper": whole}]
    paths = [fs.step(start, scope).steps for scope in scopes]
    assert "+ x" in paths[0]["step"].tolist() and "- I(u**2)" in paths[0]["step"].tolist()
    for path in paths:
        assert_allclose(path["aic"], paths[0]["aic"])


def test_the_first_of_tied_terms_wins(d):
    start = fs.lm("y ~ 1", d.assign(copy=3 * d.x + 1))
    assert fs.step(start, "~ x + copy").formula == "y ~ x"
    assert fs.step(start, "~ copy + x").formula == "y ~ copy"


def test_the_path_pickles_and_the_starting_fit_gains_none(d):
    fit = fs.lm("y ~ x", d)
    chosen = fs.step(fit)
    assert repr(pickle.loads(pickle.dumps(chosen)).steps) == repr(chosen.steps)
    assert fit.steps is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"scope": "~ z + u"}, "lacks x"),
        ({"scope": ("~ z", "~ x + z")}, "lower scope has z"),
        ({"scope": "time ~ x + z"}, "another response"),
        ({"scope": 3}, "scope must be"),
        ({"scope": {"top": "~ x"}}, "scope must be"),
        ({"direction": "forward"}, "needs terms to add"),
        ({"direction": "up"}, "not known"),
        ({"criterion": -1}, "not known"),
    ],
)
def test_bad_arguments_are_named(d, arguments, message):
    with pytest.raises(fs.Error, match=message):
        fs.step(fs.lm("y ~ x", d), **arguments)


@pytest.mark.parametrize("start", ["y ~ 1", "y ~ x"])
def test_a_squared_dot_is_a_scope_for_a_model_of_one_term_or_none(d, start):
    assert fs.step(fs.lm(start, d), "~ .^2", direction="forward").formula == start


def test_a_dot_that_stands_for_no_terms_is_pointed_out(d):
    with pytest.warns(fs.FitWarning, match="pass a fit as the scope"):
        assert fs.step(fs.lm("y ~ 1", d), "y ~ .").formula == "y ~ 1"
