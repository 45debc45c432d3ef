"""Marginal means, and the lines beneath their table, which ``contrasts`` and ``slopes`` share."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Unpack

import pandas as pd

from formulasmooth._base import CovarianceArgs, Error, listing, proportion, warn
from formulasmooth._report import EstimateTable
from formulasmooth._results import Fit
from formulasmooth._state import CovarianceChoice, Feature, FitState, LinearForm, has_errors, linear_form
from formulasmooth._state.marginal.grid import MOST_LISTED, Grid, Settings, cell_means
from formulasmooth._state.marginal.scale import mean_scale
from formulasmooth._tools.checks import require_response

SEPARATED = (
    "There is separation among the classes, so these probabilities have no standard errors. They are those "
    "near the likelihood's limit, which may leave some of them open. Drop or merge the terms that separate."
)


def grid_of(function: str, fit: Any, of: Any, by: Any, at: Any, weights: str) -> Grid:
    settings = Settings(require_response(function, fit), at, of, by)
    if not (names := settings.named("of", of)):
        choices = listing(settings.predictors, MOST_LISTED) or "none"
        raise Error(f"of must name at least one predictor column. Those are: {choices}.")
    return Grid(settings, names, settings.named("by", by), weights)


def method_lines(form: LinearForm, level: float, scale: str, adjustment: str = "none") -> list[str]:
    """The scale, the adjustment, the confidence level, and the covariance if it is not the model's own."""
    lines = [f"Scale: {scale}", f"Adjustment: {adjustment}"]
    if has_errors(form.state, needed=level != 0.95):
        lines.append(f"Confidence level: {level:g}")
        if form.chosen:
            lines.append(f"Standard errors: {form.chosen.name}")
    return lines


def cautions(state: FitState) -> list[str]:
    """What the estimates and their errors leave out."""
    if reason := state.method.lacks.get(Feature.STANDARD_ERRORS):
        return [f"This fit has no standard errors. {reason}"]
    if not has_errors(state):
        warn(SEPARATED)
        return [SEPARATED]
    notes = []
    if not state.method.bayesian and (state.method.local or state.tuning is not None):
        notes.append("The limits do not allow for the bias of smoothing or shrinkage.")
    if state.design.has_random_effects:
        named = ", but for those of any groups that are named" if state.design.random_smooths else ""
        notes.append(f"The random effects are set to zero{named}.")
    return notes


def means(
    fit: Fit,
    of: str | Sequence[str],
    by: str | Sequence[str] | None = None,
    at: Mapping[str, Any] | None = None,
    weights: Literal["equal", "proportional"] = "equal",
    type: Literal["response", "link", "conditional", "zero", "dispersion"] | None = None,
    *,
    level: float = 0.95,
    **choice: Unpack[CovarianceArgs],
) -> pd.DataFrame:
    """The fit's mean at each level of a factor, adjusted for the other predictors. R: ``emmeans::emmeans``.

    Predictions are averaged over the levels of the other factors, on the link scale, with each numeric column
    at its mean. A classifier has a row for each class's probability, and the class varies fastest. The table
    has ``estimate``, ``std_error``, ``df``, ``lower`` and ``upper``, labelled by ``by`` and ``of``. A mean
    that the data cannot estimate, as over an empty cell, is NaN with a warning.

    >>> fit = fs.lm("body_mass_g ~ species + sex", fs.datasets.load("penguins"))
    >>> fs.means(fit, "species")["estimate"].round().to_dict()
    {'Adelie': 3706.0, 'Chinstrap': 3733.0, 'Gentoo': 5084.0}

    Parameters
    ----------
    fit
        Any regression or classifier whose rows are in memory.
    of, by : str or list of str
        Data columns. There is a row for each level of ``of`` within each of ``by``.
    at : dict, optional
        One value or several for any columns, in place of their mean or of all their levels.
    weights : {"equal", "proportional"}
        The levels averaged over count equally, or as often as they occur in the rows of the fit.
    type : {"response", "link", "conditional", "zero", "dispersion"}, optional
        By default the averages and their limits are carried through the inverse link, and a left side such as
        ``log(y)`` stays as written. ``"response"`` undoes the left side too, and ``"link"`` undoes neither.
        The other types are one part, as in ``predict``. docs/means.md gives those and a classifier's scales.
    level : float
        The coverage of each interval.
    cov, cluster, lags, strata : optional
        For a model with coefficients, their covariance, as in ``tidy``.
    """
    level, grid = proportion("level", level), grid_of("means", fit, of, by, at, weights)
    state, form = grid.state, linear_form(grid.state, CovarianceChoice(**choice))
    scale = mean_scale(state, type)
    table = cell_means(grid, form, scale, level)
    facts = [*grid.sentences(), *method_lines(form, level, scale.description())]
    return EstimateTable.of(table, ["Marginal means:", *facts], [*grid.interactions(), *cautions(state)])
