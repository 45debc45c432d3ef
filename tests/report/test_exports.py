"""Tables print whole, and summaries and tables export for a report."""

import copy
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulasmooth as fs

CARS = fs.datasets.load("mtcars").rename(columns={"hp": "h_p%"})
FIT = fs.lm("mpg ~ wt + `h_p%`", CARS)
TABLES = {
    "anova": lambda: fs.anova(FIT),
    "tidy": lambda: FIT.tidy(cov="HC3", level=0.9),
    "summary": FIT.summary,
    "coef_table": lambda: fs.coef_table(FIT),
    "compare": lambda: fs.compare(FIT, fs.loess("mpg ~ wt", CARS)),
    "slopes": lambda: fs.slopes(FIT),
    "subsets": lambda: fs.subsets(FIT),
    "bootstrap": lambda: fs.bootstrap(FIT, draws=5).tidy(),
    "scaling": lambda: fs.classify("factor(cyl) ~ wt + `h_p%`", CARS).scaling,
}


@pytest.mark.parametrize("make", TABLES.values(), ids=TABLES)
def test_exports_escape_names_and_keep_small_p_values(make):
    table = make()
    latex, markdown = table.to_latex(), table.to_markdown()
    assert r"h\_p\%" in latex and not re.search(r"(?<!\\)[_%]", latex) and r"h\_p%" in markdown
    assert "0.000000" not in latex + markdown + table.to_html()
    assert not re.search(r"p\\_value|sum\\_sq|std\\_error", latex + markdown)
    for tabular in re.findall(r"begin\{tabular\}\{(\w+)\}(.*?)end\{tabular", latex, re.DOTALL):
        assert {row.count(" & ") + 1 for row in tabular[1].splitlines() if " & " in row} == {len(tabular[0])}


def test_a_wide_table_prints_every_column_that_has_a_value():
    table = fs.compare(FIT, fs.loess("mpg ~ wt", CARS))
    table["empty"] = np.nan
    with pd.option_context("display.max_columns", 3):
        text = str(table)
    assert set(table.columns) - set(text.split()) == {"empty"} and "..." not in text


WHOLE = {
    "subsets": lambda: fs.subsets(fs.lm("mpg ~ .", CARS)),
    "bootstrap": TABLES["bootstrap"],
    "group_means": lambda: fs.classify("factor(cyl) ~ wt + disp + qsec + drat", CARS).group_means,
    "scaling": lambda: fs.classify("factor(pmin(carb, 4)) ~ wt + disp + qsec", CARS).scaling,
    "lasso tuning": lambda: fs.lasso("mpg ~ wt + disp", CARS, folds=3).tuning,
    "random_effects": lambda: fs.lmer("mpg ~ wt + (wt | carb)", CARS).random_effects(se=True)["carb"],
    "sweep": lambda: fs.bias_variance(fs.knn("mpg ~ wt", CARS), FIT.predict, 2, k=[3, 5]),
}


@pytest.mark.parametrize("make", WHOLE.values(), ids=WHOLE)
def test_a_table_of_results_hides_no_column_on_a_narrow_screen(make):
    table = make()
    with pd.option_context("display.max_columns", 2, "display.max_rows", 2):
        text = str(table)
    assert "..." not in text and all(name in text for name in table.dropna(axis=1, how="all"))


def test_rows_that_are_labelled_by_a_number_say_what_it_is():
    assert str(fs.subsets(FIT)).splitlines()[2].split()[:4] == ["size", "=", "1", "wt"]


def test_a_copy_of_the_best_subsets_still_gives_its_models():
    assert copy.deepcopy(fs.subsets(FIT)).model("BIC").coef.to_numpy() == pytest.approx(FIT.coef.to_numpy())


def test_a_table_with_a_row_per_observation_prints_its_start_and_exports_whole():
    rows = pd.DataFrame({"x": np.arange(2000.0), "y": np.arange(2000.0) % 7})
    table = fs.lm("y ~ x", rows).influence()
    assert "first 20 of 2,000 rows" in str(table) and "\n| 1999 |" in table.to_markdown()


def test_latex_written_by_pandas_is_escaped_and_keeps_small_p_values(tmp_path):
    fs.anova(FIT).to_latex(tmp_path / "anova.tex")
    latex = (tmp_path / "anova.tex").read_text()
    assert not re.search(r"(?<!\\)[_%]|0\.000000|NaN", latex) and "e-12" in latex


def test_latex_spells_out_the_symbols_that_pdflatex_lacks():
    name = "\N{GREEK SMALL LETTER BETA} \N{GREATER-THAN OR EQUAL TO} \N{MINUS SIGN}1"
    assert r"$\beta$ $\ge$ $-$1 &" in fs.coef_table(FIT, rename={"wt": name}).to_latex()


@pytest.mark.parametrize(
    "method",
    [
        lambda: FIT.summary().to_text,
        lambda: FIT.summary().to_html,
        lambda: FIT.summary().to_markdown,
        lambda: FIT.summary().to_latex,
        lambda: fs.coef_table(FIT).to_text,
        lambda: fs.coef_table(FIT).to_frame,
        lambda: fs.coef_table(FIT).to_latex,
        lambda: fs.subsets(FIT).model,
        lambda: fs.subsets(FIT).plot,
        lambda: fs.bootstrap(FIT, draws=2).tidy,
        lambda: fs.datasets.load,
        lambda: fs.datasets.mixture,
    ],
)
def test_a_call_beyond_the_fits_explains_an_unknown_keyword(method):
    with pytest.raises(fs.Error, match="has no argument 'file'"):
        method()(file="table")


def test_pandas_own_arguments_still_reach_pandas():
    assert fs.anova(FIT).to_html(index=False).startswith('<table border="1" class="dataframe">')


def test_tidy_can_include_the_limits_of_confint():
    assert_allclose(FIT.tidy(level=0.9, cov="HC3")[["lower", "upper"]], FIT.confint(0.9, cov="HC3"))
    fit = fs.glm("am ~ wt", CARS)
    ratios = fit.tidy(level=0.95, exponentiate=True)
    assert_allclose(ratios[["lower", "upper"]], fit.confint(exponentiate=True))
    assert_allclose(ratios["estimate"], np.exp(fit.coef))


def test_variance_components_export_as_a_table():
    fit = fs.lmer("mpg ~ wt + (1 | cyl)", CARS)
    assert f"| Residual |  | {fit.sigma**2:.3f} | {fit.sigma:.3f} |" in fit.summary().to_markdown()
