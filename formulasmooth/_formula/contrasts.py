"""How a factor's levels become columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
import patsy

from formulasmooth._base import Error, Matrix, listing, require_memory
from formulasmooth._formula.values import constants, describe, label, numbered

_MAX_POLYNOMIAL_LEVELS = 95  # R's limit: higher powers of the scores lose all accuracy
_WORKING_COPIES = 3  # of a square contrast matrix, while patsy computes it


@dataclass(frozen=True, repr=False)
class Contrast:
    """A choice of coding, made before the levels are known."""

    kind: str  # Treatment, Sum, Helmert, Poly or Matrix
    option: Any = None  # the reference level, the omitted level, the scores or an OwnContrasts

    def __repr__(self) -> str:
        return "a matrix of constants" if self.kind == "Matrix" else f"the contrast {self.kind}"


class OwnContrasts(NamedTuple):
    """A user's contrast matrix."""

    rows: tuple[tuple[float, ...], ...]
    names: tuple[str, ...] = ()  # of its columns
    levels: tuple[str, ...] = ()  # of its rows. Without them, the rows are in the order of the levels
    how_many: int | None = None  # the number of columns to use, by default one fewer than the levels


def own_contrasts(matrix: Any, names: Sequence[Any] = (), levels: Sequence[Any] = ()) -> Contrast:
    """The contrast for a matrix with a row for each level."""
    try:
        numbers = np.array(matrix, dtype=float, ndmin=2)
    except (TypeError, ValueError):
        numbers = np.empty(0)
    if numbers.ndim != 2 or not (numbers.size and np.isfinite(numbers).all()):
        raise Error("A contrast matrix must hold finite numbers, in columns of one length.")
    rows = tuple(map(tuple, numbers.tolist()))
    return Contrast("Matrix", OwnContrasts(rows, tuple(map(str, names)), tuple(map(label, levels))))


def polynomial(scores: Any = None) -> Contrast:
    return Contrast("Poly", None if scores is None else tuple(constants("scores", scores).tolist()))


class Coding(NamedTuple):
    """A factor's columns. Without a matrix, they are indicators of every level except the reference."""

    suffixes: tuple[str, ...]
    reference: int | None = None
    matrix: Matrix | None = None

    def dense(self) -> Matrix:
        """The contrast matrix, of shape (levels, columns)."""
        if self.matrix is not None:
            return self.matrix
        omitted = [] if self.reference is None else [self.reference]
        return np.delete(np.eye(len(self.suffixes) + len(omitted)), omitted, axis=1)


def level_position(labels: tuple[str, ...], level: Any, first: int = 0) -> int:
    """The position of a level that is given by its label, or else by its number counted from ``first``."""
    if isinstance(level, str | float | bool) and label(level) in labels:
        return labels.index(label(level))
    lowest = first or -len(labels)  # counted from 0, a negative number runs back from the last level
    if isinstance(level, float) and level.is_integer() and lowest <= level < first + len(labels):
        return int(level - first) % len(labels)
    raise Error(f"{describe(level)} is not among the levels, {listing([repr(text) for text in labels], 10)}.")


def code(labels: tuple[str, ...], contrast: Contrast | None) -> Coding:
    """The columns, one fewer than the levels, for a term whose margin is in the model."""
    if contrast is None or contrast.kind == "Treatment":
        at = 0 if contrast is None or contrast.option is None else level_position(labels, contrast.option)
        return Coding(labels[:at] + labels[at + 1 :], reference=at)
    size, option = len(labels), contrast.option
    require_memory(_WORKING_COPIES * size**2, f"The contrasts of {size:,} levels", "Use treatment contrasts.")
    if contrast.kind == "Matrix":
        return _own_coding(labels, option)
    suffixes = numbered(size - 1)
    if contrast.kind == "Sum":
        coder = patsy.Sum(None if option is None else level_position(labels, option))
    elif contrast.kind == "Helmert":
        coder = patsy.Helmert()
    else:
        if size > _MAX_POLYNOMIAL_LEVELS:
            raise Error(
                f"Polynomial contrasts allow {_MAX_POLYNOMIAL_LEVELS} levels, and this ordered factor has "
                f"{size}. Use factor(..., ordered=FALSE), or a number."
            )
        if option is not None and not len(set(option)) == len(option) == size * np.isfinite(option).all():
            raise Error(f"scores must be {size} different numbers, one for each level.")
        coder = patsy.Poly(option)
        suffixes = (".L", ".Q", ".C", *(f"^{degree}" for degree in range(4, size)))[: size - 1]
    return Coding(suffixes, matrix=coder.code_without_intercept(list(range(size))).matrix)


def _own_coding(labels: tuple[str, ...], own: OwnContrasts) -> Coding:
    """As in R, too few columns are completed by others that are orthogonal to them and to the constant."""
    size, matrix = len(labels), np.array(own.rows)
    if len(matrix) != size or (own.levels and set(own.levels) != set(labels)):
        given = f"the rows {listing(own.levels, 10)}" if own.levels else f"{len(matrix)} rows"
        fault = f"The contrast matrix has {given}, but the data have the {size} levels {listing(labels, 10)}."
        raise Error(f"{fault} Give it a row for each level, and a column for each contrast.")
    if own.levels:
        matrix = matrix[[own.levels.index(level) for level in labels]]
    if (count := own.how_many or size - 1) >= size:
        raise Error(f"how.many is {count}, but {size} levels have at most {size - 1} contrasts.")
    given_columns = np.column_stack([np.ones(size), matrix[:, :count]])
    width, sizes = given_columns.shape[1], np.abs(given_columns).max(axis=0)
    if not sizes.all() or np.linalg.matrix_rank(given_columns / sizes) < width:
        raise Error("A column of the contrast matrix is a constant plus a combination of others. Drop it.")
    rest = np.linalg.qr(given_columns, mode="complete")[0][:, width : count + 1]
    suffixes = tuple(name or number for name, number in zip_longest(own.names[:count], numbered(count)))
    if len(set(suffixes)) < count:
        raise Error(f"The contrasts are named {listing(suffixes, 10)}. Give each a name of its own.")
    return Coding(suffixes, matrix=np.hstack([given_columns[:, 1:], rest]))
