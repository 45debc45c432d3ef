"""Prediction error on held-out rows, for one fit or for several side by side."""

from dataclasses import replace
from functools import partial
from typing import Any, cast, overload

import numpy as np
import pandas as pd

from formulasmooth._base import Error, Mask, Matrix, Positions, listing, one_of, refuse_unused, warn, whole
from formulasmooth._base.threads import progress
from formulasmooth._formula import Grouping, Table, combination_keys, resampled_frame
from formulasmooth._report import printed
from formulasmooth._smoothing import listed_out, recalling
from formulasmooth._state import START, FitState, Loss, Selection
from formulasmooth._tools.checks import positions, require_fits, require_response, same_rows_and_response
from formulasmooth._tools.inference.effects import changed, formulas_without, frame_like, scope_without
from formulasmooth._tools.refit import likelihood_conflict, on_one_footing, prior_among, refitted
from formulasmooth._tools.validation.held_out import ResidualScoring, losses, scoring_of


@overload
def cross_validate(
    fit: Any, folds: int = 10, seed: int = 0, *, groups: Any = None, score: str | None = None
) -> pd.Series: ...
@overload
def cross_validate(
    fit: Any, folds: int = 10, seed: int = 0, *, groups: Any = None, score: Any = None, predictions: bool
) -> Any: ...
def cross_validate(
    fit: Any,
    folds: int = 10,
    seed: int = 0,
    *,
    groups: Any = None,
    score: str | None = None,
    predictions: bool = False,
) -> Any:
    """The error on each held-out fold. The design, tuning and selection are redone without that fold.

    The Series holds each fold's weighted mean loss, named ``mse``, or ``deviance`` for a ``glm``,
    ``check_loss`` for ``rq``, or ``error_rate`` for a classifier. docs/comparing.md gives the losses of fits
    with parts and of survival models. ``attrs["overall"]`` is the mean over all rows, which differs from the
    mean of unequal folds. A row that its fold's fit cannot predict is left out, with a warning.

    >>> fit = fs.lm("dist ~ speed", fs.datasets.load("cars"))
    >>> round(float(fs.cross_validate(fit, folds=50).mean()), 2), round(fit.loocv, 2)
    (246.41, 246.41)

    Parameters
    ----------
    fit
        A regression or a classifier. If ``fs.step`` or ``fs.subsets`` chose its terms, each fold
        chooses again.
    folds : int
        From 2 up to the number of observations, or of groups.
    seed : int
        For the shuffle. Fits to the same rows get the same folds.
    groups : str, Series or array, optional
        Rows of one group are held out together. Without groups, whole-number weights count observations,
        which are held out singly, for a classifier or a binomial or Poisson response of whole numbers.
    score : str, optional
        For a survival model, ``"concordance"`` gives that of the pairs within each fold. Higher is better.
    predictions : bool
        Return each observation's prediction from the fit without its fold, in place of the errors: a frame of
        ``fold``, ``predicted`` and, for a classifier, a ``prob_`` column for each class. A row whose weight
        counts several observations appears once for each.
    """
    state = require_response("cross_validate", fit)
    scoring = scoring_of(state, score)
    refuse_unused("with predictions=True", "Leave it out.", score=predictions and score)
    if groups is None and state.method.matched:
        groups = state.frame.rows.codes(cast(Grouping, state.design.strata))
    folds, seed, source = whole("folds", folds, 2), whole("seed", seed, 0), state.source.collect()
    listed = listed_out(state.frame.weights) if groups is None and scoring.weights_may_count else None
    row_of = np.arange(state.n) if listed is None else listed
    if groups is None:
        fold_of = _assign(np.arange(len(row_of)), "rows" if listed is None else "observations", folds, seed)
    else:
        fold_of = _assign(source.groups("groups", groups)[0], "groups", folds, seed)
    one_of("predictions", predictions, (False, True))
    values = _held_out(fit, scoring, row_of, fold_of, folds, predictions)
    loss, weights = values[:, 0], state.frame.weights

    scored = ~np.isnan(loss)
    reason = f"has not seen their level, or {scoring.gap}"
    if not scored.any():
        fault = f"No held-out row can be predicted: for all rows, the fit without their fold {reason}."
        raise Error(f"{fault} If groups= names a factor of the model, take it out of the formula.")
    if not scored.all():
        labels = listing(source.index[np.unique(row_of[~scored])])
        outcome = "have no prediction" if predictions else "are left out of the error"
        warn(f"Rows {labels} {outcome}: the fit without their fold {reason}.")
    if predictions:
        index = source.index[row_of]
        return pd.DataFrame({"fold": fold_of + 1, **scoring.columns(values, index)}, index)
    # A binomial row's deviance grows with its trials, but the row is one observation.
    rows, counts = row_of[scored], np.bincount(row_of)
    totals = np.bincount(fold_of[scored], (state.weights / counts)[rows] * loss[scored], folds)
    sizes = np.bincount(fold_of[scored], (weights / counts)[rows], folds)
    means = totals / np.where(sizes > 0, sizes, np.nan)
    out = pd.Series(means, pd.RangeIndex(1, folds + 1, name="fold"), name=scoring.name)
    out.attrs["overall"] = float(totals.sum() / sizes.sum())
    return out


def _held_out(
    fit: Any, scoring: ResidualScoring, row_of: Positions, fold_of: Positions, folds: int, predictions: bool
) -> Matrix:
    """Each observation's loss or predictions under the fit without its fold, or NaN if that has none."""
    state = fit._state
    frame, call, selection = state.frame, state.call, state.selection
    table = (state.source.searched or state.design).with_env_columns(call.table).take(positions(frame.rows))
    searched = _searched(state, selection, table) if selection else []
    width = scoring.width if predictions else 1
    counts, listed, out = np.bincount(row_of), len(row_of) > state.n, np.empty((len(row_of), width))
    for fold in progress(range(folds), folds, "Cross-validating"):
        held, values = fold_of == fold, np.full((state.n, width), np.nan)
        left = counts - np.bincount(row_of[held], minlength=state.n)
        absent, weights, kept = left == 0, call.weights, frame.weights / counts * left
        if listed or not isinstance(weights, str | None):
            weights = kept[~absent]
        try:
            data = table.take(rows := np.flatnonzero(~absent))
            changes = {"data": data, "weights": weights}
            changes |= prior_among(state, state.codes[~absent]) if state.predictor.labels else {}
            if selection:
                start, options = formulas_without(searched[0], call, absent), dict(selection.options)
                start = {"formula": searched[0].design.formula, **options.pop(START, {}), **start}
                first = refitted(fit, **start, **changes)
                ends = zip(searched[1:], selection.scope, strict=True)
                scope = [own and scope_without(own, end, absent) for own, end in ends]
                refit = selection.search(first, scope, **options)
                # Which levels the fold has seen depends on the factors that it chose.
                seen = _seen(refitted(refit, data=table, weights=None)._state, absent)
            else:
                own = None if weights is None else kept[rows]
                learns = state.design.learnt.calls  # knots, centres and the like, which must not see the fold
                with recalling({"frame": None if learns else resampled_frame(frame, rows, data.index, own)}):
                    refit = refitted(fit, **formulas_without(frame, call, absent), **changes)
                seen = _seen(state, absent)
            testable = seen & (left < counts) & _with_effects(state, refit._state, absent)
            if not predictions:
                missed = testable & scoring.missed(absent)
                values[missed], testable[missed] = 1, False
            if len(test := np.flatnonzero(testable)):
                new = table.take(test)
                if predictions:
                    values[test] = scoring.predictions(refit, new)
                else:
                    values[test, 0] = scoring.fold_losses(refit, new, test, kept)
        except Error as error:
            raise Error(f"With fold {fold + 1} of {folds} held out: {error}") from None
        out[held] = values[row_of[held]]
    return out


def _searched(state: FitState, selection: Selection, table: Table) -> list[Any]:
    """The model frames of a search's first model and of its scope's two ends. An open end is None."""
    options = {**state.call.options, **selection.options.get(START, {})}
    call = replace(state.call, table=table, weights=None, options=options)
    # The search may have dropped every smooth.
    frame_of = partial(frame_like, state, smooths=bool((state.source.searched or state.design).all_smooths))
    start = frame_of(changed(state.design, call, selection.start))
    return [start, *(end and frame_of(changed(start.design, call, end)) for end in selection.scope)]


def _assign(codes: Positions, unit: str, folds: int, seed: int) -> Positions:
    """Each observation's fold. The shuffled groups are dealt out in turn."""
    count = int(codes.max()) + 1
    if folds > count:
        raise Error(f"folds={folds} is more than the number of {unit}, {count}. Use fewer folds.")
    return (np.random.default_rng(seed).permutation(count) % folds)[codes]


def _seen(state: FitState, absent: Mask) -> Mask:
    """Whether each row's levels all occur among the rows that are not absent."""
    rows = state.frame.rows
    factors = tuple(each for each in state.design.factors if each.name not in state.design.random_factors)
    keys = [rows.values[factor.name] for factor in factors]
    for name in state.design.indicated.keys() - {factor.name for factor in factors}:
        keys.append(np.c_[np.zeros(len(rows)), rows.values[name] != 0].argmax(axis=1))  # the row's column
    if state.method.local and factors:  # each combination has a fit of its own
        keys = [combination_keys(factors, rows.values)]
    return np.logical_and.reduce([np.ones_like(absent), *(np.isin(key, key[~absent]) for key in keys)])


def _with_effects(state: FitState, refit: FitState, absent: Mask) -> Mask:
    """Whether the fit to the rows that are not absent has an effect for each row's absorbed levels."""
    out = np.ones_like(absent)
    for codes in map(state.frame.rows.codes, state.design.absorbed):
        out &= np.isin(codes, codes[~absent][positions(refit.frame.rows)])
    return out


def compare(*fits: Any, test: Any = None, **named: Any) -> pd.DataFrame:
    """A ``glance`` row for each fit, in the order given. They must share their rows, response and weights.

    A number that a fit does not have is NaN. REML criteria compare only among mixed models with the same
    fixed effects. Otherwise ``aic``, ``bic`` and ``log_likelihood`` are those of a refit by maximum
    likelihood. Likewise each ``glmer`` is scored by the same approximation, and beside a fit with parts, a
    gamma or Tweedie ``glm`` by the maximum over its dispersion.

    >>> cars = fs.datasets.load("cars")
    >>> table = fs.compare(line=fs.lm("dist ~ speed", cars), curve=fs.loess("dist ~ speed", cars))
    >>> table["edf"].round(1).to_dict()
    {'line': 2.0, 'curve': 5.3}

    Parameters
    ----------
    *fits, **named
        Regressions, or classifiers. A row is labelled by its keyword, or else by the fit's call.
    test : DataFrame, optional
        Other rows, with the response. ``test_error`` is the mean squared error there, or a classifier's
        error rate, unweighted, over the rows that every fit can predict. If all are ``rq`` fits of one
        quantile, it is their mean check loss.
    """
    every = [*fits, *named.values()]
    states = require_fits("compare", every)
    for state in states:
        if state.design.response is None:
            raise Error(f"compare scores predictions of a response, and {state.call} has no response.")
    same_rows_and_response(states)
    labels: list[str] = []
    for label in [*(str(state.call) for state in states[: len(fits)]), *named]:
        labels.append(f"{label} [{len(labels) + 1}]" if label in labels else label)
    if reason := likelihood_conflict(states):
        warn(f"The likelihoods of these fits do not compare, and nor do their AIC and BIC. {reason}")
    scored = on_one_footing(every, may_restrict=True)[0]
    table = pd.concat(map(_glance, every, scored)).set_axis(pd.Index(labels, name="model"))
    if test is not None:
        new, own = Table.of(test), {state.method.loss for state in states}
        loss = own.pop() if len(own) == 1 else Loss()
        each = np.array([losses(fit, new, loss) for fit in every])
        if not (complete := ~np.isnan(each).any(axis=0)).any():
            raise Error("test= has no row that has a response and that every fit can predict.")
        table["test_error"] = each[:, complete].mean(axis=1)
    return printed(table)


def _glance(fit: Any, by_likelihood: Any) -> pd.DataFrame:
    """A fit's row, with the likelihood and the criteria of another."""
    row = fit.glance()
    names = () if by_likelihood is fit else row.columns.intersection(["aic", "bic", "log_likelihood"])
    return row.assign(**{name: getattr(by_likelihood, name) for name in names})
