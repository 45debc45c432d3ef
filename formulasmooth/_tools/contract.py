"""The rules that every linear smoother must follow, as checks that a user can run on a new one."""

from collections.abc import Callable
from typing import Any

import numpy as np

from formulasmooth._base import Error, Matrix, Points, Vector
from formulasmooth._smoothing.protocol import Smoother, Tunable

Build = Callable[[Matrix, Vector], Tunable]

ROWS = 60  # enough for a local cubic, and few enough to form the whole smoother matrix
RELATIVE_ERROR = 1e-7  # a fast path may lose half of the digits to rounding
ABSOLUTE_ERROR = 1e-9  # for results that may be near zero; the responses are of order one
TINY_WEIGHT = 1e-12  # a row of this weight moves a fit by far less than ABSOLUTE_ERROR
SMOOTHNESS = 2 / 3  # how far along its logarithmic range the tuning value lies, so that no window is empty


def check_smoother(method: Build) -> None:
    """Check that a new smoothing method follows the rules on which fits, intervals and tuning rely.

    The method is built on seeded data with one predictor, tied values and unequal weights, and is tried at
    one tuning value within its ``limits``. An ``fs.Error`` names the first of these rules that it breaks:

    - ``matrix`` has a finite row for each point, whichever points are in the same block.
    - ``sweep`` gives the values, variances and hat values of ``matrix``, for one response or several.
    - ``combine`` gives weighted sums of the rows of ``matrix``.
    - The order of the rows changes nothing, and a row of negligible weight has no influence.
    - ``leave_one_out`` gives the residuals of a refit without the row or, unless ``refits`` is true,
      ``e / (1 - h)``.
    - ``score`` and ``scores`` agree with the smoother that ``at`` gives.

    ``method`` is a subclass of ``Tunable``. It is called as ``method(x, weights)``, where ``x`` has shape
    (n, 1) and ``weights`` has shape (n,). Use ``functools.partial`` to set other arguments.
    """
    rng = np.random.default_rng(0)
    x, weights = rng.uniform(0, 10, (ROWS, 1)).round(1), rng.uniform(0.5, 3, ROWS)
    y, new = np.sin(x[:, 0]) + rng.normal(0, 0.3, ROWS), rng.uniform(1, 9, (7, 1))
    is_other_class = isinstance(method, type) and not issubclass(method, Tunable)
    tunable = method(x, weights) if callable(method) and not is_other_class else None
    if not isinstance(tunable, Tunable):
        raise Error(f"method must be a subclass of fs.Tunable, not {method!r}. Pass the class itself.")
    value = _tuning_value(tunable)
    smoother = tunable.at(value)
    check_matrix(smoother, new)
    check_sweep(smoother, new)

    for holder in (tunable, smoother):
        _require("weights", f"{type(holder).__name__}.weights must be those given", holder.weights, weights)
    order = rng.permutation(ROWS)
    shuffled = method(x[order], weights[order]).at(value).matrix(new)
    _require("row order", "shuffling the rows must change nothing", shuffled, smoother.matrix(new)[:, order])
    faded = method(x, np.r_[TINY_WEIGHT, weights[1:]]).at(value).matrix(x[:1])
    _require("weights", "a row of negligible weight must have no influence", faded[0, 0], 0)

    def refit(row: int) -> float:
        kept = np.arange(ROWS) != row
        return method(x[kept], weights[kept]).at(value).apply(y[kept], x[[row]])[0]

    check_leave_one_out(smoother, y, refit, tunable.refits)
    _check_scores(tunable, value, y)


def check_matrix(smoother: Smoother, new: Points) -> None:
    """The smoother matrix is finite, and its row for a point does not depend on the other points."""
    for at in (new[:], smoother.points[:]):
        whole, shape = smoother.matrix(at), (len(at), len(smoother.weights))
        if np.shape(whole) != shape or not np.isfinite(whole).all():
            raise _broken("matrix", f"matrix(at) must be finite and have shape {shape} at {len(at)} points")
        middle = max(1, len(at) // 2)
        pieces = np.vstack([smoother.matrix(block) for block in (at[:1], at[1:middle], at[middle:])])
        _require("block size", "a row of matrix(at) must depend on its own point only", pieces, whole)


def check_sweep(smoother: Smoother, new: Points) -> None:
    """``sweep`` and ``combine`` equal their definitions, whichever parts are asked for together."""
    rng, n = np.random.default_rng(0), len(smoother.weights)
    own, variances = smoother.matrix(smoother.points[:]), rng.uniform(size=n)
    responses = {"sweep": rng.normal(size=n), "several responses": rng.normal(size=(n, 3))}
    for at, rows in ((None, own), (new, smoother.matrix(new[:]))):
        for rule, y in responses.items():
            together = smoother.sweep(y, at, variances, at is None)
            for values in (smoother.apply(y, at), together.values):
                _require(rule, "sweep(y, at).values must equal matrix(at) @ y", values, rows @ y)
        for got, given in (
            (smoother.variance(at), smoother.row_variance),
            (smoother.variance(at, variances), variances),
            (together.variance, variances),
        ):
            _require("variance", "sweep must give matrix(at)**2 @ row_variance", got, rows**2 @ given, 0)
        multipliers = rng.normal(size=len(rows))
        combined = smoother.combine((smoother.points if at is None else at)[:], multipliers)
        _require("combine", "combine(at, v) must equal v @ matrix(at)", combined, multipliers @ rows)
        for hat in (smoother.diagonal(), together.hat) if at is None else ():
            _require("hat values", "sweep must give the diagonal of the matrix", hat, own.diagonal(), 0)


def check_leave_one_out(smoother: Smoother, y: Vector, refit: Callable[[int], float], refits: bool) -> None:
    """``refit(row)`` predicts a row from the others. Unless ``refits``, ``e / (1 - h)`` is also accepted."""
    hat, both = smoother.diagonal(), np.column_stack([y, y[::-1]])
    residuals = y - smoother.apply(y)
    got = smoother.leave_one_out(y, residuals, hat)
    if refits or not _equal(got, residuals / (1 - hat)):
        want = y - [refit(row) for row in range(len(y))]
        _require("leave-one-out", "leave_one_out must give the residuals of refits without a row", got, want)
    several = smoother.leave_one_out(both, both - smoother.apply(both), hat)
    _require("several responses", "leave_one_out must treat each column of y alone", several[:, 0], got)


def _check_scores(tunable: Tunable, value: Any, y: Vector) -> None:
    want = np.array(Tunable.score(tunable, value, y))
    _require("score", "score(value, y) must be that of the smoother at(value)", tunable.score(value, y), want)
    steps = tunable.steps()
    if steps is not None and value <= tunable.batch():
        got = tunable.scores(steps[steps <= value], y)[-1]
        if not np.isnan(got).all():  # A row of NaN leaves the step to ``score``.
            _require("score", "each row of scores(values, y) must equal score(value, y)", got, want)


def _tuning_value(tunable: Tunable) -> Any:
    low, high = tunable.limits()
    if not 0 < low < high < np.inf:
        raise _broken("limits", f"limits() must be positive, finite and ascending, not ({low}, {high})")
    value, steps = low * (high / low) ** SMOOTHNESS, tunable.steps()
    if steps is not None:
        return steps[np.abs(steps - value).argmin()]
    return value * tunable.scales if tunable.per_predictor else value


def _equal(got: Any, want: Any, absolute: float = ABSOLUTE_ERROR) -> bool:
    return np.shape(got) == np.shape(want) and np.allclose(got, want, rtol=RELATIVE_ERROR, atol=absolute)


def _require(rule: str, statement: str, got: Any, want: Any, absolute: float = ABSOLUTE_ERROR) -> None:
    if np.shape(got) != np.shape(want):
        raise _broken(rule, f"{statement}, but the shape is {np.shape(got)} and not {np.shape(want)}")
    if not _equal(got, want, absolute):
        raise _broken(rule, f"{statement}, but it is off by up to {np.abs(np.subtract(got, want)).max():.3g}")


def _broken(rule: str, statement: str) -> Error:
    return Error(f"The smoother breaks the {rule!r} rule: {statement}.")
