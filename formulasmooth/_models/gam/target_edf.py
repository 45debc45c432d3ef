"""The penalties that give terms the edf asked of them, while a criterion chooses the others."""

from collections.abc import Callable

import numpy as np

from formulasmooth._base import Error, Vector
from formulasmooth._engine import NotConverged
from formulasmooth._models.gam.criterion import Point
from formulasmooth._models.gam.reduced import Reduced
from formulasmooth._models.gam.search import PenaltySearch
from formulasmooth._smoothing import recalled
from formulasmooth._terms.penalties import Penalties

EDF_TOLERANCE = 1e-6  # below the printed digits, and above what the search for the other penalties leaves
OUT_OF_REACH = 1e-3  # an edf this near a limit is the limit, which only a penalty of 0 or infinity attains
MOST_ROUNDS = 100  # a guard against an endless loop: terms that are not collinear need under ten


def meet_targets(
    search: PenaltySearch, start: Vector, penalties: Penalties, working: Callable[[Point], Reduced]
) -> Point:
    """The minimum of the criterion. Setting the penalties that have a target alternates with the search."""
    saved = recalled("log_penalties")
    if saved is not None and (here := search.at(saved[: len(start)])).fitted is not None:
        return here
    targets = [i for i, one in enumerate(penalties.each) if one.edf is not None]
    if not targets:
        return search.minimum_from(start)
    here = search.at(start)
    for count in range(MOST_ROUNDS):
        if here.fitted is None:
            return here
        reduced, logs, low, high = working(here), here.logs.copy(), search.low.copy(), search.high.copy()
        misses = [_set(i, logs, (low[i], high[i]), penalties, reduced) for i in targets]
        low[targets] = high[targets] = logs[targets]
        here = search._replace(low=low, high=high).minimum_from(logs, here)
        if count and max(moved for moved, _ in misses) < EDF_TOLERANCE:
            break
    else:
        raise NotConverged("No penalties give every term its edf=. Fix fewer terms, or fix them with sp=.")
    for i, (_, (least, most)) in zip(targets, misses, strict=True):
        one = penalties.each[i]
        if not least - OUT_OF_REACH <= float(one.edf or 0) <= most + OUT_OF_REACH:
            raise Error(
                f"edf={one.edf:g} is out of reach of {one.name}, whose edf lies between {least:.3g} and "
                f"{most:.3g} here. Ask for an edf in that range, which k sets."
            )
    return here


def _set(
    i: int, logs: Vector, ends: tuple[float, float], penalties: Penalties, reduced: Reduced
) -> tuple[float, tuple[float, float]]:
    """Set one log penalty, given the others. Return how far its term's edf moved, and that edf's range."""
    from scipy.optimize import brentq

    one = penalties.each[i]

    def edf(log: float) -> float:
        logs[i] = log
        penalty = penalties.members @ np.exp(logs[: len(penalties.each)])
        lost = penalty * np.sum(reduced.fit(penalty).root ** 2, axis=1)
        return float(np.sum(1 - lost[penalties.owners == one.term]))

    before, most, least = edf(logs[i]), edf(ends[0]), edf(ends[1])
    target = min(max(float(one.edf or 0), least), most)
    logs[i] = brentq(lambda log: edf(log) - target, *ends)
    return abs(target - before), (least, most)
