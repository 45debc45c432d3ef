"""The summary as data, and its text and HTML renderers."""

from formulasmooth._report.anova_table import EstimateTable, printed
from formulasmooth._report.blocks import Block, Facts, TableBlock, Text
from formulasmooth._report.numbers import counted, degrees, general, number, p_values, together
from formulasmooth._report.summary import Summary

__all__ = [
    "Block", "EstimateTable", "Facts", "Summary", "TableBlock", "Text", "counted", "degrees", "general",
    "number", "p_values", "printed", "together",
]  # fmt: skip
