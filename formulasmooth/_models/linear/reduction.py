"""The passes over the rows that least squares and ridge need, wherever the rows are."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from formulasmooth._base import Positions, Vector
from formulasmooth._dask.partitions import is_partitioned
from formulasmooth._dask.source import Partitioned, call_of
from formulasmooth._numerics import QRFactor, unshift
from formulasmooth._numerics.qr import merge
from formulasmooth._numerics.rank import Pair, exact_sum, gradient, refine
from formulasmooth._smoothing import LeastSquares
from formulasmooth._state import InMemory, RowSource
from formulasmooth._state.normal import reduce_rows, sparse_order


def reduced(
    function: Callable[..., Any], formula: str, data: Any, weights: Any, env: Any, **options: Any
) -> tuple[RowSource, QRFactor]:
    """The rows of a call, and the triangular factor of their model matrix and response."""
    call = call_of(function, formula, data, weights, env, **options)
    if is_partitioned(data):
        return Partitioned.with_first_pass(call, _factor, _merge_factors)
    source = InMemory.of(call)
    return source, _factor(source)


def _factor(part: InMemory) -> QRFactor:
    return reduce_rows(part.frame, part.response)


def _merge_factors(factors: Sequence[QRFactor]) -> QRFactor:
    """The first factor sets the origin of the columns, and a partition of few rows may set a poor one."""
    return merge(sorted(factors, key=lambda factor: -factor.n))


def row_order(source: RowSource) -> Positions | None:
    """The order in which a smoother should take its own rows."""
    return sparse_order(source.design, source.collect().frame.rows) if source.in_memory else None


def refined_estimates(source: RowSource, smoother: LeastSquares) -> Vector:
    """The coefficients, NaN where aliased. If they are ill-conditioned, each step of refinement is a pass."""

    def gradient_at(coefficients: Pair) -> Pair:
        return source.reduce(partial(_gradient, coefficients), _add_exactly)

    start = unshift(smoother.estimates, smoother.factor.shift)
    return np.where(smoother.root.any(axis=1), refine(smoother.solution, start, gradient_at), np.nan)


def _gradient(coefficients: Pair, part: InMemory) -> Pair:
    weights = part.frame.weights if part.frame.weighted else None
    return gradient(part.frame.rows, part.response, weights, coefficients, row_order(part))


def _add_exactly(pairs: Sequence[Pair]) -> Pair:
    return exact_sum(half for pair in pairs for half in pair)
