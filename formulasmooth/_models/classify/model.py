"""Classifiers."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, cast

import numpy as np
import pandas as pd

from formulasmooth._base import Deferred, Error, Positions, Vector, is_number, listing, one_of, refuse_unused
from formulasmooth._base.errors import require_known
from formulasmooth._base.public import respelt
from formulasmooth._engine.mixed.fitting import read_quadrature
from formulasmooth._formula import Design, ModelFrame, Table
from formulasmooth._models.classify.discriminant import Classes, Linear, Quadratic
from formulasmooth._models.classify.likely import ODDS, ClassEquations, GroupedClassEquations, Likely
from formulasmooth._models.classify.parametric import Parametric, is_restricted, with_terms
from formulasmooth._models.classify.result import ARGUMENTS, ClassifierFit
from formulasmooth._models.knn.model import knn, tuned_knn
from formulasmooth._models.local.locpoly import locpoly, tuned_locpoly
from formulasmooth._models.local.loess import loess, tuned_loess
from formulasmooth._models.mixed.model import by_one_approximation
from formulasmooth._smoothing import Rule, Tuned, listed_out
from formulasmooth._smoothing.classes import Smoothed, indicators
from formulasmooth._state import ClassifierState, Feature, FitState, Footing, Labels, Method, TermTest, Tuning
from formulasmooth._state.classifier import ClassPredictor, ClassWorkings, LinearClasses, LocalClasses
from formulasmooth._state.marginal.sums import OnClasses, OnScores
from formulasmooth._state.normal import aliasing_limits, project
from formulasmooth._state.source import Call, InMemory
from formulasmooth._state.statistics import NominalFamily, Statistics

Tuner = Callable[..., tuple[Tuned, Method]]
LOCAL: dict[str, Tuner] = {"knn": tuned_knn, "locpoly": tuned_locpoly, "loess": tuned_loess}
NAMES = {
    "lm": "linear regression of the class indicators",
    "logistic": "logistic regression, unpenalised",
    "ordinal": "proportional odds logistic regression",
    "lda": "linear discriminant analysis",
    "qda": "quadratic discriminant analysis",
}
NO_LIKELIHOOD = (
    "It does not fit the classes' probabilities by maximum likelihood, so it has no covariance or tests. "
    'Use method="logistic", rank fits with fs.compare, or use fs.bootstrap with a statistic.'
)
LACKS = dict.fromkeys([Feature.STANDARD_ERRORS, Feature.ANALYSIS_OF_VARIANCE], NO_LIKELIHOOD)
NO_HAT = (
    "It models the predictors within each class, so no row has a weight in its own fit. "
    'Use method="logistic".'
)


def classify(
    formula: str,
    data: Any,
    *,
    method: Literal["lda", "qda", "logistic", "ordinal", "lm", "knn", "locpoly", "loess"] = "lda",
    weights: Any = None,
    env: Mapping[str, Any] | None = None,
    **options: Any,
) -> ClassifierFit:
    """Fit a classifier for two classes or many. R: ``lda``, ``qda``, ``multinom``, ``polr``.

    >>> fit = fs.classify("Species ~ .", fs.datasets.load("iris"))
    >>> fit.error_rate, fit.loocv
    (0.02, 0.02)

    Parameters
    ----------
    formula : str
        The response holds the labels, of any type. Numbers that look continuous are refused.
        ``"logistic"`` and ``"ordinal"`` take the smooths of ``gam`` and the random terms of ``glmer``, but
        ``"logistic"`` takes random terms only for two classes. R: ``ordinal::clmm``, ``mgcv::ocat``.
    data, env
        As for ``lm``.
    method : {"lda", "qda", "logistic", "ordinal", "lm", "knn", "locpoly", "loess"}
        The last four smooth an indicator of each class, and tune by the leave-one-out Brier score.
        With three or more classes, ``"lm"`` can mask one that lies between others.
        ``"logistic"`` has no ridge, is multinomial for many classes, and predicts under separation too.
        ``"ordinal"`` is the proportional odds model, for classes that are in order.
    weights : str, Series or array, optional
        How much each row counts, in the fit and in its error rates. Whole numbers are counts, and give
        the fit to the rows listed out. With any other weights, each row is one observation.
    **options
        The method's own arguments: those of ``fs.knn``, ``fs.locpoly`` or ``fs.loess`` (but not ``family``).
        ``lda`` and ``qda`` take ``prior``, in the order of the classes or by label, which by default is
        their shares of the rows. Random terms are fitted by maximum likelihood, with ``glmer``'s
        ``quadrature``, unless there are smooths or ``reml=True``.
    """
    known = ARGUMENTS[one_of("method", method, ARGUMENTS)]
    require_known(f"method={method!r}", options, known)
    options = respelt(locpoly if method == "locpoly" else loess if method == "loess" else knn, options)
    call = Call.of(classify, formula, data, weights, env, method=method, **options)
    frame = call.frame(response="any", smooths=method in ODDS, random=method in ODDS)
    if frame.design.offsets:
        raise Error(f"A classifier has no use for {frame.design.offsets[0]}. Drop it, or use fs.glm.")
    source, (labels, codes) = InMemory(call, frame), Labels.of(frame, call.table)
    if method == "ordinal":
        _require_order(frame, labels, call.table)
    if method in ODDS:
        _require_usable(options, frame.design)
    predictor: ClassPredictor
    if frame.design.smooths or frame.design.random:
        odds = ODDS[method](codes, frame.weights, len(labels.classes))
        workings, predictor, given = with_terms(source, odds, labels)
        return ClassifierFit(_state(workings, method_of(call, frame.design), predictor, **given))
    if method not in LOCAL:
        rule, predictor = _global_rule(method, frame, labels, codes, options.get("prior"))
        return ClassifierFit(_state(ClassWorkings(source, rule), method_of(call, frame.design), predictor))
    listed = frame
    # Neighbourhoods and searches count rows, whatever their weights. A given bandwidth does neither.
    fixed_window = not isinstance(options.get("bandwidth", ""), str)
    if (row_of := None if fixed_window else listed_out(frame.weights)) is not None:
        codes = codes[row_of]
        rows, ones = frame.rows.take(row_of), np.ones(len(row_of))
        listed = replace(frame, rows=rows, y=frame.y[row_of], weights=ones, weighted=False)
    y = indicators(codes, len(labels.classes))
    tuned, described = LOCAL[method](listed, y, **{name: call.options[name] for name in options})
    rule = Smoothed(tuned.smoother, y, row_of)
    parameters = inspect.signature(LOCAL[method]).parameters
    defaults = {name: parameters[name].default for name in known if name in parameters}
    described = replace(described, local=True, form=OnScores, defaults=defaults, lacks=LACKS)
    tuning = Tuning(tuned, frame.design.coordinate_names, measure="Brier score", share=labels.brier_share)
    predictor = LocalClasses(labels=labels, smoother=tuned.smoother, indicators=y)
    state = replace(_state(ClassWorkings(source, rule), described, predictor), tuning=tuning)
    _ = state.own_scores  # any warning about them belongs with fitting
    return ClassifierFit(state)


def method_of(call: Call, design: Design) -> Method:
    """What the shared code must know of a classifier that works on the model matrix."""
    name = call.options["method"]
    if name in ODDS:
        plain = Method(NAMES[name], additive_errors=False, equations=ClassEquations, form=OnClasses)
        if not (design.smooths or design.random):
            return replace(plain, unpenalised=True, test=TermTest.DEVIANCE)
        footing = _footing if design.random else plain.footing
        method = replace(plain, name=plain.name.removesuffix(", unpenalised"), bayesian=True, footing=footing)
        if is_restricted(call, design):
            return replace(method, test=TermTest.APPROXIMATE)
        return replace(method, test=TermTest.LIKELIHOOD_RATIO, equations=GroupedClassEquations)
    form = OnScores if name == "qda" else OnClasses
    lacks = LACKS if name == "lm" else LACKS | {Feature.HAT_VALUES: NO_HAT}
    return Method(NAMES[name], plots=_lda_plots if name == "lda" else None, form=form, lacks=lacks)


def _footing(state: FitState, among: Sequence[FitState], may_restrict: bool) -> Footing:
    """Beside a model with smooths, one with only random terms must be fitted by REML too."""
    if not any(other.predictor.labels and other.method.test is TermTest.APPROXIMATE for other in among):
        return by_one_approximation(state, among, may_restrict)
    if state.method.test is TermTest.APPROXIMATE:
        return Footing({"reml": True})
    return Footing({"reml": True, "quadrature": "auto"}, "A model without smooths was refitted by REML too.")


def _lda_plots(state: ClassifierState) -> dict[str, Callable[..., Any]]:
    from formulasmooth._plots.classes import plot_discriminants, plot_lda  # matplotlib is slow to import

    return {"fit": plot_lda, "discriminants": plot_discriminants} if state.rule.axis_names else {}


def _state(workings: ClassWorkings, method: Method, predictor: ClassPredictor, **own: Any) -> ClassifierState:
    source, rule = workings.source, workings.rule
    family = NominalFamily("multinomial", has_likelihood=isinstance(rule, Likely))
    given = {"edf": rule.edf} | own
    if isinstance(rule, Likely):
        deviance, total = given.setdefault("deviance", rule.fit.sums.deviance), float(rule.odds.weights.sum())
        given |= {"log_likelihood": -deviance / 2, "total_weight": total}
        given.setdefault("df_residual", rule.odds.observations - rule.edf)
    statistics = Statistics(source.n, family, Deferred.of(workings), given)
    return ClassifierState(source=source, method=method, predictor=predictor, statistics=statistics)


def _global_rule(
    method: str, frame: ModelFrame, labels: Labels, codes: Positions, prior: Any
) -> tuple[Rule, ClassPredictor]:
    """A method that works on the model matrix, on its own rows and at any others."""
    design, count = frame.design, len(labels.classes)
    if not design.column_names:
        raise Error(f"The formula {design.formula!r} has no terms and no intercept. Add one or the other.")
    if method == "lm":
        y = indicators(codes, count)
        basis = project(frame, y)
        linear = LinearClasses(labels, "identity", basis.factor.shift, basis.estimates)
        return Smoothed(basis, y), replace(linear, relations=basis.relations)
    if method in ODDS:
        basis = project(frame, np.empty((len(codes), 0)))
        own = Parametric(ODDS[method](codes, frame.weights, count), basis, design.intercept)
        # The covariance is from the observed information.
        linear = own.predictor(labels, design.column_names, own.basis.rotation.shift, lambda: own.fit.root)
        return own, replace(linear, relations=basis.relations)
    names = labels.classes.tolist()
    priors = None if prior is None else _priors(prior, names)
    classes = Classes(frame.rows, codes, frame.weights, aliasing_limits(design), design.column_names)
    rule = Linear(classes, priors) if method == "lda" else Quadratic(classes, priors, names)
    predictor = rule.predictor(labels)
    if method == "lda" and len(classes.names) < len(design.column_names) - design.intercept:
        predictor = replace(cast(LinearClasses, predictor), relations=project(frame, frame.y).relations)
    return rule, predictor


def _require_usable(options: Mapping[str, Any], design: Design) -> None:
    """Refuse a way of estimating variances that the terms do not allow."""
    reml = one_of("reml", options.get("reml"), (None, True, False))
    points = read_quadrature(options.get("quadrature", "auto"))
    if design.smooths and reml is False:
        raise Error("A classifier's penalties are chosen by REML. Leave out reml=False, or the smooths.")
    if not design.random:
        given = {"quadrature": points != "auto", "reml": bool(reml) and not design.smooths}
        refuse_unused("without a random term", "Leave it out, or add one such as (1 | g).", **given)
    elif design.smooths or reml:
        several = points not in ("auto", 1)
        refuse_unused("with REML, which uses Laplace's method", "Leave it out.", quadrature=several)


def _require_order(frame: ModelFrame, labels: Labels, table: Table) -> None:
    """Text is sorted by the alphabet, which is seldom the order that is meant."""
    name, classes = str(frame.design.response), labels.classes
    if not frame.design.intercept:
        raise Error('The cut-points of method="ordinal" are its intercepts. Keep the intercept.')
    is_text = not isinstance(classes.dtype, pd.CategoricalDtype) and isinstance(classes.iloc[0], str)
    if is_text and len(classes) > 2 and name.strip("`") in table:
        raise Error(
            f'method="ordinal" needs classes in order, and {name} is text. List them from lowest to highest, '
            f"as in ordered({name}, levels=c({listing([repr(each) for each in classes], 10)})), or make it a "
            "pd.Categorical."
        )


def _priors(prior: Any, classes: list[Any]) -> Vector:
    shares = prior
    if isinstance(prior, Mapping | pd.Series):
        shares = [prior[label] for label in classes] if set(prior.keys()) == set(classes) else None
    listed = isinstance(shares, list | tuple) or np.ndim(shares) == 1
    if not (listed and len(shares) == len(classes) and all(map(is_number, shares))):
        wanted = f"one number for each of the classes {listing(classes, 10)}, in that order or by label"
        raise Error(f"prior needs {wanted}, not {prior!r}.")
    if min(shares) < 0 or abs(sum(shares) - 1) > 1e-5:
        raise Error(f"prior must be probabilities that add up to 1, not {prior!r}. Divide it by its sum.")
    return np.array(shares, dtype=float) / sum(shares)
