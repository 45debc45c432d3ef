"""Slices through a fit along one or two columns, with a panel for each level."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from formulasmooth._base import Error, Vector, listing
from formulasmooth._plots.columns import Columns, on_a_grid
from formulasmooth._plots.drawing import maps
from formulasmooth._plots.drawing.canvas import note, panels, title
from formulasmooth._plots.drawing.points import evenly_spaced

MOST_FACETS = 9  # more panels would be too small to read
TREND_ROWS = 20_000  # a sample of this size fixes a linear trend well enough to draw


class Facets:
    """A panel for each combination of the discrete predictors, or for the commonest if there are too many.

    Other numeric predictors are held at their medians or, with ``follow``, follow their linear trend in
    the columns shown. The slice then passes through the data, and not just through its centre.
    """

    def __init__(
        self, columns: Columns, names: Sequence[str], ax: Any, follow: bool = False, surface: bool = False
    ) -> None:
        if len(names) > 2 or (len(names) == 2 and any(columns[name].discrete for name in names)):
            remedy = "Levels get a curve or a panel each without being named."
            raise Error(f"x takes one column or two numeric ones, not {list(names)!r}. {remedy}")
        self.columns, self.names = columns, names
        self.following = [name for name in columns.continuous if follow and name not in names]
        self.groups = columns.groups([name for name in columns.discrete if name not in names])
        if len(self.groups.labels) > MOST_FACETS:
            commonest = np.bincount(self.groups.codes).argmax()
            codes = {name: own[commonest] for name, own in self.groups.values.items()}
            levels = {name: columns[name].raw([code])[0] for name, code in codes.items()}
            self.columns = Columns(columns.state, columns.at | levels)
            self.groups = columns.groups([])
        self.axes = panels(ax, len(self.groups.labels), surface=surface)

    def frame(self, panel: int, varied: Mapping[str, Any], size: int) -> pd.DataFrame:
        levels = {name: codes[panel] for name, codes in self.groups.values.items()}
        return self.columns.frame({**levels, **varied, **self._trends(varied)}, size)

    def _trends(self, varied: Mapping[str, Vector]) -> dict[str, Vector]:
        if not self.following:
            return {}
        rows = evenly_spaced(self.columns.state.n, TREND_ROWS)
        read = [self.columns[name] for name in (*varied, *self.following)]
        sample = pd.DataFrame({each.name: each.scale.evened(each.values[rows]) for each in read})
        x, y = sample[list(varied)], sample[self.following]
        sd = x.std().replace(0, 1)
        slopes = np.linalg.lstsq(((x - x.mean()) / sd).fillna(0), (y - y.mean()).fillna(0))[0]
        new = pd.DataFrame({name: self.columns[name].scale.evened(values) for name, values in varied.items()})
        trends = ((new - x.mean()) / sd).to_numpy() @ slopes + y.mean().to_numpy()
        following = zip((self.columns[name] for name in y), trends.T, strict=True)
        return {each.name: each.allowed(each.scale.restored(trend)) for each, trend in following}

    def plane(self, panel: int, steps: int) -> tuple[maps.Plane, pd.DataFrame]:
        """A grid over two columns, and the panel's rows on it."""
        plane, varied = self.columns.plane(self.names, steps)
        return plane, self.frame(panel, varied, steps**2)

    def __iter__(self) -> Iterator[tuple[int, Axes, Any]]:
        """Each panel's number, Axes and rows. Its title and footnote follow once it is drawn."""
        columns, groups = self.columns, self.groups
        varied = *self.names, *self.following, *groups.values
        held = columns.held([name for name in columns.predictors if name not in varied])
        following = f"Along the linear trend of {listing(self.following)}." if self.following else ""
        shown = np.zeros(len(groups.codes), dtype=bool)
        shown[columns.shown()] = True
        for panel, ax in enumerate(self.axes):
            with on_a_grid() as notes:
                yield panel, ax, np.flatnonzero(shown & (groups.codes == panel))
            if groups.values:
                title(ax, f"{groups.heading} = {groups.labels[panel]}")
            note(ax, held, following, *notes)
