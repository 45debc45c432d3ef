"""Separation on partitions. It is proved as in memory, by a direction that harms no row, and then refused."""

from functools import partial

import numpy as np

from formulasmooth._base.arrays import Mask, Vector
from formulasmooth._base.errors import Error
from formulasmooth._base.threads import fieldwise
from formulasmooth._engine.rows import HeldRows, RowPass
from formulasmooth._engine.scoring import Iterate, Scoring
from formulasmooth._engine.separation import (
    NEARLY_EXACT,
    may_be_separated,
    nearly_exact,
    proves_maximum,
    signs,
    trial_directions,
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
        family, rows = scoring.family, scoring.rows
        largest = rows.totals.greatest or 1
        due = last or self.suspect_steps % LOOK_EVERY == 0
        if not (due and may_be_separated(rows.totals, state.sums, NEARLY_EXACT * largest)):
            return
        if rows.over(state.sums, partial(proves_maximum, state.root @ state.effects, last), all):
            return
        for trial in trial_directions(state):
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

    def of_part(part: HeldRows, own: RowPass) -> tuple[int, QRFactor]:
        side = own.family.side(part.y)
        helped: Mask = nearly_exact(part, own, largest)
        for direction in directions:
            helped &= side * signs(part.x.x, direction) > 0
        return int(helped.sum()), part.x.x.take(np.flatnonzero(~helped)).factor(None, None)

    before = -1
    while True:
        count, others = scoring.rows.over(state.sums, of_part, fieldwise(sum, merge))
        if count in (0, before):
            return count
        free, candidates = undetermined_by(scoring, others)
        if not len(free):
            return 0
        directions.append(candidates @ trial[free])
        before = count
