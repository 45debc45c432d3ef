"""Harrell's concordance, with the infinitesimal jackknife's standard error. R: ``concordance``.

An event is compared with each row that is at risk and outlasts it. Places count half steps of time, so that
a row censored at an event's time outlasts it, and two events at one time are not compared.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from formulasmooth._base import Matrix, Vector, dot
from formulasmooth._models.survival.risk_sets import RiskSets

INTERPRETED_ROWS = 2000  # on no more, Python sweeps the rows in less time than it takes to load numba


def _sweep(risks: Any, entries: Any, exits: Any, weights: Any, present: Any, events: Any, out: Any) -> None:
    """The weight of the rows of lower risk that outlast each event, and of such events that each outlasts.

    The rows come in order of risk. ``present`` and ``events`` are binary indexed trees (Fenwick 1994).
    """

    def add(tree: Any, place: int, weight: float) -> None:
        while place < len(tree):
            tree[place] += weight
            place += place & -place

    def total(tree: Any, place: int) -> float:
        out = 0.0
        while place:
            out += tree[place]
            place &= place - 1
        return out

    added = 0
    for i in range(len(risks)):
        while risks[added] < risks[i]:
            add(present, entries[added], weights[added])
            add(present, exits[added], -weights[added])
            if exits[added] % 2:
                add(events, exits[added], weights[added])
            added += 1
        out[0, i] = total(present, exits[i]) if exits[i] % 2 else 0.0
        out[1, i] = total(events, exits[i] - 1) - total(events, entries[i])


@cache
def _compiled() -> Callable[..., None]:
    from formulasmooth._base.jit import jit

    return jit(_sweep)


def _with_lower(risks: Vector, *rows: Any, size: int) -> Matrix:
    out, columns = np.empty((2, len(risks))), [risks, *rows, np.zeros(size), np.zeros(size)]
    if len(risks) <= INTERPRETED_ROWS:
        _sweep(*(own.tolist() for own in columns), out)  # type: ignore[call-arg]
    else:
        _compiled()(*map(np.ascontiguousarray, columns), out)
    return out


def concordance(sets: RiskSets, risks: Vector) -> tuple[float, float]:
    """The share of comparable pairs in which the earlier event has the higher risk, and its error."""
    order, size = np.argsort(risks), 2 * len(sets.times) + 3
    entries, exits = (2 * sets.first + 2).take(order), (2 * sets.last + 4 - sets.events).take(order)
    risks, weights, is_event = risks.take(order), sets.weights.take(order), sets.events.take(order)
    present = np.cumsum(np.bincount(entries, weights, size) - np.bincount(exits, weights, size))
    events = np.cumsum(np.bincount(exits, weights * is_event, size))
    every = np.array([present[exits] * is_event, events[exits - 1] - events[entries]])
    lower = _with_lower(risks, entries, exits, weights, size=size)
    higher = every - lower
    if (risks[1:] == risks[:-1]).any():
        higher = _with_lower(-risks[::-1], entries[::-1], exits[::-1], weights[::-1], size=size)[:, ::-1]
    net, pairs = np.subtract(*(lower - higher)), every.sum(axis=0)
    if not (total := dot(weights, pairs)):
        return math.nan, math.nan
    somers = dot(weights, net) / total
    influence = weights * (net - somers * pairs) / total
    return (1 + somers) / 2, math.sqrt(dot(influence, influence))
