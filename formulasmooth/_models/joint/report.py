"""The blocks of a joint fit's summary, laid out as glmmTMB's are."""

import math
from typing import cast

import numpy as np

from formulasmooth._base.errors import listing
from formulasmooth._families.joint import JointFamily
from formulasmooth._report.blocks import Block, TableBlock, Text
from formulasmooth._report.numbers import number
from formulasmooth._report.summary import coefficient_table, with_one_legend
from formulasmooth._state.additive import AdditivePredictor
from formulasmooth._state.estimates import Estimates
from formulasmooth._state.regression import RegressionState

TITLES = {"": "Conditional model:", "zero": "Zero-inflation model:", "dispersion": "Dispersion model:"}


def criteria_block(state: RegressionState) -> Block:
    """The information criteria of a fit by maximum likelihood."""
    statistics, misfit = state.statistics, -2 * state.statistics.log_likelihood
    numbers = statistics.information(2), statistics.information(np.log(state.n)), -misfit / 2, misfit
    cells = [*(f"{value:.1f}" for value in numbers), f"{state.df_residual:.0f}"]
    return TableBlock("", ["AIC", "BIC", "logLik", "-2*log(L)", "df.resid"], [cells])


def part_blocks(state: RegressionState, chosen: Estimates) -> list[Block]:
    """A table of the ordinary coefficients of each linear predictor, and then the constant parameters."""
    family, design = cast(JointFamily, state.family), state.design
    places, tests = dict(cast(AdditivePredictor, state.predictor).places), chosen.tests()
    scales = {"": family.link.name, "zero": "logit"}
    scales["dispersion"] = f"log of {family.parameters[0].name}" if family.parameters else ""
    tables = []
    for name, part in {"": design, **design.parts}.items():
        own = slice(start := places[name].start, start + len(part.column_names))
        title = "Hurdle model:" if name == "zero" and family.zeros == "hurdle" else TITLES[name]
        title = title.replace(
            ":", f" ({scales[name]}{' of the chance of a zero' if title.startswith('H') else ''}):"
        )
        letter = "z" if math.isinf(chosen.df) else "t"
        if part.column_names:
            estimate, error, statistic, p = (column[own] for column in tests)
            tables.append(
                coefficient_table(
                    part.column_names,
                    estimate,
                    error,
                    statistic,
                    p,
                    letter=letter,
                    title=title if design.parts else "Coefficients:",
                )
            )
    blocks: list[Block] = [*with_one_legend(tables)]
    lines = [f"{name.title()}: {number(value)}" for name, value in family.constants.items()]
    lines += [f"Standard errors: {chosen.name}"] if chosen.name else []
    return [*blocks, Text(lines)] if lines else blocks


def limit_notes(state: RegressionState) -> list[str]:
    """A note for each part whose likelihood has no maximum, so that the fit is at its limit."""
    own, notes = state.linear.coefficients, []
    if infinite := [name for name, value in zip(own.names, own.estimates, strict=True) if math.isinf(value)]:
        notes.append(
            f"The likelihood has no maximum in {listing(infinite)}, so there is no finite estimate. The "
            "rest of the fit is its limit. Drop or coarsen the term or the part, or test it with fs.anova."
        )
    return notes
