"""The result of ``gam``, and what its user is told: warnings, notes, and the check of each basis."""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np
import pandas as pd
import scipy

from formulasmooth._base import Mask, Matrix, Positions, Undefined, Vector, dot, listing, whole
from formulasmooth._families import EPS
from formulasmooth._formula import parse
from formulasmooth._models.glm import result
from formulasmooth._models.glm.overdispersion import overdispersion_notes
from formulasmooth._models.glm.result import GlmFit
from formulasmooth._models.joint import incidental_notes, limit_notes, part_blocks
from formulasmooth._models.mixed.errors import correlation_blocks, edge_notes
from formulasmooth._models.mixed.report import random_block, singular_notes
from formulasmooth._models.mixed.result import MixedFit
from formulasmooth._report import Block, TableBlock, Text, counted, number, p_values, printed
from formulasmooth._report.summary import with_stars
from formulasmooth._results import BasisFit, basis, correlation_notes, residual_summary
from formulasmooth._smoothing import criteria
from formulasmooth._state import Estimates, FittedRows, RegressionState, Workings, terms_of
from formulasmooth._state.generalised import GlmLikelihood, GlmRows
from formulasmooth._terms import PenalisedTerm
from formulasmooth._terms.bases.protocol import evaluate

NEARLY_FULL = 0.9  # of the most edf that a smooth can have
CERTAIN = 10 * EPS  # R's glm warns of a fitted mean this near the end of its range
MOST_ROWS = 5000  # as in mgcv, a sample of this size stands for more rows
NEIGHBOURS = 3  # of each row, in several variables, as in mgcv
STEP = 1e-3  # of a variable's range: mgcv's step for the slopes that scale a tensor product's variables
TYPICAL_ROWS = 1000  # enough to find a typical response


def fit_warnings(state: RegressionState) -> list[str]:
    """The notes that are also warnings."""
    if state.method.additive_errors or state.family.is_joint:
        return []
    likelihood, notes = cast(GlmLikelihood, state.workings.likelihood), result.poisson_limit_notes(state)
    criterion = state.statistics["criterion"]
    if state.predictor.separated:
        notes.append(result.separation_note(state, "fs.anova(smaller, larger)"))
    if state.source.in_memory:
        exact = _certain(likelihood)
        count, which = int(exact.sum()), f" ({listing(state.frame.rows.index[exact])})"
    else:
        count, which = int(state.workings.summed(certain_rows)[0]), ""
    if count and terms_of(state):
        fitted, ends = ("probabilities", "0 or 1") if state.family.is_proportion else ("means", "0")
        reml = 'method="reml", ' if criterion in ("gcv", "ubre") else ""
        notes.append(
            f"The fitted {fitted} are numerically {ends} in {counted(count, 'row')}{which}. This is "
            "separation, or nearly: there the data do not bound the curves, so their standard errors and "
            f"tests mean little. Try {reml}a smaller k, or a fixed edf=."
        )
    elif not state.statistics["converged"]:
        notes.append(
            f"The search for the penalties did not converge: {criterion.upper()} was still falling "
            f"where the {state.family.link.name} link stopped giving a fit. The estimates hold for the "
            f'penalties reached. Try link="{state.family.safe_link}", a smaller k, or a fixed edf=.'
        )
    return notes


def _certain(likelihood: GlmLikelihood) -> Mask:
    """The rows that are not separated, but whose mean is at a response that no finite predictor fits."""
    family, y, eta = likelihood.family, likelihood.problem.y, likelihood.eta
    return (family.side(y) != 0) & np.isfinite(eta) & (np.abs(y - family.mean(eta)) <= CERTAIN)


def certain_rows(workings: Workings, rows: FittedRows) -> Vector:
    """The number of these rows whose fitted mean is numerically at the end of its range."""
    return np.array([_certain(cast(GlmRows, rows).likelihood).sum()])


def is_chosen(state: RegressionState, term: PenalisedTerm) -> bool:
    """Whether the criterion chose any of a term's penalties."""
    selected = state.call.options["select"] and term.null_dim
    return not term.smooth.fx and term.smooth.edf is None and bool(None in term.smooth.sp or selected)


def stiffness_notes(state: RegressionState) -> list[str]:
    """Advice to raise k, for the penalised terms that use nearly all of it and whose data allow more."""
    assert state.coefficients
    full = [
        f"{term.name} ({number(shown.edf, 3)} of at most {term.functions.width})"
        for term, shown in zip(terms_of(state), state.coefficients.smooths, strict=True)
        if term.can_grow and is_chosen(state, term) and shown.edf > NEARLY_FULL * term.functions.width
    ]
    if not full or len(state.coefficients.names) >= state.n:
        return []
    return [
        f"The edf is close to the limit set by k for {listing(full)}. The curve may be too stiff: "
        "fit again with a larger k, and see whether it changes."
    ]


def basis_check(state: RegressionState, draws: int, seed: int) -> pd.DataFrame:
    """``AdditiveFit.basis_check``, which documents the arguments."""
    assert state.coefficients
    rng, draws = np.random.default_rng(whole("seed", seed, 0)), whole("draws", draws)
    rows = np.arange(state.n) if state.n <= MOST_ROWS else rng.choice(state.n, MOST_ROWS, replace=False)
    residuals, values = state.rows.deviance_residuals[rows], state.frame.rows.values
    factors, found = {factor.name for factor in state.design.factors}, {}
    for term, reported in zip(terms_of(state), state.coefficients.smooths, strict=True):
        index = p_value = np.nan
        if factors.isdisjoint(term.variables) and residuals.any():
            x = np.column_stack([values[name][rows] for name in term.variables])
            if term.smooth.kind != "s" and x.shape[1] > 1:
                x = _scaled_by_slopes(term, state.coefficients.basis_estimates[term.columns], x)
            pairs = _neighbours(x)
            observed = _local_variance(residuals, pairs)
            shuffled = np.array([_local_variance(rng.permutation(residuals), pairs) for _ in range(draws)])
            index, p_value = observed / np.mean(residuals**2), float(np.mean(shuffled < observed))
        found[term.name] = term.functions.width, reported.edf, index, p_value
    columns = {"max_edf": int, "edf": float, "k_index": float, "p_value": float}
    table = pd.DataFrame(list(found.values()), pd.Index(list(found), name="term"), list(columns))
    return table.astype(columns)


def _local_variance(residuals: Vector, pairs: tuple[Positions, Positions]) -> float:
    return float(np.mean((residuals[pairs[0]] - residuals[pairs[1]]) ** 2)) / 2


def _neighbours(x: Matrix) -> tuple[Positions, Positions]:
    """Pairs of rows that are close: consecutive in one variable, or each with its nearest in several."""
    if x.shape[1] == 1:
        order = np.argsort(x[:, 0], kind="stable")
        return order[:-1], order[1:]
    own, nearest = np.arange(len(x))[:, None], scipy.spatial.KDTree(x).query(x, NEIGHBOURS + 1)[1]
    # Among tied points a row need not come first in its own list.
    others = np.argsort(nearest == own, axis=1, kind="stable")[:, :NEIGHBOURS]
    return own, np.take_along_axis(nearest, others, axis=1)


def _scaled_by_slopes(term: PenalisedTerm, coefficients: Vector, x: Matrix) -> Matrix:
    """A tensor product's variables have no common unit, so each gets a range equal to its mean slope."""

    def curve(at: Matrix) -> Vector:
        located = term.functions.locate(list(at.T))
        return evaluate(term.functions, located, slice(None), len(at)) @ coefficients

    spans = np.ptp(x, axis=0)
    spans[spans == 0] = 1  # a sample of the rows can miss a rare value
    changes = np.array([np.abs(curve(x + step) - curve(x)).mean() for step in np.diag(STEP * spans)])
    return (x - x.min(axis=0)) / spans * changes / (STEP * spans)


class AdditiveFit(BasisFit):
    """An additive model. As in mgcv, standard errors are Bayesian and ``df_residual`` is ``nobs - edf``."""

    family, link, theta, separated = GlmFit.family, GlmFit.link, GlmFit.theta, GlmFit.separated
    precision, power, family_parameters = GlmFit.precision, GlmFit.power, GlmFit.family_parameters
    null_deviance = GlmFit.null_deviance
    steps, absorbed = property(basis.steps), basis.absorbed
    pearson_residuals, success = GlmFit.pearson_residuals, GlmFit.success
    variance_components, random_effects = MixedFit.variance_components, MixedFit.random_effects
    correlation, normalised_residuals = MixedFit.correlation, MixedFit.normalised_residuals
    is_singular, smoother_matrix = MixedFit.is_singular, MixedFit.smoother_matrix

    @property
    def dispersion(self) -> float:
        """Fletcher's form of Pearson's estimate, or 1 if the family fixes it. R: ``fit$sig2``."""
        return self._state.dispersion

    @property
    def criterion(self) -> float:
        """The least GCV, UBRE, or negative log-likelihood of REML or ML. R: ``fit$gcv.ubre``."""
        return self._state.statistics["score"]

    @property
    def penalties(self) -> pd.Series:
        """The size of each penalty, on the scale of ``sp=``. R: ``fit$sp``."""
        return pd.Series(self._state.statistics["penalties"], name="sp", dtype=float).rename_axis("penalty")

    @property
    def term_edf(self) -> pd.Series:
        """Each smooth's effective degrees of freedom; 1 is a straight line. R: ``summary(fit)$edf``."""
        edf = {term.name: term.edf for term in self._coefficients.smooths}
        return pd.Series(edf, name="edf", dtype=float).rename_axis("term")

    def smooth_tests(self) -> pd.DataFrame:
        """The approximate test that each smooth is zero: ``edf``, ``ref_df``, ``f`` and ``p_value``.

        Where the family fixes the dispersion, ``chisq`` stands for ``f``.
        The penalties are taken as known, so p-values are somewhat too small. R: ``summary(fit)$s.table``.

        >>> fs.gam("mpg ~ s(wt) + s(qsec)", fs.datasets.load("mtcars")).smooth_tests().columns.tolist()
        ['edf', 'ref_df', 'f', 'p_value']
        """
        if (tests := self._state.statistics.smooth_tests) is None:
            raise Undefined(f"{self._state.call} has no smooth terms. Add one such as s(x).")
        return printed(tests.copy())

    def basis_check(self, draws: int = 400, seed: int = 0) -> pd.DataFrame:
        """Whether each smooth's ``k`` is large enough. R: ``mgcv::k.check``.

        The table has a row per smooth. ``k_index`` is the variance that neighbouring residuals imply, over
        that of all residuals. If it is below 1 with a small ``p_value``, and ``edf`` is near ``max_edf``,
        raise ``k``. A random effect of a factor has no neighbours, and gets NaN.

        The p-value comes from so many ``draws``, each a shuffle of the residuals. ``seed`` fixes those, and
        the sample that stands for more than 5,000 rows.

        >>> fs.gam("accel ~ s(times, k=4)", fs.datasets.load("mcycle")).basis_check().round(1)
                  max_edf  edf  k_index  p_value
        term
        s(times)        3  3.0      0.4      0.0
        """
        return printed(basis_check(self._state, draws, seed))

    def partial_residuals(self) -> pd.DataFrame:
        """Each term plus the residuals: the data, with the other terms taken out.

        The curve of one level of a factor is NaN in the other levels' rows. R: ``residuals(type="partial")``.
        """
        rows = self._state.frame.rows
        out = self.predict(type="terms").add(self._state.rows.working_residuals, axis=0)
        for term in terms_of(self._state):
            if term.smooth.by and term.level is not None:
                out[term.name] = np.where(rows.values[term.smooth.by] == term.level, out[term.name], np.nan)
        return out

    @property
    def adj_r_squared(self) -> float:
        """R-squared, adjusted for the effective degrees of freedom. R: ``summary(fit)$r.sq``."""
        sums = self._state.workings.summed(variance_sums)
        roots, weighted, y, y_squares, errors, error_squares = sums.tolist()
        n, mean = self.nobs, weighted / self._state.statistics.total_weight
        total = max(y_squares - mean * weighted - (y - mean * roots) ** 2 / n, 0.0)
        return 1 - criteria.ratio((error_squares - errors**2 / n) * (n - 1), total * self.df_residual)

    def _kept_options(self, changes: Mapping[str, Any]) -> Mapping[str, Any]:
        options = dict(result.options_for_update(super()._kept_options(changes), changes))
        if (knots := options["knots"]) is not None:  # a variable's knots go with its last smooth
            parts = map({**options, **changes}.get, ("zero", "hurdle", "dispersion"))
            formulas, columns = filter(None, [changes["formula"], *parts]), self._state.design.data_columns
            smooths = [call for text in formulas for call in parse(text, columns, True).smooths]
            used = {part.name for call in smooths for part in call.variables}
            options["knots"] = {name: at for name, at in knots.items() if name in used} or None
        return options

    def _blocks(self, chosen: Estimates) -> list[Block]:
        state, normal = self._state, self._state.method.additive_errors
        out = [residual_summary(state) if normal else result.family_block(state, cast(GlmFit, self).success)]
        out += [random_block(state, [])] if state.design.random else []
        out += correlation_blocks(state)
        if state.family.is_joint:
            out += part_blocks(state, chosen)
        elif state.design.column_names:
            out.append(self._coefficient_table(chosen, "Parametric coefficients:"))
        if terms_of(state):
            out.append(smooth_table(self.smooth_tests(), robust=bool(chosen.name)))
        criterion = state.statistics["criterion"]
        score = f"{'-' * criterion.endswith('ml')}{criterion.upper()} = {number(self.criterion, 5)}"
        explained = f"Deviance explained = {number(100 * self.r_squared, 3)}%"
        lines = [
            f"R-sq.(adj) = {number(self.adj_r_squared, 3):>6}   {explained}",
            f"{score}  Scale est. = {number(state.dispersion, 5):<8}  n = {self.nobs}",
        ]
        if state.family.estimates_theta:
            lines.append(f"Theta = {number(cast(GlmFit, self).theta, 4)}")
        more = self._sigma_lines() if normal else self._dropped_lines()
        return [*out, *self._absorbed_blocks(), Text([*lines, *more])]

    def _notes(self) -> list[str]:
        state, notes = self._state, super()._notes()
        if any(is_chosen(state, term) for term in terms_of(state)):
            linear = " The fit is linear in y only given them." if state.method.additive_errors else ""
            notes.append(f"{state.statistics['criterion'].upper()} chose the penalties.{linear}")
            if state.method.additive_errors and state.source.in_memory and not state.design.parsed.series:
                notes += correlation_notes(state)
        notes += singular_notes(state) if state.design.random else []
        notes += incidental_notes(state) + stiffness_notes(state) + overdispersion_notes(state)
        return notes + fit_warnings(state) + limit_notes(state) + edge_notes(state)


def smooth_table(tests: pd.DataFrame, robust: bool) -> TableBlock:
    p = tests["p_value"].tolist()
    cells = [
        [f"{edf:.3f}", f"{rank:.3f}", f"{f:.3f}" if f < 1e6 else number(f), shown]
        for (edf, rank, f, _), shown in zip(tests.to_numpy().tolist(), p_values(p), strict=True)
    ]
    title = f"Approximate significance of smooth terms{' (not robust)' if robust else ''}:"
    heads = ["edf", "Ref.df", "F" if "f" in tests else "Chi.sq", "p-value"]
    return with_stars(TableBlock(title, heads, cells, list(tests.index)), p)


def variance_sums(workings: Workings, rows: FittedRows) -> Vector:
    """The sums that give the variances of the weighted response and of its errors."""
    witnesses, root = workings.source.witnesses.y, np.sqrt(rows.weights)
    # Taking off a typical response prevents cancellation.
    typical = witnesses[:: 1 + len(witnesses) // TYPICAL_ROWS]
    origin = 0.0 if workings.family.is_proportion else float(np.median(typical))
    y, errors = root * (rows.observed - origin), root * (rows.observed - rows.fitted)
    return np.array([root.sum(), dot(root, y), y.sum(), dot(y, y), errors.sum(), dot(errors, errors)])
