"""Additive models."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from formulasmooth._base.arrays import Matrix, Positions
from formulasmooth._base.choices import FamilyName, LinkName
from formulasmooth._base.errors import Error, one_of, warn
from formulasmooth._base.threads import serial_blas
from formulasmooth._dask.knots import PartitionedRows
from formulasmooth._dask.likelihood import PartitionedLikelihood, closed, problem_on_partitions
from formulasmooth._dask.partitions import is_partitioned
from formulasmooth._dask.source import call_on_partitions
from formulasmooth._engine.problem import Estimate, P, Problem
from formulasmooth._engine.rows import HeldRows, RowPass
from formulasmooth._engine.scoring import Iterate
from formulasmooth._engine.separation import with_infinities
from formulasmooth._families.family import Family
from formulasmooth._families.joint import with_parts
from formulasmooth._families.names import family_named
from formulasmooth._families.response import read_response
from formulasmooth._formula import Design, ModelFrame
from formulasmooth._models.gam.fitting import Chosen, fit_iterated, fit_least_squares
from formulasmooth._models.gam.joint import joint_gam
from formulasmooth._models.gam.notes import certain_rows, fit_warnings
from formulasmooth._models.gam.result import AdditiveFit, variance_sums
from formulasmooth._models.gam.separation import Separated, refuse_complete
from formulasmooth._models.gam.smoother import Additive
from formulasmooth._models.gam.state import additive_statistics, method_of
from formulasmooth._models.glm.overdispersion import dispersion_sums
from formulasmooth._numerics.qr import origin
from formulasmooth._numerics.rank import DOUBLE_LIMIT, unshift
from formulasmooth._state.additive import AdditivePredictor, curve_of
from formulasmooth._state.call import Call
from formulasmooth._state.coefficients import Coefficients
from formulasmooth._state.generalised import GlmLikelihood, Maximised, problem_of
from formulasmooth._state.likelihood import Likelihood
from formulasmooth._state.normal import NormalErrors
from formulasmooth._state.projection import aliasing_limits, warn_if_doubtful
from formulasmooth._state.random_columns import RandomColumns
from formulasmooth._state.regression import RegressionState, predictor_fields, state_of, statistics_of
from formulasmooth._state.source import InMemory, RowSource
from formulasmooth._state.workings import Workings
from formulasmooth._terms.additive import BasisPoints, build_basis
from formulasmooth._terms.bases.build import read_knots
from formulasmooth._terms.penalties import Penalties

LEAST_DF = 0.1  # a fit that leaves fewer interpolates: its 95% limits would span 1e12 standard errors
HELD_NUMBERS = 2**21  # a model matrix of up to 16 MB is kept between passes, so memory per row stays small
LEAST_SKEWNESS = -0.9  # as in mgcv, Fletcher's correction raises the dispersion tenfold at most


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
    weights: Any = None,
    env: Mapping[str, Any] | None = None,
) -> AdditiveFit:
    """Fit a generalised additive model: a sum of smooth and ordinary terms. R: ``mgcv::gam``.

    Parameters
    ----------
    formula : str
        Beside any ordinary terms, ``s(x)`` and ``s(x, z)`` are thin plate splines, and ``te(x, z)`` and
        ``ti(x, z)`` are tensor products. ``bs=`` chooses a cubic (``"cr"``), cyclic (``"cc"``) or random
        effect (``"re"``) basis, and ``k=`` its size. ``by=`` gives a curve for each level of a factor, or a
        curve multiplied by a number. ``sp=``, ``edf=`` or ``fx=TRUE`` fixes a term's smoothness.
    data, weights, env
        As for ``lm``.
    family, link, theta, power, zero, hurdle, dispersion
        As for ``glm``, but Gaussian by default. The formulas of the parts take smooths too.
    method : {"gcv", "reml", "ml"}, optional
        How the penalties are chosen: by default GCV, but REML if there are random terms or the family has
        further parameters. Where the family fixes the dispersion, ``"gcv"`` is UBRE. If theta is
        to be estimated, it is REML.
    select : bool
        Whether a second penalty on each smooth's straight line may take the whole term out.
    knots : mapping, optional
        A variable's knots, or the two ends of its cycle.

    Returns
    -------
    AdditiveFit

    Examples
    --------
    >>> fit = fs.gam("accel ~ s(times, k=20)", fs.datasets.load("mcycle"))
    >>> fit.term_edf.round(1).to_dict()
    {'s(times)': 10.9}
    >>> fs.gam("carb ~ s(hp)", fs.datasets.load("mtcars"), "poisson", method="reml").family
    'poisson'
    """
    formulas = {"zero": zero, "hurdle": hurdle, "dispersion": dispersion}
    distribution, parts = with_parts(family_named(family, link, theta=theta, power=power), **formulas)
    one_of("method", method, (None, "gcv", "reml", "ml"))
    one_of("select", select, (False, True))
    options = {"family": family, "link": link, "method": method, "select": select, "knots": knots}
    partitioned = is_partitioned(data)
    call = (call_on_partitions if partitioned else Call.of)(
        gam, formula, data, weights, env, **options, theta=theta, power=power, **formulas
    )
    if distribution.is_joint:
        return AdditiveFit(joint_gam(call, distribution, parts, partitioned))
    criterion = _criterion(method or "gcv", distribution)
    state = (_on_partitions if partitioned else _in_memory)(call, distribution, knots, criterion)
    for note in fit_warnings(state):
        warn(note)
    return AdditiveFit(state)


def _in_memory(call: Call, distribution: Family, knots: Any, criterion: str) -> RegressionState:
    if distribution.is_linear:
        source = InMemory.of(call, smooths=True)
        frame, y, prior, trials = source.frame, source.frame.y, source.frame.weights, source.frame.weights
    else:
        frame, y, prior, trials = read_response(distribution, call.frame(response="any", smooths=True))
        source = InMemory(call, frame)
    basis, problem = build_basis(frame, knots), problem_of(distribution, frame, y, prior, trials)
    problem = replace(problem, points=basis, held=HELD_NUMBERS, **_columns(source, frame, basis))
    return _fit(source, basis, problem, criterion, GlmLikelihood, problem.order)


def _on_partitions(call: Call, family: Family, knots: Any, criterion: str) -> RegressionState:
    how = {} if family.is_linear else {"response": "any"}
    problem = problem_on_partitions(call, family, smooths=True, **how)
    source, sample = problem.source, problem.source.sample.frame
    basis = build_basis(sample, knots, PartitionedRows.of(source, read_knots(knots, sample.design.smooths)))
    on_rows: Callable[[Any], BasisPoints] = partial(BasisPoints.at, terms=basis.terms)
    problem = replace(problem, basis=on_rows, **_columns(source, sample, basis))

    def summed(workings: Workings, deviance: float) -> Workings:
        if family.is_linear:
            return replace(workings, sums={variance_sums: workings.summed(variance_sums)})
        return closed(workings, deviance, variance_sums, dispersion_sums, certain_rows)

    state = _fit(
        source, on_rows(source.smoother_rows()[0]), problem, criterion, PartitionedLikelihood, None, summed
    )
    _ = state.statistics.log_likelihood  # it may take a pass, which saving the fit must not
    return state


def _criterion(method: str, family: Family) -> str:
    if method != "gcv" or not family.known_dispersion:
        return method
    return "reml" if family.estimates_theta else "ubre"


def _columns(source: RowSource, frame: ModelFrame, points: BasisPoints) -> dict[str, Any]:
    """The ``limits`` and the ``shift`` of the model matrix's columns."""
    design, rows = frame.design, frame.rows
    n, p, ordinary = source.n, points.shape[1], rows.shape[1]
    # As in mgcv, random effects may outnumber the rows, since their penalty settles them.
    fixed = p - sum(
        term.functions.width for term in points.terms if term.smooth.bases == ("re",) and term.roots
    )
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


@serial_blas()  # on matrices this small, BLAS threads only wait for each other
def _fit(
    source: RowSource,
    basis: BasisPoints,
    problem: P,
    criterion: str,
    kind: type[Maximised[P]],
    order: Positions | None,
    summed: Callable[[Workings, float], Workings] | None = None,
) -> RegressionState:
    """``summed`` makes the passes that the summary of a fit to partitions needs, given its deviance."""
    design, n = source.design, source.n
    penalties = Penalties.of(basis.terms, basis.shape[1], source.call.options["select"])
    likelihood: Likelihood
    if problem.family.is_linear:
        weighted = not source.totals.lightest == source.totals.heaviest == 1
        chosen, likelihood = fit_least_squares(problem, penalties, criterion, weighted), NormalErrors()
        held, weight = (basis, *source.smoother_rows()[1:]), source.totals.weight
        given = {"deviance": chosen.fitted.deviance}
    else:
        chosen, estimate = _maximise(design, basis, problem, penalties, criterion)
        likelihood = kind(replace(problem, family=chosen.family), estimate)
        held, weight = (basis, *problem.smoother_rows(estimate)[1:]), estimate.state.sums.weight
        given = {"deviance": estimate.deviance, "pearson_statistic": _fletcher(problem, estimate)}
    smoother, directions = Additive(*held, chosen, order, problem.limits, weight), likelihood.directions
    warn_if_doubtful(design, chosen.unpenalised)
    # As in a glm, an axis that only the separated rows determine still counts.
    edf = float(smoother.axis_edf.sum())
    if directions is not None:
        edf += len(penalties.owners) - len(chosen.penalties.owners)
    random = _random_columns(design, basis, smoother)
    workings = Workings(
        source=source,
        method=method_of(problem.family),
        likelihood=likelihood,
        smoother=smoother,
        y=smoother.response,
        points=partial(BasisPoints.at, terms=basis.terms),
        random=random,
    )
    statistics = statistics_of(
        summed(workings, given["deviance"]) if summed else workings,
        edf=edf,
        df_residual=n - edf if n - edf >= LEAST_DF else 0.0,
        **given | additive_statistics(smoother, basis.terms, chosen, criterion),
    )
    fields = predictor_fields(statistics, _coefficients(design, basis, smoother, directions))
    return state_of(
        statistics, AdditivePredictor(**fields, random=random, terms=basis.terms, link=problem.family.link)
    )


def _random_columns(design: Design, basis: BasisPoints, smoother: Additive) -> RandomColumns | None:
    variances = np.zeros(len(smoother.root))
    for penalty, size in zip(smoother.penalties.each, smoother.sizes, strict=True):
        if basis.terms[penalty.term].smooth in design.random_smooths:
            variances[penalty.columns] = 1 / (size * penalty.diagonal)
    return RandomColumns(variances) if variances.any() else None


def _maximise(
    design: Design, basis: BasisPoints, problem: Problem, penalties: Penalties, criterion: str
) -> tuple[Chosen, Estimate]:
    """The fit by IRLS. As in a glm, separated rows are fitted exactly and the others are fitted alone."""
    try:
        chosen, separation = fit_iterated(problem, None, penalties, criterion), None
    except Separated as found:
        separation = found.separation
        refuse_complete(separation, [*design.terms, *basis.terms], problem)
        chosen = fit_iterated(problem, separation.finite, penalties, criterion)
    sums = chosen.fitted.state.sums
    last = Iterate(chosen.coefficients, sums.deviance, sums.score, chosen.factor, chosen.unpenalised, sums)
    return chosen, Estimate(last, chosen.unpenalised, separation=separation)


def _fletcher(problem: Problem, estimate: Estimate) -> float:
    """Pearson's statistic, with the correction of Fletcher (2012) that makes it steadier on sparse counts."""
    family, pearson = problem.family, estimate.pearson
    if family.known_dispersion:
        return pearson

    def total(part: HeldRows, own: RowPass) -> float:
        variance, slope = family.variances(mu := family.mean(own.eta), 1)
        with np.errstate(all="ignore"):
            return float(np.sum(slope * (part.y - mu) / variance))

    rows = problem.rows(finite=estimate.finite)
    skewness = rows.over(estimate.state.sums, total, sum) / rows.totals.n
    return pearson / (1 + max(skewness, LEAST_SKEWNESS)) if math.isfinite(skewness) else pearson


def _coefficients(
    design: Design, basis: BasisPoints, smoother: Additive, directions: Matrix | None
) -> Coefficients:
    """The coefficients under mgcv's names."""
    shift, names = (
        smoother.factor.shift,
        [*design.column_names, *(name for term in basis.terms for name in term.column_names)],
    )
    own, edf = unshift(smoother.estimates, shift), smoother.by_term(smoother.axis_edf, len(basis.terms))
    estimates = np.where(smoother.penalties.axes.any(axis=1), own, np.nan)
    if directions is not None:
        estimates = with_infinities(estimates, directions, shift)
    return Coefficients(names, estimates, tuple(map(curve_of, basis.terms, edf)), own)
