"""A logistic or an ordinal classifier on its own rows: its covariance, hat values and deletion steps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg.lapack import dtrtri

from formulasmooth._base.arrays import Matrix, Vector
from formulasmooth._base.cached import Deferred, cached
from formulasmooth._base.errors import Error
from formulasmooth._base.threads import each
from formulasmooth._engine.concave import ridged_cholesky
from formulasmooth._engine.leverage import Leverages
from formulasmooth._engine.maximum import PenalisedFit
from formulasmooth._engine.objective import ResponseRows
from formulasmooth._engine.shared_columns import row_blocks
from formulasmooth._models.classify.odds import Odds
from formulasmooth._smoothing.classes import Rule, observation_weights
from formulasmooth._smoothing.covariance import Scores
from formulasmooth._state.class_predictor import LinearClasses, reported_rows
from formulasmooth._state.classifier import ClassifierState
from formulasmooth._state.coefficients import BasisTerm, Coefficients
from formulasmooth._state.equations import Equations
from formulasmooth._state.labels import Labels
from formulasmooth._state.source import InMemory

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

    def root(self, ridge: float = 0.0) -> Matrix:
        """A root of the inverse of the dense coefficients' penalised information."""
        return dtrtri(ridged_cholesky(self.fit.information, ridge))[0]

    @property
    def refits(self) -> bool:
        """Whether ``left_out`` fits again where one step leaves doubt."""
        return False

    @cached
    def shares(self) -> Vector:
        """Of each row, in one observation."""
        return observation_weights(self.odds.weights) / self.odds.weights

    def _constants(self, coefficients: Matrix) -> Matrix:
        return coefficients[len(coefficients) - self.odds.shape[1] :]

    def scores_at(self, rows: ResponseRows, coefficients: Vector) -> Matrix:
        """The scores of some of the rows at any coefficients."""
        return self.odds.scores(rows.predictors(coefficients), self._constants(coefficients))

    def scores(self) -> Matrix:
        return self.scores_at(self.rows, self.solution)

    def predictor(
        self,
        labels: Labels,
        columns: Sequence[str],
        shift: Vector,
        root: Callable[[], Matrix],
        smooths: tuple[BasisTerm, ...] = (),
        **fields: Any,
    ) -> LinearClasses:
        """The fit at any rows. ``root`` gives that of the covariance of the dense coefficients."""
        odds, axes, (names, places) = self.odds, self.axes, self.odds.names(columns, labels.index())
        estimates = odds.by_predictor(axes @ self.solution[self.fit.sizes[0] :])
        values = reported_rows(odds.link, shift, estimates[:, None])[:, 0]
        values[~axes[places].any(axis=1)] = np.nan
        return LinearClasses(
            labels=labels,
            link=odds.link,
            shift=shift,
            estimates=estimates.reshape(odds.count - 1, -1).T,
            coefficients=None if self.separated else Coefficients(names, values, smooths, columns=places),
            covariance=None if self.separated else Deferred(lambda: odds.by_predictor(axes @ root())),
            has_maximum=not self.separated,
            **fields,
        )

    @cached
    def _deletion(self) -> tuple[Vector, Matrix]:
        """Each row's hat value, and how its scores move in a Newton step without one of its observations."""
        fit, shares, n = self.fit, self.shares, len(self.rows.y)
        root, at = fit.scaled(fit.joint_root(self.root(HAT_RIDGE))), fit.scaled(fit.coefficients)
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


class ClassEquations(Equations):
    """As in R's ``sandwich::estfun``, a row's score is multiplied by its weight."""

    def __init__(self, state: ClassifierState) -> None:
        self.rule: Likely = state.rule
        self.own_root = self.rule.root()
        super().__init__(state, self.rule.odds.by_predictor(self.rule.axes @ self.own_root))
        self.edf, self.df_residual = state.edf, state.n - state.edf

    def scores(self, part: InMemory, nested: Any = None) -> Scores:
        rule, root = self.rule, self.own_root

        def of(block: Any) -> Matrix:
            rows = rule.rows.take(block)
            return np.einsum(
                "kn,knr->nr", rows.density(rows.predictors(rule.solution)).score, rows.spreads(root)
            )

        hat = (lambda: rule.hat) if rule.odds.count == 2 else None
        return Scores(of, len(root), (part.n, len(root)), hat=hat)
