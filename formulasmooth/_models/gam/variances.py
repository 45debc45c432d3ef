"""The search for an additive model's penalties, variances and constants, with its groups eliminated."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np

from formulasmooth._base import Error, Matrix, Vector, cached
from formulasmooth._engine import NotConverged, PenalisedFit, ResponseRows, RowObjective
from formulasmooth._engine.mixed.descent import Candidate, minimise
from formulasmooth._engine.mixed.fitting import choices_of, require_unexplained, snapped
from formulasmooth._engine.mixed.marginal import MarginalDeviance, PredictionError
from formulasmooth._engine.objective import MarginalObjective, QuadraticObjective
from formulasmooth._families import EPS, Density, Family, response_rows
from formulasmooth._families.saturated import LOG_TWO_PI, Saturated, saturated
from formulasmooth._models.gam.criterion import Point, Taylor, profiled, reported_score
from formulasmooth._models.gam.fitting import SMALL_SAMPLE
from formulasmooth._models.gam.iterated import Reduced
from formulasmooth._models.gam.search import REACH, PenaltySearch, balanced, meet_targets
from formulasmooth._models.joint.model import ROUGH, JointModel
from formulasmooth._models.joint.state import at_estimates, combined
from formulasmooth._numerics import each_block, gram_triangle, spans_of
from formulasmooth._smoothing import recalled
from formulasmooth._terms import BasisPoints, CombinedBasis, Eliminated, Layout, with_columns
from formulasmooth._terms.grouped import LEAST_SD, Placement
from formulasmooth._terms.penalties import Penalties

GCV_FLAT = 1e-5  # a smaller gradient, in units of deviance, is within the error of the differences
LOG_STEP = 1e-4  # of a log penalty, for the differences that give a Hessian


@dataclass(frozen=True, eq=False)
class PenalisedModel:
    """A model under one criterion: "gcv", "ubre", "reml" or "ml". It has a log size for each penalty."""

    model: JointModel
    method: str
    basis: CombinedBasis | None
    rows: ResponseRows | None  # with the groups' columns, if there are any
    objective: MarginalObjective
    start: Vector  # the effects and the coefficients
    sizes: Matrix  # for each penalty, one that the search starts from and one that counts as an sd of 1

    @classmethod
    def of(cls, model: JointModel, method: str) -> "PenalisedModel":
        penalties, family, source = model.penalties, model.family, model.source
        sizes = _halving_sizes(penalties, model.information())
        given = np.array([one.given for one in penalties.each])
        rough = model.maximum(penalties.members @ np.where(np.isnan(given), sizes[0], given), ROUGH)
        start, objective = rough.coefficients, model.objective()
        grouped = source.design.random or source.design.absorbed or source.design.parsed.series
        if not (grouped or any(term.is_eliminated for term in model.terms)):
            return cls(model, method, None, None, objective, start, sizes)
        basis, rows = combined(model, weights := model.group_weights(start))
        start, objective = np.pad(start, (rows.sparse.shape[1], 0)), model.objective(rows)
        if not (family.is_joint or family.known_dispersion):
            objective = replace(objective, unit=rough.sums.deviance / source.n or 1.0)
        whole = QuadraticObjective.of(rows, start, objective.unit) if family.is_linear else objective
        out = cls(model, method, basis, rows, whole, start, sizes)
        for i, (factor, penalty) in out.factors.items():
            sizes[:, i] = 1 / (penalty * basis.layout.given[factor] ** 2)
        if method in ("gcv", "ubre"):
            sizes[0] = np.exp(out._balanced(weights))
        return out

    @property
    def n(self) -> int:
        return self.model.source.n

    @property
    def layout(self) -> Layout:
        return self.basis.layout if self.basis else Layout((), ())

    @cached
    def factors(self) -> dict[int, tuple[int, float]]:
        """For the position of each eliminated smooth's penalty, its factor and its size at an sp of 1."""
        terms = [(i, self.model.terms[one.term].functions) for i, one in enumerate(self.model.penalties.each)]
        own = [(i, functions.penalty) for i, functions in terms if isinstance(functions, Eliminated)]
        factors = self.basis.of_smooths if self.basis else ()
        return {i: (factor, penalty) for (i, penalty), factor in zip(own, factors, strict=True)}

    def _balanced(self, weights: Vector) -> Vector:
        """mgcv's start, which decides among the minima of GCV. On few rows it ignores prior weights."""
        basis, model = cast(CombinedBasis, self.basis), self.model
        if model.family.is_linear and len(weights) <= SMALL_SAMPLE:
            weights = np.ones(len(weights))
        points = BasisPoints.at(model.source.collect().frame.rows, model.terms)
        terms = with_columns(model.terms)
        dense = sum(each_block(lambda rows: weights[rows] @ np.square(points[rows]), points.shape))
        data = basis.spliced(dense, cast(ResponseRows, self.rows).sparse.power(2).T @ weights)
        each = [one._replace(columns=terms[one.term].columns) for one in model.penalties.each]
        for i, (factor, penalty) in self.factors.items():
            each[i] = each[i]._replace(diagonal=np.full(basis.layout.shapes[factor][0], penalty))
        return balanced(replace(model.penalties, each=tuple(each)), np.sqrt(data)[None])

    @cached
    def unpenalised(self) -> int:
        """The number of coefficients without a penalty that the criterion integrates over."""
        free = self.model.integrated - int(np.sum(~self.model.penalties.free))
        return free + self.layout.absorbed_rank if self.method == "reml" else 0

    @cached
    def _expected(self) -> MarginalObjective | None:
        """An exponential family's objective with the expected information, unless that is the observed."""
        if (family := self.model.family).is_canonical or family.is_linear:
            return None
        rows = replace(cast(ResponseRows, self.rows), family=FisherWeights(family))
        return RowObjective(rows.reduce, self.objective.unit)

    @cached
    def _kind(self) -> Callable[..., MarginalDeviance]:
        model, family = self.model, self.model.family
        if self.method in ("gcv", "ubre"):
            known = family.known_dispersion
            return partial(PredictionError, expected=self._expected, n=self.n, known_dispersion=known)
        kind = partial(MarginalDeviance, restricted=self.method == "reml")
        constant = self.unpenalised * LOG_TWO_PI
        if not family.is_joint:
            perfect = saturated(family, *response_rows(family, model.source.collect().frame)[1:])
            if not family.known_dispersion:
                return partial(kind, profile=partial(_profile, self.n, self.unpenalised, perfect))
            constant += 2 * perfect(0.0)[0]
        return partial(kind, profile=lambda deviance: (deviance - constant, 1.0))

    @cached
    def order(self) -> list[int]:
        """The penalties that are chosen, in the order of their components, which the random terms precede."""
        chosen = np.flatnonzero(self.model.penalties.chosen).tolist()
        return sorted(chosen, key=lambda i: i not in self.factors)

    def criterion(self, logs: Vector) -> MarginalDeviance:
        """The criterion in those penalties, with the others at these sizes."""
        layout, penalties, sizes = self.layout, self.model.penalties, np.exp(logs)
        terms, given = list(layout.terms), list(layout.given)
        for i, (factor, penalty) in self.factors.items():
            if i in self.order:
                terms.append(Placement(factor, slice(0, 1), given[factor]))
            given[factor] = (penalty * sizes[i]) ** -0.5
        layout = replace(layout, terms=tuple(terms), given=tuple(given))
        chosen = (penalties.members * self.sizes[1])[:, [i for i in self.order if i not in self.factors]]
        held = penalties.members @ (sizes * ~penalties.chosen)
        integrated = int(np.sum(~penalties.free)) if self.method == "ml" else self.model.integrated
        start = recalled("coefficients", self.start)
        return self._kind(self.objective, layout, chosen, held, integrated, start)

    def __call__(self, logs: Vector, near: Point | None = None) -> Point:
        """As a ``Criterion`` of the log penalties. Any variances and constants stay as they are ``near``."""
        criterion, last = self.criterion(logs), near.fitted if near else None
        constants = self.model.rows.width - len(self.model.penalties.owners)
        terms, extras = self.layout.start(), self.start[len(self.start) - constants :]
        if chosen := choices_of(last)["variances"] if last else recalled("variances"):
            terms, extras = chosen["roots"][: len(terms)], chosen["extras"]
        sds = np.sqrt(self.sizes[1] * np.exp(-logs))[self.order]
        found = criterion.at([*terms, *sds.reshape(-1, 1, 1)], extras, last)
        if found and self.basis and not chosen:
            require_unexplained(self.basis.terms, found.traces)
        return self.point(logs, found)

    def point(self, logs: Vector, found: Candidate | None) -> Point:
        """An evaluation, with its gradient in the log penalties."""
        gradient = np.zeros(len(logs))
        if found:
            gradient[self.order] = [-own.item() for own in found.slopes[len(self.layout.terms) :]]
        return Point(logs, Taylor(found.value if found else math.inf, gradient, np.empty((0, 0))), found)

    def hessian(self, here: Point) -> Matrix:
        """By differences of that gradient."""
        out, steps = np.zeros((len(here.logs),) * 2), LOG_STEP * np.eye(len(here.logs))
        for j in self.order:
            out[j] = self(here.logs + steps[j], here).criterion.gradient - here.criterion.gradient
        return (out + out.T) / (2 * LOG_STEP)

    def maximum(self) -> Point:
        """The optimum. Where it can, GCV or UBRE has mgcv's own search, so as to reach the same minimum."""
        penalties, start = self.model.penalties, np.log(self.sizes[0])
        high = np.maximum(start, np.log(self.sizes[1] / LEAST_SD**2))
        start, low, high = map(penalties.with_given, (start, start - REACH, high))
        kind = PenaltySearch if self.method in ("gcv", "ubre") and not self.layout.terms else VarianceDescent
        search = kind(self, low, high, self.model.family.is_linear, GCV_FLAT)
        best = meet_targets(search, start, penalties, self._reduced)
        if best.fitted is None:
            raise self._failure()
        return best

    def _reduced(self, point: Point) -> Reduced:
        """The information that gives the edf, with the groups eliminated and without the axes' penalty."""
        fit, m = point.fitted.solution.fit, len(self.model.penalties.owners)
        if self.model.family.is_joint:
            fit = at_estimates(self.model, fit, self.rows).fit if self.model.has_expectation else fit
        elif self._expected:
            fit = PenalisedFit.at(self._expected, fit.shrinkage, fit.coefficients)
        information = fit.information[:m, :m] - np.diag(fit.shrinkage.diagonal)
        return Reduced(np.pad(gram_triangle(information), (0, 1)))

    def _failure(self) -> Error:
        if self.model.family.is_linear:
            return NotConverged(
                "The fit did not converge: the terms leave almost no residual variance. The response may be "
                "constant within groups, or computed from the predictors. Use fewer terms, or a smaller k."
            )
        if self.model.family.is_joint:
            return self.model.no_maximum()
        return NotConverged(
            "The fit did not converge: a variance seems to grow without limit, or a penalty to vanish. That "
            "happens when the curves and the groups separate the response. Use fewer terms, or a smaller k."
        )

    def score(self, point: Point) -> float:
        """The criterion as mgcv reports it, which for REML is in the units of the unpenalised columns."""
        score, layout = reported_score(self.method, point.criterion.value, self.n), self.layout
        if self.method != "reml":
            return score
        volume = sum(own.log_volume for own in self.model.parts.values())
        for factor in layout.absorbed:
            pinned = cast(Vector, layout.penalty)[spans_of(layout.shapes)[factor]]
            volume += np.sum(pinned == 0) * math.log(layout.given[factor])
        return float(score - volume)


class VarianceDescent(PenaltySearch):
    """The search of a mixed model, which moves the variances and the constants with the penalties."""

    def minimum_from(self, start: Vector, near: Point | None = None) -> Point:
        model, here = self.criterion, self.at(start, near)
        if here.fitted is None or not len(here.fitted.gradient):
            return here
        end = minimise(criterion := model.criterion(start), here.fitted)
        best, logs = snapped(criterion, end.point), start.copy()
        sds = np.array([own.sd.item() for own in best.components[len(model.layout.terms) :]])
        logs[model.order] = np.log(model.sizes[1, model.order] / sds**2)
        return model.point(logs, best if end.converged else None)


@dataclass(frozen=True)
class FisherWeights:
    """An exponential family with the expected information."""

    family: Family

    def density(self, y: Vector, eta: Sequence[Vector]) -> Density:
        score, information, deviance = self.family.working(y, eta[0])
        return Density(deviance / -2, score[None], information[None, None])


def _profile(n: int, free: int, perfect: Saturated, deviance: float) -> tuple[float, float]:
    if not (deviance > 0 and free < n):
        raise np.linalg.LinAlgError("The fit interpolates.")
    return profiled(deviance, n, free, perfect)[:2]


def _halving_sizes(penalties: Penalties, information: Vector) -> Matrix:
    """For each penalty, the sizes at which it halves a typical one of its axes, and the smoothest of them."""
    logs = np.log(np.maximum(information, EPS))
    members = penalties.members.T
    ratios = [logs[own > 0] - np.log(own[own > 0]) if own.any() else np.zeros(1) for own in members]
    return np.exp([[np.quantile(own, 0.6) for own in ratios], [own.max() for own in ratios]])
