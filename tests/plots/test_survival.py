"""Survival curves, their numbers at risk, and the plots of a survival model."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import dates
from numpy.testing import assert_allclose

import formulasmooth as fs

LUNG = fs.datasets.load("lung").dropna()
BY_SEX = "Surv(time, status) ~ sex"


def at_risk(ax, read):
    return [text.get_text() for text in read.marks(ax, "at risk")][1:]


def heights(curve, times):
    return curve[1][np.searchsorted(curve[0], times, "right") - 1]


@pytest.mark.parametrize(("groups", "colour"), [(8, None), (2, "black")])
def test_no_two_curves_look_alike_and_each_has_its_numbers(groups, colour, read):
    data = LUNG.assign(g=np.arange(len(LUNG)) % groups)
    ax = fs.survfit("Surv(time, status) ~ g", data).plot(color=colour, at_risk=[365])
    assert len({(line.get_color(), line.get_linestyle()) for line in read.marks(ax, "curve")}) == groups
    assert at_risk(ax, read)[1::2] == [str(n) for n in (data["time"] >= 365).groupby(data["g"]).sum()]


def test_many_curves_have_no_legend(read):
    ax = fs.survfit("Surv(time, status) ~ age", LUNG).plot()
    assert ax.get_legend() is None and f"{LUNG['age'].nunique()} curves, by age." in read.note(ax)


def test_long_names_leave_the_curves_their_room():
    arm = LUNG["sex"].map({"female": "Standard chemotherapy with radiotherapy", "male": "Immunotherapy"})
    ax = fs.survfit(BY_SEX, LUNG.assign(sex=arm)).plot()
    ax.figure.draw_without_rendering()
    assert ax.get_position().width > 0.75


def test_the_numbers_at_risk_stay_under_the_ticks(read):
    ax = fs.survfit("Surv(time, status) ~ 1", LUNG).plot()
    ax.figure.set_figwidth(2.5)
    ax.figure.draw_without_rendering()
    assert [text.xy[0] for text in read.marks(ax, "at risk")[2:]] == ax.get_xticks().tolist()


def test_late_entry_starts_the_curves_and_counts_those_who_enter_first(read):
    data = LUNG.assign(entry=5000.0, exit=5000 + LUNG["time"])
    formula = "Surv(entry, exit, status) ~ sex"
    assert read.curves(fs.coxph(formula, data).plot())[0][0][0] == 5000
    ax = fs.survfit(formula, data).plot()
    assert read.curves(ax)[0][0][0] == 5000
    assert at_risk(ax, read)[:2] == ["female", str((LUNG["sex"] == "female").sum())]


def test_dates_have_a_date_axis(read):
    came = pd.Timestamp("2020-01-01")
    data = LUNG.assign(came=came, left=came + pd.to_timedelta(LUNG["time"], "D"))
    ax = fs.survfit("Surv(came, left, status) ~ 1", data).plot(at_risk=[pd.Timestamp("2021-01-01")])
    assert isinstance(ax.xaxis.get_major_formatter(), dates.ConciseDateFormatter)
    assert at_risk(ax, read) == ["", str((LUNG["time"] >= 366).sum())]


def test_a_long_curve_keeps_the_large_steps_of_its_tail_and_has_no_marks(read):
    time = np.arange(1.0, 20001)
    status = (time % 10 == 0) | (time > 19990)
    fit = fs.survfit("Surv(time, status) ~ 1", {"time": time, "status": status})
    ax = fit.plot()
    assert_allclose(heights(read.curves(ax)[0], time), fit.survival(time)["estimate"], atol=1e-3)
    assert not read.marks(ax, "censored") and "censoring" not in read.note(ax)


def test_a_stratum_is_shown_or_named_or_chosen(read):
    fit = fs.coxph("Surv(time, status) ~ age + strata(sex)", LUNG)
    assert read.legend(fit.plot()) == ["female", "male"]
    assert "At sex = male." in read.note(fit.plot(x="age"))
    ax = fit.plot(at={"sex": "female"})
    want = fit.survival({"age": [float(read.legend(ax)[0])], "sex": ["female"]}, times=300)
    assert heights(read.curves(ax)[0], 300) == pytest.approx(want["estimate"].item())


def test_a_gaussian_curve_covers_negative_times_and_does_not_start_at_one(read):
    fit = fs.survreg("Surv(time - 200, status) ~ 1", LUNG, "gaussian")
    ((x, y),) = read.curves(fit.plot())
    assert x[0] == LUNG["time"].min() - 200
    assert y[0] == pytest.approx(fit.survival(LUNG[:1], times=x[0])["estimate"].item())


def test_a_random_term_has_its_caterpillar_and_no_curves_of_a_mean():
    fit = fs.coxph(f"{BY_SEX} + ph.ecog + (1 | inst)", LUNG)
    assert len(fit.plot("random_effects").get_yticks()) == LUNG["inst"].nunique()
    with pytest.raises(fs.Error, match="no plot of kind 'groups'"):
        fit.plot("groups")


def test_the_times_under_schoenfeld_residuals_are_evenly_spaced():
    rng, arm = np.random.default_rng(0), np.arange(600) % 2
    time, end = rng.weibull(1 + 3 * arm), rng.uniform(0, 1.5, 600)
    data = {"time": np.minimum(time, end), "status": time < end, "arm": arm}
    ax = fs.coxph("Surv(time, status) ~ arm", data).plot("schoenfeld")
    gaps = np.diff(np.sort(ax.get_xticks()))
    assert max(gaps) < 1.2 * min(gaps)
    assert ax.get_title() == "Test of arm: p <2e-16"


@pytest.mark.parametrize(
    ("terms", "panels"),
    [
        ("s(age) + ph.karno + strata(sex)", ["s(age)", "ph.karno"]),
        ("sex * age", ["sexmale", "age", "sexmale:age"]),
    ],
)
def test_schoenfeld_panels_follow_the_formula(terms, panels):
    axes = fs.coxph(f"Surv(time, status) ~ {terms}", LUNG).plot("schoenfeld")
    assert [ax.get_ylabel() for ax in axes] == [f"Coefficient of {name}" for name in panels]


@pytest.mark.parametrize("level", [0.95, 0.8])
def test_a_kaplan_meier_curve_has_its_band(level, read):
    fit = fs.survfit("Surv(time, status) ~ 1", LUNG)
    ax, want = fit.plot(level=level), fit.survival(level=level)
    times, lower, _ = read.band(ax)
    assert_allclose(lower[np.isin(times, want["time"])], want["lower"])
    assert f"{100 * level:g}% confidence intervals." in read.note(ax)
    assert not read.marks(fit.plot(interval=None), "band")
