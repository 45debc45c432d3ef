"""The coding under which deleting a term's columns gives its type III test."""

from dataclasses import replace

import numpy as np

from formulasmooth._base.arrays import Mask
from formulasmooth._base.errors import Error, listing
from formulasmooth._formula import Design, ModelFrame
from formulasmooth._formula.blocks import Part
from formulasmooth._formula.contrasts import Coding
from formulasmooth._state.fit import FitState


def _has_contrasts(part: Part) -> bool:
    return bool(part.coding and (part.coding.reference is not None or part.coding.matrix is not None))


def depends_on_contrasts(design: Design) -> bool:
    """Whether an interaction has contrasts, so that they decide what the terms within it mean."""
    return any(len(block.parts) > 1 and any(map(_has_contrasts, block.parts)) for block in design.blocks)


def _centred(part: Part) -> Part:
    if not (part.coding and _has_contrasts(part)):
        return part
    matrix = part.coding.dense()
    return part._replace(coding=Coding(part.suffixes, matrix=matrix - matrix.mean(axis=0)))


def sum_coded(state: FitState, aliased: Mask) -> ModelFrame:
    """The fit's frame, with the contrasts in every interaction made to sum to zero over the levels."""
    if aliased.any():
        raise Error(
            f"Type 3 tests need every coefficient, and {listing(np.array(state.design.column_names)[aliased])} cannot "
            "be estimated, as happens when a cell is empty. Use type=2."
        )
    if not depends_on_contrasts(state.design):
        return state.frame
    frame = state.source.collect().frame
    blocks = tuple(
        replace(block, parts=tuple(map(_centred, block.parts))) if len(block.parts) > 1 else block
        for block in frame.design.blocks
    )
    design = replace(frame.design, blocks=blocks)
    return replace(frame, design=design, rows=replace(frame.rows, design=design))


def origin_notes(design: Design) -> list[str]:
    """A note on the numeric variables whose zero decides what a type III test means."""
    factors, terms = {factor.name for factor in design.factors}, [term.variables for term in design.terms]
    held = {name for inner in terms for outer in terms if inner < outer for name in outer - inner} - factors
    note = (
        f"A term that interacts with {listing(sorted(held))} is tested where that is 0. Centre it if need be."
    )
    return [note] * bool(held)
