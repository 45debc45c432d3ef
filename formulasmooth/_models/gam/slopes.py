"""The exact slope of an additive model in one variable. R: ``gratia::derivatives``, by differences."""

from dataclasses import replace
from typing import Any

import numpy as np

from formulasmooth._base.arrays import Matrix, Vector
from formulasmooth._base.errors import Error, listing
from formulasmooth._formula import Design, DesignRows
from formulasmooth._likelihood.links import Link
from formulasmooth._models.gam.basis import AdditiveBasis, BasisPoints
from formulasmooth._numerics.qr import run_blocks
from formulasmooth._smoothing.basis import BasisSmoother


def slope_variable(design: Design, derivative: int | str) -> str:
    """The variable that ``derivative=`` names. A 1 means the only one in the splines, or in the model."""
    numeric = {
        part.name: part for part in design.variables if part.levels is None and len(part.suffixes) == 1
    }
    if not numeric:
        raise Error(f"{design.formula!r} has no numeric variable, so it has no slope.")
    if isinstance(derivative, str):
        if derivative not in numeric:
            raise Error(f"derivative={derivative!r} is not a numeric variable. Use {listing(list(numeric))}.")
        name = derivative
    else:
        splines = (smooth for smooth in design.smooths if smooth.bases != ("re",))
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


class SlopePoints:
    """The gradient, in the coefficients, of the slope at each row. It gives the slope's standard error.

    With a ``link`` it is the slope of the mean, and otherwise of the linear predictor. The smoother subtracts
    its shift from any points, so the shift is added to these.
    """

    def __init__(
        self, basis: AdditiveBasis, smoother: BasisSmoother, name: str, link: Link | None, rows: DesignRows
    ) -> None:
        self.whole, self.link, self.offset = basis.points(rows), link, rows.offset
        self.shape, self.shift = self.whole.shape, smoother.factor.shift
        self.coefficients = smoother.coefficients(smoother.response)
        # Outside the smooths' own functions, each column is linear in the variable.
        self.ends = [
            replace(
                self.whole, parametric=replace(rows, values=rows.values | {name: np.full(len(rows), end)})
            )
            for end in (0.0, 1.0)
        ]
        bent = [
            replace(term, functions=term.functions.slopes(term.variables.index(name)))
            for term in basis.terms
            if name in term.variables
        ]
        self.bent = BasisPoints.at(rows, bent)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> Matrix:
        return self._slope_and_gradient(rows)[1] + self.shift

    def values(self) -> Vector:
        """The slope at each row."""
        out = np.empty(len(self))

        def fill(rows: slice) -> None:
            out[rows] = self._slope_and_gradient(rows)[0]

        run_blocks(fill, self.shape)
        return out

    def _slope_and_gradient(self, rows: Any) -> tuple[Vector, Matrix]:
        gradient = self.ends[1][rows] - self.ends[0][rows]
        for term in self.bent.terms:
            own = np.empty((len(gradient), term.functions.width), order="F")
            self.bent.fill_term(term, rows, own)
            gradient[:, term.columns] += own
        slope = gradient @ self.coefficients
        if self.link is None:
            return slope, gradient
        block = self.whole[rows] - self.shift
        eta = block @ self.coefficients + (0 if self.offset is None else self.offset[rows])
        first, second, *_ = self.link.slopes(np.where(self.link.undefined(eta), np.nan, eta))
        return first * slope, first[:, None] * gradient + (second * slope)[:, None] * block
