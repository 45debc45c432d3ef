"""The data of an additive model whose weights depend on the fit, so that each fit takes passes over them."""

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, cast

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from formulasmooth._base import Matrix, Vector, fieldwise
from formulasmooth._engine import Iterate, NotConverged, PenalisedScoring, Theta
from formulasmooth._engine.irls import FISHER_STEPS, iterate
from formulasmooth._engine.rows import HeldRows, ModelRows, RowPass, both
from formulasmooth._families import Family, NegativeBinomial
from formulasmooth._families.family import Derivatives
from formulasmooth._models.gam.criterion import Fitted, WeightDerivatives
from formulasmooth._models.gam.reduced import rounding_floor
from formulasmooth._terms.additive import BasisPoints

TOLERANCE = 1e-6  # in standard errors. The criterion then errs by far less than the search's last steps gain
WARM_STEPS = 40  # a fit that needs more is too far from its neighbour, and the search takes a shorter step
SUMS = fieldwise(sum, sum, sum, sum)  # the merge of a ``WeightDerivatives``


@dataclass(frozen=True, eq=False)
class Iterated:
    """A family's likelihood along the penalties' axes, and a state from which to start fitting it."""

    family: Family
    rows: ModelRows
    axes: Matrix
    start: Iterate

    def fit(self, penalty: Vector, log_theta: float | None, near: Fitted | None) -> Fitted | None:
        family, last = self.family, near.state if near else self.start
        if log_theta is not None:
            family = cast(NegativeBinomial, family).at(math.exp(log_theta))
        scoring = PenalisedScoring(family, self.rows, self.axes, penalty)
        if log_theta is None:
            state = scoring.penalised(last.coefficients, last.sums)
        else:
            state = scoring.at(last.coefficients)
        if state is None:
            return None
        state, length = advance(scoring, state, WARM_STEPS)
        if length:
            return None
        observed = state.root
        if not family.is_canonical:
            triangle, failed = dpotrf(scoring.curvature(state))
            if failed:
                return None
            observed = observed @ dtrtri(triangle)[0]
        theta = None if log_theta is None else Theta.at(scoring, state)
        theta = theta and theta._replace(score=theta.score @ self.axes)
        sums = state.sums

        def rows(jacobian: Matrix, root: Matrix, observed: bool) -> WeightDerivatives:
            of_part = partial(_weight_derivatives, self.axes, theta is not None, jacobian, root, observed)
            return WeightDerivatives(*self.rows.over(sums, of_part, SUMS))

        floor = rounding_floor(state.factor.x @ state.coefficients)
        deviance = max(sums.deviance, 0.0)
        return Fitted(state.coefficients, deviance, state.root, observed, floor, rows, theta, state)


def advance(
    scoring: PenalisedScoring, state: Iterate, steps: int, newton: bool = True
) -> tuple[Iterate, float]:
    """The state after at most so many steps, and the length of the next, which is 0 at the maximum."""
    fisher_steps = 0 if newton and not scoring.family.is_canonical else FISHER_STEPS
    family, length = scoring.family, math.inf
    with suppress(NotConverged):  # the last length then says so
        for last, length in islice(iterate(scoring, state, None, TOLERANCE, fisher_steps), steps + 1):
            state = last
            if length and not family.concave and state.sums.on_boundary():
                break  # the steps would only creep along it
    return state, length


def _weight_derivatives(
    axes: Matrix, theta: bool, jacobian: Matrix, root: Matrix, observed: bool, held: HeldRows, last: RowPass
) -> WeightDerivatives:
    """One pass over the rows. A row's leverage is the squared length of its product with ``root``."""
    family, eta, count = last.family, last.eta, jacobian.shape[1]
    jacobian, root = axes @ jacobian, axes @ root
    points = cast(BasisPoints, held.x.x.points)

    def weight(of: Derivatives, order: int, observed: bool = observed) -> Vector:
        return -of.score[order + 1] if observed else of.information[order]

    def of_block(rows: Any, used: Any, block: Matrix) -> tuple[Any, WeightDerivatives]:
        y, prior, x = held.y[rows], held.weights[rows], block.T
        own = family.derivatives(y, eta[rows])
        eta_slopes = jacobian[used].T @ x
        leverages = prior * points.squared_lengths(block, root[used])
        changes = prior * weight(own, 1) * eta_slopes
        observed_changes = changes if observed else prior * weight(own, 1, True) * eta_slopes
        hessian = leverages * weight(own, 2) * eta_slopes @ eta_slopes.T
        score_hessian = np.zeros((count, count, len(x)))
        if theta:  # it is estimated only by REML and ML, whose weights are the observed ones
            first, second = cast(NegativeBinomial, family).mixed_derivatives(y, eta[rows])
            changes[-1] = observed_changes[-1] = changes[-1] + prior * weight(first, 0)
            cross = eta_slopes @ (leverages * weight(first, 1))
            hessian[-1] += cross
            hessian[:, -1] += cross
            hessian[-1, -1] += leverages @ weight(second, 0)
            score_hessian[:, -1] = prior * weight(first, 0) * eta_slopes @ block
            score_hessian[-1, -1] -= prior * second.score[0] @ block
        score_hessian += [change * eta_slopes @ block for change in observed_changes]
        grams = np.array([points.weighted_gram(block, change) for change in changes])
        return used, WeightDerivatives(grams, x @ (leverages * weight(own, 1)), hessian, score_hessian)

    p = len(axes)
    grams, gradient = np.zeros((count, p, p)), np.zeros(p)
    hessian, score_hessian = np.zeros((count, count)), np.zeros((count, count, p))
    for used, part in held.x.each(of_block):
        grams[(slice(None), *both(used))] += part.gram_derivatives
        gradient[used] += part.weight_gradient
        hessian += part.weight_hessian
        score_hessian[:, :, used] += part.score_hessian
    return WeightDerivatives(axes.T @ grams @ axes, gradient @ axes, hessian, score_hessian @ axes)
