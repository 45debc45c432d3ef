"""The distribution of each row's response, from which draws and quantile residuals come."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from formulasmooth._base import Matrix, Vector

Draw = Callable[[np.random.Generator, tuple[int, ...]], Any]

SMALL = 1e-7  # a smaller chance has too few digits left after subtraction from 1
MOST_DOUBLINGS = 52  # a float holds no larger count exactly


class Distribution(NamedTuple):
    """Its parameters have a value for each row, and perhaps a row of those for each draw."""

    # The chances of a smaller, an equal and a larger response. None is found by subtraction if it is tiny.
    chances: Callable[[Any], tuple[Any, Any, Any]]
    draw: Draw
    draw_positive: Draw | None = None  # given that the response is not zero, if it can be

    @classmethod
    def of_counts(
        cls, fewer: Callable[[Any], Any], at_least: Callable[[Any], Any], draw: Draw
    ) -> "Distribution":
        """From the chances of fewer than k and of at least k, for any k of 1 or more."""

        def chances(y: Vector) -> tuple[Vector, Vector, Vector]:
            k = np.round(y)
            above, reached = at_least(k + 1), np.where(k > 0, at_least(k), 1)
            if not (above > 1 - SMALL).any():
                return 1 - reached, reached - above, above
            below = np.where(k > 0, fewer(k), 0)
            return below, np.where(below < above, fewer(k + 1) - below, reached - above), above

        def draw_positive(rng: np.random.Generator, shape: tuple[int, ...]) -> Matrix:
            """By inversion, with a binary search. Rejection would never end where zeros are almost sure."""
            tail, count = at_least(1) * (1 - rng.random(shape)), np.ones(shape)
            enough = (j for j in range(MOST_DOUBLINGS) if not (at_least(2.0**j + 1) > tail).any())
            bits = next(enough, MOST_DOUBLINGS)
            for step in 2.0 ** np.arange(bits)[::-1]:
                count += step * (at_least(count + step) > tail)
            return count

        return cls(chances, draw, draw_positive)

    def over(self, size: Vector) -> "Distribution":
        """That of the response divided by a size."""
        return Distribution(lambda y: self.chances(y * size), lambda rng, shape: self.draw(rng, shape) / size)

    def normal_scores(self, y: Vector, uniform: Vector) -> Vector:
        """Dunn and Smyth's (1996) residuals, from the nearer tail. ``uniform`` places each in its jump."""
        with np.errstate(all="ignore"):
            below, equal, above = self.chances(y)
        lower, upper = below + uniform * equal, above + (1 - uniform) * equal
        return np.copysign(ndtri(np.minimum(lower, upper)), lower - upper)
