"""Bases for curves: R's ``poly``, ``bs`` and ``ns``, and patsy's ``cr`` and ``cc``."""

from functools import partial
from itertools import combinations_with_replacement
from math import comb
from typing import Any, NamedTuple

import numpy as np
import patsy
import scipy

from formulasmooth._base import Error, Matrix, Vector
from formulasmooth._formula.functions.operators import Transform, numeric
from formulasmooth._formula.limits import require_room
from formulasmooth._formula.sample import Sample
from formulasmooth._formula.values import basis, constants, count, describe, flag, number, numbers, vector

_MAX_POWER = 50  # the recurrence gradually loses orthogonality, and each degree takes a pass over the data
# b is the root of a difference of squares. Below this multiple of |a|, cancellation leaves it few digits.
_MIN_RELATIVE_NORM = 1e-6
_MAX_DEGREE = 20  # the condition number of a B-spline basis about doubles with each degree
_TIED_KNOT_DIVISOR = 8  # R moves a knot off the boundary by an eighth of the way to the next knot


class Recurrence(NamedTuple):
    """The three-term recurrence for polynomials that are orthogonal on the data (Forsythe, 1957).

    With ``u = (x - centre) / unit``, it is ``b[k+1] p[k+1] = (u - a[k]) p[k] - b[k] p[k-1]``.
    Each polynomial has mean square 1.
    """

    centre: float
    unit: float
    n: int
    a: tuple[float, ...] = ()
    b: tuple[float, ...] = (0.0,)

    def columns(self, x: Vector) -> Matrix:
        """The polynomials from degree 0 up, as an (n, degree + 1) matrix."""
        u = (x - self.centre) / self.unit
        p = np.ones((len(x), len(self.a) + 1), order="F")
        for k, a in enumerate(self.a):
            p[:, k + 1] = ((u - a) * p[:, k] - self.b[k] * p[:, k - 1]) / self.b[k + 1]
        return p

    def next_moments(self, x: Vector) -> Matrix:
        """An (n, 2) matrix whose column means give the next ``a`` and ``b``."""
        u, p = (x - self.centre) / self.unit, self.columns(x)
        raised = u * p[:, -1] - self.b[-1] * p[:, max(len(self.a) - 1, 0)]
        return np.array([raised * p[:, -1], raised**2]).T


def _learn(x: Sample, degree: int) -> Recurrence:
    if (distinct := len(x.distinct(enough=degree + 1))) <= degree:
        raise Error(f"The degree, {degree}, must be below the number of distinct values, {distinct}.")
    n, centre = x.moments()
    low, high = x.extremes()
    recurrence = Recurrence(float(centre), high - low, n)
    for _ in range(degree):
        a, mean_square = x.map(recurrence.next_moments).moments()[1]
        b = np.sqrt(mean_square - a**2)
        if not b > _MIN_RELATIVE_NORM * abs(a):
            raise Error(f"The values are too tightly clustered for degree {degree}. Use a lower degree.")
        recurrence = recurrence._replace(a=(*recurrence.a, float(a)), b=(*recurrence.b, float(b)))
    return recurrence


def poly(x: Any, *others: Any, degree: Any = None, raw: Any = False) -> Transform:
    """Orthonormal or raw polynomials in one variable or several, up to a total degree."""
    if degree is None and others and not isinstance(others[-1], Sample):
        others, degree = others[:-1], others[-1]
    samples = [numeric(part) for part in (x, *others)]
    degree = 1 if degree is None else count("degree", degree)
    require_room(len(samples[0].value), comb(degree + len(samples), len(samples)) - 1)
    if flag("raw", raw):
        return partial(polynomial_basis, degree, None)
    if degree > _MAX_POWER:
        raise Error(f"The degree may be at most {_MAX_POWER}, not {degree}. For a flexible curve, use ns().")
    return partial(polynomial_basis, degree, [_learn(sample, degree) for sample in samples])


def _exponents(variables: int, most: int) -> list[list[int]]:
    """The powers in each monomial of degree 1 to ``most``, with the first variable's changing fastest."""
    # A monomial is a product of ``most`` factors. The last choice of factor is the constant.
    products = combinations_with_replacement(range(variables + 1), most)
    powers = (np.bincount(factors, minlength=variables + 1)[:-1].tolist() for factors in products)
    return sorted(filter(any, powers), key=lambda each: each[::-1])


def polynomial_basis(degree: int, recurrences: list[Recurrence] | None, *values: Any) -> Any:
    xs = [vector(value) for value in values]
    if recurrences is None:
        single = [np.power.outer(x, np.arange(degree + 1.0)) for x in xs]
    else:
        single = [r.columns(x) / np.sqrt(r.n) for r, x in zip(recurrences, xs, strict=True)]
    if len(xs) == 1:
        return basis(single[0][:, 1:])
    exponents = _exponents(len(xs), degree)
    matrix = np.ones((len(xs[0]), len(exponents)), order="F")
    for column, powers in zip(matrix.T, exponents, strict=True):
        for columns, power in zip(single, powers, strict=True):
            if power:
                column *= columns[:, power]
    return basis(matrix, [".".join(map(str, powers)) for powers in exponents])


def bs(
    x: Any,
    df: Any = None,
    knots: Any = None,
    degree: Any = 3.0,
    intercept: Any = False,
    boundary_knots: Any = None,
    *,
    include_intercept: Any = False,
    lower_bound: Any = None,
    upper_bound: Any = None,
) -> Transform:
    """B-splines. The outer polynomials continue past the boundary. The last three options are patsy's."""
    x, degree = numeric(x), count("degree", degree)
    if degree > _MAX_DEGREE:
        raise Error(f"The degree may be at most {_MAX_DEGREE}, not {degree}. For more flexibility, raise df.")
    constant = flag("intercept", intercept) | flag("include_intercept", include_intercept)
    ends = _boundary(x, boundary_knots, lower_bound, upper_bound)
    inner = _inner_knots(x, df, knots, ends, degree + constant)
    coefficients = np.eye(len(inner) + degree + 1)[:, (not constant) :]
    return partial(b_splines, ends, inner, degree, coefficients, False)


def ns(
    x: Any, df: Any = None, knots: Any = None, intercept: Any = False, boundary_knots: Any = None
) -> Transform:
    """Natural cubic splines, which are straight past the boundary knots."""
    x, constant = numeric(x), flag("intercept", intercept)
    ends = _boundary(x, boundary_knots)
    inner = _inner_knots(x, df, knots, ends, 1 + constant)
    every = np.eye(len(inner) + 4)[:, (not constant) :]
    # Adding 0.0 turns -0.0 into 0.0, whose sign would otherwise flip columns of Q.
    curvature = _spline(ends, inner, 3, every)([0.0, 1.0], nu=2) + 0.0
    straight_at_ends = np.linalg.qr(curvature.T, mode="complete").Q[:, 2:]
    return partial(b_splines, ends, inner, 3, every @ straight_at_ends, True)


def _boundary(x: Sample, both: Any, lower: Any = None, upper: Any = None) -> Vector:
    ends = np.array(x.extremes()) if both is None else np.sort(constants("Boundary.knots", both))
    if len(ends) != 2 or not np.isfinite(ends).all():
        raise Error(f"Boundary.knots must be two finite numbers, not {describe(both)}.")
    low = ends[0] if lower is None else number("lower_bound", lower)
    high = ends[1] if upper is None else number("upper_bound", upper)
    if not low < high:
        raise Error(f"A spline needs a range of values, but this one runs from {low:g} to {high:g}.")
    return np.array([low, high])


def _given_knots(knots: Any, ends: Vector) -> Vector:
    inner = np.sort(constants("knots", knots))
    if len(outside := inner[(inner < ends[0]) | (inner > ends[1])]):
        fault = f"The knot {outside[0]:g} lies outside the boundary, {ends[0]:g} to {ends[1]:g}."
        raise Error(f"{fault} Move it, or widen the boundary.")
    return inner


def _within(ends: Vector, x: Vector) -> Vector:
    return np.where((x >= ends[0]) & (x <= ends[1]), x, np.nan)


def _inner_knots(x: Sample, df: Any, knots: Any, ends: Vector, least: int) -> Vector:
    """The inner knots, as given or at quantiles. With none, the basis would have ``least`` columns."""
    given = None if knots is None else _given_knots(knots, ends)
    size = 0 if df is None else count("df", df, least) - least
    size = size if given is None else len(given)  # as in R, knots overrule df
    require_room(max(len(x.value), 3 * size), size + least)
    if given is not None:
        return given
    inner = x.map(partial(_within, ends)).quantiles(np.linspace(0, 1, size + 2)[1:-1])
    # Tied data can put a quantile on the boundary, where a knot adds nothing. Move it inwards.
    for end, beyond in ((ends[0], np.min), (ends[1], np.max)):
        if (tied := inner == end).any() and not tied.all():
            inner[tied] = end + (beyond(inner[~tied]) - end) / _TIED_KNOT_DIVISOR
    return inner


def _spline(ends: Vector, inner: Vector, degree: int, coefficients: Matrix) -> Any:
    """The B-splines on [0, 1], combined by the coefficients."""
    knots = np.r_[np.zeros(degree + 1), (inner - ends[0]) / (ends[1] - ends[0]), np.ones(degree + 1)]
    # A knot on the boundary adds a B-spline of no width, which is zero everywhere.
    first, last = np.count_nonzero(inner == ends[0]), len(knots) - np.count_nonzero(inner == ends[1])
    return scipy.interpolate.BSpline(knots[first:last], coefficients[first : last - degree - 1], degree)


def b_splines(ends: Vector, inner: Vector, degree: int, coefficients: Matrix, natural: bool, x: Any) -> Any:
    spline = _spline(ends, inner, degree, coefficients)
    u = (vector(x) - ends[0]) / (ends[1] - ends[0])
    nearest = np.clip(u, 0, 1) if natural else u
    matrix = spline(nearest)
    if natural and (outside := np.abs(u - nearest) > 0).any():
        matrix[outside] += (u - nearest)[outside, None] * spline(nearest[outside], nu=1)
    matrix[np.isinf(u)] = np.inf
    return basis(matrix)


def cubic(
    cyclic: bool,
    x: Any,
    df: Any = None,
    knots: Any = None,
    lower_bound: Any = None,
    upper_bound: Any = None,
    constraints: Any = None,
) -> Transform:
    """patsy's cubic regression splines, with their knots learnt here so that missing values are skipped."""
    x, centred = numeric(x), isinstance(constraints, str) and constraints == "center"
    if constraints is not None and not centred:
        raise Error(f'constraints can only be "center", not {describe(constraints)}.')
    ends = _boundary(x, None, lower_bound, upper_bound)
    if knots is not None:
        if df is not None:
            raise Error("Give df or knots, but not both.")
        inner = np.unique(_given_knots(knots, ends))
    else:
        size = count("df", df, 3 - (centred or cyclic)) - 2 + centred + cyclic
        require_room(4 * max(len(x.value), size), size + 2)
        inner = np.quantile(x.map(partial(_within, ends)).distinct(), np.linspace(0, 1, size + 2)[1:-1])
    if (np.diff(np.r_[ends[0], inner, ends[1]]) <= 0).any() or len(inner) < 1 + (cyclic and centred):
        raise Error("There are too few knots that differ from each other and from the bounds.")
    free = partial(cubic_splines, cyclic, ends, inner)
    return partial(free, x.map(partial(free, None)).map(numbers).moments()[1] if centred else None)


def cubic_splines(cyclic: bool, ends: Vector, inner: Vector, means: Vector | None, x: Any) -> Any:
    values = vector(x)
    finite = np.isfinite(values)
    # patsy cannot evaluate an empty array, so add a row and drop it afterwards.
    padded = np.append(np.where(finite, values, ends[0]), ends[0])
    function = patsy.cc if cyclic else patsy.cr
    matrix = function(padded, knots=inner, lower_bound=ends[0], upper_bound=ends[1], constraints=means)[:-1]
    matrix[~finite] = values[~finite, None]
    return basis(matrix)
