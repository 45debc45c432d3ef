"""The statistics that an additive model defines in its own way."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd

from formulasmooth._base.arrays import Vector
from formulasmooth._base.threads import serial_blas
from formulasmooth._families.family import Family
from formulasmooth._families.saturated import saturated
from formulasmooth._families.tweedie import Tweedie
from formulasmooth._formula import Design
from formulasmooth._models.absorbed.marginal import OnGroups
from formulasmooth._models.absorbed.state import absorbing
from formulasmooth._models.gam.comparison_df import spent_on_penalties
from formulasmooth._models.gam.fitting import Chosen
from formulasmooth._models.gam.prediction import CombinedPredictions
from formulasmooth._models.gam.smooth_tests import SmoothTest, random_effect_test, smooth_test
from formulasmooth._models.gam.smoother import Additive
from formulasmooth._models.mixed.model import LINEAR
from formulasmooth._numerics.qr import triangle_of
from formulasmooth._state.method import Method, TermTest
from formulasmooth._state.statistics import Statistics
from formulasmooth._terms.additive import PenalisedTerm

LEAST_DF = 0.1  # a fit that leaves fewer interpolates: its 95% limits would span 1e12 standard errors
LEAST_SKEWNESS = -0.9  # as in mgcv, Fletcher's correction raises the dispersion tenfold at most


def method_of(family: Family, design: Design) -> Method:
    """What the shared code must know of an additive model of this family and these terms."""
    own = Method(additive_errors=family.is_linear, bayesian=True, test=TermTest.APPROXIMATE)
    if design.random:
        own = replace(own, curve=LINEAR.curve, plots=LINEAR.plots)
    if design.absorbed:
        own = absorbing(own, OnGroups)
    return replace(own, predictions=CombinedPredictions) if design.random or design.absorbed else own


def skewness_sum(family: Family, y: Vector, eta: Vector) -> float:
    """The rows' total in Fletcher's correction."""
    variance, slope = family.variances(mu := family.mean(eta), 1)
    with np.errstate(all="ignore"):
        return float(np.sum(slope * (y - mu) / variance))


def fletcher(pearson: float, skewness: float) -> float:
    """Pearson's statistic, with the correction of Fletcher (2012) that makes it steadier on sparse counts."""
    return pearson / (1 + max(skewness, LEAST_SKEWNESS)) if math.isfinite(skewness) else pearson


def additive_statistics(
    smoother: Additive, terms: Sequence[PenalisedTerm], chosen: Chosen, criterion: str
) -> dict[str, Any]:
    """Those that follow from the penalties. ``criterion`` is "gcv", "ubre", "reml" or "ml"."""
    penalties, family = smoother.penalties, chosen.family
    point = chosen.point._replace(fitted=None)  # the statistics need not keep the last pass over the rows
    pairs = zip(penalties.each, smoother.sizes.tolist(), strict=True)
    theta = [getattr(family, "theta", math.inf)] if family.estimates_theta else []

    def spent_df(own: Statistics) -> float:
        """The degrees of freedom that choosing the penalties adds to the edf. GCV and UBRE give none."""
        return spent_on_penalties(smoother, point, own.dispersion) if criterion.endswith("ml") else 0.0

    return {
        "spent_df": spent_df,
        # The trace of 2 F - F F, where that of F is the edf.
        "comparison_df": lambda own: float(smoother.axis_rank.sum()) + own["spent_df"],
        "parameters": lambda own: own.edf + family.extra_parameters + own["spent_df"],
        "log_likelihood": partial(log_likelihood, point.dispersion),
        "term_centres": 0.0,  # as in mgcv
        "smooth_tests": partial(_smooth_tests, terms),
        "criterion": criterion,
        "score": chosen.score,
        "converged": chosen.converged,
        "penalties": {one.name: size if math.isnan(one.given) else one.given for one, size in pairs},
        "choices": {"log_penalties": np.log([*smoother.sizes, *theta]), "coefficients": smoother.estimates},
    }


def log_likelihood(criterion_dispersion: float, statistics: Statistics) -> float:
    """As in mgcv, it is at the fit's estimate of the dispersion, unless the variance is constant."""
    workings, family = statistics.workings, statistics.workings.family
    if family.known_dispersion or family.has_constant_variance:
        return workings.likelihood.log_likelihood(workings.source, statistics.deviance)
    dispersion = statistics.dispersion if math.isnan(criterion_dispersion) else criterion_dispersion
    if isinstance(family, Tweedie) and dispersion > 0:
        log = math.log(dispersion)
        perfect = workings.reduce(
            lambda rows: saturated(family, rows.observed, rows.weights, rows.weights)(log)[0], sum
        )
        return float(perfect) - statistics.deviance / (2 * dispersion)
    return workings.likelihood.log_likelihood(workings.source, dispersion * statistics.total_weight)


@serial_blas()
def _smooth_tests(terms: Sequence[PenalisedTerm], statistics: Statistics) -> pd.DataFrame:
    smoother, known = cast(Additive, statistics.workings.smoother), statistics.family.known_dispersion
    x, ranks = smoother.factor.about(0).x, smoother.by_term(smoother.axis_rank, len(terms))
    penalties, sigma, df = smoother.penalties, statistics.sigma, statistics.dispersion_df
    select = statistics.workings.source.call.options["select"]

    def test(number: int, term: PenalisedTerm) -> SmoothTest:
        own = penalties.owners == number
        if not term.roots or (term.null_dim and not select) or penalties.free[own].any():
            values, root = smoother.estimates[term.columns], sigma * smoother.root[term.columns]
            triangle = triangle_of(np.array(x[:, term.columns], order="F"))
            return smooth_test(triangle @ values, triangle @ root, ranks[number], df, triangle[:, 0])
        random = [i for i, other in enumerate(terms) if other.smooth.bases == ("re",)]
        penalty: Vector = penalties.members @ smoother.sizes
        others = np.isin(penalties.owners, random) & ~own & (penalty > 0)
        return random_effect_test(smoother, penalty, own, others, sigma, df)

    edf = smoother.by_term(smoother.axis_edf, len(terms))
    return tests_table(terms, edf, [test(*each) for each in enumerate(terms)], known)


def tests_table(
    terms: Sequence[PenalisedTerm], edf: Vector, tests: Sequence[SmoothTest], known: bool
) -> pd.DataFrame:
    """``AdditiveFit.smooth_tests``. The statistic is chi-square if the dispersion is ``known``."""
    rank, chisq, p_value = np.reshape(tests, (-1, 3)).T
    columns = {"edf": edf, "ref_df": rank}
    columns |= {"chisq": chisq} if known else {"f": chisq / np.where(rank > 0, rank, np.nan)}
    return pd.DataFrame(columns | {"p_value": p_value}, pd.Index([term.name for term in terms], name="term"))
