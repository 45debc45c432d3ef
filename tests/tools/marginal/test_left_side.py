"""``type="response"`` undoes the left side of the formula, or refuses."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import formulasmooth as fs

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"y": RNG.uniform(0.2, 0.8, 40), "n": RNG.uniform(1, 2, 40), "g": list("ab") * 20})
THREE = ["estimate", "lower", "upper"]
LEFT_SIDES = [
    "y", "log(y)", "np.log2(y)", "log10(y + 1)", "log(y, 3)", "log(base=3, y)", "log1p(y)", "sqrt(y)",
    "I(1 / y)", "I(-1 / sqrt(y))", "I(y^(1/3))", "I(y^-2)", "I((y^0.3 - 1) / 0.3)", "I(100 * log(2 - y) + 3)",
    "I((y - 1)^2)", "I(2 / (y - 1))", "I((y - 0.3)^3)", "I(2 * 3 / y / 4)", "np.power(y, 1.5)", "I(2^y)",
    "scale(log(y))", "log(y / mean(y))", "qlogis(y)", "qnorm(y)", "asin(sqrt(y))", "asinh(y)", "atanh(y)",
    "np.cbrt(y)", "np.reciprocal(y)", "log(log(y + 2))", "I(y^2)", "exp(y)",
]  # fmt: skip


@pytest.mark.parametrize("left", LEFT_SIDES)
def test_the_left_side_of_the_result_is_the_mean_as_written(left):
    fit = fs.lm(f"{left} ~ g", DATA)
    written, undone = fs.means(fit, "g"), fs.means(fit, "g", type="response")
    forward = fs.lm(f"n ~ 0 + {left}", DATA).model_matrix  # the same expression, with what it learns

    def at(y):
        return forward({"y": np.ravel(y)}).to_numpy().reshape(np.shape(y))

    assert_allclose(written["estimate"], fit.fitted.iloc[:2])
    assert_allclose(np.sort(at(undone[THREE])), np.sort(written[THREE]), rtol=1e-9)
    assert (undone["lower"] < undone["estimate"]).all()
    assert (undone["estimate"] < undone["upper"]).all()
    slope = (at(undone["estimate"] + 1e-6) - at(undone["estimate"] - 1e-6)) / 2e-6
    assert_allclose(undone["std_error"] * np.abs(slope), written["std_error"], rtol=1e-6)


def test_a_limit_beyond_the_range_of_the_left_side_stops_at_its_end():
    data = {"y": [0.01, 4, 9, 0.02, 100, 120], "g": list("aabbcc")}
    assert fs.means(fs.lm("sqrt(y) ~ g", data), "g", type="response")["lower"].tolist()[:2] == [0, 0]
    assert np.isposinf(fs.means(fs.lm("I(1 / y) ~ g", data), "g", type="response")["upper"]).all()


def test_a_mean_beyond_that_range_is_missing_with_a_warning():
    fit = fs.lm("sqrt(n) ~ m", DATA.assign(m=DATA["n"]))
    with pytest.warns(fs.FitWarning, match="no value of n gives"):
        table = fs.means(fit, "m", at={"m": [-50, 1]}, type="response")
    assert table[THREE].isna().sum(axis=1).tolist() == [3, 0]


def test_a_rate_is_one_response_and_dropped_rows_do_not_count():
    table = fs.means(fs.lm("log(y / n) ~ g", DATA), "g", type="response")
    assert_allclose(table["estimate"], np.exp(np.log(DATA["y"] / DATA["n"]).groupby(DATA["g"]).mean()))
    assert "Scale: y / n, transformed back from log(y / n)" in str(table)
    longer = pd.concat([DATA, pd.DataFrame({"y": [-1.0]})], ignore_index=True)
    assert_allclose(*(fs.means(fs.lm("I(y^2) ~ g", d), "g", type="response") for d in (DATA, longer)))


@pytest.mark.parametrize("left", ["I(y > 0.5)", "factor(y > 0.5)", "cbind(round(9 * y), round(3 * n))"])
def test_a_binomial_response_has_only_its_link_to_undo(left):
    fit = fs.glm(f"{left} ~ g", DATA, "binomial")
    assert_allclose(fs.means(fit, "g", type="response"), fs.means(fit, "g"))


def test_a_condition_is_a_response_in_least_squares_too():
    fit = fs.lm("I(y > 0.5) ~ g", DATA)
    assert_allclose(
        fs.means(fit, "g", type="response")["estimate"], (DATA["y"] > 0.5).groupby(DATA["g"]).mean()
    )


@pytest.mark.parametrize(
    "left",
    [
        "abs(y - 0.5)",
        "I((y - 0.5)^2)",
        "I(1 / (y - 0.5))",
        "log(y / (1 - y))",
        "I(log(y) - log(n))",
        "exp(y)",
    ],
)
def test_a_left_side_that_cannot_be_undone_is_refused(left):
    fit = fs.lm(f"{left} ~ g", DATA, env={"exp": np.cos})
    for call in fs.means, lambda fit, x, type: fit.plot("means", x=x, type=type):
        with pytest.raises(fs.Error, match="cannot undo.*Leave type out"):
            call(fit, "g", type="response")


def test_the_plot_obeys_type_and_the_other_tools_refuse_it():
    fit = fs.lm("log(y) ~ g", DATA)
    for type, label in ("response", "y"), (None, "log(y)"), ("link", "log(y)"):
        ax = fit.plot("means", ax=Figure().add_subplot(), type=type)
        (line,) = (line for line in ax.lines if line.get_gid() == "curve")
        assert_allclose(line.get_ydata(), fs.means(fit, "g", type=type)["estimate"])
        assert ax.get_ylabel() == label
    with pytest.raises(fs.Error, match="leave out type='response'. Use exponentiate="):
        fs.contrasts(fit, "g", type="response")
    with pytest.raises(fs.Error, match="leave out type="):
        fs.slopes(fit, type="response")
