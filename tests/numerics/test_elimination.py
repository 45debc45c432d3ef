"""The block elimination equals dense linear algebra on the matrix that it never forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag

import formulasmooth as fs
from formulasmooth._numerics import cholesky, elimination, group_columns, products_of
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


@pytest.fixture(
    params=[
        "dense",
        "sparse link, in chunks",
        "stages and a block",
        "stages alone",
        "stages and dense factors",
    ]
)
def storage(request, monkeypatch):
    if request.param.startswith("sparse"):
        for name, value in {"SMALL_LINK": 0, "SPARSE_SHARE": 1e9, "CHUNK_NUMBERS": 20}.items():
            monkeypatch.setattr(elimination, name, value)
    if request.param.startswith("stages"):
        monkeypatch.setattr(group_columns, "MANY_COLUMNS", 1)
        monkeypatch.setattr(group_columns, "SPARSE_SHARE", 1e9)
        monkeypatch.setattr(group_columns, "DENSE_SHARE", 0 if request.param.endswith("factors") else 1e9)
        monkeypatch.setattr(group_columns, "DENSE_LINK", 0)
        monkeypatch.setattr(cholesky, "SOLVED_NUMBERS", 100)
    if request.param == "stages alone":
        monkeypatch.setattr(cholesky, "SPARSE_SHARE", 1e9)
        monkeypatch.setattr(cholesky, "LEAST_SAVING", 1)
    return request.param


@pytest.mark.parametrize("p", [0, 3])
@pytest.mark.parametrize(
    "shapes", [[(9, None)], [(9, 3)], [(12, None), (5, None)], [(9, 2), (4, 2), (3, None)]], ids=str
)
def test_a_penalised_solution_is_the_dense_one(shapes, p, storage):
    rng = np.random.default_rng(0)
    assert_is_the_dense_solution(columns_of(shapes, p, rng), rng)


def assert_is_the_dense_solution(columns, rng):
    weights, y, shapes, p = rng.uniform(0.5, 2, N), rng.normal(size=N), columns.shapes, columns.dense.shape[1]
    scales = [rng.normal(size=(k, k)) for _, k in columns.shapes]
    each = [scale for scale, (levels, _) in zip(scales, shapes, strict=True) for _ in range(levels)]
    c, t = formed(columns), block_diag(*each, np.eye(p))
    q = c.shape[1] - p
    m = t.T @ c.T @ (weights[:, None] * c) @ t + np.diag([0.7] * q + [0] * p)
    smoother = c @ t @ np.linalg.solve(m, t.T @ c.T) * weights

    found = products_of(columns, weights).eliminate(0.7, scales)
    assert_allclose(columns.times(found.coefficients(columns.sums(weights * y))), smoother @ y, atol=1e-10)
    assert_allclose(found.unit_variances(columns) * weights, smoother.diagonal())
    assert_allclose(found.solve(np.eye(len(m))), np.linalg.inv(m), atol=1e-10)
    root = found.root_times(np.eye(len(m)))
    assert_allclose(root @ root.T, t @ np.linalg.solve(m, t.T), atol=1e-10)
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
    c, found = formed(columns), products_of(columns, None).eliminate()
    projection = c @ np.linalg.pinv(c, 1e-10)
    assert found.rank == np.linalg.matrix_rank(c)
    assert_allclose(columns.times(found.coefficients(columns.sums(y))), projection @ y, atol=1e-10)
    assert_allclose(found.unit_variances(columns), projection.diagonal())


def test_a_dense_block_too_large_for_memory_is_refused():
    group = GroupColumns(np.zeros(1, dtype=np.intp), 10**6)
    with pytest.raises(fs.Error, match=r"1,000,000 columns outside the largest.*Drop one"):
        BlockColumns((group, group), np.empty((1, 0))).require_memory("Drop one.", sparse=False)


@pytest.mark.parametrize(("k", "p"), [(None, 0), (None, 2), (2, 2)])
@pytest.mark.parametrize("third", [None, "nested", "crossed"])
@pytest.mark.parametrize("movers", [0, 5])
def test_nearly_nested_factors_give_the_dense_solution(k, p, third, movers, storage):
    rng = np.random.default_rng(2)
    columns = columns_of([(24, k), (8, k), (2, None)][: 3 if third else 2], p, rng)
    inner, groups = columns.groups[0].codes, list(columns.groups)
    for j in (1, 2) if third == "nested" else (1,):
        groups[j].codes[movers:] = inner[movers:] % groups[j].levels
    columns = BlockColumns(tuple(groups), columns.dense)
    assert_is_the_dense_solution(columns, rng)
    if storage == "stages alone" and not movers:
        assert columns.dense_size() == p


def linked(kind, rng, schools=900):
    """Three pupils of four rows in each school. Each pupil's last row may be at another school."""
    pupil = np.arange(12 * schools) // 4
    school, last = pupil // 3, np.arange(len(pupil)) % 4 == 3
    moves = {
        "nested": 0,
        "a hub": 0,
        "a chain": 1,
        "a grid": np.where(pupil % 3 == 0, 1, 30),
        "a few movers": (rng.random(len(pupil)) < 0.1) * rng.integers(schools, size=len(pupil)),
    }
    if kind == "a hub":
        pupil = np.where(np.arange(len(pupil)) % 12, pupil, 0)
    groups = GroupColumns(pupil, 3 * schools), GroupColumns((school + last * moves[kind]) % schools, schools)
    return BlockColumns(groups, np.empty((len(pupil), 0)))


@pytest.mark.parametrize("kind", ["nested", "a hub", "a chain", "a grid", "a few movers"])
@pytest.mark.parametrize("spread", [0, 3])
def test_sparse_links_leave_a_small_block_and_the_same_projection(kind, spread):
    rng = np.random.default_rng(3)
    columns = linked(kind, rng)
    weights = np.exp(rng.normal(0, spread, len(columns)))
    found, dense = products_of(columns, weights).eliminate(), cross_products(columns, weights).eliminate()
    assert columns.sparsity.pattern.dense < columns.groups[1].levels / 2
    assert found.rank == dense.rank == cross_products(columns).eliminate().rank
    assert_allclose(
        weights * found.unit_variances(columns), weights * dense.unit_variances(columns), atol=1e-7
    )


def test_information_that_is_not_positive_is_refused(storage):
    columns = columns_of([(12, None), (5, None)], 0, np.random.default_rng(0))
    with pytest.raises(np.linalg.LinAlgError, match="not positive"):
        products_of(columns, -np.ones(N)).eliminate(0.1)
