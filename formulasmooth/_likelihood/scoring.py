"""One pass of Fisher scoring over the data: the deviance, and the least squares problem for the next step."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from formulasmooth._base.arrays import Matrix, Points, Positions, Vector
from formulasmooth._base.cached import cached
from formulasmooth._base.threads import blocks, each
from formulasmooth._likelihood.families import Family
from formulasmooth._numerics.qr import BLOCK_ROWS, WIDE, QRFactor, occupied, reduce, triangle_of
from formulasmooth._numerics.rank import Solution, solve

R = TypeVar("R")

HELD_NUMBERS = 2**25  # a model matrix of up to 256 MB is kept, and a larger one is rebuilt for each pass
LARGEST_SUM = 1e250  # a larger sum comes from a step that is too long, and could overflow when added up
GRAM_CONDITION = 300  # cross-products square the condition, so this leaves eleven digits
LARGEST_GRAM = 1e200  # sums of squares beyond this or its reciprocal may have overflowed or underflowed
NARROW_BLOCKS = 4  # a narrow matrix is read in blocks this many times as long, to save on overhead
DIFFERENCE_STEP = 1e-4  # for the central difference of the score, whose relative error is then about 1e-8


@dataclass(frozen=True)
class Submatrix:
    """Some rows and columns of a matrix, with a shift subtracted from each column. None selects all."""

    points: Points
    shift: Vector
    columns: Positions | None = None
    rows: Positions | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self.shift)

    def __len__(self) -> int:
        return len(self.points if self.rows is None else self.rows)

    def __getitem__(self, rows: Any) -> Matrix:
        block = self.points[rows if self.rows is None else self.rows[rows]]
        block = block if self.columns is None else block[:, self.columns]
        return block - self.shift if self.shift.any() else block

    def take(self, rows: Positions) -> "Submatrix":
        """The submatrix of these rows."""
        return replace(self, rows=rows if self.rows is None else self.rows[rows])

    def factor(self, y: Matrix | None, weights: Vector | None, order: Positions | None = None) -> QRFactor:
        """The QR factor of the weighted matrix, with the shift recorded in it."""
        return replace(reduce(self, y, weights, order=order), shift=self.shift)


class Blocks:
    """A matrix that will be read many times, in blocks of rows without their columns of zeros."""

    def __init__(self, x: Submatrix, order: Positions | None = None, held: int | None = None) -> None:
        n, p = x.shape
        self.x, self.order = x, order
        self.weighted_gram = getattr(x.points, "weighted_gram", weighted_gram)  # they may have a faster way
        parts = blocks(n, BLOCK_ROWS * (NARROW_BLOCKS if p < WIDE else 1))
        self.parts: list[Any] = parts if order is None else [order[part] for part in parts]
        fits = n * p <= (HELD_NUMBERS if held is None else held)
        self.held = list(each(self._load, self.parts)) if fits else None

    def _load(self, rows: Any) -> tuple[Any, Matrix]:
        block = self.x[rows]
        used = occupied(block)
        return used, block[:, used]

    def each(self, work: Callable[[Any, Any, Matrix], R]) -> Any:
        """Call ``work(rows, columns, block)`` for each block, on all cores."""

        def of_part(i: int) -> R:
            with np.errstate(all="ignore"):  # a step that is too long overflows, and is then refused
                return work(self.parts[i], *(self.held[i] if self.held else self._load(self.parts[i])))

        return each(of_part, range(len(self.parts)))

    def times(self, coefficients: Matrix) -> Matrix:
        """The product with a vector or a matrix."""
        out = np.empty((len(self.x), *coefficients.shape[1:]))
        for rows, values in self.each(lambda rows, used, block: (rows, block @ coefficients[used])):
            out[rows] = values
        return out


class RowPass(NamedTuple):
    """What one pass over the rows gives. The first three have shape (n,), and the others are sums."""

    eta: Vector
    weights: Vector
    residuals: Vector
    deviance: float
    score: Vector
    gram: Matrix  # X'WX, if it was asked for


@dataclass(frozen=True)
class Iterate:
    """The model at one set of coefficients, which belong to the shifted columns.

    ``coefficients`` and ``score`` have shape (p,), and the other vectors have shape (n,).
    """

    coefficients: Vector
    eta: Vector
    weights: Vector  # the working weights
    residuals: Vector  # the working residuals
    deviance: float
    factor: QRFactor
    solution: Solution
    score: Vector  # the log-likelihood's gradient

    @cached
    def root(self) -> Matrix:
        """A square root of the inverse information, of shape (p, rank). Aliased columns' rows are zero."""
        root = np.zeros((len(self.coefficients), self.solution.rank))
        root[self.solution.kept] = self.solution.inverse
        return root

    @cached
    def effects(self) -> Vector:
        """The next scoring step, standardised: in coordinates where the information is the identity.

        It comes from the score, because one huge working residual would swamp it in a QR decomposition.
        """
        return self.score @ self.root


class PartitionedBlocks(ABC):
    """Takes the place of ``Blocks`` if the rows are in partitions, where a pass is a sum over them.

    A state then holds no rows. Its ``eta`` has only the least and the greatest linear predictor.
    """

    @abstractmethod
    def sums(self, scoring: "Scoring", coefficients: Vector) -> RowPass | None:
        """``Scoring.sums``."""

    @abstractmethod
    def over(
        self, scoring: "Scoring", work: Callable[[Any, Any], R], merge: Callable[[Any], Any], state: Any
    ) -> R:
        """``Scoring.over``."""

    @abstractmethod
    def excess(self, state: Iterate) -> Matrix | None:
        """The observed information less the expected, if the state's own pass found it accurately."""


class Scoring:
    """A family's likelihood on a model matrix. The first pass settles which columns are aliased."""

    partitions: PartitionedBlocks | None = None

    def __init__(
        self, family: Family, x: Blocks, y: Vector, weights: Vector, offset: Vector, limits: Vector
    ) -> None:
        self.family, self.x, self.y, self.weights, self.offset = family, x, y, weights, offset
        self.limits = limits
        self.first: Solution | None = None
        self.by_gram = x.x.shape[1] > 0
        self.partitions = x if isinstance(x, PartitionedBlocks) else None

    @cached
    def mean_weight(self) -> float:
        return float(self.weights.mean())

    def over(self, work: Callable[[Any, Any], R], merge: Callable[[Any], Any], state: Any = None) -> R:
        """``work(scoring, state)``, where both hold one partition's rows, merged over the partitions."""
        return self.partitions.over(self, work, merge, state) if self.partitions else work(self, state)

    def at(self, coefficients: Vector, guess: Vector | None = None) -> Iterate | None:
        """The state at these coefficients, or None if a mean is outside the family's range.

        Given a ``guess`` at the linear predictor, the working values are computed there instead. The
        coefficients must then be zero, and the state's step is the first least squares fit.
        """
        sums = self.sums(coefficients, guess)
        return None if sums is None else self.state(coefficients, sums)

    def state(self, coefficients: Vector, sums: RowPass) -> Iterate:
        """The state from a pass that is already made."""
        return Iterate(coefficients, *sums[:4], *self._reduce(sums.gram, sums.weights), sums.score)

    def sums(self, coefficients: Vector, guess: Vector | None = None) -> RowPass | None:
        """The pass over the rows that ``at`` makes."""
        if self.partitions:
            return self.partitions.sums(self, coefficients)
        family, n, p = self.family, len(self.y), len(coefficients)
        eta, weights, residuals = np.empty(n), np.empty(n), np.empty(n)

        def of_block(rows: Any, used: Any, block: Matrix) -> tuple[float, Any, Vector, Matrix | None]:
            prior, offset = self.weights[rows], self.offset[rows]
            eta[rows] = linear = block @ coefficients[used] + offset if guess is None else guess[rows]
            score, information, deviance = family.working(self.y[rows], linear)
            if guess is not None:
                score += information * (linear - offset)
            weights[rows], residuals[rows] = prior * information, score / information
            square = self.x.weighted_gram(block, weights[rows]) if self.by_gram else None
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
        return RowPass(eta, weights, residuals, deviance, score, gram)

    def totals(self, values: Vector) -> Vector:
        """The sum over the rows of each column times these values."""
        out = np.zeros(self.x.x.shape[1])
        for used, part in self.x.each(lambda rows, used, block: (used, values[rows] @ block)):
            out[used] += part
        return out

    def curvature(self, state: Iterate) -> Matrix:
        """The observed information, in the coordinates where the expected information is the identity."""
        known = self.known_curvature(state)
        return self._summed_curvature(state) if known is None else known

    def known_curvature(self, state: Iterate) -> Matrix | None:
        """``curvature``, if it takes no further pass."""
        if not self.partitions or (excess := self.partitions.excess(state)) is None:
            return None
        root = self._column_root(state)
        return np.eye(root.shape[1]) + root.T @ excess @ root

    def _column_root(self, state: Iterate) -> Matrix:
        """The state's root, with a row for each column of the model matrix."""
        return state.root

    def excess_weights(self, state: Iterate | RowPass, rows: Any) -> Vector:
        """The observed information of these rows, less the expected."""
        slope = self.family.derivatives(self.y[rows], state.eta[rows]).score[1]
        return -self.weights[rows] * slope - state.weights[rows]

    def _summed_curvature(self, state: Iterate) -> Matrix:
        return self.over(Scoring._observed, sum, state)

    def _observed(self, state: Iterate) -> Matrix:
        family, root = self.family, state.root

        def of_block(rows: Any, used: Any, block: Matrix) -> Matrix:
            def score(eta: Vector) -> Vector:
                return self.weights[rows] * family.working(self.y[rows], eta).score

            eta = state.eta[rows]
            width = DIFFERENCE_STEP * (np.abs(eta) if family.link.has_units else 1)
            z = block @ root[used]
            return z.T * ((score(eta - width) - score(eta + width)) / (2 * width)) @ z

        return sum(self.x.each(of_block), start=np.zeros((root.shape[1],) * 2))

    def _reduce(self, gram: Matrix, weights: Vector) -> tuple[QRFactor, Solution]:
        x = self.x.x
        quick = from_gram(gram, x.shift, len(x)) if self.by_gram else None
        self.by_gram = quick is not None
        factor = quick.factor if quick else x.factor(None, weights, self.x.order)
        if self.first is None:
            # Columns that cross-products can solve are far from aliased, unless a shift hides their size.
            plain = quick and not x.shift.any() and self.limits.min() > GRAM_CONDITION * len(gram) ** 1.5
            self.first = quick if quick and plain else solve(factor, self.limits)
            return factor, self.first
        kept = self.first.kept
        if len(kept) == len(gram):
            return factor, quick or solve(factor, np.inf)
        solution = solve(QRFactor(triangle_of(factor.x[:, kept]), x.shift[kept], len(x)), np.inf)
        return factor, replace(solution, kept=kept[solution.kept])


def weighted_gram(block: Matrix, weights: Vector) -> Matrix:
    """X'WX. A matrix times its own transpose takes half the work, but needs weights that have roots."""
    if weights.min(initial=0) < 0:
        return block.T * weights @ block
    scaled = block * np.sqrt(weights)[:, None]
    return scaled.T @ scaled


def both(used: Any) -> Any:
    """The index of a block's columns along both sides of a square matrix."""
    return (used, used) if isinstance(used, slice) else np.ix_(used, used)


def from_gram(gram: Matrix, shift: Vector, n: int, limit: float = GRAM_CONDITION) -> Solution | None:
    """The QR triangle from the Cholesky factor of X'WX, which is quicker. None if that is inaccurate."""
    triangle, failed = dpotrf(gram)
    if failed or not 1 / LARGEST_GRAM < gram.diagonal().min() <= gram.diagonal().max() < LARGEST_GRAM:
        return None
    inverse, every = dtrtri(triangle)[0], np.arange(len(gram))
    condition = math.sqrt((np.square(inverse).sum(axis=1) * gram.diagonal()).max())
    if not condition < limit:
        return None
    return Solution(every, QRFactor(triangle, shift, n), inverse, condition, every[:0])
