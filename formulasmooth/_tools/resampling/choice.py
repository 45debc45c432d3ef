"""The way of drawing new data that suits a fit."""

from typing import Any

import numpy as np

from formulasmooth._base.errors import Error, one_of
from formulasmooth._state.method import Feature
from formulasmooth._tools.resampling.schemes import (
    ClassDraws,
    ResidualDraws,
    Rows,
    Scheme,
    Simulated,
    WildDraws,
)

# Copies of a row let a level's own effect fit them, which inflates the variance of the other estimates by
# about one part in the level's size. With this many rows in a level, that is 5% of a standard error.
LARGE_LEVEL = 10
# Fewer clusters give limits that are too narrow, and an ordinary factor with fewer levels does little harm.
MANY_LEVELS = 30


def scheme_of(state: Any, method: str, cluster: Any) -> Scheme:
    """The scheme that ``bootstrap``'s arguments ask for."""
    state.source.collect()  # every draw needs all the rows
    one_of("method", method, ("auto", "rows", "residuals", "wild", "parametric"))
    if cluster is not None:
        if method not in ("auto", "rows"):
            raise Error(f'cluster= goes with method="rows", not with method={method!r}.')
        return Rows(state, cluster, "the clusters")
    if method == "auto":
        return _valid_scheme(state)
    if method != "parametric" and state.design.has_random_effects:
        raise Error(
            f"{state.call} has no independent rows, as those of one group share its random effects. "
            'Draw new groups with method="parametric", or whole groups with cluster=.'
        )
    if method == "rows":
        return Rows(state, None)
    if state.design.response is None:
        raise Error(f'method={method!r} draws new responses, and {state.call} has none. Use method="rows".')
    if not state.predictor.labels and Feature.SIGMA in state.method.lacks:
        raise Error(
            f"{state.call} does not model the whole distribution of its response, so it cannot draw new "
            'responses. Use method="rows".'
        )
    if method == "parametric":
        return ClassDraws(state) if state.predictor.labels else Simulated(state)
    if state.predictor.labels:
        raise Error('A class has no residual to add to a fitted value. Use method="rows" or "parametric".')
    if not (state.family.is_linear or (state.family.is_joint and state.family.least == -np.inf)):
        raise Error(
            f"Residuals of the {state.family.name} family with the {state.family.link.name} link cannot be "
            'added to the fitted means. Use method="rows" or "parametric".'
        )
    return ResidualDraws(state) if method == "residuals" else WildDraws(state)


def _valid_scheme(state: Any) -> Scheme:
    """Rows, unless they are dependent or the fit would take a row's copies for signal."""
    design, rows = state.design, state.frame.rows
    if state.predictor.labels and (design.random or design.smooths):
        return ClassDraws(state)
    if state.method.matched or (design.random and Feature.SIGMA in state.method.lacks):
        coarsest = min((term.grouping for term in design.random), key=len, default=design.strata)
        return Rows(state, rows.codes(coarsest), f"whole levels of {coarsest.name}")
    if design.response is None or state.predictor.labels or Feature.SIGMA in state.method.lacks:
        return Rows(state, None)
    if design.has_random_effects:
        return Simulated(state)
    if design.absorbed:
        largest = max(design.absorbed, key=len)
        if len(largest) >= MANY_LEVELS:
            return Rows(state, rows.codes(largest), f"whole levels of {largest.name}")
        small_levels = state.n < LARGE_LEVEL * len(largest)
    else:
        levels = max((len(factor.labels) for factor in design.factors), default=0)
        small_levels = levels >= MANY_LEVELS and state.n < LARGE_LEVEL * levels and not state.method.local
    if not (design.all_smooths or small_levels):
        return Rows(state, None)
    return WildDraws(state) if state.family.is_linear else Simulated(state)
