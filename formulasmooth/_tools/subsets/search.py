"""The three searches. Each gives the terms of one model of each size, from size 0 up."""

import math
from collections.abc import Iterable, Sequence
from itertools import combinations

import numpy as np
from scipy.linalg import solve_triangular

from formulasmooth._base import Error, Positions, progress
from formulasmooth._base.threads import exhaust
from formulasmooth._numerics import triangle_of
from formulasmooth._smoothing import LinearSubmodels, Submodel
from formulasmooth._state.regression import RegressionState
from formulasmooth._tools.inference.scope import Effect, Scope
from formulasmooth._tools.subsets.bound import GAIN, SubsetTree

Model = Sequence[Effect]

LONGEST = 120  # seconds: a search that is expected to take longer is refused
SECONDS_PER_NUMBER = 1.2e-8  # of the nodes that branch and bound handles
SECONDS_PER_FIT = 5e-4  # of a model that is fitted on its own
MOST_BOUNDED = 120  # columns; with more, even the estimate of the work would take seconds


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
        columns, users = scope.span(terms), scope.users(terms)
        groups = [scope.alone[term][users[scope.alone[term]] == 0] for term in adds]
        real = iter(scope.models.adding(columns, [group for group in groups if len(group)]))
        rss = [(next(real) if len(group) else scope.models.score(columns)).deviance for group in groups]
        path.append([*terms, adds[_first_least(rss)]])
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
