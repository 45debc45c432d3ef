"""From a criterion to its minimum, or to an error that names the likely cause."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from formulasmooth._base import Error, Matrix, Vector, cached, listing
from formulasmooth._engine.irls import NotConverged
from formulasmooth._engine.mixed.correlated import NO_MAXIMUM, CorrelatedProfile
from formulasmooth._engine.mixed.descent import Candidate, MixedCriterion, approached, blas_threads, minimise
from formulasmooth._engine.mixed.laplace import LaplaceDeviance
from formulasmooth._engine.mixed.profiled import ProfiledDeviance
from formulasmooth._engine.mixed.quadrature import QuadratureDeviance, approximation_error
from formulasmooth._engine.mixed.uncertainty import Curvature
from formulasmooth._formula import RandomTerm
from formulasmooth._numerics import BlockColumns, split
from formulasmooth._numerics.nested import outermost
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


@dataclass(frozen=True, eq=False)
class VarianceSearch:
    """A criterion and its minimum."""

    criterion: GroupedDeviance
    optimum: Candidate

    @cached
    def curvature(self) -> Curvature:
        with blas_threads(self.criterion):
            return Curvature.of(self.criterion, self.optimum)


def optimum_of(criterion: GroupedDeviance, basis: MixedBasis, extras: Vector) -> VarianceSearch:
    """The lowest minimum found."""
    require_dense_block(criterion.columns)
    with blas_threads(criterion):
        return VarianceSearch(criterion, _search(criterion, basis, extras))


def require_dense_block(columns: BlockColumns) -> None:
    """Refuse grouping factors whose dense block the memory cannot hold."""
    outermost(columns).require_memory(
        "Only the largest grouping factor, and those that it is nested in, may have any number of levels. "
        "Drop or coarsen one of the others."
    )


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
