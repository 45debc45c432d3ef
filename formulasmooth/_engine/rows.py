"""The rows of a generalised linear model, and the sums that one pass of Fisher scoring makes over them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from formulasmooth._base import Matrix, Points, Positions, R, Vector, blocks, cached, dot, each
from formulasmooth._families import Family
from formulasmooth._numerics.qr import BLOCK_ROWS, WIDE, QRFactor, occupied, reduce
from formulasmooth._smoothing.basis import weighted_gram

HELD_NUMBERS = 2**25  # a model matrix of up to 256 MB is kept, and a larger one is rebuilt for each pass
LARGEST_SUM = 1e250  # a larger sum comes from a step that is too long, and could overflow when added up
PILOT_ROWS, PILOT_ROWS_PER_COLUMN = 5000, 100  # a fit to so many is two or three steps from the whole one
# To save overhead, a narrow matrix is read in blocks this many times as long, or twice that.
NARROW_BLOCKS = 4
POOL_WIDTH = 16  # with fewer columns, a block is mostly short calls, and threads slow it


@dataclass(frozen=True)
class Submatrix:
    """Some rows and columns of a matrix, with a shift subtracted from each column. None selects all."""

    points: Points
    shift: Vector
    columns: Positions | slice | None = None
    rows: Positions | None = None
    axes: Matrix | None = None  # if given, the result is multiplied by these

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self.shift) if self.axes is None else self.axes.shape[1]

    def __len__(self) -> int:
        return len(self.points if self.rows is None else self.rows)

    def __getitem__(self, rows: Any) -> Matrix:
        block = self.points[rows if self.rows is None else self.rows[rows]]
        block = block if self.columns is None else block[:, self.columns]
        block = block - self.shift if self.shift.any() else block
        return block if self.axes is None else block @ self.axes

    def take(self, rows: Positions) -> "Submatrix":
        return replace(self, rows=rows if self.rows is None else self.rows[rows])

    def factor(self, weights: Vector | None = None, order: Positions | None = None) -> QRFactor:
        """The QR factor of the weighted matrix, with the shift recorded in it."""
        return replace(reduce(self, None, weights, order=order), shift=self.shift)


class Blocks:
    """A matrix that will be read many times, in blocks of rows without their columns of zeros."""

    def __init__(self, x: Submatrix, order: Positions | None = None, held: int | None = None) -> None:
        n, p = x.shape
        self.x, self.order = x, order
        self.weighted_gram = getattr(x.points, "weighted_gram", weighted_gram)  # they may have a faster way
        parts = blocks(n, BLOCK_ROWS * (1 if p >= WIDE else NARROW_BLOCKS * (2 if p < POOL_WIDTH else 1)))
        self.parts: list[Any] = parts if order is None else [order[part] for part in parts]
        self.fits = n * p <= (HELD_NUMBERS if held is None else held)

    @cached
    def _held(self) -> list[tuple[Any, Matrix]]:
        return list(each(self._load, self.parts)) if self.fits else []

    def _load(self, rows: Any) -> tuple[Any, Matrix]:
        block = self.x[rows]
        used = occupied(block)
        return used, block[:, used]

    def each(self, work: Callable[[Any, Any, Matrix], R]) -> Any:
        """Call ``work(rows, columns, block)`` for each block, on all cores unless the matrix is narrow."""
        held = self._held

        def of_part(i: int) -> R:
            with np.errstate(all="ignore"):  # a step that is too long overflows, and is then refused
                return work(self.parts[i], *(held[i] if held else self._load(self.parts[i])))

        return each(of_part, range(len(self.parts)), pool=self.x.shape[1] >= POOL_WIDTH)

    def times(self, coefficients: Matrix) -> Matrix:
        """The product with a vector or a matrix."""
        out = np.empty((len(self.x), *coefficients.shape[1:]))
        for rows, values in self.each(lambda rows, used, block: (rows, block @ coefficients[used])):
            out[rows] = values
        return out


class DataTotals(NamedTuple):
    """What the iterations need to know of all the responses, prior weights and offsets."""

    n: int
    weight: float
    response: float
    weighted_response: float
    least: float  # of the responses
    greatest: float
    least_offset: float
    greatest_offset: float

    @classmethod
    def of(cls, y: Vector, weights: Vector, offset: Vector) -> "DataTotals":
        ends = (end for v in (y, offset) for end in (v.min(initial=np.inf), v.max(initial=-np.inf)))
        return cls(len(y), weights.sum(), y.sum(), dot(y, weights), *ends)


class WorkingTotals(NamedTuple):
    """What a pass finds of the working values, beside its sums for the next step."""

    pearson: float  # the weighted sum of the squared working residuals
    least_eta: float
    greatest_eta: float


@dataclass(frozen=True, eq=False)
class Pass(ABC):
    """The sums of one pass over the rows. They say all that the iterations need, wherever the rows are."""

    family: Family
    deviance: float
    score: Vector
    gram: Matrix  # X'WX, if it was asked for
    weight: float  # the sum of the working weights
    # Where a further pass is costly, this one also makes the sums that Newton's method needs.
    excess: Matrix | None = field(default=None, kw_only=True)  # the observed information less the expected
    theta: Vector | None = field(default=None, kw_only=True)  # as ``theta_sums`` gives them

    @abstractmethod
    def totals(self) -> WorkingTotals:
        """Pearson's statistic, and the range of the linear predictor."""

    @abstractmethod
    def collect(self) -> "RowPass":
        """The values in each row, or an error if the rows are not in memory."""

    def extreme_means(self) -> Vector:
        """The means at the two ends of the linear predictor."""
        totals = self.totals()
        return self.family.mean(np.array([totals.least_eta, totals.greatest_eta]))

    def on_boundary(self) -> bool:
        """Whether a mean has reached an end of the family's range."""
        return self.family.on_boundary(self.extreme_means())


@dataclass(frozen=True, eq=False)
class RowPass(Pass):
    """A pass over rows in memory, which keeps their working values. Each has shape (n,)."""

    eta: Vector
    weights: Vector
    residuals: Vector

    @cached
    def mu(self) -> Vector:
        return self.family.mean(self.eta)

    def totals(self) -> WorkingTotals:
        with np.errstate(over="ignore"):  # far from the maximum, where it is not used
            pearson = dot(self.weights, self.residuals**2)
        return WorkingTotals(pearson, self.eta.min(initial=np.inf), self.eta.max(initial=-np.inf))

    def collect(self) -> "RowPass":
        return self

    def on_boundary(self) -> bool:
        return self.family.on_boundary(self.family.mean(self.eta))


class ModelRows(ABC):
    """A model matrix with its responses, prior weights and offsets, which are read only by passes."""

    shift: Vector  # what is subtracted from each column
    totals: DataTotals

    @abstractmethod
    def sums(self, family: Family, coefficients: Vector, by_gram: bool = True) -> Pass | None:
        """One pass, or None if a mean is outside the family's range."""

    @abstractmethod
    def reduce(self, work: Callable[["HeldRows"], R], merge: Callable[[Any], Any]) -> R:
        """``work`` on the rows of each partition, merged."""

    @abstractmethod
    def over(self, sums: Pass, work: Callable[["HeldRows", RowPass], R], merge: Callable[[Any], Any]) -> R:
        """``work`` on the rows of each partition and their values in that pass, merged."""

    @abstractmethod
    def factor(self, sums: Pass) -> QRFactor:
        """The QR factor of the model matrix under a pass's working weights."""

    def offset_squares(self, sums: Pass) -> float:
        """The weighted sum of the squared offsets, or a bound on it that takes no pass."""
        return sums.weight * max(-self.totals.least_offset, self.totals.greatest_offset) ** 2


class HeldRows(ModelRows):
    """Rows in memory: all those of a model, or one partition of them."""

    def __init__(self, x: Blocks, y: Vector, weights: Vector, offset: Vector) -> None:
        self.x, self.y, self.weights, self.offset = x, y, weights, offset
        self.shift, self.totals = x.x.shift, DataTotals.of(y, weights, offset)

    def sums(
        self, family: Family, coefficients: Vector, by_gram: bool = True, guess: Vector | None = None
    ) -> RowPass | None:
        """Given a ``guess`` at the linear predictor, the working values are computed there instead.

        The coefficients must then be zero, and the next step is the first least squares fit.
        """
        n, p = self.x.x.shape
        eta, weights, residuals = np.empty(n), np.empty(n), np.empty(n)

        def of_block(rows: Any, used: Any, block: Matrix) -> tuple[float, Any, Vector, Matrix | None]:
            prior, offset = self.weights[rows], self.offset[rows]
            eta[rows] = linear = block @ coefficients[used] + offset if guess is None else guess[rows]
            score, information, deviance = family.working(self.y[rows], linear)
            if guess is not None:
                score += information * (linear - offset)
            weights[rows], residuals[rows] = prior * information, score / information
            square = self.x.weighted_gram(block, weights[rows]) if by_gram else None
            return float(prior @ deviance), used, (prior * score) @ block, square

        deviance, gram, score = 0.0, np.zeros((p, p)), np.zeros(p)
        for part, used, product, square in self.x.each(of_block):
            if not (part < LARGEST_SUM and (np.abs(product) < LARGEST_SUM).all()):
                return None
            deviance += part
            score[used] += product
            if square is not None:
                gram[both(used)] += square
        if not (weights.min(initial=1) > 1 / LARGEST_SUM and weights.max(initial=1) < LARGEST_SUM):
            return None
        return RowPass(family, deviance, score, gram, weights.sum(), eta, weights, residuals)

    def reduce(self, work: Callable[["HeldRows"], R], merge: Callable[[Any], Any]) -> R:
        return work(self)

    def over(self, sums: Pass, work: Callable[["HeldRows", RowPass], R], merge: Callable[[Any], Any]) -> R:
        return work(self, sums.collect())

    def factor(self, sums: Pass) -> QRFactor:
        return self.x.x.factor(sums.collect().weights, self.x.order)

    def offset_squares(self, sums: Pass) -> float:
        return dot(sums.collect().weights, np.square(self.offset))

    def excess_weights(self, own: RowPass, rows: Any) -> Vector:
        """The observed information of these rows, less the expected."""
        slope = own.family.derivatives(self.y[rows], own.eta[rows]).score[1]
        return -self.weights[rows] * slope - own.weights[rows]

    def excess_along(self, own: RowPass, root: Matrix) -> Matrix:
        """``root' X' W X root``, where the diagonal of W holds the ``excess_weights``."""

        def of_block(rows: Any, used: Any, block: Matrix) -> Matrix:
            z = block @ root[used]
            return z.T * self.excess_weights(own, rows) @ z

        return sum(self.x.each(of_block), start=np.zeros((root.shape[1],) * 2))


def pilot_rows(n: int, p: int) -> Positions | None:
    """A random sample of n rows, for a first fit of p coefficients. None if it would save too little."""
    size = max(PILOT_ROWS, PILOT_ROWS_PER_COLUMN * p)
    return np.sort(np.random.default_rng(0).choice(n, size, replace=False)) if 4 * size < n else None


def both(used: Any) -> Any:
    """The index of a block's columns along both sides of a square matrix."""
    return (used, used) if isinstance(used, slice) else np.ix_(used, used)
