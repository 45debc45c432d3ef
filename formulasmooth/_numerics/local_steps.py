"""Steps for central differences, chosen for each row from the data's spread and the function's curvature."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from formulasmooth._base import Mask, Matrix, Vector

STEP = 1e-5  # of a scale: near the cube root of the machine epsilon, which suits a central difference
# If the two sides' changes differ by a larger share, the step is too long for six digits.
MOST_ASYMMETRY = 1e-3
SHRINK, TRIES = 100, 8  # how much shorter the next step is, and how many are tried
LEAST_STEP = 1e3  # in units of a value's last place
ROUNDING = 1e-12  # of a function's size; to resolve a smaller curvature, a step would be lost in rounding
JUMP = 0.5  # a change that keeps this share of its size at the shortest step is a jump
PARTS = 10  # the distinct values are cut into this many equal parts, whose widths give the local spread
USUAL = 30  # two spreads within this factor of each other suit the same step


class Sides(NamedTuple):
    """The points below and above each value, the function's change between them, and whether it jumps."""

    below: Vector
    above: Vector
    change: Matrix
    jumps: bool


def first_steps(x: Vector, data: Vector) -> tuple[Vector, Mask]:
    """A step at each x, and whether the data near it are so sparse or so dense that it needs a check.

    The scale is the interquartile range of the distinct values, which no wild value moves. Where the data
    near x are sparser, it is their spread, so that the step is not lost in rounding.
    """
    distinct = np.unique(data[np.isfinite(data)])
    marks = distinct[np.linspace(0, len(distinct) - 1, min(len(distinct), PARTS + 1)).astype(np.intp)]
    typical = np.ptp(np.quantile(distinct, [0.25, 0.75], method="lower")) or np.ptp(distinct) or 1.0
    # This is the distance to the second mark on the nearer side, so it spans a whole part.
    padded = np.r_[-np.inf, -np.inf, marks, np.inf, np.inf]
    local = np.minimum(x - padded[marks.searchsorted(x, "right")], padded[marks.searchsorted(x) + 3] - x)
    local = np.where(np.isfinite(local), local, typical)
    step = _representable(x, STEP * np.maximum(local, typical))
    return step, step > USUAL * STEP * np.minimum(local, typical)


def _representable(x: Vector, step: Vector) -> Vector:
    """A step that can be added to x and taken from it without rounding, however large x is."""
    size = np.abs(x)
    return (size + np.maximum(step, LEAST_STEP * np.spacing(size))) - size


def steps_for_any_function(x: Vector, data: Vector) -> Vector:
    """Steps for a function that may round in proportion to x, as ``log(x)`` does, and not to x's spread.

    Truncation and rounding then balance at a step that grows as the cube root of x over that spread.
    """
    step, _ = first_steps(x, data)
    return _representable(x, step * np.cbrt(np.maximum(1, STEP * np.abs(x) / step)))


def checked_sides(function: Callable[[Vector], Matrix], x: Vector, centre: Matrix, first: Vector) -> Sides:
    """Points about each x between which the function is straight. ``centre`` is its (n, k) values at x.

    A step is shortened where the function curves sharply or is undefined, as a logarithm is near 0. At a jump
    it is taken on the other side only.
    """
    step, longest = first, None
    for _ in range(TRIES):
        down, up = centre - function(x - step), function(x + step) - centre
        sizes = np.array([np.abs(down).sum(axis=1), np.abs(up).sum(axis=1)])
        longest = sizes if longest is None else longest
        allowed = MOST_ASYMMETRY * sizes.sum(axis=0) + ROUNDING * np.abs(centre).sum(axis=1)
        rough = ~((np.abs(up - down).sum(axis=1) <= allowed) & np.isfinite(allowed))
        if not rough.any():
            return Sides(x - step, x + step, down + up, False)
        step = np.where(rough, _representable(x, step / SHRINK), step)
    # These rows are at a corner, a jump or an end, where a short step is no help.
    assert longest is not None
    jumps = rough & (sizes > JUMP * longest)
    back, forward = np.where(jumps, 0, np.where(rough, first, step))
    below, above = x - back, x + forward
    return Sides(below, above, function(above) - function(below), bool(jumps.any()))
