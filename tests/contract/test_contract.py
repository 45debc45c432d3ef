"""What holds for every regression model. To add a model, add a line to ``CASES``."""

import inspect
import pickle
import re
import sys
from dataclasses import KW_ONLY, dataclass, field
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import state

import formulasmooth as fs
from formulasmooth._base import compiling, threads
from formulasmooth._models.local import smoother as local
from formulasmooth._models.spline import dense
from formulasmooth._tools.contract import check_matrix, check_sweep

PER_ROW = ("fitted", "hatvalues", "rstandard", "cooks_distance", "loo_residuals")
PENALISED = ("smoother_matrix", "interval")  # what a lasso lacks
# The derivative of each link function with respect to the mean.
LINK_SLOPES = {"log": lambda mu: 1 / mu, "logit": lambda mu: 1 / (mu * (1 - mu))}


@dataclass(eq=False)
class Case:
    """A model, and the properties that decide which tests apply to it."""

    function: str
    formula: str  # on the columns of ``DATA``
    options: dict[str, Any] = field(default_factory=dict)
    degree: int = 0  # of the polynomials in x that it reproduces
    refit: str | None = None  # "drop" or "fade": how to leave a row out so that all else is held
    _: KW_ONLY
    link: str | None = None  # a key of LINK_SLOPES; the formula must then have z as a linear term
    linear: bool = True  # whether S is the same for every y
    slopes: bool = False  # whether it has derivative=1
    shortcut: bool = True  # whether the leave-one-out residual is e / (1 - h)
    exact_df: bool = True  # whether df_residual is the expected RSS over sigma squared
    lacks: tuple[str, ...] = ()  # any of PER_ROW, "smoother_matrix", "interval" and "working response"
    tolerance: float = 1e-8

    @property
    def is_smoother(self):
        return "smoother_matrix" not in self.lacks

    def fit(self, data, **changes):
        return getattr(fs, self.function)(self.formula, data, **{"weights": "w", **self.options, **changes})


# A mixed model's own smoother is the population's, and Laplace's fixed effects are no fixed point of it.
MIXED = {
    "linear": False,
    "exact_df": False,
    "shortcut": False,
    "tolerance": 1e-6,
    "lacks": ("working response",),
}
# A joint likelihood is no weighted least squares problem.
JOINT = {"linear": False, "lacks": ("smoother_matrix",), "tolerance": 1e-5}
TIMED = {"link": "log", **JOINT, "lacks": ("smoother_matrix", "loo_residuals")}
CASES = {
    "lm": Case("lm", "y ~ poly(x, 2) + z + g", degree=2, refit="drop"),
    "lm, absorbed": Case("lm", "y ~ poly(x, 2) + z + g | site", degree=2, refit="drop"),
    "lm, absorbed slopes": Case("lm", "y ~ poly(x, 2) + g | site[z]", degree=2, refit="drop"),
    "lm, instruments": Case("lm", "y ~ g | x ~ poly(z, 3)", degree=1, exact_df=False),
    "glm, absorbed": Case("glm", "events ~ x + z | g + site", {"family": "poisson"}, 1, link="log"),
    "ridge": Case("ridge", "y ~ x + z + g", {"penalty": 3}),
    "rlm": Case("rlm", "y ~ x + z + g", degree=1, linear=False, exact_df=False),
    "rlm, MM": Case("rlm", "y ~ x + z + g", {"method": "MM"}, 1, linear=False, exact_df=False),
    "rq": Case("rq", "y ~ x + z + g", {"tau": 0.7}, linear=False, lacks=(*PER_ROW[1:], "smoother_matrix")),
    "lasso": Case("lasso", "y ~ x + z + g", {"penalty": 0.05}, linear=False, lacks=PENALISED),
    "lasso, poisson net": Case(
        "lasso",
        "events ~ x + z + g",
        {"penalty": 0.1, "alpha": 0.5, "family": "poisson"},
        link="log",
        lacks=PENALISED,
        linear=False,
    ),
    "knn": Case("knn", "y ~ x", {"k": 6}, refit="drop", shortcut=False),
    "knn, two predictors": Case("knn", "y ~ x + z", {"k": 6}, shortcut=False),
    "knn, unscaled": Case("knn", "y ~ x + z", {"k": 6, "scale": False}, refit="drop", shortcut=False),
    "knn by level": Case("knn", "y ~ x + g", {"k": 4}, refit="drop", shortcut=False),
    "Nadaraya-Watson": Case("locpoly", "y ~ x", {"bandwidth": 0.6, "degree": 0}, refit="drop"),
    "locpoly": Case("locpoly", "y ~ x", {"bandwidth": 0.7}, 1, "drop", slopes=True),
    "locpoly, cubic": Case(
        "locpoly", "y ~ x", {"bandwidth": 3, "degree": 3, "kernel": "biweight"}, 3, "drop", slopes=True
    ),
    "locpoly, two predictors": Case("locpoly", "y ~ x + z", {"bandwidth": [1.5, 2]}, 1, "drop"),
    "locpoly by level": Case(
        "locpoly", "y ~ x * g", {"bandwidth": 4, "kernel": "epanechnikov"}, 1, "drop", slopes=True
    ),
    "loess": Case("loess", "y ~ x", {"span": 0.4}, 2, "fade", slopes=True),
    "loess, wide": Case("loess", "y ~ x", {"span": 1.5, "degree": 1}, 1, "fade", slopes=True),
    "loess, two predictors": Case("loess", "y ~ x + z", {}, 2, "fade"),
    "loess by level": Case("loess", "y ~ x + g", {}, 2, "fade", slopes=True),
    "loess, interpolated": Case("loess", "y ~ x", {"span": 0.5, "surface": "interpolate"}, 2, slopes=True),
    "loess, interpolated in two": Case("loess", "y ~ x + z", {"surface": "interpolate"}, 2),
    "loess, robust": Case(
        "loess", "y ~ x", {"span": 0.5, "family": "symmetric"}, 2, linear=False, slopes=True
    ),
    "loess, robust by level": Case(
        "loess", "y ~ x + g", {"family": "symmetric"}, 2, linear=False, slopes=True
    ),
    "smooth_spline": Case("smooth_spline", "y ~ x", {"penalty": 1e-3}, 1, "fade", slopes=True),
    "smooth_spline by level": Case("smooth_spline", "y ~ x + g", {"penalty": 1e-3}, 1, slopes=True),
    "gam": Case("gam", "y ~ s(x, k=7) + z + g", degree=1, linear=False, exact_df=False, tolerance=1e-5),
    "gam, fixed penalties": Case(
        "gam", "y ~ te(x, z, k=4, sp=c(1, 2)) + g", degree=1, linear=False, exact_df=False, tolerance=1e-6
    ),
    "gam, poisson": Case(
        "gam",
        "events ~ s(x, k=7) + z + g",
        {"family": "poisson", "method": "reml"},
        1,
        link="log",
        linear=False,
        exact_df=False,
        tolerance=1e-4,
    ),
    "gam, binomial": Case(
        "gam",
        "success ~ s(x, k=7) + z + g",
        {"family": "binomial"},
        1,
        link="logit",
        linear=False,
        exact_df=False,
        tolerance=1e-4,
    ),
    "gam, gamma": Case(
        "gam",
        "amount ~ s(x, k=7) + z + g",
        {"family": "gamma", "link": "log", "method": "ml"},
        1,
        link="log",
        linear=False,
        exact_df=False,
        tolerance=1e-4,
    ),
    "glm, gaussian": Case("glm", "y ~ poly(x, 2) + z + g", {"family": "gaussian"}, 2, "drop"),
    "glm, binomial": Case("glm", "success ~ poly(x, 2) + z + g", {"family": "binomial"}, 2, link="logit"),
    "glm, poisson": Case("glm", "events ~ poly(x, 2) + z + g", {"family": "poisson"}, 2, link="log"),
    "glm, gamma": Case("glm", "amount ~ x + z + g", {"family": "gamma", "link": "log"}, 1, link="log"),
    "glm, quasibinomial": Case("glm", "success ~ x + z + g", {"family": "quasibinomial"}, 1, link="logit"),
    "glm, quasipoisson": Case("glm", "amount ~ x + z + g", {"family": "quasipoisson"}, 1, link="log"),
    "glm, negative binomial": Case("glm", "events ~ x + z", {"family": "negative_binomial"}, 1, link="log"),
    "glm, tweedie": Case("glm", "events ~ x + z + g", {"family": "tweedie", "power": 1.4}, 1, link="log"),
    "glm, inverse gaussian": Case(
        "glm", "amount ~ x + z + g", {"family": "inverse_gaussian", "link": "log"}, 1, link="log"
    ),
    "lmer": Case("lmer", "y ~ g + (z | site)", **MIXED),
    "lmer, crossed": Case("lmer", "y ~ x + z + (1 | site) + (1 | g)", {"reml": False}, 1, **MIXED),
    "gls": Case(
        "gls",
        "y ~ x + z + g",
        {"correlation": "exchangeable(site)", "dispersion": "~ g", "reml": False},
        1,
        **MIXED,
    ),
    "gee": Case(
        "gee",
        "events ~ x + z",
        {"family": "poisson", "correlation": "exchangeable(site)"},
        1,
        link="log",
        **MIXED,
    ),
    "glmer": Case("glmer", "events ~ x + z + (1 | site)", {"family": "poisson"}, 1, link="log", **MIXED),
    "glm, beta": Case("glm", "plogis(y) ~ x + z + g", {"family": "beta"}, link="logit", **JOINT),
    "glm, t": Case("glm", "y ~ poly(x, 3) + z + g", {"family": "student_t", "dispersion": "~ x"}, **JOINT),
    "glm, zeros": Case(
        "glm", "I(events * success) ~ x + z + g", {"family": "poisson", "zero": "~ z"}, link="log", **JOINT
    ),
    "gam, spread": Case("gam", "y ~ s(x, k=7) + z + g", {"dispersion": "~ z"}, **JOINT | {"tolerance": 1e-4}),
    "glmer, gamma": Case("glmer", "amount ~ x + z + (1 | site)", {"family": "gamma"}, link="log", **JOINT),
    "coxph": Case("coxph", "Surv(amount, success) ~ x + z + g", **TIMED),
    "coxph, late entry": Case("coxph", "Surv(w / 9, w + events, success) ~ x + z + g", **TIMED),
    "coxph, smooth": Case(
        "coxph", "Surv(amount, success) ~ s(x, k=6) + z + g", **TIMED | {"tolerance": 1e-4}
    ),
    "survreg": Case("survreg", "Surv(amount, success) ~ x + z + g", **TIMED),
}


def where(test=lambda case: True):
    chosen = {name: case for name, case in CASES.items() if test(case)}
    return pytest.mark.parametrize("case", chosen.values(), ids=chosen)


def sample(n=90):
    rng = np.random.default_rng(7)
    x, z = rng.uniform(0, 10, n).round(1), rng.normal(0, 2, n)
    y = np.sin(x) + z / 4 + rng.normal(0, 0.3, n)
    columns = {"x": x, "z": z, "g": rng.choice(["a", "b"], n), "w": rng.uniform(0.5, 3, n), "y": y}
    others = {
        "success": rng.binomial(1, 1 / (1 + np.exp(-y))),
        "events": rng.poisson(np.exp(y)),
        "amount": np.exp(y),
        "site": (x // 1.5).astype(int),
    }
    return pd.DataFrame(columns | others, index=100 + np.arange(n))


DATA = sample()
NEW = pd.DataFrame({"x": [7.77, 1.234, 5.0, 1.234], "z": [0.5, -1, 0.1, 1], "g": list("baab")})
NEW["site"] = [5, 0, 3, 1]


def answers(case, fit, new=NEW):
    """Every row's results, the fit's statistics, and its predictions at new rows."""
    found = {name: getattr(fit, name).sort_index() for name in PER_ROW if name not in case.lacks}
    interval = None if "interval" in case.lacks else "confidence"
    return found | {"glance": fit.glance().astype(float), "predict": fit.predict(new, interval=interval)}


@cache
def usual_answers(case, paths):
    """The answers of the fit to ``DATA``. ``paths`` must name those in force, as each has its own."""
    return answers(case, case.fit(DATA))


def assert_same_answers(case, got, want):
    for name in want:
        assert_allclose(got[name], want[name], rtol=case.tolerance, atol=case.tolerance, err_msg=name)


def assert_same(case, got, want, new=NEW):
    assert_same_answers(case, answers(case, got, new), answers(case, want))


def new_points(fit):
    return state(fit).smoother_points(state(fit).design.evaluate(NEW))


@pytest.fixture(params=["as chosen", "fast paths"])
def paths(request, monkeypatch):
    if request.param == "fast paths":
        monkeypatch.setattr(compiling, "WORTH_COMPILING", -1)
        monkeypatch.setattr(local, "SMALL_JOB", 0)
    return request.param


def test_every_regression_model_has_a_case():
    models = {
        name
        for name in fs.__all__
        if name.islower() and "._models." in getattr(inspect.unwrap(getattr(fs, name)), "__module__", "")
    }
    # The weights here differ within any matched set, which clogit refuses.
    assert models - {"classify", "density", "fit_smoother", "survfit", "clogit"} == {
        case.function for case in CASES.values()
    }


@where(lambda case: case.lacks)
def test_a_member_that_has_no_meaning_says_why(case):
    fit = case.fit(DATA)
    calls = {"interval": lambda: fit.predict(interval="confidence"), "smoother_matrix": fit.smoother_matrix}
    for name in set(case.lacks) & {*PER_ROW, *calls}:
        with pytest.raises(fs.Error, match=r"\. [A-Z]"):  # a second sentence gives the reason or the remedy
            calls[name]() if name in calls else getattr(fit, name)


@where(lambda case: case.is_smoother)
def test_sweep_equals_the_smoother_matrix(case, paths):
    fit = case.fit(DATA)
    check_matrix(state(fit).smoother, new_points(fit))
    check_sweep(state(fit).smoother, new_points(fit))


@where(lambda case: case.slopes)
def test_slopes_equal_their_rows_and_are_exact_on_a_line(case, paths):
    fit = case.fit(DATA)
    rows = state(fit).smoother.derivative().matrix(new_points(fit))
    got = fit.predict(NEW, derivative=1, interval="confidence")
    assert_allclose(got["fit"], rows @ DATA.y, atol=1e-8)
    assert_allclose(got["se"], fit.sigma * np.sqrt(rows**2 @ (1 / DATA.w)), rtol=1e-7)
    assert_allclose(rows @ (5 - 2 * DATA.x), -2, atol=1e-8)


@where(lambda case: case.is_smoother and not case.link)
def test_statistics_follow_from_the_smoother_matrix(case):
    fit = case.fit(DATA)
    s, y, w = fit.smoother_matrix().to_numpy(), DATA.y.to_numpy(), DATA.w.to_numpy()
    assert_allclose(fit.fitted, s @ y, atol=1e-9)
    assert_allclose(fit.predict(NEW), fit.smoother_matrix(NEW) @ DATA.y, atol=1e-9)
    assert_allclose(fit.predict(DATA), fit.fitted, atol=1e-9)
    assert_allclose([fit.edf, fit.rss], [s.trace(), w @ (y - s @ y) ** 2])
    if case.exact_df:
        assert fit.df_residual == pytest.approx(w @ (np.eye(len(y)) - s) ** 2 @ (1 / w))


@where(lambda case: case.is_smoother and case.link and "working response" not in case.lacks)
def test_the_linear_predictor_is_the_smooth_of_the_working_response(case):
    fit = case.fit(DATA)
    s, eta, mu = fit.smoother_matrix().to_numpy(), fit.predict(DATA, type="link"), fit.fitted
    working = eta + (DATA[case.formula.split()[0]] - mu) * LINK_SLOPES[case.link](mu)
    assert_allclose(eta, s @ working, atol=case.tolerance)
    assert_allclose(fit.predict(NEW, type="link"), fit.smoother_matrix(NEW) @ working, atol=case.tolerance)
    assert_allclose(fit.predict(DATA), mu, atol=1e-9)
    assert_allclose(fit.hatvalues, s.diagonal())
    assert fit.edf == pytest.approx(s.trace())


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


@where(lambda case: case.is_smoother and case.shortcut and not case.link)
def test_a_row_moved_to_its_leave_one_out_prediction_is_fitted_exactly(case):
    fit, y = case.fit(DATA), DATA.y.to_numpy().copy()
    y[5] -= fit.loo_residuals.iloc[5]
    assert state(fit).smoother.apply(y)[5] == pytest.approx(y[5], abs=1e-9)


@where()
def test_row_order_changes_nothing(case, paths):
    shuffled = case.fit(DATA.sample(frac=1, random_state=1))
    assert_same_answers(case, answers(case, shuffled), usual_answers(case, paths))


@where()
def test_block_size_changes_nothing(case, paths, monkeypatch):
    want, blocks, newly_split = usual_answers(case, paths), threads.blocks, []

    def thirds(n, size):
        parts = blocks(n, min(size, max(1, -(-n // 3))))
        if len(parts) > len(blocks(n, size)):
            newly_split.append(n)
        return parts

    for name, module in list(sys.modules.items()):
        if (
            name.startswith("formulasmooth.")
            and module is not threads
            and vars(module).get("blocks") is blocks
        ):
            monkeypatch.setattr(module, "blocks", thirds)
    monkeypatch.setattr(dense, "BLOCK_ROWS", 16)  # A spline cuts its rows at knots, without ``blocks``.
    assert_same_answers(case, answers(case, case.fit(DATA)), want)
    assert max(newly_split, default=0) >= DATA.groupby("g").x.nunique().min(), (
        "No loop over the rows was split."
    )


@where()
def test_zero_weight_equals_dropped_row(case):
    dropped = (DATA.index % 7 == 0) | (DATA.x == DATA.x.max())
    assert_same(case, case.fit(DATA.assign(w=DATA.w * ~dropped)), case.fit(DATA[~dropped]))


@where(lambda case: case.is_smoother)
def test_polynomials_are_reproduced(case, paths):
    polynomial = np.polynomial.Polynomial([3, -2, 0.5, 0.1][: case.degree + 1])
    fit, y = case.fit(DATA), polynomial(DATA.x.to_numpy())
    assert_allclose(state(fit).smoother.apply(y), y, atol=1e-7)
    assert_allclose(fit.smoother_matrix(NEW) @ y, polynomial(NEW.x), atol=1e-7)


@where(lambda case: case.linear and not case.link)
def test_the_fit_is_linear_in_the_response(case):
    one, other = case.fit(DATA).fitted, case.fit(DATA.assign(y=DATA.z**3)).fitted
    assert_allclose(case.fit(DATA.assign(y=2 * DATA.y - DATA.z**3)).fitted, 2 * one - other, atol=1e-8)


@where(lambda case: not case.link)
def test_an_offset_is_taken_out_and_put_back(case):
    with_offset = case.fit(DATA.assign(y=DATA.y + DATA.z**2)).update(". ~ . + offset(z**2)")
    plain = case.fit(DATA)
    assert_allclose(with_offset.residuals, plain.residuals, atol=case.tolerance)
    assert_allclose(with_offset.predict(NEW), plain.predict(NEW) + NEW.z**2, atol=case.tolerance)


@where(lambda case: case.link and "penalty" not in case.options)
def test_an_offset_in_a_linear_term_moves_only_its_coefficient(case):
    plain = case.fit(DATA)
    with_offset = plain.update(". ~ . + offset(z / 4)")
    assert with_offset.coef["z"] == pytest.approx(plain.coef["z"] - 1 / 4, abs=case.tolerance)
    assert_allclose(with_offset.residuals, plain.residuals, atol=case.tolerance)
    # A Cox model's predictions are relative to the centres of its columns, and an offset has none.
    centre = np.average(DATA.z, weights=DATA.w) / 4 if case.function == "coxph" else 0
    assert_allclose(with_offset.predict(NEW), plain.predict(NEW) * np.exp(centre), atol=case.tolerance)


@where()
def test_a_pickle_gives_the_same_answers(case, paths):
    fit = case.fit(DATA.assign(unused="private remark"))
    stored = pickle.dumps(fit)
    assert b"private remark" not in stored
    want = answers(case, fit)
    assert_same_answers(case, answers(case, pickle.loads(stored)), want)
    assert str(pickle.loads(pickle.dumps(fit)).summary()) == str(fit.summary())
    assert_same_answers(case, answers(case, pickle.loads(stored).update()), want)


@where()
@pytest.mark.parametrize(("unit", "origin"), [(1e-9, 0), (86400, 1.7e9), (1e7, -3e8)])
def test_units_and_origin_change_nothing(case, unit, origin):
    def moved(data):
        return data.assign(x=data.x * unit + origin, z=data.z * unit + origin)

    bandwidth = case.options.get("bandwidth")
    fit = case.fit(moved(DATA), **({} if bandwidth is None else {"bandwidth": np.multiply(bandwidth, unit)}))
    assert_same_answers(case, answers(case, fit, moved(NEW)), usual_answers(case, "as chosen"))


def predicted(fit, new, **how):
    """The prediction without any random effects."""
    fixed = {"random": False} if fit._state.design.has_random_effects else {}
    return fit.predict(new, **fixed, **how)


def fixed_columns(case):
    """Those of x and g that the formula has outside its random terms."""
    return [
        name for name in "xg" if re.search(rf"\b{name}\b", re.sub(r"\([^()]*\|[^()]*\)", "", case.formula))
    ]


@where(lambda case: "[" not in case.formula)  # a factor with absorbed slopes cannot be held
def test_means_and_contrasts_are_sums_of_predictions(case):
    fit, names = case.fit(DATA), fixed_columns(case)
    values = {"x": [2.5, 7.0], "g": ["a", "b"]}
    of, other = names[0], "g" if names[0] == "x" else "x"
    grid = DATA.iloc[[0] * 4].assign(
        z=DATA["z"].mean(), **{of: values[of] * 2, other: np.repeat(values[other], 2)}
    )
    link, at = predicted(fit, grid, type="link").to_numpy().reshape(2, 2).mean(axis=0), {of: values[of]}
    if case.formula.endswith("site"):  # an absorbed factor is averaged over unless it is held
        at["site"] = grid["site"].iloc[0]
    assert_allclose(fs.means(fit, of, at=at, type="link")["estimate"], link, atol=1e-9)
    assert_allclose(fs.contrasts(fit, of, at=at)["estimate"], link[0] - link[1], atol=1e-9)
    if "interval" not in case.lacks:
        got = fs.means(fit, of, at=at | dict.fromkeys(names[1:], "a")).drop(columns="df")
        assert_allclose(got, predicted(fit, grid[:2], interval="confidence"), rtol=1e-6)


@where()
def test_a_slope_is_the_average_change_in_the_predictions(case):
    fit = case.fit(DATA)
    if case.function == "knn":
        with pytest.raises(fs.Error, match="step function"):
            fs.slopes(fit)
        return
    name, step = fixed_columns(case)[0], 1e-6
    reach = DATA["x"].agg(["min", "max"]) if "surface" in case.options else (-np.inf, np.inf)
    above, below = (DATA["x"].add(shift).clip(*reach) for shift in (step, -step))
    ends, width = ([above, below], above - below) if name == "x" else ("ba", np.ones(len(DATA)))
    moved = pd.concat([DATA.assign(**{name: end}) for end in ends], ignore_index=True)
    weights = np.r_[1 / width, -1 / width] / len(DATA)
    row = fs.slopes(fit, name).iloc[0]
    assert_allclose(row["estimate"], weights @ predicted(fit, moved), atol=1e-5)
    assert (row["lower"] < row["estimate"] < row["upper"]) == ("interval" not in case.lacks)
    if not hasattr(fit, "coef"):
        combined = weights @ fit.smoother_matrix(moved).to_numpy()
        assert_allclose(row["std_error"], fit.sigma * np.sqrt(combined**2 @ (1 / DATA["w"])), rtol=1e-4)
