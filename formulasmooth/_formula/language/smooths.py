"""The syntax of the smooth terms. R: ``mgcv::s``, ``te`` and ``ti``."""

from formulasmooth._formula.language.syntax import Node

SMOOTHS = ("s", "te", "ti")
_OPTIONS = ("k", "bs", "by", "fx", "sp", "edf")


def is_smooth(node: Node) -> bool:
    return node.kind == "call" and node.value in (*SMOOTHS, "t2")


def smooth_arguments(call: Node, text: str) -> tuple[list[Node], dict[str, Node]]:
    """The variables of a smooth, and its named arguments."""
    if call.value not in SMOOTHS:
        raise call.fault(f"{call.value}() is not supported. For a tensor product, use te() or ti().", text)
    variables: dict[str, Node] = {}
    options: dict[str, Node] = {}
    for keyword, arg in zip(call.keywords, call.args, strict=True):
        if keyword is not None:
            if keyword not in _OPTIONS or keyword in options:
                takes = f"{call.value}() takes {', '.join(_OPTIONS[:-1])} and {_OPTIONS[-1]}, once each."
                raise arg.fault(f"{takes} It cannot take {keyword} here.", text)
            options[keyword] = arg
        elif arg.kind == "constant":
            example = "bs" if isinstance(arg.value, str) else "k"
            message = f"{call.value}() takes its options by name, as in {example}={arg.spelling(text)}."
            raise arg.fault(message, text)
        elif variables.setdefault(arg.key, arg) is not arg:
            raise arg.fault(f"{call.value}() has {arg.spelling(text)} twice. Name each variable once.", text)
    if not variables:
        raise call.fault(f"{call.value}() needs a variable, as in {call.value}(x).", text)
    return list(variables.values()), options
