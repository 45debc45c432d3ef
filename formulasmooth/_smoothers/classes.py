"""What a classifier is on arrays, and the one that any smoother gives."""

from abc import ABC, abstractmethod

import numpy as np

from formulasmooth._numerics.arrays import Matrix, Points, Positions, Vector, require_memory
from formulasmooth._smoothers.protocol import Smoother, Sweep

TIE = 1e-9  # probabilities this close differ only by the order in which rows were added up


def indicators(codes: Positions, count: int) -> Matrix:
    """A column per class, with 1 in the rows of that class."""
    require_memory(4 * len(codes) * count, f"Classifying into {count:,} classes", "Merge some classes.")
    return (codes[:, None] == np.arange(count)).astype(float)


def harden(probabilities: Matrix, threshold: float | None = None) -> Positions:
    """Each row's likeliest class, the first among equals, and -1 where there are no probabilities.

    With a threshold there are two classes, and the second is chosen where its probability is higher.
    """
    if threshold is None:
        chosen = np.argmax(probabilities >= probabilities.max(axis=1, keepdims=True) - TIE, axis=1)
    else:
        chosen = (probabilities[:, 1] > threshold * (1 + TIE)).astype(np.intp)
    return np.where(np.isnan(probabilities[:, 0]), -1, chosen)


def softmax(scores: Matrix) -> Matrix:
    """Probabilities from their logarithms, which are known up to a constant in each row."""
    out = np.exp(scores - scores.max(axis=1, keepdims=True))
    out /= out.sum(axis=1, keepdims=True)
    return out


class Rule(ABC):
    """A fitted classifier. Scores have a column per class, and the highest wins."""

    edf: float
    hat: Vector | None = None

    @abstractmethod
    def scores(self, at: Points | None = None) -> Matrix:
        """The scores at these points, by default the training points."""

    @abstractmethod
    def left_out(self) -> Matrix:
        """Each training row's scores from the fit that gives it no weight. NaN where there is no such fit."""

    def probabilities(self, scores: Matrix) -> Matrix:
        """Rows in [0, 1] that add up to 1, in the order of the scores."""
        return softmax(scores)


class Smoothed(Rule):
    """A smoother applied to the indicators of the classes."""

    def __init__(self, smoother: Smoother, y: Matrix) -> None:
        self.smoother, self.y = smoother, y
        self.sweep: Sweep = smoother.sweep(y, hat=True)
        self.hat, self.edf = self.sweep.hat, float(self.sweep.hat.sum())

    def scores(self, at: Points | None = None) -> Matrix:
        return self.sweep.values if at is None else self.smoother.apply(self.y, at)

    def left_out(self) -> Matrix:
        return self.y - self.smoother.leave_one_out(self.y, self.y - self.sweep.values, self.sweep.hat)

    def probabilities(self, scores: Matrix) -> Matrix:
        # Without an intercept, every score of a row can be negative.
        top = scores.max(axis=1, keepdims=True)
        positive = np.where(top <= 0, scores == top, np.maximum(scores, 0))
        return positive / positive.sum(axis=1, keepdims=True)
