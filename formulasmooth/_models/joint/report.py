"""The blocks of a joint fit's summary, laid out as glmmTMB's are."""

import math
from typing import cast

import numpy as np

from formulasmooth._families import JointFamily
from formulasmooth._report import Block, TableBlock, Text, number
from formulasmooth._report.summary import coefficient_table, with_one_legend
from formulasmooth._state import Estimates, parts_of
from formulasmooth._state.additive import AdditivePredictor
from formulasmooth._state.regression import RegressionState

TITLES = {"": "Conditional", "zero": "Zero-inflation", "hurdle": "Hurdle", "dispersion": "Dispersion"}


def criteria_block(state: RegressionState) -> Block:
    """The information criteria of a fit by maximum likelihood."""
    statistics, misfit = state.statistics, -2 * state.statistics.log_likelihood
    numbers = statistics.information(2), statistics.information(np.log(state.n)), -misfit / 2, misfit
    cells = [*(f"{value:.1f}" for value in numbers), f"{state.df_residual:.0f}"]
    return TableBlock("", ["AIC", "BIC", "logLik", "-2*log(L)", "df.resid"], [cells])


def part_blocks(state: RegressionState, chosen: Estimates) -> list[Block]:
    """A table of the ordinary coefficients of each linear predictor, and then the constant parameters."""
    family, design = cast(JointFamily, state.family), state.design
    tables, tests = [], np.array(chosen.tests())
    for part in parts_of(state):
        kind = TITLES[family.zeros if part.name == "zero" else part.name]
        if names := part.design.column_names:
            title = f"{kind} model ({family.scale_of(part.name)}):" if design.parts else "Coefficients:"
            tables.append(coefficient_table(names, tests[:, part.matrix], chosen.df, title))
    lines, errors = [f"Standard errors: {chosen.name}"] if chosen.name else [], constant_errors(state)
    for name, value in family.constants.items():
        remark = f" (std. error {number(errors[name], 3)})" if name in errors and not chosen.name else ""
        lines.append(f"{name.title()}: {number(value)}{' (given)' if name in family.given else remark}")
    return [*with_one_legend(tables), *([Text(lines)] if lines else [])]


def constant_errors(state: RegressionState) -> dict[str, float]:
    """The standard error of each finite constant parameter that is estimated with the coefficients."""
    predictor, out = cast(AdditivePredictor, state.predictor), {}
    places = dict(predictor.places)
    for own in state.family.parameters:
        if own.least < state.family.constants.get(own.name, math.nan) < own.most:
            slope = own.slopes(predictor.estimates[places[own.name]])[0].item()
            out[own.name] = slope * float(np.linalg.norm(predictor.root[places[own.name]]))
    return {name: error for name, error in out.items() if error > 0}
