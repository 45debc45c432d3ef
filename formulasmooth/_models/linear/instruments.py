"""Two-stage least squares, and the tests of its instruments.

The model matrix X, the excluded instruments Z and the response are reduced to one triangle, after any
absorbed factors are taken out. Each stage and each test is a regression among combinations of ``[X, Z, y]``.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc, fdtrc

from formulasmooth._base import Error, Matrix, Positions, Vector, listing, require_memory
from formulasmooth._formula import LEARNT, Design, first_stage_formula, model_frame, quote
from formulasmooth._models.absorbed import AbsorbedRows, AbsorbedSmoother, absorbing, within
from formulasmooth._models.absorbed.absorber import COPIES, Absorber, CodedRows, dummies_of, refuse_explained
from formulasmooth._models.solved import workings_of
from formulasmooth._numerics import QRFactor, reduce, solve, triangle_of
from formulasmooth._numerics.qr import invert
from formulasmooth._report import counted
from formulasmooth._smoothing import LeastSquares, Oblique, Smoother, criteria, one_minus
from formulasmooth._state import Coefficients, CovarianceChoice, Estimates, InMemory, Workings, in_place
from formulasmooth._state.fit import RegressionState, basis_state
from formulasmooth._state.method import Feature, Method, TermTest
from formulasmooth._state.normal import LEAST_SQUARES, NormalErrors, aliasing_limits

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
            self.x, self.y = np.subtract(x, self.factor.shift, out=x), y
        self.each = np.eye(columns.shape[1])
        self.plain = solve(self.factor.of_columns(slice(p), responses=True), self.limits[:p])
        instrumented = _columns_of(design, design.parsed.is_endogenous)
        self.endogenous = np.intersect1d(instrumented, self.plain.kept)
        self.names = [design.column_names[j] for j in self.endogenous]
        candidates = np.setdiff1d(range(len(limits)), instrumented)
        self.instruments = candidates[solve(self.factor.of_columns(candidates), self.limits[candidates]).kept]
        self.excluded = np.flatnonzero(self.instruments >= p)  # among the instruments
        self._require_enough(len(limits) - p)
        self.fitted = self.each[:, :p].copy()  # the first stage's fit of X
        self.fitted[:, self.endogenous] = self._first_stage(self.each[:, self.endogenous])
        self._second_stage()

    def _columns(self) -> tuple[Matrix, Vector]:
        """``[X, Z, y]``, and the aliasing limits of X and Z."""
        source, frame = self.source, self.source.frame
        used = None if frame.rows.kept is None else in_place(frame.rows, frame.weights)
        text = first_stage_formula(frame.design.parsed)
        first = model_frame(text, source.call.table, weights=used, env=self.env, response="ignored").rows
        included = {term.variables for term in frame.design.terms}
        own = _columns_of(first.design, lambda variables: variables not in included)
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
        self.rss = float(np.square(self.factor.triangle @ self.residual).sum())

    def _oblique(self, plain: LeastSquares) -> Oblique:
        duals = ((self.fitted[:-1] @ self.root).T @ self.x.T).T
        duals *= plain.weights[:, None]
        return Oblique(plain, self.root, duals, self.estimates)

    def workings(self) -> Workings:
        source, frame, p = self.source, self.source.frame, self.p
        factor, rows = self.factor.of_columns(slice(p), responses=True), (frame.weights, source.response)
        if (own := self.reduced) is None:
            smoother: Smoother = self._oblique(LeastSquares(frame.rows, *rows, factor, self.plain))
        else:
            own = own._replace(x=own.x[:, :p], centre=own.centre[:p], x_effects=own.x_effects[:, :p])
            points, own = CodedRows(frame.rows, own.centre), own._replace(factor=factor)
            smoother = AbsorbedSmoother(points, *rows, own, self.plain, self._oblique)
        return workings_of(source, TWO_STAGES, smoother, likelihood=InstrumentedErrors(), own=self)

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
        basis = LeastSquares(points, weights, response, factor, solution)
        workings = workings_of(source, LEAST_SQUARES, basis, likelihood=InstrumentedErrors())
        totals = {"edf": self.absorbed + solution.rank, "deviance": solution.rss[0]}
        totals["df_residual"] = source.n - totals["edf"]
        if self.reduced is not None:
            own = self.reduced._replace(x=points, y=response[:, None], centre=factor.shift, factor=factor)
            whole = AbsorbedSmoother(points, weights, response, own, solution)
            method = absorbing(LEAST_SQUARES)
            workings = replace(workings, method=method, smoother=whole, of_coefficients=basis)
        estimates = np.where(basis.root.any(axis=1), basis.estimates, np.nan)
        return basis_state(workings, Coefficients([""] * len(estimates), estimates), **totals)

    def tests(self, choice: CovarianceChoice) -> pd.DataFrame:
        """``LinearFit.instrument_tests``, which documents the table."""
        z, count, rank = self.each[:, self.instruments], len(self.names), self.plain.rank

        def first_stage(y: Vector) -> list[float]:
            return f_test(Estimates(self._regression(z, y, np.inf), choice), self.excluded)

        own = zip(self.names, self.endogenous, strict=True)
        rows = {f"First stage: {name}": first_stage(self.each[j]) for name, j in own}
        both = np.hstack([self.each[:, self.plain.kept], self.fitted[:, self.endogenous]])
        augmented = self._regression(both, self.each[-1], np.repeat([np.inf, FITTED_LIMIT], [rank, count]))
        rows["Wu-Hausman"] = f_test(Estimates(augmented, choice), np.arange(rank, rank + count))
        spare, sargan = len(self.excluded) - count, math.nan
        if spare:  # each absorbed effect but the constant takes a row's worth from the residuals
            explained = np.square(self.factor.triangle @ self._first_stage(self.residual)).sum()
            sargan = (self.source.n - max(self.absorbed - 1, 0)) * criteria.ratio(explained, self.rss)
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


def _columns_of(design: Design, chosen: Callable[[frozenset[str]], bool]) -> list[int]:
    """The columns of the terms that are chosen by their variables."""
    return [j for term in design.terms if chosen(term.variables) for j in np.r_[term.columns]]


def f_test(estimates: Estimates, tested: Positions) -> list[float]:
    """The statistic, the two df and the p-value of the test that these coefficients are zero."""
    tested = tested[~np.isnan(estimates.values[tested])]
    chisq, scaled, df = estimates.wald(np.eye(len(estimates.values))[tested])
    f = criteria.ratio(scaled, len(tested))
    return [f, len(tested), math.nan if math.isnan(chisq) else df, fdtrc(len(tested), df, f)]
