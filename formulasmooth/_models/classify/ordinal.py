"""The proportional odds model of McCullagh (1980): ``logit P(class <= k) = cut[k] - x @ slopes``.

A row's probability ``F(upper) - F(lower)`` equals ``F(upper) F(-lower) (1 - exp(lower - upper))`` for the
logistic F. So the likelihood is that of two binary outcomes, with a factor for the gap between the cuts, and
nothing cancels in the tails. The coefficients are the slopes and then the cuts.
"""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy.special import expit, log_expit, logit

from formulasmooth._base.arrays import Matrix, Positions, Vector
from formulasmooth._base.threads import each
from formulasmooth._engine.separation import has_maximum
from formulasmooth._formula.labels import label
from formulasmooth._models.classify.maximum import LEAST_SCORE, Newton, maximise
from formulasmooth._models.classify.multinomial import row_blocks
from formulasmooth._models.classify.parametric import Parametric
from formulasmooth._smoothing.classes import log_probabilities
from formulasmooth._smoothing.protocol import FULL_LEVERAGE


def _margin_rows(z: Matrix, codes: Positions, count: int) -> Matrix:
    """What gives each row's ``upper`` and ``-lower`` from the coefficients, with shape (2, n, coefficients).

    The two add up to the gap. The last class has no upper cut, and the first has no lower one.
    """
    cuts = np.eye(count + 1)[:, 1:-1]
    return np.stack([np.hstack([-z[:, 1:], cuts[codes + 1]]), np.hstack([z[:, 1:], -cuts[codes]])])


def _margins(z: Matrix, codes: Positions, coefficients: Vector, beyond: float = np.inf) -> Matrix:
    """Each row's ``upper``, ``-lower`` and gap, with shape (3, n). The outermost cuts are ``beyond``."""
    slopes, cuts = np.split(coefficients, [z.shape[1] - 1])
    eta, cuts = z[:, 1:] @ slopes, np.r_[-beyond, cuts, beyond]
    return np.stack([cuts[codes + 1] - eta, eta - cuts[codes], np.diff(cuts)[codes]])


def _derivatives(margins: Matrix) -> tuple[Matrix, Matrix]:
    """The slope of the log-likelihood in each of the three margins, and minus its curvature."""
    held = np.minimum(margins, -LEAST_SCORE)
    first = np.vstack([expit(-held[:2]), 1 / np.expm1(held[2:])]) * np.isfinite(margins)
    return first, first * np.vstack([expit(held[:2]), 1 + first[2:]])


def _at(z: Matrix, codes: Positions, weights: Vector, count: int, coefficients: Vector) -> Newton | None:
    p, sums = z.shape[1] - 1, partial(np.bincount, minlength=count)
    if (np.diff(coefficients[p:]) <= 0).any():
        return None

    def of_block(rows: slice) -> tuple[float, Vector, Matrix]:
        x, own, w = z[rows, 1:], codes[rows], weights[rows]
        margins = _margins(z[rows], own, coefficients)
        first, second = (w * part for part in _derivatives(margins))
        logs = log_expit(margins[:2]).sum(axis=0) + np.log(-np.expm1(-margins[2]))
        # Cut k is the upper cut of class k and the lower cut of class k + 1.
        member = own == np.arange(count)[:, None]
        at_cuts = member[:-1] * second[0] + member[1:] * second[1]
        gaps = np.diff(np.eye(count + 1)[:, 1:-1], axis=0)
        cut_score = sums(own, first[0])[:-1] - sums(own, first[1])[1:] + sums(own, first[2]) @ gaps
        cuts, mixed = np.diag(at_cuts.sum(axis=1)) + gaps.T * sums(own, second[2]) @ gaps, -at_cuts @ x
        information = np.block([[x.T * (second[0] + second[1]) @ x, mixed.T], [mixed, cuts]])
        return -2 * float(w @ logs), np.r_[(first[1] - first[0]) @ x, cut_score], information

    return Newton.of(coefficients, each(of_block, row_blocks(len(z), coefficients.size)))


def _is_separated(z: Matrix, codes: Positions, last: Newton) -> bool:
    margins = _margins(z, codes, last.coefficients)
    (first, second), live = _derivatives(margins), margins < -LEAST_SCORE
    return not has_maximum(1.0, np.r_[0, second[live] / first[live] * _margins(z, codes, last.step, 0)[live]])


class Ordinal(Parametric):
    """Scores are log probabilities. The cuts replace the intercept of the basis. R: ``MASS::polr``."""

    link = "cumulative logit"

    def size(self, rank: int) -> int:
        return rank + self.count - 2

    @property
    def observations(self) -> float:
        return self.total

    def names(self, columns: Sequence[str], classes: pd.Index) -> tuple[pd.Index, Positions]:
        cuts = (f"{label(below)}|{label(above)}" for below, above in pairwise(classes))
        places = np.pad(np.arange(1, len(columns)), (0, self.count - 1))
        return pd.Index([*columns[1:], *cuts], name="term"), places

    def _maximise(self, z: Matrix, weights: Vector, near: Matrix | None = None) -> tuple[Newton, bool]:
        below = np.bincount(self.codes, weights).cumsum()
        start = np.r_[np.zeros(z.shape[1] - 1), logit(below[:-1] / below[-1])] if near is None else near
        evaluate = partial(_at, z, self.codes, weights, self.count)
        return maximise(evaluate, start, partial(_is_separated, z, self.codes), self.basis.farthest)

    def _limits(self, z: Matrix, coefficients: Matrix) -> Matrix:
        """``cut - x @ slopes``, from one vector of coefficients or from one for each row."""
        p = z.shape[1] - 1
        return coefficients[..., p:] - (z[:, 1:] * coefficients[..., :p]).sum(axis=1, keepdims=True)

    def _scores(self, z: Matrix, coefficients: Matrix) -> Matrix:
        return log_probabilities(self._limits(z, coefficients))

    def _to_predictors(self) -> Matrix:
        slopes, intercept = -self.basis.column_root()[:, 1:], np.eye(self.basis.width, 1)
        return np.hstack([np.tile(slopes, (self.count - 1, 1)), np.kron(np.eye(self.count - 1), intercept)])

    def _delete(self, z: Matrix, root: Matrix) -> tuple[Vector, Matrix]:
        def of_block(rows: slice) -> tuple[Vector, Matrix]:
            block, own, shares = z[rows], self.codes[rows], self.shares[rows, None, None]
            margins = _margins(block, own, self.last.coefficients)
            first, second = (self.weights[rows] * part for part in _derivatives(margins))
            # The gap is the sum of the other two margins, so each row has a problem in two dimensions.
            score = (first[:2] + first[2]).T[:, :, None]
            curvature = second[:2].T[:, :, None] * np.eye(2) + second[2, :, None, None]
            spread = (_margin_rows(block, own, self.count) @ root).transpose(1, 0, 2)
            hat = curvature @ spread @ spread.transpose(0, 2, 1)
            inflated = np.linalg.solve((1 + FULL_LEVERAGE) * np.eye(2) - shares * hat, shares * score)
            moved = self.solution - (spread * inflated).sum(axis=1) @ root.T
            return np.einsum("ijj->i", hat), self._scores(block, moved) - self._scores(block, self.solution)

        hats, changes = zip(*each(of_block, row_blocks(len(z), 2 * int(self.edf))), strict=True)
        return np.concatenate(hats), np.vstack(changes)
