"""Generalised linear models."""

from collections.abc import Mapping
from typing import Any

from formulasmooth._base import FamilyName, LinkName, Positions, warn
from formulasmooth._dask.likelihood import PartitionedLikelihood, closed, problem_on_partitions
from formulasmooth._dask.partitions import is_partitioned
from formulasmooth._dask.source import call_of
from formulasmooth._engine import maximise
from formulasmooth._families import Family, read_response, with_parts
from formulasmooth._families.names import family_named
from formulasmooth._models.absorbed import OnGroupedParts, absorbing
from formulasmooth._models.absorbed.factor_glm import glm_by_elimination
from formulasmooth._models.absorbed.scoring import absorbed_glm
from formulasmooth._models.glm.overdispersion import dispersion_sums
from formulasmooth._models.glm.result import GlmFit, poisson_limit_notes, separation_note, theta_curvature
from formulasmooth._models.joint import JointModel, Maximum
from formulasmooth._models.joint.state import absorbed_maximum, at_estimates, informative, joint_state
from formulasmooth._models.solved import workings_of
from formulasmooth._state import MAXIMUM_LIKELIHOOD, Call, Coefficients, InMemory, RegressionState, RowSource
from formulasmooth._state.fit import basis_state
from formulasmooth._state.generalised import GlmLikelihood, Maximised, problem_of
from formulasmooth._state.normal import warn_if_doubtful


def glm(
    formula: str,
    data: Any,
    family: FamilyName = "binomial",
    *,
    link: LinkName | None = None,
    theta: float | None = None,
    power: float | None = None,
    zero: str | None = None,
    hurdle: str | None = None,
    dispersion: str | None = None,
    weights: Any = None,
    env: Mapping[str, Any] | None = None,
) -> GlmFit:
    """Fit a generalised linear model by maximum likelihood, with no penalty. R: ``glm``.

    Under separation there is a warning, and the coefficients without an estimate are infinite. A fit that
    does not converge is an error.

    >>> fit = fs.glm("am ~ wt", fs.datasets.load("mtcars"), family="binomial")
    >>> fit.coef.round(3).to_dict()
    {'(Intercept)': 12.04, 'wt': -4.024}
    >>> round(fs.glm("hp ~ wt", fs.datasets.load("mtcars"), "negative_binomial").theta, 1)
    9.6

    Parameters
    ----------
    formula : str
        As in R, with ``offset(...)`` terms if wanted. A binomial response is 0 and 1, booleans, two levels
        of which the first is failure, ``cbind(successes, failures)``, or proportions with ``weights``.
        Factors after a bar, as in ``"y ~ x | firm + year"``, are absorbed.
    data, env
        As for ``lm``.
    family : str
        For proportions, ``"binomial"`` or ``"quasibinomial"``. For counts, ``"poisson"``, ``"quasipoisson"``
        or ``"negative_binomial"``. For amounts, ``"gamma"``, ``"inverse_gaussian"`` or, with zeros,
        ``"tweedie"``. For any numbers, ``"gaussian"``, which is R's default, or ``"student_t"``, which
        resists outliers. For proportions strictly between 0 and 1 that are not counts, ``"beta"``.
    link : str, optional
        By default R's, and ``"log"`` for Tweedie. Proportions: ``"logit"``, ``"probit"``, ``"cloglog"``,
        ``"cauchit"``, ``"log"``, ``"identity"``. Counts: ``"log"``, ``"identity"``, ``"sqrt"``. The others:
        ``"inverse"``, ``"log"``, ``"identity"``; also ``"1/mu^2"`` for the inverse Gaussian and ``"sqrt"``
        for Tweedie.
    theta : float, optional
        The negative binomial's variance is ``mu + mu**2 / theta``. By default theta is estimated by maximum
        likelihood. R: ``MASS::glm.nb``.
    power : float, optional
        The Tweedie variance is proportional to ``mu**power``. By default the power is estimated; one that is
        given lies strictly between 1 and 2.
    zero, hurdle : str, optional
        A formula such as ``"~ 1"`` or ``"~ x"`` for the logit of the chance of an extra zero, or else of any
        zero, with the other values from the family without its zeros. R: glmmTMB's ``ziformula``.
    dispersion : str, optional
        A formula for the logarithm of the Gaussian or t's sigma, the negative binomial's theta, the beta's
        precision, the gamma's shape or the Tweedie's dispersion. R: glmmTMB's ``dispformula``.
    weights : str, Series or array, optional
        Prior weights; for proportions, the numbers of trials. A row of weight zero is dropped.
    """
    formulas = {"zero": zero, "hurdle": hurdle, "dispersion": dispersion}
    chosen, parts = with_parts(family_named(family, link, theta=theta, power=power), **formulas)
    options = {"family": family, "link": link, "theta": theta, "power": power, **formulas}
    call = call_of(glm, formula, data, weights, env, **options)
    if chosen.is_joint:
        return GlmFit(_joint_glm(call, chosen, parts))
    if is_partitioned(data):
        problem = problem_on_partitions(call, chosen, response="any")
        state = _state(problem.source, PartitionedLikelihood(*maximise(problem)))
    else:
        read = read_response(chosen, call.frame(response="any", absorbed=True))
        source, model = InMemory(call, read[0]), problem_of(chosen, *read)
        by_groups = absorbed_glm if source.design.absorbed else glm_by_elimination
        state = by_groups(source, model) or _state(source, GlmLikelihood(*maximise(model)), model.order)
    if state.predictor.separated:
        warn(separation_note(state))
    warn(*poisson_limit_notes(state))
    return GlmFit(state)


def _joint_glm(call: Call, family: Family, parts: Mapping[str, str]) -> RegressionState:
    """The fit of a family with further parameters, whose errors come from the observed information."""
    if is_partitioned(call.table):
        source: RowSource = problem_on_partitions(call, family, response="any", parts=parts).source
    else:
        frame = read_response(family, call.frame(response="any", absorbed=True, parts=parts))[0]
        source = InMemory(call, informative(family, frame, singletons=True))
    model = JointModel.of(source, family)
    if source.design.absorbed:
        basis, rows, fit = absorbed_maximum(model)
        method, found = absorbing(MAXIMUM_LIKELIHOOD, OnGroupedParts), Maximum(fit, rows, {}, basis)
    else:
        fit = model.maximum()
        method, found = MAXIMUM_LIKELIHOOD, Maximum(fit, None, {"choices": {"maximum": fit.coefficients}})
    return joint_state(method, at_estimates(model, fit, found.rows), found)


def _state(source: RowSource, likelihood: Maximised[Any], order: Positions | None = None) -> RegressionState:
    estimate = likelihood.estimate
    warn_if_doubtful(source.design, estimate.whole)
    smoother = likelihood.problem.working_smoother(estimate, order)
    workings = workings_of(source, MAXIMUM_LIKELIHOOD, smoother, likelihood=likelihood)
    if not source.in_memory:
        workings = closed(workings, estimate.deviance, dispersion_sums, theta_curvature)
    coefficients = Coefficients(source.design.column_names, estimate.coefficients)
    return basis_state(workings, coefficients, **likelihood.given(source.n))
