"""Jobs where a peer does less than we do."""

from functools import partial

import formulasmooth as fs
from benchmarks.harness import Job, R, report
from benchmarks.jobs.linear import formula, table
from benchmarks.jobs.local import BANDWIDTH, wave


def absorbed(name: str, n: int, numeric: int, levels: int) -> Job:
    text = formula(numeric)
    code = f"capture.output(print(summary(feols({text.replace('+ g', '| g')}, d))))"
    peers = {"fixest, factor absorbed": R(code, ("fixest",), "setFixest_nthreads(0)")}
    return Job(name, partial(table, n, numeric, levels), lambda data: report(fs.lm(text, data)), peers)


JOBS = [
    Job(
        "`locpoly`, Gaussian, 1e6",
        partial(wave, 10**6),
        lambda data: report(fs.locpoly("y ~ x", data, bandwidth=BANDWIDTH)),
        {"KernSmooth, binned grid": R(f"locpoly(d$x, d$y, bandwidth = {BANDWIDTH})", ("KernSmooth",))},
    ),
    absorbed("`lm`, 1e6 x 31", 10**6, 10, 20),
    absorbed("`lm`, 4e4 rows, a 500-level factor", 40_000, 3, 500),
]
