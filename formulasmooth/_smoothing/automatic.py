"""The tuning value ``"auto"``: the textbook criterion, on rows that cannot mislead it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from formulasmooth._base.arrays import Matrix, Positions, Vector
from formulasmooth._base.errors import Error
from formulasmooth._smoothing import criteria, irregular
from formulasmooth._smoothing.by_level import small_levels
from formulasmooth._smoothing.tunable import Tunable
from formulasmooth._smoothing.tuning import Search, Tuned, height_at, tune

FEW_ROWS = 10  # fewer say too little about smoothness: as a small level, or as all that merging leaves
MOST_REPEATED_COST = 20_000  # past this ``Tunable.cost``, only the ordinary rows are searched, to save time
# The textbook's choice stands unless it costs the ordinary rows more than would so many needless degrees of
# freedom, plus this share of the fit's own. Less than that is within the criterion's noise.
MARGIN_DF, MARGIN_SHARE = 3, 0.5


class Observations(NamedTuple):
    """The rows that a search works on."""

    x: Matrix
    levels: Positions  # all zero without factors
    weights: Vector
    y: Matrix


Build = Callable[[Observations], Tunable]


def tune_on(family: Tunable, data: Observations, build: Build, value: Any, edf: float | None) -> Tuned:
    """``tune``, for a family that is ``build(data)``, so that ``"auto"`` can search on other rows.

    Repeated rows are merged, so that none is predicted from its own copy. If isolated rows or small levels
    then decide the choice, it is made again without them. The smoother returned has every row.
    """
    if edf is not None or not (isinstance(value, str) and value == "auto"):
        return tune(family, data.y, value, edf)
    n, searched, remarks = len(data.y), family, []
    if (codes := irregular.repeats(data.x, data.levels, data.y)) is not None and codes.max() + 1 >= FEW_ROWS:
        rows, y, weights = irregular.merged(codes, data.y, data.weights)
        data = Observations(data.x[rows], data.levels[rows], weights, y)
        searched = build(data)
        remarks.append(f"{n - len(rows):,} of the rows were merged with those that they repeat")
    tuned = _choose(searched, data, build)
    remarks += tuned.remarks
    if not remarks:
        return tuned

    whole, ratio = family.lenient(), n / len(data.y)

    def for_all_rows(value: Any) -> Any:
        """Merging changes the unit of k, which counts rows, and of a penalty, whose weights have mean 1."""
        if family.argument == "k":
            return np.minimum(np.rint(value * ratio), whole.limits()[1])
        return value * ratio if family.argument == "penalty" else value

    assert tuned.search
    value, scores = for_all_rows(tuned.value), getattr(tuned.search, family.criterion)
    unknown = np.full(len(scores), np.nan)
    search = Search(for_all_rows(tuned.search.values), tuned.search.edf, unknown, unknown, auto=scores)
    return replace(tuned, value=value, smoother=whole.at(value), search=search, remarks=tuple(remarks))


def _choose(family: Tunable, data: Observations, build: Build) -> Tuned:
    """The textbook's choice, unless the ordinary rows alone make a clearly better one."""
    ordinary = _ordinary(family, data, build) if family.criterion == "loocv" else None
    if ordinary is None:
        return tune(family, data.y, "auto")
    lenient, y, unscored = ordinary
    textbook = None
    if not unscored or family.cost(True) <= MOST_REPEATED_COST:
        with suppress(Error):  # some row may decide its own fit at every value
            textbook = tune(family, data.y, "loocv")
    if textbook and len(y) == len(data.y) and _is_unhindered(textbook, family):
        return textbook
    tuned = tune(lenient, y, "loocv")
    if textbook:
        allowed = _margin(tuned, len(y)) * height_at(lenient, y, tuned.value)
        if height_at(lenient, y, textbook.value) <= allowed:
            return textbook
    if not unscored:
        return replace(tuned, remarks=("each small level took the nearest value that its rows allow",))
    return replace(tuned, remarks=(f"{unscored:,} of the rows had too few neighbours to be scored",))


def _margin(tuned: Tuned, n: int) -> float:
    """The factor by which a criterion may exceed its least value, and show no real difference."""
    assert tuned.search
    edf = tuned.search.edf[np.nanargmin(tuned.search.loocv)]
    return 1 + (MARGIN_DF + MARGIN_SHARE * edf) / n


def _is_unhindered(textbook: Tuned, family: Tunable) -> bool:
    """Whether the textbook's search itself shows that no second one is needed."""
    if family.refits:  # a small level hinders k only by its limit
        return bool(2 * textbook.value < family.limits()[1])
    search, n = textbook.search, len(family.weights)
    if family.steps() is not None:  # a small level rules out the short spans, so they were never scored
        return False
    # GCV gives every row the mean hat value, so an isolated row cannot capture it.
    assert search and search.rss is not None
    gcv = np.array([criteria.gcv(rss, n, edf, n) for rss, edf in zip(search.rss, search.edf, strict=True)])
    return bool(gcv[np.nanargmin(search.loocv)] <= _margin(textbook, n) * np.nanmin(gcv))


def _ordinary(family: Tunable, data: Observations, build: Build) -> tuple[Tunable, Matrix, int] | None:
    """The family that scores only ordinary rows, its response, and the count of the rest. None if all are."""
    n, sizes = len(data.y), np.bincount(data.levels)
    small = small_levels(sizes)
    if (tiny := small & (sizes < FEW_ROWS)).any():
        kept = ~tiny[data.levels]
        data = Observations(data.x[kept], data.levels[kept], data.weights[kept], data.y[kept])
        family = build(data)
    unscored = n - len(data.y)
    # A mean of neighbours stays within the range of y, so an isolated row's error cannot swamp the rest.
    if not family.refits and (far := irregular.isolated(data.x, data.levels)).any():
        return family.lenient().scoring(~far), data.y, unscored + int(far.sum())
    if unscored or (small.any() and family.steps() is not None):
        return family.lenient(), data.y, unscored
    return None
