"""Generalised estimating equations (Liang and Zeger 1986)."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from formulasmooth._base import Deferred, Error, FamilyName, LinkName, Undefined, Vector, dot, progress
from formulasmooth._engine import Estimate, GlmProblem, NotConverged, maximise
from formulasmooth._engine.mixed.profiled import CorrelatedFit
from formulasmooth._families import read_response
from formulasmooth._families.names import family_named
from formulasmooth._models.glm.model import glm
from formulasmooth._models.glm.result import GlmFit, family_block, options_for_update
from formulasmooth._models.mixed.equations import WorkingEquations
from formulasmooth._models.mixed.errors import correlation_blocks, edge_notes, error_statistics, errors_of
from formulasmooth._models.mixed.model import refuse_separation
from formulasmooth._models.mixed.result import MixedFit
from formulasmooth._models.mixed.smoothers import GroupedGlmLikelihood, GroupedGlmRows
from formulasmooth._models.solved import solved_state, workings_of
from formulasmooth._numerics import Unstructured, triangle_of
from formulasmooth._numerics.group_columns import totals_by
from formulasmooth._report import Block, Text, number
from formulasmooth._results import BasisFit
from formulasmooth._smoothing import Oblique, altered, recalling
from formulasmooth._state import Call, Estimates, Feature, InMemory, Method, RegressionState, TermTest
from formulasmooth._state.correlated import CorrelatedRows
from formulasmooth._state.generalised import problem_of
from formulasmooth._terms import Rotation

MOST_STEPS = 100  # an ordinary fit takes about five
SETTLED = 1e-12  # the squared length of a last step, in standard errors
FEW_SERIES = 40  # with fewer, the sandwich's 95% limits cover noticeably less
NO_LIKELIHOOD = "It models a mean and a variance, and has no likelihood."
NO_SOLUTION = (
    "The equations have no solution with a valid correlation, or fit every row exactly. The structure may "
    'not suit these data: "independence(id)" has the estimates of fs.glm, and errors that allow for series.'
)
METHOD = Method(
    additive_errors=False,
    linear=False,
    correlated=True,
    test=TermTest.WALD,
    equations=WorkingEquations,
    errors="clustered by series",
    lacks={Feature.SELECTION: f"{NO_LIKELIHOOD} Test its terms with fs.anova or fs.drop1."},
)


class WorkingSmoother(Oblique):
    """Its root is that of the working covariance, so it is no shortcut for independent rows."""

    variance_waits = True

    def has_variances(self, row_variance: Vector | None) -> bool:
        return False


class GeeRows(GroupedGlmRows):
    """Their influence is that of one step of a refit, under the working correlation."""

    deletions, rstandard = CorrelatedRows.deletions, CorrelatedRows.rstandard
    cooks_distance = CorrelatedRows.cooks_distance

    @property
    def left_out(self) -> Vector:
        return self.observed - self.likelihood.family.mean(self.linear_predictor - self.deletions[0])

    def distribution(self, *_: Any) -> Any:
        raise Undefined(f"{self.source.call} has no distribution. {NO_LIKELIHOOD} Use fs.glmer for one.")


@dataclass(frozen=True, eq=False)
class WorkingLikelihood(GroupedGlmLikelihood):
    """The family's mean and variance, with the working covariance."""

    rows_class = GeeRows
    correlated: CorrelatedFit


class GeeFit(BasisFit):
    """A model of the mean, averaged over the population of series.

    Its errors are a sandwich over the series, which holds even if the working correlation is wrong. Tests use
    z, as in geepack. It has no likelihood, so ``aic`` is NaN.
    """

    family, link, theta, power = GlmFit.family, GlmFit.link, GlmFit.theta, GlmFit.power
    pearson_residuals, success, correlation = GlmFit.pearson_residuals, GlmFit.success, MixedFit.correlation
    normalised_residuals = MixedFit.normalised_residuals

    @property
    def dispersion(self) -> float:
        """The mean square of the Pearson residuals. R: ``fit$geese$gamma``, times the mean weight."""
        return self._state.dispersion

    def _kept_options(self, changes: Mapping[str, Any]) -> Mapping[str, Any]:
        return options_for_update(super()._kept_options(changes), changes)

    def _blocks(self, chosen: Estimates) -> list[Block]:
        state, own = self._state, [] if chosen.name else ["Standard errors: a sandwich over the series"]
        lines = [*own, f"Dispersion: {number(self.dispersion)}", f"Rows: {self.nobs}", *self._dropped_lines()]
        working = correlation_blocks(state, "Working correlation")
        heading = family_block(state, cast(GlmFit, self).success)
        return [heading, *working, self._coefficient_table(chosen), Text(lines)]

    def _notes(self) -> list[str]:
        notes = super()._notes() + edge_notes(self._state)
        if (count := self._state.statistics["series"]) < FEW_SERIES:
            remedy = 'Use cov="CR2", with the series as cluster=.'
            notes.append(f"With only {count} series, the sandwich's own errors are too small. {remedy}")
        return notes


def gee(
    formula: str,
    data: Any,
    family: FamilyName = "binomial",
    correlation: str | None = None,
    *,
    link: LinkName | None = None,
    theta: float | None = None,
    power: float | None = None,
    weights: Any = None,
    env: Mapping[str, Any] | None = None,
) -> GeeFit:
    """Fit a generalised linear model to series of correlated rows. R: ``geepack::geeglm``.

    >>> chicks = fs.datasets.load("chickweight")
    >>> fit = fs.gee("weight ~ Time", chicks, "gamma", "exchangeable(Chick)", link="log")
    >>> fit.tidy()["std_error"].round(4).to_dict()
    {'(Intercept)': 0.013, 'Time': 0.0024}

    Parameters
    ----------
    formula, data, family, link, theta, power, weights, env
        As for ``glm``, but in memory. Only the family's variance counts, so ``"beta"`` is the quasibinomial
        and ``"student_t"`` is refused. Unless it is given, theta or the power is that of the ``glm``.
    correlation : str
        The series and their working correlation: one of those of ``gls``, or ``"independence(id)"``.
    """
    options = {"family": family, "correlation": correlation, "link": link, "theta": theta, "power": power}
    call = Call.of(gee, formula, data, weights, env, **options)
    chosen = family_named(family, link, theta=theta, power=power)
    if correlation is None:
        raise Error('gee needs the series and their working correlation, as in "exchangeable(id)".')
    if chosen.name == "student_t":
        raise Error('gee uses only the variance, which for "student_t" is constant. Use "gaussian".')
    read = call.frame(response="any", correlation=correlation)
    if chosen.name == "beta":
        chosen = family_named("quasibinomial", link)
    elif not chosen.is_exponential:
        with recalling({"frame": read}):  # so that it has the same rows
            chosen = family_named(family, link, power=glm(formula, data, family, link=link).power)
    frame, *response = read_response(chosen, read)
    return GeeFit(_state(InMemory(call, frame), *maximise(problem_of(chosen, frame, *response))))


def _state(source: InMemory, problem: GlmProblem, start: Estimate) -> RegressionState:
    """From the fit with independent rows, alternate Fisher scoring with the moments of the residuals."""
    refuse_separation(source.design.column_names, start.coefficients)
    errors, plain = errors_of(source), problem.working_smoother(start, problem.order)
    series, eta, estimates = errors.correlation.series, problem.linear_predictor(start), plain.estimates
    if len(series.sizes) < 2 or not plain.root.size:
        raise Error("gee needs a coefficient, and several series for its sandwich. Use fs.gls or fs.gam.")
    x = np.ascontiguousarray(Rotation(plain.factor.shift, plain.root).of(plain.points))
    for _ in progress(range(MOST_STEPS), None, "Iterating"):
        with np.errstate(all="ignore"):  # a step may leave the family's range
            score, information, deviances = problem.family.working(problem.y, eta)
            weights, residuals = problem.weights * information, score / information
            dispersion = dot(weights, residuals**2) / source.n
        if not (0 < dispersion < np.inf and (weights > 0).all() and np.isfinite(deviances).all()):
            raise NotConverged(NO_SOLUTION)
        pearson = residuals * np.sqrt(information / dispersion * problem.weights.mean())  # as in geepack
        correlation = errors.correlation.by_moments(pearson, problem.weights)
        errors = replace(errors, correlation=correlation, offset=-np.log(weights) / 2)
        duals = errors.solved(x)
        to_unit = np.linalg.inv(np.linalg.cholesky(x.T @ duals)).T
        if (step := residuals @ duals @ to_unit) @ step < SETTLED * dispersion:
            break
        eta, estimates = eta + x @ (to_unit @ step), estimates + plain.root @ (to_unit @ step)
    else:
        raise NotConverged(NO_SOLUTION)
    if isinstance(correlation, Unstructured) and correlation.is_at_edge:  # the moments are no correlation
        raise NotConverged(NO_SOLUTION)
    plain = altered(plain, weights=weights, response=eta - problem.offset + residuals)
    smoother = WorkingSmoother(plain, plain.root @ to_unit, duals @ to_unit, estimates)
    likelihood = WorkingLikelihood(problem, start, eta, CorrelatedFit(errors, Deferred(lambda: x @ to_unit)))
    scores = totals_by(series.codes, smoother.duals * residuals[:, None], len(series.sizes))
    given = error_statistics(errors, {}) | {"dispersion": dispersion, "log_likelihood": np.nan}
    workings = workings_of(source, METHOD, smoother, likelihood=likelihood)
    root, deviance = Deferred.of(smoother.root @ triangle_of(scores).T), dot(problem.weights, deviances)
    state = solved_state(workings, root, start.rank, deviance=deviance, **given)
    return replace(state, predictor=replace(state.linear, df=np.inf))
