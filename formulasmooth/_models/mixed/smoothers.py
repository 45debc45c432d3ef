"""A mixed model at given variances: its smoothers, rows and predictions, for groups or the population."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from formulasmooth._base import Error, Mask, Matrix, Vector, cached
from formulasmooth._engine.mixed.profiled import CorrelatedFit
from formulasmooth._engine.mixed.uncertainty import Variances
from formulasmooth._families import JointFamily
from formulasmooth._formula import DesignRows, RandomTerm, Table
from formulasmooth._numerics import CrossProducts, Elimination, by_factor, products_of, triangle_of
from formulasmooth._numerics.group_columns import BlockColumns, is_nested, split
from formulasmooth._smoothing import BasisSmoother, LeastSquares, Smoother, Sweep, Where
from formulasmooth._state import FittedRows, GroupEffects, InMemory, RegressionState, in_place, new_weights
from formulasmooth._state.generalised import GlmLikelihood, GlmRows
from formulasmooth._state.mixed import predictor_of, require_seen
from formulasmooth._state.prediction import Predictions, with_limits
from formulasmooth._state.reliability import warn_if_undetermined


class GroupSmoother(Smoother):
    """Penalised least squares on the fixed and the random columns. ``estimates`` belong to ``response``."""

    points: BlockColumns

    correlated: CorrelatedFit | None = None  # if so, the weights are not all of the errors' precision

    def __init__(
        self, points: BlockColumns, weights: Vector, scales: list[Matrix], response: Vector, estimates: Vector
    ) -> None:
        super().__init__(points, weights)
        self.scales, self.response, self.estimates = scales, response, estimates

    def weighted(self, values: Matrix) -> Matrix:
        """The errors' precision matrix, times a vector or columns."""
        return self.correlated.errors.solved(values) if self.correlated else (values.T * self.weights).T

    @cached
    def products(self) -> CrossProducts:
        if self.correlated:
            return products_of(self.correlated.errors.whitened_columns(self.points), None)
        return products_of(self.points, self.weights)

    @cached
    def elimination(self) -> Elimination:
        return self.products.eliminate(1.0, self.scales)

    def solved(self, sums: Matrix) -> Matrix:
        """The coefficients, given ``C' W y``."""
        return self.elimination.coefficients(sums)

    def unit_variances(self, points: BlockColumns) -> Vector:
        """Those of the errors in the fit at these points, at dispersion 1."""
        return self.elimination.unit_variances(points)

    def fit(self, y: Matrix, row_variance: Vector | None = None, hat: bool = False) -> Sweep:
        """The variance is that of the error in predicting a row's mean: the hat value over the weight."""
        hats = self.sweep(hat=True).hat
        variance = self.correlated.sweep.variance if self.correlated else hats * self.row_variance
        return Sweep(self.points.times(self.estimates), variance, hats)

    def row_weights(self, combination: Vector) -> Vector:
        """The weight of each row's response in a linear combination of the coefficients."""
        return self.weighted(self.points.times(self.solved(combination)))

    def matrix(self, at: BlockColumns) -> Matrix:  # type: ignore[override]
        out = np.empty((len(at), len(self.weights)))
        for i in range(len(at)):
            out[i] = self.row_weights(at[i : i + 1].sums(np.ones(1)))
        return out

    def sweep(
        self, y: Matrix | None = None, at: Where = None, row_variance: Vector | None = None, hat: bool = False
    ) -> Sweep:
        if row_variance is not None or (y is not None and y.ndim > 1):
            return super().sweep(y, at, row_variance, hat)
        points, empty = at if isinstance(at, BlockColumns) else self.points, np.empty(0)
        values = empty if y is None else points.times(self.solved(self.points.sums(self.weighted(y))))
        if hat and self.correlated:
            return Sweep(values, empty, self.correlated.sweep.hat)
        return Sweep(values, empty, self.weights * self.unit_variances(points) if hat else empty)


@dataclass(frozen=True, eq=False)
class GroupedEffects(GroupEffects):
    """The ``RandomEffects`` among some columns. A factor whose scale is zero has none."""

    scales: Sequence[Matrix]
    estimates: Vector

    def predicted(self, rows: FittedRows, nested: Mask) -> Vector:
        random = [scale.any() * np.eye(len(scale)) for scale in self.scales]
        return self.columns.times(by_factor(random, self.columns.shapes, self.estimates * nested))

    def completed(self, root: Matrix, smoother: Any, sigma: float, nested: Mask | None) -> Matrix:
        """An effect b that is not nested moves the fixed effects by their rows' weights times ``Z b``."""
        sums = np.zeros((self.size, len(smoother.row_weights)))
        for j, weights in enumerate(smoother.row_weights):
            sums[:, j] = self.columns.sums(weights)
        if nested is not None:
            sums[nested] = 0
        moves = by_factor([scale.T for scale in self.scales], self.columns.shapes, sums)
        moves = moves[: self.size - self.columns.dense.shape[1]]
        return np.hstack([root, sigma * smoother.axes @ triangle_of(moves).T])

    def redrawn(self, rows: FittedRows, sigma: float, rng: np.random.Generator, count: int) -> Matrix:
        columns = self.columns
        random = np.arange(self.size) < self.size - columns.dense.shape[1]
        changes = np.tile(-self.predicted(rows, random), (count, 1))
        for own in changes:
            for group, scale in zip(columns.groups, self.scales, strict=True):
                own += group.times(sigma * rng.normal(size=(group.levels, group.width)) @ scale.T)
        return changes


class PopulationSmoother(BasisSmoother):
    """Generalised least squares on the model matrix. ``root`` is that of the fixed effects' covariance."""

    def __init__(self, fixed: LeastSquares, groups: GroupSmoother, triangle: Matrix) -> None:
        """``triangle`` is the lower Cholesky factor of the information, in the orthonormal columns."""
        root = solve_triangular(triangle, fixed.root.T, lower=True).T
        super().__init__(
            fixed.points, groups.weights, groups.response, fixed.factor, root, fixed.order, plain=fixed
        )
        self.fixed, self.groups, self.solution = fixed, groups, fixed.solution
        self.axes = fixed.root  # those of the orthonormal columns
        self.estimates = fixed.root @ split(groups.estimates, groups.points.shapes)[1]

    @cached
    def row_weights(self) -> Matrix:
        """The weight of each row in each coefficient of the orthonormal columns, of shape (rank, n)."""
        size, rank = self.groups.points.shape[1], self.fixed.root.shape[1]
        rows = [self.groups.row_weights(own) for own in np.eye(rank, size, size - rank)]
        return np.reshape(rows, (rank, len(self.weights)))


class GroupedGlmRows(GlmRows):
    @property
    def hat(self) -> Vector:
        return self.sweep.hat

    @cached
    def working_residuals(self) -> Vector:
        return self.y + self.likelihood.problem.offset - self.linear_predictor


@dataclass(frozen=True, eq=False)
class GroupedGlmLikelihood(GlmLikelihood):
    """The likelihood given the random effects. ``estimate`` is the fit without them, if there is one."""

    rows_class = GroupedGlmRows
    estimate: Any
    conditional_eta: Vector
    directions = None

    @cached
    def eta(self) -> Vector:
        return self.conditional_eta


@dataclass(frozen=True, eq=False)
class GroupPredictions(Predictions):
    """They allow for the error in the fixed and the random effects together."""

    def __post_init__(self) -> None:
        if self.interval and self.type == "terms":
            raise Error('The terms of a mixed model have no interval. Use fs.means or fit.plot("terms").')
        if self.sandwiched and self.state.design.random and (self.random or self.interval == "prediction"):
            raise Error(
                "A mixed model's sandwich covariance is that of its fixed effects, and says nothing of the "
                'error in a group\'s own effect. Use it with random=False and interval="confidence".'
            )

    @property
    def sandwiched(self) -> bool:
        return self.variance is not None and self.variance.root is not None

    def at(self, rows: DesignRows, data: Table | InMemory, weights: Any) -> dict[str, Vector]:
        if self.sandwiched:
            return super().at(rows, data, weights)
        state, predictor = self.state, predictor_of(self.state)
        if self.random:
            if not self.new_levels:
                require_seen(state, rows)
            at = predictor.basis.columns(rows)
            population = np.all([rows.codes(term) < 0 for term in predictor.basis.terms], axis=0)
        else:
            at = BlockColumns((), predictor.basis.fixed.of(rows))
            population = np.ones(len(rows), dtype=bool)
        fit = at.times(predictor.effects[len(predictor.effects) - at.shape[1] :])
        warn_if_undetermined(predictor, rows, rows, np.isfinite(fit))
        fit = fit if rows.offset is None else fit + rows.offset
        if not self.interval:
            return {"fit": fit}
        scatter = 1 / new_weights(state, rows, data, weights) if self.interval == "prediction" else None
        own, total, df = _variances(state, rows, at, population, scatter)
        return with_limits(fit, own, self.quantile(df) * np.sqrt(total))


def _variances(
    state: RegressionState, rows: DesignRows, at: BlockColumns, population: Mask, scatter: Vector | None
) -> tuple[Vector, Vector, Vector | float]:
    """The variance of the fit, that of the interval, and the df of that.

    ``population`` marks the rows that have no group's effect.
    ``scatter`` is a new observation's variance at dispersion 1. It then also varies with its unseen groups.
    """
    predictor = predictor_of(state)
    grouped = np.flatnonzero(~population)
    if not state.method.additive_errors:
        own = predictor.at(rows, True)[1]
        if len(grouped):
            own[grouped] = predictor.elimination.unit_variances(at[grouped])
        return own, own, np.inf

    def of_fit(point: Variances) -> Vector:
        out = point.of_fixed(at.dense.T)
        if len(grouped):
            factor = predictor.products.value.eliminate(1.0, predictor.basis.layout.scales(point.components))
            out[grouped] = point.dispersion * factor.unit_variances(at[grouped])
        return out

    def of_observation(point: Variances) -> Vector | float:
        if scatter is None:
            return 0.0
        groups = predictor.unseen_variances(rows, not population.all(), point.components)
        if part := rows.parts.get("dispersion"):
            return scatter * np.exp(2 * (part[:] @ np.nan_to_num(point.log_sd) + part.offset_or_zeros()))
        return point.dispersion * (scatter + groups)

    own = of_fit(predictor.variances)
    df = predictor.variance_df(lambda point: of_fit(point) + of_observation(point))
    return own, own + of_observation(predictor.variances), np.where(np.isnan(df), np.inf, df)


def group_means(state: RegressionState, new: Any, term: RandomTerm) -> Vector:
    """The means at new rows, with the effects of one grouping factor and of those it is nested in."""
    predictor, basis = predictor_of(state), predictor_of(state).basis
    estimates = predictor.effects.copy()
    rows, own_rows = state.design.evaluate(new), state.frame.rows
    codes = own_rows.codes(term)
    by_factor = split(estimates, basis.layout.shapes)[0]
    for other, place in zip(basis.terms, basis.layout.terms, strict=True):
        by_factor[place.factor][:, place.columns] *= is_nested(codes, own_rows.codes(other))
    eta = replace(predictor, effects=estimates).linear_predictors(rows, True)
    family = state.family
    means = family.overall_mean(eta) if isinstance(family, JointFamily) else family.mean(eta[0])
    return in_place(rows, means)
