"""Local polynomial regression with a fixed bandwidth."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd

from formulasmooth._base import Error, KernelName, Matrix, TuningRule, Vector, listing, one_of
from formulasmooth._formula import ModelFrame
from formulasmooth._models.local.bandwidths import TunableLocpoly
from formulasmooth._models.local.plug_in import canonical_bandwidth, direct_plug_in
from formulasmooth._models.smoothing import smooth_fit, smoother_of
from formulasmooth._numerics.kernels import KERNELS
from formulasmooth._results.smooth import SmoothFit
from formulasmooth._smoothing.tuning import AUTO, Tuned
from formulasmooth._state import Call, InMemory, Method

NAMES = ("local constant (Nadaraya-Watson)", "local linear", "local quadratic", "local cubic")
PerPredictor: TypeAlias = Sequence[float] | Mapping[str, float] | Vector | pd.Series


def locpoly(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    env: Mapping[str, Any] | None = None,
    bandwidth: float | TuningRule | Literal["dpill"] | PerPredictor = AUTO,
    degree: int = 1,
    kernel: KernelName = "gaussian",
    edf: float | None = None,
) -> SmoothFit:
    """Fit a kernel-weighted polynomial around each point: exactly what R's ``KernSmooth::locpoly`` bins.

    Parameters
    ----------
    formula, data, weights, env
        As for ``lm``. The numeric columns are the coordinates, and a factor gives a fit for each level.
    bandwidth : float, sequence, mapping, "auto", "loocv", "gcv" or "dpill"
        In the predictors' units: one for all, or one each, in order or by name. It is the Gaussian's
        standard deviation, and the radius of the other kernels. A criterion chooses one for each predictor.
        ``"auto"`` is leave-one-out error that repeated rows, isolated rows and small levels cannot mislead.
        In a small sample it also avoids a fit that is unstable between the rows, or that interpolates noise.
        ``"dpill"`` is the direct plug-in rule for a local linear fit to one predictor, as in KernSmooth.
    degree : {0, 1, 2, 3}
        Of the local polynomial. 0 is the Nadaraya-Watson estimator.
    kernel : {"gaussian", "epanechnikov", "tricube", "biweight", "triangular", "uniform"}
        How a row's weight falls with its distance.
    edf : float, optional
        In place of ``bandwidth``: the effective degrees of freedom to reach, with bandwidths that are a
        common multiple of the predictors' standard deviations.

    Examples
    --------
    >>> fit = fs.locpoly("accel ~ times", fs.datasets.load("mcycle"))
    >>> round(fit.bandwidth, 2)
    1.48
    """
    options = {"bandwidth": bandwidth, "degree": degree, "kernel": kernel, "edf": edf}
    source = InMemory.of(Call.of(locpoly, formula, data, weights, env, **options))
    return smooth_fit(source, *tuned_locpoly(source.frame, source.response, **source.call.options))


def tuned_locpoly(
    frame: ModelFrame,
    y: Matrix,
    bandwidth: Any = AUTO,
    degree: int = 1,
    kernel: str = "gaussian",
    edf: float | None = None,
) -> tuple[Tuned, Method]:
    """The smoother of y, which may have several columns, and its description."""
    make = partial(TunableLocpoly, degree=degree, kernel=kernel)
    if isinstance(bandwidth, str) and bandwidth == "dpill":
        tuned = smoother_of(frame, make, y, _plug_in(frame, y, degree, kernel), edf)
        tuned = replace(tuned, chosen_by="dpill")
    else:
        tuned = smoother_of(frame, make, y, _in_order(frame, bandwidth), edf)
    no_data = "no data lie within the kernel's reach. Use a larger bandwidth, or stay near the data."
    name = NAMES[int(degree)]
    return tuned, Method(name, [("Kernel", kernel)], no_data, averages=degree == 0, jumps=kernel == "uniform")


def _plug_in(frame: ModelFrame, y: Matrix, degree: int, kernel: str) -> float:
    """The plug-in bandwidth. Another kernel gets the one that is equivalent to the Gaussian's."""
    x, shape = frame.rows.coordinates().x, KERNELS[one_of("kernel", kernel, KERNELS)]
    needs = {
        "one numeric predictor and no factor": x.shape[1] == 1 and not frame.design.factors,
        "a numeric response": y.ndim == 1,
        "degree=1": degree == 1,
        "equal weights": not np.ptp(frame.weights),
    }
    if unmet := [need for need, met in needs.items() if not met]:
        raise Error(f'bandwidth="dpill" needs {" and ".join(unmet)}. Use bandwidth="auto".')
    return direct_plug_in(x[:, 0], y) * canonical_bandwidth(shape) / canonical_bandwidth(KERNELS["gaussian"])


def _in_order(frame: ModelFrame, bandwidth: Any) -> Any:
    """Bandwidths given by name, as a list in the order of the predictors."""
    labelled = isinstance(bandwidth, pd.Series) and not isinstance(bandwidth.index, pd.RangeIndex)
    if not (labelled or isinstance(bandwidth, Mapping)):
        return bandwidth
    names, given = frame.design.coordinate_names, list(bandwidth.keys())
    if set(given) != set(names):
        problem = f"bandwidth names {listing(given)}, but the numeric predictors are {listing(names)}."
        raise Error(f"{problem} Give one for each of those.")
    return [bandwidth[name] for name in names]
