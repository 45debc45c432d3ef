"""Finds the functions from ``env`` whose value in a row depends on the other rows, as a z-score's does."""

from dataclasses import replace
from typing import Any

import numpy as np

from formulasmooth._base.errors import Error, held_warnings
from formulasmooth._formula.env import alike, fingerprint
from formulasmooth._formula.evaluate import Evaluator
from formulasmooth._formula.language.formula import Expression
from formulasmooth._formula.language.syntax import Node
from formulasmooth._formula.values import PER_ROW, Factor, take


def row_by_row(node: Node, evaluator: Evaluator, same_levels: bool = True) -> bool:
    """Whether four subsets of the rows, each evaluated alone, get the same values as in the whole table."""
    table = evaluator.table.select(evaluator.columns_in(node))
    whole: Any = evaluator(node)
    if isinstance(whole, Factor) and not same_levels:
        whole = replace(whole, levels=whole.labels, kind="text")
    rows = np.arange(len(table))
    for part in (rows[:1], rows[-1:], rows[::2], rows[len(rows) // 2 :][::-1]):
        alone = Evaluator(evaluator.formula, table.take(part), evaluator.env, evaluator.learnt)(node)
        if not (alike(take(whole, part), alone) if isinstance(whole, PER_ROW) else alone == whole):
            return False
    return True


def calls_across_rows(evaluator: Evaluator, parts: tuple[Expression, ...]) -> dict[str, bytes]:
    """For each call whose values depend on other rows, the fingerprint of its arguments at the fit."""
    found = {}
    for node in (node for part in parts for node in part.node.walk() if node.kind == "call"):
        if not callable(evaluator.env.get(node.value)) or node.key in evaluator.learnt.calls:
            continue
        # The user did not ask for these trials, so their warnings would only confuse.
        with np.errstate(all="ignore"), held_warnings():
            try:
                passed = row_by_row(node, evaluator, same_levels=False)
            except Error:
                passed = False
            if not passed:
                found[node.key] = fingerprint(list(map(evaluator, node.args)))
    return found
