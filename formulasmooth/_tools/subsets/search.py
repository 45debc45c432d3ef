"""The three searches. Each gives the terms of one model of each size, from size 0 up.

The exhaustive one is by branch and bound (Furnival and Wilson 1974). The terms are decided in turn, the most
important first. A node is the model that has every undecided term. Dropping j of them costs at least as much
as the j-th cheapest does alone. It also costs at least the sum of their squared coefficients over the largest
eigenvalue of their covariance, which earlier drops only lower. A node is abandoned once these bounds pass the
best model of every size that it can reach. Nodes of one depth are handled together, as arrays.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from formulasmooth._base import Error, Mask, Matrix, Positions, Vector, blocks, exhaust, progress
from formulasmooth._numerics import column_norms, triangle_of
from formulasmooth._smoothing import LinearSubmodels, Submodel
from formulasmooth._state import RegressionState
from formulasmooth._tools.inference.effects import Effect
from formulasmooth._tools.inference.step import Scope

Model = Sequence[Effect]

BATCH_NUMBERS = 2**18  # in the nodes that are handled together: 2 MB, which stays in the cache
PROBED_NODES = 64  # at each depth, for the estimate of the work
GAIN = 1e-11  # a model must lower the RSS by this share to replace another
LONGEST = 120  # seconds: a search that is expected to take longer is refused
SECONDS_PER_NUMBER = 1.2e-8  # of the nodes that branch and bound handles
SECONDS_PER_FIT = 5e-4  # of a model that is fitted on its own
MOST_BOUNDED = 120  # columns; with more, even the estimate of the work would take seconds


class Nodes(NamedTuple):
    """For m nodes with r undecided columns, of p columns and t terms in all."""

    root: Matrix  # (m, r, p): a root of the covariance of the undecided coefficients
    effects: Matrix  # (m, p): the root times these gives those coefficients
    rss: Vector
    has: Mask  # (m, t)

    def take(self, which: Positions | slice | Mask) -> "Nodes":
        return Nodes(*(part[which] for part in self))  # type: ignore[arg-type]


class SubsetTree:
    """The bounded search. ``contains[a, b]`` says that term a needs term b, which must then come later.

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

    def probe(self, seed: int) -> float:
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


class Candidates(Scope):
    """The terms of a fit. However a model codes them, it spans the union of the columns of each alone."""

    models: LinearSubmodels

    def __init__(self, state: RegressionState) -> None:
        super().__init__(state, None)
        self.alone = {term: self.columns([term], self.coded([term])) for term in self.upper}

    def users(self, terms: Model) -> Positions:
        """How many of these terms, and of the intercept, use each column."""
        used = np.concatenate([np.arange(int(self.intercept)), *(self.alone[term] for term in terms)])
        return np.bincount(used, minlength=len(self.models.limits))

    def span(self, terms: Model) -> Positions:
        """The columns of the model with these terms."""
        return np.flatnonzero(self.users(terms))

    def score(self, terms: Model) -> Submodel:
        """Its rank and RSS."""
        return self.models.score(self.span(terms))


def _first_least(values: Iterable[float]) -> int:
    """Rounding must not choose among equals."""
    found = np.array(list(values))
    return int(np.argmax(found <= found.min() * (1 + GAIN)))


def forward(scope: Candidates, most: int) -> list[Model]:
    """Add the term that lowers the RSS most, again and again."""
    path: list[Model] = [[]]
    for _ in progress(range(most), most, "Adding terms"):
        terms, adds = path[-1], scope.addable(path[-1])
        users = scope.users(terms)
        groups = [scope.alone[term][users[scope.alone[term]] == 0] for term in adds]
        larger = scope.models.adding(scope.span(terms), groups)
        path.append([*terms, adds[_first_least(each.deviance for each in larger)]])
    return path


def backward(scope: Candidates, most: int) -> list[Model]:
    """Drop the term that raises the RSS least, again and again."""
    path: list[Model] = [scope.upper]
    for _ in progress(scope.upper, len(scope.upper), "Dropping terms"):
        terms, drops = path[-1], scope.droppable(path[-1])[::-1]
        users = scope.users(terms)
        groups = [scope.alone[term][users[scope.alone[term]] == 1] for term in drops]
        smaller = scope.models.dropping(scope.span(terms), groups)
        worst = drops[_first_least(each.deviance for each in smaller)]
        path.append([term for term in terms if term != worst])
    return path[::-1][: most + 1]


def exhaustive(scope: Candidates, most: int) -> list[Model]:
    """The model with the least RSS of each size, or an error at once if that would take too long."""
    terms = scope.upper
    by_fits = SECONDS_PER_FIT * min(sum(math.comb(len(terms), size) for size in range(most + 1)), 10**100)
    found = _tree(scope, most)
    by_bounds = SECONDS_PER_NUMBER * found[1].probe(1) if found else math.inf
    if min(by_fits, by_bounds) > LONGEST:
        aliased = "" if found else ", and with aliased or so many columns each must be fitted"
        raise Error(
            f"An exhaustive search of {len(terms)} terms, for sizes up to {most}, would not finish in "
            f"{LONGEST // 60} minutes: too many subsets could be the best{aliased}. Use a smaller "
            'max_size=, method="forward" or "backward", or fs.lasso.'
        )
    if not found or by_bounds > max(by_fits, 1):
        return [_best_of_all(scope, size) for size in range(most + 1)]
    order, tree = found
    exhaust(progress(tree.search(), None, "Searching subsets"))
    return [[term for term, kept in zip(order, has, strict=True) if kept] for has in tree.has[: most + 1]]


def _best_of_all(scope: Candidates, size: int) -> Model:
    """Fit every model of this size that has the margins of its interactions."""
    margins = {a: {b for b in scope.upper if b.variables < a.variables} for a in scope.upper}
    models = [each for each in combinations(scope.upper, size) if all(margins[a] <= set(each) for a in each)]
    fits = progress(models, len(models), f"Fitting subsets of {size}")
    return models[_first_least(scope.score(each).deviance for each in fits)]


def _tree(scope: Candidates, most: int) -> tuple[list[Effect], SubsetTree] | None:
    """The terms in the order of the search, and its tree. None unless each has columns of its own."""
    models, terms, first = scope.models, scope.upper, int(scope.intercept)
    if len(scope.span(terms)) > MOST_BOUNDED:
        return None
    own = {}
    for term in terms:  # an empty cell aliases a column of an interaction in every model alike
        margins = [other for other in terms if other.variables < term.variables]
        below = scope.span(margins)
        columns = np.r_[below, np.setdiff1d(scope.span([term]), below)]
        own[term] = np.setdiff1d(columns[models.solution(columns).kept], below)
    whole = scope.score(terms)
    if not all(map(len, own.values())) or first + sum(map(len, own.values())) != whole.rank:
        return None

    paths = [backward(scope, len(terms)), forward(scope, most)]
    rank = {term: sum(term not in model for model in paths[0]) for term in terms}
    # An interaction goes just before its most important margin.
    lifted = {a: min(rank[b] for b in terms if b.variables <= a.variables) for a in terms}
    order = sorted(terms, key=lambda term: (lifted[term], -len(term.variables)))
    factor = models.shifted if first else models.plain
    columns = np.concatenate([np.arange(first), *(own[term] for term in order)])
    triangle = triangle_of(np.hstack([factor.x[:, columns], factor.y]))[first : len(columns), first:]
    contains = np.array([[b.variables < a.variables for b in order] for a in order])
    root = solve_triangular(triangle[:, :-1], np.eye(len(triangle)))
    tree = SubsetTree(root, triangle[:, -1], whole.deviance, [len(own[t]) for t in order], contains, most)
    for model in (*paths[0][: most + 1], *paths[1]):
        tree.offer(scope.score(model).deviance, np.array([term in model for term in order]))
    tree.probe(0)  # it tightens the bounds that the estimate of the work meets
    return order, tree
