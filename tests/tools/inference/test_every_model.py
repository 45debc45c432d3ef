"""The tools for terms, on the models that are neither ``lm`` nor ``glm``."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import reference

import formulasmooth as fs

R = reference("term_tests")
D = fs.datasets.load("penguins").dropna().reset_index(drop=True)
D = D.assign(
    size=pd.cut(D["body_mass_g"], [0, 3500, 4000, 5000, 7000], labels=False) + 1,
    w=D["year"] - 2006,
    length=(D["bill_length_mm"] - 44) / 5,
    depth=(D["bill_depth_mm"] - 17) / 2,
    flipper=(D["flipper_length_mm"] - 200) / 14,
    mass=D["body_mass_g"] / 1000,
    noise=np.sin(np.arange(1, len(D) + 1)),
    site=D["island"].astype(str) + D["year"].astype(str),
)
MODELS = {
    "ordinal": lambda terms, data: fs.classify(f"size ~ {terms}", data, method="ordinal", weights="w"),
    "multinomial": lambda terms, data: fs.classify(f"island ~ {terms}", data, method="logistic", weights="w"),
    "lmer": lambda terms, data: fs.lmer(
        f"mass ~ {terms} + offset(depth / 9) + (1 | site)", data, weights="w"
    ),
    "glmer": lambda terms, data: fs.glmer(f"sex ~ {terms} + (1 | species)", data, quadrature=1),
    "gam": lambda terms, data: fs.gam(f"mass ~ {terms} + s(depth, k=4)", data),
    "rq": lambda terms, data: fs.rq(f"mass ~ {terms} + offset(depth / 9)", data, tau=0.37),
    "rlm": lambda terms, data: fs.rlm(f"mass ~ {terms}", data, weights="w"),
}


def numbers(table):
    return np.array(table, dtype=float)


def assert_path(fit, expected):
    assert fit.steps["step"].tolist() == expected["step"]
    assert_allclose(fit.steps["aic"], expected["aic"], rtol=1e-7)


def test_a_multinomial_agrees_with_nnet_and_car():
    fit, expected = MODELS["multinomial"]("length + depth + noise", D), R["multinomial"]
    assert_allclose(fs.drop1(fit)[["chisq", "df", "p_value"]][1:], expected["dropped"], rtol=1e-5)
    assert fs.add1(fit, "sex")["aic"].tolist() == pytest.approx([fit.aic, expected["added"]])
    assert_path(fs.step(fit, "~ . + sex + flipper"), expected["path"])
    by_pairs = pd.Series({("Dream", "depth"): 1, ("Torgersen", "depth"): -1})
    for hypothesis in "Dream:depth = Torgersen:depth", by_pairs:
        assert fs.linear_hypothesis(fit, hypothesis)["chisq"][2] == pytest.approx(
            expected["hypothesis"], 1e-5
        )
    difference = fs.delta_method(fit, lambda b: b["Dream:depth"] - b["Torgersen:depth"])
    assert difference["statistic"].item() ** 2 == pytest.approx(expected["hypothesis"], 1e-5)


def test_an_ordinal_fit_agrees_with_mass_and_car():
    fit, expected = MODELS["ordinal"]("length + depth + noise + island", D), R["ordinal"]
    columns = ["df", "aic", "chisq", "p_value"]
    assert_allclose(fs.drop1(fit)[columns], numbers(expected["dropped"]), rtol=1e-5)
    assert_allclose(fs.add1(fit, "~ . + sex + length:depth")[columns], numbers(expected["added"]), rtol=1e-5)
    assert_path(fs.step(fit, "~ . + sex", criterion="bic"), expected["path"])
    # R's covariance is from a numerical Hessian.
    assert_allclose(fs.vif(fit), expected["vif"], rtol=1e-4)
    chisq = fs.linear_hypothesis(fit, "islandDream = islandTorgersen")["chisq"][2]
    assert chisq == pytest.approx(expected["hypothesis"], 1e-4)
    ratio = fs.delta_method(fit, lambda b: b["length"] / b["depth"])
    assert_allclose(ratio.iloc[0, :2], expected["ratio"], rtol=1e-4)


def test_a_classifier_of_two_classes_has_the_tables_of_a_glm():
    formula = "sex ~ length + depth + island"
    fits = fs.classify(formula, D, method="logistic"), fs.glm(formula, D, "binomial")
    for tool in fs.drop1, fs.vif, lambda fit: fs.linear_hypothesis(fit, "length = depth"):
        pd.testing.assert_frame_equal(*map(pd.DataFrame, map(tool, fits)), check_dtype=False, rtol=1e-4)
    table = fs.coef_table(*fits, exponentiate=True, digits=2).to_frame()
    assert table.loc["depth"].nunique() == 1


def test_a_table_of_classifiers_has_classes_and_cut_points():
    many, ordered = (MODELS[name]("depth + sex", D) for name in ("multinomial", "ordinal"))
    table = fs.coef_table(many, ordered, drop="sex", exponentiate=True, stars=False).to_frame()
    assert table.loc["Dream:depth"].tolist() == [f"{np.exp(many.coef.loc['depth', 'Dream']):.3f}", ""]
    assert "2|3" in table.index
    assert not table.index.str.contains("sex").any()


@pytest.mark.parametrize(
    ("name", "model", "formula", "options"),
    [
        ("linear", fs.lmer, "mass ~ length + depth + noise + species + (1 | site)", {}),
        ("generalised", fs.glmer, "sex ~ length + depth + noise + island + (1 | species)", {"quadrature": 1}),
    ],
)
def test_mixed_models_agree_with_lme4_and_car(name, model, formula, options):
    fit, expected = model(formula, D, **options), R[name]
    assert_allclose(fs.vif(fit), expected["vif"], rtol=1e-3)
    added = fs.add1(fit, "~ . + flipper + length:depth")
    assert_allclose(added[["df", "aic", "chisq"]][1:], expected["added"], atol=1e-3)
    chosen = fs.step(fit, ("~ . - noise", "~ ."), criterion="bic")
    assert_allclose(chosen.steps["aic"], [expected["bic"], expected["without_noise"]], atol=1e-3)
    assert chosen.log_likelihood == pytest.approx(fit.update(". ~ . - noise").log_likelihood)


def test_an_added_term_gets_satterthwaites_test_in_the_larger_model():
    fit = MODELS["lmer"]("length", D)
    expected = fs.drop1(fit.update(". ~ . + island"), "island")
    assert_allclose(fs.add1(fit, "island", test="F"), expected, rtol=1e-6)


def test_smooths_are_dropped_and_added_as_in_mgcvs_anova():
    fit = fs.gam("mass ~ sex + s(length, k=5) + s(depth, k=5)", D)
    table, columns = fs.drop1(fit), ["df", "sum_sq", "f", "aic"]
    assert table.index.tolist() == ["<none>", "sex", "s(length)", "s(depth)"]
    assert_allclose(table[columns][1:], numbers(R["additive"]), rtol=1e-3)
    added = fs.add1(fit.update(". ~ . - s(depth, k=5)"), "~ . + s(depth, k=5)")
    assert_allclose(added.loc["s(depth)", columns], [*R["additive"][2][:3], fit.aic], rtol=1e-3)
    assert_allclose(fs.drop1(fit, "s(depth)"), table.iloc[[0, 3]])


def test_a_smooth_keeps_its_margins_and_takes_its_knots_away():
    terms = "sex + s(flipper, by=sex, k=4) + s(length, k=4) + s(depth, k=4) + ti(length, depth, k=3)"
    fit = fs.gam(f"mass ~ {terms} + s(noise, bs='cr', k=3)", D, knots={"noise": [-1, 0, 1]})
    assert fs.drop1(fit).index.tolist() == ["<none>", "s(flipper):sex", "ti(length,depth)", "s(noise)"]


def test_a_gams_inflation_is_that_of_a_linear_model_on_its_unpenalised_basis():
    fit = fs.gam("mass ~ flipper + sex + s(depth, k=5, fx=TRUE)", D)
    basis = fit.model_matrix().iloc[:, 3:].set_axis(list("abcd"), axis=1)
    expected = fs.vif(fs.lm("mass ~ flipper + sex + a + b + c + d", D.join(basis)))
    assert_allclose(fs.vif(fit), expected[:2], rtol=1e-8)
    assert fs.vif(fs.gam("mass ~ depth + s(depth)", D))["gvif"].item() > 1


def test_a_robust_fit_agrees_with_car():
    fit, expected = fs.rlm("mass ~ length * sex + island", D), R["robust"]
    assert_allclose(fs.anova(fit)["f"], expected["type2"], rtol=1e-5)
    assert_allclose(fs.anova(fit, type=3)["f"], expected["type3"], rtol=1e-5)
    assert_allclose(fs.vif(fit), expected["vif"], rtol=1e-6)


@pytest.mark.filterwarnings("ignore:The solution may not be unique")
@pytest.mark.parametrize("name", ["rq", "rlm"])
def test_nested_fits_get_the_wald_test_of_their_restriction(name):
    large = MODELS[name]("length + flipper + I(2 * flipper) + island", D)
    for terms, hypothesis in [
        ("length + flipper", "islandDream = islandTorgersen = 0"),
        ("I(length + flipper) + island", "length = flipper"),
        ("offset(length / 4) + flipper + island", "length = 0.25"),
    ]:
        small, expected = MODELS[name](terms, D), fs.linear_hypothesis(large, hypothesis)
        assert_allclose(fs.anova(small, large), expected, rtol=1e-8)
    wald = fs.linear_hypothesis(large, "islandDream = islandTorgersen = 0")["p_value"][2]
    assert fs.drop1(large).loc["island", "p_value"] == pytest.approx(wald, rel=1e-8, abs=0)
    added = fs.add1(large.update(". ~ . - island"), "island")
    assert added["p_value"].item() == pytest.approx(wald, rel=1e-6, abs=0)
    with pytest.raises(fs.Error, match="not nested"):
        fs.anova(MODELS[name]("noise", D), large)


@pytest.mark.filterwarnings("ignore:The solution may not be unique")
@pytest.mark.parametrize("name", sorted(MODELS.keys() - {"rlm"}))
def test_a_search_keeps_the_rows_that_a_dropped_term_lacked(name):
    data = D.assign(noise=D["noise"].mask(D.index % 11 == 0))
    chosen = fs.step(MODELS[name]("noise", data), "~ . + length", criterion=8)
    direct = MODELS[name]("length", data.dropna())
    assert sorted(chosen.steps["step"]) == ["", "+ length", "- noise"]
    assert chosen.nobs == direct.nobs
    assert chosen.aic == pytest.approx(direct.aic)


@pytest.mark.parametrize("name", ["ordinal", "lmer", "gam"])
def test_cross_validation_repeats_the_search(name):
    chosen = fs.step(MODELS[name]("noise", D), "~ . + length", criterion=1e4)
    repeated = fs.step(MODELS[name]("length", D), criterion=1e4)
    assert_allclose(fs.cross_validate(chosen, 2), fs.cross_validate(repeated, 2), rtol=1e-5)


@pytest.mark.filterwarnings("ignore:The solution may not be unique")
@pytest.mark.parametrize("name", MODELS)
def test_aliased_columns_are_explained_and_left_out(name):
    fit = MODELS[name]("length + noise + I(3 + 2 * length)", D)
    assert fs.alias(fit).iloc[0].to_dict() == pytest.approx({"(Intercept)": 3, "length": 2, "noise": 0})
    assert_allclose(fs.vif(fit)[:2], fs.vif(MODELS[name]("length + noise", D)), rtol=1e-5)


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda: fs.drop1(fs.ridge("mass ~ length + depth", D)), "penalty biases"),
        (lambda: fs.step(fs.classify("sex ~ depth", D)), "by maximum likelihood"),
        (lambda: fs.add1(fs.density("~ mass", D), "depth"), "no response"),
        (lambda: fs.vif(fs.loess("mass ~ depth", D)), "no coefficients"),
        (lambda: fs.vif(fs.gam("mass ~ s(depth)", D)), "concurvity"),
        (lambda: fs.drop1(MODELS["ordinal"]("depth", D), test="F"), "estimate of dispersion"),
        (lambda: fs.add1(MODELS["lmer"]("length", D), "(1 | species)"), "only fixed terms"),
        (lambda: fs.drop1(MODELS["rlm"]("depth", D), criterion="bic"), "criterion"),
        (lambda: fs.anova(fs.lm("mass ~ 1", D), fs.rlm("mass ~ depth", D)), "differ in what they estimate"),
        (lambda: fs.anova(MODELS["ordinal"]("depth", D), fs.lm("size ~ 1", D)), "Fit both with fs.classify"),
        (lambda: fs.anova(MODELS["gam"]("sex", D), test="Chisq"), "is estimated, so the only test is 'F'"),
        (lambda: fs.bootstrap(MODELS["rq"]("depth", D), method="wild"), 'whole distribution.*"rows"'),
        (lambda: fs.boxcox(MODELS["rlm"]("depth", D)), "independent normal errors"),
    ],
)
def test_a_refusal_gives_the_statistical_reason(call, reason):
    with pytest.raises(fs.Error, match=reason):
        call()


def test_a_chosen_mixed_model_is_refitted_to_the_rows_of_its_search():
    data = D.assign(noise=D["noise"].mask(D.index % 11 == 0))
    full = MODELS["lmer"]("length + noise", data)
    chosen, direct = fs.step(full, criterion=8), MODELS["lmer"]("length", data.dropna())
    assert_allclose(fs.anova(chosen, full), fs.anova(direct, full), rtol=1e-5)
    assert_allclose(fs.compare(chosen, full)["aic"], fs.compare(direct, full)["aic"])


def test_a_repeated_search_has_the_knots_of_a_smooth_that_was_dropped(tmp_path):
    fit = fs.gam("mass ~ flipper + s(noise, bs='cr', k=3, fx=TRUE)", D, knots={"noise": [-1, 0.9, 1]})
    fs.step(fit, criterion=3.5).save(tmp_path / "fit")
    chosen = fs.load(tmp_path / "fit")
    assert chosen.formula == "mass ~ flipper"
    held = fs.cross_validate(chosen, 4, predictions=True)
    searches = {k: fs.step(fit.update(data=D[held["fold"] != k]), criterion=3.5) for k in range(1, 5)}
    assert any("noise" in each.formula for each in searches.values())
    for k, each in searches.items():
        assert_allclose(held["predicted"][held["fold"] == k], each.predict(D[held["fold"] == k]))


def test_a_gams_term_without_a_test_is_explained():
    table = fs.drop1(fs.gam("I(mass + 9 * sin(2 * length)) ~ sin(2 * length) + s(length)", D))
    assert table["df"].iloc[1] < 0
    assert np.isnan(table["p_value"].iloc[1])
    assert "A term has no test" in str(table)


@pytest.mark.parametrize("name", ["lmer", "rlm"])
def test_wald_tables_mention_aliased_columns_and_the_lack_of_terms(name):
    for tool in fs.anova, fs.drop1:
        assert "without its aliased" in str(tool(MODELS[name]("length + I(2 * length)", D)))
        assert str(tool(MODELS[name]("1", D))).endswith("It has no terms.")
