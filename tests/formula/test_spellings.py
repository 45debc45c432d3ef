"""Less common ways of writing a model, each against a plainer way, and labels that only look misread."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

import formulasmooth as fs
from formulasmooth._formula import model_frame, update_formula

STEPS = np.arange(1.0, 13)
DATA = pd.DataFrame({"y": np.sin(STEPS), "x": STEPS, "z": np.cos(STEPS), "g": list("abc") * 4})


@pytest.mark.parametrize(
    ("old", "change", "new"),
    [
        ("y ~ x", ". ~ .^2", "y ~ x"),
        ("y ~ 1", ". ~ .^2", "y ~ 1"),
        ("y ~ 1", ". ~ (. + x)^2", "y ~ x"),
        ("y ~ x + g + offset(z)", ". ~ .^2", "y ~ x + g + x:g + offset(z)"),
        ("y ~ x + offset(z) - 1", ". ~ . * g", "y ~ x + g + x:g + offset(z) - 1"),
    ],
)
def test_a_dot_can_be_crossed_whatever_it_stands_for(old, change, new):
    assert update_formula(model_frame(old, DATA).design, change) == new


@pytest.mark.parametrize(("change", "says"), [(". ~ . + z^2", r"I\(z\^2\)"), (". ~ .:offset(z)", "offset")])
def test_an_update_is_refused_for_what_it_adds(change, says):
    with pytest.raises(fs.Error, match=says):
        fs.lm("y ~ x", DATA).update(change)


def test_a_high_power_lists_every_subset_in_order():
    names = list("abcdefghij")
    design = model_frame("~ .^10", pd.DataFrame(np.eye(10), columns=names), response="none").design
    subsets = [":".join(subset) for size in range(1, 11) for subset in combinations(names, size)]
    assert [term.name for term in design.terms] == subsets


def test_a_power_that_its_levels_make_too_wide_is_refused():
    with pytest.raises(fs.Error, match=r"1,594,323 columns.*8,191 terms"):
        fs.lm("y ~ .^13", {"y": STEPS} | dict.fromkeys("abcdefghijklm", DATA.g))


@pytest.mark.parametrize(
    ("term", "plainly"),
    [
        ("polym(x, z, degree=2)", "poly(x, z, degree=2)"),
        ("logb(x, 2)", "log2(x)"),
        ("I(x / IQR(x))", "I(x / 5.5)"),
        ("as.logical(x %% 3)", "I(x %% 3 != 0)"),
        ("xor(x > 3, z > 0)", "I((x > 3) != (z > 0))"),
        ("droplevels(factor(g, c('c', 'd', 'a', 'b')))", "relevel(g, 'c')"),
        ("C(factor(x %% 3), base=2)", "relevel(factor(x %% 3), '1')"),
        ("C(g, contr.treatment, base=3)", "relevel(g, 'c')"),
        ("qnorm(x / 13) + pnorm(z)", "q + p"),
    ],
)
def test_a_textbook_function_gives_the_columns_of_its_definition(term, plainly):
    data = DATA.assign(q=norm.ppf(STEPS / 13), p=norm.cdf(DATA.z))
    assert_allclose(fs.model_matrix(f"~ {term}", data), fs.model_matrix(f"~ {plainly}", data))


@pytest.mark.parametrize(
    ("term", "suffixes"),
    [("cbind(x, z)", ["x", "z"]), ("cbind(a=x, z^2)", ["a", ""]), ("cbind(x^2, z^2)", ["1", "2"])],
)
def test_cbind_names_its_columns_as_r_does(term, suffixes):
    assert list(fs.model_matrix(f"~ 0 + {term}", DATA)) == [term + suffix for suffix in suffixes]


@pytest.mark.parametrize("index", [range(12), range(11, -1, -1), list("ABCDEFGHIJKL")])
def test_a_series_from_env_is_aligned_by_its_labels(index):
    data = DATA.set_axis(index)
    env = {"sorted": lambda v: v.sort_values(), "fresh": lambda v: pd.Series(v.to_numpy())}
    assert_allclose(fs.model_matrix("~ 0 + sorted(z) + fresh(z)", data, env=env), data[["z", "z"]])


@pytest.mark.parametrize(
    "labels", [["2010-11", "2011-12"], ["Market 2020", "Market 2021"], ["Junior-10", "Decoy-12"]]
)
def test_seasons_and_words_that_start_like_months_are_groups(labels):
    assert fs.model_matrix("~ u", {"u": labels * 3}).shape == (6, 2)


@pytest.mark.parametrize(
    ("term", "values", "says"),
    [
        ("u", ["Jan-20", "Feb-20", "Mar-20"], "dates"),
        ("u", ["2010-11", "2010-12", "2011-01"], "dates"),
        ("ifelse(u == '?', 0, u)", ["1", "2", "?"], "numbers"),
    ],
)
def test_more_misread_text_is_refused(term, values, says):
    with pytest.raises(fs.Error, match=f"Column 'u' is text.*are {says}"):
        fs.model_matrix(f"~ {term}", {"u": values})


@pytest.mark.parametrize("labels", [("0", "1"), ("2024-01-01", "2024-07-01"), ("1.0", "2.5")])
@pytest.mark.parametrize("gap", [False, True])
def test_classes_may_be_written_as_numbers_or_dates(labels, gap):
    codes = (DATA.y > 0).astype(int)
    data = DATA.assign(code=codes, label=np.take(labels, codes), x=DATA.x.mask(gap & (DATA.x == 2)))
    assert_allclose(fs.glm("label ~ x", data).coef, fs.glm("code ~ x", data).coef)
    assert list(fs.classify("label ~ x", data, method="lda").classes) == list(labels)


@pytest.mark.parametrize("model", [fs.glm, fs.classify])
@pytest.mark.parametrize(
    ("values", "says"),
    [
        (["0", "1", "?"] * 4, r"holds '\?'"),
        ([f"{i},5" for i in range(12)], "decimal="),
        (["yes"] * 12, "only one class"),
        (pd.Categorical(["yes"] * 12, ["no", "yes"]), "only one class"),
    ],
)
def test_a_class_response_is_refused_if_it_is_misread_or_constant(model, values, says):
    with pytest.raises(fs.Error, match=says):
        model("u ~ x", DATA.assign(u=values))
