"""A window whose distances and kernel weights are computed by compiled loops."""

import numpy as np

from formulasmooth._base import Matrix, Vector
from formulasmooth._base.jit import jit
from formulasmooth._models.local.line.loops import compact_kernel, gaussian_kernel
from formulasmooth._models.local.window import Window


class CompiledWindow(Window):
    def squared_distances(self, at: Matrix, x: Matrix) -> Matrix:
        out = np.empty((len(at), len(x)))
        columns = np.require(x.T, requirements=["C", "W"])
        _squared_distances(np.array(at, order="C"), columns, 1 / self.scales, out)
        return out

    def profile(self, squared: Matrix, radius: Vector, nearest: Vector) -> Matrix:
        kernel = self.kernel
        _profile(squared, radius, nearest, kernel.compact, kernel.power, kernel.exponent, kernel.reach)
        return squared


@jit
def _squared_distances(at: Matrix, columns: Matrix, factors: Vector, out: Matrix) -> None:
    for i in range(len(at)):
        total = out[i]
        for k in range(len(columns)):
            x, centre, factor = columns[k], at[i, k], factors[k]
            for j in range(len(x)):
                total[j] = (total[j] if k else 0.0) + ((x[j] - centre) * factor) ** 2


@jit
def _profile(
    squared: Matrix, radius: Vector, nearest: Vector, compact: bool, power: int, exponent: int, reach: float
) -> None:
    d = np.empty(squared.shape[1])
    for i in range(len(squared)):
        row, width = squared[i], np.sqrt(radius[i])
        for j in range(len(d)):
            d[j] = np.sqrt(row[j])
        if compact:
            compact_kernel(d, 0.0, width, power, exponent, row)
            for j in range(len(d)):
                row[j] = row[j] if d[j] <= reach * width else 0.0
        else:
            gaussian_kernel(d, 0.0, width, np.sqrt(nearest[i]), row)
