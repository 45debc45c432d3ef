"""From a smooth in a formula to its basis, and the basis of random effects. R: ``mgcv::smoothCon``."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from formulasmooth._base import Error, Matrix, Positions, Vector, are_whole, listing, require_memory, warn
from formulasmooth._formula import DesignRows, Smooth
from formulasmooth._terms.bases.piecewise import cubic
from formulasmooth._terms.bases.protocol import Functions, Margin, PenalisedBasis, RowsElsewhere, on_rows
from formulasmooth._terms.bases.tensor import DEFAULT_MARGIN_K, by_values, tensor
from formulasmooth._terms.bases.thin_plate import thin_plate

SQUARE_COPIES = 20  # a fit holds about this many square matrices over its coefficients


@dataclass(frozen=True, eq=False)
class Indicators:
    """For each combination of the factors' levels, the first varying fastest, the numbers' product there."""

    levels: tuple[int | None, ...]
    along: int | None = None  # the number in which the product is differentiated

    @property
    def width(self) -> int:
        return math.prod(filter(None, self.levels))

    def locate(self, values: Sequence[Vector]) -> tuple[Positions, Vector]:
        """Each row's one column, and its value there. A row of no known level, with code -1, has value 0."""
        column, entry = np.zeros(len(values[0]), np.intp), np.ones(len(values[0]))
        for j, x in reversed(list(enumerate(values))):
            if count := self.levels[j]:
                column = column * count + np.maximum(x, 0).astype(np.intp)
                entry = entry * (x >= 0)
            elif j != self.along:
                entry = entry * x
        return column, entry

    def fill(self, located: tuple[Positions, Vector], rows: Any, out: Matrix) -> None:
        out[:] = 0
        out[np.arange(len(out)), located[0][rows]] = located[1][rows]

    def times(self, matrix: Matrix) -> Functions:
        raise NotImplementedError("The penalty identifies random effects, so they take no constraint.")

    def slopes(self, along: int) -> "Indicators":
        return Indicators(self.levels, along)


@dataclass(frozen=True, eq=False)
class Eliminated:
    """Random effects that are a grouping factor's, and so have no dense column."""

    indicators: Indicators
    penalty: float  # on each effect, at an ``sp`` of 1
    width = 0

    def locate(self, values: Sequence[Vector]) -> tuple[Positions, Vector]:
        return self.indicators.locate(values)

    def fill(self, located: Any, rows: Any, out: Matrix) -> None:
        pass

    def times(self, matrix: Matrix) -> Functions:
        return self

    def slopes(self, along: int) -> Functions:
        return self


def eliminated(margin: Margin) -> PenalisedBasis:
    """The same model as ``random_effects`` gives once it is standardised."""
    located = (indicators := Indicators(margin.levels)).locate(margin.values)
    functions = Eliminated(indicators, float(np.square(located[1]).max()) or 1.0)
    return PenalisedBasis(functions, located, len(margin.values[0]), (np.empty((1, 0)),), 0, False)


def random_effects(margin: Margin) -> PenalisedBasis:
    """A coefficient for each group, all penalised alike."""
    if not any(margin.levels) and are_whole(np.abs(margin.values[0])):
        name = margin.names[0]
        warn(f"{name} is a number, so {margin.term} is one slope. If it labels groups, write factor({name}).")
    functions = Indicators(margin.levels)
    what = f"{margin.term}, with {functions.width:,} coefficients,"
    require_memory(SQUARE_COPIES * functions.width**2, what, "Fit it in memory and without edf= or fx=.")
    located = functions.locate(margin.values)
    return PenalisedBasis(functions, located, len(margin.values[0]), (np.eye(functions.width),), 0, False)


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
