"""What models share whose coefficients are not linear in the response, and so have their own covariance."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dgetrf

from formulasmooth._base.arrays import Mask, Matrix, Points, Positions, Vector, require_memory
from formulasmooth._base.errors import Error
from formulasmooth._numerics.qr import QRFactor, run_blocks
from formulasmooth._numerics.rank import unshift
from formulasmooth._smoothing.basis import BasisSmoother
from formulasmooth._smoothing.least_squares import LeastSquares
from formulasmooth._state.coefficients import Coefficients
from formulasmooth._state.projection import project
from formulasmooth._state.regression import RegressionState, Variance
from formulasmooth._state.source import InMemory

COPIES = 3  # of the model matrix that the iterations may hold at once


class Solved(BasisSmoother):
    """A basis smoother whose own response gives the coefficients that the model found.

    ``estimates`` belong to the shifted columns. ``plain`` is the least squares fit, which knows the aliasing.
    """

    def __init__(
        self,
        points: Points,
        weights: Vector,
        response: Vector,
        factor: QRFactor,
        root: Matrix,
        estimates: Vector,
        plain: LeastSquares | None = None,
    ) -> None:
        super().__init__(points, weights, response, factor, root)
        self.estimates, self.plain = estimates, plain

    def coefficients(self, y: Matrix) -> Matrix:
        return self.estimates if y is self.response else super().coefficients(y)

    def undetermined(self, at: Points) -> Mask:
        return self.plain.undetermined(at) if self.plain else super().undetermined(at)

    def reported(self, source: InMemory) -> Coefficients:
        """The coefficients of the model matrix, NaN where aliased."""
        values = unshift(self.estimates, self.factor.shift)
        if self.plain:
            values[~self.plain.root.any(axis=1)] = np.nan
        return Coefficients(source.frame.design.column_names, values)


@dataclass(frozen=True, eq=False, kw_only=True)
class SolvedState(RegressionState):
    """A regression whose standard errors come from a formula of its own."""

    smoother: Solved
    variance: Variance = "own"

    def own_root(self) -> Matrix:
        """A root of the covariance of the smoother's coefficients."""
        raise NotImplementedError

    def covariance_root(self, variance: Variance) -> Matrix:
        self.require("standard errors", *["sandwich covariance"] * (variance == "robust"))
        return self.own_root()


def least_squares_start(source: InMemory) -> LeastSquares:
    """The least squares fit, if it has a coefficient and leaves a residual."""
    plain = project(source.frame, source.response)
    name, rank = source.call.function.__name__, plain.solution.rank
    if not rank:
        raise Error(f"{name} needs a coefficient to estimate, and {source.call.formula!r} has none.")
    if rank == source.n:
        raise Error(
            f"{name} needs more rows than coefficients, and any fit passes through all {rank} rows here. "
            "Use fewer terms, or more rows."
        )
    return plain


def orthonormal(plain: LeastSquares) -> tuple[Matrix, Vector]:
    """The weighted model matrix times ``plain.root``, of shape (n, rank), and the weighted response."""
    n, rank = len(plain.weights), plain.solution.rank
    require_memory(COPIES * n * rank, "This fit", "Fit a sample of the rows, or fewer terms.")
    q, scale = np.empty((n, rank), order="F"), np.sqrt(plain.weights)

    def fill(rows: slice) -> None:
        np.multiply(plain.rotated(plain.points[rows]), scale[rows, None], out=q[rows])

    run_blocks(fill, plain.points.shape)
    return q, plain.response * scale


def independent_rows(x: Matrix) -> Positions:
    """As many linearly independent rows as there are columns. Elimination prefers the longer rows."""
    order = np.arange(len(x))
    for row, pivot in enumerate(dgetrf(x)[1]):
        order[row], order[pivot] = order[pivot], order[row]
    return order[: x.shape[1]].copy()


def passing_through(x: Matrix, y: Vector, rows: Positions) -> Vector:
    """The coefficients that fit these independent rows exactly."""
    return np.asarray(np.linalg.solve(x[rows], y[rows]), dtype=float)
