"""Tables print whole, and summaries and tables export for a report."""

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


def test_a_table_with_a_row_per_observation_prints_its_start():
    rows = pd.DataFrame({"x": np.arange(2000.0), "y": np.arange(2000.0) % 7})
    assert "first 20 of 2,000 rows" in str(fs.lm("y ~ x", rows).influence())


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
