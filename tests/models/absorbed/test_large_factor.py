"""An ordinary factor of many levels is eliminated, and gives the fit of the QR decomposition."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulasmooth as fs
from formulasmooth._models.absorbed import large_factor
from tests.support import state

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"id": RNG.integers(30, size=120), "g": RNG.choice(list("abc"), 120)})
DATA = DATA.assign(x=RNG.normal(size=120), w=RNG.uniform(0.5, 2, 120), y=RNG.normal(size=120) + DATA.id)
DATA["time"] = 1.7e9 + 1e4 * RNG.normal(size=120)


def both(monkeypatch, formula, **options):
    plain = fs.lm(formula, DATA, **options)
    monkeypatch.setattr(large_factor, "MANY_LEVELS", 20)
    return fs.lm(formula, DATA, **options), plain


@pytest.mark.parametrize(
    ("formula", "weights"),
    [
        ("y ~ x + factor(id)", None),
        ("y ~ factor(id)", None),
        ("y ~ time + relevel(factor(id), '7') + x * g + offset(w)", "w"),
        ("y ~ 0 + factor(id) + x", "w"),
    ],
)
@pytest.mark.filterwarnings("ignore:The hat value is 1")
def test_elimination_equals_the_decomposition(monkeypatch, formula, weights):
    fit, plain = both(monkeypatch, formula, weights=weights)
    new = DATA[:5].assign(x=2.0)
    assert str(fit.summary()) == str(plain.summary())
    for result in (
        lambda f: f.tidy(),
        lambda f: f.confint(),
        lambda f: f.glance(),
        lambda f: f.hatvalues,
        lambda f: f.vcov(),
        lambda f: f.tidy(cluster="g")["std_error"],
        lambda f: f.predict(new, interval="prediction", weights=1),
        lambda f: f.predict(new, interval="confidence", robust=True),
        lambda f: f.predict(interval="confidence", robust=True),
        lambda f: f.smoother_matrix(new),
        lambda f: f.predict(new),
    ):
        assert_allclose(result(fit), result(plain), rtol=1e-6, atol=1e-10)
    assert "triangle" not in vars(state(fit).smoother.factor)
    fit = pickle.loads(pickle.dumps(fit))
    for tool in (fs.anova, fs.drop1, lambda f: f.dfbetas()):
        assert_allclose(tool(fit), tool(plain), rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize(
    "formula", ["y ~ sqrt(id) + factor(id)", "y ~ x + ordered(id %% 22)", "y ~ 0 + g + factor(id)"]
)
def test_aliased_columns_and_other_codings_keep_rs_coefficients(monkeypatch, formula):
    fit, plain = both(monkeypatch, formula)
    pd.testing.assert_frame_equal(fit.tidy(), plain.tidy())


COUNTS = DATA.assign(k=np.random.default_rng(1).negative_binomial(3, 0.2, len(DATA)) + 1)


@pytest.mark.parametrize(
    ("formula", "family", "weights"),
    [
        ("k ~ x + factor(id) + offset(w)", "poisson", None),
        ("k ~ factor(id)", "quasipoisson", "w"),
        ("k ~ time + factor(id) + g", "negative_binomial", None),
        ("cbind(k, id + 1) ~ 0 + factor(id) + x", "binomial", None),
        ("k ~ x + factor(id)", "gamma", "w"),
    ],
)
def test_an_eliminated_glm_equals_the_ordinary_one(monkeypatch, tmp_path, formula, family, weights):
    plain = fs.glm(formula, COUNTS, family, weights=weights)
    monkeypatch.setattr(large_factor, "MANY_LEVELS", 20)
    fit, new = fs.glm(formula, COUNTS, family, weights=weights), COUNTS[:5].assign(x=0.5)
    assert isinstance(state(fit).smoother, large_factor.FactorLeastSquares)
    for result in (
        lambda f: f.tidy(),
        lambda f: [f.aic, f.deviance, f.null_deviance, f.dispersion, f.loocv],
        lambda f: f.influence().select_dtypes("number"),
        lambda f: f.vcov(cov="HC1"),
        lambda f: f.predict(new, interval="confidence"),
        lambda f: fs.drop1(f),
        lambda f: fs.means(f, "id"),
        lambda f: f.confint() if family == "poisson" else f.confint(method="wald"),
    ):
        assert_allclose(result(fit), result(plain), rtol=1e-5, atol=1e-8)
    for rows in (True, False):
        fit.save(path := tmp_path / f"{rows}.zip", rows=rows)
        assert_allclose(fs.load(path).predict(new), plain.predict(new), rtol=1e-6)
    assert str(pickle.loads(pickle.dumps(fit)).summary()) == str(fit.summary())


def test_a_glm_with_a_level_of_zeros_still_reports_its_separation(monkeypatch):
    monkeypatch.setattr(large_factor, "MANY_LEVELS", 20)
    with pytest.warns(fs.FitWarning, match="separation"):
        fit = fs.glm("I(k * (id != 7)) ~ x + factor(id)", COUNTS, "poisson")
    assert fit.coef["factor(id)7"] == -np.inf


@pytest.mark.filterwarnings("ignore::formulasmooth.FitWarning")
@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("I(k * (id != 7) * (id != 9)) ~ x + g + factor(id) + offset(w)", "poisson"),
        ("I(k * (id != 0)) ~ x + g + factor(id)", "quasipoisson"),
        ("I(k * (id > 1)) ~ x + g + factor(id)", "negative_binomial"),
        ("cbind(k * (id != 7), 9 * (id != 3)) ~ 0 + factor(id) + x + g", "binomial"),
    ],
)
def test_levels_that_are_fitted_perfectly_are_eliminated_too(monkeypatch, tmp_path, formula, family):
    plain, new = fs.glm(formula, COUNTS, family), COUNTS[:10].assign(x=0.5, id=range(10))
    monkeypatch.setattr(large_factor, "MANY_LEVELS", 20)
    with pytest.warns(fs.FitWarning, match="separation"):
        fit = fs.glm(formula, COUNTS, family)
    assert isinstance(state(fit).smoother, large_factor.FactorLeastSquares)
    assert list(np.isinf(fit.coef)) == list(np.isinf(plain.coef))
    either = ["factor(id)1"] * ("id > 1" in formula)  # the ratio of two means of zero has no sign
    for result in (
        lambda f: f.tidy().drop(either),
        lambda f: [f.aic, f.deviance, f.null_deviance, f.dispersion, f.edf, f.df_residual],
        lambda f: f.influence().select_dtypes("number"),
        lambda f: f.vcov(),
        lambda f: f.vcov(cov="HC1"),
        lambda f: f.tidy(cluster="g")["std_error"],
        lambda f: f.predict(new, interval="confidence"),
        lambda f: f.predict(new, type="link"),
        lambda f: f.predict(new, interval="confidence", robust=True),
        lambda f: f.dfbetas(),
        lambda f: f.confint().drop(either),
        fs.drop1,
        fs.anova,
        lambda f: fs.step(f).aic,
        lambda f: fs.linear_hypothesis(f, "x = 0").select_dtypes("number"),
        lambda f: fs.contrasts(f, "g", at={"id": [4, 5, 6]}).select_dtypes("number"),
        lambda f: fs.slopes(f, "x").select_dtypes("number"),
    ):
        assert_allclose(result(fit), result(plain), rtol=1e-5, atol=1e-8)
    for rows in (True, False):
        fit.save(path := tmp_path / f"{rows}.zip", rows=rows)
        assert_allclose(fs.load(path).predict(new), plain.predict(new), rtol=1e-6)
        assert_allclose(fs.load(path).coef, fit.coef)


@pytest.mark.filterwarnings("ignore::formulasmooth.FitWarning")
def test_the_infinite_effects_of_two_levels_never_cancel(monkeypatch):
    monkeypatch.setattr(large_factor, "MANY_LEVELS", 20)
    zeros = fs.glm("I(k * (id != 7) * (id != 9)) ~ x + factor(id)", COUNTS, "poisson")
    assert fs.contrasts(zeros, "id", at={"id": [7, 9]})["std_error"].isna().all()
    both = fs.glm("cbind(k * (id != 7), 9 * (id != 3)) ~ g + factor(id)", COUNTS, "binomial")
    assert fs.means(both, "g")["lower"].isna().all()
