"""Compiled loops for nearest neighbours in a k-d tree (Friedman, Bentley and Finkel, 1977).

The tree is complete: node i has children 2i and 2i + 1, and the root is 1. It is passed as the tuple
``KdTree.parts``. A site is a distinct row. Coordinates have shape (predictors, sites), so that distances
within a leaf vectorise. ``stretch`` is one over each predictor's scale. Callers make the arrays of results,
because each kind that is made here takes time to compile.
"""

from typing import Any

import numpy as np

from formulasmooth._base import Matrix, Positions, Vector
from formulasmooth._base.jit import inner, jit, plain
from formulasmooth._numerics.kernels import FARTHEST, TIE_FACTOR

SPARE = 32  # candidates beyond a multiple of k that are gathered before a sort, so that sorts are rare
RADIUS_ROUNDING = 1e-12  # the relative error of squaring a radius and taking its root again, generously


@jit
def build(sites: Matrix, stretch: Vector, moved: Positions, bounds: Positions, boxes: Matrix) -> None:
    """Reorder the sites and their positions ``moved``, and fill in each node's slice and bounding box."""
    bounds[1, 1] = len(moved)
    for node in range(1, len(bounds)):
        start, stop = bounds[node, 0], bounds[node, 1]
        widest, extent = plain(0), -1.0
        for j in range(len(sites)):
            low = high = sites[j, start]
            for s in range(start, stop):
                low, high = min(low, sites[j, s]), max(high, sites[j, s])
            boxes[node, j, 0], boxes[node, j, 1] = low, high
            if (high - low) * stretch[j] > extent:
                widest, extent = j, (high - low) * stretch[j]
        if 2 * node < len(bounds):
            middle = (start + stop) // 2
            _select(sites, moved, widest, start, stop - 1, middle)
            bounds[2 * node, 0], bounds[2 * node, 1] = start, middle
            bounds[2 * node + 1, 0], bounds[2 * node + 1, 1] = middle, stop


@inner
def _select(sites: Matrix, moved: Positions, axis: int, low: int, high: int, middle: int) -> None:
    """Hoare's selection: no site before ``middle`` is then greater along the axis, and none after less."""
    key = sites[axis]
    while low < high:
        pivot, i, k = key[middle], low, high
        while i <= k:
            while key[i] < pivot:
                i += 1
            while key[k] > pivot:
                k -= 1
            if i <= k:
                moved[i], moved[k] = moved[k], moved[i]
                for j in range(len(sites)):
                    sites[j, i], sites[j, k] = sites[j, k], sites[j, i]
                i, k = i + 1, k - 1
        if k < middle:
            low = i
        if middle < i:
            high = k


@inner
def _to_range(low: float, high: float, centre: float, factor: float) -> float:
    """One predictor's part of the squared distance from a target to a box."""
    gap = (min(max(centre, low), high) - centre) * factor
    return gap * gap


@jit
def leaves(tree: Any, targets: Matrix, found: Positions) -> None:
    """Find a leaf near each target. Targets sorted by leaf are close together, which speeds up searches."""
    boxes, stretch = tree[3], tree[4]
    for t in range(len(found)):
        node = 1
        while 2 * node < len(boxes):
            node, lead = 2 * node, 0.0
            for j in range(len(stretch)):
                lead += _to_range(boxes[node, j, 0], boxes[node, j, 1], targets[j, t], stretch[j])
                lead -= _to_range(boxes[node + 1, j, 0], boxes[node + 1, j, 1], targets[j, t], stretch[j])
            node += lead > 0
        found[t] = node


@inner
def _scratch(tree: Any) -> tuple[Matrix, Positions]:
    """Work arrays: ``far`` holds distances, and ``who`` holds the matching sites or nodes.

    Row 0 is for the candidates, 1 for their copy during a sort, 2 for the stack of nodes, and 3 for a leaf's
    distances or the sort's buckets.
    """
    size = len(tree[1]) + 4 * SPARE  # the stack needs an entry for each level, however few the sites
    return np.empty((4, size)), np.empty((4, size), np.intp)


@inner
def _search(
    tree: Any, targets: Matrix, t: int, k: int, guess: float, least: Vector, far: Matrix, who: Positions
) -> int:
    """Put the sites of the k nearest rows and their ties, nearest first, in row 0 of ``who`` and ``far``.

    Gives their number. A ``guess`` at their radius that is too small costs a second pass. ``least`` is empty,
    or holds a lower bound on each site's squared distance.
    """
    sites, counts, bounds, boxes, stretch, tolerance = tree
    radius = guess
    while True:
        limit = radius * radius * TIE_FACTOR if radius < FARTHEST else np.inf
        size, room, depth = plain(0), 3 * k + SPARE, 1
        who[2, 0], far[2, 0] = 1, 0.0
        while depth:
            depth -= 1
            node, square = who[2, depth], far[2, depth]
            while square <= limit and 2 * node < len(boxes):
                one, other, left, right = np.uintp(2 * node), np.uintp(2 * node + 1), 0.0, 0.0
                for j in range(len(stretch)):
                    centre, factor = targets[j, np.uintp(t)], stretch[j]
                    left += _to_range(boxes[one, j, 0], boxes[one, j, 1], centre, factor)
                    right += _to_range(boxes[other, j, 0], boxes[other, j, 1], centre, factor)
                # Go on to the nearer child, and stack the farther if it is in reach.
                who[2, depth], far[2, depth] = 2 * node + (left <= right), max(left, right)
                depth += max(left, right) <= limit
                node, square = 2 * node + (left > right), min(left, right)
            if square > limit:
                continue
            # Unsigned positions spare numba its check for negative ones, which stops vectorisation.
            start, length = np.uintp(bounds[node, 0]), np.uintp(bounds[node, 1] - bounds[node, 0])
            if len(least):
                for s in range(start, start + length):
                    if least[s] <= limit:
                        square = 0.0
                        for j in range(len(stretch)):
                            square += ((sites[j, s] - targets[j, t]) * stretch[j]) ** 2
                        far[0, size], who[0, size] = square, s
                        size += square <= limit
            else:
                for s in range(length):
                    far[3, s] = 0.0
                for j in range(len(stretch)):
                    centre, factor = targets[j, t], stretch[j]
                    for s in range(length):
                        gap = (sites[j, start + s] - centre) * factor
                        far[3, s] += gap * gap
                for s in range(length):
                    far[0, np.uintp(size)], who[0, np.uintp(size)] = far[3, s], start + s
                    size += far[3, s] <= limit
            if size > room:
                size, kth = _keep_nearest(counts, k, size, tolerance, far, who)
                for s in range(size):
                    far[0, s] *= far[0, s]
                radius, room = min(radius, kth * TIE_FACTOR + tolerance), 2 * max(size, k) + SPARE
                limit = radius * radius * TIE_FACTOR if radius < FARTHEST else np.inf
        size, kth = _keep_nearest(counts, k, size, tolerance, far, who)
        if kth * TIE_FACTOR + tolerance <= radius * (1 + RADIUS_ROUNDING):
            return size
        radius = 1.5 * radius if radius == guess > 0 else np.inf


@inner
def _keep_nearest(
    counts: Positions, k: int, size: int, tolerance: float, far: Matrix, who: Positions
) -> tuple[int, float]:
    """Turn the candidates' squares into sorted distances. Gives how many to keep, and the k-th row's."""
    greatest = 1 / FARTHEST
    for s in range(size):
        far[1, s], who[1, s], who[3, s] = min(np.sqrt(far[0, s]), FARTHEST), who[0, s], 0
        greatest = max(greatest, far[1, s])
    # A bucket sort does most of the work. A Shell sort finishes it, with wider gaps if a bucket is crowded.
    buckets, crowd, placed = (size - 0.5) / greatest, 0, 0
    for s in range(size):
        who[3, np.uintp(far[1, s] * buckets)] += 1
    for s in range(size):
        crowd = max(crowd, who[3, s])
        who[3, s], placed = placed, placed + who[3, s]
    for s in range(size):
        bucket = np.uintp(far[1, s] * buckets)
        place = np.uintp(who[3, bucket])
        far[0, place], who[0, place] = far[1, s], who[1, s]
        who[3, bucket] += 1
    gap = 1
    while 24 * gap < crowd:
        gap = 3 * gap + 1
    while gap:
        for s in range(gap, size):
            distance, site, to = far[0, s], who[0, s], s
            while to >= gap and far[0, to - gap] > distance:
                far[0, to], who[0, to] = far[0, to - gap], who[0, to - gap]
                to -= gap
            far[0, to], who[0, to] = distance, site
        gap //= 3
    return _reached(counts, k, size, tolerance, far, who)


@inner
def _reached(
    counts: Positions, k: int, size: int, tolerance: float, far: Matrix, who: Positions
) -> tuple[int, float]:
    """How many sorted candidates hold the k nearest rows and their ties, and the k-th row's distance."""
    kept = rows = 0
    while rows < k:
        if kept == size:
            return size, np.inf
        rows += counts[who[0, kept]]
        kept += 1
    kth = far[0, kept - 1]
    while kept < size and far[0, kept] <= kth * TIE_FACTOR + tolerance:
        kept += 1
    return kept, kth


@inner
def _radius_growth(k: int, d: int) -> float:
    """The factor by which to widen one target's radius so that it usually holds the next one's neighbours."""
    return (1 + min(2.5 / np.sqrt(k), 10 / k + 0.05)) ** (1 / d)


@jit
def neighbour_sums(
    tree: Any, totals: Matrix, targets: Matrix, block: slice, k: int, need: int, least: Matrix, out: Matrix
) -> None:
    """Sum ``totals`` over each target t's k nearest rows, and over its ``need`` nearest without site t.

    ``totals`` has shape (sites, quantities), and ``out`` has shape (2, quantities, targets).
    """
    counts, tolerance = tree[1], tree[5]
    far, who = _scratch(tree)
    guess, growth = np.inf, _radius_growth(need, len(targets))
    for t in range(block.start, block.stop):
        size = _search(tree, targets, t, need, guess, least[t - block.start], far, who)
        guess = far[0, size - 1] * growth
        within = _reached(counts, k, size, tolerance, far, who)[0]
        for j in range(totals.shape[1]):
            near = others = 0.0
            for s in range(size):
                value = totals[np.uintp(who[0, s]), j]
                near += value if s < within else 0.0
                others += value if who[0, s] != t else 0.0
            out[0, j, t - block.start], out[1, j, t - block.start] = near, others


@jit
def score_sites(
    tree: Any, totals: Matrix, starts: Positions, rows: Matrix, block: slice, least: Matrix, out: Matrix
) -> None:
    """Add these sites' part of edf, rss, press and the largest hat value to each k's row of ``out``.

    Each of the ``rows`` is a weight and then the responses, and ``totals`` has each site's weighted sums.
    """
    sites, counts, tolerance = tree[0], tree[1], tree[5]
    far, who = _scratch(tree)
    count, sums = len(out), np.empty(totals.shape[1])
    guess, growth = np.inf, _radius_growth(count + 1, len(sites))
    for t in range(block.start, block.stop):
        size = _search(tree, sites, t, count + 1, guess, least[t - block.start], far, who)
        guess = far[0, size - 1] * growth
        sums[:] = 0.0
        taken = k = 0
        edf = rss = press = largest = 0.0
        for s in range(size):
            before = taken
            while taken < size and far[0, taken] <= far[0, s] * TIE_FACTOR + tolerance:
                if who[0, taken] != t:
                    for j in range(len(sums)):
                        sums[j] += totals[who[0, taken], j]
                taken += 1
            if taken > before:
                edf = rss = press = largest = 0.0
                for row in range(starts[t], starts[t + 1]):
                    own = rows[row, 0]
                    rest, square = sums[0] + (totals[t, 0] - own), 0.0
                    if rest > 0:
                        for j in range(1, len(sums)):
                            total = sums[j] + (totals[t, j] - own * rows[row, j])
                            square += own * (rows[row, j] - total / rest) ** 2
                    hat = own / (own + rest)
                    edf, largest = edf + hat, max(largest, hat)
                    rss, press = rss + square * (1 - hat) ** 2, press + square
            # This neighbourhood is the fit for k + 1 rows, and the leave-one-out fit for k.
            for _ in range(min(counts[who[0, s]], count + 1 - k)):
                if k < count:
                    out[k, 0] += edf
                    out[k, 1] += rss
                    out[k, 3] = max(out[k, 3], largest)
                if k:
                    out[k - 1, 2] += press
                k += 1
