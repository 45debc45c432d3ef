"""Whether one curve can be a special case of another, judged by what each term is a function of."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from formulasmooth._base.errors import Error
from formulasmooth._formula.variables import Variable
from formulasmooth._state.fit import parts_of
from formulasmooth._state.regression import RegressionState
from formulasmooth._tools.inference.terms import freedom


class Piece(NamedTuple):
    """One additive part of a model."""

    name: str
    columns: frozenset[str]  # the columns of the data that it is a function of
    is_smooth: bool  # whether the data choose its shape
    curved: frozenset[str]  # the columns in which it need not be a straight line
    part: str = ""  # the linear predictor that has it


def require_nestable(states: Sequence[RegressionState]) -> None:
    """Refuse unless each model can be nested with the next one, and within the most flexible."""
    sizes = [(freedom(state), state.edf) for state in states]
    largest = max(range(len(states)), key=sizes.__getitem__)
    for pair in [*pairwise(range(len(states))), *((i, largest) for i in range(len(states)))]:
        small, large = sorted(pair, key=sizes.__getitem__)
        inner, outer = _pieces(states[small]), _pieces(states[large])
        lacking = _lacking(inner, outer)
        # Penalties can leave the model with more terms the fewer degrees of freedom.
        shrunk = any(piece.is_smooth for piece in inner) and not _lacking(outer, inner)
        if lacking and not (shrunk and sizes[small][0] == sizes[large][0]):
            raise Error(
                f"The models are not nested: model {small + 1} ({states[small].call.formula}) has "
                f"{lacking[0].name}, which no term of model {large + 1} ({states[large].call.formula}) can "
                "represent, so no test applies. Add it to that model, or rank them with fs.compare."
            )


def _lacking(inner: Sequence[Piece], outer: Sequence[Piece]) -> list[Piece]:
    """The inner pieces that no outer piece can stand for."""
    return [
        piece
        for piece in inner
        if not any(
            piece.part == other.part and piece.columns <= other.columns and piece.curved <= other.curved
            for other in outer
        )
    ]


def _columns(variables: Sequence[Variable]) -> frozenset[str]:
    return frozenset(column for variable in variables for column in variable.sources)


def _pieces(state: RegressionState) -> list[Piece]:
    design = state.design
    variables = {variable.name: variable for variable in design.variables}

    def piece(name: str, names: Sequence[str], is_smooth: bool) -> Piece:
        own = [variables[name] for name in names]
        curved = [each for each in own if is_smooth or each.levels or each.sources != (each.name.strip("`"),)]
        return Piece(name, _columns(own), is_smooth, _columns(curved))

    if state.method.local:
        return [piece(f"a curve in {', '.join(variables)}", list(variables), True)] if variables else []
    out = []
    for part in parts_of(state):
        own = [piece(part.prefix + term.name, list(term.variables), False) for term in part.design.terms]
        own += [piece(s.name, [*s.variables, *([s.by] if s.by else [])], True) for s in part.design.smooths]
        out += [each._replace(part=part.name) for each in own]
    return out
