"""The statistics that an additive model defines in its own way."""

import math
from dataclasses import replace

import numpy as np

from formulasmooth._base import Vector
from formulasmooth._families import Family
from formulasmooth._families.saturated import saturated
from formulasmooth._families.tweedie import Tweedie
from formulasmooth._formula import Design
from formulasmooth._models.absorbed.marginal import OnGroupedParts, OnGroups
from formulasmooth._models.absorbed.state import absorbing
from formulasmooth._models.gam.prediction import CombinedPredictions
from formulasmooth._models.mixed.errors import NOT_INDEPENDENT
from formulasmooth._models.mixed.model import LACKS, LINEAR
from formulasmooth._state import Feature, Method, TermTest
from formulasmooth._state.statistics import Statistics

LEAST_DF = 0.1  # a fit that leaves fewer interpolates: its 95% limits would span 1e12 standard errors
LEAST_SKEWNESS = -0.9  # as in mgcv, Fletcher's correction raises the dispersion tenfold at most


def method_of(family: Family, design: Design) -> Method:
    """What the shared code must know of an additive model of this family and these terms."""
    own = Method(additive_errors=family.is_linear, bayesian=True, test=TermTest.APPROXIMATE)
    if design.parsed.series:
        own = replace(own, lacks={Feature.SINGLE_CURVE: NOT_INDEPENDENT})
    if design.random:
        lacks = {Feature.SINGLE_CURVE: LACKS[Feature.SINGLE_CURVE]}
        own = replace(own, curve=LINEAR.curve, plots=LINEAR.plots, lacks=lacks)
    if design.absorbed:
        own = absorbing(own, OnGroupedParts if family.is_joint else OnGroups)
    return replace(own, predictions=CombinedPredictions) if design.random or design.absorbed else own


def skewness_sum(family: Family, y: Vector, eta: Vector) -> float:
    """The rows' total in Fletcher's correction."""
    variance, slope = family.variances(mu := family.mean(eta), 1)
    with np.errstate(all="ignore"):
        return float(np.sum(slope * (y - mu) / variance))


def residual_df(n: int, edf: float) -> float:
    """As in mgcv, the rows less the edf."""
    return n - edf if n - edf >= LEAST_DF else 0.0


def fletcher(pearson: float, skewness: float) -> float:
    """Pearson's statistic, with the correction of Fletcher (2012) that makes it steadier on sparse counts."""
    return pearson / (1 + max(skewness, LEAST_SKEWNESS)) if math.isfinite(skewness) else pearson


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
