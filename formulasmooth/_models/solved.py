"""What the models that solve for coefficients share: their starting fit, their workings and their state."""

from typing import Any

import numpy as np
from scipy.linalg.lapack import dgetrf

from formulasmooth._base import Deferred, Error, Matrix, Positions, Vector, require_memory
from formulasmooth._numerics import unshift
from formulasmooth._smoothing import BasisSmoother, LeastSquares
from formulasmooth._state import BasisPredictor, Coefficients, InMemory, Method, RowSource, Workings, project
from formulasmooth._state.fit import RegressionState, predictor_fields, state_of, statistics_of

COPIES = 3  # of the model matrix that the iterations may hold at once


def reported(source: RowSource, basis: BasisSmoother) -> Coefficients:
    """The coefficients of the model matrix, NaN where least squares finds a column aliased."""
    values = unshift(basis.estimates, basis.factor.shift)
    if basis.plain:
        values[~basis.plain.root.any(axis=1)] = np.nan
    return Coefficients(source.design.column_names, values)


def workings_of(source: RowSource, method: Method, smoother: Any, **parts: Any) -> Workings:
    """The workings of a smoother that holds its own response. The keywords are any other parts."""
    return Workings(source=source, method=method, smoother=smoother, y=smoother.response, **parts)


def solved_state(workings: Workings, root: Deferred[Any], edf: float, **given: Any) -> RegressionState:
    """The state of a fit that is not linear in the response. Its covariance, if any, has this root."""
    statistics = statistics_of(workings, edf=edf, df_residual=max(workings.source.n - edf, 0), **given)
    fields = predictor_fields(statistics, reported(workings.source, workings.basis), covariance=root)
    return state_of(statistics, BasisPredictor(**fields))


def least_squares_start(source: InMemory) -> LeastSquares:
    """The least squares fit, if it has a coefficient and leaves a residual."""
    plain = project(source.frame, source.response)
    name, rank = source.call.function.__name__, plain.solution.rank
    if not rank:
        raise Error(f"{name} needs a coefficient to estimate, and {source.call.formula!r} has none.")
    if rank == source.n:
        problem = f"{name} needs more rows than coefficients, and any fit passes through all {rank} rows here"
        raise Error(f"{problem}. Use fewer terms, or more rows.")
    return plain


def orthonormal(plain: LeastSquares) -> tuple[Matrix, Vector]:
    """The weighted model matrix times ``plain.root``, of shape (n, rank), and the weighted response."""
    n, rank = len(plain.weights), plain.solution.rank
    require_memory(COPIES * n * rank, "This fit", "Fit a sample of the rows, or fewer terms.")
    scale = np.sqrt(plain.weights)
    return plain.scaled_rows(plain.root, scale).whole(), plain.response * scale


def independent_rows(x: Matrix) -> Positions:
    """As many linearly independent rows as there are columns. Elimination prefers the longer rows."""
    order = np.arange(len(x))
    for row, pivot in enumerate(dgetrf(x)[1].tolist()):
        order[row], order[pivot] = order[pivot], order[row]
    return order[: x.shape[1]].copy()


def passing_through(x: Matrix, y: Vector, rows: Positions) -> Vector:
    """The coefficients that fit these independent rows exactly, or each set of them."""
    return np.asarray(np.linalg.solve(x[rows], y[rows, None])[..., 0], dtype=float)
