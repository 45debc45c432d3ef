"""What ``print(fit)`` shows: the call, and the coefficients or the settings. R: ``print``."""

from collections.abc import Iterator
from typing import cast

from formulasmooth._families.joint import JointFamily
from formulasmooth._report.blocks import Block, Facts, TableBlock, Text
from formulasmooth._report.numbers import degrees, number, together
from formulasmooth._report.summary import Summary
from formulasmooth._state.coefficients import Coefficients
from formulasmooth._state.fit import FitState, parts_of
from formulasmooth._state.method import Feature
from formulasmooth._state.regression import RegressionState

MOST_COEFFICIENTS = 60  # more fill a screen, and fit.coef has them all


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
    """A few lines that need no pass over the rows."""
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
