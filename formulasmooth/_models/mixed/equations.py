"""The scores of a mixed model's fixed effects, for its sandwich covariances."""

from dataclasses import replace
from typing import cast

import numpy as np

from formulasmooth._base import Error, Mask, Matrix, Positions, Undefined, Vector, progress, require_memory
from formulasmooth._engine.mixed.descent import Candidate
from formulasmooth._engine.mixed.fitting import VarianceSearch
from formulasmooth._engine.mixed.laplace import LaplaceDeviance
from formulasmooth._engine.mixed.quadrature import Integrands, loaded, log_ratios, with_points
from formulasmooth._engine.mixed.uncertainty import kenward_roger
from formulasmooth._families import EPS
from formulasmooth._models.mixed.errors import errors_of
from formulasmooth._models.mixed.smoothers import PopulationSmoother
from formulasmooth._numerics import Series, is_nested, products_of, split
from formulasmooth._smoothing import Scores
from formulasmooth._state import FittedRows, InMemory, RegressionState, predictor_of
from formulasmooth._state.equations import Equations, GroupEffects, Sandwich, SmootherEquations

STEP = 0.005  # in standard errors; a central difference errs by its square, and by the modes' error over it


class GlsEquations(SmootherEquations):
    """Generalised least squares at the estimated variances (Liang and Zeger 1986, theorem 2)."""

    def __init__(self, state: RegressionState) -> None:
        super().__init__(state)
        self.edf, self.df_residual = state.edf, state.n - state.edf  # conditional residuals lose so many

    @property
    def cluster_df_residual(self) -> float:
        return float(self.state.n - self.root.shape[1])

    @property
    def df(self) -> float:
        """The variance of the random effects is the model's, so these are the fewest of Satterthwaite's.

        The mean of the rows counts beside the coefficients, as a far intercept says little of the groups.
        """
        centre = self.basis.points[:].mean(axis=0)
        each = self.state.linear.combination_df(np.vstack([np.eye(len(centre)), centre]))
        return float(np.fmin.reduce(each, initial=self.state.df_residual))

    def kenward_roger(self) -> Sandwich:
        state, predictor, root = self.state, predictor_of(self.state), self.own_root
        if not state.call.options["reml"]:
            raise Error('cov="KR" adjusts a fit by REML, and this one is not. Use fit.update(reml=True).')
        if not root.size:
            raise Error('cov="KR" adjusts the tests of fixed effects, and this fit has none. Leave it out.')
        groups, layout = cast(PopulationSmoother, self.basis).groups, predictor.basis.layout
        errors = groups.correlated.errors if groups.correlated else errors_of(state.source.collect())
        columns = replace(groups.points, dense=self.basis.rotated(self.basis.points[:]))
        found = kenward_roger(columns, layout, groups.scales, errors, predictor.reported(root))
        fewest = np.fmin.reduce(found.combination_df(np.eye(len(root))))
        return Sandwich(state.sigma * root @ found.inflation, "Kenward-Roger", float(fewest), found)

    def whitened(self, clusters: Positions) -> tuple[Matrix, Vector]:
        """Rows that have each cluster's ``X' inv(V) X`` and ``X' inv(V) e``, which is all that matters."""
        state, x = self.state, self.basis.rotated(self.basis.points[:])
        if not all(is_nested(state.frame.rows.codes(term), clusters) for term in state.design.random):
            raise Error('cov="CR2" needs clusters that hold whole groups of every random term. Use cov="KR".')
        require_memory(4 * (clusters.max() + 1) * x.shape[1] ** 2, 'cov="CR2"', "Give cluster= alone.")
        duals = self.of_residuals(state.rows, np.ones(state.n)).whole()
        marginal = state.y - self.basis.fit(state.y).values
        columns, residuals = np.zeros(x.shape), np.zeros(state.n)
        for rows in Series(clusters).stacks():
            values, vectors = np.linalg.eigh(x[rows].mT @ duals[rows])
            largest, first = slice(-rows.shape[1], None), rows[:, : x.shape[1]]  # no more than there are rows
            lengths, axes = np.sqrt(np.maximum(values[:, largest, None], EPS)), vectors.mT[:, largest]
            columns[first] = lengths * axes
            residuals[first, None] = axes @ (duals[rows].mT @ marginal[rows, None]) / lengths
        return columns, residuals

    def of_residuals(self, rows: FittedRows, residuals: Vector) -> Scores:
        weights = cast(PopulationSmoother, self.basis).row_weights
        return Scores.held((weights * residuals).T @ predictor_of(self.state).variances.fixed_triangle)


class WorkingEquations(SmootherEquations):
    """Those of a GEE, which is generalised least squares under its working covariance."""

    whitened = GlsEquations.whitened


class MarginalEquations(Equations):
    """The likelihood of a generalised model, which is a product over clusters that hold whole groups.

    Its scores are derivatives in directions along which the variances move with the fixed effects, so the
    sandwich is the fixed effects' block of that of all the parameters. For lme4's families any theta is held.
    """

    def __init__(self, state: RegressionState) -> None:
        self.search = cast(VarianceSearch, state.workings.own)
        self.random = GroupEffects(cast(LaplaceDeviance, self.search.criterion).random)
        self.axes, triangle = np.linalg.qr(self.search.curvature.fixed_root.T)
        super().__init__(state, predictor_of(state).basis.fixed.matrix @ triangle.T)

    def nested(self, within: Mask) -> Mask:
        if not within.all():
            raise self._refusal()
        return super().nested(within)

    def _refusal(self) -> Undefined:
        return Undefined(
            f"The likelihood of {self.state.call} joins all the rows that share a random effect, so neither "
            "a row nor part of a group has a score. Give only cluster=, with clusters that hold whole groups "
            "of every random term. Crossed groups have no such clusters: use fs.bootstrap, or fs.glm with "
            "cluster= in several ways."
        )

    def scores(self, part: InMemory, nested: Mask | None = None) -> Scores:
        if nested is None:
            raise self._refusal()
        optimum, curvature, rank = self.search.optimum, self.search.curvature, self.root.shape[1]
        scores, moves = np.empty((part.n, rank)), np.zeros(len(curvature.free))
        held = np.zeros(len(optimum.extras) - len(curvature.fixed_root))
        for j, axis in enumerate(progress(STEP * self.axes.T, rank, "Differentiating")):
            moves[curvature.free] = -curvature.variance_root @ axis[optimum.fixed :]
            change = np.append(held, curvature.fixed_root @ axis)
            up, down = (self._shares(optimum, sign * moves, sign * change) for sign in (1, -1))
            scores[:, j] = (down - up) / (4 * STEP)  # the deviance is minus twice the log-likelihood
        return Scores.held(scores)

    def _shares(self, start: Candidate, moves: Vector, change: Vector) -> Vector:
        """Each row's share of the deviance after a step. A group's rows divide its own terms."""
        criterion = cast(LaplaceDeviance, self.search.criterion)
        point = with_points(criterion, 1).at(start.roots(moves), start.extras + change, start, rough=True)
        if point is None:
            raise Error("The likelihood cannot be evaluated beside its maximum. Use fs.bootstrap.")
        mode, layout, scales = point.solution, criterion.layout, criterion.layout.scales(point.components)
        shares = -2 * mode.density.log
        factor = products_of(criterion.random, mode.weights).eliminate(1.0, scales)
        effects, pivots = mode.spherical, split(np.log(factor.pivots), layout.shapes)[0]
        for group, scale, own, logs in zip(criterion.columns.groups, scales, effects, pivots, strict=True):
            terms = np.square(own).sum(axis=1) + 2 * logs.sum(axis=1)
            if criterion.points > 1:
                integrands = Integrands(criterion.rows, mode, loaded(group, scale), own)
                terms -= 2 * log_ratios(integrands, criterion.points)
            shares += (terms / np.bincount(group.codes))[group.codes]
        return shares
