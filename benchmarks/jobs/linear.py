"""``lm``, with its summary and hat values."""

import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd

import formulasmooth as fs
from benchmarks.harness import Job, Python, R, report


def table(n: int, numeric: int, levels: int) -> pd.DataFrame:
    """Normal columns ``x1...``, a text column ``g`` and a response ``y`` that depends on them."""
    rng = np.random.default_rng(0)
    x, group = rng.normal(size=(n, numeric)), rng.integers(levels, size=n)
    data = pd.DataFrame(x, columns=[f"x{j + 1}" for j in range(numeric)])
    labels = np.array([f"level{level:03}" for level in range(levels)])
    return data.assign(g=labels[group], y=x @ rng.normal(size=numeric) + group / levels + rng.normal(size=n))


def formula(numeric: int) -> str:
    return "y ~ " + " + ".join(f"x{j + 1}" for j in range(numeric)) + " + I(x1**2) + g"


def with_statsmodels(text: str, data: pd.DataFrame) -> object:
    import statsmodels.formula.api as smf

    fit = smf.ols(text, data).fit()
    return str(fit.summary()), fit.get_influence().hat_matrix_diag


def lm_job(name: str, n: int, numeric: int, levels: int, target: float) -> Job:
    text = formula(numeric)
    shown = "capture.output(print(summary(m))); hatvalues(m)"
    peers = {
        "R": R(f"m <- lm({text}, d); {shown}"),
        "fixest": R(f"m <- feols({text}, d); {shown}", ("fixest",), "setFixest_nthreads(0)"),
        "statsmodels": Python(partial(with_statsmodels, text)),
    }
    return Job(
        name, partial(table, n, numeric, levels), lambda data: report(fs.lm(text, data)), peers, target
    )


def fresh_process(imports: str, fit: str) -> Python:
    data = "pd.DataFrame({'x': range(30), 'y': [i * i % 7 for i in range(30)]})"
    code = f"import pandas as pd, {imports}; d = {data}; print({fit}.summary())"
    return Python(lambda _: subprocess.run([sys.executable, "-c", code], check=True, capture_output=True))


JOBS = [
    lm_job("`lm`, 300 rows, 5 terms", 300, 3, 3, 1),
    lm_job("`lm`, 1e6 x 31", 10**6, 10, 20, 6),
    lm_job("`lm`, 4e4 rows, a 500-level factor", 40_000, 3, 500, 6),
    Job(
        "start Python, import, print a small `lm`",
        pd.DataFrame,
        fresh_process("formulasmooth as fs", "fs.lm('y ~ x', d)"),
        {"statsmodels": fresh_process("statsmodels.formula.api as smf", "smf.ols('y ~ x', d).fit()")},
        2,
    ),
]
