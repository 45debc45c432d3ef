"""Local fits in one predictor from every pair of distinct x in reach. It needs no compiler.

Powers of the distance from a target are a good basis for all but a few windows, and those few are fitted
by the definition.
"""

from collections.abc import Iterator

import numpy as np

from formulasmooth._base import Matrix, Vector, blocks
from formulasmooth._models.local.shared_basis import solve_each
from formulasmooth._models.local.window import LARGEST_RATIO, REACH_MARGIN, Window
from formulasmooth._numerics import kth_distance
from formulasmooth._numerics.polynomials import local_rows

# The rows of ``channels`` are sums at each distinct x: of w, of w**2 row_variance, then of w y per response.
WEIGHT, VAR_WEIGHT, RESPONSES = 0, 1, 2
# The rows of the results are the hat value per unit of weight, the variance, then the fit of each response.
HAT, VARIANCE = 0, 1
BLOCK_PAIRS = 50_000  # A block of this many pairs stays in cache.
STRIDE = 128  # A block spans at most this many distinct x, as each target visits the rows of all its windows.


def pair_fits(
    window: Window, degree: int, slope: bool, x: Vector, channels: Matrix, rows: Vector, at: Vector
) -> Matrix:
    """The (results, targets) array of local fits at ``at``, from ``channels`` (channels, distinct x).

    ``rows`` is every row's x in order, and ``x`` is the distinct values.
    """
    out, wants_variance = np.zeros((len(channels), len(at))), channels[VAR_WEIGHT].any()
    for block, near, unit_rows in rows_in_reach(window, degree, slope, x, channels[WEIGHT], rows, at):
        own = np.minimum(x[near].searchsorted(at[block]), unit_rows.shape[1] - 1)
        out[HAT, block] = unit_rows[np.arange(len(own)), own]
        out[RESPONSES:, block] = channels[RESPONSES:, near] @ unit_rows.T
        if wants_variance:
            out[VARIANCE, block] = np.square(unit_rows, out=unit_rows) @ channels[VAR_WEIGHT, near]
    return out


def rows_in_reach(
    window: Window, degree: int, slope: bool, x: Vector, local_weights: Vector, rows: Vector, at: Vector
) -> Iterator[tuple[slice, slice, Matrix]]:
    """Yield blocks of the targets, the distinct x that they reach, and S there per unit of weight."""
    scale = window.scales[0]
    nearest = kth_distance(rows, at, 1) / scale
    radius = np.ones(len(at))
    if window.count:
        radius = kth_distance(rows, at, window.count) * (window.stretch / scale)
    reach = radius if window.kernel.compact else np.hypot(window.kernel.reach, nearest)
    with np.errstate(over="ignore"):
        reach = (reach * REACH_MARGIN + window.tie_tolerance) * scale
    lo, hi = np.minimum(x.searchsorted(at - reach), len(x) - 1), x.searchsorted(at + reach, "right")

    size = min(BLOCK_PAIRS // max((hi - lo).max(), 1), STRIDE * max(len(at) // len(x), 1))
    # A short last block would cost nearly as much as a full one.
    count = max(round(len(at) / max(size, 1)), 1)
    for block in blocks(len(at), -(-len(at) // count)):
        first = lo[block].min()
        near = slice(first, max(hi[block].max(), first + 1))
        gaps = x[near] - at[block, None]
        kernel = window.within(np.square(gaps * (1 / scale)), radius[block] ** 2, nearest[block] ** 2)
        yield block, near, _unit_rows(x[near], local_weights[near], at[block], gaps, kernel, degree, slope)


def _unit_rows(
    x: Vector, local_weights: Vector, at: Vector, gaps: Matrix, kernel: Matrix, degree: int, slope: bool
) -> Matrix:
    """The rows of S (targets, distinct x), per unit of the weight at each x."""
    unit = max(x[-1] - at[0], at[-1] - x[0]) or 1.0
    gaps *= 1 / unit
    powers = np.empty((2 * degree + 1, *kernel.shape))
    powers[0] = kernel
    for k in range(2 * degree):
        np.multiply(powers[k], gaps, out=powers[k + 1])
    moments, terms = powers @ local_weights, np.arange(degree + 1)[:, None]
    sizes = np.sqrt(np.maximum(moments[::2], LARGEST_RATIO**-2))
    coef, good = solve_each(moments[terms + terms.T] / (sizes[:, None] * sizes), (terms == slope) / sizes)
    coef /= sizes * unit if slope else sizes
    rows = (coef.T[:, None] @ powers[: degree + 1].transpose(1, 0, 2))[:, 0]
    if not good.all():
        exact = local_rows(x[:, None], at[~good, None], kernel[~good] * local_weights, degree, slope)
        rows[~good] = exact / np.where(local_weights > 0, local_weights, 1)
    return rows
