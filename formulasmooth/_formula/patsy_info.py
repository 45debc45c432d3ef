"""A design as patsy's objects, which are rebuilt on demand because they do not pickle."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import patsy

from formulasmooth._formula.blocks import TermBlock
from formulasmooth._formula.variables import Variable


@dataclass(frozen=True)
class _Lookup:
    """A patsy factor that reads an evaluated variable by its name."""

    key: str
    origin: None = None

    def name(self) -> str:
        return "`Intercept`" if self.key == "Intercept" else self.key  # patsy's name for the constant

    def eval(self, state: Any, data: Any) -> Any:
        return data[self.key]


def design_info(
    intercept: bool, variables: Sequence[Variable], blocks: Sequence[TermBlock], names: Sequence[str]
) -> patsy.DesignInfo:
    """A factor's categories are its codes."""
    in_terms = {part.name for block in blocks for part in block.parts}
    infos = {}
    for variable in variables:
        if variable.name in in_terms:
            factor = _Lookup(variable.name)
            if variable.levels is None:
                infos[factor] = patsy.FactorInfo(factor, "numerical", {}, num_columns=len(variable.suffixes))
            else:
                infos[factor] = patsy.FactorInfo(
                    factor, "categorical", {}, categories=range(len(variable.levels))
                )

    codings = OrderedDict()
    if intercept:
        codings[patsy.INTERCEPT] = [patsy.SubtermInfo([], {}, 1)]
    for block in blocks:
        factors = [_Lookup(part.name) for part in block.parts]
        contrasts = {
            _Lookup(part.name): patsy.ContrastMatrix(part.coding.dense(), list(part.suffixes))
            for part in block.parts
            if part.coding
        }
        codings[patsy.Term(factors)] = [patsy.SubtermInfo(factors, contrasts, block.width)]

    # patsy needs names that tell columns and terms apart. R's can collide: g with level 1, and a column g1.
    own = {":".join(part.name for part in b.parts): b.start if b.width == 1 else -1 for b in blocks}
    own["Intercept"] = -1
    unique = [name if own.setdefault(name, at) == at else f"{name}[{at}]" for at, name in enumerate(names)]
    return patsy.DesignInfo(unique, infos, codings)
