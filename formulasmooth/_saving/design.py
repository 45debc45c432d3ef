"""A design as plain fields, and back. The formula is stored as its text, and parsed again."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from formulasmooth._formula import Design, Formula, Learnt, Node, Table, parse, with_series
from formulasmooth._formula.language.formula import with_formulas
from formulasmooth._saving.source import LazyTable

# The members of a design that a file holds under their own names.
_SAME_NAME = "smooths", "scales", "combinations", "random", "absorbed"


def calls_in(parsed: Formula) -> Iterator[Node]:
    """Every call of a function in the formula, however deep."""
    smooths = [call for own in (parsed, *dict(parsed.parts).values()) for call in own.smooths]
    for part in (*parsed.evaluated, *parsed.removed, *(call.whole for call in smooths)):
        yield from (node for node in part.node.walk() if node.kind == "call")


def design_fields(design: Design, names: Sequence[str]) -> dict[str, Any]:
    """All but ``env``. ``names`` are the data's columns in their order, which a dot follows."""
    parsed, learnt = design.parsed, design.learnt
    columns = tuple(name for name in names if name in parsed.columns)
    parts = {name: own.text.strip() for name, own in parsed.parts}

    def by_spelling(values: Mapping[str, Any]) -> dict[str, Any]:
        known = (node for node in calls_in(parsed) if node.key in values)
        return {node.spelling(parsed.written): values[node.key] for node in known}

    return {
        "formula": parsed.text,
        "columns": columns,
        "env_columns": design.env_columns,
        "env_names": tuple(design.env),
        "reads_smooths": bool(design.all_smooths)
        or with_formulas(parse(parsed.text, columns, False, parsed.baseline), parts, columns, False).removed
        != parsed.removed,
        "absorbs": parsed.absorbs,
        "types": learnt.types,
        "calls": by_spelling(learnt.calls),
        "across_rows": by_spelling(learnt.across_rows),
        "response": design.response_variable,
        "variables": design.variables,
        "terms": design.blocks,
        **{name: getattr(design, name) for name in _SAME_NAME},
        "parts": parts,
        "correlation": parsed.series and parsed.series.text,
        "part_terms": dict(design.part_terms),
        "baseline": parsed.baseline,
        "strata": design.strata,
        "centres": design.centres,
    }


def design_of(fields: Mapping[str, Any], env: Mapping[str, Any], table: Table | None) -> Design:
    """The design that gave these fields. ``table`` has the rows to which any columns in ``env`` belong."""
    columns, smooths = fields["columns"], fields["reads_smooths"]
    parsed = parse(fields["formula"], columns, smooths, fields.get("baseline", False))
    parsed = with_formulas(parsed, fields.get("parts", {}), columns, smooths)
    parsed = with_series(parsed, fields.get("correlation"), columns)
    keys = {node.spelling(parsed.written): node.key for node in calls_in(parsed)}
    calls, across = ({keys[text]: own for text, own in fields[at].items()} for at in ("calls", "across_rows"))
    read, env_rows = tuple(name for name in parsed.columns if name not in parsed.subtracted_columns), None
    if table is not None and fields["env_columns"]:
        env_rows = LazyTable(read, len(table), lambda: table.select(read))
    return Design(
        parsed=replace(parsed, absorbs=fields["absorbs"]),
        env={name: env[name] for name in fields["env_names"] if name in env},
        learnt=Learnt((*parsed.columns, *fields["env_columns"]), fields["types"], calls, across),
        response_variable=fields["response"],
        variables=fields["variables"],
        blocks=fields["terms"],
        **{name: fields[name] for name in _SAME_NAME},
        env_rows=env_rows,
        part_terms=fields.get("part_terms", {}),
        strata=fields.get("strata"),
        centres=fields.get("centres"),
    )
