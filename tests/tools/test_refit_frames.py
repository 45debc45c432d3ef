"""A refit that takes its rows from the fit's model frame equals one that reads the formula and the data."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulasmooth as fs
from formulasmooth._state import source

pytestmark = pytest.mark.filterwarnings("ignore::formulasmooth.FitWarning")


def rows() -> pd.DataFrame:
    rng, n = np.random.default_rng(0), 60
    x, g = rng.uniform(1, 3, n), rng.choice(list("abc"), n)
    data = pd.DataFrame({"x": x, "g": g, "h": rng.choice(list("uv"), n), "w": rng.integers(4, size=n)})
    data = data.assign(y=x + rng.normal(size=n), k=rng.poisson(x), site=np.arange(n) % 6)
    data = data.assign(rare=["r"] + ["s", "t"] * 29 + ["s"], z=x + rng.normal(size=n))
    data["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(99, size=n), "D")
    data.loc[[3, 8], "x"] = np.nan
    return data.set_axis([f"row{i}" for i in range(n)])


DATA = rows()


def both_ways(monkeypatch, work):
    """The results with and without known frames, and the number of frames that the first made."""
    made, model_frame = [], source.model_frame
    monkeypatch.setattr(source, "model_frame", lambda *a, **how: made.append(1) or model_frame(*a, **how))
    quick, count = work(), len(made)
    monkeypatch.setattr(source, "recalled", lambda _: None)
    return quick, work(), count


@pytest.mark.parametrize(
    ("model", "formula", "options", "method", "frames"),
    [
        (fs.lm, "y ~ ns(x, 3) + g * h + day", {"weights": "w"}, "rows", 0),
        (fs.lm, "y ~ x + rare", {}, "rows", 1),  # one draw lacks a level
        (fs.lm, "y ~ 1 | x ~ z", {}, "rows", 4),
        (fs.lm, "log(x) ~ scale(z) + g", {"weights": "w"}, "wild", 1),
        (fs.glm, "k ~ z + offset(log(x))", {"family": "poisson", "weights": "w"}, "rows", 0),
        (fs.glm, "cbind(k, w) ~ x", {"family": "binomial"}, "rows", 0),
        (fs.glm, "cbind(k, w) ~ x", {"family": "binomial"}, "parametric", 1),
        (fs.glm, "k ~ x", {"family": "poisson", "hurdle": "~ h"}, "rows", 0),
        (fs.glm, "k ~ x | site", {"family": "poisson"}, "parametric", 1),
        (fs.lmer, "y ~ x + (1 | site)", {}, "parametric", 1),
        (fs.gls, "y ~ x", {"correlation": "ar1(z)"}, "parametric", 1),
        (fs.gam, "y ~ s(x, k=4) + g", {}, "rows", 0),
        (fs.locpoly, "y ~ x + g + h", {"bandwidth": 1}, "rows", 0),
        (fs.classify, "g ~ x", {"method": "lda"}, "rows", 0),
        (fs.survreg, "Surv(x, k > 0) ~ z", {}, "rows", 0),
        (fs.density, "~ x", {}, "rows", 0),
    ],
)
def test_a_draw_is_refitted_as_if_read_afresh(monkeypatch, model, formula, options, method, frames):
    fit = model(formula, DATA, **options)

    def summaries():
        seen = []
        fs.bootstrap(fit, lambda refit: seen.append(str(refit.summary())) or 1, draws=4, method=method)
        return seen

    quick, afresh, count = both_ways(monkeypatch, summaries)
    assert len(set(quick)) == 5
    assert quick == afresh
    assert count == frames


def test_a_statistic_may_update_its_refit():
    fit = fs.lm("y ~ x", DATA)
    wider = fs.bootstrap(fit, lambda refit: refit.update(". ~ . + z").coef, draws=5)
    assert_allclose(wider.draws, fs.bootstrap(fit.update(". ~ . + z"), draws=5).draws)


@pytest.mark.parametrize(
    ("formula", "weights", "frames"),
    [
        ("y ~ log(x) + g", "w", 0),
        ("y ~ x + rare", None, 1),
        ("y ~ ns(x, 3)", None, 5),
        ("y ~ scale(x)", "w", 5),
    ],
)
def test_a_fold_learns_only_from_its_own_rows(monkeypatch, formula, weights, frames):
    fit = fs.lm(formula, DATA, weights=weights)
    quick, afresh, count = both_ways(monkeypatch, lambda: fs.cross_validate(fit, 5, predictions=True))
    pd.testing.assert_frame_equal(quick, afresh, rtol=1e-12)
    assert count == frames


def test_a_sweep_of_the_tuning_value_keeps_the_frame(monkeypatch):
    fit = fs.knn("y ~ x", DATA, k=5)
    quick, afresh, count = both_ways(
        monkeypatch, lambda: fs.bias_variance(fit, lambda d: d["x"], 1, k=[2, 9])
    )
    pd.testing.assert_frame_equal(quick, afresh)
    assert count == 0
