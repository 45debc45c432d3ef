"""Turns rows of evaluated variables into the points and groups that a local smoother works on."""

from typing import Any, NamedTuple

import numpy as np

from formulasmooth._base.arrays import Matrix, Positions
from formulasmooth._base.errors import Error
from formulasmooth._formula.blocks import TermBlock
from formulasmooth._formula.variables import Variable


class Coordinates(NamedTuple):
    """The rows as a local smoother sees them: points in space, and a group for each."""

    names: tuple[str, ...]
    x: Matrix  # (n, len(names))
    groups: Positions | None  # -1 for a combination of levels that the fit did not have
    group_labels: tuple[str, ...]


def numeric_layout(terms: tuple[TermBlock, ...]) -> tuple[tuple[str, ...], list[TermBlock]]:
    """The names of the coordinates, and a block for each numeric variable, however many terms have it."""
    names: list[str] = []
    blocks = []
    for part in dict.fromkeys(part for block in terms for part in block.parts if not part.coding):
        blocks.append(TermBlock(len(names), (part,)))
        names += blocks[-1].column_names()
    return tuple(names), blocks


def coordinates_of(
    values: dict[str, Any],
    n: int,
    terms: tuple[TermBlock, ...],
    factors: tuple[Variable, ...],
    seen: Positions | None,
) -> Coordinates:
    """The coordinates of ``n`` rows. ``seen`` holds the sorted ``combination_keys`` of the fit."""
    names, blocks = numeric_layout(terms)
    x = np.empty((n, len(names)))
    for block in blocks:
        block.fill(values, slice(None), x)

    if not factors:
        return Coordinates(names, x, None, ())
    if seen is None:
        raise Error("The factors have too many combinations for a fit within each. Use fewer factors.")
    keys = combination_keys(factors, values)
    groups = np.minimum(np.searchsorted(seen, keys), len(seen) - 1)
    groups[seen[groups] != keys] = -1
    codes = np.unravel_index(seen, [len(factor.labels) for factor in factors])
    labels = ([factor.labels[code] for code in part] for factor, part in zip(factors, codes, strict=True))
    return Coordinates(names, x, groups, tuple(map(":".join, zip(*labels, strict=True))))


def combination_keys(factors: tuple[Variable, ...], values: dict[str, Any]) -> Positions:
    """One number for each row's combination of levels."""
    keys = values[factors[0].name].astype(np.intp)
    for factor in factors[1:]:
        keys *= len(factor.labels)
        keys += values[factor.name]
    return keys
