"""Survival curves as steps, and the scaled Schoenfeld residuals."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, cast

import numpy as np

from formulasmooth._base.arrays import Vector
from formulasmooth._base.errors import Error, held_warnings, listing, one_of
from formulasmooth._formula.labels import label
from formulasmooth._models.local.loess import loess
from formulasmooth._models.survival.curves import StepCurve, chance_limits
from formulasmooth._models.survival.predicted import curves_of
from formulasmooth._models.survival.product_limit import ProductLimit
from formulasmooth._models.survival.proportional import proportional_hazards, scaled_schoenfeld, time_scale
from formulasmooth._models.survival.response import causes_of
from formulasmooth._models.survival.rows import risks_of
from formulasmooth._plots.columns import Columns
from formulasmooth._plots.drawing.canvas import drawn_on, legend, note, panels, single, title
from formulasmooth._plots.drawing.curves import Cloud, Curve, coloured, curves, line
from formulasmooth._plots.drawing.looks import COLOURS, GUIDE, Look
from formulasmooth._plots.drawing.points import evenly_spaced
from formulasmooth._plots.drawing.scales import LITERAL, Scale, name_axes
from formulasmooth._plots.estimates import QUARTILES
from formulasmooth._plots.response import band_of
from formulasmooth._plots.terms import MOST_PANELS, plot_terms
from formulasmooth._report.numbers import degrees, number, p_values
from formulasmooth._state.fit import FitState
from formulasmooth._state.regression import RegressionState

MOST_STEPS = 2000  # more steps or censoring marks on a curve would be less than a pixel apart
ROW_HEIGHT = 12  # of the table of the numbers at risk, in points


def model_plots(state: RegressionState) -> dict[str, Any]:
    """Those that a survival model has beside the usual ones."""
    out: dict[str, Any] = {"fit": plot_predicted if state.design.is_timed else plot_terms}
    return out | ({"schoenfeld": plot_schoenfeld} if state.family.name == "cox" else {})


def _steps(ax: Any, name: str | None, times: Vector, values: Any, start: float, look: Look) -> None:
    """A curve from time zero, with its band if the rows of ``values`` have one."""
    shown = evenly_spaced(len(times), MOST_STEPS)
    heights = np.pad(values[:, shown], ((0, 0), (1, 0)), constant_values=start).repeat(2, axis=1)[:, :-1]
    line(ax, Curve(name, np.append(0, times[shown].repeat(2)), *heights), look._replace(dashes="-"))


def _band(state: Any, interval: str | None, level: float) -> tuple[Any, str]:
    return band_of(state, one_of("interval", interval, (None, "confidence")), level, False)


def _finish(ax: Any, state: FitState, y: str, heading: str, *notes: str) -> Any:
    response = cast(Any, state.design.parsed.response).node
    time = response.args[len(response.args) == 3 and "type" not in response.keywords]
    name_axes(ax, Scale(time.spelling(state.design.formula).strip("`")), Scale(y))
    ax.set_ylim(-0.02, 1.02)
    legend(ax, heading)
    note(ax, *notes)
    return ax


def plot_estimate(
    state: FitState,
    ax: Any,
    *,
    interval: str | None = "confidence",
    level: float = 0.95,
    points: bool = True,
    at_risk: bool = True,
    color: Any = None,
) -> Any:
    """Kaplan-Meier curves, or each cause's incidence. ``points`` marks the censored times."""
    own, causes = cast(ProductLimit, state.predictor), causes_of(state.design)[1:]
    band, band_note = _band(state, interval, level)
    by_cause: list[Sequence[StepCurve]] = [own.incidence(j + 1) for j in range(len(causes))] or [own.curves]
    names = [", ".join(map(label, row)) for row in own.groups.to_numpy(object)]
    ax, count = single(ax), len(names) * len(by_cause)
    styles, has_band = iter(coloured(ax, count, color)), band and count <= len(COLOURS)
    for cause, each in zip(causes or [""], by_cause, strict=True):
        for group, (name, curve, look) in enumerate(zip(names, each, styles, strict=False)):
            values = chance_limits(curve.chances, curve.relative_errors, level).T
            text = ", ".join(filter(None, [cause, name])) or None
            _steps(ax, text, curve.times, values[[0, 2, 3] if has_band else [0]], curve.start, look)
            if one_of("points", points, (True, False)) and not causes:
                censored = np.unique(own.sets.last[(own.codes == group) & ~own.sets.events])
                places = censored[evenly_spaced(len(censored), MOST_STEPS)] - own.spans[group].start
                ax.plot(curve.times[places], curve.chances[places], "|", color=look.colour, gid="censored")
    notes = band_note if has_band else "", "Ticks mark censoring." if points and not causes else ""
    heading = ", ".join(["cause", *own.groups.columns] if causes else own.groups.columns)
    _finish(ax, state, "Cumulative incidence" if causes else "Survival", heading, *notes)
    if one_of("at_risk", at_risk, (True, False)) and len(names) <= len(COLOURS):
        _numbers_at_risk(ax, own, names)
    return ax


def _numbers_at_risk(ax: Any, own: ProductLimit, names: Sequence[str]) -> None:
    """A table between the ticks of the time axis and its name."""
    times = np.array([time for time in ax.get_xticks() if 0 <= time <= own.sets.times.max()])
    style = {"textcoords": "offset points", "va": "top", "fontsize": "small", "gid": "at risk", **LITERAL}
    write = partial(ax.annotate, **style)
    write("At risk", (0, 0), (-6, -20), xycoords="axes fraction", ha="right")
    for group, name in enumerate(names):
        down = -20 - ROW_HEIGHT * (group + bool(name))
        write(name, (0, 0), (-6, down), xycoords="axes fraction", ha="right")
        for time, count in zip(times, own.at_risk(group, times), strict=True):
            write(degrees(round(count)), (time, 0), (0, down), xycoords=ax.get_xaxis_transform(), ha="center")
    ax.xaxis.labelpad = ROW_HEIGHT - 10 - down


def plot_predicted(
    state: RegressionState,
    ax: Any,
    *,
    x: str | None = None,
    at: Mapping[str, Any] | None = None,
    interval: str | None = "confidence",
    level: float = 0.95,
    color: Any = None,
) -> Any:
    """The model's curve for each level or quartile of one column, with the others held at typical values."""
    columns = Columns(state, at)
    band, band_note = _band(state, interval, level)
    if len(names := columns.chosen(x) or [*columns.discrete, *columns.continuous][:1]) > 1:
        raise Error(f"x takes one column here, not {x!r}.")
    varied, labels = {}, list[str | None]([None])
    for name in names:
        values = np.unique(columns[name].values)
        if len(values) > len(QUARTILES) and not columns[name].discrete:
            values = np.unique(np.nanquantile(columns[name].values, QUARTILES, method="inverted_cdf"))
        varied, labels = {name: values}, list(map(columns[name].text, values))
    predicted = curves_of(state, columns.frame(varied, len(labels)), not state.design.has_random_effects)
    times = None if state.design.parsed.baseline else np.linspace(0, state.frame.y[:, 1].max(), MOST_STEPS)
    ax, has_band = single(ax), band and len(labels) <= len(COLOURS)
    blocks = predicted.survival(times, level)
    for text, block, look in zip(labels, blocks, coloured(ax, len(labels), color), strict=True):
        _steps(ax, text, block[:, 0], block.T[[1, 3, 4] if has_band else [1]], 1.0, look)
    held = columns.held([name for name in columns.predictors if name not in names])
    return _finish(ax, state, "Survival", "".join(names), held, band_note if has_band else "")


def plot_schoenfeld(
    state: RegressionState,
    ax: Any,
    *,
    terms: str | Sequence[str] | None = None,
    level: float = 0.95,
    points: bool = True,
) -> Any:
    """Each coefficient against time, as a loess curve through its scaled residuals. R: ``plot(cox.zph)``."""
    (own, residuals), sets = scaled_schoenfeld(state), risks_of(state).sets
    wanted = own.names[:MOST_PANELS] if terms is None else [terms] if isinstance(terms, str) else list(terms)
    shown = [j for j, names in enumerate(zip(own.names, own.terms, strict=True)) if set(names) & set(wanted)]
    if not shown or set(wanted) - {*own.names, *own.terms}:
        raise Error(f"terms={terms!r} must name terms with finite estimates: {listing(own.terms) or 'none'}.")
    places, weights, tests = sets.last[sets.events], sets.weights[sets.events], proportional_hazards(state)
    g, grid = time_scale(state)[places], np.linspace(0, time_scale(state)[places].max(), 100)
    ticks = np.argsort(g)[evenly_spaced(len(g), 5)]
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
        title(each, f"Test of {own.terms[j]}: p = {p_values([tests.at[own.terms[j], 'p_value']], 2)[0]}")
    note(axes[0], f"Dashed: the fit's constant coefficient. {100 * level:g}% confidence intervals.")
    return drawn_on(axes)
