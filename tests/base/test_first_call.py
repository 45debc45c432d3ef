"""With an empty cache, NumPy serves a call while another process compiles the loops."""

import importlib.util
import os
import sys
import time

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose

import formulasmooth as fs
from formulasmooth._base import compiling
from formulasmooth._models.local import smoother

LOOP = "from formulasmooth._base.jit import jit\n\n@jit\ndef loop(x):\n    return x + 1\n"
REHEARSAL = "import one_loop; one_loop.loop(1)"


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Loads a loop as a new process would, with a cache that starts empty."""
    (tmp_path / "one_loop.py").write_text(LOOP)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delenv(compiling.WAIT)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))

    def fresh():
        monkeypatch.setattr(compiling, "_compilers", {})
        spec = importlib.util.find_spec("one_loop")
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        monkeypatch.setitem(sys.modules, "one_loop", module)
        return module.loop

    return fresh


def test_one_other_process_fills_the_cache(load):
    assert not compiling.is_ready(load(), REHEARSAL)
    process = compiling._compilers[REHEARSAL]
    assert not compiling.is_ready(load(), REHEARSAL) and not compiling._compilers
    assert process.wait() == 0
    loop = load()
    assert compiling.is_ready(loop, REHEARSAL) and not compiling._compilers
    assert loop(1) == 2 and sum(loop.stats.cache_hits.values()) == 1


def test_a_process_that_fails_leaves_the_work_to_the_caller_and_is_tried_again_later(load):
    loop, failing = load(), "raise SystemExit(1)"
    assert not compiling.is_ready(loop, failing)
    assert compiling._compilers[failing].wait() == 1
    assert compiling.is_ready(loop, failing)
    long_ago = time.time() - 2 * compiling.CLAIM_SECONDS
    os.utime(os.path.join(loop._cache.cache_path, "compiling"), (long_ago, long_ago))
    assert not compiling.is_ready(load(), failing)
    assert compiling._compilers[failing].wait() == 1


@pytest.mark.parametrize("case", ["asked to wait", "frozen", "no interpreter", "no cache"])
def test_the_caller_compiles_if_no_other_process_can(case, load, monkeypatch, tmp_path):
    loop = numba.njit(lambda x: x) if case == "no cache" else load()
    if case == "asked to wait":
        monkeypatch.setenv(compiling.WAIT, "1")
    elif case != "no cache":
        monkeypatch.setattr(sys, "executable", str(tmp_path / ("app" if case == "frozen" else "python")))
    assert compiling.is_ready(loop, REHEARSAL) and REHEARSAL not in compiling._compilers


def test_the_rehearsal_uses_the_loops_that_calls_wait_for(monkeypatch):
    asked = set()
    monkeypatch.setattr(smoother, "is_ready", lambda loop, _: asked.add(loop) or True)
    exec(smoother.REHEARSAL, {"fs": fs})
    assert {loop.__name__ for loop in asked if loop.signatures} == {"local_fits", "spread_to_points"}


@pytest.mark.parametrize("seed", range(2))
def test_both_paths_choose_the_same_bandwidth(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    x = rng.lognormal(0, 0.5, 2200)
    data, fits = {"x": x, "y": np.sin(3 * x) + rng.normal(0, 0.3, 2200)}, []
    for ready in (False, True):
        monkeypatch.setattr(smoother, "is_ready", lambda *_, ready=ready: ready)
        fit = fs.locpoly("y ~ x", data)
        fits.append((fit.bandwidth, fit.fitted))
    assert fits[0][0] == fits[1][0]
    assert_allclose(fits[0][1], fits[1][1], rtol=0, atol=1e-9)
