"""Prints which tools work with which model, by trying each pair."""

import io
import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import formulasmooth as fs

RANDOM = np.random.default_rng(0)
DATA = pd.DataFrame({"x": RANDOM.normal(size=80), "z": RANDOM.normal(size=80), "g": list("ab") * 40})
DATA["id"] = np.arange(80) // 8
DATA["y"] = DATA["x"] + RANDOM.normal(size=10)[DATA["id"]] + RANDOM.normal(size=80) + 9
DATA["high"] = DATA["y"] > 9

MODELS = {
    "lm": lambda: fs.lm("y ~ x + g", DATA),
    "absorbed": lambda: fs.lm("y ~ x + g | id", DATA),
    "glm": lambda: fs.glm("high ~ x + g", DATA),
    "gam": lambda: fs.gam("y ~ s(x) + g", DATA),
    "lmer": lambda: fs.lmer("y ~ x + g + (1 | id)", DATA),
    "glmer": lambda: fs.glmer("high ~ x + g + (1 | id)", DATA),
    "ridge": lambda: fs.ridge("y ~ x + g", DATA),
    "lasso": lambda: fs.lasso("y ~ x + g", DATA, penalty=0.01),
    "rlm": lambda: fs.rlm("y ~ x + g", DATA),
    "rq": lambda: fs.rq("y ~ x + g", DATA),
    "loess": lambda: fs.loess("y ~ x + g", DATA),
    "classify": lambda: fs.classify("high ~ x + g", DATA, method="logistic"),
}
TOOLS = {
    "fit.hatvalues": lambda fit: fit.hatvalues,
    "fit.confint": lambda fit: fit.confint(),
    "fit.tidy(cov=)": lambda fit: fit.tidy(cov="HC0"),
    "fit.predict(interval=)": lambda fit: fit.predict(DATA, interval="confidence"),
    "fit.influence": lambda fit: fit.influence(),
    "fit.simulate": lambda fit: fit.simulate(),
    "fit.plot": lambda fit: plt.close(np.ravel(fit.plot())[0].figure),
    "fit.save": lambda fit: fit.save(io.BytesIO()),
    "fit.save(rows=False)": lambda fit: fit.save(io.BytesIO(), rows=False),
    "anova": fs.anova,
    "drop1": fs.drop1,
    "add1": lambda fit: fs.add1(fit, "~ . + z"),
    "step": fs.step,
    "subsets": fs.subsets,
    "linear_hypothesis": lambda fit: fs.linear_hypothesis(fit, "gb = 0"),
    "delta_method": lambda fit: fs.delta_method(fit, lambda b: b["gb"] ** 2),
    "vif": fs.vif,
    "boxcox": fs.boxcox,
    "specification_tests": fs.specification_tests,
    "means": lambda fit: fs.means(fit, "g"),
    "contrasts": lambda fit: fs.contrasts(fit, "g"),
    "slopes": fs.slopes,
    "bootstrap": lambda fit: fs.bootstrap(fit, lambda each: [each.edf], draws=3),
    "compare": fs.compare,
    "cross_validate": lambda fit: fs.cross_validate(fit, 2),
    "bias_variance": lambda fit: fs.bias_variance(fit, lambda d: d["x"], 1),
    "coef_table": fs.coef_table,
}


def works(tool, fit) -> bool:
    """Whether the tool gives an answer. Any error but a clear refusal stops the build."""
    try:
        tool(fit)
    except fs.Error:
        return False
    return True


def table() -> str:
    """A row per tool and a column per model, in Markdown."""
    with warnings.catch_warnings(action="ignore", category=fs.FitWarning):
        fits = [make() for make in MODELS.values()]
        rows = [[f"`{name}`", *("✓" * works(tool, fit) for fit in fits)] for name, tool in TOOLS.items()]
    lines = (f"| {' | '.join(row)} |" for row in [["", *MODELS], ["---", *[":-:"] * len(MODELS)], *rows])
    return "\n".join(
        [*lines, "", "The `loess` column stands for every local smoother, but `knn` has no slopes."]
    )


if __name__ == "__main__":
    print(table())
