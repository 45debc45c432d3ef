"""Every name that a saved file can hold for a part of this package. No tag or field is ever renamed."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from inspect import signature
from typing import Any

import numpy as np
from scipy.sparse import block_array, csr_array

from formulasmooth._base import Deferred, Undefined, cached, held_warnings, warn
from formulasmooth._engine.mixed.uncertainty import Satterthwaite, Variances
from formulasmooth._families import Family, JointFamily, Link
from formulasmooth._families.censored import SurvivalFamily
from formulasmooth._families.names import FAMILIES, family_named
from formulasmooth._formula import ColumnType, Design, Factor, Grouping, RandomTerm, Smooth, Term
from formulasmooth._formula.blocks import Coding, Contrast, OwnContrasts, Part, TermBlock, Variable
from formulasmooth._formula.functions import factors, operators, splines, survival
from formulasmooth._models.absorbed.large_factor import FactorCoding, FactorPredictor
from formulasmooth._models.absorbed.state import AbsorbedPredictor, AbsorbedSolution
from formulasmooth._models.lasso.model import Validated
from formulasmooth._numerics import CoupledProducts, Knots, SparseProducts, spans_of
from formulasmooth._numerics.elimination import CrossProducts, Elimination, block_diagonal
from formulasmooth._numerics.group_columns import Sparsity, pairs_of
from formulasmooth._report import AnovaTable, Leverage
from formulasmooth._saving import codec
from formulasmooth._saving.codec import Record
from formulasmooth._saving.contents import FAILURES
from formulasmooth._saving.source import UnsavedWeights, refuse
from formulasmooth._saving.values import VALUES
from formulasmooth._smoothing.basis import Relations
from formulasmooth._smoothing.tuning import DefaultNumber, DefaultText, Search, TuningChoice
from formulasmooth._state import AdditivePredictor, Labels, NominalFamily, RandomColumns, Selection, Tuning
from formulasmooth._state.classifier import LinearClasses, QuadraticClasses
from formulasmooth._state.mixed import CombinedPredictor, MixedPredictor
from formulasmooth._state.predictor import BasisPredictor, Coefficients, Predictor
from formulasmooth._state.source import RowAccount, Totals
from formulasmooth._terms import CombinedBasis, Eliminated, Indicators, PenalisedTerm, Products
from formulasmooth._terms.bases.piecewise import Piecewise
from formulasmooth._terms.bases.thin_plate import Radial
from formulasmooth._terms.grouped import Layout, MixedBasis, Placement, PrincipalAxes, Rotation, in_lme4_order
from formulasmooth._tools.inference.step import step
from formulasmooth._tools.subsets.table import chosen

SPARSE_SIZE, SPARSE_SHARE = 10_000, 0.25  # a larger block with fewer entries filled is stored as sparse
# The transforms that a formula learns, and the searches that choose terms.
FUNCTIONS = {
    "shift_and_scale": operators.shifted,
    "polynomials": splines.polynomial_basis,
    "b_splines": splines.b_splines,
    "cubic_splines": splines.cubic_splines,
    "recode": factors.recoded,
    "put_first": factors.led_by,
    "cross": factors.crossed,
    "indicators": factors.indicators,
    "bin": factors.binned,
    "level_numbers": factors.level_numbers,
    "as_numbers": factors.as_numbers,
    "truncate": factors.truncated,
    "survival_times": survival.survival_times,
    "step": step,
    "subsets": chosen,
}

MOST_DEGREE = 1024  # of a polynomial. That power of 2 overflows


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
        warn(*warnings)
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


class NestedProducts(CrossProducts):
    """Some files hold nested factors in turn: ``rest`` is then cross-products too."""

    @cached
    def flattened(self) -> SparseProducts:
        shapes, rest = self.shapes[:1], self.rest
        while isinstance(rest, CrossProducts):
            shapes, rest = shapes + rest.shapes[:1], rest.rest
        whole, spans = _upper_blocks(self), spans_of(shapes)
        pairs = zip(pairs_of(spans), pairs_of(shapes), strict=True)
        meetings = [np.array(whole[own].tocoo().coords) // [[a[1]], [b[1]]] for own, (a, b) in pairs]
        sparsity = Sparsity.among(shapes, meetings)
        first = [whole[i.ravel(), j.ravel()].reshape(i.shape) for i, j in sparsity.entries()]
        link, rest = np.split(whole[:, spans[-1].stop :].toarray(), [spans[-1].stop])
        return SparseProducts(self.shapes, first, link, rest, sparsity)

    def factorise(self, penalty: Any, scales: Any, singular: bool) -> Elimination:
        return self.flattened.factorise(penalty, scales, singular)


def _upper_blocks(own: Any) -> csr_array:
    if not isinstance(own, CrossProducts):
        return csr_array(own)
    top = [block_diagonal(own.first), csr_array(own.link)]
    return block_array([top, [None, _upper_blocks(own.rest)]], format="csr")


def _has_its_cells(own: SparseProducts) -> bool:
    shapes, sizes = own.sparsity.shapes, [rows.shape for rows, _ in own.sparsity.entries()]
    is_linked = own.link.shape == (spans_of(shapes)[-1].stop, len(own.rest))
    return is_linked and shapes == own.shapes[: len(shapes)] and sizes == list(map(np.shape, own.first))


def absorbed_solution(*parts: Any) -> AbsorbedSolution:
    """From all its fields but the elimination, which the cross-products give."""
    fields = dict(zip(ABSORBED_FIELDS.split(), parts, strict=True))
    own = fields["products"].value
    fields["used"] = [used.reshape(len(used), -1) for used in fields["used"]]  # some files have vectors
    if own and list(map(tuple, own.shapes)) != [used.shape for used in fields["used"]]:
        raise ValueError(f"its absorbed factors do not have the sizes {own.shapes}")
    return AbsorbedSolution(**fields, elimination=Deferred(own.eliminate if own else refuse))


def _has_its_columns(own: AdditivePredictor | LinearClasses) -> bool:
    spans = ((term.columns.start, term.columns.stop, term.functions.width) for term in own.terms)
    return all(0 <= start <= stop == start + width <= len(own.estimates) for start, stop, width in spans)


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
    Record("sparse_products", SparseProducts, backed=_has_its_cells),
    Record("sparsity", Sparsity, "shapes cells"),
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


def applied(function: Any, arguments: dict[str, Any]) -> Any:
    """A learnt transform. Its degree sets the size of its result, so that is checked first."""
    if function is splines.b_splines:
        degree, count = arguments["degree"], len(arguments["coefficients"])
        if count != len(arguments["inner"]) + degree + 1:
            raise ValueError(f"a spline of degree {degree:,} has only {count} coefficients")
    elif function is splines.polynomial_basis and arguments["degree"] > MOST_DEGREE:
        raise ValueError(f"a polynomial has the degree {arguments['degree']:,}")
    return partial(function, *signature(function).bind_partial(**arguments).args)


def _split_applied(own: Any) -> tuple[Any, dict[str, Any]]:
    return own.func, dict(signature(own.func).bind_partial(*own.args).arguments)


def _split_family(own: Family) -> tuple[Any, ...]:
    theta, power = getattr(own, "theta", None), own.given.get("power")
    return own.name, own.link.name, theta, own.estimates_theta, power


def family_of(
    name: str, link: str, theta: float | None, estimates_theta: bool, power: float | None
) -> Family:
    """A family with its fitted theta, which may be infinite."""
    family: Any = family_named(name, link, power=power)
    return family if theta is None else replace(family, theta=theta, estimates_theta=estimates_theta)


LINKS = {link.name: link for family in FAMILIES.values() for link in family.links}
RECORDS = [
    Record("applied", partial, "function arguments", _split_applied, applied),
    Record("recurrence", splines.Recurrence, "centre unit n a b"),
    Record("factor", Factor, "codes levels kind column contrast"),
    Record("contrast", Contrast, "kind option"),
    Record("contrast_matrix", OwnContrasts, "rows names levels how_many"),
    Record("column_type", ColumnType, "kind epsilon zone levels"),
    Record("variable", Variable, "name sources levels contrast suffixes"),
    Record("term", TermBlock, "start parts"),
    Record("term_part", Part, "name suffixes coding"),
    Record("coding", Coding, "suffixes reference matrix"),
    Record("smooth", Smooth, "name kind variables by bases sizes fx sp edf part"),
    Record("grouping", Grouping),
    Record("random_term", RandomTerm, "grouping column_names intercept variables blocks"),
    Record(
        "default",
        (DefaultText, DefaultNumber),
        "value",
        lambda own: [float(own) if isinstance(own, float) else str(own)],
        lambda own: DefaultText(own) if isinstance(own, str) else DefaultNumber(own),
    ),
    Record("tuning", TuningChoice, "argument value chosen_by search edge remarks"),
    Record("tuning_report", Tuning),
    Record("search", Search, "values edf loocv gcv rss auto"),
    Record("validation", Validated, "penalty edf cv std_error"),
    Record("selection", Selection, "search start scope options path"),
    Record("table", AnovaTable, "frame heading notes titles", AnovaTable.labelled_parts, AnovaTable.of),
    Record("leverage", Leverage, "cutoff count_above highest most_influential"),
    Record("tally", RowAccount),
    Record("weight_totals", Totals),
    Record("unsaved_weights", UnsavedWeights, ""),
    Record("survival_family", SurvivalFamily),
    Record("joint_family", JointFamily),
    Record("family", Family, "name link theta estimates_theta power", _split_family, family_of),
    Record("link", Link, "name", join=lambda name: LINKS[name]()),
    Record("distribution", NominalFamily),
]

codec.FUNCTIONS.update(FUNCTIONS)  # type: ignore[arg-type]
codec.RECORDS.update((record.tag, record) for record in (*RECORDS, *PREDICTORS, *VALUES))
