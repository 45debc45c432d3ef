"""Linear and generalised linear mixed models."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from formulasmooth._base import Deferred, Error, FamilyName, LinkName, Vector, listing, one_of
from formulasmooth._engine import NotConverged, PenalisedFit, Shrinkage
from formulasmooth._engine.mixed import fitting
from formulasmooth._engine.mixed.fitting import VarianceSearch, maximised, read_quadrature
from formulasmooth._engine.mixed.laplace import LaplaceDeviance
from formulasmooth._engine.mixed.profiled import CorrelatedProfile, ProfiledDeviance
from formulasmooth._engine.mixed.quadrature import is_integrable
from formulasmooth._engine.mixed.uncertainty import Satterthwaite, Variances
from formulasmooth._engine.objective import LinearPredictor, ResponseRows, unless_ones
from formulasmooth._families import Family, Log, NegativeBinomial, read_response, with_parts
from formulasmooth._families.joint import joint
from formulasmooth._families.names import family_named
from formulasmooth._models.joint.model import ROUGH, JointModel
from formulasmooth._models.joint.state import Maximum, at_estimates, combined, joint_state
from formulasmooth._models.mixed import smoothers
from formulasmooth._models.mixed.equations import GlsEquations, MarginalEquations
from formulasmooth._models.mixed.errors import error_statistics, errors_of
from formulasmooth._models.mixed.result import MixedFit
from formulasmooth._models.mixed.smoothers import GroupPredictions, group_means
from formulasmooth._models.solved import reported, workings_of
from formulasmooth._numerics import BlockColumns, column_norms, triangle_of
from formulasmooth._smoothing import LeastSquares, recalled
from formulasmooth._state import Call, CorrelatedErrors, InMemory, Likelihood, NormalErrors, predict, project
from formulasmooth._state.fit import FitState, RegressionState, predictor_fields, state_of, statistics_of
from formulasmooth._state.generalised import problem_of
from formulasmooth._state.method import Feature, Footing, Method, TermTest
from formulasmooth._state.mixed import MixedPredictor, predictor_of
from formulasmooth._state.normal import warn_if_doubtful
from formulasmooth._state.statistics import PERFECT
from formulasmooth._terms.grouped import MixedBasis, Rotation, require_estimable, require_mixed_outcomes

PLANE_POINTS = 15  # the most that two effects take over from a model with one, since their cost is the square
POISSON_LIKE = 1e-6  # if theta adds less than this share to every row's variance, it is infinite
LACKS = {
    Feature.SIMULTANEOUS_INTERVAL: "Its errors rest on estimated variances, with other degrees of freedom at "
    'each row. Use "confidence", or fs.gam with s(g, bs="re").',
    Feature.SINGLE_CURVE: 'Each group has its own. See them with plot("groups"), and use fs.cross_validate.',
}


def by_maximum_likelihood(state: FitState, among: Sequence[FitState], may_restrict: bool) -> Footing:
    """REML criteria compare only with one another, and only if the fixed effects are the same."""
    restricted = all(other.call.options.get("reml") for other in among)
    if may_restrict and restricted and len({frozenset(other.design.column_names) for other in among}) == 1:
        return Footing({})
    note = "Models fitted by REML were refitted by maximum likelihood."
    return Footing({"reml": False}, note if state.call.options["reml"] else "")


def by_one_approximation(state: FitState, among: Sequence[FitState], may_restrict: bool) -> Footing:
    """The finest rule among the fits, or Laplace's if one of them can have no other."""
    others = [other for other in among if other.design.random and not other.method.additive_errors]
    layout, *layouts = (predictor_of(each).basis.layout for each in (state, *others))
    own, *rules = (each.statistics.choices.get("quadrature", 1) for each in (state, *others))
    smoothed = any(other.design.all_smooths for other in others)
    points = max(rules) if all(map(is_integrable, layouts)) and not smoothed else 1
    if points > 1 and layout.shapes[0][1] == 2:
        planes = (rule for rule, each in zip(rules, layouts, strict=True) if each.shapes[0][1] == 2)
        points = max(min(points, PLANE_POINTS), *planes)
    name = "Laplace's method" if points == 1 else "adaptive quadrature"
    note = f"The models approximated their likelihoods differently, so some were refitted by {name}."
    return Footing({"quadrature": points}, "" if points == own else note)


def _plots(state: RegressionState) -> dict[str, Callable[..., Any]]:
    from formulasmooth._plots.random_effects import plot_groups  # matplotlib is slow to import

    return {"groups": partial(plot_groups, group_means)}


LINEAR = Method(
    bayesian=True,
    test=TermTest.LIKELIHOOD_RATIO,
    footing=by_maximum_likelihood,
    equations=GlsEquations,
    predictions=GroupPredictions,
    curve=partial(predict, random=False),
    plots=_plots,
    lacks=LACKS,
)
GENERALISED = replace(
    LINEAR, additive_errors=False, footing=by_one_approximation, equations=MarginalEquations
)


def lmer(
    formula: str,
    data: Any,
    *,
    reml: bool = True,
    correlation: str | None = None,
    weights: Any = None,
    env: Mapping[str, Any] | None = None,
) -> MixedFit:
    """Fit a linear mixed model. R: ``lmerTest::lmer``.

    A singular fit is returned, and its summary names the component that is zero. A fit that does not converge
    is an error.

    >>> fit = fs.lmer("weight ~ Time + (Time | Chick)", fs.datasets.load("chickweight"))
    >>> fit.coef.round(2).to_dict()
    {'(Intercept)': 29.18, 'Time': 8.45}

    Parameters
    ----------
    formula : str
        As in lme4, with random terms such as ``(1 | g)``, ``(x | g)``, ``(0 + x | g)``, ``(x || g)``,
        ``(1 | a / b)`` and ``(1 | a:b)``, any number of them. A numeric grouping column is a factor.
    data, env
        As for ``lm``, but in memory.
    reml : bool
        Whether to maximise the restricted likelihood, or else the likelihood.
    correlation : str, optional
        That of the residuals, as for ``gls``. Each series must lie within one level of every grouping factor.
    weights : str, Series or array, optional
        Precision weights of the residuals. A row of weight zero is dropped.
    """
    options = {"reml": one_of("reml", reml, (True, False)), "correlation": correlation}
    call = Call.of(lmer, formula, data, weights, env, **options)
    source = InMemory.of(call, random=True, correlation=correlation)
    require_estimable(source.design, source.n, "lmer", has_residual=True)
    return MixedFit(linear_state(source, LINEAR))


def linear_state(source: InMemory, method: Method) -> RegressionState:
    """The fit of ``lmer`` or of ``gls``."""
    frame, y, reml = source.frame, source.response, bool(source.call.options["reml"])
    fixed = project(frame, y)
    if math.sqrt(fixed.solution.rss[0]) <= PERFECT * source.n**0.5 * column_norms(fixed.factor.y)[0]:
        raise Error(
            f"The fixed effects fit {frame.design.response} exactly, so no variance is left to "
            "estimate. Check that the response varies, and that it is not computed from the predictors."
        )
    basis = MixedBasis.learn(frame.rows, frame.weights, Rotation(fixed.factor.shift, fixed.root))
    columns, start = basis.columns(frame.rows), fixed.solution.effects[:, 0]
    residuals, given = y - columns.dense @ start, frame.weights if frame.weighted else None
    criterion, extras = ProfiledDeviance(basis.layout, columns, residuals, given, reml), np.empty(0)
    if frame.design.parsed.series or not basis.terms:
        criterion = correlated = CorrelatedProfile.of(criterion, errors_of(source, columns.groups))
        extras = correlated.errors.parameters
    search = fitting.optimum_of(criterion, basis, extras)
    # The REML criterion depends on the fixed effects' units, which the orthonormal columns have lost.
    units = -2 * float(np.log(np.abs(fixed.solution.inverse.diagonal())).sum()) if reml else 0.0
    misfit = search.optimum.value + units
    method = replace(method, correlated=bool(frame.design.parsed.series))
    return _state(source, method, NormalErrors(), basis, search, fixed, frame.weights, y, misfit)


def glmer(
    formula: str,
    data: Any,
    family: FamilyName = "binomial",
    *,
    link: LinkName | None = None,
    theta: float | None = None,
    power: float | None = None,
    quadrature: int | Literal["auto"] = "auto",
    zero: str | None = None,
    hurdle: str | None = None,
    dispersion: str | None = None,
    weights: Any = None,
    env: Mapping[str, Any] | None = None,
) -> MixedFit:
    """Fit a generalised linear mixed model by maximum likelihood. R: ``lme4::glmer``, ``glmer.nb``.

    Separation by the fixed effects is an error, as is a fit that does not converge.

    >>> formula = "cbind(incidence, size - incidence) ~ factor(period) + (1 | herd)"
    >>> fs.glmer(formula, fs.datasets.load("cbpp"), "binomial").coef.round(2).tolist()
    [-1.4, -0.99, -1.13, -1.58]

    Parameters
    ----------
    formula : str
        With random terms as for ``lmer``, and a response as for ``glm``.
    data, env
        As for ``lm``, but in memory.
    family : str
        The response's distribution, given the random effects: any of ``glm``'s that has a likelihood.
        ``"gaussian"`` needs ``dispersion``, and is otherwise fitted by ``lmer``.
    link : str, optional
        For a binomial response, ``"logit"`` (the default), ``"probit"`` or ``"cloglog"``.
        So for ``"beta"``. Counts and amounts take ``"log"``.
    theta, power, zero, hurdle, dispersion : optional
        As for ``glm``. Random terms go only in the mean's formula. R: ``glmmTMB``.
    quadrature : "auto" or int
        The points of adaptive Gauss-Hermite quadrature along each effect, up to 100. R: ``nAGQ``. One point
        is Laplace's approximation, and more need one grouping factor with one or two effects. ``"auto"``
        keeps Laplace's fit unless quadrature is possible and moves an estimate by over a quarter of its
        standard error. It then takes enough points for the estimates to settle.
    weights : str, Series or array, optional
        Prior weights; for proportions, the numbers of trials. A row of weight zero is dropped.
    """
    formulas, points = {"zero": zero, "hurdle": hurdle, "dispersion": dispersion}, read_quadrature(quadrature)
    options = {"family": family, "link": link, "theta": theta, "power": power, "quadrature": points}
    chosen, parts = _family(family_named(family, link, theta=theta, power=power), link, formulas)
    call = Call.of(glmer, formula, data, weights, env, **options, **formulas)
    frame, y, prior, trials = read_response(chosen, call.frame(response="any", random=True, parts=parts))
    design, rows = frame.design, frame.rows
    require_estimable(design, len(rows), "glmer", has_residual=False)
    if chosen.is_joint:
        return MixedFit(_joint_glmer(InMemory(call, frame), chosen, points))
    if chosen.is_proportion:
        require_mixed_outcomes(rows, y, prior)
    problem = problem_of(chosen, frame, y, prior, trials)
    estimate = problem.fit()
    warn_if_doubtful(design, estimate.whole)
    refuse_separation(design.column_names, estimate.coefficients)
    fixed = problem.working_smoother(estimate, problem.order)
    basis = MixedBasis.learn(rows, fixed.weights, Rotation(fixed.factor.shift, fixed.root))
    columns, held = basis.columns(rows), chosen.extra_parameters
    width, groups = held + estimate.rank, BlockColumns(columns.groups, columns.dense[:, :0])
    linear = [LinearPredictor(columns.dense, np.arange(held, width), problem.linear_predictor(estimate))]
    linear += [LinearPredictor(np.ones((1, 1)), np.arange(1))] * held  # that of log(theta)
    own = ResponseRows(joint(chosen) if held else chosen, y, unless_ones(prior), linear, width, groups)
    search = maximised(LaplaceDeviance(basis.layout, own, chosen), basis, np.zeros(width), points)

    mode, eta = search.optimum.solution, search.optimum.solution.eta[0]
    if held and isinstance(chosen, NegativeBinomial):
        found = math.exp(search.optimum.extras[0])
        chosen = chosen.at(math.inf if chosen.mean(eta).max() < POISSON_LIKE * found else found)
    likelihood = smoothers.GroupedGlmLikelihood(replace(problem, family=chosen), estimate, eta)
    source, working = InMemory(call, frame), eta - problem.offset + mode.density.score[0] / mode.weights
    misfit = mode.penalty - 2 * likelihood.log_likelihood(source, -2 * mode.density.log.sum())
    state = _state(source, GENERALISED, likelihood, basis, search, fixed, mode.weights, working, misfit)
    return MixedFit(state)


def refuse_separation(names: Any, estimates: Vector) -> None:
    """Beside groups, a classical family has no limiting fit."""
    if np.isinf(estimates).any():
        raise NotConverged(
            "The fit cannot converge: the fixed effects separate the response, which leaves no finite "
            f"estimate for {listing(np.array(names)[np.isinf(estimates)])}. Drop or coarsen the term that "
            "separates, or make a factor with many small levels a random term."
        )


def _family(family: Family, link: str | None, formulas: Mapping[str, Any]) -> tuple[Family, dict[str, str]]:
    """The family with any parts. One with a dispersion has the log link, and glmmTMB's likelihood."""
    is_lmer = family.has_constant_variance and not formulas["dispersion"]
    if is_lmer or not (family.has_likelihood or family.parameters):
        raise Error(
            f"glmer does not fit the {family.name} family. For a continuous response use fs.lmer. For "
            'overdispersion, use "negative_binomial", or add a random term with a level for each row.'
        )
    safe = family.concave_links or (Log,)
    family = family if link else replace(family, link=safe[0]())
    if not isinstance(family.link, safe):
        raise Error(
            f"With link={link!r} the random effects have no single mode within the family's range. For "
            f"glmer, choose from {', '.join(repr(each.name) for each in safe)}."
        )
    chosen, parts = with_parts(family, **formulas)
    return (chosen if chosen.known_dispersion else joint(chosen)), parts


def grouped_maximum(model: JointModel, quadrature: int | str, observations: float) -> Maximum:
    """By maximum likelihood, from the fit without random effects, stopped well short of any limit."""
    if (start := recalled("start")) is None:
        start = model.maximum(tolerance=ROUGH).coefficients
    basis, rows = combined(model, model.group_weights(start))
    search = maximised(laplace := LaplaceDeviance(basis.layout, rows), basis, start, quadrature)
    at_limit = search.optimum.fixed < len(start)
    if at_limit and model.source.design.parts and model.source.n <= fitting.SMALL_ROWS:
        with suppress(NotConverged):  # a limit is often not the highest, and the start may have led to it
            first = model.maximum(tolerance=math.inf).coefficients
            other = maximised(laplace, basis, first, search.criterion.points)
            search = other if other.optimum.value < search.optimum.value - fitting.SAME_MINIMUM else search
    optimum = search.optimum
    shrinkage = Shrinkage(np.zeros(len(start)), basis.layout, basis.layout.scales(optimum.components))
    solution = np.concatenate([*(own.ravel() for own in optimum.solution.spherical), optimum.extras])
    fit = PenalisedFit.at(model.objective(rows), shrinkage, solution)
    if not (fit and fit.is_concave):
        raise model.no_maximum()
    statistics = {
        "parameters": (parameters := len(start) + optimum.variances),
        "df_residual": observations - parameters,
        "log_likelihood": -optimum.value / 2,
        "choices": {**fitting.choices_of(optimum), "quadrature": search.criterion.points, "start": start},
    }
    return Maximum(fit, rows, statistics, basis, optimum.components, search=search)


def _joint_glmer(source: InMemory, family: Family, quadrature: int | str) -> RegressionState:
    found = grouped_maximum(model := JointModel.of(source, family), quadrature, source.n)
    return joint_state(GENERALISED, at_estimates(model, found.fit, found.rows), found)


def _state(
    source: InMemory,
    method: Method,
    likelihood: Likelihood,
    basis: MixedBasis,
    search: VarianceSearch,
    fixed: LeastSquares,
    weights: Vector,
    y: Vector,
    misfit: float,
) -> RegressionState:
    """``fixed`` is the fit without random effects, and ``misfit`` is minus twice the log-likelihood."""
    criterion, optimum, variances = search.criterion, search.optimum, Variances.of(search.optimum)
    linear = criterion if isinstance(criterion, ProfiledDeviance) else None
    scales = basis.layout.scales([component.snapped() for component in optimum.components])
    both = fitting.coefficients_at(optimum, basis, fixed.solution.effects[:, 0])
    groups = smoothers.GroupSmoother(criterion.columns, weights, scales, y, both)
    parameters = fixed.root.shape[1] + optimum.variances + likelihood.family.extra_parameters
    given: dict[str, Any] = {"choices": {**fitting.choices_of(optimum), "quadrature": criterion.points}}
    if isinstance(criterion, CorrelatedProfile):
        groups.correlated = criterion.fitted(optimum, lambda: groups.elimination)
        likelihood, parameters = CorrelatedErrors(groups.correlated), parameters + len(optimum.extras)
        given = error_statistics(groups.correlated.errors, given["choices"])
    elif linear:
        groups.products = linear.products[0]
    population = smoothers.PopulationSmoother(fixed, groups, variances.fixed_triangle)
    workings = workings_of(source, method, groups, likelihood=likelihood, own=search)
    random = smoothers.GroupedEffects(criterion.columns, scales, both) if basis.terms else None
    workings = replace(workings, of_coefficients=population, points=basis.columns, random=random)
    statistics = statistics_of(
        workings,
        parameters=parameters,  # lme4: npar
        df_residual=source.n - parameters,
        dispersion=variances.dispersion,
        log_likelihood=-misfit / 2,
        **given,
    )
    fields = predictor_fields(statistics, reported(source, population))
    if not linear and optimum.fixed:  # the error in the variances adds to that of the fixed effects
        fields["covariance"] = Deferred(
            lambda: fixed.root @ triangle_of(search.curvature.fixed_root.T.copy()).T
        )
    predictor = MixedPredictor(
        **fields,
        basis=basis,
        effects=both,
        variances=variances,
        products=Deferred(lambda: groups.products),
        satterthwaite=Deferred(lambda: Satterthwaite.of(search.curvature, linear.df)) if linear else None,
    )
    return state_of(statistics, predictor)
