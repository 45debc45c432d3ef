"""The bootstrap of a small ``lm``, with the fit included."""

from functools import partial

import formulasmooth as fs
from benchmarks.harness import Job, Python, R
from benchmarks.jobs.workflow import candidates

JOBS = [
    Job(
        "`bootstrap`, 2,000 draws of an `lm`, 300 rows",
        partial(candidates, 300, 4),
        Python(lambda data: fs.bootstrap(fs.lm("y ~ .", data), draws=2000).tidy()),
        {"R boot": R("boot::boot(d, function(d, i) coef(lm(y ~ ., d[i, ])), R = 2000)")},
        20,
    ),
    Job(
        "`bootstrap` with a statistic, 500 refits of an `lm`, 100 rows",
        partial(candidates, 100, 3),
        Python(lambda data: fs.bootstrap(fs.lm("y ~ .", data), lambda fit: fit.r_squared, draws=500).tidy()),
        {"R boot": R("boot::boot(d, function(d, i) summary(lm(y ~ ., d[i, ]))$r.squared, R = 500)")},
        2,
    ),
]
