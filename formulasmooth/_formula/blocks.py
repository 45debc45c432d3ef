"""How variables and levels become a term's columns. patsy's matrix defines them, and ``fill`` is faster."""

import math
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import product, zip_longest
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import patsy

from formulasmooth._base import Error, Matrix, Positions, cached, listing, require_memory
from formulasmooth._formula.values import as_factor, constants, describe, label, numbered, numbers

_MAX_POLYNOMIAL_LEVELS = 95  # R's limit: higher powers of the scores lose all accuracy
_WORKING_COPIES = 3  # of a square contrast matrix, while patsy computes it
# The rows are already complete, so patsy need not search them for missing values.
_NO_MISSING_VALUES = patsy.NAAction("raise", NA_types=[])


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


@dataclass(frozen=True)
class Variable:
    """A column or an expression of columns: a number, several numbers or a factor."""

    name: str  # as typed
    sources: tuple[str, ...]  # the columns of the data that it reads
    levels: tuple[Any, ...] | None = None
    contrast: Contrast | None = None  # None is treatment coding against the first level
    suffixes: tuple[str, ...] = ("",)  # of a numeric variable's columns

    @cached
    def labels(self) -> tuple[str, ...]:
        """The levels as text."""
        return tuple(map(label, self.levels or ()))

    def encode(self, value: Any) -> Any:
        """Evaluated values as floats, or as codes into the levels."""
        if self.levels is not None:
            return as_factor(value).codes_in(self.labels, self.name)
        array = numbers(value)
        if (width := array.shape[1] if array.ndim == 2 else 1) != len(self.suffixes):
            raise Error(f"{self.name} had {len(self.suffixes)} columns at the fit, but here it has {width}.")
        return array.ravel() if array.ndim > width else array


def combination_keys(factors: tuple[Variable, ...], values: dict[str, Any]) -> Positions:
    """One number for each row's combination of levels."""
    keys = values[factors[0].name].astype(np.intp)
    for factor in factors[1:]:
        keys *= len(factor.labels)
        keys += values[factor.name]
    return keys


class Part(NamedTuple):
    """One variable of a term. A numeric variable has no coding."""

    name: str
    suffixes: tuple[str, ...]
    coding: Coding | None = None

    def column_name(self, suffix: str) -> str:
        """The variable's name and the suffix. The suffixes of ``i()``, such as year::2010, stand alone."""
        return suffix if "::" in suffix and self.name.startswith(("i(", "i (")) else self.name + suffix


@dataclass(frozen=True)
class TermBlock:
    """A term's columns: every product of one column from each part, with the first part changing fastest."""

    start: int
    parts: tuple[Part, ...]

    @cached
    def width(self) -> int:
        return math.prod(len(part.suffixes) for part in self.parts)

    def column_names(self) -> list[str]:
        backwards = [list(map(part.column_name, part.suffixes)) for part in reversed(self.parts)]
        return [":".join(reversed(names)) for names in product(*backwards)]

    @cached
    def _plan(self) -> tuple[list[Any], list[Any], Any]:
        """The dense parts, the indicator parts, and the columns for the products of the dense parts.

        A row has at most one nonzero among a factor's indicators. So each level needs only the offset of
        its column, and a multiplier that is 0 for the reference level and 1 for the others.
        """
        dense, indicators = [], []
        columns, stride = np.array([self.start]), 1
        for name, suffixes, coding in self.parts:
            places = stride * np.arange(len(suffixes))
            if coding is None or coding.matrix is not None:
                dense.append((name, coding and coding.matrix))
                columns = np.add.outer(places, columns).ravel()
            elif (at := coding.reference) is None:
                indicators.append((name, places, np.ones(len(places))))
            else:
                shifts = np.concatenate([places[:at], [0], places[at:]])
                indicators.append((name, shifts, (np.arange(len(shifts)) != at).astype(float)))
            stride *= len(suffixes)
        return dense, indicators, columns

    def fill(self, values: dict[str, Any], rows: Any, out: Matrix) -> None:
        """Write the term's columns for these rows into ``out``, which has shape (len(rows), p)."""
        if self.width == len(self.parts) == 1 and not self.parts[0].coding:  # a plain copy of a variable
            out[:, self.start] = values[self.parts[0].name][rows]
            return
        dense, indicators, columns = self._plan
        entries: Any = None
        for name, contrasts in dense:
            x = values[name][rows] if contrasts is None else contrasts[values[name][rows]]
            x = x[:, None] if x.ndim == 1 else x
            if entries is not None:
                x = (x[:, :, None] * entries[:, None, :]).reshape(len(x), x.shape[1] * entries.shape[1])
            entries = x
        if not indicators:
            out[:, self.start : self.start + self.width] = 1.0 if entries is None else entries
            return
        for name, shifts, present in indicators:
            codes = values[name][rows, None]
            columns = columns + shifts.take(codes)
            entries = present.take(codes) if entries is None else entries * present.take(codes)
        out[:, self.start : self.start + self.width] = 0.0
        out[np.arange(len(out))[:, None], columns] = entries


@lru_cache(maxsize=128)  # pandas validates categories slowly, and refits meet the same ones again
def _dtype(labels: tuple[str, ...]) -> pd.CategoricalDtype:
    return pd.CategoricalDtype(pd.Index(labels, dtype=object))


class _PatsyFactor:
    """A variable under patsy's factor protocol. ``read(data)`` gives its numbers or its level codes."""

    origin = None

    def __init__(self, variable: Variable, read: Callable[[Any], Any]) -> None:
        self.variable, self.read = variable, read

    def __repr__(self) -> str:
        return f"Factor({self.name()!r})"

    def name(self) -> str:
        name = self.variable.name
        return "`Intercept`" if name == "Intercept" else name  # patsy reserves this name for the constant

    def eval(self, state: Any, data: Any) -> Any:
        if self.variable.levels is None:
            return self.read(data)
        # patsy takes the codes of a Categorical at once, but converts any other array row by row.
        return pd.Categorical.from_codes(self.read(data), dtype=_dtype(self.variable.labels), validate=False)

    def info(self) -> patsy.FactorInfo:
        if self.variable.levels is None:
            return patsy.FactorInfo(self, "numerical", {}, num_columns=len(self.variable.suffixes))
        return patsy.FactorInfo(self, "categorical", {}, categories=self.variable.labels)


def build_matrix(info: patsy.DesignInfo, values: dict[str, Any], n: int) -> Matrix:
    """The (n, p) model matrix of complete rows, from the values of their variables."""
    data = values if info.factor_infos else pd.DataFrame(index=range(n))  # patsy must learn n somewhere
    matrix = np.asarray(patsy.build_design_matrices([info], data, _NO_MISSING_VALUES)[0])
    matrix += 0.0  # an indicator of 0 times a negative number is -0.0, which would print with its sign
    return matrix


def design_info(design: Any, read: Callable[[Variable, Any], Any]) -> patsy.DesignInfo:
    """A ``Design`` in patsy's form. patsy gets each variable from ``read(variable, data)``."""
    blocks: Sequence[TermBlock] = design.blocks
    in_terms = {part.name for block in blocks for part in block.parts}
    factors = {v.name: _PatsyFactor(v, partial(read, v)) for v in design.variables if v.name in in_terms}
    codings = OrderedDict({patsy.INTERCEPT: [patsy.SubtermInfo([], {}, 1)]} if design.intercept else {})
    for block in blocks:
        term = patsy.Term([factors[part.name] for part in block.parts])
        coded = {factors[part.name]: part.coding for part in block.parts if part.coding}
        contrasts = {key: patsy.ContrastMatrix(own.dense(), list(own.suffixes)) for key, own in coded.items()}
        codings[term] = [patsy.SubtermInfo(term.factors, contrasts, block.width)]

    # patsy needs unique names, but R's can collide, as level 1 of a factor g does with a column g1.
    own = {":".join(part.name for part in b.parts): b.start if b.width == 1 else -1 for b in blocks}
    own["Intercept"] = -1
    names = design.column_names
    unique = [name if own.setdefault(name, at) == at else f"{name}[{at}]" for at, name in enumerate(names)]
    return patsy.DesignInfo(unique, {factor: factor.info() for factor in factors.values()}, codings)
