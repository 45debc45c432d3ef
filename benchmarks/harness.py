"""Times one job: ours and each peer, on the same data, in one run."""

import importlib.util
import math
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

BUDGET = 2.0  # seconds of repeats for each entrant; the best repeat counts
QUICK, ROUNDS = 0.01, 4  # an entrant that takes fewer seconds than this gets so many turns


@dataclass(frozen=True)
class Python:
    """A call on the frame, or on what ``prepare`` makes of it off the clock before each repeat."""

    work: Callable[[Any], object]
    needs: str | None = None  # a module; the entrant is skipped without it
    prepare: Callable[[pd.DataFrame], Any] = lambda data: data

    def seconds(self, data: pd.DataFrame) -> float | None:
        if self.needs and not importlib.util.find_spec(self.needs):
            return None
        times: list[float] = []
        deadline = math.inf
        while len(times) < 2 or (time.perf_counter() < deadline and len(times) < 300):
            argument = self.prepare(data)
            began = time.perf_counter()
            self.work(argument)
            times.append(time.perf_counter() - began)
            deadline = min(deadline, time.perf_counter() + BUDGET)  # the first call only warms up
        return min(times)


@dataclass(frozen=True)
class R:
    """R code on the frame ``d``, run with default BLAS threads and with one. ``prepare`` is off the clock."""

    code: str
    packages: tuple[str, ...] = ()
    prepare: str = ""

    def seconds(self, data: pd.DataFrame) -> float | None:
        if not shutil.which("Rscript"):
            return None
        with tempfile.TemporaryDirectory() as folder:
            script = Path(folder, "job.R")
            script.write_text(self._script(data, Path(folder)))
            times = []
            for threads in ({}, {"OPENBLAS_NUM_THREADS": "1"}):
                command = ["Rscript", script.name]
                done = subprocess.run(
                    command, cwd=folder, env=os.environ | threads, capture_output=True, text=True
                )
                if done.returncode == 3:
                    return None
                if done.returncode:
                    raise RuntimeError(done.stderr)
                times.append(float(done.stdout.split()[-1]))
        return min(times)

    def _script(self, data: pd.DataFrame, folder: Path) -> str:
        columns = []
        for i, (name, column) in enumerate(data.items()):
            if pd.api.types.is_numeric_dtype(column):
                column.to_numpy(float).tofile(folder / str(i))
                columns.append(f'`{name}` = readBin("{i}", "double", {len(data)})')
            else:
                (folder / str(i)).write_text("\n".join(column) + "\n")
                columns.append(f'`{name}` = readLines("{i}")')
        loads = [f"if (!suppressMessages(require({name}))) quit(status = 3)" for name in self.packages]
        return "\n".join([*loads, f"d <- data.frame({', '.join(columns)})", self.prepare]) + (
            f"""
            job <- function() {{ {self.code} }}
            times <- c()
            while (sum(times) < {BUDGET} && length(times) < 300) {{
              began <- Sys.time(); job(); times <- c(times, as.numeric(Sys.time() - began, units = "secs"))
            }}
            cat("\\n", min(times))
            """
        )


@dataclass(frozen=True)
class Job:
    """``target`` is the least ratio wanted of the best peer's time to ours."""

    name: str
    data: Callable[[], pd.DataFrame]
    ours: Python | Callable[[pd.DataFrame], object]
    peers: dict[str, Python | R] = field(default_factory=dict)
    target: float | None = None

    def row(self, with_peers: bool = True) -> list[str]:
        data = self.data()
        entrants = {"": self.ours if isinstance(self.ours, Python) else Python(self.ours)}
        timed = _best_times(entrants | (self.peers if with_peers else {}), data)
        ours = timed.pop("")
        ran = {name: seconds for name, seconds in timed.items() if seconds is not None}
        peers = "; ".join(f"{name} {duration(seconds)}" for name, seconds in timed.items())
        ratio = min(ran.values()) / ours if ran and ours else None
        missed = ", missed" if ratio and self.target and ratio < self.target else ""
        target = f"{self.target:g}x{missed}" if self.target else ""
        return [self.name, duration(ours), peers, f"{ratio:.3g}x" if ratio else "", target]


def _best_times(entrants: dict[str, Python | R], data: pd.DataFrame) -> dict[str, float | None]:
    """Each entrant's best time. The quickest take turns again, as a machine's speed drifts over seconds."""
    best = {name: entrant.seconds(data) for name, entrant in entrants.items()}
    for _ in range(ROUNDS - 1):
        for name, seconds in best.items():
            if seconds is not None and seconds < QUICK:
                best[name] = min(seconds, entrants[name].seconds(data) or seconds)
    return best


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "not installed"
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def report(fit: Any) -> object:
    """The whole job after fitting: the printed summary, the hat values and the effective df."""
    return str(fit.summary()), fit.hatvalues, fit.edf
