"""One pass for all of a factor's levels equals the definition, which sets the factor to each in turn."""

import numpy as np
import pandas as pd
import pytest

import formulasmooth as fs
from formulasmooth._tools.marginal import averages, slopes

pytestmark = pytest.mark.filterwarnings("ignore::formulasmooth.FitWarning")


def rows() -> pd.DataFrame:
    rng, n = np.random.default_rng(0), 400
    g, x = rng.choice(6, n, p=[0.4, 0.2, 0.1, 0.1, 0.1, 0.1]), rng.lognormal(size=n).clip(max=4)
    data = pd.DataFrame({"g": np.array(list("fbcdea"))[g], "h": rng.choice(list("uvw"), n), "x": x})
    data = data.assign(y=x + g + rng.normal(size=n), k=rng.poisson(1 + g + x), site=rng.integers(9, size=n))
    data = data.assign(
        on=rng.integers(2, size=n), year=2000 + rng.integers(20, size=n), t=rng.exponential(size=n)
    )
    return data.assign(rare=data["k"] * data["g"].isin(list("bcdf")), high=(data["x"] > 1) & (g == 1))


DATA = rows()
POISSON = {"family": "poisson"}


@pytest.mark.parametrize(
    ("model", "formula", "options", "asked", "in_one_pass"),
    [
        (fs.lm, "y ~ year * g + h", {}, {"by": "h", "cov": "HC1"}, True),
        (fs.lm, "y ~ 0 + poly(x, 2):g:h + C(g, Sum)", {}, {"variables": "g"}, True),
        (fs.lm, "y ~ g * h", {"weights": "x"}, {"by": "g"}, True),
        (fs.glm, "k ~ h * g + x:g + offset(log(x))", POISSON, {"by": "h", "at": {"x": [1, 2]}}, True),
        (fs.glm, "k ~ ordered(g) + I(g == 'a'):x + on * x", POISSON, {}, True),
        (fs.glm, "k ~ x * g | site", POISSON, {"by": "site"}, True),
        (fs.glm, "k ~ x | g + site", POISSON, {"variables": "g"}, True),
        (fs.lm, "y ~ x | g + site", {}, {"variables": "g"}, True),
        (fs.glm, "rare ~ x + g", POISSON, {}, True),
        (fs.gam, "k ~ s(x) + g | site", POISSON, {}, True),
        (fs.glmer, "k ~ x + g + (1 | site)", POISSON, {}, True),
        (fs.coxph, "Surv(t, on) ~ x * g", {}, {}, True),
        (fs.glm, "high ~ x * g", {"family": "binomial"}, {}, False),
        (fs.gam, "y ~ s(x, by=h, k=4) + h", {}, {}, False),
        (fs.glm, "k ~ on + offset(on / 2)", POISSON, {}, False),
        (fs.lm, "y ~ on + I(on * x)", {}, {}, False),
    ],
)
def test_all_levels_at_once_equal_each_in_turn(monkeypatch, model, formula, options, asked, in_one_pass):
    fit, passes, level_means = model(formula, DATA, **options), [], averages.Averages.level_means
    monkeypatch.setattr(averages.Averages, "level_means", lambda *a: passes.append(1) or level_means(*a))
    monkeypatch.setattr(averages, "BLOCK_NUMBERS", 1000)
    quick = fs.slopes(fit, **asked)
    assert bool(passes) == in_one_pass
    monkeypatch.undo()
    monkeypatch.setattr(slopes, "factor_columns", lambda *_: None)
    pd.testing.assert_frame_equal(quick, fs.slopes(fit, **asked), rtol=1e-7, atol=1e-10)
