"""The covariance ``V = D R D`` of errors that are correlated, or whose variance follows a formula.

D holds their standard deviations, relative to sigma. Whitening multiplies rows by the inverse of a root of V,
after which their errors are independent, and least squares applies.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from formulasmooth._base import Matrix, Positions, Vector, cached, example_rows
from formulasmooth._numerics.correlations import Correlation
from formulasmooth._numerics.elimination import Elimination
from formulasmooth._numerics.group_columns import BlockColumns


@dataclass(frozen=True, eq=False)
class ErrorCovariance:
    """The logarithms in D are ``offset + columns @ slopes``. Those columns are centred, with variance 1."""

    correlation: Correlation
    offset: Vector
    columns: Matrix
    slopes: Vector
    to_formula: Matrix  # takes the slopes, and then the logarithm of sigma, to the coefficients of a formula

    @property
    def parameters(self) -> Vector:
        return np.append(self.slopes, self.correlation.parameters)

    def at(self, parameters: Vector) -> Self:
        slopes, others = np.split(parameters, [len(self.slopes)])
        return replace(self, slopes=slopes, correlation=replace(self.correlation, parameters=others))

    def restored(self, saved: Mapping[str, Any]) -> Self:
        """The same rows, at the estimates that a fit saved among its choices."""
        correlation = replace(self.correlation, anchor=saved["anchor"])
        return replace(self, correlation=correlation).at(saved["parameters"])

    def started(self, residuals: Vector) -> Self:
        """Rough estimates, from the residuals of a fit that ignored them."""
        sizes = np.abs(residuals) * np.exp(-self.offset)
        own = replace(self, slopes=np.log(sizes + sizes.mean() / 2) @ self.columns / len(sizes))
        scaled = residuals / own.sd[:, 0]
        scaled /= np.sqrt(np.mean(scaled**2))
        return replace(own, correlation=self.correlation.by_moments(scaled, np.ones(len(scaled)), rough=True))

    @cached
    def sd(self) -> Matrix:
        """The diagonal of D, as one column."""
        return np.exp(self.offset + self.columns @ self.slopes)[:, None]

    def _over_sd(self, values: Matrix) -> Matrix:
        columns = values.reshape(len(values), -1)
        return columns / self.sd if len(self.slopes) or self.offset.any() else columns

    def whitened(self, values: Matrix) -> Matrix:
        """A vector or columns, with independent errors."""
        return self.correlation.raised(self._over_sd(values), -0.5).reshape(values.shape)

    def coloured(self, values: Matrix) -> Matrix:
        """Columns of errors with this covariance, from independent ones."""
        return self.correlation.raised(values, 0.5) * self.sd

    def solved(self, values: Matrix) -> Matrix:
        """``inv(V)`` times a vector or columns."""
        return self._over_sd(self.correlation.raised(self._over_sd(values), -1)).reshape(values.shape)

    def whitened_columns(self, columns: BlockColumns) -> BlockColumns:
        """Every series must lie within one level of each factor, so that a row keeps its levels."""
        groups = tuple(group._replace(values=self.whitened(group.held())) for group in columns.groups)
        return BlockColumns(groups, self.whitened(columns.dense), like=columns)

    def blocks(self, rows: Positions) -> Matrix:
        """For a stack of sets of rows, each set's block of V."""
        a, b, codes = rows[:, :, None], rows[:, None], self.correlation.series.codes
        return self.correlation.between(a, b) * (codes[a] == codes[b]) * self.sd[a, 0] * self.sd[b, 0]

    def log_determinant(self) -> float:
        return 2 * float(self.offset.sum()) + self.correlation.log_determinant()

    def gradient(self, columns: Matrix) -> Vector:
        """That of ``log |V| + tr(columns' inv(V) columns)`` in the parameters."""
        in_slopes = self.slopes
        if len(self.slopes):
            in_slopes = -2 * np.einsum("ij,ij->i", columns, self.solved(columns)) @ self.columns
        return np.append(in_slopes, self.correlation.gradient(self._over_sd(columns)))

    def information(self) -> Vector:
        """Roughly, the curvature of minus twice the log-likelihood in each parameter."""
        counts = len(self.slopes), len(self.correlation.parameters)
        return np.repeat([4.0 * len(self.offset), self.correlation.information], counts)

    def fit_root(self, columns: BlockColumns, root: Matrix, groups: Elimination | None) -> Matrix:
        """A matrix M whose ``M M'`` is the covariance of the fitted values' errors, within each series.

        That of the coefficients is ``root @ root.T``, plus the inverse of ``groups`` for the groups' effects.
        """
        size = len(root) - columns.dense.shape[1]
        out = columns.dense @ root[size:]
        if not (size and groups):
            return out
        random, codes = replace(columns, dense=columns.dense[:, :0]), self.correlation.series.codes
        values = np.hstack([group.held() for group in random.groups])
        own = np.einsum("ia,iab->ib", values, _effect_roots(random[example_rows(codes)], groups)[codes])
        return np.hstack([out + random.sparse() @ root[:size], own])


def _effect_roots(rows: BlockColumns, factor: Elimination) -> Matrix:
    """For each row, a root of the covariance of the k effects that act on it, from the variances of sums."""
    ends = np.cumsum([group.width for group in rows.groups])

    def variance(weights: Vector) -> Vector:
        parts = np.hsplit(np.tile(weights, (len(rows), 1)), ends[:-1])
        groups = tuple(group._replace(values=own) for group, own in zip(rows.groups, parts, strict=True))
        return factor.unit_variances(replace(rows, groups=groups))

    units, of_sums = np.eye(k := ends[-1]), np.empty((len(rows), k, k))
    for a, b in zip(*np.tril_indices(k), strict=True):
        of_sums[:, a, b] = of_sums[:, b, a] = variance(units[a] + units[b])
    own = of_sums.diagonal(axis1=1, axis2=2) / 4
    values, vectors = np.linalg.eigh((of_sums - own[:, None] - own[:, :, None]) / 2)
    return vectors * np.sqrt(np.maximum(values, 0))[:, None]
