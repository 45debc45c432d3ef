import gc
import os
import signal
import sys
import tempfile
from importlib.util import find_spec

os.environ["MPLBACKEND"] = "Agg"
# The path that a test takes must not depend on the cache.
os.environ["FORMULASMOOTH_WAIT_FOR_COMPILER"] = "1"
# tqdm reads these when it is imported, and the tests of the progress bar need its defaults.
for name in [name for name in os.environ if name.startswith("TQDM_")]:
    del os.environ[name]

# A shell's background job inherits an ignored SIGINT, and the tests of Ctrl-C need Python's own handler.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Where the libraries have no bytecode and none may be written beside them, every subprocess and Dask worker
# would compile them again. They share a temporary folder of it instead.
if sys.dont_write_bytecode and not os.path.exists(find_spec("pandas").cached):
    BYTECODE = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    sys.pycache_prefix = os.environ["PYTHONPYCACHEPREFIX"] = BYTECODE.name
    sys.dont_write_bytecode = False
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def pytest_collection_finish():
    """The modules and the tests' parameters last to the end, so the garbage collector need not scan them."""
    gc.freeze()


def pytest_addoption(parser):
    parser.addoption("--cluster", action="store_true", help="run all of tests/dask on two worker processes")
