"""What every layer needs: errors, argument checks, threads, the memory guard and the compiler."""

from formulasmooth._base.arrays import Mask, Matrix, Points, Positions, Vector, are_whole, dot
from formulasmooth._base.caching import Deferred, cached
from formulasmooth._base.compiling import compiling_pays
from formulasmooth._base.errors import (
    Error,
    Undefined,
    held_warnings,
    listing,
    one_of,
    positive,
    proportion,
    require_known,
    warn,
)
from formulasmooth._base.memory import require_memory
from formulasmooth._base.public import CovarianceName, IntervalName, KernelName, NullDistribution, TuningRule
from formulasmooth._base.threads import Merge, R, T, blocks, each, fieldwise, progress, run, serial_blas

__all__ = [
    "CovarianceName", "Deferred", "Error", "IntervalName", "KernelName", "Mask", "Matrix", "Merge",
    "NullDistribution", "Points", "Positions", "R", "T", "TuningRule", "Undefined", "Vector", "are_whole",
    "blocks", "cached", "compiling_pays", "dot", "each", "fieldwise", "held_warnings", "listing", "one_of",
    "positive", "progress", "proportion", "require_known", "require_memory", "run", "serial_blas", "warn",
]  # fmt: skip
