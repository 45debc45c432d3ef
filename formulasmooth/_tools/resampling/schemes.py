"""Ways to draw new data from a fit, and the choice of one. A draw has a count or a response for each row."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, cast

import numpy as np
import pandas as pd

from formulasmooth._base import Error, Matrix, Positions, Vector, cached, is_number, one_of
from formulasmooth._formula import LEARNT, PART_ARGUMENTS, Table, label, resampled_frame
from formulasmooth._smoothing import listed_out, observation_weights, recalling
from formulasmooth._smoothing.influence import rstandard
from formulasmooth._state import AdditivePredictor, ClassifierState, Feature, draw_responses, series_of
from formulasmooth._state.clusters import require_whole_series, spelt, units_sampled
from formulasmooth._state.fit import FitState, RegressionState
from formulasmooth._tools.checks import positions
from formulasmooth._tools.inference.effects import formulas_without
from formulasmooth._tools.refit import prior_among
from formulasmooth._tools.validation.held_out import scoring_of

RESPONSE = "drawn.response"  # the column that holds a new response
# Copies of a row let a level's own effect fit them, which inflates the variance of the other estimates by
# about one part in the level's size. With this many rows in a level, that is 5% of a standard error.
LARGE_LEVEL = 10
# Fewer clusters give limits that are too narrow, and an ordinary factor with fewer levels does little harm.
MANY_LEVELS = 30
LEAST_SERIES = 10  # fewer say too little of one another, and new ones are drawn from the fit


@dataclass(eq=False)
class Scheme(ABC):
    """What every refit shares: the rows used, and what the fit learnt and tuned."""

    state: FitState
    drawn: ClassVar[str]

    @property
    def description(self) -> str:
        """What is drawn, to follow "1,000 draws of"."""
        return f"{'new groups and their' if self.state.design.has_random_effects else 'the'} {self.drawn}"

    @cached
    def table(self) -> Table:
        state = self.state
        return state.design.with_env_columns(state.call.table).take(positions(state.frame.rows))

    @cached
    def held(self) -> Mapping[str, Any]:
        """Knots and centres stay, so that a coefficient means one thing in every draw.

        So does a tuning value: a row's copies would predict it, and cross-validation would not smooth.
        """
        design, tuning = self.state.design, self.state.tuning
        env = {name: v for name, v in (self.state.call.env or {}).items() if name not in design.env_columns}
        tuned = {tuning.argument: tuning.value} if tuning and tuning.from_data else {}
        # The statistics may also hold the number that a named rule chose, as the lasso's does its penalty.
        named = {name for name, value in self.state.call.options.items() if isinstance(value, str)}
        given = self.state.statistics.given
        tuned |= {name: given[name] for name in named - set(PART_ARGUMENTS) if is_number(given.get(name))}
        groups = {part.node.key for part in design.random_factor_parts}
        learnt = {key: value for key, value in design.learnt.calls.items() if key not in groups}
        return {"env": env | {LEARNT: learnt}, **tuned}

    @abstractmethod
    def draw(self, rng: np.random.Generator, count: int) -> Matrix:
        """Several draws, with shape (count, n)."""

    @abstractmethod
    def refit(self, fit: Any, draw: Vector) -> Any:
        """The model, fitted to one draw."""


@dataclass(eq=False)
class Rows(Scheme):
    """Rows, or whole clusters, drawn with replacement. A draw says how often each row was taken."""

    cluster: Any
    description: str = "the rows"

    @cached
    def clusters(self) -> Positions | None:
        if self.cluster is None:
            return None
        codes = self.state.source.collect().groups("cluster", self.cluster)[0]
        if not codes.any():
            raise Error("cluster gives one cluster. The bootstrap needs at least two, and many to be good.")
        return codes

    @cached
    def counted(self) -> bool:
        """Whether the weights count observations, which are then drawn singly."""
        weighted = self.cluster is None and self.state.source.tally.weighted
        counts = weighted and scoring_of(self.state).weights_may_count
        return counts and listed_out(self.state.frame.weights) is not None

    def draw(self, rng: np.random.Generator, count: int) -> Matrix:
        if self.counted:
            weights = self.state.frame.weights
            return rng.multinomial(round(weights.sum()), weights / weights.sum(), count).astype(float)
        units = self.state.n if self.clusters is None else int(self.clusters.max()) + 1
        times = _times_taken(rng.integers(units, size=(count, units)), units)
        return times if self.clusters is None else times[:, self.clusters]

    def taken(self, draw: Vector) -> tuple[Positions, Vector | None]:
        """The rows of a draw, with their copies, and any weights."""
        frame, times = self.state.frame, np.minimum(draw, 1) if self.counted else draw
        rows = np.repeat(np.arange(len(draw)), times.astype(np.intp))
        return rows, draw[rows] if self.counted else frame.weights[rows] if frame.weighted else None

    def refit(self, fit: Any, draw: Vector) -> Any:
        frame, labels, (rows, weights) = self.state.frame, self.state.predictor.labels, self.taken(draw)
        data = self.table.take(rows).with_columns(relabelled := self._copies_apart(rows))
        prior = prior_among(self.state, labels.values.searchsorted(frame.y[rows])) if labels else {}
        known = None if relabelled else resampled_frame(frame, rows, data.index, weights)
        formulas = {} if known else formulas_without(frame, self.state.call, draw == 0)
        with recalling({"frame": known}):
            return fit.update(**formulas, data=data, weights=weights, **self.held, **prior)

    def _copies_apart(self, rows: Positions) -> dict[str, Any]:
        """New labels for the groups and strata within a cluster that is drawn again, as that is a new one."""
        design, out = self.state.design, dict[str, Any]()
        series = design.parsed.series.groups if design.parsed.series else ()
        if self.clusters is None or not (design.has_random_effects or design.strata or series):
            return out
        copies = np.arange(len(rows)) - np.searchsorted(rows, rows)
        suffixes = np.where(copies, np.char.add(" copy ", copies.astype(str)), "").astype(object)
        predictors = (*design.population_predictors, *design.parsed.slopes)
        others = {name for part in predictors for name in part.reads}
        groups = design.random_factor_parts + series
        grouping = {name for part in (*design.parsed.grouping_variables, *groups) for name in part.reads}
        for name in grouping - others:
            codes, levels = pd.factorize(self.table.column(name))
            if len(np.unique(codes * len(codes) + self.clusters)) == len(levels):
                labels = np.array([label(level) for level in levels], dtype=object)
                out[name] = pd.Categorical(labels[codes[rows]] + suffixes)
        return out


@dataclass(eq=False, kw_only=True)
class StratifiedRows(Rows):
    """Of each stratum's n units, n - 1 are drawn, with n / (n - 1) times the weight (Rao and Wu 1988)."""

    strata: Positions
    sizes: Positions  # each stratum's units, of which those with no row in the fit come last
    counted = False

    def draw(self, rng: np.random.Generator, count: int) -> Matrix:
        starts = self.sizes.cumsum() - self.sizes
        of_draws = np.arange(len(self.sizes)).repeat(self.sizes - 1)
        taken = starts[of_draws] + rng.integers(self.sizes[of_draws], size=(count, len(of_draws)))
        units = pd.Series(np.arange(self.state.n) if self.clusters is None else self.clusters)
        places = starts[self.strata] + units.groupby(self.strata).rank("dense").to_numpy(np.intp) - 1
        return _times_taken(taken, self.sizes.sum())[:, places] / (1 - 1 / self.sizes[self.strata])

    def taken(self, draw: Vector) -> tuple[Positions, Vector | None]:
        share = 1 - 1 / self.sizes[self.strata]
        rows, _ = super().taken(np.rint(draw * share))
        return rows, (self.state.frame.weights / share)[rows]


def _times_taken(taken: Positions, units: int) -> Matrix:
    """How often each unit is in each row of ``taken``."""
    cells = taken + units * np.arange(len(taken))[:, None]
    return np.bincount(cells.ravel(), minlength=len(taken) * units).reshape(-1, units).astype(float)


class Simulated(Scheme):
    """New responses from the fitted distribution, at the fit's own rows."""

    state: RegressionState
    drawn = "responses"
    first: Any = None  # the first refit that kept every row. Later ones have its frame, with other responses

    def draw(self, rng: np.random.Generator, count: int) -> Matrix:
        return draw_responses(self.state, rng, count)

    def refit(self, fit: Any, draw: Vector) -> Any:
        weights = None if (self.state.weights == 1).all() else self.state.weights
        changes = {"data": self.table.with_columns({RESPONSE: draw}), "weights": weights, **self.held}
        if self.first and np.isfinite(y := draw.astype(float)).all():
            frame = self.first._state.frame
            with recalling({"frame": replace(frame, y=y, rows=replace(frame.rows, y=y))}):
                return self.first.update(**changes)
        refit = fit.update(f"{RESPONSE} ~ .", **changes)
        self.first = refit if refit.nobs == len(draw) else self.first
        return refit


class ClassDraws(Scheme):
    """Each observation's class, from the fitted probabilities. A draw is a weight by row and class."""

    state: ClassifierState
    drawn = "classes"

    def draw(self, rng: np.random.Generator, count: int) -> Matrix:
        units = observation_weights(self.state.weights)
        counts = np.round(self.state.weights / units).astype(np.int64)
        if np.isnan(self.state.probabilities()).any():
            raise Error('Some rows have no probabilities to draw a class from. Use method="rows".')
        drawn = np.array([rng.multinomial(counts, self.state.redrawn(rng)) for _ in range(count)])
        return (drawn * units[:, None]).reshape(count, -1)

    def refit(self, fit: Any, draw: Vector) -> Any:
        classes = self.state.labels.index()
        rows, codes = np.divmod(np.flatnonzero(draw), len(classes))
        drawn = pd.Categorical.from_codes(codes, classes)  # which keeps the order that the left side gave
        data = self.table.take(rows).with_columns({RESPONSE: drawn})
        weights, prior = draw[draw > 0] if self.state.frame.weighted else None, prior_among(self.state, codes)
        return fit.update(f"{RESPONSE} ~ .", data=data, weights=weights, **self.held, **prior)


class ResidualDraws(Simulated):
    """The fitted values plus resampled residuals. See Davison and Hinkley (1997), algorithm 6.1."""

    drawn = "residuals"

    @cached
    def units(self) -> Vector:
        """Each row's spread, up to a common factor."""
        state = self.state
        if state.family.is_joint:
            return np.exp(cast(AdditivePredictor, state.predictor).linear_predictors(state.frame.rows)[1])
        return 1 / np.sqrt(state.rows.weights)

    @cached
    def scaled(self) -> Vector:
        """The residuals, each scaled to the errors' variance. One is NaN if its row's hat value is 1."""
        rows = self.state.rows
        if self.state.family.is_joint:  # its hat values are shared with the dispersion
            return (rows.observed - rows.fitted) / self.units * np.sqrt(self.state.n / self.state.df_residual)
        scaled = rstandard(rows.pearson, rows.hat, rows.fit_variance, 1.0)
        if not np.isfinite(scaled).any():
            raise Error("The fit passes through every row, so it has no residuals to draw. Use fewer terms.")
        return scaled

    def errors(self, rng: np.random.Generator, count: int) -> Matrix:
        """New errors for rows of weight 1."""
        pool = self.scaled[np.isfinite(self.scaled)]
        # The residuals of a robust fit are centred in its own sense, which an outlier must not undo.
        resists = self.state.workings.robustness is not None or "df" in self.state.family.constants
        return rng.choice(pool - (0 if resists else pool.mean()), (count, self.state.n))

    def draw(self, rng: np.random.Generator, count: int) -> Matrix:
        return self.state.rows.fitted + self.errors(rng, count) * self.units


class WildDraws(ResidualDraws):
    """Each row keeps its own residual, with a random sign, and so its own variance. See Wu (1986)."""

    drawn = "signs of the residuals (the wild bootstrap)"

    def errors(self, rng: np.random.Generator, count: int) -> Matrix:
        sizes = np.where(np.isfinite(self.scaled), self.scaled, self.state.sigma)
        return sizes * rng.choice([-1.0, 1.0], (count, self.state.n))


def scheme_of(state: Any, method: str, cluster: Any, strata: Any) -> Scheme:
    source = state.source.collect()  # every draw needs all the rows
    one_of("method", method, ("auto", "rows", "residuals", "wild", "parametric"))
    ways = {name: each for name, each in {"strata": strata, "cluster": cluster}.items() if each is not None}
    if ways and method not in ("auto", "rows"):
        raise Error(f'{next(iter(ways))}= goes with method="rows", not with method={method!r}.')
    if state.method.correlated and (ways or method not in ("auto", "parametric")):
        require_whole_series(state, cluster)
    if strata is not None and (cluster is not None or not state.design.has_random_effects):
        codes, labels = source.groups("strata", strata)
        sizes = units_sampled(source, **ways).reindex(spelt(labels)).to_numpy()
        if cluster is not None:
            cluster = pd.factorize(source.groups("cluster", cluster)[0] * len(labels) + codes)[0]
        drawn = f"the {'rows' if cluster is None else 'clusters'} within strata"
        return StratifiedRows(state, cluster, drawn, strata=codes, sizes=sizes)
    if cluster is not None:
        return Rows(state, cluster, "the clusters")
    if method == "auto" and not ways:
        return _valid_scheme(state)
    if method != "parametric" and state.design.has_random_effects:
        fault = f"{state.call} has no independent rows, as those of one group share its random effects."
        raise Error(f'{fault} Draw new groups with method="parametric", or whole groups with cluster=.')
    if method == "rows":
        return Rows(state, None)
    state.require(Feature.SIMULATION)
    if state.design.response is None:
        raise Error(f'method={method!r} draws new responses, and {state.call} has none. Use method="rows".')
    if not state.predictor.labels and Feature.SIGMA in state.method.lacks:
        raise Error(
            f"{state.call} does not model the whole distribution of its response, so it cannot draw new "
            'responses. Use method="rows".'
        )
    if method == "parametric":
        return ClassDraws(state) if state.predictor.labels else Simulated(state)
    if state.predictor.labels:
        raise Error('A class has no residual to add to a fitted value. Use method="rows" or "parametric".')
    if not (state.family.is_linear or (state.family.is_joint and state.family.least == -np.inf)):
        raise Error(
            f"Residuals of the {state.family.name} family with the {state.family.link.name} link cannot be "
            'added to the fitted means. Use method="rows" or "parametric".'
        )
    return ResidualDraws(state) if method == "residuals" else WildDraws(state)


def _valid_scheme(state: Any) -> Scheme:
    """Rows, unless they are dependent or the fit would take a row's copies for signal."""
    design, rows = state.design, state.frame.rows
    if state.predictor.labels and (design.random or design.smooths):
        return ClassDraws(state)
    if state.method.matched or (design.random and Feature.SIGMA in state.method.lacks):
        coarsest = min((term.grouping for term in design.random), key=len, default=design.strata)
        return Rows(state, rows.codes(coarsest), f"whole levels of {coarsest.name}")
    if design.random_smooths and Feature.SIGMA in state.method.lacks:
        factors = (name for names in design.random_smooths.values() for name in names)
        name = min(factors, key=lambda own: rows.values[own].max())
        return Rows(state, rows.values[name], f"whole levels of {name}")
    if design.response is None or state.predictor.labels or Feature.SIGMA in state.method.lacks:
        return Rows(state, None)
    if design.has_random_effects:
        return Simulated(state)
    if series := design.parsed.series:
        names = {name for part in design.population_predictors for name in part.reads}
        is_term = any(name in names for part in series.groups for name in part.reads)
        too_few = len(series_of(state).sizes) < LEAST_SERIES or is_term or design.smooths or design.absorbed
        simulated = too_few and state.method.additive_errors
        return Simulated(state) if simulated else Rows(state, series_of(state).codes, "whole series")
    if design.absorbed:
        largest = max(design.absorbed, key=len)
        if len(largest) >= MANY_LEVELS:
            return Rows(state, rows.codes(largest), f"whole levels of {largest.name}")
        small_levels = state.n < LARGE_LEVEL * len(largest)
    else:
        levels = max((len(factor.labels) for factor in design.factors), default=0)
        small_levels = levels >= MANY_LEVELS and state.n < LARGE_LEVEL * levels and not state.method.local
    if not (design.all_smooths or small_levels) or Feature.SIMULATION in state.method.lacks:
        return Rows(state, None)
    return WildDraws(state) if state.family.is_linear else Simulated(state)
