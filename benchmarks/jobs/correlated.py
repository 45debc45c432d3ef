"""Correlated errors."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.special import expit

import formulasmooth as fs
from benchmarks.harness import Job, R, report

COLUMNS = [f"x{j + 1}" for j in range(10)]
TERMS = " + ".join(COLUMNS)
MMRM = "y ~ x1 + arm * factor(time)"


def panel(n: int, length: int) -> pd.DataFrame:
    """Series of one length, whose errors have an autocorrelation of 0.6."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, len(COLUMNS)))
    eta = x @ np.linspace(-0.3, 0.3, len(COLUMNS))
    eta += lfilter([0.8], [1, -0.6], rng.normal(size=(n // length, length))).ravel()
    data = pd.DataFrame(x, columns=COLUMNS).assign(y=eta, event=rng.binomial(1, expit(eta)))
    return data.assign(id=np.arange(n) // length, time=np.arange(n) % length + 1)


def trial() -> pd.DataFrame:
    """1,000 patients and 8 visits. A third drop out, and one visit in twenty is missed."""
    data, rng = panel(8000, 8), np.random.default_rng(1)
    kept = (data["time"] <= rng.geometric(0.055, 1000).repeat(8)) & (rng.random(8000) > 0.05)
    return data.assign(y=data["y"] * (1 + data["time"] / 8), arm=np.where(data["id"] % 2, "b", "a"))[kept]


def mmrm(data: pd.DataFrame) -> fs.GlsFit:
    return fs.gls(MMRM, data, "unstructured(time | id)", "~ factor(time)")


def in_r(call: str, package: str) -> dict[str, R]:
    return {package: R(f"capture.output(print(summary({call})))", (package,))}


def autoregressive(data: pd.DataFrame) -> object:
    return report(fs.gls(f"y ~ {TERMS}", data, "ar1(time | id)"))


JOBS = [
    Job(
        "`gls` with AR(1), 2e4 x 10, series of ten",
        partial(panel, 20_000, 10),
        autoregressive,
        in_r(f"gls(y ~ {TERMS}, d, corAR1(form = ~ time | id))", "nlme"),
        5,
    ),
    Job(
        "`gls` with AR(1), 200 x 10",
        partial(panel, 200, 10),
        autoregressive,
        in_r(f"gls(y ~ {TERMS}, d, corAR1(form = ~ time | id))", "nlme"),
        2,
    ),
    Job("`gls` with AR(1), one series of 1e5 x 10", partial(panel, 10**5, 10**5), autoregressive),
    Job("`gls` with AR(1), one series of 1e6 x 10", partial(panel, 10**6, 10**6), autoregressive),
    Job(
        "`gls`, an MMRM of 1,000 patients and 8 visits",
        trial,
        lambda data: report(mmrm(data)),
        in_r(f"gls({MMRM}, d, corSymm(form = ~ time | id), varIdent(form = ~ 1 | time))", "nlme"),
        2,
    ),
    Job(
        "`gls`, an MMRM of 1,000 patients with Kenward-Roger contrasts",
        trial,
        lambda data: fs.contrasts(mmrm(data), "arm", by="time", cov="KR"),
    ),
    Job(
        "Logistic `gee`, 1e5 x 10, groups of ten",
        partial(panel, 10**5, 10),
        lambda data: report(fs.gee(f"event ~ {TERMS}", data, "binomial", "exchangeable(id)")),
        in_r(f"geeglm(event ~ {TERMS}, binomial, d, id = id, corstr = 'exchangeable')", "geepack"),
        10,
    ),
    Job(
        "`lmer` with AR(1), 2e4 x 10, series of ten",
        partial(panel, 20_000, 10),
        lambda data: report(fs.lmer(f"y ~ {TERMS} + (1 | id)", data, correlation="ar1(time | id)")),
        in_r(f"lme(y ~ {TERMS}, d, ~ 1 | id, corAR1(form = ~ time | id))", "nlme"),
        2,
    ),
    Job(
        "`gam` with AR(1), 2,000 rows, series of fifty",
        partial(panel, 2000, 50),
        lambda data: report(fs.gam("y ~ s(x1) + s(x2)", data, correlation="ar1(time | id)")),
        in_r("gamm(y ~ s(x1) + s(x2), data = d, correlation = corAR1(form = ~ time | id))$gam", "mgcv"),
        2,
    ),
]
