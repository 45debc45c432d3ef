"""What holds for every smoother."""

import pickle
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulasmooth as fs
from formulasmooth._base import compiling
from formulasmooth._models.local import smoother as local
from formulasmooth._numerics import qr
from formulasmooth._smoothing import knn, protocol


@dataclass
class Case:
    function: str
    formula: str
    options: dict[str, Any] = field(default_factory=dict)
    degree: int = 0  # of the polynomials in x that it reproduces
    refit: str | None = None  # how to leave a row out so that all else is held
    linear: bool = True  # whether S is the same for every y
    tolerance: float = 1e-8

    def fit(self, data, **changes):
        return getattr(fs, self.function)(self.formula, data, **{"weights": "w", **self.options, **changes})


CASES = {
    "lm": Case("lm", "y ~ poly(x, 2) + z + g", degree=2, refit="drop"),
    "ridge": Case("ridge", "y ~ x + z + g", {"penalty": 3}),
    "knn": Case("knn", "y ~ x", {"k": 6}, refit="drop"),
    "knn, two predictors": Case("knn", "y ~ x + z", {"k": 6}),
    "knn, unscaled": Case("knn", "y ~ x + z", {"k": 6, "scale": False}, refit="drop"),
    "knn by level": Case("knn", "y ~ x + g", {"k": 4}, refit="drop"),
    "Nadaraya-Watson": Case("locpoly", "y ~ x", {"bandwidth": 0.6, "degree": 0}, refit="drop"),
    "locpoly": Case("locpoly", "y ~ x", {"bandwidth": 0.7}, 1, "drop"),
    "locpoly, cubic": Case(
        "locpoly", "y ~ x", {"bandwidth": 3, "degree": 3, "kernel": "biweight"}, 3, "drop"
    ),
    "locpoly, two predictors": Case("locpoly", "y ~ x + z", {"bandwidth": [1.5, 2]}, 1, "drop"),
    "locpoly by level": Case("locpoly", "y ~ x * g", {"bandwidth": 4, "kernel": "epanechnikov"}, 1, "drop"),
    "loess": Case("loess", "y ~ x", {"span": 0.4}, 2, "fade"),
    "loess, wide": Case("loess", "y ~ x", {"span": 1.5, "degree": 1}, 1, "fade"),
    "loess, two predictors": Case("loess", "y ~ x + z", {}, 2, "fade"),
    "loess by level": Case("loess", "y ~ x + g", {}, 2, "fade"),
    "loess, interpolated": Case("loess", "y ~ x", {"span": 0.5, "surface": "interpolate"}, 2),
    "loess, interpolated in two": Case("loess", "y ~ x + z", {"surface": "interpolate"}, 2),
    "loess, robust": Case("loess", "y ~ x", {"span": 0.5, "family": "symmetric"}, 2, linear=False),
    "loess, robust by level": Case("loess", "y ~ x + g", {"family": "symmetric"}, 2, linear=False),
    "smooth_spline": Case("smooth_spline", "y ~ x", {"penalty": 1e-3}, 1, "fade"),
    "smooth_spline by level": Case("smooth_spline", "y ~ x + g", {"penalty": 1e-3}, 1),
    "gam": Case("gam", "y ~ s(x, k=7) + z + g", degree=1, linear=False, tolerance=1e-5),
}


def where(test=lambda case: True):
    chosen = {name: case for name, case in CASES.items() if test(case)}
    return pytest.mark.parametrize("case", chosen.values(), ids=chosen)


def sample(n=90):
    rng = np.random.default_rng(7)
    x, z = rng.uniform(0, 10, n).round(1), rng.normal(0, 2, n)
    y = np.sin(x) + z / 4 + rng.normal(0, 0.3, n)
    columns = {"x": x, "z": z, "g": rng.choice(["a", "b"], n), "w": rng.uniform(0.5, 3, n), "y": y}
    return pd.DataFrame(columns, index=100 + np.arange(n))


DATA = sample()
NEW = pd.DataFrame({"x": [7.77, 1.234, 5.0, 1.234], "z": [0.5, -1, 0.1, 1], "g": list("baab")})


def assert_same(case, got, want, new=NEW):
    """The two fits agree in every row's results, and at new rows."""
    close = {"rtol": case.tolerance, "atol": case.tolerance}
    for name in ("fitted", "hatvalues", "rstandard", "cooks_distance", "loo_residuals"):
        assert_allclose(getattr(got, name).sort_index(), getattr(want, name), err_msg=name, **close)
    assert_allclose(got.glance().astype(float), want.glance().astype(float), **close)
    assert_allclose(
        got.predict(new, interval="confidence"), want.predict(NEW, interval="confidence"), **close
    )


@pytest.fixture(params=["as chosen", "fast paths"])
def paths(request, monkeypatch):
    if request.param == "fast paths":
        monkeypatch.setattr(compiling, "WORTH_COMPILING", -1)
        monkeypatch.setattr(local, "SMALL_JOB", 0)


@where()
def test_overrides_equal_rows(case, paths):
    fit, rng = case.fit(DATA), np.random.default_rng(0)
    smoother, new = fit._smoother, fit._points(fit._frame.design.evaluate(NEW))
    own, noise = smoother.matrix(smoother.points[:]), rng.uniform(size=len(DATA))
    assert_allclose(smoother.diagonal(), own.diagonal(), rtol=1e-7)
    for at, rows in ((None, own), (new, smoother.matrix(new[:]))):
        for y in (rng.normal(size=len(DATA)), rng.normal(size=(len(DATA), 3))):
            assert_allclose(smoother.apply(y, at), rows @ y, atol=1e-8)
        assert_allclose(smoother.variance(at), rows**2 @ smoother.row_variance, rtol=1e-7)
        assert_allclose(smoother.variance(at, noise), rows**2 @ noise, rtol=1e-7)


@where(
    lambda case: (
        case.function not in ("lm", "ridge", "knn", "gam") and case.degree and "z" not in case.formula
    )
)
def test_slopes_equal_their_rows_and_are_exact_on_a_line(case, paths):
    fit = case.fit(DATA)
    rows = fit._smoother.derivative().matrix(fit._points(fit._frame.design.evaluate(NEW)))
    got = fit.predict(NEW, derivative=1, interval="confidence")
    assert_allclose(got["fit"], rows @ DATA.y, atol=1e-8)
    assert_allclose(got["se"], fit.sigma * np.sqrt(rows**2 @ (1 / DATA.w)), rtol=1e-7)
    assert_allclose(rows @ (5 - 2 * DATA.x), -2, atol=1e-8)


@where()
def test_statistics_follow_from_the_smoother_matrix(case):
    fit = case.fit(DATA)
    s, y, w = fit.smoother_matrix().to_numpy(), DATA.y.to_numpy(), DATA.w.to_numpy()
    assert_allclose(fit.fitted, s @ y, atol=1e-9)
    assert_allclose(fit.predict(NEW), fit.smoother_matrix(NEW) @ DATA.y, atol=1e-9)
    assert_allclose(fit.predict(DATA), fit.fitted, atol=1e-9)
    assert_allclose([fit.edf, fit.rss], [s.trace(), w @ (y - s @ y) ** 2])
    if case.function != "gam":  # which follows mgcv
        assert fit.df_residual == pytest.approx(w @ (np.eye(len(y)) - s) ** 2 @ (1 / w))


@where(lambda case: case.refit)
def test_leave_one_out_equals_refitting(case, paths):
    fit = case.fit(DATA)
    for label in (DATA.x.idxmin(), DATA.x.duplicated().idxmax(), DATA.w.idxmax()):
        if case.refit == "drop":
            refit = case.fit(DATA.drop(label))
        else:  # the row still counts towards a window or a knot
            faded = DATA.w.mask(DATA.index == label, 1e-11)
            # A spline's penalty is relative to the mean weight.
            held = {"penalty": fit.penalty * DATA.w.sum() / faded.sum()} if "penalty" in case.options else {}
            refit = case.fit(DATA, weights=faded, **held)
        left_out = DATA.y[label] - refit.predict(DATA.loc[[label]]).iloc[0]
        assert fit.loo_residuals[label] == pytest.approx(left_out, abs=1e-7)


@where(lambda case: case.function != "knn")
def test_a_row_moved_to_its_leave_one_out_prediction_is_fitted_exactly(case):
    fit, y = case.fit(DATA), DATA.y.to_numpy().copy()
    y[5] -= fit.loo_residuals.iloc[5]
    assert fit._smoother.apply(y)[5] == pytest.approx(y[5], abs=1e-9)


@where()
def test_row_order_changes_nothing(case, paths):
    assert_same(case, case.fit(DATA.sample(frac=1, random_state=1)), case.fit(DATA))


@where()
def test_block_size_changes_nothing(case, monkeypatch):
    want = case.fit(DATA)
    want.glance()
    monkeypatch.setattr(protocol, "BLOCK_NUMBERS", 600)
    monkeypatch.setattr(knn, "BLOCK_NUMBERS", 600)
    monkeypatch.setattr(qr, "BLOCK_ROWS", 32)
    assert_same(case, case.fit(DATA), want)


@where()
def test_zero_weight_equals_dropped_row(case):
    dropped = (DATA.index % 7 == 0) | (DATA.x == DATA.x.max())
    assert_same(case, case.fit(DATA.assign(w=DATA.w * ~dropped)), case.fit(DATA[~dropped]))


@where()
def test_polynomials_are_reproduced(case, paths):
    polynomial = np.polynomial.Polynomial([3, -2, 0.5, 0.1][: case.degree + 1])
    fit, y = case.fit(DATA), polynomial(DATA.x.to_numpy())
    assert_allclose(fit._smoother.apply(y), y, atol=1e-7)
    assert_allclose(fit.smoother_matrix(NEW) @ y, polynomial(NEW.x), atol=1e-7)


@where(lambda case: case.linear)
def test_the_fit_is_linear_in_the_response(case):
    one, other = case.fit(DATA).fitted, case.fit(DATA.assign(y=DATA.z**3)).fitted
    assert_allclose(case.fit(DATA.assign(y=2 * DATA.y - DATA.z**3)).fitted, 2 * one - other, atol=1e-8)


@where()
def test_an_offset_is_taken_out_and_put_back(case):
    with_offset = case.fit(DATA.assign(y=DATA.y + DATA.z**2)).update(". ~ . + offset(z**2)")
    plain = case.fit(DATA)
    assert_allclose(with_offset.residuals, plain.residuals, atol=case.tolerance)
    assert_allclose(with_offset.predict(NEW), plain.predict(NEW) + NEW.z**2, atol=case.tolerance)


@where()
def test_a_pickle_gives_the_same_answers(case, paths):
    fit = case.fit(DATA.assign(unused="private remark"))
    stored = pickle.dumps(fit)
    assert b"private remark" not in stored
    assert_same(case, pickle.loads(stored), fit)
    assert str(pickle.loads(pickle.dumps(fit)).summary()) == str(fit.summary())
    assert_same(case, pickle.loads(stored).update(), fit)


@where()
@pytest.mark.parametrize(("unit", "origin"), [(1e-9, 0), (86400, 1.7e9), (1e7, -3e8)])
def test_units_and_origin_change_nothing(case, unit, origin):
    def moved(data):
        return data.assign(x=data.x * unit + origin, z=data.z * unit + origin)

    bandwidth = case.options.get("bandwidth")
    fit = case.fit(moved(DATA), **({} if bandwidth is None else {"bandwidth": np.multiply(bandwidth, unit)}))
    assert_same(case, fit, case.fit(DATA), moved(NEW))
