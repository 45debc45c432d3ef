"""The levels of an absorbed factor that say too little for their effects to be estimated.

Small levels bias the other coefficients by about 1 / T for T trials in a level, however many levels there are
(Neyman and Scott 1948). Matched pairs double the logit's coefficients (Andersen 1973).
"""

from dataclasses import replace

import numpy as np

from formulasmooth._base import Error, Positions, Vector, are_whole, dot
from formulasmooth._families.response import SUCCESSES_TOLERANCE
from formulasmooth._formula import ModelFrame

FEWEST_TRIALS = 5  # with fewer in the average level, the bias is a quarter or more
ENOUGH_TRIALS = 20  # with this many for each effect, it is about 6%
BIAS_SCALE = 1.2  # in simulations of the logit and the probit, the relative bias is near this over T - 1


def informative_rows(
    frame: ModelFrame, side: Vector | None = None, singletons: bool = True
) -> Positions | None:
    """The rows that are left, or None if all are. Dropping some can leave others fitted perfectly.

    A level is fitted perfectly if it has one row, or if only one infinite effect fits all its rows. ``side``
    is ``Family.side`` of each response. Without ``singletons``, a level of one row stays.
    """
    codes = [frame.rows.codes(grouping) for grouping in frame.design.absorbed]
    counts = [np.bincount(levels) for levels in codes]
    sides = [0 * own for own in counts] if side is None else [np.bincount(levels, side) for levels in codes]
    kept, dropping = np.ones(len(frame.rows), dtype=bool), True
    while dropping:
        dropping = False
        for levels, count, total in zip(codes, counts, sides, strict=True):
            if (lost := ((count == 1) & singletons) | ((np.abs(total) == count) & (count > 0))).any():
                rows, dropping = np.flatnonzero(lost.take(levels) & kept), True
                kept[rows] = False
                for other, their_count, their_total in zip(codes, counts, sides, strict=True):
                    np.subtract.at(their_count, other[rows], 1)
                    if side is not None:
                        np.subtract.at(their_total, other[rows], side[rows])
    return None if kept.all() else np.flatnonzero(kept)


def on_rows(frame: ModelFrame, kept: Positions | None) -> ModelFrame:
    """The frame of those rows, with a count of the others."""
    if kept is None:
        return frame
    dropped = frame.n_perfect + len(frame.rows) - len(kept)
    if not len(kept):
        factors = " + ".join(grouping.name for grouping in frame.design.absorbed)
        raise Error(
            f"The absorbed factors ({factors}) fit all {dropped:,} rows perfectly, as each level has one row "
            "or a response that never leaves the end of its range. Absorb coarser groups."
        )
    rows, weights = frame.rows.take(kept), frame.weights[kept if frame.weighted else slice(len(kept))]
    return replace(frame, rows=rows, y=rows.y, weights=weights, n_perfect=dropped)


def counts_trials(frame: ModelFrame) -> bool:
    """Whether the response counts successes. Otherwise it is a fraction that has no trials behind it."""
    if frame.y.ndim == 2:
        return are_whole(frame.y)
    between = (frame.y > 0) & (frame.y < 1)
    weights = frame.weights[between]
    return are_whole(weights) and are_whole(weights * frame.y[between], SUCCESSES_TOLERANCE)


def _mean_trials(frame: ModelFrame, levels: Positions, dispersion: float) -> float:
    """The trials in the average level. A fraction counts as many trials as would give its variance."""
    y, weights = frame.y, frame.weights
    sizes, count = y.sum(axis=1) if y.ndim == 2 else np.ones(len(y)), np.count_nonzero(np.bincount(levels))
    if not counts_trials(frame):
        return dot(weights, sizes) / count / dispersion if dispersion else np.inf
    if frame.weighted and are_whole(y):
        # Only whole weights that differ within a level can be counts of its rows. Others weight the sample.
        least = np.full(levels.max() + 1, np.inf)
        np.minimum.at(least, levels, weights)
        counted = (np.bincount(levels, weights > least[levels]) > 0) & are_whole(weights)
        weights = np.where(counted[levels], weights, 1)
    return dot(weights, sizes) / count


def _smallest_levels(frame: ModelFrame, dispersion: float) -> tuple[float, str, int]:
    """The least mean trials of any absorbed factor, with its name and its number of levels."""
    codes = {grouping.name: frame.rows.codes(grouping) for grouping in frame.design.absorbed}
    trials, name = min((_mean_trials(frame, levels, dispersion), name) for name, levels in codes.items())
    return trials, name, int(np.count_nonzero(np.bincount(codes[name])))


def _percent(trials: float) -> str:
    return f"{min(BIAS_SCALE / max(trials - 1, 1), 1):.0%}"


def refuse_few_trials(frame: ModelFrame, dispersion: float = 1.0) -> None:
    """Refuse a factor whose levels are too small. The dispersion matters only if no trials are counted."""
    trials, name, _ = _smallest_levels(frame, dispersion)
    if trials < FEWEST_TRIALS:
        worth = "" if counts_trials(frame) else "the equivalent of "
        raise Error(
            f"The levels of {name} average {worth}{np.floor(10 * trials) / 10:g} trials, and a binomial "
            f"model needs {FEWEST_TRIALS} to absorb a factor. An effect for each level would bias the "
            f"coefficients away from zero by about {_percent(trials)}, however many levels there are. For "
            "matched sets, use conditional logistic regression, with fs.clogit. "
            f"If the effects are independent of the predictors, use fs.glmer with (1 | {name})."
        )


def bias_notes(frame: ModelFrame, effects: int, dispersion: float, quasi: bool) -> tuple[str, ...]:
    """A note of the likely bias, if there are few trials for each of the factors' free effects."""
    mean, _, levels = _smallest_levels(frame, dispersion)
    trials = mean * levels / effects
    grouped = (frame.y.sum(axis=1) > 1).any() if frame.y.ndim == 2 else not are_whole(frame.y)
    if quasi and grouped and counts_trials(frame):  # overdispersed trials are worth fewer
        trials /= max(1.0, dispersion)
    if not trials < ENOUGH_TRIALS:
        return ()
    return (
        f"The data hold the information of about {trials:.0f} trials for each absorbed effect, so the "
        f"coefficients are likely to be biased away from zero by about {_percent(trials)}. Conditional "
        "logistic regression and fs.glmer do not have this bias.",
    )
