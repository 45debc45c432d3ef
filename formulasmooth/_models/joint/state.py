"""From the maximum of a joint likelihood to the state of a fit."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from formulasmooth._base import Deferred, Matrix, Vector, dot, warn
from formulasmooth._engine import PenalisedFit, ResponseRows, Summed
from formulasmooth._engine.mixed.fitting import VarianceSearch
from formulasmooth._engine.mixed.marginal import total_edf
from formulasmooth._engine.mixed.uncertainty import Variances
from formulasmooth._families import JointFamily
from formulasmooth._formula import Term
from formulasmooth._models.joint.combined import CombinedEquations, combined_predictor
from formulasmooth._models.joint.model import JointModel, objective_on
from formulasmooth._models.joint.predictions import JointPredictions
from formulasmooth._models.joint.report import AT_LIMIT, limit_notes
from formulasmooth._models.joint.rows import ExpectedInformation, JointLikelihood
from formulasmooth._numerics import CrossProducts, column_norms
from formulasmooth._state import AdditivePredictor, Coefficients, InMemory, RowEquations, Workings, curve_of
from formulasmooth._state.fit import RegressionState, state_of, statistics_of
from formulasmooth._state.method import Feature, Method, TermTest
from formulasmooth._state.mixed import CombinedPredictor, MixedPredictor
from formulasmooth._state.statistics import column_means
from formulasmooth._terms.grouped import MixedBasis, PrincipalAxes

LOADING = 1e-3  # an estimate with a smaller share of its length along the flat directions is finite
FAR_OUT = 10.0  # every search takes a linear predictor further than this on its way to a limit
NOT_LINEAR = "Its estimates are not those of one weighted least squares problem. See fit.hatvalues."
LACKS = {
    Feature.SMOOTHER_MATRIX: NOT_LINEAR,
    Feature.STATSMODELS_FORM: "statsmodels has no model of this form.",
}


class Maximum(NamedTuple):
    """What a search gives, whether it is for coefficients alone, for variances or for penalties."""

    fit: PenalisedFit
    rows: ResponseRows | None  # with the columns of any groups. Partitions have none
    statistics: dict[str, Any]
    basis: MixedBasis | None = None
    components: Sequence[PrincipalAxes] = ()
    term_edf: Sequence[float] = ()
    search: VarianceSearch | None = None  # if the random effects are integrated out of the likelihood

    def root(self) -> Matrix:
        """That of the covariance along the model's axes."""
        return self.search.curvature.fixed_root if self.search else self.fit.covariance_root()


def jointly(method: Method) -> Method:
    """What the shared code must know of this model, once it has a joint family."""
    test = TermTest.LIKELIHOOD_RATIO if method.test is TermTest.DEVIANCE else method.test
    method = replace(method, additive_errors=False, unpenalised=False, linear=False, test=test)
    equations = method.equations or _equations
    return replace(method, equations=equations, predictions=JointPredictions, lacks={**LACKS, **method.lacks})


def _equations(state: RegressionState) -> RowEquations:
    likelihood = cast(JointLikelihood, state.workings.likelihood)
    kind = CombinedEquations if isinstance(state.predictor, CombinedPredictor) else RowEquations
    return kind(state, likelihood.whole(), likelihood.on, likelihood.model.axes.__matmul__)


def at_estimates(model: JointModel, fit: PenalisedFit, rows: ResponseRows | None) -> JointLikelihood:
    """The likelihood at a fit's coefficients, with the constants held.

    If only the mean has a formula, the information is the expected one, as it is for a ``glm``.
    """
    family, m = _with_constants(model, fit), len(model.penalties.owners)
    held, plain = model.rows if model.source.in_memory else None, replace(model)

    def on(part: InMemory) -> ResponseRows:
        return replace(held or plain.on(part), family=family, groups=rows.groups if rows else None)

    shrinkage = fit.shrinkage._replace(diagonal=fit.shrinkage.diagonal[:m])

    def with_expected(every_part: bool) -> PenalisedFit:
        expected = ExpectedInformation(family, every_part)
        objective = objective_on(model.source, lambda part: replace(on(part), family=expected))
        sums = cast(Summed, objective.at(fit.estimates))
        sums = sums._replace(deviance=fit.sums.deviance, score=fit.sums.score)
        return replace(fit, shrinkage=shrinkage, sums=sums)

    def leverage() -> tuple[PenalisedFit, float]:
        expected = with_expected(True) if model.source.design.parts else own
        edf, total = (total_edf(each) for each in (own, expected))
        return expected, edf / total if total else 1.0

    own = replace(fit, shrinkage=shrinkage) if model.source.design.parts else with_expected(False)
    # Workers must make no pass of their own.
    expected = Deferred(leverage) if model.source.in_memory else Deferred.of(leverage())
    return JointLikelihood(family, own, on, model, expected)


def _estimates(model: JointModel, fit: PenalisedFit) -> tuple[Vector, Vector]:
    """The values at which the search stopped, and those to which they tend.

    One that moves along a flat direction is infinite, and an aliased one is NaN.
    """
    (q, m), p = fit.sizes, model.axes.shape[1]
    if m < p:  # an outer search chose the constants, and they too may be at a limit
        fit = fit.with_constants_free()
    finite, loadings = model.axes @ fit.coefficients[q:] + model.given, model.axes @ fit.flat
    sizes, drift = column_norms(model.axes.T), loadings @ (fit.flat.T @ fit.coefficients[q:])
    limits = np.where(column_norms(loadings.T) > LOADING * sizes, np.copysign(np.inf, drift), finite)
    return finite, np.where(sizes > 0, limits, np.nan)


def _with_constants(model: JointModel, fit: PenalisedFit) -> JointFamily:
    """The family, with the estimates of its constant parameters."""
    family, limits = cast(JointFamily, model.family), _estimates(model, fit)[1]
    constant = [own for own in family.parameters if own.name in model.constants]
    values = {own.name: float(own.value(limits[model.constants[own.name]])) for own in constant}
    return replace(family, values=values | family.given, estimated=len(values) - len(family.given))


def coefficients_of_model(model: JointModel, found: Maximum) -> Coefficients:
    """The named estimates, which leave out the constants."""
    design, names, of_parts = model.source.design, list[str](), []
    for name, part in {"": design, **design.parts}.items():
        prefix, start = f"{name}~" if name else "", len(names)
        names += [prefix + column for column in part.column_names]
        for term in part.terms if name else ():
            columns = slice(start + term.columns.start, start + term.columns.stop)
            of_parts.append(Term(prefix + term.name, term.variables, columns))
        names += [column for term in model.terms if term.smooth.part == name for column in term.column_names]
    finite, limits = _estimates(model, found.fit)
    for k, (name, span) in enumerate(model.places):
        unbounded = name in design.parts and design.parts[name].intercept and np.isinf(limits[span.start])
        if unbounded and (side := _side(model, found.fit, k)):
            finite[span] = 0  # the slopes are arbitrary, and must not reach new rows
            finite[span.start], limits[span.start] = side * AT_LIMIT, side * np.inf
    smooths = tuple(map(curve_of, model.terms, found.term_edf))
    return Coefficients(names, limits[: len(names)], smooths, finite, of_parts=tuple(of_parts))


def _side(model: JointModel, fit: PenalisedFit, k: int) -> int:
    """1 or -1 if the k-th linear predictor goes to that infinity in every row, and otherwise 0."""
    dense = fit.coefficients[fit.sizes[0] :]

    def sides(rows: ResponseRows) -> set[int]:
        eta = rows.predictors(dense)[k]
        return set(np.unique(np.sign(eta) * (np.abs(eta) > FAR_OUT)).astype(int).tolist())

    found = model.objective().reduce(sides, lambda each: set().union(*each))
    return found.pop() if len(found) == 1 else 0


def joint_state(method: Method, likelihood: JointLikelihood, found: Maximum) -> RegressionState:
    """The state of a fit with a joint family."""
    model, fit, family = likelihood.model, likelihood.fit, likelihood.family
    workings = Workings(source=model.source, method=jointly(method), likelihood=likelihood, own=found.search)
    edf = total_edf(fit)
    usual = {
        "df_residual": model.source.n - edf - family.estimated,
        "dispersion": family.scale,
        "deviance": lambda _: workings.reduce(lambda rows: float(rows.deviances.sum()), sum),
        "pearson_statistic": lambda _: workings.reduce(lambda rows: dot(rows.pearson, rows.pearson), sum),
        "log_likelihood": -fit.sums.deviance / 2,
        "term_centres": lambda _: _term_centres(model),
    }
    statistics = statistics_of(workings, edf=edf, **usual | found.statistics)
    predictor = joint_predictor(model, found, likelihood.whole() if found.basis else fit)
    if model.source.design.absorbed or any(term.is_eliminated for term in model.terms):
        predictor = combined_predictor(predictor, model)
    state = state_of(statistics, predictor)
    for note in limit_notes(state, tails=False):
        warn(note)
    return state


def joint_predictor(model: JointModel, found: Maximum, fit: PenalisedFit) -> AdditivePredictor:
    """The predictor at dispersion 1. ``fit`` has the information of any groups and flat directions."""
    along, coefficients = Deferred(found.root), coefficients_of_model(model, found)
    fields: dict[str, Any] = {
        "coefficients": coefficients,
        "shift": np.zeros(len(model.axes)),
        "estimates": coefficients.basis_estimates,
        "covariance": Deferred(lambda: model.axes[:, : len(along.value)] @ along.value),
        "df": np.inf,
        "relations": model.relations(),
        "terms": model.terms,
        "link": model.family.link,
        "places": model.places,
        "flat": model.axes[:, : len(fit.flat)] @ fit.flat if fit.flat.size else None,
    }
    if found.basis is None:
        return AdditivePredictor(**fields)
    return MixedPredictor(
        **fields,
        basis=found.basis,
        effects=fit.estimates,
        variances=Variances(found.components, np.empty((0, 0)), 1.0),
        products=Deferred.of(cast(CrossProducts, fit.sums.products)),
        satterthwaite=None,
        effect_root=Deferred(lambda: -fit.scaled(fit.regression[:, : len(along.value)] @ along.value)),
    )


def _term_centres(model: JointModel) -> Vector:
    """The mean of each column, in the parts that have an intercept."""
    source, out = model.source, np.zeros(len(model.axes))
    for name, design in {"": source.design, **source.design.parts}.items():
        if design.intercept:
            out[dict(model.places)[name]] = column_means(source, name)
    return out
