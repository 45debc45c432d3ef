"""Our log-likelihood against lme4's, on the seeded fits that ``tests/reference/mixed_trial.R`` writes.

Run ``python -m benchmarks.mixed_trial [file]``. The tests take every thirteenth fit.
"""

import json
import sys
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

import formulasmooth as fs

REFERENCE = Path(__file__).parents[1] / "tests" / "reference" / "mixed_trial.json"
SAME = 1e-4  # log-likelihoods this near are equal
OPTIONS: dict[str, dict[str, Any]] = {
    "reml": {},
    "ml": {"reml": False},
    "weighted": {"weights": "w"},
    "cloglog": {"family": "binomial", "link": "cloglog"},
}


def trial(every: int = 1, reference: Path = REFERENCE) -> pd.DataFrame:
    """A row for each fit, with its kind, whether it is singular, and our gain in log-likelihood."""
    stored, rows = json.loads(reference.read_text(encoding="utf-8")), []
    for case in stored["fits"][::every]:
        data = pd.DataFrame(stored["designs"][case["design"]] | {"y": case["y"]})
        options = OPTIONS.get(case["kind"], {"family": case["kind"]})
        model: Any = partial(fs.glmer, quadrature=1) if "family" in options else fs.lmer
        fit = model(case["formula"], data, **options)
        rows.append((case["kind"], fit.is_singular, fit.log_likelihood - case["log_likelihood"]))
    return pd.DataFrame(rows, columns=["kind", "singular", "gain"])


if __name__ == "__main__":
    fits = trial(reference=Path(sys.argv[1]) if sys.argv[1:] else REFERENCE)
    fits = fits.assign(fits=1, higher=fits["gain"] > SAME, lower=fits["gain"] < -SAME)
    counts = fits.drop(columns="gain").groupby("kind").sum()
    counts.loc["All"] = counts.sum()
    print(f"{counts.to_string()}\nThe least gain is {fits['gain'].min():.1e}.")
