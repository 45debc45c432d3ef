"""Whether one model lies within another, judged by the numbers and not by the formulas' text."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from formulasmooth._base.arrays import Vector
from formulasmooth._base.errors import Error
from formulasmooth._formula import ModelFrame
from formulasmooth._models.glm.result import GlmFit
from formulasmooth._models.projection import aliasing_limits
from formulasmooth._numerics.qr import QRFactor, each_block, reduce
from formulasmooth._numerics.rank import column_norms, solve
from formulasmooth._results.partitioned import Partitioned
from formulasmooth._tools.inference.terms import Unpenalised
from formulasmooth._tools.partitioned import joint_factor

TOLERANCE = 1e-6  # the share of a vector that may lie outside a model; single precision leaves less


def require_nested(fits: Sequence[Unpenalised]) -> None:
    """Refuse unless each model is nested with the next one, and within the largest."""
    kinds = [
        f"{fit.family} glm with the {fit.link} link" if isinstance(fit, GlmFit) else "lm" for fit in fits
    ]
    if len(distinct := list(dict.fromkeys(kinds))) > 1:
        raise Error(
            f"The models are not nested, as they are of different kinds: {'; '.join(distinct)}. "
            "Fit them with one family and link, or rank them with fs.compare."
        )
    order = sorted(range(len(fits)), key=lambda i: -fits[i].edf)
    pairs = {(max(pair, key=order.index), min(pair, key=order.index)) for pair in pairwise(range(len(fits)))}
    # Nesting is transitive, so only a model that no neighbour holds is checked against the largest.
    pairs |= {(i, order[0]) for i in set(order[1:]) - {small for small, _ in pairs}}
    for small, large in sorted(pairs):
        if not _nested(fits[small], fits[large]):
            raise Error(
                f"The models are not nested: model {small + 1} ({fits[small].formula}) is no special case of "
                f"model {large + 1} ({fits[large].formula}), so no test applies. Rank them with fs.compare."
            )


def _nested(small: Unpenalised, large: Unpenalised) -> bool:
    if isinstance(small, Partitioned) and isinstance(large, Partitioned):
        factor = joint_factor(small, large, _with_probes)
        return factor is not None and _spanned(small, large, factor)
    return _written_within(small._frame, large._frame) or _spanned(small, large, _with_probes(small, large))


def _offset(frame: ModelFrame) -> Vector:
    return np.zeros(len(frame.rows)) if frame.rows.offset is None else frame.rows.offset


def _written_within(small: ModelFrame, large: ModelFrame) -> bool:
    """The usual case, which needs no arithmetic: the same variables, in some of the same terms."""
    a, b = small.design, large.design
    return (
        a.intercept <= b.intercept
        and {term.variables for term in a.terms} <= {term.variables for term in b.terms}
        and all(np.array_equal(small.rows.values[v.name], large.rows.values[v.name]) for v in a.variables)
        and np.array_equal(_offset(small), _offset(large))
    )


def _with_probes(small: Unpenalised, large: Unpenalised) -> QRFactor:
    """The large model's columns, with a random direction of the small one and the gap in their offsets."""
    inner, outer, design = small._smoother, large._smoother, large._frame.design
    direction = inner.root @ np.random.default_rng(0).normal(size=(inner.root.shape[1], 1))
    probe = np.vstack(
        list(each_block(lambda rows: inner.rotated(inner.points[rows], direction), inner.points.shape))
    )
    offsets = _offset(small._frame), _offset(large._frame)
    gap = np.where(np.isclose(*offsets, rtol=1e-12, atol=0), 0, offsets[0] - offsets[1])
    return reduce(
        outer.points,
        np.column_stack([probe, gap]),
        small._frame.weights,
        intercept=design.intercept,
        order=outer.order,
    )


def _spanned(small: Unpenalised, large: Unpenalised, factor: QRFactor) -> bool:
    """Whether the large model's columns give both probes."""
    solution = solve(factor, aliasing_limits(large._frame.design))
    rounding = 1e-15 * (solution.condition + small._smoother.solution.condition)
    return bool((np.sqrt(solution.rss) <= (TOLERANCE + rounding) * column_norms(factor.y)).all())
