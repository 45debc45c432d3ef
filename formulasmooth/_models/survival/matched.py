"""The exact conditional likelihood of matched sets, for any number of cases in a set.

Give each row an independent chance p of being a case, with the logit ``eta`` plus any constant of its set.
The likelihood is the chance of the d cases that were seen, over that of d cases in all. The second is a
coefficient of the polynomial ``prod(1 - p + p z)``, which a discrete Fourier transform gives (Fernández and
Williams 2010). The constant is chosen to make d the likeliest count, so that no digits are lost.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csc_array
from scipy.special import expit, logit

from formulasmooth._base import Mask, Matrix, Positions, Vector, cached, dot, example_rows
from formulasmooth._families.density import log_chances
from formulasmooth._formula import sorted_codes
from formulasmooth._models.survival.risk_sets import RiskSets

CERTAIN = 700.0  # the logit of a row whose set is all cases
NEAR_COUNT = 0.25  # how nearly the expected number of cases must be d
MOST_BISECTIONS = 60


@dataclass(frozen=True, eq=False)
class MatchedSets:
    """The weights are the same within each set, and count copies of it."""

    codes: Positions
    cases: Vector  # 1 or 0
    weights: Vector

    def take(self, rows: Positions, weights: Vector | None = None) -> "MatchedSets":
        codes = sorted_codes(self.codes[rows])[0]
        return MatchedSets(codes, self.cases[rows], self.weights[rows] if weights is None else weights)

    @property
    def sets(self) -> RiskSets:
        """Each set is one risk set."""
        count = len(self.counts[0])
        return RiskSets(np.ones(count), np.arange(count + 1), self.codes, None, self.cases > 0, self.weights)

    @cached
    def summing(self) -> Any:
        """The matrix that adds up the rows of each set."""
        return csc_array((np.ones(len(self.codes)), self.codes, np.arange(len(self.codes) + 1)))

    @cached
    def counts(self) -> tuple[Vector, Vector]:
        """The numbers of cases and of controls in each set."""
        return self.summing @ self.cases, self.summing @ (1 - self.cases)

    @cached
    def is_open(self) -> Mask:
        """Whether each set has both a case and a control."""
        return np.minimum(*self.counts) > 0

    @cached
    def angles(self) -> Vector:
        """Those of the transform's points z in the upper half plane. An odd number keeps z off -1.

        With N points, counts that differ from d by a multiple of N are taken for d. They are impossible or,
        by Bernstein's inequality for a variance of at most min(cases, controls), rarer than 1e-18.
        """
        needed = np.minimum(np.maximum(*self.counts) + 1, 15 + np.sqrt(196 + 83 * np.minimum(*self.counts)))
        half = math.ceil(needed.max()) // 2
        return 2 * np.pi * np.arange(half + 1) / (2 * half + 1)

    def logits(self, eta: Vector) -> Vector:
        """The linear predictor plus the constant of each set, which bisection finds."""
        cases, controls = self.counts
        is_open, size = self.is_open, cases + controls
        eta = eta - (self.summing @ eta / size)[self.codes]
        constants, step = logit(np.where(is_open, cases / size, 0.5)), np.abs(eta).max()
        for _ in range(MOST_BISECTIONS):
            excess = is_open * (self.summing @ expit(eta + constants[self.codes]) - cases)
            if not (far := np.abs(excess) > NEAR_COUNT).any():
                break
            step /= 2
            constants -= far * np.sign(excess) * step
        return np.where(is_open[self.codes], eta + constants[self.codes], CERTAIN * (2 * self.cases - 1))

    def at(self, eta: Vector) -> "Chances":
        return Chances(self, self.logits(eta))


class Chances:
    """The likelihood at a linear predictor, with the members of ``Risks`` that need no times."""

    def __init__(self, sets: MatchedSets, logits: Vector) -> None:
        self.sets, logs = sets, log_chances(logits)
        self.case, self.control = np.exp(logs)
        factors = (np.log(self.control + self.case * np.exp(1j * angle)) for angle in sets.angles)
        terms = np.exp([sets.summing @ own for own in factors] - 1j * np.outer(sets.angles, sets.counts[0]))
        terms[1:] *= 2  # for the conjugate points
        total = terms.real.sum(axis=0)
        self.shares = terms / total
        of_count = np.log(total / (2 * len(terms) - 1)) / np.add(*sets.counts)
        self.log_likelihood = dot(sets.weights, np.where(sets.cases, *logs) - of_count[sets.codes])

    def _points(self) -> Iterator[tuple[Any, Any]]:
        """At each point of the transform, the share of each row's set, and the row's complex chance."""
        for angle, share in zip(self.sets.angles, self.shares, strict=True):
            turned = self.case * np.exp(1j * angle)
            yield share[self.sets.codes], turned / (self.control + turned)

    @cached
    def chances(self) -> Vector:
        """Each row's chance of being a case, given the number of cases in its set."""
        return np.add.reduce([(share * chance).real for share, chance in self._points()])

    @property
    def expected(self) -> Vector:
        return self.sets.weights * self.chances

    @property
    def score(self) -> Vector:
        return self.sets.weights * (self.sets.cases - self.chances)

    def _centred(self, u: Matrix) -> Matrix:
        """Each row less the expected mean of its set's cases."""
        sets = self.sets
        means = sets.summing @ (self.chances[:, None] * u) / np.maximum(sets.counts[0], 1)[:, None]
        return u - means[sets.codes]

    def _covariances(self, centred: Matrix) -> Matrix:
        """The weighted covariance of each row's being a case with the cases' total of each column."""
        sets, out = self.sets, np.zeros(centred.shape)
        for share, chance in self._points():
            own = chance[:, None] * centred
            out += ((share * chance)[:, None] * (centred - own + (sets.summing @ own)[sets.codes])).real
        return out * (sets.weights * sets.is_open[sets.codes])[:, None]

    def information(self, x: Matrix) -> Matrix:
        centred = self._centred(x)
        return centred.T @ self._covariances(centred)

    def hat(self, u: Matrix) -> Vector:
        centred = self._centred(u)
        return np.einsum("ij,ij->i", centred, self._covariances(centred))

    def scores(self, u: Matrix) -> Matrix:
        return self.score[:, None] * self._centred(u)

    def independent_scores(self, u: Matrix) -> Matrix:
        """The rows of a set are not independent, so one of them stands for all."""
        out = np.zeros(u.shape)
        out[example_rows(self.sets.codes)] = self.sets.summing @ self.scores(u)
        return out
