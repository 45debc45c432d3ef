"""Lays out a design's columns, with R's choice of contrasts, from the variables alone."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from formulasmooth._base import Error, require_memory
from formulasmooth._formula.blocks import Coding, Part, TermBlock, Variable, code
from formulasmooth._formula.columns import ColumnType
from formulasmooth._formula.design import Design
from formulasmooth._formula.evaluate import Evaluator
from formulasmooth._formula.functions.operators import ORDERINGS
from formulasmooth._formula.language.formula import Formula
from formulasmooth._formula.language.syntax import Node
from formulasmooth._formula.limits import MAX_COLUMNS
from formulasmooth._formula.smooths import read_smooths

# A matrix of up to this many columns is made a block of rows at a time, so its size needs no check.
_WIDE = 1000
# A term with more columns than this share of the rows almost surely comes from a row identifier.
_MAX_COLUMNS_PER_ROW = 0.9
# A fit holds the triangular factor of the matrix, and about two working copies of it.
_TRIANGLE_COPIES = 3
_LEVEL_NUMBERS = ("as.numeric", "as.double", "as.integer")


def build_design(parsed: Formula, evaluator: Evaluator, variables: dict[str, Variable], n: int) -> Design:
    """The design for these variables, on ``n`` complete rows. It has no response yet."""
    for name, power in parsed.powers:
        if name not in variables or variables[name].levels is None:
            spelt = power.spelling(parsed.text)
            meaning = f"Between terms, {spelt} means {name} crossed with itself."
            raise power.fault(f"{meaning} For the power, write I({spelt}).", parsed.text)
    smooths = read_smooths(parsed, variables, evaluator)

    nodes = {part.name: part.node for part in parsed.variables}
    contrasts: dict[str, Coding] = {}
    blocks, start = [], int(parsed.intercept)
    for term, in_full in zip(parsed.terms, _coded_in_full(parsed, variables), strict=True):
        parts = []
        for name in term:
            variable = variables[name]
            if variable.levels is None:
                parts.append(Part(name, variable.suffixes))
                continue
            if name not in in_full and name not in contrasts:
                with evaluator.underlining(nodes[name]):
                    contrasts[name] = code(variable.labels, variable.contrast)
            coding = Coding(variable.labels) if name in in_full else contrasts[name]
            parts.append(Part(name, coding.suffixes, coding))
        blocks.append(TermBlock(start, tuple(parts)))
        start += blocks[-1].width
    if start > _WIDE:
        _require_room(blocks, start, n, parsed.absorbs)
    # Once the contrasts are chosen, other ordered columns need no list of their categories.
    scales = frozenset(_scales(parsed, evaluator))
    types = evaluator.learnt.types
    unranked = [name for name, kind in types.items() if kind.kind == "ordered" and name not in scales]
    learnt = replace(evaluator.learnt, types=types | dict.fromkeys(unranked, ColumnType("factor")))
    used = tuple(variables[part.name] for part in parsed.variables)
    return Design(parsed, dict(evaluator.env), learnt, None, used, tuple(blocks), smooths, scales)


def _scales(parsed: Formula, evaluator: Evaluator) -> Iterator[str]:
    """The categorical columns whose category numbers the formula reads, so that unused ones count too."""

    def kinds_read(node: Node) -> tuple[str, ...]:
        if node.kind == "call":
            has_text = any(arg.kind == "constant" and isinstance(arg.value, str) for arg in node.args)
            if node.value in _LEVEL_NUMBERS or (node.value == "relevel" and not has_text):
                return "factor", "ordered"
            return ("ordered",) if node.value in evaluator.env else ()
        return ("ordered",) if node.kind == "chain" and ORDERINGS.keys() & node.value else ()

    types = evaluator.learnt.types
    if parsed.series and parsed.series.kind == "ar1" and parsed.series.time:
        yield from parsed.series.time.reads
    for part in (*parsed.evaluated, *parsed.removed):
        for node in part.node.walk() if part.node.args else ():
            if kinds := kinds_read(node):
                yield from (name for name in node.names() if name in types and types[name].kind in kinds)


def _coded_in_full(parsed: Formula, variables: Mapping[str, Variable]) -> Iterator[set[str]]:
    """For each term, the factors that get a column for every level.

    A factor gets contrasts if the rest of its term lies within an earlier term. R accepts any such term.
    Here it must have the same numeric variables, or ``x:z + x:g`` would lose a slope.
    """
    earlier: dict[frozenset[str], set[frozenset[str]]] = defaultdict(set)
    needs_constant = not parsed.has_constant
    for term in parsed.terms:
        factors = [name for name in term if variables[name].levels is not None]
        whole = frozenset(factors)
        peers = earlier[frozenset(term) - whole]
        in_full = set()
        for name in factors if len(term) > 1 else ():
            rest = whole - {name}
            if rest not in peers and not any(rest <= peer for peer in peers):
                in_full.add(name)
        if needs_constant and factors:
            in_full.add(factors[0])
            needs_constant = False
        peers.add(whole)
        yield in_full


def _require_room(blocks: list[TermBlock], columns: int, n: int, absorbs: bool) -> None:
    widest = max(blocks, key=lambda block: block.width)
    name = ":".join(part.name for part in widest.parts)
    cause = (
        f"It has {len(blocks):,} term{'s' if len(blocks) > 1 else ''}; the widest is {name}, with "
        f"{widest.width:,}. Use fewer levels, fewer terms or interactions of lower order."
    )
    held = columns
    if absorbs and len(widest.parts) == 1 and widest.parts[0].coding:  # its columns are never held whole
        held, cause = columns - widest.width, f"{cause} Or absorb the factor, as in 'y ~ x | {name}'."
    if columns > MAX_COLUMNS:
        raise Error(f"The model would have {columns:,} columns, and the limit is {MAX_COLUMNS:,}. {cause}")
    if widest.width > max(_WIDE, _MAX_COLUMNS_PER_ROW * n):
        fault = f"{name} needs {widest.width:,} columns for {n:,} rows, too many to estimate."
        raise Error(f"{fault} If it identifies rows, leave it out of the formula.")
    entries = n * held + _TRIANGLE_COPIES * min(n, columns) * columns
    require_memory(entries, f"A model of {n:,} rows and {columns:,} columns", cause)
