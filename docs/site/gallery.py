"""Heads the page of plots with the first figure of each section, as a link to that section."""

from docutils import nodes
from sphinx.application import Sphinx


def add_gallery(app: Sphinx, doctree: nodes.document, page: str) -> None:
    if page != "docs/plots":
        return
    gallery = nodes.container(classes=["gallery"])
    for section in doctree.findall(nodes.section):
        figure = section.next_node(nodes.image)
        if figure and not section.next_node(nodes.section):
            thumbnail = nodes.image(uri=figure["uri"], candidates=figure["candidates"], alt="")
            caption = nodes.inline(text=section.next_node(nodes.title).astext())
            gallery += nodes.paragraph(
                "", "", nodes.reference("", "", thumbnail, caption, refid=section["ids"][0])
            )
    top = doctree.next_node(nodes.section)
    top.insert(top.first_child_matching_class(nodes.paragraph) + 1, gallery)


def setup(app: Sphinx) -> None:
    app.connect("doctree-resolved", add_gallery)
