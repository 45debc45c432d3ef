"""The contents of a file of format 1. With rows it holds no coefficients, so it must be fitted again."""

import math
from collections.abc import Callable, Mapping
from inspect import signature
from typing import Any

import pandas as pd

from formulasmooth._loading.format1.solutions import solution_parts
from formulasmooth._loading.tags import applied
from formulasmooth._saving.archive import Member
from formulasmooth._saving.codec import RECORDS, Record, decode
from formulasmooth._saving.design import design_of
from formulasmooth._saving.source import UnsavedWeights, refuse
from formulasmooth._state.source import RowAccount, Totals
from formulasmooth._state.tuning import Tuning

# What the places in the tuples of some choices stand for.
CHOICES = {"variances": "roots extras", "bandwidths": "widths remarks"}
# Its absorbed fits took only steps of Fisher scoring, its MM fits exchanged no rows, and its glmer fits
# used Laplace's approximation.
IMPLIED = {"fisher_steps": math.inf, "exchanges": False, "quadrature": 1}


def _named(names: str, values: tuple[Any, ...]) -> dict[str, Any]:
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
        saved |= solution_parts(old, design_of(old["design"], old["env"], None), choices)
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
