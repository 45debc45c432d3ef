"""The columns of a model with the absorbed factors taken out. By Frisch and Waugh (1933), they suffice."""

from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from formulasmooth._base import Error, Matrix, Points, Positions, Vector, listing, require_memory, warn
from formulasmooth._formula import Design, DesignRows
from formulasmooth._models.absorbed.absorber import Absorber, dummies_of
from formulasmooth._numerics import QRFactor, Solution, column_norms, is_nested, reduce, solve

# The effects come from normal equations, whose error can reach this share of a column's spread.
EXPLAINED = 1e-8
# Very uneven weights make that error larger, so a column with less than this share left is judged again.
DOUBTFUL = 1e-4
ALIASED = 1.001  # the limit of a column that other columns explain, though the factors alone do not
NEVER_KEPT = 0.5  # ``rank.solve`` drops any column whose limit is below 1
COPIES = 3  # of the model matrix, that a fit may hold at once


class Within(NamedTuple):
    """The residuals of p columns and some responses on the factors, and their triangular factor."""

    absorber: Absorber
    x: Matrix  # (n, p)
    y: Matrix  # (n, k)
    centre: Vector  # (p,), what was subtracted from each column first
    x_effects: Matrix  # (levels, p), of the centred columns
    y_effects: Matrix  # (levels, k)
    factor: QRFactor
    limits: Vector  # for ``rank.solve``

    def solve(self) -> Solution:
        return solve(self.factor, self.limits)

    def solve_on(self, kept: Positions) -> Solution:
        """The solution on columns that other weights have shown not to be aliased."""
        limits = np.full(len(self.limits), NEVER_KEPT)
        limits[kept] = np.inf
        return solve(self.factor, limits)

    @property
    def explained(self) -> Positions:
        """The columns that the factors alone explain."""
        return np.flatnonzero(self.limits <= 1)


def within(absorber: Absorber, points: Points, y: Matrix, limits: Vector) -> Within:
    """Take the factors out of the points and of the (n, k) responses. ``limits`` are the points' own."""
    (n, p), weights = points.shape, absorber.weights
    what = f"A model of {n:,} rows and {p:,} columns beside its absorbed factors"
    require_memory(COPIES * n * p, what, "Absorb its largest factors too, by moving them after the |.")
    block = np.empty((n, p + y.shape[1]), order="F")
    if isinstance(points, DesignRows):
        points.fill(slice(None), block[:, :p])
    else:
        block[:, :p] = points[:]
    block[:, p:] = y
    total = n if weights is None else weights.sum()
    centre = (block.sum(axis=0) if weights is None else np.einsum("i,ij", weights, block)) / total
    block -= centre
    x = block[:, :p]
    spread = absorber.norms(x)
    effects = absorber.remove(block)
    effects[: absorber.sizes[0] : absorber.columns.groups[0].width, p:] += centre[p:]
    factor = reduce(x, block[:, p:], weights)
    rounding = np.maximum(EXPLAINED * spread, np.hypot(spread, np.sqrt(total) * centre[:p]) / limits)
    own = np.maximum(column_norms(factor.x) / np.where(rounding > 0, rounding, 1), NEVER_KEPT)
    left = np.abs(factor.x.diagonal())  # of each column, by the factors and the columns before it
    doubtful = (left > rounding[: len(left)]) & (left < DOUBTFUL * spread[: len(left)])
    if weights is not None and len(absorber.sizes) > 1 and doubtful.any():
        # Which columns are redundant does not depend on the weights.
        unweighted = within(Absorber(absorber.columns, None), points, y[:, :0], limits)
        lost = np.setdiff1d(np.arange(p), unweighted.solve().kept)
        own[lost] = np.minimum(own, unweighted.limits).clip(max=ALIASED)[lost]
    factor.x[:, own <= 1] = 0  # what is left of these columns is rounding error
    return Within(absorber, x, block[:, p:], centre[:p], effects[:, :p], effects[:, p:], factor, own)


def refuse_explained(design: Design, columns: Positions) -> None:
    """Refuse a term that has no column left. The margin of an interaction only gets a warning."""
    lost = [term for term in design.terms if np.isin(np.r_[term.columns], columns).all()]
    margins = [term for term in lost if any(term.variables < other.variables for other in design.terms)]
    factors = " + ".join(grouping.name for grouping in design.absorbed)
    if refused := [term.name for term in lost if term not in margins]:
        raise Error(
            f"The absorbed factors ({factors}) explain {listing(refused)}: nothing varies once their effects "
            "are taken out, so there is no coefficient to estimate. Drop the term, or absorb fewer factors. "
            "To estimate the effect of something that is constant within a group, use fs.lmer or fs.glmer."
        )
    if margins:
        warn(
            f"The absorbed factors ({factors}) explain {listing([term.name for term in margins])}, whose "
            "coefficients are NaN. Write the interaction alone, with : in place of *."
        )


def refuse_explained_smooths(rows: DesignRows) -> None:
    """Refuse a smooth whose variables are all constant within the levels of an absorbed factor."""
    for grouping, smooth in product(rows.design.absorbed, rows.design.smooths):
        names = filter(None, (*smooth.variables, smooth.by))
        if all(is_nested(rows.codes(grouping), rows.values[name]) for name in names):
            raise Error(
                f"The absorbed factor {grouping.name} explains {smooth.name}, which is constant within its "
                f"levels. Drop the smooth, or write (1 | {grouping.name}) in place of the factor."
            )


@dataclass(frozen=True, eq=False)
class CodedRows:
    """Rows as the smoother takes them: the centred columns, each factor's level, and any slopes' columns."""

    rows: DesignRows
    centre: Vector

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self.centre) + sum(each.width for each in self.rows.design.absorbed)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: Any) -> Matrix:
        groups = dummies_of(self.rows).take(which).groups
        slopes = (group.values[:, 1:] for group in groups if group.values is not None)
        return np.column_stack([self.rows[which] - self.centre, *(group.codes for group in groups), *slopes])
