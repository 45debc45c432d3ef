"""How often the 95% limits of survival models cover the truth.

Run ``python -m benchmarks.survival_coverage [draws]``. Each sample has 300 rows, of which about a third are
censored. A grouped one has 30 groups, and a matched one 75 sets of a case and three controls.
"""

import sys
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.integrate import quad
from scipy.special import log_ndtr

import formulasmooth as fs

ROWS, GROUPS, SET = 300, 30, 4
SLOPE, SHAPE = 0.5, 1.5  # the cumulative hazard is time**SHAPE * exp(SLOPE * x)
LAST, TIME = 2.5, 1.0  # censoring is uniform up to the first, and curves are read at the second
NEW = {"x": [1.0]}
RESPONSE = "Surv(time, status)"


def cohort(rng: np.random.Generator, eta: Any, shared: Any = None, **columns: Any) -> pd.DataFrame:
    """Censored Weibull times. Normal values that rows share make a copula, which keeps the margins."""
    latent = rng.normal(size=ROWS)
    if shared is not None:
        latent = (latent + shared) / np.sqrt(2)
    time = (-log_ndtr(latent) / np.exp(eta)) ** (1 / SHAPE)
    end = rng.uniform(0, LAST, ROWS)
    return pd.DataFrame({"time": np.minimum(time, end), "status": time < end, **columns})


def covers(limits: pd.DataFrame, truth: Any) -> float:
    """The share of the rows whose limits hold the truth. A missing limit counts as a miss."""
    return float(np.mean((limits["lower"] < truth) & (truth < limits["upper"])))


def models(rng: np.random.Generator) -> Iterator[tuple[str, float]]:
    x, g = rng.normal(size=ROWS), np.arange(ROWS) % GROUPS
    data = cohort(rng, SLOPE * x, x=x)
    cox = fs.coxph(f"{RESPONSE} ~ x", data)
    yield "Cox coefficient", covers(cox.confint(), SLOPE)
    yield "Cox coefficient, tied", covers(cox.update("Surv(ceiling(10 * time), status) ~ x").confint(), SLOPE)
    yield "Cox curve", covers(cox.survival(NEW, times=TIME), np.exp(-(TIME**SHAPE) * np.exp(SLOPE)))
    median = (np.log(2) / np.exp(SLOPE)) ** (1 / SHAPE)
    yield "Weibull median", covers(fs.survreg(f"{RESPONSE} ~ x", data).quantiles(0.5, NEW), median)

    dose, shared, frailty = rng.normal(size=(3, GROUPS))[:, g]
    clustered = fs.coxph(f"{RESPONSE} ~ x", cohort(rng, SLOPE * dose, shared, x=dose, g=g))
    yield "Cox coefficient, clustered", covers(clustered.confint(cluster="g"), SLOPE)
    yield "Cox coefficient, clusters ignored", covers(clustered.confint(), SLOPE)
    mixed = fs.coxph(f"{RESPONSE} ~ x + (1 | g)", cohort(rng, SLOPE * x + frailty / 2, x=x, g=g))
    yield "Cox coefficient, random term", covers(mixed.confint(), SLOPE)

    u = rng.uniform(-np.pi, np.pi, ROWS)
    smooth = fs.coxph(f"{RESPONSE} ~ s(u)", data := cohort(rng, np.sin(u), u=u))
    band = smooth.predict(data, type="link", interval="confidence")
    yield "Cox smooth, over its rows", covers(band, np.sin(u) - np.sin(u).mean())

    # The case of a set is drawn in proportion to its rows' odds.
    noisy = (SLOPE * x + rng.gumbel(size=ROWS)).reshape(-1, SET)
    case = (noisy == noisy.max(axis=1, keepdims=True)).ravel()
    matched = {"case": case, "x": x, "set": np.arange(ROWS) // SET}
    yield "clogit coefficient", covers(fs.clogit("case ~ x + strata(set)", matched).confint(), SLOPE)


def curves(rng: np.random.Generator) -> Iterator[tuple[str, float]]:
    data = cohort(rng, 0.0)
    fit, chance = fs.survfit(f"{RESPONSE} ~ 1", data), np.exp(-(TIME**SHAPE))
    yield "Kaplan-Meier curve", covers(fit.survival(TIME), chance)
    yield "Kaplan-Meier median", covers(fit.quantiles(0.5), np.log(2) ** (1 / SHAPE))
    area = quad(lambda time: np.exp(-(time**SHAPE)), 0, TIME)[0]
    yield "Restricted mean", covers(fit.restricted_mean(TIME), area)
    data["status"] *= rng.choice([1, 2], ROWS, p=[0.3, 0.7])
    risks = fs.survfit("Surv(time, factor(status)) ~ 1", data)
    yield "Incidence", covers(risks.incidence(TIME)[:1], 0.3 * (1 - chance))


def coverage(draws: int) -> pd.Series:
    """For each quantity, the share of the limits that cover it."""
    rng = np.random.default_rng(0)
    return pd.DataFrame([dict([*models(rng), *curves(rng)]) for _ in range(draws)]).mean()


if __name__ == "__main__":
    warnings.simplefilter("ignore", fs.FitWarning)
    print(coverage(int(sys.argv[1]) if sys.argv[1:] else 600).round(3).to_string())
