"""Our log-likelihood against glmmTMB's, on the seeded fits that ``tests/reference/mixture_trial.R`` writes.

Run ``python -m benchmarks.mixture_trial [file]``. A mixture can have several maxima, so either side may be
higher. The tests take a few of the fits.
"""

import json
import math
import sys
import warnings
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

import formulasmooth as fs

REFERENCE = Path(__file__).parents[1] / "tests" / "reference" / "mixture_trial.json"
SAME = 1e-4  # log-likelihoods this near are equal


def trial(chosen: Iterable[int] | None = None, reference: Path = REFERENCE) -> pd.DataFrame:
    """A row for each fit, with its kind and our gain in log-likelihood, which is NaN if we refuse it."""
    stored, rows = json.loads(reference.read_text(encoding="utf-8")), []
    for case in stored["fits"] if chosen is None else [stored["fits"][i] for i in chosen]:
        data = pd.DataFrame(stored["designs"][case["design"]] | {"y": case["y"]})
        random = "|" in case["formula"]
        model: Any = partial(fs.glmer, quadrature=1) if random else fs.glm
        try:
            with warnings.catch_warnings(action="ignore", category=fs.FitWarning):
                fit = model(case["formula"], data, case["family"], **{case["argument"]: case["part"]})
            gain = fit.log_likelihood - case["log_likelihood"]
        except fs.Error:
            gain = math.nan
        rows.append((case["argument"], "glmer" if random else "glm", gain))
    return pd.DataFrame(rows, columns=["part", "model", "gain"])


if __name__ == "__main__":
    fits = trial(reference=Path(sys.argv[1]) if sys.argv[1:] else REFERENCE)
    gains = fits.pop("gain")
    fits = fits.assign(fits=1, higher=gains > SAME, lower=gains < -SAME, refused=gains.isna())
    counts = fits.groupby(["part", "model"]).sum()
    counts.loc[("All", ""), :] = counts.sum()
    print(f"{counts.astype(int).to_string()}\nThe least gain is {gains.min():.1e}.")
