"""A fit on partitions reaches its rows through an in-memory fit of each, which has the solution of all."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self, cast

import numpy as np

from formulasmooth._base.arrays import Vector
from formulasmooth._base.errors import is_number
from formulasmooth._dask.partitions import Partitions, fieldwise, is_partitioned, refuse_to_collect
from formulasmooth._formula import Design, DesignRows, ModelFrame, Table
from formulasmooth._formula.frame import frozen_frame
from formulasmooth._numerics.qr import QRFactor, each_block, merge, reduce
from formulasmooth._results.basis import BasisFit
from formulasmooth._results.fit import Call
from formulasmooth._results.statistics import less_offset
from formulasmooth._smoothing.protocol import Smoother

Merge = Callable[[Any], Any]


class Totals(NamedTuple):
    """What a fit needs to know of all its weights and responses."""

    weight: float
    log_weight: float
    lightest: float
    heaviest: float
    response: QRFactor  # of a column of ones and the response

    @classmethod
    def of(cls, y: Vector, weights: Vector | None) -> "Totals":
        factor = reduce(np.column_stack([np.ones(len(y)), y]), None, weights, intercept=True)
        if weights is None:
            return cls(float(len(y)), 0.0, 1.0, 1.0, factor)
        ends = weights.min(initial=np.inf), weights.max(initial=0.0)
        return cls(float(weights.sum()), float(np.log(weights).sum()), *ends, factor)

    @classmethod
    def merge(cls, parts: Sequence["Totals"]) -> "Totals":
        return cls(*fieldwise(sum, sum, min, max, merge)(parts))

    def mean_and_squares(self) -> tuple[float, float]:
        """The response's weighted mean, and its sum of squares about that."""
        triangle = self.response.about(0).triangle
        return float(triangle[0, 1] / triangle[0, 0]), float(np.square(triangle[1:, 1]).sum())


def frames(call: Call, design: Design, work: Callable[[ModelFrame], Any], merge: Merge) -> Any:
    """One pass over the model frame of each partition that has usable rows."""
    source, weights = cast(Partitions, call.table).having("weights", call.weights)

    def on_partition(table: Table) -> Any:
        frame = frozen_frame(design, table, weights)
        return work(frame) if len(frame.rows) else None

    return source.reduce([*design.data_columns, weights], on_partition, merge)


def _lazy_series(name: str) -> Any:
    def series(self: "PartitionedRows") -> Any:
        return self._lazy(lambda part: getattr(part, name))

    return property(series, doc=f"{getattr(BasisFit, name).__doc__} It is a lazy Dask Series.")


class PartitionedRows(BasisFit):
    """The per-row results of a fit on partitions, as lazy Dask collections."""

    _in_memory: type[BasisFit]

    def _settled(self, totals: Totals, estimates: Vector) -> Self:
        """The fit, with every number that its partitions share."""
        self._totals = totals
        vars(self).update(
            _estimates=estimates, _total_weight=totals.weight, _total_log_weight=totals.log_weight
        )
        _ = self.edf, self.sigma, self._all_rows  # cached now, or each partition would compute its own
        return self

    @property
    def nobs(self) -> int:
        """The number of rows used. R: ``nobs``."""
        return self._smoother.factor.n

    def _detached(self) -> tuple[Partitions, Self]:
        """The data, and a copy of the fit that is small enough to send to every worker."""
        source, weights = cast(Partitions, self._call.table).having("weights", self._call.weights)
        fit, env = object.__new__(type(self)), self._frame.design.env
        vars(fit).update(vars(self), _call=replace(self._call, table=source.empty, weights=weights, env=env))
        return source, fit

    def _part(self, table: Table, weights: str | None) -> Any:
        """The in-memory fit of these rows."""
        frame = frozen_frame(self._frame.design, table, weights)
        y, smoother, part = less_offset(frame), copy.copy(self._smoother), object.__new__(self._in_memory)
        vars(smoother).update(
            points=frame.rows, weights=frame.weights, row_variance=1 / frame.weights, response=y
        )
        vars(part).update(
            vars(self), _call=replace(self._call, table=table), _frame=frame, _smoother=smoother, _y=y
        )
        return part

    def _over(self, work: Callable[..., Any], merge: Merge, *columns: str, **argument: Any) -> Any:
        """One pass over the fit of each partition that has usable rows.

        It also reads ``columns``, and a named argument's column, whose name ``work`` then gets too.
        """
        source, fit = self._detached()
        weights, names = fit._call.weights, []
        for name, value in argument.items():
            source, column = source.having(name, value)
            names.append(column)

        def on_partition(table: Table) -> Any:
            part = fit._part(table, weights)
            return work(part, *names) if part.nobs else None

        return source.reduce(
            [*self._frame.design.data_columns, weights, *columns, *names], on_partition, merge
        )

    def _lazy(self, work: Callable[[Any], Any], *columns: str) -> Any:
        source, fit = self._detached()
        weights = fit._call.weights
        names = [*columns, *self._frame.design.data_columns, weights]
        return source.lazy(names, lambda table: work(fit._part(table, weights)))

    fitted = _lazy_series("fitted")
    residuals = _lazy_series("residuals")
    hatvalues = _lazy_series("hatvalues")
    rstandard = _lazy_series("rstandard")
    cooks_distance = _lazy_series("cooks_distance")
    loo_residuals = _lazy_series("loo_residuals")

    def influence(self) -> Any:
        """Each row's leverage and influence, as a lazy Dask frame. R: ``influence.measures``."""
        return self._lazy(lambda part: part.influence())

    def augment(self) -> Any:
        """Every input row with its results, as a lazy Dask frame. R: ``broom::augment``."""
        names = self._call.table.names

        def augmented(part: Any) -> Any:
            part._call = replace(part._call, table=part._call.table.select(names))
            return part.augment()

        return self._lazy(augmented, *names)

    def predict(
        self,
        new: Any = None,
        *,
        interval: str | None = None,
        level: float = 0.95,
        robust: bool = False,
        weights: Any = None,
    ) -> Any:
        """As for a fit in memory. The result is lazy if ``new`` is a Dask frame, or is left out."""
        if interval == "simultaneous" or (interval == "prediction" and robust):
            refuse_to_collect()
        if robust and interval:
            self._robust_noise()  # one pass now, and none in the workers
        how: dict[str, Any] = {"interval": interval, "level": level, "robust": robust}
        if new is not None and not is_partitioned(new):
            return super().predict(new, weights=weights, **how)
        fit = self._detached()[1]
        data = cast(Partitions, self._call.table) if new is None else Partitions(new)
        source, column = data.having("new weights", None if is_number(weights) else weights)
        if new is None:
            source, own = source.having("weights", self._call.weights)
            given = column or (own if weights is None else weights)

            def predicted(table: Table) -> Any:
                kept = frozen_frame(fit._frame.design, table, own).rows.kept
                return fit.predict(table if kept is None else table.take(kept), weights=given, **how)

            return source.lazy([*fit._frame.design.data_columns, own, column], predicted)
        design, given = self._frame.design, column or weights
        names = [
            name for part in design.parsed.predictors for name in part.reads if name in design.data_columns
        ]
        return source.lazy([*names, column], lambda table: fit.predict(table, weights=given, **how))

    def _estimate(
        self, smoother: Smoother, rows: DesignRows, row_variance: Vector | None
    ) -> tuple[Vector, Vector]:
        """Robust ``row_variance`` is here the root of a covariance, and not a variance for each row."""
        if row_variance is None or row_variance is smoother.row_variance:
            return super()._estimate(smoother, rows, row_variance)
        rotated = self._smoother.rotated
        variance = each_block(
            lambda block: np.square(rotated(rows[block], row_variance)).sum(axis=1), rows.shape
        )
        return super()._estimate(smoother, rows, None)[0], np.concatenate([np.empty(0), *variance])
