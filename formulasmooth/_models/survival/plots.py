"""Survival curves as steps, and the scaled Schoenfeld residuals."""

from collections.abc import Sequence
from functools import partial
from typing import Any, cast

import numpy as np

from formulasmooth._base import Error, Matrix, Vector, held_warnings, listing, one_of
from formulasmooth._formula import START, label
from formulasmooth._models.local.loess import loess
from formulasmooth._models.survival.predicted import curves_of
from formulasmooth._models.survival.product_limit import ProductLimit, StepCurve, read_times, with_limits
from formulasmooth._models.survival.proportional import proportional_hazards, scaled_schoenfeld, time_scale
from formulasmooth._models.survival.risk_sets import causes_of, kind_of
from formulasmooth._models.survival.rows import risks_of
from formulasmooth._plots.columns import Columns, Held, Names, time_scale as column_scale
from formulasmooth._plots.drawing import Look, drawn_on, legend, name_axes, note, panels, single
from formulasmooth._plots.drawing.canvas import COLOURS, GUIDE, LITERAL, MOST_NAMED, Scale, shortened, title
from formulasmooth._plots.drawing.curves import Cloud, Curve, coloured, curves, line
from formulasmooth._plots.terms import MOST_PANELS
from formulasmooth._report import number, p_values
from formulasmooth._state import FitState, RegressionState, require_interval

MOST_STEPS = 2000  # up a curve or along it; any more would be less than a pixel apart
MOST_MARKS = 300  # more censoring marks would only thicken a curve
MOST_ROWS = 12  # of the table of the numbers at risk; more would take the room of the curves
ROW_HEIGHT = 12  # in points
ROW_LETTERS = 16  # of the name of a row


def _time_axis(state: FitState) -> Scale:
    """It is named for the time of exit, and shows dates if that column holds them."""
    time = cast(Any, state.design.parsed.response).node.args[kind_of(state.design) == START]
    name = time.spelling(state.design.formula).strip("`")
    kind = state.design.learnt.types.get(name)
    return column_scale(name, kind) if kind else Scale(name)


def _draw(
    state: Any, ax: Any, steps: Sequence[Curve], y: str, heading: str, interval: Any, level: float, color: Any
) -> list[Look]:
    """Curves that keep their height from each time to the next, and their bands if there are few."""
    require_interval(one_of("interval", interval, (None, "confidence")), level, False)
    band_note = f"{100 * level:g}% confidence intervals." if interval and len(steps) <= len(COLOURS) else ""
    x, styles = _time_axis(state), coloured(ax, len(steps), color)
    if color is None and len(steps) <= len(COLOURS):  # dashes blur the steps, and the colours all differ
        styles = [look._replace(dashes="-") for look in styles]
    for curve, look in zip(steps, styles, strict=True):
        heights = np.array([curve.y, *curve.band] if band_note else [curve.y])
        moves = np.diff(np.round(heights[:, :-1] * MOST_STEPS), prepend=-1).any(axis=0)
        shown = np.append(moves, True)
        name = curve.label if len(steps) <= MOST_NAMED else None
        corners = x.place(curve.x[shown]).repeat(2)[1:], *heights[:, shown].repeat(2, axis=1)[:, :-1]
        line(ax, Curve(name, *corners), look, linewidth=1.5)
    name_axes(ax, x, Scale(y))
    ax.set_ylim(-0.02, 1.02)
    legend(ax, heading)
    note(ax, band_note, f"{len(steps):,} curves, by {heading}." if len(steps) > MOST_NAMED else "")
    return styles


def _from_start(name: str, start: float, height: float, times: Vector, estimates: Matrix) -> Curve:
    """A curve and its limits from their ``ESTIMATES``, with the height that they have before those times."""
    return Curve(name or None, np.append(start, times), *np.insert(estimates.T[[0, 2, 3]], 0, height, axis=1))


def plot_estimate(
    state: FitState,
    ax: Any,
    *,
    interval: str | None = "confidence",
    level: float = 0.95,
    points: bool = True,
    at_risk: Any = True,
    color: Any = None,
) -> Any:
    """Kaplan-Meier curves, or each cause's incidence. ``at_risk`` may give the times of the table."""
    own, causes = cast(ProductLimit, state.predictor), causes_of(state.design)[1:]
    by_cause: list[Sequence[StepCurve]] = [own.incidence(j + 1) for j in range(len(causes))] or [own.curves]
    names = [", ".join(map(label, row)) for row in own.groups.to_numpy(object)]
    start, x, steps = state.frame.y[:, 0].min(), _time_axis(state), []
    for cause, each in zip(causes or [""], by_cause, strict=True):
        for name, curve in zip(names, each, strict=True):
            estimates = with_limits(curve.chances, curve.relative_errors, level)
            text = ", ".join(filter(None, [cause, name]))
            steps.append(_from_start(text, start, curve.start, curve.times, estimates))
    heading = ", ".join(["cause", *own.groups.columns] if causes else own.groups.columns)
    y = "Cumulative incidence" if causes else "Survival"
    styles = _draw(state, ax := single(ax), steps, y, heading, interval, level, color)
    censored = np.unique(own.sets.last[~own.sets.events])
    marks = np.split(censored, censored.searchsorted(own.sets.edges[1:-1]))
    if one_of("points", points, (True, False)) and not causes and 0 < max(map(len, marks)) <= MOST_MARKS:
        for at, look in zip(marks, styles, strict=True):
            ax.plot(x.place(own.sets.times[at]), own.survival[at], "|", color=look.colour, gid="censored")
        note(ax, "Ticks mark censoring.")
    if not isinstance(at_risk, bool):
        ax.set_xticks(x.place(read_times("at_risk", at_risk)))
    if at_risk is not False and len(names) <= MOST_ROWS:
        _numbers_at_risk(ax, own, names, x, [Look(None)] * len(names) if causes else styles)
    return ax


def _numbers_at_risk(ax: Any, own: ProductLimit, names: list[str], x: Scale, styles: list[Look]) -> None:
    """A table between the ticks of the time axis and its name. The ticks are fixed, to stay above it."""
    ax.set_xticks(ticks := [tick for tick in ax.get_xticks() if ax.viewLim.containsx(tick)])
    times, first = np.array(ticks) - x.place(0), own.sets.times.min()
    if own.sets.before is not None:  # nobody is at risk at the first entry itself, so count just after it
        times[times == first] = own.sets.times[own.sets.times > first].min()
    style = {"textcoords": "offset points", "va": "top", "fontsize": "small", "gid": "at risk", **LITERAL}
    beside = partial(ax.annotate, xy=(0, 0), xycoords="axes fraction", ha="right", **style)
    under = partial(ax.annotate, xycoords=ax.get_xaxis_transform(), ha="center", **style)
    beside("At risk", xytext=(-10, -20))
    for group, (name, look) in enumerate(zip(shortened(names, ROW_LETTERS), styles, strict=True)):
        down = -20 - ROW_HEIGHT * (group + bool(name))
        beside(name, xytext=(-10, down), color=look.colour)
        for tick, count in zip(ticks, own.at_risk(group, times), strict=True):
            under(f"{count:.0f}", (tick, 0), (0, down), annotation_clip=True)
    ax.xaxis.labelpad = ROW_HEIGHT - 14 - down


class CurveColumns(Columns[RegressionState]):
    """A curve depends on its stratum too, so ``x=`` and ``at=`` may name those columns."""

    @property
    def strata(self) -> list[str]:
        parsed = self.state.design.parsed
        own = [one for one in parsed.grouping_variables if parsed.strata and one.node in parsed.strata.nodes]
        return [name for name in self.needed if any(name in one.reads for one in own)]

    def require(self, argument: str, names: Sequence[Any]) -> None:
        super().require(argument, [name for name in names if name not in self.strata])


def plot_predicted(
    state: RegressionState,
    ax: Any,
    *,
    x: str | None = None,
    at: Held = None,
    interval: str | None = "confidence",
    level: float = 0.95,
    color: Any = None,
) -> Any:
    """The model's curve for each level or quartile of one column, with the others held at typical values."""
    columns = CurveColumns(state, at)
    free = [*columns.discrete, *(name for name in columns.strata if name not in columns.at)]
    if len(names := columns.chosen(x) or [*free, *columns.continuous][:1]) > 1:
        raise Error(f"x takes one column here, not {x!r}.")
    varied, labels = {}, [""]
    for name in names:
        values = columns[name].representatives()
        varied, labels = {name: values}, list(map(columns[name].text, values))
    predicted = curves_of(state, columns.frame(varied, len(labels)), not state.design.has_random_effects)
    start, times = state.frame.y[:, 0].min(), None
    if not state.design.parsed.baseline:
        start = state.frame.y[:, :2].min(initial=0)
        times = np.linspace(start, state.frame.y[:, 1].max(), MOST_STEPS)
    steps = [
        _from_start(text, start, 1 if times is None else block[0, 1], block[:, 0], block[:, 1:])
        for text, block in zip(labels, predicted.survival(times, level), strict=True)
    ]
    held = [name for name in dict.fromkeys(columns.strata + columns.predictors) if name not in names]
    note(ax := single(ax), columns.held(held))
    _draw(state, ax, steps, "Survival", "".join(names), interval, level, color)
    return ax


def plot_schoenfeld(
    state: RegressionState, ax: Any, *, terms: Names = None, level: float = 0.95, points: bool = True
) -> Any:
    """Each coefficient against time, as a loess curve through its scaled residuals. R: ``plot(cox.zph)``."""
    (own, residuals), sets = scaled_schoenfeld(state), risks_of(state).sets
    starts = {part.name: part.node.start for part in state.design.parsed.variables}
    variables = {term.name: term.variables for term in state.linear.coefficients.terms(state.design)}
    order = np.argsort([max(starts[name] for name in variables[term]) for term in own.terms], kind="stable")
    first = [own.names[j] for j in order[:MOST_PANELS]]
    wanted = first if terms is None else [terms] if isinstance(terms, str) else list(terms)
    shown = [j for j in order if own.names[j] in wanted or own.terms[j] in wanted]
    if not shown or set(wanted) - {*own.names, *own.terms}:
        raise Error(f"terms={terms!r} must name terms with finite estimates: {listing(own.terms) or 'none'}.")
    places, weights, tests = sets.last[sets.events], sets.weights[sets.events], proportional_hazards(state)
    g, grid = time_scale(state)[places], np.linspace(0, time_scale(state)[places].max(), 100)
    ticks = np.unique(np.abs(g[:, None] - grid[10::20]).argmin(axis=0))  # events that are evenly spaced in g
    for each, j in zip(axes := panels(ax, len(shown)), shown, strict=True):
        data = {"y": residuals[:, j], "g": g}
        with held_warnings():
            smooth = loess("y ~ g", data, degree=1, surface="interpolate", weights=weights)
            band = smooth.predict({"g": grid}, interval="confidence", level=level)[["fit", "lower", "upper"]]
        x, y = Scale("Time, spaced by the Kaplan-Meier curve"), Scale(f"Coefficient of {own.names[j]}")
        cloud = Cloud(g, residuals[:, j]) if one_of("points", points, (True, False)) else None
        curves(each, x, y, [Curve(None, grid, *band.to_numpy().T)], cloud)
        each.axhline(own.estimates[j], **GUIDE | {"linestyle": "--"})
        each.set_xticks(g[ticks], [number(time, 3) for time in sets.times[places[ticks]]])
        [p] = p_values([tests.at[own.terms[j], "p_value"]], 2)
        title(each, f"Test of {own.terms[j]}: p = {p}".replace("= <", "<"))
    note(axes[0], f"Dashed: the fit's constant coefficient. {100 * level:g}% confidence intervals.")
    return drawn_on(axes)
