"""An ordinary factor of many levels, which is eliminated as if absorbed, and keeps its coefficients.

The coefficients, their errors, the hat values and the predictions then cost no more than a pass over the
rows. The dense matrices of all the columns are made only if a tool asks for them.
"""

from dataclasses import replace
from typing import Any, cast

import numpy as np

from formulasmooth._base import Matrix, Positions, Vector, cached
from formulasmooth._formula import DesignRows
from formulasmooth._models.absorbed.absorber import Absorber
from formulasmooth._models.absorbed.factor_predictor import FactorCoding, FactorPredictor, OtherColumns
from formulasmooth._models.absorbed.smoother import AbsorbedSmoother
from formulasmooth._models.absorbed.within import within
from formulasmooth._numerics import QRFactor, Solution, origin, solve
from formulasmooth._smoothing import LeastSquares, Smoother, Sweep, Where
from formulasmooth._state import InMemory, Workings
from formulasmooth._state.projection import aliasing_limits, reduce_rows, sparse_order
from formulasmooth._state.regression import RegressionState, state_of, statistics_of

MANY_LEVELS = 200  # with fewer, the QR decomposition of all the columns is about as quick
MOST_OTHER_NUMBERS = 2**26  # the other columns are held whole, which at this size takes 0.5 GB
# If this bound on a coefficient's relative error is passed, the fit needs the ordinary one's refinement.
# The bound is for several factors. With one, the error is about a hundred-millionth of it.
LARGEST_ERROR = 1e-4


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


def factor_least_squares(source: InMemory, points: OtherColumns) -> "FactorLeastSquares | None":
    """The least squares smoother, or None if the other columns are close to being aliased."""
    frame, y, others = source.frame, source.response, points.positions
    absorber = Absorber(points.dummies(), frame.weights if frame.weighted else None)
    reduced = within(absorber, points[:][:, :-1], y[:, None], aliasing_limits(frame.design)[others])
    solution = reduced.solve()
    # A limit is the inverse of the relative error that the elimination may have left in its column.
    inaccurate = solution.condition > LARGEST_ERROR * reduced.limits.min(initial=np.inf)
    if solution.rank < len(others) or inaccurate or absorber.rank < absorber.sizes[0]:
        return None
    quick = AbsorbedSmoother(replace(points, centre=reduced.centre), frame.weights, y, reduced, solution)
    return FactorLeastSquares(source, points, quick)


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

    def __init__(self, source: InMemory, points: OtherColumns, quick: AbsorbedSmoother) -> None:
        Smoother.__init__(self, source.frame.rows, quick.weights)
        self.source = source
        self.quick = quick
        self.response = quick.response
        self.factor = LazyFactor(source)
        totals = quick.absorber.columns.groups[0].sums(quick.absorber.weights)[:, 0]
        self.coding = FactorCoding(points.factor, points.positions, self.factor.shift, totals, quick.solved)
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
        return self.coding.placed(*self.quick.solve(y))

    def fit(self, y: Matrix, row_variance: Vector | None = None, hat: bool = False) -> Sweep:
        return self.quick.fit(y, row_variance, hat)

    def sweep(
        self, y: Matrix | None = None, at: Where = None, row_variance: Vector | None = None, hat: bool = False
    ) -> Sweep:
        usual = row_variance is None or self.has_variances(row_variance)
        if not (usual and isinstance(at, DesignRows | None)):
            return super().sweep(y, at, row_variance, hat)
        return self.quick.sweep(y, None if at is None else self.coding.points(at), row_variance, hat)
