"""The linear relations behind aliased columns."""

from typing import cast

import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular

from formulasmooth._base import Mask, Matrix
from formulasmooth._families import JointFamily
from formulasmooth._numerics import QRFactor, column_norms, reduce, solve, triangle_of, unshift
from formulasmooth._smoothing import LeastSquares
from formulasmooth._state.fit import FitState, PartColumns, parts_of
from formulasmooth._state.normal import aliasing_limits, reduce_rows
from formulasmooth._state.predictor import Coefficients

MOST_SHOWN = 6  # relations in a summary, and columns in each


def relations(factor: QRFactor, aliased: Mask, limit: float) -> Matrix:
    """Each aliased column as a combination of the others, with shape (aliased, others).

    ``limit`` is the reciprocal of the columns' relative rounding error.
    """
    x, rank = factor.x, int((~aliased).sum())
    both = triangle_of(np.hstack([x[:, ~aliased], x[:, aliased]]))
    inverse = unshift(solve_triangular(both[:rank, :rank], np.eye(rank)), factor.shift[~aliased])
    multiples = inverse @ both[:rank, rank:]
    multiples[:1] += factor.shift[aliased]
    sizes = column_norms(factor.about(0).x)
    rounding = (sizes[aliased] + sizes[~aliased] @ np.abs(multiples)) / limit
    return np.where(np.abs(multiples) > np.outer(column_norms(inverse.T), rounding), multiples, 0.0).T


def alias_table(state: FitState) -> pd.DataFrame:
    """A row for each aliased column of the model matrix, and a column for each of the others."""
    if state.family.is_joint:
        return pd.concat(_of_part(state, part) for part in parts_of(state)).fillna(0.0)
    names, limits = pd.Index(state.design.column_names, name="term"), aliasing_limits(state.design)
    factor = None
    if state.method.unpenalised:
        aliased = aliased_columns(state)
    else:  # a penalty can give every column an estimate
        factor = reduce_rows(state.frame, np.empty((state.n, 0)))
        aliased = ~np.isin(np.arange(len(names)), solve(factor, limits).kept)
    multiples = np.zeros((aliased.sum(), (~aliased).sum()))
    if "aliases" in state.statistics.given:  # as in a fit that was saved without its rows
        multiples = state.statistics["aliases"]
    elif multiples.size:
        if factor is None and state.predictor.separated:  # its own factor leaves out the separated rows
            factor = reduce_rows(state.frame, np.empty((state.n, 0)))
        multiples = relations(factor or state.workings.basis.factor, aliased, limits.min())
    return pd.DataFrame(multiples, names[aliased], list(names[~aliased]))


def _of_part(state: FitState, part: PartColumns) -> pd.DataFrame:
    """The same within one part. With a hurdle, only the rows that are not zero inform the others."""
    design, family = part.design, cast(JointFamily, state.family)
    names = pd.Index([part.prefix + name for name in design.column_names], name="term")
    aliased = np.isnan(cast(Coefficients, state.coefficients).estimates[part.matrix])
    multiples = np.zeros((aliased.sum(), (~aliased).sum()))
    if multiples.size:
        rows = state.frame.rows
        used = (rows.y != 0) | (part.name == "zero" or not family.zeros or family.is_mixture)
        factor = reduce(rows.parts.get(part.name, rows), None, used.astype(float), intercept=design.intercept)
        multiples = relations(factor, aliased, aliasing_limits(design).min())
    return pd.DataFrame(multiples, names[aliased], list(names[~aliased]))


def aliased_columns(state: FitState) -> Mask:
    """Whether each column of an unpenalised fit's model matrix is aliased."""
    every = np.arange(len(state.design.column_names))
    if (own := state.coefficients) is None:
        return ~np.isin(every, cast(LeastSquares, state.workings.basis).solution.kept)
    return np.isin(every, (every if own.columns is None else own.columns)[np.isnan(own.estimates)])


def alias_notes(state: FitState) -> list[str]:
    """A sentence that gives the first few relations, if any column is aliased."""
    assert state.coefficients
    if not np.isnan(state.coefficients.estimates).any():
        return []
    table = alias_table(state)
    written = [f"{name} = {_combination(row)}" for name, row in table.head(MOST_SHOWN).iterrows()]
    rest = " fs.alias(fit) lists them all." if len(table) > MOST_SHOWN else ""
    where = "these rows" + (", apart from the absorbed effects" if state.design.absorbed else "")
    return [f"Aliased in {where}: {'; '.join(written)}.{rest}"]


def _combination(row: pd.Series) -> str:
    parts = []
    for name, multiple in row[row != 0].items():
        size = f"{abs(multiple):.6g}"
        part = size if str(name).endswith("(Intercept)") else f"{size} * {name}".removeprefix("1 * ")
        parts.append(f"{'-' if multiple < 0 else '+'} {part}")
    if len(parts) > MOST_SHOWN:
        return f"a combination of {len(parts)} columns"
    return " ".join(parts).removeprefix("+ ") or "0"
