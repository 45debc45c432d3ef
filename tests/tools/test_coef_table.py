"""The side-by-side table, in each format."""

import numpy as np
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


def test_rows_can_be_kept_dropped_and_renamed(d):
    fit = fs.lm("y ~ x + g + u", d)

    def labels(**choice):
        return [label for label in fs.coef_table(fit, **choice).to_frame().index[1:-4] if label]

    assert labels(keep=["u", "g"]) == ["u", *fit.coef.index[2:-1]]
    assert labels(drop=["g", "(Intercept)"], rename={"x": "Dose"}) == ["Dose", "u"]
    assert fs.coef_table(fit, rename={"y": "Yield"}).to_frame().iloc[0, 0] == "Yield"
    for choice in ({"keep": "z"}, {"drop": ["x", "z"]}, {"rename": {"z": "Z"}}):
        with pytest.raises(fs.Error, match="names 'z'"):
            fs.coef_table(fit, **choice)


def test_odds_ratios_and_their_limits_are_those_of_confint(d):
    fit = fs.glm("hit ~ x", d)
    cells = fs.coef_table(fit, keep="x", exponentiate=True, level=0.9, stars=False).to_frame().iloc[1:3, 0]
    lower, upper = fit.confint(0.9, method="wald", exponentiate=True).loc["x"]
    assert cells.tolist() == [f"{np.exp(fit.coef['x']):.3f}", f"[{lower:.3f}, {upper:.3f}]"]


def test_each_fit_may_have_its_own_clusters(d):
    fit = fs.lm("y ~ x", d)
    cells = fs.coef_table(fit, fit, cluster=["g", None], keep="x", digits=5).to_frame().iloc[2]
    assert cells.tolist() == [f"({fit.tidy(cluster=each).loc['x', 'std_error']:.5f})" for each in ("g", None)]


def test_a_smooth_has_one_row_with_its_edf(d):
    fit = fs.gam("y ~ s(x) + u", d)
    cells = fs.coef_table(fit, stars=False).to_frame().iloc[:, 0]
    assert cells["s(x)"] == f"edf {fit.term_edf['s(x)']:.3f}" and "s(x).1" not in cells


def test_a_caption_and_a_label_make_a_floating_table(d):
    table = fs.coef_table(fs.lm("y ~ x", d), caption="50% of it", label="tab:one")
    assert r"\caption{50\% of it}\label{tab:one}" in table.to_latex() and "50% of it" in table.to_html()
    with pytest.raises(fs.Error, match="only letters"):
        table.to_latex(label="}\\input{x")


def test_bad_arguments_are_named(d):
    fit = fs.lm("y ~ x", d)
    with pytest.raises(fs.Error, match="each of the 2 fits"):
        fs.coef_table(fit, fit, names=["one"])
    with pytest.raises(fs.Error, match=r"coef_table\(\*fits\)"):
        fs.coef_table([fit, fit])


def test_a_lasso_stands_beside_other_fits_without_errors_or_stars():
    cars = fs.datasets.load("mtcars")
    whole, lasso = fs.lm("mpg ~ wt + gear", cars), fs.lasso("mpg ~ wt + gear", cars, penalty=2)
    table = fs.coef_table(whole, lasso, cov=["HC3", None])
    assert table.to_frame()["(2)"].tolist()[3:7] == [f"{lasso.coef['wt']:.3f}", "", "0.000", ""]
    assert "(2) none" in str(table) and "Standard errors" not in str(fs.coef_table(lasso))
    with pytest.raises(fs.Error, match="has no standard errors"):
        fs.coef_table(lasso, cov="HC3")


def test_a_quantile_fits_errors_are_not_called_classical():
    table = fs.coef_table(fs.rq("mpg ~ wt", fs.datasets.load("mtcars")))
    assert "Standard errors in parentheses: Hendricks-Koenker." in str(table)
