"""From a smooth in a formula to its basis. R: ``mgcv::smoothCon``."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from formulasmooth._base import Error, Vector, listing, require_memory
from formulasmooth._formula import DesignRows, Smooth
from formulasmooth._terms.bases.piecewise import cubic
from formulasmooth._terms.bases.protocol import Margin, PenalisedBasis, RowsElsewhere, on_rows
from formulasmooth._terms.bases.random_effects import SQUARE_COPIES, eliminated, random_effects
from formulasmooth._terms.bases.tensor import DEFAULT_MARGIN_K, by_values, tensor
from formulasmooth._terms.bases.thin_plate import thin_plate

BASES: dict[str, Callable[[Margin], PenalisedBasis]] = {
    "tp": thin_plate,
    "cr": cubic,
    "cc": partial(cubic, cyclic=True),
    "re": random_effects,
}


def read_knots(knots: Any, smooths: Sequence[Smooth]) -> dict[str, Vector]:
    """The argument ``knots``, checked."""
    if knots is None:
        return {}
    if not hasattr(knots, "items"):
        raise Error(f"knots must map variables to knots, as in {{'month': [0.5, 12.5]}}, not be {knots!r}.")
    names = [name for smooth in smooths if smooth.bases != ("re",) for name in smooth.variables]
    out = {}
    for name, values in knots.items():
        if name not in names:
            known = f"Use {listing(list(dict.fromkeys(names)))}." if names else "Leave knots out."
            raise Error(f"knots names {name!r}, which is not a variable of any spline here. {known}")
        array = np.asarray(values)
        if array.ndim != 1 or array.dtype.kind not in "iuf" or len(array) < 2 or not np.isfinite(array).all():
            raise Error(f"The knots of {name} must be a list of two or more finite numbers, not {values!r}.")
        out[name] = array.astype(float)
    return out


def basis_of(
    smooth: Smooth,
    rows: DesignRows,
    knots: Mapping[str, Vector],
    centre: bool,
    elsewhere: RowsElsewhere | None,
    eliminate: bool = False,
) -> PenalisedBasis:
    """The smooth's basis before ``by`` multiplies it. If ``centre``, it has no constant."""
    levels = {factor.name: len(factor.labels) for factor in rows.design.factors}

    def values_of(names: tuple[str, ...]) -> tuple[Vector, ...]:
        return elsewhere.values(names) if elsewhere else tuple(rows.values[name] for name in names)

    def built(basis: str, names: tuple[str, ...], k: int | None) -> PenalisedBasis:
        counts, given = tuple(map(levels.get, names)), tuple(map(knots.get, names))
        margin = Margin(smooth.name, names, values_of(names), counts, k, given, elsewhere)
        return on_rows((eliminated if eliminate else BASES[basis])(margin), names, elsewhere)

    if eliminate:
        return built("re", smooth.variables, None)
    sizes = [k or DEFAULT_MARGIN_K for k in smooth.sizes]
    size = math.prod(min(k, len(elsewhere or rows)) for k in sizes)
    require_memory(SQUARE_COPIES * size**2, f"{smooth.name}, with {size:,} coefficients,", "Use a smaller k.")
    if smooth.kind == "s":
        [basis] = smooth.bases
        return built(basis, smooth.variables, smooth.sizes[0]).standardised(centre and basis != "re")
    margins = []
    for basis, name, k in zip(smooth.bases, smooth.variables, sizes, strict=True):
        margin = built(basis, (name,), k)
        if smooth.kind == "ti":
            margin = margin.standardised(centre=True)
        margins.append(by_values(margin, *values_of((name,))) if basis == "tp" else margin)
    return on_rows(tensor(margins), smooth.variables, elsewhere).standardised(centre and smooth.kind == "te")
