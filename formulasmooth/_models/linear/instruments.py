"""Two-stage least squares, and the tests of its instruments.

The model matrix X, the excluded instruments Z and the response are reduced to one triangle, after any
absorbed factors are taken out. Each stage and each test is a regression among combinations of ``[X, Z, y]``.
"""

import math
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc, fdtrc

from formulasmooth._base import Error, Matrix, Positions, Vector, listing, require_memory
from formulasmooth._formula import model_frame, quote
from formulasmooth._formula.frame import LEARNT
from formulasmooth._formula.update import first_stage_formula
from formulasmooth._models.absorbed.absorber import Absorber, dummies_of
from formulasmooth._models.absorbed.smoother import AbsorbedRows, AbsorbedSmoother
from formulasmooth._models.absorbed.state import absorbed_state
from formulasmooth._models.absorbed.within import COPIES, CodedRows, refuse_explained, within
from formulasmooth._models.solved import reported, workings_of
from formulasmooth._numerics import QRFactor, reduce, solve
from formulasmooth._numerics.qr import invert, triangle_of
from formulasmooth._report import counted
from formulasmooth._smoothing import LeastSquares, criteria, one_minus, wald
from formulasmooth._smoothing.least_squares import Oblique
from formulasmooth._state import Coefficients, Estimates, Feature, InMemory, Method, NormalErrors
from formulasmooth._state.covariance import OWN_COVARIANCE, CovarianceChoice
from formulasmooth._state.method import TermTest
from formulasmooth._state.projection import LEAST_SQUARES, aliasing_limits
from formulasmooth._state.regression import RegressionState, basis_state
from formulasmooth._state.source import in_place

FITTED_LIMIT = 1e9  # for ``rank.solve``: a first stage's fit has more rounding error than the data have
LACKS = {
    Feature.SELECTION: "Two stages have no likelihood, and do not minimise a sum of squares. Use fs.drop1.",
    Feature.SIMULATION: "Its errors move with its endogenous terms. Resample whole rows with fs.bootstrap.",
    Feature.STATSMODELS_FORM: "An OLS model would lose the instruments.",
}
TWO_STAGES = Method("Two-stage least squares", test=TermTest.WALD, lacks=LACKS)


class InstrumentedRows(AbsorbedRows):
    """A row moves the coefficients along its first stage's fit, so Cook's distance has that leverage."""

    def cooks_distance(self, edf: float, sigma: float) -> Vector:
        own: Any = getattr(self.smoother, "slopes", self.smoother)
        leverage = self.hat - own.diagonal() + np.einsum("ij,ij->i", own.duals, own.duals) / self.weights
        return (self.pearson / (sigma * one_minus(self.hat))) ** 2 * leverage / edf


class InstrumentedErrors(NormalErrors):
    rows_class = InstrumentedRows


class TwoStages:
    """The fit of a formula with instruments. ``each`` has the combination that is each column alone."""

    def __init__(self, source: InMemory) -> None:
        self.source, design, frame = source, source.design, source.frame
        self.env = {**(source.call.env or {}), LEARNT: design.learnt.calls}
        self.p = p = len(design.column_names)
        columns, limits = self._columns()
        x, y, weights = columns[:, :-1], columns[:, -1:], frame.weights if frame.weighted else None
        self.reduced, self.absorbed = None, 0
        if design.absorbed:
            self.reduced = reduced = within(Absorber(dummies_of(frame.rows), weights), x, y, limits)
            refuse_explained(design, reduced.explained)
            self.x, self.y, self.factor, self.limits = reduced.x, reduced.y, reduced.factor, reduced.limits
            self.absorbed = reduced.absorber.rank
        else:
            self.factor, self.limits = reduce(x, y, weights, intercept=design.intercept), limits
            self.x, self.y = x - self.factor.shift, y
        self.each = np.eye(columns.shape[1])
        self.plain = solve(self.factor.of_columns(slice(p), responses=True), self.limits[:p])
        terms = (term for term in design.terms if design.parsed.is_endogenous(term.variables))
        instrumented = [j for term in terms for j in range(p)[term.columns]]
        self.endogenous = np.intersect1d(instrumented, self.plain.kept)
        self.names = [design.column_names[j] for j in self.endogenous]
        candidates = np.setdiff1d(range(len(limits)), instrumented)
        self.instruments = candidates[solve(self.factor.of_columns(candidates), self.limits[candidates]).kept]
        self.excluded = np.flatnonzero(self.instruments >= p)  # among the instruments
        self._require_enough(len(limits) - p)
        self.fitted = self.each[:, :p].copy()
        self.fitted[:, self.endogenous] = self._first_stage(self.each[:, self.endogenous])
        self._second_stage()

    def _columns(self) -> tuple[Matrix, Vector]:
        """``[X, Z, y]``, and the aliasing limits of X and Z."""
        source, frame = self.source, self.source.frame
        used = None if frame.rows.kept is None else in_place(frame.rows, frame.weights)
        text = first_stage_formula(frame.design.parsed)
        first = model_frame(text, source.call.table, weights=used, env=self.env, response="ignored").rows
        included = {term.variables for term in frame.design.terms}
        own = [
            j for term in first.design.terms if term.variables not in included for j in np.r_[term.columns]
        ]
        require_memory(COPIES * source.n * (self.p + first.shape[1]), "This fit", "Absorb its large factors.")
        columns = np.empty((source.n, self.p + len(own) + 1), order="F")
        frame.rows.fill(slice(None), columns)
        columns[:, self.p : -1], columns[:, -1] = first[:][:, own], source.response
        return columns, np.append(aliasing_limits(frame.design), aliasing_limits(first.design)[own])

    def _require_enough(self, given: int) -> None:
        if not self.names:
            raise Error("The other terms give all the endogenous columns, so none is left to instrument.")
        if (usable := len(self.excluded)) < len(self.names):
            lost = f", as the other terms and factors give {given - usable} more" if given > usable else ""
            raise Error(
                f"The model has {counted(len(self.names), 'endogenous column')} ({listing(self.names)}) and "
                f"{counted(usable, 'instrument')}{lost}. It needs an instrument for each, and a term before "
                "the bar is not one. Add instruments, or move a term that is exogenous before the bar."
            )

    def _reduce(self, x: Matrix, y: Matrix) -> QRFactor:
        """The factor of these combinations."""
        triangle = triangle_of(self.factor.triangle @ np.column_stack([x, y]))
        return QRFactor(triangle, np.zeros(x.shape[1]), self.source.n)

    def _first_stage(self, y: Matrix) -> Matrix:
        """The fit of these combinations on the instruments, as combinations."""
        z = self.each[:, self.instruments]
        return z @ solve(self._reduce(z, y), np.inf).coefficients()

    def _second_stage(self) -> None:
        rank, second = self.plain.rank, self._reduce(self.fitted[:, self.plain.kept], self.each[:, -1])
        if (FITTED_LIMIT * np.abs(second.x.diagonal()) < np.abs(self.plain.factor.x.diagonal())).any():
            raise Error(
                f"The instruments do not identify {listing(self.names)}: given the other terms, they are "
                "unrelated to an endogenous column, or move two of them alike. Use other instruments."
            )
        self.root, self.effects = self.plain.padded(invert(second.x[:rank]), self.p), second.y[:rank, 0]
        self.estimates = self.root @ self.effects
        self.residual = self.each[:, -1] - self.each[:, : self.p] @ self.estimates
        self.rss = self._squares(self.residual)

    def _squares(self, combination: Matrix) -> float:
        return float(np.square(self.factor.triangle @ combination).sum())

    def _oblique(self, plain: LeastSquares) -> Oblique:
        duals = ((self.fitted[:-1] @ self.root).T @ self.x.T).T
        duals *= plain.weights[:, None]
        return Oblique(plain, self.root, duals, self.estimates)

    def state(self) -> RegressionState:
        source, frame, p = self.source, self.source.frame, self.p
        rank, intercept = self.plain.rank, int(source.design.intercept)
        given: dict[str, Any] = {
            "edf": self.absorbed + rank,
            "deviance": self.rss,
            "log_likelihood": math.nan,
        }
        given["df_residual"] = source.n - given["edf"]
        given["instrument_tests"] = lambda _: self.tests(OWN_COVARIANCE)
        # The second stage's sum of squares, over the variance of the true residuals, is Wald's statistic.
        given |= {
            "explained_squares": np.square(self.effects[intercept:]).sum(),
            "explained_df": rank - intercept,
        }
        if not source.design.has_constant:
            given["r_squared"] = 1 - criteria.ratio(self.rss, source.response_squares)
        factor = self.factor.of_columns(slice(p), responses=True)
        if self.reduced is None:
            basis = self._oblique(
                LeastSquares(frame.rows, frame.weights, source.response, factor, self.plain)
            )
            workings = workings_of(source, TWO_STAGES, basis, likelihood=InstrumentedErrors(), own=self)
            return basis_state(workings, reported(source, basis), **given)
        own = self.reduced
        own = own._replace(
            x=own.x[:, :p], centre=own.centre[:p], x_effects=own.x_effects[:, :p], factor=factor
        )
        rows = CodedRows(frame.rows, own.centre), frame.weights, source.response
        smoother = AbsorbedSmoother(*rows, own, self.plain, self._oblique)
        workings = workings_of(source, TWO_STAGES, smoother, likelihood=InstrumentedErrors(), own=self)
        return absorbed_state(workings, reported(source, smoother.slopes).estimates, **given)

    def first_stages(self) -> dict[str, Any]:
        """The ordinary fit of each endogenous column on the instruments, on the same rows."""
        call, rows, fits = self.source.call, self.source.frame.rows, {}
        for name, column in zip(self.names, rows[:][:, self.endogenous].T, strict=True):
            table = call.table.with_columns({name: in_place(rows, column)})
            text = first_stage_formula(rows.design.parsed, quote(name))
            fits[name] = call.function(text, table, weights=call.weights, env=self.env)
        return fits

    def _regression(self, x: Matrix, y: Vector, limits: Vector | float) -> RegressionState:
        """The least squares fit among these combinations, with as much state as a covariance needs."""
        source, factor = self.source, self._reduce(x, y)
        points, response = (x[:-1].T @ self.x.T).T, self.y[:, 0] if y[-1] else self.x @ y[:-1]
        solution, weights = solve(factor, limits), source.frame.weights
        smoother: Any = LeastSquares(points, weights, response, factor, solution)
        basis, edf = smoother, self.absorbed + solution.rank
        if self.reduced is not None:
            own = self.reduced._replace(x=points, y=response[:, None], centre=factor.shift, factor=factor)
            smoother = AbsorbedSmoother(points, weights, response, own, solution)
        workings = workings_of(
            source, LEAST_SQUARES, smoother, of_coefficients=basis, likelihood=InstrumentedErrors()
        )
        coefficients = Coefficients(
            [""] * x.shape[1], np.where(basis.root.any(axis=1), basis.estimates, np.nan)
        )
        return basis_state(
            workings, coefficients, edf=edf, df_residual=source.n - edf, deviance=solution.rss[0]
        )

    def tests(self, choice: CovarianceChoice) -> pd.DataFrame:
        """``LinearFit.instrument_tests``, which documents the table."""
        z, count, rank = self.each[:, self.instruments], len(self.names), self.plain.rank

        def first_stage(y: Vector) -> list[float]:
            return _f_test(Estimates(self._regression(z, y, np.inf), choice), self.excluded)

        own = zip(self.names, self.endogenous, strict=True)
        rows = {f"First stage: {name}": first_stage(self.each[j]) for name, j in own}
        both = np.hstack([self.each[:, self.plain.kept], self.fitted[:, self.endogenous]])
        augmented = self._regression(both, self.each[-1], np.repeat([np.inf, FITTED_LIMIT], [rank, count]))
        rows["Wu-Hausman"] = _f_test(Estimates(augmented, choice), np.arange(rank, rank + count))
        spare, sargan = len(self.excluded) - count, math.nan
        if spare:  # each absorbed effect but the constant takes a row's worth from the residuals
            share = criteria.ratio(self._squares(self._first_stage(self.residual)), self.rss)
            sargan = (self.source.n - max(self.absorbed - 1, 0)) * share
        rows["Sargan"] = [sargan, spare, math.nan, chdtrc(spare, sargan)]
        columns = ["statistic", "df", "df_residual", "p_value"]
        table = pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="test"), columns)
        if count > 1:
            # Sanderson and Windmeijer (2016) test the residual of a column's two-stage fit on the others,
            # which is X times that column of the coefficients' covariance.
            residuals = self.root[self.endogenous] @ self.root.T @ self.each[: self.p]
            conditional = [first_stage(y)[0] * len(self.excluded) / (spare + 1) for y in residuals]
            table["conditional_f"] = [*conditional, math.nan, math.nan]
        return table


def _f_test(estimates: Estimates, tested: Positions) -> list[float]:
    """The statistic, the two df and the p-value of the test that these coefficients are zero."""
    if not len(tested := tested[~np.isnan(estimates.values[tested])]):
        return [math.nan, 0, math.nan, math.nan]
    df, factor = estimates.hypothesis(np.eye(len(estimates.values))[tested])
    f = factor * wald(estimates.values[tested], estimates.root[tested]) / len(tested)
    return [f, len(tested), df, fdtrc(len(tested), df, f)]
