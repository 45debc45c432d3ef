"""The state of a fit that was saved without its rows."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pandas as pd

from formulasmooth._base.arrays import Mask, Matrix, Points, Vector
from formulasmooth._likelihood.families import Family, family_named
from formulasmooth._likelihood.scoring import Submatrix
from formulasmooth._likelihood.separation import limit_of
from formulasmooth._loading.groups import SavedAbsorbedSmoother, mixed_members
from formulasmooth._models.absorbed.state import AbsorbedState
from formulasmooth._models.classify.ordinal import log_probabilities
from formulasmooth._models.classify.states import ParametricState
from formulasmooth._models.gam.basis import AdditiveBasis, BasisPoints, PenalisedTerm
from formulasmooth._models.gam.state import AdditiveState
from formulasmooth._models.mixed.model import METHOD
from formulasmooth._models.mixed.state import MixedState
from formulasmooth._numerics.qr import QRFactor
from formulasmooth._numerics.rank import solve
from formulasmooth._saving.absent import REMEDY, Absent, NoRows, refuse
from formulasmooth._smoothing.basis import BasisSmoother
from formulasmooth._smoothing.classes import Rule
from formulasmooth._smoothing.least_squares import LeastSquares
from formulasmooth._state.coefficients import Coefficients
from formulasmooth._state.fit import FitState, Method
from formulasmooth._state.labels import Labels
from formulasmooth._state.likelihood import Likelihood
from formulasmooth._state.projection import aliasing_limits
from formulasmooth._state.regression import Known, RegressionState, Variance
from formulasmooth._state.tuning import Tuning

NOTHING = cast(Any, Absent())


class SavedSmoother(BasisSmoother):
    """Coefficients that are given. At new rows it also knows the relations among aliased columns."""

    def __init__(self, source: NoRows, shift: Vector, estimates: Vector, aliasing: Any) -> None:
        weights, triangle, self.plain = np.array([source.totals.weight]), np.empty((0, len(shift))), None
        if aliasing:
            own = QRFactor(aliasing[0], aliasing[1], source.n)
            solution = solve(own, aliasing_limits(source.frame.design))
            self.plain, triangle = LeastSquares(NOTHING, weights, np.empty(0), own, solution), own.triangle
        factor, root = QRFactor(triangle, shift, source.n), np.full((len(shift), 1), np.nan)
        super().__init__(NOTHING, weights, np.empty(0), factor, root)
        self.estimates = estimates

    matrix = model_root = __getattr__ = refuse

    def coefficients(self, y: Matrix) -> Matrix:
        return self.estimates

    def undetermined(self, at: Points) -> Mask:
        if self.plain is None:
            return super().undetermined(at)
        return self.plain.undetermined(at[:][:, : len(self.plain.root)])


@dataclass(frozen=True, eq=False)
class SavedLikelihood(Likelihood):
    """The family and, under separation, the directions in which the coefficients are infinite."""

    family: Family
    least_squares: bool  # type: ignore[misc]
    shift: Vector
    directions: Matrix | None

    fitted_rows = total_weight = null_deviance = log_likelihood = submodels = __getattr__ = refuse

    @property
    def separated(self) -> bool:  # type: ignore[override]
        return self.directions is not None

    def in_the_limit(self, points: Points, eta: Vector) -> Vector:
        return (
            eta if self.directions is None else limit_of(eta, Submatrix(points, self.shift), self.directions)
        )


def _saved(name: str) -> Any:
    """A number that was saved. Without it, computing one in the usual way could give another model's."""
    return property(lambda state: state.members[name] if name in state.members else refuse())


@dataclass(frozen=True, eq=False, kw_only=True)
class RowlessState(RegressionState):
    """Any regression with coefficients. ``members`` stand for those that its own state had."""

    solution: Mapping[str, Any]
    members: Mapping[str, Any]

    edf, df_residual, deviance = _saved("edf"), _saved("df_residual"), _saved("deviance")
    null_deviance, dispersion, r_squared = _saved("null_deviance"), _saved("dispersion"), _saved("r_squared")
    log_likelihood, total_weight, gcv = _saved("log_likelihood"), _saved("total_weight"), _saved("gcv")
    comparison_df, is_perfect, loocv = _saved("comparison_df"), _saved("is_perfect"), _saved("loocv")
    term_centres, tuning_table = _saved("term_centres"), refuse

    def __getattr__(self, name: str) -> Any:
        members = vars(self).get("members", {})
        return members[name] if name in members else refuse()

    def information(self, cost: float) -> float:
        free, at_one = self.members["information"]
        return free + cost * (at_one - free) if math.isfinite(free) else free

    def covariance_root(self, variance: Variance) -> Matrix:
        self.require("standard errors")
        return self.solution["covariance_root"] if variance == self.variance else refuse()

    def table_rows(self) -> dict[str, str | float]:
        return self.solution["facts"]

    def smooth_tests(self) -> pd.DataFrame:
        return self.solution["smooth_tests"].copy()


class RowlessAdditive(RowlessState):
    slope_rule = AdditiveState.slope_rule


class RowlessAbsorbed(RowlessState):
    _smoother, basis_smoother = vars(AbsorbedState)["_smoother"], vars(AbsorbedState)["basis_smoother"]
    points, absorbed_effects = AbsorbedState.points, AbsorbedState.absorbed_effects


class RowlessMixed(RowlessState):
    variance_df, combination_df = MixedState.variance_df, MixedState.combination_df
    hypothesis_df, term_roots = MixedState.hypothesis_df, MixedState.term_roots
    covariances, level_effects = MixedState.covariances, MixedState.level_effects
    _orthonormal_root = vars(MixedState)["_orthonormal_root"]


def rowless_state(source: NoRows) -> FitState:
    """The state that ``solution_of`` described."""
    saved, design = source.saved, source.frame.design
    own = saved["solution"]
    if "classes" in own:
        return _classifier(source, own)
    name, unpenalised, estimand, lacks = own["method"]
    method = Method(name, unpenalised=unpenalised, estimand=estimand, lacks=lacks)
    members, summary, kind = dict(own["numbers"]), saved["summary"], RowlessState
    smoother: Any = SavedSmoother(source, own["shift"], own["shifted_estimates"], own["aliasing"])
    if own["smooths"] is not None:
        terms = [
            PenalisedTerm(name, smooth, level, columns, functions, NOTHING, 0, False)
            for name, smooth, level, columns, functions in own["smooths"]
        ]
        members["basis"] = basis = AdditiveBasis(BasisPoints(NOTHING, terms, {}))
        kind, method = RowlessAdditive, replace(method, basis=basis.points)
    elif own["absorbed"]:
        kind, smoother = RowlessAbsorbed, SavedAbsorbedSmoother(own["absorbed"], smoother)
    elif own["mixed"]:
        smoother.groups, more = mixed_members(own["mixed"], design)
        kind, method, members = RowlessMixed, METHOD, members | more
    if len(summary) == 2 and own["least_squares"] and kind is RowlessState:
        members["loocv"] = summary["diagnosis"][0] / members["total_weight"]
    else:
        method = replace(
            method, lacks={**method.lacks, "full summary": f"It was saved without its rows. {REMEDY}"}
        )
    tuned = saved["choices"].get("tuning")
    state = kind(
        source=source,
        method=method,
        tuning=tuned and Tuning(tuned),
        selection=saved["selection"],
        smoother=smoother,
        y=smoother.response,
        likelihood=SavedLikelihood(_family(own), own["least_squares"], own["shift"], own["separation"]),
        coefficients=Coefficients(
            own["names"], own["estimates"], own["curves"], own["basis_estimates"], own["to_reported"], refuse
        ),
        known=Known(explained=own["explained"]),
        variance=own["variance"],
        solution=own,
        members=members,
    )
    vars(state).update((name, summary[name]) for name in ("diagnosis", "quartiles") if name in summary)
    return state


def _family(own: Mapping[str, Any]) -> Family:
    name, link, theta, power = own["family"]
    family: Any = family_named(name, link, power=power)
    return family if theta is None else replace(family, theta=theta, estimates_theta=own["estimates_theta"])


class SavedRule(Rule):
    """A logistic or an ordinal classifier, from its coefficients."""

    def __init__(self, source: NoRows, own: Mapping[str, Any]) -> None:
        zeros = np.zeros(len(source.frame.design.column_names))
        self.own, self.ordinal = own, source.call.options["method"] == "ordinal"
        self.smoother = SavedSmoother(source, zeros, zeros, own["aliasing"])
        self.separated = own["covariance_root"] is None
        vars(self).update(own["numbers"])

    left_out = __getattr__ = refuse

    def names(self, *_: Any) -> pd.Index:
        return self.own["names"].copy()

    def estimates(self) -> Vector:
        return self.own["estimates"].copy()

    def covariance_root(self) -> Matrix:
        return self.own["covariance_root"]

    def scores(self, at: Points | None = None) -> Matrix:
        x, estimates = refuse() if at is None else at[:], np.nan_to_num(self.own["estimates"])
        if self.ordinal:
            slopes, cuts = np.split(estimates, [x.shape[1] - 1])
            return log_probabilities(cuts - (x[:, 1:] @ slopes)[:, None])
        return np.pad(x @ estimates.reshape(-1, x.shape[1]).T, ((0, 0), (1, 0)))


def _classifier(source: NoRows, own: Mapping[str, Any]) -> ParametricState:
    labels, rule = Labels(own["classes"], own["class_values"], NOTHING), cast(Any, SavedRule(source, own))
    return ParametricState(source=source, method=Method(own["method"]), labels=labels, rule=rule)
