"""Least squares on a model frame, for every model that has a model matrix."""

import numpy as np

from formulasmooth._base import Matrix, Positions, Vector, listing, warn
from formulasmooth._formula import Design, DesignRows, ModelFrame
from formulasmooth._numerics import QRFactor, Solution, reduce, solve
from formulasmooth._numerics.qr import BLOCK_ROWS, WIDE
from formulasmooth._numerics.rank import DOUBLE_LIMIT, SINGLE_LIMIT
from formulasmooth._smoothing import LeastSquares
from formulasmooth._state.method import Method, TermTest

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
