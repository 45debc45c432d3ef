"""The additive model as one penalised regression. R: ``mgcv::gam``."""

from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from formulasmooth._base.arrays import Mask, Matrix, Points, Positions, Vector
from formulasmooth._base.threads import serial_blas
from formulasmooth._models.gam.basis import AdditivePoints
from formulasmooth._numerics.penalised import solve_penalised
from formulasmooth._numerics.qr import QRFactor, reduce, triangle_of
from formulasmooth._numerics.rank import DOUBLE_LIMIT, column_norms, solve
from formulasmooth._smoothing.basis import BasisSmoother
from formulasmooth._smoothing.least_squares import LeastSquares


class Reduced(NamedTuple):
    """All that a criterion needs of the data."""

    triangle: Matrix  # the square triangular factor of the kept columns and the response
    members: Matrix  # which of the kept columns each penalty applies to
    n: int


class AdditiveProblem:
    """The data reduced to a triangle, with the penalties still open.

    A penalty settles every column that it applies to, so only the others can be aliased. Of those the
    later goes, as in least squares: in ``x + s(x)``, the smooth's straight line.
    """

    @serial_blas()  # on matrices this small, BLAS threads only wait for each other
    def __init__(
        self,
        points: AdditivePoints,
        y: Vector,
        weights: Vector,
        *,
        intercept: bool,
        limits: Vector | float = DOUBLE_LIMIT,
        order: Positions | None = None,
    ) -> None:
        self.points, self.y, self.weights, self.order = points, y, weights, order
        unequal = None if (weights == 1).all() else weights
        factor = self.factor = reduce(points, y, unequal, intercept=intercept, order=order)
        members = np.zeros((points.shape[1], len(points.curves)))
        for j, curve in enumerate(points.curves):
            members[curve.penalised, j] = 1
        free, penalised = np.flatnonzero(~members.any(axis=1)), np.flatnonzero(members.any(axis=1))
        parametric, all_limits = points.parametric.shape[1], np.full(len(free), DOUBLE_LIMIT)
        all_limits[:parametric] = limits
        unpenalised = QRFactor(triangle_of(factor.x[:, free]), factor.shift[free], factor.n)
        solution = solve(unpenalised, all_limits)
        self.solution = replace(solution, doubtful=solution.doubtful[solution.doubtful < parametric])
        ordinary = QRFactor(triangle_of(factor.x[:, free[:parametric]]), factor.shift[:parametric], factor.n)
        self.ordinary = LeastSquares(points.parametric, weights, y, ordinary, solve(ordinary, limits))
        self.kept = np.union1d(free[solution.kept], penalised)
        triangle = triangle_of(factor.triangle[:, np.append(self.kept, -1)])
        triangle = np.pad(triangle, [(0, len(self.kept) + 1 - len(triangle)), (0, 0)])
        self.reduced = Reduced(triangle, members[self.kept], factor.n)

    @serial_blas()
    def at(self, penalties: Vector) -> "Additive":
        """The smoother for a penalty on each curve."""
        return Additive(self, penalties)


class Additive(BasisSmoother):
    """An additive model with its penalties fixed. Aliased columns get a coefficient of 0."""

    points: AdditivePoints

    def __init__(self, problem: AdditiveProblem, penalties: Vector) -> None:
        self.kept, self.reduced, self.penalties = problem.kept, problem.reduced, penalties
        self.ordinary = problem.ordinary  # the ordinary terms alone, for the relations among them
        diagonal = self.reduced.members @ penalties
        found = solve_penalised(self.reduced.triangle, diagonal)
        p = problem.points.shape[1]
        root, self._own = np.zeros((p, len(self.kept))), np.zeros(p)
        root[self.kept], self._own[self.kept] = found.root, found.coefficients
        super().__init__(problem.points, problem.weights, problem.y, problem.factor, root, problem.order)
        # F maps unpenalised coefficients to penalised ones. It is I - inv(X'WX + D) D.
        shrinkage = np.sqrt(diagonal)[:, None] * found.root
        lost = shrinkage @ shrinkage.T
        self.column_edf, self.column_rank = np.zeros(p), np.zeros(p)
        self.column_edf[self.kept] = 1 - lost.diagonal()  # the diagonal of F
        self.column_rank[self.kept] = 1 - column_norms(lost) ** 2  # and that of 2 F - F F

    def coefficients(self, y: Matrix) -> Matrix:
        return self._own.copy() if y is self.response else super().coefficients(y)

    def undetermined(self, at: Points) -> Mask:
        return self.ordinary.undetermined(cast(AdditivePoints, at).parametric)
