"""Small public data sets, for examples and teaching. ``datasets/README.md`` gives their sources."""

from pathlib import Path

import pandas as pd

from formulasmooth._errors import one_of

names = ("airquality", "anscombe", "cars", "faithful", "iris", "mcycle", "mtcars", "penguins")

_PACKAGE = Path(__file__).parent
# A wheel carries the files inside the package; a checkout has them beside it.
_FOLDER = _PACKAGE / "_data" if (_PACKAGE / "_data").is_dir() else _PACKAGE.parent / "datasets"


def load(name: str) -> pd.DataFrame:
    """A fresh copy of a data set, with its factors as categoricals.

    Parameters
    ----------
    name : str
        One of ``fs.datasets.names``.

    Examples
    --------
    >>> fs.datasets.load("cars").shape
    (50, 2)
    """
    path = _FOLDER / f"{one_of('name', name, names)}.csv"
    frame = pd.read_csv(path, index_col="model" if name == "mtcars" else None)
    return frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category"))
