"""The summary as data, and its text and HTML renderers."""

from formulasmooth._report.anova_table import AnovaTable, EstimateTable, printed
from formulasmooth._report.blocks import Block, Facts, Notes, TableBlock, Text
from formulasmooth._report.leverage import Leverage, largest
from formulasmooth._report.numbers import counted, degrees, general, number, p_values, together
from formulasmooth._report.summary import SideBySide, Summary, coefficient_table, quartile_table, quartiles
