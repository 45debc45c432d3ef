"""``plot("terms")``: a panel for each predictor, with partial residuals. R: ``termplot``, ``plot.gam``.

A panel runs along one data column and adds up all the terms that read it, so ``x + I(x**2)`` is one
curve. A factor that shares a term with the column gets a curve for each level.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from formulasmooth._base.arrays import Matrix, Positions
from formulasmooth._base.errors import Error, one_of
from formulasmooth._models.gam.result import AdditiveFit
from formulasmooth._models.glm.result import GlmFit
from formulasmooth._plots.columns import Columns, on_a_grid
from formulasmooth._plots.drawing.canvas import GUIDE, Scale, drawn_on, note, panels
from formulasmooth._plots.drawing.curves import Cloud, coloured, curves
from formulasmooth._plots.response import Response, along, band_of, trace
from formulasmooth._results.basis import BasisFit
from formulasmooth._results.prediction import in_place
from formulasmooth._results.regression import Regression

MOST_PANELS = 12


class PlottedTerm(NamedTuple):
    """A term: its name, the data columns that it reads, and its columns in the basis."""

    name: str
    reads: frozenset[str]
    columns: slice


def _parts(fit: Regression, columns: Columns) -> list[PlottedTerm]:
    design = fit._frame.design
    if not isinstance(fit, BasisFit):  # a local fit is one term in everything
        return [PlottedTerm("", frozenset(columns.predictors), slice(0))]
    reads = {part.name: part.reads for part in design.parsed.variables}

    def part(name: str, variables: Any, own: slice) -> PlottedTerm:
        found = frozenset(column for variable in variables if variable for column in reads[variable])
        return PlottedTerm(name, found.intersection(columns.predictors), own)

    smooths = fit._curves.items() if isinstance(fit, AdditiveFit) else ()
    return [part(term.name, term.variables, term.columns) for term in design.terms] + [
        part(label.smooth.name, (label.smooth.variable, label.smooth.by), curve.columns)
        for label, curve in smooths
    ]


def _partners(columns: Columns, parts: Sequence[PlottedTerm], name: str) -> list[str]:
    """The other columns that share a term with this one."""
    shared = {other for part in parts if name in part.reads for other in part.reads}
    return [other for other in columns.predictors if other in shared - {name}]


def _default_panels(columns: Columns, parts: Sequence[PlottedTerm]) -> list[str]:
    """Every numeric column, and each factor that no earlier panel shows as its groups."""
    names = list(columns.continuous)
    for name in columns.discrete:
        if not set(_partners(columns, parts, name)) & set(names):
            names.append(name)
    return [name for name in columns.predictors if name in names]


def _effect(fit: BasisFit, own: Positions, band: Mapping[str, Any], new: pd.DataFrame) -> Matrix:
    """The sum of some basis columns' contributions, about its mean in the data, with its interval."""
    design, smoother = fit._frame.design, fit._smoother
    rows = design.evaluate(new)
    basis = fit._points(rows)[:][:, own]
    if design.intercept and len(smoother.factor.x):  # complete separation leaves no rows to average
        first = smoother.factor.about(0).x[0]  # the intercept's row of R holds the columns' weighted means
        basis = basis - np.where(own < len(design.column_names), first[own] / first[0], 0)  # smooths sum to 0
    estimates = (fit._working if isinstance(fit, AdditiveFit) else fit._estimates)[own]
    effect = basis @ np.nan_to_num(estimates, posinf=np.nan, neginf=np.nan)
    if not band:
        return in_place(rows, effect)[None]
    root = smoother.covariance_root(fit._robust_noise()) if band["robust"] else fit._classical_root()
    half = fit._quantile(band["level"]) * np.linalg.norm(basis @ root[own], axis=1)
    return in_place(rows, np.column_stack([effect, effect - half, effect + half])).T


def _axis_name(fit: Regression, name: str, parts: Sequence[PlottedTerm], response: Response) -> str:
    if isinstance(fit, AdditiveFit) and len(parts) == 1 and parts[0].name in fit.term_edf:
        return f"{parts[0].name}, edf {fit.term_edf[parts[0].name]:.2f}"
    terms = " + ".join(dict.fromkeys(part.name for part in parts))
    scale = f" ({fit.link} scale)" if isinstance(fit, GlmFit) and fit.link != "identity" else ""
    return f"Partial for {terms if len(terms + scale) <= 26 else name}{scale}"


def plot_terms(
    fit: Regression,
    ax: Any,
    *,
    x: str | Sequence[str] | None = None,
    at: Mapping[str, Any] | None = None,
    interval: str | None = "confidence",
    level: float = 0.95,
    robust: bool = False,
    points: bool = True,
    color: Any = None,
) -> Any:
    """A model with coefficients shows its centred terms, and a local fit a slice through each predictor."""
    columns = Columns(fit, at)
    parts, response = _parts(fit, columns), Response(fit, columns)
    band, band_note = band_of(fit, interval, level, robust)
    if isinstance(fit, BasisFit) and interval not in (None, "confidence"):
        raise Error(
            f'A term takes interval="confidence" or None, not {interval!r}. '
            'For the whole fit along one column, pass x= to plot("fit").'
        )
    one_of("robust", robust, (False, True))
    wanted = columns.chosen(x) or _default_panels(columns, parts)
    if not wanted:
        raise Error(f'{fit.formula!r} has no term left to draw. Use plot("fit").')
    names = wanted if x is not None or np.size(ax) >= len(wanted) else wanted[:MOST_PANELS]
    axes, rows = panels(ax, len(names)), columns.shown()
    for each, name in zip(axes, names, strict=True):
        partners = _partners(columns, parts, name)
        groups = columns.groups([other for other in partners if other in columns.discrete])
        if isinstance(fit, BasisFit):
            own = [part for part in parts if name in part.reads or part.reads <= groups.values.keys()]
            basis = np.r_[tuple(part.columns for part in own)]
            evaluate, y = partial(_effect, fit, basis, band), Scale(_axis_name(fit, name, own, response))
            each.axhline(0, **GUIDE)
        else:
            evaluate, y = partial(response.at, band=band), response.scale
        with on_a_grid() as notes:
            fits, left_out = trace(columns, name, groups, evaluate)
        column, cloud = columns[name], None
        if points:
            partial_residuals = along(fits, groups, column.values) + fit._residuals
            cloud = Cloud(
                column.values[rows], partial_residuals[rows], groups.codes[rows], columns.weights(rows)
            )
        curves(each, column.scale, y, fits, cloud, groups.heading, coloured(each, len(fits), color))
        if not any(np.isfinite(curve.y).any() for curve in fits):
            notes.append("This term has no finite estimate.")
        for text in (
            columns.held([other for other in partners if other not in groups.values]),
            left_out,
            *notes,
        ):
            note(each, text)
    if ax is None:  # one scale, so that the terms' sizes can be compared
        limits = np.array([each.get_ylim() for each in axes])
        for each in axes:
            each.set_ylim(limits.min(), limits.max())
    for text in ("Points are partial residuals." * points, band_note):
        note(axes[0], text)
    if len(names) < len(wanted):
        note(axes[-1], f"The first {len(names)} of {len(wanted)} predictors; x= chooses others.")
    return drawn_on(axes)
