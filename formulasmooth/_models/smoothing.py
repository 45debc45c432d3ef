"""From a model frame to a tuned smoother, for every method that works on coordinates."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from formulasmooth._base import Error, Matrix, Vector
from formulasmooth._base.errors import require_known
from formulasmooth._formula import ModelFrame
from formulasmooth._results.smooth import SmoothFit
from formulasmooth._smoothing import AUTO, TunableByLevel, Tuned, recalling
from formulasmooth._smoothing.automatic import Observations, tune_on
from formulasmooth._smoothing.protocol import Tunable
from formulasmooth._state import Call, InMemory, LocalPredictor, Method, Tuning, Workings
from formulasmooth._state.fit import state_of, statistics_of


def smoother_of(
    frame: ModelFrame, make: Callable[[Matrix, Vector], Tunable], y: Matrix, value: Any, edf: float | None
) -> Tuned:
    """Tune ``make(x, weights)`` on the frame's numeric variables: once, or within each level of factors."""
    coordinates = frame.rows.coordinates()
    if not coordinates.names:
        remedy = "For a mean, or a mean in each level, use fs.lm."
        raise Error(f"A smoother needs a numeric predictor, and {frame.design.formula!r} has none. {remedy}")
    factors = ":".join(factor.name for factor in frame.design.factors)
    names = [f"{label!r} of {factors}" for label in coordinates.group_labels]

    def build(data: Observations) -> Tunable:
        if coordinates.groups is None:
            return make(data.x, data.weights)
        present = np.bincount(data.levels) > 0
        points = np.column_stack([(np.cumsum(present) - 1)[data.levels], data.x])
        return TunableByLevel(make, points, data.weights, [names[code] for code in np.flatnonzero(present)])

    levels = np.zeros(len(y), dtype=np.intp) if coordinates.groups is None else coordinates.groups
    data = Observations(coordinates.x, levels, frame.weights, y)
    return tune_on(build(data), data, build, value, edf)


def smooth_fit(
    source: InMemory, tuned: Tuned, method: Method, robustness: Vector | None = None, **given: Any
) -> SmoothFit:
    """The result of a tuned smoother of the source's response. ``given`` are any of its statistics."""
    method, smoother, y = replace(method, local=True), tuned.smoother, source.response
    workings = Workings(source=source, method=method, smoother=smoother, y=y, robustness=robustness)
    tuning = Tuning(tuned, source.design.coordinate_names)
    return SmoothFit(state_of(statistics_of(workings, **given), LocalPredictor(smoother, y), tuning))


def fit_smoother(
    formula: str,
    data: Any,
    method: type[Tunable],
    *,
    weights: Any = None,
    env: Mapping[str, Any] | None = None,
    edf: float | None = None,
    **tuning: Any,
) -> SmoothFit:
    """Fit a linear smoother of your own, and get the result that ``loess`` and ``knn`` give.

    >>> class Window(fs.Smoother):
    ...     def matrix(self, at):
    ...         near = self.weights * (abs(at - self.points.T) <= self.width)
    ...         return near / near.sum(axis=1, keepdims=True)
    >>> class Windows(fs.Tunable):
    ...     argument = "width"
    ...     def at(self, value):
    ...         smoother = Window(self.x, self.weights)
    ...         smoother.width = value
    ...         return smoother
    ...     def limits(self):
    ...         return 1, 20
    >>> round(fs.fit_smoother("dist ~ speed", fs.datasets.load("cars"), Windows, width=30).edf, 6)
    1.0

    Parameters
    ----------
    formula, data, weights, env
        As for ``lm``. The numeric columns are the coordinates, and a factor gives a fit for each level.
    method : subclass of Tunable
        ``method(x, weights)`` is made for each fit. ``fs.check_smoother`` tests one.
    edf : float, optional
        In place of the tuning value: the effective degrees of freedom to reach.
    **tuning
        The tuning value, under the name ``method.argument``: a number, ``"auto"``, ``"loocv"`` or ``"gcv"``.
    """
    if not (isinstance(method, type) and issubclass(method, Tunable)):
        raise Error(f"method must be a subclass of fs.Tunable, not {method!r}.")
    require_known(method.__name__, tuning, [method.argument])
    source = InMemory.of(Call.of(fit_smoother, formula, data, weights, env, method=method, edf=edf, **tuning))
    # The method may fit models of its own, which must not take the choices of a saved fit.
    make = recalling({})(lambda x, weights: method(x, weights))
    tuned = smoother_of(source.frame, make, source.response, tuning.get(method.argument, AUTO), edf)
    with recalling({}):
        return smooth_fit(source, tuned, Method(method.__name__))
