"""Changes a formula, with ``.`` for what was there. R: ``update.formula``."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from formulasmooth._base import Error
from formulasmooth._formula.design import Design
from formulasmooth._formula.language.expand import Expansion, Group, absorbed_groups, is_bar, split_at_bar
from formulasmooth._formula.language.formula import Formula, require_text
from formulasmooth._formula.language.syntax import Node, as_term, read_formula, replace_dots, tokenize

PART_ARGUMENTS = {"zero": "zero", "hurdle": "zero", "dispersion": "dispersion"}  # and the part of each


def update_formula(old: Design, change: str) -> str:
    """The formula that ``change`` makes of the design's, with its terms written out.

    As in fixest, the absorbed factors and the instruments stay unless ``change`` has its own.
    """
    left, right = read_formula(require_text(change))
    right, after_bar, stage = split_at_bar(right, change)
    absorbed = old.parsed.absorbed
    if after_bar:
        absorbed = tuple(absorbed_groups(after_bar, change, absorbed))
    before = [*old.parsed.spelt_terms, *old.parsed.grouped_terms]
    old_text = f"~ {_right_side([*before, *old.offsets], old.has_constant)}"
    old_right = read_formula(old_text)[1]
    response = old.response or ""
    if left and left.kind != "dot":
        compound = old.parsed.response and old.parsed.response.node.kind in ("chain", "unary")
        response = replace_dots(change, left, f"({response})" if compound else response)

    expansion = Expansion(change, None, right, dot=lambda _: [old_right])
    instruments, endogenous = _instruments(old, stage, expansion)
    inherited = set(map(id, old_right.walk()))
    terms = [
        ":".join(as_term(node, old_text if id(node) in inherited else change) for node in term)
        for term in sorted(expansion.terms, key=lambda term: (is_bar(term[0]), term[0].calls("offset")))
        if _key(term) not in endogenous
        # As in R, crossing a dot leaves its offsets as they are, and so its random terms too.
        if len(term) == 1 or not any(_stands_alone(node) and id(node) in inherited for node in term)
    ]
    # A power such as x^2 stays as typed, so that the fit can refuse it if x turns out to be numeric.
    terms += [whole.spelling(change) for _, whole in expansion.powers]
    constant = expansion.intercept or bool(absorbed) or old.parsed.baseline
    return f"{response} ~ {_right_side(terms, constant)}{_factors(absorbed)}{instruments}".strip()


def _instruments(old: Design, stage: Node | None, change: Expansion) -> tuple[str, set[frozenset[str]]]:
    """The text from the new formula's last bar, if it has instruments, and its endogenous terms."""
    if not (stage or old.parsed.instruments):
        return "", set()
    sides = old.parsed.instruments.sides if old.parsed.instruments else ("1", "1")
    if stage:
        sides = tuple(map(replace_dots, [change.formula] * 2, stage.args, sides))
    text = " ~ ".join(sides)
    endogenous = set(map(_key, Expansion(text, None, read_formula(f"~ {sides[0]}")[1]).terms))
    if endogenous & {_key([node]) for node in change.variables} - set(map(_key, change.terms)):
        raise Error(f"To change the endogenous terms of {text!r}, write them after a bar: '. ~ . | w ~ z'.")
    return f" | {text}", endogenous


def _key(term: Iterable[Node]) -> frozenset[str]:
    return frozenset(node.key for node in term)


def first_stage_formula(parsed: Formula, response: str = "") -> str:
    """The exogenous terms and the instruments. With a response, it also has the absorbed factors."""
    assert parsed.instruments
    right = _right_side([*parsed.spelt_terms, *parsed.instruments.excluded], parsed.has_constant)
    return f"{response} ~ {right}{_factors(parsed.absorbed if response else ())}"


def _factors(absorbed: Sequence[Group]) -> str:
    return f" | {' + '.join(group.spelling for group in absorbed)}" if absorbed else ""


def update_part(old: Design, change: str) -> str:
    """The same for the formula of a part, which has no left side."""
    return update_formula(old, change).removeprefix(f"{old.response} ")


def has_dot(text: str) -> bool:
    """Whether this is a formula with no left side, and with a dot on its right."""
    return text.lstrip().startswith("~") and bool(read_formula(text)[1].dots())


def part_argument(options: Mapping[str, Any], part: str) -> str:
    """The argument that gave a part its formula."""
    return "hurdle" if part == "zero" and options.get("hurdle") else part


def as_change(text: str) -> str:
    """A formula from a formula, or from its right side alone."""
    return text if any(token.text == "~" for token in tokenize(text)) else f"~ {text}"


def _stands_alone(node: Node) -> bool:
    return node.calls("offset") or node.calls("strata") or is_bar(node)


def _right_side(terms: list[str], intercept: bool) -> str:
    if not terms:
        return "1" if intercept else "0"
    return " + ".join(terms) + ("" if intercept else " - 1")
