"""The search and the state of additive models with a joint family, groups or correlated errors."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np

from formulasmooth._base import Deferred, Error, Matrix, Vector, cached, dot
from formulasmooth._engine import NotConverged, PenalisedFit, ResponseRows, RowObjective
from formulasmooth._engine.mixed.descent import Candidate, approached, minimise
from formulasmooth._engine.mixed.profiled import NO_MAXIMUM, CorrelatedFit, with_errors
from formulasmooth._engine.objective import QuadraticObjective
from formulasmooth._families import Family, NegativeBinomial, response_rows
from formulasmooth._families.joint import joint
from formulasmooth._models.gam import smoothers
from formulasmooth._models.gam.criterion import Point
from formulasmooth._models.gam.fitting import POISSON_THETA
from formulasmooth._models.gam.grouped_inference import GroupedInference
from formulasmooth._models.gam.smoothers import fletcher, residual_df, skewness_sum
from formulasmooth._models.gam.variances import FisherWeights, PenalisedModel
from formulasmooth._models.joint import JointModel, joint_predictor
from formulasmooth._models.joint.state import at_estimates, combined_predictor, joint_state
from formulasmooth._models.mixed.errors import error_statistics, errors_of
from formulasmooth._models.mixed.model import refuse_separation
from formulasmooth._models.mixed.smoothers import GroupedGlmLikelihood
from formulasmooth._models.solved import workings_of
from formulasmooth._numerics import BlockColumns, ErrorCovariance
from formulasmooth._smoothing import ratio, recalled
from formulasmooth._state import CorrelatedErrors, InMemory, Likelihood, NormalErrors, RowSource
from formulasmooth._state.fit import RegressionState, state_of, statistics_of
from formulasmooth._state.generalised import problem_of
from formulasmooth._terms import Layout, PenalisedTerm

ROUNDING = 1e-6  # of the criterion, which the search for the penalties leaves


@dataclass(frozen=True, eq=False)
class CorrelationProfile:
    """A ``MixedCriterion`` whose only parameters are the correlation's."""

    model: PenalisedModel
    errors: ErrorCovariance
    layout = Layout((), ())

    @cached
    def columns(self) -> BlockColumns:
        rows = cast(ResponseRows, self.model.rows)
        return replace(cast(BlockColumns, rows.groups), dense=rows.linear[0].x)

    @cached
    def y(self) -> Vector:
        """The response, less the offset."""
        rows = cast(ResponseRows, self.model.rows)
        return rows.y - rows.predictors(np.zeros(rows.width))[0]

    def whitened(self, errors: ErrorCovariance) -> PenalisedModel:
        """The model of the whitened rows."""
        own, rows = errors.whitened_columns(self.columns), cast(ResponseRows, self.model.rows)
        linear = [rows.linear[0]._replace(x=own.dense, offset=None)]
        groups = replace(own, dense=own.dense[:, :0])
        rows = replace(rows, y=errors.whitened(self.y), weights=None, linear=linear, groups=groups)
        objective = QuadraticObjective.of(rows, self.model.start, self.model.objective.unit)
        return replace(self.model, rows=rows, objective=objective)

    def fit_root(self, errors: ErrorCovariance, fit: PenalisedFit, axes: int | None = None) -> Matrix:
        """With the dense axes after so many held."""
        return errors.fit_root(self.columns, fit.scaled(fit.joint_root(fit.root[:, :axes])), fit.groups)

    def fitted(self, fit: PenalisedFit) -> CorrelatedFit:
        return CorrelatedFit(self.errors, Deferred(lambda: self.fit_root(self.errors, fit)))

    def at(
        self, roots: Sequence[Matrix], extras: Vector, near: Candidate | None, rough: bool = False
    ) -> Candidate | None:
        errors = self.errors.at(extras)
        with suppress(NotConverged):
            best = (model := self.whitened(errors)).maximum()
            found, fit = best.fitted, best.fitted.solution.fit
            root = self.fit_root(errors, fit, model.criterion(best.logs).integrated)
            found = replace(found, components=[], slopes=[], traces=[], information=np.empty((0, 0)))
            found = replace(found, rounding=found.rounding + ROUNDING)
            return with_errors(found, errors, self.y - self.columns.times(fit.estimates), root)
        return None


def estimated_errors(model: PenalisedModel) -> CorrelationProfile:
    """The criterion, with its errors at their estimates.

    A rough curve with little correlation and a smooth one with much can both be maxima, so the search
    begins at the better of two starts: the correlations about a rough fit and about the mean.
    """
    source = model.model.source.collect()
    first = CorrelationProfile(model, errors_of(source, cast(Any, model.rows).groups.groups))
    if source.design.absorbed and model.method == "ml":
        raise Error('With absorbed factors, correlation= needs method="reml", which allows for them.')
    if not len(first.errors.parameters):
        return first
    if any(smooth.edf is not None for smooth in source.design.smooths):
        raise Error("With correlation=, a smooth takes no edf=. Use sp=, or k= with fx=TRUE.")
    if saved := recalled("errors"):
        return replace(first, errors=first.errors.restored(saved))
    about = first.y - first.columns.times(model.start), first.y - first.y.mean()
    criteria = [replace(first, errors=first.errors.started(own)) for own in about]
    starts = [(own, found) for own in criteria if (found := own.at([], own.errors.parameters, None))]
    if starts:
        criterion, start = min(starts, key=lambda each: each[1].value)
        if (end := minimise(criterion, approached(criterion, start))).converged:
            return replace(criterion, errors=criterion.errors.at(end.point.extras))
    raise NotConverged(NO_MAXIMUM)


def correlated_statistics(
    source: InMemory, errors: ErrorCovariance, squares: float, usual: Mapping[str, Any]
) -> dict[str, Any]:
    """Those that differ from the statistics of the whitened rows, which have this residual sum of squares."""
    half = errors.correlation.log_determinant() / 2
    return error_statistics(errors, usual["choices"]) | {
        "score": usual["score"] + half,
        "log_likelihood": NormalErrors().log_likelihood(source, squares) - half,
        "comparison_df": lambda own: usual["comparison_df"](own) + len(errors.parameters),
        "parameters": lambda own: usual["parameters"](own) + len(errors.parameters),
    }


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
        return joint_state(smoothers.method_of(family, source.design), likelihood, found)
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
    groups = smoothers.PenalisedGroups(fit, rows, weights, working, smooth)
    spread = found.dispersion if "ml" in searched.method else math.nan
    given = maximum.statistics | {"log_likelihood": partial(smoothers.log_likelihood, spread)}
    given |= {"deviance": dot(prior, np.maximum(deviances, 0)), "pearson_statistic": pearson}
    if correlated:
        groups.correlated = correlated
        given |= correlated_statistics(source, correlated.errors, pearson, maximum.statistics)
    kind = smoothers.CorrelatedColumns if correlated else smoothers.OnColumns
    population = kind(predictor, frame.rows, groups)
    method = smoothers.method_of(family, frame.design)
    workings = workings_of(source, method, population, likelihood=likelihood, of_coefficients=population)
    if frame.design.random or frame.design.absorbed:
        workings = replace(workings, smoother=groups, points=predictor.columns, random=groups.effects)
    else:
        workings = replace(workings, points=predictor.points, random=predictor.random)
    statistics = statistics_of(workings, edf=edf, df_residual=residual_df(source.n, edf), **given)
    return state_of(statistics, predictor)
