"""The predictor and the statistics of a file of format 1 that has no rows."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from formulasmooth._base.cached import Deferred
from formulasmooth._formula import Design
from formulasmooth._loading.predictors import absorbed_solution, products, sparse
from formulasmooth._loading.tags import family_of
from formulasmooth._numerics.qr import QRFactor
from formulasmooth._numerics.rank import solve
from formulasmooth._saving.codec import RECORDS
from formulasmooth._smoothing.relations import Relations
from formulasmooth._state import aliases
from formulasmooth._state.coefficients import Coefficients
from formulasmooth._state.projection import aliasing_limits

Old = Mapping[str, Any]


def _made(tag: str, names: str = "", values: Any = (), /, **fields: Any) -> Any:
    """A record of the current format, from the values of a tuple that have these names, and other fields."""
    return RECORDS[tag].made(dict(zip(names.split(), values, strict=True)) | fields)


def solution_parts(old: Old, design: Design, choices: Old) -> dict[str, Any]:
    """The fields ``family``, ``predictor`` and ``statistics`` of the current format."""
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
        given["aliases"] = aliases.relations(factor, np.isnan(own["estimates"]), limits.min())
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
    return _made(
        "absorbed_predictor",
        **fields,
        groupings=design.absorbed,
        solved=absorbed_solution(*effects, fields["estimates"], own["slopes_root"], held),
        dispersion=dispersion,
        null_direction=Deferred.of(own["null_direction"]),
    )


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
