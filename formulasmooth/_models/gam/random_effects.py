"""An additive model's random effects, whether they are written as ``(1 | g)`` or as ``s(g, bs="re")``."""

from itertools import product
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from formulasmooth._base.remedies import Undefined
from formulasmooth._state.additive import terms_of
from formulasmooth._state.estimates import Estimates
from formulasmooth._state.mixed import predictor_of
from formulasmooth._state.random_columns import RandomColumns
from formulasmooth._state.regression import RegressionState
from formulasmooth._terms.additive import PenalisedTerm
from formulasmooth._terms.components import ZERO_SD
from formulasmooth._terms.effects import LevelEffects, component_table


class RandomSmooth(NamedTuple):
    """A smooth, under the names that a random term would have."""

    term: PenalisedTerm
    group: str
    column: str
    levels: list[str]

    @property
    def column_names(self) -> tuple[str]:
        return (self.column,)


def _smooths(state: RegressionState) -> list[RandomSmooth]:
    design, out = state.design, []
    if not design.has_random_effects:
        raise Undefined(f'{state.call} has no random effects. Add a term such as (1 | g) or s(g, bs="re").')
    labels = {factor.name: factor.labels for factor in design.factors}
    for term in terms_of(state):
        if factors := design.random_smooths.get(term.smooth):
            slopes = [name for name in term.variables if name not in factors]
            slopes += filter(None, [term.name.removeprefix(term.smooth.name).removeprefix(":")])
            levels = [":".join(own[::-1]) for own in product(*map(labels.__getitem__, factors[::-1]))]
            out.append(RandomSmooth(term, ":".join(factors), ":".join(slopes) or "(Intercept)", levels))
    return out


def variance_components(state: RegressionState) -> pd.DataFrame:
    """``AdditiveFit.variance_components``. A smooth's variance is the dispersion over its penalty."""
    smooths, terms, covariances = _smooths(state), list[Any](), []
    if state.design.random:
        terms += predictor_of(state).basis.terms
        covariances += predictor_of(state).covariances()
    if smooths and state.linear.random is None:
        raise Undefined("The variances of this fit's smooths are not kept. Fit it again, on data in memory.")
    for own in smooths:
        variance = cast(RandomColumns, state.linear.random).variances[own.term.columns.start]
        covariances.append(np.full((1, 1), variance * (1.0 if state.family.is_joint else state.dispersion)))
    residual = state.dispersion if state.method.additive_errors else None
    return component_table([*terms, *smooths], covariances, residual)


def by_group(state: RegressionState, se: bool) -> dict[str, LevelEffects]:
    """Each grouping factor's effects, with their errors if asked."""
    smooths = _smooths(state)
    out = predictor_of(state).level_effects(se) if state.design.random else {}
    values = state.linear.coefficients.estimates
    errors = Estimates(state).tests().std_error if se and smooths else values
    for term, group, column, levels in smooths:
        index = pd.Index(levels, name=group)
        modes, sd = (pd.DataFrame({column: own[term.columns]}, index) for own in (values, errors))
        if group in out:
            modes, sd = pd.concat([out[group].modes, modes], axis=1), pd.concat([out[group].sd, sd], axis=1)
        out[group] = LevelEffects(modes, sd if se else None)
    return out


def is_singular(state: RegressionState) -> bool:
    """``AdditiveFit.is_singular``."""
    edf = {term.name: term.edf for term in state.linear.coefficients.smooths}
    if any(edf[own.term.name] < ZERO_SD**2 * len(own.levels) for own in _smooths(state)):
        return True
    return bool(state.design.random) and not all(own.sd.all() for own in predictor_of(state).components)
