import os

os.environ["MPLBACKEND"] = "Agg"
# tqdm reads these when it is imported, and the tests of the progress bar need its defaults.
for name in [name for name in os.environ if name.startswith("TQDM_")]:
    del os.environ[name]
