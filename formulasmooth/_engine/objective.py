"""A log-likelihood in K linear predictors, as the sums that one pass over the rows gives.

A family gives each row's derivatives, and this module multiplies them by the model matrices (Wood, Pya and
Säfken 2016, section 3.1). The coefficients are the q effects of any groups, which act on the first linear
predictor alone, and then those of the p dense columns.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import combinations_with_replacement
from typing import Any, NamedTuple, Protocol, Self, cast

import numpy as np

from formulasmooth._base import Matrix, Positions, R, Vector, blocks, cached, dot, each, fieldwise
from formulasmooth._engine.leverage import FEW_PREDICTORS
from formulasmooth._engine.rows import LARGEST_SUM, POOL_WIDTH
from formulasmooth._families.density import Density, RowFamily
from formulasmooth._numerics import BlockColumns, CrossProducts, Elimination, products_of
from formulasmooth._terms.grouped import lower_triangle

BLOCK_ROWS = 16384  # a family's temporary arrays then stay in the processor's cache
WHOLE_ROWS = 4 * BLOCK_ROWS  # with no more, blocks save less than it costs to gather their values
DIFFERENCE = 3e-5  # of a linear predictor; a central difference of the information then has nine digits
BLOCK_NUMBERS = 2**17  # a block of 1 MB stays in the processor's cache
LEAST_BLOCK_ROWS = 256  # matrix products on fewer rows are inefficient


class LinearPredictor(NamedTuple):
    """One linear predictor: ``x @ coefficients[places] + offset``."""

    x: Matrix  # shape (n, m), or (1, m) if it is the same in every row
    places: Positions  # of its coefficients among the dense ones. Two linear predictors may share some
    offset: Vector | None = None
    unit: float = 1.0  # a change in it that is neither large nor small

    def totals(self, values: Matrix) -> Matrix:
        """``x' values``, for a vector or a matrix."""
        return self.x.T @ (values if len(values) == len(self.x) else values.sum(axis=0, keepdims=True))

    def take(self, rows: Any) -> "LinearPredictor":
        x, offset = (own if own is None or len(own) == 1 else own[rows] for own in (self.x, self.offset))
        return self._replace(x=cast(Matrix, x), offset=offset)


class Summed(NamedTuple):
    """Minus twice the log-likelihood, the score, and the observed information in three blocks."""

    deviance: float
    score: Vector  # (q + p,)
    information: Matrix  # (p, p)
    link: Matrix  # (q, p)
    products: CrossProducts | None = None  # (q, q)


class Objective(Protocol):
    """A likelihood to be maximised. It need not be a sum over the rows."""

    @property
    def unit(self) -> float:
        """The size of a change in deviance that one observation can make."""

    def at(self, coefficients: Vector, /) -> Summed | None:
        """One pass, or None if the coefficients are impossible."""


class MarginalObjective(Objective, Protocol):
    """One with the third derivatives that a search for penalties or variances needs."""

    def determinant_gradient(self, coefficients: Vector, root: Matrix, groups: Elimination | None) -> Vector:
        """The gradient of ``tr(V H)`` in the coefficients, where H is the information and V is held.

        V is ``root @ root.T``, plus the inverse of ``groups`` in the block of the effects.
        """


class FunctionObjective(NamedTuple):
    """An objective with no penalty to choose, whose pass is this function."""

    at: Callable[[Vector], Summed | None]
    unit: float


@dataclass(frozen=True, eq=False)
class ResponseRows:
    """Rows in memory. A row's log-likelihood is multiplied by its weight."""

    family: RowFamily
    y: Vector
    weights: Vector | None
    linear: Sequence[LinearPredictor]
    width: int  # p
    groups: BlockColumns | None = None  # with no dense columns

    @cached
    def sparse(self) -> Any:
        """The groups' columns."""
        return cast(BlockColumns, self.groups).sparse()

    def take(self, rows: Any) -> "ResponseRows":
        weights = None if self.weights is None else self.weights[rows]
        linear, groups = [own.take(rows) for own in self.linear], self.groups and self.groups.take(rows)
        return replace(self, y=self.y[rows], weights=weights, linear=linear, groups=groups)

    def predictors(self, coefficients: Vector) -> list[Vector]:
        """The linear predictors. Without the effects, the coefficients give the population's."""
        q = len(coefficients) - self.width
        eta = [own.x @ coefficients[q + own.places] for own in self.linear]
        if q and self.groups:
            eta[0] = eta[0] + self.groups.times(coefficients[:q])
        offsets = (own.offset for own in self.linear)
        return [at if offset is None else at + offset for at, offset in zip(eta, offsets, strict=True)]

    def density(self, eta: Sequence[Vector]) -> Density:
        """The weighted log-likelihood of each row."""

        def of_block(rows: slice) -> Density:
            with np.errstate(all="ignore"):  # a step that is too long overflows, and is then refused
                own = self.family.density(self.y[rows], [at if len(at) == 1 else at[rows] for at in eta])
                return own if self.weights is None else own.times(self.weights[rows])

        if (n := len(self.y)) <= WHOLE_ROWS:
            return of_block(slice(None))
        out = Density(np.empty(n), np.empty((len(eta), n)), np.empty((len(eta), len(eta), n)))
        for rows in blocks(n, BLOCK_ROWS):  # a block takes less time than it would to hand it to a thread
            out.log[rows], out.score[:, rows], out.information[:, :, rows] = of_block(rows)
        return out

    def first_information(self, coefficients: Vector) -> Vector:
        """Each row's about the first linear predictor, on which the groups act."""
        return self.density(self.predictors(coefficients)).information[0, 0]

    def totals(self, slopes: Matrix) -> Vector:
        """From the (K, n) derivatives in the linear predictors, those in the dense coefficients."""
        out = np.zeros(self.width)
        for own, slope in zip(self.linear, slopes, strict=True):
            out[own.places] += own.totals(slope)
        return out

    def gradient(self, slopes: Matrix) -> Vector:
        """The same in all the coefficients."""
        dense = self.totals(slopes)
        return np.append(self.groups.sums(slopes[0]), dense) if self.groups else dense

    def dense_information(self, information: Matrix) -> tuple[Matrix, Matrix]:
        """From the rows' (K, K, n) information, the dense block and its link with the groups' columns."""
        out = np.zeros((self.width, self.width))
        link = np.zeros((self.groups.shape[1] if self.groups else 0, self.width))
        for k, own in enumerate(self.linear):
            for j, other in enumerate(self.linear[: k + 1]):
                if len(other.x) == 1 and not (self.groups and j == 0):  # a constant needs no matrix product
                    block = np.outer(other.x, own.totals(information[j, k]))
                else:
                    block = other.totals(weighted := own.x * information[j, k][:, None])
                out[other.places[:, None], own.places] += block
                if j < k:
                    out[own.places[:, None], other.places] += block.T
                if self.groups and j == 0:
                    link[:, own.places] += self.sparse.T @ weighted
        return out, link

    def sums(self, coefficients: Vector) -> Summed | None:
        """``Objective.at``."""
        own = self.density(self.predictors(coefficients))
        with np.errstate(all="ignore"):
            deviance, blocks = -2 * float(own.log.sum()), self.dense_information(own.information)
        if not (np.isfinite(deviance) and np.abs(blocks[0]).max(initial=0) < LARGEST_SUM):
            return None
        products = self.groups and products_of(self.groups, own.information[0, 0])
        return Summed(deviance, self.gradient(own.score), *blocks, products or None)

    def spreads(self, root: Matrix) -> list[Matrix]:
        """``predictors`` without the offsets, for each column of a matrix."""
        q = len(root) - self.width
        out = [(root[q + own.places].T @ own.x.T).T for own in self.linear]  # each column is contiguous
        if q and self.groups:
            out[0] = out[0] + self.sparse @ root[:q]
        return out

    def along(self, slopes: Matrix, root: Matrix) -> Matrix:
        """From the (K, n) derivatives in the linear predictors, each row's along the columns of a matrix."""
        pairs = zip(slopes, self.spreads(root), strict=True)
        return cast(Matrix, sum(slope[:, None] * spread for slope, spread in pairs))

    def covariances(self, root: Matrix, groups: Elimination | None) -> Matrix:
        """Those of each row's linear predictors, with shape (K, K, n). The arguments give V."""
        if not self.groups and len(self.y) > BLOCK_ROWS:
            return ResponseRows.reduce(self, lambda rows: rows.covariances(root, None), np.dstack)
        spreads, out = self.spreads(root), np.zeros((len(self.linear), len(self.linear), len(self.y)))
        if groups and self.groups:
            out[0, 0] = groups.unit_variances(self.groups)
        for j, k in combinations_with_replacement(range(len(spreads)), 2):
            out[j, k] = out[k, j] = out[j, k] + np.einsum("ij,ij->i", spreads[j], spreads[k])
        return out

    def information_slopes(self, eta: Sequence[Vector], k: int) -> Matrix:
        """The derivative of each row's information in the k-th linear predictor, by a central difference."""
        step = DIFFERENCE * self.linear[k].unit
        up, down = (self.density([*eta[:k], eta[k] + move, *eta[k + 1 :]]) for move in (step, -step))
        return (up.information - down.information) / (2 * step)

    def determinant_gradient(self, coefficients: Vector, root: Matrix, groups: Elimination | None) -> Vector:
        """As a ``MarginalObjective``'s. Third derivatives are symmetric, which saves differences."""
        eta, slopes = self.predictors(coefficients), np.zeros((len(self.linear), len(self.y)))
        for k, own in enumerate(self.covariances(root, groups)):
            if own.any():
                slopes += np.einsum("jn,ijn->in", own, self.information_slopes(eta, k))
        return self.gradient(slopes)

    def reduce(self, work: Callable[["ResponseRows"], R], merge: Callable[[Any], Any]) -> R:
        """``work`` on blocks of the rows, merged. Groups join the rows, which are then one block."""
        if self.groups or len(self.y) <= BLOCK_ROWS:
            return work(self)
        is_wide = self.width >= 2 * POOL_WIDTH  # a density makes more short calls than Fisher scoring does
        parts = blocks(len(self.y), BLOCK_ROWS)
        return merge(list(each(lambda rows: work(self.take(rows)), parts, pool=is_wide)))


@dataclass(frozen=True, eq=False)
class RowObjective:
    """The objective of rows that ``reduce`` visits, as ``ResponseRows.reduce`` does, wherever they are."""

    reduce: Callable[[Callable[[ResponseRows], Any], Callable[[Any], Any]], Any]
    unit: float = 1.0

    def at(self, coefficients: Vector) -> Summed | None:
        return self.reduce(lambda rows: rows.sums(coefficients) or False, added) or None

    def determinant_gradient(self, coefficients: Vector, root: Matrix, groups: Elimination | None) -> Vector:
        return self.reduce(lambda rows: rows.determinant_gradient(coefficients, root, groups), sum)


def unless_ones(weights: Vector) -> Vector | None:
    """The weights as ``ResponseRows`` takes them."""
    return None if (weights == 1).all() else weights


def added(parts: Sequence[Any]) -> Summed | bool:
    """The sums of several sets of rows. False stands for none, as a merge takes None for a set of no rows."""
    return all(parts) and Summed(*fieldwise(sum, sum, sum, sum)([part[:4] for part in parts]))


@dataclass(frozen=True, eq=False)
class QuadraticObjective:
    """The sums at ``origin``. That should be near the minimum, so that the deviance keeps its digits."""

    origin: Vector
    sums: Summed
    groups: Any  # the sparse (q, q) cross-products
    unit: float

    @classmethod
    def of(cls, rows: ResponseRows, origin: Vector, unit: float) -> Self:
        sums = cast(Summed, rows.sums(origin))
        return cls(origin, sums, group_products(rows, rows.weights), unit)

    def at(self, coefficients: Vector) -> Summed | None:
        sums, step = self.sums, coefficients - self.origin
        score = sums.score - information_times(sums, self.groups, step)
        return sums._replace(deviance=sums.deviance - dot(step, sums.score + score), score=score)

    def determinant_gradient(self, coefficients: Vector, root: Matrix, groups: Elimination | None) -> Vector:
        return np.zeros(len(coefficients))


def group_products(rows: ResponseRows, weights: Vector | None) -> Any:
    """``Z' W Z``, as a sparse matrix."""
    z = rows.sparse
    return z.T @ (z if weights is None else z.multiply(weights[:, None]).tocsr())


def information_times(sums: Summed, groups: Any, right: Matrix) -> Matrix:
    """The information times a vector or a matrix, given its block for the groups."""
    effects, dense = np.split(right, [len(sums.link)])
    top = groups @ effects + sums.link @ dense
    return np.concatenate([top, sums.link.T @ effects + sums.information @ dense])


def row_blocks(n: int, width: int) -> list[slice]:
    """Blocks of rows that fit in the cache with ``width`` numbers for each row."""
    return blocks(n, min(BLOCK_ROWS, max(LEAST_BLOCK_ROWS, BLOCK_NUMBERS // width)))


class SharedColumnRows(ResponseRows):
    """Every block of the information is ``x' W x``. W is positive on the diagonal, and negative off it."""

    def dense_information(self, information: Matrix) -> tuple[Matrix, Matrix]:
        if self.groups:
            return super().dense_information(information)
        x, (first, second) = self.linear[0].x.T, lower_triangle(len(self.linear))
        weights, sums = information[first, second], np.empty((len(first), len(x), len(x)))
        if len(x) < 2 * len(weights):  # the products of two columns then cost less than the weighted columns
            for j, column in enumerate(x):
                sums[:, j, j:] = sums[:, j:, j] = weights @ (column * x[j:]).T
        else:
            for j, root in enumerate(np.sqrt(np.abs(weights))):
                sums[j] = (scaled := root * x) @ scaled.T * (1 if first[j] == second[j] else -1)
        places, out = np.array([own.places for own in self.linear]), np.empty((self.width, self.width))
        down, across = places[first, :, None], places[second, None]
        out[down, across] = out[across, down] = sums
        return out, np.empty((0, self.width))

    def covariances(self, root: Matrix, groups: Elimination | None) -> Matrix:
        if self.groups or len(self.linear) <= FEW_PREDICTORS:
            return super().covariances(root, groups)
        spreads = np.stack(self.spreads(root), axis=1)
        return (spreads @ spreads.mT).T

    def reduce(self, work: Callable[[ResponseRows], R], merge: Callable[[Any], Any]) -> R:
        """The information of one block can be large, so each is merged as it comes."""
        parts = row_blocks(len(self.y), len(self.linear) ** 2)
        if self.groups or len(parts) < 2:
            return work(self)
        return reduce(lambda *pair: merge(pair), each(lambda rows: work(self.take(rows)), parts))
