"""The formulas of a family's other linear predictors, such as ``zero="~ x"``."""

from collections.abc import Mapping
from dataclasses import replace

from formulasmooth._base.errors import Error
from formulasmooth._formula.language.formula import Formula, parse
from formulasmooth._formula.language.syntax import as_term, read_formula, replace_dots


def with_formulas(
    parsed: Formula, parts: Mapping[str, str], names: tuple[str, ...], smooths: bool
) -> Formula:
    """The formula with these parts, so that their variables are evaluated with its own, on the same rows."""
    for name, text in parts.items():
        right = _right_side(parsed, name, text)
        parse(right, names, smooths)  # so that an error in its syntax underlines its own text
        own = parse(" " * len(f"{parsed.written}; {name} part ") + right, names, smooths)
        read = [each for each in parsed.response.reads if each in names] if parsed.response else []
        if len(set(read)) == 1 and read[0] in own.columns:
            raise Error(
                f"The {name} part describes the distribution of the response, so it cannot depend on "
                f"{read[0]}, as {text!r} does. Leave that term out."
            )
        if own.groups:
            raise Error(
                f"Random terms and absorbed factors go only in the mean's formula, not in {text!r}. For a "
                f"coefficient for each level there, write factor({own.groups[0].name})."
            )
        variables = {each.name: each for each in (*own.variables, *parsed.variables)}
        ordered = dict.fromkeys(each.name for each in (*parsed.variables, *own.variables))
        parsed = replace(
            parsed,
            variables=tuple(variables[key] for key in ordered),
            removed=tuple(each for each in (*parsed.removed, *own.removed) if each.name not in variables),
            columns=tuple(dict.fromkeys(parsed.columns + own.columns)),
            other_names=tuple(dict.fromkeys(parsed.other_names + own.other_names)),
            parts=(*parsed.parts, (name, own)),
        )
    return parsed


def _right_side(mean: Formula, name: str, text: str) -> str:
    """The part's text. As in glmmTMB, a dot stands for the mean's terms."""
    if not (text := text.strip()).startswith("~"):
        raise Error(f'The formula of the {name} part starts with a ~, as in "~ 1" or "~ x", unlike {text!r}.')
    nodes = {each.name: each.node for each in mean.variables}
    terms = [":".join(as_term(nodes[each], mean.written) for each in term) for term in mean.terms]
    terms += [call.whole.name for call in mean.smooths]
    return "~ " + replace_dots(text, read_formula(text)[1], f"({' + '.join(terms) or 1})")
