"""Random effects that are columns of a basis, as those of ``s(g, bs="re")`` are.

A coefficient b with penalty ``lambda b**2`` is a random effect of variance ``dispersion / lambda``
(Wood 2017, section 5.8). Its variation from one sample to the next is part of every estimate's error.
"""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from scipy.linalg import solve_triangular

from formulasmooth._base import Mask, Matrix, Points, Positions, Vector
from formulasmooth._formula import Design, DesignRows, Node, Table, as_factor, observe
from formulasmooth._numerics import each_block, triangle_of
from formulasmooth._smoothing import BasisSmoother
from formulasmooth._state.likelihood import FittedRows


@dataclass(frozen=True, eq=False)
class RandomColumns:
    """The variance of each coefficient of the basis at dispersion 1. It is zero unless that is random."""

    variances: Vector

    @property
    def size(self) -> int:
        return len(self.variances)

    def entries(self, rows: FittedRows) -> tuple[Positions, Positions]:
        points, random = rows.smoother.points, self.variances > 0
        found = each_block(lambda block: np.argwhere(points[block] * random) + [block.start, 0], points.shape)
        row, effect = np.vstack(list(found)).T
        return row, effect

    def predicted(self, rows: FittedRows, nested: Mask) -> Vector:
        smoother = cast(BasisSmoother, rows.smoother)
        return self.effects(smoother.points, smoother.estimates, nested)

    def effects(self, points: Points, coefficients: Matrix, among: Mask | None = None) -> Matrix:
        """The random part of the linear predictor, or of one for each column of ``coefficients``."""
        used = np.flatnonzero(self.variances if among is None else among)
        parts = each_block(lambda rows: points[rows][:, used] @ coefficients[used], points.shape)
        return np.concatenate(list(parts))

    def redrawn(self, rows: FittedRows, sigma: float, rng: np.random.Generator, count: int) -> Matrix:
        smoother = cast(BasisSmoother, rows.smoother)
        effects = sigma * np.sqrt(self.variances) * rng.standard_normal((count, len(self.variances)))
        return self.effects(smoother.points, (effects - smoother.estimates).T).T

    def row_variances(self, points: Points) -> Vector:
        """The variance of that part at each row, over new draws of the effects and at dispersion 1."""
        parts = each_block(lambda rows: np.square(points[rows]) @ self.variances, points.shape)
        return np.concatenate([np.empty(0), *parts])

    def completed(self, root: Matrix, smoother: BasisSmoother, sigma: float, nested: Mask | None) -> Matrix:
        """A nested effect was added to the residuals, so the sandwich has its variation already.

        Its own error then follows from the other coefficients' and from its conditional variance.
        Any other effect b moves the estimates by ``inv(X'WX + penalty) lambda b``.
        """
        nested = np.zeros(len(root), dtype=bool) if nested is None else nested
        rest = (self.variances > 0) & ~nested
        moves = smoother.root @ (smoother.root[rest].T / np.sqrt(self.variances[rest]))
        root = np.hstack([root, sigma * moves])
        if nested.any():
            own, others = smoother.factor.x[:, nested], smoother.factor.x[:, ~nested]
            triangle = triangle_of(np.vstack([own, np.diag(self.variances[nested] ** -0.5)]))
            inverse = solve_triangular(triangle, np.eye(len(triangle)))
            root[nested] = -inverse @ (inverse.T @ (own.T @ (others @ root[~nested])))
            conditional = np.zeros((len(root), len(inverse)))
            conditional[nested] = sigma * inverse
            root = np.hstack([root, conditional])
        return triangle_of(np.array(root.T)).T


def with_new_levels(design: Design, new: Table, groups: bool = True, response: bool = False) -> DesignRows:
    """The rows that are complete but for their groups. A new or missing level has the code -1.

    Without ``groups``, so has every level of a random term, whose columns are then not needed.
    """
    parsed, evaluator = design.parsed, design.evaluator(table := design.with_env_columns(new))
    left = [parsed.response] if response and parsed.response else []
    groupings = filter(None, (*design.absorbed, design.strata))
    names = {name for grouping in groupings for name in grouping.variables}
    absorbed = [part for part in parsed.grouping_variables if part.name in names]
    observed = observe(evaluator, (*left, *design.population_predictors, *parsed.slopes, *absorbed))
    complete = slice(None) if observed.kept is None else observed.kept
    for grouping in {term.grouping for term in design.random} - set(design.absorbed):
        codes = np.full(len(table), -1)
        if groups:
            given = observe(evaluator, [p for p in parsed.grouping_variables if p.name in grouping.variables])
            codes[slice(None) if given.kept is None else given.kept] = grouping.encode(given.values)
        observed.values[grouping.key] = codes[complete]
    rows = design.rows(evaluator, observed, response, groups=True)
    nodes = {part.name: _bare(part.node) for part in parsed.variables}
    of_smooths = {
        factor.name: as_factor(evaluator(nodes[factor.name])).codes_in(factor.labels)[complete]
        for factor in design.factors
        if groups and factor.name in design.random_factors
    }
    return replace(rows, values=rows.values | of_smooths, population=not groups)


def _bare(node: Node) -> Node:
    """The argument of a plain ``factor(g)``, which itself would refuse a new level."""
    is_plain = any(map(node.calls, ("factor", "as.factor", "C"))) and node.keywords == (None,)
    return node.args[0] if is_plain else node
