"""``Averages`` for a smoother with no coefficients, in the time of a few fits.

An average of fits is a weighted sum of the responses, and those weights are its gradient.
"""

from dataclasses import replace

import numpy as np

from formulasmooth._base import Mask, Matrix, Positions, Vector, progress
from formulasmooth._formula import DesignRows
from formulasmooth._numerics.local_steps import checked_sides, first_steps
from formulasmooth._smoothing import Smoother
from formulasmooth._smoothing.by_level import members
from formulasmooth._state.marginal.sums import OnResponses, seen_points
from formulasmooth._tools.marginal.averages import Averages
from formulasmooth._tools.marginal.differences import VariableRates


class SmootherAverages(Averages):
    form: OnResponses

    def _points(self, rows: DesignRows) -> tuple[Mask, Matrix]:
        """Which rows have levels that the fit had together, and the rows as points, or zeros if not."""
        seen, known = seen_points(self.form.state, rows)
        points = np.zeros((len(rows), known.shape[1]))
        points[seen] = known
        return seen, points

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
        smoother, (seen, points) = self.form.state.smoother, self._points(rows)
        fits = self._fits(smoother, points[None], seen)
        return self._of_sums(smoother, fits[0] + rows.offset_or_zeros(), points[None], np.ones(fits.shape))

    def slope(self, derivatives: VariableRates) -> Matrix:
        """The chain rule: the fit's slope along each coordinate, times the rate at which that changes."""
        smoother, (seen, points) = self.form.state.smoother, self._points(self.rows)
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
