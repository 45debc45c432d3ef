"""The interface of a classifier on arrays, and the classifier that smooths the indicators of the classes."""

from abc import ABC, abstractmethod

import numpy as np
from scipy.special import log_expit

from formulasmooth._base import Matrix, Positions, Vector, are_whole, require_memory
from formulasmooth._smoothing.protocol import Smoother, Sweep

TIE = 1e-9  # probabilities this close differ only by the order in which rows were added up
LEAST_GAP = 1e-12  # cuts that cross in a leave-one-out step are held this far apart
NUMBERS_PER_OBSERVATION = 30  # roughly the floats per row that a local smoother's search keeps in memory


def indicators(codes: Positions, count: int) -> Matrix:
    """A column per class, with 1 in the rows of that class."""
    require_memory(4 * len(codes) * count, f"Classifying into {count:,} classes", "Merge some classes.")
    return (codes[:, None] == np.arange(count)).astype(float)


def observation_weights(weights: Vector) -> Vector:
    """The weight of one observation in each row, which is what leave-one-out takes away.

    Whole numbers are counts, so it is 1. With any other weights, each row is one observation.
    """
    return weights / np.round(weights) if weights.min() > 0.5 and are_whole(weights) else weights


def listed_out(weights: Vector) -> Positions | None:
    """The row of each observation, or None if every row is one observation."""
    counts = np.round(weights / observation_weights(weights))
    if counts.max() == 1:
        return None
    what = f"Listing the {counts.sum():,.0f} observations that the weights count"
    remedy = "If the weights are not counts, divide them by their sum."
    require_memory(NUMBERS_PER_OBSERVATION * int(counts.sum()), what, remedy)
    return np.repeat(np.arange(len(counts)), counts.astype(np.intp))


def harden(probabilities: Matrix, threshold: float | None = None) -> Positions:
    """Each row's likeliest class, the first among equals, and -1 where there are no probabilities.

    With a threshold there are two classes, and the second is chosen where its probability is higher.
    """
    if threshold is None:
        chosen = np.argmax(probabilities >= probabilities.max(axis=1, keepdims=True) - TIE, axis=1)
    else:
        chosen = (probabilities[:, 1] > threshold * (1 + TIE)).astype(np.intp)
    return np.where(np.isnan(probabilities[:, 0]), -1, chosen)


def log_probabilities(limits: Matrix) -> Matrix:
    """From ``cut - x @ slopes``, of shape (n, classes - 1), the logarithm of each class's probability."""
    logs = np.pad(log_expit(limits), ((0, 0), (0, 1))) + np.pad(log_expit(-limits), ((0, 0), (1, 0)))
    logs[:, 1:-1] += np.log(-np.expm1(-np.maximum(np.diff(limits), LEAST_GAP)))
    return logs


def positive_shares(scores: Matrix) -> Matrix:
    """Probabilities from smoothed indicators: negative scores become 0, and the rest are rescaled."""
    # Without an intercept, every score of a row can be negative.
    top = scores.max(axis=1, keepdims=True)
    positive = np.where(top <= 0, scores == top, np.maximum(scores, 0))
    return positive / positive.sum(axis=1, keepdims=True)


class Rule(ABC):
    """A classifier on its own rows. Scores have a column per class, and the highest wins."""

    edf: float
    hat: Vector | None = None

    def scores(self) -> Matrix | None:
        """The scores of those rows, if they came with the fit."""
        return None

    @abstractmethod
    def left_out(self) -> Matrix:
        """Each row's scores from the fit without one of its observations. NaN if there is none."""


class Smoothed(Rule):
    """A smoother applied to the indicators of the classes.

    If each row of counts was repeated to give one point per observation, ``row_of`` gives each point's row.
    """

    def __init__(self, smoother: Smoother, y: Matrix, row_of: Positions | None = None) -> None:
        self.smoother, self.y = smoother, y
        self.sweep: Sweep = smoother.fit(y, hat=True)
        self.firsts = slice(None) if row_of is None else np.unique(row_of, return_index=True)[1]
        self.hat = self.sweep.hat if row_of is None else np.bincount(row_of, self.sweep.hat).astype(float)
        self.edf = float(self.sweep.hat.sum())

    def scores(self) -> Matrix:
        return self.sweep.values[self.firsts]

    def left_out(self) -> Matrix:
        y, weights = self.y, self.smoother.weights
        hat = self.sweep.hat * (observation_weights(weights) / weights)
        return (y - self.smoother.leave_one_out(y, y - self.sweep.values, hat))[self.firsts]
