"""The random effects and their covariances, in the units of the data."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from formulasmooth._base import Matrix, Vector
from formulasmooth._formula import RandomTerm
from formulasmooth._numerics import split
from formulasmooth._terms.grouped import MixedBasis


class LevelEffects(NamedTuple):
    """A grouping factor's conditional modes, with a row per level, and their standard deviations."""

    modes: pd.DataFrame
    sd: pd.DataFrame | None


def level_effects(
    basis: MixedBasis, effects: Vector, spreads: Sequence[tuple[Matrix, Matrix]] | None
) -> dict[str, LevelEffects]:
    """``spreads`` has each factor's scale and its levels' blocks of the inverse. None gives the modes."""
    modes = split(effects, basis.layout.shapes)[0]
    out = {}
    for factor in dict.fromkeys(place.factor for place in basis.layout.terms):
        own = basis.factor_terms(factor)
        first, back = basis.terms[own[0]], block_diag(*(basis.rotations[j].back for j in own))
        index = pd.Index(first.levels, name=first.group)
        names, sd = [name for j in own for name in basis.terms[j].column_names], None
        if spreads:
            scale, blocks = back @ spreads[factor][0], spreads[factor][1]
            sd = pd.DataFrame(np.sqrt(((scale @ blocks) * scale).sum(axis=2)), index, names)
        out[first.group] = LevelEffects(pd.DataFrame(modes[factor] @ back.T + 0.0, index, names), sd)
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


def component_table(
    terms: Sequence[RandomTerm], covariances: Sequence[Matrix], dispersion: float | None
) -> pd.DataFrame:
    """Each term's variances and then its covariances, and last any residual variance."""
    rows: list[tuple[str, str | None, str | None, float, float]] = []
    for term, group, own in zip(terms, term_names(terms), covariances, strict=True):
        names, correlation = term.column_names, correlations(own)
        rows += [(group, name, None, own[a, a], own[a, a] ** 0.5) for a, name in enumerate(names)]
        for a, b in combinations(range(len(own)), 2):
            rows.append((group, names[a], names[b], own[a, b], correlation[a, b]))
    if dispersion is not None:
        rows.append(("Residual", None, None, dispersion, dispersion**0.5))
    return pd.DataFrame(rows, columns=["group", "var1", "var2", "vcov", "sdcor"])
