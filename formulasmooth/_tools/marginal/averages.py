"""Averages, over groups of rows, of a fit's mean and of its slope, each with its gradient.

With a linear predictor ``eta = x @ b``, the mean ``m(eta)`` has the gradient ``m'(eta) x``. If the row moves
at the rate ``d``, the slope is ``m'(eta) d @ b``, and its gradient is ``m''(eta) (d @ b) x + m'(eta) d``.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np
import pandas as pd
import scipy

from formulasmooth._base import Error, Mask, Matrix, Positions, Vector, cached, held_warnings, listing
from formulasmooth._base.threads import blocks, each, progress
from formulasmooth._families import Family
from formulasmooth._formula import DesignRows, Evaluator, Node, Rates, Table, Times, numbers, vector
from formulasmooth._numerics.local_steps import STEP, checked_sides, first_steps, steps_for_any_function
from formulasmooth._smoothing import BLOCK_NUMBERS, Smoother, members
from formulasmooth._state import LinearForm
from formulasmooth._state.marginal.grid import Settings
from formulasmooth._state.marginal.sums import OnPredictors, OnResponses, seen_points
from formulasmooth._state.quantities import slope_terms
from formulasmooth._tools.marginal.levels import FactorColumns

# For a block of rows: multipliers, of shape (rows, ...), and the columns that each is to multiply.
Pair: TypeAlias = tuple[Matrix, Any]
# The values in a block, and the parts of their gradient. For classes, the values have shape
# (rows, classes) and the multipliers (rows, classes, linear predictors).
Terms: TypeAlias = tuple[Vector, list[Pair]]
OfPredictor: TypeAlias = Callable[[Vector], Vector]


class VariableRates(NamedTuple):
    """The rates at which the numeric variables and the offset change with one data column, at each row."""

    variables: dict[str, Any]  # only those that change
    offset: Vector
    part_offsets: dict[str, Vector]
    jumps: bool  # whether the column also acts through steps, which have no slope

    @property
    def undefined(self) -> Mask:
        """The rows where the formula ends, as ``sqrt(x)`` does at 0."""
        return _not_finite([*self.variables.values(), self.offset, *self.part_offsets.values()])


class Scenario:
    """The rows of a fit, with some columns set to one value in all of them."""

    def __init__(self, settings: Settings, fixed: Mapping[str, Any]) -> None:
        self.settings, self.fixed, self.design = settings, fixed, settings.state.design
        self.rows = settings.rows
        self.empty = np.zeros(len(self.rows), dtype=bool)  # the rows that fall in a cell with no data
        if fixed:
            self.rows = self._changed(set(fixed))
            if (undefined := _undefined(self.rows)).any():
                where = [f"{name} = {settings.text(name, value)}" for name, value in fixed.items()]
                raise Error(
                    f"The formula is undefined at {listing(where)} in rows "
                    f"{listing(self.rows.index[undefined])}. Choose other values with at=."
                )

    def column(self, name: str) -> Any:
        own = self.settings[name].values
        return np.full(len(own), self.fixed[name]) if name in self.fixed else own

    def _evaluator(self, parts: list[Any]) -> Evaluator:
        """An evaluator with this scenario's values of the columns that these parts of the formula read."""
        settings = self.settings
        reads = settings.columns_of([part.name for part in parts])
        levels = {name: settings[name].raw(self.column(name)) for name in reads if settings[name].discrete}
        evaluator = self.design.evaluator(Table.of(pd.DataFrame(levels, index=pd.RangeIndex(len(self.rows)))))
        for name in reads - set(levels):
            self._set(evaluator, name, self.column(name))
        return evaluator

    def _set(self, evaluator: Evaluator, name: str, values: Vector) -> None:
        times = self.settings[name].times
        evaluator.columns[name] = Times(values, times.kind, times.zone) if times else values

    def _changed(self, names: set[str]) -> DesignRows:
        """The rows, with the variables that read these columns evaluated again."""
        design, settings = self.design, self.settings
        variables = [part for part in design.parsed.variables if names.intersection(part.reads)]
        offsets = design.parsed.all_offsets
        offsets = offsets if settings.columns_of([part.name for part in offsets]) & names else ()
        groupings = [each for each in design.absorbed if settings.columns_of(each.variables) & names]
        grouping_variables = design.parsed.grouping_variables if groupings else ()
        evaluator = self._evaluator([*variables, *offsets, *grouping_variables])
        encoders = {variable.name: variable.encode for variable in design.variables}
        with np.errstate(all="ignore"):
            values = {part.name: evaluator(part.node) for part in variables}
            for mask in design.fill_empty_cells(values).values():
                self.empty |= mask
            values = {name: encoders[name](value) for name, value in values.items()}
            totals = self._totals({part.name: vector(evaluator(part.node)) for part in offsets})
        offset, others = totals.pop("", self.rows.offset), self.rows.part_offsets | totals
        evaluated = {part.name: evaluator(part.node) for part in grouping_variables}
        grouped = self.rows.grouped | {each.key: each.encode(evaluated) for each in groupings}
        values = self.rows.values | values
        return replace(self.rows, values=values, offset=offset, part_offsets=others, grouped=grouped)

    def _totals(self, values: Mapping[str, Vector]) -> dict[str, Any]:
        """The sum of these offsets in each linear predictor that has any of them."""
        designs = {"": self.design, **self.design.parts}
        found = {name: [values[key] for key in own.offsets if key in values] for name, own in designs.items()}
        return {name: sum(own) for name, own in found.items() if own}

    def derivatives(self, name: str) -> VariableRates | None:
        """The derivatives in a numeric column, or None if the formula has only steps in it."""
        parsed, x = self.design.parsed, self.column(name)
        factors = {factor.name for factor in self.design.factors}
        variables = [part for part in parsed.variables if name in part.reads and part.name not in factors]
        offsets = [part for part in parsed.all_offsets if name in part.reads]
        evaluator, jumps = self._evaluator([*variables, *offsets]), []
        known = {part.node.key: self.rows.values[part.name] for part in variables}

        def by_steps(node: Node) -> Any:
            def at(values: Vector) -> Matrix:
                self._set(evaluator, name, values)
                with held_warnings():  # a step beyond a function's domain is not the user's doing
                    return numbers(evaluator(node)).reshape(len(x), -1)

            steps = steps_for_any_function(x, self.settings[name].values)
            centre = known[node.key].reshape(len(x), -1) if node.key in known else at(x)
            below, above, change, jumped = checked_sides(at, x, centre, steps)
            rate = change / (above - below)[:, None]
            self._set(evaluator, name, x)
            jumps.append(jumped)
            return rate if rate.shape[1] > 1 else rate[:, 0]

        rate_of = Rates(evaluator, name, by_steps)
        with np.errstate(all="ignore"):
            rates = {part.name: rate_of(part.node) for part in variables}
            totals = self._totals({part.name: rate_of(part.node) + np.zeros(len(x)) for part in offsets})
        offset_moves = any(own.any() for own in totals.values())
        rates = {variable: rate for variable, rate in rates.items() if np.any(rate)}
        # A curve may be flat at the values that are set, as x^2 is at 0. Only the fit's own rows can tell.
        if not (rates or offset_moves or (self.fixed and Scenario(self.settings, {}).derivatives(name))):
            return None
        offset = totals.pop("", np.zeros(len(x)))
        return VariableRates(rates, offset, totals, any(jumps) or self.settings[name].in_factor)


def _undefined(rows: DesignRows) -> Mask:
    """The rows where a variable or the offset is not a finite number, or a level is missing."""
    needed = (each for name, each in rows.values.items() if name not in rows.design.random_factors)
    columns = [each if each.dtype.kind == "f" else np.where(each < 0, np.nan, each) for each in needed]
    return _not_finite([*columns, rows.offset_or_zeros(), *rows.part_offsets.values()])


def _not_finite(columns: list[Any]) -> Mask:
    return np.logical_not(np.isfinite(np.column_stack(columns)).all(axis=1))


def _group_sums(codes: Positions, multipliers: Matrix, columns: Any) -> Matrix:
    """Each group's sums of the columns times each multiplier, with shape (groups, multipliers, columns)."""
    multipliers, groups = multipliers.reshape(len(codes), -1), codes.max() + 1
    size = multipliers.shape[1]
    if groups == 1:
        return (multipliers.T @ columns)[None]
    if isinstance(columns, np.ndarray) and size > columns.shape[1]:  # the narrower is to be made sparse
        return _group_sums(codes, columns, multipliers).swapaxes(1, 2)
    places = (codes[:, None] * size + np.arange(size)).ravel(), np.arange(len(codes) + 1) * size
    out = scipy.sparse.csc_array((multipliers.ravel(), *places), (groups * size, len(codes))) @ columns
    return (out.toarray() if scipy.sparse.issparse(out) else out).reshape(groups, size, -1)


class Averages:
    """Each result has a row for each group and any class, which holds the average and then its gradient."""

    def __init__(self, form: LinearForm, rows: DesignRows, codes: Positions, function: Any) -> None:
        self.form, self.rows, self.codes, self.sizes = form, rows, codes, np.bincount(codes)
        self.function = function  # if there are several linear predictors, what gives the mean from them
        self.family = cast(Family, form.state.family)
        self.count = 1 if form.classes is None else len(form.classes)

    def _products(self, pairs: Callable[[slice], list[Pair]], entries: int) -> list[Matrix]:
        """The ``_group_sums`` of each pair over all rows, as means. A row takes so many ``entries``."""

        def of_block(block: slice) -> tuple[Positions, list[Matrix]]:
            codes, groups = pd.factorize(self.codes[block])
            return groups, [_group_sums(codes, *pair) for pair in pairs(block)]

        totals, pieces = list[Matrix](), blocks(len(self.codes), max(1, BLOCK_NUMBERS // max(1, entries)))
        for groups, sums in each(of_block, pieces, "Averaging"):
            totals = totals or [np.zeros((len(self.sizes), *own.shape[1:])) for own in sums]
            for total, own in zip(totals, sums, strict=True):
                total[groups] += own
        return [total / self.sizes[:, None, None] for total in totals]

    def _average(self, terms: Callable[[slice], Terms]) -> Matrix:
        def pairs(block: slice) -> list[Pair]:
            values, parts = terms(block)
            return [(values, np.ones((len(values), 1))), *parts]

        values, *parts = self._products(pairs, self.form.entries)
        return np.column_stack([values.ravel(), self.form.folded(np.reshape(sum(parts), (values.size, -1)))])

    def _eta(self, rows: DesignRows, block: slice, matrix: Matrix) -> Vector:
        offset = 0.0 if rows.offset is None else rows.offset[block]
        return self._within_range(self.form.value(matrix) + offset)

    def _within_range(self, eta: Vector) -> Vector:
        """The linear predictor, made NaN where it gives no mean."""
        return eta if self.family.is_linear else np.where(self.family.outside(eta), np.nan, eta)

    def _first(self, eta: Vector) -> Vector:
        """The derivative of the inverse link, which vanishes where separation makes ``eta`` infinite."""
        return np.where(np.isinf(eta), 0.0, self.family.slope(eta))

    def _second(self, eta: Vector) -> Vector:
        step = STEP * (np.abs(eta) + (eta == 0) if self.family.link.has_units else 1.0)
        return (self._first(eta + step) - self._first(eta - step)) / (2 * step)

    def _of_function(self, rows: DesignRows, value: OfPredictor, derivative: OfPredictor) -> Matrix:
        """The average of a function of the linear predictor."""
        read = self.form.reader(rows)

        def terms(block: slice) -> Terms:
            eta = self._eta(rows, block, matrix := read(block))
            return value(eta), [(derivative(eta), matrix)]

        return self._average(terms)

    def mean(self, rows: DesignRows) -> Matrix:
        """The average of the mean at another version of the rows."""
        return self._of_function(rows, self.family.mean, self._first)

    def slope(self, derivatives: VariableRates) -> Matrix:
        """The average slope of the mean, from the exact derivatives of the basis."""
        form, rows = self.form, self.rows
        read_rates = form.rates(rows, derivatives.variables)
        read = None if self.family.link.additive else form.reader(rows)

        def terms(block: slice) -> Terms:
            change = read_rates(block)
            rate = form.times(change) + derivatives.offset[block]
            if read is None:
                return rate, [(np.ones(len(rate)), change)]
            eta = self._eta(rows, block, matrix := read(block))
            first = self._first(eta)
            return first * rate, [(first, change), (self._second(eta) * rate, matrix)]

        return self._average(terms)

    @cached
    def _link_averages(self) -> Matrix:
        """The averages of ``m'(eta)`` and of its gradient."""
        if self.family.is_linear:
            return np.eye(1, 1 + self.form.width).repeat(len(self.sizes), axis=0)
        return self._of_function(self.rows, self._first, self._second)

    def plain_slope(self, column: int) -> Matrix:
        """``slope``, for a predictor that is just one column of the basis. All such share one pass."""
        direction = np.eye(1, self.form.width, column)
        out = self._link_averages * self.form.times(direction)
        out[:, 1 + column] += self._link_averages[:, 0]
        return out

    def level_means(self, factor: FactorColumns) -> Matrix:
        """``mean`` at every level of a factor, from one pass. Only their differences are to be used."""
        form, (levels, partners, directions) = self.form, factor
        effects = form.times(directions.reshape(-1, form.width)).reshape(len(directions), -1)
        if self.family.is_linear:
            [means] = self._products(lambda block: [((own := partners(block))[:, 0], own)], effects.shape[1])
            return means[:, 0] @ np.dstack([effects, directions])
        read, offset = form.reader(self.rows), self.rows.offset_or_zeros()
        # The first row shows any centres of the factor's columns, and which levels separation makes infinite.
        others, added = ~directions.any(axis=(0, 1)), partners(slice(1))[0] @ directions
        centres = added[levels[0]] - np.ones(1) @ read(slice(1))
        limits = form.value(added - centres)
        limits[np.isfinite(limits)] = 0

        def pairs(block: slice) -> list[Pair]:
            matrix, own = read(block), partners(block)
            rest = form.times(matrix) + offset[block] - (own * effects[levels[block]]).sum(axis=1)
            eta = self._within_range(own @ effects.T + limits + rest[:, None])
            first = self._first(eta)
            return [(self.family.mean(eta), own[:, :1]), (first, own), (first, matrix[:, others])]

        found = self._products(pairs, max(form.entries, len(directions)))
        values, of_partners, of_others = (own.swapaxes(0, 1) for own in found)
        gradients = of_partners @ directions - of_partners[:, :, :1] * centres
        gradients[:, :, others] = of_others
        return np.dstack([values, gradients])


class FunctionAverages(Averages):
    """The mean is a function of several linear predictors, and ``m'`` is its Jacobian."""

    form: OnPredictors

    def _predictors(self, matrix: Matrix, block: slice, of: DesignRows | VariableRates) -> Matrix:
        """The linear predictors or their rates, with those of the offsets."""
        parts = {name: own[block] for name, own in of.part_offsets.items()}
        offsets = self.form.offsets(None if of.offset is None else of.offset[block], parts)
        return self.form.predictors(matrix) + (0.0 if offsets is None else offsets.reshape(len(offsets), -1))

    def _eta(self, rows: DesignRows, block: slice, matrix: Matrix) -> Matrix:
        return self._predictors(matrix, block, rows) + self.form.constants

    def mean(self, rows: DesignRows) -> Matrix:
        return self._of_function(rows, self.function.values, self.function.jacobian)

    def slope(self, derivatives: VariableRates) -> Matrix:
        read, read_rates = self.form.reader(self.rows), self.form.rates(self.rows, derivatives.variables)

        def terms(block: slice) -> Terms:
            eta = self._eta(self.rows, block, matrix := read(block))
            rates = self._predictors(change := read_rates(block), block, derivatives)
            slopes, first, second = slope_terms(self.function.jacobian, eta, rates, self.function.units(eta))
            return slopes, [(first, change), (second, matrix)]

        return self._average(terms)


class SmootherAverages(Averages):
    """For a smoother with no coefficients, in the time of a few fits.

    An average of fits is a weighted sum of the responses, and those weights are its gradient.
    """

    form: OnResponses

    def _fits(self, smoother: Smoother, versions: Matrix, wanted: Mask) -> Matrix:
        """The fit at versions of the points (versions, rows, coordinates). It is NaN in the unwanted rows."""
        fits = np.full(versions.shape[:2], np.nan)
        if wanted.any():
            at = np.vstack([points[wanted] for points in versions])
            fits[:, wanted] = smoother.apply(self.form.state.y, at).reshape(len(versions), -1)
        return fits

    def _of_sums(self, smoother: Smoother, values: Vector, points: Matrix, multipliers: Matrix) -> Matrix:
        """Average values that are sums of the smoother's fits. ``multipliers`` has shape (versions, rows)."""
        out = np.full((len(self.sizes), 1 + self.form.width), np.nan)
        out[:, 0] = np.bincount(self.codes, values)
        groups: list[Positions] = members(self.codes, len(out))
        for total, rows in progress(zip(out, groups, strict=True), len(out), "Averaging"):
            if not np.isnan(total[0]):
                at = points[:, rows].reshape(-1, points.shape[2])
                total[1:] = smoother.combine(at, multipliers[:, rows].ravel())
        return out / self.sizes[:, None]

    def mean(self, rows: DesignRows) -> Matrix:
        smoother, (seen, points) = self.form.state.smoother, seen_points(self.form.state, rows)
        fits = self._fits(smoother, points[None], seen)
        return self._of_sums(smoother, fits[0] + rows.offset_or_zeros(), points[None], np.ones(fits.shape))

    def slope(self, derivatives: VariableRates) -> Matrix:
        """The chain rule: the fit's slope along each coordinate, times the rate at which that changes."""
        smoother, (seen, points) = self.form.state.smoother, seen_points(self.form.state, self.rows)
        moving = derivatives.variables
        numeric = (name for name, each in self.rows.values.items() if each.dtype.kind == "f")
        still = {name: np.zeros_like(self.rows.values[name]) for name in numeric}
        rates = replace(self.rows, values=self.rows.values | still | moving).coordinates().x
        first = points.shape[1] - rates.shape[1]  # A column of levels may come before the coordinates.
        if smoother.exact_derivative:
            smoother, versions, multipliers = smoother.derivative(), points[None], rates.T
            slopes = self._fits(smoother, versions, seen)[0] * rates[:, 0]
        else:
            along = np.flatnonzero(rates.any(axis=0)) if moving else [0]
            parts = [self._differences(points, seen, first + j, rates[:, j]) for j in along]
            slopes, versions, multipliers = (np.concatenate(each) for each in zip(*parts, strict=True))
            slopes = slopes.sum(axis=0)
        return self._of_sums(smoother, slopes + derivatives.offset, versions, multipliers)

    def _differences(self, points: Matrix, seen: Mask, j: int, rate: Vector) -> tuple[Matrix, Matrix, Matrix]:
        """Central differences along coordinate j, times its rate, with their points and multipliers."""
        smoother, x = self.form.state.smoother, points[:, j]
        step, doubtful = first_steps(x, smoother.points[:][:, j])
        sides = np.array([points, points])
        sides[:, :, j] = x - step, x + step
        if (doubtful := doubtful & seen).any():
            moved = points[doubtful]

            def fit_at(values: Vector) -> Matrix:
                moved[:, j] = values
                return smoother.apply(self.form.state.y, moved.copy())[:, None]

            own = x[doubtful]
            sides[:, doubtful, j] = checked_sides(fit_at, own, fit_at(own), step[doubtful])[:2]
        fits = self._fits(smoother, sides, seen)
        if (beyond := np.isnan(fits)).any():  # The fit ends at these rows, so one side must do.
            sides[:, :, j] = np.where(beyond, x, sides[:, :, j])
            fits = np.where(beyond, self._fits(smoother, points[None], seen & beyond.any(axis=0)), fits)
        width = sides[1, :, j] - sides[0, :, j]
        scale = rate / np.where(width > 0, width, np.inf)
        return np.diff(fits, axis=0) * scale, sides, np.array([-scale, scale])
