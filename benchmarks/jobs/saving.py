"""Loading a large fit and predicting five rows, beside the fit itself. Loading should take under a tenth."""

import pickle
import tempfile
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import IO, Any

import pandas as pd

import formulasmooth as fs
from benchmarks.harness import Job, Python
from benchmarks.jobs.additive import THIN_PLATE
from benchmarks.jobs.course import sparse_signal
from benchmarks.jobs.mixed import LOGISTIC, slopes
from benchmarks.jobs.penalised import curves

Frames = Callable[[], pd.DataFrame]


def loading(name: str, make: Frames, model: Callable[[pd.DataFrame], Any]) -> Iterator[Job]:
    """A job for a file, and one for a pickle. The peer is the fit."""

    @cache
    def saved() -> tuple[IO[bytes], bytes, pd.DataFrame]:
        fit, file = model(data := make()), tempfile.NamedTemporaryFile()  # noqa: SIM115
        fit.save(file)
        file.flush()
        return file, pickle.dumps(fit), data.head().copy()

    readers = {"file": lambda own: fs.load(own[0].name), "pickle": lambda own: pickle.loads(own[1])}
    for kind, read in readers.items():
        ours = Python(partial(predicted, read), prepare=lambda _: saved())
        yield Job(f"{name}: load a {kind} and predict", make, ours, {"fitting": Python(model)}, 10)


def predicted(read: Callable[[Any], Any], saved: tuple[Any, ...]) -> object:
    return read(saved).predict(saved[2], interval="confidence")


JOBS = [
    *loading("`glmer`, 1e5 rows", partial(slopes, 10**5, 2000), partial(fs.glmer, LOGISTIC)),
    *loading("`gam`, 1e5 rows", partial(curves, 10**5, 3), partial(fs.gam, THIN_PLATE)),
    *loading("`gam`, 1e6 rows", partial(curves, 10**6, 3), partial(fs.gam, THIN_PLATE)),
    *loading(
        "`rlm` by MM, 1e4 x 10", partial(sparse_signal, 10**4, 10), partial(fs.rlm, "y ~ .", method="MM")
    ),
]
