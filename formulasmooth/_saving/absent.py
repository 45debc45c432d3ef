"""What stands in for the rows of a fit that was saved without them. Any use of them is an error."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn, cast

from formulasmooth._base.remedies import Undefined
from formulasmooth._dask.partitions import Partitions, is_partitioned
from formulasmooth._dask.source import Partitioned
from formulasmooth._formula import Table
from formulasmooth._state.source import RowSource, Totals

REMEDY = "Fit again with fit.update(data=frame)."


def refuse(*_: Any, **__: Any) -> NoReturn:
    raise Undefined(
        "This needs the fit's rows, and it was saved without them: with rows=False, or from a Dask frame. "
        f'predict(new), tidy() and Wald limits (method="wald" in a glm\'s confint) still work. {REMEDY}'
    )


class Absent:
    """A part of a fit of which only the given attributes were saved."""

    def __init__(self, **saved: Any) -> None:
        vars(self).update(saved)

    __len__ = __getitem__ = __iter__ = __eq__ = __array__ = __array_ufunc__ = __getattr__ = refuse

    def __repr__(self) -> str:
        return "<values that were not saved>"


class AbsentWeights:
    """Weights that were an array. An update must be given them again."""

    __repr__ = Absent.__repr__


class NoTable(Partitions):
    """The names of the columns. As with a Dask frame, an update cannot match other rows with these."""

    def __init__(self, names: tuple[str, ...]) -> None:
        self.names = names

    __len__ = _column = _select = take = to_pandas = __getattr__ = refuse


@dataclass(frozen=True, eq=False)
class NoRows(RowSource):
    """A source that refuses every pass. ``saved`` is what its file held, for saving it again."""

    in_memory = False

    saved: Mapping[str, Any]

    reduce = map = quartiles = collect = smoother_rows = refuse
    total_squares = property(refuse)

    @property
    def n(self) -> int:
        return self.saved["count"]

    @property
    def totals(self) -> Totals:
        return Totals(*self.saved["weight_totals"])

    def map_new(self, work: Callable[[Table, Any], Any], new: Any, weights: Any) -> Any:
        if is_partitioned(new):
            return Partitioned.map_new(cast(Partitioned, self), work, new, weights)
        return super().map_new(work, new, weights)
