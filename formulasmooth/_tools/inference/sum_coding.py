"""The coding under which deleting a term's columns gives its type III test."""

from dataclasses import replace

import numpy as np

from formulasmooth._base.arrays import Mask
from formulasmooth._base.errors import Error, listing
from formulasmooth._formula import Design, ModelFrame
from formulasmooth._formula.blocks import Part
from formulasmooth._formula.contrasts import Coding
from formulasmooth._state.fit import FitState

CENTRED = 1e-12  # contrasts whose mean is this small a share of their size sum to zero but for rounding


def _is_uncentred(part: Part) -> bool:
    if part.coding is None or (matrix := part.coding.matrix) is None:
        return bool(part.coding and part.coding.reference is not None)
    return bool((np.abs(matrix.mean(axis=0)) > CENTRED * np.abs(matrix).max(axis=0)).any())


def depends_on_contrasts(design: Design) -> bool:
    """Whether an interaction has contrasts that do not sum to zero. They change what its margins mean."""
    parts = (part for block in design.blocks if len(block.parts) > 1 for part in block.parts)
    return any(map(_is_uncentred, parts))


def _sum_to_zero(part: Part) -> Part:
    """A term's part, with any contrasts moved to sum to zero."""
    if not (part.coding and _is_uncentred(part)):
        return part
    matrix = part.coding.dense()
    return part._replace(coding=Coding(part.suffixes, matrix=matrix - matrix.mean(axis=0)))


def sum_coded(state: FitState, aliased: Mask, part: str = "") -> ModelFrame | None:
    """The fit's frame with the contrasts in its interactions made to sum to zero, or None if they do."""
    design = state.design.parts.get(part, state.design)
    if len(names := np.array(design.column_names)[aliased]):
        raise Error(
            f"Type 3 tests need every coefficient, and {listing(names)} cannot "
            "be estimated, as happens when a cell is empty. Use type=2."
        )
    if not depends_on_contrasts(design):
        return None
    frame = state.source.collect().frame
    blocks = tuple(
        replace(block, parts=tuple(map(_sum_to_zero, block.parts))) if len(block.parts) > 1 else block
        for block in design.blocks
    )
    design = replace(design, blocks=blocks)
    return replace(frame, design=design, rows=replace(frame.rows, design=design))


def origin_notes(design: Design) -> list[str]:
    """A note on the numeric variables whose zero decides what a type III test means."""
    factors, terms = {factor.name for factor in design.factors}, [term.variables for term in design.terms]
    held = {name for inner in terms for outer in terms if inner < outer for name in outer - inner} - factors
    names = listing(sorted(held))
    note = f"A term that interacts with {names} is tested where that is 0. Centre it if need be."
    return [note] if held else []
