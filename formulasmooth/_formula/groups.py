"""Grouping factors, which have a code for each row and no columns, so any number of levels."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._base import Error, Matrix, Positions, Vector, cached
from formulasmooth._formula import values as kinds
from formulasmooth._formula.blocks import TermBlock, Variable

# Whole numbers are coded through a table of their range, unless it has more than this many cells per row.
_CELLS_PER_ROW = 4


@dataclass(frozen=True, eq=False)
class Grouping:
    """A grouping factor: the values of one variable, or the combinations of several, that the fit had."""

    name: str  # lme4's
    variables: tuple[str, ...]
    values: tuple[pd.Index, ...]  # the distinct values of each variable, in R's order
    # For each variable after the first, the sorted pairs of the combination so far and that variable's code.
    pairs: tuple[Positions, ...]
    # For each variable that has an absorbed slope, its least value in each level. Measured from there, a
    # calendar year loses no digits, and one that is constant within a level is exactly zero.
    origins: Mapping[str, Vector] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.pairs[-1] if self.pairs else self.values[0])

    @property
    def key(self) -> str:
        """The name of its codes among evaluated variables. No variable's name begins with a bar."""
        return f"|{self.name}"

    @cached
    def levels(self) -> tuple[str, ...]:
        """The levels as text, such as ``"b1:a1"`` for a combination."""
        labels = list(map(kinds.label, self.values[0].tolist()))
        for values, pairs in zip(self.values[1:], self.pairs, strict=True):
            last = list(map(kinds.label, values.tolist()))
            labels = [f"{labels[pair // len(last)]}:{last[pair % len(last)]}" for pair in pairs.tolist()]
        return tuple(labels)

    def encode(self, values: Mapping[str, Any]) -> Positions:
        """Each row's level, from the evaluated variables. A level that the fit did not have is -1."""
        codes, *others = map(_codes_in, (values[name] for name in self.variables), self.values)
        for last, distinct, pairs in zip(others, self.values[1:], self.pairs, strict=True):
            codes = pd.Index(pairs).get_indexer(np.where(last < 0, -1, codes * len(distinct) + last))
        return codes

    @property
    def width(self) -> int:
        """The columns that each level has when it is absorbed."""
        return 1 + len(self.origins)

    def with_slope(self, name: str, x: Vector, codes: Positions) -> "Grouping":
        least = np.full(len(self), np.inf)
        np.minimum.at(least, codes, x)
        return replace(self, origins={**self.origins, name: least})

    def columns(self, values: Mapping[str, Any], codes: Positions) -> Matrix:
        """Each row's values of those columns: 1, and then each variable less its origin."""
        slopes = (kinds.vector(values[name]) - origin.take(codes) for name, origin in self.origins.items())
        return np.array([np.ones(len(codes)), *slopes]).T


@dataclass(frozen=True, eq=False)
class RandomTerm:
    """One ``(columns | group)``. ``DesignRows.codes`` and ``DesignRows.random_columns`` give its rows."""

    grouping: Grouping
    column_names: tuple[str, ...]
    intercept: bool
    variables: tuple[Variable, ...]
    blocks: tuple[TermBlock, ...]

    @property
    def group(self) -> str:
        """lme4's name for the group."""
        return self.grouping.name

    @property
    def levels(self) -> tuple[str, ...]:
        return self.grouping.levels


def learn_grouping(name: str, variables: list[str], values: dict[str, Any]) -> tuple[Grouping, Positions]:
    """The grouping factor of these evaluated variables, and each row's level."""
    (codes, first), *others = (_factorise(values[variable]) for variable in variables)
    pairs = []
    for last, distinct in others:
        codes, seen = sorted_codes(codes * len(distinct) + last)
        pairs.append(seen)
    return Grouping(name, tuple(variables), (first, *(other[1] for other in others)), tuple(pairs)), codes


def sorted_codes(whole: Positions) -> tuple[Positions, Positions]:
    """A code from 0 up for each of some whole numbers, and the distinct numbers in increasing order."""
    low, high = int(whole.min()), int(whole.max())
    if high - low > _CELLS_PER_ROW * len(whole):
        return pd.factorize(whole, sort=True)
    shifted = whole - low if low else whole
    present = np.zeros(high - low + 1, bool)
    present[shifted] = True
    codes = shifted if present.all() else (np.cumsum(present) - 1).take(shifted)
    return codes, np.flatnonzero(present) + low


def _factorise(value: Any) -> tuple[Positions, pd.Index]:
    if isinstance(value, kinds.Factor | kinds.Times):
        factor = kinds.as_factor(value)
        codes, used = sorted_codes(factor.codes.astype(np.intp, copy=False))
        levels = [factor.levels[code] for code in used.tolist()]
        if factor.kind == "text":
            order = sorted(range(len(levels)), key=list(map(kinds.collation_key, levels)).__getitem__)
            codes, levels = np.argsort(order).take(codes), [levels[at] for at in order]
        return codes, pd.Index(levels, dtype=object, tupleize_cols=False)
    x: Vector = kinds.vector(value)
    if max(-x.min(), x.max()) >= kinds.MAX_EXACT_INTEGER:
        raise Error(kinds.INEXACT)
    whole = x.astype(np.intp)
    if (whole == x).all():
        codes, distinct = sorted_codes(whole)
        return codes, pd.Index(distinct)
    codes, distinct = pd.factorize(x, sort=True)
    # As in R, numbers that agree to 15 digits are one level.
    merged, _ = pd.factorize(np.array(list(map(kinds.label, distinct.tolist())), dtype=object))
    return merged.take(codes), pd.Index(distinct[np.unique(merged, return_index=True)[1]])


def _codes_in(value: Any, known: pd.Index) -> Positions:
    if isinstance(value, np.ndarray) and known.dtype.kind == "i":
        return known.get_indexer(value)
    factor = kinds.as_factor(value)
    return factor.codes_in(tuple(map(kinds.label, known.tolist()))).astype(np.intp, copy=False)
