"""Why coefficients are NaN."""

import pandas as pd

from formulasmooth._report.anova_table import tabular
from formulasmooth._results.fit import Fit
from formulasmooth._state.aliases import alias_table
from formulasmooth._state.estimates import coefficients_of
from formulasmooth._tools.checks import require_fits


@tabular
def alias(fit: Fit) -> pd.DataFrame:
    """Each aliased column as a linear combination of the estimated ones. R: ``alias(fit)$Complete``.

    Returns
    -------
    DataFrame
        A row for each aliased column, with the multiple of each other column. It has no rows if none is
        aliased. The columns are those of the model matrix, so a ``gam``'s smooths are not among them.

    Examples
    --------
    >>> fit = fs.lm("mpg ~ wt + hp + I(3 + 2 * wt)", fs.datasets.load("mtcars"))
    >>> fs.alias(fit).iloc[0].round(6).to_dict()
    {'(Intercept)': 3.0, 'wt': 2.0, 'hp': 0.0}
    """
    [state] = require_fits("alias", [fit])
    if not state.method.unpenalised:
        coefficients_of(state)  # a fit that has none multiplies no columns
    return alias_table(state)
