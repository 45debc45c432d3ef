"""The linear relations behind aliased columns."""

import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular

from formulasmooth._base.arrays import Mask, Matrix
from formulasmooth._numerics.qr import QRFactor, triangle_of
from formulasmooth._numerics.rank import column_norms, unshift
from formulasmooth._state.projection import aliasing_limits, reduce_rows
from formulasmooth._state.regression import RegressionState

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


def alias_table(state: RegressionState) -> pd.DataFrame:
    """A row for each aliased column of an unpenalised fit, and a column for each of the others."""
    assert state.coefficients
    names, aliased = state.coefficients.index(), np.isnan(state.coefficients.estimates)
    multiples = np.zeros((aliased.sum(), (~aliased).sum()))
    if multiples.size:
        # A separated fit's own factor leaves out the separated rows.
        separated = state.predictor.separated
        factor = reduce_rows(state.frame, state.y) if separated else state.workings.basis.factor
        multiples = relations(factor, aliased, aliasing_limits(state.design).min())
    return pd.DataFrame(multiples, names[aliased], list(names[~aliased]))


def alias_notes(state: RegressionState) -> list[str]:
    """A sentence that gives the first few relations, if any column is aliased."""
    assert state.coefficients
    if not np.isnan(state.coefficients.estimates).any():
        return []
    table = alias_table(state)
    written = [f"{name} = {_combination(row)}" for name, row in table.head(MOST_SHOWN).iterrows()]
    rest = " fs.alias(fit) lists them all." * (len(table) > MOST_SHOWN)
    where = "these rows" + ", apart from the absorbed effects" * bool(state.design.absorbed)
    return [f"Aliased in {where}: {'; '.join(written)}.{rest}"]


def _combination(row: pd.Series) -> str:
    parts = []
    for name, multiple in row[row != 0].items():
        size = f"{abs(multiple):.6g}"
        part = size if name == "(Intercept)" else f"{size} * {name}".removeprefix("1 * ")
        parts.append(f"{'-' if multiple < 0 else '+'} {part}")
    if len(parts) > MOST_SHOWN:
        return f"a combination of {len(parts)} columns"
    return " ".join(parts).removeprefix("+ ") or "0"
