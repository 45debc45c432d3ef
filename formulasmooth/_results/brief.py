"""What ``print(fit)`` shows: the call, and the coefficients or the settings. R: ``print``."""

from formulasmooth._report.blocks import Block, Facts, TableBlock, Text
from formulasmooth._report.numbers import degrees, number, together
from formulasmooth._report.summary import Summary
from formulasmooth._state.fit import FitState
from formulasmooth._state.regression import RegressionState

MOST_COEFFICIENTS = 60  # more fill a screen, and fit.coef has them all


def brief(state: FitState) -> Summary:
    """A few lines that need no pass over the rows."""
    blocks: list[Block] = [Text([str(state.call)], "Call:")]
    facts = [("Method", state.method.name)] * bool(state.method.name)
    facts += [state.tuning.setting()] if state.tuning else []
    if isinstance(state, RegressionState):
        if state.coefficients and (names := state.design.column_names[:MOST_COEFFICIENTS]):
            more = len(state.design.column_names) - len(names)
            footer = [f"and {more:,} more"] if more else []
            estimates = state.coefficients.estimates[: len(names)]
            cells = [text.replace("NaN", "NA") for text in together(estimates)]
            blocks.append(TableBlock("Coefficients:", names, [cells], footer=footer))
        if not state.method.additive_errors:
            facts.append(("Family", f"{state.family.name}, with the {state.family.link.name} link"))
        if state.coefficients:
            facts += [(term.name, f"edf {term.edf:.2f}") for term in state.coefficients.smooths]
        if not (state.method.lazy or state.method.unpenalised):
            facts.append(("Effective df", degrees(state.edf)))
    for name, value in state.predictor.table_rows().items():
        facts.append((name, value if isinstance(value, str) else number(value)))
    return Summary([*blocks, Facts([*facts, ("Rows", f"{state.n:,}")])])
