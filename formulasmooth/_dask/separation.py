"""Separation on partitions. It is proved as in memory, by a direction that harms no row, and then refused."""

from functools import partial

import numpy as np

from formulasmooth._base.arrays import Mask, Vector
from formulasmooth._base.errors import Error
from formulasmooth._dask.partitions import fieldwise
from formulasmooth._likelihood.scoring import Iterate, Scoring
from formulasmooth._likelihood.separation import (
    NEARLY_EXACT,
    nearly_exact,
    proves_maximum,
    signs,
    undetermined_by,
)
from formulasmooth._numerics.qr import QRFactor, merge

LOOK_EVERY = 5  # suspect steps. A look takes a pass, and an ordinary fit ends before so many


class SeparationWatch:
    """``find_ray`` for partitions. It looks at the last step, and now and then before it."""

    def __init__(self) -> None:
        self.suspect_steps = 0

    def __call__(self, scoring: Scoring, state: Iterate, last: bool) -> None:
        self.suspect_steps += 1
        family, largest = scoring.family, scoring.y.max() or 1
        gaps = np.abs(np.subtract.outer(family.mean(state.eta), family.link.asymptotes))
        ends = family.side(np.array([scoring.y.min(), largest]))
        if not ((last or self.suspect_steps % LOOK_EVERY == 0) and (gaps < NEARLY_EXACT * largest).any()):
            return
        if not ends.any() or scoring.over(partial(proves_maximum, last=last), all, state):
            return
        for trial in (state.coefficients, state.root @ state.effects, -state.coefficients):
            if count := _separated_rows(scoring, state, trial, largest):
                fitted = "probabilities go to 0 or 1" if family.is_proportion else "means go to 0"
                raise Error(
                    f"Separation: the fitted {fitted} in {count:,} of the rows, so some coefficients have no "
                    "finite estimate. On partitions, such a model cannot be fitted. Drop or coarsen the term "
                    "that separates, such as a level with only one outcome; a fit in memory names it."
                )


def _separated_rows(scoring: Scoring, state: Iterate, trial: Vector, largest: float) -> int:
    """The number of rows that a part of the trial direction improves, if it moves no others."""
    directions: list[Vector] = []

    def of_part(part: Scoring, own: Iterate) -> tuple[int, QRFactor]:
        side = part.family.side(part.y)
        helped: Mask = nearly_exact(part, own, largest)
        for direction in directions:
            helped &= side * signs(part.x.x, direction) > 0
        return int(helped.sum()), part.x.x.take(np.flatnonzero(~helped)).factor(None, None)

    before = -1
    while True:
        count, others = scoring.over(of_part, fieldwise(sum, merge), state)
        if count in (0, before):
            return count
        free, candidates = undetermined_by(scoring, others)
        if not len(free):
            return 0
        directions.append(candidates @ trial[free])
        before = count
