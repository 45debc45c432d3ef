"""Checks a plain install, run from outside the checkout: the data is there, and no extra is needed."""

from importlib.resources import files
from importlib.util import find_spec

import pandas as pd

import formulasmooth as fs

assert "site-packages" in fs.__file__, fs.__file__
assert files(fs).joinpath("py.typed").is_file()
assert not any(find_spec(extra) for extra in ("dask", "polars", "pyarrow", "sklearn", "jinja2"))

for name in fs.datasets.names:
    data = fs.datasets.load(name)
    assert isinstance(data, pd.DataFrame) and len(data) > 10, name

penguins = fs.datasets.load("penguins")
for model in (fs.lm, fs.knn, fs.locpoly, fs.loess):
    summary = str(model("body_mass_g ~ flipper_length_mm", penguins).summary())
    assert "Effective degrees of freedom" in summary, summary
print(summary)

try:
    import formulasmooth.sklearn  # noqa: F401
except fs.Error as error:
    assert 'pip install ".[sklearn]"' in str(error), error
else:
    raise AssertionError("The scikit-learn adapter imported without scikit-learn.")
