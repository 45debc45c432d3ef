"""From a formula and a frame to a response and a model matrix. The only importer of patsy.

1. ``language.formula.parse`` reads the text, given only the names of the columns.
2. ``evaluate.Evaluator`` computes each variable. Terms learn from the data through ``sample.Sample``.
3. ``build.build_design`` lays out the columns from what was learnt and from the levels in use.
4. ``Design.evaluate`` and ``frame.frozen_frame`` apply the design to any rows, and give ``DesignRows``.
5. patsy builds the model matrix of those rows. If it is large or wide, ``blocks.TermBlock`` fills it instead.

``learn.learn`` runs steps 2 and 3, both for ``model_frame`` and for data in partitions.
"""

from formulasmooth._formula.design import Coordinates, Design, DesignRows, Term
from formulasmooth._formula.frame import ModelFrame, model_frame
from formulasmooth._formula.groups import Grouping
from formulasmooth._formula.smooths import Smooth
from formulasmooth._formula.table import Table
from formulasmooth._formula.update import update_formula

__all__ = [
    "Coordinates",
    "Design",
    "Grouping",
    "ModelFrame",
    "DesignRows",
    "Smooth",
    "Table",
    "Term",
    "model_frame",
    "update_formula",
]
