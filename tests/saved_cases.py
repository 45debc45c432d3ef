"""A small fit of each kind, for the tests of saving. Run ``format2_cases.py`` to add a new case's files."""

import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import formulasmooth as fs

FOLDER = Path(__file__).parent / "saving" / "format1"


def _data(n=60):
    rng = np.random.default_rng(7)
    x, z, site = rng.uniform(0, 6, n), rng.normal(size=n), np.arange(n) % 6
    g, effect = rng.choice(list("abc"), n), rng.normal(size=6)[site]
    y = np.sin(x) + z / 2 + effect + rng.normal(size=n) / 2
    columns = {"x": x, "z": z, "g": g, "site": site, "y": y, "w": rng.integers(1, 4, n).astype(float)}
    columns["count"] = rng.negative_binomial(3, 3 / (3 + np.exp(1.5 + np.sin(x) + effect / 2)))
    columns["grade"] = pd.cut(y + rng.normal(size=n), [-9, -0.7, 0.7, 9], labels=["low", "mid", "high"])
    columns["day"] = pd.Timestamp("2024-01-01", tz="Europe/Paris") + pd.to_timedelta(rng.permutation(n), "D")
    data = pd.DataFrame(columns, [f"row-{i}" for i in range(n)])
    # The dropped rows hold the extremes, at which knots are placed.
    data.loc[data["x"].idxmax(), ["y", "count", "grade"]] = None
    data.loc["row-11", "w"] = 0
    return data.assign(grade2=data["grade"].cat.as_unordered())


class Window(fs.Smoother):
    def matrix(self, at):
        near = self.weights * np.exp(-abs(at - self.points.T) / self.width)
        return near / near.sum(axis=1, keepdims=True)


class Windows(fs.Tunable):
    argument = "width"

    def at(self, value):
        smoother = Window(self.x, self.weights)
        smoother.width = value
        return smoother

    def limits(self):
        return 0.05, 5


def bend(values):
    return np.tanh(values)


DATA = _data()
ENV = {"bend": bend, "Windows": Windows}
SPLINES = (
    "y ~ poly(z, 2) + ns(x, 3) + bs(w, degree=1) + cr(day, df=3, constraints='center') + scale(I(x * z))"
)
FACTORS = (
    "y ~ C(g, Sum) + cut(x, 3) + relevel(grade2, 'mid') + as.integer(factor(w)) + as.numeric(z > mean(z))"
    " + interaction(z > 1, x > 3) + C(site > 2, m)"
)
# Each is a model, its formula and its other arguments. Those with a table of coefficients come first.
WITH_COEFFICIENTS = {
    "lm": ("lm", SPLINES, {"weights": "w"}),
    "lm_factors": ("lm", FACTORS, {"env": {"m": [[1.0], [-2.0]]}}),
    "lm_env": ("lm", "y ~ bend(z) + ns(x, k) + grade + offset(w)", {"env": {"bend": bend, "k": 2}}),
    "lm_indicators": ("lm", "y ~ i(site, z, ref=2) + i(g)", {}),
    "lm_aliased": ("lm", "y ~ x + z + I(x - z) + I(x + 1e6)", {}),
    "lm_slopes": ("lm", "y ~ z | site[x] + g", {"weights": "w"}),
    "lm_instruments": ("lm", "y ~ g | x ~ ns(I(x + z), 2)", {"weights": "w"}),
    "lm_absorbed_instruments": ("lm", "y ~ g | site | x ~ I(x + z)", {}),
    "lm_absorbed": ("lm", "y ~ ns(x, 2) + z | site + g", {"weights": "w"}),
    "ridge": ("ridge", "y ~ x + z + g", {}),
    "glm": ("glm", "count ~ ns(x, 3) + g", {"family": "negative_binomial"}),
    "glm_separated": ("glm", "I(y > 0 | g == 'c') ~ z + g", {}),
    "glm_absorbed": ("glm", "count ~ sin(x) | site", {"family": "poisson"}),
    "gam": ("gam", "y ~ s(x, k=6, by=g) + g + s(factor(site), bs='re')", {"method": "reml"}),
    "gam_surfaces": ("gam", "y ~ s(x, z, k=8) + te(w, day, k=3)", {}),
    "gam_counts": ("gam", "count ~ s(x, bs='cc', k=6) + z", {"family": "negative_binomial"}),
    "lmer": ("lmer", "y ~ sin(x) + z + (z | site) + (1 | g)", {"weights": "w"}),
    "gls": ("gls", "y ~ sin(x) + z", {"correlation": "ar1(x | site)", "dispersion": "~ g", "weights": "w"}),
    "gee": ("gee", "count ~ sin(x) + g", {"family": "poisson", "correlation": "exchangeable(site)"}),
    "lmer_correlated": ("lmer", "y ~ z + (1 | site)", {"correlation": "ar1(x | site)"}),
    "gam_correlated": ("gam", "y ~ s(x, k=6) + z", {"correlation": "exchangeable(site)"}),
    "glmer": ("glmer", "count ~ sin(x) + (1 | site)", {"family": "poisson"}),
    "rlm": ("rlm", "y ~ x + z", {"method": "MM"}),
    "rq": ("rq", "y ~ x + z", {"tau": 0.6}),
    "lasso": ("lasso", "y ~ x + z + g", {"folds": 3}),
    "logistic": ("classify", "grade ~ x + z", {"method": "logistic"}),
    "ordinal": ("classify", "grade ~ x + z", {"method": "ordinal"}),
    "glm_hurdle": ("glm", "count ~ sin(x)", {"family": "negative_binomial", "hurdle": "~ ns(z, 2)"}),
    "glm_t": ("glm", "I(y**3) ~ x + z", {"family": "student_t"}),
    "glmer_zeros": ("glmer", "I(count * (w < 3)) ~ x + (1 | site)", {"family": "poisson", "zero": "~ z"}),
    "gam_beta": ("gam", "I(1 / (1 + exp(y))) ~ s(x, k=5)", {"family": "beta", "dispersion": "~ s(z, k=4)"}),
    "ordinal_terms": ("classify", "grade ~ s(x, k=5) + (1 | site)", {"method": "ordinal"}),
    "coxph": ("coxph", "Surv(x / 9, x + count, z < 1) ~ ns(z, 2) + strata(g)", {"weights": DATA["w"] / 2}),
    "coxph_terms": ("coxph", "Surv(exp(y), 1 + (w > 1)) ~ s(x, k=5) + z + (1 | site)", {"ties": "breslow"}),
    "survreg": ("survreg", "Surv(count + 1, count + 3, type='interval2') ~ x + g", {"weights": "w"}),
    "clogit": ("clogit", "I(count > 4) ~ sin(x) + z + strata(site)", {}),
}
CASES = WITH_COEFFICIENTS | {
    "knn": ("knn", "y ~ x + z", {}),
    "locpoly": ("locpoly", "y ~ x + g", {}),
    "loess": ("loess", "y ~ x", {"edf": 5, "family": "symmetric"}),
    "smooth_spline": ("smooth_spline", "y ~ x", {"weights": DATA["w"]}),
    "own_smoother": ("fit_smoother", "y ~ x", {"method": Windows}),
    "lda": ("classify", "grade ~ x + z", {"prior": {"low": 0.2, "mid": 0.5, "high": 0.3}}),
    "classify_knn": ("classify", "g ~ x + z", {"method": "knn", "weights": "w"}),
    "density": ("density", "~ x + y", {"bandwidth": "sj", "bounds": {"x": (0, None)}}),
    "survfit": ("survfit", "Surv(x, grade) ~ g", {"weights": "w"}),
    "step": ("lm", "y ~ ns(x, 3) + w + g", {}),
    "subsets": ("lm", "y ~ x + z + w", {}),
}
NEW = DATA.dropna().iloc[:5]


@cache
def fitted(name):
    model, formula, options = CASES[name]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*separation", fs.FitWarning)
        fit = getattr(fs, model)(formula, DATA, **options)
    if name == "step":
        return fs.step(fit, "~ . + z")
    return fs.subsets(fit).model("bic") if name == "subsets" else fit


def predictions(fit):
    """The most that the fit says of new rows."""
    if isinstance(fit, fs.ClassifierFit):
        return fit.predict_proba(NEW)
    if isinstance(fit, fs.SurvivalCurves):
        return fit.incidence([1, 3])
    if isinstance(fit, fs.DensityFit | fs.LassoFit):
        return fit.predict(NEW).to_frame()
    return fit.predict(NEW, interval="confidence")
