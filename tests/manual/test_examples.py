"""Every example in the README, the docs and the docstrings runs, and every link leads somewhere."""

import doctest
import inspect
import pkgutil
import re
from importlib import import_module

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from support import ROOT

import formulasmooth as fs

PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    *sorted(ROOT.glob("docs/*.md")),
    ROOT / "vignettes/README.md",
]
MODULES = [import_module(found.name) for found in pkgutil.walk_packages(fs.__path__, "formulasmooth.")]
NAMES = {"fs": fs, "np": np, "pd": pd}
DOCSTRINGS = [
    test for module in MODULES for test in doctest.DocTestFinder().find(module, globs=NAMES) if test.examples
]
# A ``text`` block straight after a ``python`` block is what that block prints.
EXAMPLE = re.compile(r"```python\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)


def label(page):
    return str(page.relative_to(ROOT))


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.mark.parametrize("test", DOCSTRINGS, ids=lambda test: test.name)
def test_docstring_examples_print_what_they_show(test):
    assert (
        not doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS)
        .run(test)
        .failed
    )


@pytest.mark.parametrize("page", [p for p in PAGES if EXAMPLE.search(p.read_text("utf-8"))], ids=label)
def test_page_examples_run_and_print_what_they_show(page, capsys):
    scope = {"__name__": "__main__"}
    for code, shown in EXAMPLE.findall(page.read_text("utf-8")):
        exec(compile(code, label(page), "exec"), scope)
        plt.close("all")
        printed = capsys.readouterr().out
        if shown:
            assert printed.split() == shown.split()


def test_links_lead_to_files():
    for page in PAGES:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", prose):
            assert (page.parent / target).exists(), f"{label(page)} links to {target}"


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []


def test_the_sidebar_groups_the_vignettes_as_their_readme_does():
    sections = (ROOT / "vignettes/README.md").read_text("utf-8").split("\n## ")[1:]
    trees = (ROOT / "docs/index.md").read_text("utf-8").split(":caption: ")[1:]

    def groups(parts):
        found = {part.splitlines()[0]: re.findall(r"[(/](\d\d_\w+)", part) for part in parts}
        return {heading: names for heading, names in found.items() if names}

    assert groups(trees) == groups(sections)
    listed = sorted(name for names in groups(trees).values() for name in names)
    assert listed == sorted(script.stem for script in ROOT.glob("vignettes/[0-9]*.py"))


def test_no_vignette_has_the_title_of_a_page():
    def titles(pattern, mark):
        return {re.search(f"(?m)^{mark} (.*)", file.read_text("utf-8"))[1] for file in ROOT.glob(pattern)}

    assert titles("docs/*.md", "#") & titles("vignettes/[0-9]*.py", "# #") == set()


def test_the_api_reference_lists_every_public_name():
    listed = re.findall(r"^   (\w+)\S*$", (ROOT / "docs/api.md").read_text("utf-8"), re.MULTILINE)
    assert set(fs.__all__) - set(listed) == set()


@pytest.mark.parametrize("name", fs.__all__)
def test_every_public_name_and_member_has_a_docstring(name):
    thing = getattr(fs, name)
    ours = [base for base in getattr(thing, "__mro__", ()) if base.__module__.startswith("formulasmooth")]
    members = {
        key
        for base in ours
        for key, value in vars(base).items()
        if callable(value) or isinstance(value, property)
    }
    assert thing.__doc__
    assert [key for key in members if key[0] != "_" and not inspect.getdoc(getattr(thing, key))] == []


def test_the_architecture_shows_the_beta_family_as_it_is():
    source = (ROOT / "formulasmooth/_families/beta.py").read_text("utf-8")
    assert source in (ROOT / "docs/architecture.md").read_text("utf-8")
