"""A model's random terms, eliminated smooths and absorbed factors: their columns, and their predictor."""

import math
from dataclasses import fields, replace
from typing import Any, cast

import numpy as np

from formulasmooth._base import Deferred, Error, Mask, Matrix, Vector, listing
from formulasmooth._engine import PenalisedFit, ResponseRows, Shrinkage, ascend
from formulasmooth._engine.mixed.fitting import require_dense_block
from formulasmooth._families import Family, response_rows
from formulasmooth._families.joint import joint
from formulasmooth._formula import ModelFrame
from formulasmooth._models.absorbed.perfect import ENOUGH_TRIALS, informative_rows, on_rows
from formulasmooth._models.joint.model import ROUGH, JointModel
from formulasmooth._numerics import column_norms
from formulasmooth._smoothing.basis import Relations
from formulasmooth._state import AdditivePredictor, Coefficients, RegressionState, RowEquations, curve_of
from formulasmooth._state.mixed import CombinedPredictor, MixedPredictor
from formulasmooth._state.random_columns import RandomColumns
from formulasmooth._terms import CombinedBasis, Rotation, with_columns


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
