"""The tuning value ``"auto"``: LOOCV or GCV, made safe against repeated or isolated rows and small samples.

The *textbook* choice minimises the criterion over all rows. *Ordinary* rows are those that are neither
isolated nor in a tiny level of a factor. On a small sample, a fit that nearly interpolates leaves so little
of the response that its criterion is mostly chance, and now and then it is the lowest.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from formulasmooth._base import Error, Matrix, Positions, Vector
from formulasmooth._smoothing import criteria, irregular
from formulasmooth._smoothing.by_level import small_levels
from formulasmooth._smoothing.protocol import Smoother, Spectrum, Tunable
from formulasmooth._smoothing.tuning import Search, Tuned, loocv_at, recalled, tune, with_candidate

FEW_ROWS = 10  # a level, or a data set after merging, with fewer rows says too little about smoothness
MOST_REPEATED_COST = 20_000  # past this ``Tunable.cost``, only the ordinary rows are searched, to save time
# The textbook choice is kept unless it raises the ordinary rows' error by more than needless degrees of
# freedom would: MARGIN_DF of them, plus MARGIN_SHARE of the fit's edf. Less is within the criterion's noise.
MARGIN_DF, MARGIN_SHARE = 3, 0.5
SMALL_SAMPLE = 300  # rows; on more, the criteria need no correction
DOUBTFUL, INTERPOLATING = 0.5, 0.7  # edf over rows: above these GCV is checked, and a fit nearly interpolates
LOG_STEP = 0.02  # between the penalties at which REML is computed; edf changes by under 0.5% in a step
FEWEST_CONTRASTS = 4  # Satterthwaite's df of a residual sum of squares that is more than chance
MOST_EXCESS = 3  # a fit is unstable where its standard error is over twice that of one row
PLACES = np.array([0.2, 0.4, 0.6, 0.8])  # in each gap between rows, where the fit's variance is checked
ALLOWANCE = 20  # over the number of rows: the share by which a correction may raise the leave-one-out error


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
        tuned = _by_reml(tuned, searched, data.y)
    elif data.y.ndim == 1:  # classes can be free of noise, so a classifier may follow every row
        tuned = _stabilised(tuned, searched, data.levels, data.y)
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


def _by_reml(tuned: Tuned, tunable: Tunable, y: Matrix) -> Tuned:
    """GCV's penalty, or the larger one that REML prefers if GCV's leaves under half of the df.

    REML can have several minima, and the smoothest may take a fast wave for noise. So the roughest is taken,
    unless it nearly interpolates and its residuals are too few to show that it should.
    """
    search, n, largest = tuned.search, len(y), tunable.limits()[1]
    assert search
    if n > SMALL_SAMPLE or search.edf[search.values.searchsorted(tuned.value)] <= DOUBTFUL * n:
        return tuned
    steps = np.arange(math.ceil(math.log(largest / tuned.value) / LOG_STEP))[::-1]
    if not len(steps) or (spectrum := tunable.spectrum(y)) is None:
        return tuned
    penalties = largest * np.exp(-LOG_STEP * steps)
    scores, lost = _reml(spectrum, penalties), _lost(spectrum, penalties)
    unreached = spectrum.df - len(spectrum.strengths)  # contrasts that no penalty lets into the fit
    edf = n - unreached - lost.sum(axis=1)
    contrasts = (unreached + np.sum(lost**2, axis=1)) ** 2 / (unreached + np.sum(lost**4, axis=1))
    beside = np.pad(scores, 1, constant_values=np.inf)
    minima = (scores <= beside[:-2]) & (scores <= beside[2:])
    credible = (edf <= INTERPOLATING * n) | (contrasts >= FEWEST_CONTRASTS) | (scores == scores.min())
    if not (best := int(np.argmax(minima & credible))):
        return tuned
    tuned = with_candidate(tuned, tunable, y, float(penalties[best]))
    assert tuned.search
    search = replace(tuned.search, auto=_reml(spectrum, tuned.search.values))
    remarks = ("REML replaced GCV, whose fit was too near every row of so small a sample",)
    return replace(tuned, search=search, edge="smooth" if best == len(steps) - 1 else None, remarks=remarks)


def _lost(spectrum: Spectrum, penalties: Vector) -> Matrix:
    """The eigenvalues of ``I - S`` along the penalised directions, with shape (penalties, directions)."""
    return penalties[:, None] / (spectrum.strengths + penalties[:, None])


def _reml(spectrum: Spectrum, penalties: Vector) -> Vector:
    """``y' W (I - S) y / df`` over the geometric mean of the positive eigenvalues of ``I - S``.

    This is Wahba's (1985) generalised maximum likelihood criterion, whose minimum is the REML estimate.
    """
    lost = _lost(spectrum, penalties)
    variance = (spectrum.unexplained + lost @ spectrum.squares) / spectrum.df
    return variance * np.exp(-np.log(lost).sum(axis=1) / spectrum.df)


def _stabilised(tuned: Tuned, tunable: Tunable, levels: Positions, y: Vector) -> Tuned:
    """The choice of leave-one-out error, or a smoother one if that is unstable or nearly interpolates.

    Leave-one-out error does not see a fit that swings far out in a gap between the rows. A new row is about
    as likely to fall in one gap as in another, so the mean excess variance there is added to the criterion.
    """
    search, n = tuned.search, len(y)
    assert search
    if n > SMALL_SAMPLE:
        return tuned
    chosen = int(np.argmax((search.values.reshape(len(search.edf), -1) == tuned.value).all(axis=1)))
    whole = tunable.lenient() if tuned.remarks else tunable
    near = (search.edf <= search.edf[chosen]) & (search.loocv <= (1 + ALLOWANCE / n) * search.loocv[chosen])
    scores, best, remarks = np.where(near, search.loocv, np.nan), chosen, []
    if not tunable.refits:  # a mean of neighbours never varies more than one row does
        own = whole.at(tuned.value) if tuned.remarks else tuned.smoother
        between = _between(own.points[:], levels)
        if _excess_variance(own, between).max(initial=0) > MOST_EXCESS:
            excess = np.array([_excess_variance(whole.at(value), between) for value in search.values[near]])
            # A gap that no good fit can bridge, as before an outlier, must not flatten the rest of the curve.
            excess = excess.reshape(len(excess), len(PLACES), -1)
            bridged = excess.max(axis=1).min(axis=0) <= MOST_EXCESS
            scores[near] *= 1 + np.mean(excess * bridged, axis=(1, 2))
            if (best := int(np.nanargmin(scores))) != chosen:
                remarks.append("the variance of the fit between the rows was added to its error")
    others = np.where(search.edf <= INTERPOLATING * n, scores, np.nan)
    if search.edf[best] > INTERPOLATING * n and np.isfinite(others).any():
        second = int(np.nanargmin(others))
        if not _leaves_signal(whole.at(search.values[second]), y):
            best, scores = second, others
            remarks.append("fits through nearly every row were set aside")
    if not remarks:
        return tuned
    value = search.values[best]
    tuned = replace(tuned, value=value, smoother=whole.at(value), search=replace(search, auto=scores))
    return replace(tuned, edge=None, remarks=(*tuned.remarks, *remarks))


def _excess_variance(smoother: Smoother, at: Matrix) -> Vector:
    """How far the fit's variance at these points exceeds that of one row, if every row has variance 1."""
    return np.fmax(smoother.sweep(at=at, row_variance=np.ones(len(smoother.weights))).variance - 1, 0)


def _between(points: Matrix, levels: Positions) -> Matrix:
    """Points on the lines between rows of one level that are neighbours in some predictor."""
    pairs = []
    for column in points.T:
        order = np.lexsort([*points.T, column, levels])
        pairs.append(np.column_stack([order[:-1], order[1:]])[np.diff(levels[order]) == 0])
    start, end = points[np.unique(np.vstack(pairs), axis=0).T]
    return (start + PLACES[:, None, None] * (end - start)).reshape(-1, points.shape[1])


def _leaves_signal(smoother: Smoother, y: Vector) -> bool:
    """Whether each row's leave-one-out residual is like its neighbours'. With noise it is opposed to them."""

    def left_out(values: Vector) -> Vector:
        fitted, _, hat = smoother.sweep(values, hat=True)
        return smoother.leave_one_out(values, values - fitted, hat)

    residuals = left_out(y)
    return bool(np.sum(smoother.weights * np.sign(residuals * (residuals - left_out(residuals)))) > 0)
