"""A fit with absorbed factors: its smoother, its predictor and its state."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pandas as pd

from formulasmooth._base import Deferred, Mask, Matrix, Points, Positions, Vector, cached, listing, warn
from formulasmooth._base.memory import require_memory
from formulasmooth._formula import DesignRows, Grouping
from formulasmooth._models.absorbed import absorber as absorption
from formulasmooth._models.absorbed.absorber import Absorber, CodedRows, Within
from formulasmooth._models.absorbed.marginal import OnEffects
from formulasmooth._numerics import BlockColumns, GroupColumns, Solution, column_norms, is_nested, split
from formulasmooth._numerics.elimination import CrossProducts, Elimination, inverse_roots
from formulasmooth._smoothing import LeastSquares, Oblique, Smoother, Sweep, Where, linear_values
from formulasmooth._smoothing.basis import RELATION_TOLERANCE
from formulasmooth._state import BasisPredictor, Coefficients, Feature, Method, SmootherEquations, Workings
from formulasmooth._state.fit import RegressionState, predictor_fields, state_of, statistics_of
from formulasmooth._state.mixed import require_absorbed_levels, with_first_levels_zero
from formulasmooth._state.normal import NormalRows

TABLES = 5  # that ``effect_variances`` holds, each of all the levels by those after the first factor's
NO_ROWS = "the fit dropped all the rows of their level, which the absorbed factors fit perfectly."
AS_DUMMIES = "Write the factors as terms, as in 'y ~ x + factor(g)', in place of absorbing them."
ALIASED = 1e-10  # an eigenvalue of the cross-products of dummies of length 1 that is zero but for rounding
LACKS = {
    Feature.SIMULTANEOUS_INTERVAL: f"It would have to hold for the effect of every level. {AS_DUMMIES}",
    Feature.PREDICTION_COVARIANCE: (
        f"The absorbed effects have no rows in it. For intervals, use predict(robust=True). {AS_DUMMIES}"
    ),
    Feature.SPECIFICATION_TESTS: f"They need a column for each level. {AS_DUMMIES}",
    Feature.STATSMODELS_FORM: f"statsmodels needs a column for each level. {AS_DUMMIES}",
}


@dataclass(frozen=True, eq=False)
class AbsorbedSolution:
    """A least squares fit with absorbed factors, without its rows. Variances are at dispersion 1.

    A point is laid out as in ``CodedRows``. By the theorem of Frisch, Waugh and Lovell, its fit is the
    factors' own plus the ``estimates`` times what the factors leave of its columns.
    """

    used: list[Mask]  # as ``Absorber`` gives it
    centre: Vector
    x_effects: Matrix  # of the factors on each centred column
    y_effects: Vector  # and on the response
    estimates: Vector
    root: Matrix  # of the covariance of the estimates
    products: Deferred[CrossProducts | None]  # of the dummies, unless there are too many levels
    elimination: Deferred[Elimination]  # their factor

    @property
    def effects(self) -> Vector:
        """The effect of every level, given the centred columns."""
        return self.y_effects - self.x_effects @ self.estimates

    def columns(self, block: Matrix) -> BlockColumns:
        """The dummies of some points."""
        groups, start = [], len(self.centre) + len(self.used)
        for codes, (levels, k) in zip(block[:, len(self.centre) :].T, map(np.shape, self.used), strict=False):
            values = np.insert(block[:, start : start + k - 1], 0, 1.0, axis=1) if k > 1 else None
            groups.append(GroupColumns(codes.astype(np.intp), levels, values))
            start += k - 1
        return absorption.dummies(groups)

    def split(self, at: Points) -> tuple[Matrix, BlockColumns]:
        """The points' residuals on the factors, and their dummies."""
        columns = self.columns(block := at[:])
        return block[:, : len(self.centre)] - columns.times(self.x_effects), columns

    def without_effect(self, columns: BlockColumns) -> Mask:
        """Whether each point has a level all of whose rows were dropped."""
        pairs = zip(self.used, columns.groups, strict=True)
        return ~np.all([used[own.codes, 0] for used, own in pairs], axis=0)

    def variances(self, x: Matrix, columns: BlockColumns) -> Vector:
        """The variance of the fit at points with these residuals and these dummies."""
        of_slopes = linear_values(x, np.zeros(len(self.centre)), None, [self.root])[1][0]
        return self.elimination.value.unit_variances(columns) + of_slopes

    def at(self, points: Points, variance: bool) -> tuple[Vector, Vector]:
        """The fit, which is NaN for a level with no rows, and if asked its variance."""
        x, columns = self.split(points)
        values = columns.times(self.y_effects) + x @ self.estimates
        lost = self.without_effect(columns)
        values[lost] = np.nan
        if not variance:
            return values, np.empty(0)
        return values, np.where(lost, np.nan, self.variances(x, columns))


class AbsorbedSmoother(Smoother):
    """The sum of two orthogonal projections: onto the dummies, and onto what they leave of the columns.

    ``slopes`` is the second projection, and ``solved`` the fit of the model's own response. With
    instruments, ``oblique`` turns that projection into theirs.
    """

    def __init__(
        self,
        points: Points,
        weights: Vector,
        y: Vector,
        reduced: Within,
        solution: Solution,
        oblique: Callable[[LeastSquares], Oblique] | None = None,
    ) -> None:
        super().__init__(points, weights)
        self.response, self.reduced = y, reduced
        self.absorber = absorber = reduced.absorber
        plain = LeastSquares(reduced.x, weights, reduced.y[:, 0], reduced.factor, solution)
        self.slopes = slopes = oblique(plain) if oblique else plain
        of_factors = absorber.used, reduced.centre, reduced.x_effects, reduced.y_effects[:, 0]
        products = Deferred(lambda: None if absorber.iterative else absorber.products())
        elimination = Deferred(lambda: absorber.elimination)
        self.solved = AbsorbedSolution(*of_factors, slopes.estimates, slopes.root, products, elimination)

    def solve(self, y: Matrix) -> AbsorbedSolution:
        """The fit of another response, or of a column per response."""
        left = np.array(y.reshape(len(y), -1), dtype=float, order="F")
        effects = self.absorber.remove(left).reshape(-1, *y.shape[1:])
        estimates = self.slopes.coefficients(left.reshape(y.shape))
        return replace(self.solved, y_effects=effects, estimates=estimates)

    def fit(self, y: Matrix, row_variance: Vector | None = None, hat: bool = False) -> Sweep:
        values = self.response - self.slopes.response + self.reduced.x @ self.slopes.estimates
        return self.sweep(None, None, row_variance, hat)._replace(values=values)

    def matrix(self, at: Matrix) -> Matrix:
        (x, columns), absorber = self.solved.split(at), self.absorber
        indicators = columns.sparse().T.toarray()
        # Conjugate gradients would fail at a point whose effects the data do not determine.
        effects = absorber.elimination.solve(indicators)
        out = absorber.columns.times(effects).T * self.weights + self.slopes.matrix(x)
        out[self.solved.without_effect(columns)] = np.nan
        return out

    def sweep(
        self, y: Matrix | None = None, at: Where = None, row_variance: Vector | None = None, hat: bool = False
    ) -> Sweep:
        absorber = self.absorber
        if row_variance is not None and not self.has_variances(row_variance):
            if at is not None and len(at) <= sum(absorber.sizes[1:]):  # a few rows of S then cost less
                return super().sweep(y, at, row_variance, hat)
            return self.sweep(y, at, None, hat)._replace(variance=self._unequal_variance(at, row_variance))
        solved = self.solved if y is None else self.solve(y)
        needs_variance = hat or row_variance is not None
        values = variance = nothing = np.empty(0)
        if at is not None:
            values, variance = solved.at(at, needs_variance)
        elif y is not None:
            values = absorber.columns.times(solved.y_effects) + self.reduced.x @ solved.estimates
        if at is None and needs_variance:
            variance = solved.variances(self.reduced.x, absorber.columns)
        hats = variance * self.weights if hat else nothing
        if hat and isinstance(self.slopes, Oblique):  # its hat values are not its variances
            hats += self.slopes.diagonal() - self.weights * self.slopes.posterior_variance()
        return Sweep(nothing if y is None else values, nothing if row_variance is None else variance, hats)

    def _unequal_variance(self, at: Where, row_variance: Vector) -> Vector:
        """The variances of the two projections, and twice their covariance."""
        absorber, slopes, meat = self.absorber, self.slopes, self.weights**2 * row_variance
        x, columns = (self.reduced.x, absorber.columns) if at is None else self.solved.split(at)
        variance = effect_variances(absorber, self.weights, meat, columns)
        if slopes.solution.rank:
            scores = slopes.scaled_rows(slopes.root, meat).whole()
            shared = absorber.elimination.solve(np.column_stack(list(map(absorber.columns.sums, scores.T))))
            variance += 2 * np.einsum("ij,ij->i", columns.times(shared), slopes.rotated(x))
            variance += slopes.sweep(None, x, row_variance).variance
        return np.where(self.solved.without_effect(columns), np.nan, np.maximum(variance, 0))

    def null_direction(self) -> tuple[Vector, Vector] | None:
        """Random effects and coefficients that together change the fit at no row.

        There are none if the only relations are those of the constant that the factors share.
        """
        levels = sum(used[:, 0].sum() * used.shape[1] - 1 for used in self.absorber.used)
        if self.absorber.rank + self.slopes.solution.rank == 1 + levels + self.reduced.x.shape[1]:
            return None
        rng, reduced = np.random.default_rng(0), self.reduced
        effects, coefficients = rng.normal(size=sum(self.absorber.sizes)), np.zeros(reduced.x.shape[1])
        groups = self.absorber.columns.groups
        ranges = np.concatenate([np.tile(group.held().max(axis=0), group.levels) for group in groups])
        effects /= np.where(ranges > 0, ranges, 1)  # so that a slope moves the fit as much as an intercept
        x = self.points[:][:, : len(coefficients)]
        aliased = np.setdiff1d(range(len(coefficients)), self.slopes.solution.kept)
        sizes = column_norms(x[:, aliased]) / np.sqrt(len(x))
        coefficients[aliased] = rng.normal(size=len(aliased)) / np.where(sizes > 0, sizes, 1)
        found = self.solve(self.absorber.columns.times(effects) + x @ coefficients)
        return effects - found.effects, coefficients - found.estimates


class AbsorbedRows(NormalRows):
    """Rows whose residuals do not wait for the hat values, which cost far more."""

    @cached
    def smooth(self) -> Vector:
        return self.smoother.fit(self.y).values


def effect_variances(absorber: Absorber, weights: Vector, meat: Vector, at: BlockColumns) -> Vector:
    """``d' A C' diag(meat) C A d`` for the dummies d of each point, where A inverts ``C' W C``.

    By block elimination, ``A d = B e + G t``. Here e is the point's part of d for the first factor, B inverts
    that factor's block, and G holds A's columns for the other factors. The vector t is the point's dummies of
    those factors, less their fit on the first. So one pass over the rows serves all the points.
    """
    first, (size, *sizes) = absorber.columns.groups[0], absorber.sizes
    roots = inverse_roots(first.squares(weights))
    inverse, point = roots.mT @ roots, at.groups[0]
    own, variance = inverse @ first.squares(meat) @ inverse, np.zeros(len(at))
    if width := sum(sizes):
        require_memory(TABLES * (size + width) * width, "These variances", "Predict at fewer points.")
        columns, by_level = absorber.columns.sparse(), (first.levels, first.width, width)
        totals = columns.T[:size] @ (columns[:, size:] * weights[:, None])
        means = inverse @ totals.toarray().reshape(by_level)
        g = absorber.elimination.solve(np.eye(size + width, width, -size))
        met = (columns.T @ (columns * meat[:, None])) @ g
        inner, cross = g.T @ met, inverse @ met[:size].reshape(by_level)
        # The rest is 2 e' cross t + t' inner t, which is expanded in the point's dummies and that fit.
        linear = cross - (means.reshape(size, width) @ inner).reshape(by_level)
        own -= (cross + linear) @ means.mT
        forms, entries = np.vstack([2 * linear.reshape(size, width), inner]), at.grouped()
        for group, a, place in entries[first.width :]:
            total: Any = sum(other.weighted(b, forms[theirs, place - size]) for other, b, theirs in entries)
            variance += group.weighted(a, total)
    return variance + np.einsum("ia,iab,ib->i", point.held(), own[point.codes], point.held())


@dataclass(frozen=True, eq=False, kw_only=True)
class AbsorbedPredictor(BasisPredictor):
    """It predicts as the model with dummies does. The coefficients are those of its other columns."""

    groupings: tuple[Grouping, ...]  # in the formula's order
    solved: AbsorbedSolution
    dispersion: float
    null_direction: Deferred[tuple[Vector, Vector] | None]  # as ``AbsorbedSmoother`` gives it

    def points(self, rows: DesignRows) -> Points:
        require_absorbed_levels(rows)
        if (lost := self.solved.without_effect(absorption.dummies_of(rows))).any():
            warn(f"The fit is NaN in rows {listing(rows.index[lost])}: {NO_ROWS}")
        return CodedRows(rows, self.solved.centre)

    def at(self, points: Points, variance: bool | Matrix = False) -> tuple[Vector, Vector]:
        values, unit = self.solved.at(points, bool(variance))
        return values, self.dispersion * unit

    def undetermined(self, at: Points) -> Mask:
        """Whether each point joins levels that no rows link, or breaks a relation among the columns."""
        if self.null_direction.value is None:
            return np.zeros(len(at), dtype=bool)
        (effects, coefficients), block, p = self.null_direction.value, at[:], len(self.estimates)
        moved = self.solved.columns(block).times(effects)
        return np.abs(moved + block[:, :p] @ coefficients) > RELATION_TOLERANCE

    def table_rows(self) -> dict[str, str | float]:
        used = dict(zip(absorption.largest_first(self.groupings), self.solved.used, strict=True))
        names = {own: own.name + (f"[{', '.join(own.origins)}]" if own.origins else "") for own in used}
        return {f"Absorbed {names[own]}": f"{used[own][:, 0].sum():,} levels" for own in self.groupings}

    def absorbed_effects(self) -> dict[str, pd.Series]:
        solved, order, found, slopes = self.solved, absorption.largest_first(self.groupings), {}, {}
        effects = split(solved.effects, [used.shape for used in solved.used])[0]
        for grouping in self.groupings:
            own, used = effects[order.index(grouping)], solved.used[order.index(grouping)]
            levels, at_zero = pd.Index(grouping.levels, name=grouping.name), own[:, 0]
            for a, (name, origin) in enumerate(grouping.origins.items(), 1):
                at_zero = at_zero - own[:, a] * origin
                slope = pd.Series(own[:, a], levels, name="slope").where(used[:, a])
                slopes[f"{grouping.name}[[{name}]]"] = slope[used[:, 0]]
            found[grouping.name] = pd.Series(at_zero, levels, name="effect")[used[:, 0]]
        return with_first_levels_zero(found, -float(solved.centre @ self.estimates)) | slopes


class AbsorbedEquations(SmootherEquations):
    def whitened(self, clusters: Positions) -> tuple[Matrix, Vector]:
        """A factor that is nested in the clusters changes nothing, once it is taken out of the others."""
        columns, residuals = super().whitened(clusters)
        groups, weights = absorption.dummies_of(self.state.frame.rows).groups, self.basis.weights
        nested = tuple(each for each in groups if is_nested(each.codes, clusters))
        crossed = tuple(each for each in groups if not is_nested(each.codes, clusters))
        if not crossed:
            return columns, residuals
        levels = sum(each.size for each in crossed)
        require_memory(5 * len(clusters) * levels, f"CR2 with {levels:,} crossed levels", 'Use cov="HC1".')
        block = absorption.dummies(crossed).sparse().toarray(order="F")
        block /= np.sqrt(np.where(block.any(axis=0), weights @ block**2, 1))
        if nested:
            Absorber(absorption.dummies(nested), weights).remove(block)
        block *= np.sqrt(weights)[:, None]
        values, vectors = np.linalg.eigh(block.T @ block)
        kept = values > ALIASED
        return np.hstack([columns, block @ (vectors[:, kept] / np.sqrt(values[kept]))]), residuals


def absorbing(method: Method, form: type[OnEffects] = OnEffects) -> Method:
    """What the shared code must know of this model, once it has absorbed factors."""
    equations = AbsorbedEquations if form is OnEffects else method.equations
    return replace(method, no_data=NO_ROWS, form=form, equations=equations, lacks={**LACKS, **method.lacks})


def absorbed_state(workings: Workings, estimates: Vector, **given: Any) -> RegressionState:
    """The smoother is that of the model with dummies. ``given`` are the fit's statistics."""
    smoother, design = cast(AbsorbedSmoother, workings.smoother), workings.source.design
    workings = replace(workings, method=absorbing(workings.method), of_coefficients=smoother.slopes)
    statistics = statistics_of(workings, quick_hat_values=not smoother.absorber.iterative, **given)
    predictor = AbsorbedPredictor(
        **predictor_fields(statistics, Coefficients(design.column_names, estimates), relations=None),
        groupings=design.absorbed,
        solved=smoother.solved,
        dispersion=statistics.dispersion,
        null_direction=Deferred(smoother.null_direction),
    )
    return state_of(statistics, predictor)
