"""The plots of a fit with random terms: the caterpillar, and each group's curve beside the population's."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import ndtri

from formulasmooth._base import Error, Vector, listing, one_of, proportion
from formulasmooth._formula import RandomTerm
from formulasmooth._plots.columns import Columns, Held, on_a_grid
from formulasmooth._plots.drawing import Look, drawn_on, legend, name_axes, note, panels, single
from formulasmooth._plots.drawing.canvas import COLOURS, GUIDE, MOST_TICKS, Scale, scale_axes
from formulasmooth._plots.drawing.curves import Cloud, Curve, evenly_spaced, line, scatter
from formulasmooth._plots.response import CROWDED_STEPS, MOST_CURVES, Response, band_of
from formulasmooth._state import predictor_of
from formulasmooth._state.data_columns import Groups

MOST_BARS = 1000  # more would be less than a pixel apart
LABELS_PER_INCH = 9  # of levels down the axis, in the smallest type that can be read


def _term(state: Any, group: str | None) -> tuple[RandomTerm, str]:
    """The term of this grouping factor, by default the first, and a footnote on those that are not drawn."""
    terms = {term.group: term for term in predictor_of(state).basis.terms}
    term = terms.pop(one_of("group", next(iter(terms)) if group is None else group, terms))
    return term, f"group= also takes {listing(list(terms))}." if terms else ""


def plot_caterpillar(
    state: Any, ax: Any, *, group: str | None = None, level: float = 0.95, color: Any = None
) -> Any:
    """Each level's effects and their limits, in the order of the first. R: ``dotplot(ranef(fit))``."""
    term, other_groups = _term(state, group)
    name, multiple = term.group, ndtri(0.5 + proportion("level", level) / 2)
    modes, sd = predictor_of(state).level_effects(True)[name]
    assert sd is not None
    order = np.argsort(modes.iloc[:, 0].to_numpy(), kind="stable")[evenly_spaced(len(modes), MOST_BARS)]
    axes, colour, few = panels(ax, modes.shape[1]), color or COLOURS[0], len(order) <= MOST_TICKS
    if ax is None and few:
        figure = axes[0].figure
        figure.set_figheight(max(figure.get_figheight(), 1 + len(order) / LABELS_PER_INCH))
    places = np.arange(len(order)) if few else evenly_spaced(len(modes), MOST_BARS) + 1
    levels = Scale(name, modes.index[order].tolist()) if few else Scale(f"Rank among the levels of {name}")
    opacity, size = (0.6, 4) if few else (0.2, 1.5)  # of the bars, and of the marks on them
    for j, each in enumerate(axes):
        centre, half = modes.iloc[order, j].to_numpy(), multiple * sd.iloc[order, j].to_numpy()
        each.axvline(0, **GUIDE)
        each.hlines(places, centre - half, centre + half, color=colour, linewidth=1, alpha=opacity)
        each.plot(centre, places, "o", color=colour, markersize=size, gid="curve")
        name_axes(each, Scale(f"Random effect: {modes.columns[j]}"), levels)
        each.locator_params(axis="x", nbins=5)
        if few and len(order) > 2 * LABELS_PER_INCH:
            each.yaxis.set_tick_params(labelsize="x-small")
    sampled = f"{len(order):,} evenly spaced levels of {len(modes):,}." if len(order) < len(modes) else ""
    note(axes[0], f"Conditional modes, with {100 * level:g}% limits.", sampled, other_groups)
    return drawn_on(axes)


def plot_groups(
    group_means: Callable[[Any, Any, RandomTerm], Vector],
    state: Any,
    ax: Any,
    *,
    group: str | None = None,
    x: str | None = None,
    at: Held = None,
    interval: str | None = "confidence",
    level: float = 0.95,
    points: bool = True,
    color: Any = None,
) -> Any:
    """A thin curve through each group's own range, and the population's over them."""
    term, other_groups = _term(state, group)
    columns = Columns(state, at)
    name, response = _along(columns, term, x), Response(columns)
    band, band_note = band_of(state, interval, level, False)
    codes, across = state.frame.rows.codes(term), columns[name]
    members = Groups(term.group, list(term.levels), codes, {}).members()
    drawn = evenly_spaced(len(members), MOST_CURVES)
    grids = [across.grid(members[g], CROWDED_STEPS) for g in drawn]
    sizes, firsts = list(map(len, grids)), np.unique(codes, return_index=True)[1]
    # A column that is constant within each group, such as its label or treatment, keeps the group's value.
    own = {
        other: np.repeat(values[firsts[drawn]], sizes)
        for other in columns.needed
        if other not in columns.at and ((values := columns[other].values)[firsts][codes] == values).all()
    }
    new, grid = columns.frame(own | {name: np.concatenate(grids)}, sum(sizes)), across.grid()
    with on_a_grid() as notes:
        heights = response.as_drawn(new, group_means(state, new, term))[0]
        population = response.at(columns.frame({name: grid}, len(grid)), band)

    ax, look, y = single(ax), Look(color or COLOURS[0]), response.scale
    scale_axes(ax, across.scale, y)
    if points:
        scatter(ax, Cloud(across.scale.place(across.values), y.place(response.values)), alpha=0.3)
    for i, (own_x, own_y) in enumerate(zip(grids, np.split(heights, np.cumsum(sizes)[:-1]), strict=True)):
        curve = Curve(None if i else f"Each {term.group}", own_x, own_y).placed(across.scale, y)
        line(ax, curve, look, linewidth=0.8, alpha=0.6, marker="_" if len(own_x) == 1 else "")
    line(ax, Curve("Population", grid, *population).placed(across.scale, y), Look("black"), linewidth=2.4)
    name_axes(ax, across.scale, y)
    legend(ax)
    others = [other for other in columns.predictors if other != name]
    kept = [other for other in others if other in own]
    notes += [band_note, columns.held(others), f"Each group keeps its own {listing(kept)}." if kept else ""]
    sampled = f"{len(drawn)} of {len(members):,} groups." if len(drawn) < len(members) else ""
    note(ax, *notes, sampled, other_groups)
    return ax


def _along(columns: Columns, term: RandomTerm, x: str | None) -> str:
    """The column on the x axis: by default a random slope's, or else the first numeric predictor."""
    slopes = [name for part in columns.state.design.parsed.slopes for name in part.reads]
    named = dict.fromkeys([*slopes, *columns.continuous, *columns.discrete])
    choices = [name for name in named if name in columns.needed and name not in columns.at]
    if not choices:
        remedy = 'Use plot("random_effects").'
        raise Error(f"The fit has no predictor along which to draw the levels of {term.group}. {remedy}")
    return one_of("x", choices[0] if x is None else x, choices)
