"""Whether one model lies within another, judged by its columns or, for curves, by what they depend on."""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, cast

import numpy as np

from formulasmooth._base import Error, Matrix, Vector, fieldwise
from formulasmooth._families import Family, JointFamily, Poisson
from formulasmooth._formula import ModelFrame, Variable, frozen_frame
from formulasmooth._numerics import QRFactor, Solution, column_norms, products_of, reduce, solve, unshift
from formulasmooth._numerics.qr import merge
from formulasmooth._smoothing import LeastSquares, linear_values
from formulasmooth._state import Feature, InMemory, RegressionState, TermTest, parts_of, predictor_of
from formulasmooth._state.estimates import aliased_columns
from formulasmooth._state.normal import aliasing_limits, reduce_rows
from formulasmooth._tools.inference import terms as _terms
from formulasmooth._tools.refit import likelihood_conflict

TOLERANCE = 1e-6  # the share of a vector that may lie outside a model; single precision leaves less
ROUNDING = 1e-15  # the further share that rounding may put outside it, for each unit of the condition number
SAME_OFFSET = 1e-12  # two ways to compute one offset may differ by this much relative rounding error
SAME_DEVIANCE = 1e-8  # as may a deviance from the triangular factor and one from the residuals
PROBE_PENALTY = 1e-8  # so slight a penalty leaves almost nothing of a vector that the random columns span
PROBE_TOLERANCE = 1e-3  # the share of that vector which may be left
NO_DEVIANCE = 1e-20  # a deviance below this share of the response's sum of squares is rounding error


def require_nested(states: Sequence[RegressionState]) -> None:
    """Refuse unless each model is nested with the next one, and within the largest."""
    require_one_family(states)
    order = sorted(range(len(states)), key=lambda i: -states[i].edf - states[i].family.extra_parameters / 2)
    pairs = {tuple(sorted(pair, key=order.index))[::-1] for pair in pairwise(range(len(states)))}
    # Nesting is transitive, so only a model that no neighbour holds is checked against the largest.
    pairs |= {(i, order[0]) for i in set(order[1:]) - {small for small, _ in pairs}}
    for small, large in sorted(pairs):
        theta_within = states[small].family.extra_parameters <= states[large].family.extra_parameters
        if not (theta_within and fixed_within(states[small], states[large])):
            raise _not_nested(states, small, large)


def _not_nested(states: Sequence[RegressionState], small: int, large: int) -> Error:
    inner, outer = (_terms.model_text(states[i]) for i in (small, large))
    return Error(
        f"The models are not nested: model {small + 1} ({inner}) is no special case of "
        f"model {large + 1} ({outer}), so no test applies. Rank them with fs.compare."
    )


def require_nested_groups(states: Sequence[RegressionState], order: Sequence[int]) -> None:
    """Refuse unless each model, in this order, has the last one's family and spans all its columns."""
    for state in states:
        is_plain = state.method.unpenalised and not state.design.absorbed
        if not (is_plain or state.method.test is TermTest.LIKELIHOOD_RATIO):
            raise Error(
                "A mixed model, or one with parts, is tested against another, or against an lm or glm "
                f"without absorbed factors, and {state.call} is neither. Rank them with fs.compare."
            )
    for i, j in pairwise(order):
        small, large, a, b = states[i], states[j], states[i].family, states[j].family
        named = a.name == b.name or (a.name == Poisson.name and isinstance(b, Poisson))
        if a.is_joint or b.is_joint or small.design.parts:
            require_one_family([small, large])
            within = _terms.freedom(small) <= _terms.freedom(large) and _parts_within(small, large)
        elif small.predictor.labels or (named and a.link == b.link):
            within = fixed_within(small, large)
        else:
            require_one_family([small, large])
            within = False
        if not (within and _random_within(small, large) and _correlation_within(small, large)):
            raise _not_nested(states, i, j)


def _parts_within(small: RegressionState, large: RegressionState) -> bool:
    """Whether each linear predictor of the large model spans the small one's. No formula means a constant."""
    if not large.source.in_memory:  # only what is written can be compared without a pass
        return _written(small) <= _written(large) | {("dispersion", "(Intercept)"), ("dispersion", ())}

    def of(state: RegressionState, part: str) -> tuple[Matrix, Vector]:
        rows = state.frame.rows.parts.get(part) if part else state.frame.rows
        if rows is None:
            return np.ones((state.n, 1)), np.zeros(state.n)
        baseline = np.ones((state.n, int(state.design.parsed.baseline)))
        return np.hstack([baseline, rows[:]]), rows.offset_or_zeros()

    for part in "", *small.design.parts | large.design.parts:
        (columns, own), (span, offset) = of(small, part), of(large, part)
        gap = np.where(np.isclose(own, offset, rtol=SAME_OFFSET, atol=0), 0, own - offset)
        intercept = span.size > 0 and (span[:, 0] == 1).all()
        if not _spans(solve(reduce(span, np.column_stack([columns, gap]), intercept=intercept))):
            return False
    return True


def _written(state: RegressionState) -> set[tuple[str, Any]]:
    """The names of each part's columns, and its offsets."""
    return {(name, key) for name, own, _ in parts_of(state) for key in (*own.column_names, own.offsets)}


def _spans(solution: Solution, condition: float = 0.0) -> bool:
    """Whether a solution's columns span its responses, which come from a matrix with this condition."""
    rounding = ROUNDING * (solution.condition + condition)
    return bool((np.sqrt(solution.rss) <= (TOLERANCE + rounding) * column_norms(solution.factor.y)).all())


def _random_within(small: RegressionState, large: RegressionState) -> bool:
    """Whether the large model's random columns span a random combination of the small one's."""
    if not (small.design.random and large.design.random):
        return not small.design.random
    inner, outer = (predictor_of(each).basis.groups(each.frame.rows) for each in (small, large))
    probe = inner.times(np.random.default_rng(0).normal(size=inner.shape[1]))
    factor = products_of(outer, None).eliminate(PROBE_PENALTY)
    left = probe - outer.times(factor.coefficients(outer.sums(probe)))
    return bool(np.linalg.norm(left) <= PROBE_TOLERANCE * np.linalg.norm(probe))


def _correlation_within(small: RegressionState, large: RegressionState) -> bool:
    """Whether the large model's errors can have any correlation that the small one's can."""
    own, other = small.design.parsed.series, large.design.parsed.series
    if not (own and other):
        return not own or own.kind == "independence"
    same_series = {part.name for part in own.groups} == {part.name for part in other.groups}
    same_times = not own.time or own.time.name == (other.time and other.time.name)
    return same_series and same_times and other.kind in (own.kind, "unstructured")


def embedding(states: Sequence[RegressionState], small: int, large: int) -> tuple[Matrix, Vector]:
    """The large model's estimable coefficients that give the small one's columns, and the offsets' gap."""
    inner, outer = states[small].frame, states[large].frame
    targets = np.column_stack([inner.rows[:][:, ~aliased_columns(states[small])], offset_gap(inner, outer)])
    solution = solve(reduce_rows(outer, targets), aliasing_limits(outer.design))
    factors = [{group.spelling for group in own.design.parsed.absorbed} for own in (inner, outer)]
    if factors[0] != factors[1]:
        raise Error("A Wald test is of coefficients, so the fits must absorb the same factors.")
    if not _spans(solution):
        raise _not_nested(states, small, large)
    multiples = unshift(solution.coefficients(), solution.factor.shift)
    return multiples[:, :-1], multiples[:, -1]


def require_one_estimator(states: Sequence[RegressionState]) -> None:
    """Refuse fits that differ in more than their terms."""
    for other in states:
        if _estimator(states[0]) != _estimator(other):
            raise Error(
                f"{states[0].call} and {other.call} differ in what they estimate or in how, so neither is a "
                "special case of the other. Give them the same method, or rank them with fs.compare."
            )


def _estimator(state: RegressionState) -> tuple[Any, ...]:
    """A classifier's terms decide how it is tested, so only its method counts."""
    if state.predictor.labels:
        return (state.call.options["method"],)
    return state.method.test, state.method.name, state.method.estimand, state.family.name, state.family.link


def require_one_family(states: Sequence[RegressionState]) -> None:
    """Refuse fits of different families or links. The Poisson is the limit of an estimated theta."""
    if states[0].predictor.labels:  # their estimator decides their family
        return
    if any(state.family.is_joint for state in states):
        for small, large in pairwise(sorted(states, key=_terms.freedom)):
            if reason := likelihood_conflict([small, large]) or _family_conflict(small.family, large.family):
                raise Error(f"{small.call} and {large.call} are not nested, so no test applies. {reason}")
        return
    limit = any(state.family.estimates_theta for state in states)

    def kind(family: Family) -> str:
        counts = limit and (family.estimates_theta or type(family) is Poisson)
        return f"{'negative binomial' if counts else family.description} with the {family.link.name} link"

    if len(kinds := dict.fromkeys(kind(state.family) for state in states)) > 1:
        remedy = "Fit them with one family and link, or rank them with fs.compare."
        raise Error(f"The models are not nested, as their families differ: {'; '.join(kinds)}. {remedy}")


def _family_conflict(small: Family, large: Family) -> str:
    """Why one family is no special case of another, if it is not."""
    own, other = (getattr(family, "zeros", "") for family in (small, large))
    named = small.name == large.name or (small.name, large.name) in _terms.LIMITS
    if not (named and small.link == large.link and large.given.items() <= small.given.items()):
        return "Their families or links differ. Fit them with one of each, or rank them with fs.compare."
    adds_zeros = (not own and other == "zero") or (other and cast(JointFamily, large).base.excludes_zero)
    if own != other and not adds_zeros:
        return "Neither one's model of the zeros holds the other's. Rank them with fs.compare."
    return ""


def fixed_within(small: RegressionState, large: RegressionState) -> bool:
    """Whether the large model's matrix spans the small one's, and the difference between their offsets."""
    if small.design.absorbed or large.design.absorbed:
        return _reproduced(small, large)
    if Feature.FITTED_MEAN in small.method.lacks:
        return _parts_within(small, large)
    if small.source.in_memory or large.source.in_memory:
        inner, outer = small.frame, large.frame
        return _written_within(inner, outer) or _spanned(small, large, _with_probes(small, inner, outer))

    def of_part(outer: InMemory) -> tuple[QRFactor, float]:
        inner = InMemory(outer.call, frozen_frame(small.design, outer.call.table, outer.call.weights))
        if not inner.index.equals(outer.index):
            return _with_probes(large, outer.frame, outer.frame), math.nan
        residuals = small.workings.on(inner).deviance_residuals
        return _with_probes(small, inner.frame, outer.frame), float(residuals @ residuals)

    # The small model is evaluated on the large one's data. If its deviance changes, those were not its data.
    factor, deviance = large.source.reduce(of_part, fieldwise(merge, sum), *small.design.data_columns)
    negligible = NO_DEVIANCE * np.square(small.workings.basis.factor.y).sum()
    same_data = math.isclose(deviance, small.deviance, rel_tol=SAME_DEVIANCE, abs_tol=negligible)
    return same_data and _spanned(small, large, factor)


def _reproduced(small: RegressionState, large: RegressionState) -> bool:
    """Whether the large fit's smoother reproduces a random fit of the small one, and their offsets' gap."""
    probe = small.smoother.apply(np.random.default_rng(0).normal(size=small.n))
    probes = np.column_stack([probe, offset_gap(small.frame, large.frame)])
    left = probes - large.smoother.apply(probes)
    return bool((column_norms(left) <= TOLERANCE * column_norms(probes)).all())


def offset_gap(inner: ModelFrame, outer: ModelFrame) -> Vector:
    """The difference between two frames' offsets, without its rounding error."""
    offsets = inner.rows.offset_or_zeros(), outer.rows.offset_or_zeros()
    return np.where(np.isclose(*offsets, rtol=SAME_OFFSET, atol=0), 0, offsets[0] - offsets[1])


def _written_within(small: ModelFrame, large: ModelFrame) -> bool:
    """Whether the small model has some of the large one's terms. This usual case needs no arithmetic."""
    a, b = small.design, large.design
    return (
        a.intercept <= b.intercept
        and {term.variables for term in a.terms} <= {term.variables for term in b.terms}
        and all(np.array_equal(small.rows.values[v.name], large.rows.values[v.name]) for v in a.variables)
        and np.array_equal(small.rows.offset_or_zeros(), large.rows.offset_or_zeros())
    )


def _with_probes(small: RegressionState, inner: ModelFrame, outer: ModelFrame) -> QRFactor:
    """The triangular factor of the outer frame's columns and two responses, the probes.

    One probe is a random combination of the small model's columns, and the other is the difference between
    the offsets. The models are nested if the outer columns span both.
    """
    smoother = small.workings.basis
    direction = smoother.root @ np.random.default_rng(0).normal(size=(smoother.root.shape[1], 1))
    probe = linear_values(inner.rows, smoother.factor.shift, direction)[0]
    return reduce_rows(outer, np.column_stack([probe, offset_gap(inner, outer)]))


def _spanned(small: RegressionState, large: RegressionState, factor: QRFactor) -> bool:
    """Whether the large model's columns span both probes."""
    condition = cast(LeastSquares, small.workings.basis).solution.condition
    return _spans(solve(factor, aliasing_limits(large.design)), condition)


class Piece(NamedTuple):
    """One additive part of a model."""

    name: str
    columns: frozenset[str]  # the columns of the data that it is a function of
    is_smooth: bool  # whether the data choose its shape
    curved: frozenset[str]  # the columns in which it need not be a straight line
    part: str = ""  # the linear predictor that has it

    def is_within(self, model: Sequence["Piece"]) -> bool:
        """Whether a piece of another model can stand for it."""
        alike = (other for other in model if other.part == self.part)
        return any(self.columns <= other.columns and self.curved <= other.curved for other in alike)


def require_comparable(states: Sequence[RegressionState]) -> None:
    """Refuse unless the fits have one offset, and each can be nested with the next and in the most flexible.

    That is judged by what each term is a function of.
    """
    first = states[0].design.parts
    for state in states:
        own = state.design.parts
        of_parts = any(own[name].offsets != first[name].offsets for name in own.keys() & first.keys())
        if offset_gap(state.frame, states[0].frame).any() or of_parts:
            raise Error(
                f"{states[0].call} and {state.call} have different offsets, so neither holds the other. "
                "Give them the same offset, or rank them with fs.compare."
            )
    sizes = [(_terms.freedom(state), state.edf) for state in states]
    largest = max(range(len(states)), key=sizes.__getitem__)
    for pair in [*pairwise(range(len(states))), *((i, largest) for i in range(len(states)))]:
        small, large = sorted(pair, key=sizes.__getitem__)
        a, b = states[small], states[large]
        if not (_correlation_within(a, b) or _correlation_within(b, a)):
            raise _not_nested(states, small, large)
        inner, outer = _pieces(a), _pieces(b)
        lacking = [piece for piece in inner if not piece.is_within(outer)]
        # Penalties can leave the model with more terms the fewer degrees of freedom.
        shrunk = any(piece.is_smooth for piece in inner) and all(piece.is_within(inner) for piece in outer)
        if lacking and not (shrunk and sizes[small][0] == sizes[large][0]):
            raise Error(
                f"The models are not nested: model {small + 1} ({states[small].call.formula}) has "
                f"{lacking[0].name}, which no term of model {large + 1} ({states[large].call.formula}) can "
                "represent, so no test applies. Add it to that model, or rank them with fs.compare."
            )


def _columns(variables: Sequence[Variable]) -> frozenset[str]:
    return frozenset(column for variable in variables for column in variable.sources)


def _pieces(state: RegressionState) -> list[Piece]:
    variables = {variable.name: variable for variable in state.design.variables}

    def piece(name: str, names: Iterable[str | None], is_smooth: bool, part: str = "") -> Piece:
        own = [variables[name] for name in names if name]
        curved = [each for each in own if is_smooth or each.levels or each.sources != (each.name.strip("`"),)]
        return Piece(name, _columns(own), is_smooth, _columns(curved), part)

    if state.method.local:
        return [piece(f"a curve in {', '.join(variables)}", variables, True)] if variables else []
    out = []
    for part in parts_of(state):
        out += [piece(part.prefix + t.name, t.variables, False, part.name) for t in part.design.terms]
        out += [piece(s.name, [*s.variables, s.by], True, part.name) for s in part.design.smooths]
    return out
