"""``Averages`` for a smoother with no coefficients, in the time of a few fits.

An average of fits is a weighted sum of the responses, and those weights are its gradient.
"""

import numpy as np

from formulasmooth._base.arrays import Matrix, Positions, Vector
from formulasmooth._base.threads import progress
from formulasmooth._formula import DesignRows
from formulasmooth._smoothing.by_level import members
from formulasmooth._state.marginal.sums import OnResponses
from formulasmooth._tools.marginal.averages import Averages
from formulasmooth._tools.marginal.differences import Difference


class SmootherAverages(Averages):
    form: OnResponses

    def _fits(self, *versions: DesignRows) -> tuple[Matrix, Matrix]:
        """Versions of the rows as points (versions, rows, coordinates), and the fit at each, or NaN."""
        masks, parts = zip(*map(self.form.points, versions), strict=True)
        seen, state = np.array(masks), self.form.state
        points, fits = np.zeros((*seen.shape, parts[0].shape[1])), np.full(seen.shape, np.nan)
        if seen.any():
            points[seen] = stacked = np.vstack(parts)
            fits[seen] = state.smoother.apply(state.y, stacked)
        return points, fits

    def _of_sums(self, values: Vector, points: Matrix, multipliers: Matrix) -> Matrix:
        """Average values that are sums of fits. ``multipliers`` has shape (versions, rows)."""
        out = np.full((len(self.sizes), 1 + self.form.width), np.nan)
        out[:, 0] = np.bincount(self.codes, values)
        groups: list[Positions] = members(self.codes, len(out))
        for total, rows in progress(zip(out, groups, strict=True), len(out), "Averaging"):
            if not np.isnan(total[0]):
                at = points[:, rows].reshape(-1, points.shape[2])
                total[1:] = self.form.state.smoother.combine(at, multipliers[:, rows].ravel())
        return out / self.sizes[:, None]

    def mean(self, rows: DesignRows) -> Matrix:
        points, fits = self._fits(rows)
        offset = 0.0 if rows.offset is None else rows.offset
        return self._of_sums(fits[0] + offset, points, np.ones(fits.shape))

    def slope(self, difference: Difference) -> Matrix:
        below, above, width, _ = difference
        (points, fits), scale = self._fits(above, below), 1 / width
        if (beyond := np.isnan(fits)).any():  # The fit ends at these rows, so one side must do.
            own_points, own_fits = self._fits(self.rows)
            points, fits = np.where(beyond[:, :, None], own_points, points), np.where(beyond, own_fits, fits)
            scale = scale * (1 + beyond).prod(axis=0)
        change = fits[0] - fits[1]
        if above.offset is not None and below.offset is not None:
            change += above.offset - below.offset
        return self._of_sums(change * scale, points, np.array([scale, -scale]))
