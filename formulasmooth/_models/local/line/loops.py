"""The inner loops of one local fit in one predictor, over a short list of points.

The terms are ``1``, ``d - z[0]``, ``(d - z[0]) (d - z[1])`` and so on, as in ``Polynomials``.
"""

import math

import numpy as np

from formulasmooth._base import Matrix, Vector
from formulasmooth._base.jit import inner, inner_sums
from formulasmooth._numerics import EPSILON, GAUSSIAN_REACH

TERMS = 4  # The highest degree is cubic.
LEAST_DIAGONAL = 1e-280  # A term with a smaller sum of squares is dropped, as its inverse could overflow.
# Degree 13 gives exp to full precision on [-log(2) / 2, log(2) / 2].
_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(13, -1, -1))
_LOG_2 = math.log(2)


@inner
def compact_kernel(d: Vector, at: float, radius: float, power: int, exponent: int, out: Vector) -> None:
    """``(1 - u**power)**exponent`` at points inside the window."""
    scale = 1 / radius
    for j in range(len(d)):
        u = abs(d[j] - at) * scale
        base = 1 - u * (u if power > 1 else 1.0) * (u if power > 2 else 1.0)
        value = base if exponent > 0 else 1.0
        out[j] = value * (base if exponent > 1 else 1.0) * (base if exponent > 2 else 1.0)


@inner
def gaussian_kernel(d: Vector, at: float, sd: float, nearest: float, out: Vector) -> None:
    """The Gaussian, relative to its value at the nearest row. The library's ``exp`` does not vectorise."""
    scale, least = 1 / sd, -0.5 * GAUSSIAN_REACH**2
    for j in range(len(d)):
        gap = abs(d[j] - at)
        wanted = -0.5 * ((gap - nearest) * scale) * ((gap + nearest) * scale)
        log = wanted if wanted > least else least
        twos = np.floor(log * (1 / _LOG_2) + 0.5)
        rest = log - twos * _LOG_2
        odd, even = _EXP_SERIES[:2]  # Two Horner chains run in parallel on the processor.
        for k in range(2, len(_EXP_SERIES), 2):
            odd, even = odd * (rest * rest) + _EXP_SERIES[k], even * (rest * rest) + _EXP_SERIES[k + 1]
        # Multiply by 2**twos, built by writing the exponent bits of a float.
        value = (even + rest * odd) * np.int64((np.int64(np.int32(twos)) + 1023) << 52).view(np.float64)
        out[j] = value if wanted >= least else 0.0


@inner
def choose_centres(d: Vector, kernel: Vector, local_weights: Vector, degree: int, z: Vector) -> None:
    """Set each centre ``z[k]`` to the point where term k has its largest weighted square."""
    z[:] = 0
    for k in range(degree):
        largest = -1.0
        for j in range(len(d)):
            term = (d[j] - z[0] if k > 0 else 1.0) * (d[j] - z[1] if k > 1 else 1.0)
            size = abs(kernel[j] * local_weights[j]) * term * term
            if size > largest:
                largest, z[k] = size, d[j]


@inner_sums
def gram(d: Vector, kernel: Vector, local_weights: Vector, degree: int, z: Vector, g: Matrix) -> None:
    """Write the weighted Gram matrix of the terms into ``g`` (4, 4)."""
    g00 = g01 = g11 = g02 = g12 = g22 = g03 = g13 = g23 = g33 = 0.0
    z0, z1, z2 = z[0], z[1], z[2]
    for j in range(len(d)):
        w = kernel[j] * local_weights[j]
        p1 = d[j] - z0
        g00, g01, g11 = g00 + w, g01 + w * p1, g11 + w * p1 * p1
        if degree > 1:
            p2 = p1 * (d[j] - z1)
            g02, g12, g22 = g02 + w * p2, g12 + w * p2 * p1, g22 + w * p2 * p2
            if degree > 2:
                p3 = p2 * (d[j] - z2)
                g03, g13, g23, g33 = g03 + w * p3, g13 + w * p3 * p1, g23 + w * p3 * p2, g33 + w * p3 * p3
    g[0, 0], g[0, 1], g[0, 2], g[0, 3] = g00, g01, g02, g03
    g[1, 0], g[1, 1], g[1, 2], g[1, 3] = g01, g11, g12, g13
    g[2, 0], g[2, 1], g[2, 2], g[2, 3] = g02, g12, g22, g23
    g[3, 0], g[3, 1], g[3, 2], g[3, 3] = g03, g13, g23, g33


@inner
def invert(g: Matrix, degree: int) -> float:
    """Invert the leading block of ``g`` in place, and zero the rest.

    Returns an estimate of the condition number: the trace of the inverse, after scaling to a unit diagonal.
    """
    diagonal = (abs(g[0, 0]), abs(g[1, 1]), abs(g[2, 2]), abs(g[3, 3]))
    for k in range(degree + 1):
        inverse = 1 / max(g[k, k], EPSILON * diagonal[k]) if diagonal[k] > LEAST_DIAGONAL else 0.0
        g[k, k] = 1
        row = (g[k, 0] * inverse, g[k, 1] * inverse, g[k, 2] * inverse, g[k, 3] * inverse)
        for i in range(TERMS):
            factor, g[i, k] = g[i, k], 0
            for j in range(TERMS):
                g[i, j] -= factor * row[j]
        for j in range(TERMS):
            g[k, j] = row[j]
    for k in range(degree + 1, TERMS):
        for j in range(TERMS):
            g[k, j] = g[j, k] = 0
    return diagonal[0] * g[0, 0] + diagonal[1] * g[1, 1] + diagonal[2] * g[2, 2] + diagonal[3] * g[3, 3]


@inner_sums
def make_row(d: Vector, kernel: Vector, variance_weights: Vector, z: Vector, c: Vector, row: Vector) -> float:
    """The row of S per unit of weight, which is the kernel times a polynomial. Returns its variance."""
    z0, z1, z2, c0, c1, c2, c3, variance = z[0], z[1], z[2], c[0], c[1], c[2], c[3], 0.0
    for j in range(len(d)):
        row[j] = entry = kernel[j] * (c0 + (d[j] - z0) * (c1 + (d[j] - z1) * (c2 + (d[j] - z2) * c3)))
        variance += variance_weights[j] * entry * entry
    return variance


@inner_sums
def dot(a: Vector, b: Vector) -> float:
    total = 0.0
    for j in range(len(a)):
        total += a[j] * b[j]
    return total
