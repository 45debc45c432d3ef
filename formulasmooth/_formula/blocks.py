"""The variables and columns of each term. patsy's matrix defines them, and ``TermBlock.fill`` is faster."""

import math
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import patsy

from formulasmooth._base import Error, Matrix, Positions, cached
from formulasmooth._formula.contrasts import Coding, Contrast
from formulasmooth._formula.values import as_factor, label, numbers

# The rows are already complete, so patsy need not search them for missing values.
_NO_MISSING_VALUES = patsy.NAAction("raise", NA_types=[])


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
            out[:, self.start : self.start + self.width] = entries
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
