"""From a model to its criterion and the minimum of that, or to an error that names the likely cause."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from formulasmooth._base import Error, Matrix, Vector, cached, is_number, listing
from formulasmooth._engine.irls import NotConverged
from formulasmooth._engine.mixed import descent, quadrature as gauss_hermite
from formulasmooth._engine.mixed.descent import Candidate, MixedCriterion, approached, minimise
from formulasmooth._engine.mixed.laplace import LaplaceDeviance
from formulasmooth._engine.mixed.profiled import NO_MAXIMUM, CorrelatedProfile, ProfiledDeviance
from formulasmooth._engine.mixed.quadrature import BLOCK, QuadratureDeviance, approximation_error
from formulasmooth._engine.mixed.uncertainty import Curvature
from formulasmooth._formula import RandomTerm
from formulasmooth._numerics import BlockColumns, split
from formulasmooth._smoothing import recalled
from formulasmooth._terms.grouped import LEAST_SD, ZERO_SD, Layout, MixedBasis, written

UNEXPLAINED = 1e-8  # degrees of freedom; a random column with fewer at the start adds nothing to the fixed
# With few groups the likelihood can have several maxima. In 1,500 small trials, 1 search in 200 ended at a
# lesser one. Each of those was slow or singular, so such a search is repeated if the model is small.
SMALL_COLUMNS, SMALL_ROWS = 500, 10_000  # a search then takes a few tenths of a second at most
SMALL_SD, LARGE_SD = 0.1, 3.0  # either side of the first start
NEAR_ZERO = 0.01  # a start so small finds a minimum at zero, however narrow its basin
CORRELATED_STARTS = 3  # each finds the best of several maxima about half of the time
SAME_MINIMUM = 1e-6  # two searches that end at one minimum differ by far less
WEAK_LEVELS, WIDE_SD = 0.5, 2.0  # on the link scale: one level's sampling error, and the levels' deviation
LARGE_ERROR = 2.0  # of deviance, which is what AIC charges for a parameter
ERROR_MARGIN = 2.0  # the error of an approximation is itself known only roughly
GroupedDeviance = ProfiledDeviance | LaplaceDeviance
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


@dataclass(frozen=True, eq=False)
class VarianceSearch:
    """A criterion and its minimum."""

    criterion: GroupedDeviance
    optimum: Candidate

    @cached
    def curvature(self) -> Curvature:
        return Curvature.of(self.criterion, self.optimum)


def optimum_of(criterion: GroupedDeviance, basis: MixedBasis, extras: Vector) -> VarianceSearch:
    """The lowest minimum found."""
    require_dense_block(criterion.columns)
    return VarianceSearch(criterion, _search(criterion, basis, extras))


def require_dense_block(columns: BlockColumns) -> None:
    """Refuse grouping factors whose dense block the memory cannot hold."""
    columns.require_memory("So many of their levels are crossed. Drop or coarsen one of the smaller factors.")


def _search(criterion: GroupedDeviance, basis: MixedBasis, extras: Vector) -> Candidate:
    start = criterion.at(basis.layout.start(), extras, None)
    if start is None:
        raise not_converged(criterion, basis, None)
    if not len(start.gradient):
        return start
    if (saved := recalled("variances")) and (again := criterion.at(saved["roots"], saved["extras"], start)):
        return again
    if isinstance(criterion, ProfiledDeviance):
        require_unexplained(basis.terms, start.traces)
    if isinstance(criterion, QuadratureDeviance | CorrelatedProfile):
        start = approached(criterion, start)
    best, converged, slow = minimise(criterion, start)
    if isinstance(criterion, LaplaceDeviance) and (not converged or is_doubtful(criterion, best)):
        minima = [*([best] if converged else []), *_from_below(criterion, extras)]
        best = min(minima, key=lambda at: at.value + approximation_error(criterion, at), default=best)
        converged = bool(minima)
    if not converged:
        raise not_converged(criterion, basis, best)
    doubtful = slow or any(own.sd[-1] < ZERO_SD for own in best.components)
    if doubtful and basis.terms and _is_small(criterion):
        for roots in _other_starts(basis.layout):
            if other := criterion.at(roots, best.extras, best):
                found = minimise(criterion, other, best.value)
                if found.converged and _is_better(criterion, found.point, best):
                    best = found.point
    return snapped(criterion, best)


def require_unexplained(terms: Sequence[RandomTerm], traces: Sequence[Matrix]) -> None:
    """Refuse a random term that has no degrees of freedom at the start of a search."""
    for term, trace in zip(terms, traces, strict=False):
        if np.linalg.eigvalsh(trace)[0] < UNEXPLAINED:
            raise Error(
                f"The fixed effects already have a coefficient for each level of {term.group}, so nothing is "
                f"left from which to estimate the variance of {written(term)}. Take {term.group} out of the "
                "fixed effects, or take out the random term."
            )


def is_doubtful(criterion: LaplaceDeviance, point: Candidate) -> bool:
    """Whether the approximation is poor here. It can be only if levels that say little vary widely."""
    terms = zip(criterion.layout.terms, point.components, strict=True)
    weak, wide = WEAK_LEVELS * criterion.unit, WIDE_SD * criterion.unit
    if not any(term.unit > weak and term.unit * own.sd[0] > wide for term, own in terms):
        return False
    return abs(approximation_error(criterion, point)) > LARGE_ERROR


def _from_below(criterion: LaplaceDeviance, extras: Vector) -> Iterator[Candidate]:
    """The minima that are nearest to small variances, where the approximation is good."""
    for sd in NEAR_ZERO, SMALL_SD:
        start = criterion.at(criterion.layout.start(sd), extras, None)
        if start and (found := minimise(criterion, start, np.inf)).converged:
            yield found.point


def _is_better(criterion: GroupedDeviance, found: Candidate, best: Candidate) -> bool:
    """Whether another minimum is lower, and by more than the approximation's error can explain."""
    gain = best.value - found.value - SAME_MINIMUM - best.rounding
    if gain <= 0 or isinstance(criterion, ProfiledDeviance):
        return gain > 0
    excess = approximation_error(criterion, found) - approximation_error(criterion, best)
    return gain > ERROR_MARGIN * excess


def snapped(criterion: MixedCriterion, best: Candidate) -> Candidate:
    """A minimum, with its negligible deviations set to zero."""
    if any(((own.sd < ZERO_SD) & (own.sd > 2 * LEAST_SD)).any() for own in best.components):
        best = criterion.at([own.snapped().root for own in best.components], best.extras, best) or best
    return best


def _is_small(criterion: GroupedDeviance) -> bool:
    """Whether more searches cost little. A linear model's steps do not depend on its number of rows."""
    rows, columns = criterion.columns.shape
    if type(criterion) is ProfiledDeviance:
        return columns <= SMALL_COLUMNS
    return columns <= SMALL_COLUMNS and rows * criterion.points ** criterion.layout.shapes[0][1] <= SMALL_ROWS


def _other_starts(layout: Layout) -> Iterator[list[Matrix]]:
    """Large variances, small ones, and some perfect correlations, near which further minima tend to lie."""
    yield (large := layout.start(LARGE_SD))
    if sum(map(len, large)) > 1:
        yield layout.start(SMALL_SD)
    rng = np.random.default_rng(0)
    for _ in range(CORRELATED_STARTS if max(map(len, large)) > 1 else 0):
        yield [np.outer(root @ rng.normal(size=len(root)), np.eye(len(root))[0]) for root in large]


def coefficients_at(optimum: Candidate, basis: MixedBasis, fixed: Vector) -> Vector:
    """The estimates, added to those of the fixed columns alone, with none along an axis of no variance."""
    out = optimum.solution.coefficients.copy()
    out[len(out) - len(fixed) :] += fixed
    effects, _ = split(out, basis.layout.shapes)
    for place, component in zip(basis.layout.terms, optimum.components, strict=True):
        if not (free := component.snapped().sd > 0).all():
            own, axes = effects[place.factor][:, place.columns], component.axes[:, free]
            own[:] = own @ axes @ axes.T
    return out


def not_converged(criterion: GroupedDeviance, basis: MixedBasis, last: Candidate | None) -> NotConverged:
    if isinstance(criterion, CorrelatedProfile):
        return NotConverged(NO_MAXIMUM)
    terms = basis.terms
    if last:
        terms = (terms[int(np.argmax([own.sd[0] for own in last.components]))],)
    named = listing([written(term) for term in terms])
    if isinstance(criterion, ProfiledDeviance):
        return NotConverged(
            f"The fit did not converge: the fixed effects and {named} leave almost no residual variance. "
            "The response may be constant within groups, or computed from the predictors. If it is measured "
            "once for each group, keep one row of each and use fs.lm."
        )
    return NotConverged(
        f"The fit did not converge: the variance of {named} seems to grow without limit. That happens when "
        "the groups separate the response, as when most have only successes, only failures or only zeros. "
        "Use fewer random terms, or keep one row of each group and use fs.glm."
    )


def choices_of(optimum: Candidate) -> dict[str, Any]:
    """What a search recalls, to come to this minimum again without a step."""
    return {"variances": {"roots": [own.root for own in optimum.components], "extras": optimum.extras}}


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
    integrable = gauss_hermite.is_integrable(basis.layout)
    if isinstance(quadrature, str) and integrable:
        return _checked(laplace, basis, extras)
    points = 1 if isinstance(quadrature, str) else quadrature
    if points > 1 and not integrable:
        raise Error(
            f"quadrature={points} needs one grouping factor with one or two effects, and the model has "
            f"{listing([written(term) for term in basis.terms])}. Leave out quadrature= for Laplace's "
            "approximation, or use fewer random effects."
        )
    return optimum_of(gauss_hermite.with_points(laplace, points), basis, extras)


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
    finer = gauss_hermite.corrected(laplace, optimum, points, counts)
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
    there = last and descent.evaluated(gauss_hermite.with_points(laplace, RULES[k][0]), last)
    for points, more in pairwise(RULES[k]):
        criterion = gauss_hermite.with_points(laplace, points)
        if not (last and there and _is_close(last, there)):
            there = criterion.at(basis.layout.start(), extras, None)
        before, last = last, there and _minimum(criterion, there)
        there = last and descent.evaluated(gauss_hermite.with_points(laplace, more), last)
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
