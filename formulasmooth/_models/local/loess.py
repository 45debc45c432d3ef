"""Local regression on a fixed share of the rows."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from formulasmooth._base import Matrix, TuningRule, one_of
from formulasmooth._formula import ModelFrame
from formulasmooth._models.local.robust import robust_fit
from formulasmooth._models.local.spans import TunableLoess
from formulasmooth._models.smoothing import smooth_fit, smoother_of
from formulasmooth._results.smooth import SmoothFit
from formulasmooth._smoothing.tuning import DefaultNumber, Tuned
from formulasmooth._state import Call, InMemory, Method

SPAN = DefaultNumber(0.75)
NO_DATA = {
    "direct": "the nearest rows all lie on the window's edge, where they get no weight. Use a larger span.",
    "interpolate": 'an interpolated surface ends with the range of the data. surface="direct" extrapolates.',
}


def loess(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    env: Mapping[str, Any] | None = None,
    span: float | TuningRule = SPAN,
    degree: int = 2,
    family: Literal["gaussian", "symmetric"] = "gaussian",
    surface: Literal["direct", "interpolate"] = "direct",
    edf: float | None = None,
) -> SmoothFit:
    """Fit a polynomial to the rows nearest each point. R: ``loess(surface="direct", statistics="exact")``.

    Parameters
    ----------
    formula, data, weights, env
        As for ``lm``. The numeric columns are the coordinates, and a factor gives a fit for each level.
    span : float, "auto", "loocv" or "gcv"
        The share of the rows in each local fit, or the criterion that chooses it. It may exceed 1.
    degree : {0, 1, 2}
        Of the local polynomial.
    family : {"gaussian", "symmetric"}
        ``"symmetric"`` refits three times, giving less weight to rows with large residuals.
    surface : {"direct", "interpolate"}
        Fit at every point, or at the vertices of a k-d tree and blend, which is R's default.
    edf : float, optional
        In place of ``span``: take the span whose effective degrees of freedom are nearest this.

    Returns
    -------
    SmoothFit
        A symmetric fit also has ``robustness``, the final factor on each row's weight.

    Examples
    --------
    >>> fit = fs.loess("dist ~ speed", fs.datasets.load("cars"))
    >>> round(fit.sigma, 1)
    15.3
    """
    options = {"span": span, "degree": degree, "family": family, "surface": surface, "edf": edf}
    call = Call.of(loess, formula, data, weights, env, **options)
    robust = one_of("family", family, ("gaussian", "symmetric")) == "symmetric"
    source = InMemory.of(call)
    tuned, method = tuned_loess(source.frame, source.response, span, degree, surface, edf)
    if not robust:
        return smooth_fit(source, tuned, method)
    smoother, robustness, sum_of_squares = robust_fit(tuned.smoother, source.response)
    tuned, method = replace(tuned, smoother=smoother), replace(method, name=f"robust {method.name}")
    return smooth_fit(source, tuned, method, robustness, pearson_statistic=sum_of_squares)


def tuned_loess(
    frame: ModelFrame,
    y: Matrix,
    span: float | str = SPAN,
    degree: int = 2,
    surface: str = "direct",
    edf: float | None = None,
) -> tuple[Tuned, Method]:
    """The smoother of y, which may have several columns, and its description. It is not robust."""
    tuned = smoother_of(frame, partial(TunableLoess, degree=degree, surface=surface), y, span, edf)
    name = f"loess, local {('constant', 'linear', 'quadratic')[int(degree)]}"
    lazy = surface == "interpolate"
    averages = degree == 0 and not lazy
    return tuned, Method(name, [("Surface", surface)], NO_DATA[surface], averages=averages, lazy=lazy)
