"""What absorbed factors and random effects need, without the rows: effects, and sums within groups."""

import math
from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from formulasmooth._formula import Design
from formulasmooth._models.absorbed.absorber import Absorber
from formulasmooth._models.absorbed.smoother import AbsorbedSmoother
from formulasmooth._models.absorbed.state import AbsorbedState
from formulasmooth._models.mixed.basis import MixedBasis, Rotation, in_lme4_order
from formulasmooth._models.mixed.components import Layout, Placement
from formulasmooth._models.mixed.descent import Candidate
from formulasmooth._models.mixed.state import MixedState
from formulasmooth._models.mixed.uncertainty import Curvature
from formulasmooth._numerics.elimination import CrossProducts, cross_products
from formulasmooth._numerics.nested import NestedProducts, penalised_products
from formulasmooth._saving.absent import Absent
from formulasmooth._smoothing.protocol import Smoother


def _split(products: CrossProducts) -> tuple[Any, ...]:
    link, rest = products.link, products.rest
    if not isinstance(link, np.ndarray):
        link = link.data, link.indices, link.indptr, link.shape
    return products.shapes, products.first, link, _split(rest) if isinstance(rest, CrossProducts) else rest


def _joined(shapes: Any, first: Any, link: Any, rest: Any) -> CrossProducts:
    (levels, k), others = shapes[0], link[3][1] if isinstance(link, tuple) else link.shape[1]
    inner = _joined(*rest) if isinstance(rest, tuple) else None
    held = len(rest) if inner is None else inner.link.shape[0] + inner.link.shape[1]
    if first.shape != (levels, k, k) or not sum(map(math.prod, shapes[1:])) <= others == held:
        raise ValueError(f"its cross-products are not those of factors with the sizes {shapes}")
    if isinstance(link, tuple):
        from scipy.sparse import csr_array

        link = csr_array(link[:3], shape=link[3])
        link.check_format()  # SciPy's loops trust the positions
    if inner is not None:
        return NestedProducts(shapes, first, link, inner)
    return CrossProducts(shapes, first, link, rest)


def absorbed_parts(state: AbsorbedState) -> dict[str, Any]:
    """The factors' effects on the response and on each column. Too many levels have no cross-products."""
    smoother = cast(AbsorbedSmoother, state.smoother)
    absorber, reduced = smoother.absorber, smoother.reduced
    return {
        "used": absorber.used,
        "rank": absorber.rank,
        "products": None
        if absorber.iterative
        else _split(cross_products(absorber.columns, absorber.weights)),
        "centre": reduced.centre,
        "x_effects": reduced.x_effects,
        "y_effects": reduced.y_effects,
        "slopes_rank": smoother.slopes.solution.rank,
        "slopes_root": smoother.slopes.root,
        "null_direction": None if smoother.has_full_rank else smoother.null_direction,
    }


class SavedAbsorber(Absorber):
    """It spreads effects over new rows, and gives their variances."""

    def __init__(self, parts: Mapping[str, Any]) -> None:
        self.columns, self.sizes = cast(Any, Absent()), list(map(len, parts["used"]))
        products = parts["products"]
        elimination = Absent() if products is None else _joined(*products).eliminate()
        vars(self).update(used=parts["used"], rank=parts["rank"], elimination=elimination)


class SavedAbsorbedSmoother(AbsorbedSmoother):
    """The smoother of the fit's own response, at new rows."""

    def __init__(self, parts: Mapping[str, Any], slopes: Any) -> None:
        Smoother.__init__(self, slopes.points, slopes.weights)
        slopes.root, slopes.solution = parts["slopes_root"], Absent(rank=parts["slopes_rank"])
        effects = {name: parts[name] for name in ("centre", "x_effects", "y_effects")}
        self.reduced = cast(Any, Absent(x=np.empty((0, len(parts["centre"]))), **effects))
        self.response, self.absorber, self.slopes = slopes.response, SavedAbsorber(parts), slopes
        vars(self)["null_direction"] = parts["null_direction"]


def mixed_parts(state: MixedState) -> dict[str, Any]:
    """The effects, the cross-products, and the variances at the estimate and a short step either way."""
    basis, groups, linear = state.basis, state.smoother.groups, state.likelihood.least_squares

    def point(at: Candidate) -> tuple[Any, ...]:
        solution = at.solution
        return (
            [own.root for own in at.components],
            solution.fixed_triangle,
            solution.dispersion if linear else 1,
        )

    curvature = state.curvature if linear else None
    return {
        "placements": [tuple(place) for place in basis.layout.terms],
        "shapes": basis.layout.shapes,
        "rotations": [(own.shift, own.matrix) for own in (*basis.rotations, basis.fixed)],
        "effects": groups.estimates,
        "products": _split(penalised_products(groups.points, groups.weights)),
        "axes": [(own.root, own.sd) for own in state.components],
        "optimum": point(state.optimum),
        "quadrature": state.quadrature,
        "df": getattr(state.criterion, "df", None),
        "sides": curvature and [(point(up), point(down)) for up, down in curvature.sides],
        "step": curvature and curvature.step,
        "variance_root": curvature and curvature.variance_root,
    }


def mixed_members(parts: Mapping[str, Any], design: Design) -> tuple[Any, dict[str, Any]]:
    """The smoother of the groups, and the members of a ``MixedState`` that predictions and tests read."""

    def point(roots: Any, triangle: Any, dispersion: float) -> Any:
        solution = Absent(fixed_triangle=triangle, dispersion=dispersion)
        return Absent(components=[Absent(root=root) for root in roots], solution=solution)

    *rotations, fixed = (Rotation(*own) for own in parts["rotations"])
    layout = Layout(tuple(Placement(*place) for place in parts["placements"]), parts["shapes"])
    components: Any = [Absent(root=root, sd=sd) for root, sd in parts["axes"]]
    products = _joined(*parts["products"])
    if layout.shapes != products.shapes:
        raise ValueError(f"its cross-products are not those of factors with the sizes {layout.shapes}")
    scales = layout.scales(components)
    sides = [(point(*up), point(*down)) for up, down in parts["sides"] or ()]
    groups = Absent(estimates=parts["effects"], scales=scales, elimination=products.eliminate(1.0, scales))
    return groups, {
        "basis": MixedBasis(in_lme4_order(design.random), layout, tuple(rotations), fixed),
        "components": components,
        "quadrature": parts.get("quadrature", 1),
        "optimum": point(*parts["optimum"]),
        "criterion": Absent(products=[products], df=parts["df"]),
        "curvature": Curvature(sides, parts["step"], parts["variance_root"], np.empty((0, 0)), True),
    }
