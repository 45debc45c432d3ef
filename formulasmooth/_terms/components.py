"""The covariance of each random term, in coordinates that do not depend on the units of the data.

A term's covariance, relative to the dispersion, is held as principal axes and the standard deviation along
each. A standard deviation of 1 is about the sampling error of one level's effect. A move adds a lower
triangle to the diagonal matrix of those deviations, so every move gives a valid covariance, and a component
of zero is an ordinary minimum and no boundary.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import repeat
from typing import NamedTuple

import numpy as np

from formulasmooth._base import Matrix, Vector

LEAST_SD = 1e-5  # derivatives are divided by its square, which still leaves them six digits
ZERO_SD = 1e-3  # a variance below a millionth of a level's sampling variance is zero

lower_triangle = cache(np.tril_indices)  # the row and the column of each coordinate of a term with k columns


class PrincipalAxes(NamedTuple):
    """The covariance ``axes diag(sd**2) axes'``, with the largest deviation first."""

    axes: Matrix
    sd: Vector

    @classmethod
    def of(cls, root: Matrix) -> "PrincipalAxes":
        """The axes of ``root root'``."""
        axes, sd, _ = np.linalg.svd(root)
        return cls(axes, np.maximum(sd, LEAST_SD))

    @property
    def root(self) -> Matrix:
        return self.axes * self.sd

    @property
    def step_sizes(self) -> Vector:
        """The unit of each coordinate. It grows with the deviation, as the likelihood flattens."""
        return np.hypot(1, self.sd)[lower_triangle(len(self.sd))[0]]

    def moved(self, step: Vector) -> Matrix:
        """A root of the covariance after a move."""
        triangle = np.diag(self.sd)
        triangle[lower_triangle(len(self.sd))] += step * self.step_sizes
        return self.axes @ triangle

    def snapped(self) -> "PrincipalAxes":
        """The same axes, with negligible deviations set to zero."""
        return self._replace(sd=np.where(self.sd < ZERO_SD, 0.0, self.sd))


class Placement(NamedTuple):
    """Where a random term's columns are among those of the grouping factors."""

    factor: int
    columns: slice
    unit: float  # the standard deviation of the columns' coefficients that counts as 1


@dataclass(frozen=True, eq=False)
class Layout:
    """The random terms, and the numbers of levels and of columns of the factors that hold them."""

    terms: tuple[Placement, ...]
    shapes: tuple[tuple[int, int], ...]
    # On each spherical effect. An absorbed factor holds no term, and only its redundant levels have one.
    penalty: Vector | float = 1.0
    given: tuple[float, ...] = ()  # if some factors hold no term, each one's scale
    absorbed: tuple[int, ...] = ()  # the factor of each that follows the formula's bar

    @property
    def absorbed_rank(self) -> int:
        """The number of effects that have no penalty."""
        return int(np.sum(np.equal(self.penalty, 0)))

    def start(self, sd: float = 1.0) -> list[Matrix]:
        return [sd * np.eye(term.columns.stop - term.columns.start) for term in self.terms]

    def scales(self, components: Sequence[PrincipalAxes]) -> list[Matrix]:
        """Each factor's relative covariance factor, which lme4 calls Lambda."""
        out = [scale * np.eye(k) for (_, k), scale in zip(self.shapes, self.given or repeat(1), strict=False)]
        for term, component in zip(self.terms, components, strict=True):
            out[term.factor][term.columns, term.columns] = term.unit * component.root
        return out

    def random(self, scales: Sequence[Matrix]) -> list[Matrix]:
        """The scales, with zeros for the absorbed factors."""
        return [scale * (factor not in self.absorbed) for factor, scale in enumerate(scales)]

    def by_term(self, matrices: Sequence[Matrix]) -> list[Matrix]:
        """Each term's diagonal block of its factor's (k, k) matrix."""
        return [matrices[term.factor][term.columns, term.columns] for term in self.terms]

    def working_effects(self, components: Sequence[PrincipalAxes], u: Sequence[Matrix], p: int) -> Matrix:
        """A column for each coordinate: ``inv(Lambda) dSigma inv(Lambda)' u``, followed by p zeros.

        These give the working variates of Gilmour, Thompson and Cullis (1995), in the units of u.
        """
        count = sum(len(component.step_sizes) for component in components)
        parts, j = [np.zeros((*shape, count)) for shape in self.shapes], 0
        for term, component in zip(self.terms, components, strict=True):
            own, out = u[term.factor][:, term.columns], parts[term.factor][:, term.columns]
            for a, b, size in zip(*lower_triangle(len(component.sd)), component.step_sizes, strict=True):
                out[:, a, j] += own[:, b] * (size / component.sd[a])
                out[:, b, j] += own[:, a] * (size / component.sd[a])
                j += 1
        effects = (part.reshape(math.prod(part.shape[:2]), count) for part in parts)
        return np.vstack([*effects, np.zeros((p, count))])
