"""The axes along which coefficients are estimated, whatever their units, and where the search begins."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.special import logit

from formulasmooth._base import Mask, Matrix, Vector
from formulasmooth._engine import LinearPredictor, ResponseRows
from formulasmooth._families import Family, JointFamily
from formulasmooth._formula import Design
from formulasmooth._numerics import DOUBLE_LIMIT, QRFactor, column_norms, solve, triangle_of, unshift
from formulasmooth._smoothing.basis import Relations
from formulasmooth._state.normal import aliasing_limits, warn_if_doubtful
from formulasmooth._terms.penalties import Penalties

CLEAR_LOGIT = 3.0
EXACT = 1e-13  # residuals this small beside the response are rounding error


class PartAxes(NamedTuple):
    """Those of one linear predictor. Its columns along each of them have a mean square of ``unit**2``."""

    penalties: Penalties  # without the aliased axes. The unpenalised ones are orthogonal
    log_volume: float  # the logarithm of the determinant of their map to the unpenalised columns
    relations: Relations | None


def part_axes(
    factor: QRFactor,
    total_weight: float,
    design: Design,
    whole: Penalties,
    span: slice,
    unit: float = 1.0,
    within: Callable[[Matrix, Vector], tuple[QRFactor, Vector]] | None = None,
) -> PartAxes:
    """The factor and the design are those of the columns ``span`` of a basis with these penalties.

    From some axes and their limits, ``within`` gives both for what absorbed factors leave of them.
    """
    own, ordinary = whole.along(np.flatnonzero(whole.axes[span].any(axis=0))), len(design.column_names)
    axes, free, size = own.axes[span], np.flatnonzero(own.free), unit * math.sqrt(total_weight)
    limits = np.pad(aliasing_limits(design), (0, len(free) - ordinary), constant_values=DOUBLE_LIMIT)
    unpenalised = QRFactor(triangle_of(factor.x @ axes[:, free]), factor.shift @ axes[:, free], factor.n)
    solution = solve(*within(axes[:, free], limits)) if within else solve(unpenalised, limits)
    warn_if_doubtful(design, replace(solution, doubtful=solution.doubtful[solution.doubtful < ordinary]))

    penalised = np.flatnonzero(~own.free)
    lengths = column_norms(factor.x @ axes[:, penalised])
    scales = size / np.where(lengths > 0, lengths, 1)
    own, change = own.along(np.r_[penalised, free[solution.kept]]), size * solution.inverse
    axes = own.axes @ block_diag(np.diag(scales), change)
    axes[span] = unshift(axes[span], factor.shift)
    members = own.members * np.pad(scales**2, (0, solution.rank))[:, None]
    columns = factor.of_columns(slice(ordinary))
    relations = Relations.of(columns, solve(columns, limits[:ordinary]), total_weight)
    volume = float(np.log(np.abs(change.diagonal())).sum())
    return PartAxes(replace(own, axes=axes, members=members), volume, relations)


def joined(parts: Sequence[Penalties], integrated: Sequence[bool]) -> tuple[Penalties, int]:
    """The axes of all the parts, and how many of them are integrated over.

    The penalised axes come first, and then the others of each part that is ``integrated``.
    """
    axes, members = np.hstack([own.axes for own in parts]), np.vstack([own.members for own in parts])
    owners = np.concatenate([own.owners for own in parts])
    whole = replace(parts[0], axes=axes, members=members, owners=owners)
    ranks = whole.free * np.repeat(2 - np.array(integrated), [len(own.owners) for own in parts])
    return whole.along(np.argsort(ranks, kind="stable")), int(np.sum(ranks < 2))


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
