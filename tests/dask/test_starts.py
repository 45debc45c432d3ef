"""A start that extrapolates wildly at an outlying row still leads to the maximum, wherever the rows are."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import formulasmooth as fs


@pytest.fixture
def outlying(monkeypatch):
    """The mean rises with u, except in one row far beyond the others, which the samples leave out."""
    monkeypatch.setattr("formulasmooth._dask.source.SAMPLE_ROWS", 100)
    monkeypatch.setattr("formulasmooth._models.gam.fitting.PILOT_ROWS", 100)
    monkeypatch.setattr("formulasmooth._models.gam.fitting.PILOT_ROWS_PER_COLUMN", 1)
    rng, n = np.random.default_rng(1), 1500
    u, x = rng.uniform(size=(2, n))
    mean = np.exp(1 + 2 * u)
    frame = pd.DataFrame({"u": u, "x": x, "count": rng.poisson(mean), "amount": rng.gamma(3, mean)})
    frame.loc[700, ["u", "count", "amount"]] = 40, 3, 0.01
    return frame


@pytest.mark.parametrize("partitioned", [False, True])
@pytest.mark.parametrize(("model", "term"), [(fs.glm, "x"), (fs.gam, "s(x, k=4)")])
@pytest.mark.parametrize(("response", "family"), [("count", "poisson"), ("amount", "gaussian")])
def test_the_likelihood_equation_holds(response, family, model, term, partitioned, outlying):
    data = dd.from_pandas(outlying, 2) if partitioned else outlying
    fit = model(f"{response} ~ u + {term}", data, family, link="log")
    mean, y = fit.predict(outlying), outlying[response]
    scores = outlying["u"] * (y - mean) * (mean if family == "gaussian" else 1)
    assert abs(scores.sum()) < 1e-5 * np.linalg.norm(scores)
    assert fit.deviance < fit.null_deviance


@pytest.mark.parametrize("family", ["gaussian", "gamma"])
@pytest.mark.parametrize("factors", ["g", "g + h"])
def test_absorbed_factors_reach_the_same_maximum(factors, family, outlying):
    data = outlying.assign(g=outlying["x"] > 0.5, h=outlying.index % 3 == 0)
    if family == "gamma":  # there it is a response far above its mean that makes Fisher's steps too long
        data.loc[700, ["u", "amount"]] = -40, 10
    absorbed, ordinary = (fs.glm(f"amount ~ u {sign} {factors}", data, family, link="log") for sign in "|+")
    assert_frame_equal(absorbed.tidy(), ordinary.tidy().loc[["u"]], rtol=1e-6)
