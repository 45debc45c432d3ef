"""How a mixed model must be fitted for its likelihood to compare with those of other fits."""

from collections.abc import Sequence

from formulasmooth._engine.mixed.quadrature import is_integrable
from formulasmooth._state import FitState, Footing, predictor_of

PLANE_POINTS = 15  # the most that two effects take over from a model with one, since their cost is the square


def by_maximum_likelihood(state: FitState, among: Sequence[FitState], may_restrict: bool) -> Footing:
    """REML criteria compare only with one another, and only if the fixed effects are the same."""
    restricted = all(other.call.options.get("reml") for other in among)
    if may_restrict and restricted and len({frozenset(other.design.column_names) for other in among}) == 1:
        return Footing({})
    note = "Models fitted by REML were refitted by maximum likelihood."
    return Footing({"reml": False}, note if state.call.options["reml"] else "")


def by_one_approximation(state: FitState, among: Sequence[FitState], may_restrict: bool) -> Footing:
    """The finest rule among the fits, or Laplace's if one of them can have no other."""
    others = [other for other in among if other.design.random and not other.method.additive_errors]
    layout, *layouts = (predictor_of(each).basis.layout for each in (state, *others))
    own, *rules = (each.statistics.choices.get("quadrature", 1) for each in (state, *others))
    smoothed = any(other.design.all_smooths for other in others)
    points = max(rules) if all(map(is_integrable, layouts)) and not smoothed else 1
    if points > 1 and layout.shapes[0][1] == 2:
        planes = (rule for rule, each in zip(rules, layouts, strict=True) if each.shapes[0][1] == 2)
        points = max(min(points, PLANE_POINTS), *planes)
    name = "Laplace's method" if points == 1 else "adaptive quadrature"
    note = f"The models approximated their likelihoods differently, so some were refitted by {name}."
    return Footing({"quadrature": points}, "" if points == own else note)
