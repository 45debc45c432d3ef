"""The records of the predictors and their parts, with the checks on the sizes that they claim."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from formulasmooth._base import Deferred, Undefined, held_warnings, warn
from formulasmooth._engine.mixed.uncertainty import Satterthwaite, Variances
from formulasmooth._formula import Design, Term
from formulasmooth._models.absorbed.large_factor import FactorCoding, FactorPredictor
from formulasmooth._models.absorbed.smoother import AbsorbedSolution
from formulasmooth._models.absorbed.state import AbsorbedPredictor
from formulasmooth._numerics import CrossProducts, Knots
from formulasmooth._numerics.coupled import CoupledProducts
from formulasmooth._numerics.nested import NestedProducts
from formulasmooth._saving.codec import Record
from formulasmooth._saving.contents import FAILURES
from formulasmooth._saving.source import refuse
from formulasmooth._smoothing import Relations
from formulasmooth._state import BasisPredictor, Coefficients, Labels, Predictor, RandomColumns
from formulasmooth._state.additive import AdditivePredictor
from formulasmooth._state.class_predictor import LinearClasses, QuadraticClasses
from formulasmooth._state.combined import CombinedPredictor
from formulasmooth._state.mixed import MixedPredictor
from formulasmooth._terms.additive import PenalisedTerm
from formulasmooth._terms.bases.piecewise import Piecewise
from formulasmooth._terms.bases.random_effects import Eliminated, Indicators
from formulasmooth._terms.bases.tensor import Products
from formulasmooth._terms.bases.thin_plate import Radial
from formulasmooth._terms.combined import CombinedBasis
from formulasmooth._terms.components import Layout, Placement, PrincipalAxes
from formulasmooth._terms.grouped import MixedBasis, Rotation, in_lme4_order

SPARSE_SIZE, SPARSE_SHARE = 10_000, 0.25  # a larger block with fewer entries filled is stored as sparse


def outcome(own: Deferred[Any]) -> tuple[Any, list[str], str | None]:
    """A deferred value, its warnings and any reason why there is none. Those wait until it is used."""
    with held_warnings() as warnings:
        try:
            value, failure = own.value, None
        except FAILURES as error:
            value, failure = None, str(error)
    if warnings:
        vars(own).pop("value", None)  # so that the live fit also warns when it is asked
    return value, warnings, failure


def replayed(value: Any, warnings: list[str], failure: str | None) -> Deferred[Any]:
    """The deferred value that has this outcome."""

    def make() -> Any:
        for message in warnings:
            warn(message)
        if failure is not None:
            raise Undefined(failure)
        return value

    return Deferred(make)


def sparse(data: Any, indices: Any, indptr: Any, shape: tuple[int, int]) -> csr_array:
    matrix = csr_array((data, indices, indptr), shape=shape)
    matrix.check_format()  # SciPy's loops trust the positions
    return matrix


def _split_products(own: CrossProducts) -> tuple[Any, ...]:
    """The block of a second factor is nearly diagonal, and can be far larger than the rows."""
    rest = own.rest
    if isinstance(rest, np.ndarray) and np.count_nonzero(rest) / SPARSE_SHARE < rest.size > SPARSE_SIZE:
        rest = csr_array(rest)
    return own.shapes, own.first, own.link, rest


def products(shapes: Any, first: Any, link: Any, rest: Any) -> CrossProducts:
    (levels, k), others, nested = shapes[0], link.shape[1], isinstance(rest, CrossProducts)
    held = (sum(rest.link.shape),) * 2 if nested else rest.shape
    claimed = (levels, k, k), levels * k, (others, others)
    if (first.shape, link.shape[0], held) != claimed or sum(map(math.prod, shapes[1:])) > others:
        raise ValueError(f"its cross-products are not those of factors with the sizes {shapes}")
    return (NestedProducts if nested else CrossProducts)(shapes, first, link, rest)


def absorbed_solution(*parts: Any) -> AbsorbedSolution:
    """From all its fields but the elimination, which the cross-products give."""
    fields = dict(zip(ABSORBED_FIELDS.split(), parts, strict=True))
    own = fields["products"].value
    fields["used"] = [used.reshape(len(used), -1) for used in fields["used"]]  # some files have vectors
    if own and list(map(tuple, own.shapes)) != [used.shape for used in fields["used"]]:
        raise ValueError(f"its absorbed factors do not have the sizes {own.shapes}")
    return AbsorbedSolution(**fields, elimination=Deferred(own.eliminate if own else refuse))


def _has_its_columns(own: AdditivePredictor | LinearClasses) -> bool:
    return all(
        term.functions.width == term.columns.stop - term.columns.start
        and 0 <= term.columns.start <= term.columns.stop <= len(own.estimates)
        for term in own.terms
    )


def _has_its_levels(own: MixedPredictor) -> bool:
    layout = own.basis.layout
    placed = (0 <= at.columns.start < at.columns.stop <= layout.shapes[at.factor][1] for at in layout.terms)
    return all(placed) and layout.shapes == own.products.value.shapes


def _has_its_margins(own: Products) -> bool:
    return math.prod(margin.width for margin in own.margins) == len(own.mixture)


def _split_factor(own: FactorPredictor) -> tuple[Any, ...]:
    return own.coefficients.names, own.coding, own.dispersion, own.df


COMBINED_FIELDS = "layout rotations fixed smooths of_smooths"
ABSORBED_FIELDS = "used centre x_effects y_effects estimates root products"
FACTOR_FIELDS = "names coding dispersion df"
PREDICTORS = [
    Record("deferred", Deferred, "value warnings failure", outcome, replayed),
    Record("basis_predictor", BasisPredictor),
    Record("coefficients", Coefficients),
    Record("curve", Term),
    Record("relations", Relations),
    Record("random_columns", RandomColumns),
    Record("additive_predictor", AdditivePredictor, backed=_has_its_columns),
    Record("penalised_term", PenalisedTerm),
    Record("knots", Knots, "at"),
    Record("piecewise_cubics", Piecewise, backed=lambda own: own.local.shape[:2] == (len(own.knots) - 1, 4)),
    Record("thin_plate", Radial),
    Record("tensor_product", Products, backed=_has_its_margins),
    Record("indicators", Indicators),
    Record("mixed_predictor", MixedPredictor, backed=_has_its_levels),
    Record("combined_predictor", CombinedPredictor, backed=_has_its_levels),
    Record("eliminated", Eliminated),
    Record("combined_basis", CombinedBasis, COMBINED_FIELDS, join=partial(CombinedBasis, ())),
    Record("mixed_basis", MixedBasis, "layout rotations fixed", join=partial(MixedBasis, ())),
    Record("layout", Layout),
    Record("placement", Placement),
    Record("rotation", Rotation),
    Record("principal_axes", PrincipalAxes),
    Record("variances", Variances),
    Record("satterthwaite", Satterthwaite),
    Record("coupled_products", CoupledProducts, "shapes rest", join=CoupledProducts.of),
    Record("cross_products", CrossProducts, "shapes first link rest", _split_products, products),
    Record("sparse", csr_array, "data indices indptr shape", join=sparse),
    Record("absorbed_predictor", AbsorbedPredictor),
    Record("absorbed_solution", AbsorbedSolution, ABSORBED_FIELDS, join=absorbed_solution),
    Record("factor_predictor", FactorPredictor, FACTOR_FIELDS, _split_factor, FactorPredictor.of),
    Record("factor_coding", FactorCoding),
    Record("linear_classes", LinearClasses, backed=_has_its_columns),
    Record("quadratic_classes", QuadraticClasses),
    Record("labels", Labels),
]


def completed(predictor: Any, design: Design, rebuilt: Callable[[], Any]) -> Predictor:
    """A saved predictor, with the parts that only the design or the rebuilt predictor has."""
    if design.random and predictor.labels:
        return replace(predictor, mixed=completed(predictor.mixed, design, rebuilt))
    if design.random:
        return replace(predictor, basis=replace(predictor.basis, terms=in_lme4_order(design.random)))
    if isinstance(predictor, AbsorbedPredictor) and predictor.solved.products.value is None:
        elimination = Deferred(lambda: rebuilt().solved.elimination.value)  # it had too many levels to save
        return replace(predictor, solved=replace(predictor.solved, elimination=elimination))
    return predictor
