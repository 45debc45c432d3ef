"""A refusal names the cause and underlines it."""

import numpy as np
import pandas as pd
import pytest

import formulasmooth as fs
from formulasmooth._formula import model_frame

DATA = pd.DataFrame(
    {"y": [1.0, 3, 2, 5], "x": [0, 1, 2, 3], "g": list("abab"), "one": "a", "body mass": 1.0, "gap": np.nan}
)


@pytest.mark.parametrize(
    ("formula", "says", "underlined"),
    [
        ("y ~ x + X", "Did you mean x?", "X"),
        ("y ~ body.mass", "Did you mean `body mass`?", "body.mass"),
        ("y ~ body mass", "back-ticks", "body mass"),
        ("y ~ x + x^2", "I(x^2)", "x^2"),
        ("y ~ log(x + 1)**2", "I(log(x + 1)**2)", "log(x + 1)**2"),
        ("y ~ x^0.5", "I(x^0.5)", "x^0.5"),
        ("y ~ g + x/100", "I(x/100)", "x/100"),
        ("y ~ x + 2", "0 and 1", "2"),
        ("y ~ log(x", "never closed", "("),
        ("y ~ x ~ g", "only one ~", "~"),
        ("y ~ d$x", "frame$x", "$"),
        ("y ~ x + (1 | g)", "is a random term", "1 | g"),
        ("y ~ I(0 < x < 2)", "chained", "<"),
        ("y ~ log(x)", "infinite in row 0", "log(x)"),
        ("y ~ x + sqrt(g)", "column 'g', which is text", "sqrt(g)"),
        ("y ~ x + one", "one level 'a'", "one"),
        ("g ~ x", "must be numbers", "g"),
        ("cbind(y, x) ~ g", "2 columns", "cbind(y, x)"),
        ("y ~ poly(x, 4)", "distinct values, 4", "poly(x, 4)"),
        ("y ~ ns(x, dff=2)", "no argument 'dff'", "ns(x, dff=2)"),
        ("y ~ scale(`body mass`)", "do not vary", "scale(`body mass`)"),
        ("y ~ C(g, Treatment('z'))", "not among the levels", "C(g, Treatment('z'))"),
        ("y ~ I(x == c(1, 2))", "%in%", "x == c(1, 2)"),
        ("y ~ x:offset(x)", "interaction", "offset(x)"),
        ("y ~ I(1:4)", "Make it a column", "I(1:4)"),
        ("y ~ C(g, base=3)", "from 1 to 2", "C(g, base=3)"),
        ("y ~ s(x)", "fs.gam", "s(x)"),
        ("y ~ I(x - np.mean(x))", "Did you mean mean?", "np.mean(x)"),
        ("y ~ len(x)", "not a function", "len(x)"),
        ("y ~ __import__('os')", "not a function", "__import__('os')"),
        ("y ~ np.load('f')", "not a function", "np.load('f')"),
        ("y ~ x.__class__", "no column", "x.__class__"),
        ("y ~ DATA", "no column", "DATA"),
        ("y ~ poly(x, 1e9, raw=TRUE)", "20,000", "poly(x, 1e9, raw=TRUE)"),
        ("y ~ bs(x, df=1e9)", "20,000", "bs(x, df=1e9)"),
        ("y ~ cut(x, 1:1e9)", "20,000", "1:1e9"),
    ],
)
def test_the_fault_is_named_and_underlined(formula, says, underlined):
    with pytest.raises(fs.Error) as caught:
        model_frame(formula, DATA)
    *message, line, marks = str(caught.value).splitlines()
    assert says in " ".join(message)
    assert line[marks.index("^") : len(marks)] == underlined


@pytest.mark.parametrize(
    ("formula", "data", "says"),
    [
        ("y + x", DATA, "needs a ~"),
        ("~ x", DATA, "no response"),
        ("y ~ x + gap", DATA, r"no usable rows.*gap in 4"),
        ("y ~ x", DATA[:0], "no usable rows"),
        ("y ~ x", {"y;x": ["1;2"]}, "'y;x'.*separator"),
        ("y ~ x", {"Results": ["y"], "Unnamed: 1": ["x"]}, "skiprows"),
        ("y ~ x", DATA.set_index("x"), "reset_index"),
        ("y ~ " + "(" * 101 + "x" + ")" * 101, DATA, "100 levels"),
        ("y ~ I(" + "-" * 5000 + "x)", DATA, "100 levels"),
        ("`0` ~ (.)^10", pd.DataFrame(np.eye(40)), r"\(\.\)\^10 expands to more than 20,000"),
        ("y ~ id", {"y": range(30_000), "id": [f"p{i}" for i in range(30_000)]}, "(?s)30,000 levels.*id"),
        ("y ~ id", {"y": range(3000), "id": [f"p{i}" for i in range(3000)]}, "id needs 2,999 columns"),
        ("y ~ factor(y):factor(-y)", {"y": range(200)}, r"40,001 columns.*factor\(y\):factor\(-y\)"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_unusable_data_and_oversized_models_are_refused(formula, data, says):
    with pytest.raises(fs.Error, match=says):
        model_frame(formula, data)


def test_a_failure_in_a_function_from_env_is_placed_in_the_formula():
    with pytest.raises(fs.Error, match=r"f\(\) from env raised KeyError"):
        model_frame("y ~ f(x)", DATA, env={"f": lambda v: v["nothing"]})


@pytest.mark.parametrize("call", ["mean(z", "sum(z", "sd(z", "min(x, z", "max(z", "quantile(z, 0.3"])
def test_a_summary_skips_missing_values_unless_na_rm_forbids_it(call):
    gappy = DATA.assign(z=[2, np.nan, 7, 1])

    def column(option, data):
        return model_frame(f"y ~ 0 + I(x - {call}{option}))", data).rows[:].tolist()

    assert column(", na.rm=TRUE", gappy) == column("", gappy)
    assert column(", na.rm=FALSE", gappy.fillna(4)) == column("", gappy.fillna(4))
    with pytest.raises(fs.Error, match="with na.rm=FALSE this would be missing too"):
        column(", na.rm=FALSE", gappy)
    with pytest.raises(fs.Error, match="na.rm must be TRUE or FALSE"):
        column(', na.rm="yes"', gappy)


@pytest.mark.parametrize(("formula", "parts"), [("y ~ u:v", None), ("y ~ x", {"dispersion": "~ u:v"})])
def test_a_product_that_overflows_is_refused_in_any_part(formula, parts):
    with pytest.raises(fs.Error, match="The product u:v is too large for float64"):
        model_frame(formula, DATA.assign(u=DATA["x"] * 1e200, v=DATA["y"] * 1e200), parts=parts)


def test_instruments_in_a_part_are_refused():
    data = {"k": [0, 1, 0, 2, 3, 0], "x": [1, 4, 2, 8, 5, 7], "z": [3, 1, 4, 1, 5, 9]}
    with pytest.raises(fs.Error, match="The zero part cannot have instruments"):
        fs.glm("k ~ x", data, family="poisson", zero="~ 1 | x ~ z")
