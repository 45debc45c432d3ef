"""When a job is large enough for numba, and whether to wait for it. This module does not load numba."""

import os
import sys
import time
from pathlib import Path
from subprocess import DEVNULL, Popen
from typing import Any

WORTH_COMPILING = 0.3  # seconds: about what it takes to load numba and the cached loops
WAIT = "FORMULASMOOTH_WAIT_FOR_COMPILER"  # If this variable is set, no other process is started.
CLAIM_SECONDS = 120  # A process that began to compile this long ago has ended.

_compilers: dict[str, Popen[bytes]] = {}


def compiling_pays(seconds: float) -> bool:
    """Whether compiled loops suit a job that would take NumPy about this long."""
    return seconds > WORTH_COMPILING


def is_ready(loop: Any, rehearsal: str) -> bool:
    """Whether to call a loop that is slow to compile. If not, another process is compiling it into the cache.

    That process runs the code ``rehearsal``, and may outlive this one, so that short scripts gain too. Where
    it cannot run, or has ended in vain, the caller is to wait for the compiler.
    """
    cache = loop._cache  # noqa: SLF001  (numba has no public way to ask what is cached)
    is_python = Path(sys.executable or "").name.lower().startswith("python")  # not so in a frozen program
    if loop.signatures or os.environ.get(WAIT) or not (is_python and cache.cache_path):
        return True
    if cache.holds_code(loop.targetctx.codegen()):
        return True
    if rehearsal in _compilers:
        return _compilers[rehearsal].poll() is not None
    claim = Path(cache.cache_path, "compiling")  # It keeps parallel workers from starting a process each.
    command = [sys.executable, "-P", "-c", f"import formulasmooth as fs; {rehearsal}"]
    env = os.environ | {WAIT: "1", "PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    try:
        if not claim.exists() or abs(time.time() - claim.stat().st_mtime) > CLAIM_SECONDS:
            claim.touch()
            _compilers[rehearsal] = Popen(command, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL, env=env)
    except OSError:
        return True
    return False
