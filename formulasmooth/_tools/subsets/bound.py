"""The best subset of each size, by branch and bound (Furnival and Wilson 1974).

The terms are decided in turn, the most important first. A node is the model that has every undecided term.
Dropping j of them costs at least as much as the j-th cheapest does alone. It also costs at least the sum of
their squared coefficients over the largest eigenvalue of their covariance, which earlier drops only lower.
A node is abandoned once these bounds pass the best model of every size that it can reach. Nodes of one depth
are handled together, as arrays.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from formulasmooth._base import Mask, Matrix, Positions, Vector, blocks
from formulasmooth._numerics import column_norms

BATCH_NUMBERS = 2**18  # in the nodes that are handled together: 2 MB, which stays in the cache
PROBED_NODES = 64  # at each depth, for the estimate of the work
GAIN = 1e-11  # a model must lower the RSS by this share to replace another


class Nodes(NamedTuple):
    """For m nodes with r undecided columns, of p columns and t terms in all."""

    root: Matrix  # (m, r, p): a root of the covariance of the undecided coefficients
    effects: Matrix  # (m, p): the root times these gives those coefficients
    rss: Vector
    has: Mask  # (m, t)

    def take(self, which: Positions | slice | Mask) -> "Nodes":
        return Nodes(*(part[which] for part in self))  # type: ignore[arg-type]


class SubsetTree:
    """The search. ``contains[a, b]`` says that term a needs term b, which must then come later.

    ``root`` inverts the triangle of the terms' columns, ``effects`` is ``Q'y``, and ``widths`` counts each
    term's columns. ``rss[size]`` and ``has[size]`` describe the best models so far, for sizes up to ``most``.
    """

    def __init__(
        self, root: Matrix, effects: Vector, rss: float, widths: Sequence[int], contains: Mask, most: int
    ) -> None:
        count, root = len(widths), root / column_norms(root.T)[:, None]  # each coefficient gets variance 1
        self.top = Nodes(root[None], effects[None], np.array([rss]), np.ones((1, count), dtype=bool))
        self.widths, self.starts, self.contains = widths, np.cumsum([0, *widths]), contains
        self.eigenvalues = [np.linalg.norm(root[start:], 2) ** 2 for start in self.starts[:-1]]
        self.rss = np.where(np.arange(count + 1) <= most, np.inf, -np.inf)
        self.has = np.zeros((count + 1, count), dtype=bool)
        self._record(self.top)

    def offer(self, rss: float, has: Mask) -> None:
        """Keep a model if it is the best of its size so far."""
        if rss < self.rss[size := int(has.sum())] * (1 - GAIN):
            self.rss[size], self.has[size] = rss, has

    def probe(self, seed: int = 0) -> float:
        """An estimate of the numbers that the search will handle, from a sample of each depth (Knuth 1975).

        It also finds good models, which make the search shorter.
        """
        nodes, weight, work, rng = self.top, 1.0, 0.0, np.random.default_rng(seed)
        for depth in range(len(self.widths)):
            if (count := len(nodes.rss)) > PROBED_NODES:
                nodes = nodes.take(rng.choice(count, PROBED_NODES, False))
                weight = weight * count / PROBED_NODES
            work += weight * nodes.root.size
            nodes = self._children(nodes, depth)
        return work

    def search(self) -> Iterator[None]:
        """Visit every node that could beat a best model, yielding after each batch."""
        waiting = [(0, self.top)]
        while waiting:
            depth, nodes = waiting.pop()
            nodes = self._children(nodes, depth)
            if len(nodes.rss):
                parts = blocks(len(nodes.rss), math.ceil(BATCH_NUMBERS / nodes.root[0].size))
                waiting += [(depth + 1, nodes.take(part)) for part in reversed(parts)]
            yield

    def _children(self, nodes: Nodes, depth: int) -> Nodes:
        """Those worth a visit, of the nodes that keep this term and those that drop it."""
        width = self.widths[depth]
        containers = nodes.has[:, self.contains[:, depth]].sum(axis=1)
        root, effects, rss, has = nodes.take(containers == 0)
        has[:, depth] = False
        for _ in range(width):  # holding a coefficient at zero projects out its row of the root
            unit = root[:, 0] / np.linalg.norm(root[:, 0], axis=1, keepdims=True)
            root, lost = root[:, 1:], np.einsum("mp,mp->m", effects, unit)
            root -= (root @ unit[:, :, None]) * unit[:, None]
            effects -= lost[:, None] * unit
            rss += lost**2
        self._record(dropped := Nodes(root, effects, rss, has))
        kept = nodes._replace(root=nodes.root[:, width:])
        both = [each.take(self._promising(each, depth + 1)) for each in (kept, dropped)]
        return Nodes(*map(np.concatenate, zip(*both, strict=True)))

    def _record(self, nodes: Nodes) -> None:
        better = np.flatnonzero(nodes.rss < self.rss[nodes.has.sum(axis=1)] * (1 - GAIN))
        for i in better[np.argsort(nodes.rss[better])]:
            self.offer(nodes.rss[i], nodes.has[i])

    def _promising(self, nodes: Nodes, depth: int) -> Mask:
        """Whether dropping some of the undecided terms could give the best model of a size."""
        left = len(self.widths) - depth
        if not left:
            return np.zeros(len(nodes.rss), dtype=bool)
        root = nodes.root
        squares = np.einsum("mrp,mp->mr", root, nodes.effects) ** 2
        costs = squares / np.einsum("mrp,mrp->mr", root, root)
        if costs.shape[1] > left:  # a term costs at least as much as any of its columns
            starts = self.starts[depth:-1] - self.starts[depth]
            costs, squares = np.maximum.reduceat(costs, starts, 1), np.add.reduceat(squares, starts, 1)
        costs = np.maximum(np.sort(costs), np.sort(squares).cumsum(axis=1) / self.eigenvalues[depth])
        sizes = nodes.has.sum(axis=1)[:, None] - np.arange(1, left + 1)
        return (nodes.rss[:, None] + costs < self.rss[sizes] * (1 - GAIN)).any(axis=1)
