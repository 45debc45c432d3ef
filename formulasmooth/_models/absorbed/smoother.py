"""The projection onto a model matrix and the dummies of absorbed factors."""

from dataclasses import dataclass, replace

import numpy as np

from formulasmooth._base import Deferred, Mask, Matrix, Points, Positions, Vector, require_memory
from formulasmooth._models.absorbed.absorber import Absorber, dummies, spread
from formulasmooth._models.absorbed.within import Within
from formulasmooth._numerics import BlockColumns, CrossProducts, Elimination, Solution, column_norms
from formulasmooth._smoothing import LeastSquares, Smoother, Sweep, Where, linear_values

TABLES = 5  # that ``effect_variances`` holds, each of all the levels by those after the first factor's


@dataclass(frozen=True, eq=False)
class AbsorbedSolution:
    """A least squares fit with absorbed factors, without its rows. Variances are at dispersion 1.

    A point is its centred columns followed by its level of each factor. By the theorem of Frisch, Waugh and
    Lovell, its fit is the factors' own plus the ``estimates`` times what the factors leave of its columns.
    """

    used: list[Mask]  # for each factor, whether each level has a row
    centre: Vector
    x_effects: Matrix  # of the factors on each centred column
    y_effects: Vector  # and on the response
    estimates: Vector
    root: Matrix  # of the covariance of the estimates
    products: Deferred[CrossProducts | None]  # of the dummies, unless there are too many levels
    elimination: Deferred[Elimination]  # their factor

    @property
    def sizes(self) -> list[int]:
        return list(map(len, self.used))

    @property
    def effects(self) -> Vector:
        """The effect of every level, given the centred columns."""
        return self.y_effects - self.x_effects @ self.estimates

    def split(self, at: Points) -> tuple[Matrix, list[Positions]]:
        """The points' residuals on the factors, and their levels."""
        block, p = at[:], len(self.centre)
        codes = list(block[:, p:].T.astype(np.intp))
        return block[:, :p] - spread(self.x_effects, self.sizes, codes), codes

    def without_effect(self, codes: list[Positions]) -> Mask:
        """Whether each point has a level all of whose rows were dropped."""
        return ~np.all([used[at] for used, at in zip(self.used, codes, strict=True)], axis=0)

    def variances(self, x: Matrix, columns: BlockColumns) -> Vector:
        """The variance of the fit at points with these residuals and these dummies."""
        of_slopes = linear_values(x, np.zeros(len(self.centre)), None, [self.root])[1][0]
        return self.elimination.value.unit_variances(columns) + of_slopes

    def at(self, points: Points, variance: bool) -> tuple[Vector, Vector]:
        """The fit, which is NaN for a level with no rows, and if asked its variance."""
        x, codes = self.split(points)
        values = spread(self.y_effects, self.sizes, codes) + x @ self.estimates
        lost = self.without_effect(codes)
        values[lost] = np.nan
        if not variance:
            return values, np.empty(0)
        return values, np.where(lost, np.nan, self.variances(x, dummies(codes, self.sizes)))


class AbsorbedSmoother(Smoother):
    """The sum of two orthogonal projections: onto the dummies, and onto what they leave of the columns.

    ``slopes`` is the second projection, and ``solved`` the fit of the model's own response.
    """

    def __init__(
        self, points: Points, weights: Vector, y: Vector, reduced: Within, solution: Solution
    ) -> None:
        super().__init__(points, weights)
        self.response, self.reduced = y, reduced
        self.absorber = absorber = reduced.absorber
        self.slopes = slopes = LeastSquares(reduced.x, weights, reduced.y[:, 0], reduced.factor, solution)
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
        (x, codes), absorber = self.solved.split(at), self.absorber
        indicators = dummies(codes, absorber.sizes).sparse().T.toarray()
        # Conjugate gradients would fail at a point whose effects the data do not determine.
        out = absorber.spread(absorber.elimination.solve(indicators)).T * self.weights + self.slopes.matrix(x)
        out[self.solved.without_effect(codes)] = np.nan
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
            values = absorber.spread(solved.y_effects) + self.reduced.x @ solved.estimates
        if at is None and needs_variance:
            variance = solved.variances(self.reduced.x, absorber.columns)
        hats = variance * self.weights if hat else nothing
        return Sweep(nothing if y is None else values, nothing if row_variance is None else variance, hats)

    def _unequal_variance(self, at: Where, row_variance: Vector) -> Vector:
        """The variances of the two projections, and twice their covariance."""
        absorber, slopes, meat = self.absorber, self.slopes, self.weights**2 * row_variance
        x, codes = (self.reduced.x, absorber.codes) if at is None else self.solved.split(at)
        variance = effect_variances(absorber, self.weights, meat, codes)
        if slopes.solution.rank:
            sums = np.column_stack([absorber.columns.sums(meat * column) for column in self.reduced.x.T])
            shared = absorber.elimination.solve(sums @ slopes.root)
            variance += 2 * np.einsum("ij,ij->i", absorber.spread(shared, codes), slopes.rotated(x))
            variance += slopes.sweep(None, x, row_variance).variance
        return np.where(self.solved.without_effect(codes), np.nan, np.maximum(variance, 0))

    def null_direction(self) -> tuple[Vector, Vector] | None:
        """Random effects and coefficients that together change the fit at no row.

        There are none if the only relations are those of the constant that the factors share.
        """
        most = sum(int(used.sum()) - 1 for used in self.absorber.used) + 1 + self.reduced.x.shape[1]
        if self.absorber.rank + self.slopes.solution.rank == most:
            return None
        rng, reduced = np.random.default_rng(0), self.reduced
        effects, coefficients = rng.normal(size=sum(self.absorber.sizes)), np.zeros(reduced.x.shape[1])
        x = self.points[:][:, : len(coefficients)]
        aliased = np.setdiff1d(range(len(coefficients)), self.slopes.solution.kept)
        sizes = column_norms(x[:, aliased]) / np.sqrt(len(x))
        coefficients[aliased] = rng.normal(size=len(aliased)) / np.where(sizes > 0, sizes, 1)
        found = self.solve(self.absorber.spread(effects) + x @ coefficients)
        return effects - found.effects, coefficients - found.estimates


def effect_variances(absorber: Absorber, weights: Vector, meat: Vector, codes: list[Positions]) -> Vector:
    """``d' A C' diag(meat) C A d`` for the dummies d of each point, where A inverts ``C' W C``.

    By block elimination, ``A d = e / total + G t``. Here e marks the point's level of the first factor, of
    that total weight, and G holds A's columns for the other factors. The vector t is the point's dummies of
    those factors, less their mean in its level. So one pass over the rows serves all the points.
    """
    first, (levels, *sizes) = absorber.codes[0], absorber.sizes
    totals = np.bincount(first, weights, levels)
    totals[totals == 0] = 1  # a level with no rows has no effect, which the caller marks
    own = codes[0]
    variance = (np.bincount(first, meat, levels) / totals / totals)[own]
    if not sizes:
        return variance
    width, starts = sum(sizes), np.cumsum([0, *sizes[:-1]])
    require_memory(TABLES * (levels + width) * width, "These variances", "Predict at fewer points.")
    dummies = absorber.columns.sparse()
    means = (dummies.T[:levels] @ (dummies[:, levels:] * weights[:, None])).toarray() / totals[:, None]
    g = absorber.elimination.solve(np.eye(levels + width, width, -levels))
    met = (dummies.T @ (dummies * meat[:, None])) @ g
    inner, cross = g.T @ met, met[:levels] / totals[:, None]
    # The rest is 2 cross t + t' inner t, which is expanded in the point's dummies and its level's means.
    linear = cross - means @ inner
    variance -= np.einsum("ij,ij->i", cross + linear, means)[own]
    places = [at + start for at, start in zip(codes[1:], starts, strict=True)]
    for place in places:
        variance += 2 * linear[own, place] + sum(inner[place, other] for other in places)
    return variance
