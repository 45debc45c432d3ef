"""``anova`` of fits that are not all least squares: is the more flexible curve needed?"""

import math
from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd

from formulasmooth._base.arrays import Vector
from formulasmooth._base.errors import Error
from formulasmooth._models.gam.comparison_df import comparison_df
from formulasmooth._models.gam.result import AdditiveFit
from formulasmooth._models.glm.result import GlmFit
from formulasmooth._report.anova_table import anova_table
from formulasmooth._results.regression import Regression
from formulasmooth._results.smooth import RobustFit, SmoothFit
from formulasmooth._results.tuned import TunedFit
from formulasmooth._smoothing.criteria import residual_df
from formulasmooth._smoothing.least_squares import LeastSquares, least_squares
from formulasmooth._state.landmarks import canonical_order
from formulasmooth._tools.inference.curve_statistic import Model, Outcome, f_test, reproduces
from formulasmooth._tools.inference.terms import Unpenalised, tested

# A curve that is penalised to a line differs from it by a sliver of a degree of freedom. On so few, the
# F distribution gives a small p-value to any gain at all.
LEAST_ADDITIVE_DF = 0.1


def curve_test(fits: Sequence[Regression]) -> pd.DataFrame:
    """A row per fit, tested against the one before it with the most flexible fit's variance."""
    for fit in fits:
        if isinstance(fit, GlmFit) and (fit.family, fit.link) != ("gaussian", "identity"):
            raise Error(
                f"{fit._call} is fitted by deviance and a smoother by squared error, so no test joins them. "
                "Test it against a glm with a flexible term, such as ns(x, 4)."
            )
        if not np.allclose(_offset(fit), _offset(fits[0]), rtol=1e-12, atol=0):
            raise Error(
                f"{fits[0]._call} and {fit._call} have different offsets, so neither holds the other. "
                "Give them the same offset, or rank them with fs.compare."
            )
    additive = all(isinstance(fit, AdditiveFit | Unpenalised) for fit in fits)
    frame = _additive_tests(fits) if additive else _smoother_tests(fits)
    frame.index = pd.RangeIndex(1, len(fits) + 1)
    frame.insert(1, "rss", [fit.rss for fit in fits])
    frame.loc[frame["df"] * frame["sum_sq"] < 0, ["f", "p_value"]] = math.nan
    heading = ["Analysis of Variance Table", "", *(f"Model {i}: {f._call}" for i, f in enumerate(fits, 1))]
    return anova_table(frame, heading, _notes(fits, frame, additive))


def _additive_tests(fits: Sequence[Regression]) -> pd.DataFrame:
    """F tests on degrees of freedom that allow for the smoothing. R: ``mgcv::anova.gam``."""
    left = np.array([fit.nobs - _additive_df(fit) for fit in fits])
    df, saved = (-np.diff(values, prepend=math.nan) for values in (left, [fit.rss for fit in fits]))
    counted = np.where(np.abs(df) < LEAST_ADDITIVE_DF, 0, df)
    tests = tested(counted, saved, fits[int(left.argmin())]._scale ** 2, left.min(), "F")
    return pd.DataFrame({"df_residual": left, "df": df, "sum_sq": saved, **tests})


def _additive_df(fit: Regression) -> float:
    if not isinstance(fit, AdditiveFit):
        return fit.edf
    return comparison_df(fit._smoother, fit._call.options["method"], fit.sigma**2)


def _smoother_tests(fits: Sequence[Regression]) -> pd.DataFrame:
    largest = max(fits, key=lambda fit: fit.edf)
    frame = pd.DataFrame([Outcome(*[math.nan] * 4), *(_step(*pair, largest) for pair in pairwise(fits))])
    frame.insert(0, "df_residual", [float(fit.df_residual) for fit in fits])
    return frame


def _offset(fit: Regression) -> Vector | float:
    return 0.0 if fit._frame.rows.offset is None else fit._frame.rows.offset


def _step(before: Regression, after: Regression, largest: Regression) -> Outcome:
    small, large = sorted((before, after), key=lambda fit: fit.edf)
    models = [_model(fit) for fit in (small, large, *([] if large is largest else [largest]))]
    order = partial(canonical_order, large._frame.rows, large._frame.weights)
    found = f_test(models, _reproduced(small, large), order)
    return found if small is before else found._replace(df=-found.df, sum_sq=-found.sum_sq)


def _model(fit: Regression) -> Model:
    if not isinstance(fit, AdditiveFit):
        return Model(fit._smoother, fit._y, fit.df_residual)
    # Its df_residual is mgcv's n - edf, which is not the mean of the residual sum of squares.
    variance = float(fit._smoother.weights @ fit._smoother.variance())
    return Model(fit._smoother, fit._y, residual_df(fit.nobs, fit.edf, variance))


def _reproduced(small: Regression, large: Regression) -> LeastSquares | None:
    """A linear model that the smaller fit holds exactly: itself, or else the larger one's straight line."""
    if isinstance(small._smoother, LeastSquares):
        return small._smoother
    frame = large._frame
    if not isinstance(large, SmoothFit):
        return None
    line = least_squares(frame.rows, small._y, frame.weights, intercept=frame.design.intercept)
    trend: Vector = line.apply(small._y)
    return line if reproduces(small._smoother, trend) else None


def _notes(fits: Sequence[Regression], frame: pd.DataFrame, additive: bool) -> list[str]:
    notes = []
    if not np.allclose(frame["sum_sq"].iloc[1:], -np.diff(frame["rss"]), atol=1e-7 * frame["rss"].max()):
        notes.append(
            "The more flexible model does not reproduce the simpler one's trend, so the test takes it out "
            "of the response first. Df and Sum of Sq are the test's, not differences of the first columns."
        )
    if frame["p_value"].iloc[1:].isna().any():
        notes.append(
            "A row has no test where two models are equally flexible, the more flexible one fits worse, or "
            "no residual variation is left. fs.compare ranks such models."
        )
    if additive:
        return [*notes, "The degrees of freedom allow for smoothing, and the p-values are approximate."]
    for number, fit in enumerate(fits, start=1):
        if chosen := _chosen_from_data(fit):
            notes.append(
                f"Model {number} was tuned on the same data, which chose its {chosen}, so the p-value is "
                "optimistic (too small). For an honest test, fix the smoothness beforehand, as edf= does."
            )
        if isinstance(fit, RobustFit):
            notes.append(
                f"The test takes model {number}'s robustness weights as fixed, and is not itself robust."
            )
    return notes


def _chosen_from_data(fit: Regression) -> str:
    if isinstance(fit, TunedFit) and fit._tuned.chosen_by in ("loocv", "gcv"):
        return fit._tuned.argument
    return "penalties" if isinstance(fit, AdditiveFit) and fit._frame.design.smooths else ""
