"""The Laplace approximation to the marginal likelihood of smooth and random terms, with its exact gradient.

This is the criterion of Wood, Pya and Säfken (2016), "Smoothing parameter and model selection for general
smooth models", equation 2. A penalty is one more variance component: its size is ``1 / sd**2``, so that a
term which shrinks away is an ordinary minimum. The extras are the family's constant parameters.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from formulasmooth._base import Matrix, Vector
from formulasmooth._engine.maximum import TOLERANCE, PenalisedFit, Shrinkage, ascend
from formulasmooth._engine.mixed.descent import Candidate
from formulasmooth._engine.mixed.profiled import ROUNDING
from formulasmooth._engine.objective import MarginalObjective
from formulasmooth._numerics import by_factor, split
from formulasmooth._terms import Layout, PrincipalAxes

VARIANCE_STEP = 1e-3  # of a log variance; a central difference then has seven digits


@dataclass(frozen=True, eq=False)
class MarginalDeviance:
    """Minus twice that log-likelihood. The dense axes run from those that are integrated to the constants.

    The components are the layout's terms, and then the penalties. A candidate's solution is a ``Marginal``.
    """

    objective: MarginalObjective
    layout: Layout
    members: Matrix  # (m, penalties): each penalty that is to be chosen, at an sd of 1
    given: Vector  # (m,): the sum of the others
    integrated: int  # the penalised axes and, for REML, those of the others that follow them
    start: Vector  # effects and dense coefficients from which the first fit begins
    # If the objective is at dispersion 1: from its penalised deviance, the criterion's and the dispersion.
    profile: Callable[[float], tuple[float, float]] = lambda deviance: (deviance, 1.0)
    restricted: bool = True  # whether the effects of absorbed factors are integrated too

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
        effects = self.start if last is None else last.estimates
        inverses: list[Any] = [np.linalg.inv(scale) for scale in shrinkage.scales]
        same = np.append(by_factor(inverses, self.layout.shapes, effects)[:free], extras)
        if last is None:
            return evaluate(same)
        held = np.vstack([last.sums.link, last.sums.information])[:, len(self.given) :]
        sums = last.sums._replace(score=last.sums.score - held @ (extras - last.coefficients[free:]))
        return evaluate(same + PenalisedFit(self.objective, shrinkage, same, sums).step) or evaluate(same)

    def _determinant(self, fit: PenalisedFit, at: Vector, diagonals: Matrix) -> "Partials":
        """``log |H + S| - log |S|``, where H is the information at the effects and coefficients ``at``."""
        root, penalty = fit.root[:, : self.integrated], fit.shrinkage.diagonal
        value = fit.groups.log_determinant() if fit.groups else 0
        value -= 2 * np.log(root.diagonal()).sum() + np.log(penalty[penalty > 0]).sum()
        factors, axes = explained(fit, root)
        traces = [*self.layout.by_term(factors), *(axes @ _shares(diagonals, penalty)).reshape(-1, 1, 1)]
        objective = cast(MarginalObjective, fit.objective)
        gradient = objective.determinant_gradient(at, fit.scaled(fit.joint_root(root)), fit.groups)
        return Partials(value, traces, gradient)

    def _partials(self, fit: PenalisedFit, diagonals: Matrix) -> "Partials":
        value, dispersion = self.profile(fit.deviance)
        at, layout = fit.estimates, self.layout
        if layout.absorbed and not self.restricted:
            diagonal, scales = fit.shrinkage.diagonal, layout.random(fit.shrinkage.scales)
            fit = replace(fit, shrinkage=Shrinkage(diagonal, replace(layout, penalty=1.0), scales))
        own = self._determinant(fit, at, diagonals)
        return own._replace(value=own.value + value, dispersion=dispersion, direct=1 / dispersion)

    def _evaluation(
        self, fit: PenalisedFit, components: Sequence[PrincipalAxes], diagonals: Matrix
    ) -> Candidate:
        layout, (q, m), penalty = self.layout, fit.sizes, fit.shrinkage.diagonal
        value, traces, in_coefficients, dispersion, direct = self._partials(fit, diagonals)

        # The criterion also changes with the coefficients, which follow by implicit differentiation.
        adjoint = fit.solve(in_coefficients := fit.scaled(in_coefficients, transposed=True))
        pull = adjoint - direct * fit.coefficients
        u, pulls = (split(own[:q], layout.shapes)[0] for own in (fit.coefficients, pull))
        products = layout.by_term([own.T @ other for own, other in zip(u, pulls, strict=True)])
        dense, shares = fit.coefficients[q : q + m], _shares(diagonals, penalty)
        products += list((dense * pull[q : q + m] @ diagonals).reshape(-1, 1, 1))
        held = np.vstack([fit.link, fit.sums.information])[:, m:]
        sizes = np.array([own.step_sizes.item() / own.sd.item() for own in components[len(layout.terms) :]])
        of_penalties = np.pad(2 * dense[:, None] * shares * sizes, ((q, held.shape[1]), (0, 0)))
        of_terms = layout.working_effects(components[: len(layout.terms)], u, len(pull) - q)
        size = abs(value) + abs(fit.deviance) / dispersion
        return Candidate(
            components=components,
            extras=fit.coefficients[q + m :],
            value=float(value),
            rounding=math.sqrt(TOLERANCE * (1 + q)) + fit.rounding + ROUNDING * size,
            slopes=[trace + (own + own.T) / 2 for trace, own in zip(traces, products, strict=True)],
            traces=traces,
            extra_slopes=(in_coefficients - 2 * fit.gradient / dispersion)[q + m :] - adjoint @ held,
            directions=np.eye(held.shape[1]),
            information=_average_information(fit, np.hstack([of_terms, of_penalties]), held) / dispersion,
            solution=Marginal(fit, dispersion),
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class PredictionError(MarginalDeviance):
    """``n log(GCV)`` or, if the dispersion is known, ``n (UBRE + 1)``. All the dense axes are integrated.

    The edf is the number of coefficients plus the derivative of ``log |H + S / v|`` in ``log v``. So its own
    derivatives are differences of those of the determinant, as all the variances change by one factor.
    """

    expected: MarginalObjective | None  # with the expected information, unless that is the observed
    n: int
    known_dispersion: bool

    def _partials(self, fit: PenalisedFit, diagonals: Matrix) -> "Partials":
        at, deviance, score = fit.estimates, fit.sums.deviance, fit.sums.score
        if self.expected:
            fit = cast(PenalisedFit, PenalisedFit.at(self.expected, fit.shrinkage, fit.coefficients))
        logs = VARIANCE_STEP, -VARIANCE_STEP
        up, down = (self._determinant(widened(fit, log), at, diagonals / math.exp(log)) for log in logs)
        edf = total_edf(fit)
        value, dispersion, cost = deviance + 2 * edf, 1.0, 2.0
        if not self.known_dispersion:
            if not (deviance > 0 and edf < self.n):
                raise np.linalg.LinAlgError("The fit interpolates.")
            dispersion, cost = deviance / self.n, 2 * self.n / (self.n - edf)
            value = self.n * math.log(self.n * deviance / (self.n - edf) ** 2)
        rate = cost / (2 * VARIANCE_STEP)
        traces = [rate * (a - b) for a, b in zip(up.traces, down.traces, strict=True)]
        gradient = rate * (up.gradient - down.gradient) - 2 * score / dispersion
        return Partials(value, traces, gradient, dispersion)


class Partials(NamedTuple):
    """A criterion, with its derivatives in each component and in the coefficients if the others are held."""

    value: float
    traces: list[Matrix]
    gradient: Vector
    dispersion: float = 1.0
    direct: float = 0.0  # its derivative in the penalised deviance, which the others leave out


def widened(fit: PenalisedFit, log: float) -> PenalisedFit:
    """The same information, with every variance multiplied by ``exp(log)``."""
    diagonal, layout, scales = fit.shrinkage
    scales = [math.exp(log / 2) * scale for scale in scales]
    return replace(fit, shrinkage=Shrinkage(diagonal / math.exp(log), layout, scales))


def _shares(diagonals: Matrix, penalty: Vector) -> Matrix:
    return diagonals / np.where(penalty > 0, penalty, 1)[:, None]


def explained(fit: PenalisedFit, root: Matrix) -> tuple[list[Matrix], Vector]:
    """``Elimination.explained`` with these columns of the dense root, and the same for each dense axis."""
    spreads = split(fit.regression[:, : len(root)] @ root, fit.shrinkage.layout.shapes)[0]
    alone = fit.groups.explained() if fit.groups else []
    factors = [own - np.einsum("mar,mbr->ab", at, at) for own, at in zip(alone, spreads, strict=True)]
    return factors, 1 - fit.shrinkage.diagonal * np.square(root).sum(axis=1)


def degrees_of_freedom(fit: PenalisedFit) -> tuple[Vector, Vector]:
    """The edf of each factor and of each dense axis. The first absorbed factor has those of them all."""
    layout, (factors, axes) = fit.shrinkage.layout, explained(fit, fit.root)
    out = np.array([np.trace(own) for own in layout.random(factors)])
    out[list(layout.absorbed[:1])] = layout.absorbed_rank
    return out, axes


def total_edf(fit: PenalisedFit) -> float:
    """As in a ``glm``, a flat axis counts."""
    return float(sum(own.sum() for own in degrees_of_freedom(fit)))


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
