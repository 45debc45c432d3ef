"""The projection onto a model matrix and the dummies of absorbed factors."""

import numpy as np

from formulasmooth._base.arrays import Mask, Matrix, Points, Positions, Vector
from formulasmooth._base.cached import cached
from formulasmooth._models.absorbed.absorber import Absorber, dummies
from formulasmooth._models.absorbed.unequal import effect_variances
from formulasmooth._models.absorbed.within import Within
from formulasmooth._numerics.rank import Solution, column_norms
from formulasmooth._smoothing.least_squares import RELATION_TOLERANCE, LeastSquares
from formulasmooth._smoothing.protocol import Smoother, Sweep


class AbsorbedSmoother(Smoother):
    """The sum of two orthogonal projections: onto the dummies, and onto what they leave of the columns.

    A point is its centred columns followed by its level of each factor. ``slopes`` is the second projection.
    """

    def __init__(
        self,
        points: Points,
        weights: Vector,
        y: Vector,
        absorber: Absorber,
        reduced: Within,
        solution: Solution,
    ) -> None:
        super().__init__(points, weights)
        self.response, self.absorber, self.reduced = y, absorber, reduced
        self.slopes = LeastSquares(reduced.x, weights, reduced.y[:, 0], reduced.factor, solution)

    def _split(self, at: Points) -> tuple[Matrix, list[Positions]]:
        """The points' residuals on the factors, and their levels. A level with no rows gives NaN."""
        block, p = at[:], self.reduced.x.shape[1]
        codes = list(block[:, p:].T.astype(np.intp))
        return block[:, :p] - self.absorber.spread(self.reduced.x_effects, codes), codes

    def without_effect(self, codes: list[Positions]) -> Mask:
        """Whether each point has a level all of whose rows were dropped."""
        return ~np.all([used[at] for used, at in zip(self.absorber.used, codes, strict=True)], axis=0)

    def _parts(self, y: Matrix) -> tuple[Matrix, Matrix]:
        """The effects of the factors alone on these responses, and what they leave."""
        if y is self.response:
            return self.reduced.y_effects[:, 0], self.slopes.response
        left = np.array(y.reshape(len(y), -1), dtype=float, order="F")
        return self.absorber.remove(left).reshape(-1, *y.shape[1:]), left.reshape(y.shape)

    def estimates(self, y: Vector) -> tuple[Vector, Vector]:
        """The effects, and the coefficients of the centred columns."""
        effects, left = self._parts(y)
        coefficients = self.slopes.coefficients(left)
        return effects - self.reduced.x_effects @ coefficients, coefficients

    def matrix(self, at: Matrix) -> Matrix:
        (x, codes), absorber = self._split(at), self.absorber
        indicators = np.zeros((sum(absorber.sizes), len(x)))
        for own, levels in zip(absorber.by_factor(indicators), codes, strict=True):
            own[levels, np.arange(len(x))] = 1
        # Conjugate gradients would fail at a point whose effects the data do not determine.
        out = absorber.spread(absorber.elimination.solve(indicators)).T * self.weights + self.slopes.matrix(x)
        out[self.without_effect(codes)] = np.nan
        return out

    def sweep(
        self,
        y: Matrix | None = None,
        at: Points | None = None,
        row_variance: Vector | None = None,
        hat: bool = False,
    ) -> Sweep:
        absorber, slopes = self.absorber, self.slopes
        if row_variance is not None and row_variance is not self.row_variance:
            if at is not None and len(at) <= sum(absorber.sizes[1:]):  # a few rows of S then cost less
                return super().sweep(y, at, row_variance, hat)
            return self.sweep(y, at, None, hat)._replace(variance=self._unequal_variance(at, row_variance))
        x, codes = (self.reduced.x, None) if at is None else self._split(at)
        values = variance = np.empty(0)
        if y is not None:
            effects, left = self._parts(y)
            values = y - left if codes is None else absorber.spread(effects, codes)
            values += x @ slopes.coefficients(left)
        if hat or row_variance is not None:
            columns = absorber.columns if codes is None else dummies(codes, absorber.sizes)
            variance = absorber.elimination.unit_variances(columns) + slopes.posterior_variance(x)
        if codes is not None:
            for part in filter(len, (values, variance)):
                part[self.without_effect(codes)] = np.nan
        hats = variance * self.weights if hat else np.empty(0)
        return Sweep(values, np.empty(0) if row_variance is None else variance, hats)

    def _unequal_variance(self, at: Points | None, row_variance: Vector) -> Vector:
        """The variances of the two projections, and twice their covariance."""
        absorber, slopes, meat = self.absorber, self.slopes, self.weights**2 * row_variance
        own = [group.codes for group in absorber.columns.groups]
        x, codes = (self.reduced.x, own) if at is None else self._split(at)
        variance = effect_variances(absorber, self.weights, meat, codes)
        if slopes.solution.rank:
            sums = np.column_stack([absorber.columns.sums(meat * column) for column in self.reduced.x.T])
            shared = absorber.elimination.solve(sums @ slopes.root)
            variance += 2 * np.einsum("ij,ij->i", absorber.spread(shared, codes), slopes.rotated(x))
            variance += slopes.sweep(None, x, row_variance).variance
        return np.where(self.without_effect(codes), np.nan, np.maximum(variance, 0))

    @cached
    def null_direction(self) -> tuple[Vector, Vector]:
        """Random effects and coefficients that together change the fit at no row."""
        rng, reduced = np.random.default_rng(0), self.reduced
        effects, coefficients = rng.normal(size=sum(self.absorber.sizes)), np.zeros(reduced.x.shape[1])
        x = self.points[:][:, : len(coefficients)]
        aliased = np.setdiff1d(range(len(coefficients)), self.slopes.solution.kept)
        sizes = column_norms(x[:, aliased]) / np.sqrt(len(x))
        coefficients[aliased] = rng.normal(size=len(aliased)) / np.where(sizes > 0, sizes, 1)
        found = self.estimates(self.absorber.spread(effects) + x @ coefficients)
        return effects - found[0], coefficients - found[1]

    @property
    def has_full_rank(self) -> bool:
        """Whether the only relations are those of the constant that the factors share."""
        most = sum(int(used.sum()) - 1 for used in self.absorber.used) + 1 + self.reduced.x.shape[1]
        return self.absorber.rank + self.slopes.solution.rank == most

    def undetermined(self, at: Points) -> Mask:
        """Whether each point joins levels that no rows link, or breaks a relation among the columns."""
        absorber, p = self.absorber, self.reduced.x.shape[1]
        if self.has_full_rank:
            return super().undetermined(at)
        (effects, coefficients), block = self.null_direction, at[:]
        moved = absorber.spread(effects, list(block[:, p:].T.astype(np.intp))) + block[:, :p] @ coefficients
        return np.abs(moved) > RELATION_TOLERANCE
