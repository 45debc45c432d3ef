"""``fs.gam`` in every family: against mgcv, against its definition, and on data that have no fit."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, gammaln, logsumexp
from support import reference

import formulasmooth as fs
from benchmarks.gam_families import trial
from formulasmooth._families.names import family_named
from formulasmooth._families.saturated import saturated
from formulasmooth._models.gam import fitting, iterated, search


def sample(n=200):
    rng = np.random.default_rng(1)
    x, z = rng.uniform(size=(2, n))
    f = np.sin(6 * x) + z**2
    responses = {
        "y": f + rng.normal(size=n) / 3,
        "count": rng.poisson(np.exp(f)),
        "spread": rng.negative_binomial(2, 2 / (2 + np.exp(1 + f))),
        "success": rng.binomial(1, expit(2 * f)),
        "amount": rng.gamma(3, np.exp(f)),
    }
    return pd.DataFrame(
        {"x": x, "z": z, "g": rng.choice(list("abc"), n), "w": rng.uniform(1, 2, n)} | responses
    )


DATA = sample()


def test_seeded_fits_are_those_of_mgcv():
    table = trial(39)
    limits = {"eta": 0.01, "score": 0.005, "se": 0.005, "edf": 0.02, "dispersion": 1e-3, "aic": 0.05}
    limits |= {"adj_r_squared": 1e-3, "explained": 1e-3, "theta": 1e-3}
    for name, limit in limits.items():
        assert table[name].abs().max() < limit, name
    assert table["ref_df"].max() < 0.05 and table["p_value"].quantile(0.9) < 0.005


@pytest.mark.parametrize("case", reference("gam_tests"), ids=lambda case: case["family"])
def test_penalties_and_tests_are_those_of_mgcv(case):
    data, formula = (
        fs.datasets.load("airquality").dropna(),
        "Ozone ~ factor(Month) + s(Wind, k=5) + s(Temp, k=5)",
    )
    fit = fs.gam(formula, data, case["family"], link="log", method=case["method"])
    assert_allclose(fit.penalties.clip(upper=1e3), np.minimum(case["sp"], 1e3), rtol=0.01)  # more is a line
    assert_allclose(fit.tidy().head(5), case["parametric"], rtol=2e-3, atol=1e-5)
    assert_allclose(fit.smooth_tests(), case["smooths"], rtol=2e-3, atol=1e-4)
    assert_allclose(fs.anova(fit).iloc[0, 1:], case["terms"], rtol=2e-3, atol=1e-6)
    table = fs.anova(fit.update(". ~ factor(Month) + s(Wind, k=5)"), fit)
    assert_allclose(table, np.array(case["models"], dtype=float), rtol=0.01, atol=1e-6)
    assert ("Chi.sq" in str(fit.summary())) == (case["family"] in ("poisson", "negative_binomial"))


@pytest.mark.parametrize("method", ["gcv", "reml", "ml"])
@pytest.mark.parametrize(
    ("response", "family", "options"),
    [
        ("y", "gaussian", {}),
        ("count", "poisson", {}),
        ("success", "quasibinomial", {"link": "cloglog"}),
        ("amount", "gamma", {"link": "log"}),
        ("spread", "negative_binomial", {}),
        ("spread", "tweedie", {"power": 1.3}),
    ],
)
def test_the_criterions_derivatives_are_its_differences(response, family, options, method, monkeypatch):
    def check(descent, start, near=None):
        criterion, here = descent.criterion, descent.at(start)
        ends = [
            [criterion(start + sign * step).criterion for sign in (1, -1)]
            for step in 1e-3 * np.eye(len(start))
        ]
        assert_allclose(here.criterion.gradient, [(a.value - b.value) / 2e-3 for a, b in ends], atol=2e-3)
        assert_allclose(
            here.criterion.hessian, [(a.gradient - b.gradient) / 2e-3 for a, b in ends], atol=2e-4
        )
        raise fs.Error("Checked.")

    monkeypatch.setattr(search.PenaltySearch, "minimum_from", check)
    monkeypatch.setattr("formulasmooth._models.gam.iterated.TOLERANCE", 1e-10)
    with pytest.raises(fs.Error, match="Checked"):
        fs.gam(
            f"{response} ~ te(x, z, k=3) + s(g, bs='re')", DATA, family, method=method, weights="w", **options
        )


@pytest.mark.parametrize("dispersion", [1e-6, 1e-3, 1, 30])
def test_the_tweedie_density_is_its_whole_series(dispersion):
    y, power = 2.5, 1.4
    mean, scale = y ** (2 - power) / (2 - power) / dispersion, dispersion * (power - 1) * y ** (power - 1)
    counts = np.arange(max(1, int(mean) - 20_000), mean + 20_000)
    shapes = counts * (2 - power) / (power - 1)
    logs = counts * np.log(mean) - mean - gammaln(counts + 1) + shapes * np.log(y / scale) - gammaln(shapes)
    perfect = saturated(family_named("tweedie", power=power), np.array([y, 0]), np.ones(2), np.ones(2))
    assert perfect(np.log(dispersion))[0] == pytest.approx(logsumexp(logs) - y / scale - np.log(y), abs=1e-7)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "negative_binomial"])
def test_the_paths_for_many_rows_give_the_same_fit(family, monkeypatch):
    data, formula = sample(3000), "spread ~ g + s(x) + s(z, k=5)"
    want = fs.gam(formula, data, family, method="reml", weights="w")
    monkeypatch.setattr(fitting, "PILOT_ROWS", 400)
    monkeypatch.setattr(fitting, "PILOT_ROWS_PER_COLUMN", 1)
    monkeypatch.setattr(iterated, "MANY_ROWS", 0)
    monkeypatch.setattr("formulasmooth._models.gam.model.HELD_NUMBERS", 0)
    fit = want.update()
    assert_allclose(fit.predict(interval="confidence"), want.predict(interval="confidence"), rtol=1e-3)
    assert fit.criterion == pytest.approx(want.criterion, abs=1e-4)


def test_without_penalties_it_is_a_glm():
    fit = fs.gam("count ~ g + s(x, bs='cr', k=3, fx=TRUE)", DATA, "poisson")
    want = fs.glm(f"count ~ g + ns(x, knots={DATA.x.median()})", DATA, "poisson")
    assert_allclose(fit.predict(interval="confidence"), want.predict(interval="confidence"), rtol=1e-5)
    assert fit.aic == pytest.approx(want.aic)
    assert_allclose(fit.update("count ~ g + s(x, bs='cr', k=3, sp=0)").fitted, want.fitted, rtol=1e-5)
    assert fit.update("count ~ 0").deviance == pytest.approx(want.update("count ~ 0").deviance)


def test_the_chosen_penalties_given_back_as_sp_give_the_same_fit():
    fit = fs.gam("count ~ te(x, z)", DATA, "poisson", method="reml")
    again = fit.update("count ~ te(x, z, sp=c({}, {}))".format(*fit.penalties))
    assert_allclose(again.fitted, fit.fitted, rtol=1e-6)
    assert "chose the penalties" in str(fit.summary()) and "chose the penalties" not in str(again.summary())


@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("spread", "negative_binomial")])
def test_edf_is_met_while_the_criterion_chooses_the_rest(response, family):
    fit = fs.gam(f"{response} ~ s(x, edf=4) + s(z)", DATA, family)
    assert fit.term_edf["s(x)"] == pytest.approx(4, abs=1e-5)
    fixed = fit.update(f". ~ s(x, sp={fit.penalties['s(x)']}) + s(z)")
    assert_allclose(fixed.term_edf, fit.term_edf, atol=2e-3)


def test_select_can_take_a_whole_term_out():
    kept, selected = (
        fs.gam("y ~ s(x) + s(z) + s(w)", DATA, method="reml", select=each) for each in (False, True)
    )
    assert selected.term_edf["s(w)"] < 0.5 < 0.999 < kept.term_edf["s(w)"]
    assert list(selected.penalties.index[:2]) == ["s(x)1", "s(x)2"]


def test_counts_that_are_not_overdispersed_give_the_poisson_fit():
    with pytest.warns(fs.FitWarning, match="theta is infinite"):
        fit = fs.gam("success ~ s(x)", DATA, "negative_binomial")
    assert fit.theta == np.inf
    assert_allclose(fit.fitted, fs.gam("success ~ s(x)", DATA, "poisson", method="reml").fitted, rtol=1e-3)


def test_a_level_with_no_events_is_fitted_exactly_and_the_rest_alone():
    data = DATA.assign(count=DATA["count"] * (DATA.g != "b"))
    with pytest.warns(fs.FitWarning, match="Quasi-complete separation.*no finite estimate for gb"):
        fit = fs.gam(
            "count ~ g + s(x, k=5, bs='cr')", data, "poisson", knots=(knots := {"x": np.linspace(0, 1, 5)})
        )
    rest = fs.gam("count ~ g + s(x, k=5, bs='cr')", data[data.g != "b"], "poisson", knots=knots)
    assert fit.coef["gb"] == -np.inf and not fit.predict(data)[data.g == "b"].any()
    assert_allclose(fit.fitted[data.g != "b"], rest.fitted, rtol=1e-3)


def test_a_curve_that_separates_gets_a_warning():
    with pytest.warns(fs.FitWarning, match="numerically 0 or 1.*separation"):
        fs.gam("I(abs(x - 0.5) < 0.2) ~ s(x)", DATA, "binomial")


@pytest.mark.parametrize(
    ("formula", "options", "says"),
    [
        ("I(x > 0.5) ~ s(x)", {"family": "binomial"}, r"Complete separation: .* s\(x\)"),
        ("y ~ s(x)", {"family": "poisson"}, "outside the family's range"),
        (
            "I(count * (x < 0.5)) ~ s(x)",
            {"family": "poisson", "link": "identity"},
            "did not converge.*boundary",
        ),
        ("count ~ te(x, z, k=15)", {"family": "poisson"}, "225 coefficients, and only 200 rows"),
        ("y ~ s(x, edf=12)", {}, "between 1 and 9"),
        ("y ~ s(x)", {"method": "aic"}, "'gcv', 'reml', 'ml'"),
    ],
)
def test_refusals_name_the_cause(formula, options, says):
    with pytest.raises(fs.Error, match=says):
        fs.gam(formula, DATA, **options)


def test_fits_of_different_families_are_not_compared():
    with pytest.raises(fs.Error, match="families differ"):
        fs.anova(fs.glm("count ~ x", DATA, "quasipoisson"), fs.gam("count ~ s(x)", DATA, "poisson"))


@pytest.mark.parametrize(
    ("term", "advised"),
    [
        ("s(x, k=4)", True),
        ("s(x, k=4, fx=TRUE)", False),
        ("s(x, k=4, sp=0)", False),
        ("s(step, k=4)", False),
        ("s(factor(step), bs='re')", False),
    ],
)
def test_a_larger_k_is_advised_only_where_it_can_help(term, advised):
    fit = fs.gam(f"y ~ {term}", DATA.assign(step=np.floor(4 * DATA.x)))
    assert fit.term_edf.iloc[0] > 0.9 * 3
    assert ("larger k" in str(fit.summary())) == advised


def test_overdispersed_counts_get_the_remedy():
    assert "quasipoisson" in str(fs.gam("spread ~ s(x) + s(z)", DATA, "poisson").summary())


def test_a_search_that_stops_on_a_slope_gets_a_warning(monkeypatch):
    monkeypatch.setattr(search, "MOST_STEPS", 0)
    with pytest.warns(fs.FitWarning, match="search for the penalties did not converge"):
        fs.gam("count ~ s(x) + s(z)", DATA, "poisson")


@pytest.mark.parametrize("method", ["gcv", "reml"])
@pytest.mark.parametrize("weights", [None, "Month"])
def test_a_tweedie_fit_has_mgcvs_aic(method, weights):
    air = fs.datasets.load("airquality")
    fit = fs.gam("pmax(Ozone - 10, 0) ~ s(Temp)", air, "tweedie", power=1.4, method=method, weights=weights)
    assert fit.aic == pytest.approx(reference("edge_cases")["tweedie"][method][bool(weights)], rel=1e-4)
