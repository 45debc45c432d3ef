"""The block elimination equals dense linear algebra on the matrix that it never forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag

import formulasmooth as fs
from formulasmooth._numerics import elimination, nested
from formulasmooth._numerics.elimination import cross_products
from formulasmooth._numerics.group_columns import BlockColumns, GroupColumns

N = 90


def columns_of(shapes, p, rng):
    groups = [
        GroupColumns(rng.permutation(N) % levels, levels, None if k is None else rng.normal(size=(N, k)))
        for levels, k in shapes
    ]
    return BlockColumns(tuple(groups), rng.normal(size=(N, p)))


def formed(columns):
    parts = []
    for group in columns.groups:
        values = np.ones((N, 1)) if group.values is None else group.values
        parts.append((np.eye(group.levels)[group.codes][:, :, None] * values[:, None]).reshape(N, -1))
    return np.hstack([*parts, columns.dense])


@pytest.fixture(params=["dense", "sparse, in chunks"])
def storage(request, monkeypatch):
    if request.param != "dense":
        for name, value in {"SMALL_LINK": 0, "SPARSE_SHARE": 1e9, "CHUNK_NUMBERS": 20}.items():
            monkeypatch.setattr(elimination, name, value)


@pytest.mark.parametrize(("p", "reused"), [(0, False), (3, False), (3, True)])
@pytest.mark.parametrize(
    "shapes", [[(9, None)], [(9, 3)], [(12, None), (5, None)], [(9, 2), (4, 2), (3, None)]], ids=str
)
def test_a_penalised_solution_is_the_dense_one(shapes, p, reused, storage):
    rng = np.random.default_rng(0)
    assert_is_the_dense_solution(columns_of(shapes, p, rng), reused, rng)


def assert_is_the_dense_solution(columns, reused, rng):
    weights, y, shapes, p = rng.uniform(0.5, 2, N), rng.normal(size=N), columns.shapes, columns.dense.shape[1]
    scales = [rng.normal(size=(k, k)) for _, k in columns.shapes]
    each = [scale for scale, (levels, _) in zip(scales, shapes, strict=True) for _ in range(levels)]
    c, t = formed(columns), block_diag(*each, np.eye(p))
    q = c.shape[1] - p
    m = t.T @ c.T @ (weights[:, None] * c) @ t + np.diag([0.7] * q + [0] * p)
    smoother = c @ t @ np.linalg.solve(m, t.T @ c.T) * weights

    products = nested.penalised_products(columns, weights)
    found = (products.for_reuse() if reused else products).eliminate(0.7, scales)
    assert_allclose(columns.times(found.coefficients(columns.sums(weights * y))), smoother @ y, atol=1e-10)
    assert_allclose(found.unit_variances(columns) * weights, smoother.diagonal())
    assert_allclose(found.solve(np.eye(len(m))), np.linalg.inv(m), atol=1e-10)
    assert_allclose(found.log_determinant(), np.linalg.slogdet(m)[1])
    assert_allclose(found.without_last(p).log_determinant(), np.linalg.slogdet(m[:q, :q])[1])
    own = block_diag(*(block for blocks in found.inverse_blocks() for block in blocks))
    assert_allclose(own[own != 0], np.linalg.inv(m)[:q, :q][own != 0])
    random = np.linalg.inv(m[:q, :q])
    assert_allclose(sum(map(np.trace, found.without_last(p).explained())), q - random.trace())
    for explained, blocks in zip(found.explained(), found.inverse_blocks(), strict=True):
        assert_allclose(explained, (np.eye(blocks.shape[1]) - blocks).sum(axis=0))
    new = columns_of([(group.levels, group.width) for group in columns.groups], p, rng)
    assert_allclose(
        found.unit_variances(new), (formed(new) @ t @ np.linalg.solve(m, (formed(new) @ t).T)).diagonal()
    )
    return found


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize(
    "shapes", [[(12, None)], [(12, None), (4, None)], [(12, None), (4, None), (5, None)]]
)
def test_no_penalty_gives_the_projection_and_the_rank(shapes, nested, storage):
    rng = np.random.default_rng(1)
    columns, y = columns_of(shapes, 0, rng), rng.normal(size=N)
    if nested:
        first, *others = columns.groups
        columns = BlockColumns((first, GroupColumns(first.codes // 3, 4), *others[1:]), columns.dense)
    c, found = formed(columns), cross_products(columns).eliminate()
    projection = c @ np.linalg.pinv(c, 1e-10)
    assert found.rank == np.linalg.matrix_rank(c)
    assert_allclose(columns.times(found.coefficients(columns.sums(y))), projection @ y, atol=1e-10)
    assert_allclose(found.unit_variances(columns), projection.diagonal())


def test_a_dense_block_too_large_for_memory_is_refused():
    group = GroupColumns(np.zeros(1, dtype=np.intp), 10**6)
    with pytest.raises(fs.Error, match=r"1,000,000 columns outside the largest.*Drop one"):
        BlockColumns((group, group), np.empty((1, 0))).require_memory("Drop one.")


@pytest.mark.parametrize(("k", "p"), [(None, 0), (None, 2), (2, 2)])
@pytest.mark.parametrize("third", [None, "nested", "crossed"])
def test_nested_factors_are_eliminated_in_turn(k, p, third, storage, monkeypatch):
    rng = np.random.default_rng(2)
    columns = columns_of([(24, k), (8, k), (2, None)][: 3 if third else 2], p, rng)
    inner, groups = columns.groups[0].codes, list(columns.groups)
    for j in (1, 2) if third == "nested" else (1,):
        groups[j] = groups[j]._replace(codes=inner % groups[j].levels)
    monkeypatch.setattr(nested, "MANY_COLUMNS", 1)
    found = assert_is_the_dense_solution(BlockColumns(tuple(groups), columns.dense), True, rng)
    assert len(found.root) == p + 2 * (third == "crossed")
