"""Absorbed slopes, against the model with their columns. test_instruments.py compares them with fixest."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulasmooth as fs
from formulasmooth._models.absorbed import absorber
from tests.support import reference

DATA = pd.DataFrame(reference("instruments")["data"]).dropna().reset_index(drop=True)
DATA["t"] = DATA["year"] - 2005
MODELS = {
    "firm[year]": "factor(firm) * t",
    "firm[year] + year": "factor(firm) * t + factor(year)",
    "firm + city[year, z2]": "factor(firm) + city * (t + z2)",
    "firm[year] + city[year] + g": "(factor(firm) + city) * t + g",
}


@pytest.mark.parametrize("iterative", [False, True])
@pytest.mark.parametrize("factors", MODELS)
def test_equals_the_model_with_columns(factors, iterative, monkeypatch):
    monkeypatch.setattr(absorber, "DENSE_LEVELS", 0 if iterative else 2000)
    fit = fs.lm(f"y ~ x + w1 | {factors}", DATA, weights="wt")
    full = fs.lm(f"y ~ x + w1 + {MODELS[factors]}", DATA, weights="wt")
    assert fit.edf == full.edf
    assert_allclose(fit.tidy(cov="HC3"), full.tidy(cov="HC3").loc[["x", "w1"]], rtol=1e-7)
    assert_allclose(fit.hatvalues, full.hatvalues)
    new = DATA.assign(year=2012, t=7) if factors == "firm[year]" else DATA
    for robust in False, True:
        assert_allclose(*(each.predict(new, interval="confidence", robust=robust) for each in (fit, full)))


def test_the_effects_and_slopes_give_the_fit():
    fit = fs.lm("y ~ x | firm[year] + city", DATA)
    own, firm = fit.absorbed(), DATA["firm"].astype(str)
    lines = firm.map(own["firm"]) + firm.map(own["firm[[year]]"]) * DATA["year"]
    assert_allclose(fit.coef["x"] * DATA["x"] + lines + DATA["city"].map(own["city"]), fit.fitted, atol=1e-9)


def test_a_far_origin_or_a_date_loses_no_digits():
    fit = fs.lm("y ~ x | firm[t] + year", DATA)
    for far in (
        DATA["t"] + 1e12,
        DATA["t"] * 1e9,
        pd.Timestamp("2020-01-01") + pd.to_timedelta(DATA["t"], "D"),
    ):
        other = fs.lm("y ~ x | firm[far] + year", data := DATA.assign(far=far))
        assert other.edf == fit.edf
        assert_allclose(other.predict(data), fit.fitted, atol=1e-11)


def test_firms_with_one_row_or_one_year():
    data = DATA.assign(year=(DATA["year"] + 0.1).mask(DATA["firm"] == 1, 2003.1))
    data.loc[0, "firm"] = 99
    fit, full = fs.lm("y ~ x | firm[year]", data), fs.lm("y ~ x + factor(firm) * year", data[1:])
    assert (fit.nobs, fit.edf) == (full.nobs, full.edf) == (147, 28)
    assert_allclose(fit.hatvalues, full.hatvalues)
    assert fit.absorbed()["firm[[year]]"].isna().to_dict() == {str(j): j == 1 for j in range(1, 15)}
    with pytest.warns(fs.FitWarning):
        fit.predict({"x": [0], "firm": [1], "year": [2005]})


def test_means_and_slopes_average_over_the_trends():
    fit, full = fs.lm("y ~ x * g | firm[year]", DATA), fs.lm("y ~ x * g + factor(firm) * t", DATA)
    for tool in fs.contrasts, fs.slopes:
        assert_allclose(*(tool(each, "g")[["estimate", "std_error"]] for each in (fit, full)))
    averages = [fit.predict(DATA.assign(g=level, x=0)).mean() for level in "abc"]
    assert_allclose(fs.means(fit, "g", at={"x": 0}, weights="proportional")["estimate"], averages)
    with pytest.raises(fs.Error, match="can only be averaged over"):
        fs.slopes(fit, "year")


def test_update_keeps_the_slopes():
    fit = fs.lm("y ~ x | firm + city:g + firm[year]", DATA)
    assert fit.update(". ~ . + w1 | . - city:g + firm[z2]").formula == "y ~ x + w1 | firm[year, z2]"
    assert fs.anova(fs.lm("y ~ x | firm + city:g", DATA), fit)["df"].iloc[1] == 14


@pytest.mark.parametrize(
    ("fit", "message"),
    [
        (lambda: fs.lm("y ~ x | firm[[year]]", DATA), "slopes without intercepts"),
        (lambda: fs.lm("y ~ x | firm[]", DATA), r"write g\[x\]"),
        (lambda: fs.lm("y ~ x | firm[city]", DATA), "needs numbers"),
        (lambda: fs.lm("y ~ x[1] | firm", DATA), "cannot index"),
        (lambda: fs.lm("y ~ x + year | firm[year]", DATA), "explain year"),
        (lambda: fs.gam("y ~ s(x) | firm[year]", DATA), "absorb slopes"),
        (lambda: fs.glm("y ~ x | firm[year]", DATA, "gaussian", dispersion="~ x"), "absorb slopes"),
    ],
)
def test_refusals(fit, message):
    with pytest.raises(fs.Error, match=message):
        fit()


@pytest.mark.filterwarnings("ignore::formulasmooth.FitWarning")
def test_slopes_on_two_sparsely_linked_factors_have_the_rank_of_their_columns():
    rng, n = np.random.default_rng(0), 6000
    a = rng.integers(1200, size=n)
    columns = {"a": a, "b": a // 24 * 6 + rng.integers(6, size=n), "x": rng.normal(size=n)}
    fit = fs.lm("y ~ x | a[u] + b[u]", columns | {"y": rng.normal(size=n), "u": rng.lognormal(0, 2, n)})
    assert fit.edf == 2813  # by a singular value decomposition
    assert fit.hatvalues.sum() == pytest.approx(fit.edf)
