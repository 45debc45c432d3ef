"""Additive models with a joint family or with eliminated groups, from the search to the state."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from formulasmooth._base import dot, serial_blas
from formulasmooth._engine import PenalisedFit, ResponseRows, RowObjective
from formulasmooth._families import Family, NegativeBinomial, response_rows
from formulasmooth._families.joint import joint
from formulasmooth._models.gam.correlated import CorrelationProfile, correlated_statistics, estimated_errors
from formulasmooth._models.gam.criterion import Point
from formulasmooth._models.gam.fitting import POISSON_THETA
from formulasmooth._models.gam.grouped_inference import GroupedInference
from formulasmooth._models.gam.smoothers import CorrelatedColumns, OnColumns, PenalisedGroups
from formulasmooth._models.gam.state import fletcher, log_likelihood, method_of, residual_df, skewness_sum
from formulasmooth._models.gam.variances import FisherWeights, PenalisedModel
from formulasmooth._models.joint.combined import combined_predictor
from formulasmooth._models.joint.model import JointModel
from formulasmooth._models.joint.state import at_estimates, joint_predictor, joint_state
from formulasmooth._models.mixed.likelihood import GroupedGlmLikelihood
from formulasmooth._models.mixed.model import refuse_separation
from formulasmooth._models.solved import workings_of
from formulasmooth._smoothing import ratio
from formulasmooth._state import Likelihood, NormalErrors, RowSource
from formulasmooth._state.correlated import CorrelatedErrors
from formulasmooth._state.generalised import problem_of
from formulasmooth._state.regression import RegressionState, state_of, statistics_of
from formulasmooth._terms.additive import PenalisedTerm


@serial_blas()
def combined_gam(
    source: RowSource, family: Family, terms: Sequence[PenalisedTerm], method: str
) -> RegressionState:
    """As in ``glmer``, the search takes an estimated theta as a constant of the joint family."""
    estimated = family.estimates_theta and not family.is_joint and math.isfinite(getattr(family, "theta", 0))
    select = source.call.options["select"]
    model = JointModel.of(source, joint(family) if estimated else family, terms, select)
    searched = PenalisedModel.of(model, method)
    if source.design.parsed.series:
        profile = estimated_errors(searched)
        whitened = profile.whitened(profile.errors)
        return _classical_state(whitened, whitened.maximum(), family, profile)
    optimum = searched.maximum()
    if family.is_joint:
        likelihood = at_estimates(model, optimum.fitted.solution.fit, searched.rows)
        inference = GroupedInference.of(searched, optimum, likelihood.fit, likelihood.group_weights)
        found = inference.maximum(likelihood.fit, likelihood.family.scale)
        return joint_state(method_of(family, source.design), likelihood, found)
    if estimated:
        theta, family = math.exp(optimum.fitted.extras[0]), cast(NegativeBinomial, family)
        if theta > POISSON_THETA * model.rows.y.mean():
            return combined_gam(source, family.at(math.inf), terms, method)
        family = family.at(theta)
    return _classical_state(searched, optimum, family)


def _classical_state(
    searched: PenalisedModel, optimum: Point, family: Family, profile: CorrelationProfile | None = None
) -> RegressionState:
    """As in mgcv, the edf and the covariance are those of the expected information, with theta held."""
    source, found = searched.model.source.collect(), optimum.fitted.solution
    model, fit = replace(searched.model, family=family, places=searched.model.places[:1]), found.fit
    rows = cast(ResponseRows, (profile.model if profile else searched).rows)
    rows = replace(rows, family=FisherWeights(family), linear=rows.linear[:1], width=fit.sizes[1])
    frame, y, prior, trials = response_rows(family, source.frame)
    [eta] = rows.predictors(fit.scaled(fit.coefficients[: sum(fit.sizes)]))
    score, information, deviances = family.working(y, eta)
    weights, pearson = prior * information, dot(prior, score**2 / information)
    smooth = eta - frame.rows.offset_or_zeros()
    correlated = profile.fitted(fit) if profile else None
    likelihood: Likelihood
    if correlated:
        working, likelihood, pearson = source.response, CorrelatedErrors(correlated), fit.sums.deviance
    elif family.is_linear:
        working, likelihood = source.response, NormalErrors()
    else:
        expected = RowObjective(rows.reduce, fit.objective.unit)
        fit = PenalisedFit.at(expected, fit.shrinkage, fit.coefficients[: sum(fit.sizes)])
        working = smooth + score / information
        likelihood = GroupedGlmLikelihood(problem_of(family, frame, y, prior, trials), None, eta)
    of_searched = np.ones(source.n) if correlated else weights
    inference = GroupedInference.of(searched, optimum, fit, lambda: of_searched)
    edf = float(inference.edf.sum())
    df, dispersion = math.inf, 1.0
    if not family.known_dispersion:
        pearson, df = fletcher(pearson, skewness_sum(family, y, eta) / source.n), residual_df(source.n, edf)
        dispersion = ratio(pearson, df)

    dense = joint_predictor(model, maximum := inference.maximum(fit), fit)
    refuse_separation(dense.coefficients.names, dense.coefficients.estimates)
    predictor = combined_predictor(replace(dense, df=df, places=()), model, dispersion)
    groups = PenalisedGroups(fit, rows, weights, working, smooth)
    spread = found.dispersion if "ml" in searched.method else math.nan
    given = maximum.statistics | {"log_likelihood": partial(log_likelihood, spread)}
    given |= {"deviance": dot(prior, np.maximum(deviances, 0)), "pearson_statistic": pearson}
    if correlated:
        groups.correlated = correlated
        given |= correlated_statistics(source, correlated.errors, pearson, maximum.statistics)
    population = (CorrelatedColumns if correlated else OnColumns)(predictor, frame.rows, groups)
    method = method_of(family, frame.design)
    workings = workings_of(source, method, population, likelihood=likelihood, of_coefficients=population)
    if frame.design.random or frame.design.absorbed:
        workings = replace(workings, smoother=groups, points=predictor.columns, random=groups.effects)
    else:
        workings = replace(workings, points=predictor.points, random=predictor.random)
    statistics = statistics_of(workings, edf=edf, df_residual=residual_df(source.n, edf), **given)
    return state_of(statistics, predictor)
