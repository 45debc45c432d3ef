"""A logistic or an ordinal classifier with smooths or random terms, fitted as ``gam`` and ``glmer`` are."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np
from scipy.linalg import block_diag

from formulasmooth._base import Error, Matrix, Positions, Vector, cached, serial_blas
from formulasmooth._engine import NotConverged, ResponseRows
from formulasmooth._engine.mixed.approximation import read_quadrature
from formulasmooth._engine.mixed.marginal import total_edf
from formulasmooth._families import Logit
from formulasmooth._families.binomial import Binomial
from formulasmooth._families.joint import joint
from formulasmooth._formula import Design, label
from formulasmooth._models.classify.likely import Likely, require_size
from formulasmooth._models.classify.odds import Odds
from formulasmooth._models.gam.grouped_inference import restricted_maximum
from formulasmooth._models.joint.axes import joined, part_axes
from formulasmooth._models.joint.model import JointModel
from formulasmooth._models.joint.state import joint_predictor
from formulasmooth._models.mixed.model import grouped_maximum
from formulasmooth._numerics import reduce
from formulasmooth._smoothing import Relations
from formulasmooth._state import Call, InMemory, Labels
from formulasmooth._state.additive import curve_of
from formulasmooth._state.class_predictor import LinearClasses
from formulasmooth._state.classifier import ClassWorkings
from formulasmooth._state.mixed import MixedPredictor
from formulasmooth._terms.additive import BasisPoints, PenalisedTerm, build_basis
from formulasmooth._terms.grouped import Rotation, require_estimable, written
from formulasmooth._terms.penalties import Penalties


@dataclass(frozen=True, eq=False)
class ClassModel(JointModel):
    """Each equation is a binomial logit, and is a part with its own copy of every smooth and penalty."""

    odds: Odds
    points: BasisPoints

    @classmethod
    def with_odds(cls, source: InMemory, odds: Odds, labels: Labels) -> "ClassModel":
        design, points = source.design, build_basis(source.frame, None)
        width, count = points.shape[1], odds.shape[0]
        require_size(odds, width)
        names = [f"{label(each)}:" for each in labels.index()[1:]] if count > 1 else [""]
        spans = {name: slice(k * width, (k + 1) * width) for k, name in enumerate(names)}
        terms = [_copy(term, name, span.start) for name, span in spans.items() for term in points.terms]
        penalties = Penalties.of(terms, count * width, False)
        factor = reduce(points, None, odds.weights, intercept=design.intercept)
        axes_of = partial(part_axes, factor, source.totals.weight, design, penalties)
        parts = {name: axes_of(span) for name, span in spans.items()}
        axes = joined([own.penalties for own in parts.values()], [True] * count)
        family = joint(Binomial(Logit()))
        return cls(source, family, terms, tuple(spans.items()), parts, *axes, 1.0, odds, points)

    @cached
    def axes(self) -> Matrix:
        return block_diag(self.penalties.axes, np.eye(self.odds.shape[1]))

    @cached
    def _places(self) -> Positions:
        return np.array([np.flatnonzero(self.axes[span].any(axis=0)) for _, span in self.places])

    def on(self, part: InMemory) -> ResponseRows:
        axes = self.axes[self.places[0][1]][:, self._places[0]]
        return self.odds.rows(Rotation(np.zeros(len(axes)), axes).of(self.points), self._places)

    def relations(self) -> Relations | None:
        """They are the same in every equation."""
        return self.parts[self.places[0][0]].relations

    def group_weights(self, start: Vector) -> Vector:
        return self.rows.first_information(start)

    def _starts(self, rows: ResponseRows | None = None) -> Iterator[Vector]:
        intercept = int(np.argmax(self.penalties.free[self._places[0]]))  # it is the first unpenalised axis
        yield self.odds.start(self.rows, intercept if self.source.design.intercept else None)

    def no_maximum(self) -> NotConverged:
        return NotConverged(
            "The fit did not converge. The usual cause is separation among the classes, which leaves nothing "
            "from which to estimate a penalty or a variance. Drop or coarsen the term that separates them, "
            "or use only ordinary terms, with which the fit is the likelihood's limit."
        )


def _copy(term: PenalisedTerm, prefix: str, start: int) -> PenalisedTerm:
    columns = slice(start + term.columns.start, start + term.columns.stop)
    return replace(term, name=prefix + term.name, columns=columns)


def _require_groups(source: InMemory, odds: Odds) -> None:
    design = source.design
    if odds.shape[0] > 1:
        raise Error(
            f"With {odds.count} unordered classes, {written(design.random[0])} would need an effect for each "
            "class, and their variances would depend on which class comes first. For classes in order use "
            'method="ordinal", or else classify one class against the rest.'
        )
    require_estimable(design, source.n, "classify", has_residual=False)
    for term in design.random:
        cells = np.unique(source.frame.rows.codes(term) * odds.count + odds.codes)
        is_pure = term.intercept and len(cells) == len(term.grouping)
        if is_pure and (len(cells) < source.n or (odds.weights == 1).all()):
            raise Error(
                f"Every level of {term.group} has only one class, so the variance of {written(term)} has no "
                "estimate. If the class belongs to the group, keep one row of each and drop the term."
            )


def is_restricted(call: Call, design: Design) -> bool:
    """Whether the penalties and variances maximise the restricted likelihood."""
    return bool(design.smooths or call.options.get("reml"))


@serial_blas()
def with_terms(
    source: InMemory, odds: Odds, labels: Labels
) -> tuple[ClassWorkings, LinearClasses, dict[str, Any]]:
    """The rule, the predictor and the statistics: by REML if there are smooths, or else by ML."""
    design = source.design
    if design.random:
        _require_groups(source, odds)
    if any(smooth.edf is not None for smooth in design.smooths):
        raise Error("A classifier's smooths take no edf=. Fix the penalty with sp=, or use k= and fx=TRUE.")
    model = ClassModel.with_odds(source, odds, labels)
    if model.maximum(np.where(model.penalties.free, 0, 1.0)).flat.size:
        raise model.no_maximum()
    if is_restricted(source.call, design):
        found, inference = restricted_maximum(model)
        found.statistics["smooth_tests"] = inference.smooth_tests(1.0, math.inf)
    else:
        points = read_quadrature(source.call.options.get("quadrature", "auto"))
        found = grouped_maximum(model, points, odds.observations)
        found.statistics["deviance"] = -2 * found.statistics["log_likelihood"]
    fit = found.fit
    if fit.flat.size:
        raise model.no_maximum()
    # The error in the cut-points is part of that in the slopes, as it is with no such terms.
    found = found._replace(fit=(fit := fit.with_constants_free()))
    rows, terms = cast(ResponseRows, found.rows), model.points.terms
    rule = Likely(odds, rows, fit, model.axes, fit.estimates, False, model.random_places(fit))
    rule.edf, edf = total_edf(fit), np.reshape(found.term_edf[:-1], (odds.shape[0], -1)).sum(axis=0)
    names = [*design.column_names, *(name for term in terms for name in term.column_names)]
    shift, curves = np.zeros(model.points.shape[1]), tuple(map(curve_of, terms, edf))
    predictor = rule.predictor(labels, names, shift, found.root, curves)
    predictor = replace(predictor, relations=model.relations(), terms=terms)
    if found.basis:
        predictor = replace(predictor, mixed=cast(MixedPredictor, joint_predictor(model, found, fit)))
    return ClassWorkings(source, rule, found.search), predictor, found.statistics
