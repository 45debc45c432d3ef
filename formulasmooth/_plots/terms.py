"""``plot("terms")``: a panel for each predictor, with partial residuals. R: ``termplot``, ``plot.gam``.

A panel runs along one data column and adds up all the terms that read it, so ``x + I(x**2)`` is one
curve. A factor that shares a term with the column gets a curve for each level. A smooth of several
columns gets a map of its own.
"""

import textwrap
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from formulasmooth._base import Error, Matrix, Positions, Vector, one_of, refuse_unused
from formulasmooth._families import JointFamily
from formulasmooth._formula import Term, label
from formulasmooth._plots.columns import Columns, Held, Names, on_a_grid
from formulasmooth._plots.drawing import Cloud, Curve, drawn_on, note, panels
from formulasmooth._plots.drawing.canvas import GUIDE, Scale
from formulasmooth._plots.drawing.curves import MOST_POINTS, coloured, curves, effect_limits, rug
from formulasmooth._plots.response import Band, Response, along, band_of, trace
from formulasmooth._plots.surfaces import SurfacePanel, draw_surface, surface_panels
from formulasmooth._report import counted
from formulasmooth._state import Feature, RegressionState, in_place, is_unbounded, parts_of, robust_sandwich
from formulasmooth._state.classifier import ClassifierState, LinearClasses
from formulasmooth._state.marginal.scale import ClassScale

MOST_PANELS = 12  # more would be too small to read
LONGEST_NAME = 26  # characters that fit on a line beside a small panel


class TermPanel(NamedTuple):
    """The terms of one column, ready to draw."""

    name: str
    y: Scale
    fits: list[Curve]
    cloud: Cloud | None
    heading: str
    notes: list[str]
    part: str


def _terms(columns: Columns, part: str = "") -> list[Term]:
    """Those of one linear predictor, by default the mean's, with data columns in place of their variables."""
    design, coefficients = columns.state.design, columns.state.coefficients
    if coefficients is None:  # a local fit is one term in all the predictors
        return [Term("", frozenset(columns.predictors), slice(0))]
    reads = {each.name: set(each.reads) & set(columns.predictors) for each in design.parsed.variables}
    terms = []
    for term in coefficients.terms(design):
        if part == next((own for own in design.parts if term.name.startswith(f"{own}~")), ""):
            read = frozenset(column for name in term.variables for column in reads[name])
            terms.append(term._replace(variables=read))
    return terms


def _partners(columns: Columns, terms: Sequence[Term], name: str) -> list[str]:
    """The other columns that share a term with this one."""
    shared = {other for term in terms if name in term.variables for other in term.variables}
    return [other for other in columns.predictors if other in shared - {name}]


def _default_panels(columns: Columns, terms: Sequence[Term]) -> list[str]:
    """Every numeric column of these terms, and each factor that no earlier panel shows as its groups."""
    read = {name for term in terms for name in term.variables}
    names = [name for name in columns.continuous if name in read]
    for name in columns.discrete:
        if name in read and not set(_partners(columns, terms, name)) & set(names):
            names.append(name)
    return [name for name in columns.predictors if name in names]


def _wanted(columns: Columns, terms: Sequence[Term], chosen: Sequence[str]) -> list[str | SurfacePanel]:
    """The panels of one linear predictor: its chosen columns, or else all its columns and maps in order."""
    if chosen:
        read = {name for term in terms for name in term.variables}
        return [name for name in chosen if name in read or not columns.state.design.parts]
    maps = surface_panels(columns, terms)
    terms = [term for term in terms if not any(term in panel.terms for panel in maps)]
    found: list[str | SurfacePanel] = [*_default_panels(columns, terms), *maps]
    return sorted(found, key=lambda each: (columns[each] if isinstance(each, str) else each).position)


def _column_means(state: RegressionState) -> Vector:
    """The mean of each column under the smoother's weights, or its plain mean if there is no smoother."""
    if state.workings.smoother is None:  # a column whose coefficient is infinite cannot be centred
        finite = np.isfinite(state.linear.coefficients.estimates)
        return finite * state.points(state.frame.rows)[:].mean(axis=0)[: len(finite)]
    x = state.workings.basis.factor.about(0).x  # the intercept's row of R holds the weighted means
    return x[0] / x[0, 0] if len(x) else np.zeros(x.shape[1])  # complete separation leaves no rows


def _effect(state: RegressionState, own: Positions, band: Band, new: pd.DataFrame) -> Matrix:
    """The centred contribution of some basis columns at m rows: shape (1, m), or (3, m) with a band."""
    rows = state.design.evaluate(new)
    basis = state.points(rows)[:][:, own]
    unbounded = is_unbounded(state, own, basis)
    if state.family.is_joint:
        unbounded |= basis[:, np.isnan(state.linear.coefficients.estimates[own])].any(axis=1)
    for at in (part.matrix for part in parts_of(state) if part.design.intercept):  # smooths sum to 0 already
        basis = basis - np.where((at.start <= own) & (own < at.stop), _column_means(state)[own], 0)
    estimates = state.linear.coefficients.basis_estimates[own]
    effect = basis @ np.nan_to_num(estimates, posinf=np.nan, neginf=np.nan)
    effect[unbounded] = np.nan
    if not band:
        return in_place(rows, effect)[None]
    root = robust_sandwich(state).root if band["robust"] else state.linear.root
    combinations = np.zeros((len(basis), len(root)))
    combinations[:, own] = basis
    # The df are NaN where the term is 0.
    df = np.nan_to_num(state.linear.combination_df(combinations), nan=1, posinf=np.inf)
    half = stdtrit(df, 0.5 + band["level"] / 2) * np.linalg.norm(basis @ root[own], axis=1)
    return in_place(rows, np.column_stack([effect, effect - half, effect + half])).T


def _axis_name(state: RegressionState, name: str, terms: Sequence[Term], part: str) -> str:
    link = state.family.link
    curve = f"{terms[0].name}, edf {terms[0].edf:.2f}" if len(terms) == 1 and terms[0].smooth else ""
    if state.design.parsed.baseline:
        return f"{state.method.estimand.capitalize()} for {curve or name}"
    names = " + ".join(dict.fromkeys(term.smooth or term.name for term in terms))
    shown = names if len(names) <= LONGEST_NAME else name
    text = curve or textwrap.fill(f"Partial for {shown}", LONGEST_NAME)
    if not part and (curve or link.additive):
        return text
    scale = cast(JointFamily, state.family).scale_of(part) if part else f"{link.name} scale"
    return f"{text}\n{textwrap.fill(f'({scale})', LONGEST_NAME)}"


def _panel(
    response: Response, terms: Sequence[Term], name: str, part: str, band: Band, residuals: bool
) -> TermPanel:
    columns = response.columns
    state, partners = response.state, _partners(columns, terms, name)
    free = [other for other in partners if other not in columns.at]
    split = bool(state.coefficients) and not columns[name].indicator  # by each indicator that it multiplies
    grouping = [other for other in free if columns[other].discrete or (split and columns[other].indicator)]
    groups = columns.groups(grouping)
    if state.coefficients:
        own = [term for term in terms if name in term.variables or term.variables <= groups.values.keys()]
        evaluate = partial(_effect, state, np.r_[tuple(term.columns for term in own)], band)
        y = Scale(_axis_name(state, name, own, part))
    else:
        evaluate, y = partial(response.at, band=band), response.scale
    with on_a_grid() as notes:
        fits, left_out = trace(columns, name, groups, evaluate)
    column, cloud = columns[name], None
    if residuals and not part:
        heights = along(fits, groups, column) + state.rows.working_residuals
        if state.design.parts:  # the zeros of a hurdle say nothing of these terms
            heights[state.rows.working_residuals == 0] = np.nan
        cloud = columns.cloud(column.values, heights, groups.codes)
    if not any(np.isfinite(curve.y).any() for curve in fits):
        notes.append("This term has no finite estimate.")
    elif state.predictor.separated and any(np.isnan(curve.y).any() for curve in fits):
        notes.append("Blank where separation leaves no finite estimate.")
    held = columns.held([other for other in partners if other not in groups.values])
    return TermPanel(name, y, fits, cloud, groups.heading, [held, left_out, *notes], part)


def _limits(lines: Mapping[Any, TermPanel], together: bool, ratios: bool) -> dict[Any, tuple[float, float]]:
    """The y limits of each Axes. Those that share the axis get the same, and earlier curves stay in view."""
    limits: dict[Any, tuple[float, float]] = {}
    for ax in lines:
        if ax in limits:
            continue
        alike = [each for each in lines if lines[each].part == lines[ax].part]
        sharing = alike if together else ax.get_shared_y_axes().get_siblings(ax)
        shown = [lines[each] for each in sharing if each in lines]
        fits = [curve for panel in shown for curve in panel.fits]
        own = effect_limits(fits, [panel.cloud.y for panel in shown if panel.cloud is not None])
        earlier = np.ravel([each.get_ylim() for each in sharing if each.has_data()])
        ends = np.r_[shown[0].y.place(np.array(own)), np.log(earlier) if ratios else earlier]
        limits |= dict.fromkeys(sharing, (ends.min(), ends.max()))
    return limits


def _draw(ax: Any, x: Scale, panel: TermPanel, limits: tuple[float, float], color: Any) -> None:
    cloud, beyond = panel.cloud, 0
    if cloud is not None:
        heights = panel.y.place(cloud.y)
        outside = (heights < limits[0]) | (heights > limits[1])
        beyond = int(outside.sum())
        if len(cloud.y) > MOST_POINTS:  # the cells of a density should cover only what is in view
            cloud = cloud._replace(y=np.where(outside, np.nan, cloud.y))
    curves(ax, x, panel.y, panel.fits, cloud, panel.heading, coloured(ax, len(panel.fits), color))
    ax.set_ylim(limits)
    note(ax, *panel.notes, f"Beyond the axis: {counted(beyond, 'point')}." if beyond else "")


def plot_terms(
    state: RegressionState,
    ax: Any,
    *,
    x: Names = None,
    at: Held = None,
    interval: str | None = "confidence",
    level: float = 0.95,
    robust: bool = False,
    points: bool = True,
    color: Any = None,
) -> Any:
    """A model with coefficients shows its centred terms, and a local fit a slice through each predictor."""
    columns = Columns(state, at)
    response = Response(columns)
    band, band_note = band_of(state, interval, level, robust)
    if state.coefficients and interval not in (None, "confidence"):
        remedy = 'For the whole fit along one column, pass x= to plot("fit").'
        raise Error(f'A term takes interval="confidence" or None, not {interval!r}. {remedy}')
    one_of("robust", robust, (False, True))
    chosen = columns.chosen(x)
    terms = {part: _terms(columns, part) for part in ("", *state.design.parts)}
    wanted = [(part, each) for part, own in terms.items() for each in _wanted(columns, own, chosen)]
    mapped = [term for _, each in wanted if not isinstance(each, str) for term in each.terms]
    if not wanted:
        raise Error(f'{state.call.formula!r} has no term left to draw. Use plot("fit").')
    names = wanted if x is not None or np.size(ax) >= len(wanted) else wanted[:MOST_PANELS]
    if not any(isinstance(name, str) for _, name in names):
        given = {"level": level != 0.95, "robust": robust, "color": color is not None}
        refuse_unused("on the map of a smooth", "For a curve, name one column with x=.", **given)
    # A binary response's working residuals are all near -1 or vast, and say nothing of the term's shape.
    residuals = points and Feature.FITTED_MEAN not in state.method.lacks
    residuals = residuals and (state.method.additive_errors or not np.isin(state.rows.observed, (0, 1)).all())
    axes = panels(ax, len(names))
    lines: dict[Any, TermPanel] = {}
    for each, (part, name) in zip(axes, names, strict=True):
        if isinstance(name, str):
            curved = [term for term in terms[part] if term not in mapped]
            lines[each] = _panel(response, curved, name, part, band, residuals)
        else:
            basis = np.r_[tuple(term.columns for term in name.terms)]
            draw_surface(each, columns, name, partial(_effect, state, basis, {}), points)
    ratios = state.design.parsed.baseline  # terms that multiply a baseline are drawn on a logarithmic axis
    # On one scale, the terms' sizes can be compared.
    limits = _limits(lines, together=ax is None, ratios=ratios)
    for each, panel in lines.items():
        column = columns[panel.name]
        if ratios:
            limits[each] = np.exp(limits[each][0]), np.exp(limits[each][1])
            fits = [Curve(own.label, own.x, *np.exp([own.y, *own.band])) for own in panel.fits]
            panel = panel._replace(y=panel.y._replace(log=limits[each]), fits=fits)
        if state.coefficients:
            each.axhline(int(ratios), **GUIDE)
        _draw(each, column.scale, panel, limits[each], color)
        if points and panel.cloud is None and not column.discrete:
            rug(each, column.scale.place(column.values[columns.shown()]))
    if lines:
        note(next(iter(lines)), f"{'Points are partial residuals. ' if residuals else ''}{band_note}".strip())
    if len(names) < len(wanted):
        kind = "panels" if state.design.parts or mapped else "predictors"
        note(axes[-1], f"The first {len(names)} of {len(wanted)} {kind}; x= chooses others.")
    return drawn_on(axes)


def plot_class_terms(
    state: ClassifierState,
    ax: Any,
    *,
    x: Names = None,
    at: Held = None,
    interval: str | None = "confidence",
    level: float = 0.95,
    points: bool = True,
) -> Any:
    """The centred terms of a classifier's log odds, with a curve for each class that has an equation."""
    columns, predictor = Columns[Any](state, at), cast(LinearClasses, state.predictor)
    terms, scale = _terms(columns), ClassScale(state, "link")
    band, band_note = band_of(columns.state, one_of("interval", interval, (None, "confidence")), level, False)
    if not (names := columns.chosen(x) or _default_panels(columns, terms)[:MOST_PANELS]):
        raise Error(f'{state.call.formula!r} has no term left to draw. Use plot("fit").')
    centres, width = state.points(state.frame.rows)[:].mean(axis=0), len(predictor.shift)
    centres[len(state.design.column_names) * state.design.intercept :] = 0  # smooths sum to 0 already
    both = np.column_stack([predictor.estimates.T.ravel(), predictor.root])
    equations = np.tensordot(scale.weights, both.reshape(-1, width, both.shape[1]), 1)
    classes = [label(each) for each in state.labels.index()[1:]] if len(equations) > 1 else [""]

    def effect(equation: Matrix, own: Positions, new: pd.DataFrame) -> Matrix:
        rows = state.design.evaluate_grid(new)[0]
        values = (state.points(rows)[:] - centres)[:, own] @ equation[own]
        half = ndtri(0.5 + level / 2) * np.linalg.norm(values[:, 1:], axis=1)
        return in_place(rows, values[:, :1] + np.outer(half, [0, -1, 1] if band else [0])).T

    for each, name in zip(axes := panels(ax, len(names)), names, strict=True):
        partners, column, fits = _partners(columns, terms, name), columns[name], []
        groups = columns.groups([own for own in partners if columns[own].discrete and own not in columns.at])
        shown = [term for term in terms if name in term.variables or term.variables <= groups.values.keys()]
        own = np.r_[tuple(term.columns for term in shown)]
        for equation, of in zip(equations, classes, strict=True):
            with on_a_grid():
                found, left_out = trace(columns, name, groups, partial(effect, equation, own))
            fits += [curve.prefixed(of, ", ") for curve in found]
        each.axhline(0, **GUIDE)
        y = Scale(f"Partial for {name}")
        curves(each, column.scale, y, fits, None, None if classes[0] else groups.heading)
        note(each, columns.held([other for other in partners if other not in groups.values]), left_out)
        if points and not column.discrete:
            rug(each, column.scale.place(column.values[columns.shown()]))
    note(axes[0], f"Terms of the {scale.link_name}. {band_note}".strip())
    return drawn_on(axes)
