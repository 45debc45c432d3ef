"""Average slopes, which economists call average marginal effects."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Unpack

import numpy as np
import pandas as pd

from formulasmooth._base import CovarianceArgs, Error, Matrix, listing, proportion, require_memory
from formulasmooth._report import EstimateTable
from formulasmooth._results import Fit
from formulasmooth._state import CovarianceChoice, LinearForm, linear_form, wald_frame
from formulasmooth._state.marginal import grid
from formulasmooth._state.marginal.scale import mean_scale, read_part
from formulasmooth._tools.checks import require_response
from formulasmooth._tools.marginal.averages import Averages, FunctionAverages, Scenario, SmootherAverages
from formulasmooth._tools.marginal.levels import factor_columns
from formulasmooth._tools.marginal.means import cautions, method_lines

# A local slope's weights on the responses, per sd of the predictor, are rounding error below this total.
LEAST_WEIGHT = 1e-9


class AverageEffect(NamedTuple):
    """One slope or difference, as ``Averages`` gives it."""

    name: str  # of the data column
    label: str
    averages: Matrix
    unit: float = 1.0  # a typical change in the predictor
    note: str = ""


def slopes(
    fit: Fit,
    variables: str | Sequence[str] | None = None,
    by: str | Sequence[str] | None = None,
    at: Mapping[str, Any] | None = None,
    *,
    type: Literal["link", "conditional", "zero", "dispersion"] | None = None,
    level: float = 0.95,
    **choice: Unpack[CovarianceArgs],
) -> pd.DataFrame:
    """The slope of the mean in each predictor, averaged over the rows. R: ``marginaleffects::avg_slopes``.

    For a factor, or a column of zeros and ones, it is each level's average difference from the first. Slopes
    are those of the left side as written, with any link undone. They are per unit of the data's column,
    however the formula transforms it. A classifier has a row for each class's probability. The table has the
    columns of ``fs.contrasts``, labelled by the term, ``by`` and any column that ``at`` varies.

    >>> fit = fs.glm("am ~ wt + hp", fs.datasets.load("mtcars"), family="binomial")
    >>> fs.slopes(fit)["estimate"].round(4).to_dict()
    {'wt': -0.3596, 'hp': 0.0016}

    Parameters
    ----------
    fit
        Any regression or classifier whose rows are in memory.
    variables : str or list of str, optional
        Data columns. By default, all the predictors.
    by : str or list of str, optional
        Average separately over the rows that have each value of these predictors.
    at : dict, optional
        Set columns to a value in every row first. Several values give a result for each.
    type, level, cov, cluster, lags, strata : optional
        As for ``fs.contrasts``.
    """
    level, state = proportion("level", level), require_response("slopes", fit)
    settings = grid.Settings(state, at, variables, by)
    names = settings.in_terms if variables is None else settings.named("variables", variables)
    if not names:
        raise Error(f"slopes needs a predictor of {state.call.formula!r} to vary, and was given none.")
    by, form = settings.named("by", by), linear_form(state, CovarianceChoice(**choice))
    _, _, codes, groups = settings.groups([name for name in by if name not in settings.at])
    size = int(codes.max()) + 1
    cases = math.prod(map(len, settings.at.values()))
    count = cases * size * sum(len(settings[name].labels or [name]) for name in names)
    remedy = "Give by= and at= fewer values."
    require_memory(grid.COPIES * count * form.gradient_size, f"A table of {count:,} slopes", remedy)

    scale = mean_scale(state, read_part(state, type))
    of_one_predictor = Averages if state.coefficients else SmootherAverages
    kind = FunctionAverages if scale.function else of_one_predictor
    scenarios, each_case = grid.crossed(settings.at), []
    for case in range(cases):
        scenario = Scenario(settings, {name: values[case] for name, values in scenarios.items()})
        averages = kind(form, scenario.rows, codes, scale.function)
        each_case.append([effect for name in names for effect in _effects(scenario, averages, name)])
    effects = [effect for same in zip(*each_case, strict=True) for effect in same]

    varied = (name for name, values in scenarios.items() if name in by or np.ptp(values))
    shown = {name: np.repeat(scenarios[name], size) for name in varied}
    shown |= {name: np.tile(values, cases) for name, values in groups.items()}
    index = pd.Index([effect.label for effect in effects], name="term").repeat(size)
    if shown:
        labels = settings.index({name: np.resize(values, len(index)) for name, values in shown.items()})
        index = grid.side_by_side(index, labels)
    index, size = grid.within(index, form.classes), len(effects[0].averages)

    facts = [f"Averaged over: the {state.n:,} rows of the fit"]
    facts[0] += f", within each {listing(list(groups))}" if groups else ""
    facts[0] += ", whatever their weights" if np.ptp(state.weights) else ""
    held = [f"{name} = {settings.text(name, v[0])}" for name, v in settings.at.items() if name not in shown]
    if held:
        facts.append(f"Held fixed: {listing(held, grid.MOST_LISTED)}")
    facts += method_lines(form, level, scale.name)
    notes = [*dict.fromkeys(effect.note for effect in effects if effect.note), *cautions(state)]
    # Within each variable, the differences between its levels vary fastest.
    variable = np.repeat([names.index(effect.name) for effect in effects], size)
    order = np.lexsort([np.arange(len(index)) % (cases * size) // averages.count, variable])
    table = _table(form, effects, index, level).iloc[order]
    return EstimateTable.of(table, ["Average slopes:", *facts], notes)


def _table(form: LinearForm, effects: Sequence[AverageEffect], index: pd.Index, level: float) -> pd.DataFrame:
    averages = np.vstack([effect.averages for effect in effects])
    values, gradients = averages[:, 0], averages[:, 1:]
    if form.state.predictor.separated:  # with every row at a limit, nothing is left to vary
        values = np.where(gradients.any(axis=1), values, np.nan)
    # Whether a slope is estimable is judged beside the sizes of the columns, so it is given their units.
    unit = np.repeat([effect.unit for effect in effects], len(effects[0].averages))
    estimate, error, df = form.estimates(values, gradients * unit[:, None])
    grid.warn_if_unknown(form, "slope", index, estimate)
    return wald_frame(estimate, error / unit, df, level).set_axis(index)


def _effects(scenario: Scenario, averages: Averages, name: str) -> Iterator[AverageEffect]:
    """The slope in one column, or the differences between its levels."""
    settings = scenario.settings
    column, state = settings[name], settings.state
    if column.labels is not None or _is_indicator(column.values):
        labels = column.labels or ["0", "1"]
        each = _means(scenario, averages, name, len(labels))
        first = next(each)
        for text, other in zip(labels[1:], each, strict=True):
            yield AverageEffect(name, f"{name}: {text} - {labels[0]}", other - first)
        return
    unit = float(np.nanstd(column.values)) or 1.0
    if not averages.function and (place := _plain_columns(settings, name)):
        found = averages.plain_slope(place.start)
        yield AverageEffect(name, name, _without_empty(found, averages, scenario), unit)
        return
    no_slope = Error(
        f"This {state.call.function.__name__} fit is a step function of {name}, so it has no slope. Compare "
        f"chosen values instead, as in fs.contrasts(fit, {name!r}, at={{{name!r}: [a, b]}}), or fit a smooth "
        "curve, as fs.loess does."
    )
    derivatives = None if state.method.jumps else scenario.derivatives(name)
    if derivatives is None:
        raise no_slope
    if (undefined := derivatives.undefined).any():
        raise Error(
            f"The formula has no slope in {name} at rows {listing(scenario.rows.index[undefined])}, where "
            "it is not defined on both sides. Take the slope at a chosen value, as in "
            f"at={{{name!r}: a}}, or name other variables."
        )
    found = averages.slope(derivatives)
    weights = np.abs(found[:, 1:]).sum(axis=1) * unit
    if state.method.local and derivatives.variables and (weights < LEAST_WEIGHT).all():
        raise no_slope
    note = f"The fit also has steps in {name}, which its slope leaves out." if derivatives.jumps else ""
    yield AverageEffect(name, name, _without_empty(found, averages, scenario), unit, note)


def _means(scenario: Scenario, averages: Averages, name: str, count: int) -> Iterator[Matrix]:
    """The average of the mean with a column set to each of its levels, or to 0 and to 1."""
    settings, free = scenario.settings, name not in scenario.fixed and not averages.function
    if free and (factor := factor_columns(settings, scenario.rows, averages.form, name)):
        yield from (_without_empty(found, averages, scenario) for found in averages.level_means(factor))
        return
    for value in map(float, range(count)):
        changed = Scenario(settings, {**scenario.fixed, name: value})
        yield _without_empty(averages.mean(changed.rows), averages, changed)


def _without_empty(found: Matrix, averages: Averages, scenario: Scenario) -> Matrix:
    """The averages, made NaN for each group that has a row in an empty cell."""
    found[averages.codes[scenario.empty, None] * averages.count + np.arange(averages.count)] = np.nan
    return found


def _is_indicator(values: Any) -> bool:
    return bool(values[0] in (0, 1) and np.array_equal(np.unique(values), [0, 1]))


def _plain_columns(settings: grid.Settings, name: str) -> slice | None:
    """The place in the basis of a data column that enters the linear predictor only as itself."""
    design, coefficients = settings.state.design, settings.state.coefficients
    parts = [part for part in design.parsed.fixed_predictors if name in part.reads]
    as_itself = len(parts) == 1 and parts[0].node.kind == "name"
    if coefficients is None or not as_itself:
        return None
    terms = [term for term in coefficients.terms(design) if parts[0].name in term.variables]
    alone = len(terms) == 1 and len(terms[0].variables) == 1 and terms[0].smooth is None
    return terms[0].columns if alone else None
