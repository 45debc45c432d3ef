"""Cox's partial likelihood, with Efron's (1977) or Breslow's rule for ties.

Let r be a row's weight times ``exp(eta)``, and S and T the totals of r over a risk set and over its d
events. Efron's rule gives the time d terms. The j-th takes the fraction f = j / d of each event out of the
risk set, so its denominator is ``S - f T``. Breslow's has one term, with f = 0. The mean of a column in a
term is linear in f, so sums over the terms need only a few moments of f at each time.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from formulasmooth._base import Matrix, Positions, Vector, blocks, cached, dot
from formulasmooth._models.survival.risk_sets import RiskSets
from formulasmooth._numerics.elimination import as_array

# Running totals serve while no linear predictor exceeds an event's by more than these. Beyond the first, the
# cube of a total underflows. Beyond the second, taking the rows yet to enter from a total loses its digits.
WIDE, WIDE_WITH_ENTRY = 150.0, 16.0
BLOCK_ROWS = 4096  # the weighted rows then stay in the cache
VAST = 300.0  # the square of the exponential of a larger number would soon overflow


@dataclass(frozen=True, eq=False)
class PartialLikelihood:
    """The terms of the likelihood, in the order of their times."""

    sets: RiskSets
    ties: str
    observed: Vector  # the weight of each row's event, or 0
    places: Positions  # each term's time
    fractions: Any  # f for each, or None if all are zero
    sizes: Vector  # each term's weight

    @classmethod
    def of(cls, sets: RiskSets, ties: str) -> "PartialLikelihood":
        counts = np.bincount(sets.last[sets.events], minlength=len(sets.times))
        if ties == "breslow":
            counts = np.minimum(counts, 1)
        places = np.repeat(np.arange(len(counts)), counts)
        tied, fractions = counts[places], None
        if counts.max() > 1:
            fractions = (np.arange(len(places)) - (np.cumsum(counts) - counts)[places]) / tied
        return cls(sets, ties, sets.weights * sets.events, places, fractions, sets.deaths[places] / tied)

    def take(self, rows: Positions, weights: Vector | None = None) -> "PartialLikelihood":
        return PartialLikelihood.of(self.sets.take(rows, weights).at_events(), self.ties)

    @cached
    def events(self) -> Positions:
        """Their rows."""
        return np.flatnonzero(self.sets.events)

    @cached
    def firsts(self) -> Positions:
        """The first term of each time that has any."""
        return np.flatnonzero(np.diff(self.places, prepend=-1))

    @cached
    def pattern(self) -> Any:
        """A sparse matrix with 1 at each row's last time and -1 at the time before its entry.

        Under Efron's rule with ties, the events have a second set of columns for their last times.
        """
        sets, count, tied = self.sets, len(self.sets.times), self.fractions is not None
        places = [sets.last + count * (sets.events & tied), *([] if sets.before is None else [sets.before])]
        signs, starts = np.tile([1.0, -1.0][: len(places)], len(sets.last)), np.arange(len(sets.last) + 1)
        shape = len(sets.last), count * (1 + tied)
        return csr_array((signs, np.ravel(places, "F"), len(places) * starts), shape)

    def at(self, eta: Vector) -> "Risks":
        spread = eta.max() - eta.take(self.events).min(initial=np.inf)
        is_wide = spread > (WIDE if self.sets.before is None else WIDE_WITH_ENTRY)
        return (WideRisks if is_wide else Risks)(self, eta)


class Risks:
    """The likelihood at a linear predictor. ``u`` is the model matrix times a root of a covariance V.

    Each time has a shift, which is taken from ``eta`` so that no r overflows.
    """

    def __init__(self, terms: PartialLikelihood, eta: Vector) -> None:
        self.terms, self.sets, self.eta = terms, terms.sets, eta
        self.shifts, self._shifted, self._of_rows = self._arrange()
        at_risk, *dying = self._sums(np.ones(len(eta)))
        self.denominators = at_risk[terms.places]
        if dying:
            self.denominators -= terms.fractions * dying[0][terms.places]
        self._moments: dict[tuple[int, int], Vector] = {}

    def _arrange(self) -> tuple[Any, Vector, Any]:
        """The shifts, each row's ``eta`` less that of its last time, and the sparse matrix of the risks."""
        shifted, pattern = self.eta - self.eta.max(), self.terms.pattern
        risks = pattern.data.reshape(len(shifted), -1) * (self.sets.weights * np.exp(shifted))[:, None]
        of_rows = csr_array((risks.ravel(), pattern.indices, pattern.indptr), pattern.shape)
        return self.eta.max(), shifted, of_rows

    def _sums(self, x: Any) -> list[Matrix]:
        """The totals of ``r x`` over each risk set and, under Efron's rule with ties, over its events."""
        changes = np.split(as_array(self._of_rows.T @ x), self._of_rows.shape[1] // len(self.sets.times))
        return [self.sets.running(sum(changes[1:], changes[0]), backwards=True), *changes[1:]]

    def _exposure(self, values: Matrix, *at_event: Matrix) -> Matrix:
        """For each row, r times the sum of the values while it is at risk, and of any more at its event."""
        so_far = self.sets.running(values)
        return self._of_rows @ np.concatenate([so_far, *(so_far + more for more in at_event)])

    def times(self, factor: Vector) -> "Risks":
        """The same with each time's terms multiplied by a factor."""
        terms = self.terms
        observed, sizes = terms.observed * factor[self.sets.last], terms.sizes * factor[terms.places]
        return replace(terms, observed=observed, sizes=sizes).at(self.eta)

    def moment(self, power: int, order: int) -> Vector:
        """At each time, the weighted sum over its terms of ``(-f)**order / denominator**power``."""
        if (power, order) not in self._moments:
            terms, out = self.terms, np.zeros(len(self.sets.times))
            values = terms.sizes / self.denominators
            for _ in range(power - 1):
                values /= self.denominators
            for _ in range(order):
                values *= terms.fractions
            out[terms.places[terms.firsts]] = (-1) ** order * np.add.reduceat(values, terms.firsts)
            self._moments[power, order] = out
        return self._moments[power, order]

    def _by_time(self, power: int, polynomial: Sequence[Any], raised: int = 0) -> Matrix:
        """That sum for a polynomial in -f, whose coefficients have a row for each time."""
        each = ((self.moment(power, k + raised) * np.transpose(own)).T for k, own in enumerate(polynomial))
        return np.add.reduce(list(each))

    def _by_row(self, power: int, polynomial: Sequence[Any]) -> Matrix:
        """Its total over the terms in which each row is at risk, times the row's r."""
        orders = range(1 if self.terms.fractions is None else 2)
        return self._exposure(*(self._by_time(power, polynomial, raised) for raised in orders))

    @property
    def log_likelihood(self) -> float:
        return dot(self.terms.observed, self._shifted) - dot(self.terms.sizes, np.log(self.denominators))

    @cached
    def expected(self) -> Vector:
        """Each row's weight times its cumulative hazard."""
        return self._by_row(1, [1.0])

    @property
    def score(self) -> Vector:
        """The derivatives in the linear predictor."""
        return self.terms.observed - self.expected

    def information(self, x: Any) -> Matrix:
        """The sum over the terms of the covariance of the columns, which may be sparse, in the risk set."""
        parts, sums = blocks(len(self.eta), BLOCK_ROWS), self._sums(x)
        out = as_array(sum(x[rows].T @ (x[rows] * self.expected[rows, None]) for rows in parts))
        for k, own in enumerate(sums):
            out -= own.T @ self._by_time(2, sums, k)
        return out

    def _squares(self, sums: Sequence[Matrix]) -> list[Vector]:
        """The polynomial ``|S - f T|**2``."""
        squares = [np.einsum("ij,ij->i", own, own) for own in sums]
        return squares if len(sums) == 1 else [squares[0], 2 * np.einsum("ij,ij->i", *sums), squares[1]]

    def hat(self, u: Matrix) -> Vector:
        """Each row's share of ``tr(V I)``: its squared distance from each risk set's mean, by its risk."""
        sums, lengths = self._sums(u), np.einsum("ij,ij->i", u, u)
        across = np.einsum("ij,ij->i", u, self._by_row(2, sums))
        return np.maximum(lengths * self.expected - 2 * across + self._by_row(3, self._squares(sums)), 0)

    def trace_gradient(self, u: Matrix) -> Vector:
        """The derivatives of ``tr(V I)`` in the linear predictor, with V held."""
        lengths = [own[:, 0] for own in self._sums(np.einsum("ij,ij->i", u, u)[:, None])]
        return self.hat(u) - self._by_row(2, lengths) + self._by_row(3, self._squares(self._sums(u)))

    def _means(self, sums: Sequence[Matrix]) -> Matrix:
        """Those of the risk set at each time, averaged over its terms."""
        return self._by_time(1, sums) / np.where(self.sets.deaths > 0, self.sets.deaths, 1)[:, None]

    def schoenfeld(self, x: Matrix) -> Matrix:
        """For each event, its row less the mean of its risk set."""
        events = self.terms.events
        return x.take(events, axis=0) - self._means(self._sums(x)).take(self.sets.last[events], axis=0)

    def scores(self, u: Matrix) -> Matrix:
        """Each row's weighted term in the score (Therneau and Grambsch 2000, section 4.5)."""
        out = self._by_row(2, sums := self._sums(u))
        out += u * self.score[:, None]
        out -= self.sets.placing(self.sets.last, self.terms.observed).T @ self._means(sums)
        return out

    independent_scores = scores

    def baseline(self, u: Matrix, origins: Vector) -> list[Matrix]:
        """The cumulative hazard at each stratum's own eta, its variance given eta, and minus its gradient."""
        ratio = np.exp((origins[self.sets.strata] - self.shifts).clip(-VAST, VAST))
        gradient = ratio[:, None] * self._by_time(2, self._sums(u))
        steps = ratio * self.moment(1, 0), ratio**2 * self.moment(2, 0), gradient
        return list(map(self.sets.running, steps))


class WideRisks(Risks):
    """The same for risks of any size, in time of order n log n. No sum of them has a negative term.

    The times are the leaves of a segment tree, and a row is at risk in a few of its nodes. Each node, and
    each time, has the greatest ``eta`` of its rows for its shift.
    """

    def _arrange(self) -> tuple[Any, Vector, Any]:
        count, pairs = len(self.sets.times), []
        low, high = self.sets.first + count, self.sets.last + count + 1
        while (is_open := low < high).any():
            for end, node in (low, low), (high, high - 1):
                rows = np.flatnonzero(is_open & (end % 2 == 1))
                pairs.append([rows, node[rows]])
            low, high = (low + 1) // 2, high // 2
        rows, nodes = np.hstack(pairs)
        peaks = np.full(2 * count, self.eta.min())
        np.maximum.at(peaks, nodes, self.eta[rows])
        risks = self.sets.weights[rows] * np.exp(self.eta[rows] - peaks[nodes])
        above = np.arange(count, 2 * count)[:, None] >> np.arange(len(peaks).bit_length())
        shifts, places = peaks[above].max(axis=1), np.indices(above.shape)[0].ravel()
        ratios = np.exp(peaks[above.ravel()] - shifts[places])
        self._of_times = csr_array((ratios, (places, above.ravel())), (count, len(peaks)))
        shifted, sets = np.minimum(self.eta - shifts[self.sets.last], 0), self.sets
        self._dying = sets.placing(sets.last, sets.weights * sets.events * np.exp(shifted))
        return shifts, shifted, csr_array((risks, (rows, nodes)), (len(self.eta), len(peaks)))

    def _sums(self, x: Any) -> list[Matrix]:
        totals = as_array(self._of_times @ (self._of_rows.T @ x))
        return [totals] if self.terms.fractions is None else [totals, as_array(self._dying @ x)]

    def _exposure(self, values: Matrix, *at_event: Matrix) -> Matrix:
        return sum((self._dying.T @ more for more in at_event), self._of_rows @ (self._of_times.T @ values))
