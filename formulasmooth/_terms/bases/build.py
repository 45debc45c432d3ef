"""From a smooth in a formula to its basis, with random effects and tensor products. R: ``smoothCon``."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np
from scipy.linalg import inv

from formulasmooth._base import Error, Matrix, Positions, Vector, are_whole, listing, require_memory, warn
from formulasmooth._formula import DesignRows, Smooth
from formulasmooth._numerics import each_block
from formulasmooth._terms.bases import protocol
from formulasmooth._terms.bases.piecewise import cubic
from formulasmooth._terms.bases.protocol import Functions, Margin, PenalisedBasis, RowsElsewhere, on_rows
from formulasmooth._terms.bases.thin_plate import thin_plate

DEFAULT_MARGIN_K = 5
STABLE = np.finfo(float).eps ** -0.66  # mgcv's limit on the condition number of a change of coordinates
SQUARE_COPIES = 20  # a fit holds about this many square matrices over its coefficients


@dataclass(frozen=True, eq=False)
class Products:
    """Every product of one function from each margin, the last varying fastest."""

    margins: tuple[Functions, ...]
    mixture: Matrix  # from the products to these functions

    @property
    def width(self) -> int:
        return self.mixture.shape[1]

    def locate(self, values: Sequence[Vector]) -> tuple[Any, ...]:
        return tuple(margin.locate([x]) for margin, x in zip(self.margins, values, strict=True))

    def factors(self, located: tuple[Any, ...], rows: Any, count: int) -> list[Matrix]:
        """Each margin at ``count`` of the located points, as (function, row)."""
        pairs = zip(self.margins, located, strict=True)
        return [protocol.evaluate(margin, places, rows, count).T for margin, places in pairs]

    def fill(self, located: tuple[Any, ...], rows: Any, out: Matrix) -> None:
        np.matmul(self.mixture.T, reduce(_products, self.factors(located, rows, len(out))), out=out.T)

    def times(self, matrix: Matrix) -> "Products":
        return replace(self, mixture=self.mixture @ matrix)

    def slopes(self, along: int) -> "Products":
        margins = (margin.slopes(0) if j == along else margin for j, margin in enumerate(self.margins))
        return replace(self, margins=tuple(margins))


def _products(left: Matrix, right: Matrix) -> Matrix:
    return (left[:, None] * right).reshape(len(left) * len(right), left.shape[1])


@dataclass(frozen=True, eq=False)
class TensorBasis(PenalisedBasis):
    """The products, whose sums and norm follow from the margins until ``standardised`` mixes them."""

    functions: Products

    def sums_and_norm(self) -> tuple[Vector, float]:
        def of_block(rows: slice) -> tuple[Matrix, float]:
            factors = self.functions.factors(self.located, rows, rows.stop - rows.start)
            *first, last = factors
            sums = reduce(_products, first) @ last.T if first else last.sum(axis=1)
            return sums, float(np.prod([np.abs(factor).sum(axis=0) for factor in factors], axis=0).max())

        sums, sizes = zip(*each_block(of_block, (self.n, self.functions.width)), strict=True)
        return np.sum(sums, axis=0).ravel(), max(sizes)


def by_values(basis: PenalisedBasis, x: Vector) -> PenalisedBasis:
    """The basis whose coefficients are its values at even steps of x, unless that would be unstable.

    A margin's penalty then measures roughness in one direction, summed over a grid in the others.
    """
    functions = basis.functions
    grid = functions.locate([np.linspace(x.min(), x.max(), functions.width)])
    values = protocol.evaluate(functions, grid, slice(None), functions.width)
    return basis.times(inv(values)) if np.linalg.cond(values) < STABLE else basis


def tensor(margins: Sequence[PenalisedBasis]) -> PenalisedBasis:
    """The product of the margins, with a penalty for each."""
    widths = [margin.functions.width for margin in margins]
    roots = tuple(
        np.kron(np.kron(np.eye(math.prod(widths[:j])), margin.roots[0]), np.eye(math.prod(widths[j + 1 :])))
        for j, margin in enumerate(margins)
    )
    functions = Products(tuple(margin.functions for margin in margins), np.eye(math.prod(widths)))
    located = tuple(margin.located for margin in margins)
    null_dim = math.prod(margin.null_dim for margin in margins)
    can_grow = any(margin.can_grow for margin in margins)
    return TensorBasis(functions, located, margins[0].n, roots, null_dim, can_grow)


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
