import os
import signal

os.environ["MPLBACKEND"] = "Agg"
# tqdm reads these when it is imported, and the tests of the progress bar need its defaults.
for name in [name for name in os.environ if name.startswith("TQDM_")]:
    del os.environ[name]

# A shell's background job inherits an ignored SIGINT, and the tests of Ctrl-C need Python's own handler.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--cluster", action="store_true", help="run all of tests/dask on two worker processes")
