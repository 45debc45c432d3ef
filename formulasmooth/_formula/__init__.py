"""From a formula and a frame to a response and a model matrix. The only importer of patsy.

1. ``language.formula.parse`` reads the text, given only the names of the columns.
2. ``evaluate.Evaluator`` computes each variable. Terms learn from the data through ``sample.Sample``.
3. ``build.build_design`` lays out the columns from what was learnt and from the levels in use.
4. ``Design.evaluate`` and ``frame.frozen_frame`` apply the design to any rows, and give ``DesignRows``.
5. patsy builds the model matrix of those rows. If it is large or wide, ``blocks.TermBlock`` fills it instead.

``learn.learn`` runs steps 2 and 3, both for ``model_frame`` and for data in partitions.
"""

from formulasmooth._formula.design import Coordinates as Coordinates
from formulasmooth._formula.design import Design as Design
from formulasmooth._formula.design import DesignRows as DesignRows
from formulasmooth._formula.design import Term as Term
from formulasmooth._formula.frame import ModelFrame as ModelFrame
from formulasmooth._formula.frame import model_frame as model_frame
from formulasmooth._formula.groups import Grouping as Grouping
from formulasmooth._formula.smooths import Smooth as Smooth
from formulasmooth._formula.table import Table as Table
from formulasmooth._formula.update import update_formula as update_formula
