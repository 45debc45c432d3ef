"""The logistic and the ordinal classifier, of ordinary terms or with smooths and random terms."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, cast

import numpy as np
from scipy.linalg import block_diag
from scipy.special import softmax

from formulasmooth._base import Error, Matrix, Positions, Vector, cached, progress, require_memory
from formulasmooth._engine import NotConverged, PenalisedFit, ResponseRows, RowObjective, Shrinkage, Submatrix
from formulasmooth._engine.concave import ConcaveFit, NewtonBasis, maximum_or_limit
from formulasmooth._engine.mixed.fitting import read_quadrature
from formulasmooth._engine.mixed.marginal import total_edf
from formulasmooth._engine.separation import has_maximum
from formulasmooth._families import Logit
from formulasmooth._families.binomial import Binomial
from formulasmooth._families.joint import joint
from formulasmooth._formula import Design, DesignRows, label
from formulasmooth._models.classify.likely import Likely, Odds, require_size
from formulasmooth._models.gam.grouped_inference import restricted_maximum
from formulasmooth._models.joint import JointModel, joined, joint_predictor, part_axes, pilot
from formulasmooth._models.mixed.model import grouped_maximum
from formulasmooth._numerics import reduce
from formulasmooth._smoothing import LeastSquares, Submodel, Submodels, harden, least_squares
from formulasmooth._smoothing.basis import Relations
from formulasmooth._state import Call, Coefficients, InMemory, Labels, MixedPredictor, aliasing_limits
from formulasmooth._state.additive import curve_of
from formulasmooth._state.classifier import ClassWorkings, LinearClasses
from formulasmooth._terms import BasisPoints, PenalisedTerm, Rotation, build_basis
from formulasmooth._terms.grouped import require_estimable, written
from formulasmooth._terms.penalties import Penalties

# The most work that leave-one-out may spend on refits, counted as refits times rows times coefficients.
REFIT_BUDGET = 1e8
REFIT_OVERHEAD = 300  # the fixed cost of a refit, as a number of rows
STEP_ERRORS = (-0.5, 2)  # a refit is taken to differ from one step by at most these shares of the step
# A step that moves no score by more than m changes the curvature by a share of about m, and errs by less.
ERROR_PER_MOVE = 5  # this many times that share leaves a margin
HIGH_LEVERAGE = 0.1  # above this, one Newton step may be far from the refit


class Parametric(Likely):
    """``smoother`` is least squares on the same points and weights, which has found the aliased columns."""

    def __init__(self, odds: Odds, smoother: LeastSquares, intercept: bool) -> None:
        rank, (equations, constants) = smoother.solution.rank, odds.shape
        require_size(odds, rank)
        held = len(odds.codes) * (rank + 4 * odds.count)
        require_memory(held, "A logistic classifier", "Use fewer rows or terms.")
        self.smoother, self.basis = smoother, (basis := NewtonBasis.of(smoother, intercept))
        odds = replace(odds, far_class=0 if basis.far_row is None else int(odds.codes[basis.far_row]))
        rows = odds.rows(basis.rotation.of(smoother.points), np.arange(equations * rank).reshape(-1, rank))
        self.edf, self.start = rows.width, odds.start(rows, 0 if intercept else None)
        near = pilot(rows, len(rows.y), Shrinkage(0 * self.start), lambda _: [self.start])
        fit, separated = self._maximise(rows, *(near if basis.far_row is None else ()))
        axes = block_diag(np.kron(np.eye(equations), basis.rotation.matrix), np.eye(constants))
        super().__init__(odds, rows, fit, axes, fit.coefficients + (0 if separated else fit.step), separated)

    def _maximise(self, rows: ResponseRows, *near: Vector) -> tuple[PenalisedFit, bool]:
        """The maximum, and whether the classes are separated. It starts from any coefficients ``near``."""
        total = len(rows.y) if rows.weights is None else float(rows.weights.sum())
        evaluate = partial(ConcaveFit.at, RowObjective(rows.reduce, total), Shrinkage(0 * self.start))
        first = next(filter(None, map(evaluate, [*near, self.start])), None)
        if found := first and maximum_or_limit(first, partial(_is_separated, rows), self.basis.farthest):
            return found
        raise NotConverged(
            "The classifier's likelihood did not converge. Extreme values of a predictor are the usual "
            'cause: correct them, or take logs. method="lda" needs no iterations.'
        )

    def submodels(self, rows: DesignRows) -> "ClassSubmodels":
        """The models made of some columns of a model matrix of the same rows."""
        return ClassSubmodels(self.odds, rows)

    @cached
    def _doubtful(self) -> Positions:
        """The rows whose left-out class could differ between one Newton step and a full refit."""
        scores, (hat, change) = self.scores(), self._deletion
        own = np.ptp(change, axis=1, keepdims=True)
        # A row's step moves any other row's scores by about the geometric mean of their own moves, or less.
        doubt = np.fmin(1, ERROR_PER_MOVE * np.sqrt(own * own.max()))
        short, long = (
            harden(softmax(scores + (1 + error * doubt) * change, axis=1)) == self.odds.codes
            for error in STEP_ERRORS
        )
        return np.flatnonzero((short != long) | (hat * self.shares > HIGH_LEVERAGE))

    @property
    def refits(self) -> bool:  # type: ignore[override]
        return len(self._doubtful) * (len(self.rows.y) + REFIT_OVERHEAD) * self.edf <= REFIT_BUDGET

    def left_out(self) -> Matrix:
        scores = super().left_out()
        doubtful = self._doubtful[~self._alone[self._doubtful]] if self.refits else []
        for i in progress(doubtful, len(doubtful), "Leaving out"):
            weights = self.odds.weights.copy()
            weights[i] *= 1 - self.shares[i]
            scores[i] = np.nan
            # A row of little leverage hardly moves the maximum, so a step or two from it are enough.
            close = not self.separated and self.hat[i] * self.shares[i] <= HIGH_LEVERAGE
            with suppress(NotConverged):  # the summary counts the rows that the others cannot classify
                refit = self._maximise(replace(self.rows, weights=weights), *[self.solution] * int(close))[0]
                scores[i] = self.scores_at(self.rows.take([i]), refit.coefficients + refit.step)[0]
        return scores


def _is_separated(rows: ResponseRows, fit: PenalisedFit) -> bool:
    """Whether the iterations that ended at this fit were following a separating direction."""

    def of_block(own: ResponseRows) -> bool:
        change = own.predictors(fit.step)
        if has_maximum(1.0, 2 * np.abs(change)):  # this bounds the moves, and is quicker
            return True
        return has_maximum(1.0, cast(Any, own.family).moves(own.y, own.predictors(fit.coefficients), change))

    return not rows.reduce(of_block, all)


@dataclass(eq=False)
class ClassSubmodels(Submodels):
    """Refits of a classifier. A model's rank is its number of coefficients."""

    odds: Odds
    rows: DesignRows
    _scores: dict[bytes, Submodel] = field(default_factory=dict)

    def score(self, columns: Positions) -> Submodel:
        weights, key = self.odds.weights, columns.tobytes()
        if not len(columns):
            return Submodel(0, 2 * weights.sum() * np.log(self.odds.count))
        if key not in self._scores:
            x, design = Submatrix(self.rows, np.zeros(len(columns)), columns), self.rows.design
            intercept, limits = design.intercept and columns[0] == 0, aliasing_limits(design)[columns]
            basis = least_squares(x, np.empty((len(x), 0)), weights, intercept=intercept, limits=limits)
            own = Parametric(self.odds, basis, intercept)
            self._scores[key] = Submodel(int(own.edf), own.fit.deviance)
        return self._scores[key]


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
        found.statistics["smooth_tests"] = inference.smooth_tests(1.0, np.inf)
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
    predictor = rule.predictor(labels, names, np.zeros(model.points.shape[1]), found.root)
    reported = replace(cast(Coefficients, predictor.coefficients), smooths=tuple(map(curve_of, terms, edf)))
    predictor = replace(predictor, coefficients=reported, relations=model.relations(), terms=terms)
    if found.basis:
        predictor = replace(predictor, mixed=cast(MixedPredictor, joint_predictor(model, found, fit)))
    return ClassWorkings(source, rule, found.search), predictor, found.statistics
