"""A survival model on the shared engine: its axes, its maximum, and its submodels."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from formulasmooth._base import Matrix, Points, Positions, Vector, cached, require_memory
from formulasmooth._engine import NotConverged, PenalisedFit, ResponseRows, RowObjective, Shrinkage, ascend
from formulasmooth._families import Poisson
from formulasmooth._families.joint import joint
from formulasmooth._models.joint.axes import joined, part_axes
from formulasmooth._models.joint.model import JointModel, pilot
from formulasmooth._models.survival.objective import EventRows
from formulasmooth._numerics import solve
from formulasmooth._smoothing import Submodel, Submodels
from formulasmooth._state import InMemory
from formulasmooth._terms.additive import build_basis
from formulasmooth._terms.grouped import Rotation
from formulasmooth._terms.penalties import Penalties

DEVIANCE_TOLERANCE = 1e-9  # the most that a submodel may leave to gain
NO_MAXIMUM = (
    "The fit did not converge. The usual causes are too few events for the terms, and a predictor that is "
    "computed from the times or fits them exactly. Use fewer terms, or a smaller k."
)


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
    x: Points
    has_intercept: bool
    constant: float

    def score(self, columns: Positions) -> Submodel:
        x, weights = self.x[:][:, columns], self.rows.weights
        solution = solve(self.rows.factor(x, self.has_intercept and 0 in columns[:1]))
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
