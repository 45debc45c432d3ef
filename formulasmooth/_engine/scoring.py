"""The state of Fisher scoring: the deviance, and the least squares problem for the next step."""

import math
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, cast

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from formulasmooth._base import Matrix, Vector, cached
from formulasmooth._engine.objective import LinearPredictor, ResponseRows, Summed, added, unless_ones
from formulasmooth._engine.rows import HeldRows, ModelRows, Pass
from formulasmooth._families import Family
from formulasmooth._families.joint import joint
from formulasmooth._numerics import QRFactor, Solution, solve, square_triangle

LARGEST_SQUARES = 1e200  # sums of squares beyond this or its reciprocal may have overflowed or underflowed
GRAM_CONDITION = 300  # cross-products square the condition, so this leaves eleven digits
LOOSE_CONDITION = 1e4  # and this eight, which is enough for a penalised fit or for Newton's step


@dataclass(frozen=True)
class Iterate:
    """The model at one set of coefficients, which belong to the shifted columns.

    Under a penalty they are along its axes, and all but ``sums`` include it.
    """

    coefficients: Vector
    deviance: float
    score: Vector  # the log-likelihood's gradient
    factor: QRFactor
    solution: Solution
    sums: Pass

    @cached
    def root(self) -> Matrix:
        """A square root of the inverse information, of shape (p, rank). Aliased columns' rows are zero."""
        return self.solution.padded(self.solution.inverse, len(self.coefficients))

    @cached
    def effects(self) -> Vector:
        """The next scoring step, standardised: in coordinates where the information is the identity.

        It comes from the score, because one huge working residual would swamp it in a QR decomposition.
        """
        return self.score @ self.root


class Scoring:
    """A family's likelihood on a model matrix. The first pass settles which columns are aliased."""

    def __init__(self, family: Family, rows: ModelRows, limits: Vector) -> None:
        self.family, self.rows, self.limits = family, rows, limits
        self.first: Solution | None = None
        self.by_gram = len(limits) > 0

    def sums(self, coefficients: Vector) -> Pass | None:
        """The pass at these coefficients of the model matrix's columns."""
        return self.rows.sums(self.family, coefficients, self.by_gram)

    def at(self, coefficients: Vector) -> Iterate | None:
        """The state at these coefficients, or None if a mean is outside the family's range."""
        sums = self.sums(coefficients)
        return self.state(coefficients, sums) if sums else None

    def state(self, coefficients: Vector, sums: Pass) -> Iterate:
        """The state from a pass that is already made."""
        return Iterate(coefficients, sums.deviance, sums.score, *self._reduce(sums), sums)

    def at_predictor(self, eta: Vector) -> Iterate | None:
        """For rows in memory, the state whose next step is the least squares fit at this linear predictor."""
        zero = np.zeros(len(self.limits))
        sums = cast(HeldRows, self.rows).sums(self.family, zero, self.by_gram, eta)
        return self.state(zero, sums) if sums else None

    def standard_error(self, deviance: float) -> float:
        """The length of a standardised step of one standard error, in a fit with this deviance."""
        totals = self.rows.totals
        if self.family.known_dispersion:
            return math.sqrt(min(1.0, totals.weight / totals.n))
        return math.sqrt(max(deviance, 0.0) / totals.n)

    def column_root(self, state: Iterate) -> Matrix:
        """The state's root, with a row for each column of the model matrix."""
        return state.root

    def curvature(self, state: Iterate) -> Matrix:
        """The observed information, in the coordinates where the expected information is the identity."""
        if (known := self.known_curvature(state)) is not None:
            return known
        root = self.column_root(state)
        excess = self.rows.over(state.sums, lambda part, own: part.excess_along(own, root), sum)
        return np.eye(root.shape[1]) + excess

    def known_curvature(self, state: Iterate) -> Matrix | None:
        """``curvature``, if the state's own pass found it accurately."""
        excess = state.sums.excess
        if excess is None or not (np.isfinite(excess).all() and state.solution.condition < LOOSE_CONDITION):
            return None
        root = self.column_root(state)
        return np.eye(root.shape[1]) + root.T @ excess @ root

    def with_theta(self, start: Iterate, axes: Matrix, steps: Vector) -> Summed | None:
        """One pass of a negative binomial model, at steps from a start along (p, m) axes and at a log(theta).

        That is the last of the m + 1 ``steps``, in which the derivatives are taken.
        """
        # The cross-products of ill-conditioned columns would lose too many digits, so those are rotated.
        rotate = start.solution.condition > LOOSE_CONDITION
        family, origin = joint(self.family), start.coefficients
        at = steps if rotate else np.append(origin + axes @ steps[:-1], steps[-1])
        theta = LinearPredictor(np.ones((1, 1)), np.array([len(at) - 1]))

        def of_part(part: HeldRows) -> Summed | bool:
            def of_block(rows: Any, used: Any, block: Matrix) -> Summed | bool:
                offset, weights = part.offset[rows], part.weights[rows]
                if rotate:
                    block, used, offset = block @ axes[used], slice(None), block @ origin[used] + offset
                linear = [LinearPredictor(block, np.arange(len(at) - 1)[used], offset), theta]
                own = ResponseRows(family, part.y[rows], unless_ones(weights), linear, len(at))
                return own.sums(at) or False

            return reduce(lambda *pair: added(pair), part.x.each(of_block))

        if not (sums := cast(Summed, self.rows.reduce(of_part, added))):
            return None
        both = np.zeros((len(at), len(steps)))
        both[:-1, :-1], both[-1, -1] = np.eye(len(at) - 1) if rotate else axes, 1
        return Summed(sums.deviance, sums.score @ both, both.T @ sums.information @ both, sums.link @ both)

    def _reduce(self, sums: Pass) -> tuple[QRFactor, Solution]:
        gram, shift, n = sums.gram, self.rows.shift, self.rows.totals.n
        quick = from_gram(gram, shift, n) if self.by_gram else None
        self.by_gram = quick is not None
        factor = quick.factor if quick else self.rows.factor(sums)
        if self.first is None:
            # Columns that cross-products can solve are far from aliased, unless a shift hides their size.
            plain = quick and not shift.any() and self.limits.min() > GRAM_CONDITION * len(gram) ** 1.5
            self.first = quick if quick and plain else solve(factor, self.limits)
            return factor, self.first
        kept = self.first.kept
        if len(kept) == len(gram):
            return factor, quick or solve(factor, np.inf)
        solution = solve(factor.of_columns(kept), np.inf)
        return factor, replace(solution, kept=kept[solution.kept])


def from_gram(gram: Matrix, shift: Vector, n: int, limit: float = GRAM_CONDITION) -> Solution | None:
    """The QR triangle from the Cholesky factor of X'WX, which is quicker. None if that is inaccurate."""
    triangle, failed = dpotrf(gram)
    if failed or not 1 / LARGEST_SQUARES < gram.diagonal().min() <= gram.diagonal().max() < LARGEST_SQUARES:
        return None
    inverse, every = dtrtri(triangle)[0], np.arange(len(gram))
    condition = math.sqrt((np.square(inverse).sum(axis=1) * gram.diagonal()).max())
    if not condition < limit:
        return None
    return Solution(every, QRFactor(triangle, shift, n), inverse, condition, every[:0])


class PenalisedScoring(Scoring):
    """The deviance plus ``penalty @ b**2``, where the model matrix's coefficients are ``axes @ b``."""

    def __init__(self, family: Family, rows: ModelRows, axes: Matrix, penalty: Vector) -> None:
        super().__init__(family, rows, np.full(len(axes), np.inf))  # no axis is aliased
        self.axes, self.penalty = axes, penalty

    def at(self, coefficients: Vector) -> Iterate | None:
        sums = self.sums(self.axes @ coefficients)
        return self.penalised(coefficients, sums) if sums else None

    def penalised(self, coefficients: Vector, sums: Pass) -> Iterate | None:
        """The state from a pass that is already made. None if the weights leave an axis undetermined."""
        n, shift = self.rows.totals.n, np.zeros(len(self.penalty))
        gram = self.axes.T @ sums.gram @ self.axes + np.diag(self.penalty)
        solution = from_gram(gram, shift, n, LOOSE_CONDITION) if len(gram) else None
        if solution is None:
            stacked = np.vstack([np.diag(np.sqrt(self.penalty)), self.rows.factor(sums).x @ self.axes])
            solution = solve(QRFactor(square_triangle(stacked), shift, n), np.inf)
        if solution.rank < len(coefficients):
            return None
        shrinkage = self.penalty * coefficients
        deviance = sums.deviance + float(shrinkage @ coefficients)
        score = sums.score @ self.axes - shrinkage
        return Iterate(coefficients, deviance, score, solution.factor, solution, sums)

    def column_root(self, state: Iterate) -> Matrix:
        return self.axes @ state.root
