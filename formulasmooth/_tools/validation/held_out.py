"""How a fit is scored at rows that it has not seen: by residuals, by deviances or by classes."""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy.special import gammaln, xlogy

from formulasmooth._base import Error, Mask, Matrix, Positions, Vector, are_whole, one_of
from formulasmooth._formula import DesignRows, Table
from formulasmooth._smoothing import harden
from formulasmooth._state import ClassifierState, Feature, FitState, Loss, RegressionState, with_new_levels
from formulasmooth._state.source import in_place


@dataclass
class ResidualScoring:
    """The model's loss of each residual. A ``refit`` is the fit to the other folds."""

    state: FitState
    name: str
    gap: str = "has no data near them"  # why else than for a new level a refit may have no prediction
    width: int = 1  # the numbers in a prediction

    @property
    def weights_may_count(self) -> bool:
        """Whether whole-number weights would be counts, and not trials, exposures or precisions."""
        family, has_response = self.state.family, self.state.design.response is not None
        return family.is_joint or (has_response and family.known_dispersion and are_whole(self.state.frame.y))

    @property
    def _groups(self) -> dict[str, bool]:
        return {"new_levels": True} if self.state.design.has_random_effects else {}

    def predict(self, fit: Any, new: Table, **options: Any) -> pd.Series:
        """The predictions at rows whose groups the fit may not have seen."""
        return fit.predict(new, **options, **self._groups)

    def losses(self, rows: DesignRows, predicted: pd.Series, loss: Loss) -> Vector:
        """The loss at new rows that have a response."""
        y = rows.y
        if y.ndim == 2:  # successes and failures
            y = y[:, 0] / np.where(y.any(axis=1), y.sum(axis=1), np.nan)
        return loss(in_place(rows, y) - predicted.to_numpy())

    def fold_losses(self, refit: Any, new: Table, test: Positions, kept: Vector) -> Vector:
        """The loss at the held-out rows, ``test``. The refit ``kept`` so much of the weight of each row."""
        return losses(refit, new, self.state.method.loss)

    def missed(self, absent: Mask) -> Mask:
        """The rows that have a loss of 1 whatever the fit without the absent rows."""
        return np.zeros_like(absent)

    def predictions(self, refit: Any, new: Table) -> Matrix:
        """A column of means, or a column of probabilities for each class of the whole fit."""
        return self.predict(refit, new).to_numpy()[:, None]

    def columns(self, values: Matrix, index: pd.Index) -> dict[str, Any]:
        """Those predictions, for a table."""
        return {"predicted": values[:, 0]}


class DevianceScoring(ResidualScoring):
    """The family's deviance."""

    state: RegressionState

    def fold_losses(self, refit: Any, new: Table, test: Positions, kept: Vector) -> Vector:
        eta = self.predict(refit, new, type="link").to_numpy()
        with np.errstate(all="ignore"):  # a separated fit can be certain, and wrong
            deviance = refit._state.family.loss(self.state.rows.observed[test], eta)
        return np.where(self.state.family.outside(eta), np.nan, np.maximum(deviance, 0))


class LikelihoodScoring(DevianceScoring):
    """The whole likelihood of a joint family. That of counts is a deviance from a perfect Poisson fit."""

    def fold_losses(self, refit: Any, new: Table, test: Positions, kept: Vector) -> Vector:
        state, y = refit._state, self.state.rows.observed[test]
        rows = with_new_levels(state.design, new) if state.design.has_random_effects else state.rows_at(new)
        with np.errstate(all="ignore"):
            log = state.family.density(y, state.predictor.linear_predictors(rows, True)).log
        return 2 * (xlogy(y, y) - y - gammaln(y + 1) - log) if state.family.is_count else -log


class FoldScoring(ResidualScoring):
    """One of the model's own ``held_out`` scores, for which the fold's rows need not be independent."""

    weights_may_count = True

    def fold_losses(self, refit: Any, new: Table, test: Positions, kept: Vector) -> Vector:
        state = self.state
        eta, out = np.zeros(state.n), np.zeros(state.n)
        eta[test], out[test] = self.predict(refit, new, type="link"), (state.frame.weights - kept)[test]
        eta[kept > 0] = refit.predict(type="link")
        return np.broadcast_to(state.method.held_out[self.name](state, refit, eta, out, kept), len(test))


class ClassScoring(ResidualScoring):
    """A loss of 1 for a wrong class."""

    state: ClassifierState
    weights_may_count = True

    def losses(self, rows: DesignRows, predicted: pd.Series, loss: Loss) -> Vector:
        codes = self.state.labels.index().get_indexer(predicted.astype(object))
        actual = in_place(rows, self.state.labels.encode(rows).astype(float))
        return np.where((codes < 0) | np.isnan(actual), np.nan, codes != actual)

    def missed(self, absent: Mask) -> Mask:
        """A class that the other rows lack is never predicted."""
        return ~np.isin(self.state.codes, self.state.codes[~absent])

    def predictions(self, refit: Any, new: Table) -> Matrix:
        table, classes = refit.predict_proba(new, **self._groups), self.state.labels.index()
        if not table.columns.isin(classes).all():
            raise Error(
                f"The classes of {self.state.design.response} are learnt from the rows, so each fold has its "
                "own. Compute them first, as a column."
            )
        return table.reindex(columns=classes, fill_value=0).mask(table.isna().any(axis=1), axis=0).to_numpy()

    def columns(self, values: Matrix, index: pd.Index) -> dict[str, Any]:
        labels = self.state.labels
        each = {f"prob_{label}": column for label, column in zip(labels.index(), values.T, strict=True)}
        return {"predicted": labels.decode(harden(values), index, "predicted").array, **each}


def scoring_of(state: FitState, score: str | None = None) -> ResidualScoring:
    """The scoring that suits a fit's response, or the one of the model's own that ``score`` names."""
    own = state.method.held_out
    if one_of(f"For {state.call}, score", score, (None, *own)) or own:
        return FoldScoring(state, score or next(iter(own)), "finds no pair to compare in that fold")
    if labels := state.predictor.labels:
        return ClassScoring(state, "error_rate", width=len(labels.classes))
    if state.method.additive_errors:
        return ResidualScoring(state, state.method.loss.name)
    family = cast(RegressionState, state).family
    gap = f"gives a mean outside the {family.name} family's range"
    if family.is_joint:
        return LikelihoodScoring(state, "deviance" if family.is_count else "log_loss", gap)
    return DevianceScoring(state, "deviance", gap)


def losses(fit: Any, new: Table, loss: Loss) -> Vector:
    """Each row's loss, or 1 for a wrong class. NaN where the row is incomplete or has no fit."""
    fit._state.require(Feature.FITTED_MEAN)
    design, scoring = fit._state.design, scoring_of(fit._state)
    rows = design.evaluate(new, response=True, groups=not design.has_random_effects)
    return scoring.losses(rows, scoring.predict(fit, new), loss)
