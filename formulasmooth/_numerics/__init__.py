"""Numerical building blocks that several models use. They take and return arrays."""

from formulasmooth._numerics.cholesky import REDUNDANT
from formulasmooth._numerics.correlations import Series, Unstructured
from formulasmooth._numerics.elimination import CrossProducts, Elimination, by_factor
from formulasmooth._numerics.error_covariance import ErrorCovariance
from formulasmooth._numerics.group_columns import BlockColumns, GroupColumns, is_nested, spans_of, split
from formulasmooth._numerics.kernels import GAUSSIAN_REACH, KERNELS, Kernel
from formulasmooth._numerics.line import Line, Sites, distinct, grid_rounding, ordered, sd, tame, unordered
from formulasmooth._numerics.penalised import Path, gram_triangle, solve_penalised, square_triangle
from formulasmooth._numerics.polynomials import EPSILON, local_rows, terms, value_and_slope_rows
from formulasmooth._numerics.products import CoupledProducts, SparseProducts, products_of
from formulasmooth._numerics.qr import QRFactor, each_block, origin, reduce, run_blocks, stack, triangle_of
from formulasmooth._numerics.rank import DOUBLE_LIMIT, Solution, column_norms, solve, unshift
from formulasmooth._numerics.search import Axis, Evaluation, minimise, minimise_each
from formulasmooth._numerics.splines import Knots, Places
