"""``strata=``, against R's survey package."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from support import reference

import formulasmooth as fs

R = reference("surveys")
DATA = pd.DataFrame(R["data"])
DESIGN = {"strata": "h", "cluster": "psu"}
LINE = fs.lm("y ~ x + f", DATA, weights="w")


@pytest.mark.filterwarnings("ignore:.*(whole|integer)")
@pytest.mark.parametrize("case", R["cases"], ids=lambda c: f"{c['formula']} {c['weights']} {c['clustered']}")
def test_errors_and_df_are_those_of_svyglm(case):
    how = DESIGN if case["clustered"] else {"strata": "h"}
    options = {} if case["family"] == "gaussian" else {"family": case["family"]}
    fit = (fs.glm if options else fs.lm)(case["formula"], DATA, weights=case["weights"], **options)
    tolerance = 1e-4 if options else 1e-7  # a glm's weights are those of its last step but one
    table = fit.tidy(level=0.95, **how)
    assert_allclose(fit.vcov(**how), case["vcov"], rtol=tolerance, atol=tolerance / 100)
    assert_allclose(table["p_value"], case["p"], rtol=20 * tolerance)
    assert_allclose(table[["lower", "upper"]], case["limits"], atol=tolerance)
    joint = fs.linear_hypothesis(fit, "fv = fw = 0", **how).iloc[1]
    assert joint["df_residual"] == case["df"]
    assert joint["p_value"] == pytest.approx(case["joint"], rel=20 * tolerance)


def test_a_cox_model_has_the_errors_of_svycoxph():
    fit = fs.coxph("Surv(exp(y), k > 0) ~ x + f", DATA, weights="w")
    assert_allclose(fit.vcov(**DESIGN), R["cox"], rtol=1e-5)


@pytest.mark.parametrize("how", [DESIGN, {"strata": "h"}])
def test_partitions_that_the_fit_drops_whole_still_count(how):
    dd = pytest.importorskip("dask.dataframe")
    rows = DATA.sort_values("gappy", na_position="first").reset_index(drop=True)
    fit = fs.lm("y ~ gappy", dd.from_pandas(rows, chunksize=int(rows["gappy"].isna().sum())), weights="w")
    assert_allclose(fit.tidy(**how), fs.lm("y ~ gappy", DATA, weights="w").tidy(**how))


def test_labels_may_be_arrays_series_in_any_order_or_categories():
    fit, backwards = fs.lm("y ~ gappy", DATA), DATA[::-1]
    categories = pd.Categorical(DATA["h"], list("zfedcba"))
    for strata, cluster in [(backwards["h"], backwards["psu"]), (categories, list(DATA["psu"]))]:
        assert_allclose(fit.vcov(strata=strata, cluster=cluster), fit.vcov(**DESIGN))
    used = DATA.dropna()
    assert_allclose(fit.vcov(strata=used["h"].to_numpy()), fs.lm("y ~ gappy", used).vcov(strata="h"))


def test_logical_strata_are_labels_and_not_a_mask():
    high = DATA["psu"] > 2
    assert_allclose(LINE.vcov(strata=high), LINE.vcov(strata=high.astype(int)))
    assert_allclose(*(fs.bootstrap(LINE, draws=3, strata=each).draws for each in (high, high.astype(int))))


def test_absorbed_factors_give_the_errors_and_df_of_dummies():
    absorbed = fs.lm("y ~ x | f", DATA, weights="w")
    assert_allclose(absorbed.tidy(**DESIGN), LINE.tidy(**DESIGN).loc[["x"]])


@pytest.mark.parametrize(
    "fit",
    [
        lambda d: fs.lmer("y ~ x + (1 | unit)", d),
        lambda d: fs.glmer("b ~ x + (1 | unit)", d),
        lambda d: fs.rq("y ~ x", d),
        lambda d: fs.classify("f ~ x", d, method="logistic"),
    ],
)
def test_one_stratum_is_plain_clustering(fit):
    own = fit(DATA.assign(unit=DATA["h"] + DATA["psu"].astype(str), one=1))
    assert_allclose(own.vcov(strata="one", cluster="unit"), own.vcov(cov="HC0", cluster="unit"), atol=1e-10)


def test_every_call_obeys_strata():
    error = LINE.tidy(**DESIGN)["std_error"]
    contrast = fs.contrasts(LINE, "f", **DESIGN).iloc[0]
    assert (contrast["std_error"], contrast["df"]) == pytest.approx((error["fv"], 13))
    assert fs.slopes(LINE, "x", **DESIGN)["std_error"].item() == pytest.approx(error["x"])
    assert fs.delta_method(LINE, lambda b: b["x"], **DESIGN)["std_error"].item() == pytest.approx(error["x"])
    intercept = pytest.approx(error["(Intercept)"])
    assert fs.means(LINE, "f", at={"x": 0}, **DESIGN)["std_error"].iloc[0] == intercept
    assert LINE.predict({"x": 0, "f": "u"}, interval="confidence", **DESIGN)["se"].item() == intercept
    for shown in LINE.summary(**DESIGN), fs.coef_table(LINE, **DESIGN):
        assert "stratified by h (6 strata, 22 clusters), with tests on 13 df" in " ".join(str(shown).split())
    for kind, options in [("coefficients", {}), ("means", {"x": "f"})]:
        axes = [LINE.plot(kind, ax=Figure().subplots(), **options, **how) for how in ({}, {"strata": "h"})]
        assert axes[0].dataLim.bounds != axes[1].dataLim.bounds


def test_a_test_may_have_more_equations_than_residual_df():
    fit = fs.lm("y ~ poly(x, 4) * f", DATA)
    assert "on 14 and 2 DF" in str(fit.summary(**DESIGN))
    with pytest.warns(fs.FitWarning, match="The design has 16 df"):
        assert "undefined" in str(fs.lm("y ~ poly(x, 5) * f", DATA).summary(**DESIGN))


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ({"strata": DATA["h"].mask(DATA.index == 3, "odd")}, "only one row in stratum odd,"),
        ({"strata": "h", "cluster": DATA["psu"].mask(DATA["h"] == "b", 1)}, "one cluster in stratum b,"),
        ({"strata": DATA["h"].mask(DATA.index == 3)}, "strata is missing in rows 3"),
        ({"strata": ["h", "f"]}, "strata must be a column's name"),
    ],
)
def test_bad_strata_are_refused(how, message):
    for call in LINE.tidy, lambda **how: fs.bootstrap(LINE, **how):
        with pytest.raises(fs.Error, match=message):
            call(**how)


def test_arguments_that_do_not_go_with_strata_are_refused():
    for how in {"cov": "HC1"}, {"cov": "CR2", "cluster": "psu"}, {"cluster": ["psu", "f"]}:
        with pytest.raises(fs.Error, match="strata="):
            LINE.tidy(strata="h", **how)
    with pytest.raises(fs.Error, match="strata= goes with"):
        fs.bootstrap(LINE, method="wild", strata="h")


@pytest.mark.parametrize("how", [DESIGN, {"strata": "h"}])
def test_the_bootstrap_of_a_mean_has_the_linearised_error(how):
    fit = fs.lm("I(y + 3 * (h == 'b')) ~ offset(gappy)", DATA)
    drawn = fs.bootstrap(fit, draws=4000, **how)
    assert drawn.tidy()["std_error"].item() == pytest.approx(fit.tidy(**how)["std_error"].item(), rel=0.06)
    refitted = fs.bootstrap(fit, lambda refit: refit.coef, draws=3, **how)
    assert_allclose(refitted.draws, drawn.draws[:3])


def test_a_draw_keeps_the_weight_of_each_stratum():
    fit = fs.lm("y ~ 0 + h", DATA)
    drawn = fs.bootstrap(fit, lambda refit: np.diag(refit.vcov()) / refit.sigma**2, draws=3, strata="h")
    assert_allclose(1 / drawn.draws, np.tile(DATA.groupby("h").size(), (3, 1)))
