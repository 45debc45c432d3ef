"""How a factor's level enters a fit's basis, so that one pass over the rows serves every level."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from formulasmooth._base import Matrix, Positions, example_rows
from formulasmooth._formula import DesignRows, Reader, TermBlock
from formulasmooth._state import LinearForm
from formulasmooth._state.marginal.grid import Settings


class FactorColumns(NamedTuple):
    """At a level, the factor adds ``partners @ directions[level]`` to a row of the basis."""

    levels: Positions  # of each row
    partners: Reader  # a column of ones, and then the k - 1 columns that the factor interacts with
    directions: Matrix  # (levels, k, the width of the basis)


def factor_columns(settings: Settings, rows: DesignRows, form: LinearForm, name: str) -> FactorColumns | None:
    """For a fit with one linear predictor. None unless only absorbed or ordinary terms have the column."""
    state, design, coefficients = settings.state, rows.design, settings.state.coefficients
    own = frozenset(part.name for part in design.parsed.predictors if name in part.reads)
    absorbed = [(each, columns) for each, columns in form.absorbed if own.intersection(each.variables)]
    is_mixed = settings.columns_of(own.union(*(each.variables for each, _ in absorbed))) != {name}
    elsewhere = {*design.offsets, *(name for each in design.smooths for name in (*each.variables, each.by))}
    if coefficients is None or is_mixed or own & elsewhere:
        return None

    terms = [block for block in design.blocks if any(part.name in own for part in block.parts)]
    partners = [TermBlock(0, ())]
    for block in terms:
        others = tuple(part for part in block.parts if part.name not in own)
        partners.append(TermBlock(_width(partners) if others else 0, others))
    levels = settings[name].values.astype(np.intp)
    examples = rows.take(example_rows(levels))
    directions = np.zeros((len(examples), _width(partners), form.width))
    for block, partner in zip(terms, partners[1:], strict=True):
        coding = _columns([TermBlock(0, tuple(part for part in block.parts if part.name in own))], examples)
        places = np.arange(block.width).reshape([len(part.suffixes) for part in block.parts], order="F")
        own_first = np.argsort([part.name not in own for part in block.parts], kind="stable")
        places = block.start + places.transpose(own_first).reshape(-1, partner.width, order="F")
        directions[:, partner.start + np.arange(partner.width), places] = coding[:, :, None]
    for grouping, columns in absorbed:
        directions[np.arange(len(examples)), 0, columns.start + examples.codes(grouping)] = 1

    # Separation must take all the rows at a level to one limit, as only a main effect or the intercept can.
    infinite = np.flatnonzero(~np.isfinite(coefficients.estimates[design.intercept :])) + design.intercept
    if state.predictor.separated and not directions[:, 0, infinite].any(axis=0).all():
        return None
    return FactorColumns(levels, partial(_columns, partners, rows), directions)


def _width(terms: Sequence[TermBlock]) -> int:
    return max(term.start + term.width for term in terms)


def _columns(terms: Sequence[TermBlock], rows: DesignRows, block: slice = slice(None)) -> Matrix:
    out = np.empty((len(range(len(rows))[block]), _width(terms)))
    for term in terms:
        term.fill(rows.values, block, out)
    return out
