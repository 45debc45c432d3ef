"""Sums over any run of sorted points, from a few stand-in points.

A polynomial is fixed by its values at enough Chebyshev nodes. So the weights of a run of points can be moved
onto the nodes that span the run without changing the weighted sum of any polynomial of lower degree than
the number of nodes. A binary tree holds these stand-ins for aligned runs, and any other run combines a few.
This is the upward pass of the black-box fast multipole method (Fong and Darve 2009).
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from formulasmooth._base import Matrix, Vector, blocks, run
from formulasmooth._base.jit import inner, inner_sums, jit, plain

LEAF = 64  # A leaf has this many points, which is several times the number of its stand-ins.
BRANCH = 1024  # One thread builds the subtree over this many leaves at a time.
DEPTH = 40  # No tree that fits in memory is deeper than this.


class SumTree(NamedTuple):
    """Points with several channels of weights. Leaves ``a`` to ``b - 1`` have ``stand_ins[a + b - 1]``."""

    x: Vector
    channels: Matrix  # (channels, points)
    stand_ins: Matrix  # (runs, channels, nodes)
    nodes: Vector  # The Chebyshev nodes on [0, 1], with both ends.
    to_nodes: Matrix  # It maps sums of Chebyshev polynomials to weights at the nodes.


@cache
def _chebyshev(count: int) -> tuple[Vector, Matrix]:
    nodes = np.polynomial.chebyshev.chebpts2(count)
    return (1 + nodes) / 2, np.linalg.inv(np.polynomial.chebyshev.chebvander(nodes, count - 1)).astype(float)


def build_tree(x: Vector, channels: Matrix, nodes: int) -> SumTree:
    """The tree for increasing, distinct ``x`` (n,) with the weights ``channels`` (channels, n)."""
    leaves = len(x) // LEAF
    tree = SumTree(x, channels, np.empty((2 * leaves, len(channels), nodes)), *_chebyshev(nodes))
    run(lambda part: _build(tree, part.start, part.stop, 1), blocks(leaves, BRANCH), "Smoothing")
    _build(tree, 0, leaves, 2 * BRANCH)
    return tree


@jit
def _build(tree: SumTree, first: int, last: int, size: int) -> None:
    """Fill in the runs of ``size`` or more leaves that lie between two leaves."""
    scratch = tree_scratch(tree)
    while size <= last - first:
        for a in range(first, last - size + 1, size):
            stand_ins = tree.stand_ins[2 * a + size - 1]
            condense(tree, a * LEAF, (a + size) * LEAF, size // 2, stand_ins, plain(0), scratch)
        size *= 2


@inner
def tree_scratch(tree: SumTree) -> Matrix:
    """Working room for ``condense``: a row for each channel, then three more."""
    return np.empty((len(tree.channels) + 3, 2 * LEAF + 2 * DEPTH * len(tree.nodes)))


@inner
def copy_into(target: Vector, source: Vector) -> None:
    """``target[:len(source)] = source``, without the check for overlap that makes that slow."""
    for j in range(len(source)):
        target[j] = source[j]


@inner
def _next_run(lo: int, hi: int, largest: int) -> tuple[int, int]:
    """The leaves in the longest aligned run from ``lo``, or 0 for single points, and where those stop."""
    leaf, size = lo // LEAF, 0
    if lo % LEAF == 0:
        size = min(leaf & -leaf, largest) if leaf else largest
        while size and lo + size * LEAF > hi:
            size //= 2
    return size, lo + size * LEAF if size else min((leaf + 1) * LEAF, hi)


@inner
def _cover(tree: SumTree, lo: int, hi: int, largest: int, scratch: Matrix) -> int:
    """List the stand-ins that cover points ``lo`` to ``hi - 1``, and the single points left at each end.

    Returns how many there are. ``scratch`` gets their weights, their places on [-1, 1], and in its last two
    rows the first two Chebyshev polynomials there.
    """
    x, nodes, channels = tree.x, tree.nodes, len(tree.channels)
    count, origin = 0, x[lo]
    while lo < hi:
        offsets, leaf = scratch[channels, count:], lo // LEAF
        size, stop = _next_run(lo, hi, largest)
        if size:
            for k in range(len(nodes)):
                offsets[k] = (x[stop - 1] - x[lo]) * nodes[k] + (x[lo] - origin)
            for c in range(channels):
                copy_into(scratch[c, count:], tree.stand_ins[2 * leaf + size - 1, c])
            count += len(nodes)
        else:
            points = x[lo:stop]
            for k in range(len(points)):
                offsets[k] = points[k] - origin
            for c in range(channels):
                copy_into(scratch[c, count:], tree.channels[c, lo:stop])
            count += len(points)
        lo = stop
    scale = 2 / (x[hi - 1] - origin)
    for j in range(count):
        scratch[-3, j] = scratch[-1, j] = scratch[-3, j] * scale - 1
        scratch[-2, j] = 1
    return count


@inner
def _next_chebyshev(k: int, count: int, scratch: Matrix) -> None:
    """Write the polynomial of degree k + 1 over that of degree k - 1."""
    x, now, before = scratch[-3], scratch[k % 2 - 2], scratch[-1 - k % 2]
    for j in range(count):
        before[j] = 2 * x[j] * now[j] - before[j]


@inner_sums
def condense(tree: SumTree, lo: int, hi: int, largest: int, out: Matrix, at: int, scratch: Matrix) -> None:
    """Write the stand-ins' weights for points ``lo`` to ``hi - 1`` into ``out``, from column ``at``.

    It draws on runs of up to ``largest`` leaves, a power of two.
    """
    count, channels, nodes = _cover(tree, lo, hi, largest, scratch), len(tree.channels), len(tree.nodes)
    out[:, at : at + nodes] = 0
    for k in range(nodes):
        now = channels + 1 + k % 2
        for c in range(channels):
            total = 0.0
            for j in range(count):
                total += scratch[c, j] * scratch[now, j]
            weights = out[c, at:]
            for j in range(nodes):
                weights[j] += total * tree.to_nodes[k, j]
        _next_chebyshev(k, count, scratch)


def empty_like(tree: SumTree) -> SumTree:
    """A tree of zeros with one channel, in which ``spread`` can add up polynomials at the points."""
    stand_ins = np.zeros((len(tree.stand_ins), 1, len(tree.nodes)))
    return tree._replace(channels=np.zeros((1, len(tree.x))), stand_ins=stand_ins)


@inner_sums
def spread(tree: SumTree, lo: int, hi: int, largest: int, values: Vector, scratch: Matrix) -> None:
    """The transpose of ``condense``: add a polynomial to all that covers points ``lo`` to ``hi - 1``.

    ``values`` are the polynomial's at the nodes that span those points.
    """
    count, nodes = _cover(tree, lo, hi, largest, scratch), len(tree.nodes)
    scratch[0, :count] = 0
    for k in range(nodes):
        coefficient, now = 0.0, 2 + k % 2
        for j in range(nodes):
            coefficient += tree.to_nodes[k, j] * values[j]
        for j in range(count):
            scratch[0, j] += coefficient * scratch[now, j]
        _next_chebyshev(k, count, scratch)
    done = 0
    while lo < hi:
        size, stop = _next_run(lo, hi, largest)
        totals = tree.stand_ins[2 * (lo // LEAF) + size - 1, 0] if size else tree.channels[0, lo:stop]
        for j in range(len(totals)):
            totals[j] += scratch[0, done + j]
        lo, done = stop, done + len(totals)


@jit
def spread_to_points(tree: SumTree) -> None:
    """Pass the polynomial that each run holds down the tree, so that the one channel has their total."""
    scratch, leaves, size = tree_scratch(tree), len(tree.x) // LEAF, 2**DEPTH
    while size:
        for a in range(0, leaves - size + 1, size):
            spread(tree, a * LEAF, (a + size) * LEAF, size // 2, tree.stand_ins[2 * a + size - 1, 0], scratch)
        size //= 2
