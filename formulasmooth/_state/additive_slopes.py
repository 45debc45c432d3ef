"""The exact slope of an additive model in one variable. R: ``gratia::derivatives``, by differences."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np

from formulasmooth._base import Error, Matrix, Vector, listing
from formulasmooth._families import Link
from formulasmooth._formula import Design, DesignRows
from formulasmooth._formula.rates import Reader, linear_rates
from formulasmooth._numerics import each_block
from formulasmooth._state.predictor import BasisPredictor
from formulasmooth._terms.additive import BasisPoints


def slope_variable(design: Design, derivative: int | str) -> str:
    """The variable that ``derivative=`` names. A 1 means the only one in the splines, or in the model."""
    one_column = (part for part in design.variables if len(part.suffixes) == 1)
    numeric = {part.name: part for part in one_column if part.levels is None}
    if not numeric:
        raise Error(f"{design.formula!r} has no numeric variable, so it has no slope.")
    if isinstance(derivative, str):
        if derivative not in numeric:
            raise Error(f"derivative={derivative!r} is not a numeric variable. Use {listing(list(numeric))}.")
        name = derivative
    else:
        splines = (smooth for smooth in design.all_smooths if smooth.bases != ("re",))
        name, *others = dict.fromkeys(name for smooth in splines for name in smooth.variables) or numeric
        if others:
            raise Error(
                f"The fit has a slope in each of {listing([name, *others])}. "
                f"Name one, as in derivative={name!r}."
            )
    for other in design.variables:
        if other.name != name and set(other.sources) & set(numeric[name].sources):
            raise Error(
                f"{name} cannot change while {other.name} stays fixed, as they read the same column. "
                "For the average slope in that column, use fs.slopes."
            )
    return name


def basis_rates(points: BasisPoints, rates: Mapping[str, Any]) -> Reader:
    """The derivative of the model matrix at these points, if these variables change at these rates."""
    rows = points.parametric
    # Outside the smooths' own functions, each column is linear in each variable.
    outside = linear_rates(lambda version: replace(points, parametric=version).__getitem__, rows, rates)
    inside = {}
    for name in rates:
        terms = [term for term in points.terms if name in term.variables]
        terms = [replace(term, functions=term.functions.slopes(term.variables.index(name))) for term in terms]
        inside[name] = BasisPoints.at(rows, terms)
    is_linear_in_any = any(term.variables & rates.keys() for term in rows.design.all_terms)
    is_linear_in_any |= any(term.smooth.by in rates for term in points.terms)

    def read(block: Any) -> Matrix:
        count = len(range(len(rows))[block] if isinstance(block, slice) else block)
        out = outside(block) if is_linear_in_any else np.zeros((count, points.shape[1]), order="F")
        for name, slopes in inside.items():
            for term in slopes.terms:
                own = np.empty((count, term.functions.width), order="F")
                slopes.fill_term(term, block, own)
                out[:, term.columns] += own * rates[name][block, None]
        return out

    return read


class SlopePoints:
    """The gradient, in the coefficients, of the slope at each row. It gives the slope's standard error.

    With a ``link`` it is the slope of the mean, and otherwise of the linear predictor. The smoother subtracts
    its shift from any points, so the shift is added to these.
    """

    def __init__(self, predictor: BasisPredictor, name: str, link: Link | None, rows: DesignRows) -> None:
        self.whole, self.link, self.offset = cast(BasisPoints, predictor.points(rows)), link, rows.offset
        self.shape, self.shift, self.coefficients = self.whole.shape, predictor.shift, predictor.estimates
        self.name, self.rates = name, basis_rates(self.whole, {name: np.ones(len(rows))})

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> Matrix:
        return self._slope_and_gradient(rows)[1] + self.shift

    def values(self) -> Vector:
        """The slope at each row."""
        parts = each_block(lambda rows: self._slope_and_gradient(rows)[0], self.shape)
        return np.concatenate([np.empty(0), *parts])

    def _slope_and_gradient(self, rows: Any) -> tuple[Vector, Matrix]:
        gradient = self.rates(rows)
        slope = gradient @ self.coefficients
        if self.link is None:
            return slope, gradient
        block = self.whole[rows] - self.shift
        eta = block @ self.coefficients + (0 if self.offset is None else self.offset[rows])
        first, second, *_ = self.link.slopes(np.where(self.link.undefined(eta), np.nan, eta))
        return first * slope, first[:, None] * gradient + (second * slope)[:, None] * block
