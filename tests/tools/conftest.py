import pandas as pd
import pytest
from support import reference

import formulasmooth as fs


@pytest.fixture
def d():
    """The data that tests/reference/workflow.R made."""
    return pd.DataFrame(reference("workflow")["data"])


@pytest.fixture
def fitted(d):
    """Fits a model as the R script describes it."""

    def fit(model, formula=None, data=d):
        formula = formula or model["formula"]
        if model["family"] is None:
            return fs.lm(formula, data, weights=model["weights"])
        return fs.glm(formula, data, weights=model["weights"], family=model["family"], link=model["link"])

    return fit
