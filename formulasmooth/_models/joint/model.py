"""A family and its formulas as an objective for the engine, and the coefficients from which it starts."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count
from typing import Any, Self, cast

import numpy as np
from scipy.linalg import block_diag
from scipy.special import logit

from formulasmooth._base.arrays import Matrix, Vector, require_memory
from formulasmooth._base.cached import cached
from formulasmooth._base.threads import fieldwise
from formulasmooth._engine.irls import NotConverged
from formulasmooth._engine.maximum import STALLED, TOLERANCE, PenalisedFit, Shrinkage, ascend
from formulasmooth._engine.objective import LinearPredictor, Objective, ResponseRows, RowObjective
from formulasmooth._engine.rows import Submatrix
from formulasmooth._families.family import Family
from formulasmooth._families.joint import JointFamily
from formulasmooth._families.response import response_rows
from formulasmooth._models.joint.axes import PartAxes, joined, part_axes
from formulasmooth._numerics.qr import QRFactor, merge, reduce
from formulasmooth._smoothing.recall import recalled
from formulasmooth._state.source import InMemory, RowSource
from formulasmooth._terms.additive import BasisPoints, PenalisedTerm, part_columns
from formulasmooth._terms.grouped import MixedBasis, Rotation
from formulasmooth._terms.penalties import Penalties

PILOT_ROWS, PILOT_ROWS_PER_COLUMN = 5000, 100  # a fit to so many is two or three steps from the whole one
PILOT_SHARE = 0.25  # a larger share of the rows saves too little
ROUGH = 1e-2  # of deviance; a fit that is only a start needs to come no nearer to its maximum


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

    @classmethod
    def of(
        cls, source: RowSource, family: Family, terms: Sequence[PenalisedTerm] = (), select: bool = False
    ) -> Self:
        design, spans = source.design, part_columns(source.design, terms)
        width, designs = max(span.stop for span in spans.values()), {"": design, **design.parts}
        zeros = isinstance(family, JointFamily) and family.zeros
        only_positive = bool(zeros) and (zeros == "hurdle" or family.base.excludes_zero)  # type: ignore[attr-defined]

        def factors(part: InMemory) -> list[QRFactor]:
            frame, y, prior, _ = response_rows(family, part.frame)
            points, out = BasisPoints.at(frame.rows, terms), []
            for name, span in spans.items():
                weights = prior * (y > 0) if only_positive and name != "zero" else prior
                own = Submatrix(points, np.zeros(width)[span], np.arange(width)[span])
                out.append(reduce(own, None, weights, intercept=designs[name].intercept))
            return out

        _, y, prior, _ = response_rows(family, _sample(source).frame)
        unit = float(np.std(family.predictor(_starts(family, y, prior)))) if family.link.has_units else 1.0
        whole, total = (
            Penalties.of(terms, width, select),
            source.totals.weight * prior.sum() / _sample(source).frame.weights.sum(),
        )
        parts = {
            name: part_axes(factor, total, designs[name], whole, spans[name], 1.0 if name else unit or 1.0)
            for name, factor in zip(
                spans, source.reduce(factors, fieldwise(*[merge] * len(spans))), strict=True
            )
        }
        # REML would reward a limit such as that of no extra zeros, where the information vanishes.
        limited = {"zero": zeros == "zero", "dispersion": any(own.has_limit for own in family.parameters[:1])}
        axes = joined([own.penalties for own in parts.values()], [not limited.get(name) for name in parts])
        return cls(source, family, terms, _places(family, spans), parts, *axes, unit or 1.0)

    @cached
    def constants(self) -> dict[str, int]:
        """The position of each constant parameter among the estimates."""
        return {
            name: span.start for name, span in self.places if span.start >= len(self.penalties.axes) and name
        }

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

    def on(self, part: InMemory) -> ResponseRows:
        """The rows of one partition, without any groups."""
        frame, y, prior, _ = response_rows(self.family, part.frame)
        require_memory(
            2 * len(y) * self.axes.shape[1], f"A model matrix of {len(y):,} rows", "Use fewer terms."
        )
        points, offsets = (
            BasisPoints.at(frame.rows, self.terms),
            {"": frame.rows.offset, **frame.rows.part_offsets},
        )
        linear = []
        for name, span in self.places:
            axes = self.axes[span][:, at := np.flatnonzero(self.axes[span].any(axis=0))]
            if name in self.constants:
                linear.append(LinearPredictor(axes, at, self.given[span]))
                continue
            own = Submatrix(points, zeros := np.zeros(len(axes)), np.arange(span.start, span.stop))
            x = Rotation(zeros, axes).of(own)
            linear.append(LinearPredictor(x, at, offsets.get(name), 1.0 if name else self.unit))
        return ResponseRows(self.family, y, None if (prior == 1).all() else prior, linear, self.axes.shape[1])

    @cached
    def rows(self) -> ResponseRows:
        """All the rows or, if they are in partitions, the sample of them."""
        return self.on(_sample(self.source))

    def objective(self, rows: ResponseRows | None = None) -> RowObjective:
        """That of these rows, by default all, wherever they are."""
        unit = self.source.totals.weight / self.source.n
        if rows or self.source.in_memory:
            return RowObjective((rows or self.rows).reduce, unit)
        on = replace(self).on  # the copy has no rows to send to the workers
        return RowObjective(
            lambda work, join: self.source.reduce(lambda part: on(part).reduce(work, join), join), unit
        )

    def maximum(self, penalty: Vector | None = None, tolerance: float = TOLERANCE) -> PenalisedFit:
        """The fit without groups, with the constants estimated. On many rows it goes on from a sample's."""
        rows, (m, p) = self.rows, (len(self.penalties.owners), self.axes.shape[1])
        shrinkage = Shrinkage(np.pad(np.zeros(m) if penalty is None else penalty, (0, p - m)))
        starts, size = self._starts(), max(PILOT_ROWS, PILOT_ROWS_PER_COLUMN * p)
        if (saved := recalled("maximum")) is not None:
            starts = iter([saved])
        elif size < PILOT_SHARE * self.source.n or not self.source.in_memory:
            chosen = np.random.default_rng(0).choice(len(rows.y), min(size, len(rows.y)), replace=False)
            starts = chain(self._pilot(self.objective(rows.take(np.sort(chosen))), shrinkage), starts)
        for start in filter(None, (PenalisedFit.at(self.objective(), shrinkage, own) for own in starts)):
            fit, converged = ascend(start, tolerance)
            if converged:
                return fit
        raise self.no_maximum()

    def information(self) -> Vector:
        """Roughly that of each axis, from the start."""
        sums = next(filter(None, map(self.objective(self.rows).at, self._starts())), None)
        if sums is None:
            raise self.no_maximum()
        return (
            np.abs(sums.information.diagonal()[: len(self.penalties.owners)])
            * self.source.n
            / len(self.rows.y)
        )

    def _pilot(self, sample: Objective, shrinkage: Shrinkage) -> Iterator[Vector]:
        """The maximum for a sample, unless it has none. It changes only the speed."""
        start = next(filter(None, (PenalisedFit.at(sample, shrinkage, own) for own in self._starts())), None)
        if start and (found := ascend(start, STALLED))[1] and found[0].step @ found[0].step < ROUGH**2:
            yield found[0].coefficients

    def _starts(self) -> Iterator[Vector]:
        """Least squares on the link scale, and then a constant mean. The other predictors are constant."""
        rows, family, unpenalised = (
            self.rows,
            self.family,
            np.append(self.penalties.free, [True] * len(self.places)),
        )
        y, prior = rows.y, np.ones(len(rows.y)) if rows.weights is None else rows.weights
        joint = family if isinstance(family, JointFamily) else None
        used, means = (y > 0) if joint and joint.zeros else slice(None), _starts(family, y, prior)

        def fit(own: LinearPredictor, values: Any, among: Any = slice(None)) -> None:
            x = own.take(among).x[:, free := unpenalised[own.places]]
            target = np.broadcast_to(values - (0 if own.offset is None else own.offset), len(own.x))
            target = target[among] if len(target) > 1 else target
            out[own.places[free]] = np.linalg.lstsq(x.T @ x, x.T @ target)[0]

        for mu in means, np.full(len(y), np.average(means[used], weights=prior[used])):
            out = np.zeros(rows.width)
            fit(mean := rows.linear[0], eta := family.predictor(mu), used)
            fitted = np.broadcast_to(family.mean(rows.predictors(out)[0]), len(y))
            if family.link.multiplicative:  # the mean of a logarithm is below the logarithm of the mean
                fit(mean, eta + math.log(ratio := mu[used].sum() / fitted[used].sum()), used)
                fitted = ratio * fitted
            with np.errstate(all="ignore"):
                values = joint.base.guess(y[used], fitted[used]) if joint else []
            if not all(value > 0 and math.isfinite(value) for value in values):
                continue
            for own, parameter, value in zip(rows.linear[1:], family.parameters, values, strict=False):
                fit(own, parameter.predictor(value))
            if joint and joint.zeros:
                fit(
                    rows.linear[-1],
                    logit((np.sum(y == 0) + 0.5) / (len(y) + 1) / (1 + (joint.zeros == "zero"))),
                )
            yield out

    def no_maximum(self) -> NotConverged:
        """The error for a search that fails."""
        family = self.family
        if not family.base.concave if isinstance(family, JointFamily) else not family.concave:
            remedy = (
                f'The {family.link.name} link lets a mean leave its range: try link="{family.safe_link}".'
            )
        else:
            remedy = (
                "It has none where some rows are fitted exactly, as their spread then goes to 0. Use fewer "
                "terms in the mean or in dispersion=, or merge the levels that have few distinct responses."
            )
        return NotConverged(
            f"The fit did not converge: no maximum of the {family.name} likelihood was found. {remedy}"
        )


def _sample(source: Any) -> InMemory:
    return source.collect() if source.in_memory else source.sample


def _starts(family: Family, y: Vector, prior: Vector) -> Vector:
    """The starting means. A zero that the family cannot give starts at the mean."""
    base = family.base if isinstance(family, JointFamily) else family
    return base.start(np.where(base.impossible(y), y.mean(), y), prior)


def _places(family: Family, spans: Mapping[str, slice]) -> tuple[tuple[str, slice], ...]:
    """The linear predictors in the family's order. One without a formula has a column after the basis."""
    names = [own.name for own in family.parameters] if family.is_joint else []
    names[:1] = ["dispersion"] if "dispersion" in spans else names[:1]
    starts = count(max(span.stop for span in spans.values()))
    order = ["", *names, *(["zero"] if "zero" in spans else [])]
    return tuple(
        (name, spans[name] if name in spans else slice(at := next(starts), at + 1)) for name in order
    )


def grouped(model: JointModel, start: Vector) -> tuple[MixedBasis, ResponseRows]:
    """The random terms, scaled by the information at these coefficients, and the rows with their columns."""
    rows, design_rows = model.rows, model.source.collect().frame.rows
    weights = (
        cast(JointFamily, model.family).weights(rows.predictors(start)) * model.source.collect().frame.weights
    )
    basis = MixedBasis.learn(design_rows, weights, Rotation(np.zeros(len(model.axes)), model.axes))
    return basis, replace(rows, groups=basis.groups(design_rows))
