"""The test of proportional hazards of Grambsch and Therneau (1994). R: ``cox.zph``.

A term's coefficients are allowed to change in proportion to g(t), which is one less the Kaplan-Meier curve
of all the rows. The test is the score test that they do not. A smooth may change only in size, and random
effects are held as they were fitted.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from formulasmooth._base import Matrix, Vector
from formulasmooth._models.survival.risk_sets import RiskSets
from formulasmooth._models.survival.rows import likelihood_of, risks_of
from formulasmooth._numerics import column_norms
from formulasmooth._state import RegressionState

UNINFORMATIVE = 1e-9  # a direction with a smaller share of its information left has none


class Changing(NamedTuple):
    """The columns whose effects may change with time, as combinations of the fit's own."""

    names: list[str]
    terms: list[str]
    combinations: Matrix  # (the fit's dense columns, these)
    estimates: Vector


def changing(state: RegressionState) -> Changing:
    """Each finite coefficient of the model matrix, and each smooth as a whole."""
    own, likelihood = state.linear.coefficients, likelihood_of(state)
    axes = likelihood.axes
    names, terms, columns, estimates, identity = [], [], [], [], np.eye(len(axes))
    for term in own.terms(state.design):
        if term.smooth is None:
            for j in (j for j in range(len(axes))[term.columns] if np.isfinite(own.estimates[j])):
                names.append(own.names[j])
                terms.append(term.name)
                columns.append(identity[j])
                estimates.append(own.estimates[j])
        elif all(term.smooth != smooth.name for smooth in state.design.random_smooths):
            names.append(term.name)
            terms.append(term.name)
            columns.append(identity[:, term.columns] @ own.basis_estimates[term.columns])
            estimates.append(1.0)
    scales = np.where(axes.any(axis=1), column_norms(axes.T), np.inf)[:, None]
    wanted: Any = np.reshape(columns, (len(names), len(axes))).T
    return Changing(names, terms, np.linalg.lstsq(axes / scales, wanted / scales)[0], np.array(estimates))


def time_scale(state: RegressionState) -> Vector:
    """g at each time of the fit's risk sets. As in R, the curve takes no account of weights or strata."""
    sets = risks_of(state).sets
    pooled = sets if len(sets.edges) == 2 else RiskSets.of(state.frame)
    counted, places = replace(pooled, weights=np.ones(len(sets.last))), pooled.times.searchsorted(sets.times)
    survival = np.cumprod(1 - counted.deaths / np.maximum(counted.at_risk, 1))
    g = 1 - np.append(1, survival)[places]  # just before each time
    if (g[sets.deaths > 0] % 1).any():
        return g
    # With late entry the first event can end the curve, and the ranks of the times then take its place.
    return (np.cumsum(pooled.deaths) / pooled.deaths.sum())[places]


def proportional_hazards(state: RegressionState) -> pd.DataFrame:
    """``SurvivalFit.proportional_hazards``."""
    likelihood = likelihood_of(state)
    risks = risks_of(state)
    own, [(x, *_)], g = changing(state), likelihood.rows.linear, time_scale(state)
    g -= np.average(g, weights=risks.sets.deaths)
    once, twice = (risks.times(factor) for factor in (g, g**2))
    # The fit's own coefficients are estimated too, which takes some of the information.
    shared = likelihood.fit.covariance_root().T @ once.information(x) @ own.combinations
    whole = own.combinations.T @ twice.information(x) @ own.combinations
    scales = np.sqrt(np.maximum(whole.diagonal(), 0))
    scales[scales == 0] = 1
    information = (whole - shared.T @ shared) / np.outer(scales, scales)
    score, rows = once.score @ x @ own.combinations / scales, {}
    for name in *dict.fromkeys(own.terms), "GLOBAL":
        at = np.flatnonzero([name in (term, "GLOBAL") for term in own.terms])
        values, vectors = np.linalg.eigh(information[np.ix_(at, at)])
        kept = values > UNINFORMATIVE
        rows[name] = np.sum((score[at] @ vectors[:, kept]) ** 2 / values[kept]), kept.sum()
    chisq, df = np.transpose(list(rows.values()))
    columns = {"chisq": chisq, "df": df.astype(int), "p_value": np.where(df > 0, chdtrc(df, chisq), np.nan)}
    return pd.DataFrame(columns, pd.Index(list(rows), name="term"))


def scaled_schoenfeld(state: RegressionState) -> tuple[Changing, Matrix]:
    """For each event, a rough estimate of each coefficient at its time. R: ``cox.zph(terms=FALSE)$y``."""
    own, risks = changing(state), risks_of(state)
    x = likelihood_of(state).rows.linear[0].x @ own.combinations
    steps = np.linalg.solve(risks.information(x), risks.schoenfeld(x).T).T
    return own, own.estimates + risks.sets.deaths.sum() * steps
