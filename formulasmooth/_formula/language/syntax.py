"""Reads R's expression syntax, and Python's spellings of it, into a tree. Nothing is executed."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from formulasmooth._base import Error
from formulasmooth._formula.limits import MAX_NESTING

# Python's \w leaves out combining marks, which most scripts of South Asia need.
_MARKS = "\u0300-\u036f\u0900-\u0dff\u0e31-\u0e4e"
_NAME = rf"(?:[^\W\d]|\.(?!\d))[\w.{_MARKS}]*"
_TOKEN = re.compile(
    rf"""(?P<space>(?:\s|\\\n|\#[^\n]*)+)
    |(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?L?)
    |(?P<name>{_NAME})
    |(?P<quoted>`(?:[^`\\]|\\.)*`)
    |(?P<string>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
    |(?P<operator>%in%|%/%|%%|\*\*|//|::|[<>=!]=|&&|\|\||[-+*/^:%<>=!&|~,()\[\]])""",
    re.VERBOSE | re.DOTALL,
)
_PLAIN_NAME = re.compile(_NAME)
_ESCAPE = re.compile(r"\\([\\`'\"nt])")
_SHOWN = 45  # the characters of the formula that are shown on each side of an error
_SYNONYMS = {"**": "^", "&&": "&", "and": "&", "or": "|", "in": "%in%", "not": "!", "~": "!"}
_OR, _AND, _NOT, _COMPARISON, _SUM, _PRODUCT, _SPECIAL, _COLON, _SIGN, _POWER = range(1, 11)
_PRECEDENCE = {
    **dict.fromkeys(["|", "||"], _OR),
    "&": _AND,
    **dict.fromkeys(["<", "<=", ">", ">=", "==", "!="], _COMPARISON),
    **dict.fromkeys(["+", "-"], _SUM),
    **dict.fromkeys(["*", "/", "//", "%"], _PRODUCT),
    **dict.fromkeys(["%in%", "%%", "%/%"], _SPECIAL),
    ":": _COLON,
    "^": _POWER,
}
_METHODS = {"mean": "mean", "median": "median", "sd": "sd", "std": "sd", "min": "min", "max": "max"}
_PACKAGES = ("base", "stats", "splines", "mgcv")
TOO_DEEP = f"The formula has more than {MAX_NESTING} levels of nesting, which is the limit."


class Token(NamedTuple):
    kind: str
    text: str
    start: int
    end: int


class FormulaError(Error):
    """An error whose message already shows its place in the formula."""


def fault(message: str, formula: str, start: int, end: int) -> FormulaError:
    """An error that ends with the formula, underlined from ``start`` to ``end``."""
    first, end = max(start - _SHOWN, 0), min(end, start + 2 * _SHOWN)
    lead = "..." if first else ""
    tail = "..." if end + _SHOWN < len(formula) else ""
    line = re.sub(r"\s", " ", formula[first : end + _SHOWN])
    marks = " " * (len(lead) + start - first) + "^" * max(end - start, 1)
    return FormulaError(f"{message}\n    {lead}{line}{tail}\n    {marks}")


def tokenize(formula: str) -> list[Token]:
    """The tokens in order, closed by one of kind ``end``."""
    tokens, at = [], 0
    while at < len(formula):
        match = _TOKEN.match(formula, at)
        if not match:
            raise fault(_stray(formula[at]), formula, at, at + 1)
        if match.lastgroup != "space":
            tokens.append(Token(str(match.lastgroup), match.group(), at, match.end()))
        at = match.end()
    return [*tokens, Token("end", "", at, at)]


def _stray(character: str) -> str:
    if character in "`'\"":
        return f"The quote {character} is never closed."
    if character == "$":
        return "A formula takes its columns from data, so write x in place of frame$x."
    if character in "‘’“”−–—∼˜ˆ×∗":
        return f"{character!r} is a typeset character. Retype it as its plain equivalent: - * ^ ~ or a quote."
    return f"{character!r} has no meaning in a formula. If it is part of a name, put that in `back-ticks`."


def unquote(text: str) -> str:
    """The content of a string or of a back-ticked name."""
    return _ESCAPE.sub(lambda match: {"n": "\n", "t": "\t"}.get(match[1], match[1]), text[1:-1])


def quote(name: str) -> str:
    """A column's name as a formula must spell it."""
    if name != "." and _PLAIN_NAME.fullmatch(name):
        return name
    return "`" + name.replace("\\", "\\\\").replace("`", "\\`").replace("\n", "\\n") + "`"


@dataclass(frozen=True, slots=True)
class Node:
    """One expression.

    ``value`` is the constant, the name, the function or the unary operator. In a ``chain``, such as
    ``a + b - c``, it is the operators, so that a long sum is wide and not deep.
    """

    kind: str  # constant, name, dot, call, unary or chain
    value: Any
    args: tuple["Node", ...]
    keywords: tuple[str | None, ...]  # of a call: one for each argument
    start: int
    end: int
    key: str  # the same for every spelling of the expression
    depth: int = 0

    def walk(self) -> Iterator["Node"]:
        """This node and all below it, left to right."""
        stack = [self]
        while stack:
            node = stack.pop()
            yield node
            stack.extend(reversed(node.args))

    def names(self) -> tuple[str, ...]:
        """The names that the expression reads, without those of its functions."""
        return tuple(dict.fromkeys(part.value for part in self.walk() if part.kind == "name"))

    def dots(self) -> list["Node"]:
        return [part for part in self.walk() if part.kind == "dot"]

    def calls(self, function: str) -> bool:
        return self.kind == "call" and self.value == function

    def spelling(self, formula: str) -> str:
        """The expression as typed, on one line."""
        if self.kind == "name" and not formula.startswith("Q(", self.start):
            return self.key
        return re.sub(r"\s*(#[^\n\"'`]*|\\)?\n\s*", " ", formula[self.start : self.end])

    def fault(self, message: str, formula: str) -> FormulaError:
        return fault(message, formula, self.start, self.end)


def name_node(name: str, start: int, end: int) -> Node:
    return Node("name", name, (), (), start, end, quote(name))


def read_formula(formula: str) -> tuple[Node | None, Node]:
    """The left side, if there is one, and the right side."""
    return _Parser(formula).sides()


def as_term(node: Node, text: str) -> str:
    """The expression, in brackets if the formula would take its operators as its own."""
    spelling = node.spelling(text)
    return f"({spelling})" if node.kind in ("chain", "unary") else spelling


def replace_dots(text: str, side: Node, replacement: str) -> str:
    """One side of a formula, with something else for each dot."""
    dots = side.dots()
    starts, ends = [side.start, *(dot.end for dot in dots)], [*(dot.start for dot in dots), side.end]
    return replacement.join(text[start:end] for start, end in zip(starts, ends, strict=True))


class _Parser:
    """Precedence climbing over the tokens of one formula."""

    def __init__(self, formula: str) -> None:
        self.formula, self.tokens = formula, tokenize(formula)
        self.at = self.nesting = self.recursion = 0
        self.after_bar = False  # whether the right side has had a bar outside all brackets

    @property
    def next(self) -> Token:
        return self.tokens[self.at]

    def take(self) -> Token:
        self.at += 1
        return self.tokens[self.at - 1]

    def accept(self, text: str) -> bool:
        found = self.next.text == text
        self.at += found
        return found

    def fault(self, message: str, token: Token) -> FormulaError:
        return fault(message, self.formula, token.start, token.end)

    def sides(self) -> tuple[Node | None, Node]:
        if not any(token.text == "~" for token in self.tokens):
            message = "A formula needs a ~ between the response and the predictors, as in 'y ~ x'."
            raise fault(message, self.formula, 0, len(self.formula))
        left = None if self.next.text == "~" else self.expression()
        if not self.accept("~") or self.next.text == "~":
            raise self.unexpected()
        if self.next.kind == "end":
            raise self.fault("Nothing follows the ~. Name a predictor, or write 1 for none.", self.next)
        self.after_bar = False
        right = self.expression()
        if self.after_bar and self.accept("~"):
            *before, endogenous = right.args
            stage = self.node("chain", ("~",), [endogenous, self.expression(_OR)], endogenous.start)
            right = self.node("chain", right.value, [*before, stage], right.start)
        if self.next.kind != "end":
            raise self.unexpected()
        return left, right

    def unexpected(self) -> FormulaError:
        token = self.next
        if token.kind == "end":
            return self.fault("The formula ends where a name or a number should follow.", token)
        if token.kind != "operator" or token.text == "(":
            message = "An operator such as + is missing here, or a column's name needs `back-ticks`."
            return fault(message, self.formula, self.tokens[self.at - 1].start, token.end)
        advice = {
            "~": "A formula has only one ~, unless a bar and instruments follow, as in 'y ~ x | w ~ z'.",
            "=": "= only names an argument. To compare, write ==.",
            "[": "A formula cannot index. Select the rows or make the column in the data.",
            ",": "A comma belongs between a function's arguments. Join terms with +.",
        }
        return self.fault(advice.get(token.text, f"{token.text!r} is not expected here."), token)

    def node(
        self, kind: str, value: Any, args: Sequence[Node], start: int, keywords: Sequence[str | None] = ()
    ) -> Node:
        end = self.tokens[self.at - 1].end
        depth = 1 + max((arg.depth for arg in args), default=0)
        if depth > MAX_NESTING + 1:
            raise fault(TOO_DEEP, self.formula, start, end)
        key = f"{value!r}{list(keywords)}({','.join(arg.key for arg in args)})"
        return Node(kind, value, tuple(args), tuple(keywords), start, end, key, depth)

    def operator(self) -> tuple[str, int]:
        text = _SYNONYMS.get(self.next.text, self.next.text)
        return text, _PRECEDENCE.get(text, 0)

    def expression(self, above: int = 0) -> Node:
        """The longest expression whose operators bind tighter than ``above``."""
        self.recursion += 1
        if self.recursion > 2 * MAX_NESTING + 2:
            raise self.fault(TOO_DEEP, self.next)
        start = self.next.start
        left = self.operand()
        while (level := self.operator()[1]) > above:
            operators: list[str] = []
            args = [left]
            while self.operator()[1] == level:
                if operators and level == _COMPARISON:
                    raise self.fault("Comparisons cannot be chained. Write a < x & x < b.", self.next)
                operators.append(self.operator()[0])
                self.after_bar |= level == _OR and self.recursion == 1
                self.take()
                args.append(self.expression(_SIGN if level == _POWER else level))
            left = self.node("chain", tuple(operators), args, start)
        self.recursion -= 1
        return left

    def operand(self) -> Node:
        token = self.next
        after = self.tokens[self.at + 1] if token.text == "not" else None
        negation = after and (after.kind in ("name", "quoted") or after.text == "(")
        if negation or token.text in ("+", "-", "!", "~"):
            self.take()
            sign = _SYNONYMS.get(token.text, token.text)
            return self.node("unary", sign, [self.expression(_NOT if sign == "!" else _SIGN)], token.start)
        node = self.atom()
        if self.next.text == "[" and self.after_bar and not self.nesting:
            keywords, slopes = self.arguments()
            return self.node("call", "[", [node, *slopes], token.start, [None, *keywords])
        while self.next.kind == "name" and self.next.text[0] == "." and self.next.text[1:] in _METHODS:
            method = _METHODS[self.take().text[1:]]
            if not (self.accept("(") and self.accept(")")):
                raise self.fault(f"As a method, {method} is written .{method}().", self.next)
            node = self.node("call", method, [node], token.start, [None])
        return node

    def atom(self) -> Node:
        token = self.next
        if token.text in ("(", "["):
            keywords, args = self.arguments()
            if token.text == "(" and keywords == [None] and self.tokens[self.at - 2].text != ",":
                return args[0]
            if token.text == "(" and (not args or any(keywords)):
                message = "These brackets need one expression. To compare, write ==."
                raise fault(message, self.formula, token.start, self.tokens[self.at - 1].end)
            return self.node("call", "c", args, token.start, keywords)
        if token.kind in ("operator", "end"):
            raise self.unexpected()
        self.take()
        if token.kind in ("number", "string"):
            value = float(token.text.rstrip("L")) if token.kind == "number" else unquote(token.text)
            return Node("constant", value, (), (), token.start, token.end, f"<{value!r}>")
        if token.text == ".":
            return Node("dot", None, (), (), token.start, token.end, ".")
        name = unquote(token.text) if token.kind == "quoted" else token.text
        if name in _PACKAGES and self.next.text == "::" and self.tokens[self.at + 1].kind == "name":
            self.take()
            name = self.take().text
        if self.next.text == "(":
            return self.call(name, token.start)
        return name_node(name, token.start, token.end)

    def call(self, function: str, start: int) -> Node:
        keywords, args = self.arguments()
        owner, _, method = function.rpartition(".")
        if owner and method in _METHODS and not args:
            column = name_node(owner, start, start + len(owner))
            return self.node("call", _METHODS[method], [column], start, [None])
        if function == "C" and len(args) > 1 and args[1].key in ("treatment", "sum", "helmert", "poly"):
            args[1] = name_node(f"contr.{args[1].key}", args[1].start, args[1].end)  # R's short names
        node = self.node("call", function, args, start, keywords)
        if function != "Q":
            return node
        if len(args) != 1 or args[0].kind != "constant" or not isinstance(args[0].value, str):
            raise node.fault('Q() takes a column\'s name in quotes, as in Q("body mass").', self.formula)
        return name_node(args[0].value, node.start, node.end)

    def arguments(self) -> tuple[list[str | None], list[Node]]:
        opening = self.take()
        self.nesting += 1
        if self.nesting > MAX_NESTING:
            raise self.fault(TOO_DEEP, opening)
        closing = ")" if opening.text == "(" else "]"
        keywords: list[str | None] = []
        args = []
        while not self.accept(closing):
            if self.next.kind == "end":
                raise self.fault(f"This {opening.text} is never closed.", opening)
            keyword = None
            if self.next.kind == "name" and self.tokens[self.at + 1].text == "=":
                keyword = self.take().text
                self.take()
            keywords.append(keyword)
            args.append(self.expression())
            if not self.accept(",") and self.next.text not in (closing, ""):
                raise self.unexpected()
        self.nesting -= 1
        return keywords, args
