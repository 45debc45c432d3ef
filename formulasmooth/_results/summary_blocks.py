"""What fits print alike: a regression's residuals and hat values, and the few lines of ``print(fit)``."""

import textwrap
from collections.abc import Iterator
from typing import cast

import numpy as np
import pandas as pd

from formulasmooth._families import JointFamily
from formulasmooth._report import Block, Facts, TableBlock, Text, degrees, number, together
from formulasmooth._report.leverage import hat_facts, influence_fact
from formulasmooth._report.summary import Summary, quartile_table
from formulasmooth._smoothing import is_correlated, one_minus
from formulasmooth._state import Coefficients, Feature, FitState, RegressionState, parts_of

ROUGH_SHARE, ROUGH_EDF = 1 / 8, 20  # a fit below both this share of its rows and this edf follows no noise
NO_LEVERAGE = (
    "Hat values are left out, as they need a dense matrix of all the levels outside the largest factor. "
    "Ask for fit.hatvalues to have them computed."
)
LISTED_UP_TO = 5  # with so few residual degrees of freedom, R lists the residuals and not their quartiles
MOST_COEFFICIENTS = 60  # more fill a screen, and fit.coef has them all


def residual_summary(state: RegressionState) -> Block:
    """The weighted residuals, as R's summary of an ``lm`` shows them."""
    totals = state.source.totals
    title = "Weighted Residuals:" if totals.lightest < totals.heaviest else "Residuals:"
    if state.df_residual == 0:
        return Text([f"ALL {state.n} residuals are 0: no residual degrees of freedom!"], title)
    if state.df_residual > LISTED_UP_TO:
        return quartile_table(title, state.statistics.quartiles["residuals"])
    residuals = state.workings.reduce(lambda rows: rows.source.series(rows.pearson, "residuals"), pd.concat)
    return TableBlock(title, [str(label) for label in residuals.index], [together(residuals.to_numpy())])


def leverage_summary(state: RegressionState) -> list[Block]:
    """Effective degrees of freedom, hat values, the most influential rows and the estimated errors."""
    if not state.statistics.quick_hat_values:
        return [Text([f"Effective df: {state.edf:,.0f}", *textwrap.wrap(NO_LEVERAGE)])]
    title = f"Effective degrees of freedom: {degrees(state.edf)} (trace of the hat matrix)"
    quartiles, leverage = state.statistics.quartiles["hat"], state.statistics.leverage
    facts = [*hat_facts(quartiles, leverage), influence_fact(leverage)]
    if Feature.FITTED_MEAN in state.method.lacks:
        return [Facts(facts, title)]
    loocv, gcv = number(state.statistics.loocv), "" if state.family.is_joint else number(state.statistics.gcv)
    if np.isnan(state.statistics.loocv):
        alone = state.family.is_linear or state.workings.reduce(
            lambda rows: np.isnan(one_minus(rows.observation_hat)).any(), any
        )
        reason = "a row has hat value 1" if alone else "a left-out mean is outside the family's range"
        loocv = f"undefined, as {reason}"
    if not state.method.additive_errors:
        loocv, gcv = f"{loocv} (one step, response scale)", gcv and f"{gcv} (deviance)"
    return [Facts([*facts, ("Leave-one-out MSE", f"{loocv},  GCV: {gcv}" if gcv else loocv)], title)]


def correlation_notes(state: RegressionState) -> list[str]:
    """A note for the summary of a fit whose smoothness was chosen from the data, if it follows such noise."""
    rows, y, weights, edf = state.frame.rows, state.y, state.smoother.weights, state.edf
    if edf < min(ROUGH_SHARE * len(y), ROUGH_EDF):
        return []
    names, x, groups, _ = rows.coordinates()
    levels = np.zeros(len(y), dtype=np.intp) if groups is None else groups
    smoothed = {name: rows.values[name] for smooth in state.design.smooths for name in smooth.variables}
    for name, column in (smoothed or dict(zip(names, x.T, strict=True))).items():
        if column.dtype.kind == "f" and is_correlated(column, levels, y, weights):
            return [
                f"The errors appear to be serially correlated along {name}. The search takes such noise for "
                f"signal, so the fit (edf {edf:.1f}) is probably too rough, and sigma and the intervals too "
                f'small. For the trend alone, use fs.gam with correlation="ar1({name})", or with '
                f'"ar1({name} | id)" for several series. It estimates the curve and the correlation together.'
            ]
    return []


def _coefficient_blocks(state: RegressionState, coefficients: Coefficients) -> Iterator[Block]:
    """Those of the mean's model matrix, and of each other part's."""
    for part, design, columns in parts_of(state):
        if names := design.column_names[:MOST_COEFFICIENTS]:
            more, estimates = len(design.column_names) - len(names), coefficients.estimates[columns]
            cells = [text.replace("NaN", "NA") for text in together(estimates[: len(names)])]
            scale = f" for the {cast(JointFamily, state.family).scale_of(part)}" if part else ""
            footer = [f"and {more:,} more"] if more else []
            yield TableBlock(f"Coefficients{scale}:", names, [cells], footer=footer)


def brief(state: FitState) -> Summary:
    """The call, and the coefficients or the settings, with no pass over the rows. R: ``print``."""
    blocks: list[Block] = [Text([str(state.call)], "Call:")]
    facts = [("Method", state.method.name)] * bool(state.method.name)
    facts += [state.tuning.setting()] if state.tuning else []
    if isinstance(state, RegressionState):
        if state.coefficients:
            blocks += _coefficient_blocks(state, state.coefficients)
        if Feature.FITTED_MEAN in state.method.lacks:
            facts.append(("Model", state.family.description))
        elif not state.method.additive_errors:
            facts.append(("Family", f"{state.family.name}, with the {state.family.link.name} link"))
        if state.family.is_joint:
            facts += [(name.title(), number(value)) for name, value in state.family.constants.items()]
        if state.coefficients:
            facts += [(term.name, f"edf {term.edf:.2f}") for term in state.coefficients.smooths]
        if not (state.method.lazy or state.method.unpenalised):
            facts.append(("Effective df", degrees(state.edf)))
    for name, value in state.predictor.table_rows().items():
        facts.append((name, value if isinstance(value, str) else number(value)))
    return Summary([*blocks, Facts([*facts, ("Rows", f"{state.n:,}")])])
