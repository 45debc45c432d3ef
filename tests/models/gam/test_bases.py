"""Each basis against mgcv's smoothCon, and against its definition."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import ROOT

from formulasmooth import Error, gam
from formulasmooth._base import compiling
from formulasmooth._formula import model_frame
from formulasmooth._numerics.splines import Knots, Places
from formulasmooth._terms.additive import BasisPoints, build_basis
from formulasmooth._terms.bases import build, loops, piecewise
from formulasmooth._terms.bases.thin_plate import leading_eigenvectors, radial

R = json.loads((ROOT / "tests/reference/gam_bases.json").read_text())
DATA, NEW = pd.DataFrame(R["data"]), pd.DataFrame(R["new"])


def built(terms, data=DATA, knots=None):
    frame = model_frame(f"y ~ {terms}", data, smooths=True)
    return frame, build_basis(frame, knots)


def penalties_of(term):
    return [root.T @ root for root in term.roots]


@pytest.mark.parametrize("case", R["cases"], ids=lambda case: case["terms"])
def test_columns_and_penalties_are_mgcvs(case):
    frame, basis = built(case["terms"], knots=case["knots"])
    ours = np.vstack([basis[:2], BasisPoints.at(frame.design.evaluate(NEW), basis.terms)[:]])
    assert [term.name for term in basis.terms] == [smooth["name"] for smooth in case["smooths"]]
    for term, smooth in zip(basis.terms, case["smooths"], strict=True):
        got, want = ours[:, term.columns], np.array(smooth["rows"])
        assert got.shape[1] == smooth["width"]
        signs = np.where((got * want).sum(axis=0) < 0, -1, 1) if "tp" in term.smooth.bases else 1
        assert_allclose(got * signs, want, rtol=1e-6, atol=1e-6)
        for penalty, diagonal, form in zip(
            penalties_of(term), smooth["diagonals"], smooth["forms"], strict=True
        ):
            assert_allclose(penalty.diagonal(), diagonal, rtol=1e-6, atol=1e-9)
            assert_allclose(got[2:] @ penalty @ got[2:].T, form, rtol=1e-6, atol=1e-7 * np.max(form))
        if penalties_of(term):
            assert term.null_dim == smooth["null_dim"]


@pytest.mark.parametrize(
    ("terms", "knots"),
    [
        ("g + s(x, by=g) + s(month, bs='cc') + s(w, bs='cr')", None),
        ("te(x, z, bs=c('tp', 'cr')) + ti(w, month)", None),
        ("s(x, bs='cr', k=3) + s(z, k=4)", {"x": [0.5, 1, 2], "z": [0.2, 0.4, 0.5, 0.7, 0.8]}),
    ],
)
@pytest.mark.parametrize("cells", [1, 40])
def test_the_paths_for_many_rows_equal_the_dense_ones(terms, knots, cells, monkeypatch):
    def numbers():
        frame, basis = built(terms, knots=knots)
        points = BasisPoints.at(frame.design.evaluate(pd.concat([DATA, NEW])), basis.terms)
        penalties = [penalty for term in basis.terms for penalty in penalties_of(term)]
        return points[:], points[np.array([153, 2, 2])], points[:0], *penalties

    plain = numbers()
    monkeypatch.setattr(compiling, "WORTH_COMPILING", -1)
    monkeypatch.setattr(piecewise, "CELLS", cells)  # so few that the sample misses the largest row
    for got, want in zip(numbers(), plain, strict=True):
        assert_allclose(got, want, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("count", [2, 3, 50])
@pytest.mark.parametrize("skew", [0.01, 1, 20])
def test_the_compiled_search_finds_the_same_pieces(count, skew):
    rng = np.random.default_rng(0)
    at = np.sort(rng.lognormal(0, skew, count))
    x = np.r_[at, np.nextafter(at, 0), np.nextafter(at, np.inf), rng.lognormal(0, skew, 300), -1e200, 1e200]
    x.flags.writeable = False
    places = Places(np.empty(len(x), np.intp), np.empty(len(x)), np.empty(len(x)))
    loops.locate(at, x, *places)
    assert_allclose(places, Knots(at).locate(x), rtol=1e-14)


@pytest.mark.parametrize("width", [1, 2, 3, 4, 5, 30, 70])
@pytest.mark.parametrize("limit", [-1, np.inf], ids=["compiled", "numpy"])
def test_the_products_of_a_block_equal_their_definitions(width, limit, monkeypatch):
    rng, points = np.random.default_rng(0), built("s(x)")[1]
    monkeypatch.setattr(compiling, "WORTH_COMPILING", limit)
    block, signed = rng.normal(size=(1100, width)), rng.normal(size=1100)
    for weights in (signed, signed**2):
        assert_allclose(points.weighted_gram(block, weights), block.T * weights @ block, atol=1e-10)
    for rank in (0, 1, width, width + 2):
        right = rng.normal(size=(width, rank))
        assert_allclose(
            points.squared_lengths(block, right), np.sum((block @ right) ** 2, axis=1), atol=1e-10
        )


@pytest.mark.parametrize("family", ["gaussian", "gamma"])
def test_a_fit_by_the_compiled_loops_equals_the_plain_one(family, monkeypatch):
    data = DATA.assign(y=np.random.default_rng(0).gamma(9, 2 + np.sin(5 * DATA.z)))

    def numbers():
        fit = gam("y ~ s(z) + te(x, w, k=3)", data, family, method="reml", weights=1 + DATA.z**2)
        return np.r_[fit.hatvalues, fit.edf, fit.predict(NEW)]

    plain = numbers()
    monkeypatch.setattr(compiling, "WORTH_COMPILING", -1)
    assert_allclose(numbers(), plain, rtol=1e-6)


@pytest.mark.parametrize("basis", ["tp", "cr", "cc"])
def test_the_penalty_is_proportional_to_the_integral_of_squared_curvature(basis):
    frame, whole = built(f"s(z, bs='{basis}', k=6)")
    [term], grid = whole.terms, np.linspace(DATA.z.min(), DATA.z.max(), 5001)
    bends = np.diff(
        BasisPoints.at(frame.design.evaluate({"z": grid}), whole.terms)[:][:, term.columns], 2, axis=0
    )
    integral, [penalty] = bends.T @ bends, penalties_of(term)
    assert_allclose(integral / integral.trace(), penalty / penalty.trace(), atol=1e-3)


@pytest.mark.parametrize("terms", ["te(x)", "te(x, z, k=c(3, 4))", "ti(x, z, w, k=c(3, 4, 5))"])
def test_a_tensor_products_sums_from_its_margins_equal_those_of_its_columns(terms, monkeypatch):
    def numbers():
        frame, basis = built(terms)
        return basis[:], *penalties_of(basis.terms[0])

    quick = numbers()
    monkeypatch.delattr(build.TensorBasis, "sums_and_norm")
    for got, want in zip(quick, numbers(), strict=True):
        assert_allclose(got, want, atol=1e-10)


def test_eigenvectors_are_found_when_eigenvalues_repeat():
    grid = np.indices((15, 15)).reshape(2, -1).T / 14
    matrix = radial(grid, grid)
    vectors = leading_eigenvectors(matrix.__matmul__, len(grid), 11)[1]
    values = np.linalg.eigvalsh(matrix)
    want = np.sort(values[np.argsort(-np.abs(values))[:11]])[::-1]
    assert_allclose(matrix @ vectors, vectors * want, atol=1e-10)


def test_thin_plate_on_many_points_does_not_depend_on_the_order_of_the_rows():
    data = pd.DataFrame({"x": np.random.default_rng(0).lognormal(size=2500), "y": 0.0})
    (_, one), (_, other) = built("s(x)", data), built("s(x)", data[::-1])
    assert len(one.terms[0].functions.knots) == 2000
    assert_allclose(one[:], other[:][::-1], atol=1e-8)


def test_k_can_grow_only_while_there_are_more_distinct_values():
    terms = built("s(x) + s(month, k=12) + s(g, bs='re') + s(z, bs='cr', k=3)", knots={"z": [0, 0.5, 1]})[
        1
    ].terms
    assert [term.can_grow for term in terms] == [True, False, False, False]


@pytest.mark.parametrize(
    ("terms", "knots", "says"),
    [
        ("s(month, k=13)", None, r"only 12 distinct values. Write s\(month, k=12\)"),
        ("te(x, month, k=13)", None, "month has only 12 distinct values. Write k=12"),
        ("s(ifelse(x == max(x), 1e6, x))", None, 'wild value.*bs="cr"'),
        ("s(I(x * 1e100), I(z * 1e100))", None, r"span .*e\+100.*Rescale"),
        ("s(I(x * 1e-100), I(z * 1e-100), I(w * 1e-100), k=20)", None, "span .*Rescale"),
        ("s(x, z, k=3)", None, "k=4 or more"),
        ("s(x, I(2 * x))", None, "follows from the others"),
        ("s(x)", {"u": [0, 1]}, "'u', which is not a variable"),
        ("s(x)", [0, 1], "must map variables"),
        ("s(x)", {"x": [0, np.nan]}, "finite numbers"),
        ("s(x)", {"x": [0, 1, 2]}, "only 3 distinct points"),
        ("s(x, z)", {"x": np.arange(40)}, "each of its variables"),
        ("s(x, bs='cr')", {"x": [0, 1, 2]}, "k=10, but knots= gives 3"),
        ("s(month, bs='cc')", {"month": [0, 6]}, "from 0 to 6, but month runs from 1 to 12"),
    ],
)
def test_a_basis_that_cannot_be_built_is_refused(terms, knots, says):
    with pytest.raises(Error, match=says):
        built(terms, knots=knots)


def test_a_random_effect_of_group_numbers_warns_that_it_is_a_slope():
    with pytest.warns(UserWarning, match=r"factor\(month\)"):
        built("s(month, bs='re')")
