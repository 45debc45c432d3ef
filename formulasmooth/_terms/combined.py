"""Random terms, random smooths and absorbed factors as the grouping factors of one elimination."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, cast

import numpy as np

from formulasmooth._base import Error, Mask, Vector
from formulasmooth._formula import DesignRows
from formulasmooth._numerics import BlockColumns, GroupColumns, products_of, spans_of
from formulasmooth._terms.additive import BasisPoints, PenalisedTerm
from formulasmooth._terms.bases.build import Eliminated
from formulasmooth._terms.grouped import Layout, MixedBasis, Rotation


@dataclass(frozen=True, eq=False)
class CombinedBasis(MixedBasis):
    """Each eliminated smooth and each absorbed factor is one more factor, whose scale the layout gives."""

    smooths: tuple[PenalisedTerm, ...]
    of_smooths: tuple[int, ...]  # the factor of each

    @classmethod
    def of(
        cls, rows: DesignRows, weights: Vector, fixed: Rotation, terms: Sequence[PenalisedTerm]
    ) -> "CombinedBasis":
        """The scale of each further factor is about the sampling error of one level's effect."""
        if any(own.origins for own in rows.design.absorbed):
            raise Error(
                "Only fs.lm, and fs.glm with no parts or further parameters, absorb slopes. Here, absorb the "
                "factor g alone, and add the term x:factor(g), or in fs.gam the random slope (0 + x | g)."
            )
        random, smooths = MixedBasis.learn(rows, weights, fixed), [own for own in terms if own.is_eliminated]
        others = [_smooth_columns(term, rows) for term in smooths]
        others += [GroupColumns(rows.codes(own), len(own)) for own in rows.design.absorbed]
        shapes = [*random.layout.shapes, *((own.levels, 1) for own in others)]
        scales = [1.0] * len(random.layout.shapes)
        scales += [math.sqrt(own.levels / (own.squares(weights).sum() or 1)) for own in others]
        order = sorted(range(len(shapes)), key=lambda j: -math.prod(shapes[j]))
        places = [order.index(j) for j in range(len(random.layout.shapes), len(shapes))]
        layout = Layout(
            tuple(own._replace(factor=order.index(own.factor)) for own in random.layout.terms),
            tuple(shapes[j] for j in order),
            given=tuple(scales[j] for j in order),
            absorbed=tuple(places[len(smooths) :]),
        )
        if layout.absorbed:
            dummies = dict(sorted(zip(layout.absorbed, others[len(smooths) :], strict=True)))
            layout = replace(layout, penalty=_redundant(layout, dummies, weights > 0))
        of_smooths = tuple(places[: len(smooths)])
        return cls(random.terms, layout, random.rotations, fixed, tuple(smooths), of_smooths)

    def group(self, factor: int, rows: DesignRows) -> GroupColumns:
        """Rows that lack a factor's levels, as the population's may, have none of its effects."""
        (levels, width), absorbed = self.layout.shapes[factor], self.layout.absorbed
        if factor in self.of_smooths:
            return _smooth_columns(self.smooths[self.of_smooths.index(factor)], rows)
        if factor in absorbed and (own := rows.design.absorbed[absorbed.index(factor)]).key in rows.grouped:
            return GroupColumns(rows.codes(own), levels)
        if factor in absorbed or rows.population or self.terms[0].grouping.key not in rows.grouped:
            return GroupColumns(np.zeros(len(rows), np.intp), levels, np.zeros((len(rows), width)))
        return super().group(factor, rows)

    def span(self, factor: int) -> slice:
        """Where a factor's effects are among them all."""
        return spans_of(self.layout.shapes)[factor]

    def spliced(self, dense: Any, effects: Any) -> Any:
        """Rows for the dense columns, with those for each smooth's effects put in their place."""
        pieces = np.split(dense, [term.columns.start for term in self.smooths])
        own = (effects[self.span(factor)] for factor in self.of_smooths)
        return np.concatenate([pieces[0], *chain.from_iterable(zip(own, pieces[1:], strict=True))])


def with_columns(terms: Sequence[PenalisedTerm]) -> list[PenalisedTerm]:
    """The terms, as they would be if the eliminated ones had a column for each effect."""
    out, added = [], 0
    for term in terms:
        start = term.columns.start + added
        if isinstance(term.functions, Eliminated):
            term = replace(term, functions=term.functions.indicators)
            added += term.functions.width
        out.append(replace(term, columns=slice(start, start + term.functions.width)))
    return out


def _smooth_columns(term: PenalisedTerm, rows: DesignRows) -> GroupColumns:
    codes, values = BasisPoints.at(rows, [term]).located[term.smooth]
    if by := term.smooth.by:
        values = values * (rows.values[by] if term.level is None else rows.values[by] == term.level)
    levels = cast(Eliminated, term.functions).indicators.width
    return GroupColumns(codes, levels, None if (values == 1).all() else values[:, None])


def _redundant(layout: Layout, dummies: dict[int, GroupColumns], used: Mask) -> Vector:
    """The penalty on each effect. On an absorbed level that the others determine, it sets the effect to 0."""
    columns = BlockColumns(tuple(dummies.values()), np.empty((len(used), 0)))
    columns.require_memory("Absorb fewer levels, or give a factor a random term in which another is nested.")
    factor = products_of(columns, used.astype(float)).eliminate()
    spans = spans_of(layout.shapes)
    out = np.ones(spans[-1].stop)
    out[np.r_[tuple(spans[j] for j in dummies)]] = factor.pivots == 0
    return out
