"""``gam``'s criterion beside mgcv's on small, awkward samples. Run: ``python -m benchmarks.gam_trial``.

``tests/reference/gam_trial.R`` draws the same samples from the same generator, and stores mgcv's results.
To try other samples, give it another seed, and give this script the file that it writes.
"""

import json
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import ndtri

import formulasmooth as fs

REFERENCE = Path(__file__).parents[1] / "tests" / "reference" / "gam_trial.json"
MULTIPLIER, MODULUS = 48271, 2**31 - 1  # Lehmer's generator, which is exact in R's doubles too
SAME_SCORE = 1e-3  # a share of GCV, or a difference in the restricted log-likelihood
ROUNDED_EDF = 0.01  # the precision of the stored edf


def generator(state: int) -> Callable[[int], np.ndarray]:
    """A function that gives the next so many uniform numbers."""

    def uniform(n: int) -> np.ndarray:
        nonlocal state
        return np.array([(state := MULTIPLIER * state % MODULUS) / MODULUS for _ in range(n)])

    return uniform


def samples(designs: pd.DataFrame, count: int, seed: int) -> Iterator[tuple[str, dict[str, np.ndarray]]]:
    """The formula and the columns of each sample, taking the designs in turn."""
    uniform = generator(seed)
    for i in range(count):
        design = designs.iloc[i % len(designs)]
        n = design.fewest + int(uniform(1)[0] * (design.most - design.fewest + 1))
        x, z, u, row = uniform(n), uniform(n), uniform(n), np.arange(1, n + 1)
        weights = {
            "equal": np.ones(n),
            "lognormal": np.exp(ndtri(u)),
            "counts": np.ceil(5 * u),
            "large": 1e4**u,
            "small": u / n,
        }
        y = 2 * uniform(1) * np.sin(6 * x + row % 2) + z**2 + ndtri(uniform(n)) / 2
        columns = {"x": x, "z": z, "skewed": np.exp(ndtri(x)), "w": weights[design.weights], "y": y}
        formula = re.sub(r"\bs\(([^)]*)\)", r"s(\1, bs='cr')", design.formula)
        yield formula, columns | {"g": pd.Categorical(row % 2), "h": pd.Categorical(row % 3)}


def trial(method: str, count: int | None = None, reference: Path = REFERENCE) -> pd.DataFrame:
    """A row per sample, which says how the search ended beside mgcv's."""
    stored, rows = json.loads(reference.read_text()), []
    mgcv = pd.DataFrame(stored["scores"])[:count]
    for formula, data in samples(pd.DataFrame(stored["designs"]), len(mgcv), int(stored["seed"])):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The fit passes through all", fs.FitWarning)
            fit = fs.gam(formula, data, weights="w", method=method)
        rows.append((formula, fit.criterion, fit.edf, fit.nobs))
    ours = pd.DataFrame(rows, columns=["formula", "score", "edf", "n"])
    excess = ours["score"] / mgcv["gcv"] - 1 if method == "gcv" else ours["score"] - mgcv["reml"]
    out = ours[["formula"]].assign(fits=1, lower=excess < -SAME_SCORE, higher=~(excess <= SAME_SCORE))
    if method == "gcv":  # a fit interpolates if it leaves less than one degree of freedom
        out["above_reported"] = ours["score"] > (1 + SAME_SCORE) * mgcv["reported_gcv"]
        out["mgcv_interpolates"] = ours["n"] - mgcv["gcv_edf"] < 1 + ROUNDED_EDF
        out["interpolates_alone"] = (ours["n"] - ours["edf"] < 1) & ~out["mgcv_interpolates"]
    return out


if __name__ == "__main__":
    for name in ("gcv", "reml"):
        counts = (
            trial(name, reference=Path(sys.argv[1]) if sys.argv[1:] else REFERENCE).groupby("formula").sum()
        )
        counts.loc["All"] = counts.sum()
        print(f"\n{name}\n{counts.to_string()}")
