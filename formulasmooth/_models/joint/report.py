"""The blocks of a joint fit's summary, laid out as glmmTMB's are, and its notes on estimates at a limit."""

from typing import cast

import numpy as np

from formulasmooth._base import listing
from formulasmooth._families import JointFamily
from formulasmooth._families.student_t import DF
from formulasmooth._families.tweedie import POWER
from formulasmooth._report import Block, TableBlock, Text, coefficient_table, number
from formulasmooth._report.summary import with_one_legend
from formulasmooth._state import AdditivePredictor, Estimates, RegressionState, parts_of

TITLES = {"": "Conditional", "zero": "Zero-inflation", "hurdle": "Hurdle", "dispersion": "Dispersion"}
AT_LIMIT = 40.0  # the linear predictor of a part that is at its limit in every row; its inverse logit is 1
POISSON = "The counts vary no more than Poisson counts, so theta is infinite and this is the Poisson fit."
OF_CONSTANTS = {
    ("theta", np.inf): f'{POISSON} Use family="poisson".',
    ("theta", 0.0): "The positive counts are so skewed that theta goes to 0, and the mean before truncation "
    "with it. They then have the logarithmic distribution, and the slopes and predictions are its own.",
    ("power", POWER.least): f"The power is at its lower bound, {POWER.least}, as it is for counts. For "
    'those, use "poisson" or "negative_binomial"; otherwise give power=.',
    ("power", POWER.most): f"The power is at its upper bound, {POWER.most}, as it often is without zeros. "
    'Use "gamma", with hurdle= for any zeros.',
}
OF_TAILS = {  # these are ordinary outcomes, which need no warning
    ("df", np.inf): "The tails are no heavier than normal ones, so df is infinite: this is the normal fit.",
    ("df", DF.least): f"The tails are so heavy that df is at its lower bound, {DF.least}.",
}
OF_PARTS = {
    ("zero", -AT_LIMIT): "The chance of an extra zero goes to 0 in every row, so the zero part has no "
    "finite estimates and the rest is the fit without it. Leave out zero=.",
    ("hurdle", -AT_LIMIT): "The response is never 0, so the hurdle has no finite estimates. The rest is the "
    "fit of a family that cannot give 0.",
    ("dispersion", AT_LIMIT): f'{POISSON} Use family="poisson", without dispersion=.',
}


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
        if own.least < state.family.constants.get(own.name, np.nan) < own.most:
            slope = own.slopes(predictor.estimates[places[own.name]])[0].item()
            out[own.name] = slope * float(np.linalg.norm(predictor.root[places[own.name]]))
    return {name: error for name, error in out.items() if error > 0}


def limit_notes(state: RegressionState, tails: bool = True) -> list[str]:
    """A note for each constant and each part that is at a limit, and one for any separation."""
    if not state.family.is_joint:
        return []
    family, own = cast(JointFamily, state.family), state.linear.coefficients
    known = OF_CONSTANTS | OF_TAILS if tails else OF_CONSTANTS
    notes = [known[pair] for pair in family.values.items() if pair in known and pair[0] not in family.given]
    infinite = np.isinf(own.estimates)
    for name, span in cast(AdditivePredictor, state.predictor).places:
        if name not in state.design.parts or not state.design.parts[name].intercept:
            continue
        if note := OF_PARTS.get((family.zeros if name == "zero" else name, own.basis_estimates[span.start])):
            notes.append(note)
            infinite[span] = False
    if family.values.get("theta") == 0:
        infinite[: int(state.design.intercept)] = False
    if infinite.any():
        notes.append(
            "Separation: the fitted mean, chance of a zero or dispersion goes to the end of its range in "
            "some rows, as when a level has only zeros or none, so there is no finite estimate for "
            f"{listing(np.array(own.names)[infinite].tolist())}. The other estimates and the predictions are "
            "those of that limit. Drop or coarsen the term that separates, or test it with fs.anova."
        )
    return notes
