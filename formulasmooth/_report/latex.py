"""A summary as LaTeX. Its tables need the booktabs package, and pdflatex compiles any text with no other."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache
from html import unescape
from itertools import groupby

from formulasmooth._base import Error
from formulasmooth._report.blocks import Block, Facts, Notes, TableBlock

# HTML and LaTeX have the same names for these symbols.
_SYMBOLS = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi "
    "chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega varsigma vartheta varphi "
    "varepsilon le ge ne approx equiv sim simeq propto ll gg mp sum prod int nabla in notin cap cup subset "
    "subseteq emptyset wedge vee perp ell prime star ast forall leftrightarrow Rightarrow"
)
_OTHER_SYMBOLS = {
    "\N{MINUS SIGN}": "-", "\N{INFINITY}": r"\infty", "\N{SQUARE ROOT}": r"\surd", "\N{INCREMENT}": r"\Delta",
    "\N{PARTIAL DIFFERENTIAL}": r"\partial", "\N{DOT OPERATOR}": r"\cdot",
}  # fmt: skip
# LaTeX has no commands for the Greek letters that look like Latin ones.
_LOOKALIKES = dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True))
# These are not in LaTeX's default font encoding.
_IN_T1 = {
    "ð": "dh", "Ð": "DH", "þ": "th", "Þ": "TH", "đ": "dj", "Đ": "DJ", "ŋ": "ng", "Ŋ": "NG",
    "«": "guillemotleft", "»": "guillemotright", "‹": "guilsinglleft", "›": "guilsinglright",
    "„": "quotedblbase", "‚": "quotesinglbase",
}  # fmt: skip
_ESCAPES = {
    **{unescape(f"&{name};"): f"$\\{name}$" for name in _SYMBOLS.split()},
    **{symbol: f"${command}$" for symbol, command in _OTHER_SYMBOLS.items()},
    **_LOOKALIKES,
    **{symbol: f"\\UseTextSymbol{{T1}}{{\\{name}}}" for symbol, name in _IN_T1.items()},
    **{symbol: symbol for symbol in "¡¢£¥§©¬®°±µ¶·¿×÷ÆØßæøıŁłŒœ–—‘’“”†‡•…‰€™←↑→↓"},
    **{symbol: f"\\{symbol}" for symbol in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "[": "{[}",  # after a row's closing \\, a bare [ or * would be read as part of that command
    "*": "{*}",
    '"': r"\texttt{\char34}",
    "\N{FRACTION SLASH}": "/",
}
_ACCENTS = {
    "\u0300": r"\`", "\u0301": r"\'", "\u0302": r"\^", "\u0303": r"\~", "\u0304": r"\=", "\u0305": r"\=",
    "\u0306": r"\u", "\u0307": r"\.", "\u0308": r"\"", "\u030a": r"\r", "\u030b": r"\H", "\u030c": r"\v",
    "\u0323": r"\d", "\u0326": r"\textcommabelow", "\u0327": r"\c", "\u0328": r"\UseTextAccent{T1}{\k}",
}  # fmt: skip
# An accent of text sits beside anything but a plain letter. These sit above it.
_MATH_ACCENTS = {
    "\u0300": "grave", "\u0301": "acute", "\u0302": "hat", "\u0303": "tilde", "\u0304": "bar",
    "\u0305": "bar", "\u0306": "breve", "\u0307": "dot", "\u0308": "ddot", "\u030c": "check",
}  # fmt: skip
_SCRIPTS = {"<sub>": r"\textsubscript", "<super>": r"\textsuperscript"}
_WITH_ACCENTS = re.compile(".[\u0300-\u036f]*")


def check_label(label: str | None) -> None:
    """A label is a key, and so cannot be escaped."""
    if label is not None and not re.fullmatch(r"[\w:.-]+", str(label)):
        raise Error(f"label={label!r} must hold only letters, digits and : . _ -, as in 'tab:models'.")


def render(blocks: Iterable[Block], caption: str | None = None, label: str | None = None) -> str:
    """The blocks as paragraphs and tables. With a caption or a label, they go in a floating table."""
    body = "\n\n\\medskip\n".join(filter(None, map(_block, blocks)))
    if caption is None and label is None:
        return f"{body}\n"
    check_label(label)
    head = f"\\caption{{{escape(str(caption or ''))}}}" + (f"\\label{{{label}}}" if label else "")
    return f"\\begin{{table}}[htbp]\n\\centering\n{head}\n{body}\n\\end{{table}}\n"


def _block(block: Block) -> str:
    if isinstance(block, Notes):
        return _lines([f"Note: {text}" for text in block.sentences], r"\footnotesize ")
    parts = [_lines(block.title.removesuffix(":").splitlines(), r"\bfseries ")]
    if isinstance(block, TableBlock):
        parts += [_table(block), _lines(block.footer, r"\footnotesize ")]
    else:
        lines = [f"{a}: {b}" for a, b in block.pairs] if isinstance(block, Facts) else block.lines
        parts.append(_lines(lines))
    return "\n".join(filter(None, parts))


def _lines(lines: Sequence[str], style: str = "") -> str:
    return "\n".join(f"{{\\noindent {style}{escape(line)}\\par}}" for line in lines if line)


def _table(table: TableBlock) -> str:
    head, *body = (" & ".join(map(escape, row)) + r" \\" for row in table.grid())
    for position in sorted(table.rules, reverse=True):
        body.insert(position, r"\midrule")
    sides = "".join("r" if heading else "l" for heading in table.grid()[0])
    start = rf"\noindent\begin{{tabular}}{{{sides}}}"
    end = r"\end{tabular}\par\smallskip"
    return "\n".join([start, r"\toprule", head, r"\midrule", *body, r"\bottomrule", end])


def escape(text: str) -> str:
    """Any text as one line of LaTeX that prints it."""
    letters = _WITH_ACCENTS.findall(unicodedata.normalize("NFC", " ".join(text.split())))
    runs = groupby(letters, lambda letter: _spelt(letter) is not None)
    out = "".join(
        "".join(map(str, map(_spelt, run))) if known else _foreign("".join(run)) for known, run in runs
    )
    out = re.sub(r"([-',])(?=\1)", r"\1{}", out)  # TeX would join these pairs into a dash or a quotation mark
    return re.sub(r"^(\(|\{\[\})?-(?=\d|Inf)", r"\1$-$", out)  # a hyphen is too short for a minus sign


@cache
def _spelt(letter: str) -> str | None:
    """A character and its accents in LaTeX's own commands, if it has them."""
    if letter in _ESCAPES or (letter.isascii() and letter.isprintable()):
        return _ESCAPES.get(letter, letter)
    if len(apart := unicodedata.normalize("NFD", letter)) > 1:
        is_latin_1 = len(letter) == 1 and letter <= "ÿ"
        return letter if is_latin_1 else _accented(_spelt(apart[:-1]), apart[-1])
    if (plain := unicodedata.normalize("NFKC", letter)) == letter:
        return None
    parts = [_spelt(part) for part in _WITH_ACCENTS.findall(plain)]
    if None in parts:
        return None
    spelt, form = "".join(map(str, parts)), unicodedata.decomposition(letter).partition(" ")[0]
    if form == "<fraction>":  # in plain digits, a whole number before it would run into its numerator
        numerator, _, denominator = spelt.partition("/")
        return rf"\textsuperscript{{{numerator}}}/\textsubscript{{{denominator}}}"
    return f"{_SCRIPTS[form]}{{{spelt}}}" if form in _SCRIPTS else spelt


def _accented(under: str | None, accent: str) -> str | None:
    if under is None or accent not in _ACCENTS:
        return None
    if (len(under) == 1 and under.isascii()) or accent not in _MATH_ACCENTS:
        return f"{_ACCENTS[accent]}{{{under}}}"
    inner = under[1:-1] if re.fullmatch(r"\$[^$]+\$", under) else rf"\mbox{{{under}}}"
    return f"$\\{_MATH_ACCENTS[accent]}{{{inner}}}$"


def _foreign(text: str) -> str:
    """Other scripts print if the engine or the document knows them, and otherwise as their code points."""
    codes = "".join(f"{{[}}U+{ord(character):04X}]" for character in text)
    if not text.isprintable():
        return codes
    if any(map(str.isascii, text)):  # a letter under an accent that LaTeX lacks
        return "".join(map(escape, text))
    # XeTeX and LuaTeX have \Umathcode. In pdfTeX, each character that the document can set has a command.
    known = rf"\ifdefined\Umathcode1\fi\ifcsname u8:\detokenize{{{max(text)}}}\endcsname1\fi"
    return rf"{{\ifnum0{known}>0 {text}\else{codes}\fi}}"
