"""A fit owns its rows: it shares no memory, keeps values with their rows, and pickles nothing else."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal

import formulasmooth as fs

RNG = np.random.default_rng(1)
DATA = pd.DataFrame(RNG.uniform(1, 2, (80, 4)), columns=["y", "x", "z", "w"])
SHUFFLED = DATA.sample(frac=1, random_state=0)
FRAMES = {
    "pandas": lambda arrays: pd.DataFrame(arrays, copy=False),
    "polars": pl.DataFrame,
    "arrow": pa.table,
    "batch": pa.record_batch,
    "arrow in pandas": lambda arrays: pa.table(arrays).to_pandas(types_mapper=pd.ArrowDtype),
    "dict": dict,
}
ARRAYS = [
    np.asarray,
    pl.Series,
    pa.array,
    lambda a: pd.Series(a, copy=False),
    lambda a: pd.Index(a, copy=False),
]
MODELS = {
    **dict.fromkeys(["lm", "ridge", "knn", "locpoly", "loess", "smooth_spline"], "y ~ x"),
    **{"gam": "y ~ s(x)", "glm": "I(y > 1.5) ~ x", "classify": "I(y > 1.5) ~ x", "density": "~ x"},
}


@pytest.mark.parametrize(
    ("model", "kind"), [*(("lm", kind) for kind in FRAMES), *((model, "polars") for model in MODELS)]
)
def test_editing_an_array_behind_the_data_changes_nothing(model, kind):
    arrays = {name: column.to_numpy(copy=True) for name, column in DATA.items()}
    fit, expected = (getattr(fs, model)(MODELS[model], d) for d in (FRAMES[kind](arrays), DATA))
    for array in arrays.values():
        array[:] = array[::-1] ** 2
    assert str(fit.summary()) == str(expected.summary())
    assert_series_equal(fit.predict(DATA), expected.predict(DATA))
    assert_series_equal(fit.update("~ z").predict(DATA), expected.update("~ z").predict(DATA))


def test_a_large_frame_and_its_index_are_copied_too():
    values, labels = RNG.normal(size=(30_000, 2)), np.arange(30_000) // 2
    fit = fs.lm("y ~ x", pd.DataFrame(values, pd.Index(labels, copy=False), ["y", "x"], copy=False))
    expected = pd.DataFrame(values.copy(), labels.copy(), ["y", "x"])
    values[:], labels[:] = 0, 0
    assert_frame_equal(fit.augment()[["y", "x"]], expected)


@pytest.mark.parametrize("wrap", ARRAYS)
def test_editing_the_weights_or_an_array_in_env_changes_nothing(wrap):
    w, u = DATA.w.to_numpy(copy=True), DATA.z.to_numpy(copy=True)
    fit = fs.lm("y ~ u", DATA, weights=wrap(w), env={"u": wrap(u)})
    w[:5], u[:5] = 9, 9
    assert_allclose(fit.update().tidy(cov="HC3"), fs.lm("y ~ z", DATA, weights="w").tidy(cov="HC3"))


@pytest.mark.parametrize("new", [SHUFFLED, SHUFFLED[:50], DATA.assign(y=DATA.y**2)])
def test_weights_and_env_arrays_follow_their_rows(new):
    fit = fs.lm("y ~ x + u", DATA, weights=DATA.w.to_numpy(), env={"u": DATA.z.tolist()})
    expected = fs.lm("y ~ x + z", new, weights="w").coef
    for start in (fit, pickle.loads(pickle.dumps(fit)), fit.update(data=DATA[::-1])):
        assert_allclose(start.update(data=new).coef, expected)


@pytest.mark.parametrize("new", [SHUFFLED.reset_index(drop=True), pl.from_pandas(SHUFFLED)])
@pytest.mark.parametrize("values", [DATA.w, DATA.w.to_numpy()])
def test_rows_that_were_numbered_afresh_are_not_matched(new, values):
    with pytest.raises(fs.Error, match="Pass weights= again"):
        fs.lm("y ~ x", DATA, weights=values).update(data=new)
    fit = fs.lm("y ~ x + u", DATA, env={"u": values})
    with pytest.raises(fs.Error, match="Pass env= again"):
        fit.update(data=new)
    with pytest.raises(fs.Error, match="no column 'u'"):
        fit.predict(new)


def test_an_unchanged_group_column_does_not_vouch_for_the_order():
    data = DATA.assign(g=np.repeat([1, 2], 40))
    with pytest.raises(fs.Error, match="Pass weights= again"):
        fs.lm("y ~ x", data, weights=data.w.to_numpy()).update(
            data=data.sort_values(["g", "x"], ignore_index=True)
        )


@pytest.mark.parametrize(
    "function", [lambda v: v.sort_index(), lambda v: v + 0 * DATA.x, lambda v: pd.Series(v.to_numpy())]
)
def test_a_series_on_the_default_index_finds_its_shuffled_rows(function):
    assert_allclose(fs.lm("y ~ f(z)", SHUFFLED, env={"f": function}).coef, fs.lm("y ~ z", DATA).coef)


@pytest.mark.parametrize(
    "function",
    [
        lambda v: (v - v.mean()) / v.std(),
        lambda v: v.rank(),
        lambda v: v.shift(),
        lambda v: pd.qcut(v, 3, labels=False),
        lambda v: v.clip(upper=v.quantile(0.95)),
    ],
)
def test_a_function_that_looks_across_rows_fits_but_predicts_no_other_rows(function):
    fit = fs.lm("y ~ f(x)", DATA, env={"f": function})
    assert_allclose(fit.coef, fs.lm("y ~ u", DATA.assign(u=function(DATA.x))).coef)
    assert_allclose(fit.predict(DATA).dropna(), fit.fitted)
    with pytest.raises(fs.Error, match="depends on the other rows"):
        fit.predict(DATA[:10])


def test_a_row_by_row_function_may_return_only_the_categories_it_meets():
    fit = fs.lm("y ~ f(x)", DATA, env={"f": lambda v: (v * 3).astype(int).astype("category")})
    assert_allclose(fit.predict(DATA[:2]), fit.fitted[:2])


ALL = DATA.assign(id=[f"case-{row:02}" for row in range(80)], g=[f"case-{row // 10}0" for row in range(80)])
CATEGORICAL = ALL.astype({"g": "category"})
ORDERED = ALL.assign(g=pd.Categorical(ALL.g, ordered=True))
HALVES = {
    "arrow": pa.table(ALL).slice(0, 40),
    "arrow dictionary": pa.table(CATEGORICAL).slice(0, 40),
    "arrow in pandas": pa.table(CATEGORICAL).to_pandas(types_mapper=pd.ArrowDtype)[:40],
    "polars": pl.from_pandas(ALL)[:40],
    "polars enum": pl.from_pandas(ALL).cast({"g": pl.Enum(ALL.g.unique().tolist())})[:40],
    "text index": ALL.set_index("id")[:40],
    "multi-index": CATEGORICAL.set_index(["id", "g"], drop=False)[:40],
    "categorical index": ALL.set_axis(pd.CategoricalIndex(ALL.id))[:40],
    "categories": CATEGORICAL[:40],
    "ordered": ORDERED[:40],
}


def assert_pickles_only_the_first_half(fit):
    str(fit.summary())
    stored = pickle.dumps(fit)
    assert b"case-70" not in stored
    assert not any(DATA.loc[70, name].tobytes() in stored for name in DATA)
    return pickle.loads(stored)


@pytest.mark.parametrize("kind", HALVES)
@pytest.mark.parametrize(("model", "formula"), [("lm", "y ~ x + g"), ("classify", "g ~ x"), ("knn", "y ~ x")])
def test_a_pickle_holds_no_row_that_the_fit_was_not_given(kind, model, formula):
    data = HALVES[kind]
    fit = getattr(fs, model)(formula, data)
    back = assert_pickles_only_the_first_half(fit)
    assert back.predict(data).tolist() == fit.predict(data).tolist()
    assert str(back.update().summary()) == str(fit.summary())


def test_nor_do_weights_a_reference_level_or_partitions_bring_such_rows():
    data = CATEGORICAL.set_index("id")
    assert_pickles_only_the_first_half(fs.lm("y ~ relevel(g, 'case-10')", data[:40], weights=data.w))
    for half in (CATEGORICAL[:40], ORDERED[:40]):
        assert_pickles_only_the_first_half(fs.lm("y ~ g", dd.from_pandas(half, npartitions=2)))


def test_a_value_that_was_blanked_is_not_pickled():
    data = DATA.astype("Float64")
    data.loc[40:, :] = pd.NA
    assert_pickles_only_the_first_half(fs.lm("y ~ x", data))


@pytest.mark.parametrize("term", ["as.numeric(g)", "I(g > 'case-20')"])
def test_a_scale_that_the_formula_reads_keeps_its_unused_steps(term):
    fit = fs.lm(f"y ~ {term}", ORDERED[10:50])
    back = pickle.loads(pickle.dumps(fit))
    assert_series_equal(back.predict(ORDERED), fit.predict(ORDERED))
    assert_series_equal(back.update().coef, fit.coef)
