"""A search's scores in several predictors equal those of the definition."""

import numpy as np
import pytest

from formulasmooth._models.local import all_pairs
from formulasmooth._models.local.locpoly import TunableLocpoly

SHAPES = {
    "normal": lambda x: x,
    "skewed": lambda x: np.exp(2 * x),
    "tied": lambda x: np.round(2 * x),
    "far from zero": lambda x: x + 1e9,
    "collinear": lambda x: x[:, [0, 0]] * [1, 3],
    "nearly collinear": lambda x: (
        x @ [[1, 1], [0, 1e-3]]
    ),  # its square leaves the definition itself ten digits
    "constant": lambda x: x * [1, 0],
    "outlier": lambda x: np.vstack([x[1:], [1e4, 0]]),
    "far outlier": lambda x: np.vstack([x[1:], [1e8, 0]]),
    "tight cluster": lambda x: np.vstack([x[:30] * 1e-8, x[30:]]),
    "tied but for rounding": lambda x: np.where(x > 0.5, 0.1 + 0.2, np.where(x > -0.5, 0.3, x)),
    "missing-value code": lambda x: np.vstack([x[1:], [1e20, 0]]),
}


@pytest.mark.parametrize("degree", [0, 1, 2])
@pytest.mark.parametrize("shape", SHAPES)
def test_scores_equal_the_definition(shape, degree, monkeypatch):
    for name, size in {"TILE_ROWS": 16, "TILE_COLUMNS": 24, "TASK_PAIRS": 1000}.items():
        monkeypatch.setattr(all_pairs, name, size)
    rng = np.random.default_rng(degree)
    x, weights, y = (
        SHAPES[shape](rng.normal(size=(60, 2))),
        rng.uniform(0.2, 3, 60),
        rng.normal(5, size=(60, 2)),
    )
    tunable = TunableLocpoly(x, weights, degree)
    for bandwidths in [(0.002, 0.002), (0.1, 0.1), (0.4, 0.3), (0.05, 30), (1, 2), (50, 0.3), (1e3, 1e3)]:
        matrix = tunable.at(bandwidths).matrix(x)
        hat, squares = matrix.diagonal(), weights * np.square(y - matrix @ y).sum(axis=1)
        score = tunable.score(bandwidths, y)
        expected = [hat.sum(), squares.sum(), hat.max()]
        assert [score.edf, score.rss, score.largest_hat] == pytest.approx(expected, rel=1e-8, abs=1e-9)
        if hat.max() < 1 - 1e-8:
            assert score.press == pytest.approx((squares / (1 - hat) ** 2).sum(), rel=1e-6)


def test_ordinary_rows_need_no_second_fit():
    rng = np.random.default_rng(0)
    pairs = all_pairs.AllPairs(rng.uniform(size=(200, 3)), np.ones(200), 1, rng.normal(size=200))
    _, _, doubtful = pairs.fits(np.full(3, 0.2), slice(None))
    assert not doubtful.any()
