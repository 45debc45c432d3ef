"""The rows of many local fits at once, by matrix products, in several predictors.

Nearby points see nearly the same rows with nearly the same weights. Polynomials that are orthonormal for
a block of points together are therefore close to orthonormal for each one, and in that basis the normal
equations lose nothing. A point for which they would is fitted by the definition instead.
"""

from collections.abc import Iterator

import numpy as np

from formulasmooth._base import Mask, Matrix, Positions, Vector, blocks
from formulasmooth._models.local.window import Window
from formulasmooth._numerics.polynomials import Polynomials, local_rows

LARGEST_CONDITION = 1e6  # Normal equations with a larger condition number leave fewer than ten digits.
LEAST_TRACE = 1e-100  # A system with a smaller trace is near underflow, so it is left to the definition.
FEWEST_SHARING = 4  # A shared basis saves nothing for fewer points than this.
CACHED_NUMBERS = 2**17  # A block this size stays in cache, and is large enough that threads seldom wait.


def nearby_rows(
    window: Window, degree: int, x: Matrix, local_weights: Vector, at: Matrix
) -> Iterator[tuple[Positions, Matrix]]:
    """Yield a few rows of S at a time, each (rows, n), after their positions in ``at``.

    ``x`` is (n, d), ``local_weights`` is (n,) and ``at`` is (m, d).
    """
    size = max(1, CACHED_NUMBERS // len(x))
    kernel = np.empty((len(at), len(x)))
    for part in blocks(len(at), size):
        kernel[part] = window.weights(at[part], x)
    good = np.zeros(len(at), dtype=bool)
    root = np.sqrt(kernel.sum(axis=0) * local_weights)
    if len(at) >= FEWEST_SHARING and root.any():
        polynomials = Polynomials(x, root[None], degree)
        kept = polynomials.kept[0]
        basis = polynomials.weighted[0, kept] / np.where(root > 0, root, 1)
        weighted = basis * local_weights
        coef, good = solve_each(_grams(kernel, basis, weighted), polynomials.at(at)[:, 0, kept].T)
        for part in blocks(len(at), max(size, FEWEST_SHARING)):
            rows, chosen = coef[:, part].T @ weighted, good[part].nonzero()[0]
            rows *= kernel[part]
            yield part.start + chosen, rows if len(chosen) == len(rows) else rows[chosen]
    rest = np.flatnonzero(~good)
    for part in blocks(len(rest), size):
        weights = kernel[rest[part]] * local_weights
        used = weights.sum(axis=0) > 0
        used[0] = True  # The first column carries the NaN of a point with no data.
        weights[:, used] = local_rows(x[used], at[rest[part]], weights[:, used], degree, slope=False)
        yield rest[part], weights + 0 * weights[:, :1]


def _grams(kernel: Matrix, basis: Matrix, weighted: Matrix) -> Matrix:
    """Each point's weighted Gram matrix (p, p, m), from its kernel weights (m, n) and the basis (p, n)."""
    i, j = np.triu_indices(len(basis))
    sums = np.zeros((len(kernel), len(i)))
    for part in blocks(kernel.shape[1], max(64, CACHED_NUMBERS // len(i))):
        sums += kernel[:, part] @ (basis[i, part] * weighted[j, part]).T
    grams = np.empty((len(basis), len(basis), len(kernel)))
    grams[i, j] = grams[j, i] = sums.T
    return grams


@np.errstate(all="ignore")  # A singular system may overflow, and is then reported as ill conditioned.
def solve_each(grams: Matrix, wanted: Matrix) -> tuple[Matrix, Mask]:
    """Solve m positive definite systems (p, p, m) for the right sides (p, m). Say which are well conditioned.

    The solutions of the others are zero.
    """
    trace = np.einsum("iim->m", grams)
    inverse = grams / trace
    for k in range(len(inverse)):  # This is Gauss-Jordan inversion in place, of all the systems at once.
        column = inverse[:, k].copy()
        inverse[:, k], inverse[k, k] = 0, 1
        row = inverse[k] / column[k]
        inverse -= column[:, None] * row
        inverse[k] = row
    good = (trace > LEAST_TRACE) & (np.abs(inverse).max(axis=(0, 1)) < LARGEST_CONDITION)
    return np.where(good, np.einsum("ijm,jm->im", inverse, wanted) / trace, 0), good
