"""The coefficients from which the search for a joint likelihood's maximum begins."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import logit

from formulasmooth._base import Mask, Vector
from formulasmooth._engine import ResponseRows
from formulasmooth._engine.objective import LinearPredictor
from formulasmooth._families import Family, JointFamily

CLEAR_LOGIT = 3.0
EXACT = 1e-13  # residuals this small beside the response are rounding error


def starting_means(base: Family, y: Vector, prior: Vector) -> Vector:
    """A zero that the family cannot give starts at the mean."""
    return base.start(np.where(base.impossible(y), y.mean(), y), prior)


def starts(family: JointFamily, rows: ResponseRows, free: Mask) -> Iterator[Vector]:
    """Least squares on the link scale, and then a constant mean. Only the ``free`` axes are not zero."""
    prior = np.ones(len(rows.y)) if rows.weights is None else rows.weights
    means = starting_means(family.base, rows.y, prior)
    used = np.flatnonzero(rows.y) if family.zeros else slice(None)
    own, means = rows.take(used), means[used]
    for mu in means, np.full(len(means), np.average(means, weights=prior[used])):
        out = _of_mean(family, own, mu, free)
        fitted = family.mean(own.predictors(out)[0])
        if not family.base.known_dispersion and np.abs(own.y - fitted).max() <= EXACT * np.abs(own.y).max():
            return  # the likelihood is unbounded, so any maximum that is found is rounding error
        with np.errstate(all="ignore"):
            values = family.base.guess(own.y, fitted)
        if not all(0 < value < math.inf for value in values):
            continue
        for linear, parameter, value in zip(own.linear[1:], family.parameters, values, strict=False):
            out += _nearest(linear, parameter.predictor(value), free)
        if family.zeros:  # half of the zeros may be the family's own
            share = (np.sum(rows.y == 0) + 0.5) / (len(rows.y) + 1)
            out += _nearest(rows.linear[-1], logit(share / 2 if family.is_mixture else share), free)
        yield out
        if family.is_mixture:  # or the zeros are extra ones, where they are commonest
            zero = rows.linear[-1]
            out = np.where(np.isin(np.arange(len(out)), zero.places), 0, out)
            yield out + _nearest(zero, np.where(rows.y == 0, CLEAR_LOGIT, -CLEAR_LOGIT), free)


def _of_mean(family: Family, rows: ResponseRows, mu: Vector, free: Mask) -> Vector:
    eta = family.predictor(mu)
    out = _nearest(rows.linear[0], eta, free)
    if not family.link.multiplicative:
        return out
    # The mean of a logarithm is below the logarithm of the mean.
    ratio = mu.mean() / family.mean(rows.predictors(out)[0]).mean()
    return _nearest(rows.linear[0], eta + np.log(ratio), free)


def _nearest(linear: LinearPredictor, values: Any, free: Mask) -> Vector:
    """The coefficients with which one linear predictor is nearest to these values, by least squares."""
    out, kept = np.zeros(len(free)), free[linear.places]
    x, target = linear.x[:, kept], values - (0 if linear.offset is None else linear.offset)
    out[linear.places[kept]] = np.linalg.lstsq(x.T @ x, x.T @ np.broadcast_to(target, len(x)))[0]
    return out
