"""What several test folders share."""

import json
from functools import cache
from pathlib import Path
from types import SimpleNamespace

ROOT = Path(__file__).parents[1]


@cache
def reference(name):
    """The output of the R script ``tests/reference/<name>.R``."""
    return json.loads((ROOT / "tests" / "reference" / f"{name}.json").read_text(encoding="utf-8"))


def state(fit):
    """The inside of a fit. Tests read only its ``smoother``, ``design``, ``points(rows)`` and ``rule``."""
    parts = {name: getattr(fit, f"_{name}", None) for name in ("smoother", "points", "rule")}
    return SimpleNamespace(design=fit._frame.design, **parts)
