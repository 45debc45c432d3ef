"""How often the 95% limits of fits with parts or further parameters cover the truth.

Run ``python -m benchmarks.joint_coverage [draws]``. Each sample has 400 rows, and a mixed one has 40 groups.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit

import formulasmooth as fs

ROWS, GROUPS = 400, 40
NEW = {"x": [0.5], "z": [0.5]}
# Each response's name, its arguments, and its mean at NEW. The mean's linear predictor is 1 + x / 2.
MODELS = {
    "inflated": ({"family": "negative_binomial", "zero": "~ z"}, np.exp(1.25) * expit(0.5)),
    "hurdle": ({"family": "gamma", "link": "log", "hurdle": "~ z"}, np.exp(1.25) * expit(0.5)),
    "share": ({"family": "beta", "dispersion": "~ z"}, expit(1.25)),
    "heavy": ({"family": "student_t"}, 1.25),
    "claims": ({"family": "tweedie"}, np.exp(1.25)),
}


def sample(rng: np.random.Generator, group_sd: float) -> pd.DataFrame:
    (x, z), g = rng.normal(size=(2, ROWS)), np.arange(ROWS) % GROUPS
    eta = 1 + x / 2 + rng.normal(0, group_sd, GROUPS)[g]
    mu, kept, precision = np.exp(eta), rng.random(ROWS) > expit(z - 1), np.exp(3.5 + z / 3)
    return pd.DataFrame({"x": x, "z": z, "g": g}).assign(
        inflated=rng.negative_binomial(3, 3 / (3 + mu)) * kept,
        hurdle=rng.gamma(3, mu / 3) * kept,
        share=rng.beta(precision * expit(eta), precision * expit(-eta)).clip(max=1 - 1e-12),
        heavy=eta + rng.standard_t(5, ROWS),
        claims=rng.gamma(rng.poisson(np.sqrt(mu)), np.sqrt(mu)),
    )


def coverage(draws: int, mixed: bool) -> pd.DataFrame:
    """For each response, the shares of the limits that cover the slope and the population's mean."""
    rng, rows = np.random.default_rng(0), []
    for data in (sample(rng, 0.5 * mixed) for _ in range(draws)):
        for name, (options, mean) in MODELS.items():
            if mixed:
                fit = fs.glmer(f"{name} ~ x + (1 | g)", data, quadrature=1, **options)
                limits = fit.predict(NEW, interval="confidence", random=False).iloc[0]
            else:
                fit = fs.glm(f"{name} ~ x", data, **options)
                limits = fit.predict(NEW, interval="confidence").iloc[0]
            low, high = fit.confint().loc["x"]
            rows.append((name, low < 0.5 < high, limits["lower"] < mean < limits["upper"]))
    return pd.DataFrame(rows, columns=["response", "slope", "mean"]).groupby("response").mean()


if __name__ == "__main__":
    warnings.simplefilter("ignore", fs.FitWarning)
    count = int(sys.argv[1]) if sys.argv[1:] else 200
    print(pd.concat({"glm": coverage(count, False), "glmer": coverage(count, True)}, axis=1).round(3))
