"""The correlation matrix R of errors that come in independent series (Pinheiro and Bates 2000, section 5.3).

R is never formed. Each structure multiplies by it in time linear in the rows, which may be in any order.
Its parameters are unbounded, so the edge of a correlation's range is at infinity.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import scipy
from scipy.linalg import solve_banded

from formulasmooth._base import Matrix, Positions, Vector, are_whole, cached
from formulasmooth._numerics.group_columns import totals_by

EDGE = 1e-3  # a correlation this near the end of its range is at it
LEAST_EIGENVALUE = EDGE / 10  # of an estimate by moments, which need not be a correlation matrix otherwise
NEGLIGIBLE = 1e-8  # pairs of rows with a smaller correlation say nothing of it
MOMENT_STEPS, SETTLED = 50, 1e-10  # for the Gauss-Newton search of one parameter, which takes about five


@dataclass(frozen=True, eq=False)
class Series:
    """Each row's series, from 0 up, and its time. Visits are timed by their positions among all of them."""

    codes: Positions
    times: Any = 0  # without any, the rows of a series are in their own order

    @cached
    def order(self) -> Positions:
        return np.lexsort(np.broadcast_arrays(self.times, self.codes))

    @cached
    def sizes(self) -> Positions:
        return np.bincount(self.codes)

    def pairs(self, lag: int) -> tuple[Positions, Positions]:
        """The earlier and the later of each two rows that are so many places apart in one series."""
        earlier, later = self.order[:-lag], self.order[lag:]
        same = self.codes[earlier] == self.codes[later]
        return earlier[same], later[same]

    @cached
    def previous(self) -> Positions:
        """The row before each. The first of a series has itself."""
        out, (earlier, later) = np.arange(len(self.codes)), self.pairs(1)
        out[later] = earlier
        return out

    def stacks(self) -> Iterator[Positions]:
        """For each length k, the rows of the series that have it, in the shape (series, k)."""
        lengths = self.sizes[self.codes[self.order]]
        return (self.order[lengths == k].reshape(-1, k) for k in np.unique(self.sizes[self.sizes > 0]))

    @cached
    def patterns(self) -> list[tuple[Positions, Positions, Positions]]:
        """Each stack, with the distinct sets of visits that its series have, and which of them each has."""
        found = ((rows, *np.unique(self.times[rows], axis=0, return_inverse=True)) for rows in self.stacks())
        return [(rows, visits, which.ravel()) for rows, visits, which in found]


@dataclass(frozen=True, eq=False)
class Correlation:
    """Independent errors. The other structures replace each of these members."""

    series: Series
    parameters: Vector = field(default_factory=lambda: np.empty(0))
    anchor: Any = None  # any estimate from which the parameters depart

    def by_moments(self, residuals: Vector, weights: Vector, rough: bool = False) -> Self:
        """The structure that best fits the products of residuals of variance 1 (Liang and Zeger 1986).

        A product counts by that of its two weights. A ``rough`` structure serves as the start of a search.
        """
        return self

    @property
    def estimate(self) -> Any:
        """The correlation as it is reported: a number or a matrix."""
        return 0.0

    @property
    def is_at_edge(self) -> bool:
        return False

    @property
    def information(self) -> float:
        """Roughly, the curvature of minus twice the log-likelihood in each parameter."""
        return 2.0 * np.count_nonzero(self.series.sizes > 1)

    def between(self, a: Positions, b: Positions) -> Matrix:
        """The correlations of pairs of rows, each of which lies in one series."""
        return np.equal(a, b).astype(float)

    def raised(self, columns: Matrix, power: float) -> Matrix:
        """The (n, k) columns times ``inv(R)`` for a power of -1, a root of R for 1/2, or its inverse."""
        return columns

    def precisions(self) -> Vector:
        """The diagonal of ``inv(R)``."""
        return np.ones(len(self.series.codes))

    def log_determinant(self) -> float:
        return 0.0

    def gradient(self, columns: Matrix) -> Vector:
        """That of ``log |R| + tr(columns' inv(R) columns)`` in the parameters."""
        return np.empty(0)


@dataclass(frozen=True, eq=False)
class Autoregressive(Correlation):
    """``rho ** abs(t - s)``. Its root is triangular: each error is ``link * previous + scale * innovation``.

    The parameter gives the correlation over one ``step`` of time. That can be negative only if the step is
    an odd number, and every gap a whole number of steps.
    """

    step: float = 1.0
    is_signed: bool = True

    @classmethod
    def of(cls, series: Series) -> Self:
        gaps = np.subtract(*(series.times[rows] for rows in series.pairs(1)[::-1]))
        if gaps.min() % 2 == 1 and are_whole(gaps / gaps.min()):
            return cls(series, np.zeros(1), step=float(gaps.min()))
        return cls(series, np.zeros(1), step=float(np.median(gaps)), is_signed=False)

    def over(self, gaps: Any) -> tuple[Any, Any]:
        """The correlations over these times, and their derivatives in the parameter."""
        steps, [value] = np.abs(gaps) / self.step, self.parameters
        if not self.is_signed:
            decay = steps * np.exp(-value)
            return np.exp(-decay), decay * np.exp(-decay)
        steps, one = np.rint(steps), math.tanh(value)
        shorter = one ** np.maximum(steps - 1, 0) if np.max(steps) > 1 else 1
        return np.where(steps > 0, shorter * one, 1), steps * shorter * (1 - one**2)

    @cached
    def _links(self) -> tuple[Vector, Vector, Vector]:
        """Each row's correlation with the one before it, the derivative of that, and its scale."""
        gaps = self.series.times - self.series.times[self.series.previous]
        links, slopes = self.over(gaps)
        links[gaps == 0] = 0
        return links, slopes, np.sqrt(1 - links**2)

    def by_moments(self, residuals: Vector, weights: Vector, rough: bool = False) -> Self:
        """By least squares on the products at every lag, as in geepack, or roughly on those of neighbours."""
        times, (earlier, later) = self.series.times, self.series.pairs(1)
        near = float(np.clip(np.mean(residuals[earlier] * residuals[later]), -0.99, 0.99))
        size, steps = max(abs(near), 0.05), np.median(times[later] - times[earlier]) / self.step
        start = math.atanh(math.copysign(size ** (1 / steps), near))
        own = replace(self, parameters=np.array([start if self.is_signed else -math.log(-math.log(size))]))
        if rough:
            return own
        lags, tables = min(self.series.sizes.max(), 2 + int(math.log(NEGLIGIBLE, (1 + size) / 2))), []
        weighted = weights * residuals
        for earlier, later in map(self.series.pairs, range(1, lags)):
            gaps, which = np.unique(times[later] - times[earlier], return_inverse=True)
            sums = (np.bincount(which, each[earlier] * each[later]) for each in (weights, weighted))
            tables.append([gaps, *sums])
        gaps, counts, totals = np.hstack(tables)
        for _ in range(MOMENT_STEPS):
            values, slopes = own.over(gaps)
            move = slopes @ (totals - counts * values) / max(counts @ slopes**2, np.finfo(float).tiny)
            if abs(move) < SETTLED or own.is_at_edge:
                break
            own = replace(own, parameters=own.parameters + np.clip(move, -0.5, 0.5))
        return own

    @property
    def estimate(self) -> float:
        one = float(self.over(self.step)[0])
        return math.copysign(abs(one) ** (1 / self.step), one)

    @property
    def is_at_edge(self) -> bool:
        sizes = np.abs(self._links[0][self.series.pairs(1)[1]])
        return bool(sizes.min() > 1 - EDGE or (sizes.max() < EDGE and not self.is_signed))

    @property
    def information(self) -> float:
        _, slopes, scales = self._links
        return max(2 * float(np.sum((slopes / scales) ** 2)), 1)

    def between(self, a: Positions, b: Positions) -> Matrix:
        return self.over(self.series.times[a] - self.series.times[b])[0]

    def _sparse(self, on_previous: Vector, on_own: Vector) -> Any:
        """The matrix that has these entries in each row."""
        n, entries = len(on_own), np.column_stack([on_previous, on_own]).ravel()
        places = np.column_stack([self.series.previous, np.arange(n)]).ravel()
        return scipy.sparse.csr_array((entries, places, 2 * np.arange(n + 1)), (n, n))

    @cached
    def _whitening(self) -> Any:
        links, _, scales = self._links
        return self._sparse(-links / scales, 1 / scales)

    def raised(self, columns: Matrix, power: float) -> Matrix:
        if power < 0:
            whitened = self._whitening @ columns
            return self._whitening.T @ whitened if power == -1 else whitened
        (links, _, scales), order, out = self._links, self.series.order, np.empty(columns.shape)
        bands = [np.ones(len(links)), -np.roll(links[order], -1)]
        out[order] = solve_banded((1, 0), bands, (columns * scales[:, None])[order])
        return out

    def precisions(self) -> Vector:
        links, _, scales = self._links
        return scales**-2 + np.bincount(self.series.previous, (links / scales) ** 2, len(links))

    def log_determinant(self) -> float:
        return 2 * float(np.log(self._links[2]).sum())

    def gradient(self, columns: Matrix) -> Vector:
        links, slopes, scales = self._links
        change = self._sparse(-slopes / scales**3, slopes * links / scales**3) @ columns
        return 2 * np.array([np.vdot(self._whitening @ columns, change) - slopes @ (links / scales**2)])


@dataclass(frozen=True, eq=False)
class Exchangeable(Correlation):
    """One correlation for every two rows of a series.

    R has one eigenvalue for each series' mean, and ``1 - rho`` for all departures from those. The parameter
    is the logarithm of the ratio of the two in the longest series.
    """

    @property
    def estimate(self) -> float:
        excess = math.expm1(self.parameters[0])
        return float(excess / (excess + self.series.sizes.max()))

    @cached
    def _eigenvalues(self) -> tuple[Vector, float]:
        ratio, sizes = math.exp(self.parameters[0]), self.series.sizes
        within = sizes.max() / (ratio - 1 + sizes.max())
        return within * (1 - sizes / sizes.max() + ratio * sizes / sizes.max()), within

    def by_moments(self, residuals: Vector, weights: Vector, rough: bool = False) -> Self:
        sizes, codes, both = self.series.sizes, self.series.codes, (weights * residuals, weights)
        rho = np.divide(*((np.bincount(codes, each) ** 2).sum() - each @ each for each in both))
        mean, within = np.maximum([1 + (sizes.max() - 1) * rho, 1 - rho], 0.05 if rough else LEAST_EIGENVALUE)
        return replace(self, parameters=np.log([mean / within]))

    @property
    def is_at_edge(self) -> bool:
        return bool(min(self._eigenvalues[0].min(), self._eigenvalues[1]) < EDGE)

    def between(self, a: Positions, b: Positions) -> Matrix:
        return np.where(a == b, 1, self.estimate)

    def raised(self, columns: Matrix, power: float) -> Matrix:
        (means, within), codes, sizes = self._eigenvalues, self.series.codes, self.series.sizes
        shares = (means**power - within**power) / sizes
        out = (totals_by(codes, columns, len(sizes)) * shares[:, None]).take(codes, axis=0)
        out += within**power * columns
        return out

    def precisions(self) -> Vector:
        (means, within), sizes = self._eigenvalues, self.series.sizes
        return ((1 / means + (sizes - 1) / within) / sizes)[self.series.codes]

    def log_determinant(self) -> float:
        means, within = self._eigenvalues
        return float(np.log(means).sum() + (len(self.series.codes) - len(means)) * math.log(within))

    def gradient(self, columns: Matrix) -> Vector:
        (means, within), codes, sizes = self._eigenvalues, self.series.codes, self.series.sizes
        of_means = np.square(totals_by(codes, columns, len(sizes))).sum(axis=1) / sizes
        in_means = (sizes - 1) @ ((1 - of_means / means) / means)
        in_within = (len(codes) - len(sizes) - (np.vdot(columns, columns) - of_means.sum()) / within) / within
        return (in_means - in_within) * within**2 * np.exp(self.parameters) / sizes.max()


@dataclass(frozen=True, eq=False)
class Unstructured(Correlation):
    """A correlation for every two visits. It takes one decomposition for each pattern of visits.

    Its root is ``anchor`` times a triangle that has ones on its diagonal and the parameters below that, with
    each row then scaled to length 1.
    """

    visits: Any = None  # their labels

    @cached
    def _root(self) -> tuple[Matrix, Matrix]:
        """The root, and the lengths by which its rows were divided."""
        triangle = np.eye(len(self.anchor))
        triangle[np.tril_indices(len(triangle), -1)] = self.parameters
        lengths = np.linalg.norm(root := self.anchor @ triangle, axis=1, keepdims=True)
        return root / lengths, lengths

    @cached
    def estimate(self) -> Matrix:
        return self._root[0] @ self._root[0].T

    @cached
    def _spectra(self) -> list[tuple[Positions, Matrix, Matrix, Positions]]:
        """Each stack of series, the eigenvalues and vectors of its patterns, and each series' pattern."""
        return [
            (rows, *np.linalg.eigh(self.estimate[visits[:, :, None], visits[:, None]]), which)
            for rows, visits, which in self.series.patterns
        ]

    def _powers(self, power: float) -> Iterator[tuple[Positions, Matrix]]:
        """Each stack of series, with that power of each one's correlation matrix."""
        for rows, values, vectors, which in self._spectra:
            yield rows, ((vectors * values[:, None] ** power) @ vectors.mT)[which]

    def _by_visits(self, blocks: Iterator[tuple[Positions, Matrix]]) -> Matrix:
        """The total, for each two visits, of a square block for each series."""
        out = np.zeros((count := self.series.times.max() + 1, count))
        for rows, block in blocks:
            cells = count * self.series.times[rows][:, :, None] + self.series.times[rows][:, None]
            out += np.bincount(cells.ravel(), block.ravel(), out.size).reshape(out.shape)
        return out

    def products(self, values: Vector) -> Matrix:
        """For each two visits, the total product of these values over the series that have both."""
        stacks = (rows for rows, _, _ in self.series.patterns)
        return self._by_visits((rows, values[rows][:, :, None] * values[rows][:, None]) for rows in stacks)

    def by_moments(self, residuals: Vector, weights: Vector, rough: bool = False) -> Self:
        means = self.products(weights * residuals) / np.maximum(self.products(weights), np.finfo(float).tiny)
        if rough:  # the visits' variances may differ
            spreads = np.sqrt(np.maximum(means.diagonal(), EDGE))
            means /= np.outer(spreads, spreads)
        np.fill_diagonal(means, 1)
        values, vectors = np.linalg.eigh(means)
        values = np.maximum(values, 0.05 if rough else LEAST_EIGENVALUE)
        anchor = np.linalg.cholesky(vectors * values @ vectors.T)
        return replace(self, parameters=np.zeros(math.comb(len(anchor), 2)), anchor=anchor)

    @property
    def is_at_edge(self) -> bool:
        return bool(np.linalg.eigvalsh(self.estimate)[0] < EDGE)

    def between(self, a: Positions, b: Positions) -> Matrix:
        return self.estimate[self.series.times[a], self.series.times[b]]

    def raised(self, columns: Matrix, power: float) -> Matrix:
        out = np.empty(columns.shape)
        for rows, matrices in self._powers(power):
            out[rows] = matrices @ columns[rows]
        return out

    def precisions(self) -> Vector:
        out = np.empty(len(self.series.codes))
        for rows, matrices in self._powers(-1):
            out[rows] = matrices.diagonal(axis1=1, axis2=2)
        return out

    def log_determinant(self) -> float:
        return float(sum(np.log(values).sum(axis=1)[which].sum() for _, values, _, which in self._spectra))

    def gradient(self, columns: Matrix) -> Vector:
        def in_blocks() -> Iterator[tuple[Positions, Matrix]]:
            for rows, inverses in self._powers(-1):
                solved = inverses @ columns[rows]
                yield rows, inverses - solved @ solved.mT

        root, lengths = self._root
        in_root = 2 * self._by_visits(in_blocks()) @ root
        in_root -= root * np.sum(in_root * root, axis=1, keepdims=True)
        return (self.anchor.T @ (in_root / lengths))[np.tril_indices(len(root), -1)]
