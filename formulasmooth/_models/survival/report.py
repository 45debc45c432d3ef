"""The blocks and the notes of a survival model's summary, laid out as in R's survival."""

import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from scipy.special import chdtrc, ndtr

from formulasmooth._base import listing
from formulasmooth._engine import Summed
from formulasmooth._models.survival.proportional import proportional_hazards
from formulasmooth._models.survival.rows import concordance_of, likelihood_of
from formulasmooth._report import Block, TableBlock, Text, degrees, number, p_values, together
from formulasmooth._report.summary import coefficient_table
from formulasmooth._smoothing import wald
from formulasmooth._state import Estimates
from formulasmooth._state.regression import RegressionState

CLEARLY = 0.01  # the chance of the note on proportional hazards, if they hold, is at most twice this


def _table(chosen: Estimates, names: Sequence[str], tests: Any, title: str) -> TableBlock:
    """R's table of the estimates and their tests, with the kind of the errors unless it is the usual one."""
    table = coefficient_table(names, np.asarray(tests), chosen.df, title)
    if (name := chosen.name or chosen.state.method.errors) == "classical":
        return table
    return table._replace(footer=[*table.footer, f"Standard errors: {name}"])


def ratio_blocks(chosen: Estimates) -> list[Block]:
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


def test_line(name: str, chisq: float, df: float) -> str:
    """A chi-square test, as R's survival prints one."""
    [p] = p_values([chdtrc(df, chisq := max(chisq, 0))], 1)
    return f"{name}= {number(chisq)} on {degrees(df)} df,   p={p}"


def _test_block(chosen: Estimates) -> Block:
    """The concordance, and the tests that all the coefficients are zero."""
    state, statistics = chosen.state, chosen.state.statistics
    if not state.edf:
        return Text([f"Null model: log-likelihood= {number(statistics.log_likelihood, 7)}"])
    share, error = concordance_of(state, state.workings.rows.linear_predictor, state.frame.weights)
    lines, likelihood = [f"Concordance= {share:.3f}  (se = {error:.3f})"], likelihood_of(state)
    null = cast(Summed, likelihood.rows.sums(np.zeros(len(likelihood.fit.coefficients))))
    lines.append(test_line("Likelihood ratio test", null.deviance - statistics.deviance, state.edf))
    if state.method.bayesian:
        return Text(lines)
    if (finite := np.isfinite(chosen.values)).any():
        chisq = wald(chosen.values[finite], chosen.root[finite])
        lines.append(test_line("Wald test            ", chisq, finite.sum()))
    score = float(null.score @ np.linalg.solve(null.information, null.score))
    lines.append(test_line("Score (logrank) test ", score, state.edf))
    if chosen.name or likelihood.family.is_sampled:
        lines.append("  (Only Wald's test has robust errors. The others take the rows as independent.)")
    return Text(lines)


def parametric_blocks(chosen: Estimates) -> list[Block]:
    """The coefficients and the logarithm of the scale, then the scale and the log-likelihood."""
    state, statistics = cast(RegressionState, chosen.state), chosen.state.statistics
    names, log = list(state.design.column_names), statistics["log_scale"]
    tests, has_scale = np.array(chosen.tests())[:, : len(names)], state.family.extra_parameters
    if has_scale and not chosen.name:
        se = np.linalg.norm(statistics["scale_root"])
        names.append("Log(scale)")
        tests = np.column_stack([tests, [log, se, log / se, 2 * ndtr(-abs(log / se))]])
    lines = [
        f"{state.family.name.title()} distribution",
        f"Scale{'=' if has_scale else ' fixed at'} {number(math.exp(log), 3)}",
        f"Loglik(model)= {statistics.log_likelihood:.1f}",
    ]
    if state.design.intercept and state.edf > 1:
        lines[-1] += f"   Loglik(intercept only)= {-statistics.null_deviance / 2:.1f}"
        lines.append(test_line("Chisq", statistics.null_deviance - statistics.deviance, state.edf - 1))
    return [_table(chosen, names, tests, "Coefficients:"), Text(lines)]


def hazard_notes(state: RegressionState) -> list[str]:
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
