"""Smoothing splines."""

from collections.abc import Mapping
from itertools import cycle
from typing import Any, Literal

import numpy as np

from formulasmooth._base import Error, TuningRule, listing, serial_blas
from formulasmooth._base.errors import whole
from formulasmooth._models.smoothing import smooth_fit, smoother_of
from formulasmooth._models.spline.smoother import LEAST_PENALTY, TunableSpline
from formulasmooth._results.smooth import SmoothFit
from formulasmooth._smoothing import recalled
from formulasmooth._smoothing.tuning import AUTO
from formulasmooth._state import Call, InMemory, Method


@serial_blas()  # One hold for the whole fit costs a small one less than a hold for each step.
def smooth_spline(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    env: Mapping[str, Any] | None = None,
    penalty: float | TuningRule = AUTO,
    knots: int | Literal["all"] | None = None,
    edf: float | None = None,
) -> SmoothFit:
    """Fit a cubic smoothing spline in one predictor, straight beyond the data. R: ``smooth.spline``.

    Parameters
    ----------
    formula, data, weights, env
        As for ``lm``, with one numeric predictor. A factor gives a curve for each level.
    penalty : float, "auto", "gcv" or "loocv"
        The cost of the integrated squared curvature, with x scaled to [0, 1] and the weights to mean 1,
        or the criterion that chooses it. R: ``lambda``. ``"auto"`` is GCV, as in R, except that if many
        rows repeat others, as in a bootstrap sample, each counts once, and that REML decides if GCV would
        nearly interpolate a small sample.
    knots : int or "all", optional
        How many of the distinct x are knots, at evenly spaced ranks. By default R's count: all of them
        below 50, and about 200 in large data.
    edf : float, optional
        In place of ``penalty``: the effective degrees of freedom. R: ``df``.

    Examples
    --------
    >>> fit = fs.smooth_spline("accel ~ times", fs.datasets.load("mcycle"))
    >>> round(fit.edf, 1)
    12.2
    """
    if isinstance(knots, str) and knots != "all":
        raise Error(f"knots={knots!r} is not known. Give a number of knots, or 'all'.")
    count = knots if knots is None or isinstance(knots, str) else whole("knots", knots, 2)
    call = Call.of(smooth_spline, formula, data, weights, env, penalty=penalty, knots=knots, edf=edf)
    source = InMemory.of(call)
    frame, y = source.frame, source.response
    names = frame.design.coordinate_names
    if len(names) > 1:
        problem = f"A smoothing spline takes one numeric predictor, and this has {len(names)}"
        raise Error(f"{problem}: {listing(names)}. Use fs.gam with an s() for each, or fs.loess.")
    saved = cycle(recalled("knot_ranks", [None]))  # each level's, in the order in which they are fitted
    tuned = smoother_of(frame, lambda x, w: TunableSpline(x, w, count, next(saved)), y, penalty, edf)
    if tuned.value < LEAST_PENALTY * len(y):
        raise Error(
            f"penalty={tuned.value:.3g} is too small to compute with: the least is {LEAST_PENALTY:g} a row. "
            "A search comes to that when a few values lie millions of times further out than the rest. "
            "Check for a missing-value code, or transform the predictor, as with log()."
        )
    curves: list[Any] = getattr(tuned.smoother, "parts", [tuned.smoother])
    counts = sorted({len(curve.knots) for curve in curves})
    shown = str(counts[0]) if len(counts) == 1 else f"{counts[0]} to {counts[-1]}"
    method = Method("cubic smoothing spline", [("Knots", shown)])
    # A knot's own value could differ from its row's by another machine's rounding, and its rank cannot.
    ranks = [np.append(curve.intervals.starts[:-1], len(curve.weights) - 1) for curve in curves]
    return smooth_fit(source, tuned, method, choices={"knot_ranks": ranks})
