"""The predictions of a joint family: the overall mean, or one of its parts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, cast

import numpy as np
import pandas as pd

from formulasmooth._base.arrays import Matrix, Vector
from formulasmooth._base.errors import Error
from formulasmooth._families.binomial import Binomial
from formulasmooth._families.family import Family
from formulasmooth._families.gamma import Gamma
from formulasmooth._families.joint import JointFamily
from formulasmooth._families.links import Log, Logit
from formulasmooth._formula import DesignRows, Table
from formulasmooth._state.additive import AdditivePredictor
from formulasmooth._state.mixed import require_seen
from formulasmooth._state.prediction import Predictions, on_response_scale, with_limits
from formulasmooth._state.reliability import warn_if_undetermined, within_range
from formulasmooth._state.source import InMemory


class Quantity(NamedTuple):
    """A function of the linear predictors, on a scale on which its limits are made."""

    value: Vector
    slopes: Matrix  # its derivatives in the linear predictors, of shape (K, n)
    scale: Family  # whose link and range are the quantity's


def quantity(family: JointFamily, eta: Sequence[Vector], type: str) -> Quantity:
    """What the argument ``type`` names."""
    k = {"zero": len(eta) - 1, "dispersion": 1}.get(type, 0)
    slopes = np.outer(np.arange(len(eta)) == k, np.ones(len(eta[0])))
    if k or type == "link" or not family.zeros:
        return Quantity(
            eta[k], slopes, {"zero": Binomial(Logit()), "dispersion": Gamma(Log())}.get(type, family.base)
        )
    mu = family.mean(within_range(family.base, eta[0], pd.RangeIndex(len(eta[0]))))
    log_share, shares = family.log_share(eta, overall=type == "response")
    log, slopes = np.log(mu) + log_share, shares + slopes * family.slope(eta[0]) / mu
    if family.most > 1:
        return Quantity(log, slopes, Gamma(Log()))
    return Quantity(log - np.log(-np.expm1(log)), slopes / -np.expm1(log), Binomial(Logit()))


@dataclass(frozen=True, eq=False)
class JointPredictions(Predictions):
    """Standard errors are by the delta method, from the covariance of all the parts together."""

    types: ClassVar = (*Predictions.types, "conditional", "zero", "dispersion")

    def __post_init__(self) -> None:
        family, names = cast(JointFamily, self.state.family), dict(self._predictor.places)
        if self.type == "zero" and not family.zeros:
            raise Error(
                f'{self.state.call} has no zero part, so it has no type="zero". Add zero= or hurdle=.'
            )
        if self.type == "dispersion" and not family.parameters:
            raise Error(
                f'The {family.name} family has no dispersion to predict. Leave out type="dispersion".'
            )
        if self.slope and len(names) > 1 + len(family.constants):
            raise Error("With a formula for each of several parts, use fs.slopes for the slope of the mean.")

    @property
    def _predictor(self) -> AdditivePredictor:
        return cast(AdditivePredictor, self.state.predictor)

    def columns(self, rows: DesignRows, data: Table | InMemory, weights: Any) -> dict[str, Vector]:
        if self.slope:
            return super().columns(rows, data, weights)
        predictor, random = self._predictor, self.random and bool(self.state.design.random)
        if random and not self.new_levels:
            require_seen(self.state, rows)
        own = quantity(
            cast(JointFamily, self.state.family), predictor.linear_predictors(rows, random), self.type
        )
        warn_if_undetermined(predictor, rows, rows, np.isfinite(own.value))
        columns = {"fit": own.value}
        if self.variance:
            root = predictor.root if self.variance.root is None else self.variance.root
            variance = predictor.variances_of(rows, own.slopes, root, random)
            columns = with_limits(own.value, variance, self.quantile(self.df) * np.sqrt(variance))
        return columns if self.type == "link" else on_response_scale(own.scale, columns, rows.index)
