"""An export shows every name as it was written, whatever markup it looks like."""

import json
import random
import shutil
import subprocess
from functools import cache

import pandas as pd
import pytest

import formulasmooth as fs
from formulasmooth._report.blocks import Facts, Notes, TableBlock, Text
from formulasmooth._report.summary import Summary

PIECES = [
    *"\\`*_[]{}|$~#^@'\"<>&%!()+-.:=,/x1", "--", "...", ":x:", "^2^", "www.a.org", "http://a.b",
    "&amp;", "<b>", "[^1]", "Table:", "1.", "(a)", "iv.", "ő.", "\\par", "CO₂", "m²", "β̂", "x̄", "≥", "ą",
    "þ", "ễ", "½", "日本", "Жук", "😀", "\N{ZERO WIDTH SPACE}",
]  # fmt: skip
PLAIN_NODES = {"Str", "Space", "Para", "Plain", "Table", "Strong", "Emph", "BulletList"}
CARS = fs.datasets.load("mtcars").rename(columns={"wt": "x", "hp": "CO₂"})
CARS["band"] = pd.cut(CARS["qsec"], [14, 17, 19, 23], right=False)
FIT = fs.lm("mpg ~ `CO₂` + I(x^2):I(drat^2) + drat:x:carb + band", CARS)


@cache
def awkward():
    """A summary with random names in each place that holds text, and all of its text in order."""
    rng, names = random.Random(0), []

    def name():
        names.append("".join(rng.choices(PIECES, k=rng.randint(1, 3))).removesuffix(":") or "x")
        return names[-1]

    blocks = []
    for _ in range(60):
        title, heading, label, cell = name(), name(), name(), name()
        blocks.append(TableBlock(title, [heading], [[cell]], [label], [name(), name()]))
        blocks.append(Text([f"{name()} {name()}"]))
        key = name()
        names.append(":")
        blocks.append(Facts([(key, name())]))
        names.append("Note:")
        blocks.append(Notes([name()]))
    return Summary(blocks), "".join(names)


def text_of(node):
    """The text in pandoc's tree, which must hold no markup."""
    if isinstance(node, list):
        return "".join(map(text_of, node))
    if not isinstance(node, dict):
        return ""
    assert node["t"] in PLAIN_NODES or node["t"].startswith(("Align", "ColWidth")), node
    return node["c"] if node["t"] == "Str" else text_of(node.get("c"))


@pytest.mark.skipif(not shutil.which("pandoc"), reason="It needs pandoc.")
@pytest.mark.parametrize("dialect", ["markdown+emoji", "gfm", "commonmark_x"])
def test_pandoc_reads_every_name_as_text(dialect):
    def read(markdown):
        command = ["pandoc", "--from", dialect, "--to", "json"]
        done = subprocess.run(command, input=markdown.encode(), capture_output=True, check=True)
        return text_of(json.loads(done.stdout)["blocks"])

    summary, text = awkward()
    assert read(summary.to_markdown()) == text
    both = read(f"{FIT.tidy().to_markdown()}\n\nand\n\n{FIT.tidy().to_markdown(floatfmt='.2f')}")
    assert [both.count(name) for name in FIT.coef.index] == [2] * len(FIT.coef)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="It needs pdflatex.")
def test_pdflatex_compiles_every_name(tmp_path):
    caption, means = "".join(PIECES), fs.means(FIT, "band")
    parts = [
        awkward()[0].to_latex(),
        FIT.summary().to_latex(caption=caption),
        means.to_latex(caption=(caption, "[1] 5%"), position="h"),
        pd.concat({"a_b": means}).pipe(type(means)).to_latex(index=True),
        FIT.tidy().to_latex(columns=["std_error"], header=["{50%}"]),
    ]
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}\listoftables"
    (tmp_path / "page.tex").write_text("\n".join([start, *parts, r"\end{document}"]), encoding="utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-draftmode", "page.tex"]
    for _ in range(2):  # the second run reads the captions back, for the list of tables
        done = subprocess.run(command, cwd=tmp_path, capture_output=True)
        assert done.returncode == 0, done.stdout[-600:]


@pytest.mark.parametrize("options", [{}, {"floatfmt": ".2f"}])
def test_markdown_escapes_superscripts_and_emoji(options):
    markdown = FIT.tidy().to_markdown(**options)
    assert r"I(x\^2):I(drat\^2)" in markdown and r"drat\:x:carb" in markdown


@pytest.mark.parametrize(
    ("line", "written"),
    [
        ("1. a", r"1\. a"),
        ("- a", r"\- a"),
        ("(b) a", r"(b\) a"),
        ("Table: a", r"Table\: a"),
        ("1.5 a:b", "1.5 a:b"),
    ],
)
def test_a_line_of_markdown_starts_no_list_or_caption(line, written):
    assert Summary([Text([line])]).to_markdown() == written


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("CO₂ m²", r"CO\textsubscript{2} m\textsuperscript{2}"),
        ("β̂ x̄", r"$\hat{\beta}$ \={x}"),
        ("café ő", r"café \H{o}"),
        ("a--b `c`", r"a-{}-b \textasciigrave{}c\textasciigrave{}"),
        ("日", r" 日\else{[}U+65E5]\fi"),
    ],
)
def test_latex_spells_out_what_pdflatex_would_refuse_or_change(name, written):
    assert written in fs.anova(FIT).to_latex(caption=name)
    assert written in fs.anova(FIT).to_latex(caption=name, position="h")


def test_pandas_own_arguments_meet_the_escaped_labels():
    table = fs.means(FIT, "band")
    latex = table.to_latex(columns=["std_error"], formatters={"std_error": lambda _: r"\dag"}, caption="5%")
    assert r"\caption{5\%}" in latex and "\n{[}17, 19) & \\dag \\\\" in latex and "estimate" not in latex
    assert r"\caption{$x_1$}" in table.to_latex(caption="$x_1$", escape=False)
    assert "I(x^2)" in FIT.tidy().to_markdown(tablefmt="plain")
    with pytest.raises(fs.Error, match="label='5%'"):
        table.to_latex(label="5%", position="h")
