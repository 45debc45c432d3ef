"""The files of format 2, and what the fits that were saved in them said.

Run this file to add a new case. It never replaces a file or an answer: every later release must open those
that are there.
"""

import json
import pickle
import warnings
from contextlib import suppress
from functools import partial

import format1_cases
import numpy as np
import pandas as pd
from format1_cases import answers, binary, grouped, many_levels, new_rows, partitioned, surface
from saved_cases import CASES, DATA, ENV, FOLDER as FORMAT1, NEW, WITH_COEFFICIENTS, fitted

import formulasmooth as fs

FOLDER = FORMAT1.parent / "format2"
ANSWERS = FOLDER / "answers.json"
NOW_REFUSED = "glm_matched_pairs", "lm_absorbed_fractions", "lm_row_of_totals"


def opened(file):
    path = FOLDER / file
    return pickle.loads(path.read_bytes()) if path.suffix == ".pickle" else fs.load(path, env=ENV)


def numbers(fit, record):
    """The answers of a fit at a record's new rows, and the first few of some diagnostics."""
    out = answers(fit, new_rows(record))
    for name in "residuals", "hatvalues":
        with suppress(fs.Error):
            out[name] = getattr(fit, name).head().to_numpy()
    return out


def cases():
    """Each is a file's name, the fit, and its new rows if they are not the usual ones."""
    for name in CASES:
        yield f"{name}.fit", fitted(name), NEW
    for name in set(WITH_COEFFICIENTS) - {"gam_surfaces"} | {"lda"}:
        yield f"{name}_without_rows.fit", fitted(name), NEW
    for name in "lm_env", "own_smoother", "glmer":
        yield f"{name}.pickle", fitted(name), NEW
    for method in "qda", "lm":
        yield f"classify_{method}.fit", fs.classify("grade ~ x + z", DATA, method=method), NEW
    combined = fs.gam("y ~ s(x, k=5) + s(grade2, bs='re') + (0 + z | site) | g", DATA)
    yield "gam_combined.fit", combined, NEW
    yield "gam_combined_without_rows.fit", combined, NEW
    weights = DATA["w"].to_numpy()
    yield "array_weights_without_rows.fit", fs.lm("y ~ x", DATA, weights=weights), NEW
    groups, pairs, levels = grouped(), binary(120, 6, -2, 4, 1), many_levels(9000, 201)
    nested = surface(480).assign(a=np.arange(480) // 4, b=np.arange(480) // 2)
    nested["y"] += np.sin(nested["a"]) + np.cos(nested["b"] ** 2)
    moved = nested.assign(a=np.where(nested.index % 20, nested["a"], nested["a"][::-1]))
    for file, data, fit in [
        ("dask_lm.fit", groups, fs.lm("y ~ x + I(2 * x)", partitioned(groups))),
        ("glmer_quadrature.fit", pairs, fs.glmer("y ~ x + (1 | group)", pairs)),
        ("lmer_nested_without_rows.fit", nested, fs.lmer("y ~ x + (1 | a) + (1 | b)", nested)),
        ("lmer_sparse_without_rows.fit", moved, fs.lmer("y ~ x + (1 | a) + (1 | b)", moved)),
        ("lm_large_factor_without_rows.fit", levels, fs.lm("y ~ x + factor(a)", levels)),
    ]:
        yield file, fit, data.iloc[[0, 7, -2]]
    for file, data, fit in [*large_cases(moved), *harder_cases()]:
        if not (FOLDER / file).exists():
            yield file, fit(data), data.iloc[[0, 7, -2]]


def harder_cases():
    """Those of format 1, but for the fits and the files without rows that are now refused."""
    for name, data, fit, kinds in format1_cases.cases():
        if name not in NOW_REFUSED and not name.startswith(("index_", "lm_env", "own_")):
            kinds = kinds[:1] if name.startswith("thin_plate_surface") else kinds
            yield from ((name + kind, data, fit) for kind in kinds if kind != ".pickle")


def large_cases(moved):
    """Fits that take a path of their own once they have many rows, levels or columns."""
    rows, many, levels = (
        each.astype(np.float32) for each in (surface(7000), surface(60_000), many_levels(9000, 400))
    )
    levels["count"] = np.exp(levels["y"] / 3).round() * (levels["a"] % 50 != 7)
    moved = moved.assign(event=moved["y"] > moved["y"].median())
    wide = (
        pd.DataFrame(np.random.default_rng(5).normal(size=(30, 61)))
        .add_prefix("x")
        .rename(columns={"x0": "y"})
    )
    for file, data, name, formula, options in [
        ("locpoly_large.fit", rows, "locpoly", "y ~ x", {"bandwidth": 0.2}),
        ("locpoly_surface_large.fit", rows, "locpoly", "y ~ x + z", {"bandwidth": 0.3}),
        ("loess_large.fit", rows, "loess", "y ~ x", {}),
        ("loess_surface_large.fit", rows, "loess", "y ~ x + z", {}),
        ("loess_interpolated.fit", rows[:500], "loess", "y ~ x + z", {"surface": "interpolate"}),
        ("knn_large.fit", rows, "knn", "y ~ x + z", {"k": 20}),
        ("smooth_spline_all_knots.fit", rows[:2000], "smooth_spline", "y ~ x", {"knots": "all"}),
        ("density_large.fit", rows, "density", "~ x", {}),
        ("gam_large_without_rows.fit", many, "gam", "y ~ s(x) + te(x, z, k=4)", {}),
        ("glm_large_without_rows.fit", many, "glm", "I(y > 1) ~ x + z", {}),
        ("rq_large_without_rows.fit", many, "rq", "y ~ x + z", {}),
        ("rlm_large_without_rows.fit", rows, "rlm", "y ~ x + z", {"method": "MM"}),
        ("ridge_wide.fit", wide, "ridge", "y ~ .", {"penalty": 1.0}),
        ("lasso_wide.fit", wide, "lasso", "y ~ .", {"penalty": 0.1}),
        ("glm_large_factor_without_rows.fit", levels, "glm", "count ~ x + factor(a)", {"family": "poisson"}),
        ("lm_sparse.fit", moved, "lm", "y ~ x | a + b", {}),
        ("lm_sparse_without_rows.fit", moved, "lm", "y ~ x | a + b", {}),
        ("lmer_sparse.fit", moved, "lmer", "y ~ x + (1 | a) + (1 | b)", {}),
        ("glmer_sparse_without_rows.fit", moved, "glmer", "event ~ x + (1 | a) + (1 | b)", {}),
        ("gam_sparse_without_rows.fit", moved, "gam", "y ~ s(x, k=5) + (1 | a) + (1 | b)", {}),
    ]:
        yield file, data, partial(getattr(fs, name), formula, **options)


if __name__ == "__main__":
    warnings.simplefilter("ignore", fs.FitWarning)
    FOLDER.mkdir(exist_ok=True)
    records = json.loads(ANSWERS.read_text()) if ANSWERS.exists() else {}
    for file, fit, rows in cases():
        if (path := FOLDER / file).exists():
            continue
        if path.suffix == ".pickle":
            path.write_bytes(pickle.dumps(fit, protocol=4))
        else:
            fit.save(path, rows="without_rows" not in file)
        record = {"new": None if rows is NEW else rows.to_dict("list")}
        # The numbers are the live fit's own. The loaded one says only which of them it gives.
        own, kept = (numbers(each, record) for each in (fit, opened(file)))
        records[file] = record | {"answers": {name: own[name].tolist() for name in kept}}
    lines = (f"{json.dumps(file)}: {json.dumps(record)}" for file, record in sorted(records.items()))
    ANSWERS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
