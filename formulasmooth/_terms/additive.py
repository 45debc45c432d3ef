"""The model matrix of an additive model: the parametric columns, then those of each smooth.

With several linear predictors, each has such columns in turn, and each constant parameter a column of ones.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import qr

from formulasmooth._base import Error, Matrix, Positions, Vector, cached, require_memory
from formulasmooth._formula import Design, DesignRows, ModelFrame, Smooth
from formulasmooth._numerics.qr import WIDE, each_block, stack, triangle_of
from formulasmooth._smoothing import recalled
from formulasmooth._smoothing.basis import squared_lengths, weighted_gram
from formulasmooth._terms.bases.build import SQUARE_COPIES, Eliminated, basis_of, read_knots
from formulasmooth._terms.bases.piecewise import is_compiled
from formulasmooth._terms.bases.protocol import Functions, RowsElsewhere, evaluate

DEPENDENT = np.finfo(float).eps ** 0.5  # mgcv's limit on what is left of a column, beside the longest


@dataclass(frozen=True, eq=False)
class PenalisedTerm:
    """One smooth, or its curve in one level of ``by``."""

    name: str  # mgcv's
    smooth: Smooth
    level: int | None  # the code of the level of ``by`` that it applies to
    columns: slice
    functions: Functions
    roots: tuple[Matrix, ...]  # each penalty is ``root' root``; there are none if ``fx=TRUE``
    null_dim: int  # the dimension of the functions that no penalty reaches
    can_grow: bool  # whether the data allow a larger k

    @property
    def variables(self) -> tuple[str, ...]:
        """The variables of the smooth, without ``by``."""
        return self.smooth.variables

    @property
    def is_eliminated(self) -> bool:
        """Whether its effects are those of a grouping factor, and not of its columns."""
        return isinstance(self.functions, Eliminated)

    @property
    def column_names(self) -> list[str]:
        """mgcv's name for each coefficient."""
        return [f"{self.name}.{i + 1}" for i in range(self.functions.width)]


@dataclass(frozen=True, eq=False)
class BasisPoints:
    """The model matrix of some rows, a block at a time."""

    parametric: DesignRows
    terms: Sequence[PenalisedTerm]
    located: dict[Smooth, Any]
    constants: int = 0

    @classmethod
    def at(cls, rows: DesignRows, terms: Sequence[PenalisedTerm], constants: int = 0) -> "BasisPoints":
        """The terms at these rows. The levels of one smooth share the work of locating them."""
        functions = {term.smooth: term.functions for term in terms}

        def values(smooth: Smooth) -> list[Vector]:
            absent = rows.design.random_smooths.get(smooth, ()) if rows.population else ()
            columns = rows.values | {name: np.full(len(rows), -1) for name in absent}
            return [columns[name] for name in smooth.variables]

        located = {smooth: own.locate(values(smooth)) for smooth, own in functions.items()}
        return cls(rows, terms, located, constants)

    @cached
    def spans(self) -> dict[str, slice]:
        return part_columns(self.parametric.design, self.terms)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), max(span.stop for span in self.spans.values()) + self.constants

    def __len__(self) -> int:
        return len(self.parametric)

    def __getitem__(self, rows: Any) -> Matrix:
        count = len(range(len(self))[rows]) if isinstance(rows, slice) else len(rows)
        out = np.empty((count, self.shape[1]), order="F")
        self.fill(rows, out)
        return out

    def fill(self, rows: Any, out: Matrix) -> None:
        """The same rows, into the first columns of a column-major array."""
        self.parametric.fill(rows, out)
        for name, part in self.parametric.parts.items():
            part.fill(rows, out[:, self.spans[name]])
        if self.constants:
            out[:, self.shape[1] - self.constants : self.shape[1]] = 1
        for term in self.terms:
            self.fill_term(term, rows, out[:, term.columns])

    def fill_term(self, term: PenalisedTerm, rows: Any, out: Matrix) -> None:
        located, by = self.located[term.smooth], term.smooth.by
        if by is None or term.level is None:
            term.functions.fill(located, rows, out)
            if by is not None:
                out *= self.parametric.values[by][rows, None]
            return
        own = np.flatnonzero(self.parametric.values[by][rows] == term.level)
        positions = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else np.asarray(rows)
        out[:] = 0
        out[own] = evaluate(term.functions, located, positions[own], len(own))

    def _compiles(self, block: Matrix) -> bool:
        return is_compiled(len(self)) and block.shape[1] < WIDE

    def weighted_gram(self, block: Matrix, weights: Vector) -> Matrix:
        """X'WX for a block of these rows."""
        if not self._compiles(block):
            return weighted_gram(block, weights)
        from formulasmooth._terms.bases import loops

        p = block.shape[1]
        out = np.zeros((p + 3, p + 3))
        loops.add_gram(np.ascontiguousarray(block.T), np.require(weights, float, ["C", "W"]), out)
        return np.where(np.tri(p, dtype=bool), out[:p, :p], out[:p, :p].T)

    def squared_lengths(self, block: Matrix, right: Matrix) -> Vector:
        """The squared norm of each row of ``block @ right``, for a block of these rows."""
        if not self._compiles(block):
            return squared_lengths(block, right)
        from formulasmooth._terms.bases import loops

        triangle, out = triangle_of(np.array(right.T)), np.zeros(len(block))
        padded = np.zeros(np.add(triangle.shape, 3))
        padded[:-3, :-3] = triangle
        loops.add_squared_lengths(np.ascontiguousarray(block.T), padded, out)
        return out


def part_columns(design: Design, terms: Sequence[PenalisedTerm]) -> dict[str, slice]:
    """The columns of each linear predictor that has a formula. The mean's has no name."""
    spans, start = {}, 0
    for name, part in {"": design, **design.parts}.items():
        smooths = sum(term.functions.width for term in terms if term.smooth.part == name)
        spans[name] = slice(start, start + len(part.column_names) + smooths)
        start = spans[name].stop
    return spans


def build_basis(
    frame: ModelFrame, knots: Any, elsewhere: RowsElsewhere | None = None, eliminate: Collection[Smooth] = ()
) -> BasisPoints:
    """The frame's model matrix. Each smooth is constrained, and as in mgcv but for the signs of eigenvectors.

    If the rows are ``elsewhere``, the frame gives only the design, and the basis holds no rows.
    """
    rows, smooths = frame.rows, frame.design.all_smooths
    if saved := recalled("dense_terms") or recalled("terms"):
        return BasisPoints.at(rows, saved)
    given = read_knots(knots, smooths)
    terms, located = [], {}
    for smooth in smooths:
        labels = _labels(rows, smooth)
        # A constant would repeat an intercept, unless a number that varies multiplies it.
        centre, by = True, smooth.by
        if by is not None and labels[0][1] is None:
            centre = not np.ptp(elsewhere.values((by,)) if elsewhere else rows.values[by])
        basis = basis_of(smooth, rows, given, centre, elsewhere, smooth in eliminate)
        located[smooth] = basis.located
        roots, null_dim = ((), basis.functions.width) if smooth.fx else (basis.roots, basis.null_dim)
        terms += [
            PenalisedTerm(name, smooth, level, slice(0), basis.functions, roots, null_dim, basis.can_grow)
            for name, level in labels
        ]
    p = rows.shape[1] + sum(term.functions.width for term in terms)
    remedy = "Use a smaller k, or fewer levels in by=."
    require_memory(SQUARE_COPIES * p**2, f"A model of {p:,} coefficients", remedy)
    terms = _identified(BasisPoints(rows, terms, located), elsewhere)
    if elsewhere:
        rows = rows.take(np.arange(0))
    placed, designs = [], {"": frame.design, **frame.design.parts}
    for name, span in part_columns(frame.design, terms).items():
        own = [term for term in terms if term.smooth.part == name]
        placed += _in_sequence(own, span.start + len(designs[name].column_names))
    return BasisPoints(rows, placed, located)


def _labels(rows: DesignRows, smooth: Smooth) -> list[tuple[str, int | None]]:
    """The name and level of each of a smooth's terms."""
    by = next((variable for variable in rows.design.variables if variable.name == smooth.by), None)
    if by is None:
        return [(smooth.name, None)]
    if by.levels is None:
        return [(f"{smooth.name}:{by.name}", None)]
    # As in mgcv, an ordered factor's first level has no curve, so that the others are differences from it.
    first = int(by.contrast is not None and by.contrast.kind == "Poly")
    return [(f"{smooth.name}:{by.name}{by.labels[code]}", code) for code in range(first, len(by.labels))]


def _in_sequence(terms: Sequence[PenalisedTerm], start: int) -> list[PenalisedTerm]:
    """The terms, with consecutive columns from ``start``."""
    ends = np.cumsum([start, *(term.functions.width for term in terms)]).tolist()
    return [replace(term, columns=slice(*ends[j : j + 2])) for j, term in enumerate(terms)]


def _identified(points: BasisPoints, elsewhere: RowsElsewhere | None) -> list[PenalisedTerm]:
    """The terms, each without the unpenalised functions of smaller or earlier smooths of its variables."""
    terms = list(points.terms)
    splines = [j for j, term in enumerate(terms) if term.smooth.bases != ("re",)]
    splines.sort(key=lambda j: len(terms[j].variables))
    for place, j in enumerate(splines):
        if earlier := [terms[i] for i in splines[:place] if _overlap(terms[i], terms[j])]:
            terms[j] = _beyond(points, earlier, terms[j], elsewhere)
    return terms


def _overlap(one: PenalisedTerm, other: PenalisedTerm) -> bool:
    """Whether two terms add to the same curve, and share a variable."""
    curves = {(term.smooth.part, term.smooth.by, term.level) for term in (one, other)}
    return len(curves) == 1 and not set(one.variables).isdisjoint(other.variables)


def _beyond(
    points: BasisPoints, earlier: list[PenalisedTerm], term: PenalisedTerm, elsewhere: RowsElsewhere | None
) -> PenalisedTerm:
    """The term without the columns that the intercept and the earlier terms leave undetermined."""
    design, width = points.parametric.design, term.functions.width
    design = design.parts.get(term.smooth.part, design)
    factors = {factor.name for factor in design.factors}
    constant = design.has_constant or any(part.variables <= factors for part in design.terms)
    placed = _in_sequence([*earlier, term], int(constant))
    columns = placed[-1].columns.stop

    def reduced(own: BasisPoints, rows: slice) -> tuple[Vector, Matrix]:
        block = np.ones((len(range(len(own))[rows]), columns), order="F")
        for part in placed:
            own.fill_term(part, rows, block[:, part.columns])
        return np.abs(block).sum(axis=0), triangle_of(block)

    def of_rows(rows: DesignRows) -> list[tuple[Vector, Matrix]]:
        own = BasisPoints.at(rows, placed) if elsewhere else points
        sums, triangles = zip(*each_block(partial(reduced, own), (len(own), columns)), strict=True)
        return [(np.sum(sums, axis=0), stack(triangles))]

    sums, triangles = zip(*elsewhere.each(of_rows) if elsewhere else of_rows(points.parametric), strict=True)
    sizes = np.sum(sums, axis=0) / len(elsewhere or points)
    kept = _independent_columns(stack(triangles), sizes, placed)
    if len(kept) == width:
        return term
    if not len(kept):
        raise Error(f"{term.name} adds nothing to {' + '.join(part.name for part in earlier)}. Leave it out.")
    roots = tuple(root[:, kept] for root in term.roots)
    rank = np.linalg.matrix_rank(np.vstack(roots)) if roots else 0
    functions = term.functions.times(np.eye(width)[:, kept])
    return replace(term, functions=functions, roots=roots, null_dim=len(kept) - int(rank))


def _independent_columns(triangle: Matrix, sizes: Vector, terms: Sequence[PenalisedTerm]) -> Positions:
    """Which of the last term's columns to keep, so that the data and the penalties determine them.

    These are the side conditions for nested smooths (Wood 2017, section 5.6.3). R: ``mgcv::gam.side``.
    ``triangle`` is the columns' triangular factor, and ``sizes`` are their mean absolute values. Each
    penalty's root joins the data as more rows, on the scale of the columns that it applies to.
    """
    rows = [triangle]
    for term in terms:
        for root in term.roots:
            rows.append(np.zeros((len(root), len(sizes))))
            rows[-1][:, term.columns] = root * sizes[term.columns].mean() / np.sqrt(abs(root.T @ root).mean())
    earlier, own = np.hsplit(np.vstack(rows), [terms[-1].columns.start])
    span, triangle, _ = qr(earlier, mode="economic", pivoting=True)
    limit = DEPENDENT * abs(triangle[0, 0])
    span = span[:, np.abs(triangle.diagonal()) > limit]
    rest, order = qr(own - span @ (span.T @ own), mode="r", pivoting=True)
    rank = min(rest.shape)
    while rank and np.abs(rest[rank - 1 : len(order), rank - 1 :]).mean() < limit:
        rank -= 1
    return np.sort(order[:rank])
