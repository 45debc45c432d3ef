"""The coefficients of least squares in many draws at once, with no refit."""

import numpy as np

from formulasmooth._base.arrays import Matrix, require_memory
from formulasmooth._numerics.rank import unshift
from formulasmooth._state.regression import RegressionState

# A draw's cross-products average the identity. With a lower eigenvalue than this, the normal equations
# would keep fewer than ten digits, so the draw is refitted.
LEAST_EIGENVALUE = 1e-5


class LinearDraws:
    """Each draw's change in the coefficients, worked out in an orthonormal basis ``q`` of shape (n, rank)."""

    def __init__(self, state: RegressionState) -> None:
        assert state.coefficients
        smoother, self.rows, self.estimates = state.workings.basis, state.rows, state.coefficients.estimates
        require_memory(3 * state.n * len(self.estimates), "The bootstrap", "Use fewer rows or terms.")
        self.q = smoother.rotated(smoother.points[:]) * np.sqrt(smoother.weights)[:, None]
        self.to_coefficients = unshift(smoother.root, smoother.factor.shift).T

    def of_responses(self, responses: Matrix) -> Matrix:
        """From responses of shape (draws, n), the coefficients, of shape (draws, p)."""
        errors = (responses - self.rows.fitted) * np.sqrt(self.rows.weights)
        return self.estimates + errors @ self.q @ self.to_coefficients

    def of_counts(self, counts: Matrix) -> Matrix:
        """The same from the counts of the rows. A draw that is near to singular is NaN."""
        weighted = self.q.T * counts[:, None, :]
        products, scores = weighted @ self.q, weighted @ self.rows.pearson
        regular = np.linalg.eigvalsh(products)[:, 0] > LEAST_EIGENVALUE
        moves = np.full(scores.shape, np.nan)
        moves[regular] = np.linalg.solve(products[regular], scores[regular, :, None])[..., 0]
        return self.estimates + moves @ self.to_coefficients
