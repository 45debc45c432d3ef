"""From a formula and a frame to a response and a model matrix. The only importer of patsy.

The stages can run apart, so that data in partitions can pass through them too:

1. ``formula.parse`` reads the text, given only the names of the columns.
2. ``evaluate.Evaluator`` computes each variable. Terms learn from the data through ``sample.Sample``.
3. ``build.build_design`` lays out the columns from what was learnt and from the levels in use.
4. ``Design.evaluate`` and ``frame.frozen_frame`` replay all of it on any rows.

``partition_frame.learn_design`` runs the first three on a Dask frame.
"""

from formulasmooth._formula.design import Design, Smooth, Term
from formulasmooth._formula.frame import ModelFrame, model_frame
from formulasmooth._formula.rows import Coordinates, DesignRows
from formulasmooth._formula.table import Table
from formulasmooth._formula.update import update_formula
from formulasmooth._formula.variables import Variable

__all__ = [
    "Coordinates",
    "Design",
    "ModelFrame",
    "DesignRows",
    "Smooth",
    "Table",
    "Term",
    "Variable",
    "model_frame",
    "update_formula",
]
