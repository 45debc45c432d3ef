"""The predictor of a fit with an ordinary factor of many levels, which was eliminated as if absorbed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np

from formulasmooth._base import Deferred, Matrix, Points, Positions, Vector, cached, require_memory
from formulasmooth._formula import DesignRows, TermBlock
from formulasmooth._models.absorbed.absorber import dummies
from formulasmooth._models.absorbed.smoother import AbsorbedSolution
from formulasmooth._models.absorbed.within import CodedRows
from formulasmooth._numerics import BlockColumns, column_norms, unshift
from formulasmooth._state import BasisPredictor, Coefficients


@dataclass(frozen=True, eq=False)
class OtherColumns(CodedRows):
    """The columns beside the intercept and the large factor, less a centre, and then the factor's level."""

    factor: TermBlock

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self.centre) + 1

    @property
    def positions(self) -> Positions:
        """Where the other columns are in the model matrix."""
        design, start = self.rows.design, self.factor.start
        return np.r_[int(design.intercept) : start, start + self.factor.width : len(design.column_names)]

    def dummies(self) -> BlockColumns:
        """Those of all the large factor's levels."""
        codes = self.rows.values[self.factor.parts[0].name].astype(np.intp)
        return dummies([codes], [self.factor.width + self.rows.design.intercept])

    def __getitem__(self, which: Any) -> Matrix:
        codes = self.rows.values[self.factor.parts[0].name][which]
        out, start = np.empty((len(codes), self.shape[1]), order="F"), 0
        for block in self.rows.design.blocks:
            if block.start != self.factor.start:
                replace(block, start=start).fill(self.rows.values, which, out)
                start += block.width
        out[:, :-1] -= self.centre
        out[:, -1] = codes
        return out


@dataclass(frozen=True, eq=False)
class FactorCoding:
    """The eliminated fit, as coefficients of the whole model matrix less its ``shift``.

    The estimates are independent sums of two parts: the levels' means, and the coefficients of the other
    columns, each of which moves a level's effect by that column's mean in the level.
    """

    block: TermBlock  # the factor's columns
    others: Positions  # those beside it and the intercept
    shift: Vector
    totals: Vector  # the weight of each level
    solved: AbsorbedSolution

    @property
    def reference(self) -> int | None:
        return self.block.parts[0].coding.reference  # type: ignore[union-attr]

    def points(self, rows: DesignRows) -> OtherColumns:
        """Rows as the eliminated fit takes them."""
        return OtherColumns(rows, self.solved.centre, self.block)

    def placed(self, effects: Matrix, slopes: Matrix) -> Matrix:
        """Coefficients of the shifted columns, from the levels' effects and those of the centred others."""
        out = np.zeros((len(self.shift), *effects.shape[1:]))
        constant = (self.shift[self.others] - self.solved.centre) @ slopes
        out[self.others], own = slopes, slice(self.block.start, self.block.start + self.block.width)
        if self.reference is None:
            out[own] = effects + constant
        else:
            out[0] = effects[self.reference] + constant
            out[own] = np.delete(effects, self.reference, axis=0) - effects[self.reference]
        return out

    @cached
    def _slopes_root(self) -> Matrix:
        """The part of the root that comes from the other columns."""
        root = self.solved.root
        return self.placed(-self.solved.x_effects @ root, root)

    @cached
    def root(self) -> Matrix:
        levels = len(self.totals)
        what = f"A covariance of {levels:,} coefficients"
        require_memory(4 * levels**2, what, "Absorb the factor, with |.")
        means = self.placed(np.diag(self.totals**-0.5), np.zeros((len(self.others), levels)))
        return np.hstack([self._slopes_root, means])

    def unit_errors(self) -> Vector:
        """The lengths of the unshifted root's rows, without the root."""
        variance = np.zeros(len(self.shift))
        own = slice(self.block.start, self.block.start + self.block.width)
        if self.reference is None:
            variance[own] = 1 / self.totals
        else:
            variance[0] = 1 / self.totals[self.reference]
            variance[own] = 1 / np.delete(self.totals, self.reference) + variance[0]
        return np.hypot(np.sqrt(variance), column_norms(unshift(self._slopes_root, self.shift).T))


@dataclass(frozen=True, eq=False, kw_only=True)
class FactorPredictor(BasisPredictor):
    """It forms the dense covariance of all the coefficients only if a tool asks for it."""

    coding: FactorCoding
    dispersion: float

    @classmethod
    def of(cls, names: Sequence[str], coding: FactorCoding, dispersion: float, df: float) -> Self:
        estimates = coding.placed(coding.solved.effects, coding.solved.estimates)
        reported = Coefficients(names, unshift(estimates, coding.shift), unit_errors=coding.unit_errors())
        return cls(
            coefficients=reported,
            shift=coding.shift,
            estimates=estimates,
            covariance=Deferred(lambda: math.sqrt(dispersion) * coding.root),
            df=df,
            coding=coding,
            dispersion=dispersion,
        )

    def at(self, points: Points, variance: bool | Matrix = False) -> tuple[Vector, Vector]:
        if isinstance(variance, np.ndarray):
            return super().at(points, variance)
        values, unit = self.coding.solved.at(self.coding.points(cast(DesignRows, points)), variance)
        return values, self.dispersion * unit
