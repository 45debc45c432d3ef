"""An ordinary factor of many levels, which is eliminated as if absorbed, and keeps its coefficients.

The coefficients, their errors, the hat values and the predictions then cost no more than a pass over the
rows. The dense matrices of all the columns are made only if a tool asks for them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np

from formulasmooth._base import Deferred, Matrix, Points, Positions, Vector, cached, require_memory
from formulasmooth._formula import DesignRows, TermBlock
from formulasmooth._models.absorbed.absorber import Absorber, CodedRows, dummies, within
from formulasmooth._models.absorbed.state import AbsorbedSmoother, AbsorbedSolution
from formulasmooth._numerics import BlockColumns, GroupColumns, QRFactor, origin
from formulasmooth._numerics.rank import Solution, column_norms, solve, unshift
from formulasmooth._smoothing import LeastSquares, Smoother, Sweep, Where
from formulasmooth._smoothing.basis import VANISHING
from formulasmooth._state import BasisPredictor, Coefficients, InMemory, RegressionState, Workings
from formulasmooth._state.fit import state_of, statistics_of
from formulasmooth._state.normal import aliasing_limits, reduce_rows, sparse_order

MANY_LEVELS = 200  # with fewer, the QR decomposition of all the columns is about as quick
MOST_OTHER_NUMBERS = 2**26  # the other columns are held whole, which at this size takes 0.5 GB
# If this bound on a coefficient's relative error is passed, the fit needs the ordinary one's refinement.
# The bound is for several factors. With one, the error is about a hundred-millionth of it.
LARGEST_ERROR = 1e-4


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
        return dummies([GroupColumns(codes, self.factor.width + self.rows.design.intercept)])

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
    # The sign of each level's effect if that is infinite, as its total then is, and otherwise zero.
    sides: Vector | None = None

    @property
    def directions(self) -> Matrix | None:
        """That in which those effects grow. Their rates differ, so that no sum of them seems to be finite."""
        if self.sides is None:
            return None
        rates = self.sides * np.random.default_rng(0).uniform(1, 2, len(self.sides))
        return self.placed(rates[:, None], np.zeros((len(self.others), 1)))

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
        values, errors, directions = unshift(estimates, coding.shift), coding.unit_errors(), coding.directions
        if directions is not None:
            values = np.where(directions[:, 0], np.copysign(np.inf, directions[:, 0]), values)
        reported = Coefficients(names, values, unit_errors=np.where(np.isinf(values), np.nan, errors))
        return cls(
            coefficients=reported,
            shift=coding.shift,
            estimates=estimates,
            covariance=Deferred(lambda: np.sqrt(dispersion) * coding.root),
            df=df,
            directions=directions,
            coding=coding,
            dispersion=dispersion,
        )

    def at(self, points: Points, variance: bool | Matrix = False) -> tuple[Vector, Vector]:
        if isinstance(variance, np.ndarray):
            return super().at(points, variance)
        values, unit = self.coding.solved.at(self.coding.points(cast(DesignRows, points)), variance)
        return values, self.dispersion * unit


def other_columns(source: InMemory) -> OtherColumns | None:
    """The columns beside the large factor, if there is one and they can be held whole.

    That is the widest term, if it is a factor in treatment coding that spans the constant with any intercept.
    """
    design = source.design
    widest = max(design.blocks, key=lambda block: block.width, default=None)
    if widest is None or widest.width < MANY_LEVELS or len(widest.parts) > 1:
        return None
    coding = widest.parts[0].coding
    if coding is None or coding.matrix is not None or design.intercept == (coding.reference is None):
        return None
    count = len(design.column_names) - design.intercept - widest.width
    if count * source.n > MOST_OTHER_NUMBERS:
        return None
    return OtherColumns(source.frame.rows, np.zeros(count), widest)


def factor_least_squares(
    source: InMemory, points: OtherColumns, sides: Vector | None = None
) -> "FactorLeastSquares | None":
    """The least squares smoother, or None if the other columns are close to being aliased.

    ``sides`` are those of ``FactorCoding``, and the rows of their levels have no weight.
    """
    frame, y, others = source.frame, source.response, points.positions
    absorber = Absorber(points.dummies(), frame.weights if frame.weighted else None)
    reduced = within(absorber, points[:][:, :-1], y[:, None], aliasing_limits(frame.design)[others])
    solution = reduced.solve()
    # A limit is the inverse of the relative error that the elimination may have left in its column.
    inaccurate = solution.condition > LARGEST_ERROR * reduced.limits.min(initial=np.inf)
    levels = absorber.rank + (0 if sides is None else np.count_nonzero(sides))
    if solution.rank < len(others) or inaccurate or levels < absorber.sizes[0]:
        return None
    weights = frame.weights if sides is None else np.maximum(frame.weights, VANISHING)
    quick = AbsorbedSmoother(replace(points, centre=reduced.centre), weights, y, reduced, solution)
    return FactorLeastSquares(source, points, quick, sides)


def factor_state(workings: Workings, **given: Any) -> RegressionState:
    """The state of a fit whose smoother is a ``FactorLeastSquares``."""
    statistics, coding = statistics_of(workings, **given), cast(FactorLeastSquares, workings.smoother).coding
    names, df = workings.source.design.column_names, statistics.dispersion_df
    return state_of(statistics, FactorPredictor.of(names, coding, statistics.dispersion, df))


class LazyFactor(QRFactor):
    """The factor of all the columns, whose triangle waits until it is needed."""

    def __init__(self, source: InMemory) -> None:
        rows = source.frame.rows
        shift = origin(rows) if rows.design.intercept else np.zeros(rows.shape[1])
        vars(self).update(source=source, shift=shift, n=source.n)

    @cached
    def triangle(self) -> Matrix:
        source = vars(self)["source"]
        return reduce_rows(source.frame, source.response).triangle


class FactorLeastSquares(LeastSquares):
    """``LeastSquares`` on all the columns, which answers from the elimination, ``quick``, where it can."""

    relations = None

    def __init__(self, source: InMemory, points: OtherColumns, quick: AbsorbedSmoother, sides: Any) -> None:
        Smoother.__init__(self, source.frame.rows, quick.weights)
        self.source = source
        self.quick = quick
        self.response = quick.response
        self.factor = LazyFactor(source)
        totals = quick.absorber.columns.groups[0].sums(quick.absorber.weights)[:, 0]
        shift, totals = self.factor.shift, np.where(totals > 0, totals, np.inf)
        self.coding = FactorCoding(points.factor, points.positions, shift, totals, quick.solved, sides)
        self.estimates = self.coding.placed(quick.solved.effects, quick.solved.estimates)

    @cached
    def solution(self) -> Solution:
        return solve(self.factor, aliasing_limits(self.source.design))

    @cached
    def order(self) -> Positions | None:
        return sparse_order(self.source.design, self.source.frame.rows)

    @cached
    def root(self) -> Matrix:
        return self.coding.root

    def coefficients(self, y: Matrix) -> Matrix:
        solved = self.quick.solve(y)
        return self.coding.placed(solved.effects, solved.estimates)

    def fit(self, y: Matrix, row_variance: Vector | None = None, hat: bool = False) -> Sweep:
        return self.quick.fit(y, row_variance, hat)

    def sweep(
        self, y: Matrix | None = None, at: Where = None, row_variance: Vector | None = None, hat: bool = False
    ) -> Sweep:
        if not isinstance(at, DesignRows | None):
            return super().sweep(y, at, row_variance, hat)
        return self.quick.sweep(y, None if at is None else self.coding.points(at), row_variance, hat)
