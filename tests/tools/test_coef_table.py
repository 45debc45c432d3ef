"""The side-by-side table, in each format."""

import sys

import pytest

import formulasmooth as fs


@pytest.fixture
def awkward(d):
    return fs.coef_table(fs.lm("y ~ g", d.replace({"g": {"b": "b<i>_1|$&", "c": "c\\%\n*"}})), names=["<m>#"])


def test_cells_are_each_fits_estimates_and_errors(d):
    fits = fs.lm("y ~ x", d), fs.lm("y ~ u + x + s", d), fs.glm("hit ~ x", d)
    kinds = [None, "HC3", "HC0"]
    table = fs.coef_table(*fits, cov=kinds, digits=4, stars=False)
    cells = table.to_frame()
    row = cells.index.tolist().index("x")
    for column, (fit, cov) in enumerate(zip(fits, kinds, strict=True)):
        estimate, error = fit.tidy(cov=cov).loc["x", ["estimate", "std_error"]]
        assert cells.iloc[row : row + 2, column].tolist() == [f"{estimate:.4f}", f"({error:.4f})"]
    assert cells.loc["s"].tolist() == ["", "NA", ""]
    assert cells.loc["R-squared"].tolist() == [f"{fit.r_squared:.4f}" for fit in fits[:2]] + [""]
    assert "(2) heteroskedasticity-consistent (HC3)" in repr(table)


def test_a_small_coefficient_is_not_shown_as_zero(d):
    cells = fs.coef_table(fs.lm("y ~ I(1e6 * x)", d)).to_frame()
    assert cells.iloc[3, 0] == f"{fs.lm('y ~ x', d).coef['x'] / 1e6:.1e}***"


def test_labels_are_escaped_in_each_format(awkward):
    assert "gb<i>_1|$&" in awkward.to_text() and "gc\\% *" in awkward.to_text()
    assert "gb&lt;i&gt;_1|$&amp;" in awkward._repr_html_() and "<m>" not in awkward.to_html()
    assert r"gb&lt;i&gt;\_1\|\$&amp;" in awkward.to_markdown() and r"gc\\% \*" in awkward.to_markdown()
    assert r"gb\textless{}i\textgreater{}\_1\textbar{}\$\&" in awkward.to_latex()
    assert r"gc\textbackslash{}\% {*}" in awkward.to_latex() and r"\#" in awkward.to_latex()


def test_only_markdown_and_latex_need_the_extra(awkward, monkeypatch):
    monkeypatch.setitem(sys.modules, "jinja2", None)
    monkeypatch.setitem(sys.modules, "tabulate", None)
    assert "Observations" in awkward.to_text() and "Observations" in awkward.to_html()
    for write in (awkward.to_markdown, awkward.to_latex):
        with pytest.raises(fs.Error, match="tables"):
            write()


def test_bad_arguments_are_named(d):
    fit = fs.lm("y ~ x", d)
    with pytest.raises(fs.Error, match="each of the 2 fits"):
        fs.coef_table(fit, fit, names=["one"])
    with pytest.raises(fs.Error, match=r"coef_table\(\*fits\)"):
        fs.coef_table([fit, fit])
