"""k-nearest-neighbour regression."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from formulasmooth._base import Matrix, TuningRule, one_of
from formulasmooth._formula import ModelFrame
from formulasmooth._models.smoothing import smooth_fit, smoother_of
from formulasmooth._results.smooth import SmoothFit
from formulasmooth._smoothing import AUTO, TunableKnn, Tuned
from formulasmooth._state import Call, InMemory, Method


def knn(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    env: Mapping[str, Any] | None = None,
    k: int | TuningRule = AUTO,
    scale: bool = True,
    edf: float | None = None,
) -> SmoothFit:
    """Fit the weighted mean of the k nearest rows. As in R's ``class::knn``, ties with the k-th all count.

    The fit's ``loo_residuals`` and ``loocv`` predict each row from the k nearest other rows.

    >>> fit = fs.knn("accel ~ times", fs.datasets.load("mcycle"))
    >>> round(fit.loocv, 1)
    579.0

    Parameters
    ----------
    formula, data, weights, env
        As for ``lm``. The numeric columns are the coordinates, and a factor gives a fit for each level.
    k : int, "auto", "loocv" or "gcv"
        The number of neighbours, or the criterion that chooses it. ``"auto"`` is leave-one-out error that
        repeated rows and small levels cannot mislead, and that avoids ``k=1`` in a small, noisy sample.
    scale : bool
        Divide each predictor by its standard deviation, without any wild values, before taking distances.
    edf : float, optional
        In place of ``k``: take the k whose effective degrees of freedom are nearest this.
    """
    source = InMemory.of(Call.of(knn, formula, data, weights, env, k=k, scale=scale, edf=edf))
    return smooth_fit(source, *tuned_knn(source.frame, source.response, k, scale, edf))


def tuned_knn(
    frame: ModelFrame, y: Matrix, k: int | str = AUTO, scale: bool = True, edf: float | None = None
) -> tuple[Tuned, Method]:
    """The smoother of y, which may have several columns, and its description."""
    distance = "Euclidean, in standard deviations" if one_of("scale", scale, (True, False)) else "Euclidean"
    method = Method("k nearest neighbours, with ties", [("Distance", distance)], averages=True, jumps=True)
    return smoother_of(frame, partial(TunableKnn, scale=scale), y, k, edf), method
