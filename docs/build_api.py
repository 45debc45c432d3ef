"""Writes ``api.md`` from the docstrings: ``python docs/build_api.py``."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import formulasmooth as fs
from formulasmooth import sklearn

RESULTS = {
    "Every result": fs.Fit,
    "Every regression": fs.Regression,
    "Every regression with coefficients": fs.BasisFit,
    "The result of `lm`": fs.LinearFit,
    "The result of `ridge`": fs.RidgeFit,
    "The result of a smoother": fs.SmoothFit,
    "The result of `gam`": fs.AdditiveFit,
    "The result of `glm`": fs.GlmFit,
    "The result of `lmer` and `glmer`": fs.MixedFit,
    "The result of `classify`": fs.ClassifierFit,
    "The result of `density`": fs.DensityFit,
}
SECTION = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)


def markdown(doc: str) -> str:
    """A numpydoc docstring as Markdown."""
    lead, *rest = SECTION.split(re.sub(r"``(.+?)``", r"`\1`", doc, flags=re.DOTALL))
    parts = [lead.strip()]
    for title, body in zip(rest[::2], rest[1::2], strict=True):
        if title == "Examples":
            parts.append(f"```pycon\n{body.strip()}\n```")
        elif title in ("Parameters", "Returns", "Attributes", "Raises"):
            parts.append(f"{title}:\n\n" + "\n".join(map(item, re.split(r"\n(?=\S)", body.strip()))))
        else:
            parts.append(body.strip())
    return "\n\n".join(parts)


def item(entry: str) -> str:
    head, _, text = entry.partition("\n")
    name, _, kind = head.partition(" : ")
    return f"- `{name}`{f' ({kind})' if kind else ''}{': ' if text else ''}{' '.join(text.split())}"


def signature(thing: Any) -> str:
    parameters = [p for name, p in inspect.signature(thing).parameters.items() if name != "self"]
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))


def entry(name: str, thing: Any) -> str:
    call = "" if isinstance(thing, type) and issubclass(thing, Exception) else signature(thing)
    return f"### {name}\n\n`{name}{call}`\n\n{markdown(inspect.getdoc(thing))}"


def members(result: type) -> Iterator[str]:
    """The public members, without those that a class listed above describes in the same words."""
    bases = [base for base in RESULTS.values() if base is not result and issubclass(result, base)]
    rows, methods = [], []
    for name in dir(result):
        member = getattr(result, name)
        doc = None if name.startswith("_") else member.__doc__ or inspect.getdoc(member)
        if doc is None or any(hasattr(base, name) and getattr(base, name).__doc__ == doc for base in bases):
            continue
        if inspect.isfunction(member):
            methods.append(entry(f"fit.{name}", member))
        else:
            text = " ".join(markdown(SECTION.split(inspect.cleandoc(doc))[0]).split()).replace("|", r"\|")
            rows.append(f"| `{name}` | {text} |")
    if rows:
        yield "\n".join(["| Attribute | |", "|---|---|", *rows])
    yield from methods


def page() -> str:
    note = "`python docs/build_api.py` writes this page. Examples assume `import formulasmooth as fs`."
    apart = {"datasets", *(result.__name__ for result in RESULTS.values())}
    parts = ["# API reference", note, "## Functions"]
    parts += [entry(f"fs.{name}", getattr(fs, name)) for name in fs.__all__ if name not in apart]
    parts += [entry(f"fs.datasets.{f.__name__}", f) for f in (fs.datasets.load, fs.datasets.mixture)]
    parts += [
        entry(f"formulasmooth.sklearn.{c.__name__}", c)
        for c in (sklearn.FormulaRegressor, sklearn.FormulaClassifier)
    ]
    for title, result in RESULTS.items():
        parts += [
            f"## {title}",
            f"`fs.{result.__name__}`",
            markdown(inspect.getdoc(result)),
            *members(result),
        ]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page(), encoding="utf-8")
