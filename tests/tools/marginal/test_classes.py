"""Means, contrasts and slopes of classifiers."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

import formulasmooth as fs
from tests.support import reference

R = reference("class_means")
ERRORS, TESTS = ["estimate", "std_error"], ["estimate", "std_error", "p_value"]
D = fs.datasets.load("penguins").dropna()
D = D.assign(
    size=np.searchsorted([3500, 4000, 5000], D["body_mass_g"]) + 1,
    w=D["year"] - 2006,
    period=D["year"].astype(str).astype("category"),
    bill=(D["bill_length_mm"] - 44) / 5,
)


@pytest.fixture(scope="module")
def ordinal():
    return fs.classify("size ~ species + sex * bill", D, method="ordinal", weights="w")


@pytest.fixture(scope="module")
def many():
    return fs.classify("island ~ period + sex * bill", D, method="logistic", weights="w")


def test_ordinal_means_and_latent_contrasts_equal_emmeans(ordinal):
    table = fs.means(ordinal, "species", by="sex")
    assert table.index.names == ["sex", "species", "class"]
    assert_allclose(table[ERRORS], R["ordinal_means"], rtol=1e-6)
    assert ((table["lower"] > 0) & (table["lower"] < table["estimate"]) & (table["upper"] < 1)).all()
    assert_allclose(fs.means(ordinal, "species", type="link")[ERRORS], R["latent_means"], rtol=1e-6)
    assert_allclose(fs.contrasts(ordinal, "species")[TESTS], R["latent_pairs"], rtol=1e-5, atol=1e-12)
    ratios = fs.contrasts(ordinal, "species", exponentiate=True)
    assert_allclose(np.log(ratios["estimate"]), np.array(R["latent_pairs"])[:, 0], rtol=1e-6)


def test_multinomial_means_and_contrasts_equal_emmeans(many):
    assert_allclose(fs.means(many, "period", by="sex")[ERRORS], R["many_means"], rtol=1e-5)
    table = fs.contrasts(many, "period", by="sex", at={"bill": 0.5})
    assert table.index[1] == ("female", "2007 - 2008", "Dream")
    expected = np.reshape(R["many_pairs"], (2, 3, 3, 3)).transpose(0, 2, 1, 3).reshape(-1, 3)
    assert_allclose(table[TESTS], expected, rtol=1e-4)


def test_slopes_equal_marginaleffects(ordinal, many):
    # polr's Hessian is numerical, and is good to about four digits.
    assert_allclose(fs.slopes(ordinal, "bill")[ERRORS], R["ordinal_slopes"], rtol=1e-3)
    assert_allclose(fs.slopes(ordinal, "sex")[ERRORS], R["ordinal_differences"], rtol=1e-3)
    assert_allclose(fs.slopes(many, "bill", by="sex")[ERRORS], R["many_slopes"], rtol=1e-4)
    assert fs.slopes(many, "period").index[2:4].tolist() == [
        ("period: 2008 - 2007", "Torgersen"),
        ("period: 2009 - 2007", "Biscoe"),
    ]


@pytest.mark.parametrize("method", ["logistic", "ordinal"])
def test_two_classes_equal_the_glm(method):
    formula = (
        "sex ~ species * log(flipper_length_mm) + period + bill + I(bill + 999)"  # the last column is aliased
    )
    two, glm = (
        fs.classify(formula, D, method=method, weights="w"),
        fs.glm(formula, D, "binomial", weights="w"),
    )
    for tool, options in [
        (fs.means, {"of": "species", "weights": "proportional", "level": 0.9}),
        (fs.means, {"of": "species", "cluster": "body_mass_g"}),
        (fs.slopes, {"cov": "HC0"}),
        (fs.slopes, {"by": "period", "at": {"bill": [0, 1]}}),
    ]:
        own, expected = tool(two, **options).xs("male", level="class"), tool(glm, **options)
        assert own.index.equals(expected.index)
        assert_allclose(own, expected, rtol=1e-5, atol=1e-12)
    for adjust in ("tukey", "mvt", "holm"):
        own, expected = (fs.contrasts(f, "species", adjust=adjust, exponentiate=True) for f in (two, glm))
        assert_allclose(own, expected, rtol=1e-5, atol=1e-12)


def test_means_are_averaged_on_the_link_scale(many):
    grid = pd.DataFrame({"period": "2008", "sex": ["female", "male"], "bill": D["bill"].mean()})
    scores = many.predict_scores(grid).mean()
    assert_allclose(fs.means(many, "period").loc["2008", "estimate"], softmax(scores))
    assert_allclose(fs.means(many, "period", type="link").loc["2008", "estimate"], scores[1:])


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("island ~ sex + bill + I(bill^2)", {"method": "lda"}),
        ("island ~ 0 + bill_depth_mm + sex:bill", {"method": "lda"}),
        ("island ~ sex + bill + log(bill_depth_mm)", {"method": "qda"}),
        ("island ~ sex * bill", {"method": "lm"}),
        ("island ~ sex + bill", {"method": "locpoly", "bandwidth": 1.0}),
    ],
)
def test_other_classifiers_have_estimates_without_errors(formula, options):
    fit = fs.classify(formula, D, **options)

    def average(**columns):
        return fit.predict_proba(D.assign(**columns)).mean().to_numpy()

    table, slope = fs.slopes(fit), (average(bill=D["bill"] + 1e-6) - average(bill=D["bill"] - 1e-6)) / 2e-6
    assert_allclose(table.loc["bill", "estimate"], slope, atol=1e-7)
    assert_allclose(table.loc["sex: male - female", "estimate"], average(sex="male") - average(sex="female"))
    assert table["std_error"].isna().all() and "no standard errors" in str(table)
    cells = fit.predict_proba(
        pd.DataFrame({"sex": ["female", "male"], **D[["bill", "bill_depth_mm"]].mean()})
    )
    assert_allclose(fs.means(fit, "sex")["estimate"], cells.to_numpy().ravel())
    assert_allclose(fs.contrasts(fit, "sex")["estimate"], cells.iloc[0] - cells.iloc[1])
    with pytest.raises(fs.Error, match="standard errors"):
        fs.means(fit, "sex", level=0.9)
    with pytest.raises(fs.Error, match="maximum likelihood"):
        fs.slopes(fit, cov="HC0")


def test_what_has_no_meaning_is_refused():
    nearest = fs.classify("island ~ bill", D, method="knn", k=9)
    for fit in (
        nearest,
        fs.classify("island ~ bill", D, method="locpoly", kernel="uniform", degree=0, bandwidth=1),
    ):
        with pytest.raises(fs.Error, match="step function"):
            fs.slopes(fit)
    with pytest.raises(fs.Error, match="smooths the indicators"):
        fs.contrasts(nearest, "bill", at={"bill": [0, 1]}, exponentiate=True)


@pytest.mark.parametrize("method", ["logistic", "ordinal", "lda"])
def test_an_empty_cell_has_no_probabilities(method):
    fit = fs.classify("w ~ species * island + bill_length_mm", D, method=method)
    with pytest.warns(fs.FitWarning, match="cannot estimate"):
        table = fs.means(fit, "island", by="species")["estimate"]
    known = table.notna().groupby(["species", "island"]).mean()
    assert known.eq(D.groupby(["species", "island"]).size().reindex(known.index).gt(0)).all()


def test_separation_leaves_probabilities_without_errors():
    fit = fs.classify("island ~ species", D, method="logistic")
    with pytest.warns(fs.FitWarning, match="separation"):
        table = fs.means(fit, "species")
    shares = pd.crosstab(D["species"], D["island"], normalize="index")
    assert_allclose(table["estimate"], shares.to_numpy().ravel(), atol=1e-6)
    assert table["std_error"].isna().all()
    with pytest.raises(fs.Error, match="no finite estimate"):
        fs.contrasts(fit, "species", exponentiate=True)
    with pytest.raises(fs.Error, match="no finite estimate"):
        fs.means(fit, "species", cov="HC0")


def test_a_predictor_may_be_called_class():
    fit = fs.classify("island ~ `class`", D.assign(**{"class": D["sex"]}), method="logistic")
    assert fs.means(fit, "class").reset_index().columns[:2].tolist() == ["class", ".class"]


def test_slopes_by_differences_survive_a_large_origin():
    near, far = (fs.classify("sex ~ bill", D.assign(bill=D["bill"] + at), method="qda") for at in (0, 1.7e9))
    assert_allclose(fs.slopes(far)["estimate"], fs.slopes(near)["estimate"], rtol=1e-4)


@pytest.mark.parametrize("method", ["lda", "qda"])
def test_a_class_with_no_prior_has_probabilities_but_no_log_odds(method):
    fit = fs.classify("species ~ sex + bill", D, method=method, prior=[0.5, 0.5, 0])
    assert (fs.means(fit, "sex")["estimate"].xs("Gentoo", level="class") == 0).all()
    with pytest.raises(fs.Error, match="prior of 0"):
        fs.contrasts(fit, "sex", exponentiate=True)


@pytest.mark.filterwarnings("ignore:.*separation")
@pytest.mark.parametrize(
    "use",
    [
        lambda fit: fs.means(fit, "species", level=0.9),
        lambda fit: fs.contrasts(fit, "species", adjust="holm"),
        lambda fit: fit.plot("means", level=0.9),
        lambda fit: fit.plot("coefficients"),
    ],
)
def test_a_separated_fit_refuses_a_choice_of_limits_with_that_reason(use):
    with pytest.raises(fs.Error, match="separation among the classes"):
        use(fs.classify("island ~ species", D, method="logistic"))


def test_a_table_without_limits_names_no_confidence_level(many):
    assert "Confidence level: 0.95" in str(fs.slopes(many))
    assert "Confidence level" not in str(fs.slopes(many.update(method="lda")))
