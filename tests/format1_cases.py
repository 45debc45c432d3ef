"""The files of format 1, and what the release that wrote them said of each.

Run this file, with that release's package first on the path, to add a new case. It never replaces a file or
an answer. The small fit of each model is made by ``saved_cases.py``, and the harder ones here.
"""

import json
import os
import pickle
import time
import warnings
from contextlib import suppress

import numpy as np
import pandas as pd
from dateutil.tz import tzlocal
from saved_cases import DATA, ENV, FOLDER, NEW, Windows, bend
from scipy.special import expit

import formulasmooth as fs

ANSWERS = FOLDER / "answers.json"
TOTALS = (
    "nobs", "sigma", "dispersion", "theta", "edf", "df_residual", "deviance", "null_deviance", "r_squared",
    "log_likelihood", "aic", "bic", "gcv", "loocv", "penalty", "span", "k", "bandwidth", "error_rate",
)  # fmt: skip


def opened(file):
    path = FOLDER / file
    return pickle.loads(path.read_bytes()) if path.suffix == ".pickle" else fs.load(path, env=ENV)


def answers(fit, new):
    """Every number of these kinds that the fit gives, by name."""
    questions = {
        "tidy": lambda: fit.tidy().select_dtypes("number"),
        "prediction": lambda: fit.predict(new),
        "confidence limits": lambda: fit.predict(new, interval="confidence"),
        "prediction limits": lambda: fit.predict(new, interval="prediction"),
        "probabilities": lambda: fit.predict_proba(new),
        "variance components": lambda: fit.variance_components().select_dtypes("number"),
    } | {name: lambda name=name: getattr(fit, name) for name in TOTALS}
    if isinstance(fit, fs.SurvivalCurves):
        questions = {"incidence": lambda: fit.incidence([1, 3]).select_dtypes("number")}
    if isinstance(fit, fs.ClassifierFit):
        questions = {name: ask for name, ask in questions.items() if "prediction" not in name}
        del questions["confidence limits"]
    out = {}
    for name, ask in questions.items():
        with suppress(fs.Error):
            if (answer := ask()) is not None:
                out[name] = np.asarray(answer, dtype=float)
    if "tidy" in out:  # a large factor has hundreds of rows
        out["tidy"] = out["tidy"][:25]
    return out


def surface(n):
    rng = np.random.default_rng(1)
    x, z = rng.uniform(0, 3, (2, n))
    return pd.DataFrame({"x": x, "z": z, "y": np.sin(2 * x) * np.cos(z) + x + rng.normal(size=n) / 2})


def grouped(n=240):
    """Classes within schools, crossed with raters."""
    rng, row = np.random.default_rng(2), np.arange(n)
    x, school, room, rater = rng.normal(size=n), row % 10, row // 10 % 3, rng.integers(8, size=n)
    eta = x / 2 + rng.normal(size=10)[school] + rng.normal(size=(10, 3))[school, room] / 2
    eta += rng.normal(size=8)[rater] / 2
    columns = {"x": x, "school": school, "room": room, "rater": rater, "treated": school % 2}
    columns |= {"y": eta + rng.normal(size=n), "event": rng.binomial(1, expit(eta))}
    columns |= {"count": rng.negative_binomial(2, 2 / (2 + np.exp(1 + eta))), "distance": school * 0.35}
    return pd.DataFrame(columns)


def many_levels(n, levels):
    rng = np.random.default_rng(3)
    a, b = (rng.permutation(n).astype(np.int16) % levels for _ in range(2))
    x, effects = rng.normal(size=n), rng.normal(size=(2, levels))
    y = x + effects[0, a] + effects[1, b] + rng.normal(size=n)
    return pd.DataFrame({"x": x.astype(np.float32), "y": y.astype(np.float32), "a": a, "b": b})


def binary(groups, size, intercept, sd, seed):
    rng, group = np.random.default_rng(seed), np.arange(groups * size) // size
    x = rng.normal(size=len(group))
    y = rng.binomial(1, expit(intercept + 0.3 * x + sd * rng.normal(size=groups)[group]))
    return pd.DataFrame({"x": x, "group": group, "visit": np.arange(len(group)) % size, "y": y})


def matched_pairs(pairs=60):
    rng = np.random.default_rng(4)
    x = rng.normal(size=(pairs, 2))
    first = rng.binomial(1, expit(x[:, 0] - x[:, 1]))
    y = np.column_stack([first, 1 - first]).ravel()
    return pd.DataFrame({"x": x.ravel(), "pair": np.arange(2 * pairs) // 2, "y": y})


def small_level():
    rng = np.random.default_rng(4)
    x = rng.normal(size=43)
    y = x + rng.normal(size=43) / 2 + np.r_[np.zeros(42), 30]
    return pd.DataFrame({"x": x, "g": list("ab" * 20 + "ccc"), "y": y})


def noisy(seed):
    rng = np.random.default_rng(seed)
    x = np.sort(rng.uniform(0, 1, 20))
    return pd.DataFrame({"x": x, "y": np.sin(5 * x) + rng.normal(0, 0.5, 20)})


def with_totals():
    rows = surface(30).round(2)
    return pd.concat([rows, rows.sum().to_frame().T], ignore_index=True)


def partitioned(data):
    import dask.dataframe as dd

    return dd.from_pandas(data, 3)


def cases():
    """Each is a name, the rows, a function that fits them, and the kinds of file to write."""
    both, whole, pickled = (".fit", "_without_rows.fit"), (".fit",), (".pickle",)
    groups, small = grouped(), DATA.dropna()

    def model(name, formula, dask=False, **options):
        return lambda data: getattr(fs, name)(formula, partitioned(data) if dask else data, **options)

    def logit(name, formula):
        return model(name, formula, family="binomial")

    yield "thin_plate_many_points", surface(2100), model("gam", "y ~ s(x, k=5)"), both
    yield "thin_plate_surface_many_points", surface(2100), model("gam", "y ~ s(x, z, k=8)"), both
    yield "thin_plate_surface", surface(80), model("gam", "y ~ s(x, z, k=10)"), both
    yield "lmer_nested", groups, model("lmer", "y ~ x + (1 | school/room)"), both
    yield "lmer_crossed", groups, model("lmer", "y ~ x + (1 | school) + (1 | rater)"), both
    yield "glmer_nested", groups, logit("glmer", "event ~ x + (1 | school/room)"), both
    yield "glmer_crossed", groups, logit("glmer", "event ~ x + (1 | school) + (1 | rater)"), both
    yield "glmer_rare_pairs", binary(150, 2, -3, 0.7, 0), logit("glmer", "y ~ x + (1 | group)"), both
    yield "glmer_large_sd", binary(120, 6, -2, 4, 1), logit("glmer", "y ~ x + visit + (1 | group)"), both
    yield "glmer_overdispersed", groups, model("glmer", "count ~ x + (1 | school)", family="poisson"), both
    yield "lm_conjugate_gradients", many_levels(8400, 2100), model("lm", "y ~ x | a + b"), both
    yield "lm_large_factor", many_levels(9000, 201), model("lm", "y ~ x + factor(a)"), both
    yield "lm_absorbed_fractions", groups, model("lm", "y ~ x | distance"), both
    yield "lm_row_of_totals", with_totals(), model("lm", "y ~ x + z"), both
    yield "glm_matched_pairs", matched_pairs(), logit("glm", "y ~ x | pair"), both
    counts = model("glm", "count ~ x | school + rater", family="negative_binomial")
    yield "glm_absorbed_negative_binomial", groups, counts, both
    random = model("gam", "y ~ treated + s(x, k=5) + s(factor(school), bs='re')")
    yield "gam_random_effect", groups, random, both + pickled
    yield "rlm_small_level", small_level(), model("rlm", "y ~ x + g", method="MM"), both
    yield "smooth_spline_interpolating", noisy(10), model("smooth_spline", "y ~ x"), whole + pickled
    yield "knn_interpolating", noisy(11), model("knn", "y ~ x"), whole
    yield "locpoly_interpolating", noisy(57), model("locpoly", "y ~ x"), whole
    yield "two_classes", groups, model("classify", "event ~ x", method="logistic"), both
    yield "two_classes_lda", groups, model("classify", "event ~ x"), whole
    yield "dask_lm", groups, model("lm", "y ~ poly(x, 2) + factor(room)", dask=True), both + pickled
    yield "dask_glm", groups, model("glm", "count ~ ns(x, 3)", dask=True, family="poisson"), whole
    yield "dask_gam", surface(300), model("gam", "y ~ s(x, bs='cr', k=6) + z", dask=True), whole
    weekly = pd.date_range("2024-01-03", periods=30, freq=pd.offsets.Week())
    yield "index_weeks_from_wednesday", surface(30).set_axis(weekly), model("lm", "y ~ x"), whole
    local = pd.date_range("2024-03-01", periods=30, tz=tzlocal())
    yield "index_local_zone", surface(30).set_axis(local), model("lm", "y ~ x"), whole
    numbered = pd.MultiIndex.from_arrays([np.arange(30) % 3, np.arange(30)], names=[1, 2])
    yield "index_numbered_levels", surface(30).set_axis(numbered), model("lm", "y ~ x"), whole
    yield "lm_env", small, model("lm", "y ~ bend(z) + g", env={"bend": bend}), pickled
    yield "own_smoother", small, model("fit_smoother", "y ~ x", method=Windows), pickled
    yield "glmer_rare_pairs", binary(150, 2, -3, 0.7, 0), logit("glmer", "y ~ x + (1 | group)"), pickled


def new_rows(record):
    return pd.DataFrame(record["new"]) if record["new"] else NEW


def recorded(fit, new):
    found = answers(fit, new_rows({"new": new}))
    return {"new": new, "answers": {name: own.tolist() for name, own in found.items()}}


if __name__ == "__main__":
    os.environ["TZ"] = "America/New_York"
    time.tzset()
    warnings.simplefilter("ignore", fs.FitWarning)
    records, new = json.loads(ANSWERS.read_text()) if ANSWERS.exists() else {}, {}
    for name, data, fitting, endings in cases():
        for ending in endings:
            if not (path := FOLDER / (name + ending)).exists():
                if ending == ".pickle":
                    path.write_bytes(pickle.dumps(fitting(data), protocol=4))
                else:
                    fitting(data).save(path, rows=ending == ".fit")
                if name.startswith("index"):  # that release could not open some of these
                    rows = data.iloc[:4].to_dict("list")
                    records[path.name] = recorded(fitting(data), rows)
                elif data.columns.tolist() != DATA.columns.tolist():
                    new[path.name] = data.iloc[[0, 7, len(data) // 2, -2]].to_dict("list")
    for path in sorted(FOLDER.iterdir()):
        if path.suffix != ".json" and path.name not in records:
            records[path.name] = recorded(opened(path.name), new.get(path.name))
    lines = (f"{json.dumps(file)}: {json.dumps(record)}" for file, record in records.items())
    ANSWERS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
