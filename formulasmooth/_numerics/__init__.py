"""Numerical building blocks that several models use. They take and return arrays."""

from formulasmooth._numerics.elimination import CrossProducts, Elimination, by_factor
from formulasmooth._numerics.group_columns import BlockColumns, GroupColumns, is_nested, spans_of, split
from formulasmooth._numerics.line import Line, distinct, grid_rounding, kth_distance, ordered, unordered
from formulasmooth._numerics.penalised import Path, gram_triangle
from formulasmooth._numerics.qr import QRFactor, each_block, origin, reduce, run_blocks, stack, triangle_of
from formulasmooth._numerics.rank import Solution, column_norms, solve, unshift
from formulasmooth._numerics.splines import Knots, Places
from formulasmooth._numerics.spread import sd, tame

__all__ = [
    "BlockColumns", "CrossProducts", "Elimination", "GroupColumns", "Knots", "Line", "Path", "Places",
    "QRFactor", "Solution", "by_factor", "column_norms", "distinct", "each_block", "gram_triangle",
    "grid_rounding", "is_nested", "kth_distance", "ordered", "origin", "reduce", "run_blocks", "sd", "solve",
    "spans_of", "split", "stack", "tame", "triangle_of", "unordered", "unshift",
]  # fmt: skip
