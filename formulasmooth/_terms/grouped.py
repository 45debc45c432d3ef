"""A mixed model's columns and covariances, in coordinates that do not depend on the units of the data.

A term's covariance, relative to the dispersion, is held as principal axes and the standard deviation along
each. A standard deviation of 1 is about the sampling error of one level's effect. A move adds a lower
triangle to the diagonal matrix of those deviations, so every move gives a valid covariance, and a component
of zero is an ordinary minimum and no boundary.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import repeat
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from formulasmooth._base import Error, Matrix, Points, Vector, listing, require_memory
from formulasmooth._formula import Design, DesignRows, RandomTerm
from formulasmooth._numerics import BlockColumns, GroupColumns, reduce, run_blocks, solve, split, unshift

LEAST_SD = 1e-5  # derivatives are divided by its square, which still leaves them six digits
ZERO_SD = 1e-3  # a variance below a millionth of a level's sampling variance is zero

lower_triangle = cache(np.tril_indices)  # the row and the column of each coordinate of a term with k columns


class PrincipalAxes(NamedTuple):
    """The covariance ``axes diag(sd**2) axes'``, with the largest deviation first."""

    axes: Matrix
    sd: Vector

    @classmethod
    def of(cls, root: Matrix) -> "PrincipalAxes":
        """The axes of ``root root'``."""
        axes, sd, _ = np.linalg.svd(root)
        return cls(axes, np.maximum(sd, LEAST_SD))

    @property
    def root(self) -> Matrix:
        return self.axes * self.sd

    @property
    def step_sizes(self) -> Vector:
        """The unit of each coordinate. It grows with the deviation, as the likelihood flattens."""
        return np.hypot(1, self.sd)[lower_triangle(len(self.sd))[0]]

    def moved(self, step: Vector) -> Matrix:
        """A root of the covariance after a move."""
        triangle = np.diag(self.sd)
        triangle[lower_triangle(len(self.sd))] += step * self.step_sizes
        return self.axes @ triangle

    def snapped(self) -> "PrincipalAxes":
        """The same axes, with negligible deviations set to zero."""
        return self._replace(sd=np.where(self.sd < ZERO_SD, 0.0, self.sd))


class Placement(NamedTuple):
    """Where a random term's columns are among those of the grouping factors."""

    factor: int
    columns: slice
    unit: float  # the standard deviation of the columns' coefficients that counts as 1


@dataclass(frozen=True, eq=False)
class Layout:
    """The random terms, and the numbers of levels and of columns of the factors that hold them."""

    terms: tuple[Placement, ...]
    shapes: tuple[tuple[int, int], ...]
    # On each spherical effect. An absorbed factor holds no term, and only its redundant levels have one.
    penalty: Vector | float = 1.0
    given: tuple[float, ...] = ()  # if some factors hold no term, each one's scale
    absorbed: tuple[int, ...] = ()  # the factor of each that follows the formula's bar

    @property
    def absorbed_rank(self) -> int:
        """The number of effects that have no penalty."""
        return int(np.sum(np.equal(self.penalty, 0)))

    def start(self, sd: float = 1.0) -> list[Matrix]:
        return [sd * np.eye(term.columns.stop - term.columns.start) for term in self.terms]

    def scales(self, components: Sequence[PrincipalAxes]) -> list[Matrix]:
        """Each factor's relative covariance factor, which lme4 calls Lambda."""
        out = [scale * np.eye(k) for (_, k), scale in zip(self.shapes, self.given or repeat(1), strict=False)]
        for term, component in zip(self.terms, components, strict=True):
            out[term.factor][term.columns, term.columns] = term.unit * component.root
        return out

    def random(self, scales: Sequence[Matrix]) -> list[Matrix]:
        """The scales, with zeros for the absorbed factors."""
        return [scale * (factor not in self.absorbed) for factor, scale in enumerate(scales)]

    def by_term(self, matrices: Sequence[Matrix]) -> list[Matrix]:
        """Each term's diagonal block of its factor's (k, k) matrix."""
        return [matrices[term.factor][term.columns, term.columns] for term in self.terms]

    def working_effects(self, components: Sequence[PrincipalAxes], u: Sequence[Matrix], p: int) -> Matrix:
        """A column for each coordinate: ``inv(Lambda) dSigma inv(Lambda)' u``, followed by p zeros.

        These give the working variates of Gilmour, Thompson and Cullis (1995), in the units of u.
        """
        count = sum(len(component.step_sizes) for component in components)
        parts, j = [np.zeros((*shape, count)) for shape in self.shapes], 0
        for term, component in zip(self.terms, components, strict=True):
            own, out = u[term.factor][:, term.columns], parts[term.factor][:, term.columns]
            for a, b, size in zip(*lower_triangle(len(component.sd)), component.step_sizes, strict=True):
                out[:, a, j] += own[:, b] * (size / component.sd[a])
                out[:, b, j] += own[:, a] * (size / component.sd[a])
                j += 1
        effects = (part.reshape(math.prod(part.shape[:2]), count) for part in parts)
        return np.vstack([*effects, np.zeros((p, count))])


class Rotation(NamedTuple):
    """The map from some columns X to ``(X - shift) matrix``."""

    shift: Vector
    matrix: Matrix

    def of(self, points: Points) -> Matrix:
        out = np.empty((len(points), self.matrix.shape[1]), order="F")

        def fill(rows: slice) -> None:
            block = points[rows] - self.shift if self.shift.any() else points[rows]
            out[rows] = (self.matrix.T @ block.T).T

        run_blocks(fill, points.shape)
        return out

    @property
    def back(self) -> Matrix:
        """The matrix that takes coefficients of the new columns to those of X."""
        return unshift(self.matrix, self.shift)


@dataclass(frozen=True, eq=False)
class MixedBasis:
    """How rows become the columns of the numerics. Terms on one grouping factor share its block."""

    terms: tuple[RandomTerm, ...]
    layout: Layout
    rotations: tuple[Rotation, ...]  # each term's, to columns with a mean square of 1
    fixed: Rotation

    @classmethod
    def learn(cls, rows: DesignRows, weights: Vector, fixed: Rotation) -> "MixedBasis":
        terms, total = in_lme4_order(rows.design.random), float(weights.sum())
        widths: dict[str, int] = {}
        for term in terms:
            widths[term.group] = widths.get(term.group, 0) + len(term.column_names)
        levels = {term.group: len(term.grouping) for term in terms}
        order = sorted(widths, key=lambda key: -levels[key] * widths[key])
        placements, used = [], dict.fromkeys(order, 0)
        for term in terms:
            key = term.group
            columns = slice(used[key], used[key] + len(term.column_names))
            placements.append(Placement(order.index(key), columns, math.sqrt(levels[key] / total)))
            used[key] = columns.stop
        layout = Layout(tuple(placements), tuple((levels[key], widths[key]) for key in order))
        rotations = tuple(_standardising(term, rows, weights, total) for term in terms)
        return cls(terms, layout, rotations, fixed)

    def term_columns(self, j: int, rows: DesignRows) -> Matrix:
        """The standardised columns of the j-th term."""
        own = rows.random_columns(self.terms[j])
        return self.rotations[j].of(own) if self.terms[j].variables else own

    def factor_terms(self, factor: int) -> list[int]:
        return [j for j, place in enumerate(self.layout.terms) if place.factor == factor]

    def columns(self, rows: DesignRows, points: Points | None = None) -> BlockColumns:
        """The random columns and the fixed. Those are made from the points, by default the model matrix."""
        n, p = len(rows), self.fixed.matrix.shape[1]
        what = f"A model matrix of {n:,} rows and {p:,} fixed effects"
        require_memory(2 * n * p, what, "Give a factor with many levels a random term, as in (1 | g).")
        return BlockColumns(self.groups(rows).groups, self.fixed.of(rows if points is None else points))

    def groups(self, rows: DesignRows) -> BlockColumns:
        """The random columns. A row has no random effect for a level that the fit did not have."""
        groups = tuple(self.group(factor, rows) for factor in range(len(self.layout.shapes)))
        return BlockColumns(groups, np.empty((len(rows), 0)))

    def group(self, factor: int, rows: DesignRows) -> GroupColumns:
        own, (levels, width) = self.factor_terms(factor), self.layout.shapes[factor]
        codes = rows.codes(self.terms[own[0]])
        known = codes >= 0
        if width == 1 and not self.terms[own[0]].variables and known.all():
            return GroupColumns(codes, levels)
        values = np.asfortranarray(np.hstack([self.term_columns(j, rows) for j in own]))
        values[~known] = 0
        return GroupColumns(np.maximum(codes, 0), levels, values)


class LevelEffects(NamedTuple):
    """A grouping factor's conditional modes, with a row per level, and their standard deviations."""

    modes: pd.DataFrame
    sd: pd.DataFrame | None


def level_effects(
    basis: MixedBasis, effects: Vector, spreads: Sequence[tuple[Matrix, Matrix]] | None
) -> dict[str, LevelEffects]:
    """``spreads`` has each factor's scale and its levels' blocks of the inverse. None gives the modes."""
    modes = split(effects, basis.layout.shapes)[0]
    out = {}
    for factor in dict.fromkeys(place.factor for place in basis.layout.terms):
        own = basis.factor_terms(factor)
        first, back = basis.terms[own[0]], block_diag(*(basis.rotations[j].back for j in own))
        index = pd.Index(first.levels, name=first.group)
        names, sd = [name for j in own for name in basis.terms[j].column_names], None
        if spreads:
            scale, blocks = back @ spreads[factor][0], spreads[factor][1]
            sd = pd.DataFrame(np.sqrt(((scale @ blocks) * scale).sum(axis=2)), index, names)
        out[first.group] = LevelEffects(pd.DataFrame(modes[factor] @ back.T + 0.0, index, names), sd)
    return out


def in_lme4_order(terms: Sequence[RandomTerm]) -> tuple[RandomTerm, ...]:
    """By falling number of levels. If they are not written so, those with equal numbers are reversed."""
    counts = [len(term.grouping) for term in terms]
    if counts == sorted(counts, reverse=True):
        return tuple(terms)
    return tuple(sorted(terms, key=lambda term: len(term.grouping))[::-1])


def written(term: RandomTerm) -> str:
    """A term with its columns spelt out, for a message."""
    columns = ["1" if term.intercept else "0", *term.column_names[term.intercept :]]
    return f"({' + '.join(columns)} | {term.group})"


def _standardising(term: RandomTerm, rows: DesignRows, weights: Vector, total: float) -> Rotation:
    if not term.variables:
        return Rotation(np.zeros(1), np.ones((1, 1)))
    factor = reduce(rows.random_columns(term), None, weights, intercept=term.intercept)
    solution = solve(factor)
    if solution.rank < len(names := term.column_names):
        aliased = listing([names[j] for j in np.setdiff1d(range(len(names)), solution.kept)])
        raise Error(
            f"In the random term {written(term)}, {aliased} is constant or a linear combination of the other "
            "columns, so it can have no variance of its own. Take it out of the term."
        )
    return Rotation(factor.shift, solution.inverse * math.sqrt(total))


def require_estimable(design: Design, n: int, function: str, has_residual: bool) -> None:
    """Refuse a formula without random terms, and a term whose variance the rows cannot give."""
    if not design.random:
        raise Error(
            f"{function} needs a random term, such as (1 | g), and {design.formula!r} has none. "
            f"Add one, or use fs.{function.removesuffix('er')}."
        )
    for term in design.random:
        levels, k = len(term.grouping), len(term.column_names)
        if levels < 2:
            raise Error(
                f"The grouping factor {term.group} has only one level, {term.levels[0]!r}, in the rows used. "
                f"A variance between groups needs at least two. Take {written(term)} out of the formula."
            )
        if has_residual and levels >= n:
            raise Error(
                f"The grouping factor {term.group} has a level for every one of the {n:,} rows, so its "
                f"variance cannot be told from the residual's. Take {written(term)} out of the formula, or "
                "group by a column whose values repeat."
            )
        if has_residual and levels * k >= n:
            raise Error(
                f"{written(term)} has {levels * k:,} random effects, {k} for each level, and there are only "
                f"{n:,} rows, so their variances cannot be told from the residual's. Use fewer columns in "
                f"the term, as in (1 | {term.group})."
            )


def require_mixed_outcomes(rows: DesignRows, y: Vector, trials: Vector) -> None:
    """Refuse groups that separate a binomial response. Laplace's approximation would find a false maximum."""
    for term in rows.design.random:
        codes = rows.codes(term)
        successes, failures = np.bincount(codes, trials * y), np.bincount(codes, trials * (1 - y))
        if term.intercept and len(successes) < len(y) and not (successes * failures).any():
            raise Error(
                f"The fit cannot converge: every level of {term.group} has only successes or only failures, "
                f"so the variance of {written(term)} is infinite. If the response belongs to the group and "
                "not to the row, keep one row of each group and use fs.glm."
            )
