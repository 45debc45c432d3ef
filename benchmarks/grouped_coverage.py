"""Coverage of each tool's 95% limits on grouped data. Run: ``python -m benchmarks.grouped_coverage [WORD]``.

Every sample has new groups. A treatment is given to whole groups and has no effect, and x has slope 0.5.
"""

import itertools
import sys
import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.special import expit

import formulasmooth as fs

SAMPLES = 1000  # the standard error of a share near 95% is then 0.7%
DRAWS = 39  # of the bootstrap; 2.5% of 40 is a whole rank
SLOPE, NEW = 0.5, pd.DataFrame({"x": [0.0], "arm": ["new"]})
Check = Callable[[fs.Regression], bool]


def sample(rng: np.random.Generator, groups: int, size: int) -> pd.DataFrame:
    g = np.repeat(np.arange(groups), size)
    x, effects = rng.normal(size=len(g)), rng.normal(size=groups)[g]
    eta = SLOPE * x + effects
    columns = {"g": np.char.add("g", g.astype(str)), "arm": np.where(g % 2, "new", "control"), "x": x}
    responses = {"y": eta + rng.normal(size=len(g)), "count": rng.poisson(np.exp(1 + eta - effects / 2))}
    return pd.DataFrame(columns | responses | {"event": rng.binomial(1, expit(eta + effects - 1))})


def holds(row: pd.Series, truth: float) -> bool:
    return bool(row["lower"] <= truth <= row["upper"])


def checks(term: str, effect: float, mean: float | None, robust: bool) -> dict[str, Check]:
    """The tools' limits for one coefficient and, if it is given, for the mean on the link scale at x = 0."""
    out: dict[str, Check] = {"confint": lambda fit: holds(fit.confint().loc[term], effect)}
    if robust:
        out["cluster"] = lambda fit: holds(fit.confint(cluster="g").loc[term], effect)
        out["HC3"] = lambda fit: holds(fit.confint(cov="HC3").loc[term], effect)
    if mean is not None:
        out["means"] = lambda fit: holds(fs.means(fit, "arm", at={"x": 0}, type="link").iloc[0], mean)
        out["contrasts"] = lambda fit: holds(fs.contrasts(fit, "arm").iloc[0], 0)
        out["predict"] = lambda fit: holds(
            fit.predict(NEW, type="link", random=False, interval="confidence").iloc[0], mean
        )
    out["slopes"] = lambda fit: holds(fs.slopes(fit, "x" if term == "x" else "arm").iloc[0], effect)
    seeds = itertools.count()  # with one seed, every sample would share the luck of the same few draws
    out["bootstrap"] = lambda fit: holds(fs.bootstrap(fit, None, DRAWS, next(seeds)).tidy().loc[term], effect)
    return out


def holds_curve(fit: fs.Regression, interval: str, x: list[float]) -> bool:
    """Whether the population's limits hold at all these values."""
    limits = fit.predict({"x": x, "arm": ["new"] * len(x)}, random=False, interval=interval)
    truth = SLOPE * np.array(x) + np.sin(2 * np.array(x))
    return bool(((limits["lower"] <= truth) & (truth <= limits["upper"])).all())


CURVE: dict[str, Check] = {
    "confint": lambda fit: holds(fit.confint().loc["armnew"], 0),
    "predict": lambda fit: holds_curve(fit, "confidence", [0.5]),
    "band": lambda fit: holds_curve(fit, "simultaneous", np.linspace(-2, 2, 41).tolist()),
}
RANDOM = 'x + arm + s(g, bs="re")'
# The number of groups, their size, the fit and its checks.
CASES = {
    "gam by GCV": (20, 15, lambda d: fs.gam(f"y ~ {RANDOM}", d), checks("armnew", 0, 0, True)),
    "Poisson gam by REML": (
        30,
        8,
        lambda d: fs.gam(f"count ~ {RANDOM}", d, "poisson", method="reml"),
        checks("armnew", 0, 1, True),
    ),
    "curve beside (1 | g)": (30, 8, lambda d: fs.gam("I(y + sin(2 * x)) ~ s(x) + arm + (1 | g)", d), CURVE),
    "lmer": (20, 15, lambda d: fs.lmer("y ~ x + arm + (1 | g)", d), checks("armnew", 0, 0, False)),
    "logistic glmer": (
        150,
        3,
        lambda d: fs.glmer("event ~ x + arm + (1 | g)", d),
        checks("armnew", 0, -1, False),
    ),
    "absorbed pairs": (150, 2, lambda d: fs.lm("y ~ x | g", d), checks("x", SLOPE, None, False)),
}


def coverage(name: str) -> dict[str, float]:
    """The share of samples in which each tool's limits held."""
    (groups, size, model, tools), rng = CASES[name], np.random.default_rng(0)
    held: dict[str, list[bool]] = {tool: [] for tool in tools}
    for _ in range(SAMPLES):
        fit = model(sample(rng, groups, size))
        for tool, check in tools.items():
            held[tool].append(check(fit))
    return {tool: float(np.mean(each)) for tool, each in held.items()}


if __name__ == "__main__":
    warnings.simplefilter("ignore", fs.FitWarning)
    for case in CASES:
        if all(word in case for word in sys.argv[1:]):
            print(
                f"{case}: {', '.join(f'{k} {share:.1%}' for k, share in coverage(case).items())}", flush=True
            )
