"""The sampling distribution of any statistic of a fit, by refitting to new draws of the data."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, cast

import numpy as np
import pandas as pd

from formulasmooth._base import Mask, Matrix, Vector, blocks, progress, require_memory
from formulasmooth._base.errors import Error, held_warnings, listing, proportion, warn, whole
from formulasmooth._base.public import public
from formulasmooth._numerics import reduce, solve, unshift
from formulasmooth._report import printed
from formulasmooth._smoothing import LeastSquares
from formulasmooth._state import FitState, RegressionState, aliasing_limits, coefficients_of, parts_of
from formulasmooth._state.estimates import relations
from formulasmooth._tools.checks import labelled_values, require_fits
from formulasmooth._tools.resampling.schemes import Rows, Scheme, scheme_of

BATCH_NUMBERS = 2**18  # a batch of draws times the model matrix is about this size, to stay in the cache
RANK_ROUNDING = 1e-9  # keeps 1000 * 0.025 from falling just short of 25
# A draw's cross-products average the identity. With a lower eigenvalue than this, the normal equations
# would keep fewer than ten digits, so the draw is refitted.
LEAST_EIGENVALUE = 1e-5


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap:
    """The fit's own ``estimate`` of a statistic, and its ``draws``: a row per draw and a column per value."""

    estimate: pd.Series
    draws: pd.DataFrame
    description: str

    def __repr__(self) -> str:
        return f"{self.description}\n\n{self.tidy()}"

    @public
    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """A row per value: ``estimate``, ``bias``, ``std_error``, and percentile limits ``lower``, ``upper``.

        Draws that are NaN are left out. R: ``boot::boot.ci(type="perc")``.
        """
        tail = (1 - proportion("level", level)) / 2
        rows = [_summarised(*each, tail) for each in zip(self.estimate, self.draws.to_numpy().T, strict=True)]
        columns = ["estimate", "bias", "std_error", "lower", "upper"]
        return printed(pd.DataFrame(rows, self.estimate.index.copy(), columns))


def _summarised(estimate: float, draws: Vector, tail: float) -> list[float]:
    """The limits are order statistics, as in Davison and Hinkley (1997), so infinite draws count too."""
    draws = np.sort(draws[~np.isnan(draws)])
    if len(draws) < 2:
        return [estimate, *[np.nan] * 4]
    rank = max(1, int((len(draws) + 1) * tail + RANK_ROUNDING))
    if not np.isfinite(draws).all():
        return [estimate, np.nan, np.inf, draws[rank - 1], draws[-rank]]
    return [estimate, draws.mean() - estimate, draws.std(ddof=1), draws[rank - 1], draws[-rank]]


def bootstrap(
    fit: Any,
    statistic: Callable[[Any], Any] | None = None,
    draws: int = 1000,
    seed: int = 0,
    method: Literal["auto", "rows", "residuals", "wild", "parametric"] = "auto",
    cluster: Any = None,
    strata: Any = None,
) -> Bootstrap:
    """Refit to many draws of the data, and keep a statistic of each refit. R: ``boot::boot``.

    Each refit keeps the fit's terms, its tuning value, and what its formula learnt, such as knots. The result
    has ``estimate``, ``draws`` and ``tidy()``. A value that a draw cannot give, as when it lacks a level, is
    NaN there, with a warning.

    >>> fit = fs.lm("dist ~ speed", fs.datasets.load("cars"))
    >>> print(fs.bootstrap(fit).tidy().loc["speed", "std_error"].round(1))
    0.4
    >>> fs.bootstrap(fit, lambda refit: {"r_squared": refit.r_squared}, draws=20).draws.shape
    (20, 1)

    Parameters
    ----------
    fit
        Any fit.
    statistic : callable, optional
        Takes a fit, and returns a number or several in a list, dict or Series. By default, the coefficients,
        without those of any smooth.
    draws, seed : int
        The number of draws, and the seed that fixes them.
    method : {"auto", "rows", "residuals", "wild", "parametric"}
        Draw rows with replacement; add resampled residuals to the fitted values; give each row's own residual
        a random sign; or draw responses as ``fit.simulate`` does, and classes from their probabilities. Where
        weights count observations, as in ``cross_validate``, those are drawn. ``"auto"`` draws rows where
        that is valid, by the table in docs/after-the-fit.md. The result names its method.
    cluster, strata : str, Series or array, optional
        Draw whole clusters of rows; draw the clusters or rows within a survey's strata, as Rao and Wu do.
    """
    [state] = require_fits("bootstrap", [fit])
    count, seed = whole("draws", draws, 2), whole("seed", seed, 0)
    scheme = scheme_of(state, method, cluster, strata)
    if not (statistic is None or callable(statistic)):
        raise Error(f"statistic must be a function of a fit, such as lambda f: f.sigma, not {statistic!r}.")
    if statistic is None and not len(_coefficients(fit)):
        raise Error(f"{state.call} has no coefficients to resample. Give statistic=, a function of a fit.")
    estimate = labelled_values("statistic", (statistic or _coefficients)(fit))
    require_memory(3 * count * len(estimate), f"{count:,} draws", "Take fewer draws.")
    values, failures = np.full((count, len(estimate)), np.nan), []
    pending = _pending(scheme, seed, values, closed_form=statistic is None)
    with held_warnings():  # what matters in them shows as NaN or infinite draws
        for number, draw in enumerate(progress(pending, count, "Bootstrapping")):
            try:
                if draw is not None:
                    values[number] = _refitted_values(fit, scheme, draw, statistic, estimate)
            except Error as error:
                failures.append(str(error))
    if len(failures) == count:
        raise Error(f"None of the {count} draws could be used. The first failed with: {failures[0]}")
    table = pd.DataFrame(values, pd.RangeIndex(1, count + 1, name="draw"), estimate.index.copy())
    _warn_of_gaps(table.loc[:, np.isfinite(estimate.to_numpy())], failures)
    return Bootstrap(estimate, table, f"Bootstrap of {state.call}: {count:,} draws of {scheme.description}")


def _coefficients(fit: Any) -> pd.Series:
    """The default statistic. A smooth's basis follows the rows, so its coefficients do not compare."""
    state = fit._state
    if state.coefficients is None and not state.predictor.separated:
        raise Error(f"{state.call} has no coefficients. Give a statistic, such as lambda f: f.predict(new).")
    own = coefficients_of(state)
    return pd.Series(own.estimates, own.index(), name="coef").iloc[own.ordinary]


class LinearDraws:
    """Least squares in many draws at once with no refit, in an orthonormal basis ``q`` of shape (n, rank)."""

    def __init__(self, state: RegressionState) -> None:
        assert state.coefficients
        smoother, self.rows, self.estimates = state.workings.basis, state.rows, state.coefficients.estimates
        require_memory(3 * state.n * len(self.estimates), "The bootstrap", "Use fewer rows or terms.")
        self.q = smoother.rotated(smoother.points[:]) * np.sqrt(smoother.weights)[:, None]
        self.to_coefficients = unshift(smoother.root, smoother.factor.shift).T

    def of_responses(self, responses: Matrix) -> Matrix:
        """From responses of shape (draws, n), the coefficients, of shape (draws, p)."""
        errors = (responses - self.rows.fitted) * np.sqrt(self.rows.weights)
        return self.estimates + errors @ self.q @ self.to_coefficients

    def of_counts(self, counts: Matrix) -> Matrix:
        """The same from the counts of the rows. A draw that is near to singular is NaN."""
        weighted = self.q.T * counts[:, None, :]
        products, scores = weighted @ self.q, weighted @ self.rows.pearson
        regular = np.linalg.eigvalsh(products)[:, 0] > LEAST_EIGENVALUE
        moves = np.full(scores.shape, np.nan)
        moves[regular] = np.linalg.solve(products[regular], scores[regular, :, None])[..., 0]
        return self.estimates + moves @ self.to_coefficients


def _pending(scheme: Scheme, seed: int, values: Any, closed_form: bool) -> Iterator[Vector | None]:
    """Each draw that needs a refit. Where least squares has filled in ``values`` already, it is None."""
    state, rng, solver = cast(RegressionState, scheme.state), np.random.default_rng(seed), None
    is_plain = closed_form and state.method.unpenalised and state.method.additive_errors and state.edf > 0
    if is_plain and type(state.smoother) is LeastSquares and state.workings.robustness is None:
        linear = LinearDraws(state)
        solver = linear.of_counts if isinstance(scheme, Rows) else linear.of_responses
    size = max(1, BATCH_NUMBERS // (state.n * max(1, len(state.design.column_names))))
    for batch in blocks(len(values), size):
        drawn = scheme.draw(rng, len(values[batch]))
        if solver:
            values[batch] = solver(drawn)
        for draw, lacking in zip(drawn, np.isnan(values[batch]).all(axis=1), strict=True):
            yield draw if lacking else None


def _refitted_values(fit: Any, scheme: Scheme, draw: Vector, statistic: Any, estimate: pd.Series) -> Vector:
    refit = scheme.refit(fit, draw)
    if statistic is None and scheme.state.predictor.labels and len(refit.classes) < len(fit.classes):
        raise Error("The draw lacks a class, which changes what the coefficients compare.")
    result = (statistic or _coefficients)(refit)
    if isinstance(result, float) and estimate.index.tolist() == [0]:  # a Series is slow to make
        return np.array([result])
    values = labelled_values("statistic", result)
    same = values.index.equals(estimate.index)
    if not (same or (values.index.is_unique and not isinstance(values.index, pd.RangeIndex))):
        raise Error(
            f"The statistic has {len(estimate)} values for the fit, and a draw's {len(values)} cannot be "
            "matched to them. Return the same quantities each time, as f.predict(new) does for fixed rows."
        )
    out = (values if same else values.reindex(estimate.index)).to_numpy(copy=True)
    if isinstance(scheme, Rows) and (not same or (np.isnan(out) != np.isnan(estimate.to_numpy())).any()):
        out[_redefined(fit._state, draw, estimate)] = np.nan
    return out


def _redefined(state: FitState, draw: Vector, estimate: pd.Series) -> Mask:
    """Which values are coefficients that the drawn rows do not determine.

    Without its reference level, say, a refit gives the other levels' names to other contrasts.
    """
    drawn, lacking = state.frame.rows.take(draw > 0), list[str]()
    for part in parts_of(state):
        design, rows = part.design, drawn.parts.get(part.name, drawn)
        names = np.array([part.prefix + name for name in design.column_names])
        own = ~np.isin(names, estimate.index[estimate.isna()].tolist())
        limits = aliasing_limits(design)[own]
        factor = reduce(rows[:][:, own], np.zeros(len(rows)), None, intercept=design.intercept)
        lost = ~np.isin(np.arange(len(limits)), solve(factor, limits).kept)
        if lost.any() and not lost.all():
            lost[~lost] = relations(factor, lost, limits.min()).any(axis=0)
        lacking += names[own][lost].tolist()
    return np.asarray(estimate.index.get_level_values(-1).isin(lacking))


def _warn_of_gaps(table: pd.DataFrame, failures: list[str]) -> None:
    if (missing := table.isna()).any(axis=None):
        cause = f"The first failure was: {failures[0]}" if failures else "A rare level is the usual cause."
        warn(
            f"{missing.any(axis=1).sum()} of {len(table)} draws give no value of "
            f"{listing(table.columns[missing.any()])}, so those errors and limits rest on the others. {cause}"
        )
    if (infinite := np.isinf(table)).any(axis=None):
        warn(
            f"{infinite.any(axis=1).sum()} of {len(table)} draws give an infinite value of "
            f"{listing(table.columns[infinite.any()])}, as under separation. The standard error is then "
            "infinite; the limits count those draws."
        )
