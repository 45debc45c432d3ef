"""Cubic regression splines, natural or cyclic (Wood 2017, sections 5.3.1 and 5.3.2). R: ``"cr"``, ``"cc"``.

The coefficients are the values at the knots, and the penalty is the integral of the squared curvature.
"""

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from formulasmooth._base import Error, Vector
from formulasmooth._numerics import Knots, distinct
from formulasmooth._terms.bases.piecewise import DEFAULT_K, Piecewise, require_distinct, spline_basis
from formulasmooth._terms.bases.protocol import Margin, PenalisedBasis


def cubic(margin: Margin, cyclic: bool = False) -> PenalisedBasis:
    """A spline with ``k`` knots, by default at evenly spaced quantiles of the distinct values."""
    at, can_grow = _knots(margin, cyclic)
    knots, k = Knots(at), len(at)
    h = knots.widths[:, None]
    # Each of these maps free numbers to all knots. A cycle's last knot is its first.
    value = np.eye(k - 1)[np.r_[: k - 1, 0]] if cyclic else np.eye(k)
    bent = value if cyclic else value[:, 1:-1]
    left, right, chord = bent[:-1], bent[1:], np.diff(value, axis=0) / h
    # The slope is continuous if ``gram @ curvature`` equals the change in the chords' slopes at each knot.
    gram = left.T @ (h * (left / 3 + right / 6)) + right.T @ (h * (left / 6 + right / 3))
    factor = cholesky(gram)
    root = solve_triangular(factor, (left - right).T @ chord, trans="T")
    curvature = bent @ solve_triangular(factor, root)
    slope = chord - h * (curvature[:-1] / 3 + curvature[1:] / 6)
    functions = Piecewise.of(knots, value, slope, curvature, cyclic)
    return spline_basis(functions, margin.values[0], root, 1 if cyclic else 2, can_grow)


def _knots(margin: Margin, cyclic: bool) -> tuple[Vector, bool]:
    """The knots, and whether there could be more."""
    [x], [name], [given], k = margin.values, margin.names, margin.knots, margin.k or DEFAULT_K
    least = 4 if cyclic else 3
    if given is not None and not (cyclic and len(given) == 2):
        at = distinct(given)
        if not len(given) == len(at) == k:
            ends = ", or the two ends of the cycle" if cyclic else ""
            raise Error(
                f"{margin.term} has k={k}, but knots= gives {len(given)} knots for {name}, {len(at)} of them "
                f"distinct. Give k distinct knots{ends}."
            )
        require_distinct(margin, k, k, least)
        return at, False
    if given is not None:
        if x.min() < given.min() or x.max() > given.max():
            raise Error(
                f"knots= makes the cycle of {name} run from {given.min():g} to {given.max():g}, but {name} "
                f"runs from {x.min():g} to {x.max():g}. Widen the cycle, or take {name} modulo its length."
            )
        x = np.r_[given, x]
    values = distinct(x)
    require_distinct(margin, k, len(values), least)
    rank, part = np.divmod(np.linspace(0, len(values) - 1, k), 1)
    below, above = (values.take(rank.astype(np.intp) + step, mode="clip") for step in (0, 1))
    return below + part * (above - below), k < len(values)
