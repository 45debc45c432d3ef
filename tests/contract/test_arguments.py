"""An argument is obeyed or refused: a value other than its default changes the result, or is an error."""

from functools import cache, partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import formulasmooth as fs


def simulated(n=96):
    rng = np.random.default_rng(0)
    x, z, firm = rng.uniform(0, 3, n), 5 * rng.normal(size=n), np.arange(n) % 12
    g, h = rng.choice(list("abc"), n), rng.choice(list("pq"), n, p=[0.7, 0.3])
    mean = 1 + np.sin(2 * x) + z / 10 + (g == "b") * (h == "p") + rng.normal(size=12)[firm] / 2
    y, count = mean + rng.normal(size=n) / 2, rng.negative_binomial(3, 3 / (3 + np.exp(mean)))
    columns = {"x": x, "z": z, "g": g, "h": h, "firm": firm, "y": y, "count": count}
    return pd.DataFrame(columns).assign(high=count > 3, w=rng.integers(1, 4, n))


DATA = simulated()
MODELS = {
    "lm": partial(fs.lm, "y ~ x + g * h"),
    "line": partial(fs.lm, "y ~ x"),
    "plane": partial(fs.lm, "y ~ x + z"),
    "ridge": partial(fs.ridge, "y ~ x + z + g"),
    "knn": partial(fs.knn, "y ~ x + z"),
    "locpoly": partial(fs.locpoly, "y ~ x", bandwidth=0.6),
    "loess": partial(fs.loess, "y ~ x"),
    "spline": partial(fs.smooth_spline, "y ~ x"),
    "glm": partial(fs.glm, "count ~ x + g", family="poisson"),
    "negative binomial": partial(fs.glm, "count ~ x", family="negative_binomial"),
    "tweedie": partial(fs.glm, "count ~ x", family="tweedie", power=1.5),
    "gam": partial(fs.gam, "y ~ s(x, k=5, bs='cr')"),
    "tensor": partial(fs.gam, "y ~ te(x, z, k=3)"),
    "lmer": partial(fs.lmer, "y ~ x + (1 | firm)"),
    "gls": partial(fs.gls, "y ~ x", correlation="ar1(x | firm)"),
    "gee": partial(fs.gee, "y ~ x", family="gaussian", correlation="exchangeable(firm)"),
    "rlm": partial(fs.rlm, "y ~ x"),
    "rq": partial(fs.rq, "y ~ x"),
    "lasso": partial(fs.lasso, "y ~ x + g", penalty=0.02),
    "validated lasso": partial(fs.lasso, "y ~ x + z + g + w", penalty="cv1se"),
    "lda": partial(fs.classify, "high ~ x + z"),
    "neighbours": partial(fs.classify, "high ~ x + z", method="knn", k=9),
    "density": partial(fs.density, "~ x"),
    "coxph": partial(fs.coxph, "Surv(count + 1, x > 1) ~ z + g"),
    "frailty": partial(fs.coxph, "Surv(count + 1) ~ z + (1 | firm)"),
    "survreg": partial(fs.survreg, "Surv(count + 1, x > 1) ~ z"),
    "clogit": partial(fs.clogit, "high ~ z + strata(firm)"),
    "survfit": partial(fs.survfit, "Surv(count + 1, x > 1) ~ h"),
    "joint density": partial(fs.density, "~ x + z"),
}
BAND = {"interval": "confidence"}
COVARIANCE = {"cov": "HC3", "cluster": "firm"}


@cache
def fit(name):
    return MODELS[name](DATA)


def model(name):
    return partial(MODELS[name], DATA)


def method(name, member, *args, **fixed):
    return lambda **options: getattr(fit(name), member)(*args, **fixed | options)


def tool(function, name, *args, **fixed):
    return lambda **options: function(fit(name), *args, **fixed | options)


def two_fits(function):
    return lambda **options: function(fit("line"), fit("plane"), **options)


def in_3d(name):
    return lambda **options: fit(name).plot(ax=plt.figure().add_subplot(projection="3d"), **options)


# Each call, and for each of its arguments a value that must change the result.
OBEYED = {
    "ridge": (model("ridge"), {"penalty": 50, "edf": 2, "weights": "w"}),
    "knn": (model("knn"), {"k": 30, "scale": False, "edf": 3, "weights": "w"}),
    "locpoly": (model("locpoly"), {"bandwidth": 1, "degree": 2, "kernel": "tricube", "weights": "w"}),
    "loess": (
        model("loess"),
        {"span": 0.5, "degree": 1, "family": "symmetric", "surface": "interpolate", "edf": 8},
    ),
    "spline": (model("spline"), {"penalty": 1, "knots": 6, "edf": 3}),
    "glm": (model("glm"), {"family": "negative_binomial", "link": "sqrt", "weights": "w"}),
    "negative binomial": (model("negative binomial"), {"theta": 9}),
    "tweedie": (model("tweedie"), {"power": 1.2}),
    "gam": (model("gam"), {"method": "reml", "select": True, "knots": {"x": [0, 0.3, 1, 2.8, 3]}}),
    "lmer": (model("lmer"), {"reml": False, "weights": "w", "correlation": "ar1(x | firm)"}),
    "gls": (
        model("gls"),
        {"correlation": "exchangeable(firm)", "dispersion": "~ x", "reml": False, "weights": "w"},
    ),
    "gee": (model("gee"), {"correlation": "independence(firm)", "weights": "w"}),
    "rlm": (model("rlm"), {"psi": "bisquare", "method": "MM"}),
    "rq": (model("rq"), {"tau": 0.3}),
    "lasso": (model("validated lasso"), {"folds": 3, "seed": 1, "alpha": 0.5}),
    "lda": (model("lda"), {"prior": [0.9, 0.1], "method": "qda"}),
    "neighbours": (model("neighbours"), {"k": 3, "scale": False}),
    "density": (model("density"), {"bandwidth": "sj", "adjust": 2, "kernel": "tricube", "bounds": (0, 3)}),
    "coxph": (model("coxph"), {"ties": "breslow", "weights": "w"}),
    "survreg": (model("survreg"), {"distribution": "lognormal", "weights": "w"}),
    "clogit": (model("clogit"), {"weights": DATA["firm"] + 1}),
    "survfit": (lambda **how: model("survfit")(**how).survival(), {"weights": "w"}),
    "survival": (method("frailty", "survival", DATA[:2]), {"times": 3, "level": 0.8, "random": False}),
    "quantiles": (method("survreg", "quantiles"), {"p": 0.2, "new": DATA[:2], "level": 0.8}),
    "incidence": (method("survfit", "incidence"), {"times": 3, "level": 0.8}),
    "restricted_mean": (method("survfit", "restricted_mean", 5), {"level": 0.8}),
    "predict": (
        method("glm", "predict", **BAND),
        {"type": "link", "level": 0.8, "robust": True} | COVARIANCE,
    ),
    "predict new rows": (method("line", "predict", interval="prediction"), {"weights": 3, "robust": True}),
    "predict a class": (method("lda", "predict"), {"threshold": 0.2}),
    "tidy": (method("glm", "tidy"), {"level": 0.8, "exponentiate": True} | COVARIANCE),
    "confint": (method("glm", "confint"), {"level": 0.8, "method": "wald", "exponentiate": True}),
    "vcov": (method("lm", "vcov", cov="HAC"), {"lags": 2}),
    "simulate": (method("lm", "simulate"), {"draws": 2, "seed": 1}),
    "anova": (tool(fs.anova, "lm"), {"type": 2, "test": "Chisq"}),
    "anova of two": (two_fits(fs.anova), {"test": "Chisq"}),
    "compare": (two_fits(fs.compare), {"test": DATA.head(9)}),
    "drop1": (tool(fs.drop1, "lm"), {"terms": "x", "criterion": "bic", "test": "Chisq"}),
    "cross_validate": (tool(fs.cross_validate, "line", folds=3), {"folds": 4, "seed": 1, "groups": "firm"}),
    "means": (tool(fs.means, "lm", "g"), {"weights": "proportional", "level": 0.8} | COVARIANCE),
    "contrasts": (tool(fs.contrasts, "lm", "g"), {"weights": "proportional", "adjust": "none"}),
    "slopes": (tool(fs.slopes, "glm", "x"), {"by": "g", "at": {"x": 1}, "level": 0.8} | COVARIANCE),
    "plot": (method("line", "plot"), {"interval": "prediction", "level": 0.8, "robust": True}),
    "plot of means": (method("lm", "plot", "means", by=[], x="g"), {"weights": "proportional", "level": 0.8}),
    "overlay with a lasso": (
        lambda **how: fs.overlay(fit("line"), fit("lasso"), **BAND, **how),
        {"level": 0.8},
    ),
}

# Each call, arguments that could have no effect on it, and a part of the message.
NO_ERRORS = "standard errors"
REFUSED = {
    "lasso with a fixed penalty": (model("lasso"), {"folds": 4, "seed": 1}, "no effect with the fixed"),
    "rlm without a search": (model("rlm"), {"seed": 1}, "no effect with method"),
    "poisson": (model("glm"), {"theta": 2, "power": 1.5}, "family"),
    "gaussian gam": (model("gam"), {"theta": 2, "power": 1.5}, "family"),
    "lda": (model("lda"), {"k": 3, "scale": False, "degree": 1}, "lda"),
    "predict": (method("glm", "predict"), {"level": 0.8, "robust": True, "weights": 2}, "no effect"),
    "predict terms": (method("lm", "predict", type="terms"), {"level": 0.8, "robust": True}, "no effect"),
    "predict a slope": (method("spline", "predict", derivative=1), {"level": 0.8}, "no effect"),
    "predict a mean": (method("knn", "predict", **BAND), {"weights": 2}, "no effect"),
    "predict without limits": (method("lm", "predict"), COVARIANCE | {"lags": 2}, "go with interval"),
    "vcov": (method("lm", "vcov"), {"lags": 2}, "goes with"),
    "anova of two": (two_fits(fs.anova), {"type": 2}, "one model"),
    "plot with no band": (
        method("line", "plot", interval=None),
        {"level": 0.8, "robust": True},
        "no effect",
    ),
    "terms without a band": (method("lm", "plot", "terms", interval=None), {"level": 0.8}, "no effect"),
    "groups without a band": (method("lmer", "plot", "groups", interval=None), {"level": 0.8}, "no effect"),
    "surface": (method("plane", "plot"), {"level": 0.8, "robust": True}, "surface has no band"),
    "smooth map": (
        method("tensor", "plot"),
        {"level": 0.8, "robust": True, "color": "red"},
        "no effect",
    ),
    "density in 3D": (in_3d("joint density"), {"color": "red", "label": "all"}, "no effect"),
    "plot of a lasso": (method("lasso", "plot"), {"level": 0.8, "robust": True}, NO_ERRORS),
    "means of a lasso": (method("lasso", "plot", "means"), {"level": 0.8, "lags": 2}, NO_ERRORS),
    "lasso coefficients": (
        method("lasso", "plot", "coefficients"),
        {"level": 0.8, "lags": 2},
        NO_ERRORS,
    ),
    "lasso means": (tool(fs.means, "lasso", "g"), {"level": 0.8}, NO_ERRORS),
    "lasso slopes": (tool(fs.slopes, "lasso"), {"level": 0.8}, NO_ERRORS),
    "lasso contrasts": (tool(fs.contrasts, "lasso", "g"), {"level": 0.8, "adjust": "holm"}, NO_ERRORS),
    "predict by groups": (method("lmer", "predict"), {"level": 0.8, "weights": 2}, "no effect"),
    "drop1 by F tests": (tool(fs.drop1, "lmer"), {"criterion": "bic"}, "no effect"),
    "drop1 without an AIC": (
        lambda **how: fs.drop1(fit("glm").update(family="quasipoisson"), **how),
        {"criterion": "bic"},
        "no effect",
    ),
    "table of a lasso": (tool(fs.coef_table, "lasso"), {"level": 0.8, "lags": 2}, NO_ERRORS),
    "overlay of a sweep": (
        lambda **how: fs.overlay(pd.DataFrame(), **how),
        {"x": "x", "at": {"x": 1}, "level": 0.8, "points": False} | BAND,
        "no effect",
    ),
    "overlay of a lasso": (tool(fs.overlay, "lasso"), BAND, NO_ERRORS),
    "mixture": (partial(fs.datasets.mixture, at={"x1": [0], "x2": [0]}), {"n": 9}, "no effect"),
    "overlay of curves": (two_fits(fs.overlay), {"level": 0.8}, "no effect"),
    "overlay of a density": (tool(fs.overlay, "density"), {"level": 0.8}, "no effect"),
}


def each_argument(table):
    return [
        pytest.param(call, {argument: value}, *rest, id=f"{name}, {argument}")
        for name, (call, values, *rest) in table.items()
        for argument, value in values.items()
    ]


def numbers_of(result):
    """What a result holds, without its call or headings, which may only repeat the argument."""
    if isinstance(result, fs.DensityFit):
        result = result.predict(DATA)
    elif isinstance(result, fs.Fit):
        result = result.predict_proba() if isinstance(result, fs.ClassifierFit) else result.fitted
    elif isinstance(result, plt.Axes):
        return [path.vertices.tolist() for each in result.collections for path in each.get_paths()]
    return result.to_csv(header=False, float_format="%.8g")


@cache
def by_default(call):
    return numbers_of(call())


@pytest.fixture(autouse=True)
def no_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize(("call", "given"), each_argument(OBEYED))
def test_an_argument_changes_the_result(call, given):
    assert numbers_of(call(**given)) != by_default(call)


@pytest.mark.parametrize(("call", "given", "message"), each_argument(REFUSED))
def test_an_argument_that_could_have_no_effect_is_refused(call, given, message):
    with pytest.raises(fs.Error, match=message):
        call(**given)


@pytest.mark.parametrize(
    ("name", "search", "change"),
    [
        ("lasso", {"penalty": "cv", "folds": 3, "seed": 1}, {"penalty": 0.02}),
        ("rlm", {"method": "MM", "seed": 1}, {"method": "M"}),
    ],
)
def test_an_update_drops_the_arguments_of_a_search_that_it_ends(name, search, change):
    searched = model(name)(**search)
    assert "seed=1" in repr(searched.update())
    assert repr(searched.update(**change)) == repr(fit(name))
