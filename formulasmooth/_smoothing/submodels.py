"""The rank and deviance of models made of some of one matrix's columns."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from formulasmooth._base import Matrix, Positions, Vector, progress
from formulasmooth._numerics import QRFactor, Solution, column_norms, solve, triangle_of, unshift

CLEAR = 1e-3  # a column whose rounding error is below this share of its residual is surely not aliased


class Submodel(NamedTuple):
    """A model's rank and deviance. For least squares, the deviance is the RSS."""

    rank: Any  # a whole number, unless the model is penalised
    deviance: float


class Submodels(ABC):
    """Models are given by the positions of their columns, in rising order."""

    @abstractmethod
    def score(self, columns: Positions) -> Submodel:
        """Fit these columns."""

    def misfits(self, columns: Positions, others: Sequence[Submodel]) -> Vector:
        """Minus twice the log-likelihood of a model, then of others near it. R: ``extractAIC(k=0)``.

        By default it is the deviance.
        """
        return np.array([score.deviance for score in (self.score(columns), *others)])

    def scores(self, models: Sequence[Positions]) -> list[Submodel]:
        return [self.score(columns) for columns in progress(models, len(models), "Refitting")]

    def dropping(self, columns: Positions, groups: Sequence[Positions]) -> list[Submodel]:
        """The model without each group of its columns in turn."""
        return self.scores([np.setdiff1d(columns, group) for group in groups])

    def adding(self, columns: Positions, groups: Sequence[Positions]) -> list[Submodel]:
        """The model with each group of other columns in turn."""
        return self.scores([np.union1d(columns, group) for group in groups])

    def moves(
        self, columns: Positions, groups: Sequence[Positions], cost: float, *, add: bool
    ) -> list[Submodel]:
        """``adding`` or ``dropping``, for a search that wants only the least ``misfit + cost * rank``.

        Every rank is exact. A model that is surely not the best may have a lower bound for its deviance.
        """
        return self.adding(columns, groups) if add else self.dropping(columns, groups)


class LinearSubmodels(Submodels):
    """Least squares on the data's triangular factor. One solution scores every term added or dropped.

    Each rank also counts the ``absorbed`` effects, which were taken out of the columns and the response.
    """

    def __init__(self, factor: QRFactor, limits: Vector, absorbed: int = 0) -> None:
        self.shifted, self.plain, self.limits = factor, factor.about(0), limits
        self.absorbed = absorbed
        self.rounding = column_norms(self.plain.x) / limits
        self._last: tuple[Positions, Solution] | None = None

    def _factor_for(self, columns: Positions) -> QRFactor:
        """The shifted factor if the columns include the intercept, column 0, which absorbs the shift."""
        return self.shifted if 0 in columns[:1] else self.plain

    def solution(self, columns: Positions) -> Solution:
        """The fit of these columns. Of those that are collinear, the later ones are aliased."""
        if self._last is None or not np.array_equal(columns, self._last[0]):
            part = self._factor_for(columns).of_columns(columns, responses=True)
            self._last = columns, solve(part, self.limits[columns])
        return self._last[1]

    def score(self, columns: Positions) -> Submodel:
        solution = self.solution(columns)
        return Submodel(self.absorbed + solution.rank, float(solution.rss[0]))

    def misfits(self, columns: Positions, others: Sequence[Submodel]) -> Vector:
        rss, n = super().misfits(columns, others), self.plain.n
        with np.errstate(divide="ignore"):  # a perfect fit is infinitely likely
            return n * np.log(rss / n)

    def dropping(self, columns: Positions, groups: Sequence[Positions]) -> list[Submodel]:
        solution, (rank, rss) = self.solution(columns), self.score(columns)
        kept = columns[solution.kept]
        aliased = np.setdiff1d(columns, kept)
        root = unshift(solution.inverse, solution.factor.shift)
        # Whether each kept column enters each aliased one's linear combination: shape (kept, aliased).
        combinations = root @ ((self.plain.x[:, kept] @ root).T @ self.plain.x[:, aliased])
        needed = np.abs(combinations) > np.outer(column_norms(root.T), self.rounding[aliased]) / 10
        out = []
        for group in groups:
            member = np.zeros(len(self.limits), dtype=bool)
            member[group] = True
            own = np.flatnonzero(member[kept])
            if needed[own][:, ~member[aliased]].any():  # an aliased column takes its place
                out.append(self.score(np.setdiff1d(columns, group)))
            else:
                # These rows of the inverse span what the group adds to all the other columns.
                lost = triangle_of(np.hstack([root[own].T, solution.effects]))[: len(own), -1]
                out.append(Submodel(rank - len(own), rss + float(lost @ lost)))
        return out

    def adding(self, columns: Positions, groups: Sequence[Positions]) -> list[Submodel]:
        solution = self.solution(columns)
        kept, rank = columns[solution.kept], solution.rank
        new = np.concatenate([np.empty(0, dtype=np.intp), *groups])
        factor = self._factor_for(columns)
        both = factor.of_columns(np.r_[kept, new], responses=True).triangle
        combinations = solve_triangular(both[:rank, :rank], both[:rank, rank:-1])
        inherited = self.rounding[kept] @ np.abs(unshift(combinations, factor.shift[kept]))
        rest, out, start = both[rank:, rank:], [], 0
        for group in groups:
            own = np.arange(start, start := start + len(group))
            small = triangle_of(rest[:, [*own, -1]])
            if _clearly_independent(small[:, :-1], self.rounding[group] + inherited[own]):
                rss = float(np.square(small[len(own) :, -1]).sum())
                out.append(Submodel(self.absorbed + rank + len(own), rss))
            else:
                out.append(self.score(np.union1d(columns, group)))
        return out


def _clearly_independent(triangle: Matrix, rounding_error: Vector) -> bool:
    """Whether columns that rounding may have moved by ``rounding_error`` are far from being aliased."""
    size = len(rounding_error)
    if len(triangle) < size or (rounding_error >= CLEAR * np.abs(triangle.diagonal())).any():
        return False
    return bool((rounding_error @ np.abs(np.linalg.inv(triangle[:size])) < CLEAR).all())
