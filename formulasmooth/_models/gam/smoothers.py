"""An additive model at given penalties: its linear smoother, its predictions and its own statistics."""

import math
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from formulasmooth._base import Error, Matrix, Points, Positions, Vector, cached, require_memory
from formulasmooth._engine import PenalisedFit, ResponseRows, SmootherRows
from formulasmooth._engine.mixed.marginal import total_edf
from formulasmooth._families import Family, Tweedie
from formulasmooth._families.saturated import saturated
from formulasmooth._formula import Design, DesignRows, Table
from formulasmooth._models.absorbed import OnGroupedParts, OnGroups, absorbing
from formulasmooth._models.gam.fitting import Chosen
from formulasmooth._models.mixed.errors import NOT_INDEPENDENT
from formulasmooth._models.mixed.model import LACKS, LINEAR
from formulasmooth._models.mixed.smoothers import GroupedEffects, GroupSmoother
from formulasmooth._numerics import BlockColumns, Elimination, QRFactor, reduce, solve
from formulasmooth._smoothing import BasisSmoother, LeastSquares, Oblique, Sweep
from formulasmooth._state import Feature, InMemory, Method, Predictions, Statistics, TermTest, Variance
from formulasmooth._state.additive import SlopePoints, basis_rates
from formulasmooth._state.intervals import band_rows, canonical_order, posterior_multiple
from formulasmooth._state.mixed import CombinedPredictor, require_seen
from formulasmooth._terms import BasisPoints

LEAST_DF = 0.1  # a fit that leaves fewer interpolates: its 95% limits would span 1e12 standard errors
LEAST_SKEWNESS = -0.9  # as in mgcv, Fletcher's correction raises the dispersion tenfold at most


@dataclass(frozen=True, eq=False)
class CombinedPredictions(Predictions):
    """They allow for the error in the curves and in the groups' effects together."""

    def __post_init__(self) -> None:
        design, variance = self.state.design, self.variance
        if variance is None or variance.is_own or self.type == "terms":
            return
        if design.random and (self.random or self.interval != "confidence" or design.absorbed):
            raise Error(
                "With random terms, a sandwich covariance is that of the coefficients, and says nothing of "
                'the error in a group\'s own effect. Use it with random=False and interval="confidence", in '
                "a fit that absorbs no factor."
            )
        if design.absorbed and self.slope:
            raise Error("With absorbed factors, a slope has no robust interval. Use fs.slopes with cov=.")

    @property
    def _predictor(self) -> CombinedPredictor:
        return cast(CombinedPredictor, self.state.predictor)

    def estimate(self, rows: DesignRows, data: Table | InMemory) -> tuple[Vector, Vector]:
        if self.random and not self.new_levels:
            require_seen(self.state, rows)
        if not self.slope or not (self.variance or Variance()).is_own:
            return super().estimate(rows, data)
        slope, dense, groups = self._gradient(rows)
        return slope, self._predictor.error_variances(dense, groups) if self.variance else np.empty(0)

    def unseen_variances(self, rows: DesignRows) -> Vector:
        of_terms = self._predictor.unseen_variances(rows, self.random)
        return of_terms + super().unseen_variances(rows) if self._predictor.random else of_terms

    def band(self, new: DesignRows | None, robust: bool) -> float:
        """It holds over the data's range and the new rows, under the posterior distribution."""
        from scipy.sparse import block_array, csr_array

        parts = band_rows(self.state, canonical_order(self.state.frame.rows), self.state.rows.hat, new)
        found = [self._gradient(replace(own, population=not self.random))[1:] for own in parts if len(own)]
        predictor, groups = self._predictor, [own for _, own in found]
        sigma = math.sqrt(predictor.variances.dispersion)
        gradients = block_array([[csr_array(dense), own.sparse()] for dense, own in found], format="csr")
        root = np.vstack([predictor.dense.root, predictor.dense_effect_root]) / sigma
        return posterior_multiple(gradients, root, self.level, self.df, groups, predictor.elimination)

    def _gradient(self, rows: DesignRows) -> tuple[Vector, Matrix, BlockColumns]:
        """The linear predictor or the slope, and its gradients in the dense coefficients and the effects."""
        predictor = self._predictor
        points, groups = predictor.dense.points(rows), predictor.basis.groups(rows)
        [eta] = predictor.linear_predictors(rows, True)
        if not self.slope:
            return eta, points[:], groups
        own = cast(SlopePoints, self.slope.points(rows))
        rates = basis_rates(points, {own.name: np.ones(len(rows))})(slice(None))
        further = predictor.basis.groups(_increased(rows, own.name))  # they are linear in it
        slope = rates @ predictor.dense.estimates
        slope += predictor.grouped_part(further) - predictor.grouped_part(groups)
        first, second = own.link.slopes(eta)[:2] if own.link else (np.ones(len(rows)), 0 * eta)
        changed, here = [], second * slope - first
        for at, there in zip(groups.groups, further.groups, strict=True):
            values = [there.weighted(a, first) + at.weighted(a, here) for a in range(at.width)]
            changed.append(at._replace(values=np.column_stack(values)))
        dense = first[:, None] * rates + (second * slope)[:, None] * points[:]
        return first * slope, dense, replace(groups, groups=tuple(changed))


def _increased(rows: DesignRows, name: str) -> DesignRows:
    """The rows with one variable larger by 1."""
    sources = {source for own in rows.design.variables if own.name == name for source in own.sources}
    for other in (own for term in rows.design.random for own in term.variables):
        if other.name != name and sources & set(other.sources) and not rows.population:
            raise Error(f"{name} cannot vary while the random slope {other.name} is fixed. Use random=False.")
    values, grouped = (
        {key: at + 1 if key == name else at for key, at in own.items()} for own in (rows.values, rows.grouped)
    )
    return replace(rows, values=values, grouped=grouped)


class Additive(BasisSmoother):
    """An additive model with its penalties and working weights fixed. Aliased axes get coefficients of 0."""

    variance_waits = True  # the standard errors are Bayesian, and come from the hat values

    def __init__(
        self, rows: SmootherRows, chosen: Chosen, order: Positions | None, limits: Vector, total_weight: float
    ) -> None:
        points, weights, response = rows
        ordinary = cast(BasisPoints, points).parametric
        first = slice(ordinary.shape[1])
        own = chosen.factor.of_columns(first)
        # The ordinary terms alone, for the relations among them.
        plain = LeastSquares(ordinary, weights, response, own, solve(own, limits[first]), None, total_weight)
        root = chosen.penalties.axes @ chosen.point.fitted.root
        super().__init__(points, weights, response, chosen.factor, root, order, chosen.coefficients, plain)


class PenalisedGroups(GroupSmoother):
    """Its dense columns have penalties too. ``smooth`` is the linear predictor less the offset."""

    def __init__(
        self, fit: PenalisedFit, rows: ResponseRows, weights: Vector, response: Vector, smooth: Vector
    ) -> None:
        dense, groups = rows.linear[0].x, cast(BlockColumns, rows.groups)
        scales, estimates = list(fit.shrinkage.scales), fit.estimates
        super().__init__(replace(groups, dense=dense), weights, scales, response, estimates)
        self.solution, self.smooth, layout = fit, smooth, fit.shrinkage.layout
        self.effects = GroupedEffects(groups, layout.random(scales), estimates[: groups.shape[1]])

    def solved(self, sums: Matrix) -> Matrix:
        fit, root = self.solution, self.solution.covariance_root()
        return fit.scaled(fit.solve(fit.scaled(sums, transposed=True), lambda right: root @ (root.T @ right)))

    def unit_variances(self, points: BlockColumns) -> Vector:
        fit, groups = self.solution, replace(points, dense=points.dense[:, :0])
        effects, dense = np.split(fit.whole_root, [groups.shape[1]])
        spread = points.dense @ dense + groups.sparse() @ effects
        return np.einsum("ij,ij->i", spread, spread) + cast(Elimination, fit.groups).unit_variances(groups)

    def fit(self, y: Matrix, row_variance: Vector | None = None, hat: bool = False) -> Sweep:
        return super().fit(y)._replace(values=self.smooth)


class OnColumns(BasisSmoother):
    """The smoother with a column for each coefficient. What is dense in a smooth's levels is made on demand.

    Its points are what the random terms and the absorbed factors leave of the model matrix.
    """

    variance_waits = True  # the standard errors are Bayesian, and come from the hat values

    def __init__(self, predictor: CombinedPredictor, rows: DesignRows, groups: PenalisedGroups) -> None:
        self.predictor, self.rows, self.groups, self.estimates = predictor, rows, groups, predictor.estimates
        self.weights, self.row_variance = groups.weights, groups.row_variance
        self.response, self.order = groups.response, None

    @cached
    def points(self) -> Points:
        own, basis = self.predictor.points(self.rows), self.predictor.basis
        if len(basis.smooths) == len(basis.layout.shapes):
            return own
        require_memory(3 * math.prod(own.shape), f"A matrix of {own.shape[1]:,} columns", "Use (1 | g).")
        scales = [scale * (j not in basis.of_smooths) for j, scale in enumerate(self.groups.scales)]
        factor, x = self.predictor.products.value.eliminate(basis.layout.penalty, scales), own[:]
        columns = self.groups.effects.columns.sparse()
        return x - columns @ factor.coefficients(columns.T @ (self.groups.weighted(x)))

    @cached
    def root(self) -> Matrix:
        return self.predictor.root / math.sqrt(self.predictor.variances.dispersion)

    @cached
    def factor(self) -> QRFactor:
        """That of the model matrix itself, as in ``lmer``."""
        _ = self.root  # it refuses what the memory cannot hold
        return reduce(self.predictor.points(self.rows), self.response, self.weights)

    def trace(self) -> float:
        return total_edf(self.groups.solution)

    @property
    def axes(self) -> Matrix:
        return self.root

    @cached
    def row_weights(self) -> Matrix:
        """The weight of each row in the coefficient of each of the ``axes``."""
        return self.groups.weighted(self.rotated(self.points[:])).T

    def fit(self, y: Matrix, row_variance: Vector | None = None, hat: bool = False) -> Sweep:
        return self.groups.fit(y) if row_variance is None else super().fit(y, row_variance, hat)


class CorrelatedColumns(OnColumns):
    """The same for correlated errors, under which a row's weight in the fit is not its own point's."""

    matrix, coefficients, scaled_rows = Oblique.matrix, Oblique.coefficients, Oblique.scaled_rows

    @property
    def duals(self) -> Matrix:
        return self.row_weights.T


def method_of(family: Family, design: Design) -> Method:
    """What the shared code must know of an additive model of this family and these terms."""
    own = Method(additive_errors=family.is_linear, bayesian=True, test=TermTest.APPROXIMATE)
    if design.parsed.series:
        own = replace(own, correlated=True, lacks={Feature.SINGLE_CURVE: NOT_INDEPENDENT})
    if design.random:
        lacks = {Feature.SINGLE_CURVE: LACKS[Feature.SINGLE_CURVE]}
        own = replace(own, curve=LINEAR.curve, plots=LINEAR.plots, lacks=lacks)
    if design.absorbed:
        own = absorbing(own, OnGroupedParts if family.is_joint else OnGroups)
    return replace(own, predictions=CombinedPredictions) if design.random or design.absorbed else own


def skewness_sum(family: Family, y: Vector, eta: Vector) -> float:
    """The rows' total in Fletcher's correction."""
    variance, slope = family.variances(mu := family.mean(eta), 1)
    with np.errstate(all="ignore"):
        return float(np.sum(slope * (y - mu) / variance))


def residual_df(n: int, edf: float) -> float:
    """As in mgcv, the rows less the edf."""
    return n - edf if n - edf >= LEAST_DF else 0.0


def fletcher(pearson: float, skewness: float) -> float:
    """Pearson's statistic, with the correction of Fletcher (2012) that makes it steadier on sparse counts."""
    return pearson / (1 + max(skewness, LEAST_SKEWNESS)) if math.isfinite(skewness) else pearson


def log_likelihood(criterion_dispersion: float, statistics: Statistics) -> float:
    """As in mgcv, it is at the fit's estimate of the dispersion, unless the variance is constant."""
    workings, family = statistics.workings, statistics.workings.family
    if family.known_dispersion or family.has_constant_variance:
        return workings.likelihood.log_likelihood(workings.source, statistics.deviance)
    dispersion = statistics.dispersion if math.isnan(criterion_dispersion) else criterion_dispersion
    if isinstance(family, Tweedie) and dispersion > 0:
        log = math.log(dispersion)
        perfect = workings.reduce(
            lambda rows: saturated(family, rows.observed, rows.weights, rows.weights)(log)[0], sum
        )
        return float(perfect) - statistics.deviance / (2 * dispersion)
    return workings.likelihood.log_likelihood(workings.source, dispersion * statistics.total_weight)
