"""From the maximum of a joint likelihood to the state of a fit, with the predictor of any groups."""

import math
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any, NamedTuple, cast

import numpy as np

from formulasmooth._base import Deferred, Error, Mask, Matrix, Vector, dot, listing, warn
from formulasmooth._engine import PenalisedFit, ResponseRows, Shrinkage, Summed, ascend
from formulasmooth._engine.mixed.fitting import VarianceSearch, require_dense_block
from formulasmooth._engine.mixed.marginal import total_edf
from formulasmooth._engine.mixed.uncertainty import Variances
from formulasmooth._families import Family, JointFamily, response_rows
from formulasmooth._families.joint import joint
from formulasmooth._formula import ModelFrame, Term
from formulasmooth._models.absorbed.perfect import ENOUGH_TRIALS, informative_rows, on_rows
from formulasmooth._models.joint.model import ROUGH, JointModel, objective_on
from formulasmooth._models.joint.predictions import JointPredictions
from formulasmooth._models.joint.report import AT_LIMIT, limit_notes
from formulasmooth._models.joint.rows import ExpectedInformation, JointLikelihood
from formulasmooth._numerics import CrossProducts, column_norms
from formulasmooth._smoothing.basis import Relations
from formulasmooth._state import Coefficients, InMemory, RandomColumns, RowEquations, Workings, column_means
from formulasmooth._state.additive import AdditivePredictor, curve_of
from formulasmooth._state.fit import RegressionState, state_of, statistics_of
from formulasmooth._state.method import Feature, Method, TermTest
from formulasmooth._state.mixed import CombinedPredictor, MixedPredictor
from formulasmooth._terms import CombinedBasis, MixedBasis, PrincipalAxes, Rotation, with_columns

LOADING = 1e-3  # an estimate with a smaller share of its length along the flat directions is finite
FAR_OUT = 10.0  # every search takes a linear predictor further than this on its way to a limit
NOT_LINEAR = "Its estimates are not those of one weighted least squares problem. See fit.hatvalues."
NO_FORM = "statsmodels has no model of this form."
LACKS = {Feature.SMOOTHER_MATRIX: NOT_LINEAR, Feature.STATSMODELS_FORM: NO_FORM}


def informative(family: Family, frame: ModelFrame, singletons: bool) -> ModelFrame:
    """The frame without the levels whose absorbed effect is infinite and, if asked, those of one row."""
    if not frame.design.absorbed:
        return frame
    y, whole = response_rows(family, frame)[1], joint(family)
    if whole.is_mixture or not whole.zeros:
        side = None if family.is_linear else whole.base.side(y)
        return on_rows(frame, informative_rows(frame, side, singletons and not whole.zeros))
    # Behind a hurdle, a level without an estimate cannot be dropped, as the zero part needs its rows.
    least = int(whole.is_count)
    for own in frame.design.absorbed:
        if len(lost := np.flatnonzero(np.bincount(frame.rows.codes(own), y > least) == 0)):
            raise Error(
                f"The level {listing([own.levels[j] for j in lost])} of {own.name} has no response above "
                f"{least}, so behind a hurdle its effect has no estimate. Use a random term, write the "
                "factor as an ordinary term, or drop those rows."
            )
    return frame


def combined(model: JointModel, weights: Vector) -> tuple[CombinedBasis, ResponseRows]:
    """The grouping factors, scaled by these weights, and the model's rows with their columns."""
    rows = model.source.collect().frame.rows
    basis = CombinedBasis.of(rows, weights, Rotation(model.centring[0], model.axes), model.terms)
    groups = basis.groups(rows)
    require_dense_block(groups)
    return basis, replace(model.rows, groups=groups)


def combined_predictor(
    predictor: AdditivePredictor, model: JointModel, dispersion: float = 1.0
) -> CombinedPredictor:
    """From the predictor of the dense columns at dispersion 1, that with all the coefficients."""
    own, sigma = cast(MixedPredictor, predictor), math.sqrt(dispersion)
    basis, root, effects = cast(CombinedBasis, own.basis), sigma * own.root, own.effects.copy()
    effect_root = sigma * own.dense_effect_root
    for factor in basis.layout.absorbed[:1]:  # it takes back what centring took from the columns
        centre, level = model.centring
        effects[basis.span(factor)] += level - centre @ own.estimates
        effect_root[basis.span(factor)] -= centre @ root
    parts = {each.name: getattr(own, each.name) for each in fields(own)}
    parts["covariance"], parts["effect_root"] = Deferred.of(root), Deferred.of(effect_root)
    parts["effects"], parts["variances"] = effects, own.variances._replace(dispersion=dispersion)
    dense = AdditivePredictor(**{each.name: parts[each.name] for each in fields(AdditivePredictor)})
    groups = basis.groups(model.source.collect().frame.rows)
    used = groups.sums(np.ones(len(groups))) != 0
    if basis.smooths:
        parts |= _with_smooths(own, basis)
    return CombinedPredictor(**parts, dense=dense, groupings=model.source.design.absorbed, used=used)


def _with_smooths(dense: MixedPredictor, basis: CombinedBasis) -> dict[str, Any]:
    """The fields that change when each effect of an eliminated smooth is a coefficient."""
    own, terms, effects = dense.coefficients, with_columns(dense.terms), dense.effects
    estimates, names = basis.spliced(dense.estimates, effects), list(own.names)
    added = len(estimates) - len(dense.estimates)
    for term in (new for old, new in zip(dense.terms, terms, strict=True) if old.is_eliminated):
        names[term.columns.start : term.columns.start] = term.column_names

    def moved(span: slice) -> slice:
        return slice(span.start and span.start + added, span.stop + added)

    alone = np.abs(dense.elimination.scaled(np.sqrt(dense.elimination.inverse_diagonal)))
    errors = column_norms(dense.root.T), np.hypot(alone, column_norms(dense.dense_effect_root.T))
    std_errors = None if dense.places else basis.spliced(*errors)
    limits = basis.spliced(own.estimates, effects)
    curves = tuple(curve_of(term, curve.edf) for term, curve in zip(terms, own.smooths, strict=True))
    of_parts = tuple(term._replace(columns=moved(term.columns)) for term in own.of_parts)
    scales = np.repeat(basis.layout.given, list(map(math.prod, basis.layout.shapes)))

    def widened(rows: Matrix) -> Matrix:
        return basis.spliced(rows, np.zeros((len(effects), *rows.shape[1:])))

    return {
        "flat": None if dense.flat is None else widened(dense.flat),
        "relations": dense.relations and Relations(*map(widened, dense.relations)),
        "coefficients": Coefficients(names, limits, curves, estimates, std_errors, of_parts=of_parts),
        "estimates": estimates,
        "shift": np.zeros(len(estimates)),
        "terms": terms,
        "places": tuple((name, moved(span)) for name, span in dense.places),
        "random": RandomColumns(basis.spliced(dense.shift, scales**2)),
    }


def absorbed_maximum(model: JointModel) -> tuple[CombinedBasis, ResponseRows, PenalisedFit]:
    """The maximum of the likelihood in the coefficients, the constants and the absorbed effects."""
    start = model.maximum(tolerance=ROUGH).coefficients
    basis, rows = combined(model, model.group_weights(start))
    shrinkage = Shrinkage(np.zeros(len(start)), basis.layout, basis.layout.scales(()))
    first = PenalisedFit.at(model.objective(rows), shrinkage, np.pad(start, (rows.sparse.shape[1], 0)))
    if not (first and (found := ascend(first))[1]):
        raise model.no_maximum()
    return basis, rows, found[0]


def incidental_notes(state: RegressionState) -> list[str]:
    """A note, if the absorbed effects take so many df that the other parameters are biased."""
    if not (state.family.is_joint and state.design.absorbed):
        return []
    effects = cast(CombinedPredictor, state.predictor).basis.layout.absorbed_rank
    if state.n >= ENOUGH_TRIALS * effects:
        return []
    return [
        f"There are only {state.n / effects:.1f} rows for each absorbed effect, and maximum likelihood does "
        f"not allow for them. The variance is likely to be about {effects / state.n:.0%} too small, as are "
        "the squared standard errors, and other coefficients may be biased. Use fs.glmer with a random term."
    ]


class CombinedEquations(RowEquations):
    """The effects of an eliminated smooth follow the other coefficients, and keep their own variance."""

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self.predictor = cast(CombinedPredictor, self.state.predictor)
        self.root = self.predictor.basis.spliced(self.root, self.fit.scaled(self.whole_root))

    def completed(self, meat: Matrix, nested: Mask | None = None) -> Matrix:
        own = self.predictor.root[:, self.predictor.dense.root.shape[1] :]
        return np.hstack([super().completed(meat, nested), own])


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
    warn(*limit_notes(state, tails=False))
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
