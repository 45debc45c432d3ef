"""Reads ``correlation=``, such as ``"ar1(time | id)"``, and finds each row's series and time."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._base import Error, Positions, listing
from formulasmooth._formula.design import DesignRows
from formulasmooth._formula.groups import Grouping, learn_grouping
from formulasmooth._formula.language.expand import combination
from formulasmooth._formula.language.formula import Expression, Formula, SeriesCall
from formulasmooth._formula.language.syntax import read_formula
from formulasmooth._formula.table import Table
from formulasmooth._formula.untidy import refuse_lookalikes, refuse_unparsed
from formulasmooth._formula.values import Factor, take, vector

FORMS = (
    'correlation is "ar1(time | id)", "ar1(time)" for one series, "exchangeable(id)", '
    '"unstructured(visit | id)" or "independence(id)"'
)


def with_series(parsed: Formula, text: Any, names: tuple[str, ...]) -> Formula:
    """The formula with the variables of a correlation, which a fit needs and a prediction does not."""
    if text is None:
        return parsed
    if not isinstance(text, str) or "(" not in text or "~" in text:
        raise Error(f"{FORMS}, with the names of your own columns, and not {text!r}.")
    written = f"{parsed.written}; correlation {text}"
    read_formula(f"~ {text}")  # so that an error in its syntax underlines its own text
    call = read_formula("~".rjust(len(written) - len(text)) + text)[1]
    inside = call.args[0] if call.kind == "call" and call.keywords == (None,) else call
    sides = inside.args if (inside.kind, inside.value) == ("chain", ("|",)) else (inside,)
    counts = {"ar1": (1, 2), "exchangeable": (1,), "unstructured": (2,), "independence": (1,)}
    if inside is call or len(sides) not in counts.get(call.value, ()):
        raise call.fault(f"{FORMS}.", written)
    time = sides[0] if call.value in ("ar1", "unstructured") else None
    advice = "A series is named by id, or by a combination such as school:pupil."
    group = None if sides[-1] is time else combination(sides[-1], written, (":", "/"), advice)
    nodes = [*filter(None, [time]), *(group.nodes if group else ())]
    known = {part.node.key: part for part in parsed.evaluated}
    own = [known.get(node.key) or Expression(node.spelling(written), node, node.names()) for node in nodes]
    series = SeriesCall(text, call.value, own[0] if time else None, tuple(own[bool(time) :]))
    return replace(parsed, series=series, fit_only=(*parsed.fit_only, *own)).reading(own, names)


def read_series(rows: DesignRows, table: Table) -> tuple[Positions, Any, pd.Index]:
    """Each row's series and time. For an unstructured correlation a time is a position among the visits."""
    call, evaluator = rows.design.parsed.series, rows.design.evaluator(rows.design.with_env_columns(table))
    assert call

    def values_of(part: Expression) -> Any:
        return evaluator(part.node) if rows.kept is None else take(evaluator(part.node), rows.kept)

    def coded(parts: tuple[Expression, ...]) -> tuple[Grouping, Positions]:
        values = {part.name: values_of(part) for part in parts}
        grouping, codes = learn_grouping("", list(values), values)
        for value, levels in zip(values.values(), grouping.values, strict=True):
            refuse_lookalikes(value, levels)
        return grouping, codes

    codes = coded(call.groups)[1] if call.groups else np.zeros(len(rows), dtype=np.intp)
    if call.time is None:
        return codes, np.zeros(len(rows)), pd.Index([])
    if call.kind == "unstructured":
        visits, places = coded((call.time,))
        return codes, places, pd.Index(visits.levels, name=call.time.name)
    if isinstance(time := values_of(call.time), Factor) and time.kind == "text":
        refuse_unparsed(time, rows.index, False)
        raise Error(
            f"{call.time.name} is text, such as {listing(time.levels, 3)}, so its order is unknown, and ar1 "
            "needs times. Give numbers or dates, or a pd.Categorical whose categories are one step apart."
        )
    return codes, time.codes.astype(float) if isinstance(time, Factor) else vector(time), pd.Index([])
