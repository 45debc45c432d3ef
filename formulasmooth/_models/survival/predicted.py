"""The survival curves that a fitted model gives to new rows."""

from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._base import Error, Matrix, Positions, Undefined, Vector, listing, progress
from formulasmooth._families.censored import DISTRIBUTIONS
from formulasmooth._formula import DesignRows, Table
from formulasmooth._models.survival import product_limit
from formulasmooth._models.survival.partial import VAST
from formulasmooth._models.survival.product_limit import StepCurve, with_limits
from formulasmooth._models.survival.risk_sets import strata_of
from formulasmooth._models.survival.rows import likelihood_of, risks_of, warn_if_not_counts
from formulasmooth._state import CombinedPredictor, RegressionState, require_seen, with_new_levels
from formulasmooth._state.prediction import require_random_effects
from formulasmooth._state.reliability import warn_if_missing, warn_if_undetermined

FAR = VAST - 100  # a row within this of its baseline is not affected by the bound on the baseline's steps


class PredictedCurves:
    """Those of the complete rows of some data.

    ``survival`` and ``quantiles`` give a block for each row: the times or the shares, beside the estimates.
    """

    def __init__(self, state: RegressionState, new: Any, random: bool) -> None:
        require_random_effects(state, random, False)
        self.state = state
        new = Table.of(state.call.table if new is None else new)
        self.rows = state.design.evaluate(new) if random else with_new_levels(state.design, new, False)
        if random and state.design.random:
            require_seen(state, self.rows)
        warn_if_undetermined(state.linear, self.rows, state.points(self.rows))

    def spread(self, rows: DesignRows, effects: Positions | None = None) -> tuple[Vector, Matrix]:
        """The linear predictor and a root of its covariance, with columns for these or the rows' effects."""
        own = self.state.linear
        dense = own.dense if isinstance(own, CombinedPredictor) else own
        points = dense.points(rows)[:]
        eta = points @ dense.estimates + rows.offset_or_zeros()
        if not isinstance(own, CombinedPredictor):
            return eta, points @ own.root
        columns = (groups := own.basis.groups(rows)).sparse()
        effects = np.unique(columns.indices) if effects is None else effects
        of_points, of_effects = np.vsplit(own.joint_root(effects), [points.shape[1]])
        return eta + own.grouped_part(groups), points @ of_points + columns[:, effects] @ of_effects

    def table(self, blocks: list[Matrix], columns: list[str]) -> pd.DataFrame:
        """The blocks on the labels of the data. An incomplete row gets NaN, at any times that all share."""
        rows, index = self.rows, self.rows.input_index
        if rows.kept is not None:
            firsts = {own[:, 0].tobytes() for own in blocks}
            first = blocks[0][:, :1] if len(firsts) == 1 else np.full((1, 1), np.nan)
            blank = np.pad(first, ((0, 0), (0, len(columns) - 1)), constant_values=np.nan)
            found = dict(zip(rows.kept.tolist(), blocks, strict=True))
            blocks = [found.get(i, blank) for i in range(len(index))]
        return product_limit.table_of(pd.DataFrame(index=index.copy()), blocks, columns)


def _beside(first: Vector, blocks: Any) -> list[Matrix]:
    return [np.column_stack([first, own]) for own in blocks]


class CoxCurves(PredictedCurves):
    """The baseline has Efron's or Breslow's steps, and the variance is Tsiatis's (1981). R: ``survfit``."""

    def __init__(self, state: RegressionState, new: Any, random: bool) -> None:
        super().__init__(state, new, random)
        warn_if_not_counts(state)
        risks, strata = risks_of(state), state.design.strata
        self.sets, self.codes = risks.sets, strata_of(self.rows)
        if strata and (self.codes < 0).any():
            raise Error(
                f"Rows {listing(self.rows.index[self.codes < 0])} are in none of the fit's {strata.name}, so "
                f"they have no baseline hazard. Its strata are {listing(strata.levels)}."
            )
        effects = np.arange(likelihood_of(state).fit.sizes[0])
        own_eta, own_u = self.spread(state.frame.rows, effects)
        origins = pd.Series(own_eta).groupby(strata_of(state.frame.rows)).median().to_numpy()
        self.baseline = risks.baseline(own_u, origins)
        eta, self.u = self.spread(self.rows, effects)
        eta -= origins[self.codes]
        self.ratios = np.exp(np.where(np.abs(eta) < FAR, eta, np.nan))[:, None]
        warn_if_missing(self.rows, self.ratios[:, 0], "The curve is NaN", "the relative hazard is extreme.")

    def _curves(self, rows: Any, places: Any) -> StepCurve:
        """Those of some rows of one stratum, at some of its times."""
        (hazard, variance, gradient), u = (own[places] for own in self.baseline), self.u[rows]
        variance = variance + np.square(gradient).sum(axis=1) - 2 * hazard * (u @ gradient.T)
        variance += hazard**2 * np.square(u).sum(axis=-1, keepdims=True)
        errors = self.ratios[rows] * np.sqrt(np.maximum(variance, 0))
        return StepCurve(self.sets.times[places], np.exp(-self.ratios[rows] * hazard), errors)

    def survival(self, times: Vector | None, level: float) -> list[Matrix]:
        out: dict[int, Matrix] = {}
        for code, rows in pd.Series(self.codes).groupby(self.codes).indices.items():
            own = self.sets.times[span := self.sets.of_stratum(code)]
            at = own if times is None else times
            product_limit.require_table(len(self.rows) * len(at))
            # Only the steps beside each time are needed, and the last, where follow-up ends.
            beside = np.append(own.searchsorted(at)[:, None] + [-1, 0], len(own))
            curves = self._curves(rows, span.start + np.unique(beside.clip(0, len(own) - 1)))
            out.update(zip(rows.tolist(), _beside(at, curves.at(at, level)), strict=True))
        return [out[i] for i in range(len(out))]

    def quantiles(self, shares: Vector, level: float) -> list[Matrix]:
        each = progress(enumerate(self.codes), len(self.codes), "Predicting")
        curves = (self._curves(i, self.sets.of_stratum(code)) for i, code in each)
        return _beside(shares, (own.quantiles(shares, level) for own in curves))


class ParametricCurves(PredictedCurves):
    """The errors are by the delta method, and allow for the scale's. R: ``predict(type="quantile")``."""

    def _errors(self, u: Matrix, z: Matrix) -> Matrix:
        """The standard errors of ``eta + scale * z``, with a row for each row."""
        statistics = self.state.statistics
        root, moved = statistics["scale_root"], np.exp(statistics["log_scale"]) * z
        shared, own = (u[:, : len(root)] @ root)[:, None], np.square(u).sum(axis=1, keepdims=True)
        own[self.state.linear.unbounded(self.state.points(self.rows)[:])] = np.nan
        return np.sqrt(np.maximum(own + 2 * shared * moved + root @ root * moved**2, 0))

    def survival(self, times: Vector | None, level: float) -> list[Matrix]:
        family, scale = self.state.family, np.exp(self.state.statistics["log_scale"])
        times = np.unique(self.state.frame.y[:, 1]) if times is None else times
        product_limit.require_table(len(self.rows) * len(times))
        (eta, u), is_early = self.spread(self.rows), (times <= 0) & family.link.multiplicative
        z = (family.predictor(np.where(is_early, 1, times)) - eta[:, None]) / scale
        total, hazard, *_ = DISTRIBUTIONS[family.name].hazards(z.clip(None, FAR))
        errors = hazard * self._errors(u, z) / scale
        return _beside(times, with_limits(np.exp(-total * ~is_early), errors * ~is_early, level))

    def quantiles(self, shares: Vector, level: float) -> list[Matrix]:
        (eta, u), z = self.spread(self.rows), DISTRIBUTIONS[self.state.family.name].quantile(shares)
        centres = eta[:, None] + np.exp(self.state.statistics["log_scale"]) * z
        half = product_limit.multiple_of(level) * self._errors(u, z)
        ends = np.stack([centres, centres - half, centres + half], axis=-1)
        return _beside(shares, self.state.family.mean(ends))


def curves_of(state: RegressionState, new: Any, random: bool) -> CoxCurves | ParametricCurves:
    """The curves that a fit gives to these data, by default its own."""
    if not state.design.is_timed:
        raise Undefined(f"{state.call} has no times, and so no curves. See fs.coxph.")
    return (CoxCurves if state.design.parsed.baseline else ParametricCurves)(state, new, random)
