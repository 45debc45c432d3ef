"""Least squares on a model frame, and normal errors: the likelihood of that and of every smoother."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np

from formulasmooth._base import Matrix, Positions, Vector, cached, listing, warn
from formulasmooth._families.gaussian import GAUSSIAN
from formulasmooth._formula import Design, DesignRows, ModelFrame
from formulasmooth._numerics.qr import BLOCK_ROWS, WIDE, QRFactor, reduce
from formulasmooth._numerics.rank import DOUBLE_LIMIT, SINGLE_LIMIT, Solution, solve
from formulasmooth._smoothing import BasisSmoother, LeastSquares, LinearSubmodels, Submodels, Sweep, criteria
from formulasmooth._state.likelihood import FittedRows, Likelihood
from formulasmooth._state.method import Method, TermTest
from formulasmooth._state.reliability import warn_if_exploding, warn_if_missing
from formulasmooth._state.source import RowSource

LEAST_SQUARES = Method(unpenalised=True, test=TermTest.DEVIANCE)
MAXIMUM_LIKELIHOOD = Method(additive_errors=False, unpenalised=True, test=TermTest.DEVIANCE)


def aliasing_limits(design: Design) -> Vector:
    """For each column, how nearly the others may give it: less nearly if it comes from float32 data."""
    limits = np.full(len(design.column_names), DOUBLE_LIMIT)
    numeric = (variable for variable in design.variables if variable.levels is None)
    coarse = {own.name for own in numeric if any(design.learnt.types[name].epsilon for name in own.sources)}
    for term in design.terms:
        if term.variables & coarse:
            limits[term.columns] = SINGLE_LIMIT
    return limits


def sparse_order(design: Design, rows: DesignRows) -> Positions | None:
    """The rows sorted by a factor of many levels, so that each block meets few of its columns."""
    factors = [variable for variable in design.variables if variable.levels is not None]
    widest = max(factors, key=lambda variable: len(variable.levels or ()), default=None)
    if widest is None or len(widest.levels or ()) < WIDE or len(rows) <= BLOCK_ROWS:
        return None
    return np.argsort(rows.values[widest.name], kind="stable")


def warn_if_doubtful(design: Design, solution: Solution) -> None:
    """Warn of columns that are kept here, and that R would drop."""
    if len(solution.doubtful):
        names = listing([design.column_names[j] for j in solution.doubtful])
        warn(
            f"R would drop {names}: the earlier columns give all but a ten-millionth. What is left is more "
            "than rounding, so it is estimated here. If it is an artefact of rounded data, drop the term; "
            "if it comes from a large origin, centre the variable."
        )


def reduce_rows(frame: ModelFrame, y: Matrix) -> QRFactor:
    """The triangular factor of a frame's model matrix and of one response, or a column per response."""
    weights, order = frame.weights if frame.weighted else None, sparse_order(frame.design, frame.rows)
    return reduce(frame.rows, y, weights, intercept=frame.design.intercept, order=order)


def project(frame: ModelFrame, y: Matrix) -> LeastSquares:
    """The least squares fit of one response, or of a column per response."""
    factor = reduce_rows(frame, y)
    solution = solve(factor, aliasing_limits(frame.design))
    warn_if_doubtful(frame.design, solution)
    order = sparse_order(frame.design, frame.rows)
    return LeastSquares(frame.rows, frame.weights, y, factor, solution, order)


class ResidualRows(FittedRows):
    """The rows of a fit whose response is its fitted value plus an error."""

    @property
    @abstractmethod
    def smooth(self) -> Vector:
        """The fitted values, less any offset."""

    @property
    def fitted(self) -> Vector:
        offset = self.source.frame.rows.offset
        return self.smooth if offset is None else self.smooth + offset

    @cached
    def residuals(self) -> Vector:
        return self.y - self.smooth

    @property
    def pearson(self) -> Vector:
        return self.residuals * np.sqrt(self.weights) if self.source.frame.weighted else self.residuals

    linear_predictor, working_residuals, deviance_residuals = fitted, residuals, pearson

    @cached
    def left_out(self) -> Vector:
        return self.smoother.leave_one_out(self.y, self.residuals, self.hat)

    @cached
    def fit_variance(self) -> Vector:
        smoother = self.smoother
        return smoother.weights * (smoother.variance() if smoother.variance_waits else self.sweep.variance)


class NormalRows(ResidualRows):
    """The rows of a fit whose fitted values are linear in the response."""

    @cached
    def sweep(self) -> Sweep:
        sweep, smoother = super().sweep, self.smoother
        if self.method.lazy:  # a local fit made at the row itself cannot explode, but one blended to it can
            index = self.source.index
            warn_if_exploding(smoother, index, smoother.points, sweep.variance, smoother.row_variance)
        return sweep

    @cached
    def smooth(self) -> Vector:
        values = self.smoother.fit(self.y).values if self.method.lazy else self.sweep.values
        warn_if_missing(self.source.frame.rows, values, "The fit is NaN", self.method.no_data)
        return values


class NormalErrors(Likelihood):
    """Independent normal errors, whose variances are one dispersion over the weights."""

    family = GAUSSIAN
    rows_class: ClassVar[type[FittedRows]] = NormalRows

    def log_likelihood(self, source: RowSource, deviance: float) -> float:
        return -criteria.gaussian_deviance(deviance, source.n, source.totals.log_weight) / 2

    def submodels(self, own: BasisSmoother, frame: ModelFrame | None, limits: Vector) -> Submodels:
        if frame is None:
            return LinearSubmodels(own.factor, limits)
        return LinearSubmodels(reduce_rows(frame, own.response), limits)
