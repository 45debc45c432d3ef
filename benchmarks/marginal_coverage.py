"""Coverage of 95% limits for contrasts and average slopes. Run: ``python -m benchmarks.marginal_coverage``.

Each draw is a new response, a new fit and a new table. Tukey's limits must all hold at once.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

import formulasmooth as fs

DRAWS = 2000  # the standard error of a share near 95% is then 0.5%
Draw = Callable[[], np.ndarray]  # whether each limit held, for a new response


def held(table: pd.DataFrame, truth: np.ndarray) -> np.ndarray:
    return (table["lower"].to_numpy() <= truth) & (truth <= table["upper"].to_numpy())


def tukey(sizes: list[int], rng: np.random.Generator) -> Draw:
    level = np.repeat(np.arange(len(sizes)), sizes)
    data = pd.DataFrame({"g": level, "x": rng.normal(size=len(level))})
    earlier, later = np.triu_indices(len(sizes), 1)

    def draw() -> np.ndarray:
        fit = fs.lm("y ~ factor(g) + x", data.assign(y=level + data["x"] + rng.normal(size=len(level))))
        return held(fs.contrasts(fit, "g"), earlier - later).all(keepdims=True)

    return draw


def logistic(rng: np.random.Generator, n: int = 500) -> Draw:
    x, z, treated = rng.normal(size=n), rng.uniform(1, 5, n), rng.integers(2, size=n)
    data, rest = pd.DataFrame({"x": x, "z": z, "treated": treated}), 0.8 * x - np.log(z) + 0.5
    p = expit(rest + 0.7 * treated)
    truth = np.mean([0.8 * p * (1 - p), -p * (1 - p) / z, expit(rest + 0.7) - expit(rest)], axis=1)

    def draw() -> np.ndarray:
        fit = fs.glm("y ~ x + log(z) + treated", data.assign(y=rng.binomial(1, p)), family="binomial")
        return held(fs.slopes(fit), truth)

    return draw


def classes(method: str, rng: np.random.Generator, n: int = 300) -> Draw:
    """The three probabilities of the treated at x = 0, their average slopes, and the contrasts."""
    data = pd.DataFrame({"x": rng.normal(size=n), "treated": rng.integers(2, size=n)})

    def probabilities(eta: np.ndarray) -> np.ndarray:
        if method == "ordinal":
            return np.diff(expit(np.array([-np.inf, -0.5, 1, np.inf]) - eta[:, None]))
        return softmax(np.outer(eta, [0, 1, -0.5]), axis=1)

    eta, cells = (0.8 * data["x"] + 0.7 * data["treated"]).to_numpy(), probabilities(np.array([0, 0.7]))
    slopes = 0.8 * (probabilities(eta + 1e-6) - probabilities(eta - 1e-6)).mean(axis=0) / 2e-6
    contrasts = np.array([-0.7]) if method == "ordinal" else cells[0] - cells[1]

    def draw() -> np.ndarray:
        y = rng.multinomial(1, probabilities(eta)).argmax(axis=1)
        fit = fs.classify("y ~ x + treated", data.assign(y=y), method=method)  # type: ignore[arg-type]
        return np.r_[
            held(fs.means(fit, "treated", at={"x": 0, "treated": 1}), cells[1]),
            held(fs.slopes(fit, "x"), slopes),
            held(fs.contrasts(fit, "treated", at={"x": 0}), contrasts),
        ]

    return draw


def curve(model: Callable[..., fs.Regression], rng: np.random.Generator, n: int = 100) -> Draw:
    x = rng.uniform(0, 3, n)

    def draw() -> np.ndarray:
        fit = model("y ~ x", pd.DataFrame({"x": x, "y": np.sin(x) + rng.normal(0, 0.5, n)}))
        return held(fs.slopes(fit), np.cos(x).mean(keepdims=True))

    return draw


CASES: dict[str, Callable[[np.random.Generator], Draw]] = {
    "Tukey, equal groups": partial(tukey, [4] * 6),
    "Tukey, unequal groups": partial(tukey, [3, 5, 8, 12, 20]),
    "slopes, logistic": logistic,
    "means, slopes and contrasts, ordinal": partial(classes, "ordinal"),
    "means, slopes and contrasts, multinomial": partial(classes, "logistic"),
    "slope, loess": partial(curve, fs.loess),
    "slope, smoothing spline": partial(curve, partial(fs.smooth_spline, edf=6)),
}


def coverage(name: str, draws: int = DRAWS) -> np.ndarray:
    """The share of draws in which each limit held."""
    draw = CASES[name](np.random.default_rng(0))
    return np.mean([draw() for _ in range(draws)], axis=0)


if __name__ == "__main__":
    for case in CASES:
        print(f"{case}: {', '.join(f'{share:.1%}' for share in coverage(case))}", flush=True)
