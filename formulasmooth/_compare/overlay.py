"""Several fits on one plot."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from formulasmooth._compare._checks import require_fits
from formulasmooth._errors import Error


def overlay(
    *fits: Any,
    labels: Sequence[str] | None = None,
    ax: Any = None,
    x: str | Sequence[str] | None = None,
    at: Mapping[str, Any] | None = None,
    interval: str | None = None,
    level: float = 0.95,
    points: bool = True,
) -> Any:
    """Draw several fits of one response over their data. R: ``plot``, then ``lines`` for each fit.

    Regressions are drawn as curves, classifiers as decision boundaries, and densities as curves over a rug.
    The table from a sweep of ``fs.bias_variance`` is drawn against edf in two panels: squared bias with
    variance, and training with test error. Given a single Axes, it has all four curves there.

    Parameters
    ----------
    *fits
        Results of one sort. They may differ in method, formula and rows. Or tables of sweeps.
    labels : list of str, optional
        A name for each fit. By default, its call.
    ax : Axes, optional
        Where to draw. By default, a new figure.
    x : str, optional
        The data column to draw along, or two for classifiers. By default, the first that the fits use.
    at : dict, optional
        Values at which to hold other columns. By default, a number is at its median.
    interval : {None, "confidence", "prediction", "simultaneous"}
        A band for each regression, with coverage ``level``.
    points : bool
        Whether to draw the rows. They are those of the first fit that uses ``x``.

    Returns
    -------
    Axes
        For sweeps, an array of two.

    Examples
    --------
    >>> cars = fs.datasets.load("cars")
    >>> ax = fs.overlay(fs.lm("dist ~ speed", cars), fs.loess("dist ~ speed", cars), labels=["line", "loess"])
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['line', 'loess']
    """
    sweeps = bool(fits) and all(isinstance(each, pd.DataFrame) for each in fits)
    if not sweeps:
        require_fits("overlay", fits)
    if labels is not None and (
        isinstance(labels, str) or not hasattr(labels, "__len__") or len(labels) != len(fits)
    ):
        raise Error(f"labels must be a list with a name for each of the {len(fits)} fits, not {labels!r}.")
    from formulasmooth._results.plotting.overlay import draw, draw_sweeps

    if sweeps:
        return draw_sweeps(fits, labels, ax)
    return draw(fits, labels, ax, x, at, interval, level, points)
