"""Several fits on one plot."""

from collections.abc import Callable, Mapping, Sequence, Sized
from typing import Any

import pandas as pd

from formulasmooth._base import Error, refuse_unused
from formulasmooth._base.public import IntervalName
from formulasmooth._results import Fit
from formulasmooth._state import Feature
from formulasmooth._tools.checks import require_fits


def overlay(
    *fits: Any,
    labels: Sequence[str] | None = None,
    ax: Any = None,
    x: str | Sequence[str] | None = None,
    at: Mapping[str, Any] | None = None,
    interval: IntervalName | None = None,
    level: float = 0.95,
    points: bool = True,
    truth: Callable[[pd.DataFrame], Any] | None = None,
    **named: Any,
) -> Any:
    """Draw several fits of one response over their data. R: ``plot``, then ``lines`` for each fit.

    Regressions are drawn as curves, classifiers as decision boundaries, and densities as curves over a rug.
    A sweep of ``fs.bias_variance`` is drawn against edf. It returns the Axes, or an array of them if there
    are several panels, which docs/plots.md describes.

    >>> cars = fs.datasets.load("cars")
    >>> ax = fs.overlay(line=fs.lm("dist ~ speed", cars), loess=fs.loess("dist ~ speed", cars))
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['line', 'loess']

    Parameters
    ----------
    *fits
        Results of one sort. They may differ in method, formula and rows. Or tables of sweeps.
    labels : list of str, optional
        A name for each fit. By default, its keyword or its call.
    ax : Axes or array of Axes, optional
        Where to draw: all fits on one Axes, or each on its own. By default, a new figure.
    x : str, optional
        The data column to draw along, or two for classifiers. By default, the first that the fits use.
    at : dict, optional
        Values at which to hold other columns. By default, a number is at its median.
    interval : {None, "confidence", "prediction", "simultaneous"}
        A band for each regression, with coverage ``level``.
    points : bool
        Whether to draw the rows. They are those of the first fit that uses ``x``.
    truth : callable, optional
        For simulated data: maps a frame of the predictors to the true means, which are drawn as a broad
        pale curve. For classifiers it gives the second class's probability, or a column for each class,
        and the Bayes boundary is drawn.
    **named
        More fits, each labelled by its keyword, as in ``fs.compare``.
    """
    for name, value in named.items():
        if not isinstance(value, Fit | pd.DataFrame):
            raise Error(
                f"overlay has no option {name!r}, and a {type(value).__name__} is not a fit to label. "
                "The options are labels, ax, x, at, interval, level, points and truth."
            )
    keywords, fits = [*[None] * len(fits), *named], (*fits, *named.values())
    sweeps = bool(fits) and all(isinstance(each, pd.DataFrame) for each in fits)
    if not sweeps:
        for state in require_fits("overlay", fits):
            state.require(Feature.FITTED_MEAN)
    is_list = isinstance(labels, Sized) and not isinstance(labels, str)
    if labels is not None and not (is_list and len(labels) == len(fits)):
        raise Error(f"labels must be a list with a name for each of the {len(fits)} fits, not {labels!r}.")
    if truth is not None and (sweeps or not callable(truth)):
        rule = "must be a function from a frame to true means, such as lambda d: 2 * d['x']"
        raise Error(f"truth= goes with fits, and {rule}.")
    from formulasmooth._plots.overlay import OverlayOptions, draw
    from formulasmooth._plots.tuning import plot_sweeps  # matplotlib is slow to import

    names = keywords if labels is None else [str(label) for label in labels]
    if sweeps:
        given = {"x": x is not None, "at": at is not None, "interval": interval is not None}
        given |= {"level": level != 0.95, "points": not points}
        refuse_unused("on the tables of a sweep", "Leave it out.", **given)
        return plot_sweeps(fits, names, ax)
    options = OverlayOptions(ax, x, at, interval, level, points, truth)
    return draw([fit._state for fit in fits], names, options)
