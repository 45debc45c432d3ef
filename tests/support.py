"""What several test folders share."""

import json
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[1]


@cache
def reference(name):
    """The output of the R script ``tests/reference/<name>.R``."""
    return json.loads((ROOT / "tests" / "reference" / f"{name}.json").read_text(encoding="utf-8"))
