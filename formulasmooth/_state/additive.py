"""The predictor of an additive model, and its exact slope. R: ``gratia::derivatives``, by differences."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, cast

import numpy as np

from formulasmooth._base import Error, Mask, Matrix, Vector, cached, listing
from formulasmooth._families import Identity, Link
from formulasmooth._formula import Design, DesignRows, Reader, Term, linear_rates
from formulasmooth._numerics import each_block
from formulasmooth._smoothing.basis import linear_values, squared_lengths
from formulasmooth._state.fit import RegressionState
from formulasmooth._state.predictor import BasisPredictor, SlopeRule
from formulasmooth._terms import BasisPoints, PenalisedTerm

STILL = 1e-3  # a smaller change along a flat direction, on which a linear predictor changes by 1, is none


@dataclass(frozen=True, eq=False, kw_only=True)
class AdditivePredictor(BasisPredictor):
    """The columns of the smooth terms follow those of the model matrix, in each linear predictor.

    The constant parameters of a joint family come last among the estimates, and are no coefficients.
    """

    terms: Sequence[PenalisedTerm] = ()
    link: Link = field(default_factory=Identity)
    # For a joint family, the name and the columns of each of its linear predictors. The mean's has no name.
    places: tuple[tuple[str, slice], ...] = ()
    flat: Matrix | None = None  # the directions in which its likelihood has reached a limit, if it has any

    @property
    def separated(self) -> bool:
        return super().separated or bool(np.isinf(self.coefficients.estimates).any())

    def points(self, rows: DesignRows) -> BasisPoints:
        return BasisPoints.at(rows, self.terms, len(self.estimates) - len(self.coefficients.estimates))

    def _of_mean(self, rows: Matrix) -> Matrix:
        return (self.members[:, 0] * rows.T).T if self.places else rows

    def probe(self, rows: DesignRows) -> list[Matrix]:
        return [*super().probe(rows), *(self.linear_predictors(rows)[1:] if self.places else ())]

    def linear_predictors(self, rows: DesignRows, random: bool = False) -> list[Vector]:
        """Each part's, with its offset and, if asked, with any random effects."""
        if not self.places:
            return [linear_values(self.points(rows), self.shift, self.estimates)[0] + rows.offset_or_zeros()]
        eta = linear_values(self.points(rows), self.shift, self.by_part)[0]
        return list((eta + self.offsets(rows.offset, rows.part_offsets)).T)

    @cached
    def members(self) -> Matrix:
        """A column for each linear predictor, which is 1 at its own estimates and 0 at the others."""
        at = np.arange(len(self.estimates))
        return np.column_stack([np.isin(at, at[columns]) for _, columns in self.places]).astype(float)

    @property
    def by_part(self) -> Matrix:
        """The points times this matrix are the linear predictors, less their offsets."""
        return self.members * self.estimates[:, None]

    def offsets(self, of_mean: Vector | None, of_parts: Mapping[str, Vector]) -> Matrix:
        """A column for each linear predictor. There is a single row if none has an offset."""
        given = of_parts if of_mean is None else {"": of_mean, **of_parts}
        return np.column_stack(np.broadcast_arrays(*(given.get(name, [0.0]) for name, _ in self.places)))

    def variances_of(self, rows: DesignRows, slopes: Matrix, root: Matrix | None, random: bool) -> Vector:
        """The variance of a function of each row's linear predictors, which has these (K, n) derivatives.

        Without a ``root``, the covariance is the model's own.
        """
        points, root = self.points(rows), self.root if root is None else root
        parts = each_block(
            lambda at: squared_lengths(self.gradients(points[at], slopes[:, at]), root), points.shape
        )
        return np.concatenate([np.empty(0), *parts])

    def gradients(self, block: Matrix, slopes: Matrix) -> Matrix:
        """That function's derivatives in the estimates, written over a block of points."""
        for slope, (_, columns) in zip(slopes, self.places, strict=True):
            block[:, columns] *= slope[:, None]
        return block

    def unbounded(self, gradients: Matrix) -> Mask:
        if self.flat is None:
            return super().unbounded(gradients)
        return np.square(gradients @ self.flat).sum(axis=1) > STILL**2

    def reported(self, root: Matrix) -> Matrix:
        return super().reported(root)[: len(self.coefficients.estimates)]

    def basis_rates(self, rows: DesignRows, rates: Mapping[str, Any]) -> Callable[[Any], Matrix]:
        return basis_rates(self.points(rows), rates)

    def slope_rule(self, design: Design, derivative: int | str, of_mean: bool) -> SlopeRule:
        link = self.link if of_mean and not self.link.additive else None
        return SlopeRule(partial(SlopePoints, self, slope_variable(design, derivative), link))


def terms_of(state: RegressionState) -> Sequence[PenalisedTerm]:
    """The smooth terms of an additive model."""
    return cast(AdditivePredictor, state.predictor).terms


def curve_of(term: PenalisedTerm, edf: float) -> Term:
    """What the tools know of a smooth term."""
    variables = frozenset(filter(None, (*term.variables, term.smooth.by)))
    return Term(term.name, variables, term.columns, term.smooth.name, float(edf))


def slope_variable(design: Design, derivative: int | str) -> str:
    """The variable that ``derivative=`` names. A 1 means the only one in the splines, or in the model."""
    one_column = (part for part in design.variables if len(part.suffixes) == 1)
    numeric = {part.name: part for part in one_column if part.levels is None}
    if not numeric:
        raise Error(f"{design.formula!r} has no numeric variable, so it has no slope.")
    if isinstance(derivative, str):
        if derivative not in numeric:
            raise Error(f"derivative={derivative!r} is not a numeric variable. Use {listing(list(numeric))}.")
        name = derivative
    else:
        splines = (smooth for smooth in design.all_smooths if smooth.bases != ("re",))
        name, *others = dict.fromkeys(name for smooth in splines for name in smooth.variables) or numeric
        if others:
            remedy = f"Name one, as in derivative={name!r}."
            raise Error(f"The fit has a slope in each of {listing([name, *others])}. {remedy}")
    for other in design.variables:
        if other.name != name and set(other.sources) & set(numeric[name].sources):
            raise Error(
                f"{name} cannot change while {other.name} stays fixed, as they read the same column. "
                "For the average slope in that column, use fs.slopes."
            )
    return name


def basis_rates(points: BasisPoints, rates: Mapping[str, Any]) -> Reader:
    """The derivative of the model matrix at these points, if these variables change at these rates."""
    rows = points.parametric
    # Outside the smooths' own functions, each column is linear in each variable.
    outside = linear_rates(lambda version: replace(points, parametric=version).__getitem__, rows, rates)
    inside = {}
    for name in rates:
        terms = [term for term in points.terms if name in term.variables]
        terms = [replace(term, functions=term.functions.slopes(term.variables.index(name))) for term in terms]
        inside[name] = BasisPoints.at(rows, terms)
    is_linear_in_any = any(term.variables & rates.keys() for term in rows.design.all_terms)
    is_linear_in_any |= any(term.smooth.by in rates for term in points.terms)

    def read(block: Any) -> Matrix:
        count = len(range(len(rows))[block] if isinstance(block, slice) else block)
        out = outside(block) if is_linear_in_any else np.zeros((count, points.shape[1]), order="F")
        for name, slopes in inside.items():
            for term in slopes.terms:
                own = np.empty((count, term.functions.width), order="F")
                slopes.fill_term(term, block, own)
                out[:, term.columns] += own * rates[name][block, None]
        return out

    return read


class SlopePoints:
    """The gradient, in the coefficients, of the slope at each row. It gives the slope's standard error.

    With a ``link`` it is the slope of the mean, and otherwise of the linear predictor. The smoother subtracts
    its shift from any points, so the shift is added to these.
    """

    def __init__(self, predictor: AdditivePredictor, name: str, link: Link | None, rows: DesignRows) -> None:
        self.whole, self.link, self.offset = predictor.points(rows), link, rows.offset
        self.shape, self.shift, self.coefficients = self.whole.shape, predictor.shift, predictor.estimates
        self.name, self.rates = name, basis_rates(self.whole, {name: np.ones(len(rows))})

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> Matrix:
        return self._slope_and_gradient(rows)[1] + self.shift

    def values(self) -> Vector:
        """The slope at each row."""
        parts = each_block(lambda rows: self._slope_and_gradient(rows)[0], self.shape)
        return np.concatenate([np.empty(0), *parts])

    def _slope_and_gradient(self, rows: Any) -> tuple[Vector, Matrix]:
        gradient = self.rates(rows)
        slope = gradient @ self.coefficients
        if self.link is None:
            return slope, gradient
        block = self.whole[rows] - self.shift
        eta = block @ self.coefficients + (0 if self.offset is None else self.offset[rows])
        first, second, *_ = self.link.slopes(np.where(self.link.undefined(eta), np.nan, eta))
        return first * slope, first[:, None] * gradient + (second * slope)[:, None] * block
