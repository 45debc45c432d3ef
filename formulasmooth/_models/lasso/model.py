"""The lasso and the elastic net, and their result."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal, NamedTuple, Unpack

import numpy as np
import pandas as pd

from formulasmooth._base import CovarianceArgs, Deferred, Matrix, Vector, dot, require_memory
from formulasmooth._base.errors import Error, Undefined, is_number, one_of, refuse_unused, whole
from formulasmooth._base.threads import blocks, each, progress
from formulasmooth._engine import Estimate, Iterate, RowPass
from formulasmooth._families import Family, read_response
from formulasmooth._families.names import family_named
from formulasmooth._models.lasso.path import ElasticNet, LassoRows, PathPoint
from formulasmooth._models.solved import solved_state, workings_of
from formulasmooth._numerics import Solution, reduce
from formulasmooth._numerics.qr import BLOCK_ROWS
from formulasmooth._report import Block, Facts, TableBlock, Text, general, number, printed, together
from formulasmooth._report.summary import Summary, quartile_table, quartiles
from formulasmooth._results import BasisFit, leverage_summary, residual_summary
from formulasmooth._smoothing import BasisSmoother, recalled
from formulasmooth._state import CovarianceChoice, Feature, Likelihood, Method, NormalErrors, RegressionState
from formulasmooth._state.generalised import GlmLikelihood, problem_of
from formulasmooth._state.predictor import CoefficientPath
from formulasmooth._state.source import Call, InMemory

COPIES = 7  # of the model matrix: two of all the rows, and those of the folds in hand
HOW = {"cv": "least cross-validated error", "cv1se": "largest within one standard error of the least"}
MOST_LISTED = 50  # coefficients in a summary
THREADED_SIZE = 10**5  # numbers in the model matrix; on fewer, threads would only wait for the interpreter
CHOSEN = "The same data chose its columns and shrank them, so the usual formulas would be wrong."
LACKS = {
    Feature.STANDARD_ERRORS: f"{CHOSEN} For tests and intervals, fit the chosen terms to other rows "
    "with fs.lm or fs.glm.",
    Feature.ANALYSIS_OF_VARIANCE: f"{CHOSEN} Rank fits with fs.cross_validate.",
    Feature.SMOOTHER_MATRIX: "Its fitted values are not linear in the response. The hat values are those "
    "of the active columns.",
}
RULES = ("cv", "cv1se")
NO_DIRECTION = 1e-12  # of the largest: a squared singular value below this belongs to collinear columns


def rows_of(source: InMemory, y: Vector, weights: Vector) -> LassoRows:
    """The rows as the numerics take them."""
    rows = source.frame.rows
    require_memory(COPIES * source.n * rows.shape[1], "The lasso", "Fit a sample of the rows.")
    offset = rows.offset_or_zeros()
    return LassoRows(np.asfortranarray(rows[:][:, int(source.design.intercept) :]), y, weights, offset)


def _path(state: RegressionState) -> CoefficientPath:
    """The coefficients along glmnet's sequence of penalties, and at the fit's own."""
    penalty, coefficients = state.statistics["penalty"], state.linear.coefficients
    rows = rows_of(state.source.collect(), state.rows.observed, state.rows.weights)
    net = ElasticNet(rows, state.family, float(state.call.options["alpha"]), state.design.intercept)
    points = [p for p in progress(net.path(np.inf), None, "Following the path") if p.penalty != penalty]
    intercepts, slopes = net.coefficients(points)
    values = np.column_stack([intercepts, slopes]) if net.intercept else slopes
    penalties = np.array([*(point.penalty for point in points), penalty])
    order = np.argsort(penalties)
    values = np.vstack([values, coefficients.estimates])[order]
    table = pd.DataFrame(values, pd.Index(penalties[order], name="penalty"), coefficients.index())
    edf = np.array([*(point.edf for point in points), state.edf])[order]
    return CoefficientPath(table, edf, np.r_[[0.0] * net.intercept, np.nan_to_num(net.spreads, posinf=0)])


def _validation(state: RegressionState) -> pd.DataFrame:
    if (search := state.statistics.choices["validation"]) is None:
        remedy = 'Use fit.update(penalty="cv").'
        raise Undefined(f"The penalty of {state.call} was not chosen by a search. {remedy}")
    return pd.DataFrame(search._asdict())[::-1].reset_index(drop=True)


def lasso_plots(state: RegressionState) -> dict[str, Callable[..., Any]]:
    from formulasmooth._plots.tuning import plot_lasso_path, plot_validation  # matplotlib is slow to import

    return {"path": partial(plot_lasso_path, _path), "tuning": partial(plot_validation, _validation)}


class LassoFit(BasisFit):
    """A lasso or an elastic net. It has no standard errors, tests or intervals.

    Hat values and edf are those of the active columns, whose coefficients are not zero.
    """

    @property
    def penalty(self) -> float:
        """The penalty used. R: ``lambda``."""
        return self._state.statistics["penalty"]

    @property
    def path(self) -> pd.DataFrame:
        """The coefficients, with a row for each penalty of glmnet's sequence, and for the fit's own.

        >>> path = fs.lasso("mpg ~ wt + hp", fs.datasets.load("mtcars"), penalty=2).path
        >>> path.iloc[-1].round(2).tolist()
        [20.09, 0.0, 0.0]
        """
        return _path(self._state).estimates

    @property
    def tuning(self) -> pd.DataFrame:
        """The search: each ``penalty``, its ``edf``, its mean held-out deviance ``cv``, and a ``std_error``.

        R: ``cvm`` and ``cvsd`` of ``cv.glmnet``.
        """
        return printed(_validation(self._state))

    def summary(self, **choice: Unpack[CovarianceArgs]) -> Summary:
        """The coefficients that are not zero, the penalty, the hat values and the most influential rows."""
        state = self._state
        if CovarianceChoice(**choice).is_given:
            state.require(Feature.STANDARD_ERRORS)
        if state.source.why_no_summary:
            return self._summary(self._active_block(), Facts([("Rows", f"{self.nobs:,}")]))
        if state.method.additive_errors:
            residuals = residual_summary(state)
        else:
            residuals = quartile_table("Deviance Residuals:", quartiles(state.rows.residuals))
        return self._summary(residuals, self._active_block(), *self._model_blocks(), *leverage_summary(state))

    def _kept_options(self, changes: Mapping[str, Any]) -> Mapping[str, Any]:
        options = super()._kept_options(changes)
        if isinstance(changes.get("penalty", options["penalty"]), str):
            return options
        return {name: value for name, value in options.items() if name not in ("folds", "seed")}

    def _active_block(self) -> Block:
        coef, first = self.coef, int(self._state.design.intercept)
        active = np.flatnonzero((coef != 0) | (np.arange(len(coef)) < first))
        shown, count = coef.iloc[active[:MOST_LISTED]], len(active) - first
        footer = [f"{count:,} of {len(coef) - first:,} columns are active; any other coefficient is 0."]
        footer += [f"These are the first {MOST_LISTED}. See fit.coef for all."] * (len(active) > MOST_LISTED)
        if shown.empty:
            return Text(footer, "Coefficients:")
        cells = [[text] for text in together(shown.to_numpy())]
        return TableBlock("Coefficients:", ["Estimate"], cells, list(shown.index), footer)

    def _model_blocks(self) -> list[Block]:
        state = self._state
        facts = [("Method", f"{state.method.name}, {state.family.name} family")]
        if search := state.statistics.choices["validation"]:
            best = search.best(rule := state.call.options["penalty"])
            loss = "MSE" if state.method.additive_errors else "deviance"
            error = f"{number(search.cv[best])} (standard error {number(search.std_error[best])})"
            facts.append(("Penalty", f"{number(self.penalty)} ({HOW[rule]})"))
            facts.append((f"Cross-validated {loss}", error))
        else:
            facts.append(("Penalty", number(self.penalty)))
        if state.method.additive_errors:
            return [Facts(facts), *super()._model_blocks()]
        deviance = f"Residual deviance: {number(self.rss)},  share explained: {general(self.r_squared)}"
        return [Facts(facts), Text([deviance, *self._dropped_lines()])]

    def _notes(self) -> list[str]:
        notes = [
            *super()._notes(),
            "There are no standard errors or p-values, as the same data chose the columns and shrank them. "
            "The leave-one-out error holds the penalty and the active columns; fs.cross_validate does not.",
        ]
        search = self._state.statistics.choices["validation"]
        if search and self.penalty == search.penalty[-1]:
            notes.append("The best penalty is the least that was tried, so a smaller one may do better.")
        return notes


class Validated(NamedTuple):
    """Each penalty of the path, its edf, and its mean held-out deviance with a standard error."""

    penalty: Vector
    edf: Vector
    cv: Vector
    std_error: Vector

    def best(self, rule: str) -> int:
        """The least error or, for ``"cv1se"``, the largest penalty within one standard error of that."""
        least = int(self.cv.argmin())
        return least if rule == "cv" else int(np.argmax(self.cv <= self.cv[least] + self.std_error[least]))


def validate(net: ElasticNet, rows: LassoRows, folds: int, seed: int) -> Validated:
    """Fit the path without each fold, whose rows are those that ``fs.cross_validate`` would hold out."""
    path = [(point.penalty, point.edf) for point in progress(net.path(), None, "Following the path")]
    penalties, edf = np.array(path).T
    fold_of = np.random.default_rng(seed).permutation(len(rows.y)) % folds

    def total_loss(fold: int) -> Vector:
        kept, held_out = np.flatnonzero(fold_of != fold), np.flatnonzero(fold_of == fold)
        try:
            part = ElasticNet(rows.take(kept), net.family, net.alpha, net.intercept)
            points = list(progress(part.follow(penalties), None, "Following the path"))
        except Error as error:
            cause = f"With fold {fold + 1} of {folds} held out: {error}"
            raise Error(f"The penalty cannot be cross-validated. {cause} Give penalty= a number.") from None
        return _deviances(rows.take(held_out), net.family, *part.coefficients(points))

    pool = rows.x.size > THREADED_SIZE
    totals = np.array(list(each(total_loss, range(folds), "Cross-validating", pool)))
    sizes = np.bincount(fold_of, rows.weights)
    mean = totals.sum(axis=0) / sizes.sum()
    with np.errstate(over="ignore", invalid="ignore"):  # a held-out count can be vastly overestimated
        variance = np.average((totals / sizes[:, None] - mean) ** 2, axis=0, weights=sizes)
    return Validated(penalties, edf, np.nan_to_num(mean, nan=np.inf), np.sqrt(variance / (folds - 1)))


def _deviances(rows: LassoRows, family: Family, intercepts: Vector, slopes: Matrix) -> Vector:
    """The weighted sum of these rows' deviances under each set of coefficients."""
    total = np.zeros(len(intercepts))
    for part in blocks(len(rows.y), BLOCK_ROWS // 4):
        eta = slopes @ rows.x[part].T + intercepts[:, None] + rows.offset[part]
        if family.is_linear:
            total += (rows.y[part] - eta) ** 2 @ rows.weights[part]
        else:
            with np.errstate(all="ignore"):
                losses = family.working(np.tile(rows.y[part], len(eta)), eta.ravel()).deviance
            total += losses.reshape(eta.shape) @ rows.weights[part]
    return total


def lasso(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    env: Mapping[str, Any] | None = None,
    penalty: float | Literal["cv", "cv1se"] = "cv",
    alpha: float = 1,
    family: Literal["gaussian", "binomial", "poisson"] = "gaussian",
    folds: int = 10,
    seed: int = 0,
) -> LassoFit:
    """Fit a model whose penalty sets some coefficients to zero. R: ``glmnet::glmnet``, ``cv.glmnet``.

    The fit's coefficients are in the columns' own units. They have no standard errors.

    >>> fit = fs.lasso("mpg ~ wt + hp + drat + gear", fs.datasets.load("mtcars"), penalty=2)
    >>> fit.coef.round(2).to_dict()
    {'(Intercept)': 30.58, 'wt': -2.63, 'hp': -0.01, 'drat': 0.0, 'gear': 0.0}

    Parameters
    ----------
    formula, data, weights, env
        As for ``glm``. There may be more columns than rows. Each column of a factor is penalised alone.
    penalty : float, "cv" or "cv1se"
        glmnet's ``lambda``, on columns scaled to variance 1; the intercept is free. ``"cv"`` takes the
        least cross-validated deviance, and ``"cv1se"`` the largest penalty within one standard error of it.
    alpha : float
        From 0 to 1: the share of the penalty that is on absolute values. The rest is on squares.
    family : {"gaussian", "binomial", "poisson"}
        The response's distribution, with its canonical link.
    folds, seed : int
        For the cross-validation, so a fixed penalty refuses them. With fewer rows than folds, each row is a
        fold.
    """
    if not (penalty in RULES if isinstance(penalty, str) else is_number(penalty) and penalty > 0):
        remedy = "For no penalty, use fs.lm or fs.glm."
        raise Error(f'penalty must be a positive number, "cv" or "cv1se", not {penalty!r}. {remedy}')
    if not (is_number(alpha) and 0 <= alpha <= 1):
        raise Error(f"alpha must be a number from 0, for ridge, to 1, for the lasso, not {alpha!r}.")
    chosen = family_named(one_of("family", family, ("gaussian", "binomial", "poisson")))
    count, shuffle = whole("folds", folds, 2), whole("seed", seed, 0)
    if not isinstance(penalty, str):
        remedy = 'Leave it out, or cross-validate with penalty="cv".'
        refuse_unused(f"with the fixed penalty {penalty:g}", remedy, folds=count != 10, seed=shuffle != 0)
    options = {"penalty": penalty, "alpha": alpha, "family": family, "folds": folds, "seed": seed}
    call = Call.of(lasso, formula, data, weights, env, **options)
    if chosen.is_linear:
        source = InMemory.of(call)
        y, prior, trials = source.frame.y, source.frame.weights, source.frame.weights
    else:
        frame, y, prior, trials = read_response(chosen, call.frame(response="any"))
        source = InMemory(call, frame)
    rows = rows_of(source, y, prior)
    net = ElasticNet(rows, chosen, float(alpha), source.design.intercept)
    if not np.isfinite(net.spreads).any():
        raise Error(f"lasso needs a predictor that varies, and {formula!r} has none. Use fs.lm or fs.glm.")
    search = None
    if isinstance(penalty, str):
        search = recalled("validation") or validate(net, rows, min(count, source.n), shuffle)
        penalty = search.penalty[search.best(penalty)]
    point = net.at(float(penalty))
    smoother, likelihood, edf = _at_solution(source, rows, trials, net, point)
    workings = workings_of(source, method_of(call), smoother, likelihood=likelihood)
    given = {"penalty": point.penalty, "choices": {"validation": search}}
    return LassoFit(solved_state(workings, Deferred.of(None), edf, **given))


def method_of(call: Call) -> Method:
    """What the shared code must know of this call of ``lasso``."""
    alpha, gaussian = call.options["alpha"], call.options["family"] == "gaussian"
    name = "lasso" if alpha == 1 else f"elastic net with alpha {alpha:g}"
    return Method(name, additive_errors=gaussian, linear=False, plots=lasso_plots, lacks=LACKS)


def _at_solution(
    source: InMemory, rows: LassoRows, trials: Vector, net: ElasticNet, point: PathPoint
) -> tuple[BasisSmoother, Likelihood, float]:
    """The smoother that says how the fit moves with the response, the likelihood, and the edf."""
    points, family, first = source.frame.rows, net.family, int(net.intercept)
    [intercept], [slopes] = net.coefficients([point])
    weights, response = rows.weights, rows.y - rows.offset
    if not family.is_linear:
        eta = point.intercept + net.x @ point.slopes + rows.offset
        score, information, deviance = family.working(rows.y, eta)
        weights, response = weights * information, eta + score / information - rows.offset
    factor = reduce(points, response, weights, intercept=net.intercept)
    estimates = np.r_[[intercept + factor.shift[first:] @ slopes] * first, slopes]

    # Below the intercept's row, the triangle holds the centred columns.
    active = np.flatnonzero(slopes)
    standardised = factor.x[first:, first + active] / net.spreads[active]
    _, singular, directions = np.linalg.svd(standardised, full_matrices=False)
    real = singular**2 > NO_DIRECTION * singular.max(initial=0) ** 2
    shrunk = singular[real] ** 2 + net.ridge(point.penalty) * rows.weights.sum()
    root = np.zeros((len(estimates), first + len(shrunk)))
    root[first + active, first:] = directions[real].T / np.sqrt(shrunk) / net.spreads[active, None]
    if first:
        root[0] = (np.eye(1, root.shape[1])[0] - factor.x[0] @ root) / factor.x[0, 0]
    smoother = BasisSmoother(points, weights, response, factor, root, estimates=estimates)
    edf = first + float((singular[real] ** 2 / shrunk).sum())
    if family.is_linear:
        return smoother, NormalErrors(), edf

    every = np.arange(len(estimates))
    solution = Solution(every, factor, root, 1.0, every[:0])  # under a penalty, no column is aliased
    gradient = np.r_[[0.0] * first, (rows.weights * score) @ rows.x]
    total = dot(rows.weights, deviance)
    residuals = score / information
    last = RowPass(family, total, gradient, np.empty((0, 0)), weights.sum(), eta, weights, residuals)
    estimate = Estimate(Iterate(estimates, total, gradient, factor, solution, last), solution)
    problem = problem_of(family, source.frame, rows.y, rows.weights, trials)
    return smoother, GlmLikelihood(problem, estimate), edf
