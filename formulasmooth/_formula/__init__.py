"""From a formula and a frame to a response and a model matrix. The only importer of patsy.

1. ``language.formula.parse`` reads the text, given only the names of the columns.
2. ``evaluate.Evaluator`` computes each variable. Terms learn from the data through ``sample.Sample``.
3. ``build.build_design`` lays out the columns from what was learnt and from the levels in use.
4. ``Design.evaluate`` and ``frame.frozen_frame`` apply the design to any rows, and give ``DesignRows``.
5. patsy builds the model matrix of those rows. If it is large or wide, ``blocks.TermBlock`` fills it instead.

``learn.learn`` runs steps 2 and 3, both for ``model_frame`` and for data in partitions.
"""

from formulasmooth._formula.blocks import Part, TermBlock, Variable
from formulasmooth._formula.columns import ColumnType, read_column
from formulasmooth._formula.design import Design, DesignRows, Term
from formulasmooth._formula.evaluate import Evaluator, Learnt
from formulasmooth._formula.frame import ModelFrame, frozen_frame, model_frame
from formulasmooth._formula.groups import Grouping, RandomTerm, sorted_codes
from formulasmooth._formula.language.syntax import Node, quote
from formulasmooth._formula.limits import require_squares
from formulasmooth._formula.smooths import Smooth
from formulasmooth._formula.table import Table
from formulasmooth._formula.update import part_argument, update_formula
from formulasmooth._formula.values import Factor, Times, as_factor, label, numbers, vector
from formulasmooth._formula.weights import LazyColumn, is_column, is_dask, read_weights

__all__ = [
    "ColumnType", "Design", "DesignRows", "Evaluator", "Factor", "Grouping", "LazyColumn", "Learnt",
    "ModelFrame", "Node", "Part", "RandomTerm", "Smooth", "Table", "Term", "TermBlock", "Times", "Variable",
    "as_factor", "frozen_frame", "is_column", "is_dask", "label", "model_frame", "numbers", "part_argument",
    "quote", "read_column", "read_weights", "require_squares", "sorted_codes", "update_formula", "vector",
]  # fmt: skip
