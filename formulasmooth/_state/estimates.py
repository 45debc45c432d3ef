"""``Estimates``: the coefficients of any fit, with a chosen covariance, as the tools read them."""

import math
from typing import NamedTuple, cast

import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular
from scipy.special import stdtr, stdtrit

from formulasmooth._base import Mask, Matrix, Undefined, Vector, cached, proportion
from formulasmooth._families import JointFamily
from formulasmooth._numerics import QRFactor, column_norms, reduce, solve, triangle_of, unshift
from formulasmooth._smoothing import LeastSquares, wald
from formulasmooth._state.classifier import LinearClasses
from formulasmooth._state.covariance import OWN_COVARIANCE, CovarianceChoice, sandwich
from formulasmooth._state.fit import FitState, PartColumns, parts_of
from formulasmooth._state.method import Feature
from formulasmooth._state.normal import aliasing_limits, reduce_rows
from formulasmooth._state.predictor import BasisPredictor, Coefficients

MOST_SHOWN = 6  # relations in a summary, and columns in each


class CoefficientTests(NamedTuple):
    """The columns of a table of coefficients."""

    estimate: Vector
    std_error: Vector
    statistic: Vector
    p_value: Vector


class Estimates:
    """A fit's coefficients under the covariance that the arguments of ``tidy`` choose.

    The model's own covariance has no ``name``. It rests on ``df`` degrees of freedom, and infinity gives the
    normal distribution. A model without standard errors has NaN for them.
    """

    def __init__(self, state: FitState, choice: CovarianceChoice = OWN_COVARIANCE) -> None:
        self.state, self.coefficients = state, coefficients_of(state)
        self.values = self.coefficients.estimates
        self.predictor = cast(BasisPredictor | LinearClasses, state.predictor)
        self.choice, self._sandwich = choice, sandwich(state, choice)
        self.name = self._sandwich.name if self._sandwich else ""
        self.df: float = self._sandwich.df if self._sandwich else self.predictor.df

    @cached
    def root(self) -> Matrix:
        """The covariance is ``root @ root.T``. A coefficient that is not finite has a row of NaN."""
        root = self.predictor.reported(self._sandwich.root if self._sandwich else self.predictor.root)
        root[~np.isfinite(self.values)] = np.nan
        return root

    @property
    def df_differ(self) -> bool:
        """Whether each combination of the coefficients has degrees of freedom of its own."""
        own = getattr(self.predictor, "satterthwaite", None)
        return bool(self._sandwich.adjustment if self._sandwich else own)

    @cached
    def coefficient_df(self) -> Vector:
        """The degrees of freedom of each coefficient's test and limits."""
        if not self.df_differ:
            return np.full(len(self.values), float(self.df))
        return self.combination_df(np.eye(len(self.values)))

    def combination_df(self, matrix: Matrix) -> Vector:
        """The degrees of freedom of each row's linear combination of the coefficients."""
        return (self._sandwich or self.predictor).combination_df(matrix)

    def wald(self, matrix: Matrix, sides: Vector | float = 0.0) -> tuple[float, float, float]:
        """The chi-square of ``matrix @ values = sides``, that scaled for the F test, and its denominator df.

        The first is NaN for a singular covariance, and the second also if there are too few clusters.
        """
        used = np.flatnonzero(matrix.any(axis=0))
        if not len(matrix) or np.isinf(self.values[used]).any():
            return math.nan, math.nan, math.nan
        df, factor = self._df_and_factor(matrix)
        chisq = wald(matrix[:, used] @ self.values[used] - sides, matrix[:, used] @ self.root[used])
        return chisq, chisq * factor if factor > 0 else math.nan, df

    def _df_and_factor(self, matrix: Matrix) -> tuple[float, float]:
        if self._sandwich and self._sandwich.adjustment:
            return self._sandwich.adjustment.hypothesis(matrix)
        if self._sandwich and math.isfinite(self._sandwich.most_equations):
            return self.df, float(len(matrix) <= self._sandwich.most_equations)
        df = self.df if self.name else self.predictor.hypothesis_df(matrix)
        return df if math.isfinite(df) else self.state.statistics.df_residual, 1.0

    def tests(self) -> CoefficientTests:
        """The Wald test that each coefficient is zero."""
        if (unit := self.coefficients.unit_errors) is not None and not self.name:
            error = self.state.statistics.sigma * unit
        else:
            error = column_norms(self.root.T)
        error[~np.isfinite(self.values)] = np.nan
        with np.errstate(divide="ignore", invalid="ignore"):  # a perfect fit has errors of zero
            statistic = self.values / error
        p_value = 2 * stdtr(self.coefficient_df, -np.abs(statistic))
        return CoefficientTests(self.values, error, statistic, p_value)

    def limits(self, level: float) -> pd.DataFrame:
        """Each coefficient's Wald limits: ``lower`` and ``upper``."""
        half = stdtrit(self.coefficient_df, 0.5 + proportion("level", level) / 2) * self.tests().std_error
        limits = {"lower": self.values - half, "upper": self.values + half}
        return pd.DataFrame(limits, self.coefficients.index())


def wald_frame(estimate: Vector, error: Vector, df: Vector, level: float) -> pd.DataFrame:
    """Estimates with their errors and df, the test that each is zero, and their limits."""
    with np.errstate(divide="ignore", invalid="ignore"):  # a perfect fit has errors of zero
        statistic = estimate / error
    half, p = stdtrit(df, 0.5 + level / 2) * error, 2 * stdtr(df, -np.abs(statistic))
    columns = {"estimate": estimate, "std_error": error, "df": df, "statistic": statistic, "p_value": p}
    return pd.DataFrame(columns | {"lower": estimate - half, "upper": estimate + half})


def coefficients_of(state: FitState) -> Coefficients:
    """The fit's coefficients, or the reason that it has none."""
    if state.coefficients:
        return state.coefficients
    if state.predictor.separated:
        raise Undefined(
            "There is separation among the classes, so the coefficients have no finite estimate. "
            "predict and predict_proba still work; for two classes, fs.glm names the terms that separate."
        )
    state.require(Feature.STANDARD_ERRORS)  # a classifier says which methods have coefficients
    raise Undefined(
        f"{state.call} has no coefficients, as it does not estimate an effect for each term. "
        "Compare two fits with fs.compare, or use fs.bootstrap with a statistic."
    )


def has_errors(state: FitState, needed: bool = False) -> bool:
    """Whether the fit has standard errors. If they are ``needed``, one without them says why."""
    if needed:
        state.require(Feature.STANDARD_ERRORS)
        if state.predictor.separated:
            coefficients_of(state)
    lost = state.predictor.separated and state.coefficients is None
    return not (lost or Feature.STANDARD_ERRORS in state.method.lacks)


def estimates_of(state: FitState, choice: CovarianceChoice = OWN_COVARIANCE) -> Estimates:
    """``Estimates``, for a use that needs standard errors."""
    estimates = Estimates(state, choice)
    state.require(Feature.STANDARD_ERRORS)
    return estimates


def relations(factor: QRFactor, aliased: Mask, limit: float) -> Matrix:
    """Each aliased column as a combination of the others, with shape (aliased, others).

    ``limit`` is the reciprocal of the columns' relative rounding error.
    """
    x, rank = factor.x, int((~aliased).sum())
    both = triangle_of(np.hstack([x[:, ~aliased], x[:, aliased]]))
    inverse = unshift(solve_triangular(both[:rank, :rank], np.eye(rank)), factor.shift[~aliased])
    multiples = inverse @ both[:rank, rank:]
    multiples[:1] += factor.shift[aliased]
    sizes = column_norms(factor.about(0).x)
    rounding = (sizes[aliased] + sizes[~aliased] @ np.abs(multiples)) / limit
    return np.where(np.abs(multiples) > np.outer(column_norms(inverse.T), rounding), multiples, 0.0).T


def alias_table(state: FitState) -> pd.DataFrame:
    """A row for each aliased column of the model matrix, and a column for each of the others."""
    if state.family.is_joint:
        return pd.concat(_of_part(state, part) for part in parts_of(state)).fillna(0.0)
    names, limits = pd.Index(state.design.column_names, name="term"), aliasing_limits(state.design)
    factor = None
    if state.method.unpenalised:
        aliased = aliased_columns(state)
    else:  # a penalty can give every column an estimate
        factor = reduce_rows(state.frame, np.empty((state.n, 0)))
        aliased = ~np.isin(np.arange(len(names)), solve(factor, limits).kept)
    multiples = np.zeros((aliased.sum(), (~aliased).sum()))
    if "aliases" in state.statistics.given:  # as in a fit that was saved without its rows
        multiples = state.statistics["aliases"]
    elif multiples.size:
        if factor is None and state.predictor.separated:  # its own factor leaves out the separated rows
            factor = reduce_rows(state.frame, np.empty((state.n, 0)))
        multiples = relations(factor or state.workings.basis.factor, aliased, limits.min())
    return pd.DataFrame(multiples, names[aliased], list(names[~aliased]))


def _of_part(state: FitState, part: PartColumns) -> pd.DataFrame:
    """The same within one part. With a hurdle, only the rows that are not zero inform the others."""
    design, family = part.design, cast(JointFamily, state.family)
    names = pd.Index([part.prefix + name for name in design.column_names], name="term")
    aliased = np.isnan(cast(Coefficients, state.coefficients).estimates[part.matrix])
    multiples = np.zeros((aliased.sum(), (~aliased).sum()))
    if multiples.size:
        rows = state.frame.rows
        used = (rows.y != 0) | (part.name == "zero" or not family.zeros or family.is_mixture)
        factor = reduce(rows.parts.get(part.name, rows), None, used.astype(float), intercept=design.intercept)
        multiples = relations(factor, aliased, aliasing_limits(design).min())
    return pd.DataFrame(multiples, names[aliased], list(names[~aliased]))


def aliased_columns(state: FitState) -> Mask:
    """Whether each column of an unpenalised fit's model matrix is aliased."""
    every = np.arange(len(state.design.column_names))
    if (own := state.coefficients) is None:
        return ~np.isin(every, cast(LeastSquares, state.workings.basis).solution.kept)
    return np.isin(every, (every if own.columns is None else own.columns)[np.isnan(own.estimates)])


def alias_notes(state: FitState) -> list[str]:
    """A sentence that gives the first few relations, if any column is aliased."""
    if not np.isnan(coefficients_of(state).estimates).any():
        return []
    table = alias_table(state)
    written = [f"{name} = {_combination(row)}" for name, row in table.head(MOST_SHOWN).iterrows()]
    rest = " fs.alias(fit) lists them all." if len(table) > MOST_SHOWN else ""
    where = "these rows" + (", apart from the absorbed effects" if state.design.absorbed else "")
    return [f"Aliased in {where}: {'; '.join(written)}.{rest}"]


def _combination(row: pd.Series) -> str:
    parts = []
    for name, multiple in row[row != 0].items():
        size = f"{abs(multiple):.6g}"
        part = size if str(name).endswith("(Intercept)") else f"{size} * {name}".removeprefix("1 * ")
        parts.append(f"{'-' if multiple < 0 else '+'} {part}")
    if len(parts) > MOST_SHOWN:
        return f"a combination of {len(parts)} columns"
    return " ".join(parts).removeprefix("+ ") or "0"
