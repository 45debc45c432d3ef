"""The state of a regression: a smoother, a likelihood and a row source, and the numbers that they give."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self, TypeVar, cast

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from formulasmooth._base.arrays import Matrix, Points, Positions, Vector, dot
from formulasmooth._base.cached import cached
from formulasmooth._base.errors import one_of, warn
from formulasmooth._formula import DesignRows
from formulasmooth._likelihood.families import Family
from formulasmooth._likelihood.sampling import draw
from formulasmooth._numerics.qr import each_block, stack
from formulasmooth._report.leverage import Leverage, leverage, merge_leverage
from formulasmooth._smoothing import criteria, influence
from formulasmooth._smoothing.basis import BasisSmoother
from formulasmooth._smoothing.protocol import Smoother
from formulasmooth._smoothing.tuning import Search
from formulasmooth._state.coefficients import Coefficients
from formulasmooth._state.fit import FitState
from formulasmooth._state.likelihood import FittedRows, Likelihood
from formulasmooth._state.normal import NormalErrors
from formulasmooth._state.random_columns import RandomColumns
from formulasmooth._state.source import InMemory

R = TypeVar("R")
# "model" is the sampling variance. "bayes" adds the expected squared bias of smoothing, as mgcv does.
# "robust" estimates each row's variance from its own residual.
# "own" is a formula of the model's own, which its ``covariance_root`` gives.
Variance = Literal["model", "bayes", "robust", "own"]
PERFECT = 1e-15  # residuals this small beside the fitted values are rounding error


class Known(NamedTuple):
    """Numbers that a model has from its solution, or defines in its own way. The rows give the others."""

    edf: float | None = None
    df_residual: float | None = None
    deviance: float | None = None
    pearson_statistic: float | None = None  # it estimates the dispersion; by default it is the deviance
    r_squared: float | None = None
    explained: tuple[float, int] | None = None  # the sum of squares and df of an ``lm``'s overall F test


class SlopeRule(NamedTuple):
    """How to find a fit's slope at any rows."""

    smoother: Smoother  # its variance at the points is the slope's
    points: Callable[[DesignRows], Points]
    values: Callable[[Any], Vector] | None = None  # from the points, if the smoother's own are not the slope


@dataclass(frozen=True, eq=False, kw_only=True)
class RegressionState(FitState):
    """A linear smoother applied to ``y``, which is the working response less the offset."""

    smoother: Smoother
    y: Vector
    likelihood: Likelihood = field(default_factory=NormalErrors)
    coefficients: Coefficients | None = None
    known: Known = Known()
    variance: Variance = "model"  # the one behind the standard errors that are not robust
    robustness: Vector | None = None  # the factor on each row's weight, if the fit resists outliers
    random: RandomColumns | None = None
    sums: Mapping[Any, Vector] = field(default_factory=dict)  # what ``summed`` gives without a pass

    @property
    def family(self) -> Family:
        return self.likelihood.family

    @cached
    def rows(self) -> FittedRows:
        """The statistics of all the rows, or an error if they are not in memory."""
        return self.likelihood.fitted_rows(self.source.collect(), self.smoother, self.y, self.method)

    def on(self, part: InMemory) -> FittedRows:
        """The statistics of one partition of the source."""
        if self.source.in_memory:
            return self.rows
        smoother = self.basis_smoother.on_rows(
            self.points(part.frame.rows), part.frame.weights, part.response
        )
        return self.likelihood.fitted_rows(part, smoother, part.response, self.method)

    def reduce(self, work: Callable[..., R], merge: Callable[[Any], Any], **arguments: Any) -> R:
        """``RowSource.reduce``, for work that takes the partition's ``FittedRows``."""
        return self.source.reduce(lambda part, *given: work(self.on(part), *given), merge, **arguments)

    def summed(self, term: Callable[[Any, FittedRows], Vector]) -> Vector:
        """The sum over the partitions of ``term(state, rows)``."""
        return self.sums[term] if term in self.sums else self.reduce(lambda rows: term(self, rows), sum)

    def map(self, work: Callable[..., Any], *columns: str, **arguments: Any) -> Any:
        """``RowSource.map``, for work that takes the partition's ``FittedRows``."""
        return self.source.map(lambda part, *given: work(self.on(part), *given), *columns, **arguments)

    @property
    def basis_smoother(self) -> BasisSmoother:
        """The smoother of a fit that has coefficients."""
        return cast(BasisSmoother, self.smoother)

    def basis_on(self, rows: FittedRows) -> BasisSmoother:
        """That smoother, holding the rows of one partition."""
        return self.basis_smoother if self.source.in_memory else cast(BasisSmoother, rows.smoother)

    def own_form(self) -> Callable[..., Any] | None:
        """The class of the fit's ``LinearForm``, if its parameters are not just coefficients or responses."""
        return None

    def absorbed_effects(self) -> dict[str, pd.Series]:
        """The effects of each absorbed factor. Most fits have none."""
        return {}

    def clustered_df(self, clusters: Sequence[Positions]) -> float:
        """The residual df in HC1's correction, given each row's cluster of each kind in one partition."""
        return self.df_residual

    @cached
    def edf(self) -> float:
        return float(self.rows.hat.sum()) if self.known.edf is None else self.known.edf

    @cached
    def df_residual(self) -> float:
        if (df := self.known.df_residual) is None:
            df = criteria.residual_df(self.n, self.edf, float(self.rows.fit_variance.sum()))
        if df == 0 and not self.family.known_dispersion:  # a saturated model of counts still has errors
            warn(
                f"The fit passes through all {self.n} rows, so no residual degrees of freedom are left. "
                "Sigma, standard errors and tests are NaN. Use fewer terms, more smoothing or more rows."
            )
        return df

    @property
    def dispersion_df(self) -> float:
        """The degrees of freedom behind the dispersion. They are infinite if it is known."""
        return math.inf if self.family.known_dispersion else self.df_residual

    def combination_df(self, matrix: Matrix) -> Vector:
        """The degrees of freedom of each row's linear combination of the coefficients.

        ``matrix`` has a column for each column of ``points``. The df belong to the classical covariance.
        """
        return np.full(len(matrix), float(self.dispersion_df))

    def hypothesis_df(self, matrix: Matrix) -> float:
        """The denominator df of the F test that all these combinations of the coefficients are zero."""
        return self.df_residual

    @cached
    def deviance(self) -> float:
        """For least squares, this is the weighted residual sum of squares."""
        if self.known.deviance is not None:
            return self.known.deviance
        residuals = self.rows.deviance_residuals
        return dot(residuals, residuals)

    @cached
    def null_deviance(self) -> float:
        return self.likelihood.null_deviance(self.source)

    @property
    def estimated_dispersion(self) -> float:
        """Pearson's statistic over the residual df, even if the family fixes the dispersion."""
        statistic = self.known.pearson_statistic
        return criteria.ratio(self.deviance if statistic is None else statistic, self.df_residual)

    @cached
    def dispersion(self) -> float:
        return 1.0 if self.family.known_dispersion else self.estimated_dispersion

    @property
    def sigma(self) -> float:
        return math.sqrt(self.dispersion)

    @property
    def scale(self) -> float:
        """Sigma as a divisor. It is NaN for a perfect fit."""
        return self.sigma or math.nan

    @property
    def is_perfect(self) -> bool:
        """Whether a least squares fit on a basis has residuals that are no more than rounding error."""
        return self.deviance <= PERFECT**2 * float(np.square(self.basis_smoother.factor.y).sum())

    @cached
    def r_squared(self) -> float:
        given = self.known.r_squared
        return 1 - criteria.ratio(self.deviance, self.null_deviance) if given is None else given

    @cached
    def total_weight(self) -> float:
        return self.likelihood.total_weight(self.source)

    @cached
    def log_likelihood(self) -> float:
        return self.likelihood.log_likelihood(self.source, self.deviance)

    def draw_responses(self, rng: np.random.Generator, count: int) -> Matrix:
        """New responses at the fit's rows, on the scale of their means, with shape (count, n)."""
        self.require("likelihood")
        means = np.broadcast_to(self.rows.fitted, (count, self.n))
        if self.random:  # each draw has new groups
            sd = self.sigma * np.sqrt(self.random.variances)
            changes = sd * rng.standard_normal((count, len(sd))) - self.basis_smoother.coefficients(self.y)
            moves = self.random.effects(self.smoother.points, changes.T).T
            means = self.family.mean(self.rows.linear_predictor + moves)
        return draw(self.family, rng, means, self.rows.weights, self.dispersion)

    @cached
    def term_centres(self) -> Vector | float:
        """What each column is centred at in a term: its plain mean as in R, or zero as in mgcv."""
        if self.method.basis or not self.design.intercept:
            return 0.0

        def sums(part: InMemory) -> Vector:
            rows = part.frame.rows
            return np.sum(list(each_block(lambda block: rows[block].sum(axis=0), rows.shape)), axis=0)

        return self.source.reduce(sums, sum) / self.n

    def information(self, cost: float) -> float:
        """Minus twice the log-likelihood, plus a cost for each degree of freedom and other parameter."""
        if self.dispersion_df == 0:
            return math.nan
        return -2 * self.log_likelihood + cost * (self.edf + self.family.extra_parameters)

    @property
    def gcv(self) -> float:
        return criteria.gcv(self.deviance, self.total_weight, self.edf, self.n)

    @property
    def loocv(self) -> float:
        return self.diagnosis[0] / self.total_weight

    def rstandard(self, rows: FittedRows) -> Vector:
        return influence.rstandard(rows.deviance_residuals, rows.hat, rows.fit_variance, self.scale)

    def cooks_distance(self, rows: FittedRows) -> Vector:
        return influence.cooks_distance(rows.pearson, rows.hat, self.edf or math.nan, self.scale)

    @cached
    def diagnosis(self) -> tuple[float, Leverage]:
        """The weighted sum of squared leave-one-out residuals, and the rows that stand out, from one pass."""
        return self._diagnose(self.rows) if self.source.in_memory else self._summary_pass[1]

    def _diagnose(self, rows: FittedRows) -> tuple[float, Leverage]:
        with np.errstate(over="ignore"):  # a step on the log scale can be vast
            press = dot(rows.weights, rows.left_out**2)
        return press, leverage(rows.source.index, rows.hat, self.cooks_distance(rows), self.edf / self.n)

    @cached
    def quartiles(self) -> list[list[float]]:
        """The extremes and quartiles of the hat values and, for least squares, of the weighted residuals."""
        return self._summary_pass[0]

    @cached
    def _summary_pass(self) -> tuple[list[list[float]], Any]:
        """The quartiles and, where another pass would be costly, the diagnosis."""

        def of_part(part: InMemory) -> tuple[list[Vector], Callable[[], Any]]:
            rows = self.on(part)
            columns = [rows.hat, rows.pearson] if self.likelihood.least_squares else [rows.hat]
            return columns, lambda: None if self.source.in_memory else self._diagnose(rows)

        return self.source.quartiles(
            of_part, lambda parts: (sum(p[0] for p in parts), merge_leverage([p[1] for p in parts]))
        )

    def values_at(self, rows: DesignRows) -> Matrix:
        return self.smoother.sweep(self.y, self.points(rows)).values

    def t_quantile(self, level: float) -> float:
        """The multiple of a standard error that gives this two-sided coverage."""
        return float(stdtrit(self.dispersion_df, 0.5 + level / 2))

    def covariance_root(self, variance: Variance) -> Matrix:
        """A root of the covariance of the basis smoother's own coefficients."""
        smoother = self.basis_smoother
        if variance == "robust":
            return self._robust_root
        return self.sigma * (smoother.root if variance == "bayes" else smoother.covariance_root())

    @cached
    def _robust_root(self) -> Matrix:
        root = self.reweighted(self.sandwich(lambda rows: rows.robust_variance(self.dispersion)))
        return self.random.completed(root, self.basis_smoother, self.sigma, None) if self.random else root

    def sandwich(self, row_variance: Callable[[FittedRows], Vector]) -> Matrix:
        """A root of that covariance, if the rows are independent and have these variances."""

        def of_rows(rows: FittedRows) -> Matrix:
            return self.basis_on(rows).covariance_root(row_variance(rows)).T

        return self.reduce(of_rows, stack).T

    def reweighted(self, root: Matrix) -> Matrix:
        """A sandwich's root, corrected for any dependence of the smoother's weights on the residuals."""
        return root

    @property
    def comparison_df(self) -> float:
        """The degrees of freedom that the fit is charged in a test against another."""
        return self.edf

    def slope_rule(self, derivative: int | str, of_mean: bool) -> SlopeRule:
        """The slope that ``derivative=`` asks for: of the mean, or else of the linear predictor."""
        one_of("derivative", derivative, (0, 1))
        return SlopeRule(self.smoother.derivative(), self.points)

    def basis_rates(self, rows: DesignRows, rates: Mapping[str, Any]) -> Callable[[Any], Matrix] | None:
        """The derivative of the basis as variables change at these rates, unless it is linear in each."""
        return None

    def smooth_tests(self) -> pd.DataFrame:
        """The approximate test that each smooth term is zero. Only an additive model has such terms."""
        return pd.DataFrame(columns=["edf", "ref_df", "f", "p_value"], dtype=float)

    def tuning_table(self) -> pd.DataFrame:
        """The candidates that the search tried. Without a search, the one row is the fit's."""
        assert self.tuning
        own = self.tuning.tuned.search
        return self.tuning.table(
            own or Search(*(np.array([v]) for v in (self.tuning.value, self.edf, self.loocv, self.gcv)))
        )

    def checked(self) -> Self:
        """The state, once it has given the warnings that belong with fitting."""
        if not self.method.lazy:
            _ = self.df_residual
        return self
