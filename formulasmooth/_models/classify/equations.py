"""The scores of a logistic or an ordinal classifier, for its sandwich covariances."""

from typing import Any, cast

import numpy as np
from scipy.special import log_expit

from formulasmooth._base.arrays import Mask, Matrix, Positions
from formulasmooth._smoothing.classes import softmax
from formulasmooth._smoothing.covariance import Scores
from formulasmooth._state.class_predictor import LinearClasses
from formulasmooth._state.classifier import ClassifierState
from formulasmooth._state.equations import Equations
from formulasmooth._state.source import InMemory


class ClassEquations(Equations):
    """As in R's ``sandwich::estfun``, a row's score is multiplied by its weight."""

    def __init__(self, state: ClassifierState) -> None:
        self.predictor, self.codes = cast(LinearClasses, state.predictor), state.codes
        super().__init__(state, self.predictor.root)

    def scores(self, part: InMemory, nested: Mask | None = None) -> Scores:
        points, predictor, codes = part.frame.rows, self.predictor, self.codes
        roots = np.split(self.root, predictor.estimates.shape[1])

        def of(rows: Any) -> Matrix:
            x = points[rows] - predictor.shift
            slopes = _slopes(predictor, x @ predictor.estimates, codes[rows]) * part.frame.weights[rows, None]
            return cast(Matrix, sum(slopes[:, [k]] * (x @ root) for k, root in enumerate(roots)))

        rank, hat = self.root.shape[1], (lambda: self.state.rule.hat) if len(roots) == 1 else None
        return Scores(of, rank, (len(points), max(rank, points.shape[1])), hat=hat)


def _slopes(predictor: LinearClasses, eta: Matrix, codes: Positions) -> Matrix:
    """The derivative of each row's log-likelihood in each of its linear predictors."""
    scores = predictor.scores_from(eta)
    own = codes[:, None] == np.arange(scores.shape[1])
    if predictor.link == "logit":
        others = softmax(scores) * ~own  # their total is one minus the own probability, without cancellation
        return (own * others.sum(axis=1, keepdims=True) - others)[:, 1:]
    # The probability is F(upper) - F(lower), and the logistic density is F(eta) F(-eta).
    signs = own[:, :-1].astype(float) - own[:, 1:]
    return signs * np.exp(np.where(signs, log_expit(eta) + log_expit(-eta) - scores[own][:, None], 0))
