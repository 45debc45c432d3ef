"""The weights by which a fit resists outliers. ``u`` is a residual over the cut-off times the scale."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from formulasmooth._base import Vector

EXACT_FIT = 1e-10  # a median residual below this share of the response's spread is rounding error


class Psi(NamedTuple):
    """An influence function, as ``psi(u) / u`` and its slope. R: ``MASS::psi.huber``, ``psi.bisquare``."""

    weight: Callable[[Vector], Vector]
    slope: Callable[[Vector], Vector]
    cutoff: float  # in standard deviations; it gives 95% efficiency if the errors are normal


def bisquare(u: Vector) -> Vector:
    """Tukey's weight, which falls smoothly to 0 at the cut-off."""
    return (1 - np.minimum(np.abs(u), 1) ** 2) ** 2


def _bisquare_slope(u: Vector) -> Vector:
    squared = np.minimum(np.abs(u), 1) ** 2
    return (1 - squared) * (1 - 5 * squared)


PSI = {
    "huber": Psi(lambda u: 1 / np.maximum(np.abs(u), 1), lambda u: (np.abs(u) <= 1).astype(float), 1.345),
    "bisquare": Psi(bisquare, _bisquare_slope, 4.685),
}


def median(values: Vector) -> float:
    """``np.median`` from one selection, which is several times as quick as the two or three that it makes."""
    half = len(values) // 2
    parted = np.partition(values, half)
    return float(parted[half] if len(values) % 2 else (parted[:half].max() + parted[half]) / 2)


def typical_deviation(y: Vector) -> float:
    """The median distance from the median, among the values that differ from it. It is 0 for a constant."""
    distance = np.abs(y - median(y))
    return median(distance[distance > 0]) if distance.any() else 0.0


def rounding_level(y: Vector) -> float:
    """The size of residual that is only rounding error. Gross outliers do not raise it."""
    return EXACT_FIT * (typical_deviation(y) or np.inf)
