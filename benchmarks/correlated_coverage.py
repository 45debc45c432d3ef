"""Coverage of 95% limits under correlated errors. Run: ``python -m benchmarks.correlated_coverage``.

A treatment is given to whole groups and has no effect. Groups differ in size, and patients drop out.
"""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.special import expit

import formulasmooth as fs

SAMPLES = 600  # the standard error of a share near 95% is then 0.9%
Limits = Iterator[tuple[str, pd.Series]]


def autoregression(rng: np.random.Generator, groups: int, length: int) -> np.ndarray:
    """It has variance 1 and an autocorrelation of 0.6."""
    return lfilter([0.8], [1, -0.6], rng.normal(size=(groups, length + 20)))[:, 20:].ravel()


def panel(rng: np.random.Generator, groups: int, length: int, dropout: float) -> pd.DataFrame:
    group, time = np.divmod(np.arange(groups * length), length)
    data = pd.DataFrame({"id": group, "time": time, "arm": group % 2, "x": rng.normal(size=len(time))})
    data = data.assign(noise=autoregression(rng, groups, length), effect=rng.normal(size=groups)[group])
    return data[time <= np.where(np.arange(groups) < 4, length, rng.geometric(dropout, groups))[group]]


def by_method(fit: fs.BasisFit, term: str) -> Limits:
    yield "own", fit.confint().loc[term]
    yield "KR", fit.confint(cov="KR").loc[term]
    yield "CR2", fit.confint(cov="CR2", cluster="id").loc[term]


def mixed(rng: np.random.Generator, groups: int) -> Limits:
    data = panel(rng, groups, 12, 0.2)
    data["y"] = 0.6 * data["effect"] + rng.normal(size=len(data))
    return by_method(fs.lmer("y ~ arm + x + (1 | id)", data), "arm")


def serial(rng: np.random.Generator, groups: int) -> Limits:
    return by_method(fs.gls("noise ~ arm + x", panel(rng, groups, 8, 0.15), "ar1(time | id)"), "arm")


def mmrm(rng: np.random.Generator, groups: int) -> Limits:
    """The difference at the last of three visits, on twice as many patients."""
    data = panel(rng, 2 * groups, 3, 0.2).assign(visit=lambda own: 2 - own["time"])
    formula = "I(noise * (1 + time / 2)) ~ arm * factor(visit)"
    return by_method(fs.gls(formula, data, "unstructured(visit | id)", "~ factor(visit)"), "arm")


def equations(rng: np.random.Generator, groups: int) -> Limits:
    data = panel(rng, groups, 30, 0.04)
    data["y"] = rng.binomial(1, expit(0.7 * data["effect"]))
    fit = fs.gee("y ~ arm + x", data, "binomial", "exchangeable(id)")
    yield "own", fit.confint().loc["arm"]
    yield "CR2", fit.confint(cov="CR2", cluster="id").loc["arm"]


def curve(rng: np.random.Generator, rows: int) -> Limits:
    """The error in the curve at one random row of one series."""
    x, at = np.linspace(0, 10, rows), rng.integers(rows)
    data = {"x": x, "y": np.sin(x) + 0.3 * autoregression(rng, 1, rows)}
    for name, correlation in ("own", "ar1(x)"), ("no correlation", None):
        fit = fs.gam("y ~ s(x, k=20)", data, correlation=correlation)
        yield name, fit.predict({"x": [x[at]]}, interval="confidence").iloc[0] - np.sin(x[at])


def report(name: str, design: Callable[[np.random.Generator, int], Limits], size: int) -> None:
    rng, covered, refused = np.random.default_rng(0), defaultdict(list), 0
    for _ in range(SAMPLES):
        try:
            for method, limits in design(rng, size):
                covered[method].append(limits["lower"] <= 0 <= limits["upper"])
        except fs.Error:
            refused += 1
    shares = ", ".join(f"{method} {np.mean(each):.1%}" for method, each in covered.items())
    print(f"{name}, {size}: {shares}; {refused} refused", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore", fs.FitWarning)
    for name, design in {"lmer": mixed, "gls, AR(1)": serial, "gls, MMRM": mmrm, "gee": equations}.items():
        for groups in 6, 10, 20:
            report(name, design, groups)
    report("gam, AR(1)", curve, 200)
