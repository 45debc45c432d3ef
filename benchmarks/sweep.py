"""Times every public call on every model: ``python -m benchmarks.sweep [MODEL ...] [--scaling]``."""

import argparse
import time
import tracemalloc
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import formulasmooth as fs
from benchmarks.harness import duration, report
from benchmarks.jobs import linear

QUICK = 0.2  # seconds; a call that takes less is repeated, and its best time counts
COMPILED_ROWS = 30_000  # enough to load the compiled loops, which is kept off the clock

# Each model's formula, the options that fix its smoothness, and those that tune it.
MODELS: dict[str, tuple[str, dict[str, Any], dict[str, Any] | None]] = {
    "lm": ("y ~ x + z", {}, None),
    "ridge": ("y ~ x + z", {"penalty": 1.0}, {}),
    "knn": ("y ~ x", {"k": 20}, {}),
    "locpoly": ("y ~ x", {"bandwidth": 0.3}, {}),
    "loess": ("y ~ x", {"span": 0.3}, {"span": "loocv"}),
    "smooth_spline": ("y ~ x", {"penalty": 1e-3}, {}),
    "gam": ("y ~ s(x) + z", {}, None),
    "glm": ("count ~ x + z", {"family": "poisson"}, None),
}
CURVES = ("knn", "locpoly", "loess", "smooth_spline")


def wave(n: int, seed: int = 0) -> pd.DataFrame:
    """A noisy sine of ``x``, with a second predictor, a factor and a count."""
    rng = np.random.default_rng(seed)
    x, z = rng.uniform(0, 10, n), rng.normal(size=n)
    columns = {"x": x, "z": z, "g": pd.Categorical.from_codes(rng.integers(3, size=n), list("abc"))}
    return pd.DataFrame(columns).assign(y=np.sin(x) + rng.normal(0, 0.4, n), count=rng.poisson(1 + x / 5))


def calls(name: str, n: int) -> tuple[Callable[[], Any], dict[str, Callable[[Any], object]]]:
    """How to fit a model on n rows, and each call to time on a fresh fit."""
    (formula, fixed, tuned), data, new = MODELS[name], wave(n), wave(n, seed=1)
    model, one = getattr(fs, name), new.head(1)
    fit = partial(model, formula, data, **fixed)
    line = fs.lm("y ~ x", data) if name != "glm" else model("count ~ x", data, **fixed)
    found: dict[str, Callable[[Any], object]] = {
        "fit": lambda _: fit(),
        "summary": report,
        "predict, one row": lambda m: m.predict(one),
        "predict, n rows": lambda m: m.predict(new),
        "confidence interval": lambda m: m.predict(new, interval="confidence"),
        "augment": lambda m: m.augment(),
        "influence": lambda m: m.influence(),
        "cross_validate": fs.cross_validate,
    }
    if name != "ridge":
        found["anova against a line"] = lambda m: fs.anova(line, m)
    if name != "glm":
        found["prediction interval"] = lambda m: m.predict(new, interval="prediction")
        found["simultaneous band"] = lambda m: m.predict(new, interval="simultaneous")
        found["robust band"] = lambda m: m.predict(new, interval="confidence", robust=True)
        found["bias_variance"] = lambda m: fs.bias_variance(m, lambda d: np.sin(d.x), 0.4)
    if tuned is not None:
        found["tuned fit"] = lambda _: model(formula, data, **tuned)
    if name in CURVES:
        found["fit per level"] = lambda _: model(formula + " + g", data, **fixed)
    if name in CURVES[1:]:
        found["derivative"] = lambda m: m.predict(new, derivative=1, interval="confidence")
    if name == "loess":
        found["robust fit"] = lambda _: fit(family="symmetric")
        found["interpolated fit and summary"] = lambda _: report(fit(surface="interpolate"))
    return fit, found


def seconds(call: Callable[[Any], object], prepare: Callable[[], Any]) -> float:
    """The best time of up to five calls, each on something freshly prepared."""
    times: list[float] = []
    deadline = time.perf_counter() + QUICK
    while not times or (len(times) < 5 and time.perf_counter() < deadline):
        argument, began = prepare(), time.perf_counter()
        call(argument)
        times.append(time.perf_counter() - began)
    return min(times)


def row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def sweep(names: list[str], sizes: list[int], words: list[str]) -> None:
    """A row for each model and call, and a column for each size."""
    row("Model", "Call", *(f"{n:,} rows" for n in sizes))
    row(*["---"] * (2 + len(sizes)))
    for name in names:
        calls(name, COMPILED_ROWS)[0]()
        each = [calls(name, n) for n in sizes]
        for label in each[0][1]:
            if not words or any(word in label for word in words):
                row(name, label, *(duration(seconds(found[label], fit)) for fit, found in each))


def scaling(names: list[str], n: int) -> None:
    """For a fit with its summary: the peak of memory beyond the data, and the time at ten times the rows."""
    row("Model", f"Peak bytes a row at {n:,}", f"{n:,} rows", f"{10 * n:,} rows", "Ratio")
    row(*["---"] * 5)
    for name in names:
        formula, fixed, _ = MODELS[name]
        make, label = wave, name
        if name == "lm":
            make, formula = partial(linear.table, numeric=10, levels=20), linear.formula(10)
            label = "lm, 31 columns (a model matrix is 248 bytes a row)"

        def job(data: pd.DataFrame, name: str = name, formula: str = formula, fixed: Any = fixed) -> object:
            return report(getattr(fs, name)(formula, data, **fixed))

        data = make(n)
        job(data)
        tracemalloc.start()
        job(data)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        small, large = (seconds(job, partial(make, rows)) for rows in (n, 10 * n))
        row(label, f"{peak / n:.0f}", duration(small), duration(large), f"{large / small:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description="Time every public call.")
    parser.add_argument("models", nargs="*", default=list(MODELS), help=f"any of {', '.join(MODELS)}")
    parser.add_argument("--rows", nargs="+", type=float, default=[1e2, 1e4, 1e6], help="the sizes to time")
    parser.add_argument("--calls", nargs="+", default=[], help="only calls whose name holds one of these")
    parser.add_argument(
        "--scaling", action="store_true", help="peak memory at the last size, and the time at ten times that"
    )
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", fs.FitWarning)
    if arguments.scaling:
        scaling(arguments.models, int(arguments.rows[-1]))
    else:
        sweep(arguments.models, [int(n) for n in arguments.rows], arguments.calls)
