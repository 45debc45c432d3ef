"""The passes that a fit takes, which are most of its time on a cluster."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import formulasmooth as fs

# The response, the arguments, and the most passes for a glm and for a gam by REML.
CASES = {
    "poisson": ("count", {"family": "poisson"}, 7, 13),
    "theta": ("spread", {"family": "negative_binomial"}, 11, 21),
    "gamma": ("amount", {"family": "gamma", "link": "log"}, 8, 20),
    "tweedie": ("count", {"family": "tweedie", "power": 1.5}, 8, 20),
}


@pytest.fixture
def many(monkeypatch):
    """A small model of a large frame: the sample has a third of the rows, and the pilot of a gam fewer."""
    monkeypatch.setattr("formulasmooth._dask.source.SAMPLE_ROWS", 2000)
    monkeypatch.setattr("formulasmooth._models.gam.fitting.PILOT_ROWS", 1000)
    rng = np.random.default_rng(0)
    x = rng.uniform(size=6000)
    mean = np.exp(np.sin(4 * x))
    columns = {
        "count": rng.poisson(mean),
        "spread": rng.negative_binomial(2, 2 / (2 + mean)),
        "amount": rng.gamma(4, mean),
    }
    return dd.from_pandas(pd.DataFrame(columns | {"x": x}), 1).persist()


@pytest.mark.parametrize("case", CASES)
def test_the_passes_are_few(case, many, passes):
    response, options, most_for_glm, most_for_gam = CASES[case]
    fs.glm(f"{response} ~ x", many, **options)
    assert len(passes) <= most_for_glm
    passes.clear()
    fs.gam(f"{response} ~ s(x, bs='cr', k=6)", many, method="reml", **options)
    assert len(passes) <= most_for_gam
