"""Coverage of 95% limits with instruments, and the size of their 5% tests.

Run: ``python -m benchmarks.instrument_coverage``. Every sample has 100 firms, with a trend each, in 4 years.
"""

import numpy as np
import pandas as pd

import formulasmooth as fs

SAMPLES = 600  # the standard error of a share near 95% is then 0.9%
FIRMS, YEARS = 100, 4
FORMULA = "y ~ x | firm[year] | w ~ z1 + z2"


def sample(rng: np.random.Generator, strength: float, endogeneity: float) -> pd.DataFrame:
    """The coefficient of w is 1, and both instruments are valid."""
    firm, year = np.divmod(np.arange(FIRMS * YEARS), YEARS)
    x, z1, z2, error, other = rng.normal(size=(5, len(firm)))
    trend = rng.normal(size=FIRMS)[firm] * year
    w = strength * (z1 + z2) + trend + endogeneity * error + other
    columns = {"firm": firm, "year": 2000 + year, "x": x, "z1": z1, "z2": z2, "w": w}
    return pd.DataFrame(columns | {"y": x + w + trend + error})


def outcomes(data: pd.DataFrame) -> dict[str, bool]:
    fit = fs.lm(FORMULA, data)
    own, clustered, tests = (
        fit.confint().loc["w"],
        fit.confint(cluster="firm").loc["w"],
        fit.instrument_tests(),
    )
    return {
        "covered": own["lower"] <= 1 <= own["upper"],
        "covered, clustered": clustered["lower"] <= 1 <= clustered["upper"],
        "called weak": tests["statistic"].iloc[0] < 10,
        "Wu-Hausman rejects": tests.at["Wu-Hausman", "p_value"] < 0.05,
        "Sargan rejects": tests.at["Sargan", "p_value"] < 0.05,
    }


if __name__ == "__main__":
    for name, settings in {"strong": (0.7, 2), "exogenous": (0.7, 0), "weak": (0.15, 2)}.items():
        rng = np.random.default_rng(0)
        shares = pd.DataFrame([outcomes(sample(rng, *settings)) for _ in range(SAMPLES)]).mean()
        print(f"{name}: {', '.join(f'{key} {share:.1%}' for key, share in shares.items())}", flush=True)
