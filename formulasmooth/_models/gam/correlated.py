"""The search for the correlation of an additive model's errors. Each value has its own best penalties."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from formulasmooth._base import Deferred, Error, Matrix, Vector, cached
from formulasmooth._engine import NotConverged, PenalisedFit, QuadraticObjective, ResponseRows
from formulasmooth._engine.mixed.correlated import NO_MAXIMUM, CorrelatedFit, with_errors
from formulasmooth._engine.mixed.descent import Candidate, approached, minimise
from formulasmooth._models.gam.variances import PenalisedModel
from formulasmooth._models.mixed.errors import error_statistics, errors_of
from formulasmooth._numerics import BlockColumns
from formulasmooth._numerics.error_covariance import ErrorCovariance
from formulasmooth._smoothing import recalled
from formulasmooth._state import InMemory, NormalErrors
from formulasmooth._terms.grouped import Layout

ROUNDING = 1e-6  # of the criterion, which the search for the penalties leaves


@dataclass(frozen=True, eq=False)
class CorrelationProfile:
    """A ``MixedCriterion`` whose only parameters are the correlation's."""

    model: PenalisedModel
    errors: ErrorCovariance
    layout = Layout((), ())

    @cached
    def columns(self) -> BlockColumns:
        rows = cast(ResponseRows, self.model.rows)
        return replace(cast(BlockColumns, rows.groups), dense=rows.linear[0].x)

    @cached
    def y(self) -> Vector:
        """The response, less the offset."""
        rows = cast(ResponseRows, self.model.rows)
        return rows.y - rows.predictors(np.zeros(rows.width))[0]

    def whitened(self, errors: ErrorCovariance) -> PenalisedModel:
        """The model of the whitened rows."""
        own, rows = errors.whitened_columns(self.columns), cast(ResponseRows, self.model.rows)
        linear = [rows.linear[0]._replace(x=own.dense, offset=None)]
        groups = replace(own, dense=own.dense[:, :0])
        rows = replace(rows, y=errors.whitened(self.y), weights=None, linear=linear, groups=groups)
        objective = QuadraticObjective.of(rows, self.model.start, self.model.objective.unit)
        return replace(self.model, rows=rows, objective=objective)

    def fit_root(self, errors: ErrorCovariance, fit: PenalisedFit, axes: int | None = None) -> Matrix:
        """With the dense axes after so many held."""
        return errors.fit_root(self.columns, fit.scaled(fit.joint_root(fit.root[:, :axes])), fit.groups)

    def fitted(self, fit: PenalisedFit) -> CorrelatedFit:
        return CorrelatedFit(self.errors, Deferred(lambda: self.fit_root(self.errors, fit)))

    def at(
        self, roots: Sequence[Matrix], extras: Vector, near: Candidate | None, rough: bool = False
    ) -> Candidate | None:
        errors = self.errors.at(extras)
        with suppress(NotConverged):
            best = (model := self.whitened(errors)).maximum()
            found, fit = best.fitted, best.fitted.solution.fit
            root = self.fit_root(errors, fit, model.criterion(best.logs).integrated)
            found = replace(found, components=[], slopes=[], traces=[], information=np.empty((0, 0)))
            found = replace(found, rounding=found.rounding + ROUNDING)
            return with_errors(found, errors, self.y - self.columns.times(fit.estimates), root)
        return None


def estimated_errors(model: PenalisedModel) -> CorrelationProfile:
    """The criterion, with its errors at their estimates.

    A rough curve with little correlation and a smooth one with much can both be maxima, so the search
    begins at the better of two starts: the correlations about a rough fit and about the mean.
    """
    source = model.model.source.collect()
    first = CorrelationProfile(model, errors_of(source, cast(Any, model.rows).groups.groups))
    if source.design.absorbed and model.method == "ml":
        raise Error('With absorbed factors, correlation= needs method="reml", which allows for them.')
    if not len(first.errors.parameters):
        return first
    if saved := recalled("errors"):
        return replace(first, errors=first.errors.restored(saved))
    about = first.y - first.columns.times(model.start), first.y - first.y.mean()
    criteria = [replace(first, errors=first.errors.started(own)) for own in about]
    starts = [(own, found) for own in criteria if (found := own.at([], own.errors.parameters, None))]
    if starts:
        criterion, start = min(starts, key=lambda each: each[1].value)
        if (end := minimise(criterion, approached(criterion, start))).converged:
            return replace(criterion, errors=criterion.errors.at(end.point.extras))
    raise NotConverged(NO_MAXIMUM)


def correlated_statistics(
    source: InMemory, errors: ErrorCovariance, squares: float, usual: Mapping[str, Any]
) -> dict[str, Any]:
    """Those that differ from the statistics of the whitened rows, which have this residual sum of squares."""
    half = errors.correlation.log_determinant() / 2
    return error_statistics(errors, usual["choices"]) | {
        "score": usual["score"] + half,
        "log_likelihood": NormalErrors().log_likelihood(source, squares) - half,
        "comparison_df": lambda own: usual["comparison_df"](own) + len(errors.parameters),
        "parameters": lambda own: usual["parameters"](own) + len(errors.parameters),
    }
