"""Generalised linear models."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from formulasmooth._base.arrays import Mask, Vector
from formulasmooth._base.errors import Error, listing, warn
from formulasmooth._formula import ModelFrame
from formulasmooth._likelihood.families import Family, are_whole
from formulasmooth._likelihood.irls import GlmProblem
from formulasmooth._models.glm.result import GlmFit
from formulasmooth._models.projection import aliasing_limits, sparse_order, warn_if_doubtful
from formulasmooth._results.fit import Call


def glm(
    formula: str,
    data: Any,
    *,
    family: str = "binomial",
    link: str | None = None,
    weights: Any = None,
    env: Mapping[str, Any] | None = None,
) -> GlmFit:
    """Fit a generalised linear model by maximum likelihood, with no penalty. R: ``glm``.

    Parameters
    ----------
    formula : str
        As in R, with ``offset(...)`` terms if wanted. A binomial response is 0 and 1, booleans, two levels
        of which the first is failure, ``cbind(successes, failures)``, or proportions with ``weights``.
    data : DataFrame
        A pandas, Polars or Arrow frame, or a dict of arrays. Rows with a missing value are dropped.
    family : {"binomial", "poisson", "gamma", "gaussian"}
        The response's distribution. R's default is Gaussian.
    link : str, optional
        By default the canonical one. Binomial: ``"logit"``, ``"probit"``, ``"cloglog"``, ``"cauchit"``,
        ``"log"``, ``"identity"``. Poisson: ``"log"``, ``"identity"``, ``"sqrt"``. Gamma and Gaussian:
        ``"inverse"``, ``"log"``, ``"identity"``.
    weights : str, Series or array, optional
        Prior weights; for proportions, the numbers of trials. A row of weight zero is dropped.
    env : mapping, optional
        Constants and functions for the formula to use.

    Returns
    -------
    GlmFit
        Under separation there is a warning, and the coefficients without an estimate are infinite.
        A fit that does not converge is an error.

    Examples
    --------
    >>> fit = fs.glm("am ~ wt", fs.datasets.load("mtcars"), family="binomial")
    >>> fit.coef.round(3).to_dict()
    {'(Intercept)': 12.04, 'wt': -4.024}
    """
    chosen = Family.of(family, link)
    call = Call.of(glm, formula, data, weights, env, family=family, link=link)
    frame = call.frame(response="any")
    if chosen.name == "binomial":
        frame, y, prior, trials = _binomial(frame)
    else:
        y, prior, trials = _numbers(frame, chosen.name), frame.weights, frame.weights
    design, rows = frame.design, frame.rows
    offset = np.zeros(len(rows)) if rows.offset is None else rows.offset
    limits, order = aliasing_limits(design), sparse_order(design, rows)
    likelihood = GlmProblem(chosen, rows, y, prior, offset, design.intercept, limits, order)
    estimate = likelihood.fit()
    warn_if_doubtful(design, estimate.whole)
    return GlmFit(call, frame, likelihood, estimate, trials)._checked()


def _refuse(frame: ModelFrame, outside: Mask, rule: str) -> None:
    if outside.any():
        first = int(np.argmax(outside))
        values = ", ".join(f"{value:g}" for value in np.atleast_1d(frame.y[first]))
        raise Error(
            f"The response {frame.design.response} is outside the family's range in {outside.sum()} of "
            f"{len(outside)} rows; row {frame.rows.index[first]} holds {values}. {rule}"
        )


def _numbers(frame: ModelFrame, family: str) -> Vector:
    """The response of a family other than the binomial."""
    name, y, levels = frame.design.response, frame.y, frame.y_levels
    if levels is not None and all(isinstance(level, bool | np.bool_) for level in levels):
        y = np.array(levels, dtype=float)[y.astype(np.intp)]
    elif levels is not None or y.ndim == 2:
        found = "several columns" if levels is None else f"the levels {listing(levels)}"
        raise Error(
            f"The {family} family needs one column of numbers, but the response {name} has {found}. "
            'Use family="binomial" for successes and failures, or fs.classify for classes.'
        )
    if family == "gamma":
        _refuse(frame, y <= 0, 'The gamma family needs positive values. Drop those rows, or use "gaussian".')
    if family == "poisson":
        _refuse(
            frame, y < 0, "The poisson family needs counts, which are never negative. Use another family."
        )
        if not y.any():
            raise Error(f"The response {name} is 0 in every row. The poisson family needs a positive count.")
        if not are_whole(y):
            warn(
                f"The response {name} holds values that are not whole, so it is not Poisson and its AIC is "
                'infinite. The estimates stand; use cov="HC0" for their errors. For rates, model the counts '
                "with offset(log(exposure))."
            )
    return y


def _binomial(frame: ModelFrame) -> tuple[ModelFrame, Vector, Vector, Vector]:
    """The frame without rows of no trials, then the proportions, their weights and their trials."""
    name, levels = frame.design.response, frame.y_levels
    if levels is not None and len(levels) > 2:
        raise Error(
            f"The binomial family needs two levels, but the response {name} has {len(levels)}: "
            f'{listing(levels)}. Compare it with one level, as in I(y == "a") ~ x, or use '
            'fs.classify(method="logistic").'
        )
    if frame.y.ndim == 2:
        frame = _with_trials(frame)
        trials = frame.y.sum(axis=1)
        y, prior, whole = frame.y[:, 0] / trials, frame.weights * trials, are_whole(frame.y)
        trials = trials if trials.max() > 1 else prior
    else:
        y, prior, trials = frame.y, frame.weights, frame.weights
        rule = (
            "The binomial family needs values between 0 and 1. Write cbind(successes, failures) for counts, "
            "factor(y) for two other codes, or choose another family=."
        )
        _refuse(frame, (y < 0) | (y > 1), rule)
        whole = are_whole((prior * y)[(y > 0) & (y < 1)], 1e-3)
    if not y.any() or (y == 1).all():
        only = f"is {levels[0]!r}" if levels else "is a success" if y.any() else "is a failure"
        raise Error(
            f"The response {name} has only one class: every row used {only}. The binomial family needs two."
        )
    if not whole:
        warn(
            f"The response {name} gives numbers of successes that are not whole. For proportions, pass the "
            'numbers of trials as weights=; if there are no trials, use cov="HC0" for the errors.'
        )
    return frame, y, prior, trials


def _with_trials(frame: ModelFrame) -> ModelFrame:
    """A row of no successes and no failures has weight zero."""
    if frame.y.shape[1] != 2:
        raise Error(f"The response {frame.design.response} must have two columns: successes and failures.")
    _refuse(frame, (frame.y < 0).any(axis=1), "Counts of successes and failures cannot be negative.")
    used = np.flatnonzero(frame.y.any(axis=1))
    if not len(used):
        raise Error(f"The response {frame.design.response} has no successes and no failures in any row.")
    if len(used) == len(frame.y):
        return frame
    dropped = frame.n_zero_weight + len(frame.y) - len(used)
    return replace(
        frame, rows=frame.rows.take(used), y=frame.y[used], weights=frame.weights[used], n_zero_weight=dropped
    )
