"""Prediction error on held-out rows."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._base.arrays import Mask, Positions, Vector
from formulasmooth._base.errors import Error, listing, warn, whole
from formulasmooth._base.threads import progress
from formulasmooth._formula import ModelFrame, Table, update_formula
from formulasmooth._formula.rows import combination_keys
from formulasmooth._formula.update import as_change
from formulasmooth._models.classify.result import ClassifierFit
from formulasmooth._models.glm.result import GlmFit
from formulasmooth._models.linear.result import LinearFit
from formulasmooth._results.projection import Selection
from formulasmooth._results.regression import Regression
from formulasmooth._results.smooth import SmoothFit
from formulasmooth._tools.checks import positions, require_fits
from formulasmooth._tools.inference.step import step
from formulasmooth._tools.refit import refitted
from formulasmooth._tools.validation.fold_formula import formula_without
from formulasmooth._tools.validation.held_out import losses


def cross_validate(fit: Any, folds: int = 10, seed: int = 0, *, groups: Any = None) -> pd.Series:
    """The error on each held-out fold. The design, tuning and selection are redone without that fold.

    Parameters
    ----------
    fit
        A regression or a classifier. If ``fs.step`` chose its terms, each fold chooses again.
    folds : int
        From 2 up to the number of rows, or of groups.
    seed : int
        For the shuffle. Fits to the same rows get the same folds.
    groups : str, Series or array, optional
        Rows of one group are held out together.

    Returns
    -------
    Series
        The weighted mean loss in each fold, named ``mse``, or ``deviance`` for a ``glm``, or ``error_rate``
        for a classifier. ``attrs["overall"]`` is the mean over all rows, which differs from the mean of
        unequal folds. A row that its fold's fit cannot predict is left out, with a warning.

    Examples
    --------
    >>> fit = fs.lm("dist ~ speed", fs.datasets.load("cars"))
    >>> round(float(fs.cross_validate(fit, folds=50).mean()), 2), round(fit.loocv, 2)
    (246.41, 246.41)
    """
    require_fits("cross_validate", [fit])
    if not isinstance(fit, Regression | ClassifierFit):
        raise Error(f"cross_validate needs a model with a response, and {fit._call} has none.")
    folds, seed = whole("folds", folds, 2), whole("seed", seed, 0)
    fold_of = _assign(np.arange(fit.nobs) if groups is None else fit._codes("groups", groups), folds, seed)
    frame, call, loss = fit._frame, fit._call, np.full(fit.nobs, math.nan)
    selection = fit._selection if isinstance(fit, LinearFit | GlmFit) else None
    table = (selection or frame).design.with_env_columns(call.table)
    used = positions(frame.rows)
    searched = _searched(fit, selection, table.take(used)) if selection else []
    refit: Any
    for fold in progress(range(folds), folds, "Cross-validating"):
        held = fold_of == fold
        weights = call.weights if isinstance(call.weights, str | None) else frame.weights[~held]
        try:
            changes = {"data": table.take(used[~held]), "weights": weights, **_prior(fit, held)}
            if selection:
                start, *scope = (
                    each and (formula_without(each, held) or each.design.formula) for each in searched
                )
                refit = refitted(fit, formula=start, **changes)
                refit = step(refit, scope, **selection.options)
                # Which levels the fold has seen depends on the factors that it chose.
                testable = _predictable(refitted(refit, data=table.take(used), weights=None), held)
            else:
                refit = refitted(fit, formula=formula_without(frame, held), **changes)
                testable = _predictable(fit, held)
            if isinstance(fit, ClassifierFit):  # a class that the other rows lack is never predicted
                missed = testable & ~np.isin(fit._labels.codes, fit._labels.codes[~held])
                loss[missed], testable[missed] = 1, False
            if len(test := np.flatnonzero(testable)):
                loss[test] = _losses(fit, refit, table.take(used[test]), test)
        except Error as error:
            raise Error(f"With fold {fold + 1} of {folds} held out: {error}") from None

    scored = ~np.isnan(loss)
    if not scored.any():
        raise Error(
            "No held-out row can be predicted, as each has a level or a place new to its fold's fit. "
            "If groups= names a factor of the model, take it out of the formula."
        )
    if not scored.all():
        warn(
            f"Rows {listing(frame.rows.index[~scored])} are left out of the error: the fit without their "
            "fold has not seen their level, or has no data near them."
        )
    weights = (fit._likelihood.weights if isinstance(fit, GlmFit) else frame.weights)[scored]
    totals, sizes = (np.bincount(fold_of[scored], v, folds) for v in (weights * loss[scored], weights))
    if isinstance(fit, GlmFit):  # a binomial row of many trials is one observation
        sizes = np.bincount(fold_of[scored], frame.weights[scored], folds)
    name = (
        "error_rate" if isinstance(fit, ClassifierFit) else "deviance" if isinstance(fit, GlmFit) else "mse"
    )
    out = pd.Series(
        totals / np.where(sizes > 0, sizes, math.nan), pd.RangeIndex(1, folds + 1, name="fold"), name=name
    )
    out.attrs["overall"] = float(totals.sum() / sizes.sum())
    return out


def _searched(fit: Any, selection: Selection, table: Table) -> list[Any]:
    """The model frames of a search's first model and of its scope's two ends. An open end is None."""

    def frame(formula: str) -> ModelFrame:
        return replace(fit._call, formula=formula, table=table, weights=None).frame(response="any")

    start, ends = frame(selection.start), selection.scope
    return [start, *(end and frame(update_formula(start.design, as_change(end))) for end in ends)]


def _assign(codes: Positions, folds: int, seed: int) -> Positions:
    """Each row's fold. The shuffled groups are dealt out in turn."""
    count = int(codes.max()) + 1
    if folds > count:
        unit = "rows" if count == len(codes) else "groups"
        raise Error(f"folds={folds} is more than the number of {unit}, {count}. Use fewer folds.")
    return (np.random.default_rng(seed).permutation(count) % folds)[codes]


def _prior(fit: Regression | ClassifierFit, held: Mask) -> dict[str, Vector]:
    """A discriminant's given prior, shared out among the classes that the other rows have."""
    if not isinstance(fit, ClassifierFit) or fit._call.options.get("prior") is None:
        return {}
    shares = fit.prior.to_numpy()[np.unique(fit._labels.codes[~held])]
    return {"prior": shares / (shares.sum() or 1)}


def _predictable(fit: Regression | ClassifierFit, held: Mask) -> Mask:
    """The held-out rows whose levels all occur among the other rows."""
    rows, factors = fit._frame.rows, fit._frame.design.factors
    keys = [rows.values[factor.name] for factor in factors]
    local = isinstance(fit, SmoothFit) or getattr(fit, "method", None) in ("knn", "locpoly", "loess")
    if local and factors:  # each combination has a fit of its own
        keys = [combination_keys(factors, rows.values)]
    return np.logical_and.reduce([held, *(np.isin(key, key[~held]) for key in keys)])


def _losses(fit: Any, refit: Any, new: Table, test: Positions) -> Vector:
    """The loss at each held-out row. ``test`` gives their positions among the rows of ``fit``."""
    if isinstance(fit, GlmFit):
        eta = refit.predict(new, type="link").to_numpy()
        with np.errstate(all="ignore"):  # a separated fit can be certain, and wrong
            return np.maximum(fit._family.working(fit._likelihood.y[test], eta).deviance, 0)
    # Classes that are computed, perhaps from limits that the fold has learnt, go by the refit's coding.
    if isinstance(fit, ClassifierFit) and str(fit._frame.design.response).strip("`") in new:
        predicted = refit.predict(new)
        actual = fit._labels.decode(fit._labels.codes[test], predicted.index, "actual")
        wrong = predicted.astype(str).to_numpy() != actual.astype(str).to_numpy()
        return np.where(predicted.isna().to_numpy() | actual.isna().to_numpy(), math.nan, wrong)
    return losses(refit, new)
