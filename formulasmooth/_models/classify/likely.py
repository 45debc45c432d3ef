"""A logistic or an ordinal classifier on its own rows: its covariance, hat values and deletion steps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.linalg.lapack import dtrtri

from formulasmooth._base import Deferred, Error, Mask, Matrix, Positions, Vector, cached, each
from formulasmooth._engine import Leverages, PenalisedFit, ResponseRows, row_blocks
from formulasmooth._engine.concave import ridged_cholesky
from formulasmooth._formula import Term
from formulasmooth._models.classify.odds import Odds
from formulasmooth._models.mixed.equations import MarginalEquations
from formulasmooth._smoothing import Scores
from formulasmooth._smoothing.classes import Rule, observation_weights
from formulasmooth._state import Coefficients, InMemory, Labels, RowEquations
from formulasmooth._state.class_predictor import LinearClasses, reported_rows
from formulasmooth._state.classifier import ClassifierState

MOST_COEFFICIENTS = 5000  # the information matrix then takes 200 MB
HAT_RIDGE = 1e-13  # as a share of the information's trace, well above the rounding that inflates hat values


def require_size(odds: Odds, columns: int) -> None:
    """Refuse a model with no coefficient, or with too many."""
    equations, constants = odds.shape
    if not 0 < (size := equations * columns + constants) <= MOST_COEFFICIENTS:
        raise Error(
            f"{odds.count:,} classes and {columns:,} columns give {size:,} coefficients, and this method "
            f'takes from 1 to {MOST_COEFFICIENTS:,}. Change the terms, merge classes, or use method="lda".'
        )


@dataclass(eq=False)
class Likely(Rule):
    """``fit`` holds no coefficient, and ``axes`` takes its dense ones to the estimates."""

    odds: Odds
    rows: ResponseRows
    fit: PenalisedFit
    axes: Matrix
    solution: Vector  # the effects of any groups, and the dense coefficients
    separated: bool = False
    random: Positions = field(default_factory=lambda: np.arange(0))  # the places of any random effects

    refits = False  # whether ``left_out`` fits again where one step leaves doubt

    def estimates(self, dense: Matrix) -> Matrix:
        """From a row for each dense coefficient, one for each of the predictor's estimates."""
        return self.odds.by_predictor(self.axes @ dense)

    @cached
    def shares(self) -> Vector:
        """Of each row, in one observation."""
        return observation_weights(self.odds.weights) / self.odds.weights

    def _constants(self, coefficients: Matrix) -> Matrix:
        return coefficients[len(coefficients) - self.odds.shape[1] :]

    def scores_at(self, rows: ResponseRows, coefficients: Vector) -> Matrix:
        return self.odds.scores(rows.predictors(coefficients), self._constants(coefficients))

    def scores(self) -> Matrix:
        return self.scores_at(self.rows, self.solution)

    def redrawn(self, rng: np.random.Generator) -> Matrix:
        """The scores under new random effects."""
        return self.scores_at(self.rows, self.fit.redrawn(self.random, rng))

    def predictor(
        self,
        labels: Labels,
        columns: Sequence[str],
        shift: Vector,
        root: Callable[[], Matrix],
        smooths: tuple[Term, ...] = (),
    ) -> LinearClasses:
        """The fit at any rows. ``root`` gives that of the covariance of the dense coefficients."""
        odds, estimates = self.odds, self.estimates(self.solution[self.fit.sizes[0] :])
        by_class = estimates.reshape(odds.count - 1, -1).T
        plain = LinearClasses(labels=labels, link=odds.link, shift=shift, estimates=by_class)
        if self.separated:
            return replace(plain, has_maximum=False)
        names, places = odds.names(columns, labels.index())
        values = reported_rows(odds.link, shift, estimates[:, None])[:, 0]
        values[~self.axes[places].any(axis=1)] = np.nan
        coefficients = Coefficients(names, values, smooths, columns=places)
        return replace(plain, coefficients=coefficients, covariance=Deferred(lambda: self.estimates(root())))

    @cached
    def _deletion(self) -> tuple[Vector, Matrix]:
        """Each row's hat value, and how its scores move in a Newton step without one of its observations."""
        fit, shares, n = self.fit, self.shares, len(self.rows.y)
        root = dtrtri(ridged_cholesky(fit.information, HAT_RIDGE))[0]
        root, at = fit.scaled(fit.joint_root(root)), fit.estimates
        with_constants = root @ self._constants(root).T

        def of_block(block: slice) -> tuple[Vector, Matrix]:
            rows = self.rows.take(block)
            eta, constants = rows.predictors(at), self._constants(at)
            leverages = Leverages.of(rows.covariances(root, fit.groups), rows.density(eta))
            inflated, changes = leverages.deletion(shares[block])
            moved = constants - np.einsum("kn,knc->nc", inflated, rows.spreads(with_constants))
            scores = self.odds.scores(list(eta + changes), moved)
            return leverages.hat, scores - self.odds.scores(eta, constants)

        parts = [slice(None)] if fit.groups else row_blocks(n, len(self.rows.linear) * self.rows.width)
        hats, changes = zip(*each(of_block, parts), strict=True)
        return np.concatenate(hats), np.vstack(changes)

    @property
    def hat(self) -> Vector:  # type: ignore[override]
        return self._deletion[0]

    def left_out(self) -> Matrix:
        scores, codes = self.scores() + self._deletion[1], self.odds.codes
        scores[self._alone, codes[self._alone]] = -np.inf
        return scores

    @property
    def _alone(self) -> Any:
        """The rows that hold a class's only observation. Without it, that class is never chosen."""
        return (np.bincount(self.odds.codes)[self.odds.codes] == 1) & (self.shares == 1)


class ClassEquations(RowEquations):
    """With two classes a row is one residual of a weighted least squares fit, and so has HC2 and HC3."""

    def __init__(self, state: ClassifierState) -> None:
        if state.design.random_smooths:
            raise Error(
                'The scores leave out the variation of the effects of s(g, bs="re"), so the errors would be '
                "too small. Write the term as (1 | g), or use fs.bootstrap with cluster=."
            )
        rule: Likely = state.rule
        super().__init__(state, rule.fit, lambda _: rule.rows, rule.estimates)

    def scores(self, part: InMemory, nested: Mask | None = None) -> Scores:
        scores, rule = super().scores(part, nested), self.state.rule
        return scores._replace(hat=lambda: rule.hat) if rule.odds.count == 2 else scores


class GroupedClassEquations(MarginalEquations):
    """Those of the likelihood in which the random effects are integrated out."""

    def __init__(self, state: Any) -> None:
        super().__init__(state)
        self.root = state.rule.odds.by_predictor(self.root)
