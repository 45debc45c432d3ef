"""``gam`` beside mgcv across families, smooths and criteria. Run: ``python -m benchmarks.gam_families``.

``tests/reference/gam_families.R`` draws the same samples from the same generator, and stores mgcv's results.
To try other samples, give it another seed, and give this script the file that it writes.
"""

import json
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit

import formulasmooth as fs
from benchmarks.gam_trial import generator

REFERENCE = Path(__file__).parents[1] / "tests" / "reference" / "gam_families.json"
AGREEMENT = 0.01  # of the standard deviation of the linear predictor


def sample(i: int, name: str, uniform: Callable[[int], np.ndarray]) -> pd.DataFrame:
    """The next sample, for this family and link."""
    n = 100 + int(200 * uniform(1)[0])
    x, z, v, row = uniform(n), uniform(n), uniform(n), np.arange(1, n + 1)
    f = (0.3 + uniform(1)) * (np.sin(2 * np.pi * x) + z**2 + (row % 7 - 3) / 10) / 1.5
    u = uniform(n)
    w = 1 + row % 4 * (name in ("binomial probit", "quasibinomial logit") or i % 5 == 0)
    match name.split()[0]:
        case "gaussian":
            y = np.exp(1 + f / 2) + stats.norm.ppf(u) / 4
        case "poisson":
            y = stats.poisson.ppf(u, np.exp(1.5 + f / 2))
        case "binomial" | "quasibinomial":
            y = stats.binom.ppf(u, w, expit(1.5 * f)) / w
        case "gamma" | "inverse_gaussian":
            y = stats.gamma.ppf(u, 6) / 6 * np.exp(f / 2)
        case "negative_binomial" | "quasipoisson":
            y = stats.nbinom.ppf(u, 3, 3 / (3 + np.exp(1 + f)))
        case _:
            y = np.maximum(stats.gamma.ppf(u, 2) - 0.5, 0) * np.exp(f)
    factors = {"g": pd.Categorical(row % 2), "h": pd.Categorical(row % 7)}
    return pd.DataFrame({"x": x, "z": z, "v": v, "o": v / 100, "w": w, "y": y} | factors)


def fits(
    count: int | None = None, reference: Path = REFERENCE
) -> Iterator[tuple[dict[str, Any], fs.AdditiveFit]]:
    """Each of mgcv's results, with our fit to the same sample."""
    stored = json.loads(reference.read_text())
    uniform = generator(int(stored["seed"]))
    for i, case in enumerate(stored["cases"][:count]):
        data, (family, link) = sample(i, case["family"], uniform), case["family"].split()
        options = {
            "method": case["method"],
            "select": case["select"],
            "power": 1.5 if family == "tweedie" else None,
        }
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The fitted probabilities are numerically", fs.FitWarning)
            fit = fs.gam(case["formula"], data, family, link=link, weights="w", **options)
        yield case, fit


def differences(case: dict[str, Any], fit: fs.AdditiveFit) -> dict[str, float]:
    """How far each of our results is from mgcv's: in standard deviations, as a ratio or as a difference."""
    predicted, tests = fit.predict(type="link", interval="confidence"), fit.smooth_tests()
    return {
        "eta": np.abs(predicted["fit"].iloc[: len(case["eta"])] - case["eta"]).max() / case["sd"],
        "score": fit.criterion - case["score"],
        "se": predicted["se"].iloc[0] / case["se"] - 1,
        "edf": fit.edf - case["edf"],
        "dispersion": fit.dispersion / case["dispersion"] - 1,
        "aic": fit.aic - case["aic"] if case["aic"] else np.nan,
        "adj_r_squared": fit.adj_r_squared - case["adj_r_squared"],
        "explained": fit.r_squared - case["explained"],
        "theta": fit.theta / case["theta"] - 1 if case["theta"] else np.nan,
        "ref_df": np.abs(tests["ref_df"] - case["ref_df"]).max(),
        "p_value": np.abs(tests["p_value"] - case["p_value"]).max(),
    }


def trial(count: int | None = None, reference: Path = REFERENCE) -> pd.DataFrame:
    """A row per sample, with its differences from mgcv."""
    labels = ("family", "formula", "method")
    return pd.DataFrame(
        {name: case[name] for name in labels} | differences(case, fit) for case, fit in fits(count, reference)
    )


if __name__ == "__main__":
    table = trial(reference=Path(sys.argv[1]) if sys.argv[1:] else REFERENCE)
    agrees = table["eta"] <= AGREEMENT
    print(agrees.groupby(table["method"]).agg(["size", "sum", "mean"]), end="\n\n")
    print(table[~agrees][["family", "formula", "method", "eta", "score", "edf"]].to_string())
