"""The results of ``coxph``, ``clogit`` and ``survreg``. Their summaries are laid out as in R's survival."""

import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy.special import ndtr

from formulasmooth._base import Undefined, listing
from formulasmooth._engine import Summed
from formulasmooth._models.gam.result import AdditiveFit, smooth_table
from formulasmooth._models.mixed.report import random_block, singular_notes
from formulasmooth._models.survival.predicted import curves_of
from formulasmooth._models.survival.product_limit import ESTIMATES, QUANTILES, read_shares, read_times
from formulasmooth._models.survival.proportional import proportional_hazards
from formulasmooth._models.survival.rows import concordance_of, likelihood_of, risks_of, warn_if_not_counts
from formulasmooth._models.survival.state import infinite_notes
from formulasmooth._report import Block, TableBlock, Text, coefficient_table, printed
from formulasmooth._report.numbers import chi_square_line, degrees, number, together
from formulasmooth._results import BasisFit, augmented, basis
from formulasmooth._smoothing import wald
from formulasmooth._state import Estimates, Feature, RegressionState, in_place

CLEARLY = 0.01  # the chance of the note on proportional hazards, if they hold, is at most twice this


class SurvivalFit(BasisFit):
    """A model of the time to an event, or of matched sets. A hat value is a row's share of the information.

    ``predict`` and ``fitted`` give the inverse link of the linear predictor: for ``survreg`` a typical time,
    and for ``coxph`` the hazard relative to a row with the reference levels and the mean of other columns.
    ``deviance`` is minus twice the log-likelihood, which for a Cox model is the partial one. As in R, that
    model's sample size in ``bic`` is its number of events.
    """

    _glance_names = "nobs", "events", "edf", "log_likelihood", "aic", "bic"
    steps, dfbetas = property(basis.steps), basis.dfbetas
    smooth_tests, term_edf, penalties = AdditiveFit.smooth_tests, AdditiveFit.term_edf, AdditiveFit.penalties
    variance_components, random_effects = AdditiveFit.variance_components, AdditiveFit.random_effects

    def _no_mean(self) -> None:
        """It is undefined, as a survival model fits no mean of its response."""
        self._state.require(Feature.FITTED_MEAN)

    rss = r_squared = gcv = cast(Any, property(_no_mean))

    def _of_cox(self) -> RegressionState:
        if self._state.family.name != "cox":
            raise Undefined(f"{self._state.call} has no baseline hazard, and so no such test. See fs.coxph.")
        return self._state

    @property
    def events(self) -> float:
        """The number of events, or their total weight."""
        return self._state.statistics["events"]

    @property
    def scale(self) -> float:
        """For ``survreg``, that of the errors. The Weibull's shape is its reciprocal. R: ``fit$scale``."""
        if self._state.design.parsed.baseline:
            raise Undefined(f"{self._state.call} assumes no distribution, and has no scale. See fs.survreg.")
        return math.exp(self._state.statistics["log_scale"])

    @property
    def concordance(self) -> float:
        """The share of comparable pairs whose order the fit gets right, within strata. R: ``concordance``."""
        return concordance_of(self._state, self._state.rows.linear_predictor, self._state.frame.weights)[0]

    @property
    def residuals(self) -> pd.Series:
        """Martingale residuals or, for ``survreg``, each time less its fitted value. R: ``residuals``."""
        return self._series("residuals", lambda rows: rows.residuals)

    @property
    def deviance_residuals(self) -> pd.Series:
        """They are more nearly symmetric, and so show outliers better. R: ``residuals(type="deviance")``."""
        return self._series("deviance_residuals", lambda rows: rows.deviance_residuals)

    @property
    def schoenfeld_residuals(self) -> pd.DataFrame:
        """For each event of a Cox model, its row of the model matrix less the mean of its risk set.

        As in R, they are in order of stratum and then of time. R: ``residuals(type="schoenfeld")``.
        """
        risks, rows = risks_of(self._of_cox()), self._state.frame.rows
        index, names = rows.index[risks.sets.events], list(rows.design.column_names)
        order = np.argsort(risks.sets.last[risks.sets.events], kind="stable")
        return pd.DataFrame(risks.schoenfeld(rows[:]), index, names).iloc[order]

    def proportional_hazards(self) -> pd.DataFrame:
        """The test that each term's effect is constant in time, and then all: ``chisq``, ``df``, ``p_value``.

        Time is on the scale of the Kaplan-Meier curve. A smooth is tested on 1 df. R: ``cox.zph``.

        >>> fit = fs.coxph("Surv(time, status) ~ age + sex", fs.datasets.load("lung"))
        >>> fit.proportional_hazards()["p_value"].round(2).to_dict()
        {'age': 0.65, 'sex': 0.11, 'GLOBAL': 0.25}
        """
        warn_if_not_counts(self._of_cox())
        return printed(proportional_hazards(self._state))

    def survival(
        self, new: Any = None, *, times: Any = None, level: float = 0.95, random: bool = True
    ) -> pd.DataFrame:
        """The chance of no event by each time, for each new row. R: ``summary(survfit(fit, new), times)``.

        The columns are ``time``, ``estimate``, ``std_error``, ``lower`` and ``upper``, on ``new``'s labels.

        >>> fit = fs.coxph("Surv(time, status) ~ sex", fs.datasets.load("lung"))
        >>> fit.survival({"sex": ["female", "male"]}, times=365)["estimate"].round(2).tolist()
        [0.53, 0.34]

        Parameters
        ----------
        new : DataFrame, optional
            The predictors, and any strata and groups. By default, the fit's own data.
        times : number or list, optional
            By default, the times at which a curve changes. A Cox model's is NaN after follow-up ends.
        level : float
            The coverage of the limits, which are made on the log scale.
        random : bool
            Whether to include any random effects. Without them the groups' columns are not needed.
        """
        curves = curves_of(self._state, new, random)
        at = None if times is None else read_times("times", times)
        return curves.table(curves.survival(at, level), ["time", *ESTIMATES])

    def quantiles(
        self, p: Any = 0.5, new: Any = None, *, level: float = 0.95, random: bool = True
    ) -> pd.DataFrame:
        """The time by which the share ``p`` has had the event: ``p``, ``estimate``, ``lower`` and ``upper``.

        The other arguments are those of ``survival``. A Cox model gives NaN where its curve stays higher.
        """
        curves = curves_of(self._state, new, random)
        return curves.table(curves.quantiles(read_shares(p), level), list(QUANTILES))

    def augment(self) -> pd.DataFrame:
        """Every input row with its results, NaN where the row was dropped. R: ``broom::augment``."""
        names = "fitted", "residuals", "deviance_residuals", "hatvalues", "cooks_distance"
        results = {name: in_place(self._state.frame.rows, getattr(self, name).to_numpy()) for name in names}
        return augmented(self._state.call.table, results)

    def _blocks(self, chosen: Estimates) -> list[Block]:
        state, is_conditional = self._state, self._state.design.parsed.baseline
        counts = Text([f"n= {self.nobs}, number of events= {degrees(self.events)}", *self._dropped_lines()])
        *tables, tests = (_ratio_blocks if is_conditional else _parametric_blocks)(chosen)
        if state.design.smooths:
            tables.append(smooth_table(state.statistics["smooth_tests"], bool(chosen.name)))
        return [counts, *tables, *([random_block(state, [])] if state.design.random else []), tests]

    def _notes(self) -> list[str]:
        state, notes = self._state, super()._notes()
        if state.design.parsed.baseline and np.isnan(self._coefficients.estimates).any():
            notes.append("A column is aliased if, in every risk set, it is constant or follows from others.")
        notes += singular_notes(state) if state.design.random else []
        return notes + infinite_notes(state) + _hazard_notes(state)


def _table(chosen: Estimates, names: Sequence[str], tests: Any, title: str) -> TableBlock:
    """R's table of the estimates and their tests, with the kind of the errors unless it is the usual one."""
    table = coefficient_table(names, np.asarray(tests), chosen.df, title)
    if (name := chosen.name or chosen.state.method.errors) == "classical":
        return table
    return table._replace(footer=[*table.footer, f"Standard errors: {name}"])


def _ratio_blocks(chosen: Estimates) -> list[Block]:
    """The coefficients beside their exponentials, then those with their limits, and the tests."""
    if not (names := chosen.state.design.column_names):
        return [_test_block(chosen)]
    tests = np.array(chosen.tests())[:, : len(names)]
    table = _table(chosen, names, tests, "")
    with np.errstate(over="ignore"):
        ratios = np.exp([tests[0], -tests[0], *chosen.limits(0.95).to_numpy()[: len(names)].T])
    shown = [[text.replace("NaN", "NA") for text in together(column)] for column in ratios]
    cells = [[row[0], ratio, *row[1:]] for row, ratio in zip(table.cells, shown[0], strict=True)]
    headings = ["coef", "exp(coef)", "se(coef)", table.headings[2][0], *table.headings[3:]]
    table = table._replace(headings=headings, cells=cells)
    headings = ["exp(coef)", "exp(-coef)", "lower .95", "upper .95"]
    limits = TableBlock("", headings, list(zip(*shown, strict=True)), names)
    return [table, limits, _test_block(chosen)]


def _test_block(chosen: Estimates) -> Block:
    """The concordance, and the tests that all the coefficients are zero."""
    state, statistics = chosen.state, chosen.state.statistics
    if not state.edf:
        return Text([f"Null model: log-likelihood= {number(statistics.log_likelihood, 7)}"])
    share, error = concordance_of(state, state.workings.rows.linear_predictor, state.frame.weights)
    lines, likelihood = [f"Concordance= {share:.3f}  (se = {error:.3f})"], likelihood_of(state)
    null = cast(Summed, likelihood.rows.sums(np.zeros(len(likelihood.fit.coefficients))))
    lines.append(chi_square_line("Likelihood ratio test", null.deviance - statistics.deviance, state.edf))
    if state.method.bayesian:
        return Text(lines)
    if (finite := np.isfinite(chosen.values)).any():
        chisq = wald(chosen.values[finite], chosen.root[finite])
        lines.append(chi_square_line("Wald test            ", chisq, finite.sum()))
    score = float(null.score @ np.linalg.solve(null.information, null.score))
    lines.append(chi_square_line("Score (logrank) test ", score, state.edf))
    if chosen.name or likelihood.family.is_sampled:
        lines.append("  (Only Wald's test has robust errors. The others take the rows as independent.)")
    return Text(lines)


def _parametric_blocks(chosen: Estimates) -> list[Block]:
    """The coefficients and the logarithm of the scale, then the scale and the log-likelihood."""
    state, statistics = cast(RegressionState, chosen.state), chosen.state.statistics
    names, log = list(state.design.column_names), statistics["log_scale"]
    tests, has_scale = np.array(chosen.tests())[:, : len(names)], state.family.extra_parameters
    if has_scale and not chosen.name:
        se = np.linalg.norm(statistics["scale_root"])
        names.append("Log(scale)")
        tests = np.column_stack([tests, [log, se, log / se, 2 * ndtr(-abs(log / se))]])
    scale = f"Scale{'=' if has_scale else ' fixed at'} {number(math.exp(log), 3)}"
    likelihood = f"Loglik(model)= {statistics.log_likelihood:.1f}"
    lines = [f"{state.family.name.title()} distribution", scale, likelihood]
    if state.design.intercept and state.edf > 1:
        lines[-1] += f"   Loglik(intercept only)= {-statistics.null_deviance / 2:.1f}"
        lines.append(chi_square_line("Chisq", statistics.null_deviance - statistics.deviance, state.edf - 1))
    return [_table(chosen, names, tests, "Coefficients:"), Text(lines)]


def _hazard_notes(state: RegressionState) -> list[str]:
    """A note if proportional hazards clearly fail, or if sampling weights leave the errors in doubt."""
    if likelihood_of(state).family.is_sampled:  # the test would take the weights for counts
        doubt = "The weights are not whole, but REML and the standard errors take them as counts."
        remedy = 'For sampling weights, scale them to a mean of 1 and use cov="HC0".'
        return [f"{doubt} {remedy}"] if state.method.bayesian else []
    if state.family.name != "cox":
        return []
    p = proportional_hazards(state)["p_value"]
    terms = p.index[:-1][p.to_numpy()[:-1] * (len(p) - 1) < CLEARLY]  # by Bonferroni's inequality
    if not (len(terms) or p.iloc[-1] < CLEARLY):
        return []
    where = f" in {listing(terms)}" if len(terms) else ""
    return [
        f"The hazards are clearly not proportional{where}, so a hazard ratio is an average over the time of "
        'follow-up. See proportional_hazards() and plot("schoenfeld"). Put such a factor in strata(), or '
        "split the rows in time with Surv(start, stop, status)."
    ]
