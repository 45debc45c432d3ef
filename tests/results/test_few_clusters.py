"""``cov="CR2"``, against its definition by n by n matrices (Pustejovsky and Tipton 2018)."""

import tracemalloc
from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.linalg import orth

import formulasmooth as fs

CR2 = {"cov": "CR2", "cluster": "g"}


def sample(sizes=(1, 2, 2, 5, 9, 9, 14, 30, 8, 11)):
    rng = np.random.default_rng(2)
    g = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    n, shared = len(g), rng.normal(size=(2, len(sizes)))[:, g]
    x, z = rng.normal(size=n) + shared[0], rng.exponential(size=n)
    y = x + shared[1] + rng.normal(size=n)
    columns = {
        "g": g,
        "x": x,
        "z": z,
        "y": y,
        "w": rng.uniform(0.2, 3, n),
        "k": rng.poisson(np.exp(1 + y / 4)),
    }
    factors = {"year": rng.integers(4, size=n), "f": rng.choice(list("abc"), n), "region": g % 2}
    return pd.DataFrame(columns | factors | {"firm": 2 * g + (z > 0.5), "far": np.r_[3e4, z[1:]]})


DATA = sample()


class Definition:
    def __init__(self, x, residuals, g, weights=1.0):
        scale = np.sqrt(np.asarray(weights) * np.ones(len(x)))
        x, self.residuals = np.asarray(x, float) * scale[:, None], np.asarray(residuals) * scale
        self.rest, self.arms = np.eye(len(x)) - orth(x) @ orth(x).T, np.zeros((len(set(g)), *x.shape[::-1]))
        solver = np.linalg.pinv(x)
        for arm, rows in zip(self.arms, (np.flatnonzero(g == each) for each in set(g)), strict=True):
            values, vectors = np.linalg.eigh(self.rest[np.ix_(rows, rows)])
            kept = values > 1e-10
            arm[:, rows] = solver[:, rows] @ vectors[:, kept] / np.sqrt(values[kept]) @ vectors[:, kept].T
        scores = self.arms @ self.residuals
        self.vcov = scores.T @ scores

    def wishart_df(self, matrix):
        p = np.atleast_2d(matrix) @ self.arms @ self.rest
        p = np.linalg.inv(np.linalg.cholesky(np.sum(p @ p.mT, axis=0))) @ p
        q, total = p.shape[1], 0
        for s, t in product(range(q), repeat=2):
            mixed = p[:, s] @ p[:, t].T
            total += np.sum(mixed * mixed.T + (p[:, s] @ p[:, s].T) * (p[:, t] @ p[:, t].T))
        return q * (q + 1) / total

    def of(self, matrix):
        errors = np.sqrt(np.diag(matrix @ self.vcov @ matrix.T))
        return np.column_stack([errors, list(map(self.wishart_df, matrix))])


def formula(names):
    return "y ~ " + " + ".join("factor(g)" if name == "g" else name for name in names)


def columns(data, *names):
    parts = [pd.get_dummies(data[n], drop_first=True) if n in "fg" else data[n] for n in names]
    return np.column_stack([np.ones(len(data)), *parts]).astype(float)


LINE = fs.lm("y ~ x + f", DATA, weights="w")
DEFINED = Definition(columns(DATA, "x", "f"), LINE.residuals, DATA["g"], DATA["w"])


@pytest.mark.parametrize("names", [("x", "z"), ("x", "region", "f"), ("x", "far"), ("x", "z", "g")])
def test_errors_and_df_follow_the_definition(names):
    """A far outlier gives its cluster a leverage of almost 1, and a cluster's own dummy gives it 1."""
    fit = fs.lm(formula(names), DATA)
    defined = Definition(columns(DATA, *names), fit.residuals, DATA["g"])
    assert_allclose(fit.vcov(**CR2), defined.vcov, rtol=1e-6, atol=1e-12)
    assert_allclose(fit.tidy(**CR2)[["std_error", "df"]], defined.of(np.eye(len(fit.coef))), rtol=1e-6)


def test_a_glm_is_judged_by_its_working_model():
    fit = fs.glm("k ~ x + f + offset(z / 9)", DATA, "poisson")
    defined = Definition(
        columns(DATA, "x", "f"), DATA["k"] / fit.fitted - 1, DATA["g"], fit.fitted.to_numpy()
    )
    assert_allclose(fit.tidy(**CR2)[["std_error", "df"]], defined.of(np.eye(4)), rtol=1e-4)


def test_rows_as_clusters_give_hc2_and_two_groups_give_welchs_errors():
    assert_allclose(LINE.vcov(cov="CR2", cluster=np.arange(len(DATA))), LINE.vcov(cov="HC2"))
    balanced = sample([4] * 8)
    table = fs.lm("y ~ region", balanced).tidy(**CR2).loc["region"]
    means = balanced.groupby("g")["y"].mean()
    assert table["df"] == pytest.approx(6)
    assert table["p_value"] == pytest.approx(stats.ttest_ind(means[::2], means[1::2]).pvalue)


def test_each_combination_has_its_own_df():
    x = DATA["x"].mean()
    at_levels = np.array([[1, x, 0, 0], [1, x, 1, 0], [1, x, 0, 1]])
    for table, matrix in [
        (fs.means(LINE, "f", at={"x": x}, **CR2), at_levels),
        (fs.contrasts(LINE, "f", **CR2), at_levels[[0, 0, 1]] - at_levels[[1, 2, 2]]),
        (fs.slopes(LINE, "x", **CR2), np.eye(4)[[1]]),
    ]:
        assert_allclose(table[["std_error", "df"]], DEFINED.of(matrix), rtol=1e-6)
    [[error, df]] = DEFINED.of(np.array([[0, 1, 0, 2]]))
    row = fs.delta_method(LINE, lambda b: b["x"] + 2 * b["fc"], **CR2).iloc[0]
    assert row["upper"] - row["estimate"] == pytest.approx(stats.t.ppf(0.975, df) * error)
    new = pd.DataFrame({"x": [x, x, x, np.nan], "f": list("abca")})
    errors, df = DEFINED.of(at_levels).T
    table = LINE.predict(new, interval="confidence", **CR2)
    assert_allclose(table["upper"] - table["fit"], [*stats.t.ppf(0.975, df) * errors, np.nan])


@pytest.mark.parametrize("names", [("x", "f"), ("x", "far", "f"), ("x", "z", "f", "g")])
def test_several_equations_take_hotellings_test(names):
    fit = fs.lm(formula(names), DATA)
    defined, matrix = Definition(columns(DATA, *names), fit.residuals, DATA["g"]), np.eye(len(fit.coef))[1:4]
    wishart, values = defined.wishart_df(matrix), matrix @ fit.coef
    f = values @ np.linalg.solve(matrix @ defined.vcov @ matrix.T, values) * (wishart - 2) / (3 * wishart)
    test = fs.linear_hypothesis(fit, matrix, **CR2).iloc[1]
    assert_allclose(test[["df_residual", "p_value"]], [wishart - 2, stats.f.sf(f, 3, wishart - 2)], rtol=1e-6)
    if len(fit.coef) == 4:
        assert f"{f:.4g} on 3 and {wishart - 2:.2f} DF" in str(fit.summary(**CR2))


def test_more_columns_than_clusters():
    data = sample([20, 9, 14, 12])
    fit = fs.lm("y ~ x + z + w + f", data)
    defined = Definition(columns(data, "x", "z", "w", "f"), fit.residuals, data["g"])
    assert_allclose(fit.tidy(**CR2)[["std_error", "df"]], defined.of(np.eye(6)))
    df = fs.linear_hypothesis(fit, "x = z = 0", **CR2)["df_residual"].iloc[1]
    assert df == pytest.approx(defined.wishart_df(np.eye(6)[1:3]) - 1)
    assert "undefined" in str(fit.summary(**CR2))
    with pytest.raises(fs.Error, match="more clusters than equations"):
        fs.linear_hypothesis(fit, np.eye(6)[1:5], **CR2)


@pytest.mark.parametrize("factors", ["g", "year", "firm + year", "g + region", "firm + year + f", "year + f"])
def test_absorbed_factors_equal_dummies(factors):
    dummies = " + ".join(f"factor({each})" for each in factors.split(" + "))
    absorbed, plain = (
        fs.lm(f"y ~ x * z {rest}", DATA, weights="w") for rest in (f"| {factors}", f"+ {dummies}")
    )
    assert_allclose(absorbed.tidy(**CR2), plain.tidy(**CR2).loc[absorbed.coef.index], rtol=1e-7)
    assert_allclose(*(fs.slopes(fit, "x", at={"z": 2}, **CR2) for fit in (absorbed, plain)), rtol=1e-6)


def test_absorbed_slopes_equal_dummies():
    data = DATA[DATA["g"] > 0]
    absorbed, plain = (fs.lm(f"y ~ x {rest}", data) for rest in ("| year[z]", "+ factor(year) * z"))
    assert_allclose(absorbed.tidy(**CR2), plain.tidy(**CR2).loc[["x"]], rtol=1e-7)


def test_an_absorbed_glm_equals_dummies():
    data = DATA[DATA["g"] > 0]
    absorbed = fs.glm("k ~ x | g + year", data, "poisson").tidy(**CR2)
    plain = fs.glm("k ~ x + factor(g) + factor(year)", data, "poisson").tidy(**CR2)
    assert_allclose(absorbed, plain.loc[["x"]], rtol=1e-3)


def test_a_large_ordinary_factor():
    data = sample([40] * 8 + [100]).assign(unit=lambda d: d.sort_values("g").index.argsort() // 2)
    fit = fs.lm("y ~ x + z + factor(unit)", data)
    x = np.column_stack([columns(data, "x", "z"), pd.get_dummies(data["unit"], drop_first=True)])
    expected = Definition(x, fit.residuals, data["g"]).of(np.eye(x.shape[1])[:6])
    assert_allclose(fit.tidy(**CR2)[["std_error", "df"]][:6], expected)


def test_aliased_columns_dropped_rows_and_origins_change_nothing():
    extra = DATA[:4].assign(w=[0, 0, 1, 1], y=[1, 2, np.nan, np.nan], g=[0, 77, 3, 78])
    data = pd.concat([extra, DATA[::-1]], ignore_index=True).assign(x=lambda d: 1e6 * (d["x"] + 1e4))
    table = fs.lm("y ~ x + I(2 * x) + f", data, weights="w").tidy(**CR2)
    assert table.loc["I(2 * x)"].isna().all()
    assert_allclose(table.loc[["x", "fb", "fc"], ["df", "p_value"]], LINE.tidy(**CR2)[["df", "p_value"]][1:])


def test_what_only_one_cluster_informs_has_no_df():
    table = fs.lm("y ~ 0 + I(g == 7)", DATA).tidy(**CR2)
    assert table["p_value"].isna().tolist() == [False, True]


@pytest.mark.parametrize("sizes", [[5000] * 6, [2, 3] * 6000])
def test_memory_is_linear_in_the_rows(sizes):
    fit = fs.lm("y ~ x + z", sample(sizes))
    tracemalloc.start()
    assert "Bell and McCaffrey" in str(fit.summary(**CR2))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1000 * fit.nobs


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: LINE.tidy(cov="CR2"), "needs cluster="),
        (lambda: LINE.tidy(cov="CR2", cluster=["g", "year"]), "clusters of one kind"),
        (lambda: LINE.tidy(cov="CR2", cluster=np.ones(len(DATA))), "gives one cluster"),
        (lambda: LINE.tidy(cov="KR"), "fs.lmer and fs.gls"),
        (lambda: LINE.tidy(cov="KR", cluster="g"), "cluster= goes with"),
        (lambda: fs.rlm("y ~ x", DATA).tidy(**CR2), "least squares without a penalty"),
        (lambda: fs.gam("y ~ s(x)", DATA).tidy(**CR2), "least squares without a penalty"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(fs.Error, match=message):
        call()


@pytest.mark.parametrize("absorbed", ["", "| g + year"])
def test_two_stage_least_squares_takes_the_columns_of_its_second_stage(absorbed):
    data = DATA[DATA["g"] > 0].assign(v=lambda d: d["x"] + np.sin(d["far"] * 50))
    fit = fs.lm(f"y ~ z {absorbed} | x ~ v", data, weights="w")
    dummies = "+ factor(g) + factor(year)" if absorbed else ""
    first = fs.lm(f"x ~ z + v {dummies}", data, weights="w").fitted
    others = [pd.get_dummies(data[name]) for name in ("g", "year")] if absorbed else [np.ones(len(data))]
    x = np.column_stack([first, data["z"], *others])
    expected = Definition(x, fit.residuals, data["g"], data["w"]).of(np.eye(x.shape[1])[:2])
    assert_allclose(fit.tidy(**CR2).loc[["x", "z"], ["std_error", "df"]], expected)
