"""``survfit``: survival curves by group, with no model."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from formulasmooth._base import Deferred, Error, Positions, Undefined, example_rows, listing, warn
from formulasmooth._base.memory import require_memory
from formulasmooth._formula import ModelFrame, Variable, label, learn_grouping
from formulasmooth._models.survival import product_limit
from formulasmooth._models.survival.product_limit import ProductLimit, StepCurve, logrank
from formulasmooth._models.survival.risk_sets import RiskSets, causes_of, require_follow_up, strata_of
from formulasmooth._report import Summary, TableBlock, Text, degrees, together
from formulasmooth._report.numbers import chi_square_line
from formulasmooth._results import Fit
from formulasmooth._state import Call, Feature, FitState, InMemory, Method, NominalFamily, Statistics

MOST_TESTED = 100  # groups; the summary of more leaves out their test
NO_MODEL = "It only describes each group. See its survival() and logrank(), or fit fs.coxph."
LACKS = Feature.MODEL, Feature.FITTED_MEAN, Feature.HAT_VALUES, Feature.STANDARD_ERRORS


def _plots(state: FitState) -> dict[str, Any]:
    from formulasmooth._models.survival.plots import plot_estimate  # matplotlib is slow to import

    return {"fit": plot_estimate}


METHOD = Method(plots=_plots, lacks=dict.fromkeys(LACKS, NO_MODEL))


def survfit(
    formula: str, data: Any, *, weights: Any = None, env: Mapping[str, Any] | None = None
) -> "SurvivalCurves":
    """Estimate a Kaplan-Meier curve for each group. R: ``survival::survfit``.

    >>> fit = fs.survfit("Surv(time, status) ~ sex", fs.datasets.load("lung"))
    >>> fit.quantiles(0.5)["estimate"].tolist(), round(float(fit.logrank()["chisq"]), 1)
    ([426.0, 270.0], 10.3)

    Parameters
    ----------
    formula : str
        The response is as for ``coxph``. For competing risks, the status is a factor whose first level is
        censoring. Each combination of the variables on the right is a group, and ``~ 1`` gives one curve.
        A variable in ``strata()`` makes groups too, but the log-rank test then compares only within it.
    data, env
        As for ``lm``, but in memory.
    weights : str, Series or array, optional
        Whole numbers count rows. As in R, any others are sampling weights, and make the errors robust.
    """
    if isinstance(formula, Fit):
        raise Error("survfit takes a formula. For the curves of a model, use fit.survival(new).")
    source = InMemory.of(Call.of(survfit, formula, data, weights, env), response="timed", baseline=True)
    frame, design = source.frame, source.design
    if matrices := [*design.offsets, *(own.name for own in design.variables if len(own.suffixes) > 1)]:
        raise Error(f"survfit has a curve for each group, and {listing(matrices)} makes none. Use fs.coxph.")
    require_follow_up(frame)
    strata = [Variable(own.name, (), own.levels) for own in filter(None, [design.strata])]
    codes, groups = _groups(frame, [*design.variables, *strata])
    predictor = ProductLimit(RiskSets.of(frame, codes), frame.y[:, 2], groups, codes)
    statistics = Statistics(source.n, NominalFamily("product limit"), Deferred.of(None))
    return SurvivalCurves(FitState(source=source, method=METHOD, predictor=predictor, statistics=statistics))


def _groups(frame: ModelFrame, variables: Sequence[Variable]) -> tuple[Positions, pd.DataFrame]:
    """Each row's group, and a frame with the labels of each."""
    if not variables:
        return np.zeros(len(frame.rows), np.intp), pd.DataFrame(index=range(1))
    rows, strata = frame.rows, frame.design.strata
    values = rows.values | ({strata.name: rows.codes(strata)} if strata else {})
    codes, labels = learn_grouping("", [own.name for own in variables], values)[1], {}
    for own in variables:
        found = values[own.name][example_rows(codes)]
        levels = pd.Index(own.levels or ())
        labels[own.name] = levels[found] if own.levels else pd.to_numeric(found, downcast="integer")
    return codes, pd.DataFrame(labels)


class SurvivalCurves(Fit):
    """Kaplan-Meier curves. A table has the groups' labels, and a row for each group and then each time.

    With competing risks, survival is the chance of no event of any cause.
    """

    @property
    def _estimate(self) -> ProductLimit:
        return cast(ProductLimit, self._state.predictor)

    def _table(self, blocks: Any, columns: Sequence[str]) -> pd.DataFrame:
        return product_limit.table_of(self._estimate.groups, blocks, columns).reset_index(drop=True)

    def _times(self, times: Any) -> list[Any]:
        """Those of each group."""
        sets, spans = self._estimate.sets, self._estimate.spans
        if times is None:
            return [sets.times[span][sets.deaths[span] > 0] for span in spans]
        product_limit.require_table(len(given := product_limit.read_times("times", times)) * len(spans))
        return [given] * len(spans)

    def survival(self, times: Any = None, *, level: float = 0.95) -> pd.DataFrame:
        """The chance of no event by each time. R: ``summary(fit, times)``.

        The columns are ``time``, ``at_risk``, ``estimate``, ``std_error``, ``lower`` and ``upper``. The
        limits have the coverage ``level``, and are made on the log scale from Greenwood's errors. By default
        the ``times`` are those of each group's events. After its follow-up, a curve is NaN unless it is 0.
        """
        own, blocks = self._estimate, []
        for group, (curve, at) in enumerate(zip(own.curves, self._times(times), strict=True)):
            blocks.append(np.column_stack([at, own.at_risk(group, at), curve.at(at, level)]))
        return self._table(blocks, ["time", "at_risk", *product_limit.ESTIMATES])

    def incidence(self, times: Any = None, *, level: float = 0.95) -> pd.DataFrame:
        """The chance that each cause has struck first, by Aalen and Johansen's estimate.

        The arguments are those of ``survival``. There is a row for each ``cause`` at each ``time``.
        """
        causes = causes_of(self._state.design)[1:] or ["event"]
        by_cause: list[list[StepCurve]] = [self._estimate.incidence(j + 1) for j in range(len(causes))]
        blocks = []
        for at, *of_group in zip(self._times(times), *by_cause, strict=True):
            values = np.stack([curve.at(at, level) for curve in of_group], axis=1)
            blocks.append(np.column_stack([np.repeat(at, len(causes)), values.reshape(-1, values.shape[2])]))
        table = self._table(blocks, ["time", *product_limit.ESTIMATES])
        table.insert(table.columns.get_loc("estimate"), "cause", np.resize(causes, len(table)), True)
        return table

    def quantiles(self, p: Any = 0.5, *, level: float = 0.95) -> pd.DataFrame:
        """The time by which the share ``p`` has had an event: ``p``, ``estimate``, ``lower`` and ``upper``.

        Each is NaN if the curve, or its limit, stays higher. R: ``quantile``.
        """
        shares = product_limit.read_shares(p)
        blocks = [np.column_stack([shares, own.quantiles(shares, level)]) for own in self._estimate.curves]
        return self._table(blocks, product_limit.QUANTILES)

    def restricted_mean(self, time: Any, *, level: float = 0.95) -> pd.DataFrame:
        """The mean time without an event from zero up to ``time``, with its limits. R: ``print(rmean=)``."""
        own, (end, *more) = self._estimate, product_limit.read_times("time", time)
        if more or end <= 0:
            raise Error(f"time must be one positive time, not {time!r}.")
        if short := [curve.times[-1] for curve in own.curves if curve.times[-1] < end and not curve.is_final]:
            warn(f"A group's follow-up ends at {min(short):g}. Its curve is taken as level up to {end:g}.")
        means, errors = own.restricted_means(end)
        half = product_limit.multiple_of(level) * errors
        rows = np.column_stack([np.full(len(means), end), means, errors, means - half, means + half])
        return self._table(rows[:, None], ["time", *product_limit.ESTIMATES])

    def logrank(self) -> pd.Series:
        """The test that all groups have one curve: ``chisq``, ``df`` and ``p_value``. R: ``survdiff``."""
        frame, design = self._state.frame, self._state.design
        codes, groups = _groups(frame, design.variables)
        if reason := self._why_no_test(len(groups)):
            raise Undefined(f"{self._state.call} has no log-rank test. {reason}")
        sets, count = RiskSets.of(frame, strata_of(frame.rows)).at_events(), len(groups)
        require_memory(4 * count * (len(sets.times) + count), "A log-rank test", "Use fewer groups.")
        chisq, df = logrank(sets, codes)
        p_value = chdtrc(df, chisq) if df else np.nan
        return pd.Series({"chisq": chisq, "df": df, "p_value": p_value}, name="logrank")

    def _why_no_test(self, groups: int) -> str:
        if groups < 2 or not self._state.design.variables:
            return "It needs two or more groups, as in 'Surv(time, status) ~ arm'."
        if causes_of(self._state.design)[2:]:
            return 'To compare the hazards of one cause, write Surv(time, status == "cause").'
        if not self._estimate.are_counts:
            return "With sampling weights, use Wald's test in the summary of fs.coxph."
        return "" if self._estimate.sets.events.any() else "There are no events."

    def summary(self) -> Summary:
        """Each group's rows, events and median with its limits, and the log-rank test. R: ``print``."""
        own, causes = self._estimate, causes_of(self._state.design)
        groups = own.groups.to_dict("records")
        names = [", ".join(f"{name}={label(value)}" for name, value in row.items()) for row in groups]
        counted = True, *(own.status == cause for cause in range(1, max(2, len(causes))))
        counts = np.transpose([np.bincount(own.codes, own.sets.weights * rows) for rows in counted])
        medians = self.quantiles()[list(product_limit.QUANTILES[1:])].to_numpy()
        cells = [
            [*map(degrees, row), *(text.replace("NaN", "NA") for text in together(median))]
            for row, median in zip(counts, medians, strict=True)
        ]
        headings = ["n", *(causes[1:] or ["events"]), "median", "0.95LCL", "0.95UCL"]
        lines = [f"Censored: {causes[0]}. The median is of the time to any event."] if causes else []
        if len(names) <= MOST_TESTED and not self._why_no_test(len(names)):
            lines.append(chi_square_line("Log-rank test", *self.logrank()[["chisq", "df"]]))
        table = TableBlock("", headings, cells, names or [""])
        return self._summary(table, Text(lines + self._dropped_lines()))
