"""``plot("fit")`` for a classifier: decision regions, or probabilities where there is no plane to fill."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from formulasmooth._base.arrays import Matrix
from formulasmooth._formula.labels import label
from formulasmooth._models.classify.result import ClassifierFit
from formulasmooth._plots.columns import Columns, response_name
from formulasmooth._plots.drawing import maps
from formulasmooth._plots.drawing.canvas import Look, Scale, drawn_on, legend, note, single
from formulasmooth._plots.drawing.curves import Cloud
from formulasmooth._plots.facets import Facets
from formulasmooth._smoothing.classes import harden

MOST_BARS = 60


def class_names(fit: ClassifierFit) -> list[str]:
    return [label(each) for each in fit.classes]


def best_pair(fit: ClassifierFit, columns: Columns) -> list[str]:
    """The two numeric predictors with the largest share of their variance between the classes."""
    codes = fit._labels.codes

    def between(name: str) -> float:
        x = np.nan_to_num(columns[name].values - np.nanmean(columns[name].values))
        return float(np.sum(np.bincount(codes, x) ** 2 / np.bincount(codes)) / (x @ x or 1))

    best = sorted(columns.continuous, key=between)[-2:]
    return [name for name in columns.continuous if name in best]


def over_the_plane(fit: ClassifierFit, facets: Facets, panel: int) -> tuple[maps.Grid, Matrix]:
    """A grid, and the probabilities on it: a row for each y, a column for each x, and a layer per class."""
    # At each point of the grid, a weighted local fit may read every row.
    steps = 200 if fit.method not in ("loess", "locpoly") else int(np.clip(np.sqrt(2e7 / fit.nobs), 30, 200))
    grid, new = facets.plane(panel, steps)
    return grid, fit.predict_proba(new).to_numpy().reshape(steps, steps, -1)


def class_cloud(fit: ClassifierFit, columns: Columns, names: Sequence[str], rows: Any) -> Cloud:
    u, v = (columns[name].values[rows] for name in names)
    return Cloud(u, v, fit._labels.codes[rows], columns.weights(rows))


def plot_classes(
    fit: ClassifierFit,
    ax: Any,
    *,
    x: str | Sequence[str] | None = None,
    at: Mapping[str, Any] | None = None,
    points: bool = True,
) -> Any:
    """Regions in the plane of two numeric predictors, curves along one, or bars where there is none."""
    columns, classes = Columns(fit, at), class_names(fit)
    names = columns.chosen(x) or best_pair(fit, columns)
    if len(names) <= 1 and all(columns[name].discrete for name in names):
        return _bars(fit, single(ax), columns, names or columns.discrete)
    facets = Facets(columns, names, ax, follow=True)
    scales = [columns[name].scale for name in names]
    for panel, each, rows in facets:
        if len(names) == 2:
            grid, probabilities = over_the_plane(fit, facets, panel)
            chosen = harden(probabilities.reshape(-1, len(classes))).reshape(probabilities.shape[:2])
            maps.regions(each, scales[0], scales[1], grid, chosen, len(classes))
            cloud = class_cloud(fit, columns, names, rows if points else rows[:0])
            maps.class_rows(each, scales[0], scales[1], cloud, classes)
            maps.boundaries(each, scales[0], scales[1], grid, probabilities, Look("black"))
        else:
            column = columns[names[0]]
            along = column.grid()
            probabilities = fit.predict_proba(
                facets.frame(panel, {column.name: along}, len(along))
            ).to_numpy()
            maps.class_curves(each, column.scale, along, probabilities, harden(probabilities), classes)
            if points:
                maps.class_rugs(
                    each, column.scale.place(column.values[rows]), fit._labels.codes[rows], len(classes)
                )
    legend(facets.axes[-1], response_name(fit))
    return drawn_on(facets.axes)


def _bars(fit: ClassifierFit, ax: Any, columns: Columns, names: Sequence[str]) -> Any:
    groups = columns.groups(names)
    shown = np.sort(np.argsort(-np.bincount(groups.codes), kind="stable")[:MOST_BARS])
    new = columns.frame({name: codes[shown] for name, codes in groups.values.items()}, len(shown))
    scale = Scale(groups.heading, [groups.labels[i] for i in shown])
    maps.class_bars(ax, scale, fit.predict_proba(new).to_numpy(), class_names(fit))
    legend(ax, response_name(fit), outside=True)
    note(ax, columns.held([name for name in columns.predictors if name not in names]))
    if len(shown) < len(groups.labels):
        note(ax, f"The {len(shown)} largest of {len(groups.labels):,} groups.")
    return ax
