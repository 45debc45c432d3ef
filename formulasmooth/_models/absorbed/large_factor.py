"""``lm`` with an ordinary factor of many levels. It is eliminated as if absorbed, and keeps its coefficients.

The coefficients, their errors, the hat values and the predictions then cost no more than a pass over the
rows. The dense matrices of all the columns are made only if a tool asks for them.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from formulasmooth._base.arrays import Mask, Matrix, Points, Positions, Vector, require_memory
from formulasmooth._base.cached import cached
from formulasmooth._formula import Design, DesignRows
from formulasmooth._formula.blocks import TermBlock
from formulasmooth._models.absorbed.absorber import Absorber, dummies
from formulasmooth._models.absorbed.smoother import AbsorbedSmoother
from formulasmooth._models.absorbed.state import EliminatedState
from formulasmooth._models.absorbed.within import within
from formulasmooth._numerics.qr import QRFactor, origin
from formulasmooth._numerics.rank import Solution, column_norms, solve, unshift
from formulasmooth._smoothing import criteria
from formulasmooth._smoothing.least_squares import LeastSquares
from formulasmooth._smoothing.protocol import Smoother, Sweep
from formulasmooth._state.coefficients import Coefficients
from formulasmooth._state.fit import Method
from formulasmooth._state.projection import aliasing_limits, reduce_rows, sparse_order
from formulasmooth._state.regression import Known
from formulasmooth._state.source import InMemory

MANY_LEVELS = 200  # with fewer, the QR decomposition of all the columns is about as quick
MOST_OTHER_NUMBERS = 2**26  # the other columns are held whole, which at this size takes 0.5 GB
# If this bound on a coefficient's relative error is passed, the fit needs the ordinary one's refinement.
# The bound is for several factors. With one, the error is about a hundred-millionth of it.
LARGEST_ERROR = 1e-4


@dataclass(frozen=True, eq=False)
class OtherColumns:
    """The columns beside the intercept and the large factor, less a centre, and then the factor's level."""

    rows: DesignRows
    factor: TermBlock
    centre: Vector

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self.centre) + 1

    @property
    def positions(self) -> Positions:
        """Where the other columns are in the model matrix."""
        design, start = self.rows.design, self.factor.start
        return np.r_[int(design.intercept) : start, start + self.factor.width : len(design.column_names)]

    @property
    def codes(self) -> Positions:
        return self.rows.values[self.factor.parts[0].name].astype(np.intp)

    @property
    def levels(self) -> int:
        return self.factor.width + self.rows.design.intercept

    def __len__(self) -> int:
        return len(self.rows)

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


def _large_factor(design: Design) -> TermBlock | None:
    """The widest term, if it is one factor in treatment coding that spans the constant with any intercept."""
    widest = max(design.blocks, key=lambda block: block.width, default=None)
    if widest is None or widest.width < MANY_LEVELS or len(widest.parts) > 1:
        return None
    coding = widest.parts[0].coding
    if coding is None or coding.matrix is not None or design.intercept == (coding.reference is None):
        return None
    return widest


def other_columns(source: InMemory) -> OtherColumns | None:
    """The columns beside the large factor, if there is one and they can be held whole."""
    design = source.frame.design
    if (block := _large_factor(design)) is None:
        return None
    count = len(design.column_names) - design.intercept - block.width
    return (
        OtherColumns(source.frame.rows, block, np.zeros(count))
        if count * source.n <= MOST_OTHER_NUMBERS
        else None
    )


def factor_least_squares(source: InMemory, points: OtherColumns) -> "FactorLeastSquares | None":
    """The least squares smoother, or None if the other columns are close to being aliased."""
    frame, y, others = source.frame, source.response, points.positions
    absorber = Absorber(dummies([points.codes], [points.levels]), frame.weights if frame.weighted else None)
    reduced = within(absorber, points[:][:, :-1], y[:, None], aliasing_limits(frame.design)[others])
    solution = reduced.solve()
    # A limit is the inverse of the relative error that the elimination may have left in its column.
    inaccurate = solution.condition > LARGEST_ERROR * reduced.limits.min(initial=np.inf)
    if solution.rank < len(others) or inaccurate or absorber.rank < points.levels:
        return None
    quick = AbsorbedSmoother(
        replace(points, centre=reduced.centre), frame.weights, y, absorber, reduced, solution
    )
    return FactorLeastSquares(source, points.factor, others, quick)


def by_elimination(source: InMemory) -> EliminatedState | None:
    """The fit, or None if there is no large factor or the other columns are close to being aliased."""
    if (points := other_columns(source)) is None or (
        smoother := factor_least_squares(source, points)
    ) is None:
        return None
    design, reduced, solution = source.frame.design, smoother.quick.reduced, smoother.quick.slopes.solution
    rank, rss, totals = len(design.column_names), float(solution.rss[0]), smoother.totals
    means = reduced.y_effects[:, 0]
    means = means - design.intercept * (totals @ means) / totals.sum()
    explained = float(totals @ means**2 + np.square(solution.effects).sum())
    return EliminatedState(
        source=source,
        method=Method(unpenalised=True),
        smoother=smoother,
        y=smoother.response,
        coefficients=smoother.reported(),
        known=Known(
            rank,
            source.n - rank,
            rss,
            r_squared=criteria.ratio(explained, explained + rss),
            explained=(explained, rank - design.intercept),
        ),
    )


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
    """``LeastSquares`` on all the columns, which answers from the elimination, ``quick``, where it can.

    The estimates are independent sums of two parts: the levels' means, and the coefficients of the other
    columns, each of which moves a level's effect by that column's mean in the level.
    """

    def __init__(
        self, source: InMemory, block: TermBlock, others: Positions, quick: AbsorbedSmoother
    ) -> None:
        Smoother.__init__(self, source.frame.rows, quick.weights)
        self.source, self.block, self.others, self.quick = source, block, others, quick
        self.response, self.factor = quick.response, LazyFactor(source)
        self.totals = quick.absorber.columns.groups[0].sums(quick.absorber.weights)[:, 0]
        self.reference = block.parts[0].coding.reference  # type: ignore[union-attr]

    @cached
    def solution(self) -> Solution:
        return solve(self.factor, aliasing_limits(self.source.frame.design))

    @cached
    def order(self) -> Positions | None:
        return sparse_order(self.source.frame.design, self.source.frame.rows)

    def _placed(self, effects: Matrix, slopes: Matrix) -> Matrix:
        """Coefficients of the shifted columns, from the levels' effects and those of the centred others."""
        out = np.zeros((len(self.factor.shift), *effects.shape[1:]))
        constant = (self.factor.shift[self.others] - self.quick.reduced.centre) @ slopes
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
        root = self.quick.slopes.root
        return self._placed(-self.quick.reduced.x_effects @ root, root)

    @cached
    def root(self) -> Matrix:
        levels = len(self.totals)
        require_memory(
            4 * levels**2, f"A covariance of {levels:,} coefficients", "Absorb the factor, with |."
        )
        means = self._placed(np.diag(self.totals**-0.5), np.zeros((len(self.others), levels)))
        return np.hstack([self._slopes_root, means])

    def unit_errors(self) -> Vector:
        """The lengths of the unshifted root's rows, without the root."""
        variance = np.zeros(len(self.factor.shift))
        own = slice(self.block.start, self.block.start + self.block.width)
        if self.reference is None:
            variance[own] = 1 / self.totals
        else:
            variance[0] = 1 / self.totals[self.reference]
            variance[own] = 1 / np.delete(self.totals, self.reference) + variance[0]
        return np.hypot(np.sqrt(variance), column_norms(unshift(self._slopes_root, self.factor.shift).T))

    def reported(self) -> Coefficients:
        """The coefficients of the model matrix."""
        estimates = unshift(self.coefficients(self.response), self.factor.shift)
        return Coefficients(self.source.frame.design.column_names, estimates, unit_errors=self.unit_errors())

    def coefficients(self, y: Matrix) -> Matrix:
        return self._placed(*self.quick.estimates(y))

    def sweep(
        self,
        y: Matrix | None = None,
        at: Points | None = None,
        row_variance: Vector | None = None,
        hat: bool = False,
    ) -> Sweep:
        if not isinstance(at, DesignRows | None) or not (
            row_variance is None or row_variance is self.row_variance
        ):
            return super().sweep(y, at, row_variance, hat)
        points = None if at is None else OtherColumns(at, self.block, self.quick.reduced.centre)
        return self.quick.sweep(y, points, None if row_variance is None else self.quick.row_variance, hat)

    def undetermined(self, at: Points) -> Mask:
        return np.zeros(len(at), dtype=bool)
