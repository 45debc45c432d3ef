"""Reads a Markdown page as a notebook and runs it, so that myst-nb shows the results of its examples."""

import ast
import atexit
import logging
import os
import re
from functools import cache
from tempfile import TemporaryDirectory

from jupyter_client import AsyncKernelManager
from jupyter_core.utils import run_sync
from nbclient import NotebookClient
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook
from sphinx.errors import ExtensionError

# A ``text`` block straight after an example is what it prints, for readers of the plain file.
EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n.*?^```\n)?", re.DOTALL | re.MULTILINE)
# Each page starts with no names, in an empty folder.
FRESH_START = """
import os, pandas
os.chdir({folder!r})
pandas.set_option("display.width", 100, "display.max_rows", 30)
get_ipython().display_formatter.active_types = ["text/plain", "image/png"]
%config InlineBackend.figure_format = "retina"
%reset -f
"""

logging.getLogger("traitlets").setLevel(logging.WARNING)  # the theme's styles make all loggers talkative


def read(text: str) -> NotebookNode:
    """The page as a notebook, with each result under the line that gives it."""
    first, *rest = EXAMPLE.split(text)
    examples = [[new_code_cell(step) for step in steps(code)] for code in rest[::2]]
    if examples:
        run([cell for example in examples for cell in example])
    cells = [new_markdown_cell(first)]
    for example, prose in zip(examples, rest[1::2], strict=True):
        cells += [*joined(example), new_markdown_cell(prose)]
    return new_notebook(cells=cells, metadata={"language_info": {"name": "python"}})


def steps(code: str) -> list[str]:
    """The example, cut after each expression. One that makes its own figure is whole, as a cut closes it."""
    if "plt." in code:
        return [code]
    lines = code.splitlines(keepends=True)
    expressions = [each for each in ast.parse(code).body[:-1] if isinstance(each, ast.Expr)]
    ends = [each.end_lineno for each in expressions if not isinstance(each.value, ast.Constant)]
    return ["".join(lines[start:end]) for start, end in zip([0, *ends], [*ends, None], strict=True)]


def joined(cells: list[NotebookNode]) -> list[NotebookNode]:
    """The steps of an example, with each that shows nothing joined to the next."""
    shown, source = [], ""
    for cell in cells:
        source += cell.source
        if cell.outputs or cell is cells[-1]:
            shown.append(new_code_cell(source.strip("\n"), outputs=cell.outputs))
            source = ""
    return shown


def run(cells: list[NotebookNode]) -> None:
    """Give the cells their outputs. An error or a warning fails the build."""
    with TemporaryDirectory() as folder:
        start, leave = new_code_cell(FRESH_START.format(folder=folder)), new_code_cell("%cd -q ..")
        client = NotebookClient(new_notebook(), km=kernel(), coalesce_streams=True)
        client.nb.cells = [start, *cells, leave]
        try:
            client.execute()
        finally:
            client.kc.stop_channels()
    for cell in cells:
        for output in cell.outputs:
            if output.get("name") == "stderr":
                raise ExtensionError(f"This example wrote to stderr:\n{cell.source}\n{output.text}")
        if any("image/png" in output.get("data", {}) for output in cell.outputs):  # hide the Axes' repr
            cell.outputs = [output for output in cell.outputs if output.output_type != "execute_result"]


@cache
def kernel() -> AsyncKernelManager:
    """One kernel for all the pages, as its imports take longer than most examples."""
    sockets = TemporaryDirectory()  # with its sockets in files, which Windows lacks, it opens no port
    private = {} if os.name == "nt" else {"transport": "ipc", "ip": f"{sockets.name}/kernel"}
    manager = AsyncKernelManager(**private)
    env = {name: value for name, value in os.environ.items() if name != "MPLBACKEND"} | {"TQDM_DISABLE": "1"}
    run_sync(manager.start_kernel)(env=env, extra_arguments=["--HistoryManager.enabled=False"])
    atexit.register(sockets.cleanup)
    atexit.register(run_sync(manager.shutdown_kernel), now=True)
    return manager
