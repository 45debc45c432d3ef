"""Additive models."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from formulasmooth._base import Error, FamilyName, LinkName, Matrix, Positions, one_of, warn
from formulasmooth._dask.knots import PartitionedRows
from formulasmooth._dask.likelihood import PartitionedLikelihood, closed, problem_on_partitions
from formulasmooth._dask.partitions import is_partitioned
from formulasmooth._dask.source import call_of
from formulasmooth._engine import Estimate, Iterate, NotConverged, Problem
from formulasmooth._engine.separation import with_infinities
from formulasmooth._families import Family, read_response, response_rows, with_parts
from formulasmooth._families.names import family_named
from formulasmooth._formula import Design, ModelFrame
from formulasmooth._models.absorbed.absorber import refuse_explained_smooths
from formulasmooth._models.absorbed.perfect import counts_trials, refuse_few_trials
from formulasmooth._models.gam import smoothers
from formulasmooth._models.gam.combined import combined_gam
from formulasmooth._models.gam.criterion import reported_score
from formulasmooth._models.gam.fitting import Chosen, fit_iterated, fit_least_squares
from formulasmooth._models.gam.inference import Inference, random_columns
from formulasmooth._models.gam.result import AdditiveFit, certain_rows, fit_warnings, variance_sums
from formulasmooth._models.gam.smoothers import Additive, skewness_sum
from formulasmooth._models.glm.overdispersion import dispersion_sums
from formulasmooth._models.joint.state import informative
from formulasmooth._models.solved import workings_of
from formulasmooth._numerics import DOUBLE_LIMIT, origin, unshift
from formulasmooth._smoothing import recalled
from formulasmooth._state import Call, Coefficients, InMemory, Likelihood, RowSource, Workings
from formulasmooth._state.additive import AdditivePredictor, curve_of
from formulasmooth._state.fit import RegressionState, predictor_fields, state_of, statistics_of
from formulasmooth._state.generalised import GlmLikelihood, Maximised, problem_of
from formulasmooth._state.normal import NormalErrors, aliasing_limits, warn_if_doubtful
from formulasmooth._terms import BasisPoints, build_basis, read_knots
from formulasmooth._terms.grouped import require_estimable, require_mixed_outcomes
from formulasmooth._terms.penalties import Penalties

HELD_NUMBERS = 2**21  # a model matrix of up to 16 MB is kept between passes, so memory per row stays small
MANY_LEVELS = 100  # a random smooth with more is quicker to fit by elimination than with dense columns


def gam(
    formula: str,
    data: Any,
    family: FamilyName = "gaussian",
    *,
    link: LinkName | None = None,
    method: Literal["gcv", "reml", "ml"] | None = None,
    select: bool = False,
    knots: Mapping[str, Any] | None = None,
    theta: float | None = None,
    power: float | None = None,
    zero: str | None = None,
    hurdle: str | None = None,
    dispersion: str | None = None,
    correlation: str | None = None,
    weights: Any = None,
    env: Mapping[str, Any] | None = None,
) -> AdditiveFit:
    """Fit a generalised additive model: a sum of smooth and ordinary terms. R: ``mgcv::gam``.

    >>> fit = fs.gam("accel ~ s(times, k=20)", fs.datasets.load("mcycle"))
    >>> fit.term_edf.round(1).to_dict()
    {'s(times)': 10.9}
    >>> fs.gam("carb ~ s(hp)", fs.datasets.load("mtcars"), "poisson", method="reml").family
    'poisson'

    Parameters
    ----------
    formula : str
        Beside any ordinary terms, ``s(x)`` and ``s(x, z)`` are thin plate splines, and ``te(x, z)`` and
        ``ti(x, z)`` are tensor products. ``bs=`` chooses a cubic (``"cr"``), cyclic (``"cc"``) or random
        effect (``"re"``) basis, and ``k=`` its size. ``by=`` gives a curve for each level of a factor, or a
        curve multiplied by a number. ``sp=``, ``edf=`` or ``fx=TRUE`` fixes a term's smoothness.
        Random terms such as ``(x | g)`` are as in ``lmer``, and absorbed factors as in ``lm``.
    data, weights, env
        As for ``lm``.
    family : str
        The response's distribution: any of ``glm``'s, but Gaussian by default.
    link, theta, power : optional
        As for ``glm``: the link function, the negative binomial's theta and the Tweedie's power.
    zero, hurdle, dispersion : str, optional
        The formulas of further parts, as for ``glm``. They take smooths too.
    correlation : str, optional
        That of a Gaussian model's errors, as for ``lmer``. It is estimated with the penalties. R: ``gamm``.
    method : {"gcv", "reml", "ml"}, optional
        How the penalties are chosen: by default GCV, but REML if there are random terms or the family has
        further parameters. Where the family fixes the dispersion, ``"gcv"`` is UBRE. If theta is
        to be estimated, it is REML.
    select : bool
        Whether a second penalty on each smooth's straight line may take the whole term out.
    knots : mapping, optional
        A variable's knots, or the two ends of its cycle.
    """
    formulas = {"zero": zero, "hurdle": hurdle, "dispersion": dispersion}
    distribution, parts = with_parts(family_named(family, link, theta=theta, power=power), **formulas)
    one_of("method", method, (None, "gcv", "reml", "ml"))
    one_of("select", select, (False, True))
    of_family = {"theta": theta, "power": power, **formulas}
    options = {"family": family, "link": link, "method": method, "select": select, "knots": knots}
    call = call_of(gam, formula, data, weights, env, **options, **of_family, correlation=correlation)
    partitioned = is_partitioned(data)
    if method == "gcv" and distribution.is_joint:
        raise Error('GCV does not apply to a family with further parameters. Use method="reml" or "ml".')
    if correlation is not None and (partitioned or method == "gcv" or not distribution.is_linear):
        raise Error(
            'correlation= is for a Gaussian gam in memory, with no parts, by method="reml" or "ml". For '
            "another family, use random terms, or fs.gee with ns() for the curves."
        )
    state = (_on_partitions if partitioned else _in_memory)(call, distribution, parts)
    warn(*fit_warnings(state))
    return AdditiveFit(state)


def _in_memory(call: Call, family: Family, parts: Mapping[str, str]) -> RegressionState:
    how = {"smooths": True, "random": True, "absorbed": True, "parts": parts}
    how["correlation"] = call.options["correlation"]
    if family.is_linear:
        frame = InMemory.of(call, **how).frame
    else:
        frame = read_response(family, call.frame(response="any", **how))[0]
    frame = informative(family, frame, singletons=False)
    design, source, knots = frame.design, InMemory(call, frame), call.options["knots"]
    criterion, needed = _criterion(call, family, design), family.is_joint or design.random or design.absorbed
    if design.random:
        require_estimable(design, source.n, "gam", has_residual=family.is_linear)
    if family.is_proportion and not family.is_joint:
        _require_trials(source, family)
    levels = {factor.name: len(factor.labels) for factor in design.factors}
    sizes = {own: math.prod(levels[name] for name in names) for own, names in design.random_smooths.items()}
    eliminate = [own for own, size in sizes.items() if own.edf is None and (needed or size > MANY_LEVELS)]
    basis = build_basis(frame, knots, eliminate=eliminate)
    columns = _columns(source, frame, basis)
    refuse_explained_smooths(frame.rows)
    if needed or design.parsed.series:
        return combined_gam(source, family, basis.terms, criterion)
    if any(term.is_eliminated for term in basis.terms):
        with suppress(NotConverged):  # dense columns can also give an exact fit, and a separated one
            return combined_gam(source, family, basis.terms, criterion)
        columns = _columns(source, frame, basis := build_basis(frame, knots))
    problem = problem_of(family, *response_rows(family, frame))
    problem = replace(problem, points=basis, held=HELD_NUMBERS, **columns)
    return _fit(source, basis, problem, criterion, problem.order)


def _require_trials(source: InMemory, family: Family) -> None:
    """Refuse groups too small or too alike within for a binomial model, as ``glm`` and ``glmer`` do."""
    frame, y, trials, _ = response_rows(family, source.frame)
    require_mixed_outcomes(frame.rows, y, trials)
    judged = not (recalled("frame") or source.call.table.resampled)
    if frame.design.absorbed and judged and counts_trials(frame):
        refuse_few_trials(frame)


def _on_partitions(call: Call, family: Family, parts: Mapping[str, str]) -> RegressionState:
    how = {} if family.is_linear else {"response": "any", "parts": parts}
    problem, knots = problem_on_partitions(call, family, smooths=True, **how), call.options["knots"]
    source, sample = problem.source, problem.source.sample.frame
    elsewhere = PartitionedRows.of(source, read_knots(knots, sample.design.all_smooths))
    basis = build_basis(sample, knots, elsewhere)
    criterion = _criterion(call, family, sample.design)
    if family.is_joint:
        return combined_gam(source, family, basis.terms, criterion)
    on_rows: Callable[[Any], BasisPoints] = partial(BasisPoints.at, terms=basis.terms)
    problem = replace(problem, basis=on_rows, **_columns(source, sample, basis))
    state = _fit(source, on_rows(source.smoother_rows()[0]), problem, criterion, None)
    _ = state.statistics.log_likelihood  # it may take a pass, which saving the fit must not
    return state


def _criterion(call: Call, family: Family, design: Design) -> str:
    usual = "reml" if design.random or family.is_joint or design.parsed.series else "gcv"
    method = call.options["method"] or usual
    if method != "gcv" or not family.known_dispersion:
        return method
    return "reml" if family.estimates_theta else "ubre"


def _columns(source: RowSource, frame: ModelFrame, points: BasisPoints) -> dict[str, Any]:
    """The ``limits`` and the ``shift`` of the model matrix's columns."""
    design, rows = frame.design, frame.rows
    n, p, ordinary = source.n, points.shape[1], rows.shape[1]
    # As in mgcv, random effects may outnumber the rows, since their penalty settles them.
    random = [term for term in points.terms if term.smooth.bases == ("re",) and term.roots]
    fixed = p - sum(term.functions.width for term in random)
    if fixed > n:
        raise Error(
            f"The model has {fixed} coefficients, and only {n} rows. Each curve takes k - 1, and a tensor "
            "product about the product of its k: use a smaller k, as in s(x, k=5), or fewer terms."
        )
    limits, shift = np.full(p, DOUBLE_LIMIT), np.zeros(p)
    limits[:ordinary] = aliasing_limits(design)
    if design.intercept:
        shift[:ordinary] = origin(rows)
    return {"limits": limits, "shift": shift}


def _fit(
    source: RowSource, basis: BasisPoints, problem: Problem, criterion: str, order: Positions | None
) -> RegressionState:
    design, n, select = source.design, source.n, source.call.options["select"]
    penalties = Penalties.of(basis.terms, basis.shape[1], select)
    likelihood: Likelihood
    if problem.family.is_linear:
        weighted = not source.totals.lightest == source.totals.heaviest == 1
        chosen, likelihood = fit_least_squares(problem, penalties, criterion, weighted), NormalErrors()
        held, weight = (basis, *source.smoother_rows()[1:]), source.totals.weight
        given = {"deviance": chosen.point.fitted.deviance}
    else:
        chosen = fit_iterated(problem, [*design.terms, *basis.terms], penalties, criterion)
        estimate = _estimate(chosen)
        kind: type[Maximised[Any]] = GlmLikelihood if source.in_memory else PartitionedLikelihood
        likelihood = kind(replace(problem, family=chosen.family), estimate)
        held, weight = (basis, *problem.smoother_rows(estimate)[1:]), estimate.state.sums.weight
        given = {"deviance": estimate.deviance, "pearson_statistic": _fletcher(problem, estimate)}
    smoother, directions = Additive(held, chosen, order, problem.limits, weight), likelihood.directions
    warn_if_doubtful(design, chosen.unpenalised)
    fitted = chosen.point.fitted
    point = chosen.point._replace(fitted=None)  # the statistics need not keep the last pass over the rows
    solution = chosen.factor.x, fitted.root, fitted.coefficients
    inference = Inference(basis.terms, chosen.penalties, select, criterion, point, *solution)
    # As in a glm, an axis that only the separated rows determine still counts.
    edf = float(inference.edf.sum())
    if directions is not None:
        edf += len(penalties.owners) - len(chosen.penalties.owners)
    random = random_columns(design, inference)
    method, points = smoothers.method_of(problem.family, design), partial(BasisPoints.at, terms=basis.terms)
    workings = workings_of(source, method, smoother, likelihood=likelihood, points=points, random=random)
    theta = [getattr(chosen.family, "theta", math.inf)] if chosen.family.estimates_theta else []
    statistics = statistics_of(
        workings if source.in_memory else _summed(workings, given["deviance"]),
        edf=edf,
        df_residual=smoothers.residual_df(n, edf),
        log_likelihood=partial(smoothers.log_likelihood, point.dispersion),
        score=reported_score(criterion, point.criterion.value, chosen.factor.n),
        converged=chosen.converged,
        choices={"log_penalties": np.log([*inference.sizes, *theta]), "coefficients": smoother.estimates},
        **given | inference.statistics(),
    )
    fields = predictor_fields(statistics, _coefficients(design, inference, smoother, directions))
    predictor = AdditivePredictor(**fields, random=random, terms=basis.terms, link=problem.family.link)
    return state_of(statistics, predictor)


def _summed(workings: Workings, deviance: float) -> Workings:
    """The workings after the pass that the summary of a fit to partitions needs."""
    if workings.family.is_linear:
        return replace(workings, sums={variance_sums: workings.summed(variance_sums)})
    return closed(workings, deviance, variance_sums, dispersion_sums, certain_rows)


def _estimate(chosen: Chosen) -> Estimate:
    """A fit by IRLS, in the form of a glm's."""
    sums = chosen.point.fitted.state.sums
    last = Iterate(chosen.coefficients, sums.deviance, sums.score, chosen.factor, chosen.unpenalised, sums)
    return Estimate(last, chosen.unpenalised, separation=chosen.separation)


def _fletcher(problem: Problem, estimate: Estimate) -> float:
    family, rows = problem.family, problem.rows(finite=estimate.finite)
    if family.known_dispersion:
        return estimate.pearson
    total = rows.over(estimate.state.sums, lambda part, own: skewness_sum(family, part.y, own.eta), sum)
    return smoothers.fletcher(estimate.pearson, total / rows.totals.n)


def _coefficients(
    design: Design, inference: Inference, smoother: Additive, directions: Matrix | None
) -> Coefficients:
    """The coefficients under mgcv's names."""
    names = [*design.column_names, *(name for term in inference.terms for name in term.column_names)]
    own = unshift(smoother.estimates, smoother.factor.shift)
    estimates = np.where(inference.penalties.axes.any(axis=1), own, np.nan)
    if directions is not None:
        estimates = with_infinities(estimates, directions, smoother.factor.shift)
    return Coefficients(names, estimates, tuple(map(curve_of, inference.terms, inference.edf)), own)
