"""Additive models with a joint family or with eliminated groups, from the search to the state."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from formulasmooth._base.arrays import dot
from formulasmooth._base.cached import Deferred
from formulasmooth._base.threads import serial_blas
from formulasmooth._engine.maximum import PenalisedFit
from formulasmooth._engine.mixed.marginal import total_edf
from formulasmooth._engine.objective import ResponseRows, RowObjective
from formulasmooth._families.family import Family
from formulasmooth._families.joint import joint
from formulasmooth._families.negative_binomial import NegativeBinomial
from formulasmooth._families.response import response_rows
from formulasmooth._models.gam.criterion import Point
from formulasmooth._models.gam.fitting import POISSON_THETA
from formulasmooth._models.gam.grouped_smoothers import OnColumns, PenalisedGroups
from formulasmooth._models.gam.inference import Inference
from formulasmooth._models.gam.state import LEAST_DF, fletcher, log_likelihood, method_of, skewness_sum
from formulasmooth._models.gam.variances import FisherWeights, PenalisedModel, candidate_of
from formulasmooth._models.joint.combined import combined_predictor
from formulasmooth._models.joint.model import JointModel
from formulasmooth._models.joint.state import (
    at_estimates,
    coefficients_of_model,
    joint_predictor,
    joint_state,
)
from formulasmooth._models.mixed.likelihood import GroupedGlmLikelihood
from formulasmooth._smoothing.criteria import ratio
from formulasmooth._state.combined import CombinedPredictor
from formulasmooth._state.generalised import problem_of
from formulasmooth._state.likelihood import Likelihood
from formulasmooth._state.mixed import MixedPredictor, predictor_of
from formulasmooth._state.normal import NormalErrors
from formulasmooth._state.random_columns import RandomColumns
from formulasmooth._state.regression import RegressionState, state_of, statistics_of
from formulasmooth._state.source import RowSource
from formulasmooth._state.workings import Workings
from formulasmooth._terms.additive import PenalisedTerm
from formulasmooth._terms.grouped import Rotation


@serial_blas()
def combined_gam(
    source: RowSource, family: Family, terms: Sequence[PenalisedTerm], method: str
) -> RegressionState:
    """As in ``glmer``, the search takes an estimated theta as a constant of the joint family."""
    estimated = family.estimates_theta and not family.is_joint and math.isfinite(getattr(family, "theta", 0))
    model = JointModel.of(
        source, joint(family) if estimated else family, terms, source.call.options["select"]
    )
    optimum = (searched := PenalisedModel.of(model, method)).maximum()
    if family.is_joint:
        return _joint_state(searched, optimum)
    if estimated:
        theta = math.exp(candidate_of(optimum).extras[0])
        if theta > POISSON_THETA * model.rows.y.mean():
            return combined_gam(source, cast(NegativeBinomial, family).at(math.inf), terms, method)
        family = cast(NegativeBinomial, family).at(theta)
    return _classical_state(searched, optimum, family)


def _joint_state(searched: PenalisedModel, optimum: Point) -> RegressionState:
    model, rows = searched.model, searched.rows
    likelihood = at_estimates(model, candidate_of(optimum).solution.fit, rows.groups if rows else None)
    fit, (basis, components) = likelihood.fit, searched.held(optimum)
    at = fit.scaled(fit.coefficients)
    inference = Inference(
        searched, optimum, fit, lambda: likelihood.on(model.source.collect()).first_information(at)
    )
    given = inference.statistics(likelihood.family.scale)
    given["smooth_tests"] = lambda _: inference.smooth_tests(1.0, math.inf)
    coefficients, method = (
        coefficients_of_model(model, fit, inference.edf.tolist()),
        method_of(model.family, model.source.design),
    )
    state = joint_state(method, likelihood, coefficients, fit.covariance_root, basis, components, **given)
    if basis is None:
        return state
    predictor = combined_predictor(predictor_of(state), model, fit)
    return replace(state, predictor=replace(predictor, random=_random_columns(predictor)))


def _classical_state(searched: PenalisedModel, optimum: Point, family: Family) -> RegressionState:
    """As in mgcv, the edf and the covariance are those of the expected information."""
    model, source, found = searched.model, searched.model.source.collect(), candidate_of(optimum).solution
    rows, fit, (basis, components) = cast(ResponseRows, searched.rows), found.fit, searched.held(optimum)
    rows = replace(rows, family=FisherWeights(family), linear=rows.linear[:1])
    if not family.is_linear:
        fit = PenalisedFit.at(RowObjective(rows.reduce, fit.objective.unit), fit.shrinkage, fit.coefficients)
    frame, y, prior, trials = response_rows(family, source.frame)
    [eta], likelihood = rows.predictors(fit.scaled(fit.coefficients)), cast(Likelihood, NormalErrors())
    score, information, deviances = family.working(y, eta)
    weights, working, pearson = prior * information, source.frame.y, dot(prior, score**2 / information)
    if family.is_linear:
        working = source.response
    else:
        working = eta - frame.rows.offset_or_zeros() + score / information
        likelihood = GroupedGlmLikelihood(problem_of(family, frame, y, prior, trials), None, eta)
    if not family.known_dispersion:
        pearson = fletcher(pearson, skewness_sum(family, y, eta) / source.n)
    edf = total_edf(fit)
    df_residual = source.n - edf if source.n - edf >= LEAST_DF else 0.0
    dispersion = 1.0 if family.known_dispersion else ratio(pearson, df_residual)

    inference = Inference(searched, optimum, fit, lambda: weights)
    coefficients = coefficients_of_model(model, fit, inference.edf.tolist())
    dense = _without_constants(
        joint_predictor(model, fit, coefficients, fit.covariance_root, basis, components)
    )
    dense = replace(dense, df=math.inf if family.known_dispersion else df_residual)
    predictor = combined_predictor(dense, model, fit, dispersion)
    predictor = replace(predictor, random=_random_columns(predictor))
    groups = PenalisedGroups(fit, rows, weights, working, eta - frame.rows.offset_or_zeros())
    population = OnColumns(predictor, frame.rows, groups)
    bars = bool(frame.design.random or frame.design.absorbed)
    workings = Workings(
        source=source,
        method=method_of(family, frame.design),
        likelihood=likelihood,
        smoother=groups if bars else population,
        of_coefficients=population,
        y=working,
        points=predictor.columns if bars else predictor.points,
        random=groups.effects if bars else predictor.random,
    )
    statistics = statistics_of(
        workings,
        edf=edf,
        df_residual=df_residual,
        deviance=dot(prior, np.maximum(deviances, 0)),
        pearson_statistic=pearson,
        log_likelihood=partial(
            log_likelihood, found.dispersion if searched.method.endswith("ml") else math.nan
        ),
        smooth_tests=lambda own: inference.smooth_tests(own.sigma, own.dispersion_df),
        **inference.statistics(),
    )
    return state_of(statistics, predictor)


def _without_constants(own: Any) -> MixedPredictor:
    """The predictor of the mean alone, with no place for theta among its estimates."""
    kept = slice(len(own.coefficients.names))
    fixed = Rotation(own.basis.fixed.shift[kept], own.basis.fixed.matrix[kept])
    return replace(
        own,
        coefficients=replace(own.coefficients, of_basis=own.estimates[kept]),
        shift=own.shift[kept],
        estimates=own.estimates[kept],
        covariance=Deferred.of(own.root[kept]),
        places=(),
        flat=None if own.flat is None else own.flat[kept],
        basis=replace(own.basis, fixed=fixed),
    )


def _random_columns(predictor: CombinedPredictor) -> RandomColumns | None:
    basis = predictor.basis
    scales = np.repeat(basis.layout.given, list(map(math.prod, basis.layout.shapes)))
    return RandomColumns(basis.spliced(0 * predictor.dense.shift, scales**2)) if basis.smooths else None
