"""Small public data sets, for examples and teaching. ``datasets/README.md`` gives their sources."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._base import Error, one_of, refuse_unused, whole
from formulasmooth._base.public import public

names = (
    "airquality", "anscombe", "blues", "cars", "cbpp", "chickweight", "cigarettes", "engel", "faithful",
    "fatalities", "guns", "hitters", "infert", "iris", "kyphosis", "lung", "mcycle", "mgus", "mtcars",
    "nottem", "penguins", "phones", "quakes", "quine", "salamanders", "warpbreaks",
)  # fmt: skip

_PACKAGE = Path(__file__).parent
# A wheel carries the files inside the package; a checkout has them beside it.
_FOLDER = _PACKAGE / "_data" if (_PACKAGE / "_data").is_dir() else _PACKAGE.parent / "datasets"


@public
def load(name: str) -> pd.DataFrame:
    """A fresh copy of one of ``fs.datasets.names``, with its factors as categoricals.

    >>> fs.datasets.load("cars").shape
    (50, 2)
    """
    path = _FOLDER / f"{one_of('name', name, names)}.csv"
    frame = pd.read_csv(path, index_col="model" if name == "mtcars" else None)
    return frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category"))


@public
def mixture(n: int = 200, seed: int = 0, *, at: Any = None) -> pd.DataFrame:
    """Simulate the two-class mixture of *The Elements of Statistical Learning*, chapter 2.

    Each class has ten centres, drawn with unit variance about (1, 0) for class 0 and (0, 1) for class 1.
    A row is one of its class's centres plus normal noise of variance 1/5.

    The frame has ``x1``, ``x2``, the class ``y`` (not with ``at``), ``prob``, the true probability of class
    1, and ``density``, that of the point. The Bayes boundary is where ``prob`` is 0.5.

    >>> prob = fs.datasets.mixture(100_000, seed=0)["prob"]
    >>> round(float(prob.clip(upper=1 - prob).mean()), 2)  # the Bayes error
    0.18

    Parameters
    ----------
    n : int
        The number of rows. The classes alternate, so they are equally common.
    seed : int
        It fixes the centres, whatever ``n`` is. A larger ``n`` adds rows after the same first ones,
        and those make a test set.
    at : DataFrame, optional
        Points ``x1`` and ``x2``, such as a grid, at which to give the truth instead of drawing rows.
    """
    layout, picks, noise = np.random.default_rng(whole("seed", seed, 0)).spawn(3)
    centres = np.eye(2)[:, None] + layout.normal(size=(2, 10, 2))
    variance = 1 / 5
    if at is None:
        y = np.arange(whole("n", n)) % 2
        x = centres[y, picks.integers(10, size=len(y))] + noise.normal(0, variance**0.5, (len(y), 2))
        out = pd.DataFrame({"x1": x[:, 0], "x2": x[:, 1], "y": y})
    else:
        refuse_unused("with at=", "It gives a row for each point, so leave n out.", n=n != 200)
        try:
            out = pd.DataFrame({name: at[name] for name in ("x1", "x2")}).astype(float)
        except (LookupError, TypeError, ValueError) as error:
            raise Error("at= must be a frame with the numeric columns x1 and x2.") from error
        x = out.to_numpy()
    # In logarithms, so that the probability is still defined far from every centre.
    with np.errstate(invalid="ignore"):
        first, second = (
            np.logaddexp.reduce([-np.square(x - centre).sum(axis=1) / (2 * variance) for centre in own])
            for own in centres
        )
        both = np.logaddexp(first, second)
    return out.assign(prob=np.exp(second - both), density=np.exp(both) / (20 * 2 * np.pi * variance))
