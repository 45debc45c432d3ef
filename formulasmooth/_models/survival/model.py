"""A survival model on the shared engine: its rows as the objective, its axes, and its submodels."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from formulasmooth._base import Matrix, Positions, R, Vector, cached, require_memory
from formulasmooth._engine import NotConverged, PenalisedFit, Shrinkage, ascend
from formulasmooth._engine.objective import LinearPredictor, ResponseRows, RowObjective, Summed
from formulasmooth._families import Poisson
from formulasmooth._families.joint import joint
from formulasmooth._formula import DesignRows
from formulasmooth._models.joint import JointModel, joined, part_axes, pilot
from formulasmooth._numerics import CoupledProducts, Elimination, QRFactor, reduce, solve
from formulasmooth._smoothing import Submodel, Submodels
from formulasmooth._state import InMemory
from formulasmooth._terms import Rotation, build_basis
from formulasmooth._terms.penalties import Penalties

NO_INFORMATION = 1e-11  # the share of a column's sum of squares that rounding can leave as its information
DEVIANCE_TOLERANCE = 1e-9  # the most that a submodel may leave to gain
NO_MAXIMUM = (
    "The fit did not converge. The usual causes are too few events for the terms, and a predictor that is "
    "computed from the times or fits them exactly. Use fewer terms, or a smaller k."
)


@dataclass(frozen=True, eq=False)
class TimeRows(ResponseRows):
    """Those of a parametric model. Any coefficient after the columns' is the logarithm of the scale."""

    def with_columns(self, x: Matrix) -> "TimeRows":
        (mean, scale), count = self.linear, x.shape[1]
        places = count + np.arange(len(scale.places))
        linear = mean._replace(x=x, places=np.arange(count)), scale._replace(places=places)
        return replace(self, linear=linear, width=count + len(places))

    def factor(self, x: Matrix, intercept: bool) -> QRFactor:
        """A triangular factor of some columns, in which those that have no estimate are aliased."""
        return reduce(x, None, self.weights, intercept=intercept)

    def starts(self, free: Any) -> Iterator[Vector]:
        """Least squares, as if no time were censored."""
        (mean, scale), out = self.linear, np.zeros(self.width)
        x, y = mean.x[:, free], self.y[:, 1] - (0 if mean.offset is None else mean.offset)
        out[mean.places[free]] = own = np.linalg.lstsq(x.T @ x, x.T @ y)[0]
        out[scale.places] = math.log(max(np.std(y - x @ own) / mean.unit, 0.1))
        yield out


@dataclass(frozen=True, eq=False)
class ConditionalRows(ResponseRows):
    """Those whose likelihood is no sum over rows. The family is Cox's, or that of matched sets."""

    family: Any

    def with_columns(self, x: Matrix) -> "ConditionalRows":
        own = LinearPredictor(np.ascontiguousarray(x), np.arange(x.shape[1]), self.linear[0].offset)
        return replace(self, linear=[own], width=x.shape[1])

    def take(self, rows: Any) -> "ResponseRows":
        return replace(super().take(rows), family=self.family.take(rows))

    def reduce(self, work: Callable[[ResponseRows], R], merge: Callable[[Any], Any]) -> R:
        return work(self)

    def at(self, coefficients: Vector) -> Any:
        """The likelihood at these coefficients."""
        return self.family.at(self.predictors(coefficients)[0])

    def factor(self, x: Matrix, intercept: bool) -> QRFactor:
        """Cholesky's, of the information at zero. A column that is constant in every risk set has none."""
        null = self.family.at(np.zeros(len(x)))
        information = null.information(np.ascontiguousarray(x))
        sizes = np.einsum("i,ij,ij->j", null.expected, x, x)
        triangle = np.zeros(information.shape)
        for j, size in enumerate(sizes):
            left = information[j, j:] - triangle[:j, j] @ triangle[:j, j:]
            if left[0] > NO_INFORMATION * size:
                triangle[j, j:] = left / math.sqrt(left[0])
        return QRFactor(triangle, np.zeros(len(sizes)), len(x))

    def starts(self, free: Any) -> Iterator[Vector]:
        yield np.zeros(self.width)

    def first_information(self, coefficients: Vector) -> Vector:
        return self.at(coefficients).expected

    def sums(self, coefficients: Vector) -> Summed | None:
        x, q = self.linear[0].x, len(coefficients) - self.width
        with np.errstate(all="ignore"):  # a step that is too long leaves a risk set no weight
            own = self.at(coefficients)
            deviance = -2 * own.log_likelihood
            whole = own.information(replace(self.groups, dense=x).sparse() if self.groups else x)
        if not (math.isfinite(deviance) and np.isfinite(whole).all()):
            return None
        products = CoupledProducts.of(self.groups.shapes, whole[:q, :q]) if self.groups else None
        return Summed(deviance, self.gradient(own.score[None]), whole[q:, q:], whole[:q, q:], products)

    def spreads(self, root: Matrix) -> list[Matrix]:
        """Each row is contiguous, as the sums over the risk sets read whole rows."""
        dense = self.linear[0].x @ root[len(root) - self.width :]
        return [dense + self.sparse @ root[: -self.width or None] if len(root) > self.width else dense]

    def traced(self, method: Callable[[Matrix], Vector], root: Matrix, groups: Elimination | None) -> Vector:
        """A ``method`` that is a sum over the columns of the whole covariance's root, a few at a time."""
        if groups:
            own = groups.root_times(np.eye(groups.rest.size))
            root = np.hstack([root, np.pad(own, ((0, self.width), (0, 0)))])
        parts = np.array_split(root, 1 + root.shape[1] // 32, axis=1)
        return np.add.reduce([method(*self.spreads(own)) for own in parts])

    def determinant_gradient(self, coefficients: Vector, root: Matrix, groups: Elimination | None) -> Vector:
        return self.gradient(self.traced(self.at(coefficients).trace_gradient, root, groups)[None])


EventRows = TimeRows | ConditionalRows


@dataclass(frozen=True, eq=False)
class SurvivalModel(JointModel):
    """Any scale is one more axis, along which no estimate of the basis moves."""

    rotated: EventRows
    has_expectation = False

    @classmethod
    def on_rows(cls, source: InMemory, bare: EventRows, events: float) -> "SurvivalModel":
        """``bare`` has no columns yet. ``events`` is about the information of a column of variance 1."""
        design, points = source.design, build_basis(source.frame, None)
        require_memory(3 * math.prod(points.shape), f"A model of {source.n:,} rows", "Use fewer terms.")
        x, span, unit = points[:], slice(0, points.shape[1]), bare.linear[0].unit
        penalties = Penalties.of(points.terms, span.stop, False)

        def of_free(axes: Matrix, limits: Vector) -> tuple[Any, Vector]:
            return bare.factor(x @ axes, design.intercept), limits

        factor, within = bare.factor(x, design.intercept), of_free if design.smooths else None
        own = part_axes(factor, events, design, penalties, span, unit, within)
        penalties, integrated = joined([own.penalties], [True])
        rows = bare.with_columns(x @ penalties.axes)
        family = joint(Poisson(Poisson.links[0]()))  # the searches ask only that it has no dispersion
        return cls(source, family, points.terms, (("", span),), {"": own}, penalties, integrated, unit, rows)

    @cached
    def axes(self) -> Matrix:
        axes = self.penalties.axes
        return np.pad(axes, ((0, 0), (0, self.rotated.width - axes.shape[1])))

    def on(self, part: InMemory) -> ResponseRows:
        return self.rotated

    def group_weights(self, start: Vector) -> Vector:
        return np.maximum(self.rows.first_information(start), 0)

    def _starts(self, rows: Any = None) -> Iterator[Vector]:
        return (rows or self.rotated).starts(self.penalties.free)

    def no_maximum(self) -> NotConverged:
        return NotConverged(NO_MAXIMUM)


@dataclass(frozen=True, eq=False)
class SurvivalSubmodels(Submodels):
    """The rank counts any scale. The deviance is that of the rows, plus a constant."""

    rows: EventRows
    x: DesignRows
    constant: float

    def score(self, columns: Positions) -> Submodel:
        x, weights = self.x[:][:, columns], self.rows.weights
        solution = solve(self.rows.factor(x, self.x.design.intercept and 0 in columns[:1]))
        total = len(x) if weights is None else float(weights.sum())
        size = self.rows.linear[0].unit * math.sqrt(total)
        rotation = Rotation(solution.factor.shift, size * solution.inverse)
        rows = self.rows.with_columns(rotation.of(x[:, solution.kept]))
        objective, free = RowObjective(rows.reduce, total / len(x)), Shrinkage(np.zeros(rows.width))
        origins = partial(type(rows).starts, free=slice(None))
        first = next(chain(pilot(rows, len(x), free, origins), origins(rows)))
        start = PenalisedFit.at(objective, free, first)
        if not (start and (found := ascend(start, DEVIANCE_TOLERANCE))[1]):
            raise NotConverged(NO_MAXIMUM)
        return Submodel(rows.width, found[0].deviance + self.constant)
