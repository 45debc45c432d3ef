"""The predictions of a joint family: the overall mean, or one of its parts."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, cast

import numpy as np

from formulasmooth._base import Error, Matrix, Vector, refuse_unused
from formulasmooth._families.joint import TINY, JointFamily
from formulasmooth._formula import DesignRows, Table
from formulasmooth._models.joint.report import constant_errors
from formulasmooth._numerics import each_block
from formulasmooth._smoothing import bands
from formulasmooth._smoothing.basis import squared_lengths
from formulasmooth._state import InMemory, Predictions, RegressionState, Variance, predictor_of, require_seen
from formulasmooth._state.additive import AdditivePredictor, SlopePoints
from formulasmooth._state.intervals import band_rows, canonical_order
from formulasmooth._state.linear_predictor import chosen_root
from formulasmooth._state.prediction import no_prediction_interval, on_response_scale, with_limits
from formulasmooth._state.quantities import PART_TYPES, Quantity, slope_terms
from formulasmooth._state.reliability import warn_if_undetermined, within_range


@dataclass(frozen=True, eq=False)
class JointPredictions(Predictions):
    """Standard errors are by the delta method, from the covariance of all the parts together."""

    types: ClassVar = (*Predictions.types, *PART_TYPES)

    def __post_init__(self) -> None:
        variance = self.variance or Variance()
        if self.interval == "prediction" and (self.type != "response" or variance.robust):
            raise Error(
                "A prediction interval is of the response, at the spread that the fit has estimated. Leave "
                "out type= and robust=; for unequal variances, fit with dispersion=."
            )
        of_coefficients = variance.root is not None or self.slope or self.interval == "simultaneous"
        if self._uses_groups and self.type != "terms" and of_coefficients:
            raise Error(
                "A band, a slope or a sandwich rests on the coefficients, which say nothing of the "
                "error in a group's own effect. Use it with random=False."
            )
        _ = self._quantity

    @staticmethod
    def require_observable(state: RegressionState, weights: Any) -> None:
        if math.isfinite(state.family.least):
            raise no_prediction_interval(state.family)
        remedy = "Its weights count rows, and say nothing of their spread. For that, fit with dispersion=."
        refuse_unused(f"with {state.call}", remedy, weights=weights is not None)

    @property
    def _predictor(self) -> AdditivePredictor:
        return cast(AdditivePredictor, self.state.predictor)

    @property
    def _quantity(self) -> Quantity:
        return Quantity(cast(JointFamily, self.state.family), self.type)

    @property
    def _uses_groups(self) -> bool:
        return self.random and bool(self.state.design.random)

    def _eta(self, rows: DesignRows) -> Matrix:
        return np.column_stack(self._predictor.linear_predictors(rows, self._uses_groups))

    def _with_gradient(self, rows: DesignRows) -> tuple[Vector, Matrix]:
        """The quantity under its link, or else its slope, and the gradient of that in the estimates."""
        predictor, own, eta = self._predictor, self._quantity, self._eta(rows)
        points = predictor.points(rows)[:]
        if not self.slope:
            value, slopes = own.linked(eta)
            return value, predictor.gradients(points, slopes.T)
        rates = cast(SlopePoints, self.slope.points(rows)).rates(slice(None))
        slope, first, second = slope_terms(own.jacobian, eta, rates @ predictor.by_part, own.units(eta))
        gradient = predictor.gradients(rates, first[:, 0].T) + predictor.gradients(points, second[:, 0].T)
        return slope[:, 0], gradient

    def _multiple(self, new: DesignRows | None) -> float:
        """The standard errors from the estimate to each limit."""
        if self.interval != "simultaneous":
            return float(self.quantile(self.df))
        order = canonical_order(self.state.frame.rows)
        parts = band_rows(self.state, order, np.abs(self.state.rows.hat), new)
        at = [self._with_gradient(replace(own, population=not self.random))[1] for own in parts if len(own)]
        band = bands.normal_critical_value(np.vstack(at), chosen_root(self.state, self.variance), self.level)
        return max(self.quantile(self.df), band)

    def columns(self, rows: DesignRows, data: Table | InMemory, weights: Any) -> dict[str, Vector]:
        predictor, own = self._predictor, self._quantity
        if self._uses_groups and not self.new_levels:
            require_seen(self.state, rows)
        if self.slope:

            def of_block(at: Any) -> Matrix:
                slope, gradient = self._with_gradient(rows.take(np.arange(*at.indices(len(rows)))))
                return np.c_[slope, squared_lengths(gradient, chosen_root(self.state, self.variance))]

            value, variance = np.vstack([np.empty((0, 2)), *each_block(of_block, rows.shape)]).T
        else:
            eta = self._eta(rows)
            if own.only is None:
                within_range(own.family.base, eta[:, 0], rows.index)
            value, slopes = own.linked(eta)
            if self.variance:
                variance = predictor.variances_of(rows, slopes.T, self.variance.root, self._uses_groups)
                if predictor.flat is not None:  # at a limit there is no standard error
                    variance[predictor.unbounded(self._with_gradient(rows)[1])] = np.nan
            if self.type == "dispersion" and "dispersion" not in self.state.design.parts:
                name = own.family.parameters[0].name
                value = np.full(len(rows), math.log(own.family.constants[name] or TINY))
                if name not in constant_errors(self.state):  # it is held, or at a limit
                    variance = np.full(len(rows), np.nan)
        warn_if_undetermined(predictor, rows, predictor.points(rows), np.isfinite(value))
        columns = {"fit": value}
        if self.variance:
            multiple = self._multiple(None if isinstance(data, InMemory) else rows)
            columns = with_limits(value, variance, multiple * np.sqrt(variance))
        if self.type == "link" or self.slope:
            return columns
        columns = on_response_scale(own.scale, columns, rows.index)
        return self._observation(rows, eta, columns) if self.interval == "prediction" else columns

    def _observation(self, rows: DesignRows, eta: Matrix, mean: dict[str, Vector]) -> dict[str, Vector]:
        """The limits of a new Gaussian or t response.

        A logarithm of sigma with variance v is as good as one on 1 / (2 v) df (Satterthwaite 1946).
        """
        family, design = self._quantity.family, self.state.design
        (_, sigma, *df), slopes = family.arguments(list(eta.T)), Quantity(family, "dispersion").linked(eta)[1]
        spread = self._predictor.variances_of(rows, slopes.T, None, random=False)
        groups = predictor_of(self.state).unseen_variances(rows, self.random) if design.random else 0.0
        total = sigma**2 + mean["se"] ** 2 + groups * family.slope(eta[:, 0]) ** 2
        half = self.quantile(1 / (2 * spread + sum(1 / own for own in df))) * np.sqrt(total)
        return with_limits(mean["fit"], mean["se"] ** 2, half)
