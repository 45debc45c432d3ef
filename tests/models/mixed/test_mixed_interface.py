"""What a user of lmer and glmer sees: summaries, tools, plots and the messages for bad input."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from support import reference

import formulasmooth as fs

DATA = pd.DataFrame(reference("mixed")["data"]).assign(row=range(120), one=1, pair=np.arange(120) // 2)
FIT = fs.lmer("y ~ x + (x | g)", DATA)
pytestmark = pytest.mark.usefixtures("one_search")


def words(fit):
    return " ".join(str(fit.summary()).split())


def test_the_summary_is_lmertests_and_then_the_leverage_block():
    text = words(fs.lmer("weight ~ Time + (Time | Chick)", fs.datasets.load("chickweight")))
    assert (
        "REML criterion at convergence: 4827.5 Scaled residuals: Min 1Q Median 3Q Max "
        "-2.6731 -0.5563 -0.0277 0.5010 3.4939 Random effects: Groups Name Variance Std.Dev. Corr "
        "Chick (Intercept) 140.53 11.855 Time 14.14 3.761 -0.95 Residual 163.51 12.787 "
        "Number of obs: 578, groups: Chick, 50 Fixed effects: Estimate Std. Error df t value Pr(>|t|) "
    ) in text
    assert "Note" not in text
    assert text.index("Correlation of Fixed Effects: (Intr) Time -0.871") < text.index("Effective degrees")


@pytest.mark.parametrize(
    ("fit", "note"),
    [
        (
            lambda: fs.lmer("y ~ (1 | g) + (1 | I(g + 1))", DATA),
            "cannot tell some of the variance components",
        ),
        (lambda: fs.lmer("x ~ y + (y | h)", DATA), "(Intercept), y of h are perfectly correlated"),
        (lambda: fs.glmer("w ~ (1 | h)", DATA, "negative_binomial"), "theta is infinite"),
    ],
)
def test_the_summary_says_what_the_data_cannot_give(fit, note):
    assert note in words(fit())


def test_a_glmer_gives_ratios_and_changes_its_family():
    fit = fs.glmer("count ~ x + (1 | g)", DATA, "negative_binomial", theta=2)
    assert_allclose(fit.tidy(exponentiate=True)["estimate"], np.exp(fit.coef))
    assert_allclose(fit.confint(exponentiate=True), np.exp(fit.confint()))
    assert (fit.theta, fit.update(family="poisson").family) == (2, "poisson")


def test_an_aliased_column_changes_nothing():
    table = FIT.update(". ~ . + I(2 * x)").tidy()
    assert table.iloc[2].isna().all()
    assert_allclose(table[:2], FIT.tidy(), rtol=1e-6)


def test_rows_with_gaps_are_dropped_and_predicted_as_missing():
    data = DATA.assign(g=DATA.g.mask(DATA.index < 2))
    fit = FIT.update(data=data)
    assert_allclose(fit.coef, FIT.update(data=DATA[2:]).coef)
    assert fit.predict(data[:3]).isna().tolist() == [True, True, False]
    assert fit.predict(data[:3], random=False, interval="prediction").notna().all(axis=None)


def test_held_out_groups_are_predicted_by_the_population():
    fit, by_hand = fs.lmer("y ~ x + (1 | h)", DATA), []
    for _, held in DATA.groupby("h"):
        by_hand.append(
            ((held.y - fit.update(data=DATA.drop(held.index)).predict(held, random=False)) ** 2).mean()
        )
    by_group = fs.cross_validate(fit, 5, groups="h")
    assert_allclose(sorted(by_group), sorted(by_hand))
    assert fs.cross_validate(fit, 3).attrs["overall"] < by_group.attrs["overall"]


def test_a_fold_that_loses_a_factor_keeps_the_random_terms():
    fit = fs.lmer("y ~ x + factor(row == 0) + (1 | g)", DATA)
    with pytest.warns(fs.FitWarning, match="Rows 0 are left out"):
        assert fs.cross_validate(fit, 2).notna().all()


def test_reml_criteria_are_compared_only_where_they_compare():
    other = FIT.update(". ~ x + (1 | g)")
    assert fs.compare(FIT, other)["aic"].tolist() == [FIT.aic, other.aic]
    table = fs.compare(FIT, line := fs.lm("y ~ x", DATA), test=DATA.assign(g=99))
    assert table["aic"].tolist() == [FIT.update(reml=False).aic, line.aic]
    assert table["test_error"].iloc[0] == pytest.approx(((DATA.y - FIT.predict(random=False)) ** 2).mean())


def test_a_group_that_the_bootstrap_draws_twice_counts_twice():
    fit = fs.lmer("y ~ (1 | g)", DATA)
    found = fs.bootstrap(fit, lambda each: len(each.random_effects()["g"]), draws=3, cluster="g")
    assert (found.draws == DATA.g.nunique()).all(axis=None)


def test_the_caterpillar_shows_the_effects_in_order():
    axes, effects = Figure().subplots(1, 2), FIT.random_effects(se=True)["g"].sort_values("(Intercept)")
    FIT.plot("random_effects", ax=axes)
    assert [label.get_text() for label in axes[1].get_yticklabels()] == effects.index.tolist()
    ends = np.array(axes[1].collections[0].get_segments())[:, :, 0]
    assert_allclose(ends.mean(axis=1), effects["x"])
    assert_allclose(np.diff(ends)[:, 0], 2 * 1.959964 * effects["x se"], rtol=1e-6)


def test_each_groups_curve_has_its_own_effects_and_none_of_a_crossed_factor():
    fit = fs.lmer("y ~ x + (x | g) + (1 | h)", DATA)
    *groups, population = fit.plot("groups", ax=Figure().add_subplot()).lines
    for curve, own in zip(groups, fit.random_effects()["g"].to_numpy() + fit.coef.to_numpy(), strict=True):
        assert_allclose(curve.get_ydata(), own[0] + own[1] * curve.get_xdata())
    for curve in population, fit.plot(ax=Figure().add_subplot()).lines[0]:
        assert_allclose(curve.get_ydata(), fit.predict({"x": curve.get_xdata()}, random=False))


def test_a_dense_block_beyond_memory_is_refused():
    a, b = np.random.default_rng(0).integers([100_000, 60_000], size=(600_000, 2)).T
    with pytest.raises(fs.Error, match=r"dense block of 56,201 columns.*Drop or coarsen"):
        fs.lmer("y ~ 0 + (1 | a) + (1 | b)", {"y": np.sin(a + b), "a": a, "b": b})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fs.lmer("y ~ x", DATA), r"needs a random term.*use fs\.lm\."),
        (lambda: fs.glmer("count ~ x", DATA, "poisson"), r"needs a random term.*use fs\.glm\."),
        (lambda: fs.lmer("y ~ (1 | one)", DATA), "one has only one level"),
        (lambda: fs.lmer("y ~ (1 | row)", DATA), "row has a level for every one of the 120 rows"),
        (lambda: fs.lmer("y ~ (x | pair)", DATA), "120 random effects"),
        (lambda: fs.lmer("y ~ (one | g)", DATA), "one is constant"),
        (lambda: fs.lmer("y ~ h + (1 | h)", DATA), "already have a coefficient for each level of h"),
        (lambda: fs.lmer("I(2 * x) ~ x + (1 | g)", DATA), "exactly"),
        (lambda: fs.lmer("sqrt(g) ~ x + (1 | g)", DATA), r"did not converge.*constant within groups"),
        (lambda: fs.lmer("y ~ (1 | g)", DATA, reml="no"), "reml="),
        (lambda: fs.glmer("b ~ x + (1 | g)", DATA), "every level of g has only successes or only failures"),
        (lambda: fs.glmer("I(x > 3) ~ x + (1 | g)", DATA), "fixed effects separate"),
        (lambda: fs.glmer("y ~ (1 | g)", DATA, "gaussian"), r"use fs\.lmer"),
        (lambda: fs.glmer("count ~ (1 | g)", DATA, "poisson", link="sqrt"), "choose from 'log'"),
        (lambda: FIT.predict(DATA.assign(g=99)), "new_levels=True"),
        (lambda: FIT.smoother_matrix(DATA.assign(g=99)), "did not have"),
        (lambda: FIT.plot("groups", group="h"), "Choose from 'g'"),
        (lambda: fs.bootstrap(FIT, method="rows"), "parametric"),
        (lambda: fs.explore(FIT), "no single curve"),
        (lambda: fs.anova(FIT, fs.lmer("y ~ x + (1 | h)", DATA)), "not nested"),
        (lambda: fs.anova(FIT, fs.lmer("y ~ w + (1 | g)", DATA)), "not nested"),
        (lambda: fs.anova(FIT, fs.loess("y ~ x", DATA)), "fs.compare"),
    ],
)
def test_bad_input_gets_a_message_that_says_what_to_do(call, message):
    with pytest.raises(fs.Error, match=message):
        call()


@pytest.mark.parametrize(
    ("family", "remedy"), [("poisson", '"negative_binomial", or a random'), ("binomial", "use a random term")]
)
def test_overdispersion_has_a_note_with_a_remedy_that_works(family, remedy):
    rng, g = np.random.default_rng(0), np.arange(200) // 10
    eta, noise = rng.normal(size=20)[g], rng.normal(0, 0.7, 200)

    def fitted(eta, more=""):
        y = rng.poisson(5 * np.exp(eta)) if family == "poisson" else rng.binomial(20, 1 / (1 + np.exp(-eta)))
        response = "y" if family == "poisson" else "cbind(y, 20 - y)"
        return fs.glmer(f"{response} ~ (1 | g){more}", {"y": y, "g": g, "row": np.arange(200)}, family), y

    fit, y = fitted(eta + noise)
    mean = fit.fitted * (1 if family == "poisson" else 20)
    pearson = (y - mean) / np.sqrt(mean if family == "poisson" else mean * (1 - fit.fitted))
    np.testing.assert_allclose(fit.pearson_residuals, pearson)
    shown = " ".join(str(fit.summary()).split())
    assert f"dispersion is {(pearson**2).sum() / (200 - fit.edf):.3g}," in shown
    assert remedy in shown
    assert "quasi" not in shown
    for sound, _ in fitted(eta), fitted(eta + noise, " + (1 | row)"):
        assert "overdispersed" not in str(sound.summary())


@pytest.mark.parametrize(
    "how", [{}, {"type": "link"}, {"type": "terms"}, {"interval": "confidence"}, {"interval": "prediction"}]
)
@pytest.mark.parametrize("random", ["(x | g) + (1 | h)", "(1 | h / g)"])
def test_a_missing_group_is_a_new_level(random, how, one_search):
    fit, known = fs.lmer(f"y ~ x + {random}", DATA), DATA.iloc[0]
    new = pd.DataFrame(
        {"x": [1, 2, 3, 4, None], "g": [known.g, None] * 2 + [None], "h": [known.h] * 2 + [None] * 3}
    )
    for rows in new, new[3:]:
        found = fit.predict(rows, new_levels=True, **how)
        want = fit.predict(rows.fillna({"g": 99, "h": "new"}), new_levels=True, **how)
        np.testing.assert_allclose(found, want)
        assert np.isfinite(found[:-1].to_numpy()).all()
    assert fit.predict(new[3:4].assign(g=None, h=np.nan), new_levels=True).notna().all()
    assert fit.predict(new).isna().tolist() == [False, True, True, True, True]
