"""``lm`` and ``ridge`` on partitions. Each gives a triangular factor, and the solvers take their merge."""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from formulasmooth._base.arrays import Matrix, Vector
from formulasmooth._base.errors import Error
from formulasmooth._dask.design import Gaps, frame_with_gaps, learn_design
from formulasmooth._dask.fingerprint import Fingerprint
from formulasmooth._dask.partitions import LazyColumn, Partitions, fieldwise
from formulasmooth._formula import Design, ModelFrame, Table
from formulasmooth._formula.magnitude import require_squares
from formulasmooth._models.linear.ridge_path import RidgePath, TunableRidge
from formulasmooth._models.projection import aliasing_limits, sparse_order, warn_if_doubtful
from formulasmooth._numerics.qr import QRFactor, merge, reduce
from formulasmooth._numerics.rank import column_norms, solve
from formulasmooth._numerics.refine import Pair, exact_sum, gradient
from formulasmooth._results.fit import Call
from formulasmooth._results.partitioned import PartitionedLinearFit, PartitionedRidgeFit
from formulasmooth._results.partitioned_rows import Totals, frames
from formulasmooth._results.statistics import less_offset
from formulasmooth._smoothing.basis import BasisSmoother
from formulasmooth._smoothing.least_squares import LeastSquares
from formulasmooth._smoothing.tunable import Score, total_score
from formulasmooth._smoothing.tuning import tune


def call_on_partitions(
    function: Callable[..., Any], formula: str, data: Any, weights: Any, env: Any, **options: Any
) -> Call:
    table = data.expecting(None) if isinstance(data, Partitions) else Partitions(data)
    return Call.of(function, formula, table, LazyColumn.of(weights), env, **options)


def _reduce_partition(
    design: Design, weights: str | None, table: Table
) -> tuple[Gaps, QRFactor, Totals, Fingerprint]:
    frame, gaps = frame_with_gaps(design, table, weights)
    y, order = less_offset(frame), sparse_order(design, frame.rows)
    w = frame.weights if frame.weighted else None
    factor = reduce(frame.rows, y, w, intercept=design.intercept, order=order)
    read = [name for name in design.data_columns if name not in design.parsed.subtracted_columns]
    return gaps, factor, Totals.of(y, w), Fingerprint.of(table, (*read, *filter(None, [weights])))


def _merge_factors(factors: Sequence[QRFactor]) -> QRFactor:
    """The first factor sets the origin of the columns, and a partition of few rows may set a poor one."""
    return merge(sorted(factors, key=lambda factor: -factor.n))


class _Reduced:
    """The data after one pass: all that a solver needs, and the means to go over the rows again."""

    def __init__(self, call: Call) -> None:
        data = cast(Partitions, call.table)
        design = learn_design(call.formula, data, call.weights, call.env)
        source, weights = data.having("weights", call.weights)
        gaps, self.factor, self.totals, fingerprint = source.reduce(
            [*design.data_columns, weights],
            partial(_reduce_partition, design, weights),
            fieldwise(Gaps.merge, _merge_factors, Totals.merge, Fingerprint.merge),
        )
        self.frame, self.limits = gaps.frame(design, weights is not None), aliasing_limits(design)
        require_squares(design, float(column_norms(self.factor.y)[0]))
        self.call = replace(call, table=data.expecting(fingerprint))
        self.over_frames = partial(frames, self.call, design)
        # A smoother's own rows are elsewhere. At new rows, it needs only their total weight.
        self.points: Any = self.frame.rows
        self.y, self.weights = np.empty(0), np.array([self.totals.weight])

    def estimates(self, smoother: LeastSquares) -> Vector:
        """The coefficients, refined with a pass for each step if they are ill-conditioned."""

        def gradient_at(coefficients: Pair) -> Pair:
            return self.over_frames(partial(_gradient, coefficients), _add_exactly)

        return np.where(smoother.root.any(axis=1), smoother.estimates(gradient_at), np.nan)


def _gradient(coefficients: Pair, frame: ModelFrame) -> Pair:
    weights = frame.weights if frame.weighted else None
    return gradient(
        frame.rows, less_offset(frame), weights, coefficients, sparse_order(frame.design, frame.rows)
    )


def _add_exactly(pairs: Sequence[Pair]) -> Pair:
    return exact_sum(half for pair in pairs for half in pair)


def lm_on_partitions(call: Call) -> PartitionedLinearFit:
    data = _Reduced(call)
    smoother = LeastSquares(data.points, data.weights, data.y, data.factor, solve(data.factor, data.limits))
    warn_if_doubtful(data.frame.design, smoother.solution)
    fit = PartitionedLinearFit(data.call, data.frame, smoother, smoother.response)
    return fit._settled(data.totals, data.estimates(smoother))


def _score_partition(ridge: RidgePath, penalties: Sequence[float], frame: ModelFrame) -> Matrix:
    y = less_offset(frame)
    family = TunableRidge(frame.rows, y, frame.weights, intercept=frame.design.intercept, ridge=ridge)
    return np.array([family.score(penalty, y) for penalty in penalties])


class _Search(TunableRidge):
    """The family as a search sees it. A candidate's leave-one-out error takes a pass, which several share."""

    def __init__(self, data: _Reduced) -> None:
        intercept, n, totals = data.frame.design.intercept, data.factor.n, data.totals
        ridge = RidgePath(data.factor, intercept, data.limits)
        self.smoothers = TunableRidge(
            data.points, data.y, data.weights, intercept=intercept, limits=data.limits, ridge=ridge
        )
        # The search reads only the number and total of the weights, and the mean and variance of y.
        mean, squares = totals.mean_and_squares()
        y = mean + math.sqrt(squares / totals.weight) * np.array([-1.0, 1.0])
        super().__init__(
            data.points, y, np.broadcast_to(totals.weight / n, n), intercept=intercept, ridge=ridge
        )
        self.data, self.rehearsing = data, False
        self.scored: dict[float, Score] = {}

    def at(self, value: Any) -> BasisSmoother:
        return self.smoothers.at(value)

    def score(self, value: Any, y: Matrix, per_row: bool = True) -> Score:
        score = self.ridge.score(value)
        if not per_row:
            return score
        if self.rehearsing:  # GCV is a fair guess at the leave-one-out error
            slack = max(1 - score.edf / self.factor.n, 1e-8)
            self.scored[value] = score._replace(press=score.rss / slack**2, largest_hat=0.0)
        elif value not in self.scored:
            self._score_rows([value])
        return self.scored[value]

    def _score_rows(self, penalties: Sequence[float]) -> None:
        work = partial(_score_partition, self.ridge, penalties)
        table = self.data.over_frames(work, lambda parts: total_score(np.array(parts)))
        for penalty, (_, _, press, largest) in zip(penalties, table.tolist(), strict=True):
            self.scored[penalty] = self.ridge.score(penalty)._replace(press=press, largest_hat=largest)

    def rehearse(self, penalty: Any, edf: Any) -> None:
        """Search once on guesses, to learn which candidates will be wanted, and score those in one pass."""
        self.rehearsing = True
        with contextlib.suppress(Error):  # the real search raises it again
            tune(self, self.y, penalty, edf)
        self.rehearsing = False
        if self.scored:
            self._score_rows(list(self.scored))


def ridge_on_partitions(call: Call) -> PartitionedRidgeFit:
    data, penalty, edf = _Reduced(call), call.options["penalty"], call.options["edf"]
    family = _Search(data)
    family.rehearse(penalty, edf)
    tuned = tune(family, family.y, penalty, edf)
    smoother = cast(BasisSmoother, tuned.smoother)
    unpenalised = isinstance(smoother, LeastSquares)
    estimates = (
        data.estimates(cast(LeastSquares, smoother)) if unpenalised else family.ridge.estimates(tuned.value)
    )
    return PartitionedRidgeFit(data.call, data.frame, tuned, smoother.response, family.ridge)._settled(
        data.totals, estimates
    )
