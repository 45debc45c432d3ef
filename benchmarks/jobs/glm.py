"""``glm`` with its summary and hat values, and the classifiers that work on a model matrix."""

from functools import partial

import numpy as np
import pandas as pd

import formulasmooth as fs
from benchmarks.harness import Job, Python, R, report
from benchmarks.jobs.linear import formula, table

TEN = " + ".join(f"x{j + 1}" for j in range(10))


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


def arrays(kind: type, data: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """The model matrix and the response, for a peer that takes no formula."""
    x = np.column_stack([np.ones(len(data)), data.drop(columns="y")])
    return np.asfortranarray(x), data["y"].to_numpy(kind)


def with_edi_kernels(function: str, kind: type = float, parts: int = 1) -> Python:
    """Its model matrix is made off the clock, and it prints nothing."""

    def work(given: tuple[np.ndarray, np.ndarray]) -> object:
        import edi_kernels

        return getattr(edi_kernels, function)(*[given[0]] * parts, given[1])

    return Python(work, "edi_kernels", partial(arrays, kind))


def zero_heavy_counts() -> pd.DataFrame:
    data = overdispersed_counts()
    logit = data.drop(columns="y").to_numpy() @ np.linspace(-0.3, 0.3, 10) - 1
    return data.assign(y=data["y"] * (logit + np.random.default_rng(2).logistic(size=len(data)) < 0))


def proportions() -> pd.DataFrame:
    data = table(100_000, 10, 1).drop(columns="g")
    mu = 1 / (1 + np.exp(-data["y"] / data["y"].std() / 2))
    return data.assign(y=np.random.default_rng(1).beta(20 * mu, 20 * (1 - mu)))


def with_beta_model(data: pd.DataFrame) -> object:
    from statsmodels.othermod.betareg import BetaModel

    return str(BetaModel.from_formula(f"y ~ {TEN}", data).fit(disp=0).summary())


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
    Job(
        "negative binomial `glm`, 1e5 x 11, with summary, beside a bare kernel",
        overdispersed_counts,
        lambda data: str(fs.glm("y ~ .", data, "negative_binomial").summary()),
        {"edi-kernels": with_edi_kernels("fast_neg_bin", np.int32)},
        0.4,
    ),
    Job(
        "zero-inflated negative binomial `glm`, 1e5 x 11 in each part, with summary",
        zero_heavy_counts,
        lambda data: str(fs.glm("y ~ .", data, "negative_binomial", zero=f"~ {TEN}").summary()),
        {"edi-kernels": with_edi_kernels("fast_zinb_with_var", parts=2)},
        2,
    ),
    Job(
        "beta `glm`, 1e5 x 11, with summary",
        proportions,
        lambda data: str(fs.glm("y ~ .", data, "beta").summary()),
        {"edi-kernels": with_edi_kernels("fast_beta_regression"), "statsmodels": Python(with_beta_model)},
        1,
    ),
    classify_job("logistic", "fitted(multinom(y ~ ., d, trace = FALSE))", "nnet"),
    classify_job("lda", "predict(lda(y ~ ., d))", "MASS"),
    classify_job("qda", "predict(qda(y ~ ., d))", "MASS"),
]
