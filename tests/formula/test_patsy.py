"""patsy builds the model matrices, and a design works in patsy's own functions."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import formulasmooth as fs
from formulasmooth._formula import model_frame
from formulasmooth._formula.design import PATSY_COLUMNS, PATSY_ROWS


def sample(n, levels=3):
    rng = np.random.default_rng(0)
    groups = [f"g{row % levels}" for row in range(n)]
    return pd.DataFrame({"y": rng.poisson(3, n), "x": rng.normal(size=n), "g": groups})


@pytest.fixture
def built(monkeypatch):
    """The shape of each matrix that patsy builds."""
    shapes, build = [], patsy.build_design_matrices

    def recording(*args):
        matrices = build(*args)
        shapes.append(matrices[0].shape)
        return matrices

    monkeypatch.setattr(patsy, "build_design_matrices", recording)
    return shapes


@pytest.mark.parametrize("n", [30, PATSY_ROWS + 1])
@pytest.mark.parametrize(("formula", "p"), [("~ x * g", 6), ("~ 1", 1), ("~ 0", 0)])
def test_patsy_builds_model_matrix_at_any_size(built, n, formula, p):
    assert fs.model_matrix(formula, sample(n)).shape == (n, p)
    assert built == [(n, p)]


@pytest.mark.parametrize("model", [fs.lm, fs.ridge, partial(fs.glm, family="poisson")])
def test_patsy_builds_a_small_fit_once_and_its_prediction_once(built, model):
    fit = model("y ~ x * g", sample(300))
    str(fit.summary())
    assert built == [(300, 6)]
    fit.predict(sample(7))
    assert built == [(300, 6), (7, 6)]


def test_a_small_fit_uses_the_numbers_that_patsy_gives(monkeypatch):
    data, build = sample(50), patsy.build_design_matrices
    slope = fs.lm("y ~ 0 + x", data).coef
    monkeypatch.setattr(patsy, "build_design_matrices", lambda *args: [2 * build(*args)[0]])
    assert_allclose(fs.lm("y ~ 0 + x", data).coef, slope / 2)


@pytest.mark.parametrize(("n", "levels"), [(PATSY_ROWS + 1, 3), (300, PATSY_COLUMNS)], ids=["long", "wide"])
def test_a_large_fit_fills_its_own_blocks_and_agrees_with_patsy(built, n, levels):
    data = sample(n, levels)
    fit = fs.lm("y ~ x + g", data)
    assert not built
    assert_allclose(fit.coef, np.linalg.lstsq(fs.model_matrix("~ x + g", data), data.y)[0], atol=1e-10)


def test_a_zero_in_a_model_matrix_has_no_sign():
    matrix = fs.model_matrix("~ x:g", sample(30)).to_numpy()
    assert not np.signbit(matrix[matrix == 0]).any()


def test_changing_rows_of_the_matrix_changes_no_later_rows():
    rows = model_frame("y ~ x", sample(5)).rows
    rows[:][:] = 0
    assert_array_equal(rows[:][:, 1], sample(5).x)


def test_a_pickle_does_not_hold_the_matrix():
    rows = model_frame("y ~ x * g", sample(1000)).rows
    matrix = rows[:]
    saved = pickle.dumps(rows)
    assert len(saved) < matrix.nbytes
    assert_array_equal(pickle.loads(saved)[:], matrix)


def test_design_info_gives_patsy_the_matrix_of_new_data():
    design = model_frame("y ~ poly(x, 2) * g + log(x + 9)", sample(40)).design
    new = pd.DataFrame({"x": [0.5, np.nan, 2, 1, -10], "g": ["g2", "g0", "g1", None, "g1"]}, list("abcde"))
    info = design.design_info()
    matrix = patsy.dmatrix(info, new, return_type="dataframe")
    assert list(matrix.index) == ["a", "c"]
    assert tuple(matrix) == design.column_names
    assert_array_equal(matrix, design.evaluate(new)[:])
    assert_array_equal(patsy.dmatrix(info.subset(["g"]), {"g": ["g2", "g0"]}), [[0, 1], [0, 0]])
    with pytest.raises(fs.Error, match="new level 'other'"):
        patsy.dmatrix(info, new.assign(g="other"))


def test_design_info_names_the_terms_and_levels():
    info = model_frame("y ~ x * g", sample(40)).design.design_info()
    assert info.term_names == ["Intercept", "x", "g", "x:g"]
    assert info.slice("x:g") == slice(4, 6)
    assert [each.categories for each in info.factor_infos.values()] == [None, ("g0", "g1", "g2")]
    assert_array_equal(info.linear_constraint("gg1 = gg2").coefs, [[0, 0, 1, -1, 0, 0]])
