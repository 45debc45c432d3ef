"""Linear models and their result: by QR of all the columns, or with large or absorbed factors eliminated."""

import math
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, Unpack, cast

import numpy as np
import pandas as pd
from scipy.special import fdtrc

from formulasmooth._base import CovarianceArgs, Error, Positions, Vector, listing, require_memory
from formulasmooth._dask.partitions import is_partitioned
from formulasmooth._dask.source import Partitioned, call_of
from formulasmooth._formula import ModelFrame
from formulasmooth._models.absorbed.absorber import Absorber, CodedRows, dummies_of, refuse_explained, within
from formulasmooth._models.absorbed.large_factor import factor_least_squares, factor_state, other_columns
from formulasmooth._models.absorbed.perfect import informative_rows, on_rows
from formulasmooth._models.absorbed.state import AbsorbedRows, AbsorbedSmoother, absorbed_state
from formulasmooth._models.linear.instruments import TwoStages, f_test
from formulasmooth._models.solved import reported, workings_of
from formulasmooth._numerics.qr import QRFactor, merge
from formulasmooth._numerics.rank import Pair, exact_sum, gradient, refine, solve, unshift
from formulasmooth._report import Block, TableBlock, Text, degrees, general, p_values, printed
from formulasmooth._results import GLANCE, BasisFit, basis, residual_summary
from formulasmooth._smoothing import BasisSmoother, LeastSquares, LinearSubmodels, Submodels, criteria
from formulasmooth._state import CovarianceChoice, Estimates, Feature, NormalErrors, aliasing_limits
from formulasmooth._state.fit import RegressionState, basis_state
from formulasmooth._state.normal import LEAST_SQUARES, reduce_rows, sparse_order, warn_if_doubtful
from formulasmooth._state.predictor import Coefficients
from formulasmooth._state.source import Call, InMemory, RowSource

WEAK_F = 10  # Staiger and Stock's (1997) rule: below it, the bias passes a tenth of that of least squares


class LinearFit(BasisFit):
    """A least squares fit."""

    _glance_names = (*GLANCE, "adj_r_squared", "f_statistic")
    steps = property(basis.steps)
    absorbed = basis.absorbed
    dfbetas = basis.dfbetas

    @property
    def _df_model(self) -> int:
        """The df of the overall F test."""
        return self._state.statistics["explained_df"]

    @property
    def adj_r_squared(self) -> float:
        """R-squared, adjusted for the number of coefficients and absorbed effects."""
        df_total = self.nobs - self._state.design.has_constant
        return 1 - (1 - self.r_squared) * criteria.ratio(df_total, self.df_residual)

    @property
    def f_statistic(self) -> float:
        """The F statistic for all terms but the intercept and any absorbed factors."""
        explained = self._state.statistics["explained_squares"]
        if self.sigma == 0 and explained:
            return math.inf
        return criteria.ratio(explained, self._df_model * self.sigma**2)

    def first_stage(self) -> dict[str, "LinearFit"]:
        """For each endogenous column, its ``lm`` on the instruments, the other terms and any factors."""
        return self._instrumented().workings.own.first_stages()

    def instrument_tests(self, **choice: Unpack[CovarianceArgs]) -> pd.DataFrame:
        """Each first stage's F, then Wu and Hausman's test, then Sargan's. R: ``ivreg``'s diagnostics.

        The F tests have the covariance that the arguments choose, as in ``tidy``. Sargan's chi-square always
        assumes independent errors of equal variance. With several endogenous columns, ``conditional_f`` is
        Sanderson and Windmeijer's F for each, given the others.
        """
        state, own = self._instrumented(), CovarianceChoice(**choice)
        table = state.workings.own.tests(own) if own.is_given else state.statistics["instrument_tests"]
        return printed(table.copy())

    def _instrumented(self) -> RegressionState:
        if not self._state.design.parsed.instruments:
            raise Error(f"{self.formula!r} has no instruments. They follow a bar, as in 'y ~ x | w ~ z'.")
        return self._state

    def _checks(self, chosen: Estimates) -> list[Block]:
        if not self._state.design.parsed.instruments:
            return []
        table, notes = self.instrument_tests(**chosen.choice._asdict()), []
        strength = table.get("conditional_f", table["statistic"]).iloc[:-2]
        if weak := [str(name).removeprefix("First stage: ") for name in strength.index[strength < WEAK_F]]:
            kind = "conditional F" if len(strength) > 1 else "F"
            notes.append(f"The instruments are weak for {listing(weak)}: the {kind} is below {WEAK_F}.")
            notes.append("The estimates are biased towards least squares, and their limits may not cover.")
        if chosen.name and table.at["Sargan", "df"]:
            notes.append("Sargan's test assumes independent errors of equal variance.")
        formats = general, degrees, degrees, lambda p: p_values([p], 3)[0], general
        rows = (zip(formats, row, strict=False) for row in table.to_numpy())
        cells = [["NA" if math.isnan(x) else text(x) for text, x in row] for row in rows]
        headings = ["statistic", "df1", "df2", "p-value", "conditional F"][: table.shape[1]]
        title = "Instruments of two-stage least squares:"
        return [TableBlock(title, headings, cells, list(table.index), textwrap.wrap(" ".join(notes)))]

    def to_statsmodels(self) -> Any:
        """The same model as a fitted statsmodels ``OLS`` or ``WLS``, without its aliased columns.

        An offset is taken out of the response.
        """
        from statsmodels.regression import linear_model

        self._state.require(Feature.STATSMODELS_FORM)
        source, smoother = self._state.source.collect(), cast(LeastSquares, self._state.smoother)
        frame, kept, names = source.frame, smoother.solution.kept, self._coefficients.names
        if not len(kept):
            raise Error(f"statsmodels needs a model with a coefficient, and {self.formula!r} has none.")
        require_memory(4 * self.nobs * len(names), "A statsmodels fit", "Fit a sample of the rows.")
        x = pd.DataFrame(frame.rows[:][:, kept], index=frame.rows.index, columns=[names[j] for j in kept])
        y = source.series(self._state.y, str(frame.design.response))
        make = partial(linear_model.WLS, weights=frame.weights.copy()) if frame.weighted else linear_model.OLS
        model = make(y, x, hasconst=frame.design.intercept)
        # statsmodels would judge the rank again, and loses it on a cubic in calendar year.
        model.df_model, model.df_resid = float(self._df_model), float(self.df_residual)
        params = model.fit(method="qr").params.to_numpy()
        # It also inverts R'R, which loses digits on that cubic, so the results get our covariance.
        root = unshift(smoother.root, smoother.factor.shift)[kept]
        kind = linear_model.RegressionResults if frame.weighted else linear_model.OLSResults
        return linear_model.RegressionResultsWrapper(kind(model, params, normalized_cov_params=root @ root.T))

    def _blocks(self, chosen: Estimates) -> list[Block]:
        lines = self._sigma_lines()
        if self.edf > self._state.design.intercept:
            multiple, adjusted = general(self.r_squared), general(self.adj_r_squared)
            lines.append(f"Multiple R-squared:  {multiple},\tAdjusted R-squared:  {adjusted}")
        if self._df_model:
            if self._state.design.absorbed and self._state.method.unpenalised:
                explained = self._state.statistics["explained_squares"]
                lines.append(f"Within R-squared:  {general(criteria.ratio(explained, explained + self.rss))}")
            lines.append(self._f_line(chosen))
        tables = self._coefficient_table(chosen), *self._checks(chosen)
        return [residual_summary(self._state), *tables, *self._absorbed_blocks(), Text(lines)]

    def _f_line(self, chosen: Estimates) -> str:
        f, label, denominator = self.f_statistic, "F-statistic", chosen.df
        if chosen.name:
            tested = np.arange(int(self._state.design.intercept), len(chosen.values))
            f, count, denominator, _ = f_test(chosen, tested)
            label = "F-statistic (robust Wald)"
            if math.isnan(f):  # there are too few clusters
                return f"{label}: undefined, as this covariance of the {count} coefficients is singular"
        p_value = "NA" if math.isnan(f) else p_values([fdtrc(self._df_model, denominator, f)], 4)[0]
        df = f"{self._df_model} and {degrees(denominator)} DF"
        return f"{label}: {general(f)} on {df},  p-value: {p_value}"

    def _notes(self) -> list[str]:
        notes = super()._notes()
        if self.df_residual and self._state.statistics.is_perfect:
            notes.append("The fit is perfect to within rounding, so its errors and tests mean little.")
        return notes


def reduced(
    function: Callable[..., Any], formula: str, data: Any, weights: Any, env: Any, **options: Any
) -> tuple[RowSource, QRFactor]:
    """The rows of a call, and the triangular factor of their model matrix and response."""
    call = call_of(function, formula, data, weights, env, **options)
    if is_partitioned(data):
        return Partitioned.with_first_pass(call, _factor, merge)
    source = InMemory.of(call)
    return source, _factor(source)


def _factor(part: InMemory) -> QRFactor:
    return reduce_rows(part.frame, part.response)


def row_order(source: RowSource) -> Positions | None:
    """The order in which a smoother should take its own rows."""
    return sparse_order(source.design, source.collect().frame.rows) if source.in_memory else None


def refined_estimates(source: RowSource, smoother: LeastSquares) -> Vector:
    """The coefficients, NaN where aliased. If they are ill-conditioned, each step of refinement is a pass."""

    def gradient_at(coefficients: Pair) -> Pair:
        return source.reduce(partial(_gradient, coefficients), lambda pairs: exact_sum(chain(*pairs)))

    start = unshift(smoother.estimates, smoother.factor.shift)
    return np.where(smoother.root.any(axis=1), refine(smoother.solution, start, gradient_at), np.nan)


def _gradient(coefficients: Pair, part: InMemory) -> Pair:
    weights = part.frame.weights if part.frame.weighted else None
    return gradient(part.frame.rows, part.response, weights, coefficients, row_order(part))


def lm(formula: str, data: Any, *, weights: Any = None, env: Mapping[str, Any] | None = None) -> LinearFit:
    """Fit a linear model by least squares. R: ``lm``.

    A column that the earlier ones give is aliased, and its coefficient is NaN.

    >>> fit = fs.lm("dist ~ speed", fs.datasets.load("cars"))
    >>> fit.coef.round(3).to_dict()
    {'(Intercept)': -17.579, 'speed': 3.932}

    Parameters
    ----------
    formula : str
        As in R, such as ``"y ~ x + I(x**2) + g"``. Factors after a bar, as in
        ``"y ~ x | firm + year"``, are absorbed: they may have any number of levels and get no coefficients.
        ``firm[year]`` also absorbs a slope for each level. A last bar, as in ``"y ~ x | w ~ z1 + z2"``, has
        the endogenous terms and their instruments, for two-stage least squares. R: ``AER::ivreg``.
    data : DataFrame
        A pandas, Polars, Arrow or Dask frame, or a dict of arrays. Rows with a missing value are dropped.
        A Dask frame is fitted a partition at a time, and the per-row results are then lazy.
    weights : str, Series or array, optional
        Precision weights: a column name, a Series aligned by label, or an array by position.
        A row of weight zero is dropped.
    env : mapping, optional
        Constants and functions for the formula to use.
    """
    if is_partitioned(data):
        return LinearFit(_by_qr(*reduced(lm, formula, data, weights, env)))
    source = InMemory.of(Call.of(lm, formula, data, weights, env), absorbed=True, instruments=True)
    if source.design.absorbed:
        source = InMemory(source.call, on_rows(source.frame, informative_rows(source.frame)))
    if source.design.parsed.instruments:
        return LinearFit(_with_instruments(source))
    if source.design.absorbed:
        return LinearFit(_with_absorbed(source))
    return LinearFit(_by_elimination(source) or _by_qr(source, reduce_rows(source.frame, source.response)))


def _totals(n: int, rank: int, rss: float, explained: float, df: int) -> dict[str, float]:
    """The statistics of a fit whose tested terms explain this sum of squares on ``df`` degrees of freedom."""
    of_terms = {"explained_squares": explained, "explained_df": df}
    return {"edf": rank, "df_residual": n - rank, "deviance": rss} | of_terms


def _by_qr(source: RowSource, factor: QRFactor) -> RegressionState:
    """The fit from the triangular factor of all the columns."""
    design = source.design
    solution = solve(factor, aliasing_limits(design))
    points, weights, y = source.smoother_rows()
    smoother = LeastSquares(points, weights, y, factor, solution, row_order(source), source.totals.weight)
    warn_if_doubtful(design, solution)
    rank, rss = solution.rank, float(solution.rss[0])
    explained, df = float(np.square(solution.effects[int(design.intercept) :]).sum()), rank - design.intercept
    r_squared = criteria.ratio(explained, explained + rss) if df > 0 else 0.0
    totals = _totals(source.n, rank, rss, explained, df)
    coefficients = Coefficients(design.column_names, refined_estimates(source, smoother))
    workings = workings_of(source, LEAST_SQUARES, smoother)
    return basis_state(workings, coefficients, **totals, r_squared=r_squared)


def _by_elimination(source: InMemory) -> RegressionState | None:
    """The fit, or None if there is no large factor or the other columns are close to being aliased."""
    points = other_columns(source)
    if points is None or (smoother := factor_least_squares(source, points)) is None:
        return None
    design, reduced, solution = source.design, smoother.quick.reduced, smoother.quick.slopes.solution
    rank, rss, totals = len(design.column_names), float(solution.rss[0]), smoother.coding.totals
    means = reduced.y_effects[:, 0]
    means = means - design.intercept * (totals @ means) / totals.sum()
    explained = float(totals @ means**2 + np.square(solution.effects).sum())
    given = _totals(source.n, rank, rss, explained, rank - design.intercept)
    r_squared = criteria.ratio(explained, explained + rss)
    return factor_state(workings_of(source, LEAST_SQUARES, smoother), **given, r_squared=r_squared)


def _with_absorbed(source: InMemory) -> RegressionState:
    """The fit of a formula with a bar."""
    frame = source.frame
    design, rows, y = frame.design, frame.rows, source.response
    absorber = Absorber(dummies_of(rows), frame.weights if frame.weighted else None)
    reduced = within(absorber, rows, y[:, None], aliasing_limits(design))
    refuse_explained(design, reduced.explained)
    solution = reduced.solve()
    smoother = AbsorbedSmoother(CodedRows(rows, reduced.centre), frame.weights, y, reduced, solution)
    estimates = solution.padded(solution.coefficients()[:, 0], rows.shape[1], np.nan)
    rss, explained = float(solution.rss[0]), float(np.square(solution.effects).sum())
    totals = _totals(source.n, absorber.rank + solution.rank, rss, explained, solution.rank)
    workings = workings_of(source, LEAST_SQUARES, smoother, likelihood=AbsorbedErrors(smoother))
    return absorbed_state(workings, estimates, **totals)


def _with_instruments(source: InMemory) -> RegressionState:
    """The second stage's sum of squares, over the variance of the true residuals, is Wald's statistic."""
    workings = (stages := TwoStages(source)).workings()
    tested, rank = stages.effects[int(source.design.intercept) :], stages.absorbed + stages.plain.rank
    given: dict[str, Any] = _totals(source.n, rank, stages.rss, float(tested @ tested), len(tested))
    given |= {"log_likelihood": np.nan, "instrument_tests": lambda _: stages.tests(CovarianceChoice())}
    if not source.design.has_constant:
        given["r_squared"] = 1 - criteria.ratio(stages.rss, source.response_squares)
    if isinstance(workings.smoother, AbsorbedSmoother):
        return absorbed_state(workings, reported(source, workings.smoother.slopes).estimates, **given)
    return basis_state(workings, reported(source, workings.basis), **given)


@dataclass(frozen=True, eq=False)
class AbsorbedErrors(NormalErrors):
    """Normal errors about a mean whose submodels all keep the absorbed factors."""

    rows_class = AbsorbedRows
    smoother: AbsorbedSmoother

    def submodels(self, own: BasisSmoother, frame: ModelFrame | None, limits: Vector) -> Submodels:
        absorber, reduced = self.smoother.absorber, self.smoother.reduced
        if frame is not None:
            reduced = within(absorber, frame.rows, self.smoother.response[:, None], limits)
        return LinearSubmodels(reduced.factor, reduced.limits, absorber.rank)
