"""Describes a design to patsy, which then builds its model matrix."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd
import patsy

from formulasmooth._base import Matrix
from formulasmooth._formula.blocks import TermBlock
from formulasmooth._formula.variables import Variable

# The rows are already complete, so patsy need not search them for missing values.
_NO_MISSING_VALUES = patsy.NAAction("raise", NA_types=[])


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
