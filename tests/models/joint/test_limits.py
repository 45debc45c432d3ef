"""Where a joint likelihood is highest at the edge of its parameters, the fit is that limit or an error."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulasmooth as fs

RIGHT = {"glm": "x", "glmer": "x + (1 | g)", "gam": "s(x, k=5, sp=0.5)"}
every_model = pytest.mark.parametrize("model", RIGHT)


def sample(n=150):
    rng = np.random.default_rng(0)
    d = pd.DataFrame({"x": rng.uniform(size=n), "z": rng.normal(size=n), "g": np.arange(n) % 10})
    d["last"] = np.arange(n) >= 100
    mean = np.exp(0.5 + np.sin(3 * d["x"]) + rng.normal(0, 0.4, 10)[d["g"]])
    d["even"] = rng.binomial(3, mean / (2 + mean))  # it varies less than a Poisson count
    d["count"] = rng.negative_binomial(2, 2 / (2 + mean)) * (rng.random(n) > 0.3)
    d["share"] = rng.beta(mean, 4)
    d["flat"] = np.log(mean) + 4 * rng.uniform(size=n)
    return d


DATA = sample()


def fit_of(model, response, family, more="", **options):
    options |= {"quadrature": 1} if model == "glmer" else {}
    return getattr(fs, model)(f"{response} ~ {RIGHT[model]}{more}", DATA, family, **options)


@every_model
@pytest.mark.parametrize(
    ("family", "part", "limit", "note"),
    [
        ("poisson", "zero", -np.inf, "chance of an extra zero goes to 0"),
        ("negative_binomial", "dispersion", np.inf, "theta is infinite"),
    ],
)
def test_a_part_that_the_counts_do_not_need_leaves_the_poisson_fit(model, family, part, limit, note):
    with pytest.warns(fs.FitWarning, match=note):
        fit = fit_of(model, "even", family, **{part: "~ z"})
    plain = fit_of(model, "even", "poisson")
    assert fit.coef[f"{part}~(Intercept)"] == limit and note in " ".join(str(fit.summary()).split())
    assert fit.log_likelihood == pytest.approx(plain.log_likelihood, abs=1e-5)
    far = DATA.head().assign(z=[-1e3, -10, 0, 10, 1e3])
    assert_allclose(fit.predict(far), plain.predict(far), rtol=1e-5)
    assert_allclose(fit.tidy()["std_error"][plain.coef.index], plain.tidy()["std_error"], rtol=1e-3)


@every_model
def test_theta_may_be_infinite_beside_a_zero_part(model):
    with pytest.warns(fs.FitWarning, match="theta is infinite"):
        fit = fit_of(model, "I(even * (count > 0))", "negative_binomial", zero="~ 1")
    assert fit.theta == np.inf
    assert_allclose(fit.coef, fit_of(model, "I(even * (count > 0))", "poisson", zero="~ 1").coef, atol=1e-4)


def test_tails_no_heavier_than_normal_give_least_squares():
    fit, plain = fit_of("glm", "flat", "student_t"), fs.lm("flat ~ x", DATA)
    assert fit.family_parameters["df"] == np.inf
    assert_allclose([*fit.coef, fit.log_likelihood], [*plain.coef, plain.log_likelihood], rtol=1e-7)


@every_model
@pytest.mark.parametrize(
    ("response", "more", "options", "name", "limit"),
    [
        ("I(count * !last)", " + last", {"zero": "~ 1"}, "lastTRUE", -np.inf),
        ("I(count * !last)", "", {"zero": "~ last"}, "zero~lastTRUE", np.inf),
        ("I(count + last)", "", {"hurdle": "~ last"}, "zero~lastTRUE", -np.inf),
        ("ifelse(last, count > 0, count)", " + last", {"hurdle": "~ 1"}, "lastTRUE", -np.inf),
        ("ifelse(last, even, count)", " + last", {"dispersion": "~ last"}, "dispersion~lastTRUE", np.inf),
    ],
)
def test_a_level_that_separates_any_part_has_the_only_infinite_estimate(
    model, response, more, options, name, limit
):
    with pytest.warns(fs.FitWarning, match=f"no finite estimate for {name}\\."):
        fit = fit_of(model, response, "negative_binomial", more, **options)
    assert fit.coef[name] == limit
    assert np.isfinite(fit.tidy()["std_error"]).tolist() == (fit.coef.index != name).tolist()


def test_a_level_of_only_zeros_leaves_the_fit_to_the_other_rows():
    with pytest.warns(fs.FitWarning, match="Separation"):
        fit = fit_of("glm", "I(count * !last)", "poisson", zero="~ last")
    rest = fs.glm("count ~ x", DATA[:100], "poisson", zero="~ 1")
    assert_allclose(fit.tidy().iloc[:3], rest.tidy(), rtol=1e-5)


@pytest.mark.parametrize("part", ["zero", "hurdle"])
def test_a_row_that_is_sure_to_be_zero_has_no_residual(part):
    with pytest.warns(fs.FitWarning, match="Separation"):
        fit = fit_of("glm", "I((count + 1) * (z > 0))", "poisson", **{part: "~ z"})
    assert_allclose(fit.pearson_residuals[DATA["z"] < 0], 0, atol=1e-5)
    assert np.isfinite(fit._state.rows.working_residuals).all()


def test_a_far_row_is_not_taken_for_separation():
    far = DATA.assign(z=DATA["z"] - 2 * (DATA["count"] > 0))
    far.loc[far["count"].argmax(), "z"] = -1e7
    fit = fs.glm("count ~ x", far, "poisson", hurdle="~ z")
    zeros = fs.glm("I(count == 0) ~ z", far[far["z"] > -1e7])
    assert_allclose(fit.tidy().iloc[2:], zeros.tidy(), rtol=1e-4)


@every_model
@pytest.mark.parametrize(
    ("response", "options"),
    [("I(1 / (1 + exp(-x)))", {}), ("ifelse(last, 0.5, share)", {"dispersion": "~ last"})],
)
def test_an_infinite_precision_is_an_error(model, response, options):
    with pytest.raises(fs.Error, match=r"no maximum of the beta likelihood.*fitted exactly"):
        fit_of(model, response, "beta", " + I(x * last) + last", **options)


@every_model
def test_a_beta_response_of_0_or_1_is_an_error_that_names_the_rows_and_the_remedies(model):
    data = DATA.assign(share=DATA["share"].mask(DATA.index == 3, 0).mask(DATA.index == 7, 1))
    with pytest.raises(fs.Error, match=r"row 3 holds 0\. The others are 7\..*hurdle=.*quasibinomial"):
        getattr(fs, model)(f"share ~ {RIGHT[model]}", data, "beta")


@pytest.mark.parametrize(
    ("model", "theirs", "ours"),
    [
        *((model, "ziformula", "zero") for model in RIGHT),
        *((model, "dispformula", "dispersion") for model in RIGHT),
        ("glmer", "nAGQ", "quadrature"),
    ],
)
def test_rs_spelling_of_an_argument_gets_ours(model, theirs, ours):
    with pytest.raises(fs.Error, match=f"Use {ours}= instead"):
        fit_of(model, "count", "negative_binomial", **{theirs: "~ 1"})


def test_a_zero_part_learns_from_absorbed_levels_of_one_row():
    d = DATA.assign(g=np.where(DATA["last"], DATA.index, DATA["g"]))
    d = d[~d["last"] | (d["count"] > 0)]
    fit = fs.glm("count ~ x | g", d, "gamma", link="log", hurdle="~ x")
    assert_allclose(fit.coef.iloc[1:], fs.glm("I(count == 0) ~ x", d).coef, 1e-6)


@pytest.mark.parametrize(("family", "most"), [("poisson", 0), ("poisson", 1), ("gamma", 0)])
def test_a_hurdle_refuses_an_absorbed_level_whose_effect_has_no_estimate(family, most):
    d = DATA.assign(count=DATA["count"].where(DATA["g"] != 3, DATA["count"].clip(0, most)))
    with pytest.raises(fs.Error, match=f"level 3 of g has no response above {int(family == 'poisson')}"):
        fs.gam("count ~ s(x, k=4) | g", d, family, link="log", hurdle="~ x")


def test_a_mixture_with_absorbed_factors_drops_each_term_as_it_does_with_dummies():
    data = fs.datasets.load("salamanders")
    data = data[data.groupby("site", observed=True)["count"].transform("any")]
    absorbed, dummies = (
        fs.glm(f"count ~ spp {site}", data, "poisson", zero="~ mined") for site in ("| site", "+ site")
    )
    assert_allclose(fs.drop1(absorbed).loc["spp"], fs.drop1(dummies, "spp").loc["spp"], 1e-6)


def test_a_constant_that_is_held_or_infinite_is_predicted_with_no_error():
    held = fit_of("gam", "share", "beta")
    row = held.predict(DATA[:1], type="dispersion", interval="confidence").iloc[0]
    assert row["fit"] == pytest.approx(held.precision) and row[1:].isna().all()
    with pytest.warns(fs.FitWarning):
        limit = fit_of("glm", "even", "negative_binomial", hurdle="~ 1")
    row = limit.predict(DATA[:1], type="dispersion", interval="confidence").iloc[0]
    assert row["fit"] == np.inf and row[1:].isna().all()


def test_an_aliased_column_of_a_part_is_checked_beside_a_random_smooth():
    d = DATA.assign(twice=2 * DATA["z"])
    fit = fs.gam('count ~ x + s(factor(g), bs="re")', d, "poisson", zero="~ z + twice")
    assert_allclose(fit.predict(d), fit.fitted)
    with pytest.warns(fs.FitWarning, match="determine"):
        fit.predict(d[:2].assign(twice=0))


def test_a_fit_saved_without_rows_prints_every_part():
    fit_of("gam", "count", "negative_binomial", zero="~ z", dispersion="~ x").save(
        file := io.BytesIO(), rows=False
    )
    text = str(fs.load(io.BytesIO(file.getvalue())).summary())
    assert "zero~z" in text and "dispersion~x" in text and "s(x).1" not in text


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("model", "terms"), [(fs.glm, "x"), (fs.glmer, "x + (1 | g)"), (fs.gam, "s(x)")])
def test_a_row_with_its_own_mean_and_dispersion_has_no_maximum(model, terms, seed):
    d = pd.read_csv(Path(__file__).with_name("lone_level.csv"))  # simulated, with one amount in a level of a
    with pytest.raises(fs.Error, match="fitted exactly"):
        model(f"y ~ a + {terms}", d.sample(frac=1, random_state=seed), "gamma", zero="~ 1", dispersion="~ a")
