"""The predictions of an additive model that has random terms or absorbed factors."""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from scipy.special import ndtr, stdtrit

from formulasmooth._base.arrays import Matrix, Vector
from formulasmooth._base.errors import Error
from formulasmooth._formula import DesignRows, Table
from formulasmooth._numerics.group_columns import BlockColumns
from formulasmooth._smoothing.bands import normal_critical_value
from formulasmooth._state.additive_slopes import SlopePoints, basis_rates
from formulasmooth._state.combined import CombinedPredictor
from formulasmooth._state.intervals import band_rows, local_variance, new_weights
from formulasmooth._state.landmarks import canonical_order
from formulasmooth._state.mixed import require_seen
from formulasmooth._state.prediction import Predictions, with_limits
from formulasmooth._state.random_columns import in_known_groups
from formulasmooth._state.reliability import warn_if_undetermined
from formulasmooth._state.source import InMemory


@dataclass(frozen=True, eq=False)
class CombinedPredictions(Predictions):
    """They allow for the error in the curves and in the groups' effects together."""

    def __post_init__(self) -> None:
        grouped = self.random and self.state.design.random and self.type != "terms"
        if self._sandwich is not None and (grouped or self.interval == "prediction"):
            raise Error(
                "With random terms, a sandwich covariance is that of the coefficients, and says nothing of "
                'the error in a group\'s own effect. Use it with random=False and interval="confidence".'
            )

    @property
    def _sandwich(self) -> Matrix | None:
        return self.variance.root if self.variance else None

    @property
    def _predictor(self) -> CombinedPredictor:
        return cast(CombinedPredictor, self.state.predictor)

    def at(self, rows: DesignRows, data: Table | InMemory, weights: Any) -> dict[str, Vector]:
        state, predictor, wanted = self.state, self._predictor, self.variance is not None
        if self._sandwich is not None:
            return super().at(rows, data, weights)
        if self.random and not self.new_levels:
            require_seen(state, rows)
        fit, variance = predictor.in_groups(rows, self.random, wanted and not self.slope)
        fit = fit + rows.offset_or_zeros()
        warn_if_undetermined(predictor, rows, rows, np.isfinite(fit))
        if self.slope:
            fit, dense, groups = self._gradient(rows)
            variance = predictor.error_variances(dense, groups)
        if self.variance is None:
            return {"fit": fit}
        if self.variance.robust:
            at = replace(self._gradient(rows)[2], dense=self._smoother_columns(rows))
            variance = state.smoother.variance(at, state.rows.robust_variance(state.dispersion)) + 0 * fit
        multiple, total = self.quantile(self.df), variance
        if self.interval == "simultaneous":
            multiple = max(multiple, self._band(None if isinstance(data, InMemory) else rows))
        elif self.interval == "prediction":
            common = state.dispersion, state.df_residual
            scatter, df = local_variance(state, rows, fit) if self.variance.robust else common
            total = variance + scatter / new_weights(state, rows, data, weights)
            multiple, total = self.quantile(df), total + state.dispersion * self._unseen(rows)
        return with_limits(fit, variance, multiple * np.sqrt(total))

    def _smoother_columns(self, rows: DesignRows) -> Matrix:
        if self.slope:
            raise Error("With absorbed factors, a slope has no robust interval. Use fs.slopes with cov=.")
        return self._predictor.columns(rows).dense

    def _unseen(self, rows: DesignRows) -> Vector:
        """The variance, at dispersion 1, of the random effects that the prediction takes as zero."""
        predictor, out = self._predictor, self._predictor.unseen_variances(rows, self.random)
        if own := predictor.random:
            every, known = (own.row_variances(predictor.points(at)) for at in (in_known_groups(rows), rows))
            out += every - known
        return out

    def _gradient(self, rows: DesignRows) -> tuple[Vector, Matrix, BlockColumns]:
        """The linear predictor or the slope, and its gradients in the dense coefficients and the effects."""
        predictor = self._predictor
        points, groups = predictor.dense.points(rows), predictor.groups(rows, self.random)
        eta = predictor.in_groups(rows, self.random, False)[0] + rows.offset_or_zeros()
        if not self.slope:
            return eta, points[:], groups
        own = cast(SlopePoints, self.slope.points(rows))
        rates = basis_rates(points, {own.name: np.ones(len(rows))})(slice(None))
        further = predictor.groups(_increased(rows, own.name), self.random)  # they are linear in it
        slope = (
            rates @ predictor.dense.estimates
            + predictor.grouped_part(further)
            - predictor.grouped_part(groups)
        )
        first, second = own.link.slopes(eta)[:2] if own.link else (np.ones(len(rows)), 0 * eta)
        mixed = [
            at._replace(
                values=np.column_stack(
                    [
                        there.weighted(a, first) + at.weighted(a, second * slope - first)
                        for a in range(at.width)
                    ]
                )
            )
            for at, there in zip(groups.groups, further.groups, strict=True)
        ]
        dense = first[:, None] * rates + (second * slope)[:, None] * points[:]
        return first * slope, dense, replace(groups, groups=tuple(mixed))

    def _band(self, new: DesignRows | None) -> float:
        """The critical value over the data's range and the new rows, from the posterior distribution."""
        state, predictor = self.state, self._predictor
        parts = band_rows(state, canonical_order(state.frame.rows), state.rows.hat, new)
        found = [self._gradient(replace(own, population=not self.random))[1:] for own in parts if len(own)]
        used = np.flatnonzero(sum(abs(groups.sparse()).sum(axis=0) for _, groups in found))
        dense, shared = predictor.dense.root, predictor.dense_effect_root[used]
        root = np.block([[dense, np.zeros((len(dense), len(used)))], [shared, predictor.own_root(used)]])
        gradients = np.block([[own, groups.sparse()[:, used].toarray()] for own, groups in found])
        # Each limit keeps its chance of being passed, now that sigma is estimated.
        return float(-stdtrit(self.df, ndtr(-normal_critical_value(gradients, root, self.level))))


def _increased(rows: DesignRows, name: str) -> DesignRows:
    """The rows with one variable larger by 1."""
    sources = {source for own in rows.design.variables if own.name == name for source in own.sources}
    for other in (own for term in rows.design.random for own in term.variables):
        if other.name != name and sources & set(other.sources) and not rows.population:
            raise Error(
                f"{name} cannot change while the random slope {other.name} stays fixed. Use random=False."
            )
    values, grouped = (
        {key: at + 1 if key == name else at for key, at in own.items()} for own in (rows.values, rows.grouped)
    )
    return replace(rows, values=values, grouped=grouped)
