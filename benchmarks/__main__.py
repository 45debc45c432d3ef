"""Prints the table of timings: ``python -m benchmarks [WORD ...] [--no-peers]``."""

import argparse
import pkgutil
from importlib import import_module

from benchmarks import jobs

parser = argparse.ArgumentParser(
    prog="python -m benchmarks", description="Time formulasmooth beside its peers."
)
parser.add_argument("words", nargs="*", help="run only the jobs whose name or file holds one of these")
parser.add_argument("--no-peers", action="store_true", help="time formulasmooth alone")
arguments = parser.parse_args()

print("| Job | formulasmooth | Peers | Best peer over ours | Target |\n|---|---|---|---|---|")
for module in pkgutil.iter_modules(jobs.__path__):
    for job in import_module(f"{jobs.__name__}.{module.name}").JOBS:
        if not arguments.words or any(word in job.name or word == module.name for word in arguments.words):
            print("|", " | ".join(job.row(not arguments.no_peers)), "|", flush=True)
