"""The tuning value ``"auto"``: the textbook criterion, on rows that cannot mislead it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from formulasmooth._errors import Error
from formulasmooth._inference import irregular
from formulasmooth._inference.tuning import ALWAYS_PER_ROW, Search, Tuned, height_at, tune
from formulasmooth._numerics.arrays import Matrix, Positions, Vector
from formulasmooth._smoothers.by_level import SMALL_LEVEL
from formulasmooth._smoothers.family import Family

TINY_LEVEL = 10  # a small level of fewer rows than this says nothing about the smoothness of the others
# The textbook's choice stands unless its error on the ordinary rows exceeds their least by this share,
# plus what a few more degrees of freedom would cost. Less than that is within the criterion's own noise.
MARGIN, MARGIN_DF = 0.02, 3


class Observations(NamedTuple):
    """The rows that a search works on."""

    x: Matrix
    levels: Positions  # all zero without factors
    weights: Vector
    y: Matrix


def tune_automatically(family: Family, data: Observations, build: Callable[[Observations], Family]) -> Tuned:
    """Settle the tuning value of ``family``, which is ``build(data)``.

    Repeated rows are merged, so that none is predicted from its own copy. If isolated rows or small levels
    then decide the choice, it is made again without scoring them.
    """
    n, searched = len(data.y), family
    if (codes := irregular.repeats(data.x, data.levels, data.y)) is not None:
        rows, y, weights = irregular.merged(codes, data.y, data.weights)
        if len(rows) >= TINY_LEVEL:
            data = Observations(data.x[rows], data.levels[rows], weights, y)
            searched = build(data)
    repeated = n - len(data.y)
    remarks = [f"{repeated:,} rows that repeat others were merged with them"] if repeated else []

    tuned, unscored = _choose(searched, data, build)
    if unscored is None and not repeated:
        return tuned
    if unscored:
        remarks.append(f"{unscored:,} isolated row{'s were' if unscored > 1 else ' was'} not scored")

    whole = family.lenient()

    def converted(value: Any) -> Any:
        """For all the rows: k counts them, and the penalty is for weights of mean 1."""
        if family.argument == "k":
            return np.minimum(np.rint(value * n / len(data.y)), whole.limits()[1])
        return value * n / len(data.y) if family.argument == "penalty" else value

    assert tuned.search
    search, value, skipped = tuned.search, converted(tuned.value), np.full(len(tuned.search.edf), np.nan)
    search = Search(converted(search.values), search.edf, skipped, skipped, getattr(search, family.criterion))
    smoother = whole.at(value)
    return replace(
        tuned, value=value, smoother=smoother, chosen_by="auto", search=search, remarks=(*remarks,)
    )


def _choose(
    family: Family, data: Observations, build: Callable[[Observations], Family]
) -> tuple[Tuned, int | None]:
    """The choice, and how many rows it did not score: None if it is the textbook's."""
    ordinary = _ordinary(family, data, build) if family.criterion == "loocv" else None
    if ordinary is None:
        return tune(family, data.y, family.criterion), None
    lenient, y, unscored = ordinary
    # A second search is worth its time only where it is quick, and a few rows can matter to it.
    if family.cost(True) <= ALWAYS_PER_ROW or not unscored:
        try:
            textbook = tune(family, data.y, "loocv")
        except Error:  # some row decides its own fit at every value
            return tune(lenient, y, "loocv"), unscored
        if family.refits and 2 * textbook.value < family.limits()[1]:  # k suffers only near its limit
            return textbook, None
        tuned = tune(lenient, y, "loocv")
        allowed = (1 + MARGIN + MARGIN_DF / len(y)) * height_at(lenient, y, tuned.value)
        return (textbook, None) if height_at(lenient, y, textbook.value) <= allowed else (tuned, unscored)
    return tune(lenient, y, "loocv"), unscored


def _ordinary(
    family: Family, data: Observations, build: Callable[[Observations], Family]
) -> tuple[Family, Matrix, int] | None:
    """The family that scores only ordinary rows, its response, and the count of the rest. None if all are."""
    n, sizes = len(data.y), np.bincount(data.levels)
    small = sizes < SMALL_LEVEL * sizes.max()
    if (tiny := (small & (sizes < TINY_LEVEL)) | ((sizes == 1) & (sizes.max() > 1))).any():
        data = Observations(*(part[~tiny[data.levels]] for part in data))
        family = build(data)
    unscored = n - len(data.y)
    # A mean of neighbours stays within the range of y, so an isolated row's error cannot swamp the rest.
    if not family.refits and (far := irregular.isolated(data.x, data.levels)).any():
        return family.lenient().scoring(~far), data.y, unscored + int(far.sum())
    if unscored or (small.any() and family.steps() is not None):
        return family.lenient(), data.y, unscored
    return None
