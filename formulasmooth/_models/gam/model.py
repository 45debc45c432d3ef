"""Additive models."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from formulasmooth._base.arrays import require_memory
from formulasmooth._base.errors import Error, one_of
from formulasmooth._base.threads import each
from formulasmooth._formula import Design, DesignRows, ModelFrame, Smooth
from formulasmooth._models.gam.basis import AdditivePoints, SmoothTerm
from formulasmooth._models.gam.result import AdditiveFit, CurveLabel, smooth_inputs
from formulasmooth._models.gam.search import choose_penalties
from formulasmooth._models.gam.smoother import AdditiveProblem
from formulasmooth._models.projection import aliasing_limits, sparse_order, warn_if_doubtful
from formulasmooth._numerics.splines import Knots
from formulasmooth._results.fit import Call
from formulasmooth._results.statistics import response

DEFAULT_K = 10


def gam(
    formula: str, data: Any, *, weights: Any = None, env: Mapping[str, Any] | None = None, method: str = "gcv"
) -> AdditiveFit:
    """Fit an additive model: a sum of smooth curves and ordinary terms. R: ``mgcv::gam`` with ``bs="cr"``.

    Parameters
    ----------
    formula : str
        Beside any ordinary terms, ``s(x)`` is a natural cubic spline that sums to zero. ``s(x, k=20)`` sets
        its number of knots, by default 10. ``s(x, by=g)`` is a curve for each level of a factor, or a
        curve multiplied by a number.
    data, weights, env
        As for ``lm``.
    method : {"gcv", "reml"}
        How each curve's penalty is chosen.

    Returns
    -------
    AdditiveFit

    Examples
    --------
    >>> fit = fs.gam("accel ~ s(times, k=20)", fs.datasets.load("mcycle"))
    >>> fit.term_edf.round(1).to_dict()
    {'s(times)': 10.7}
    """
    one_of("method", method, ("gcv", "reml"))
    call = Call.of(gam, formula, data, weights, env, method=method)
    frame = call.frame(smooths=True)
    design = frame.design
    labels = [label for smooth in design.smooths for label in _labels(design, smooth)]
    problem = AdditiveProblem(
        _model_matrix(frame, labels),
        response(frame),
        frame.weights,
        intercept=design.intercept,
        limits=aliasing_limits(design),
        order=sparse_order(design, frame.rows),
    )
    warn_if_doubtful(design, problem.solution)
    penalties, height = choose_penalties(problem, method)
    score = math.exp(height / len(frame.y)) if method == "gcv" else (height - np.log(frame.weights).sum()) / 2
    return AdditiveFit(call, frame, problem.at(penalties), labels, score)._checked()


def _labels(design: Design, smooth: Smooth) -> list[CurveLabel]:
    """A label for each of a smooth's curves, with mgcv's name."""
    by = next((variable for variable in design.variables if variable.name == smooth.by), None)
    if by is None:
        return [CurveLabel(smooth.name, smooth, None)]
    if by.levels is None:
        return [CurveLabel(f"{smooth.name}:{by.name}", smooth, None)]
    labels = [
        CurveLabel(f"{smooth.name}:{by.name}{text}", smooth, code) for code, text in enumerate(by.labels)
    ]
    # As in mgcv, an ordered factor's first level has no curve, so that the others are differences from it.
    ordered = by.contrast is not None and by.contrast.kind == "Poly"
    return labels[1:] if ordered and len(labels) > 1 else labels


def _knots(frame: ModelFrame, smooth: Smooth) -> Knots:
    """Knots at evenly spaced quantiles of the distinct values."""
    k, x = smooth.k or DEFAULT_K, smooth.variable
    ordered = np.sort(frame.rows.values[x])
    values = ordered[np.r_[True, ordered[1:] > ordered[:-1]]]
    if k > len(values):
        fewer = f"Write s({x}, k={len(values)}) or less, or make" if len(values) >= 3 else "Make"
        raise Error(
            f"s({x}) has k={k} knots, but {x} has only {len(values)} distinct values. "
            f"{fewer} {x} an ordinary term."
        )
    rank, part = np.divmod(np.linspace(0, len(values) - 1, k), 1)
    below, above = (values.take(rank.astype(np.intp) + step, mode="clip") for step in (0, 1))
    return Knots(below + part * (above - below))


def _centred(rows: DesignRows, label: CurveLabel) -> bool:
    """Whether a curve's constant would repeat an intercept: always, unless a varying number multiplies it."""
    return label.smooth.by is None or label.level is not None or not np.ptp(rows.values[label.smooth.by])


def _model_matrix(frame: ModelFrame, labels: list[CurveLabel]) -> AdditivePoints:
    rows, smooths = frame.rows, frame.design.smooths
    all_knots = list(each(lambda smooth: _knots(frame, smooth), smooths))
    p = rows.shape[1] + sum((label.smooth.k or DEFAULT_K) - _centred(rows, label) for label in labels)
    if p > len(rows):
        raise Error(
            f"The model has {p} coefficients, and only {len(rows)} rows. Each curve takes k - 1: "
            "use a smaller k, as in s(x, k=5), or fewer terms."
        )
    require_memory(20 * p**2, f"A model of {p:,} coefficients", "Use a smaller k, or fewer levels in by=.")
    terms, inputs = [], []
    for smooth, knots in zip(smooths, all_knots, strict=True):
        own = [label for label in labels if label.smooth == smooth]
        levels = [label.level for label in own if label.level is not None]
        inputs.append(smooth_inputs(rows, smooth, knots))
        terms.append(SmoothTerm.on(knots, inputs[-1][0], _centred(rows, own[0]), levels or None))
    return AdditivePoints(rows, terms, inputs)
