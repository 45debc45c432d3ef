"""Polynomial bases. R: ``poly``."""

from functools import partial
from itertools import combinations_with_replacement
from math import comb
from typing import Any, NamedTuple

import numpy as np

from formulasmooth._base import Error, Matrix, Vector
from formulasmooth._formula.functions.summaries import Transform, numeric
from formulasmooth._formula.limits import require_room
from formulasmooth._formula.sample import Sample
from formulasmooth._formula.values import basis, count, flag, vector

_MAX_DEGREE = 50  # the recurrence gradually loses orthogonality, and each degree takes a pass over the data
# b is the root of a difference of squares. Below this multiple of |a|, cancellation leaves it few digits.
_MIN_RELATIVE_NORM = 1e-6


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
    if degree > _MAX_DEGREE:
        raise Error(f"The degree may be at most {_MAX_DEGREE}, not {degree}. For a flexible curve, use ns().")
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
