"""Curves that are constant between times, and their product-limit estimates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import ndtri

from formulasmooth._base import Error, Matrix, Positions, Vector, are_whole, cached, proportion
from formulasmooth._base.memory import require_memory
from formulasmooth._formula import DesignRows, read_column, vector
from formulasmooth._models.survival.risk_sets import SAME_TIME, RiskSets
from formulasmooth._report import printed
from formulasmooth._state.predictor import Predictor

ESTIMATES = ("estimate", "std_error", "lower", "upper")
QUANTILES = ("p", "estimate", "lower", "upper")
NOBODY = 1e-12  # so small a share of a risk set is rounding error in the sum of its weights


def multiple_of(level: float) -> float:
    """The standard errors from an estimate to each of its limits."""
    return float(ndtri(0.5 + proportion("level", level) / 2))


def read_times(name: str, times: Any) -> Vector:
    """One or more times. Dates and durations count in days, as they do in the formula."""
    try:
        values = vector(read_column(pd.Series(times if pd.api.types.is_list_like(times) else [times]), name))
    except ValueError:
        values = np.empty(0)
    if not (len(values) and np.isfinite(values).all()):
        raise Error(f"{name} must be one or more finite numbers, dates or durations, not {times!r}.")
    return values


def read_shares(p: Any) -> Vector:
    """The argument ``p`` of ``quantiles``."""
    shares = list(p) if pd.api.types.is_list_like(p) else [p]
    if not shares or isinstance(p, pd.DataFrame | dict):
        raise Error("p gives the shares with an event, as in p=[0.25, 0.5]. Any new rows come second.")
    return np.array([proportion("p", each) for each in shares])


def with_limits(chances: Vector, relative_errors: Vector, level: float) -> Matrix:
    """The ``ESTIMATES`` of chances, side by side. As in R, limits are made on the log scale, and cut at 1."""
    return np.stack([chances, chances * relative_errors, *_limits(chances, relative_errors, level)], axis=-1)


def _limits(chances: Vector, relative_errors: Vector, level: float) -> tuple[Vector, Vector]:
    with np.errstate(over="ignore", invalid="ignore"):
        ratio = np.exp(multiple_of(level) * relative_errors)
        return chances / ratio, np.minimum(chances * ratio, 1, out=ratio)


class StepCurve(NamedTuple):
    """A chance from each of some times on. It is known up to the last of them, where follow-up ends."""

    times: Vector
    chances: Matrix  # it may have a row for each of several curves
    relative_errors: Matrix  # the standard errors of their logarithms
    start: float = 1.0  # the chance before the first time
    is_final: bool = False  # whether all have had an event by the last time, so that nothing changes after it

    def at(self, times: Vector, level: float) -> Matrix:
        """The ``ESTIMATES`` at these times."""
        slack = SAME_TIME * np.abs(times)
        places = self.times.searchsorted(times + slack, "right") - 1
        chances = np.where(places < 0, self.start, self.chances[..., places])
        chances[..., (times - slack > self.times[-1]) & (not self.is_final)] = np.nan
        return with_limits(chances, np.where(places < 0, 0, self.relative_errors[..., places]), level)

    def quantiles(self, shares: Vector, level: float) -> Matrix:
        """The times at which the curve and its limits fall to ``1 - shares``. R: ``quantile.survfit``."""
        curves = self.chances, *_limits(self.chances, self.relative_errors, level)
        return np.array([[self._crossing(curve, 1 - share) for curve in curves] for share in shares])

    def _crossing(self, curve: Vector, height: float) -> float:
        """Where the curve is level at that very height, this is the middle of that stretch."""
        reached, passed = curve <= height + SAME_TIME, curve < height - SAME_TIME
        if not reached.any():
            return np.nan
        return (self.times[reached.argmax()] + self.times[passed.argmax() if passed.any() else -1]) / 2


def require_table(rows: float) -> None:
    """Refuse a table of curves that the memory cannot hold."""
    require_memory(16 * rows, f"A table of {rows:,.0f} chances", "Give fewer rows, or a few times=.")


def table_of(labels: pd.DataFrame, blocks: Sequence[Any], columns: Sequence[str]) -> pd.DataFrame:
    """Each row of the labels, repeated beside the rows of its own block of numbers."""
    left = labels.iloc[np.repeat(np.arange(len(labels)), list(map(len, blocks)))]
    left = left.rename(columns=lambda name: f".{name}" if name in columns else name)
    numbers = np.vstack([np.empty((0, len(columns))), *blocks])
    return printed(left.assign(**dict(zip(columns, numbers.T, strict=True))))


class Influence(NamedTuple):
    """A row's effect on a sum over the times: ``jumps`` at its own exit, less ``drifts`` while at risk."""

    jumps: Vector  # of each row
    drifts: Vector  # at each time


@dataclass(frozen=True, eq=False)
class ProductLimit(Predictor):
    """The groups are the strata of the risk sets."""

    sets: RiskSets
    status: Vector  # each row's cause, or 0
    groups: pd.DataFrame  # the labels of each
    codes: Positions  # each row's group
    holds_rows = True

    def probe(self, rows: DesignRows) -> list[Matrix]:
        return [self.survival[self.sets.edges[1:] - 1], self.sets.times[self.sets.edges[:-1]]]

    def table_rows(self) -> dict[str, str | float]:
        return {"Curves": f"{len(self.groups):,}", "Events": f"{self.sets.deaths.sum():,g}"}

    @cached
    def spans(self) -> list[slice]:
        """The times of each group."""
        return list(map(self.sets.of_stratum, range(len(self.groups))))

    @cached
    def are_counts(self) -> bool:
        """Whether the weights count rows. Otherwise they are sampling weights, and errors are robust."""
        return bool((self.sets.weights == 1).all()) or are_whole(self.sets.weights)

    @cached
    def _at_risk(self) -> Vector:
        """The weight at risk, with 1 in its place where nothing happens."""
        return np.where(self.sets.deaths > 0, self.sets.at_risk, 1)

    @cached
    def _lasting(self) -> Vector:
        """The share of those at risk that has no event."""
        shares = 1 - self.sets.deaths / self._at_risk
        shares[shares < NOBODY] = 0
        return shares

    @cached
    def survival(self) -> Vector:
        return np.concatenate([np.cumprod(self._lasting[span]) for span in self.spans])

    @cached
    def _per_survivor(self) -> Vector:
        """What an event takes off the logarithm of survival, to first order."""
        return 1 / np.where(self._lasting > 0, self._lasting * self._at_risk, np.inf)

    def _influence(self, jumps: Vector) -> Influence:
        return Influence(jumps, self.sets.by_time(self.sets.last, self.sets.weights * jumps) / self._at_risk)

    def _of_events(self, jumps: Vector) -> Influence:
        """That of a sum to which any event adds the jump of its time."""
        return self._influence(jumps[self.sets.last] * self.sets.events)

    def _covariance(self, *pair: Influence) -> Vector:
        """That of two sums up to each time, by the infinitesimal jackknife, in linear time."""
        sets, weights = self.sets, self.sets.weights ** (1 if self.are_counts else 2)
        drifted = [sets.running(own.drifts) for own in pair]
        at_entry = [0.0 if sets.before is None else own[sets.before] for own in drifted]
        final = [own.jumps - (drifted[k][sets.last] - at_entry[k]) for k, own in enumerate(pair)]

        def remaining(values: Vector | float) -> Vector:
            return sets.totals(weights * values) - sets.by_time(sets.last, weights * values)

        out = sets.running(sets.by_time(sets.last, weights * final[0] * final[1]))
        out += remaining(at_entry[0] * at_entry[1]) + drifted[0] * drifted[1] * remaining(1.0)
        return out - drifted[0] * remaining(at_entry[1]) - drifted[1] * remaining(at_entry[0])

    def _variance(self, factors: Vector | float) -> Vector:
        """That of the steps in log survival, times factors, up to each time. For counts it is Greenwood's."""
        jumps = factors * self._per_survivor
        if self.are_counts:
            return self.sets.running(jumps**2 * self.sets.deaths * self._lasting)
        return np.maximum(self._covariance(*[self._of_events(jumps)] * 2), 0)

    def _by_group(self, chances: Vector, errors: Vector, start: float) -> list[StepCurve]:
        times, ended = self.sets.times, self.survival == 0
        return [StepCurve(times[own], chances[own], errors[own], start, ended[own][-1]) for own in self.spans]

    @cached
    def curves(self) -> list[StepCurve]:
        """The chance of no event so far."""
        errors = np.where(self.survival > 0, np.sqrt(self._variance(1.0)), np.nan)
        return self._by_group(self.survival, errors, 1.0)

    def incidence(self, cause: int) -> list[StepCurve]:
        """The chance that the first event has come, and was of this cause."""
        sets, earlier = self.sets, np.roll(self.survival, 1)
        earlier[sets.edges[:-1]] = 1
        gains = (earlier / self._at_risk)[sets.last] * (self.status == cause)
        chances = sets.running(sets.by_time(sets.last, sets.weights * gains))
        # An event also takes its share of the survivors from all the incidence that is still to come.
        loss = self._of_events(self._per_survivor)
        own = self._influence(gains + chances[sets.last] * loss.jumps)
        variance = self._covariance(own, own) - 2 * chances * self._covariance(own, loss)
        variance += chances**2 * self._covariance(loss, loss)
        errors = np.sqrt(np.maximum(variance, 0)) / np.where(chances > 0, chances, 1)
        return self._by_group(chances, errors, 0.0)

    def at_risk(self, group: int, times: Vector) -> Vector:
        """The weight of a group's rows at risk at these times."""
        span = self.spans[group]
        places = self.sets.times[span].searchsorted(times * (1 - SAME_TIME))
        return np.append(self.sets.at_risk[span], 0)[places]

    def restricted_means(self, time: float) -> tuple[Vector, Vector]:
        """The area under each curve from zero up to a time, and its standard error."""
        sets, cut = self.sets, np.minimum(self.sets.times, time)
        firsts, lasts = sets.edges[:-1], sets.edges[1:] - 1
        ends = np.roll(cut, -1)
        ends[lasts] = time
        areas = sets.running(self.survival * (ends - cut), backwards=True)
        return cut[firsts] + areas[firsts], np.sqrt(self._variance(areas)[lasts])


def logrank(sets: RiskSets, groups: Positions) -> tuple[float, int]:
    """The test that each group has as many events as its share of the risk sets gives (Mantel 1966)."""
    members = csr_array((np.ones(len(groups)), groups, np.arange(len(groups) + 1)))
    used = sets.deaths > 0
    deaths, at_risk = sets.deaths[used], sets.at_risk[used]
    shares = sets.totals(sets.weights, members)[used] / at_risk[:, None]
    observed, expected = members.T @ (sets.weights * sets.events), deaths @ shares
    spread = deaths * (at_risk - deaths) / np.maximum(at_risk - 1, 1)  # of the hypergeometric distribution
    values, vectors = np.linalg.eigh(np.diag(spread @ shares) - shares.T @ (spread[:, None] * shares))
    kept = values > NOBODY * spread.sum()
    chisq = np.sum(((observed - expected) @ vectors[:, kept]) ** 2 / values[kept])
    return float(chisq), int(kept.sum())
