"""What an R user types first."""

import pickle
from typing import get_args

import pytest

import formulasmooth as fs
from formulasmooth._base.public import FamilyName, KernelName
from formulasmooth._families.names import FAMILIES
from formulasmooth._numerics.kernels import KERNELS

CARS = fs.datasets.load("mtcars")
FIT = fs.lm("mpg ~ wt", CARS)


@pytest.mark.parametrize(
    ("fit", "shown"),
    [
        (FIT, ['lm("mpg ~ wt")', "(Intercept)", "37.285", "-5.344"]),
        (fs.lm("mpg ~ wt + I(2 * wt)", CARS), ["-5.344", "NA"]),
        (fs.glm("am ~ wt", CARS), ["12.040", "binomial, with the logit link"]),
        (fs.gam("mpg ~ s(wt) + am", CARS), ["(Intercept)", "s(wt):", "Effective df"]),
        (fs.loess("mpg ~ wt", CARS), ["local quadratic", "0.75"]),
        (fs.classify("am ~ wt", CARS), ["linear discriminant", "0, 1"]),
        (fs.density("~ wt", CARS, bandwidth=0.3), ["Bandwidth of wt: 0.3"]),
    ],
    ids=range(7),
)
def test_a_printed_fit_shows_its_call_and_its_coefficients_or_settings(fit, shown):
    assert all(text in str(fit) for text in shown)
    assert shown[-1].split(":")[0] in fit._repr_html_()


@pytest.mark.parametrize(
    ("call", "remedy"),
    [
        (lambda: FIT.predict(newdata=CARS), "predict has no argument 'newdata'. Use new="),
        (lambda: FIT.predict(**{"se.fit": True}), 'interval="confidence"'),
        (lambda: FIT.update(subset=CARS.am == 1), r"data\["),
        (lambda: FIT.plot("fit", se=True), 'interval="confidence"'),
        (lambda: fs.lm("mpg ~ wt", CARS, contrasts={}), r"C\(g, Sum\)"),
        (lambda: fs.loess("mpg ~ wt", CARS, df=4), "Use edf="),
        (lambda: fs.loess("mpg ~ wt", CARS, spam=1), "Did you mean span="),
        (lambda: fs.step(FIT, trace=0), "fit.steps"),
        (lambda: fs.step(FIT, k=3), "Use criterion="),
        (lambda: fs.subsets(FIT, nvmax=2), "Use max_size="),
        (lambda: fs.lmer("mpg ~ (1 | cyl)", CARS, family="poisson"), "fs.glmer"),
        (lambda: fs.lm("mpg ~ wt", CARS, cluster="cyl"), r"summary\(cluster="),
        (lambda: fs.boxcox(FIT).profile(power=1), "Did you mean powers="),
        (lambda: fs.lm("mpg ~ wt"), r"'data'.*lm\(formula, data, \*"),
    ],
)
def test_a_wrong_argument_is_both_kinds_of_error_and_names_the_remedy(call, remedy):
    with pytest.raises(fs.Error, match=remedy) as caught:
        call()
    assert isinstance(caught.value, TypeError) and "Fit" not in str(caught.value)


def test_a_remedy_is_not_offered_where_it_would_fail_too():
    with pytest.raises(fs.Error) as caught:
        fs.lm("mpg ~ wt", CARS, df=3)
    assert "edf" not in str(caught.value)


@pytest.mark.parametrize(
    ("owner", "name", "remedy"),
    [
        (FIT, "coefficients", "Use coef"),
        (FIT, "resid", "Use residuals"),
        (fs, "aov", "fs.anova"),
        (fs, "lowess", "symm"),
    ],
    ids=range(4),
)
def test_a_missing_name_is_no_alias_and_names_the_remedy(owner, name, remedy):
    assert not hasattr(owner, name)
    with pytest.raises(fs.Error, match=remedy):
        getattr(owner, name)


def test_a_member_that_refuses_keeps_its_own_reason():
    with pytest.raises(fs.Error, match="Its tuning value is span"):
        _ = fs.loess("mpg ~ wt", CARS).k


def test_weights_are_not_a_formula():
    with pytest.raises(fs.Error, match=r'weights=1 / data\["x"\]'):
        fs.lm("mpg ~ wt", CARS, weights="1/hp")


def test_a_public_function_pickles():
    assert pickle.loads(pickle.dumps(fs.lm)) is fs.lm


def test_a_choice_takes_rs_spelling_in_any_case():
    smaller = FIT.update(". ~ 1")
    assert fs.glm("mpg ~ wt", CARS, "inverse.gaussian").family == "inverse_gaussian"
    assert fs.gam("mpg ~ s(wt)", CARS, method="REML").edf == fs.gam("mpg ~ s(wt)", CARS, method="reml").edf
    assert (
        fs.density("~ wt", CARS, bandwidth="SJ").bandwidth
        == fs.density("~ wt", CARS, bandwidth="sj").bandwidth
    )
    assert fs.anova(smaller, FIT, test="LRT").equals(fs.anova(smaller, FIT, test="Chisq"))
    assert "Type II" in str(fs.anova(FIT, type="II"))
    assert FIT.tidy(cov="hc3").equals(FIT.tidy(cov="HC3"))
    assert "uniform" in str(fs.density("~ wt", CARS).update(kernel="Rectangular"))
    assert "uniform" in str(
        fs.classify("am ~ wt", CARS, method="LOCPOLY", kernel="rectangular", bandwidth=1).summary()
    )


@pytest.mark.parametrize(
    ("choices", "known"), [(FamilyName, FAMILIES), (KernelName, KERNELS)], ids=["family", "kernel"]
)
def test_the_types_of_choices_list_what_is_implemented(choices, known):
    assert set(get_args(choices)) == set(known)


def test_a_stratum_is_sent_to_lmer():
    with pytest.raises(fs.Error, match="fs.lmer"):
        fs.lm("mpg ~ wt + Error(cyl)", CARS)


@pytest.mark.parametrize(("name", "advice"), [("cld", ""), ("mars", ""), ("lmerr", " Did you mean fs.lmer?")])
def test_a_near_spelling_is_judged_without_the_packages_prefix(name, advice):
    with pytest.raises(fs.Error) as raised:
        getattr(fs, name)
    assert str(raised.value) == f"formulasmooth has no {name!r}.{advice}"
