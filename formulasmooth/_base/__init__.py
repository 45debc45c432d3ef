"""What every layer needs: errors, argument checks, threads, the memory guard and the compiler."""

from formulasmooth._base.arrays import Mask, Matrix, Points, Positions, Vector, are_whole, dot, example_rows
from formulasmooth._base.caching import Deferred, cached
from formulasmooth._base.compiling import compiling_pays, is_ready
from formulasmooth._base.errors import (
    Error,
    Undefined,
    held_warnings,
    is_number,
    listing,
    one_of,
    positive,
    proportion,
    refuse_unused,
    warn,
    whole,
)
from formulasmooth._base.memory import require_memory
from formulasmooth._base.public import CovarianceArgs, FamilyName, LinkName, NullDistribution, TuningRule
from formulasmooth._base.threads import R, T, blocks, each, exhaust, fieldwise, progress, run, threaded_blas
