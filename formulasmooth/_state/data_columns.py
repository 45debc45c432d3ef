"""The data columns that a fit's formula reads, from which grids of new rows are made."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from formulasmooth._base import Error, Positions, example_rows, listing
from formulasmooth._formula.values import Factor, Times, collation_key, label, numbers
from formulasmooth._report import number
from formulasmooth._smoothing import members
from formulasmooth._state.fit import FitState


class DataColumn:
    """One data column on the rows of a fit. ``values`` holds numbers, days or the codes of levels."""

    def __init__(self, state: FitState, name: str, series: pd.Series, value: Any) -> None:
        rows = state.frame.rows
        self.name, kept = name, slice(None) if rows.kept is None else rows.kept
        self.times = value if isinstance(value, Times) else None
        factors = [factor for factor in state.design.all_factors if name in factor.sources]
        # factor(round(x)) may be undefined between the observed values, and cut(x, 3) beyond them.
        self.in_factor = bool(factors)
        if isinstance(value, Factor) and value.kind == "text":
            levels = tuple(sorted(value.levels, key=collation_key))
            value = Factor(value.codes_in(levels), levels, "text")
        self.values: Any = (value.codes if isinstance(value, Factor) else numbers(value))[kept]
        self.labels: list[str] | None = None  # of the levels
        if not (factors or isinstance(value, Factor)):
            return
        codes, distinct = pd.factorize(self.values, sort=True, use_na_sentinel=False)
        if isinstance(value, Factor) or len(distinct) <= max(len(factor.labels) for factor in factors):
            examples = example_rows(codes)
            own = [factor for factor in state.design.factors if factor.sources == (name,)]
            order = np.argsort(rows.values[own[0].name][examples], kind="stable") if own else slice(None)
            self._levels = series.iloc[np.arange(len(series))[kept][examples[order]]]
            self.values = np.argsort(np.arange(len(distinct))[order])[codes]
            self.labels = [label(level) for level in self._levels]

    @property
    def discrete(self) -> bool:
        return self.labels is not None

    def raw(self, values: Any) -> Any:
        """Numbers or level codes, converted back to the column's own type."""
        if self.discrete:
            return self._levels.array.take(np.asarray(values, dtype=np.intp))
        if self.times:
            return Times(np.asarray(values), self.times.kind, self.times.zone).to_pandas()
        return values

    def text(self, value: Any) -> str:
        if self.labels is not None:
            return self.labels[int(value)]
        return label(self.raw([value])[0]) if self.times else number(float(value))


class Groups(NamedTuple):
    """The combinations of some discrete columns that occur in the rows."""

    heading: str
    labels: list[str]
    codes: Positions  # of each row
    values: dict[str, Positions]  # of each combination, by column

    def members(self) -> list[Any]:
        """The rows of each combination."""
        return [slice(None)] if len(self.labels) == 1 else members(self.codes, len(self.labels))


C = TypeVar("C", bound=DataColumn)


class DataColumns(Generic[C]):
    """A fit's predictors as data columns. Each is read when it is first used, by the class ``column``."""

    def __init__(self, state: FitState, column: Callable[[FitState, str, pd.Series, Any], C]) -> None:
        self._column = column
        design = state.design
        self.state, self._read = state, dict[str, C]()
        self.table = design.with_env_columns(state.call.table)
        self._evaluator = design.evaluator(self.table)
        known = design.learnt.columns
        reads = (name for part in design.parsed.predictors for name in part.reads if name in known)
        self.needed = list(dict.fromkeys(reads))  # all that a prediction reads, with the offsets' columns
        in_terms = {name for part in design.parsed.variables for name in part.reads}
        self.predictors = [name for name in self.needed if name in in_terms]

    def __getitem__(self, name: str) -> C:
        if name not in self._read:
            series, value = self.table.column(name), self._evaluator.column(name)
            self._read[name] = self._column(self.state, name, series, value)
        return self._read[name]

    def require(self, argument: str, names: Sequence[Any]) -> None:
        """Refuse names that are not the fit's predictors."""
        for name in names:
            if name not in self.predictors:
                raise Error(
                    f"{argument} names {name!r}, which is not a predictor column of "
                    f"{self.state.call.formula!r}. Those are: {listing(self.predictors, 20) or 'none'}."
                )

    def groups(self, names: Sequence[str]) -> Groups:
        """The combinations of these columns, in the order of their levels. No columns give one group."""
        codes = np.zeros(self.state.n, dtype=np.intp)
        for name in names:
            own = self[name].values
            own = own if self[name].discrete else np.unique(own, return_inverse=True)[1]
            codes = pd.factorize(codes * (own.max() + 1) + own, sort=True)[0]
        examples = example_rows(codes)
        values = {name: self[name].values[examples] for name in names}
        parts = [map(self[name].text, values[name]) for name in names]
        labels = [", ".join(each) for each in zip(*parts, strict=True)] or [""]
        return Groups(", ".join(names), labels, codes, values)
