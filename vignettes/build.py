"""Runs each vignette and writes its notebook: ``python vignettes/build.py [--check] [WORD ...]``."""

import argparse
import difflib
import os
import sys
import tempfile
from pathlib import Path

import jupytext
import nbformat
from nbclient import NotebookClient
from traitlets.config import Config

FOLDER = Path(__file__).parent
KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}


def execute(script: Path) -> nbformat.NotebookNode:
    """The script as an executed notebook, with nothing in it that varies from run to run."""
    notebook = jupytext.read(script)
    env = {name: value for name, value in os.environ.items() if name != "MPLBACKEND"} | {"TQDM_DISABLE": "1"}
    with tempfile.TemporaryDirectory() as private:  # for the kernel's sockets, so that it opens no port
        config = Config(KernelManager={"transport": "ipc", "ip": f"{private}/kernel"})
        client = NotebookClient(
            notebook, kernel_name="python3", config=config, record_timing=False, coalesce_streams=True
        )
        client.execute(cwd=FOLDER, env=env)
    notebook.metadata = nbformat.from_dict({"kernelspec": KERNEL, "language_info": {"name": "python"}})
    for number, cell in enumerate(notebook.cells):
        cell.id, cell.metadata = f"cell-{number}", {}
        for output in cell.get("outputs", []):
            if output.get("name") == "stderr":  # a warning carries the kernel's own file names
                sys.exit(f"{script.name} wrote to stderr:\n{output.text}")
    return notebook


def text_of(notebook: nbformat.NotebookNode) -> list[str]:
    """Each cell's source and text output, by line. Figures differ between machines, and are left out."""
    parts = []
    for cell in notebook.cells:
        outputs = [out for out in cell.get("outputs", []) if "image/png" not in out.get("data", {})]
        parts += [
            cell.source,
            *(out.get("text") or out.get("data", {}).get("text/plain", "") for out in outputs),
        ]
    return "\n".join(parts).splitlines()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the vignettes whose name holds one of these")
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if any text is stale")
    arguments = parser.parse_args()
    stale = []
    for script in sorted(FOLDER.glob("[0-9]*.py")):
        if arguments.words and not any(word in script.name for word in arguments.words):
            continue
        print(script.name, flush=True)
        notebook, stored = execute(script), script.with_suffix(".ipynb")
        if arguments.check:
            before = text_of(nbformat.read(stored, as_version=4))
            stale += difflib.unified_diff(before, text_of(notebook), stored.name, "this run", lineterm="")
        else:
            nbformat.write(notebook, stored)
    if stale:
        sys.exit("\n".join([*stale, "Stale output. Run: python vignettes/build.py"]))


if __name__ == "__main__":
    main()
