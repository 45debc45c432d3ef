"""Linear and quadratic discriminant analysis: a normal distribution for each class."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
from scipy.linalg import block_diag

from formulasmooth._base import Error, Matrix, Points, Positions, Vector, cached, listing
from formulasmooth._engine import Submatrix
from formulasmooth._numerics import QRFactor, Solution, each_block, origin, solve, stack
from formulasmooth._smoothing import Rule, linear_values, members, observation_weights, one_minus
from formulasmooth._state import Labels
from formulasmooth._state.classifier import ClassPredictor, LinearClasses, QuadraticClasses

LEAST_AXIS = 1e-4  # as in MASS, an axis with less than this share of the first one's spread is dropped


class DiscriminantAxes(NamedTuple):
    """Fisher's discriminants, along which each class has unit variance. See Ripley (1996), section 3.1."""

    scaling: Matrix  # of shape (columns, axes)
    centre: Vector  # the prior-weighted mean of the classes, which is the origin of the axes
    centroids: Matrix  # of shape (classes, axes)
    shares: Vector  # of the variance between the classes


class Classes:
    """The mean and scatter of each class, in the columns that are not aliased over all rows.

    ``df`` divides a class's scatter to give its covariance without bias. For counts it is their total minus
    one, and for other weights ``sum(w) - sum(w**2) / sum(w)``. R: ``cov.wt``.
    """

    def __init__(
        self, points: Points, codes: Positions, weights: Vector, limits: Vector, names: Sequence[str]
    ) -> None:
        self.codes, self.weights = codes, weights
        self.units = observation_weights(weights)
        self.sizes, self.squares = np.bincount(codes, weights), np.bincount(codes, weights * self.units)
        self.df = self.sizes - self.squares / self.sizes
        shift, classes = origin(points), members(codes, len(self.sizes))
        moments = [self._moments(Submatrix(points, shift, rows=rows), self.weights[rows]) for rows in classes]
        means, scatters = np.array([mean for mean, _ in moments]), [scatter for _, scatter in moments]
        centre = self.sizes @ means / self.sizes.sum()
        self._limits, self._magnitudes = limits, np.abs(shift + means).max(axis=0)
        between = np.sqrt(self.sizes)[:, None] * (means - centre)
        kept = self.solve([*scatters, between], self.sizes.sum()).kept[1:] - 1
        self._limits, self._magnitudes = limits[kept], self._magnitudes[kept]
        self.x = Submatrix(points, (shift + centre)[kept], kept)
        self.means = (means - (shift + centre - shift))[:, kept]  # about the shift as it was rounded
        self.scatters = [scatter[:, kept] for scatter in scatters]
        self.names = [names[j] for j in kept]
        # Too few rows make columns look aliased that more rows would tell apart.
        given = len(names) - ("(Intercept)" in names)
        self.columns = given if given >= len(codes) else len(kept)

    @staticmethod
    def _moments(x: Submatrix, weights: Vector) -> tuple[Vector, Matrix]:
        mean = sum(each_block(lambda rows: weights[rows] @ x[rows], x.shape)) / weights.sum()
        return mean, replace(x, shift=x.shift + mean).factor(weights).triangle

    def solve(self, scatters: Sequence[Matrix], size: float) -> Solution:
        """Judge the rank of pooled scatters as least squares would, after an intercept in column 0."""
        triangle = block_diag([[np.sqrt(size)]], stack(scatters))
        factor = QRFactor(triangle, np.append(0.0, self._magnitudes), len(self.codes))
        return solve(factor, np.append(np.inf, self._limits))

    def whitening(self, scatters: Sequence[Matrix], size: float) -> tuple[Matrix, str]:
        """The matrix that turns the pooled scatter into the identity, and the names of aliased columns."""
        solution = self.solve(scatters, size)
        lost = [name for j, name in enumerate(self.names, start=1) if j not in solution.kept]
        return solution.inverse[1:, 1:], listing(lost)


class Discriminant(Rule):
    """Scores are the logarithms of prior times density, up to a constant in each row."""

    def __init__(self, classes: Classes, priors: Vector | None) -> None:
        self.classes = classes
        self.priors = classes.sizes / classes.sizes.sum() if priors is None else priors
        with np.errstate(divide="ignore"):  # a prior may be 0
            self.log_priors = np.log(self.priors)

    @abstractmethod
    def predictor(self, labels: Labels) -> ClassPredictor:
        """The fit at any rows."""

    @abstractmethod
    def _densities(self, block: Matrix, rows: Any) -> Matrix:
        """The log density of each of these rows when it is left out, with a column per class."""

    def left_out(self) -> Matrix:
        """The priors are not re-estimated, as in ``MASS::lda(CV=TRUE)``."""
        x = self.classes.x
        with np.errstate(divide="ignore", invalid="ignore"):  # too few rows may be left
            densities = list(each_block(lambda rows: self._densities(x[rows], rows), x.shape))
            return np.vstack(densities) + self.log_priors

    def _removal(self, rows: Any) -> tuple[Positions, Vector, Vector, Vector]:
        """Describe leaving out one observation from each of these rows.

        Return its class, its weight, the factor by which its distance from the class mean grows, and the
        class's remaining ``df``.
        """
        classes = self.classes
        codes, weights = classes.codes[rows], classes.units[rows]
        farther = 1 / one_minus(weights / classes.sizes[codes])
        remaining = classes.sizes[codes] / farther
        df = np.nan_to_num(remaining - (classes.squares[codes] - weights**2) / remaining)
        return codes, weights, farther, df


class Linear(Discriminant):
    """All classes share one covariance. R: ``MASS::lda``."""

    def __init__(self, classes: Classes, priors: Vector | None) -> None:
        super().__init__(classes, priors)
        n, (count, p) = len(classes.codes), classes.means.shape
        needed = count + max(classes.columns, 1)
        self.root, lost = classes.whitening(classes.scatters, classes.sizes.sum())
        one_of_each = n == count and (classes.weights == classes.units).all()
        if n < count + p or one_of_each or (lost and n < needed):
            raise Error(
                f"lda needs at least {needed} rows for {count} classes and {classes.columns} columns, but "
                f'there are {n}. Use fewer terms, or method="knn".'
            )
        if lost:
            raise Error(
                f"Within every class, {lost} is constant or is given by the other columns, so lda's "
                "covariance is singular. Such a column tells the classes apart by itself: drop it, or use "
                'method="logistic".'
            )
        self.means, self.df = classes.means @ self.root, classes.df.sum()
        self.edf = (count - 1) * (p + 1)

    @property
    def axis_names(self) -> list[str]:
        return [f"LD{number}" for number in range(1, len(self.axes.shares) + 1)]

    @cached
    def axes(self) -> DiscriminantAxes:
        """Each axis points away from the first class."""
        centre, sphering = self.priors @ self.classes.means, self.root * np.sqrt(self.df)
        means = (self.classes.means - centre) @ sphering
        _, spreads, directions = np.linalg.svd(np.sqrt(self.priors)[:, None] * means, full_matrices=False)
        count = min(int((spreads > LEAST_AXIS * spreads.max(initial=0)).sum()), len(means) - 1)
        directions = directions[:count].T * np.where(directions[:count] @ means[0] > 0, -1, 1)
        shares = spreads[:count] ** 2 / np.sum(spreads[:count] ** 2)
        return DiscriminantAxes(sphering @ directions, centre, means @ directions, shares)

    def project(self, at: Points) -> Matrix:
        """The coordinates of points on the axes."""
        return linear_values(replace(self.classes.x, points=at), self.axes.centre, self.axes.scaling)[0]

    def predictor(self, labels: Labels) -> LinearClasses:
        x, width = self.classes.x, self.classes.x.points.shape[1]
        shift, estimates = np.zeros(width), np.zeros((width, len(self.means)))
        shift[x.columns], estimates[x.columns] = x.shift, self.df * self.root @ self.means.T
        constants = self.log_priors - self.df * _squares(self.means) / 2
        return LinearClasses(labels, "log", shift, estimates, constants)

    def _densities(self, block: Matrix, rows: Any) -> Matrix:
        z = block @ self.root
        codes, weights, farther, own_df = self._removal(rows)
        own, alone = (np.arange(len(z)), codes), np.isnan(farther)
        u = z - self.means[codes]
        # The scatter loses ``downdate * u u'``, and the Sherman-Morrison formula updates its inverse.
        downdate = np.where(alone, 0, weights * farther)
        gain = downdate / one_minus(downdate * _squares(u))
        gaps = (z - mean for mean in self.means)
        distances = np.column_stack([_squares(v) + gain * np.einsum("ij,ij->i", u, v) ** 2 for v in gaps])
        distances[own] = np.where(alone, np.inf, distances[own] * farther**2)
        return -(self.df - self.classes.df[codes] + own_df)[:, None] * distances / 2


class Quadratic(Discriminant):
    """Each class has its own covariance. R: ``MASS::qda``."""

    def __init__(self, classes: Classes, priors: Vector | None, labels: Sequence[Any]) -> None:
        super().__init__(classes, priors)
        count, p = classes.means.shape
        observations = np.bincount(classes.codes, classes.weights / classes.units)
        remedy = "lda" if len(classes.codes) >= count + classes.columns else "knn"
        for label, rows, size in zip(labels, np.bincount(classes.codes), observations, strict=True):
            if rows <= p or size == 1:
                raise Error(
                    f"Class {label!r} is too small for qda: a covariance of {classes.columns} columns needs "
                    f"at least {max(classes.columns, 1) + 1} rows, and it has {rows}. Use fewer terms, or "
                    f'method="{remedy}".'
                )
        self.roots = []
        for label, scatter, size in zip(labels, classes.scatters, classes.sizes, strict=True):
            root, lost = classes.whitening([scatter], size)
            if lost:
                raise Error(
                    f"The covariance of class {label!r} is singular: within it, {lost} is constant or is "
                    "given by the other columns. qda needs every column to vary in every class. Drop it, or "
                    'use method="lda".'
                )
            self.roots.append(root)
        self.edf = (count - 1) * (p * (p + 3) // 2 + 1)

    def predictor(self, labels: Labels) -> QuadraticClasses:
        x, means = self.classes.x, self.classes.means
        roots = [root * np.sqrt(df) for root, df in zip(self.roots, self.classes.df, strict=True)]
        return QuadraticClasses(labels, cast(Positions, x.columns), x.shift, means, roots, self.log_priors)

    def _densities(self, block: Matrix, rows: Any) -> Matrix:
        pairs = zip(self.classes.means, self.roots, strict=True)
        squares = np.column_stack([_squares((block - mean) @ root) for mean, root in pairs])
        shrinkage: Matrix = np.ones(squares.shape)
        df: Matrix = shrinkage * self.classes.df
        codes, weights, farther, own_df = self._removal(rows)
        own = np.arange(len(block)), codes
        # Leaving the observation out multiplies the determinant of its class's scatter by this factor.
        shrinkage[own] = one_minus(weights * farther * squares[own])
        squares[own] *= farther**2 / shrinkage[own]
        df[own] = own_df
        log_determinants = np.array([np.log(np.abs(root.diagonal())).sum() for root in self.roots])
        return log_determinants + (block.shape[1] * np.log(df) - np.log(shrinkage) - df * squares) / 2


def _squares(a: Matrix) -> Vector:
    return np.einsum("ij,ij->i", a, a)
