"""Coverage of clustered 95% limits. Run: ``python -m benchmarks.clustered_coverage [WORD]``.

Every sample has new clusters. A treatment is given to whole clusters and has no effect, and x has slope 0.5.
The models have the right slopes and, but for one, the wrong correlations. Their own limits are shown too.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtr, softmax

import formulasmooth as fs

SAMPLES = 1000  # the standard error of a share near 95% is then 0.7%
CLUSTERS, SIZE = 30, 8
TRUTH = pd.Series({"x": 0.5, "arm": 0.0})


def sample(rng: np.random.Generator) -> pd.DataFrame:
    """Half of the variance of x, and of the error behind ``y``, ``grade`` and ``choice``, is shared."""
    g = np.repeat(np.arange(CLUSTERS), SIZE)
    shared = rng.normal(size=(4, CLUSTERS))[:, g]
    x, error = (shared[:2] + rng.normal(size=(2, len(g)))) / np.sqrt(2)
    eta, uniform = TRUTH["x"] * x, ndtr(error)
    cumulative = softmax(np.outer(eta, [0, 1, 1]), axis=1).cumsum(axis=1)
    responses = {
        "y": eta + error,
        "sloped": eta + shared[2] + shared[3] * x / 2 + rng.normal(size=len(g)),
        "count": rng.poisson(np.exp(1 + eta + shared[2] / 2) * rng.gamma(2, 1 / 2, len(g))),
        "event": rng.binomial(1, expit(eta + shared[2])),
        "grade": np.digitize(eta + logit(uniform), [-1, 0, 1]),
        "choice": (uniform[:, None] > cumulative[:, :2]).sum(axis=1),
    }
    return pd.DataFrame({"g": g, "arm": g % 2, "x": x} | responses)


CASES = {
    "lmer without its random slope": lambda d: fs.lmer("sloped ~ x + arm + (1 | g)", d),
    "overdispersed Poisson glmer": lambda d: fs.glmer("count ~ x + arm + (1 | g)", d, family="poisson"),
    "logistic glmer, correctly specified": lambda d: fs.glmer("event ~ x + arm + (1 | g)", d),
    "ordinal": lambda d: fs.classify("grade ~ x + arm", d, method="ordinal"),
    "multinomial": lambda d: fs.classify("choice ~ x + arm", d, method="logistic"),
    "rq at the median": lambda d: fs.rq("y ~ x + arm", d),
    "rq at tau 0.8": lambda d: fs.rq("y ~ x + arm", d, tau=0.8),
}


def held(limits: pd.DataFrame) -> pd.Series:
    """Whether each slope's limits hold its true value. A multinomial fit has a share of its two classes."""
    truth = TRUTH.reindex(terms := limits.index.get_level_values("term")).to_numpy()
    return ((limits["lower"] <= truth) & (truth <= limits["upper"])).groupby(terms).mean()[TRUTH.index]


def coverage(name: str) -> pd.Series:
    """The share of samples in which each kind of limits held."""
    rng = np.random.default_rng(0)
    fits = (CASES[name](sample(rng)) for _ in range(SAMPLES))
    found = [pd.concat({"clustered": held(f.confint(cluster="g")), "own": held(f.confint())}) for f in fits]
    return pd.DataFrame(found).mean()


if __name__ == "__main__":
    warnings.simplefilter("ignore", fs.FitWarning)
    for case in CASES:
        if all(word in case for word in sys.argv[1:]):
            shares = (f"{' '.join(key)} {share:.1%}" for key, share in coverage(case).items())
            print(f"{case}: {', '.join(shares)}", flush=True)
