"""The default bootstrap is one that is valid for the fit."""

import numpy as np
import pandas as pd
import pytest

import formulasmooth as fs
from formulasmooth._state.simulation import draw_responses


def panel(groups, size):
    rng = np.random.default_rng(5)
    g = np.repeat(np.arange(groups), size)
    x, effects = rng.uniform(-2, 2, len(g)), rng.normal(size=groups)[g]
    columns = {"g": g, "t": np.tile(np.arange(size), groups), "arm": g % 2, "x": x}
    counts = rng.poisson(np.exp(1 + x / 2) * rng.gamma(2, 0.5, len(g)))
    return pd.DataFrame(columns | {"y": x + effects + rng.normal(size=len(g)), "count": counts})


PAIRS, FEW = panel(150, 2), panel(12, 12)


@pytest.mark.parametrize(
    ("fit", "term", "draws", "words"),
    [
        (lambda: fs.lm("y ~ x | t + g", PAIRS), "x", 150, "whole levels of g"),
        (lambda: fs.lm("y ~ x + factor(g)", PAIRS), "x", 400, "wild"),
        (lambda: fs.lm("y ~ x | g", PAIRS[:50]), "x", 100, "wild"),
        (lambda: fs.lm("y ~ x | g", FEW), "x", 100, "the rows"),
        (lambda: fs.lmer("y ~ arm + (1 | g)", FEW), "arm", 80, "new groups"),
        (lambda: fs.gam('y ~ arm + s(factor(g), bs="re")', FEW, method="reml"), "arm", 80, "new groups"),
        (lambda: fs.gam('count ~ arm + s(x, bs="cr", k=4)', FEW, "quasipoisson"), "arm", 60, "the responses"),
    ],
)
def test_the_default_has_the_models_own_error_and_names_its_method(fit, term, draws, words):
    result = fs.bootstrap(fit := fit(), draws=draws)
    errors = fit.tidy(cov="HC2" if words == "wild" else None)["std_error"]
    assert words in result.description
    assert result.tidy().loc[term, "std_error"] == pytest.approx(errors[term], rel=0.2)


def test_the_draws_of_a_gam_are_as_smooth_as_the_fit():
    fit = fs.gam('y ~ s(x, bs="cr", k=20)', PAIRS[::5])
    assert np.median(fs.bootstrap(fit, lambda refit: refit.edf, draws=15).draws) < fit.edf + 1


def test_the_wild_bootstrap_gives_the_errors_of_hc2():
    fit = fs.lm("y ~ x", FEW.assign(y=FEW["y"] * FEW["x"] ** 2))
    found = fs.bootstrap(fit, draws=4000, method="wild").tidy()["std_error"]
    np.testing.assert_allclose(found, fit.tidy(cov="HC2")["std_error"], rtol=0.04)


def test_quasi_binomial_draws_have_the_fits_variance():
    data = FEW.assign(n=20, share=np.minimum(FEW["count"], 20) / 20)
    fit = fs.glm("share ~ x", data, "quasibinomial", weights="n")
    draws = draw_responses(fit._state, np.random.default_rng(0), 500)
    z = (draws - (mean := fit.fitted.to_numpy())) / np.sqrt(fit.dispersion * mean * (1 - mean) / 20)
    np.testing.assert_allclose([z.mean(), z.std()], [0, 1], atol=0.02)


@pytest.mark.parametrize("method", ["rows", "residuals", "wild"])
def test_rows_that_share_random_effects_are_not_drawn_singly(method):
    with pytest.raises(fs.Error, match="no independent rows"):
        fs.bootstrap(fs.gam('y ~ s(factor(g), bs="re")', FEW), method=method)


@pytest.mark.filterwarnings("ignore:The solution may not be unique")
def test_a_quantile_fit_draws_rows_however_small_its_levels():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"y": rng.normal(size=270), "x": rng.normal(size=270), "g": np.arange(270) % 30})
    drawn = fs.bootstrap(fs.rq("y ~ x + factor(g)", data), lambda fit: fit.coef["x"], draws=2)
    assert drawn.description.endswith("the rows")


@pytest.mark.parametrize(("method", "rows"), [("parametric", 150), ("rows", 101)])
def test_a_draw_that_lacks_a_class_shares_out_the_prior(method, rows):
    prior = [0.75, 0.25, 0] if method == "parametric" else [0.6, 0.2, 0.2]
    fit = fs.classify("Species ~ Sepal.Length", fs.datasets.load("iris")[:rows], prior=prior)
    drawn = fs.bootstrap(fit, lambda refit: refit.prior.iloc[0], draws=10, method=method)
    assert drawn.draws[0].notna().all()
    assert drawn.draws[0].max() == pytest.approx(0.75)
