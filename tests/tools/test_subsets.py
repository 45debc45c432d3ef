"""Best subsets, against leaps and against fitting every model."""

import pickle
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from support import reference

import formulasmooth as fs
from formulasmooth._tools.subsets import search

CARS = fs.datasets.load("mtcars")


def correlated(n, count, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, count)) @ rng.normal(size=(count, count))
    return pd.DataFrame(x).add_prefix("x").assign(y=x @ rng.normal(size=count) + 3 * rng.normal(size=n))


@pytest.mark.parametrize("case", reference("course")["subsets"], ids=lambda case: case["method"])
def test_agrees_with_leaps(case):
    table = fs.subsets(fs.lm(case["formula"], CARS, weights=case["weights"]), method=case["method"])
    for name in ("rss", "adj_r_squared", "cp", "bic"):
        assert_allclose(table.loc[1:, name], case[name], rtol=1e-7, err_msg=name)


@pytest.mark.parametrize(
    "formula",
    [
        "mpg ~ factor(cyl) * wt + poly(hp, 2) + qsec",
        "mpg ~ factor(cyl) * factor(gear) + wt + drat",  # an empty cell
        "mpg ~ wt + hp + I(wt + hp / 50) + qsec",
        "mpg ~ 0 + factor(cyl) + factor(am) + wt + hp",
        "mpg ~ factor(am):wt + factor(vs):wt + hp + offset(qsec)",
    ],
)
def test_each_size_has_the_least_rss_of_the_models_that_keep_their_margins(formula):
    table = fs.subsets(fit := fs.lm(formula, CARS))
    terms = [set(term.split(":")) for term in table["terms"].iloc[-1].replace("wt + hp /", "@").split(" + ")]
    for size in range(1, len(terms) + 1):
        closed = [m for m in combinations(terms, size) if all(b in m for a in m for b in terms if b < a)]
        rights = [" + ".join(":".join(term) for term in model).replace("@", "wt + hp /") for model in closed]
        rest = " + 0" * ("0 +" in formula) + " + offset(qsec)" * ("offset" in formula)
        assert table.loc[size, "rss"] == pytest.approx(min(fit.update(f". ~ {r}{rest}").rss for r in rights))
        assert table.model(size).rss == pytest.approx(table.loc[size, "rss"])
    for method in ("forward", "backward"):
        greedy = fs.subsets(fit, method=method)
        assert_allclose([greedy.model(size).rss for size in greedy.index], greedy["rss"])


@pytest.mark.parametrize("seed", range(3))
def test_the_bounds_lose_no_model(seed, monkeypatch):
    fit = fs.lm("y ~ . + x0:x1 - x7 - x8 + poly(x7, 3) + cut(x8, 3)", correlated(40, 9, seed))
    monkeypatch.setattr(search, "BATCH_NUMBERS", 500)
    monkeypatch.setattr(search, "PROBED_NODES", 1)
    found, few = fs.subsets(fit), fs.subsets(fit, max_size=4)
    monkeypatch.setattr(search, "MOST_BOUNDED", 0)
    assert found["terms"].tolist() == fs.subsets(fit)["terms"].tolist()
    assert few["terms"].tolist() == found["terms"].tolist()[:5]
    assert (found["rss"] < 0.999 * fs.subsets(fit, method="forward")["rss"]).any()


@pytest.mark.parametrize("seed", range(4))
def test_a_model_that_is_barely_better_than_the_best_so_far_is_found(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(30, 7)) @ rng.normal(size=(7, 7))
    y = x @ rng.normal(size=7) + rng.normal(size=30)
    rss = [
        np.linalg.lstsq(x[:, m], y, None)[1][0] for size in range(1, 8) for m in combinations(range(7), size)
    ]
    want = np.minimum.reduceat(rss, np.cumsum([0, 7, 21, 35, 35, 21, 7]))
    q, r = np.linalg.qr(x)
    tree = search.SubsetTree(np.linalg.inv(r), y @ q, want[-1], [1] * 7, np.zeros((7, 7), dtype=bool), 7)
    tree.rss[:7] = np.r_[0, want[:6] * 1.0001]
    list(tree.search())
    assert_allclose(tree.rss[1:], want)


def test_thirty_terms_with_equal_effects_are_searched():
    x = np.linalg.qr(np.column_stack([np.ones(60), np.random.default_rng(0).normal(size=(60, 31))]))[0][:, 1:]
    effects = 1 + np.arange(31) / 1000
    table = fs.subsets(fs.lm("y ~ .", pd.DataFrame(x[:, :30]).add_prefix("x").assign(y=x @ effects)))
    assert_allclose(table["rss"][::-1], effects[30] ** 2 + np.r_[0, np.cumsum(effects[:30] ** 2)])


def test_a_model_keeps_the_rows_of_the_search():
    fit = fs.lm("Temp ~ Ozone + Solar.R + Month", fs.datasets.load("airquality"))
    assert pickle.loads(pickle.dumps(fs.subsets(fit))).model(0).nobs == fit.nobs == 111


@pytest.mark.parametrize("size", [2, "bic"])
def test_cross_validation_searches_again_in_each_fold(size):
    data = correlated(24, 5).assign(part=np.arange(24) % 3)
    fit = fs.lm("y ~ . - part", data)
    want, picked = [], set()
    for part in range(3):
        model = fs.subsets(fit.update(data=data[data.part != part])).model(size)
        want.append(((data.y - model.predict(data))[data.part == part] ** 2).mean())
        picked.add(model.formula)
    assert len(picked) > 1
    got = fs.cross_validate(fs.subsets(fit).model(size), 3, groups="part")
    assert_allclose(sorted(got), sorted(want))


def test_forward_selection_works_with_more_terms_than_rows():
    data = correlated(12, 30).assign(y=lambda d: 5 * d.x7 + np.sin(np.arange(12)))
    with pytest.warns(fs.FitWarning, match="passes through"):
        fit = fs.lm("y ~ .", data)
    table = fs.subsets(fit, method="forward")
    assert (table.loc[1, "terms"], table.index[-1]) == ("x7", 10)
    with pytest.raises(fs.Error, match="cp needs residual degrees"):
        table.model("cp")
    with pytest.raises(fs.Error, match="backward search needs more rows"):
        fs.subsets(fit, method="backward")


def test_a_search_that_would_not_finish_is_refused():
    data = correlated(100, 50).assign(y=np.random.default_rng(5).normal(size=100))
    with pytest.raises(fs.Error, match=r"50 terms.*would not finish.*max_size="):
        fs.subsets(fit := fs.lm("y ~ .", data))
    assert len(fs.subsets(fit, max_size=1)) == 2


def test_the_plot_marks_the_model_that_each_criterion_picks():
    table = fs.subsets(fs.lm("mpg ~ .", CARS))
    axes = table.plot()
    assert_allclose(axes[0].lines[0].get_ydata(), table.loc[1:, "rss"])
    marked = [ax.lines[1].get_xdata()[0] for ax in axes[1:]]
    assert marked == [table.model(name).edf - 1 for name in ("adj_r_squared", "cp", "bic")] == [5, 3, 3]
    pyplot.close("all")


@pytest.mark.parametrize(
    ("ask", "says"),
    [
        (lambda fit: fs.subsets(fit, method="both"), "method='both'"),
        (lambda fit: fs.subsets(fit, max_size=1.5), "max_size must be"),
        (lambda fit: fs.subsets(fit).model(3), "from 0 to 2"),
        (lambda fit: fs.subsets(fit).model("aic"), "size='aic'.*'bic'"),
        (lambda fit: fs.subsets(fs.lm("mpg ~ wt | cyl", CARS)), "absorbed factors.*fs.step"),
        (lambda fit: fs.subsets(fs.glm("am ~ wt", CARS, family="binomial")), "fs.lm.*fs.step"),
    ],
)
def test_a_refusal_says_why(ask, says):
    with pytest.raises(fs.Error, match=says):
        ask(fs.lm("mpg ~ wt + hp", CARS))


def test_the_plot_counts_terms_in_whole_numbers():
    axes = fs.subsets(fs.lm("mpg ~ wt + hp + qsec", fs.datasets.load("mtcars"))).plot()
    assert all(tick == round(tick) for tick in axes[0].get_xticks())
