"""The tuning value ``"auto"``: LOOCV or GCV, made safe against repeated or isolated rows and small samples.

The *textbook* choice minimises the criterion over all rows. *Ordinary* rows are those that are neither
isolated nor in a tiny level of a factor.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from formulasmooth._base import Error, Matrix, Positions, Vector
from formulasmooth._smoothing import criteria, irregular, small_samples
from formulasmooth._smoothing.by_level import small_levels
from formulasmooth._smoothing.recall import recalled
from formulasmooth._smoothing.tunable import Tunable
from formulasmooth._smoothing.tuning import Search, Tuned, loocv_at, tune

FEW_ROWS = 10  # a level, or a data set after merging, with fewer rows says too little about smoothness
MOST_REPEATED_COST = 20_000  # past this ``Tunable.cost``, only the ordinary rows are searched, to save time
# The textbook choice is kept unless it raises the ordinary rows' error by more than needless degrees of
# freedom would: MARGIN_DF of them, plus MARGIN_SHARE of the fit's edf. Less is within the criterion's noise.
MARGIN_DF, MARGIN_SHARE = 3, 0.5


class Observations(NamedTuple):
    """The rows that a search works on."""

    x: Matrix
    levels: Positions  # all zero without factors
    weights: Vector
    y: Matrix


Build = Callable[[Observations], Tunable]


def tune_on(tunable: Tunable, data: Observations, build: Build, value: Any, edf: float | None) -> Tuned:
    """``tune``, where ``tunable`` is ``build(data)``, so that ``"auto"`` can search on other rows.

    Repeated rows are merged, so that none is predicted from its own copy. If isolated rows or small levels
    then decide the choice, it is made again without them. On a small sample it is then corrected if it
    follows the noise. The smoother returned has every row.
    """
    if edf is not None or recalled("tuning") or not (isinstance(value, str) and value == "auto"):
        return tune(tunable, data.y, value, edf)
    n, searched, remarks = len(data.y), tunable, []
    if (codes := irregular.repeats(data.x, data.levels, data.y)) is not None and codes.max() + 1 >= FEW_ROWS:
        rows, y, weights = irregular.merged(codes, data.y, data.weights)
        data = Observations(data.x[rows], data.levels[rows], weights, y)
        searched = build(data)
        remarks.append(f"{n - len(rows):,} of the rows were merged with those that they repeat")
    tuned = _choose(searched, data, build)
    on_all_rows = not (remarks or tuned.remarks)
    if tunable.criterion == "gcv":
        tuned = small_samples.by_reml(tuned, searched, data.y)
    elif data.y.ndim == 1:  # classes can be free of noise, so a classifier may follow every row
        tuned = small_samples.stabilised(tuned, searched, data.levels, data.y)
    if on_all_rows:
        return tuned
    remarks += tuned.remarks

    whole, ratio = tunable.lenient(), n / len(data.y)

    def for_all_rows(value: Any) -> Any:
        """Merging changes the unit of k, which counts rows, and of a penalty, whose weights have mean 1."""
        if tunable.argument == "k":
            return np.minimum(np.rint(value * ratio), whole.limits()[1])
        return value * ratio if tunable.argument == "penalty" else value

    assert tuned.search
    value = for_all_rows(tuned.value)
    scores = getattr(tuned.search, tunable.criterion) if tuned.search.auto is None else tuned.search.auto
    unknown = np.full(len(scores), np.nan)
    search = Search(for_all_rows(tuned.search.values), tuned.search.edf, unknown, unknown, auto=scores)
    return replace(tuned, value=value, smoother=whole.at(value), search=search, remarks=tuple(remarks))


def _choose(tunable: Tunable, data: Observations, build: Build) -> Tuned:
    """The textbook's choice, unless the ordinary rows alone make a clearly better one."""
    ordinary = _ordinary(tunable, data, build) if tunable.criterion == "loocv" else None
    if ordinary is None:
        return tune(tunable, data.y, "auto")
    lenient, y, unscored = ordinary
    textbook = None
    if not unscored or tunable.cost(True) <= MOST_REPEATED_COST:
        with suppress(Error):  # some row may decide its own fit at every value
            textbook = tune(tunable, data.y, "loocv")
    if textbook and len(y) == len(data.y) and _needs_no_second_search(textbook, tunable):
        return textbook
    tuned = tune(lenient, y, "loocv")
    if textbook:
        allowed = _margin(tuned, len(y)) * loocv_at(lenient, y, tuned.value)
        if loocv_at(lenient, y, textbook.value) <= allowed:
            return textbook
    if not unscored:
        return replace(tuned, remarks=("each small level took the nearest value that its rows allow",))
    return replace(tuned, remarks=(f"{unscored:,} of the rows had too few neighbours to be scored",))


def _margin(tuned: Tuned, n: int) -> float:
    """The factor by which a criterion may exceed its least value, and show no real difference."""
    assert tuned.search
    edf = tuned.search.edf[np.nanargmin(tuned.search.loocv)]
    return 1 + (MARGIN_DF + MARGIN_SHARE * edf) / n


def _needs_no_second_search(textbook: Tuned, tunable: Tunable) -> bool:
    """Whether the textbook search shows that no isolated row or small level has decided its result."""
    if tunable.refits:  # a small level affects k only through its upper limit
        return bool(2 * textbook.value < tunable.limits()[1])
    search, n = textbook.search, len(tunable.weights)
    if tunable.steps() is not None:  # a small level rules out the short spans, so they were never scored
        return False
    # GCV gives every row the mean hat value, so an isolated row cannot dominate it.
    assert search and search.rss is not None
    gcv = np.array([criteria.gcv(rss, n, edf, n) for rss, edf in zip(search.rss, search.edf, strict=True)])
    return bool(gcv[np.nanargmin(search.loocv)] <= _margin(textbook, n) * np.nanmin(gcv))


def _ordinary(tunable: Tunable, data: Observations, build: Build) -> tuple[Tunable, Matrix, int] | None:
    """A tunable that scores only ordinary rows, its response, and the number of rows left unscored.

    It is None if every row is ordinary.
    """
    n, sizes = len(data.y), np.bincount(data.levels)
    small = small_levels(sizes)
    if (tiny := small & (sizes < FEW_ROWS)).any():
        kept = ~tiny[data.levels]
        data = Observations(data.x[kept], data.levels[kept], data.weights[kept], data.y[kept])
        tunable = build(data)
    unscored = n - len(data.y)
    # A mean of neighbours stays within the range of y, so an isolated row's error cannot swamp the rest.
    if not tunable.refits and (far := irregular.isolated(data.x, data.levels)).any():
        return tunable.lenient().scoring(~far), data.y, unscored + int(far.sum())
    if unscored or (small.any() and tunable.steps() is not None):
        return tunable.lenient(), data.y, unscored
    return None
