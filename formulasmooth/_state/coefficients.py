"""The coefficients of a regression on a basis."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from formulasmooth._base import Positions, Vector
from formulasmooth._formula import Design, Term, label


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
