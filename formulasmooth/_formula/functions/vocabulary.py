"""Every function and constant that a formula can name, and how arguments are matched."""

import inspect
import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import zip_longest
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from formulasmooth._base import Error, listing
from formulasmooth._formula.blocks import Contrast, own_contrasts, polynomial
from formulasmooth._formula.functions import factors, operators, splines, survival
from formulasmooth._formula.language.syntax import Node
from formulasmooth._formula.values import basis, vector

Function = Callable[..., Any]


def _lifted(function: Any) -> Function:
    """A NumPy function of one or two numbers as a function of values."""
    if getattr(function, "nin", 1) == 1:
        return lambda x: operators.elementwise(function, x)
    return lambda x1, x2: operators.elementwise(function, x1, x2)


def cbind(names: Sequence[str], columns: Sequence[Any]) -> Any:
    """R: ``cbind``. The columns are numbered if none has a name."""
    if not columns:
        raise Error("cbind() needs columns, as in cbind(successes, failures).")
    if all(isinstance(part, tuple) for part in columns):  # constants, for C()
        return own_contrasts(list(zip_longest(*columns)), names)
    return basis(np.column_stack([vector(part) for part in columns]), names if any(names) else ())


_SAME_IN_NUMPY = "log2 log10 log1p exp expm1 sqrt abs sign floor trunc sin cos tan sinh cosh tanh"
_OF_FLOATS = {"d->d", "dd->d", "d->?", "dd->?"}  # a ufunc's types
_UFUNCS = {name: each for name, each in vars(np).items() if isinstance(each, np.ufunc) and not each.signature}
_NUMPY = {name: each for name, each in _UFUNCS.items() if _OF_FLOATS.intersection(each.types)}

ROW_BY_ROW: dict[str, Function] = {
    **{f"np.{name}": _lifted(function) for name, function in _NUMPY.items()},
    **{name: _lifted(_NUMPY[name]) for name in _SAME_IN_NUMPY.split()},
    **{f"a{name}": _lifted(_NUMPY[f"arc{name}"]) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "ceiling": _lifted(np.ceil),
    "qlogis": _lifted(lambda p: np.log(p) - np.log1p(-p)),
    "plogis": _lifted(lambda x: 1 / (1 + np.exp(-x))),
    "qnorm": _lifted(ndtri),
    "pnorm": _lifted(ndtr),
    "xor": _lifted(np.logical_xor),
    **dict.fromkeys(["I", "offset"], lambda x: x),
    **dict.fromkeys(["log", "logb"], operators.log),
    "round": operators.round_,
    "pmin": operators.pmin,
    "pmax": operators.pmax,
    **dict.fromkeys(["ifelse", "np.where"], operators.ifelse),
    **dict.fromkeys(["is.na", "np.isnan"], operators.is_na),
    "c": operators.combine,
    "seq": operators.seq,
    "as.character": factors.as_character,
    "as.logical": _lifted(lambda x: x != 0),
    "as.Date": operators.as_date,
    "np.clip": operators.clip,
    "np.round": lambda a, decimals=0.0: operators.round_(a, decimals),
    "Treatment": lambda reference=None: Contrast("Treatment", reference),
    "Sum": lambda omit=None: Contrast("Sum", omit),
    "Helmert": lambda: Contrast("Helmert"),
    "Poly": polynomial,
}

LEARNING: dict[str, Function] = {
    **operators.STATISTICS,
    "scale": operators.scale,
    "center": operators.center,
    "standardize": operators.standardize,
    **dict.fromkeys(["factor", "as.factor", "droplevels"], factors.factor),
    **dict.fromkeys(["ordered", "as.ordered"], factors.ordered),
    "relevel": factors.relevel,
    "interaction": factors.interaction,
    "i": factors.i,
    "cut": factors.cut,
    "C": factors.with_contrast,
    **dict.fromkeys(["as.numeric", "as.double"], factors.as_numeric),
    "as.integer": factors.as_integer,
    **dict.fromkeys(["poly", "polym"], splines.poly),
    "bs": splines.bs,
    "ns": splines.ns,
    "cr": partial(splines.cubic, False),
    "cc": partial(splines.cubic, True),
    "Surv": survival.surv,
}

_CONTRASTS = "Treatment", "Sum", "Helmert", "Poly"
CONSTANTS: dict[str, Any] = {
    **dict.fromkeys(["TRUE", "T", "True"], True),
    **dict.fromkeys(["FALSE", "F", "False"], False),
    **dict.fromkeys(["NULL", "None"], None),
    **dict.fromkeys(["NA", "NaN", "np.nan"], math.nan),
    **dict.fromkeys(["Inf", "np.inf"], math.inf),
    **dict.fromkeys(["pi", "np.pi"], math.pi),
    "np.e": math.e,
    **{name: Contrast(kind) for kind in _CONTRASTS for name in (kind, f"contr.{kind.lower()}")},
}


@cache
def _parameters(function: Function) -> tuple[inspect.Signature, list[str], list[str]]:
    """The signature, the names that a position can fill, and all the names."""
    signature = inspect.signature(function)
    named = [p for p in signature.parameters.values() if p.kind != p.VAR_POSITIONAL]
    return signature, [p.name for p in named if p.kind != p.KEYWORD_ONLY], [p.name for p in named]


def call(node: Node, function: Function, args: Sequence[Any]) -> Any:
    """Call as R does: names first, which may be shortened, then the rest by position."""
    signature, positional, names = _parameters(function)
    name = node.value
    named: dict[str, Any] = {}
    rest = []
    for keyword, arg in zip(node.keywords, args, strict=True):
        if keyword is None or name == "c":
            rest.append(arg)
            continue
        spelt = keyword.lower().replace(".", "_")
        matches = [spelt] if spelt in names else [full for full in names if full.startswith(spelt)]
        if len(matches) != 1 or matches[0] in named:
            problem = "takes only once the" if len(matches) == 1 else "has no"
            raise Error(f"{name}() {problem} argument {keyword!r}. {_usage(names)}")
        named[matches[0]] = arg
    ordered = []
    for parameter in positional:
        default = signature.parameters[parameter].default
        ordered.append(named.pop(parameter) if parameter in named else rest.pop(0) if rest else default)
        if ordered[-1] is inspect.Parameter.empty:
            raise Error(f"{name}() needs its argument {parameter.rstrip('_')!r}. {_usage(names)}")
    if rest and len(names) == len(signature.parameters):
        raise Error(f"{name}() was given too many arguments. {_usage(names)}")
    return function(*ordered, *rest, **named)


def _usage(names: list[str]) -> str:
    return f"It takes {listing([name.rstrip('_').replace('_', '.') for name in names], 10) or 'none'}."
