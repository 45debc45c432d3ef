"""Several fits of one response, side by side."""

from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._base import Error, warn
from formulasmooth._formula import Table
from formulasmooth._report import printed
from formulasmooth._state import Loss
from formulasmooth._tools.checks import require_fits, same_rows_and_response
from formulasmooth._tools.refit import likelihood_conflict, on_one_footing
from formulasmooth._tools.validation.held_out import losses


def compare(*fits: Any, test: Any = None, **named: Any) -> pd.DataFrame:
    """A ``glance`` row for each fit. They must share their rows, response and weights.

    Parameters
    ----------
    *fits, **named
        Regressions, or classifiers. A row is labelled by its keyword, or else by the fit's call.
    test : DataFrame, optional
        Other rows, with the response. ``test_error`` is the mean squared error there, or a classifier's
        error rate, unweighted, over the rows that every fit can predict. If all are ``rq`` fits of one
        quantile, it is their mean check loss.

    Returns
    -------
    DataFrame
        In the order given. A number that a fit does not have is NaN. REML criteria compare only among
        mixed models with the same fixed effects. Otherwise ``aic``, ``bic`` and ``log_likelihood`` are those
        of a refit by maximum likelihood. Likewise each ``glmer`` is scored by the same approximation,
        and beside a fit with parts, a gamma or Tweedie ``glm`` by the maximum over its dispersion.

    Examples
    --------
    >>> cars = fs.datasets.load("cars")
    >>> table = fs.compare(line=fs.lm("dist ~ speed", cars), curve=fs.loess("dist ~ speed", cars))
    >>> table["edf"].round(1).to_dict()
    {'line': 2.0, 'curve': 5.3}
    """
    every = [*fits, *named.values()]
    states = require_fits("compare", every)
    for state in states:
        if state.design.response is None:
            raise Error(f"compare scores predictions of a response, and {state.call} has no response.")
    same_rows_and_response(states)
    labels: list[str] = []
    for label in [*(str(state.call) for state in states[: len(fits)]), *named]:
        labels.append(f"{label} [{len(labels) + 1}]" if label in labels else label)
    if reason := likelihood_conflict(states):
        warn(f"The likelihoods of these fits do not compare, and nor do their AIC and BIC. {reason}")
    scored = on_one_footing(every, may_restrict=True)[0]
    table = pd.concat(map(_glance, every, scored)).set_axis(pd.Index(labels, name="model"))
    if test is not None:
        new, own = Table.of(test), {state.method.loss for state in states}
        loss = own.pop() if len(own) == 1 else Loss()
        each = np.array([losses(fit, new, loss) for fit in every])
        if not (complete := ~np.isnan(each).any(axis=0)).any():
            raise Error("test= has no row that has a response and that every fit can predict.")
        table["test_error"] = each[:, complete].mean(axis=1)
    return printed(table)


def _glance(fit: Any, by_likelihood: Any) -> pd.DataFrame:
    """A fit's row, with the likelihood and the criteria of another."""
    row = fit.glance()
    names = () if by_likelihood is fit else row.columns.intersection(["aic", "bic", "log_likelihood"])
    return row.assign(**{name: getattr(by_likelihood, name) for name in names})
