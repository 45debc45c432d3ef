"""Keeps the docstrings whole in the API reference, and fails the build if one is garbled."""

import re

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.util import logging

logger = logging.getLogger(__name__)
BEFORE_NAPOLEON = 400
FIELDS = {"Parameters", "Returns", "Raises", "Variables"}


def keep_whole(app: Sphinx, what: str, name: str, thing: object, options: object, lines: list[str]) -> None:
    """Napoleon takes all before the first colon of a property's docstring as its type. Give it none."""
    if what in ("property", "attribute", "data") and lines and lines[0]:
        lines[0] = f": {lines[0]}"


def link_pages(app: Sphinx, what: str, name: str, thing: object, options: object, lines: list[str]) -> None:
    """Where a docstring names a page by its path, link to it."""
    lines[:] = [re.sub(r"\b(docs/[\w-]+)\.md\b", r":doc:`/\1`", line) for line in lines]


def check_fields(app: Sphinx, doctree: nodes.document) -> None:
    """Any field but a numpydoc section is part of a sentence that was cut at a colon."""
    for description in doctree.findall(addnodes.desc_content):
        for fields in description.children:
            if isinstance(fields, nodes.field_list):
                for name, body in fields.children:
                    if name.astext() not in FIELDS:
                        owner = description.parent[0]["fullname"]
                        message = f"{owner} has a stray field, {name.astext()}: {body.astext()}"
                        logger.warning(message, location=app.env.docname)


def setup(app: Sphinx) -> None:
    app.connect("autodoc-process-docstring", keep_whole, priority=BEFORE_NAPOLEON)
    app.connect("autodoc-process-docstring", link_pages)
    app.connect("doctree-read", check_fields)
