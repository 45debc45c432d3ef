"""A fit's random effects, whether they are written as ``(1 | g)`` or as ``s(g, bs="re")``."""

from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from formulasmooth._base import Undefined
from formulasmooth._report import printed
from formulasmooth._state import Estimates, predictor_of
from formulasmooth._terms.additive import PenalisedTerm
from formulasmooth._terms.components import ZERO_SD
from formulasmooth._terms.effects import LevelEffects, component_table


class RandomSmooth(NamedTuple):
    """A smooth, under the names that a random term would have."""

    term: PenalisedTerm
    group: str
    column_names: list[str]
    levels: list[str]


def _smooths(state: Any) -> list[RandomSmooth]:
    design, out = state.design, list[RandomSmooth]()
    if state.predictor.labels:  # a classifier reports only its random terms
        predictor_of(state)
        return out
    if not design.has_random_effects:
        raise Undefined(f'{state.call} has no random effects. Add a term such as (1 | g) or s(g, bs="re").')
    labels = {factor.name: factor.labels for factor in design.factors}
    for term in state.predictor.terms:
        if factors := design.random_smooths.get(term.smooth):
            slopes = [name for name in term.variables if name not in factors]
            slopes += filter(None, [term.name.removeprefix(term.smooth.name).removeprefix(":")])
            levels = [":".join(own[::-1]) for own in product(*map(labels.__getitem__, factors[::-1]))]
            out.append(RandomSmooth(term, ":".join(factors), [":".join(slopes) or "(Intercept)"], levels))
    return out


def variance_components(state: Any) -> pd.DataFrame:
    """``MixedFit.variance_components``. A smooth's variance is the dispersion over its penalty."""
    smooths, terms, covariances = _smooths(state), list[Any](), []
    if state.design.random:
        terms += predictor_of(state).basis.terms
        covariances += predictor_of(state).covariances()
    if smooths and state.linear.random is None:
        raise Undefined("The variances of this fit's smooths are not kept. Fit it again, on data in memory.")
    for own in smooths:
        variance = state.linear.random.variances[own.term.columns.start]
        dispersion = 1.0 if state.family.known_dispersion else state.dispersion
        covariances.append(np.full((1, 1), variance * dispersion))
    residual = state.dispersion if state.method.additive_errors else None
    return component_table(terms + smooths, covariances, residual)


def by_group(state: Any, se: bool) -> dict[str, LevelEffects]:
    """Each grouping factor's effects, with their errors if asked."""
    smooths = _smooths(state)
    out = predictor_of(state).level_effects(se) if state.design.random else {}
    for term, group, names, levels in smooths:
        values, index = state.linear.coefficients.estimates, pd.Index(levels, name=group)
        errors = Estimates(state).tests().std_error if se else values
        modes, sd = (pd.DataFrame(own[term.columns], index, names) for own in (values, errors))
        if group in out:
            modes, sd = pd.concat([out[group].modes, modes], axis=1), pd.concat([out[group].sd, sd], axis=1)
        out[group] = LevelEffects(modes, sd if se else None)
    return out


def effect_tables(state: Any, se: bool) -> dict[str, pd.DataFrame]:
    """``MixedFit.random_effects``."""
    return {
        group: printed(modes if sd is None else pd.concat([modes, sd.add_suffix(" se")], axis=1))
        for group, (modes, sd) in by_group(state, se).items()
    }


def is_singular(state: Any) -> bool:
    """``MixedFit.is_singular``."""
    edf = {term.name: term.edf for term in state.predictor.coefficients.smooths}
    if any(edf[own.term.name] < ZERO_SD**2 * len(own.levels) for own in _smooths(state)):
        return True
    return bool(state.design.random) and not all(own.sd.all() for own in predictor_of(state).components)
