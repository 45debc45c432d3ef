"""Marginal means."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import pandas as pd

from formulasmooth._base.choices import CovarianceName
from formulasmooth._base.errors import Error, listing, proportion
from formulasmooth._report.estimate_table import EstimateTable
from formulasmooth._results.fit import Fit
from formulasmooth._state.marginal.grid import Grid, cell_means
from formulasmooth._state.marginal.scale import mean_scale
from formulasmooth._state.marginal.settings import MOST_LISTED, Settings
from formulasmooth._state.marginal.sums import linear_form
from formulasmooth._tools.checks import require_response
from formulasmooth._tools.marginal.wording import cautions, method_lines


def grid_of(function: str, fit: Any, of: Any, by: Any, at: Any, weights: str) -> Grid:
    """The grid that these arguments of ``means`` ask for."""
    settings = Settings(require_response(function, fit), at, of, by)
    if not (names := settings.named("of", of)):
        choices = listing(settings.predictors, MOST_LISTED) or "none"
        raise Error(f"of must name at least one predictor column. Those are: {choices}.")
    return Grid(settings, names, settings.named("by", by), weights)


def means(
    fit: Fit,
    of: str | Sequence[str],
    by: str | Sequence[str] | None = None,
    at: Mapping[str, Any] | None = None,
    weights: Literal["equal", "proportional"] = "equal",
    type: Literal["response", "link", "conditional", "zero", "dispersion"] | None = None,
    *,
    level: float = 0.95,
    cov: CovarianceName | None = None,
    cluster: Any = None,
    lags: int | None = None,
) -> pd.DataFrame:
    """The fit's mean at each level of a factor, adjusted for the other predictors. R: ``emmeans::emmeans``.

    Predictions are averaged over the levels of the other factors, on the link scale, with each numeric column
    at its mean. A classifier has a row for each class's probability, and the class varies fastest.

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
        A classifier's link scale is the log odds against the first class, or an ordinal fit's latent scale.
        With ``zero=`` or ``hurdle=``, each linear predictor is averaged and they then give the overall mean.
        The other types are one part, as in ``predict``.
    level : float
        The coverage of each interval.
    cov, cluster, lags : optional
        For a model with coefficients, their covariance, as in ``tidy``.

    Returns
    -------
    DataFrame
        ``estimate``, ``std_error``, ``df``, ``lower`` and ``upper``, labelled by ``by`` and ``of``. A mean
        that the data cannot estimate, as over an empty cell, is NaN with a warning.

    Examples
    --------
    >>> fit = fs.lm("body_mass_g ~ species + sex", fs.datasets.load("penguins"))
    >>> fs.means(fit, "species")["estimate"].round().to_dict()
    {'Adelie': 3706.0, 'Chinstrap': 3733.0, 'Gentoo': 5084.0}
    """
    level, grid = proportion("level", level), grid_of("means", fit, of, by, at, weights)
    state, form = grid.state, linear_form(grid.state, cov, cluster, lags)
    scale = mean_scale(state, type)
    table = cell_means(grid, form, scale, level)
    facts = [*grid.sentences(), *method_lines(form, level, scale.description())]
    return EstimateTable.of(table, ["Marginal means:", *facts], [*grid.interactions(), *cautions(state)])
