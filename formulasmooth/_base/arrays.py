"""Names for the shapes of arrays, and a few small reductions."""

from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

Vector: TypeAlias = NDArray[np.float64]
Matrix: TypeAlias = NDArray[np.float64]
Positions: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]

WHOLE_TOLERANCE = 1e-7  # R's dpois and dbinom take a number this near an integer for that integer


class Points(Protocol):
    """A matrix that need only exist a block of rows at a time. An array is one."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __len__(self) -> int: ...

    def __getitem__(self, rows: Any, /) -> Any:
        """The rows of a slice or of an array of positions, as a matrix."""


def dot(a: Vector, b: Vector) -> float:
    """``a @ b`` without BLAS, whose threads would keep spinning afterwards and slow the next task."""
    return float(np.einsum("i,i", a, b))


def example_rows(codes: Positions) -> Positions:
    """The last row that has each code from 0 to the largest, or row 0 for a code that none has."""
    rows = np.zeros(codes.max(initial=-1) + 1, dtype=np.intp)
    rows[codes] = np.arange(len(codes))
    return rows


def sorted_quartiles(ordered: Vector) -> list[float]:
    """The minimum, the three quartiles and the maximum of ascending values. R: ``quantile``."""
    out = []
    for quarter in range(5):
        below, part = divmod(quarter * (len(ordered) - 1), 4)
        low = float(ordered[below])
        out.append(low + part / 4 * (float(ordered[below + 1]) - low) if part else low)
    return out


def are_whole(values: Vector, tolerance: float = WHOLE_TOLERANCE) -> bool:
    """Whether all the values are whole numbers, apart from rounding error."""
    return bool((np.abs(values - np.round(values)) <= tolerance + 4 * np.finfo(float).eps * values).all())
