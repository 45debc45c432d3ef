"""A survival model's response, and who is at risk at each time. Sums over risk sets are running totals."""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from scipy.linalg.lapack import dtbtrs
from scipy.sparse import csc_array

from formulasmooth._base import Error, Mask, Matrix, Positions, Vector, cached, listing
from formulasmooth._formula import ENDS, START, Design, DesignRows, ModelFrame, label, sorted_codes
from formulasmooth._formula.functions.survival import WRITE_EVENT
from formulasmooth._numerics.elimination import as_array

SAME_TIME = 2**-26  # as in R, times that differ by less than this, or this share of their mean, are tied
SMALL_TIMES = 1e-3  # with a smaller mean only the share counts, so that tiny units do not tie every time


def kind_of(design: Design) -> str:
    """The name of the response's first column, which tells how its times are censored."""
    assert design.response_variable
    return design.response_variable.suffixes[0]


def causes_of(design: Design) -> list[str]:
    """The labels of censoring and of each cause, if the status is a factor of competing risks."""
    assert design.parsed.response
    coding = design.learnt.calls[design.parsed.response.node.key][0].args[1]
    return [] if coding in ((), (0, 1), (1, 2)) else list(map(label, coding))


def refuse_rows(frame: ModelFrame, wrong: Mask, fault: str, remedy: str) -> None:
    """Raise an error that names these rows, if there are any."""
    if wrong.any():
        rows = f"row{'s' if wrong.sum() > 1 else ''} {listing(frame.rows.index[wrong])}"
        raise Error(f"{frame.design.response} has {fault} in {rows}. {remedy}")


def require_one_cause(frame: ModelFrame) -> None:
    """Refuse a status that is a factor, and one that has no event."""
    if causes := causes_of(frame.design):
        raise Error(
            f"The status is a factor with the levels {listing(causes)}, and this model is of one kind of "
            f"event. {WRITE_EVENT} For the chance of each cause, use fs.survfit."
        )
    if not frame.y[:, 2].any():
        raise Error(
            f"{frame.design.response} has no events in the {len(frame.y):,} rows used, so there is nothing "
            "from which to estimate a hazard. The status is 1, or TRUE, for an event and 0 for censoring."
        )


def require_follow_up(frame: ModelFrame) -> None:
    """Refuse a response that is not a time from the start of follow-up."""
    if kind_of(frame.design) == ENDS:
        raise Error("Times that are censored on the left or in intervals have no risk sets. Use fs.survreg.")
    remedy = "Count time from the start of follow-up, and correct or drop those rows."
    refuse_rows(frame, np.minimum(frame.y[:, 0], frame.y[:, 1]) < 0, "a negative time", remedy)


def tied_ranks(values: Vector) -> tuple[Positions, Vector]:
    """Each time's place among the distinct times, and those times. R: ``aeqSurv``."""
    distinct, ranks = np.unique(values, return_inverse=True)
    mean = np.abs(distinct).mean()
    is_new = np.append(True, np.diff(distinct) > SAME_TIME * max(mean, min(1, mean / SMALL_TIMES)))
    if is_new.all():  # the usual case, which spares a pass over the rows
        return ranks, distinct
    return (np.cumsum(is_new) - 1).take(ranks), distinct[is_new]


def strata_of(rows: DesignRows) -> Positions:
    """Each row's code. Without strata all are in one."""
    return rows.codes(rows.design.strata) if rows.design.strata else np.zeros(len(rows), np.intp)


@dataclass(frozen=True, eq=False)
class RiskSets:
    """D times, which rise within each stratum. Row i is at risk at those in ``before[i] < t <= last[i]``."""

    times: Vector
    edges: Positions  # where each stratum's times begin, and then D
    last: Positions
    before: Positions | None  # without late entry, a row is at risk from its stratum's first time
    events: Mask
    weights: Vector

    @classmethod
    def of(cls, frame: ModelFrame, strata: Positions | None = None) -> "RiskSets":
        """The times are all those of entry and exit. The codes of the strata run from 0, with no gaps."""
        n, is_late = len(frame.y), kind_of(frame.design) == START
        codes, times = tied_ranks(frame.y[:, 1::-1].ravel("F") if is_late else frame.y[:, 1])
        edges = np.array([0, len(times)])
        if strata is not None and strata.any():
            codes, pairs = sorted_codes(np.tile(strata, len(codes) // n) * len(times) + codes)
            edges = pairs.searchsorted(np.arange(strata.max() + 2) * len(times))
            times = times[pairs % len(times)]
        if is_late:
            remedy = "A row is at risk after its start, up to and at its stop. Correct or drop those rows."
            refuse_rows(frame, codes[:n] <= codes[n:], "a stop that is not after its start", remedy)
        return cls(times, edges, codes[:n], codes[n:] if is_late else None, frame.y[:, 2] > 0, frame.weights)

    def at_events(self) -> "RiskSets":
        """The same with only the times of events, and the first and last of each stratum."""
        kept = self.deaths > 0
        kept[self.edges[:-1]] = kept[self.edges[1:] - 1] = True
        places = np.cumsum(kept) - 1
        before = None if self.before is None else places[self.before]
        edges = np.append(places[self.edges[:-1]], places[-1] + 1)
        return RiskSets(self.times[kept], edges, places[self.last], before, self.events, self.weights)

    def take(self, rows: Positions, weights: Vector | None = None) -> "RiskSets":
        """Those of some of the rows, perhaps with other weights."""
        before = None if self.before is None else self.before[rows]
        weights = self.weights[rows] if weights is None else weights
        return RiskSets(self.times, self.edges, self.last[rows], before, self.events[rows], weights)

    def of_stratum(self, stratum: int) -> slice:
        """The positions of its times."""
        return slice(self.edges[stratum], self.edges[stratum + 1])

    @property
    def strata(self) -> Positions:
        """That of each time."""
        return np.repeat(np.arange(len(self.edges) - 1), np.diff(self.edges))

    @property
    def first(self) -> Positions:
        """The first time at which each row is at risk."""
        return self.edges[self.strata][self.last] if self.before is None else self.before + 1

    @cached
    def deaths(self) -> Vector:
        """The weight of the events at each time."""
        return self.by_time(self.last, self.weights * self.events)

    @cached
    def at_risk(self) -> Vector:
        """The weight of the rows at risk."""
        return self.totals(self.weights)

    def by_time(self, places: Positions, weights: Vector, x: Any = None) -> Matrix:
        """The totals, by each row's place, of its weight or of that times its row of a matrix."""
        if x is None:
            return cast(Vector, np.bincount(places, weights, len(self.times)))
        return as_array(self.placing(places, weights) @ x)

    def placing(self, places: Positions, weights: Vector) -> Any:
        """The sparse (times, rows) matrix with each row's weight at its place."""
        return csc_array((weights, places, np.arange(len(places) + 1)), (len(self.times), len(places)))

    def totals(self, weights: Vector, x: Any = None) -> Matrix:
        """The same totals over each risk set."""
        changes = self.by_time(self.last, weights, x)
        if self.before is not None:
            changes -= self.by_time(self.before, weights, x)
        return self.running(changes, backwards=True)

    def running(self, values: Matrix, backwards: bool = False) -> Matrix:
        """Cumulative sums over the times, which begin afresh in each stratum."""
        if len(self.edges) == 2 or not values.size:
            return np.cumsum(values[::-1], axis=0)[::-1] if backwards else np.cumsum(values, axis=0)
        # They solve a bidiagonal system. Differences of one long sum would lose a small stratum's digits.
        band = np.full((2, len(values)), -1.0, order="F")
        band[0, self.edges[:-1]] = 0
        columns = values.reshape(len(values), -1)
        return dtbtrs(band, columns, trans="N" if backwards else "T", diag="U")[0].reshape(values.shape)
