"""From a formula and a frame to a response and a model matrix. The only importer of patsy.

1. ``language.formula.parse`` reads the text, given only the names of the columns.
2. ``evaluate.Evaluator`` computes each variable. Terms learn from the data through ``sample.Sample``.
3. ``build.build_design`` lays out the columns from what was learnt and from the levels in use.
4. ``Design.evaluate`` and ``frame.frozen_frame`` apply the design to any rows, and give ``DesignRows``.
5. patsy builds the model matrix of those rows. If it is large or wide, ``blocks.TermBlock`` fills it instead.

``learn.learn`` runs steps 2 and 3, both for ``model_frame`` and for data in partitions.
"""

from formulasmooth._formula.blocks import Coding, Part, TermBlock, Variable, combination_keys
from formulasmooth._formula.columns import ColumnType, read_column, with_one_spelling
from formulasmooth._formula.design import Coordinates, Design, DesignRows, Term
from formulasmooth._formula.evaluate import Evaluator, Gaps, Learnt, observe
from formulasmooth._formula.frame import LEARNT, ModelFrame, frozen_frame, model_frame, resampled_frame
from formulasmooth._formula.functions.survival import ENDS, EXACT, INTERVAL, START
from formulasmooth._formula.groups import Grouping, RandomTerm, learn_grouping, sorted_codes
from formulasmooth._formula.language.formula import Expression, Formula, SmoothCall, parse, require_text
from formulasmooth._formula.language.syntax import Node, quote
from formulasmooth._formula.limits import MAX_COLUMNS, require_squares
from formulasmooth._formula.rates import Rates, Reader, linear_rates
from formulasmooth._formula.sample import Sample, observed_numbers
from formulasmooth._formula.series import read_series, with_series
from formulasmooth._formula.smooths import Smooth
from formulasmooth._formula.table import Table
from formulasmooth._formula.untidy import refuse_lookalike_groups, refuse_unparsed
from formulasmooth._formula.update import PART_ARGUMENTS, first_stage_formula, update_formula
from formulasmooth._formula.values import Factor, Times, as_factor, label, numbers, tidy, vector
from formulasmooth._formula.weights import LazyColumn, aligned, as_weights, is_dask, read_weights
