"""``subsets``, and its table of the best models."""

import math
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from formulasmooth._base import Error, is_number, one_of, whole
from formulasmooth._base.public import public
from formulasmooth._models.linear.lm import LinearFit
from formulasmooth._report import AnovaTable
from formulasmooth._state import Selection
from formulasmooth._tools.inference.effects import spelt_out
from formulasmooth._tools.inference.step import with_terms
from formulasmooth._tools.inference.terms import require_least_squares, warn_if_perfect
from formulasmooth._tools.subsets.search import Candidates, Model, backward, exhaustive, forward

SEARCHES = {"exhaustive": exhaustive, "forward": forward, "backward": backward}
Criterion = Literal["bic", "cp", "adj_r_squared"]
CRITERIA = {"bic": 1, "cp": 1, "adj_r_squared": -1}  # with the sign that makes the best value the least


class Subsets(AnovaTable):
    """A row for the best model of each size. Whatever is derived from it is a plain frame."""

    _metadata = ["_fit", "_models", "_options", "_scores"]
    _fit: LinearFit
    _models: list[Model]
    _options: dict[str, Any]
    _scores: pd.DataFrame  # as the search left them, whatever the user does to the table

    @classmethod
    def found(cls, scores: pd.DataFrame, fit: LinearFit, models: list[Model], **options: Any) -> "Subsets":
        """The table of a search, with what it takes to fit a model and to search again."""
        table = cls(scores.copy())
        table._scores, table._fit, table._models, table._options = scores, fit, models, options
        return table

    @public
    def model(self, size: int | Criterion = "bic") -> LinearFit:
        """One of the models as a fit. ``fs.cross_validate`` repeats the search for it in each fold.

        ``size`` is the number of terms, or the criterion that chooses it: "bic", "cp" or "adj_r_squared".
        The model has the rows of the fit that was searched, and its p-values do not allow for the search.
        """
        scores, largest = self._scores, len(self._models) - 1
        if isinstance(size, str):
            values = CRITERIA[one_of("size", size, CRITERIA)] * scores[size]
            if values.isna().all():
                remedy = "Give a size."
                raise Error(f"{size} needs residual degrees of freedom and a response that varies. {remedy}")
            number = int(values.idxmin())
        elif is_number(size) and size in range(largest + 1):
            number = int(size)
        else:
            raise Error(f"size must be a whole number from 0 to {largest}, or a criterion, not {size!r}.")
        state = with_terms(self._fit, self._models[number], self._fit._state.design)
        options = {**self._options, "size": size}
        selection = Selection(chosen, spelt_out(self._fit._state), (), options, scores)
        return LinearFit(replace(state, selection=selection))

    @public
    def plot(self, *, ax: Any = None) -> Any:
        """Draw each criterion against the size, and mark its best model. Return the four Axes."""
        from formulasmooth._plots.tuning import plot_subsets  # matplotlib is slow to import

        return plot_subsets(self._scores, CRITERIA, ax)


def chosen(fit: LinearFit, scope: Any, *, size: int | Criterion, **options: Any) -> LinearFit:
    """The search and the choice, on other rows. There a factor may be constant, which leaves fewer terms."""
    if not isinstance(size, str):
        options["max_size"] = size = min(size, len(fit._state.design.terms))
    return subsets(fit, **options).model(size)


def subsets(
    fit: LinearFit,
    *,
    method: Literal["exhaustive", "forward", "backward"] = "exhaustive",
    max_size: int | None = None,
) -> Subsets:
    """The model with the least RSS for each number of terms. R: ``leaps::regsubsets``.

    A factor enters whole, and an interaction only with those of its margins that the fit has.

    The result is a frame indexed by ``size``, from 0, with ``terms``, ``rss``, ``adj_r_squared``, ``cp`` and
    ``bic``. As in leaps, ``bic`` leaves out a constant. ``.model(size)`` gives a model as a fit, and
    ``.plot()`` draws the criteria.

    >>> best = fs.subsets(fs.lm("mpg ~ .", fs.datasets.load("mtcars")))
    >>> best.loc[2, "terms"], best.model("bic").formula
    ('cyl + wt', 'mpg ~ wt + qsec + am')

    Parameters
    ----------
    fit : LinearFit
        The model with every candidate term. Its rows, weights, intercept and offsets stay as they are.
    method : {"exhaustive", "forward", "backward"}
        An exhaustive search, by branch and bound, finds the best models for certain. It is refused at once
        if it would take more than about two minutes. The others add or drop one term at a time.
    max_size : int, optional
        The most terms in a model. By default, all of them.
    """
    reason = "Its search ranks and bounds models by their sums of squares. Use fs.step or fs.lasso."
    state = require_least_squares("subsets", fit, reason)
    if state.design.absorbed:
        remedy = "Write them as ordinary terms, or use fs.step."
        raise Error(f"subsets cannot search a fit with absorbed factors, as {fit.formula!r} has. {remedy}")
    state.source.collect()  # each chosen model is fitted to these very rows
    warn_if_perfect(fit._state)
    scope, find = Candidates(fit._state), SEARCHES[one_of("method", method, SEARCHES)]
    count, n, first = len(scope.upper), fit.nobs, int(scope.intercept)
    most = count if max_size is None else min(count, whole("max_size", max_size, 0))
    if not fit.df_residual:
        if method == "backward":
            raise Error(
                f"A backward search needs more rows than coefficients, and this fit passes through all {n}. "
                'Use method="forward".'
            )
        most = min(most, max(n - first - 1, 0))
    models = find(scope, most) if most else [[]]
    models = [[term for term in scope.upper if term in model] for model in models]
    rank, rss = np.array([scope.score(model) for model in models]).T
    with np.errstate(divide="ignore", invalid="ignore"):  # a model may fit perfectly
        left, share = np.where(rank < n, n - rank, math.nan), rss / rss[0]
        columns = {
            "terms": [" + ".join(term.name for term in model) or str(first) for model in models],
            "rss": rss,
            "adj_r_squared": 1 - share * (n - first) / left,
            "cp": rss / fit._state.statistics.scale**2 - n + 2 * rank,
            "bic": np.where(rank < n, n * np.log(share) + rank * math.log(n), math.nan),
        }
    scores = pd.DataFrame(columns, pd.RangeIndex(len(models), name="size"))
    return Subsets.found(scores, fit, models, method=method, max_size=max_size)
