"""Several fits on one Axes, over the true mean or boundary of a simulation if that is given."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.colors import to_rgba

from formulasmooth._base import Error, Matrix, listing
from formulasmooth._plots.classes import MOST_STEPS, best_pair, class_names, grid_probabilities
from formulasmooth._plots.columns import Columns, Held, S, response_name
from formulasmooth._plots.density import overlay_densities
from formulasmooth._plots.drawing import Look, drawn_on, legend, line, looks, maps, note, panels, single
from formulasmooth._plots.drawing.canvas import COLOURS, DASHES, Scale, title, top_right
from formulasmooth._plots.drawing.curves import curves
from formulasmooth._plots.fitted import Facets, Traced, fitted_curves
from formulasmooth._plots.response import Band, Response, band_of
from formulasmooth._plots.terms import MOST_PANELS
from formulasmooth._state import Feature, require_interval

Truth = Callable[[pd.DataFrame], Any]
TRUE_WIDTH, TRUE_ALPHA = 4.5, 0.3  # broad and pale, so that a fit stays visible on top of the truth
BOUNDARIES = (*COLOURS[5:], *COLOURS[3:5])  # the first few colours go to the classes
MOST_TOGETHER = 4  # more fits on one Axes could not be told apart


class OverlayOptions(NamedTuple):
    """The arguments of ``fs.overlay``, which documents them."""

    ax: Any
    x: Any
    at: Held
    interval: str | None
    level: float
    points: bool
    truth: Truth | None


def draw(states: Sequence[Any], labels: Sequence[str | None], options: OverlayOptions) -> Any:
    """Draw regressions, classifiers or densities. Regressions and classifiers must share a response."""
    calls = [str(state.call) for state in states]
    if len({state.call.formula for state in states}) == 1:  # a formula that all share is left out
        bare = [str(replace(state.call, formula="")) for state in states]
        calls = [call.replace('("", ', "(", 1).removesuffix('("")') for call in bare]
    calls = [f"{call} [{i + 1}]" if calls.count(call) > 1 else call for i, call in enumerate(calls)]
    names = [call if label is None else label for call, label in zip(calls, labels, strict=True)]
    require_interval(options.interval, options.level)
    if all(state.design.response is not None and not state.predictor.labels for state in states):
        return _regressions(_columns(states, options.at), names, options)
    if options.interval is not None:
        raise Error(f"interval={options.interval!r} is for regressions only.")
    if all(state.predictor.labels for state in states):
        return _classifiers(_columns(states, options.at), names, options)
    if all(state.design.response is None for state in states):
        if options.x is not None or options.at is not None:
            raise Error("A density is drawn along all of its variables, so it takes neither x= nor at=.")
        if options.truth is not None:
            raise Error("truth= is for regressions and classifiers. Add a true density with ax.plot.")
        return overlay_densities(states, names, options.ax, options.points)
    mix = f"a mix of {listing(list(dict.fromkeys(state.call.function.__name__ for state in states)))}"
    raise Error(f"overlay takes only regressions, only classifiers or only densities, not {mix}.")


def _columns(states: Sequence[S], at: Held) -> list[Columns[S]]:
    """Each fit's columns, with the part of ``at`` that applies to it."""
    responses = list(dict.fromkeys("".join(str(state.design.response).split()) for state in states))
    if len(responses) > 1:
        raise Error(f"The fits have different responses, {listing(responses)}, so they cannot share an axis.")
    used = [Columns(state).predictors for state in states]
    if not isinstance(at, Mapping) or not set(at) <= {name for names in used for name in names}:
        # Here any at but None is an error, which Columns raises.
        return [Columns(state, at) for state in states]
    held = [{name: at[name] for name in at if name in own} for own in used]
    return list(map(Columns, states, held))


def _layout(ax: Any, labels: Sequence[str]) -> list[tuple[Any, range]]:
    """Each Axes, and the numbers of the fits on it: all on one, or a titled panel for each."""
    count = len(labels)
    if not (MOST_TOGETHER < count <= MOST_PANELS if ax is None else np.size(ax) > 1):
        return [(single(ax), range(count))]
    axes = panels(ax, count)
    for each, label in zip(axes, labels, strict=True):
        title(each, label)
        if ax is None and each is not axes[0]:
            each.sharey(axes[0])
    return [(each, range(number, number + 1)) for number, each in enumerate(axes)]


def _common_scale(views: Sequence[Columns], name: str, scale: Scale) -> Scale:
    """An axis is logarithmic only if it is so for every fit that reads the column."""
    logged = all(view[name].scale.log for view in views if name in view.predictors)
    return scale if logged else scale._replace(log=None)


def _regressions(views: Sequence[Columns], labels: Sequence[str], options: OverlayOptions) -> Any:
    continuous = [name for view in views for name in view.continuous]
    free = continuous or [name for view in views for name in view.discrete]
    wanted = free[:1] if options.x is None else options.x
    first = next((view for view in views if set(np.atleast_1d(wanted)) <= set(view.predictors)), views[0])
    names = first.chosen(wanted)
    if len(names) > 1:
        raise Error(f"Regressions are overlaid along one column, so x cannot be {options.x!r}.")
    responses = [Response(view) for view in views]
    if len({"".join(each.scale.name.split()) for each in responses}) > 1:
        shown = listing(list(dict.fromkeys(each.scale.name for each in responses)))
        raise Error(f"The fits are drawn on different scales, {shown}, so they cannot share an axis.")
    # A fit without standard errors is drawn without a confidence band, provided that another has one.
    lacking = [Feature.STANDARD_ERRORS in view.state.method.lacks for view in views]
    bare = [each and options.interval == "confidence" for each in lacking]
    if all(bare):
        first.state.require(Feature.STANDARD_ERRORS)
    traced, band_note = [], ""
    for number, (view, response) in enumerate(zip(views, responses, strict=True), start=1):
        if names and names[0] not in view.table:
            lacked = f"the column {names[0]!r}, which is the x axis"
            raise Error(f"Fit {number} was made from data without {lacked}.")
        band: Band = {}
        if not bare[number - 1]:
            band, band_note = band_of(response.state, options.interval, options.level, False)
        traced.append(fitted_curves(view, names, partial(response.at, band=band)))

    traced = _on_one_axis(traced, place := views.index(first))

    # With levels, colour tells the levels apart and dashes the fits. Otherwise both tell the fits apart.
    levels = list(dict.fromkeys(curve.label for each in traced for curve in each.fits if curve.label))
    colours = dict(zip(levels, looks(len(levels)), strict=True))
    scale, _, across, groups, _ = traced[place]
    scale = _common_scale(views, names[0], scale) if names else scale
    codes = groups.codes if groups.values else None
    marks = [colours[name] for name in groups.labels] if groups.values else None
    cloud = first.cloud(across, responses[place].values, codes) if options.points else None
    layout = _layout(options.ax, labels)
    for panel, numbers in layout:
        fits, styles = [], []
        for turn, (number, look) in enumerate(zip(numbers, looks(len(numbers)), strict=True)):
            name = labels[number] if len(layout) == 1 else None
            dashes = DASHES[turn % len(DASHES)] if levels else look.dashes
            for curve in traced[number].fits:
                fits.append(curve.prefixed(name))
                own = colours[curve.label] if curve.label else Look("black") if levels else look
                styles.append(Look(own.colour, look.marker, dashes))
        if options.truth is not None:
            _true_curves(panel, options.truth, responses[place], names, colours)
        curves(panel, scale, responses[place].scale, fits, cloud, styles=styles, marks=marks)
        note(panel, band_note, *(text for number in numbers for text in traced[number].notes))
    return _with_one_legend([panel for panel, _ in layout])


def _with_one_legend(axes: Sequence[Any]) -> Any:
    """The panels, without the legends that repeat the top right panel's."""
    said = set()
    for ax in sorted(axes, key=lambda each: each is not top_right(axes)):
        if box := ax.get_legend():
            entries = tuple(text.get_text() for text in box.get_texts())
            if entries in said:
                box.remove()
            said.add(entries)
    return drawn_on(np.array(axes, dtype=object))


def _on_one_axis(traced: Sequence[Traced], first: int) -> list[Traced]:
    """Renumber the levels, which differ between fits to different rows, to follow fit ``first``."""
    scale = traced[first].scale
    if len({(each.scale.levels is None, each.scale.dates) for each in traced}) > 1:
        raise Error(
            f"The fits do not agree on whether {scale.name} holds numbers, dates or levels, so they cannot "
            "share an axis. Draw them side by side with fit.plot(ax=...)."
        )
    if scale.levels is None:
        return list(traced)
    levels = pd.Index([name for own in (traced[first], *traced) for name in own.scale.levels or ()]).unique()
    out = []
    for each in traced:
        places = levels.get_indexer(each.scale.levels)
        fits = [curve._replace(x=places[curve.x]) for curve in each.fits]
        out.append(each._replace(scale=scale._replace(levels=list(levels)), fits=fits))
    return out


def _classifiers(views: Sequence[Columns], labels: Sequence[str], options: OverlayOptions) -> Any:
    first = views[0]
    names = first.chosen(options.x) or best_pair(first)
    if len(names) != 2 or not all(set(names) <= set(view.continuous) for view in views):
        raise Error(
            "Classifiers are overlaid as boundaries in the plane of two numeric predictors that all of them "
            "use. Draw these one by one with fit.plot()."
        )
    if loose := [name for view in views for name in view.discrete]:
        remedy = f"Choose one with at={{{loose[0]!r}: ...}}."
        raise Error(f"Each level of {loose[0]} has its own boundary. {remedy}")
    classes = [f"{response_name(first.state)} = {name}" for name in class_names(first)]
    u, v = (_common_scale(views, name, first[name].scale) for name in names)
    across, up = (first[name].values for name in names)
    cloud = first.cloud(across, up, first.state.codes, None if options.points else slice(0))
    layout = _layout(options.ax, labels)
    for each, numbers in layout:
        maps.class_rows(each, u, v, cloud, classes)
        if options.truth is not None:
            _true_boundaries(each, options.truth, Facets(first, names, each, follow=True), u, v)
        for turn, number in enumerate(numbers):
            look = Look(BOUNDARIES[turn % len(BOUNDARIES)], dashes=DASHES[turn % len(DASHES)])
            for panel, _, _ in (facets := Facets(views[number], names, each, follow=True)):
                plane, probabilities = grid_probabilities(facets, panel)
                maps.boundaries(each, maps.Plane(u, v, plane.grid), probabilities, look, 1.5)
            if len(layout) == 1:
                each.plot([], [], color=look.colour, linestyle=look.dashes, label=labels[number])
    axes = np.array([each for each, _ in layout], dtype=object)
    legend(top_right(axes), outside=True)
    return drawn_on(axes)


def _evaluated(truth: Truth, new: pd.DataFrame, shapes: Sequence[tuple[int, ...]], wanted: str) -> Matrix:
    try:
        given = truth(new.copy())
    except KeyError as error:
        held = f"{listing(list(new))}, which the fit reads"
        raise Error(f"truth asked for {error}, but its frame holds only {held}.") from error
    if np.shape(given) not in shapes:
        raise Error(f"truth must give {wanted} for each of the {len(new)} rows, not shape {np.shape(given)}.")
    return np.asarray(given, dtype=float)


def _true_curves(
    ax: Any, truth: Truth, response: Response, names: Sequence[str], levels: Mapping[str, Look]
) -> None:
    """The true mean along one column, for each level."""

    def means(new: pd.DataFrame) -> Matrix:
        given = _evaluated(truth, new, [(), (len(new),)], "a mean")
        return response.as_drawn(new, given + np.zeros(len(new)))

    traced = fitted_curves(response.columns, names, means)
    for curve in traced.fits:
        look = Look(to_rgba(levels[curve.label].colour if curve.label else "black", TRUE_ALPHA))
        placed = curve.prefixed("truth").placed(traced.scale, response.scale)
        line(ax, placed, look, linewidth=TRUE_WIDTH, gid="truth")


def _true_boundaries(ax: Any, truth: Truth, facets: Facets, x: Scale, y: Scale) -> None:
    """The Bayes decision boundaries in the plane of two columns."""
    plane, new = facets.plane(0, MOST_STEPS)
    count = len(facets.columns.state.labels.classes)
    shapes = [(len(new), count), *[(len(new),)] * (count == 2)]
    given = _evaluated(truth, new, shapes, f"the probabilities of the {count} classes")
    probabilities = np.column_stack([1 - given, given]) if given.ndim == 1 else given
    look = Look(to_rgba("black", TRUE_ALPHA))
    on_plane = probabilities.reshape(MOST_STEPS, MOST_STEPS, count)
    maps.boundaries(ax, maps.Plane(x, y, plane.grid), on_plane, look, TRUE_WIDTH)
    ax.plot([], [], color=look.colour, linewidth=TRUE_WIDTH, label="Bayes boundary")
