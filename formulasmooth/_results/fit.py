"""What every result shares: the call that made it, and the rows that it used."""

import copy
import inspect
import json
from collections.abc import Callable, Mapping, Sized
from dataclasses import dataclass, replace
from typing import Any, Generic, Self, TypeVar, overload

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from formulasmooth._base.arrays import Positions
from formulasmooth._base.errors import Error, listing
from formulasmooth._dask.partitions import is_partitioned
from formulasmooth._formula import ModelFrame, Table, model_frame, update_formula
from formulasmooth._formula.matching import carried_env, carried_weights
from formulasmooth._formula.pickling import without_remnants
from formulasmooth._formula.snapshot import snapshot, snapshot_weights
from formulasmooth._formula.weights import aligned
from formulasmooth._report.blocks import Block, Notes, Text
from formulasmooth._report.numbers import counted
from formulasmooth._report.summary import Summary

T = TypeVar("T")


class cached(Generic[T]):
    """A property that is computed once. Python 3.11's own holds one lock for all instances."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self.compute, self.__doc__ = compute, compute.__doc__

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type) -> T: ...
    def __get__(self, instance: Any, owner: type) -> Any:
        if instance is None:
            return self
        value = instance.__dict__[self.compute.__name__] = self.compute(instance)
        return value


@dataclass(frozen=True)
class Call:
    """A model function and its arguments, safe from later edits to them."""

    function: Callable[..., Any]
    formula: str
    table: Table
    weights: Any
    env: Mapping[str, Any] | None
    options: Mapping[str, Any]

    @classmethod
    def of(
        cls, function: Callable[..., Any], formula: str, data: Any, weights: Any, env: Any, **options: Any
    ) -> "Call":
        if isinstance(env, Mapping):
            env = {name: snapshot(value) for name, value in env.items()}
        table = Table.of(data).snapshot()
        return cls(function, formula, table, snapshot_weights(weights), env, copy.deepcopy(options))

    def frame(self, **how: Any) -> ModelFrame:
        """Evaluate the formula on the data."""
        return model_frame(self.formula, self.table, weights=self.weights, env=self.env, **how)

    def __str__(self) -> str:
        defaults = self.function.__kwdefaults__ or {}
        given = {"weights": self.weights, **self.options}
        shown = [f"{name}={_code(v)}" for name, v in given.items() if _code(v) != _code(defaults.get(name))]
        return f"{self.function.__name__}({', '.join([_code(' '.join(self.formula.split())), *shown])})"


def _code(value: Any) -> str:
    """An argument, as it would be typed."""
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, np.generic | np.ndarray | pd.Series | ExtensionArray | list | tuple):
        return repr(np.asarray(value).tolist()) if np.size(value) <= 6 else f"<{len(value)} values>"  # type: ignore[arg-type]
    return repr(value)


class Fit:
    """A fitted model. It cannot be changed; ``update`` makes another."""

    def __init__(self, call: Call, frame: ModelFrame) -> None:
        self._call, self._frame = call, frame

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):
            raise AttributeError(f"A fit cannot be changed. To refit, use fit.update({name}=...).")
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        call, design = self._call, self._frame.design
        weights = [call.weights] if isinstance(call.weights, str) else []
        table = call.table.select([*design.data_columns, *weights])
        table = table.withholding([name for name in design.parsed.subtracted_columns if name not in weights])
        call = replace(call, table=table, env=design.env)
        if isinstance(call.weights, pd.Series):  # it may have more rows than the data
            call = replace(call, weights=aligned(call.weights, table.index, "weights"))
        return without_remnants(self.__dict__ | {"_call": call}, design.scales, Fit)

    # A fit never changes, and a copy made as a pickle is would lose the columns that an update may need.
    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __repr__(self) -> str:
        return f"<{self._call} on {counted(self.nobs, 'row')}>"

    @property
    def formula(self) -> str:
        """The formula, as it was given."""
        return self._call.formula

    @property
    def nobs(self) -> int:
        """The number of rows used. R: ``nobs``."""
        return len(self._frame.rows)

    def update(self, formula: str | None = None, **changes: Any) -> Self:
        """Fit again, with another formula, other data or other arguments. R: ``update``.

        Parameters
        ----------
        formula : str, optional
            A dot stands for that side of the old formula, as in ``". ~ . + z"``.
        **changes
            ``data``, or any other argument of the model function.

        Examples
        --------
        >>> fit = fs.lm("mpg ~ wt", fs.datasets.load("mtcars"))
        >>> fit.update(". ~ . + hp").formula
        'mpg ~ wt + hp'
        """
        call = self._call
        known = inspect.signature(call.function).parameters
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in known.values()):
            for name in changes.keys() - known.keys():
                raise Error(
                    f"{call.function.__name__} has no argument {name!r}. It takes {', '.join(known)}."
                )
        text = call.formula if formula is None else update_formula(self._frame.design, formula)
        old = {"data": call.table, "weights": call.weights, "env": call.env, **self._kept_options(changes)}
        if "data" in changes and not (is_partitioned(call.table) or is_partitioned(changes["data"])):
            new = Table.of(changes["data"])
            if "weights" not in changes:
                old["weights"] = carried_weights(call.weights, call.table, new)
            if call.env and "env" not in changes:
                used = tuple(name for name in self._frame.design.env_columns if name in text)
                old["env"] = carried_env(call.env, used, call.table, new)
        return call.function(text, **old | changes)

    def plot(self, kind: str = "fit", *, ax: Any = None, **options: Any) -> Any:
        """Draw the fit with matplotlib. R: ``plot``, ``termplot``.

        Parameters
        ----------
        kind : str
            ``"fit"`` is the data with a curve, surface, decision regions or density, or ``"terms"`` when
            there are too many predictors for that. A regression also has ``"terms"``; ``"diagnostics"``,
            or singly ``"residuals"``, ``"qq"``, ``"scale"`` and ``"influence"``; ``"leverage"``;
            ``"weights"`` and ``"matrix"``. A tuned fit has ``"tuning"``, and ridge has ``"path"``.
        ax : Axes or array of Axes, optional
            Where to draw: one for each panel. By default, a new figure.
        **options
            ``x`` names the data columns to draw along. ``at`` holds other columns at chosen values, or for
            ``"weights"`` gives the points. A regression's ``"fit"`` and ``"terms"`` take ``interval``,
            ``level`` and ``robust`` as ``predict`` does. ``points=False`` hides the rows, and ``color``
            and ``label`` set a curve's.

        Returns
        -------
        Axes or ndarray of Axes
            What was drawn on: a flat array if there are several panels.

        Examples
        --------
        >>> fit = fs.lm("log(dist) ~ poly(speed, 2)", fs.datasets.load("cars"))
        >>> ax = fit.plot()
        >>> ax.get_xlabel(), ax.get_ylabel(), len(fit.plot("diagnostics"))
        ('speed', 'log(dist)', 4)
        """
        from formulasmooth._plots.kinds import plot

        return plot(self, kind, ax, options)

    def _kept_options(self, changes: Mapping[str, Any]) -> Mapping[str, Any]:
        """The arguments that an update with these changes carries over."""
        return self._call.options

    def _series(self, values: Any, name: str) -> pd.Series:
        return pd.Series(values, index=self._frame.rows.index.copy(), name=name, copy=True)

    def _on_rows(self, argument: str, values: Any) -> pd.Series:
        """A value for each row used, from a column name, a Series, or an array for those rows or for all."""
        rows = self._frame.rows
        if isinstance(values, str):
            values = self._call.table.column(values)
        if isinstance(values, pd.Series):
            for_all = values.index.equals(rows.input_index)
        else:
            for_all = not (isinstance(values, Sized) and len(values) == len(rows))
        if for_all and rows.kept is not None:
            return aligned(values, rows.input_index, argument).iloc[rows.kept]
        return aligned(values, rows.index, argument)

    def _codes(self, argument: str, groups: Any) -> Positions:
        """A code from 0 up for the group of each row used."""
        rows, labels = self._frame.rows, self._on_rows(argument, groups)
        try:
            codes = pd.factorize(labels)[0]
        except TypeError as error:
            raise Error(f"{argument} must hold one label in each row ({error}).") from None
        if (codes < 0).any():
            raise Error(
                f"{argument} is missing in rows {listing(rows.index[codes < 0])}, which the fit uses. "
                "Fill those in, or drop the rows and fit again."
            )
        return codes

    def _dropped_lines(self) -> list[str]:
        """R's line on missing rows, and ours on rows of weight zero."""
        counts = {"missingness": self._frame.n_missing, "zero weight": self._frame.n_zero_weight}
        return [f"  ({counted(n, 'observation')} deleted due to {why})" for why, n in counts.items() if n]

    def _notes(self) -> list[str]:
        """Sentences for the foot of the summary."""
        return list(self._frame.notes)

    def _summary(self, *blocks: Block, notes: tuple[str, ...] = ()) -> Summary:
        """The blocks, between the call and the notes."""
        return Summary((Text([str(self._call)], "Call:"), *blocks, Notes([*self._notes(), *notes])))
