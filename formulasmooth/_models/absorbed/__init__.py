"""Factors of many levels in ``lm`` and ``glm``, which are eliminated and never given columns."""

from formulasmooth._models.absorbed.absorber import within
from formulasmooth._models.absorbed.marginal import OnGroupedParts, OnGroups
from formulasmooth._models.absorbed.state import AbsorbedRows, AbsorbedSmoother, absorbing
