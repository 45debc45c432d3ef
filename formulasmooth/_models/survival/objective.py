"""The rows of each survival model, as the engine's objective."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from formulasmooth._base import Matrix, R, Vector
from formulasmooth._engine import ResponseRows, Summed
from formulasmooth._engine.objective import LinearPredictor
from formulasmooth._numerics import Elimination, QRFactor, reduce
from formulasmooth._numerics.coupled import CoupledElimination, CoupledProducts

NO_INFORMATION = 1e-11  # the share of a column's sum of squares that rounding can leave as its information


@dataclass(frozen=True, eq=False)
class TimeRows(ResponseRows):
    """Those of a parametric model. Any coefficient after the columns' is the logarithm of the scale."""

    def with_columns(self, x: Matrix) -> "TimeRows":
        """The same rows with this model matrix."""
        (mean, scale), count = self.linear, x.shape[1]
        places = count + np.arange(len(scale.places))
        linear = mean._replace(x=x, places=np.arange(count)), scale._replace(places=places)
        return replace(self, linear=linear, width=count + len(places))

    def factor(self, x: Matrix, intercept: bool) -> QRFactor:
        """A triangular factor of some columns, in which those that have no estimate are aliased."""
        return reduce(x, None, self.weights, intercept=intercept)

    def starts(self, free: Any) -> Iterator[Vector]:
        """Least squares, as if no time were censored."""
        (mean, scale), out = self.linear, np.zeros(self.width)
        x, y = mean.x[:, free], self.y[:, 1] - (0 if mean.offset is None else mean.offset)
        out[mean.places[free]] = own = np.linalg.lstsq(x.T @ x, x.T @ y)[0]
        out[scale.places] = math.log(max(np.std(y - x @ own) / mean.unit, 0.1))
        yield out


@dataclass(frozen=True, eq=False)
class ConditionalRows(ResponseRows):
    """Those whose likelihood is no sum over rows. The family is Cox's, or that of matched sets."""

    family: Any

    def with_columns(self, x: Matrix) -> "ConditionalRows":
        own = LinearPredictor(np.ascontiguousarray(x), np.arange(x.shape[1]), self.linear[0].offset)
        return replace(self, linear=[own], width=x.shape[1])

    def take(self, rows: Any) -> "ResponseRows":
        return replace(super().take(rows), family=self.family.take(rows))

    def reduce(self, work: Callable[[ResponseRows], R], merge: Callable[[Any], Any]) -> R:
        return work(self)

    def at(self, coefficients: Vector) -> Any:
        """The likelihood at these coefficients."""
        return self.family.at(self.predictors(coefficients)[0])

    def factor(self, x: Matrix, intercept: bool) -> QRFactor:
        """Cholesky's, of the information at zero. A column that is constant in every risk set has none."""
        null = self.family.at(np.zeros(len(x)))
        information = null.information(np.ascontiguousarray(x))
        sizes = np.einsum("i,ij,ij->j", null.expected, x, x)
        triangle = np.zeros(information.shape)
        for j, size in enumerate(sizes):
            left = information[j, j:] - triangle[:j, j] @ triangle[:j, j:]
            if left[0] > NO_INFORMATION * size:
                triangle[j, j:] = left / math.sqrt(left[0])
        return QRFactor(triangle, np.zeros(len(sizes)), len(x))

    def starts(self, free: Any) -> Iterator[Vector]:
        yield np.zeros(self.width)

    def first_information(self, coefficients: Vector) -> Vector:
        return self.at(coefficients).expected

    def sums(self, coefficients: Vector) -> Summed | None:
        x, q = self.linear[0].x, len(coefficients) - self.width
        with np.errstate(all="ignore"):  # a step that is too long leaves a risk set no weight
            own = self.at(coefficients)
            deviance = -2 * own.log_likelihood
            whole = own.information(replace(self.groups, dense=x).sparse() if self.groups else x)
        if not (math.isfinite(deviance) and np.isfinite(whole).all()):
            return None
        products = CoupledProducts.of(self.groups.shapes, whole[:q, :q]) if self.groups else None
        return Summed(deviance, self.gradient(own.score[None]), whole[q:, q:], whole[:q, q:], products)

    def spreads(self, root: Matrix) -> list[Matrix]:
        """Each row is contiguous, as the sums over the risk sets read whole rows."""
        dense = self.linear[0].x @ root[len(root) - self.width :]
        return [dense + self.sparse @ root[: -self.width or None] if len(root) > self.width else dense]

    def traced(self, method: Callable[[Matrix], Vector], root: Matrix, groups: Elimination | None) -> Vector:
        """A ``method`` that is a sum over the columns of the whole covariance's root, a few at a time."""
        if groups:
            own = cast(CoupledElimination, groups).covariance_root()
            root = np.hstack([root, np.pad(own, ((0, self.width), (0, 0)))])
        parts = np.array_split(root, 1 + root.shape[1] // 32, axis=1)
        return np.add.reduce([method(*self.spreads(own)) for own in parts])

    def determinant_gradient(self, coefficients: Vector, root: Matrix, groups: Elimination | None) -> Vector:
        return self.gradient(self.traced(self.at(coefficients).trace_gradient, root, groups)[None])


EventRows = TimeRows | ConditionalRows
