"""The rows of many local fits at once, by matrix products, in several predictors.

Nearby points see nearly the same rows with nearly the same weights. Polynomials that are orthonormal for
a block of points together are therefore close to orthonormal for each one, and in that basis the normal
equations lose nothing. A point for which they would is fitted by the definition instead.
"""

from collections.abc import Iterator

import numpy as np

from formulasmooth._base.arrays import Mask, Matrix, Positions, Vector
from formulasmooth._base.threads import blocks
from formulasmooth._models.local.window import Window
from formulasmooth._numerics.polynomials import Polynomials, local_rows

LARGEST_CONDITION = 1e6  # Normal equations with a larger condition number leave fewer than ten digits.
RIDGE = 1e-13  # Added to a system of trace 1, it is above rounding and far below 1 / LARGEST_CONDITION.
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
        wanted = polynomials.at(at)[:, 0, kept]
        coef, good = solve_each(_grams(kernel, basis, weighted), wanted)
        for part in blocks(len(at), max(size, FEWEST_SHARING)):
            rows, chosen = coef[part] @ weighted, good[part].nonzero()[0]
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
    """Each point's weighted Gram matrix (m, p, p), from its kernel weights (m, n) and the basis (p, n)."""
    i, j = np.triu_indices(len(basis))
    sums = np.zeros((len(kernel), len(i)))
    for part in blocks(kernel.shape[1], max(64, CACHED_NUMBERS // len(i))):
        sums += kernel[:, part] @ (basis[i, part] * weighted[j, part]).T
    grams = np.empty((len(kernel), len(basis), len(basis)))
    grams[:, i, j] = grams[:, j, i] = sums
    return grams


def solve_each(grams: Matrix, wanted: Matrix) -> tuple[Matrix, Mask]:
    """Solve m systems (m, p, p) for the right sides (m, p), and say which were well conditioned.

    The solutions of the others are zero.
    """
    trace = np.einsum("mii->m", grams)[:, None, None]
    good = trace > LEAST_TRACE
    trace = np.where(good, trace, 1)
    grams = grams / trace
    # The ridge keeps a singular system from raising, and one step of refinement takes out its bias.
    inverse = np.linalg.inv(grams + RIDGE * np.eye(grams.shape[1]))
    good &= (np.abs(inverse) < LARGEST_CONDITION).all(axis=(1, 2), keepdims=True)
    coef = inverse @ wanted[:, :, None]
    coef += inverse @ (wanted[:, :, None] - grams @ coef)
    return (coef * good / trace)[:, :, 0], good[:, 0, 0]
