"""``anova`` of fits that are not all unpenalised: the F test of one smoother against a more flexible one.

The statistic is a ratio of quadratic forms in the noise. On few rows its distribution is exact. On many,
it is an F distribution with the same first three moments.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import eigvalsh
from scipy.special import fdtrc

from formulasmooth._base import Error, Matrix, Positions, Vector, blocks, progress
from formulasmooth._models.gam.inference import tail
from formulasmooth._report.anova_table import anova_table
from formulasmooth._smoothing import LeastSquares, Smoother, least_squares, residual_df
from formulasmooth._smoothing.bands import ranks_of, thinned
from formulasmooth._state import RegressionState, canonical_order
from formulasmooth._tools.inference.nesting import require_comparable

NO_TEST = (
    "A row has no test where two models are equally flexible, the more flexible one fits worse, or "
    "no residual variation is left. fs.compare ranks such models."
)
SAME_SQUARES = 1e-7  # sums of squares that differ by less than this share of the largest print alike
EXACT_ROWS = 600  # up to this many rows, the eigenvalues of an n x n matrix are quick enough
COLUMNS, HELD = 8, 2**22  # responses are smoothed so many at a time, or as many as have so many numbers
LEAST_DF = 1e-6  # two fits nearer than this in df are equally flexible
EXACT_FIT = 1e-26  # an RSS below this share of the response's sum of squares is rounding error
REPRODUCED = 1e-12  # a smoother reproduces a response if its RSS is below this share of the total
# Rows times probes, and the limits on the probes. With 64, a p-value of 0.01 is right to about a fifth.
PROBE_WORK, FEWEST_PROBES, MOST_PROBES = 2e6, 64, 128
FIRST_PROBES, SETTLED = 16, 1e-100  # if so few give a smaller p-value than this, more would change nothing


class Model(NamedTuple):
    """A smoother, its response, the trace of ``(I - S)'(I - S)``, and its hat values."""

    smoother: Smoother
    y: Vector
    df: float
    hat: Vector


class Outcome(NamedTuple):
    """The extra df of the more flexible model, its reduction in the RSS, and the F test of that."""

    df: float
    sum_sq: float
    f: float
    p_value: float


def curve_test(states: Sequence[RegressionState]) -> pd.DataFrame:
    """A row per fit, tested against the one before it with the most flexible fit's variance."""
    for state in states:
        if not state.family.is_linear:
            raise Error(
                f"{state.call} is fitted by deviance and a smoother by squared error, so no test joins them. "
                "Test it against a glm with a flexible term, such as ns(x, 4)."
            )
    require_comparable(states)
    largest = max(states, key=lambda state: state.edf)
    outcomes = [Outcome(*[math.nan] * 4), *(_step(*pair, largest) for pair in pairwise(states))]
    frame = pd.DataFrame(outcomes, pd.RangeIndex(1, len(states) + 1))
    frame.insert(0, "df_residual", [float(state.df_residual) for state in states])
    frame.insert(1, "rss", [state.deviance for state in states])
    frame.loc[frame["df"] * frame["sum_sq"] < 0, ["f", "p_value"]] = math.nan
    heading = ["Analysis of Variance Table", "", *(f"Model {i}: {f.call}" for i, f in enumerate(states, 1))]
    return anova_table(frame, heading, _notes(states, frame))


def _step(before: RegressionState, after: RegressionState, largest: RegressionState) -> Outcome:
    small, large = sorted((before, after), key=lambda state: state.edf)
    models = [as_model(state) for state in (small, large, *([] if large is largest else [largest]))]
    order = partial(canonical_order, large.frame.rows, large.frame.weights)
    found = f_test(models, _reproduced(small, large), order)
    return found if small is before else found._replace(df=-found.df, sum_sq=-found.sum_sq)


def as_model(state: RegressionState) -> Model:
    """What the F test of smoothers needs to know of a fit."""
    df = state.df_residual
    if state.method.bayesian:  # a gam's is mgcv's n - edf, but the test needs the expected RSS
        df = residual_df(state.n, state.edf, float(state.smoother.weights @ state.smoother.variance()))
    return Model(state.smoother, state.y, df, state.rows.hat)


def _reproduced(small: RegressionState, large: RegressionState) -> LeastSquares | None:
    """A linear model that the smaller fit holds exactly: itself, or else the larger one's straight line."""
    if isinstance(small.smoother, LeastSquares):
        return small.smoother
    frame = large.frame
    if not large.method.local:
        return None
    line = least_squares(frame.rows, small.y, frame.weights, intercept=frame.design.intercept)
    trend = line.apply(small.y)
    total = small.smoother.weights @ (trend - trend.mean()) ** 2
    return line if _rss(small.smoother, trend) <= REPRODUCED * total else None


def _notes(states: Sequence[RegressionState], frame: pd.DataFrame) -> list[str]:
    notes = []
    tolerance = SAME_SQUARES * frame["rss"].max()
    if not np.allclose(frame["sum_sq"].iloc[1:], -np.diff(frame["rss"]), atol=tolerance):
        notes.append(
            "The more flexible model does not reproduce the simpler one's trend, so the test takes it out "
            "of the response first. Df and Sum of Sq are the test's, not differences of the first columns."
        )
    if frame["p_value"].iloc[1:].isna().any():
        notes.append(NO_TEST)
    for number, state in enumerate(states, start=1):
        chosen = "penalties" if state.design.smooths else ""
        if state.tuning and state.tuning.from_data:
            chosen = state.tuning.argument
        if chosen:
            notes.append(
                f"Model {number} was tuned on the same data, which chose its {chosen}, so the p-value is "
                "optimistic (too small). For an honest test, fix the smoothness beforehand, as edf= does."
            )
        if state.workings.robustness is not None:
            notes.append(
                f"The test takes model {number}'s robustness weights as fixed, and is not itself robust."
            )
    return notes


def f_test(models: Sequence[Model], shared: LeastSquares | None, order: Callable[[], Positions]) -> Outcome:
    """Test the first model against the second, with sigma estimated from the last.

    ``shared`` is a projection that the first model reproduces. It is taken out of the response first, so
    that a smoother is not penalised for failing to follow a steep line. ``order`` sorts the rows in a way
    that does not depend on their order in the data.
    """
    weights = models[0].smoother.weights
    trend = 0 if shared is None else shared.apply(models[0].y)
    rss, df = zip(*(_beyond(shared, model, model.y - trend) for model in models), strict=True)
    extra_df, sum_sq = df[0] - df[1], rss[0] - rss[1]
    rounding = EXACT_FIT * float(weights @ models[0].y ** 2)
    if not (extra_df > LEAST_DF and df[-1] > LEAST_DF and rss[0] > rounding):
        return Outcome(extra_df, sum_sq, math.nan, math.nan)
    if rss[-1] == 0:
        return Outcome(extra_df, sum_sq, math.inf, 0.0)
    f = sum_sq / extra_df / (rss[-1] / df[-1])

    smoothers, n = [model.smoother for model in models], len(weights)
    if n <= EXACT_ROWS:
        top, bottom = _forms(smoothers, shared, np.eye(n))
        return Outcome(extra_df, sum_sq, f, tail(0, eigvalsh(top - sum_sq / rss[-1] * bottom)))
    hat = np.maximum.reduce([model.hat for model in models])
    kept, rows = thinned([*smoothers, *([shared] if shared else [])], order(), hat)
    full = int(np.clip(PROBE_WORK / len(rows), FEWEST_PROBES, MOST_PROBES))
    for count in (FIRST_PROBES, full) if fdtrc(extra_df, df[-1], f) < SETTLED else (full,):
        top, bottom = _forms(kept[: len(models)], shared and kept[-1], _probes(rows, count))
        bottom *= math.sqrt(df[-1] / (df[-1] - n + len(rows)))  # Its squares grow with the number of rows.
        if (p_value := _matched_tail(f, top, bottom, extra_df, df[-1])) < SETTLED:
            break
    return Outcome(extra_df, sum_sq, f, p_value)


def _forms(smoothers: Sequence[Smoother], shared: Smoother | None, probes: Matrix) -> tuple[Matrix, Matrix]:
    """The quadratic forms in the statistic's numerator and denominator, between the probes."""
    forms = [_quadratic_form(smoother, shared, probes) for smoother in smoothers]
    return forms[0] - forms[1], forms[-1]


def _residuals(smoother: Smoother, y: Matrix) -> Matrix:
    residuals = y - smoother.apply(y)
    np.multiply(residuals.T, np.sqrt(smoother.weights), out=residuals.T)
    return residuals


def _rss(smoother: Smoother, y: Matrix) -> float:
    return float(np.square(_residuals(smoother, y)).sum())


def _beyond(shared: LeastSquares | None, model: Model, y: Vector) -> tuple[float, float]:
    """The RSS of y, and the model's residual df without the part that lies within the projection."""
    if shared is None or shared is model.smoother:
        return _rss(model.smoother, y), model.df
    rows, squares = blocks(len(y), 2**14), []
    for columns in blocks(shared.root.shape[1] + 1, max(COLUMNS, HELD // len(y))):
        root = shared.root[:, columns]
        basis = np.vstack([shared.rotated(shared.points[part], root) for part in rows])
        if columns.stop > shared.root.shape[1]:  # y is smoothed with the last columns, which spares a pass
            basis = np.column_stack([basis, y])
        residuals = _residuals(model.smoother, basis)
        squares += np.einsum("ij,ij->j", residuals, residuals).tolist()
    return squares[-1], model.df - sum(squares[:-1])


def _probes(order: Positions, count: int) -> Matrix:
    """Columns of random signs for estimating traces (Hutchinson, 1989), assigned to the rows in order."""
    signs = 2 * np.random.default_rng(0).integers(2, size=(len(order), count), dtype=np.int8) - 1
    return signs.take(ranks_of(order), axis=0)  # type: ignore[return-value]


def _quadratic_form(smoother: Smoother, shared: Smoother | None, probes: Matrix) -> Matrix:
    """``Z' Q Z``, where ``z' Q z`` is the residual sum of squares of standard noise z."""
    n, count = probes.shape
    parts = blocks(count, max(COLUMNS, HELD // n))
    # Random probes give far fewer digits than single precision holds, and it halves the memory.
    residuals = np.empty((count, n), dtype=float if count == n else np.float32)
    for columns in progress(parts, len(parts), "Testing"):
        noise = probes[:, columns] * np.sqrt(smoother.row_variance)[:, None]
        if shared is not None and shared is not smoother:
            noise -= shared.apply(noise)
        residuals[columns] = _residuals(smoother, noise).T
    pieces = (residuals[:, rows].astype(float) for rows in blocks(n, 2**12))
    return sum((piece @ piece.T for piece in pieces), np.zeros((count, count)))


def _matched_tail(f: float, top: Matrix, bottom: Matrix, top_df: float, bottom_df: float) -> float:
    """The tail of the F distribution whose moments are those of the ratio of the two forms."""
    apart = ~np.eye(len(top), dtype=bool)
    # Off the diagonal, each entry of Z' Q Z has variance tr(Q Q).
    own = np.mean(top[apart] ** 2)
    # The probes misjudge tr(Q Q) and tr(Q)**2 alike, so their ratio is better known than either.
    seen = np.mean(np.outer(top.diagonal(), top.diagonal())[apart])
    variance = own / (seen if own < top_df**2 and seen > 0 else top_df**2)
    variance += np.mean(bottom[apart] ** 2) / bottom_df**2 - 1 / bottom_df
    variance -= 2 * np.mean((top * bottom)[apart]) / (top_df * bottom_df)
    variance = max(variance, 1 / bottom_df**2)
    # A chi-square, shifted and scaled, also matches the skewness, which comes from tr(Q Q Q).
    count, off = len(top), top * apart
    cube = np.vdot(off @ off, off) / (count * (count - 1) * (count - 2))
    shape = float(np.clip(cube / own**1.5, 1e-3, 1)) ** -2
    stretch = math.sqrt((1 / shape + 1 / bottom_df) / (variance + 1 / bottom_df))
    return float(fdtrc(shape, bottom_df, max(1 + (f - 1) * stretch, 0)))
