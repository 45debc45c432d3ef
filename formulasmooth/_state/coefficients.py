"""The coefficients of a regression on a basis."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from formulasmooth._base.arrays import Matrix, Vector
from formulasmooth._formula import Design


class BasisTerm(NamedTuple):
    """A term's columns in the basis."""

    name: str
    variables: frozenset[str]
    columns: slice
    smooth: str | None = None  # for one curve of a smooth, the smooth's name
    edf: float = math.nan  # of that curve


class CoefficientPath(NamedTuple):
    """The coefficients of a penalised fit at a range of penalties."""

    estimates: pd.DataFrame  # a row per penalty
    edf: Vector
    spreads: Vector  # the standard deviation of each column, which makes the sizes comparable


@dataclass(frozen=True, eq=False)
class Coefficients:
    """Named estimates. NaN marks an aliased column, and infinity one that has no estimate.

    The estimates are those of the columns of ``FitState.points``, unless ``to_reported`` is given. That
    matrix then maps the coefficients of those columns, ``of_basis``, to the ones that R reports.
    """

    names: Sequence[str]
    estimates: Vector
    smooths: tuple[BasisTerm, ...] = ()  # the terms that follow those of the model matrix
    of_basis: Vector | None = None
    to_reported: Matrix | None = None
    path: Callable[[], CoefficientPath] | None = None
    # The classical standard errors at dispersion 1, if the model has them without a covariance.
    unit_errors: Vector | None = None

    @property
    def basis_estimates(self) -> Vector:
        """The coefficients of the columns of ``FitState.points``."""
        return self.estimates if self.of_basis is None else self.of_basis

    def terms(self, design: Design) -> list[BasisTerm]:
        """Every term but the intercept."""
        return [*(BasisTerm(*term) for term in design.terms), *self.smooths]

    def index(self) -> pd.Index:
        """The names, to label a table."""
        return pd.Index(self.names, name="term")
