"""The rules of calculus for a function held as a list: its values, then its successive derivatives."""

from collections.abc import Sequence
from math import comb

from formulasmooth._base import Vector


def product(f: Sequence[Vector], g: Sequence[Vector]) -> list[Vector]:
    """``f g`` and its derivatives by Leibniz's rule, as far as the shorter list goes."""
    orders = range(min(len(f), len(g)))
    return [sum((comb(k, j) * f[j] * g[k - j] for j in range(k)), start=f[k] * g[0]) for k in orders]


def quotient(f: Sequence[Vector], g: Sequence[Vector]) -> list[Vector]:
    """``f / g`` and its derivatives, as far as the shorter list goes."""
    out: list[Vector] = []
    for k in range(min(len(f), len(g))):
        out.append((f[k] - sum(comb(k, j) * out[j] * g[k - j] for j in range(k))) / g[0])
    return out


def composition(f: Sequence[Vector], slopes: Sequence[Vector]) -> list[Vector]:
    """``f(g)`` and its derivatives by the chain rule. ``slopes`` holds the derivatives of g, without g."""
    return [f[0], *(product(composition(f[1:], slopes), slopes) if len(f) > 1 else [])]


def of_power(x: Vector, power: float, order: int) -> list[Vector]:
    """``x ** power`` and its derivatives up to this order."""
    out, factor = [], 1.0
    for k in range(order + 1):
        out.append(factor * x ** (power - k if factor else 0))
        factor *= power - k
    return out
