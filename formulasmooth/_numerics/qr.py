"""Householder QR by blocks of rows, which reduces a data set to a small triangular factor in one pass.

This is the tall-skinny QR of Demmel, Grigori, Hoemmen and Langou (2012).
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg.lapack import dgeqrf, dgeqrt, dtrtri, dtrtrs

from formulasmooth._base import Matrix, Points, Positions, Vector
from formulasmooth._base.threads import R, blocks, each, exhaust, progress, threaded_blas

BLOCK_ROWS = 2048  # the fewest in a block. A narrow one gets more, up to about 2 MB of cache
WIDE = 64  # from this many columns, it pays to look for ones that are zero throughout a block
LONGEST_CALL = 1e10  # multiplications, or about a second. Ctrl-C cannot stop a call to LAPACK
PANEL = 256  # columns: enough for matrix products to run at full speed
FAR_ORIGIN = 8  # ranges; a column further than this from zero loses a digit or more unless it is shifted


@dataclass(frozen=True)
class QRFactor:
    """The triangle R of ``sqrt(w) [X - shift, y] = Q R``. All least squares on the data can be done on it.

    ``shift`` is zero unless the first column is an intercept. Taking a large origin, such as a
    timestamp's, out of the other columns first avoids cancellation.
    """

    triangle: Matrix
    shift: Vector
    n: int

    @property
    def x(self) -> Matrix:
        """The columns of the shifted X."""
        return self.triangle[:, : len(self.shift)]

    @property
    def y(self) -> Matrix:
        """A column per response."""
        return self.triangle[:, len(self.shift) :]

    def of_columns(self, columns: Positions | slice, responses: bool = False) -> "QRFactor":
        """The factor of these columns alone or, if asked, with the responses."""
        x = np.hstack([self.x[:, columns], self.y if responses else self.y[:, :0]])
        return QRFactor(triangle_of(x), self.shift[columns], self.n)

    def about(self, shift: Vector | float) -> "QRFactor":
        """The same data with another shift. ``about(0)`` is the factor of X itself."""
        new = np.zeros_like(self.shift) + shift
        triangle = self.triangle.copy()
        if triangle.size:
            triangle[0, : len(new)] += triangle[0, 0] * (self.shift - new)
        return QRFactor(triangle, new, self.n)


def triangle_of(a: Matrix) -> Matrix:
    """R of a QR decomposition. It overwrites a column-major argument."""
    if not a.size:
        return np.empty((0, a.shape[1]))
    with threaded_blas(a.size * min(a.shape) if a.shape[1] >= 4 * WIDE else 0):
        if a.size * min(a.shape) > LONGEST_CALL and a.shape[1] > PANEL:
            return _triangle_by_panels(np.asfortranarray(a))
        # Unlike dgeqrt, SciPy's dgeqrf releases the interpreter lock.
        return np.triu(dgeqrf(a, lwork=64 * a.shape[1], overwrite_a=True)[0][: a.shape[1]])


def _triangle_by_panels(a: Matrix) -> Matrix:
    """``triangle_of`` in short steps. A panel's reflections are ``I - V T V'`` (the compact WY form)."""
    steps = [
        (panel, slice(start, start + 4 * PANEL))
        for panel in blocks(min(a.shape), PANEL)
        for start in range(panel.stop, a.shape[1] + 1, 4 * PANEL)
    ]
    for panel, columns in progress(steps, len(steps), "Factorising"):
        below, width = a[panel.start :], panel.stop - panel.start
        if columns.start == panel.stop:
            v, t, _ = dgeqrt(width, below[:, panel])
            below[:width, panel] = v[:width]
            v[:width] = np.tril(v[:width], -1) + np.eye(width)
        later = below[:, columns].T  # transposed, so that it is laid out as a product is
        later -= later @ v @ np.triu(t) @ v.T
    return np.triu(a[: a.shape[1]])


def invert(triangle: Matrix) -> Matrix:
    """The inverse of an upper triangle."""
    p = len(triangle)
    if p**3 / 6 <= LONGEST_CALL:
        return dtrtri(triangle)[0] if p else triangle
    inverse, panels = np.eye(p, order="F"), blocks(p, 2 * PANEL)
    for panel in progress(panels, len(panels), "Inverting"):
        above = slice(panel.stop)
        inverse[above, panel] = dtrtrs(triangle[above, above], inverse[above, panel])[0]
    return inverse


def stack(parts: Iterable[Matrix]) -> Matrix:
    """R of the QR decomposition of matrices stacked vertically. Few of them are held at a time."""
    held: list[Matrix] = []
    held_rows = 0
    for part in parts:
        held.append(part)
        held_rows += len(part)
        if held_rows > max(BLOCK_ROWS, 4 * part.shape[1]):
            held = [triangle_of(np.vstack(held))]
            held_rows = len(held[0])
    return triangle_of(np.vstack(held))


def merge(factors: Iterable[QRFactor]) -> QRFactor:
    """The factor of several sets of rows, with the shift of the largest: few rows may give a poor one."""
    parts = sorted(factors, key=lambda factor: -factor.n)
    shift = parts[0].shift
    return QRFactor(stack(part.about(shift).triangle for part in parts), shift, sum(part.n for part in parts))


def each_block(
    work: Callable[[Any], R], shape: tuple[int, ...], order: Positions | None = None, label: str = "Fitting"
) -> Iterator[R]:
    """``work(rows)`` for each cache-sized block of a matrix's rows, on all cores."""
    n, p = shape
    size = max(BLOCK_ROWS * min(max(1, 128 // max(p, 1)), 4), 4 * p)
    parts: list[Any] = blocks(n, size)
    if order is not None:
        parts = [order[part] for part in parts]
    # Giving a thread several blocks at once saves most of the cost of scheduling them.
    per_batch = max(1, min(8, len(parts) // 8, 256 // max(p, 1)))
    batches = [parts[batch] for batch in blocks(len(parts), per_batch)]
    for results in each(lambda batch: [work(rows) for rows in batch], batches, label):
        yield from results


def run_blocks(work: Callable[[Any], object], shape: tuple[int, ...], order: Positions | None = None) -> None:
    """``each_block``, for work that writes its results in place."""
    exhaust(each_block(work, shape, order))


def occupied(block: Matrix) -> Positions | slice:
    """The columns of a block that need work: in a wide one, those that are not all zero."""
    if block.shape[1] < WIDE:
        return slice(None)
    used = np.flatnonzero(block.any(axis=0))
    return used if 2 * len(used) < block.shape[1] else slice(None)


def origin(points: Points) -> Vector:
    """The shift of each column: one of its values if it is far from zero for its range, and otherwise 0."""
    sample = points[:: max(1, len(points) // 64)]
    low, high = sample.min(axis=0), sample.max(axis=0)
    return np.where((np.abs(low) > FAR_ORIGIN * (high - low)) & (low != 1), low, 0.0)


def reduce(
    points: Points,
    y: Matrix | None = None,
    weights: Vector | None = None,
    *,
    intercept: bool = False,
    order: Positions | None = None,
) -> QRFactor:
    """Reduce a model matrix and its responses to their factor, never holding the whole matrix.

    ``intercept`` says that the first column is all ones. ``order`` lists the rows so that those with
    the same zeros come together, as sorting by a factor of many levels does. It changes only the speed.
    """
    n, p = points.shape
    responses = np.empty((n, 0)) if y is None else y[:, None] if y.ndim == 1 else y
    width = p + responses.shape[1]
    if n == 0:
        return QRFactor(np.empty((0, width)), np.zeros(p), 0)
    shift = origin(points) if intercept else np.zeros(p)
    shifted = np.flatnonzero(shift)

    def reduce_block(rows: Any) -> Matrix:
        right = responses[rows]
        block = np.empty((len(right), width), order="F")
        if isinstance(points, np.ndarray) or not hasattr(points, "fill"):
            block[:, :p] = points[rows]
        else:
            points.fill(rows, block[:, :p])
        block[:, p:] = right
        for column in shifted:
            block[:, column] -= shift[column]
        used = occupied(block)
        block = block[:, used]
        if weights is not None:
            block *= np.sqrt(weights[rows])[:, None]
        small = triangle_of(block)
        out = np.zeros((len(small), width))
        out[:, used] = small
        return out

    return QRFactor(stack(each_block(reduce_block, (n, width), order)), shift, n)
