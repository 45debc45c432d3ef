"""A fit's loss at rows that it has not seen."""

import math
from typing import Any

import numpy as np

from formulasmooth._base.arrays import Vector
from formulasmooth._formula import Table
from formulasmooth._state.classifier import ClassifierState
from formulasmooth._state.fit import FitState
from formulasmooth._state.method import Loss
from formulasmooth._state.source import in_place


def losses(fit: Any, new: Table, loss: Loss) -> Vector:
    """Each row's loss, or 1 for a wrong class. NaN where the row is incomplete or has no fit."""
    state = fit._state
    rows = state.design.evaluate(new, response=True, groups=not state.design.has_random_effects)
    predicted = fit.predict(new, **for_new_groups(state))
    if isinstance(state, ClassifierState):
        codes = state.labels.index().get_indexer(predicted.astype(object))
        actual = in_place(rows, state.labels.encode(rows).astype(float))
        return np.where((codes < 0) | np.isnan(actual), math.nan, codes != actual)
    y = rows.y
    if y.ndim == 2:  # successes and failures
        y = y[:, 0] / np.where(y.any(axis=1), y.sum(axis=1), math.nan)
    return loss(in_place(rows, y) - predicted.to_numpy())


def for_new_groups(state: FitState) -> dict[str, bool]:
    """The arguments of ``predict`` for held-out rows, whose groups the fit may not have seen."""
    return {"new_levels": True} if state.design.has_random_effects else {}
