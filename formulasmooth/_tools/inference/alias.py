"""Why coefficients are NaN."""

import pandas as pd

from formulasmooth._report.anova_table import tabular
from formulasmooth._results.regression import Regression
from formulasmooth._state.aliases import alias_table
from formulasmooth._tools.checks import require_fits
from formulasmooth._tools.inference.terms import require_unpenalised


@tabular
def alias(fit: Regression) -> pd.DataFrame:
    """Each aliased column as a linear combination of the estimated ones. R: ``alias(fit)$Complete``.

    Returns
    -------
    DataFrame
        A row for each aliased column, with the multiple of each other column. It has no rows if none is
        aliased.

    Examples
    --------
    >>> fit = fs.lm("mpg ~ wt + hp + I(3 + 2 * wt)", fs.datasets.load("mtcars"))
    >>> fs.alias(fit).iloc[0].round(6).to_dict()
    {'(Intercept)': 3.0, 'wt': 2.0, 'hp': 0.0}
    """
    return alias_table(require_unpenalised("alias", *require_fits("alias", [fit])))
