"""Survival curves and models."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import formulasmooth as fs
from benchmarks.harness import Job, Python, R, report

COLUMNS = [f"x{j + 1}" for j in range(10)]
TERMS = " + ".join(COLUMNS)
FORMULA = f"Surv(time, status) ~ {TERMS}"


def cohort(n: int, days: bool = True) -> pd.DataFrame:
    """A third of the times are censored. In whole days they are heavily tied."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, len(COLUMNS)))
    event = 400 * rng.weibull(1.3, n) * np.exp(-x @ np.linspace(-0.3, 0.3, len(COLUMNS)))
    time = np.minimum(event, rng.exponential(900, n))
    data = pd.DataFrame(x, columns=COLUMNS).assign(status=1.0 * (time == event), centre=np.arange(n) % 50)
    time = np.ceil(time) if days else time
    return data.assign(time=time, entry=np.floor(time * rng.random(n) / 2))


def arrays(data: pd.DataFrame) -> tuple[np.ndarray, ...]:
    return np.asfortranarray(data[COLUMNS]), data["time"].to_numpy(), data["status"].to_numpy()


def cox_kernel(given: tuple[np.ndarray, ...]) -> object:
    """It has only Breslow's rule for ties, and prints nothing."""
    import edi_kernels

    return edi_kernels.fast_coxph_regression(*given)


def bounds(data: pd.DataFrame) -> tuple[np.ndarray, ...]:
    x, time, status = arrays(data)
    ends = (np.where(status, np.nan, end) for end in (time, np.inf))
    return np.asfortranarray(np.insert(x, 0, 1, axis=1)), np.where(status, time, np.nan), *ends


def weibull_kernel(given: tuple[np.ndarray, ...]) -> object:
    import edi_kernels

    return edi_kernels.fast_weibull_regression_general(*given)


def with_survival(function: str, data: pd.DataFrame) -> object:
    import survival

    return str(survival.model_summary(getattr(survival, function)(FORMULA, data)))


def with_statsmodels(data: pd.DataFrame) -> object:
    from statsmodels.duration.survfunc import SurvfuncRight

    curve = SurvfuncRight(data["time"], data["status"])
    return curve.quantile(0.5), curve.quantile_ci(0.5)


def in_r(call: str) -> R:
    return R(f"capture.output(print(summary({call})))", ("survival",))


def model_job(name: str, function: str, n: int, target: float, kernel: Python | None = None) -> Job:
    peers = {
        "R": in_r(f"{function}({FORMULA}, d)"),
        "survival": Python(partial(with_survival, function), "survival"),
    }
    peers |= {"edi-kernels": kernel} if kernel else {}
    return Job(
        name, partial(cohort, n), lambda data: report(getattr(fs, function)(FORMULA, data)), peers, target
    )


def after_the_fit(name: str, work: Callable[[Any], object], code: str) -> list[Job]:
    """A call on a fresh Cox model with late entry and distinct times. R is too slow for a million rows."""
    formula = f"Surv(entry, time, status) ~ {TERMS}"
    peers = {"R": R(code, ("survival",), f"m <- coxph({formula}, d, x = TRUE)")}
    ours = Python(work, prepare=lambda data: fs.coxph(formula, data))
    return [
        Job(f"{name} of `coxph`, 2e4 x 10, late entry", partial(cohort, 20_000, False), ours, peers, 2),
        Job(f"{name} of `coxph`, 1e6 x 10, late entry", partial(cohort, 10**6, False), ours),
    ]


JOBS = [
    model_job("`coxph`, 2e5 x 10, with ties", "coxph", 200_000, 1, Python(cox_kernel, "edi_kernels", arrays)),
    model_job("`coxph`, 200 x 10", "coxph", 200, 2),
    model_job("`survreg`, 2e5 x 10", "survreg", 200_000, 1, Python(weibull_kernel, "edi_kernels", bounds)),
    model_job("`survreg`, 200 x 10", "survreg", 200, 2),
    Job(
        "`survfit`, 1e6 distinct times",
        lambda: cohort(10**6, False)[["time", "status"]],
        lambda data: str(fs.survfit("Surv(time, status) ~ 1", data).summary()),
        {
            "statsmodels": Python(with_statsmodels),
            "R": R("capture.output(survfit(Surv(time, status) ~ 1, d))", ("survival",)),
        },
        1,
    ),
    Job(
        "`coxph` with a smooth and 50 centres, 2e4",
        partial(cohort, 20_000),
        lambda data: report(fs.coxph("Surv(time, status) ~ s(x1) + x2 + (1 | centre)", data)),
        {
            "R, with a given df": in_r(
                "coxph(Surv(time, status) ~ pspline(x1) + x2 + frailty(centre, 'gaussian'), d)"
            )
        },
    ),
    *after_the_fit(
        "Schoenfeld residuals", lambda fit: fit.schoenfeld_residuals, 'residuals(m, "schoenfeld")'
    ),
    *after_the_fit("robust errors", lambda fit: fit.vcov(cov="HC0"), 'crossprod(residuals(m, "dfbeta"))'),
    *after_the_fit("concordance", lambda fit: fit.concordance, "concordance(m)"),
    *after_the_fit("the test of proportional hazards", lambda fit: fit.proportional_hazards(), "cox.zph(m)"),
]
