"""``glm`` with its summary and hat values, and the classifiers that work on a model matrix."""

from functools import partial

import numpy as np
import pandas as pd

import formulasmooth as fs
from benchmarks.harness import Job, Python, R, report
from benchmarks.jobs.linear import formula, table


def outcomes(n: int, numeric: int, levels: int, family: str) -> pd.DataFrame:
    """The table of the ``lm`` jobs, with a binary response or a count."""
    data, rng = table(n, numeric, levels), np.random.default_rng(1)
    signal = data["y"] / data["y"].std()
    if family == "poisson":
        return data.assign(y=rng.poisson(np.exp(signal / 2)))
    return data.assign(y=(signal + rng.logistic(size=n) > 0).astype(int))


def with_statsmodels(text: str, family: str, data: pd.DataFrame) -> object:
    import statsmodels.api as sm

    fit = sm.GLM.from_formula(text, data, family=getattr(sm.families, family.title())()).fit()
    return str(fit.summary()), fit.get_hat_matrix_diag()


def glm_job(name: str, n: int, numeric: int, levels: int, family: str, target: float) -> Job:
    text = formula(numeric)
    shown = "capture.output(print(summary(m))); hatvalues(m)"
    peers = {
        "R": R(f"m <- glm({text}, {family}, d); {shown}"),
        "fixest": R(f"m <- feglm({text}, d, '{family}'); {shown}", ("fixest",), "setFixest_nthreads(0)"),
        "statsmodels": Python(partial(with_statsmodels, text, family)),
    }
    data = partial(outcomes, n, numeric, levels, family)
    return Job(name, data, lambda data: report(fs.glm(text, data, family=family)), peers, target)


def overdispersed_counts() -> pd.DataFrame:
    data = table(100_000, 10, 1).drop(columns="g")
    mu = np.exp(1 + data["y"] / data["y"].std() / 2)
    return data.assign(y=np.random.default_rng(1).negative_binomial(2, 2 / (2 + mu)))


def with_negative_binomial(data: pd.DataFrame) -> object:
    from statsmodels.formula.api import negativebinomial

    return str(negativebinomial("y ~ " + " + ".join(data.columns.drop("y")), data).fit(disp=0).summary())


def five_classes() -> pd.DataFrame:
    data = table(100_000, 10, 1).drop(columns="g")
    return data.assign(y=pd.qcut(data["y"], 5, labels=list("abcde")).astype(str))


def with_sklearn(method: str, data: pd.DataFrame) -> object:
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
    from sklearn.linear_model import LogisticRegression

    model = {
        "logistic": LogisticRegression(C=np.inf, solver="newton-cholesky"),
        "lda": LinearDiscriminantAnalysis(),
        "qda": QuadraticDiscriminantAnalysis(),
    }[method]
    x = data.drop(columns="y")
    return model.fit(x, data["y"]).predict_proba(x)


def classify_job(method: str, in_r: str, package: str) -> Job:
    return Job(
        f"`classify`, {method}, 1e5 x 11, 5 classes",
        five_classes,
        lambda data: fs.classify("y ~ .", data, method=method).predict_proba(),
        {"R": R(in_r, (package,)), "scikit-learn": Python(partial(with_sklearn, method), "sklearn")},
    )


JOBS = [
    glm_job("logistic `glm`, 300 rows, 5 terms", 300, 3, 3, "binomial", 1),
    glm_job("logistic `glm`, 5e5 x 31", 500_000, 10, 20, "binomial", 2),
    glm_job("Poisson `glm`, 5e5 x 31", 500_000, 10, 20, "poisson", 2),
    Job(
        "negative binomial `glm`, 1e5 x 11",
        overdispersed_counts,
        lambda data: report(fs.glm("y ~ .", data, "negative_binomial")),
        {
            "MASS": R("m <- glm.nb(y ~ ., d); capture.output(print(summary(m))); hatvalues(m)", ("MASS",)),
            "statsmodels": Python(with_negative_binomial),
        },
        2,
    ),
    classify_job("logistic", "fitted(multinom(y ~ ., d, trace = FALSE))", "nnet"),
    classify_job("lda", "predict(lda(y ~ ., d))", "MASS"),
    classify_job("qda", "predict(qda(y ~ ., d))", "MASS"),
]
