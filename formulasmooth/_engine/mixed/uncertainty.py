"""What the error in the estimated variances does to the fixed effects' tests.

For a linear model it sets Satterthwaite's degrees of freedom; see Kuznetsova, Brockhoff and Christensen
(2017), "lmerTest package: tests in linear mixed effects models". For a generalised one it adds to the
covariance. A variance that is estimated as zero is held at zero.

Kenward and Roger's (1997) adjustment takes the expected information, as in pbkrtest. Its term in the second
derivatives of the covariance V is left out: it is zero for a mixed model or an unstructured V, and otherwise
depends on how V is parametrised.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular

from formulasmooth._base import Mask, Matrix, Positions, Vector, example_rows, progress, require_memory
from formulasmooth._engine.mixed.descent import Candidate, MixedCriterion, differences
from formulasmooth._engine.mixed.profiled import Profile
from formulasmooth._numerics import BlockColumns, ErrorCovariance, Series
from formulasmooth._terms.grouped import Layout, PrincipalAxes, lower_triangle

FLAT = 1e-5  # of the curvature along the coordinates. The differences cannot tell a smaller one from zero
EQUAL_DF = 1e-8  # degrees of freedom that differ by less than this share are equal
STEP = 1e-5  # of a parameter of the errors; a central difference of V then has ten digits
UNIDENTIFIED = (
    1e-9  # of the largest; a smaller eigenvalue of the information is that of unidentified parameters
)
REMEDY = "It matters only in small samples. Leave cov= out, for Satterthwaite's degrees of freedom."


@dataclass(frozen=True, eq=False)
class Curvature:
    """The criterion's Hessian at its minimum, in the coordinates that are free there."""

    sides: list[tuple[Candidate, Candidate]]  # a short step either way along each variance coordinate
    step: float
    variance_root: Matrix  # of the covariance of those coordinates
    fixed_root: Matrix  # of the covariance of the fixed effects, where they are coordinates too
    identified: bool
    free: Mask  # which variance coordinates are free

    @classmethod
    def of(cls, criterion: MixedCriterion, optimum: Candidate) -> "Curvature":
        of_errors = np.ones(len(optimum.extras) if isinstance(optimum.solution, Profile) else 0, dtype=bool)
        of_terms = (own.snapped().sd[lower_triangle(len(own.sd))[1]] > 0 for own in optimum.components)
        free = np.concatenate([*of_terms, of_errors])
        size, count = len(optimum.gradient), int(free.sum())
        used = [*np.flatnonzero(free).tolist(), *range(size - optimum.fixed, size)]
        sides, columns = [], []
        forward, backward = (differences(criterion, optimum, used, sign) for sign in (1, -1))
        for (up, ahead), (down, behind) in zip(forward, backward, strict=True):
            sides += [(up, down)] * (not optimum.fixed)
            columns.append((ahead + behind)[used])
        hessian = np.reshape(columns, (len(used), len(used)))
        information = (hessian + hessian.T) / 8  # half of the mean of two sides and two triangles

        conditional = np.linalg.inv(np.linalg.cholesky(information[count:, count:])).T
        across = conditional.T @ information[count:, :count]
        profiled = information[:count, :count] - across.T @ across
        scale = np.sqrt(np.abs(profiled.diagonal()) + np.finfo(float).tiny)
        values, vectors = np.linalg.eigh(profiled / np.outer(scale, scale))
        curved = values > FLAT
        root = vectors[:, curved] / np.sqrt(values[curved]) / scale[:, None]
        last = slice(optimum.directions.shape[1] - optimum.fixed, None)  # any theta before them is held
        both = conditional @ np.hstack([np.eye(optimum.fixed), across @ root])
        fixed_root = optimum.directions[last, last] @ both
        return cls(sides, optimum.difference, root, fixed_root, bool(curved.all()), free)


class Variances(NamedTuple):
    """A value of the variance components, with what follows from it for the fixed effects."""

    components: Sequence[PrincipalAxes]
    fixed_triangle: Matrix  # the lower Cholesky factor of their information, in the orthonormal columns
    dispersion: float
    log_sd: Vector = np.empty(0)  # the coefficients of any formula for the errors' standard deviation

    @classmethod
    def of(cls, point: Candidate) -> "Variances":
        own = point.solution
        spread = (own.dispersion, own.log_sd) if isinstance(own, Profile) else (1.0, np.empty(0))
        return cls(point.components, own.fixed_triangle, *spread)

    def of_fixed(self, combinations: Matrix) -> Vector:
        """In a linear model, the variance of each column's combination of the orthonormal fixed effects."""
        whitened = solve_triangular(self.fixed_triangle, combinations, lower=True, check_finite=False)
        return self.dispersion * np.square(whitened).sum(axis=0)


class Satterthwaite(NamedTuple):
    """What a linear model's degrees of freedom need of the ``Curvature``."""

    sides: list[tuple[Variances, Variances]]
    step: float
    variance_root: Matrix
    residual_df: float

    @classmethod
    def of(cls, curvature: Curvature, residual_df: float) -> "Satterthwaite":
        sides = [(Variances.of(up), Variances.of(down)) for up, down in curvature.sides]
        return cls(sides, curvature.step, curvature.variance_root, residual_df)

    def df(self, variances: Callable[[Variances], Vector]) -> Vector | float:
        """The df of estimated variances, given as a function of the fit at which they are taken.

        The df are 2 over the variance of the logarithm, and sigma's own part of that is 2 / residual_df.
        """
        if not self.sides:
            return self.residual_df
        with np.errstate(invalid="ignore"):  # a combination of aliased columns has no variance
            slopes = [np.log(variances(up) / variances(down)) / (2 * self.step) for up, down in self.sides]
        return 1 / (1 / self.residual_df + np.square(self.variance_root.T @ slopes).sum(axis=0) / 2)


def pooled_df(each: Vector) -> float:
    """The denominator df of the mean of independent squared t statistics (Fai and Cornelius, 1996)."""
    if np.ptp(each) <= EQUAL_DF * each.max():
        return float(each.mean())
    if each.min() <= 2:
        return 2.0
    expected = float((each / (each - 2)).sum())
    return 2 * expected / (expected - len(each))


class KenwardRoger(NamedTuple):
    """The adjustment, for p coefficients whose unadjusted covariance is the identity."""

    to_unit: Matrix  # takes a combination of the reported coefficients to one of those
    inflation: Matrix  # a root of their adjusted covariance
    changes: Matrix  # (m, p, p): that of their information, for a standard error of each parameter of V

    def combination_df(self, matrix: Matrix) -> Vector:
        unit = matrix @ self.to_unit
        squares = sum(np.einsum("ij,ij->i", unit @ change, unit) ** 2 for change in self.changes)
        with np.errstate(invalid="ignore"):  # a combination of aliased columns has no variance
            return 2 * np.square(unit).sum(axis=1) ** 2 / squares

    def hypothesis(self, matrix: Matrix) -> tuple[float, float]:
        """By matching two moments, as in their section 4."""
        q, axes = len(matrix), np.linalg.qr((matrix @ self.to_unit).T)[0]
        own = axes.T @ self.changes @ axes
        a1, a2 = np.square(np.trace(own, axis1=1, axis2=2)).sum(), np.square(own).sum()
        if np.isclose(a1, q * a2):  # one variance scales all the combinations, so the F test is exact
            return 2 * q / a2, 1.0
        b, g = (a1 + 6 * a2) / (2 * q), ((q + 1) * a1 - (q + 4) * a2) / ((q + 2) * a2)
        c1, c2, c3 = np.array([g, q - g, q + 2 - g]) / (3 * q + 2 * (1 - g))
        ratio = (1 + c1 * b) * (1 - a2 / q) ** 2 / ((1 - c2 * b) ** 2 * (1 - c3 * b))
        df = 4 + (q + 2) / (ratio - 1)
        return df, df * (1 - a2 / q) / (df - 2)


def kenward_roger(
    columns: BlockColumns, layout: Layout, scales: Sequence[Matrix], errors: ErrorCovariance, to_unit: Matrix
) -> KenwardRoger:
    """The dense columns X must have ``X' inv(V) X = I``, where V is at dispersion 1."""
    n, p = columns.dense.shape
    traces, inner = np.zeros(1), np.zeros((1, 1))
    first, second = np.zeros((1, p, p)), np.zeros((1, p, 1, p))
    for covariance, derivatives, x in _blocks(columns, layout, scales, errors):
        whitening = np.linalg.inv(np.linalg.cholesky(covariance))
        x, derivatives = whitening @ x, whitening @ derivatives @ whitening.mT
        moved = (derivatives @ x).reshape(m := len(derivatives), x.size // p, p)
        traces = traces + np.einsum("jbii->j", derivatives)
        inner = inner + np.tensordot(derivatives, derivatives, ((1, 2, 3), (1, 2, 3)))
        first = first + x.reshape(-1, p).T @ moved
        second = second + np.tensordot(moved, moved, (1, 1))
    # Sigma is the first parameter. Its whitened derivative is the identity, so it needs no rows.
    information = np.full((m + 1, m + 1), float(n - p))
    information[0, 1:] = information[1:, 0] = traces - np.einsum("jii->j", first)
    information[1:, 1:] = inner - 2 * np.einsum("jiki->jk", second) + np.einsum("jab,kab->jk", first, first)
    sizes = np.sqrt(np.maximum(information.diagonal(), UNIDENTIFIED))
    values, vectors = np.linalg.eigh(information / np.outer(sizes, sizes))
    kept = values > UNIDENTIFIED * values[-1]
    root = vectors[:, kept] * np.sqrt(2 / values[kept]) / sizes[:, None]
    second -= np.einsum("jac,kcb->jakb", first, first)
    excess = np.einsum("jk,jakb->ab", root[1:] @ root[1:].T, second)
    changes = np.tensordot(root.T, np.concatenate([[np.eye(p)], first]), 1)
    return KenwardRoger(to_unit, np.linalg.cholesky(np.eye(p) + 2 * excess), changes)


def _blocks(
    columns: BlockColumns, layout: Layout, scales: Sequence[Matrix], errors: ErrorCovariance
) -> Iterator[tuple[Matrix, Matrix, Matrix]]:
    """Stacks of the independent blocks of V, each with its derivatives and its rows of X.

    If the errors are independent, a block is first rotated so that only a row for each effect matters.
    """
    blocks = _independent_sets(columns, errors.correlation.series.codes)
    places = []  # of each row's level of each factor, among the levels that its block has
    for group in columns.groups:
        owners = blocks[example_rows(group.codes)]
        places.append(pd.Series(owners).groupby(owners).cumcount().to_numpy()[group.codes])
    steps = STEP * np.eye(len(errors.parameters))
    sides = [(errors.at(errors.parameters + step), errors.at(errors.parameters - step)) for step in steps]
    stacks = list(Series(blocks).stacks())
    for rows in progress(stacks, len(stacks), "Adjusting"):
        count, size = rows.shape
        shapes = [(own[rows].max() + 1, k) for own, (_, k) in zip(places, layout.shapes, strict=True)]
        width, parameters = sum(levels * k for levels, k in shapes), len(steps) + sum(k**2 for _, k in shapes)
        entries = size * width + (parameters + 2) * (size if sides else min(size, width)) ** 2
        require_memory(4 * count * entries, f'cov="KR" for {size:,} dependent rows', REMEDY)
        x, effects = columns.dense[rows], [np.zeros((count, size, *shape)) for shape in shapes]
        for z, group, own in zip(effects, columns.groups, places, strict=True):
            np.put_along_axis(z, own[rows][..., None, None], group.held()[rows][:, :, None], axis=2)
        if sides or not effects:
            covariance = errors.blocks(rows)
        else:
            weighted = np.concatenate([z.reshape(count, size, -1) for z in effects], axis=2) / errors.sd[rows]
            rotation = (np.linalg.qr(weighted)[0] / errors.sd[rows]).mT
            x = rotation @ x
            effects = [np.einsum("bri,bilk->brlk", rotation, z, optimize=True) for z in effects]
            covariance = np.eye(x.shape[1])
        derivatives = [(up.blocks(rows) - down.blocks(rows)) / (2 * STEP) for up, down in sides]
        for z, scale in zip(effects, scales, strict=True):
            spread = (z @ scale).reshape(*z.shape[:2], -1)
            covariance = covariance + spread @ spread.mT
        for term in layout.terms:
            z = effects[term.factor][..., term.columns]
            halves = (z[..., a] @ z[..., b].mT for a, b in zip(*lower_triangle(z.shape[3]), strict=True))
            derivatives += [half + half.mT for half in halves]
        yield covariance, np.reshape(derivatives, (-1, *covariance.shape)), x


def _independent_sets(columns: BlockColumns, series: Positions) -> Positions:
    """A code from 0 up for each set of rows that shares no series and no group with the others."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    each = (series, *(group.codes for group in columns.groups))
    links = np.tile(np.arange(n := len(series)), len(each)), np.hstack([example_rows(c)[c] for c in each])
    return connected_components(coo_array((np.ones(len(links[0])), links), (n, n)), directed=False)[1]
