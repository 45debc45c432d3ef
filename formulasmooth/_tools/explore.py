"""Edit the data with the mouse, and watch the fit."""

from typing import TYPE_CHECKING, Any

from formulasmooth._base import Error
from formulasmooth._state import Feature
from formulasmooth._tools.checks import require_fits

if TYPE_CHECKING:
    from formulasmooth._tools.explorer import Explorer


def explore(fit: Any, *, ax: Any = None) -> "Explorer":
    """Drag, add or remove points, and watch the curve, the coefficients and the hat values change.

    Drag a point with the left button, click on empty space to add one, and right-click a point to remove
    it. Each edit calls ``fit.update``, so a tuning value that was searched for is searched for again.
    The mouse needs an interactive backend: call ``plt.show()`` in a script, or use ``%matplotlib widget``.
    The result's ``fit`` and ``data`` follow the points, and its ``ax`` and ``hat_ax`` are the two plots.

    ``fit`` is a regression on one numeric column and any factors, with at most 2,000 rows. ``ax`` is an Axes
    for the fit, or a pair with one for the hat values too. By default, a new figure has both.

    >>> view = fs.explore(fs.lm("dist ~ speed", fs.datasets.load("cars")))
    >>> view.fit.nobs, list(view.data)
    (50, ['speed', 'dist'])
    """
    [state] = require_fits("explore", [fit])
    if state.design.response is None or state.predictor.labels:
        raise Error(
            f"explore takes a regression, not the result of {state.call.function.__name__}, which has no "
            "numeric response to drag. Use fit.plot()."
        )
    state.require(Feature.FITTED_MEAN, Feature.SINGLE_CURVE)
    from formulasmooth._tools.explorer import Explorer

    return Explorer(fit, ax)
