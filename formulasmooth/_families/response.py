"""Read the response of a generalised linear model, and refuse one that its family cannot have."""

from dataclasses import replace

import numpy as np
from scipy.linalg.blas import dnrm2

from formulasmooth._base import Error, Mask, Vector, are_whole, listing, warn
from formulasmooth._families.family import Family
from formulasmooth._families.joint import joint
from formulasmooth._families.negative_binomial import NegativeBinomial
from formulasmooth._formula import ModelFrame, require_squares

SUCCESSES_TOLERANCE = 1e-3  # proportions are often rounded, and R allows their successes this much error


def read_response(family: Family, frame: ModelFrame) -> tuple[ModelFrame, Vector, Vector, Vector]:
    """The frame without rows of no trials, then the response, prior weights and trials, each of shape (n,).

    A binomial response becomes a proportion. For other families, the trials are the prior weights.
    """
    frame, y, prior, trials = response_rows(family, frame)
    if family.is_proportion:
        _check_proportions(family, frame, y, prior)
    else:
        _check_numbers(family, frame, y)
    return frame, y, prior, trials


def response_rows(family: Family, frame: ModelFrame) -> tuple[ModelFrame, Vector, Vector, Vector]:
    """``read_response`` with only the checks of each row on its own, so that a partition can make them."""
    y = _proportions(family, frame) if family.is_proportion else _numbers(family, frame)
    if y.ndim == 1:
        _refuse(frame, family.impossible(y), f"The {family.name} family {family.range_rule}")
        return frame, y, frame.weights, frame.weights
    _refuse(frame, (frame.y < 0).any(axis=1), "Counts of successes and failures cannot be negative.")
    frame = without_empty_rows(frame)
    trials = frame.y.sum(axis=1)
    prior = frame.weights * trials
    return frame, frame.y[:, 0] / trials, prior, trials if trials.max(initial=0) > 1 else prior


def _refuse(frame: ModelFrame, outside: Mask, rule: str) -> None:
    """Raise an error that shows the first of these rows, if there are any."""
    if outside.any():
        first = int(np.argmax(outside))
        values = ", ".join(f"{value:g}" for value in np.atleast_1d(frame.y[first]))
        others = f" The others are {listing(frame.rows.index[outside][1:])}." if outside.sum() > 1 else ""
        raise Error(
            f"The response {frame.design.response} is outside the family's range in {outside.sum()} of "
            f"{len(outside)} rows; row {frame.rows.index[first]} holds {values}.{others} {rule}"
        )


def _numbers(family: Family, frame: ModelFrame) -> Vector:
    """The response of a family other than the binomial."""
    name, y, levels = frame.design.response, frame.y, frame.design.response_levels
    if levels is not None and all(isinstance(level, bool | np.bool_) for level in levels):
        y = np.array(levels, dtype=float)[y.astype(np.intp)]
    elif levels is not None or y.ndim == 2:
        found = "several columns" if levels is None else f"the levels {listing(levels)}"
        raise Error(
            f"The {family.name} family needs one column of numbers, but the response {name} has {found}. "
            'Use family="binomial" for successes and failures, or fs.classify for classes.'
        )
    return y


def _check_numbers(family: Family, frame: ModelFrame, y: Vector) -> None:
    name, zeros, family = frame.design.response, joint(family).zeros, joint(family).base
    if family.least == 0 and not y.any():
        rule = f"The {family.name} family needs a positive value."
        raise Error(f"The response {name} is 0 in every row. {rule}")
    if not family.known_dispersion:  # the dispersion is estimated from a sum of squares
        require_squares(frame.design.response, dnrm2(y * np.sqrt(frame.weights)))
    elif zeros and not are_whole(y):
        rule = (
            f"With {zeros}= the {family.name} family needs whole counts. For rates, model the counts with "
            'offset(log(exposure)); for amounts, use "gamma" with hurdle=, or "tweedie".'
        )
        _refuse(frame, y != np.round(y), rule)
    elif isinstance(family, NegativeBinomial) and not are_whole(y):
        warn(
            f"The response {name} holds values that are not whole, so it is not negative binomial, and theta "
            'and the AIC mean little. Use family="quasipoisson". For rates, model the counts with '
            "offset(log(exposure))."
        )
    elif not are_whole(y):
        warn(
            f"The response {name} holds values that are not whole, so it is not {family.name.title()} and "
            'its AIC is infinite. The estimates stand; use family="quasipoisson" for their errors. For '
            "rates, model the counts with offset(log(exposure))."
        )


def _proportions(family: Family, frame: ModelFrame) -> Vector:
    """A binomial response: two levels, proportions, or columns of successes and failures."""
    name, levels = frame.design.response, frame.design.response_levels
    if levels is not None and len(levels) > 2:
        raise Error(
            f"The {family.name} family needs two levels, but the response {name} has {len(levels)}: "
            f'{listing(levels)}. Compare it with one level, as in I(y == "a") ~ x, or use '
            'fs.classify(method="logistic").'
        )
    if frame.y.ndim == 2 and frame.y.shape[1] != 2:
        raise Error(f"The response {name} must have two columns: successes and failures.")
    return frame.y


def _check_proportions(family: Family, frame: ModelFrame, y: Vector, prior: Vector) -> None:
    name, levels = frame.design.response, frame.design.response_levels
    if not len(y):
        raise Error(f"The response {name} has no successes and no failures in any row.")
    if frame.y.ndim == 2:
        whole = are_whole(frame.y)
    else:
        whole = are_whole((prior * y)[(y > 0) & (y < 1)], SUCCESSES_TOLERANCE)
    if not y.any() or (y == 1).all():
        only = f"is {levels[0]!r}" if levels else "is a success" if y.any() else "is a failure"
        raise Error(
            f"The response {name} has only one class: every row used {only}. "
            f"The {family.name} family needs two."
        )
    if family.known_dispersion and not whole:
        warn(
            f"The response {name} gives numbers of successes that are not whole. For proportions, pass the "
            'numbers of trials as weights=; if there are no trials, use family="quasibinomial".'
        )


def without_empty_rows(frame: ModelFrame) -> ModelFrame:
    """Drop each row with no successes and no failures, as if it had weight zero."""
    if frame.y.ndim == 1:
        return frame
    used = np.flatnonzero(frame.y.any(axis=1))
    if len(used) == len(frame.y):
        return frame
    dropped = frame.n_zero_weight + len(frame.y) - len(used)
    rows = frame.rows.take(used)
    return replace(frame, rows=rows, y=frame.y[used], weights=frame.weights[used], n_zero_weight=dropped)
