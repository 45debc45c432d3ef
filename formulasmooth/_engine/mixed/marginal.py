"""The Laplace approximation to the marginal likelihood of smooth and random terms, with its exact gradient.

This is the criterion of Wood, Pya and Säfken (2016), "Smoothing parameter and model selection for general
smooth models", equation 2. A penalty is one more variance component: its size is ``1 / sd**2``, so that a
term which shrinks away is an ordinary minimum. The extras are the family's constant parameters.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from formulasmooth._base.arrays import Matrix, Vector
from formulasmooth._engine.maximum import TOLERANCE, PenalisedFit, Shrinkage, ascend
from formulasmooth._engine.mixed.descent import Candidate, blas_threads, minimise
from formulasmooth._engine.mixed.fitting import snapped
from formulasmooth._engine.mixed.profiled import ROUNDING
from formulasmooth._engine.objective import Objective
from formulasmooth._numerics.elimination import by_factor
from formulasmooth._numerics.group_columns import split
from formulasmooth._smoothing.recall import recalled
from formulasmooth._terms.components import Layout, PrincipalAxes


@dataclass(frozen=True, eq=False)
class MarginalDeviance:
    """Minus twice that log-likelihood. The dense axes run from those that are integrated to the constants.

    The components are the layout's terms, and then the penalties. A candidate's solution is a ``Marginal``.
    """

    objective: Objective
    layout: Layout
    members: Matrix  # (m, penalties): each penalty that is to be chosen, at an sd of 1
    given: Vector  # (m,): the sum of the others
    integrated: int  # the penalised axes and, for REML, those of the others that follow them
    start: Vector  # spherical effects and dense coefficients from which the first fit begins
    # If the objective is at dispersion 1: from its penalised deviance, the criterion's and the dispersion.
    profile: Callable[[float], tuple[float, float]] = lambda deviance: (deviance, 1.0)

    def at(
        self, roots: Sequence[Matrix], extras: Vector, near: Candidate | None, rough: bool = False
    ) -> Candidate | None:
        components, count = [PrincipalAxes.of(root) for root in roots], len(self.layout.terms)
        diagonals = self.members / np.array([own.sd.item() for own in components[count:]]) ** 2
        scales = self.layout.scales(components[:count])
        shrinkage = Shrinkage(diagonals.sum(axis=1) + self.given, self.layout, scales)
        try:
            start = self._start(shrinkage, extras, near.solution.fit if near else None)
            fit, converged = ascend(start) if start else (None, False)
            return self._evaluation(fit, components, diagonals) if fit and converged else None
        except np.linalg.LinAlgError:
            return None

    def _start(self, shrinkage: Shrinkage, extras: Vector, last: PenalisedFit | None) -> PenalisedFit | None:
        """A Newton step from the last fit, whose sums serve again."""
        evaluate, free = partial(PenalisedFit.at, self.objective, shrinkage), len(self.start) - len(extras)
        if last is None:
            return evaluate(np.append(self.start[:free], extras))
        changes: Any = [
            np.linalg.solve(*pair) for pair in zip(shrinkage.scales, last.shrinkage.scales, strict=True)
        ]
        same = np.append(by_factor(changes, self.layout.shapes, last.coefficients)[:free], extras)
        held = np.vstack([last.sums.link, last.sums.information])[:, len(self.given) :]
        sums = last.sums._replace(score=last.sums.score - held @ (extras - last.coefficients[free:]))
        return evaluate(same + PenalisedFit(self.objective, shrinkage, same, sums).step) or evaluate(same)

    def _evaluation(
        self, fit: PenalisedFit, components: Sequence[PrincipalAxes], diagonals: Matrix
    ) -> Candidate:
        layout, (q, m), penalty = self.layout, fit.sizes, fit.shrinkage.diagonal
        root = fit.root[:, : self.integrated]
        joint, (value, dispersion) = fit.joint_root(root), self.profile(fit.deviance)
        value += fit.groups.log_determinant() if fit.groups else 0
        value -= 2 * np.log(root.diagonal()).sum() + np.log(penalty[penalty > 0]).sum()

        # The determinant also changes with the coefficients, which follow by implicit differentiation.
        in_coefficients = self.objective.determinant_gradient(
            fit.scaled(fit.coefficients), fit.scaled(joint), fit.groups
        )
        adjoint = fit.solve(in_coefficients := fit.scaled(in_coefficients, transposed=True))
        pull = adjoint - fit.coefficients / dispersion
        u, pulls, spreads = (split(own[:q], layout.shapes)[0] for own in (fit.coefficients, pull, joint))
        explained = zip(fit.groups.explained() if fit.groups else [], spreads, strict=True)
        traces = layout.by_term([own - np.einsum("mar,mbr->ab", spread, spread) for own, spread in explained])
        products = layout.by_term([own.T @ other for own, other in zip(u, pulls, strict=True)])

        dense, shares = fit.coefficients[q : q + m], diagonals / np.where(penalty > 0, penalty, 1)[:, None]
        traces += list((shares.sum(axis=0) - np.square(root).sum(axis=1) @ diagonals).reshape(-1, 1, 1))
        products += list((dense * pull[q : q + m] @ diagonals).reshape(-1, 1, 1))
        held = np.vstack([fit.link, fit.sums.information])[:, m:]
        sizes = np.array([own.step_sizes.item() / own.sd.item() for own in components[len(layout.terms) :]])
        of_penalties = np.pad(2 * dense[:, None] * shares * sizes, ((q, held.shape[1]), (0, 0)))
        of_terms = layout.working_effects(components[: len(layout.terms)], u, len(pull) - q)
        return Candidate(
            components=components,
            extras=fit.coefficients[q + m :],
            value=float(value),
            rounding=math.sqrt(TOLERANCE * (1 + q))
            + fit.rounding
            + ROUNDING * (abs(value) + abs(fit.deviance) / dispersion),
            slopes=[trace + (own + own.T) / 2 for trace, own in zip(traces, products, strict=True)],
            traces=traces,
            extra_slopes=(in_coefficients - 2 * fit.gradient / dispersion)[q + m :] - adjoint @ held,
            directions=np.eye(held.shape[1]),
            fixed=0,
            information=_average_information(fit, np.hstack([of_terms, of_penalties]), held) / dispersion,
            solution=Marginal(fit, dispersion),
        )


class Marginal(NamedTuple):
    """The fit at given variances and penalties, and the dispersion to which they are relative."""

    fit: PenalisedFit
    dispersion: float


def _average_information(fit: PenalisedFit, working: Matrix, held: Matrix) -> Matrix:
    """That of Gilmour, Thompson and Cullis (1995). ``held`` is the information of the constants."""
    weighted = fit.penalty[:, None] * working
    by_variances, by_constants = np.hsplit(fit.solve(np.hstack([weighted, held])), [working.shape[1]])
    across = 2 * weighted.T @ by_constants
    constants = 2 * (held[sum(fit.sizes) :] - held.T @ by_constants)
    return np.block([[weighted.T @ (working - by_variances), across], [across.T, constants]])


def marginal_optimum(criterion: MarginalDeviance, sds: Vector) -> Candidate | None:
    """The minimum that is reached from these standard deviations of the penalties, if there is one."""
    roots = [*criterion.layout.start(), *sds.reshape(-1, 1, 1)]
    extras = criterion.start[sum(map(math.prod, criterion.layout.shapes)) + len(criterion.given) :]
    with blas_threads(criterion):
        if (start := criterion.at(roots, extras, None)) is None or not len(start.gradient):
            return start
        if (saved := recalled("variances")) and (
            again := criterion.at(saved["roots"], saved["extras"], start)
        ):
            return again
        end = minimise(criterion, start)
        return snapped(criterion, end.point) if end.converged else None
