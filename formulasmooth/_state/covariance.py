"""Robust covariances: sandwiches for unequal variances, clusters and serial correlation."""

from typing import Any, NamedTuple, get_args

import numpy as np

from formulasmooth._base import Error, Matrix, listing, one_of, require_memory, whole
from formulasmooth._base.public import CovarianceName
from formulasmooth._numerics import stack
from formulasmooth._report import counted, number
from formulasmooth._smoothing import Run, andrews, one_minus, run_of
from formulasmooth._state.clusters import bias_reduced, clustered, require_whole_series, stratified
from formulasmooth._state.equations import Equations, Sandwich, SmootherEquations
from formulasmooth._state.fit import FitState
from formulasmooth._state.method import Feature
from formulasmooth._state.source import InMemory


class CovarianceChoice(NamedTuple):
    """The arguments of ``tidy`` that choose a covariance."""

    cov: str | None = None
    cluster: Any = None
    lags: int | None = None
    strata: Any = None

    @property
    def is_given(self) -> bool:
        return any(argument is not None for argument in self)


OWN_COVARIANCE: CovarianceChoice = CovarianceChoice()


def sandwich(state: FitState, choice: CovarianceChoice) -> Sandwich | None:
    """The robust covariance that these arguments of ``tidy`` choose, if they choose one."""
    if not choice.is_given:
        return None
    cov, cluster, lags, strata = choice
    if state.coefficients is None:
        raise Error(
            "cov=, cluster=, lags= and strata= need a model with coefficients, and "
            f"{state.call.function.__name__} has none. Leave them out, or use ns() in fs.lm, or fs.gam."
        )
    state.require(Feature.STANDARD_ERRORS)
    one_of("cov", cov, (None, *get_args(CovarianceName)))
    if lags is not None and cov != "HAC":
        raise Error(f'lags= goes with cov="HAC", not with cov={cov!r}.')
    if cluster is not None and cov not in (None, "HC0", "HC1", "CR2"):
        raise Error(f'cluster= goes with cov="HC0", "HC1" or "CR2", not with cov={cov!r}.')
    if cluster is None and cov == "CR2":
        raise Error('cov="CR2" needs cluster=. For independent rows, its errors are those of cov="HC2".')
    if strata is not None and cov is not None:
        raise Error(f"strata= chooses a survey's covariance, so it does not go with cov={cov!r}.")
    if cov not in ("KR", "HAC"):
        require_whole_series(state, cluster)
    equations = _equations(state)
    if cov == "KR":
        return equations.kenward_roger()
    if strata is not None:
        return stratified(equations, strata, cluster)
    if cluster is not None:
        return bias_reduced(equations, cluster) if cov == "CR2" else clustered(equations, cluster, cov)
    if cov == "HAC":
        meat, name = _andrews(equations) if lags is None else _newey_west(equations, whole("lags", lags, 0))
    else:
        meat, name = _heteroskedastic(equations, str(cov)), f"heteroskedasticity-consistent ({cov})"
    return Sandwich(equations.completed(meat), name, equations.df)


def robust_sandwich(state: FitState) -> Sandwich:
    """The covariance behind ``robust=True``."""
    state.require(Feature.STANDARD_ERRORS)
    require_whole_series(state, None)
    equations = _equations(state)
    meat = state.source.reduce(lambda part: equations.robust_scores(part).triangle(), stack).T
    return Sandwich(equations.completed(meat), "robust", equations.df)


def _equations(state: Any) -> Equations:
    return (state.method.equations or SmootherEquations)(state)


def _heteroskedastic(equations: Equations, kind: str) -> Matrix:
    """Each row's variance is estimated from its own score. R: ``sandwich::vcovHC``."""
    state = equations.state

    def of_part(part: InMemory) -> Matrix:
        scores = equations.scores(part)
        if kind in ("HC0", "HC1"):
            return scores.triangle() * (np.sqrt(state.n / equations.df_residual) if kind == "HC1" else 1)
        if scores.hat is None:
            raise Error(
                f"{kind} corrects a residual for the share of it that least squares takes away, and a row "
                f'of {state.call} is not one such residual. Use cov="HC1".'
            )
        if (alone := np.isnan(rest := one_minus(scores.hat()))).any():
            raise Error(
                f"{kind} divides by 1 - h, and the hat value is 1 in rows "
                f'{listing(part.index[alone])}. Use cov="HC1", or drop those rows.'
            )
        return scores.triangle(1 / (rest if kind == "HC3" else np.sqrt(rest)))

    return state.source.reduce(of_part, stack).T


def _andrews(equations: Equations) -> tuple[Matrix, str]:
    state = equations.state
    if not state.source.in_memory:
        raise Error(
            'On partitions, cov="HAC" needs lags=, for Newey and West\'s weights. The automatic weights '
            "reach across all the rows at once."
        )
    scores, (kept, _, back) = equations.scores(state.source.collect()), equations.reported()
    # As in R, intercepts have no say in the bandwidth, unless there is nothing else.
    slopes = ~np.isin(np.flatnonzero(kept), state.coefficients.of_columns(slice(int(state.design.intercept))))
    meat, width = andrews(scores, back[:, slopes] if slopes.any() else back, equations.edf)
    return meat, f"HAC (Andrews, bandwidth {number(width, 3)})"


def _newey_west(equations: Equations, lags: int) -> tuple[Matrix, str]:
    require_memory(8 * lags * equations.root.shape[1], f"A covariance with {lags:,} lags", "Use fewer lags.")
    run = equations.state.source.reduce(lambda part: run_of(equations.scores(part), lags), Run.merge)
    return run.root(), f"HAC (Newey-West, {counted(lags, 'lag')})"
