"""The predictor gives a fit's value at any rows. A live fit predicts with it, and a saved fit stores it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from formulasmooth._base import Deferred, Error, Mask, Matrix, Points, Positions, Vector, listing, one_of
from formulasmooth._engine import Submatrix
from formulasmooth._engine.separation import limit_of
from formulasmooth._formula import Design, DesignRows, Term, label
from formulasmooth._numerics import unshift
from formulasmooth._smoothing.basis import Relations, linear_values
from formulasmooth._smoothing.protocol import NO_DERIVATIVE, Smoother
from formulasmooth._state.labels import Labels
from formulasmooth._state.random_columns import RandomColumns


class CoefficientPath(NamedTuple):
    """The coefficients of a penalised fit at a range of penalties."""

    estimates: pd.DataFrame  # a row per penalty
    edf: Vector
    spreads: Vector  # the standard deviation of each column, which makes the sizes comparable


@dataclass(frozen=True, eq=False)
class Coefficients:
    """Named estimates. NaN marks an aliased column, and infinity one that has no estimate.

    Where those hide the finite values that the columns of ``FitState.points`` have, ``of_basis`` holds them.
    """

    names: Sequence[str] | pd.Index
    estimates: Vector
    smooths: tuple[Term, ...] = ()  # the terms that follow those of the model matrix
    of_basis: Vector | None = None
    # The classical standard errors at dispersion 1, if the model has them without a covariance.
    unit_errors: Vector | None = None
    # The column of the model matrix that each coefficient multiplies, unless each column has just one.
    columns: Positions | None = None
    of_parts: tuple[Term, ...] = ()  # the ordinary terms of a family's other linear predictors

    def of_columns(self, columns: slice | Positions) -> Positions:
        """The positions of the coefficients that multiply these columns."""
        if self.columns is None:
            return np.arange(len(self.estimates))[columns]
        return np.flatnonzero(np.isin(self.columns, np.arange(self.columns.max() + 1)[columns]))

    @property
    def ordinary(self) -> Positions:
        """The positions of the coefficients that belong to no smooth."""
        of_smooths = [j for term in self.smooths for j in self.of_columns(term.columns)]
        return np.setdiff1d(np.arange(len(self.estimates)), of_smooths)

    @property
    def basis_estimates(self) -> Vector:
        """The coefficients of the columns of ``FitState.points``."""
        return self.estimates if self.of_basis is None else self.of_basis

    def terms(self, design: Design) -> list[Term]:
        """Every term but the intercept."""
        return [*design.terms, *self.of_parts, *self.smooths]

    def labels(self) -> list[str]:
        """The names as text. With several equations each is ``class:term``, as in car."""
        if (index := self.index()).nlevels == 1 or len(index.unique(0)) == 1:
            return list(index.get_level_values(-1))
        return [f"{label(equation)}:{term}" for equation, term in index]

    def index(self) -> pd.Index:
        """The names, to label a table."""
        return self.names.copy() if isinstance(self.names, pd.Index) else pd.Index(self.names, name="term")


class SlopeRule(NamedTuple):
    """How to find a fit's slope at any rows."""

    points: Callable[[DesignRows], Any]  # the variance of the fit at these points is the slope's
    smoother: Smoother | None = None  # that of the slope. Without one, the points give its ``values``


class Predictor:
    """What every predictor has. By default it works on the model matrix."""

    coefficients: Coefficients | None = None
    labels: Labels | None = None  # if the response is a class
    relations: Relations | None = None  # among the columns of the model matrix, if some are aliased
    df: float = np.inf  # behind the dispersion; they are infinite if it is known
    holds_rows: ClassVar[bool] = False  # if so, a file holds the rows in its place, and it is made again

    def probe(self, rows: DesignRows) -> list[Matrix]:
        """The fit at these rows and any other numbers by which a rebuilt predictor is checked."""
        raise NotImplementedError

    @property
    def separated(self) -> bool:
        """Whether the likelihood has no maximum, so that some coefficients are infinite."""
        return False

    def points(self, rows: DesignRows) -> Points:
        """Rows as the predictor takes them."""
        return rows

    def basis_terms(self, design: Design) -> list[Term] | None:
        """Every term but the intercept, if the fit is a sum of them on its link scale."""
        return self.coefficients.terms(design) if self.coefficients else None

    def undetermined(self, at: Points) -> Mask:
        """Whether the data leave the fit at each point open, as aliased columns can."""
        return self.relations.broken_by(at) if self.relations else np.zeros(len(at), dtype=bool)

    def unbounded(self, gradients: Matrix) -> Mask:
        """Whether each function with these derivatives in the estimates moves on the way to a limit."""
        return np.zeros(len(gradients), dtype=bool)

    def combination_df(self, matrix: Matrix) -> Vector:
        """The degrees of freedom of each row's combination of the coefficients, under the own covariance."""
        return np.full(len(matrix), float(self.df))

    def hypothesis_df(self, matrix: Matrix) -> float:
        """The denominator df of the F test that all these combinations are zero."""
        return self.df

    def table_rows(self) -> dict[str, str | float]:
        """What a printed fit and a table of models show of this model, beside any coefficients."""
        return {}

    def absorbed_effects(self) -> dict[str, pd.Series]:
        """The effects of each absorbed factor. Most fits have none."""
        return {}

    def slope_rule(self, design: Design, derivative: int | str, of_mean: bool) -> SlopeRule:
        """The slope that ``derivative=`` asks for: of the mean, or else of the linear predictor."""
        one_of("derivative", derivative, (0, 1))
        raise Error(NO_DERIVATIVE)

    def basis_rates(self, rows: DesignRows, rates: Mapping[str, Any]) -> Callable[[Any], Matrix] | None:
        """The derivative of the points as variables change at these rates, unless they are linear in each."""
        return None


@dataclass(frozen=True, eq=False)
class LocalPredictor(Predictor):
    """A smoother of coordinates and its response."""

    smoother: Smoother
    y: Matrix
    holds_rows = True

    def probe(self, rows: DesignRows) -> list[Matrix]:
        return [self.smoother.sweep(self.y, self.points(rows)).values]

    def points(self, rows: DesignRows) -> Points:
        return coordinates_of(rows)

    def slope_rule(self, design: Design, derivative: int | str, of_mean: bool) -> SlopeRule:
        one_of("derivative", derivative, (0, 1))
        return SlopeRule(self.points, self.smoother.derivative())


@dataclass(frozen=True, eq=False, kw_only=True)
class BasisPredictor(Predictor):
    """The linear predictor ``(points - shift) @ estimates``. The shift takes off any large origin."""

    coefficients: Coefficients = field()  # as they are reported
    shift: Vector
    estimates: Vector
    covariance: Deferred[Matrix | None]  # a root of that of the estimates, if the model has standard errors
    df: float = field()
    relations: Relations | None = None
    random: RandomColumns | None = None
    directions: Matrix | None = None  # under separation, those in which the estimates are infinite

    @property
    def separated(self) -> bool:
        return self.directions is not None

    @property
    def root(self) -> Matrix:
        """The root of the covariance, which is NaN if there is none."""
        root = self.covariance.value
        return np.full((len(self.shift), 1), np.nan) if root is None else root

    def at(self, points: Points, variance: bool | Matrix = False) -> tuple[Vector, Vector]:
        """The linear predictor less any offset and, if asked, its variance: the model's own, or a root's."""
        roots = [variance] if isinstance(variance, np.ndarray) else [self.root] if variance else []
        estimates, roots = self._of_mean(self.estimates), list(map(self._of_mean, roots))
        values, variances = linear_values(points, self.shift, estimates, roots)
        return values, variances[0] if roots else np.empty(0)

    def _of_mean(self, rows: Matrix) -> Matrix:
        """The estimates or a root, with zeros in the rows of any linear predictor but the mean's."""
        return rows

    def probe(self, rows: DesignRows) -> list[Matrix]:
        return [self.at(self.points(rows))[0], self.shift]

    def in_the_limit(self, points: Points, eta: Vector) -> Vector:
        """A linear predictor at these points, made infinite where a separating direction moves it."""
        if self.directions is None:
            return eta
        return limit_of(eta, Submatrix(points, self.shift), self.directions)

    def reported(self, root: Matrix) -> Matrix:
        """From a root of the covariance of the estimates, one of the reported coefficients'."""
        return unshift(root, self.shift)


def coordinates_of(rows: DesignRows) -> Matrix:
    """The coordinates, after a column of level codes if there are factors."""
    coordinates = rows.coordinates()
    if coordinates.groups is None:
        return coordinates.x
    unseen = np.flatnonzero(coordinates.groups < 0)
    if len(unseen):
        factors = rows.design.factors
        first = " with ".join(f"{f.name}={f.labels[rows.values[f.name][unseen[0]]]!r}" for f in factors)
        raise Error(
            f"The fit had no rows of {first}, so it has no curve for rows {listing(rows.index[unseen])}. "
            "Each combination of levels is fitted on its own. Leave those rows out."
        )
    return np.column_stack([coordinates.groups, coordinates.x])
