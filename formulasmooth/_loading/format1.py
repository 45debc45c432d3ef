"""Reads format 1, and converts it to the contents of the current format. Nothing else knows of it.

With rows, such a file holds no coefficients, so it must be fitted again.
"""

import math
from collections.abc import Callable, Mapping
from inspect import signature
from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._base import Deferred
from formulasmooth._formula import Design
from formulasmooth._loading.tags import absorbed_solution, applied, family_of, products, sparse
from formulasmooth._numerics import QRFactor, solve
from formulasmooth._saving.archive import Member
from formulasmooth._saving.codec import RECORDS, Record, decode
from formulasmooth._saving.design import design_of
from formulasmooth._saving.source import UnsavedWeights, refuse
from formulasmooth._smoothing.basis import Relations
from formulasmooth._state import Coefficients, Tuning, aliasing_limits, estimates
from formulasmooth._state.source import RowAccount, Totals

# What the places in the tuples of some choices stand for.
CHOICES = {"variances": "roots extras", "bandwidths": "widths remarks"}
# Its absorbed fits took only steps of Fisher scoring, its MM fits exchanged no rows, and its glmer fits
# used Laplace's approximation.
IMPLIED = {"fisher_steps": math.inf, "exchanges": False, "quadrature": 1}
Old = Mapping[str, Any]


def _named(names: str, values: Any) -> dict[str, Any]:
    return dict(zip(names.split(), values, strict=True))


def _applied(function: Any, arguments: tuple[Any, ...]) -> Any:
    """It gave a learnt transform its arguments by position, in the order that they still have."""
    return applied(function, signature(function).bind_partial(*arguments).arguments)


def converted(part: Member, env: Mapping[str, Any], size: int) -> tuple[dict[str, Any], Callable[[], Any]]:
    """What the current format would say of the same fit, and a function that gives its rows."""
    records = RECORDS | {
        "applied": RECORDS["applied"]._replace(join=_applied),
        "solution": Record("solution", dict, "parts", join=dict),
    }
    old = decode(part, env, size, records)
    choices = IMPLIED | old["choices"]
    choices |= {key: _named(names, choices[key]) for key, names in CHOICES.items() if key in choices}
    tuned = choices.pop("tuning", None)
    dropped = _named("n_missing n_zero_weight n_perfect", old["dropped"])
    saved = old | {
        "options": old["options"] | _without_effect(old["model"], old["options"]),
        "tally": RowAccount(weighted=old["weighted"], notes=old["notes"], **dropped),
        "tuning": tuned and Tuning(tuned),
        "predictor": None,
        "statistics": {"choices": choices},
    }
    if "rows" not in old:
        saved |= _solution_parts(old, design_of(old["design"], old["env"], None), choices)
        saved["weight_totals"] = Totals(**_named("weight log_weight lightest heaviest", old["weight_totals"]))
        saved["weights"] = old["weights"] if isinstance(old["weights"], str | None) else UnsavedWeights()
        return saved | {"env_probe": old["probe"]}, refuse
    rows, (values, *sums) = old["rows"], old["probe"]
    if (weights := rows["weights"]) is not None:
        saved["weights"] = pd.Series(weights, rows["index"]) if rows["weights_labelled"] else weights
    saved |= {"names": tuple(rows["columns"]), "length": len(rows["index"])}
    saved["env_columns"] = rows["env_columns"]
    return saved | {"probe": [values]} | ({"env_probe": sums} if sums else {}), lambda: rows


def _without_effect(model: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """The defaults of arguments that were then ignored, and that are now refused."""
    if model == "lasso" and not isinstance(options["penalty"], str):
        return {"folds": 10, "seed": 0}
    return {"seed": 0} if model == "rlm" and options["method"] == "M" else {}


def _made(tag: str, names: str = "", values: Any = (), /, **fields: Any) -> Any:
    """A record of the current format, from the values of a tuple that have these names, and other fields."""
    return RECORDS[tag].made(_named(names, values) | fields)


def _solution_parts(old: Old, design: Design, choices: Old) -> dict[str, Any]:
    """The fields ``family``, ``predictor`` and ``statistics`` of the current format, without rows."""
    own, relations = old["solution"], None
    given = own["numbers"] | old["summary"] | {"choices": choices, "smooth_tests": own.get("smooth_tests")}
    given["quick_hat_values"] = True
    if own["aliasing"]:
        triangle, shift = own["aliasing"]
        factor, limits = QRFactor(triangle=triangle, shift=shift, n=old["count"]), aliasing_limits(design)
        relations = Relations.of(factor, solve(factor, limits), old["weight_totals"][0])
    if "classes" in own:
        edf, deviance = given["edf"], given["deviance"]
        given |= {"log_likelihood": -deviance / 2, "parameters": edf, "dispersion": 1.0}
        given |= {"total_weight": given.pop("total"), "df_residual": given.pop("observations") - edf}
        predictor = _classes(own, len(design.column_names), old["options"]["method"], relations)
        family = _made("distribution", name="multinomial", has_likelihood=True)
        return {"family": family, "predictor": predictor, "statistics": given}
    if own["aliasing"] and own["method"][1]:
        given["aliases"] = estimates.relations(factor, np.isnan(own["estimates"]), limits.min())
    if "diagnosis" in given:
        press, given["leverage"] = given.pop("diagnosis")
        given["loocv"] = press / given["total_weight"]
    if "quartiles" in given:
        given["quartiles"] = dict(zip(("hat", "residuals"), given["quartiles"], strict=False))
    free, at_one = given.pop("information")  # the criterion at a cost of 0 and of 1 for each parameter
    given["parameters"] = at_one - free if math.isfinite(free) else given["edf"]
    given |= dict(zip(("explained_squares", "explained_df"), own["explained"] or (), strict=False))
    name, link, theta, power = own["family"]
    family = family_of(name, link, theta, own["estimates_theta"], power)
    coefficients = Coefficients(own["names"], own["estimates"], own["curves"], own["basis_estimates"])
    fields = {
        "coefficients": coefficients,
        "shift": own["shift"],
        "estimates": own["shifted_estimates"],
        "covariance": Deferred.of(own["covariance_root"]),
        "df": math.inf if family.known_dispersion else given["df_residual"],
        "relations": relations,
        "directions": own["separation"],
    }
    if own["smooths"] is not None:
        unknown = {"roots": (), "null_dim": 0, "can_grow": False}  # only fitting needs the penalties
        names = "name smooth level columns functions"
        terms = [_made("penalised_term", names, each, **unknown) for each in own["smooths"]]
        predictor = _made("additive_predictor", **fields, terms=terms, link=family.link)
    elif own["absorbed"]:
        predictor = _absorbed(own["absorbed"], fields, design, given["dispersion"])
    elif own["mixed"]:
        predictor = _mixed(own["mixed"], fields)
    else:
        predictor = _made("basis_predictor", **fields)
    return {"family": family, "predictor": predictor, "statistics": given}


def _products(shapes: Any, first: Any, link: Any, rest: Any) -> Any:
    link = sparse(*link) if isinstance(link, tuple) else link
    return products(shapes, first, link, _products(*rest) if isinstance(rest, tuple) else rest)


def _absorbed(own: Old, fields: Old, design: Design, dispersion: float) -> Any:
    effects = own["used"], own["centre"], own["x_effects"], own["y_effects"][:, 0]
    held = Deferred.of(own["products"] and _products(*own["products"]))
    solved = absorbed_solution(*effects, fields["estimates"], own["slopes_root"], held)
    parts = design.absorbed, solved, dispersion, Deferred.of(own["null_direction"])
    return _made("absorbed_predictor", "groupings solved dispersion null_direction", parts, **fields)


def _mixed(own: Old, fields: Old) -> Any:
    def variances(roots: Any, triangle: Any, dispersion: float) -> Any:
        components = list(map(RECORDS["principal_axes"].kinds.of, roots))
        return _made("variances", components=components, fixed_triangle=triangle, dispersion=dispersion)

    *rotations, fixed = (_made("rotation", "shift matrix", each) for each in own["rotations"])
    terms = tuple(_made("placement", "factor columns unit", each) for each in own["placements"])
    layout, satterthwaite = _made("layout", terms=terms, shapes=own["shapes"]), None
    if own["sides"] is not None:
        sides = [(variances(*up), variances(*down)) for up, down in own["sides"]]
        parts = sides, own["step"], own["variance_root"], own["df"]
        satterthwaite = Deferred.of(_made("satterthwaite", "sides step variance_root residual_df", parts))
    return _made(
        "mixed_predictor",
        **fields,
        basis=_made("mixed_basis", layout=layout, rotations=tuple(rotations), fixed=fixed),
        effects=own["effects"],
        variances=variances(*own["optimum"]),
        products=Deferred.of(_products(*own["products"])),
        satterthwaite=satterthwaite,
    )


def _classes(own: Old, p: int, method: str, relations: Relations | None) -> Any:
    """It holds the reported coefficients, which for an ordinal fit are the slopes and then the cut-points."""
    values, root, count = own["estimates"], own["covariance_root"], len(own["classes"]) - 1
    columns = np.tile(np.arange(p), count)
    places, signs = np.arange(len(columns)), np.ones(len(columns))
    if method == "ordinal":
        places, signs = np.where(columns, columns - 1, p - 1 + places // p), np.where(columns, -1.0, 1.0)
        columns = np.pad(np.arange(1, p), (0, count))
    return _made(
        "linear_classes",
        labels=_made("labels", classes=own["classes"], values=own["class_values"]),
        link="cumulative logit" if method == "ordinal" else "logit",
        shift=np.zeros(p),
        estimates=(signs * np.nan_to_num(values)[places]).reshape(count, p).T,
        relations=relations,
        coefficients=None if root is None else Coefficients(own["names"], values, columns=columns),
        covariance=None if root is None else Deferred.of(signs[:, None] * np.nan_to_num(root)[places]),
        has_maximum=root is not None,
    )
