"""The axes along which a model's coefficients are estimated, whatever the units and origins of its data."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from formulasmooth._base import Matrix, Vector
from formulasmooth._formula import Design
from formulasmooth._numerics import QRFactor, column_norms, solve, triangle_of, unshift
from formulasmooth._numerics.rank import DOUBLE_LIMIT
from formulasmooth._smoothing import Relations
from formulasmooth._state.normal import aliasing_limits, warn_if_doubtful
from formulasmooth._terms.penalties import Penalties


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
