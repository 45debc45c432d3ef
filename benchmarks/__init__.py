"""Timings beside peers. ``docs/speed.md`` gives the method and the figures."""

import os

os.environ.setdefault("FORMULASMOOTH_WAIT_FOR_COMPILER", "1")  # A job's first repeat then compiles, untimed.
