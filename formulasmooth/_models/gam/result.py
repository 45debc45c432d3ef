"""The result of ``gam``."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from formulasmooth._base.arrays import Matrix, Vector
from formulasmooth._base.errors import Error, listing, one_of, proportion
from formulasmooth._base.threads import serial_blas
from formulasmooth._formula import DesignRows, ModelFrame, Smooth
from formulasmooth._models.gam.basis import AdditivePoints, locate
from formulasmooth._models.gam.smooth_tests import smooth_test
from formulasmooth._models.gam.smoother import Additive
from formulasmooth._numerics.qr import run_blocks, triangle_of
from formulasmooth._numerics.rank import unshift
from formulasmooth._numerics.splines import Knots, Places
from formulasmooth._report.blocks import Block, TableBlock, Text
from formulasmooth._report.numbers import number, p_values
from formulasmooth._report.summary import with_stars
from formulasmooth._results.basis import BasisFit, Covariance
from formulasmooth._results.fit import Call, cached
from formulasmooth._results.prediction import in_place
from formulasmooth._results.projection import warn_if_undetermined
from formulasmooth._smoothing import criteria
from formulasmooth._smoothing.protocol import Smoother

NEARLY_FULL = 0.9  # of the most edf that a smooth can have
LEAST_DF = 0.1  # a fit that leaves fewer interpolates: its 95% limits would span 1e12 standard errors


class CurveLabel(NamedTuple):
    """What a curve is a curve of."""

    name: str
    smooth: Smooth
    level: int | None  # the code of the level of ``by`` that it applies to


def smooth_inputs(rows: DesignRows, smooth: Smooth, knots: Knots) -> tuple[Places, Vector | None]:
    """What ``AdditivePoints`` needs of these rows for one smooth."""
    return locate(knots, rows.values[smooth.variable]), rows.values[smooth.by] if smooth.by else None


class AdditiveFit(BasisFit):
    """An additive model. As in mgcv, standard errors are Bayesian and ``df_residual`` is ``nobs - edf``."""

    _smoother: Additive

    def __init__(
        self, call: Call, frame: ModelFrame, smoother: Additive, labels: Sequence[CurveLabel], score: float
    ) -> None:
        super().__init__(call, frame, smoother, smoother.response)
        self._curves, self._score = dict(zip(labels, smoother.points.curves, strict=True)), score

    @property
    def _method(self) -> str:
        return self._call.options["method"].upper()

    def _points(self, rows: DesignRows) -> AdditivePoints:
        own = self._smoother.points
        if rows is self._frame.rows:
            return own
        pairs = zip(self._frame.design.smooths, own.terms, strict=True)
        inputs = [smooth_inputs(rows, smooth, term.knots) for smooth, term in pairs]
        return AdditivePoints(rows, own.terms, inputs)

    def _residual_df(self) -> float:
        return self.nobs - self.edf if self.nobs - self.edf >= LEAST_DF else 0.0

    def _reported(self, smoother: Smoother) -> Smoother:
        return self._smoother.posterior()

    def _estimate(
        self, smoother: Smoother, rows: DesignRows, row_variance: Vector | None
    ) -> tuple[Vector, Vector]:
        if rows is not self._frame.rows:
            warn_if_undetermined(self._smoother.ordinary, rows)
        if row_variance is not smoother.row_variance:
            return super()._estimate(smoother, rows, row_variance)
        if rows is self._frame.rows:
            return self._smooth, self._hat * row_variance
        return super()._estimate(self._reported(smoother), rows, row_variance)

    @property
    def _names(self) -> Sequence[str]:
        curves = (
            f"{label.name}.{i + 1}" for label, c in self._curves.items() for i in range(len(c.to_knots))
        )
        return [*self._frame.design.column_names, *curves]

    def _in_mgcv_basis(self, coefficients: Matrix) -> Matrix:
        for curve in self._curves.values():
            coefficients[curve.columns] = curve.to_knots @ coefficients[curve.columns]
        return coefficients

    @cached
    def _working(self) -> Vector:
        """The coefficients of the smoother's own columns."""
        return unshift(self._smoother.coefficients(self._y), self._smoother.factor.shift)

    @cached
    def _estimates(self) -> Vector:
        out = self._in_mgcv_basis(self._working.copy())
        out[np.setdiff1d(np.arange(len(self._frame.design.column_names)), self._smoother.kept)] = np.nan
        return out

    def _classical_root(self) -> Matrix:
        return self.sigma * self._smoother.root

    def _covariance(self, cov: str | None = None, cluster: Any = None, lags: int | None = None) -> Covariance:
        chosen = super()._covariance(cov, cluster, lags)
        return chosen._replace(root=self._in_mgcv_basis(chosen.root))

    def _by_curve(self, values: Any, name: str) -> pd.Series:
        index = pd.Index([label.name for label in self._curves], name="term")
        return pd.Series(values, index=index, name=name, dtype=float, copy=True)

    @property
    def term_edf(self) -> pd.Series:
        """Each smooth's effective degrees of freedom; 1 is a straight line. R: ``summary(fit)$edf``."""
        return self._by_curve(
            [self._smoother.column_edf[c.columns].sum() for c in self._curves.values()], "edf"
        )

    @serial_blas()
    def smooth_tests(self) -> pd.DataFrame:
        """The approximate test that each smooth is zero: ``edf``, ``ref_df``, ``f`` and ``p_value``.

        The penalties are taken as known, so p-values are somewhat too small. R: ``summary(fit)$s.table``.

        Examples
        --------
        >>> fs.gam("mpg ~ s(wt) + s(qsec)", fs.datasets.load("mtcars")).smooth_tests().columns.tolist()
        ['edf', 'ref_df', 'f', 'p_value']
        """
        smoother, rows = self._smoother, []
        x = smoother.factor.about(0).x
        for curve in self._curves.values():
            own = triangle_of(np.array(x[:, curve.columns], order="F"))
            rank = smoother.column_rank[curve.columns].sum()
            values, root = own @ self._working[curve.columns], self.sigma * own @ smoother.root[curve.columns]
            first = own @ np.linalg.pinv(curve.to_knots)[:, 0]
            rows.append((rank, *smooth_test(values, root, rank, self.df_residual, first)))
        edf = self.term_edf
        table = pd.DataFrame(rows, index=edf.index, columns=["ref_df", "f", "p_value"], dtype=float)
        table.insert(0, "edf", edf)
        return table

    def predict(
        self,
        new: Any = None,
        *,
        type: str = "response",
        interval: str | None = None,
        level: float = 0.95,
        robust: bool = False,
        weights: Any = None,
    ) -> pd.Series | pd.DataFrame:
        """The fit at new rows, or each term's part in it. R: ``predict.gam``.

        Parameters
        ----------
        new, interval, level, robust, weights
            As for any regression.
        type : {"response", "terms"}
            ``"terms"`` gives a column per term. With the intercept and any offset they add up to the fit.
            With ``interval="confidence"`` the columns have two levels, so that ``out["fit"]``, ``out["se"]``,
            ``out["lower"]`` and ``out["upper"]`` each have a column per term.

        Examples
        --------
        >>> fit = fs.gam("mpg ~ s(wt) + am", fs.datasets.load("mtcars"))
        >>> fit.predict({"wt": [3], "am": [1]}, type="terms").columns.tolist()
        ['am', 's(wt)']
        """
        if one_of("type", type, ("response", "terms")) == "response":
            return super().predict(new, interval=interval, level=level, robust=robust, weights=weights)
        if interval not in (None, "confidence"):
            raise Error(f'type="terms" takes interval="confidence" or none, not {interval!r}.')
        multiple, root = self._quantile(proportion("level", level)), None
        if one_of("robust", robust, (False, True)) and interval:
            root = self._smoother.covariance_root(self._robust_noise())
        elif interval:
            root = self._classical_root()
        rows = self._frame.rows if new is None else self._frame.design.evaluate(new)
        index, names = rows.index if new is None else rows.input_index, list(self._term_columns)
        fit, se = (part if new is None else in_place(rows, part) for part in self._terms(rows, root))
        if interval is None:
            return pd.DataFrame(fit, index=index.copy(), columns=pd.Index(names, name="term"), copy=False)
        columns = pd.MultiIndex.from_product([["fit", "se", "lower", "upper"], names], names=[None, "term"])
        values = np.hstack([fit, se, fit - multiple * se, fit + multiple * se])
        return pd.DataFrame(values, index=index.copy(), columns=columns, copy=False)

    @property
    def _term_columns(self) -> dict[str, slice]:
        curves = {label.name: curve.columns for label, curve in self._curves.items()}
        return {term.name: term.columns for term in self._frame.design.terms} | curves

    def _terms(self, rows: DesignRows, root: Matrix | None = None) -> tuple[Matrix, Matrix]:
        """Each term at these rows and, given a root of the coefficients' covariance, its standard error."""
        points, terms = self._points(rows), list(self._term_columns.values())
        fit, se = np.empty((len(rows), len(terms))), np.empty((len(rows), 0 if root is None else len(terms)))
        roots = [] if root is None else [triangle_of(np.array(root[own].T)).T for own in terms]

        def fill(part: slice) -> None:
            block = points[part]
            for j, own in enumerate(terms):
                fit[part, j] = block[:, own] @ self._working[own]
                if roots:
                    se[part, j] = np.linalg.norm(block[:, own] @ roots[j], axis=1)

        run_blocks(fill, points.shape)
        return fit, se

    def partial_residuals(self) -> pd.DataFrame:
        """Each term plus the residuals: the data, with the other terms taken out.

        The curve of one level of a factor is NaN in the other levels' rows. R: ``residuals(type="partial")``.
        """
        rows = self._frame.rows
        out = self.predict(type="terms").add(self._residuals, axis=0)
        for label in self._curves:
            if label.smooth.by and label.level is not None:
                out[label.name] = np.where(
                    rows.values[label.smooth.by] == label.level, out[label.name], np.nan
                )
        return out

    @property
    def adj_r_squared(self) -> float:
        """R-squared, adjusted for the effective degrees of freedom. R: ``summary(fit)$r.sq``."""
        weights, y = self._frame.weights, self._frame.y
        total = np.var(np.sqrt(weights) * (y - weights @ y / self._total_weight))
        return 1 - criteria.ratio(
            float(np.var(self._pearson)) * (self.nobs - 1), float(total) * self.df_residual
        )

    def _coefficient_blocks(self, chosen: Covariance) -> list[Block]:
        out: list[Block] = []
        if count := len(self._frame.design.column_names):
            table = self._coefficient_table(chosen, slice(count))
            assert isinstance(table, TableBlock)
            out.append(table._replace(title=table.title.replace("Coefficients", "Parametric coefficients")))
        if self._curves:
            out.append(self._smooth_table(robust=bool(chosen.name)))
        score = f"{'-REML' if self._method == 'REML' else 'GCV'} = {number(self._score, 5)}"
        explained = f"Deviance explained = {number(100 * self.r_squared, 3)}%"
        lines = [
            f"R-sq.(adj) = {number(self.adj_r_squared, 3):>6}   {explained}",
            f"{score}  Scale est. = {number(self.sigma**2, 5):<8}  n = {self.nobs}",
        ]
        return [*out, Text([*lines, *self._sigma_lines()])]

    def _smooth_table(self, robust: bool) -> TableBlock:
        tests = self.smooth_tests()
        p = tests["p_value"].tolist()
        cells = [
            [f"{edf:.3f}", f"{rank:.3f}", f"{f:.3f}" if f < 1e6 else number(f), shown]
            for (edf, rank, f, _), shown in zip(tests.to_numpy().tolist(), p_values(p), strict=True)
        ]
        title = f"Approximate significance of smooth terms{' (not robust)' if robust else ''}:"
        return with_stars(TableBlock(title, ["edf", "Ref.df", "F", "p-value"], cells, list(tests.index)), p)

    def _notes(self) -> list[str]:
        notes = super()._notes()
        if self._curves:
            notes.append(f"{self._method} chose the penalties. The fit is linear in y only given them.")
        sizes = [(label, len(curve.to_knots), curve.free) for label, curve in self._curves.items()]
        full = [
            f"{label.name} ({number(edf, 3)} of at most {most}, with k={most + (free == 1)})"
            for (label, most, free), edf in zip(sizes, self.term_edf, strict=True)
            if edf > NEARLY_FULL * most
        ]
        if full:
            notes.append(
                f"The edf is close to the limit set by k for {listing(full)}. The curve may be too stiff: "
                "fit again with a larger k, and see whether it changes."
            )
        return notes
