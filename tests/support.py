"""What several test folders share."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

ROOT = Path(__file__).parents[1]


@cache
def reference(name):
    """The output of the R script ``tests/reference/<name>.R``."""
    return json.loads((ROOT / "tests" / "reference" / f"{name}.json").read_text(encoding="utf-8"))


def mixed_frame():
    """A column of each type. It is sorted by g and has gaps, so partitions lack levels or usable rows."""
    rng, n = np.random.default_rng(3), 600
    d = pd.DataFrame({"x": rng.uniform(1, 10, n), "z": rng.normal(size=n), "w": rng.uniform(0.5, 2, n)})
    d["g"] = np.sort(rng.choice(["b", "A", "c", "d"], n))[::-1]
    d["k"], d["firm"] = rng.integers(0, 4, n), rng.integers(0, 25, n)
    d["flag"] = rng.random(n) < 0.4
    d["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 400, n), unit="D")
    d["y"] = np.sin(d["x"]) + d["z"] * d["k"] + (d["g"] == "c") + rng.normal(size=n) * d["x"] / 5
    d.loc[200:229, "y"] = d.loc[rng.choice(n, 20), "x"] = np.nan
    d.loc[rng.choice(n, 10), "w"], d.loc[rng.choice(n, 5), "w"] = 0, np.nan
    return d.set_axis(pd.Index(np.arange(n) * 3 + 7, name="row"))


def state(fit):
    """The inside of a fit. Tests read only its ``smoother``, ``design``, ``points(rows)`` and ``rule``."""
    return fit._state
