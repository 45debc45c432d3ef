"""Newey and West's covariance from consecutive runs of rows, none of which sees the others.

Bartlett's weights for L lags are those of the sums over every window of L + 1 rows. So a run need only
keep the triangle of its own windows' sums, and its L rows at each end for the windows that cross it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from formulasmooth._base.arrays import Matrix
from formulasmooth._numerics.qr import stack, triangle_of


class Run(NamedTuple):
    lags: int
    head: Matrix
    tail: Matrix
    triangle: Matrix

    @classmethod
    def of(cls, scores: Matrix, lags: int) -> "Run":
        totals = np.vstack([np.zeros((1, scores.shape[1])), scores.cumsum(axis=0)])
        windows = totals[lags + 1 :] - totals[: -lags - 1]
        return cls(lags, scores[:lags].copy(), _last(scores, lags).copy(), triangle_of(windows))

    @classmethod
    def merge(cls, runs: Sequence["Run"]) -> "Run":
        lags, head, tail, triangle = runs[0]
        for run in runs[1:]:
            crossing = cls.of(np.vstack([tail, run.head]), lags)
            head, tail = np.vstack([head, run.head])[:lags], _last(np.vstack([tail, run.tail]), lags)
            triangle = stack([triangle, crossing.triangle, run.triangle])
        return cls(lags, head, tail, triangle)

    def root(self) -> Matrix:
        """The root of the covariance of the total score, if this run is all the rows."""
        nothing = Run.of(np.zeros((self.lags, self.triangle.shape[1])), self.lags)
        return Run.merge([nothing, self, nothing]).triangle.T / np.sqrt(self.lags + 1)


def _last(rows: Matrix, count: int) -> Matrix:
    return rows[max(len(rows) - count, 0) :]
