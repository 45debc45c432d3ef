"""How a survival fit is scored on a fold that it has not seen.

Each score takes the whole fit's state, the refit, the refit's linear predictor at all the rows, and the
weights that the fold holds out and leaves in. A row that the refit cannot predict has neither weight.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from formulasmooth._base.arrays import Vector
from formulasmooth._families.censored import DISTRIBUTIONS, SurvivalFamily
from formulasmooth._formula.functions.survival import EXACT
from formulasmooth._models.survival.concordance import concordance_of
from formulasmooth._models.survival.rows import likelihood_of
from formulasmooth._state.regression import RegressionState


def _partial_deviance(state: RegressionState, refit: Any, eta: Vector, out: Vector, kept: Vector) -> Any:
    """What the fold adds to the refit's deviance, for each of its rows (Verweij and van Houwelingen 1993)."""
    likelihood: Any = likelihood_of(state).rows.family

    def deviance(weights: Vector) -> float:
        rows = np.flatnonzero(weights)
        return -2 * likelihood.take(rows, weights[rows]).at(eta[rows]).log_likelihood

    return (deviance(out + kept) - deviance(kept)) / out.sum()


def _log_loss(state: RegressionState, refit: Any, eta: Vector, out: Vector, kept: Vector) -> Any:
    """Minus the log density of each time, or of its interval."""
    rows = likelihood_of(state).rows
    log = replace(rows, weights=None).density([eta, np.array([refit._state.statistics["log_scale"]])]).log
    return (rows.y[:, 1] * (rows.y[:, 2] == EXACT) * state.family.link.multiplicative - log)[out > 0]


def _concordance(state: RegressionState, refit: Any, eta: Vector, out: Vector, kept: Vector) -> Any:
    """That of the pairs within the fold."""
    return concordance_of(state, eta, out)[0]


def held_out_scores(family: SurvivalFamily) -> dict[str, Callable[..., Any]]:
    """The scores of a family, with its default first."""
    if family.name in DISTRIBUTIONS:
        return {"log_loss": _log_loss, "concordance": _concordance}
    return {"partial_deviance": _partial_deviance, "concordance": _concordance}
