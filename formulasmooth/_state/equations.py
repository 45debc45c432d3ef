"""Estimating equations: all that a sandwich covariance needs to know of a model (Zeileis 2006).

With ``root @ root.T`` the inverse of the information, and each row's score multiplied by ``root``, the error
of the estimates is to first order ``root`` times the total of the scores.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from formulasmooth._base import Error, Mask, Matrix, Positions, Vector, require_memory
from formulasmooth._engine import PenalisedFit, ResponseRows
from formulasmooth._numerics import BlockColumns, column_norms, triangle_of, unshift
from formulasmooth._smoothing import LeastSquares, Oblique, Scores
from formulasmooth._state.fit import RegressionState
from formulasmooth._state.likelihood import FittedRows
from formulasmooth._state.source import InMemory
from formulasmooth._state.statistics import EffectsOnRows, RandomEffects

RowsOn = Callable[[InMemory], ResponseRows]
LinearMap = Callable[[Matrix], Matrix]


class SmallSample(Protocol):
    """Degrees of freedom that differ from one combination of the coefficients to another."""

    def combination_df(self, matrix: Matrix) -> Vector:
        """Those of each row's combination."""

    def hypothesis(self, matrix: Matrix) -> tuple[float, float]:
        """The denominator df of the F test that they are all zero, and the factor on Wald's statistic."""


class Sandwich(NamedTuple):
    """A root of the covariance of the predictor's own estimates, its name, and the df that it rests on."""

    root: Matrix
    name: str
    df: float  # with a small-sample adjustment, the fewest that any coefficient has
    adjustment: SmallSample | None = None
    most_equations: float = math.inf  # that the clusters or strata allow to be tested together

    def combination_df(self, matrix: Matrix) -> Vector:
        """The df of each row's combination of the coefficients."""
        if self.adjustment:
            return self.adjustment.combination_df(matrix)
        return np.full(len(matrix), float(self.df))


class Equations(ABC):
    """A fit's scores and their bread. ``root`` has a row for each of the predictor's estimates."""

    random: EffectsOnRows | None = None

    def __init__(self, state: Any, root: Matrix) -> None:
        self.state, self.root = state, root
        self.edf: float = root.shape[1]
        self.df_residual: float = state.n - self.edf  # for the correction of HC1

    @property
    def df(self) -> float:
        """The degrees of freedom of tests, unless the rows are clustered."""
        return float(self.state.predictor.df)

    @property
    def cluster_df_residual(self) -> float:
        """The residual degrees of freedom in the same correction for clusters."""
        return self.df_residual

    def nested(self, within: Mask) -> Mask:
        """The random effects that count as errors, given for each way those that lie within one cluster."""
        return np.asarray(within.any(axis=0))

    @abstractmethod
    def scores(self, part: InMemory, nested: Mask | None = None) -> Scores:
        """Those of one partition. Random effects that are ``nested`` in a cluster count as errors."""

    def robust_scores(self, part: InMemory) -> Scores:
        """Those behind ``robust=True``."""
        return self.scores(part)

    def completed(self, meat: Matrix, nested: Mask | None = None) -> Matrix:
        """A root of the covariance of the estimates, from one of the total score's."""
        return self.root @ meat

    def whitened(self, clusters: Positions) -> tuple[Matrix, Vector]:
        """Orthonormal columns and residuals of rows that the model makes independent, each in its cluster.

        ``root`` times the first columns' products with the errors is the error of the estimates. Any further
        columns are those of effects that are fitted and not reported.
        """
        raise Error(
            f'cov="CR2" corrects the residuals of least squares without a penalty, which {self.state.call} '
            "is not. Give cluster= alone, or use fs.bootstrap with cluster=."
        )

    def kenward_roger(self) -> Sandwich:
        """The covariance behind ``cov="KR"``."""
        raise Error(
            f'cov="KR" allows for the estimated variances of fs.lmer and fs.gls, and {self.state.call} is '
            'neither. For few clusters, use cov="CR2" with cluster=.'
        )

    def reported(self) -> tuple[Mask, Matrix, Matrix]:
        """Which reported coefficients are estimated, their rows of the root, and the inverse of that."""
        root = self.state.predictor.reported(self.root)
        scale = column_norms(root[kept := root.any(axis=1)].T)
        return kept, root[kept], np.linalg.pinv(root[kept] / scale[:, None]) / scale  # it need not be square


class SmootherEquations(Equations):
    """The normal equations of the weighted least squares problem that a regression ends as."""

    state: RegressionState
    random: RandomEffects | None

    def __init__(self, state: RegressionState, root: Matrix | None = None) -> None:
        """``root`` is for the smoother's own columns, and by default is the smoother's."""
        self.basis, self.random = state.workings.basis, state.workings.random
        self.own_root = self.basis.root if root is None else root
        if state.df_residual == 0 or (len(state.linear.coefficients.names) and not self.own_root.size):
            raise Error("A robust covariance needs finite coefficients and residual degrees of freedom.")
        self.offset = self.basis.factor.shift - state.linear.shift
        super().__init__(state, unshift(self.own_root, self.offset))
        self.edf = self.basis.trace()
        self.df_residual = state.df_residual

    def of_residuals(self, rows: FittedRows, residuals: Vector) -> Scores:
        """The scores that these rows have with these residuals."""
        basis = self.state.workings.basis_on(rows)
        return basis.scaled_rows(self.own_root, basis.weights * residuals)

    def scores(self, part: InMemory, nested: Mask | None = None) -> Scores:
        rows = self.state.workings.on(part)
        residuals = rows.working_residuals
        if self.random and nested is not None:
            residuals = residuals + self.random.predicted(rows, nested)
        return self.of_residuals(rows, residuals)._replace(hat=lambda: rows.hat)

    def whitened(self, clusters: Positions) -> tuple[Matrix, Vector]:
        """Two-stage least squares gives the columns of its second stage, and its own residuals."""
        if not isinstance(self.basis, LeastSquares | Oblique) or self.state.workings.robustness is not None:
            return super().whitened(clusters)
        require_memory(5 * len(clusters) * self.edf, 'cov="CR2"', "Absorb large factors, with |.")
        scale = np.sqrt(self.basis.weights)
        return self.basis.scaled_rows(self.own_root, scale).whole(), scale * self.state.rows.working_residuals

    def robust_scores(self, part: InMemory) -> Scores:
        """They are HC3's, with sigma for any row whose hat value is 1."""
        rows = self.state.workings.on(part)
        return self.of_residuals(rows, np.sqrt(rows.robust_variance(self.state.dispersion)))

    def completed(self, meat: Matrix, nested: Mask | None = None) -> Matrix:
        root = self.own_root @ meat
        if self.random:
            root = self.random.completed(root, self.basis, self.state.sigma, nested)
        return unshift(root, self.offset)


@dataclass(frozen=True, eq=False)
class GroupEffects:
    """The ``EffectsOnRows`` of groups that have no dense columns beside them."""

    columns: BlockColumns

    @property
    def size(self) -> int:
        return self.columns.shape[1]

    def entries(self, rows: Any) -> tuple[Positions, Positions]:
        return self.columns.entries()


class RowEquations(Equations):
    """The scores of a likelihood in K linear predictors. As in ``sandwich::estfun``, each has its weight.

    ``on`` gives the rows of a partition, and ``to_estimates`` carries dense coefficients to the predictor's.
    Groups are eliminated, so their effects add an error of their own unless they lie within the clusters.
    """

    def __init__(self, state: Any, fit: PenalisedFit, on: RowsOn, to_estimates: LinearMap) -> None:
        self.fit, self.on, self.whole_root = fit, on, fit.joint_root(fit.covariance_root())
        super().__init__(state, to_estimates(self.whole_root[fit.sizes[0] :]))
        self.edf = state.edf + state.family.extra_parameters
        self.df_residual = state.n - self.edf
        if groups := fit.groups and on(state.source.collect()).groups:
            self.random = GroupEffects(groups)

    def _root_beyond(self, nested: Mask | None) -> Matrix:
        """The root with rows for the spherical effects, which are zero for the nested ones."""
        if nested is None:
            return self.whole_root
        return self.whole_root * ~np.pad(nested, (0, len(self.whole_root) - len(nested)))[:, None]

    def scores(self, part: InMemory, nested: Mask | None = None) -> Scores:
        rows, fit = self.on(part), self.fit
        coefficients, root = fit.estimates, fit.scaled(self._root_beyond(nested))

        def of(block: Any) -> Matrix:
            own = rows.take(block)
            return own.along(own.density(own.predictors(coefficients)).score, root)

        return Scores(of, root.shape[1], (part.n, rows.width))

    def robust_scores(self, part: InMemory) -> Scores:
        """They are HC1's."""
        own, size = self.scores(part), math.sqrt(self.state.n / self.df_residual)
        return own._replace(of=lambda block: size * own.of(block))

    def completed(self, meat: Matrix, nested: Mask | None = None) -> Matrix:
        if q := self.fit.sizes[0]:
            effects = np.sqrt(self.fit.penalty[:q, None]) * self._root_beyond(nested)[:q]
            meat = triangle_of(np.vstack([meat.T, effects])).T
        return self.root @ meat
