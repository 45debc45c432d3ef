"""How much each row matters to a regression."""

from typing import Any, cast

import numpy as np
import pandas as pd

from formulasmooth._base import Matrix, Positions, Vector, require_memory
from formulasmooth._numerics import run_blocks, unshift
from formulasmooth._smoothing import LeastSquares, criteria, influence, one_minus
from formulasmooth._state.estimates import Estimates
from formulasmooth._state.fit import RegressionState
from formulasmooth._state.likelihood import FittedRows


def influence_table(state: RegressionState, rows: FittedRows) -> pd.DataFrame:
    """Each measure, and whether it passes R's cut-off. R: ``influence.measures``."""
    measures = {"hat": rows.hat.copy(), "rstandard": state.statistics.rstandard(rows)}
    measures["cooks_distance"] = state.statistics.cooks_distance(rows)
    deleted = _deleted_sigma(state, rows) if state.method.unpenalised else None
    if deleted is not None:
        student = influence.rstudent(rows.deviance_residuals, rows.hat, deleted)
        sigma = np.sqrt(criteria.ratio(state.deviance, state.df_residual))
        measures["rstudent"] = student if state.method.additive_errors else _williams(state, rows, deleted)
        measures["dffits"] = influence.dffits(student, rows.hat)
        measures["covratio"] = influence.covratio(rows.hat, deleted, sigma or np.nan, state.edf)
    flags = influence.flags(measures, state.edf, state.n)
    if deleted is not None:
        # No coefficient moves by more standard errors than the row's own fitted value does.
        suspects = np.flatnonzero(np.abs(measures["dffits"]) > 1)
        flags["flag_dfbetas"] = moved = np.zeros(len(deleted), dtype=bool)
        moved[suspects] = (np.abs(_dfbetas(state, rows, deleted, suspects)) > 1).any(axis=1)
    columns = {**measures, **flags, "influential": np.any(list(flags.values()), axis=0)}
    return pd.DataFrame(columns, index=rows.source.index.copy(), copy=False)


def dfbetas_table(state: RegressionState, rows: FittedRows) -> pd.DataFrame:
    """The change in each coefficient that is not aliased when each row is left out. R: ``dfbetas``."""
    if state.workings.smoother is None:
        own = Estimates(state)
        changes = cast(Any, rows).displacements()[:, : len(own.values)] / own.tests().std_error
        table = pd.DataFrame(changes, rows.source.index.copy(), list(own.coefficients.names))
        return table.loc[:, ~np.isnan(own.values)]
    names = [state.design.column_names[j] for j in cast(LeastSquares, state.workings.basis).solution.kept]
    deleted = _deleted_sigma(state, rows)
    require_memory(len(deleted) * len(names), "dfbetas()", "influence() flags the rows where it is large.")
    out = np.empty((len(deleted), len(names)))

    def fill(block: slice) -> None:
        out[block] = _dfbetas(state, rows, deleted, block)

    run_blocks(fill, rows.smoother.points.shape)
    return pd.DataFrame(out, index=rows.source.index.copy(), columns=names, copy=False)


def _deleted_sigma(state: RegressionState, rows: FittedRows) -> Vector:
    deleted = influence.deleted_sigma(rows.deviance_residuals, rows.hat, state.deviance, state.df_residual)
    return np.where(deleted > 0, deleted, np.nan)


def _williams(state: RegressionState, rows: FittedRows, deleted: Vector) -> Vector:
    """Williams's (1987) approximation to the fall in deviance when a row is left out."""
    squares = rows.deviance_residuals**2 + rows.hat * rows.pearson**2 / one_minus(rows.hat)
    scale = 1 if state.family.known_dispersion else deleted
    return np.copysign(np.sqrt(squares), rows.deviance_residuals) / scale


def _dfbetas(state: RegressionState, rows: FittedRows, deleted: Vector, which: Positions | slice) -> Matrix:
    smoother = cast(LeastSquares, state.workings.basis_on(rows))
    kept = smoother.solution.kept
    root = unshift(smoother.root, smoother.factor.shift)[kept]
    root[np.isinf(state.linear.coefficients.estimates[kept])] = np.nan
    left_out = np.sqrt(smoother.weights[which]) * rows.deviance_residuals[which] / one_minus(rows.hat[which])
    rotated = smoother.scaled_rows(smoother.root, np.broadcast_to(1.0, len(deleted))).of(which)
    return influence.dfbetas(rotated, root, np.nan_to_num(left_out) / deleted[which])
