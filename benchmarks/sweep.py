"""Times every public call on every model: ``python -m benchmarks.sweep [MODEL ...] [--scaling]``."""

import argparse
import itertools
import pickle
import re
import tempfile
import time
import tracemalloc
import warnings
from collections.abc import Callable
from functools import partial
from operator import methodcaller
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import formulasmooth as fs
from benchmarks.harness import duration, report
from benchmarks.jobs import linear

QUICK = 0.2  # seconds; a call that takes less is repeated, and its best time counts
COMPILED_ROWS = 30_000  # enough to load the compiled loops, which is kept off the clock

# Each model's formula, the options that fix its smoothness, and those that tune it.
# A name's first word is the function.
MODELS: dict[str, tuple[str, dict[str, Any], dict[str, Any] | None]] = {
    "lm": ("y ~ x + z + g", {}, None),
    "lm absorbed": ("y ~ x + z | site", {}, None),
    "ridge": ("y ~ x + z + g", {"penalty": 1.0}, {}),
    "lasso": ("y ~ x + z + g", {"penalty": 0.01}, {}),
    "rlm": ("y ~ x + z + g", {}, None),
    "rq": ("y ~ x + z + g", {}, None),
    "knn": ("y ~ x", {"k": 20}, {}),
    "locpoly": ("y ~ x", {"bandwidth": 0.3}, {}),
    "loess": ("y ~ x", {"span": 0.3}, {"span": "loocv"}),
    "smooth_spline": ("y ~ x", {"penalty": 1e-3}, {}),
    "knn surface": ("y ~ x + z", {"k": 20}, {}),
    "gam surface": ("y ~ te(x, z) + g", {}, None),
    "gam": ("y ~ s(x) + z + g", {}, None),
    "gam poisson": ("count ~ s(x) + z + g", {"family": "poisson"}, None),
    "glm": ("count ~ x + z + g", {"family": "poisson"}, None),
    "glm negative_binomial": ("count ~ x + z + g", {"family": "negative_binomial"}, None),
    "glm absorbed": ("count ~ x + z | site", {"family": "poisson"}, None),
    "lmer": ("y ~ x + z + g + (1 | site)", {}, None),
    "glmer": ("count ~ x + z + g + (1 | site)", {"family": "poisson"}, None),
    "lm instruments": ("y ~ x | site | z ~ v", {}, None),
    "lm sparse": ("y ~ x + z | pupil + site", {}, None),
    "lm large factor": ("y ~ x + z + g + site", {}, None),
    "glm large factor": ("count ~ x + z + g + site", {"family": "poisson"}, None),
    "lmer sparse": ("y ~ x + z + g + (1 | site) + (1 | pupil)", {}, None),
    "glmer sparse": ("count ~ x + z + g + (1 | site) + (1 | pupil)", {"family": "poisson"}, None),
    "gam groups": ("y ~ s(x) + z + g + (1 | site) + (1 | pupil)", {}, None),
    "glm zeros": ("count ~ x + z + g", {"family": "negative_binomial", "zero": "~ z"}, None),
    "glm beta": ("share ~ x + z + g", {"family": "beta"}, None),
    "gls": ("y ~ x + z + g", {"correlation": "ar1(visit | pupil)"}, None),
    "gee": ("count ~ x + z + g", {"family": "poisson", "correlation": "exchangeable(site)"}, None),
    "coxph": ("Surv(time, event) ~ x + z + g", {}, None),
    "survreg": ("Surv(time, event) ~ x + z + g", {}, None),
    "clogit": ("event ~ x + z + g + strata(pupil)", {}, None),
    **{
        f"classify {method}": ("grade ~ x + z", {"method": method}, None)
        for method in ("lda", "qda", "logistic", "ordinal", "knn")
    },
    "density": ("~ x", {}, {"bandwidth": "sj"}),
}
CURVES = ("knn", "locpoly", "loess", "smooth_spline")
SHAPES = ("even", "skewed", "tied", "levels")
SPECIAL = ("pupil", "visit", "v", "share", "time", "event")  # columns that only a few models use
DRAWS = 20  # of the bootstrap, whose time is in proportion to them
FORMULAS = itertools.count()


def wave(n: int, seed: int = 0, shape: str = "even") -> pd.DataFrame:
    """A noisy sine of ``x``, with a second predictor, some factors, and responses of each kind."""
    rng = np.random.default_rng(seed)
    x, z, noise = rng.uniform(0, 10, n), rng.normal(size=n), rng.normal(0, 0.4, n)
    levels, sites = min(n // 10, 60) if shape == "levels" else 3, max(5, n // 50)
    g, site = rng.permutation(n) % levels, rng.permutation(n) % sites
    if shape == "skewed":
        x, z, noise = 10 * rng.beta(0.7, 6, n), rng.lognormal(size=n), 0.4 * rng.standard_t(3, n)
        site = (sites * rng.uniform(size=n) ** 3).astype(int)
    effect, within = np.sin(site) / 3, pd.Series(site).groupby(site).cumcount().to_numpy()
    # A pupil has five rows at one site, but one row in a hundred belongs to another row's pupil.
    pupil = (site + sites * (within // 5))[np.where(rng.random(n) < 0.01, rng.permutation(n), np.arange(n))]
    y, time = np.sin(x) + effect + np.cos(pupil) / 3 + noise, rng.weibull(1.5, n) * np.exp(-x / 10)
    if shape == "tied":
        x, z, y, time = np.round(4 * x) / 4, z.round(), y.round(), np.ceil(10 * time)
    columns = {"x": x, "z": z, "y": y, "g": pd.Categorical(g), "site": pd.Categorical(site)}
    return pd.DataFrame(columns).assign(
        count=rng.poisson((1 + x / 5) * np.exp(effect) * rng.gamma(5, 0.2, n)),
        grade=pd.qcut(np.sin(x) + noise, 3, labels=["low", "middle", "high"]),
        pupil=pupil,
        visit=pd.Series(pupil).groupby(pupil).cumcount(),
        v=z + rng.normal(size=n),
        share=rng.beta(2 + x / 5, 3),
        time=time,
        event=(rng.random(n) < 0.7).astype(int),
    )


def narrow_wave(model: str, n: int) -> pd.DataFrame:
    """``wave``, without the special columns that a model's text does not name, as a fit copies them all."""
    named = re.findall(r"\w+", model)
    return wave(n).drop(columns=[column for column in SPECIAL if column not in named])


def unseen(formula: str) -> str:
    """The formula in a text that this process has not parsed."""
    return formula + " " * next(FORMULAS)


def saved_and_loaded(fit: Any) -> object:
    with tempfile.TemporaryDirectory() as folder:
        fit.save(Path(folder, "fit"))
        return fs.load(Path(folder, "fit"))


def tools(one: pd.DataFrame, new: pd.DataFrame) -> dict[str, Callable[[Any], object]]:
    """The calls on a finished fit. A model that has no such call, or refuses it, is left out of the table."""
    return {
        "summary": lambda m: str(m.summary()),
        "predict, one row": lambda m: m.predict(one),
        "predict, n rows": lambda m: m.predict(new),
        "confidence interval": lambda m: m.predict(new, interval="confidence"),
        "prediction interval": lambda m: m.predict(new, interval="prediction"),
        "simultaneous band": lambda m: m.predict(new, interval="simultaneous"),
        "robust band": lambda m: m.predict(new, interval="confidence", robust=True),
        **{name: methodcaller(name) for name in ("augment", "influence", "glance", "tidy", "confint")},
        "simulate": lambda m: m.simulate(),
        "clustered covariance": lambda m: m.vcov(cluster="site"),
        "pickle and load": lambda m: pickle.loads(pickle.dumps(m)),
        "save and load": saved_and_loaded,
        **{
            name: getattr(fs, name)
            for name in (
                "anova", "drop1", "step", "subsets", "vif", "alias", "concurvity", "specification_tests",
                "slopes", "cross_validate",
            )
        },
        "add1": lambda m: fs.add1(m, "~ . + I(z^2)"),
        "linear_hypothesis": lambda m: fs.linear_hypothesis(m, "z = 0"),
        "delta_method": lambda m: fs.delta_method(m, lambda b: b["z"] ** 2),
        "coef_table": lambda m: str(fs.coef_table(m)),
        "compare": lambda m: fs.compare(a=m, b=m),
        "means": lambda m: fs.means(m, "g"),
        "contrasts": lambda m: fs.contrasts(m, "g"),
        f"bootstrap, {DRAWS} draws": lambda m: fs.bootstrap(m, draws=DRAWS),
        "bias_variance": lambda m: fs.bias_variance(m, lambda d: np.sin(d.x), 0.4),
    }  # fmt: skip


def calls(name: str, n: int, shape: str) -> tuple[Callable[[], Any], dict[str, Callable[[Any], object]]]:
    """How to fit a model on n rows, and each call to time on a fresh fit."""
    (formula, fixed, tuned), data = MODELS[name], wave(n, shape=shape)
    model = getattr(fs, name.split()[0])
    new = wave(n, 1, shape).assign(site=data["site"], pupil=data["pupil"])

    def fit(text: str = formula, **more: Any) -> Any:
        return model(unseen(text), data, **(fixed | more))

    found = {"fit": lambda _: fit(), **tools(new.head(1), new)}
    if tuned is not None:
        found["tuned fit"] = lambda _: model(unseen(formula), data, **tuned)
    if name in (*CURVES, "gam"):
        line = fs.lm("y ~ x", data)
        found["anova against a line"] = lambda m: fs.anova(line, m)
    if name in ("coxph", "survreg"):
        found["survival curves"] = lambda m: m.survival(new.head(100))
    if name in CURVES:
        found["fit per level"] = lambda _: fit(formula + " + g")
    if name in CURVES[1:]:
        found["derivative"] = lambda m: m.predict(new, derivative=1, interval="confidence")
    if name == "lm":
        positive = fit("exp(y / 10) ~ x + z + g")
        found["boxcox"] = lambda _: fs.boxcox(positive)
    if name == "rlm":
        found["MM fit"] = lambda _: fit(method="MM")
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


def cell(call: Callable[[Any], object], fit: Callable[[], Any]) -> str:
    """The call's time, or nothing if the package refuses it."""
    try:
        return duration(seconds(call, fit))
    except fs.Error:
        return ""


def sweep(names: list[str], sizes: list[int], shapes: list[str], words: list[str]) -> None:
    """A row for each model and call, and a column for each size and shape."""
    cases = list(itertools.product(sizes, shapes))
    row("Model", "Call", *(f"{n:,} rows, {shape}" for n, shape in cases))
    row(*["---"] * (2 + len(cases)))
    for name in names:
        calls(name, COMPILED_ROWS, "even")[0]()
        each = [calls(name, n, shape) for n, shape in cases]
        for label in each[0][1]:
            if not words or any(word in label for word in words):
                cells = [cell(found[label], fit) for fit, found in each]
                if any(cells):
                    row(name, label, *cells)


def scaling(names: list[str], n: int) -> None:
    """For a fit with its summary: the peak of memory beyond the data, and the time at ten times the rows."""
    row("Model", f"Peak bytes a row at {n:,}", f"{n:,} rows", f"{10 * n:,} rows", "Ratio")
    row(*["---"] * 5)
    for name in names:
        formula, fixed, _ = MODELS[name]
        make, label = partial(narrow_wave, f"{formula} {fixed}"), name
        if name == "lm":
            make, formula = partial(linear.table, numeric=10, levels=20), linear.formula(10)
            label = "lm, 31 columns (a model matrix is 248 bytes a row)"

        def job(data: pd.DataFrame, name: str = name, formula: str = formula, fixed: Any = fixed) -> object:
            return str(getattr(fs, name.split()[0])(formula, data, **fixed).summary())

        data = make(n)
        job(data)
        tracemalloc.start()
        job(data)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        # The first call at a new size also pays the system for memory that the process has never had.
        small, large = (min(seconds(job, partial(make, rows)) for _ in range(3)) for rows in (n, 10 * n))
        row(label, f"{peak / n:.0f}", duration(small), duration(large), f"{large / small:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description="Time every public call.")
    parser.add_argument("models", nargs="*", default=list(MODELS), help=f"any of {', '.join(MODELS)}")
    parser.add_argument("--rows", nargs="+", type=float, default=[1e2, 1e4, 1e6], help="the sizes to time")
    parser.add_argument("--shapes", nargs="+", default=["even"], choices=SHAPES, help="the kinds of data")
    parser.add_argument("--calls", nargs="+", default=[], help="only calls whose name holds one of these")
    parser.add_argument(
        "--scaling", action="store_true", help="peak memory at the last size, and the time at ten times that"
    )
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", fs.FitWarning)
    if arguments.scaling:
        scaling(arguments.models, int(arguments.rows[-1]))
    else:
        sweep(arguments.models, [int(n) for n in arguments.rows], arguments.shapes, arguments.calls)
