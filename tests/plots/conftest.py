from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.text import Text


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture
def data():
    rng, n = np.random.default_rng(0), 90
    d = pd.DataFrame({"x": rng.uniform(1, 6, n), "z": rng.normal(size=n), "u": rng.normal(size=n)})
    d["g"], d["t"] = np.resize(["b", "a", "c"], n), rng.uniform(1, 9, n)
    d["y"] = 5 + np.sin(d.x) + 0.5 * d.z + (d.g == "a") + rng.normal(0, 0.3, n)
    return d.assign(count=rng.poisson(d.t * d.x), high=np.where(d.y > 5.2, "yes", "no"))


@pytest.fixture
def read():
    """Reads back what an Axes shows."""

    def marks(ax, gid):
        return [artist for artist in ax.get_children() if artist.get_gid() == gid]

    def band(ax):
        corners = pd.DataFrame(marks(ax, "band")[0].get_paths()[0].vertices, columns=["x", "y"])
        return corners.groupby("x")["y"].agg(["min", "max"]).reset_index().to_numpy().T

    return SimpleNamespace(
        marks=marks,
        band=band,
        curves=lambda ax, gid="curve": [line.get_xydata().T for line in marks(ax, gid)],
        rows=lambda ax: np.vstack([each.get_offsets().data for each in marks(ax, "rows")]).T,
        legend=lambda ax: [text.get_text() for text in ax.get_legend().get_texts()],
        note=lambda ax: " ".join(text.get_text().replace("\n", " ") for text in marks(ax, "note")),
        texts=lambda ax: ax.figure.findobj(Text),
    )
