"""The level of 5% tests with few clusters or strata. Run: ``python -m benchmarks.few_clusters_level``.

The clusters' sizes run from 5 to 50 rows. A third of them are treated, and half of the variance of x and of
the error is shared within a cluster. No term has an effect, so each share of rejections should be 5%.
"""

import numpy as np
import pandas as pd

import formulasmooth as fs

SAMPLES = 1000  # the standard error of a share near 5% is then 0.7%


def sample(rng: np.random.Generator, clusters: int) -> pd.DataFrame:
    g = np.repeat(np.arange(clusters), np.geomspace(5, 50, clusters).round().astype(int))
    x, y = (rng.normal(size=(2, clusters))[:, g] + rng.normal(size=(2, len(g)))) / np.sqrt(2)
    return pd.DataFrame(
        {"g": g, "arm": 1 * (g % 3 == 1), "x": x, "y": y, "count": rng.poisson(np.exp(1 + y / 2))}
    )


def rejections(data: pd.DataFrame) -> dict[tuple[str, str], bool]:
    """For each covariance, whether each test rejects."""
    line, counts = fs.lm("y ~ x + arm", data), fs.glm("count ~ x + arm", data, "poisson")
    out = {}
    for cov in "HC1", "CR2":
        p = line.tidy(cov=cov, cluster="g")["p_value"]
        out[cov, "x"], out[cov, "arm"] = p["x"] < 0.05, p["arm"] < 0.05
        try:
            joint = fs.linear_hypothesis(line, "x = arm = 0", cov=cov, cluster="g")["p_value"].iloc[1]
        except fs.Error:  # Hotelling's test has no df left
            joint = 1
        out[cov, "both"] = joint < 0.05
        out[cov, "Poisson arm"] = counts.tidy(cov=cov, cluster="g").loc["arm", "p_value"] < 0.05
    return out


def survey_rejection(rng: np.random.Generator) -> bool:
    """Whether a weighted slope is rejected, in ten strata of two clusters."""
    data = sample(rng, 20).assign(stratum=lambda d: d["g"] // 2, weight=lambda d: 1 / (1 + d["g"] // 2))
    table = fs.lm("y ~ x", data, weights="weight").tidy(strata="stratum", cluster="g")
    return table.loc["x", "p_value"] < 0.05


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    for count in 6, 10, 20:
        shares = pd.DataFrame([rejections(sample(rng, count)) for _ in range(SAMPLES)]).mean()
        print(
            f"{count} clusters:", ", ".join(f"{' '.join(key)} {share:.1%}" for key, share in shares.items())
        )
    print(f"10 strata of two clusters: x {np.mean([survey_rejection(rng) for _ in range(SAMPLES)]):.1%}")
