"""A family and its formulas as an objective for the engine, and the coefficients from which it starts."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import Any, Self, cast

import numpy as np
from scipy.linalg import block_diag

from formulasmooth._base import Matrix, Positions, Vector, cached, fieldwise, require_memory
from formulasmooth._engine import LinearPredictor, NotConverged, ResponseRows, RowObjective, unless_ones
from formulasmooth._engine.maximum import STALLED, TOLERANCE, PenalisedFit, Shrinkage, ascend
from formulasmooth._engine.objective import Objective
from formulasmooth._engine.rows import PILOT_ROWS, Submatrix, pilot_rows
from formulasmooth._families import Family, JointFamily, response_rows
from formulasmooth._families.joint import joint
from formulasmooth._models.absorbed.absorber import Absorber, dummies_of, refuse_explained, within
from formulasmooth._models.joint.axes import PartAxes, joined, part_axes, starting_means, starts
from formulasmooth._numerics import QRFactor, by_factor, each_block, reduce
from formulasmooth._numerics.qr import merge
from formulasmooth._smoothing import recalled
from formulasmooth._smoothing.basis import Relations
from formulasmooth._state import InMemory, RowSource
from formulasmooth._terms import BasisPoints, PenalisedTerm, Rotation, part_columns
from formulasmooth._terms.penalties import Penalties

ROUGH = 1e-2  # of deviance; a fit that is only a start needs to come no nearer to its maximum
EXACT = 1e-11  # of both its squared mean and the greatest variance: a row with less variance has none
NOT_FOUND = "The fit did not converge: no maximum of the {} likelihood was found. {}"
EXACT_ROWS = (
    "It has none where all or some rows are fitted exactly, as their spread then goes to 0. Check that the "
    "response varies and is not computed from the predictors. Otherwise use fewer terms, or merge any level "
    "of dispersion= that has few distinct responses."
)


@dataclass(frozen=True, eq=False)
class JointModel:
    """The estimates are ``axes @ coefficients + given``: those of the basis, and then the constants."""

    source: RowSource
    family: Family
    terms: Sequence[PenalisedTerm]
    places: tuple[tuple[str, slice], ...]  # as ``AdditivePredictor`` has them
    parts: Mapping[str, PartAxes]  # of each linear predictor that has a formula
    penalties: Penalties  # along the m axes of those
    integrated: int  # how many of the axes REML integrates over
    unit: float  # of the mean's linear predictor
    has_expectation = True  # whether its family gives the expected information

    @classmethod
    def of(
        cls, source: RowSource, family: Family, terms: Sequence[PenalisedTerm] = (), select: bool = False
    ) -> Self:
        whole, spans = joint(family), part_columns(source.design, terms)
        unit = _unit(family, _sample(source))
        penalties = Penalties.of(terms, max(span.stop for span in spans.values()), select)
        merged = fieldwise(sum, *[merge] * len(spans))
        total, *factors = source.reduce(partial(_factors, whole, terms), merged)
        left = partial(_within, whole, terms, source.collect()) if source.design.absorbed else None
        parts = {"": part_axes(factors[0], total, source.design, penalties, spans[""], unit, left)}
        for (name, design), factor in zip(source.design.parts.items(), factors[1:], strict=True):
            parts[name] = part_axes(factor, total, design, penalties, spans[name])
        # REML would reward a limit such as that of no extra zeros, where the information vanishes.
        limited = {"zero": whole.is_mixture, "dispersion": any(own.has_limit for own in whole.parameters[:1])}
        axes = joined([own.penalties for own in parts.values()], [not limited.get(name) for name in parts])
        return cls(source, family, terms, _places(family, spans), parts, *axes, unit)

    @cached
    def constants(self) -> dict[str, int]:
        """The position of each constant parameter among the estimates."""
        return {name: span.start for name, span in self.places if name not in self.parts}

    @cached
    def given(self) -> Vector:
        out, parameters = np.zeros(len(self.axes)), {own.name: own for own in self.family.parameters}
        for name in self.constants.keys() & self.family.given.keys():
            out[self.constants[name]] = parameters[name].predictor(self.family.given[name])
        return out

    @cached
    def axes(self) -> Matrix:
        estimated = [name not in self.family.given for name in self.constants]
        return block_diag(self.penalties.axes, np.eye(len(estimated))[:, estimated])

    def relations(self) -> Relations | None:
        """Those that alias a column of any part, among all the columns up to the last such part's."""
        found = [(span.start, self.parts[name].relations) for name, span in self.places if name in self.parts]
        return Relations.joined({start: own for start, own in found if own})

    @cached
    def centring(self) -> tuple[Vector, float]:
        """Absorbed factors take up the mean of each column, and a constant that gives the fit its start."""
        centre, family = np.zeros(len(self.axes)), joint(self.family)
        if not self.source.design.absorbed:
            return centre, 0.0
        frame, y, prior, _ = response_rows(family, self.source.collect().frame)
        points = _columns(BasisPoints.at(frame.rows, self.terms), span := self.places[0][1])
        centre[span] = sum(each_block(lambda rows: prior[rows] @ points[rows], points.shape)) / prior.sum()
        mean = np.average(starting_means(family.base, y, prior), weights=prior, keepdims=True)
        return centre, float(family.predictor(mean)[0] - frame.rows.offset_or_zeros().mean())

    def on(self, part: InMemory) -> ResponseRows:
        """The rows of one partition, without any groups."""
        frame, y, prior, _ = response_rows(self.family, part.frame)
        require_memory(2 * len(y) * self.axes.shape[1], f"A model of {len(y):,} rows", "Use fewer terms.")
        points = BasisPoints.at(frame.rows, self.terms)
        offsets, linear = {"": frame.rows.offset, **frame.rows.part_offsets}, []
        for name, span in self.places:
            at = np.flatnonzero(self.axes[span].any(axis=0))
            axes = self.axes[span][:, at]
            if name in self.constants:
                linear.append(LinearPredictor(axes, at, self.given[span]))
            else:
                x = Rotation(np.zeros(len(axes)), axes).of(_columns(points, span))
                linear.append(LinearPredictor(x, at, offsets.get(name), 1.0 if name else self.unit))
        if frame.design.absorbed:
            mean, (centre, level) = linear[0], self.centring
            np.subtract(mean.x, (centre @ self.axes)[mean.places], out=mean.x)
            linear[0] = mean._replace(offset=frame.rows.offset_or_zeros() + level)
        return ResponseRows(self.family, y, unless_ones(prior), linear, self.axes.shape[1])

    @cached
    def rows(self) -> ResponseRows:
        """All the rows or, if they are in partitions, the sample of them."""
        return self.on(_sample(self.source))

    def objective(self, rows: ResponseRows | None = None) -> RowObjective:
        """That of these rows, by default all, wherever they are."""
        if rows or self.source.in_memory:
            return RowObjective((rows or self.rows).reduce, self.source.totals.weight / self.source.n)
        return objective_on(self.source, replace(self).on)  # the copy has no rows to send to the workers

    def random_places(self, fit: PenalisedFit) -> Positions:
        """Those of a fit's coefficients that are random effects, as absorbed ones are not."""
        smooths = [k for k, term in enumerate(self.terms) if term.smooth.bases == ("re",)]
        layout, q = fit.shrinkage.layout, fit.sizes[0]
        places = np.r_[:q, q + np.flatnonzero(np.isin(self.penalties.owners, smooths))]
        varies = by_factor(layout.random([np.eye(k) for _, k in layout.shapes]), layout.shapes, fit.penalty)
        return places[varies[places] > 0]

    def maximum(self, penalty: Vector | None = None, tolerance: float = TOLERANCE) -> PenalisedFit:
        """The fit without groups, with the constants estimated. On many rows it goes on from a sample's."""
        penalty = np.zeros(0) if penalty is None else penalty
        shrinkage = Shrinkage(np.pad(penalty, (0, self.axes.shape[1] - len(penalty))))
        saved = recalled("maximum")
        near = pilot(self.rows, self.source.n, shrinkage, self._starts)
        origins = chain(near, self._starts()) if saved is None else [saved]
        # A limit of a mixture is often not the highest, and on few rows the other starts cost little.
        is_thorough = joint(self.family).is_mixture and self.source.n <= PILOT_ROWS and tolerance < STALLED
        best, objective = None, self.objective()
        for start in _fits(objective, shrinkage, origins):
            fit, converged = ascend(start, tolerance)
            if converged and not (best and best.deviance < fit.deviance + STALLED * objective.unit):
                best = fit
            if best and not (is_thorough and saved is None and best.flat.size):
                break
        if best is None:
            raise self.no_maximum()
        if "dispersion" in self.parts and objective.reduce(partial(_has_exact_row, best.coefficients), any):
            raise NotConverged(NOT_FOUND.format(self.family.name, EXACT_ROWS))
        return best

    def information(self) -> Vector:
        """Roughly that of each axis, from the start."""
        for sums in filter(None, map(self.objective(self.rows).at, self._starts())):
            diagonal = np.abs(sums.information.diagonal()[: len(self.penalties.owners)])
            return diagonal * self.source.n / len(self.rows.y)
        raise self.no_maximum()

    def group_weights(self, start: Vector) -> Vector:
        """Each row's information about the mean, before the groups have any effect."""
        rows, family = self.rows, self.family
        prior = np.ones(len(rows.y)) if rows.weights is None else rows.weights
        if not isinstance(family, JointFamily):
            return prior * family.working(rows.y, family.predictor(family.start(rows.y, prior))).information
        return prior * family.informs(rows.y) * family.weights(rows.predictors(start))

    def _starts(self, rows: ResponseRows | None = None) -> Iterator[Vector]:
        constants = np.ones(self.rows.width - len(self.penalties.free), dtype=bool)
        return starts(joint(self.family), rows or self.rows, np.append(self.penalties.free, constants))

    def no_maximum(self) -> NotConverged:
        family, total, remedy = joint(self.family).base, self.source.totals.weight, EXACT_ROWS
        if total < self.axes.shape[1] <= self.source.n:
            remedy = f"Weights count as rows, and these sum to only {total:.3g}. Divide them by their mean."
        elif not family.concave:
            link, safe = family.link.name, family.safe_link
            remedy = f'The {link} link lets a mean leave its range: try link="{safe}".'
        return NotConverged(NOT_FOUND.format(family.name, remedy))


def _has_exact_row(coefficients: Vector, rows: ResponseRows) -> bool:
    """The likelihood rises for ever as such a row's variance falls, until rounding feigns a maximum."""
    mu, *values = (family := cast(JointFamily, rows.family)).arguments(rows.predictors(coefficients))
    variances = family.base.spread(mu, *values)
    return bool((variances < EXACT * np.minimum(mu**2, variances.max(initial=0))).any())


def objective_on(source: RowSource, on: Callable[[InMemory], ResponseRows]) -> RowObjective:
    """The objective of the rows that ``on`` makes of each partition."""
    unit = source.totals.weight / source.n
    return RowObjective(lambda work, join: source.reduce(lambda own: on(own).reduce(work, join), join), unit)


def pilot(
    rows: ResponseRows, n: int, shrinkage: Shrinkage, origins: Callable[[ResponseRows], Iterable[Vector]]
) -> Iterator[Vector]:
    """The maximum for a sample of these rows, which are among n, if it has one. It changes only the speed."""
    if (chosen := pilot_rows(len(rows.y), rows.width)) is None and len(rows.y) == n:
        return
    own = rows if chosen is None else rows.take(chosen)
    objective = RowObjective(own.reduce, 1.0 if own.weights is None else float(own.weights.mean()))
    for start in islice(_fits(objective, shrinkage, origins(own)), 1):
        fit, converged = ascend(start, STALLED)
        if converged and fit.step @ fit.step < ROUGH**2:
            yield fit.coefficients


def _sample(source: Any) -> InMemory:
    return source.collect() if source.in_memory else source.sample


def _fits(objective: Objective, shrinkage: Shrinkage, origins: Iterable[Vector]) -> Iterator[PenalisedFit]:
    """The fit at each of these coefficients that is possible."""
    return filter(None, (PenalisedFit.at(objective, shrinkage, own) for own in origins))


def _columns(points: BasisPoints, span: slice) -> Submatrix:
    return Submatrix(points, np.zeros(span.stop - span.start), span)


def _unit(family: Family, sample: InMemory) -> float:
    """A typical change in the mean's linear predictor."""
    if not family.link.has_units:
        return 1.0
    _, y, prior, _ = response_rows(family, sample.frame)
    if family.is_linear:  # least squares follows an outlier
        return float(np.std(y)) or 1.0
    eta = family.predictor(starting_means(joint(family).base, y, prior))
    distances = np.abs(eta - np.median(eta))  # otherwise an outlier must not set the scale
    return float(np.median(distances[distances > 0])) if distances.any() else 1.0


def _factors(family: JointFamily, terms: Sequence[PenalisedTerm], part: InMemory) -> list[Any]:
    """The total prior weight, and then the QR factor of each part's columns on the rows that inform it."""
    frame, y, prior, _ = response_rows(family, part.frame)
    designs, points = {"": frame.design, **frame.design.parts}, BasisPoints.at(frame.rows, terms)
    out = [prior.sum()]
    for name, span in part_columns(frame.design, terms).items():
        weights = prior if name == "zero" else prior * family.informs(y)
        out.append(reduce(_columns(points, span), None, weights, intercept=designs[name].intercept))
    return out


def _within(
    family: JointFamily, terms: Sequence[PenalisedTerm], part: InMemory, axes: Matrix, limits: Vector
) -> tuple[QRFactor, Vector]:
    """The factor and the limits of what the absorbed factors leave of these axes of the mean."""
    frame, y, prior, _ = response_rows(family, part.frame)
    points = _columns(BasisPoints.at(frame.rows, terms), slice(0, len(axes)))
    x, absorber = Rotation(np.zeros(len(axes)), axes).of(points), Absorber(dummies_of(frame.rows), prior)
    reduced = within(absorber, x, np.empty((len(y), 0)), limits)
    refuse_explained(frame.design, reduced.explained)
    return reduced.factor, reduced.limits


def _places(family: Family, spans: Mapping[str, slice]) -> tuple[tuple[str, slice], ...]:
    """The linear predictors in the family's order. One without a formula has a column after the basis."""
    names = [own.name for own in family.parameters] if family.is_joint else []
    if "dispersion" in spans:
        names[0] = "dispersion"
    out, end = {"": spans[""]}, max(span.stop for span in spans.values())
    for name in names:
        out[name] = spans[name] if name in spans else slice(end, end := end + 1)
    return tuple({**out, **spans}.items())
