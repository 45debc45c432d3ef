"""Additive models."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from formulasmooth._base.arrays import Vector, require_memory
from formulasmooth._base.errors import Error, one_of
from formulasmooth._base.threads import each
from formulasmooth._formula import Design, DesignRows, ModelFrame, Smooth
from formulasmooth._models.gam.basis import AdditivePoints, SmoothTerm, locate
from formulasmooth._models.gam.result import AdditiveFit
from formulasmooth._models.gam.search import choose_penalties
from formulasmooth._models.gam.smoother import Additive, AdditiveProblem
from formulasmooth._models.gam.state import AdditiveState, CurveLabel
from formulasmooth._numerics.rank import unshift
from formulasmooth._numerics.splines import Knots, Places
from formulasmooth._state.call import Call
from formulasmooth._state.coefficients import BasisTerm, Coefficients
from formulasmooth._state.fit import Method
from formulasmooth._state.projection import aliasing_limits, sparse_order, warn_if_doubtful
from formulasmooth._state.regression import Known
from formulasmooth._state.source import InMemory

DEFAULT_K = 10
LEAST_DF = 0.1  # a fit that leaves fewer interpolates: its 95% limits would span 1e12 standard errors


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
    source = InMemory.of(call, smooths=True)
    frame, design = source.frame, source.frame.design
    labels = [label for smooth in design.smooths for label in _labels(design, smooth)]
    problem = AdditiveProblem(
        _model_matrix(frame, labels),
        source.response,
        frame.weights,
        intercept=design.intercept,
        limits=aliasing_limits(design),
        order=sparse_order(design, frame.rows),
    )
    warn_if_doubtful(design, problem.solution)
    penalties, height = choose_penalties(problem, method)
    score = math.exp(height / len(frame.y)) if method == "gcv" else (height - np.log(frame.weights).sum()) / 2
    smoother = problem.at(penalties)
    edf = float(smoother.column_edf.sum())
    state = AdditiveState(
        source=source,
        method=Method(basis=partial(_points, smoother.points.terms)),
        smoother=smoother,
        y=smoother.response,
        coefficients=_coefficients(design, smoother, labels),
        known=Known(edf, source.n - edf if source.n - edf >= LEAST_DF else 0.0),
        variance="bayes",
        labels=tuple(labels),
        score=score,
    )
    return AdditiveFit(state.checked())


def _coefficients(design: Design, smoother: Additive, labels: Sequence[CurveLabel]) -> Coefficients:
    """The coefficients in mgcv's basis and under its names."""
    own = unshift(smoother.coefficients(smoother.response), smoother.factor.shift)
    names, terms, to_mgcv = list(design.column_names), [], np.eye(len(own))
    for label, curve in zip(labels, smoother.points.curves, strict=True):
        names += [f"{label.name}.{i + 1}" for i in range(len(curve.to_knots))]
        to_mgcv[curve.columns, curve.columns] = curve.to_knots
        variables = frozenset(filter(None, (label.smooth.variable, label.smooth.by)))
        edf = float(smoother.column_edf[curve.columns].sum())
        terms.append(BasisTerm(label.name, variables, curve.columns, label.smooth.name, edf))
    estimates = to_mgcv @ own
    estimates[np.setdiff1d(np.arange(len(design.column_names)), smoother.kept)] = np.nan
    return Coefficients(names, estimates, tuple(terms), own, to_mgcv)


def _points(terms: Sequence[SmoothTerm], rows: DesignRows) -> AdditivePoints:
    """The basis at other rows."""
    pairs = zip(rows.design.smooths, terms, strict=True)
    return AdditivePoints(rows, terms, [smooth_inputs(rows, smooth, term.knots) for smooth, term in pairs])


def smooth_inputs(rows: DesignRows, smooth: Smooth, knots: Knots) -> tuple[Places, Vector | None]:
    """What ``AdditivePoints`` needs of these rows for one smooth."""
    return locate(knots, rows.values[smooth.variable]), rows.values[smooth.by] if smooth.by else None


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
