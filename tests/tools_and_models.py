"""One fit of each kind of model, and one call of each tool."""

import io
from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import formulasmooth as fs


def sample(n=120):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=n), "z": rng.normal(size=n), "g": list("ab") * (n // 2)})
    data["id"], data["time"] = np.divmod(np.arange(n), 10)
    data["y"] = data["x"] + rng.normal(size=n // 10)[data["id"]] + rng.normal(size=n) + 9
    data["high"] = data["y"] > 9
    data["grade"] = pd.qcut(data["y"], 3, labels=["low", "mid", "top"])
    return data.assign(u=rng.normal(size=n), v=data["x"] + rng.normal(size=n), t=np.arange(n) % 10)


DATA = sample()
MODELS = {
    "lm": lambda: fs.lm("y ~ x + u + g", DATA),
    "absorbed": lambda: fs.lm("y ~ x + u + g | id", DATA),
    "absorbed slopes": lambda: fs.lm("y ~ x + u + g | id[t]", DATA),
    "instruments": lambda: fs.lm("y ~ u + g | x ~ v", DATA),
    "glm": lambda: fs.glm("high ~ x + u + g", DATA),
    "absorbed glm": lambda: fs.glm("round(y) ~ x + u + g | id", DATA, "poisson"),
    "gam": lambda: fs.gam("y ~ x + s(u, k=5) + g", DATA),
    "logistic gam": lambda: fs.gam("high ~ x + s(u, k=5) + g", DATA, "binomial"),
    "gamm": lambda: fs.gam("y ~ x + s(u, k=5) + g + (1 | id)", DATA),
    "absorbed gam": lambda: fs.gam("round(y) ~ x + s(u, k=5) + g | id", DATA, "poisson"),
    "lmer": lambda: fs.lmer("y ~ x + u + g + (1 | id)", DATA),
    "gls": lambda: fs.gls("y ~ x + u + g", DATA, "ar1(time | id)", "~ g"),
    "gee": lambda: fs.gee("high ~ x + u + g", DATA, "binomial", "exchangeable(id)"),
    "lmer, correlation=": lambda: fs.lmer("y ~ x + u + g + (1 | id)", DATA, correlation="ar1(time | id)"),
    "gam, correlation=": lambda: fs.gam("y ~ x + s(u, k=5) + g", DATA, correlation="exchangeable(id)"),
    "glmer": lambda: fs.glmer("high ~ x + u + g + (1 | id)", DATA),
    "zero=": lambda: fs.glm("I(round(y) * (z > -0.5)) ~ x + u + g", DATA, "poisson", zero="~ u"),
    "beta": lambda: fs.glm("plogis(y - 9) ~ x + u + g", DATA, "beta"),
    "gam, dispersion=": lambda: fs.gam("y ~ x + s(u, k=5) + g", DATA, dispersion="~ s(x, k=4)"),
    "gamma glmer": lambda: fs.glmer("y ~ x + u + g + (1 | id)", DATA, "gamma"),
    "ridge": lambda: fs.ridge("y ~ x + u + g", DATA),
    "lasso": lambda: fs.lasso("y ~ x + u + g", DATA, penalty=0.001),
    "rlm": lambda: fs.rlm("y ~ x + u + g", DATA),
    "rq": lambda: fs.rq("y ~ x + u + g", DATA),
    "loess": lambda: fs.loess("y ~ x + g", DATA),
    "locpoly": lambda: fs.locpoly("y ~ x + g", DATA),
    "spline": lambda: fs.smooth_spline("y ~ x + g", DATA),
    "knn": lambda: fs.knn("y ~ x + g", DATA, k=9),
    "logistic": lambda: fs.classify("high ~ x + u + g", DATA, method="logistic"),
    "multinomial": lambda: fs.classify("grade ~ x + u + g", DATA, method="logistic"),
    "ordinal": lambda: fs.classify("grade ~ x + u + g", DATA, method="ordinal"),
    "clmm": lambda: fs.classify("grade ~ x + u + g + (1 | id)", DATA, method="ordinal"),
    "ordinal gam": lambda: fs.classify("grade ~ x + s(u, k=5) + g + (1 | id)", DATA, method="ordinal"),
    "multinomial gam": lambda: fs.classify("grade ~ x + s(u, k=5) + g", DATA, method="logistic"),
    "lda": lambda: fs.classify("grade ~ x + u + g", DATA, method="lda"),
    "qda": lambda: fs.classify("grade ~ x + u + g", DATA, method="qda"),
    "knn classes": lambda: fs.classify("grade ~ x + g", DATA, method="knn", k=9),
    "coxph": lambda: fs.coxph("Surv(round(y), z < 1) ~ x + u + g", DATA),
    "penalised coxph": lambda: fs.coxph("Surv(y, z < 1) ~ x + s(u, k=5) + g + (1 | id)", DATA),
    "survreg": lambda: fs.survreg("Surv(y, z < 1) ~ x + u + g", DATA),
    "clogit": lambda: fs.clogit("high ~ x + u + g + strata(id)", DATA),
    "survfit": lambda: fs.survfit("Surv(y, z < 1) ~ g", DATA),
    "density": lambda: fs.density("~ x", DATA),
}


@cache
def fitted(model):
    return MODELS[model]()


def slope_name(fit):
    """A multinomial fit names each coefficient after its class too."""
    return "top:x" if fit in (fitted("multinomial"), fitted("multinomial gam")) else "x"


TOOLS = {
    "fit.hatvalues": lambda fit: fit.hatvalues,
    "fit.edf": lambda fit: fit.edf,
    "fit.confint": lambda fit: fit.confint(),
    "cov=": lambda fit: fit.tidy(cov="HC0"),
    "cluster=": lambda fit: fit.tidy(cluster="id"),
    "strata=": lambda fit: fit.tidy(cluster="id", strata=np.ones(len(DATA))),
    "exponentiate=": lambda fit: fit.tidy(exponentiate=True),
    "interval=": lambda fit: fit.predict(DATA, interval="confidence"),
    "fit.influence": lambda fit: fit.influence(),
    "fit.simulate": lambda fit: fit.simulate().nunique(),
    "fit.plot": lambda fit: plt.close(np.ravel(fit.plot())[0].figure),
    "fit.save": lambda fit: fit.save(io.BytesIO()),
    "rows=False": lambda fit: fit.save(io.BytesIO(), rows=False),
    "anova": fs.anova,
    "anova of two": lambda fit: fs.anova(fit.update(". ~ . - g"), fit),
    "drop1": fs.drop1,
    "add1": lambda fit: fs.add1(fit, "~ . + z"),
    "step": fs.step,
    "subsets": fs.subsets,
    "linear_hypothesis": lambda fit: fs.linear_hypothesis(fit, f"{slope_name(fit)} = 0"),
    "delta_method": lambda fit: fs.delta_method(fit, lambda b: np.sum(np.square(b.to_numpy()[-2:]))),
    "vif": fs.vif,
    "boxcox": fs.boxcox,
    "specification_tests": fs.specification_tests,
    "means": lambda fit: fs.means(fit, "g"),
    "contrasts": lambda fit: fs.contrasts(fit, "g"),
    "slopes": lambda fit: fs.slopes(fit, "x"),
    "bootstrap": lambda fit: fs.bootstrap(fit, lambda each: [each.nobs], draws=3),
    "compare": fs.compare,
    "cross_validate": lambda fit: fs.cross_validate(fit, 2),
    "bias_variance": lambda fit: fs.bias_variance(fit, lambda d: d["x"], 1),
    "coef_table": fs.coef_table,
}
