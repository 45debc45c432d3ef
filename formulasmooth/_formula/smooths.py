"""The smooth terms of a formula, with their options evaluated and checked."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from formulasmooth._base import Error
from formulasmooth._formula.blocks import Variable
from formulasmooth._formula.evaluate import Evaluator
from formulasmooth._formula.language.formula import Formula, SmoothCall
from formulasmooth._formula.values import count, describe, flag, is_number, items

_BASES = ("tp", "cr", "cc", "re")
_LEAST_K = 3  # a constant, a line and one function that bends


class Smooth(NamedTuple):
    """One smooth term. ``s()`` has one margin, and a tensor product has one for each variable."""

    name: str  # mgcv's label, without ``by``
    kind: str  # "s", "te" or "ti"
    variables: tuple[str, ...]
    by: str | None
    bases: tuple[str, ...]  # of each margin
    sizes: tuple[int | None, ...]  # each margin's k; None is the basis's default
    fx: bool  # whether the term has no penalty
    sp: tuple[float | None, ...]  # the multiplier of each margin's penalty; None is chosen from the data
    edf: float | None
    part: str = ""  # the linear predictor that it belongs to, unless that is the mean's


def read_smooths(parsed: Formula, variables: dict[str, Variable], evaluator: Evaluator) -> tuple[Smooth, ...]:
    """The formula's smooths, in order."""
    found: dict[tuple[str, str | None], Smooth] = {}
    for call in parsed.smooths:
        options = {name: evaluator(node) for name, node in call.options}
        with evaluator.underlining(call.whole.node):
            smooth = _smooth(call, {name: value for name, value in options.items() if value is not None})
            _check_variables(smooth, variables)
            if found.setdefault((smooth.name, smooth.by), smooth) is not smooth:
                raise Error(f"The formula has two smooths called {smooth.name}. Keep one of them.")
    return tuple(found.values())


def _smooth(call: SmoothCall, options: Mapping[str, Any]) -> Smooth:
    kind, names = call.whole.node.value, tuple(part.name for part in call.variables)
    margins = 1 if kind == "s" else len(names)
    bases = _for_each_margin("bs", options.get("bs", "tp" if kind == "s" else "cr"), margins)
    for basis in bases:
        _check_basis(basis, kind, names)
    sizes = _for_each_margin("k", options.get("k", -1.0), margins)
    fx, edf = flag("fx", options.get("fx", False)), options.get("edf")
    sp = items("sp", options.get("sp", (-1.0,) * margins))
    if len(sp) != margins or not all(map(is_number, sp)):
        wanted = "one number" if margins == 1 else f"{margins} numbers, one for each variable"
        raise Error(f"sp must be {wanted}, not {describe(options['sp'])}.")
    if fx + ("sp" in options) + (edf is not None) > 1:
        raise Error("fx=TRUE, sp and edf each set the penalty. Give only one of them.")
    if edf is not None and not (is_number(edf) and edf > 0):
        raise Error(f"edf must be a positive number, not {describe(edf)}.")
    # As in mgcv, k=-1 asks for the default, and a negative sp for an estimate.
    return Smooth(
        name=f"{kind}({','.join(names)})",
        kind=kind,
        variables=names,
        by=call.by.name if call.by else None,
        bases=bases,
        sizes=tuple(None if k == -1 else count("k", k, _LEAST_K) for k in sizes),
        fx=fx,
        sp=tuple(None if value < 0 else float(value) for value in sp),
        edf=None if edf is None else float(edf),
    )


def _for_each_margin(name: str, value: Any, margins: int) -> tuple[Any, ...]:
    values = items(name, value)
    if len(values) not in (1, margins):
        each = f", or one for each of the {margins} variables" if margins > 1 else ""
        raise Error(f"{name} has {len(values)} values. Give one{each}.")
    return values * (margins // len(values))


def _check_basis(basis: Any, kind: str, names: Sequence[str]) -> None:
    if basis not in _BASES:
        remedy = 'Use "tp" (thin plate), "cr" (cubic), "cc" (cyclic cubic) or "re" (random effects).'
        raise Error(f"The basis bs={basis!r} is not supported. {remedy}")
    if basis == "re" and kind != "s":
        raise Error(f'bs="re" is not supported as a margin of {kind}(). Use s(g, bs="re") or s(x, by=g).')
    if basis in ("cr", "cc") and kind == "s" and len(names) > 1:
        raise Error(f'bs="{basis}" takes one variable. Write te({", ".join(names)}, bs="{basis}").')


def _check_variables(smooth: Smooth, variables: Mapping[str, Variable]) -> None:
    for name in smooth.variables:
        if variables[name].levels is not None and smooth.bases != ("re",):
            raise Error(
                f"{smooth.kind}() needs numbers, but {name} is a factor. Add {name} as a plain term, write "
                f's(x, by={name}) for a curve in each level, or s({name}, bs="re") for random intercepts.'
            )
    for name in filter(None, (*smooth.variables, smooth.by)):
        if len(variables[name].suffixes) > 1:
            raise Error(f"{smooth.kind}() takes single columns, but {name} is a matrix.")
