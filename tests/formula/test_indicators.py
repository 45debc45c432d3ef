"""fixest's i(): its columns, its refusals, the tools, and the figure of an event study."""

import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.dates import num2date
from numpy.testing import assert_allclose

import formulasmooth as fs
from tests.support import reference

R = reference("indicators")
DATA = pd.DataFrame(R["data"]).astype({"x": float, "day": "datetime64[ns]"})
EVENTS = "y ~ i(year, treated, ref=2010) + x | id + year"


@pytest.fixture
def ax():
    figure, axes = plt.subplots()
    yield axes
    plt.close(figure)


def drawn(ax, gid):
    return [line.get_xydata() for line in ax.lines if line.get_gid() == gid]


@pytest.mark.parametrize("case", R["cases"], ids=lambda case: case["formula"])
def test_names_estimates_and_clustered_errors_are_fixests(case):
    fit = fs.glm(case["formula"], DATA, case["family"]) if case["family"] else fs.lm(case["formula"], DATA)
    table = fit.tidy(cluster="id").dropna(subset="estimate")
    assert list(table.index) == case["names"]
    assert_allclose(table["estimate"], case["coef"], rtol=1e-6)
    assert_allclose(table["std_error"], case["std_error"], rtol=1e-5)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("i(year, ref=1999)", "levels of year.* are 1999. The levels are 2008, 2009"),
        ("i(lag, ref=c(-1, -100))", r"levels of lag.* are c\(-1, -100\)"),
        ("i(g, ref=2)", "levels of g"),
        ("i(year, ref=2008:2012)", "leave at least one other"),
        ("i(year, keep=2010)", "no argument 'keep'"),
        ("i(year, bin=2)", "no argument 'bin'"),
        ("i(year, x, ref2=1)", "second factor"),
        ("i(var=treated, year)", "the factor first"),
        ("i(year, 1 / treated)", "is infinite"),
    ],
)
def test_bad_arguments_are_refused_by_name(term, message):
    with pytest.raises(fs.Error, match=message):
        fs.lm(f"y ~ {term}", DATA)


@pytest.mark.parametrize("hold", [pd.DataFrame, lambda data: dd.from_pandas(data, 3)], ids=["pandas", "dask"])
def test_dropping_the_never_treated_is_warned_of(hold):
    data = DATA.assign(lag=DATA["lag"].where(DATA["flag"]))
    with pytest.warns(fs.FitWarning, match="lag is missing in 50% of the rows.*never-treated"):
        fit = fs.lm("y ~ i(lag, ref=-1)", hold(data))
    assert_allclose(fit.coef, fs.lm("y ~ i(lag, ref=-1)", data.dropna(subset="lag")).coef)


def test_a_users_own_i_comes_first():
    expected = fs.lm("y ~ x", DATA).coef
    own = fs.lm("y ~ i(x)", DATA, env={"i": lambda x: x})
    assert own.coef.index[1] == "i(x)"
    assert_allclose(own.coef, expected)
    assert_allclose(fs.slopes(own)["estimate"], expected["x"])
    assert_allclose(fs.lm("y ~ i", DATA.assign(i=DATA["x"])).coef, expected)
    assert list(fs.lm("y ~ 0 + i(flag, i)", DATA.assign(i=DATA["x"])).coef.index) == [
        "flag::FALSE:i",
        "flag::TRUE:i",
    ]


def test_partitions_give_the_fit_in_memory():
    formula = "y ~ i(day, flag, ref=as.Date('2010-07-01')) + i(g)"
    parted, whole = (
        fs.lm(formula, dd.from_pandas(DATA.sort_values("year", ignore_index=True), 4)),
        fs.lm(formula, DATA),
    )
    pd.testing.assert_series_equal(parted.coef, whole.coef)
    assert "counted in days" not in str(whole.summary())


@pytest.mark.parametrize("term", ["i(day, g, ref='2010-07-01')", "i(g)", "i(flag, x, ref=FALSE)"])
@pytest.mark.parametrize("rows", [True, False])
def test_a_loaded_fit_predicts_a_few_rows(term, rows, tmp_path):
    fit = fs.lm(f"y ~ {term}", DATA)
    fit.save(tmp_path / "fit", rows=rows)
    assert_allclose(fs.load(tmp_path / "fit").predict(DATA.iloc[[88, 2]]), fit.fitted[[88, 2]])


def test_a_new_level_is_an_error_and_a_missing_one_gives_nan():
    fit = fs.lm("y ~ i(year, treated, ref=2010)", DATA)
    with pytest.raises(fs.Error, match="new level '2020'"):
        fit.predict({"year": [2020], "treated": [1]})
    assert fit.predict({"year": [np.nan, 2010], "treated": [0, np.nan]}).isna().all()


@pytest.mark.parametrize(("time", "ref"), [("year", 2010), ("g", "'b'")])
def test_the_tools_agree_with_the_same_model_of_factors(time, ref):
    ours = fs.lm(f"y ~ i({time}, ref={ref}) + i({time}, x)", DATA)
    plain = fs.lm(f"y ~ factor({time}) + factor({time}):x", DATA)
    for tool in fs.means, fs.contrasts:
        pd.testing.assert_frame_equal(pd.DataFrame(tool(ours, time)), pd.DataFrame(tool(plain, time)))
    assert_allclose(fs.slopes(ours, "x", by=time), fs.slopes(plain, "x", by=time), rtol=1e-6)
    assert_allclose(fs.anova(ours), fs.anova(plain))
    assert_allclose(fs.drop1(ours).iloc[-1], fs.drop1(plain).iloc[-1])
    for own, other in zip(*(drawn(fit.plot("terms", x="x"), "curve") for fit in (ours, plain)), strict=True):
        assert_allclose(own, other, atol=1e-10)
    plt.close("all")


@pytest.mark.filterwarnings("ignore::formulasmooth.FitWarning")
def test_cross_validation_skips_a_level_that_only_its_own_fold_has():
    data = DATA.assign(lag=np.r_[9, DATA["lag"][1:]])
    ours, plain = (
        fs.cross_validate(fs.lm(f"y ~ {term}", data), folds=3) for term in ("i(lag, -1)", "factor(lag)")
    )
    assert_allclose(ours, plain)


def test_the_figure_has_each_estimate_and_its_limits_at_its_year(ax):
    fit = fs.lm(EVENTS, DATA)
    fit.plot("coefficients", ax=ax, cluster="id", level=0.9)
    years = [2008, 2009, 2011, 2012]
    assert_allclose(drawn(ax, "curve"), [np.c_[years, fit.coef[:4]]])
    assert_allclose(drawn(ax, "reference"), [[[2010, 0]]])
    assert_allclose(
        np.array(ax.collections[0].get_segments())[:, :, 1], fit.confint(level=0.9, cluster="id")[:4]
    )
    assert not np.any(ax.get_xticks() % 1)
    assert "events=False" in ax.texts[0].get_text()


@pytest.mark.parametrize("option", [{"events": False}, {"intercept": True}])
def test_every_coefficient_can_still_be_listed(option, ax):
    fit = fs.lm(EVENTS, DATA)
    fit.plot("coefficients", ax=ax, **option)
    assert [tick.get_text() for tick in ax.get_yticklabels()] == list(fit.coef.index)


@pytest.mark.parametrize("never", [-1000, -np.inf])
def test_the_code_of_the_never_treated_is_off_the_axis(never, ax):
    data = DATA.assign(lag=np.where(DATA["flag"], DATA["lag"], never))
    fs.lm("y ~ i(lag, ref=c(-1, never)) | id + year", data, env={"never": never}).plot("coefficients", ax=ax)
    assert_allclose(drawn(ax, "reference"), [[[-1, 0]]])
    assert -4 < ax.get_xlim()[0] < -3


def test_dates_are_drawn_as_dates(ax):
    fs.lm("y ~ i(day, flag, ref='2010-07-01')", DATA).plot("coefficients", ax=ax)
    assert str(num2date(drawn(ax, "reference")[0][0, 0]).date()) == "2010-07-01"


def test_terms_of_the_same_time_stand_side_by_side(ax):
    fit = fs.lm("y ~ i(year, treated, ref=2010) + i(g, id) + i(year, x, ref=2008)", DATA)
    fit.plot("coefficients", ax=ax)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["treated", "x"]
    assert_allclose(drawn(ax, "reference"), [[[2009.875, 0]], [[2008.125, 0]]])
    assert_allclose(drawn(ax, "curve")[1][:, 1], fit.coef[-4:])
