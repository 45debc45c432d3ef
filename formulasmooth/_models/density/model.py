"""Kernel density estimation, and its result."""

from collections.abc import Mapping, Sequence
from functools import partial
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd

from formulasmooth._base import Deferred, Error, Matrix, Vector, listing, one_of, positive
from formulasmooth._base.public import KernelName
from formulasmooth._formula import Coordinates, ModelFrame
from formulasmooth._models.density.bandwidth import RULES, cross_validated, kernel_sd
from formulasmooth._models.density.estimator import KernelEstimator
from formulasmooth._numerics import KERNELS
from formulasmooth._report import Facts, Summary, TableBlock, Text, number, quartiles, together
from formulasmooth._report.summary import QUARTILE_NAMES
from formulasmooth._results import Fit
from formulasmooth._smoothing import recalled
from formulasmooth._state import Call, Feature, InMemory, Method, NominalFamily, Statistics, in_place
from formulasmooth._state.fit import DensityPredictor, DensityState

LACKS = {
    Feature.ANALYSIS_OF_VARIANCE: "It has no response for terms to explain.",
    Feature.HAT_VALUES: "It has no response, and so no fitted value in which a row has a weight.",
}
METHOD = Method(lacks=LACKS)


class DensityFit(Fit):
    """A kernel density estimate in one or two variables."""

    _state: DensityState

    @property
    def bandwidth(self) -> float | pd.Series:
        """The Gaussian kernel's sd, or another kernel's radius. With two variables, a Series of one each."""
        predictor = self._state.predictor
        if len(predictor.names) == 1:
            return float(predictor.bandwidths[0])
        return pd.Series(predictor.bandwidths, index=list(predictor.names), name="bandwidth", copy=True)

    def predict(self, new: Any = None) -> pd.Series:
        """The estimated density at the rows ``new``, by default those of the fit, and on their index.

        It is 0 outside the bounds, and NaN where a variable is missing.

        >>> fit = fs.density("~ eruptions", fs.datasets.load("faithful"))
        >>> fit.predict({"eruptions": [2, 3]}).round(3).tolist()
        [0.342, 0.064]
        """
        rows = self._state.rows_at(new)
        values = self._state.predictor.density(rows.coordinates().x)
        if new is None:
            return self._state.source.collect().series(values, "density")
        return pd.Series(in_place(rows, values), index=rows.input_index.copy(), name="density")

    def summary(self) -> Summary:
        """The kernel, the bandwidth and how it was chosen, the bounds, and the data's quartiles."""
        rule, bounds = self._state.call.options["bandwidth"], self._state.predictor.bounds
        width = self._by_variable([number(h) for h in self._state.predictor.bandwidths])
        meaning = "radius" if self._state.predictor.kernel.compact else "sd"
        facts = [
            ("Rows", f"{self.nobs}{', weighted' if self._state.source.tally.weighted else ''}"),
            ("Kernel", f"{self._state.predictor.kernel.name} (the bandwidth is its {meaning})"),
            ("Bandwidth", f"{width} (chosen by {rule})" if isinstance(rule, str) else width),
        ]
        if np.isfinite(bounds).any():
            limits = self._by_variable([f"{number(low)} to {number(high)}" for low, high in bounds])
            facts.append(("Bounds", f"{limits}, by reflection"))
        cells = [together(quartiles(column)) for column in self._state.predictor.x.T]
        data = TableBlock("Data:", QUARTILE_NAMES, cells, self._state.predictor.names)
        return self._summary(Facts(facts, "Kernel density estimate:"), data, Text(self._dropped_lines()))

    def _notes(self) -> list[str]:
        return [*super()._notes(), *self._state.predictor.remarks]

    def _by_variable(self, texts: Sequence[str]) -> str:
        if len(texts) == 1:
            return texts[0]
        names = self._state.predictor.names
        return ", ".join(f"{text} for {name}" for text, name in zip(texts, names, strict=True))


def density(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    env: Mapping[str, Any] | None = None,
    bandwidth: Literal["nrd0", "nrd", "sj", "sj-dpi", "loocv"] | Any = "nrd0",
    adjust: float = 1,
    kernel: KernelName = "gaussian",
    bounds: Any = None,
) -> DensityFit:
    """Estimate the density of one or two variables. R: ``density``, without its binning.

    >>> round(fs.density("~ eruptions", fs.datasets.load("faithful")).bandwidth, 4)
    0.3348

    Parameters
    ----------
    formula : str
        One-sided, such as ``"~ x"`` or ``"~ log(x) + z"``.
    data, env
        As for ``lm``.
    weights : str, Series or array, optional
        Each row's share of the mass. Only ``"loocv"`` among the rules uses them.
    bandwidth : {"nrd0", "nrd", "sj", "sj-dpi", "loocv"}, number, or one number per variable
        The Gaussian kernel's sd, or another kernel's radius. A rule gives any kernel the sd that it gives
        the Gaussian. R: ``bw.nrd0``, ``bw.nrd``, ``bw.SJ`` by each of its methods, and ``bw.ucv``.
    adjust : float
        A multiple of that bandwidth to use. ``fit.bandwidth`` includes it.
    kernel : {"gaussian", "epanechnikov", "tricube", "biweight", "triangular", "uniform"}
    bounds : (low, high), or one such pair per variable, optional
        Limits that the variable cannot pass; None leaves a side open. Mass beyond them is reflected back.
    """
    options = {"bandwidth": bandwidth, "adjust": adjust, "kernel": kernel, "bounds": bounds}
    call, adjust = Call.of(density, formula, data, weights, env, **options), positive("adjust", adjust)
    shape = KERNELS[one_of("kernel", kernel, KERNELS)]
    frame = call.frame(response="none")
    names, x, *_ = _coordinates(frame)
    limits = _limits(bounds, names, x, frame.rows.index)
    cloud = KernelEstimator(x, frame.weights if frame.weighted else None, limits)
    if saved := recalled("bandwidths"):
        widths, remarks = saved["widths"], saved["remarks"]
    elif isinstance(bandwidth, str):
        sds, remarks = _by_rule(one_of("bandwidth", bandwidth, RULES), cloud, names)
        widths = adjust * sds / kernel_sd(shape, len(names))
    else:
        widths, remarks = adjust * _given_bandwidths(bandwidth, names), []
    predictor = DensityPredictor(
        names=tuple(names),
        x=cloud.x,
        bounds=cloud.bounds,
        kernel=shape,
        bandwidths=widths,
        density=partial(cloud.density, kernel=shape, bandwidths=widths),
        remarks=tuple(remarks),
    )
    source = InMemory(call, frame)
    choices = {"choices": {"bandwidths": {"widths": widths, "remarks": predictor.remarks}}}
    statistics = Statistics(source.n, NominalFamily("kernel density"), Deferred.of(None), choices)
    return DensityFit(DensityState(source=source, method=METHOD, predictor=predictor, statistics=statistics))


def _given_bandwidths(bandwidth: Any, names: Sequence[str]) -> Vector:
    given = np.asarray(_in_order("bandwidth", bandwidth, names), dtype=object)
    if given.ndim > 1 or given.size not in (1, len(names)):
        remedy = f"Give one number, or one for each of {listing(names)}."
        raise Error(f"bandwidth has {given.size} values. {remedy}")
    return np.resize([positive("bandwidth", h) for h in given.ravel().tolist()], len(names))


def _coordinates(frame: ModelFrame) -> Coordinates:
    design = frame.design
    if design.factors:
        remedy = "For one density per level, fit the rows of each level in turn."
        raise Error(f"density needs numbers, and {design.factors[0].name} is a factor. {remedy}")
    if design.offsets:
        raise Error(f"A density has no response to offset. Remove {design.offsets[0]} from the formula.")
    found = frame.rows.coordinates()
    if len(found.names) not in (1, 2):
        remedy = 'Write it as "~ x" or "~ x + z".'
        raise Error(f"density takes one or two variables, and the formula gives {len(found.names)}. {remedy}")
    return found


def _in_order(argument: str, value: Any, names: Sequence[str]) -> Any:
    """Values given by the variables' names, in the formula's order."""
    if not isinstance(value, Mapping | pd.Series):
        return value
    if unknown := [name for name in dict(value) if name not in names]:
        raise Error(f"{argument} names {listing(unknown)}, but the variables are {listing(names)}.")
    return [value.get(name) for name in names]


def _limits(bounds: Any, names: Sequence[str], x: Matrix, index: pd.Index) -> Matrix:
    """A row of two limits for each variable, which the data must respect."""
    limits = np.tile([-np.inf, np.inf], (len(names), 1))
    if bounds is None:
        return limits
    pairs = _in_order("bounds", bounds, names)
    pairs = [pairs] if len(names) == 1 and _is_pair(pairs) else pairs
    pairs = list(pairs) if np.iterable(pairs) else []
    if len(pairs) != len(names) or not all(pair is None or _is_pair(pair) for pair in pairs):
        example = "(0, None)" if len(names) == 1 else "[(0, None), (0, 1)]"
        rule = f"must hold a low and a high number for {' and for '.join(names)}"
        raise Error(f"bounds={bounds!r} {rule}, with None for an open side, such as {example}.")
    for name, column, row, pair in zip(names, x.T, limits, pairs, strict=True):
        if pair is not None:
            row[:] = [default if limit is None else limit for limit, default in zip(pair, row, strict=True)]
        if not row[0] < row[1]:
            raise Error(f"The low bound of {name}, {row[0]:g}, must be below the high bound, {row[1]:g}.")
        if (outside := (column < row[0]) | (column > row[1])).any():
            where = f"outside the bounds ({row[0]:g}, {row[1]:g}) in rows {listing(index[outside])}"
            raise Error(f"{name} lies {where}. Widen the bounds or drop those rows.")
    return limits


def _is_pair(value: Any) -> bool:
    sized = isinstance(value, list | tuple | np.ndarray) and np.iterable(value) and len(value) == 2
    return sized and all(limit is None or isinstance(limit, Real) for limit in value)


def _by_rule(rule: str, cloud: KernelEstimator, names: Sequence[str]) -> tuple[Vector, list[str]]:
    """The Gaussian sd for each variable, and notes for the summary."""
    columns = [cloud.x[:, 0], *map(np.sort, cloud.x.T[1:])]
    for name, column in zip(names, columns, strict=True):
        if column[0] == column[-1]:
            problem = f"{name} has the one value {column[0]:g}, so no bandwidth can be chosen from its spread"
            raise Error(f"{problem}. Give bandwidth= a number.")
    sds = np.array([RULES[rule](column) for column in columns])
    notes = []
    if rule == "loocv":
        sds, at_edge = cross_validated(cloud, sds)
        if at_edge:
            notes.append("The best bandwidth is at the edge of the range searched, as with rounded data.")
    elif cloud.weights is not None and np.ptp(cloud.weights) > 0:
        notes.append(f"As in R, the {rule} rule ignores the weights. 'loocv' uses them.")
    if rule.startswith("sj"):
        for name, column, sd in zip(names, columns, sds, strict=True):
            gaps = np.diff(column)
            if sd < (step := gaps[gaps > 0].min()) / 2:
                notes.append(
                    f"The values of {name} are at least {step:g} apart, so this bandwidth gives a spike at "
                    "each. 'loocv' allows for rounding."
                )
    return sds, notes
