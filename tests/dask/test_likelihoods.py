"""A glm on partitions equals the fit in memory, although it starts from only a sample of the rows."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal

import formulasmooth as fs

CLOSE = {"rtol": 1e-6, "atol": 1e-8}
CASES = {
    "factor": ("answer ~ x + g + I(2 * x)", {"family": "binomial"}),
    "cbind": ("cbind(won, lost) ~ x + offset(z / 5)", {"family": "binomial", "link": "probit"}),
    "proportion": ("share ~ x", {"family": "binomial", "weights": "trials"}),
    "overdispersed": ("count ~ x + g", {"family": "poisson", "weights": "w"}),
    "quasi": ("count ~ 0 + x", {"family": "quasipoisson"}),
    "theta": ("count ~ x", {"family": "negative_binomial"}),
    "gamma": ("amount ~ x + I(x + z / 1e4)", {"family": "gamma", "weights": "w"}),
    "inverse": ("amount ~ x", {"family": "inverse_gaussian", "link": "log"}),
    "tweedie": ("count ~ x", {"family": "tweedie", "power": 1.3}),
    "gaussian": ("amount ~ x", {"family": "gaussian", "link": "log", "weights": "w"}),
    "zeros": ("count ~ x + g", {"family": "poisson", "zero": "~ z + offset(x)", "weights": "w"}),
    "hurdle": ("count ~ x", {"family": "negative_binomial", "hurdle": "~ g"}),
    "dispersion": ("amount ~ x", {"family": "gamma", "link": "log", "dispersion": "~ poly(z, 2)"}),
    "beta": ("I(amount / (1 + amount)) ~ x + g", {"family": "beta"}),
    "student_t": ("I(amount / 10) ~ x", {"family": "student_t"}),
    "power": ("I(amount * count) ~ x", {"family": "tweedie"}),
}


def printed(fit):
    return [line for line in str(fit.summary()).splitlines() if "Fisher Scoring" not in line]


@pytest.mark.parametrize("case", CASES)
def test_every_family_gives_the_fit_in_memory(case, outcomes, parts):
    formula, options = CASES[case]
    ours, expected = (fs.glm(formula, data, **options) for data in (parts, outcomes))
    assert_frame_equal(ours.tidy(), expected.tidy(), **CLOSE)
    assert_frame_equal(ours.glance(), expected.glance(), **CLOSE)
    assert printed(ours) == printed(expected)
    assert isinstance(ours.hatvalues, dd.Series)
    assert_frame_equal(ours.augment().compute(), expected.augment(), check_dtype=False, **CLOSE)


def test_inference_is_the_same(outcomes, parts):
    ours, expected = (fs.glm("answer ~ x + z", data) for data in (parts, outcomes))
    for result in (
        lambda fit: fit.vcov(cov="HC3"),
        lambda fit: fit.vcov(cluster="g"),
        lambda fit: fit.update("answer ~ 0 + x").confint(),
        lambda fit: pickle.loads(pickle.dumps(fit)).predict(outcomes, interval="confidence"),
        lambda fit: fs.anova(fit.update("answer ~ x"), fit),
        fs.drop1,
    ):
        assert_frame_equal(pd.DataFrame(result(ours)), pd.DataFrame(result(expected)), **CLOSE)
    assert_series_equal(ours.predict(parts).compute(), expected.predict(outcomes), **CLOSE)


def test_the_passes_are_few_and_a_summary_takes_one(parts, passes):
    logistic = fs.glm("answer ~ x + g", parts)
    assert len(passes) <= 9
    for fit in (logistic, fs.lm("amount ~ x", parts), fs.lm("count ~ g", parts)):
        passes.clear()
        fit.summary()
        assert len(passes) == 1


@pytest.mark.parametrize("limit", ["STANDARD_ERRORS", "LIKELY_SIZE"])
@pytest.mark.usefixtures("in_this_thread")
def test_quartiles_stay_exact_if_a_bracket_misses_or_overflows(limit, outcomes, parts, passes, monkeypatch):
    monkeypatch.setattr(f"formulasmooth._dask.sample.{limit}", 0)
    monkeypatch.setattr("formulasmooth._dask.sample.SKETCH_SIZE", 32)
    ours, expected = (fs.lm("amount ~ x", data)._state.statistics for data in (parts, outcomes))
    passes.clear()
    for name in ("hat", "residuals"):
        assert_allclose(ours.quartiles[name], expected.quartiles[name], rtol=1e-10)
    assert len(passes) > 1


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("I(x > 0.5) ~ x", "Separation"),
        ("I((count > 1) & (g != 'b')) ~ x + g", "Separation"),
        ("I(x > 5) ~ z", "only one class"),
        ("count ~ x", "outside the family's range"),
        ("answer ~ x | g", "only in memory"),
    ],
)
def test_what_cannot_be_fitted_is_refused(formula, message, parts):
    with pytest.raises(fs.Error, match=message):
        fs.glm(formula, parts)


def test_one_odd_response_in_a_late_partition_gives_the_warning(outcomes, split):
    odd = outcomes.assign(count=outcomes["count"] + 0.5 * (np.arange(len(outcomes)) == 555))
    with pytest.warns(fs.FitWarning, match="not whole"):
        fs.glm("count ~ x", split(odd), "poisson")


def test_a_summary_says_why_the_leave_one_out_error_is_undefined(split):
    frame = pd.DataFrame({"x": [0, 1, 2, 3, 4, 5, 12], "y": [1, 1.2, 1.6, 2.1, 3.3, 6, 5]})
    with pytest.warns(fs.FitWarning, match="leave-one-out mean"):
        ours, expected = (printed(fs.glm("y ~ x", data, "gamma")) for data in (split(frame, (3,)), frame))
    assert ours == expected
    assert "outside the family's range" in " ".join(ours)
