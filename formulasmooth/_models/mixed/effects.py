"""A fit's random effects, whether they are written as ``(1 | g)`` or as ``s(g, bs="re")``."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from formulasmooth._base import Matrix, Undefined
from formulasmooth._formula import RandomTerm
from formulasmooth._report import printed
from formulasmooth._state import Estimates, predictor_of
from formulasmooth._terms import PenalisedTerm
from formulasmooth._terms.grouped import ZERO_SD, LevelEffects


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


def term_names(terms: Sequence[RandomTerm]) -> list[str]:
    """lme4's name for each term: its group's, with ``.1`` and so on if that repeats."""
    seen: Counter[str] = Counter()
    out = []
    for term in terms:
        out.append(f"{term.group}.{seen[term.group]}" if seen[term.group] else term.group)
        seen[term.group] += 1
    return out


def correlations(covariance: Matrix) -> Matrix:
    """They are NaN beside a variance of zero."""
    sd = np.sqrt(covariance.diagonal())
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.clip(covariance / np.outer(sd, sd), -1, 1)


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
    terms += smooths
    rows: list[tuple[str, str | None, str | None, float, float]] = []
    for term, group, matrix in zip(terms, term_names(terms), covariances, strict=True):
        names, correlation = term.column_names, correlations(matrix)
        rows += [(group, name, None, matrix[a, a], matrix[a, a] ** 0.5) for a, name in enumerate(names)]
        for a, b in combinations(range(len(matrix)), 2):
            rows.append((group, names[a], names[b], matrix[a, b], correlation[a, b]))
    if state.method.additive_errors:
        rows.append(("Residual", None, None, state.dispersion, state.dispersion**0.5))
    return pd.DataFrame(rows, columns=["group", "var1", "var2", "vcov", "sdcor"])


def effect_tables(state: Any, se: bool) -> dict[str, pd.DataFrame]:
    """``MixedFit.random_effects``: each grouping factor's effects, with their errors if asked."""
    smooths = _smooths(state)
    out = predictor_of(state).level_effects(se) if state.design.random else {}
    for term, group, names, levels in smooths:
        values, index = state.linear.coefficients.estimates, pd.Index(levels, name=group)
        errors = Estimates(state).tests().std_error if se else values
        modes, sd = (pd.DataFrame(own[term.columns], index, names) for own in (values, errors))
        if group in out:
            modes, sd = pd.concat([out[group].modes, modes], axis=1), pd.concat([out[group].sd, sd], axis=1)
        out[group] = LevelEffects(modes, sd if se else None)
    return {
        group: printed(modes if sd is None else pd.concat([modes, sd.add_suffix(" se")], axis=1))
        for group, (modes, sd) in out.items()
    }


def is_singular(state: Any) -> bool:
    """``MixedFit.is_singular``."""
    edf = {term.name: term.edf for term in state.predictor.coefficients.smooths}
    if any(edf[own.term.name] < ZERO_SD**2 * len(own.levels) for own in _smooths(state)):
        return True
    return bool(state.design.random) and not all(own.sd.all() for own in predictor_of(state).components)
