"""A start that extrapolates wildly at an outlying row still leads to the maximum, wherever the rows are."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import formulasmooth as fs


@pytest.fixture
def outlying(monkeypatch):
    """The mean rises with u, except in one row far beyond the others, which the samples leave out."""
    monkeypatch.setattr("formulasmooth._dask.few_rows.SAMPLE_ROWS", 100)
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


def test_absorbed_factors_do_not_lose_a_column_to_the_first_step(outlying):
    # Fisher's steps, the only ones with absorbed factors, do not settle here. The wild start dropped u.
    with pytest.raises(fs.Error, match="did not converge"):
        fs.glm("amount ~ u | g", outlying.assign(g=outlying["x"] > 0.5), "gaussian", link="log")
