"""The choice between Laplace's approximation and quadrature, and of the number of points."""

import math
from itertools import pairwise
from typing import Any

import numpy as np

from formulasmooth._base import Error, Vector, listing
from formulasmooth._base.errors import is_number
from formulasmooth._engine.irls import NotConverged
from formulasmooth._engine.mixed import descent
from formulasmooth._engine.mixed.descent import Candidate
from formulasmooth._engine.mixed.fitting import VarianceSearch, not_converged, optimum_of, snapped
from formulasmooth._engine.mixed.laplace import LaplaceDeviance
from formulasmooth._engine.mixed.quadrature import BLOCK, corrected, is_integrable, with_points
from formulasmooth._smoothing import recalled
from formulasmooth._terms.grouped import MixedBasis, written

MOST_POINTS = 100  # as in lme4
# The rules for one effect and for two. The first checks Laplace's approximation, and each checks the last.
RULES = {1: (7, 15, 25, 50, MOST_POINTS, 200), 2: (5, 9, 15, 25, 40, 60)}
# These moves of the estimates are in standard errors.
TOLERATED = 0.25
SUSPECT = 0.1  # a forecast from one Newton step that is below this leaves the true move well below that
ENOUGH = {1: 0.005, 2: 0.025}  # a rule has enough points if the next would move no estimate by more
CLOSE, CLOSE_SHARE = 0.2, 2e-3  # of deviance
VAST_SD, DRIFT = 10.0, 0.05  # a deviation so large on the link scale must agree so well between two rules
LARGEST_SD = 50.0  # on the link scale; the integrand is then a step, which no rule here can follow
SAMPLING_UNIT = 0.05  # of the scale of Laplace's error, which is some ten times the move that it causes


def read_quadrature(value: Any) -> int | str:
    if isinstance(value, str) and value == "auto":
        return value
    if not (is_number(value) and value == int(value) and 1 <= value <= MOST_POINTS):
        raise Error(
            f'quadrature must be "auto" or a whole number of points from 1 to {MOST_POINTS}, not {value!r}. '
            "Use 1 for Laplace's approximation."
        )
    return int(value)


def maximised(
    laplace: LaplaceDeviance, basis: MixedBasis, extras: Vector, quadrature: int | str
) -> VarianceSearch:
    """The criterion that the argument ``quadrature`` leads to, and its minimum."""
    quadrature = recalled("quadrature", quadrature)
    integrable = is_integrable(basis.layout)
    if isinstance(quadrature, str) and integrable:
        with descent.blas_threads(laplace):
            return _checked(laplace, basis, extras)
    points = 1 if isinstance(quadrature, str) else quadrature
    if points > 1 and not integrable:
        raise Error(
            f"quadrature={points} needs one grouping factor with one or two effects, and the model has "
            f"{listing([written(term) for term in basis.terms])}. Leave out quadrature= for Laplace's "
            "approximation, or use fewer random effects."
        )
    return optimum_of(with_points(laplace, points), basis, extras)


def _checked(laplace: LaplaceDeviance, basis: MixedBasis, extras: Vector) -> VarianceSearch:
    """Laplace's fit, unless quadrature moves an estimate too far from it."""
    try:
        first = optimum_of(laplace, basis, extras)
    except NotConverged:  # the likelihood may have a maximum that the approximation lacks
        return _by_quadrature(laplace, basis, extras, None)
    if _is_clearly_good(laplace, first.optimum):
        return first
    finer = _by_quadrature(laplace, basis, extras, first.optimum)
    return finer if _has_moved(basis, first, finer) else first


def _is_clearly_good(laplace: LaplaceDeviance, optimum: Candidate) -> bool:
    """Whether the first rule forecasts a negligible move, from a sample of the groups if there are many."""
    k = laplace.layout.shapes[0][1]
    points, counts = RULES[k][0], None
    if len(laplace.rows.y) * points**k > BLOCK and not (counts := _sampled_groups(laplace, optimum)).any():
        return True
    finer = corrected(laplace, optimum, points, counts)
    return _is_close(optimum, finer) and _forecast(optimum, finer) < SUSPECT


def _sampled_groups(laplace: LaplaceDeviance, optimum: Candidate) -> Vector:
    """The Horvitz-Thompson weight of each group in a sample that favours those that can move an estimate.

    Laplace's error in a group is of the order of the conditional variance of its linear predictor. The move
    that it causes is of the order of that times the standard error of the population's mean there.
    """
    (group,), x = laplace.columns.groups, laplace.columns.dense
    (root,), weights = laplace.layout.scales(optimum.components), optimum.solution.weights
    information = root.T @ group.squares(weights) @ root + np.eye(group.width)
    variances = np.einsum("mab,ab->m", np.linalg.inv(information), root.T @ root) / laplace.unit**2
    leverages = np.bincount(group.codes, np.einsum("ij,ij->i", x, x)) / np.bincount(group.codes)
    shares = 1 / group.levels + (leverages / leverages.sum() if leverages.any() else 0)
    scales = variances * np.sqrt(shares * np.square(root).sum() / 2) / laplace.unit
    chances = np.minimum(scales / SAMPLING_UNIT, 1)
    return (np.random.default_rng(0).random(group.levels) < chances) / chances


def _forecast(optimum: Candidate, finer: Candidate) -> float:
    """The most standard errors by which a finer rule's Newton step moves any combination of the estimates."""
    if not np.isfinite(finer.gradient).all():
        return math.inf
    curvatures, axes = np.linalg.eigh(finer.approximate_hessian())
    if curvatures[0] < -descent.SADDLE < np.linalg.eigvalsh(optimum.approximate_hessian())[0]:
        return math.inf  # a variance of zero is no longer a minimum
    slopes = finer.usable_gradient @ axes
    return math.sqrt(np.sum(slopes**2 / np.maximum(np.abs(curvatures), descent.SADDLE)) / 2)


def _is_close(point: Candidate, finer: Candidate) -> bool:
    """Whether two rules give much the same deviance, as they do not at a maximum that only one has."""
    return abs(finer.value - point.value) < CLOSE + CLOSE_SHARE * abs(point.value)


def _by_quadrature(
    laplace: LaplaceDeviance, basis: MixedBasis, extras: Vector, last: Candidate | None
) -> VarianceSearch:
    """The fit by the first rule that the next one confirms. ``last`` is Laplace's, if there is one."""
    k = basis.layout.shapes[0][1]
    there = last and descent.evaluated(with_points(laplace, RULES[k][0]), last)
    for points, more in pairwise(RULES[k]):
        criterion = with_points(laplace, points)
        if not (last and there and _is_close(last, there)):
            there = criterion.at(basis.layout.start(), extras, None)
        before, last = last, there and _minimum(criterion, there)
        there = last and descent.evaluated(with_points(laplace, more), last)
        if not (last and there and _is_close(last, there)):
            continue
        # An estimate that is infinite grows with the points, while its standard error hides the move.
        sd = _largest_sd(laplace, last)
        settled = before is not None and math.isclose(sd, _largest_sd(laplace, before), rel_tol=DRIFT)
        enough = TOLERATED if settled and more == RULES[k][-1] else ENOUGH[k]
        if (settled or sd < VAST_SD) and _forecast(last, there) < enough:
            return VarianceSearch(criterion, last)
    raise NotConverged(
        f"{not_converged(laplace, basis, last)} Laplace's approximation, quadrature=1, may give finite "
        "estimates, but quadrature does not confirm them."
    )


def _largest_sd(criterion: LaplaceDeviance, point: Candidate) -> float:
    return float(np.linalg.norm(criterion.layout.scales(point.components)[0], 2)) / criterion.unit


def _minimum(criterion: LaplaceDeviance, start: Candidate) -> Candidate | None:
    near = descent.approached(criterion, start)
    if _largest_sd(criterion, near) > LARGEST_SD:
        return None
    end = descent.minimise(criterion, near)
    return snapped(criterion, end.point) if end.converged else None


def _has_moved(basis: MixedBasis, laplace: VarianceSearch, finer: VarianceSearch) -> bool:
    """Whether the variances or any coefficient differ by more of a standard error than is tolerated.

    A variance may be zero, so its move is the root of the fall in the profile deviance. So is theta's.
    """
    old, new = laplace.optimum, finer.optimum
    if (there := descent.evaluated(finer.criterion, old)) is None:
        return True
    slopes = there.gradient[len(there.gradient) - there.fixed :]  # in coordinates of unit curvature
    if abs(there.value - new.value) - slopes @ slopes / 2 > TOLERATED**2:
        return True
    moves = basis.fixed.back @ (new.extras - old.extras)[old.directions.shape[1] - old.fixed :]
    errors = np.linalg.norm(basis.fixed.back @ laplace.curvature.fixed_root, axis=1)
    return bool((np.abs(moves) > TOLERATED * errors).any())
