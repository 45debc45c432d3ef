"""Means, contrasts and slopes against their definitions, what they print, and what they refuse."""

import copy
import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import mixed_frame

import formulasmooth as fs
from benchmarks import marginal_coverage

DATA = mixed_frame().dropna().query("w > 0")
BIRDS = fs.datasets.load("penguins")
FIT = fs.lm("body_mass_g ~ species * sex + flipper_length_mm", BIRDS)
TWO = ["estimate", "std_error"]


def factors(count, levels, n=400):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({f"f{i}": rng.choice(list("abcdefgh"[:levels]), n) for i in range(count)})
    return data.assign(y=rng.normal(size=n))


def test_averaging_within_terms_equals_averaging_the_whole_grid():
    data = factors(4, 3)
    fit = fs.lm("y ~ f0 * f1 + f1 * f2 + f3", data)
    grid = pd.DataFrame(itertools.product("abc", repeat=4), columns=data.columns[:4])
    want = fit.predict(grid).groupby([grid["f2"], grid["f0"]]).mean()
    pd.testing.assert_series_equal(fs.means(fit, "f0", by="f2")["estimate"], want, check_names=False)


def test_many_factors_never_need_their_product():
    fit = fs.lm("y ~ .", factors(25, 8))
    want = fit.coef["(Intercept)"] + fit.coef.iloc[8:].sum() / 8
    assert_allclose(fs.means(fit, "f0")["estimate"].iloc[0], want)
    for function in fs.means, fs.contrasts:
        with pytest.raises(fs.Error, match="GB of memory"):
            function(fit, [f"f{i}" for i in range(25)])
    with pytest.raises(fs.Error, match="GB of memory"):
        fit.plot("means", x="f0", by=[f"f{i}" for i in range(1, 25)])


def test_a_contrast_may_be_estimable_where_its_means_are_not():
    fit = fs.lm("body_mass_g ~ species * island + sex", BIRDS)
    with pytest.warns(fs.FitWarning, match="NaN for female, male.*empty cell"):
        assert fs.means(fit, "sex").isna().all(axis=None)
    assert_allclose(fs.contrasts(fit, "sex", method="control")[TWO].iloc[0], fit.tidy().loc["sexmale", TWO])


@pytest.mark.parametrize("unit", [1e-8, 1, 1e8])
def test_a_slope_among_aliased_columns_is_not_invented(unit):
    fit = fs.lm("y ~ a + b + z", DATA.assign(a=DATA["x"] * unit, b=2 * DATA["x"] * unit))
    with pytest.warns(fs.FitWarning, match="slope is NaN for a, b,"):
        assert fs.slopes(fit)["estimate"].isna().tolist() == [True, True, False]


def test_a_local_fit_has_no_mean_over_levels_that_never_met():
    fit = fs.loess("body_mass_g ~ flipper_length_mm + species + island", BIRDS)
    with pytest.warns(fs.FitWarning, match="no rows of some levels together"):
        assert fs.means(fit, "species")["estimate"].isna().tolist() == [False, True, True]


@pytest.mark.filterwarnings("ignore::formulasmooth.FitWarning")
def test_separation_gives_a_mean_at_its_limit_and_no_false_precision():
    data = DATA.assign(hit=(DATA["y"] > 0) & (DATA["g"] != "c"), high=DATA["x"] > 5)
    fit = fs.glm("hit ~ g + z", data, family="binomial")
    with pytest.warns(fs.FitWarning, match="Separation makes the mean infinite"):
        table = fs.means(fit, "g")
    assert table.loc["c", "estimate"] == 0
    assert table["std_error"].isna().tolist() == [False, False, True, False]
    rest = fs.slopes(fs.glm("hit ~ g + z", data[data["g"] != "c"], family="binomial"), "z")[TWO]
    assert_allclose(fs.slopes(fit, "z")[TWO], rest * (data["g"] != "c").mean(), rtol=1e-5)
    assert fs.slopes(fs.glm("high ~ x", data, family="binomial")).isna().all(axis=None)


def test_the_shared_pass_for_plain_columns_equals_differences():
    plain, wrapped = (
        fs.slopes(fs.glm(f"flag ~ {terms} + g", DATA, family="binomial"), by="g")
        for terms in ("x + z", "I(x) + I(z)")
    )
    assert_allclose(plain, wrapped, rtol=1e-7)


@pytest.mark.parametrize(
    ("term", "derivative"),
    [
        ("log(v)", lambda d: 1 / d["v"]),  # over twelve orders of magnitude
        ("I(k^2)", lambda d: 2 * d["k"]),
        ("pmax(k - 2, 0)", lambda d: (np.sign(d["k"] - 2) + 1) / 2),
        ("I(k * (k > 1))", lambda d: 1.0 * (d["k"] > 1)),
        ("I(k + floor(k))", lambda d: 1.0 + 0 * d["k"]),
    ],
)
def test_a_slope_is_right_at_sharp_bends_corners_and_jumps(term, derivative):
    data = DATA.assign(v=10 ** (DATA["x"] * 4 / 3 - 7))
    fit = fs.lm(f"y ~ {term}", data)
    assert_allclose(fs.slopes(fit)["estimate"], fit.coef.iloc[1] * derivative(data).mean(), rtol=1e-6)


def test_a_slope_leaves_out_the_steps_of_a_factor_and_says_so():
    fit = fs.lm("y ~ k + I(k > 1)", DATA)
    table = fs.slopes(fit)
    assert_allclose(table[TWO].iloc[0], fit.tidy().loc["k", TWO])
    assert "also has steps in k" in str(table)


def test_a_slope_counts_the_offset_and_steps_past_a_boundary_in_silence():
    inside, outside = (fs.lm(text, DATA) for text in ("y ~ bs(x, 5) + offset(2 * x)", "y ~ bs(x, 5)"))
    assert_allclose(fs.slopes(inside), fs.slopes(outside), rtol=1e-6)


def test_dates_have_slopes_per_day_and_can_be_held():
    fit = fs.lm("y ~ poly(day, 2) + g", DATA)
    days = pd.to_datetime(["2024-05-31", "2024-06-02"])
    ends = fit.predict({"day": days, "g": ["A", "A"]})
    assert_allclose(fs.slopes(fit, "day", at={"day": "2024-06-01"})["estimate"], ends.diff().iloc[1] / 2)
    assert_allclose(fs.means(fit, "day", at={"day": days, "g": "A"})["estimate"], ends)


def test_levels_keep_their_own_values_and_a_factor_call_names_its_column():
    fit = fs.lm("y ~ factor(k) + flag", DATA)
    table = fs.means(fit, "factor(k)", by="flag", at={"k": [3, 1]})
    assert table.index.tolist() == [(False, 3), (False, 1), (True, 3), (True, 1)]


def test_an_absorbed_factor_may_be_named_and_may_interact():
    data = DATA.assign(count=np.round(np.exp(DATA["y"] / 4)))
    absorbed, dummies = (
        fs.glm(f"count ~ z + x:factor(k) {rest}", data, "poisson") for rest in ("| k + g", "+ factor(k) + g")
    )
    for table in (
        lambda fit: fs.slopes(fit, ["k", "x", "g"], at={"g": ["d", "A"]}),
        lambda fit: fs.means(fit, "g", at={"k": [1, 3]}),
    ):
        pd.testing.assert_frame_equal(*(pd.DataFrame(table(fit)) for fit in (absorbed, dummies)), rtol=1e-5)


def test_with_absorbed_factors_only_differences_have_clustered_errors():
    fit = fs.lm("y ~ flag + x | firm", DATA)
    row = fs.contrasts(fit, "flag", method="control", cluster="firm").iloc[0]
    assert_allclose(row[[*TWO, "p_value"]], fit.tidy(cluster="firm").iloc[0][[*TWO, "p_value"]])
    with pytest.raises(fs.Error, match="Write the factors as terms"):
        fs.means(fit, "flag", cluster="firm")


def test_a_fit_without_standard_errors_still_has_estimates():
    fit = fs.lasso("y ~ x + z + g", DATA, penalty=0.05)
    table = fs.slopes(fit, ["x", "z"])
    assert_allclose(table["estimate"], fit.coef[["x", "z"]])
    assert table.drop(columns="estimate").isna().all(axis=None)
    assert "no standard errors" in str(fs.contrasts(fit, "g"))


def test_the_scale_names_a_quantile_and_the_level_that_is_a_success():
    assert "Scale: 0.75 quantile of y" in str(fs.means(fs.rq("y ~ x", DATA, tau=0.75), "x"))
    assert "probability of sex = male" in str(fs.slopes(fs.glm("sex ~ body_mass_g", BIRDS, "binomial")))


def test_a_column_anywhere_inside_factor_is_averaged_over():
    fit = fs.lm("y ~ g + factor(firm %% 3)", DATA)
    want = fit.predict(DATA.assign(g="A")).mean()
    assert_allclose(fs.means(fit, "g", weights="proportional").loc["A", "estimate"], want)


def test_a_table_says_how_it_was_made_and_survives_copying():
    table = fs.contrasts(FIT, "species", cov="HC3")
    for again in table, copy.deepcopy(table), pickle.loads(pickle.dumps(table)):
        for shown in str(again), again._repr_html_(), again.to_markdown():
            for line in (
                "Averaged over: sex, with equal weights",
                "= 201 (mean)",
                "Scale: differences in body",
                "Adjustment: Tukey, for 3 comparisons",
                "(HC3)",
                "species interacts with sex",
            ):
                assert line in shown
    assert "interacts" not in str(fs.means(FIT, "species", by="sex"))
    assert "Held fixed: sex = male" in str(fs.slopes(FIT, "species", at={"sex": "male"}))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fs.means(FIT, "island"), "'island', which is not a predictor.*species, sex"),
        (lambda: fs.slopes(FIT, "year"), "variables names 'year'"),
        (lambda: fs.means(fs.lm("y ~ cut(x, 3)", DATA), "cut(x, 3)"), "groups the numbers in 'x'"),
        (lambda: fs.means(FIT, []), "at least one"),
        (lambda: fs.means(FIT, "sex", by="sex"), "only one of the two"),
        (lambda: fs.means(FIT, "species", at={"sex": "Male"}), "'Male'.*Choose from 'female', 'male'"),
        (lambda: fs.means(FIT, "sex", at={"flipper_length_mm": "long"}), "finite numbers"),
        (lambda: fs.means(FIT, "sex", at={"flipper_length_mm": [np.nan]}), "none missing"),
        (lambda: fs.means(FIT, "sex", at=[200]), "must be a dict"),
        (lambda: fs.means(FIT, "sex", weights="cells"), "'equal', 'proportional'"),
        (lambda: fs.contrasts(FIT, "flipper_length_mm"), "nothing to compare.*fs.slopes"),
        (lambda: fs.contrasts(FIT, "species", method={"a": [1, -1]}), "needs 3 finite weights"),
        (lambda: fs.contrasts(FIT, "species", method={"Emperor": 1}), "'Emperor', which is not a level"),
        (lambda: fs.contrasts(FIT, "sex", adjust="scheffe"), "'holm'"),
        (lambda: fs.means(fs.lm("y ~ log(x) + g", DATA), "g", at={"x": -1}), "undefined at x = -1"),
        (lambda: fs.slopes(fs.lm("y ~ log(x) + g", DATA), at={"x": -1}), "undefined at x = -1"),
        (lambda: fs.slopes(fs.knn("y ~ x", DATA, k=9)), "step function of x.*fs.contrasts"),
        (lambda: fs.slopes(fs.locpoly("y ~ x", DATA, bandwidth=1, kernel="uniform")), "step function"),
        (lambda: fs.slopes(fs.lm("y ~ cut(x, 3)", DATA)), "step function"),
        (lambda: fs.slopes(fs.lm("y ~ floor(k)", DATA)), "step function"),
        (lambda: fs.slopes(fs.lm("y ~ sqrt(k)", DATA)), "not defined on both sides"),
        (lambda: fs.slopes(fs.loess("y ~ x", DATA), cov="HC3"), "need a model with coefficients"),
        (lambda: fs.means(fs.lasso("y ~ x + g", DATA, penalty=0.05), "g", lags=2), "no standard errors"),
        (lambda: fs.means(fs.density("~ x", DATA), "x"), "needs a model with a response"),
        (
            lambda: fs.contrasts(fs.glm("flag ~ g", DATA, "binomial", link="probit"), "g", exponentiate=True),
            "probit link",
        ),
        (lambda: FIT.predict(cov="HC3"), 'interval="confidence"'),
        (lambda: FIT.plot("means", x=["sex", "species"]), "one predictor column"),
        (lambda: fs.lm("y ~ 1", DATA).plot("coefficients"), "no coefficients to draw"),
    ],
)
def test_bad_input_is_refused_with_a_remedy(call, message):
    with pytest.raises(fs.Error, match=message):
        call()


@pytest.mark.parametrize("how", [{"cov": "HC1"}, {"cluster": "firm"}, {"cov": "HAC", "lags": 2}])
def test_predict_takes_the_covariance_and_df_of_tidy(how):
    fit = fs.lm("y ~ x + z", DATA)
    rows = fit.model_matrix().to_numpy()
    want = np.sqrt(np.einsum("ij,jk,ik->i", rows, fit.vcov(**how), rows))
    for new in None, DATA:
        assert_allclose(fit.predict(new, interval="confidence", **how)["se"], want)
    origin = fit.predict({"x": 0, "z": 0}, interval="confidence", **how)
    assert_allclose(origin[["lower", "upper"]].iloc[0], fit.confint(**how).iloc[0])


def drawn(ax):
    """The points of each line of estimates, and the ends of each set of bars."""
    points = [line.get_xydata() for line in ax.lines if line.get_gid() == "curve"]
    bars = [bars.get_segments() for bars in ax.collections if hasattr(bars, "get_segments")]
    return np.vstack(points), np.vstack(bars) if bars else None


@pytest.fixture
def ax():
    from matplotlib.figure import Figure

    return Figure().add_subplot()


def test_the_interaction_plot_draws_the_table_of_means(ax):
    points, bars = drawn(FIT.plot("means", ax=ax, level=0.9))
    table = fs.means(FIT, "species", by="sex", level=0.9)
    assert_allclose(points[:, 1], table["estimate"])
    assert_allclose(bars[:, :, 1], table[["lower", "upper"]])
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["female", "male"]


def test_means_along_a_numeric_column_are_a_curve(ax):
    points, _ = drawn(FIT.plot("means", ax=ax, x="flipper_length_mm"))
    want = fs.means(FIT, "flipper_length_mm", at={"flipper_length_mm": points[:, 0]})
    assert_allclose(points[:, 1], want["estimate"])
    assert points[[0, -1], 0].tolist() == [172, 231]


def test_the_plot_of_coefficients_draws_their_limits(ax):
    points, bars = drawn(FIT.plot("coefficients", ax=ax, cov="HC3"))
    assert_allclose(points[:, 0], FIT.coef.iloc[1:])
    assert_allclose(bars[:, :, 0], FIT.confint(cov="HC3").iloc[1:])
    assert [text.get_text() for text in ax.get_yticklabels()] == FIT.coef.index[1:].tolist()


@pytest.mark.parametrize("name", ["Tukey, unequal groups", "slopes, logistic"])
def test_limits_hold_about_as_often_as_they_claim(name):
    draws = 150
    shares = marginal_coverage.coverage(name, draws)
    assert_allclose(shares, 0.95, atol=2.5 * np.sqrt(0.95 * 0.05 / draws))


@pytest.mark.parametrize("of", ["species", "island", ["species", "island"]])
def test_an_empty_cell_of_interaction_has_no_mean(of):
    joined = fs.lm("body_mass_g ~ interaction(species, island) + sex", BIRDS)
    crossed = fs.lm("body_mass_g ~ species * island + sex", BIRDS)
    with pytest.warns(fs.FitWarning, match="cannot estimate"):
        got, want = fs.means(joined, of), fs.means(crossed, of)
    assert got["estimate"].isna().any()
    assert_allclose(got[TWO], want[TWO])
    got, want = (fs.means(fit, "sex", weights="proportional") for fit in (joined, crossed))
    assert_allclose(got[TWO], want[TWO])


def test_an_empty_cell_of_interaction_has_no_difference():
    data = fs.datasets.load("warpbreaks").query("wool == 'A' or tension != 'M'")
    fits = [fs.lm(f"breaks ~ {terms}", data) for terms in ("interaction(wool, tension)", "wool * tension")]
    with pytest.warns(fs.FitWarning, match="cannot estimate"):
        got, want = (fs.slopes(fit, "tension") for fit in fits)
    assert got["estimate"].isna().sum() == 1
    assert_allclose(got[TWO], want[TWO])


@pytest.mark.parametrize(
    "model",
    [
        lambda formula, data: fs.loess(formula, data, span=0.5),
        lambda formula, data: fs.loess(formula, data, surface="interpolate"),
        lambda formula, data: fs.locpoly(formula, data, bandwidth=0.4),
        lambda formula, data: fs.smooth_spline(formula, data, edf=12),
        lambda formula, data: fs.knn(formula, data, k=15),
    ],
)
def test_a_smoothers_averages_need_no_row_of_the_smoother_matrix(model, monkeypatch):
    rng = np.random.default_rng(0)
    x, g = np.tile(rng.uniform(0, 3, 150), 2), np.repeat(["a", "b"], 150)
    data = pd.DataFrame({"x": x, "g": g, "y": np.sin(x) + (g == "b") + rng.normal(0, 0.3, 300)})
    fit = model("y ~ x + g", data)
    at_a, at_b = (fit.smoother_matrix(at=data.assign(g=level)).to_numpy().mean(axis=0) for level in "ab")
    monkeypatch.setattr(type(fit._state.smoother), "matrix", None)
    want = (at_b - at_a) @ data["y"], fit.sigma * np.linalg.norm(at_b - at_a)
    assert_allclose(fs.slopes(fit, "g")[TWO].iloc[0], want, rtol=1e-9)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("by", [None, "half"])
def test_a_plain_factors_levels_share_a_pass_and_equal_those_taken_in_turn(family, by):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": 1e6 + rng.normal(size=400), "t": rng.uniform(1, 2, 400)}).assign(
        g=pd.Categorical(rng.choice(list("abcde"), 400), ordered=True),
        half=rng.integers(2, size=400),
        y=rng.poisson(3, 400),
    )
    plain, wrapped = (
        fs.glm(f"y ~ x + {g} + {half} + offset(log(t))", data, family=family)
        for g, half in (("g", "half"), ("C(g, Sum)", "I(half)"))
    )
    assert_allclose(*(fs.slopes(fit, ["g", "half"], by=by)[TWO] for fit in (plain, wrapped)), rtol=1e-6)


def test_the_adjustment_counts_only_the_comparisons_that_can_be_estimated():
    fit = fs.lm("mpg ~ factor(cyl) * factor(gear)", fs.datasets.load("mtcars"))  # none has 8 and 4
    with pytest.warns(fs.FitWarning, match="cannot estimate"):
        assert "Adjustment: none" in str(fs.contrasts(fit, "cyl"))
        assert "Tukey, for up to 3 comparisons within each gear" in str(fs.contrasts(fit, "cyl", by="gear"))


def test_a_slope_is_one_sided_where_a_later_level_of_an_interpolated_surface_ends():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.uniform(size=60), "g": np.resize(["a", "b"], 60)})
    data["y"] = data["x"] * np.where(data["g"] == "a", 2, -3)
    fit = fs.loess("y ~ x + g", data, surface="interpolate")
    assert_allclose(fs.slopes(fit, "x", by="g")["estimate"], [2, -3], rtol=1e-6)
