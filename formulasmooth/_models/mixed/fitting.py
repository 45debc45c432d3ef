"""From a criterion to its minimum, or to an error that names the likely cause."""

import numpy as np

from formulasmooth._base.arrays import Vector
from formulasmooth._base.errors import Error, listing
from formulasmooth._base.threads import serial_blas
from formulasmooth._likelihood.irls import NotConverged
from formulasmooth._models.mixed.basis import MixedBasis, written
from formulasmooth._models.mixed.components import LEAST_SD, ZERO_SD
from formulasmooth._models.mixed.descent import Candidate, minimise
from formulasmooth._models.mixed.laplace import LaplaceDeviance
from formulasmooth._models.mixed.profiled import ProfiledDeviance
from formulasmooth._numerics.elimination import split

UNEXPLAINED = 1e-8  # degrees of freedom; a random column with fewer at the start adds nothing to the fixed


@serial_blas()
def optimum_of(
    criterion: ProfiledDeviance | LaplaceDeviance, basis: MixedBasis, extras: Vector
) -> Candidate:
    """The lowest minimum found."""
    criterion.columns.require_memory(
        "Only the largest grouping factor may have any number of levels. Drop or coarsen one of the others."
    )
    start = criterion.at(basis.layout.start(), extras, None)
    if start is None:
        raise _not_converged(criterion, basis, None)
    for term, trace in zip(basis.terms, start.traces, strict=True):
        if np.linalg.eigvalsh(trace)[0] < UNEXPLAINED:
            raise Error(
                f"The fixed effects already have a coefficient for each level of {term.group}, so nothing is "
                f"left from which to estimate the variance of {written(term)}. Take {term.group} out of the "
                "fixed effects, or take out the random term."
            )
    best, converged = minimise(criterion, start)
    if not converged:
        raise _not_converged(criterion, basis, best)
    if any(((own.sd < ZERO_SD) & (own.sd > 2 * LEAST_SD)).any() for own in best.components):
        best = criterion.at([own.snapped().root for own in best.components], best.extras, best) or best
    return best


def coefficients_at(optimum: Candidate, basis: MixedBasis, fixed: Vector) -> Vector:
    """The estimates, added to those of the fixed columns alone, with none along an axis of no variance."""
    out = optimum.solution.coefficients.copy()
    effects, own_fixed = split(out, basis.layout.shapes)
    own_fixed += fixed
    for place, component in zip(basis.layout.terms, optimum.components, strict=True):
        if not (free := component.snapped().sd > 0).all():
            own, axes = effects[place.factor][:, place.columns], component.axes[:, free]
            own[:] = own @ axes @ axes.T
    return out


def _not_converged(
    criterion: ProfiledDeviance | LaplaceDeviance, basis: MixedBasis, last: Candidate | None
) -> NotConverged:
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
