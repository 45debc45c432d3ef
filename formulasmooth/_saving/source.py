"""The source of a loaded fit: what its file says of the rows, and the rows if they are attached."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import pandas as pd

from formulasmooth._base import Deferred, Error, Positions, Undefined, cached
from formulasmooth._dask.source import map_any_data
from formulasmooth._formula import Table
from formulasmooth._state import FitState, InMemory, SummarisedSource

REMEDY = "Fit again with fit.update(data=frame)."
STILL = 'predict(new), tidy() and Wald limits (method="wald" in a glm\'s confint) still work.'


def refuse() -> NoReturn:
    raise Undefined(
        "This needs the fit's rows, and it was saved without them: with rows=False, or from a Dask frame. "
        f"{STILL} {REMEDY}"
    )


class UnsavedWeights:
    """Marks weights that were an array, in a file without rows. An update must be given them again."""

    def __repr__(self) -> str:
        return "<values that were not saved>"


class LazyTable(Table):
    """A table that is read when more than its names or its length is needed."""

    def __init__(self, names: tuple[str, ...], length: int, read: Callable[[], Table]) -> None:
        self.names, self._length, self._table = names, length, Deferred(read)

    def __len__(self) -> int:
        return self._length

    @property
    def index(self) -> pd.Index:
        return self.snapshot().index

    @property
    def learnt(self) -> Mapping[str, Any]:  # type: ignore[override]
        return self.snapshot().learnt

    def snapshot(self) -> Table:
        return self._table.value

    def take(self, positions: Positions) -> Table:
        return self.snapshot().take(positions)

    def _column(self, position: int) -> pd.Series:
        return self.snapshot().raw(self.names[position])

    def _select(self, positions: list[int]) -> Table:
        return self.snapshot().select(self.names[at] for at in positions)


@dataclass(frozen=True, eq=False)
class SavedSource(SummarisedSource):
    """A source without rows. Every pass goes through ``collect``, which refuses."""

    in_memory = False

    has_summary: bool = False  # whether the statistics hold all that a summary reads from the rows

    @property
    def why_no_summary(self) -> str:
        return "" if self.has_summary else f"It was saved without its rows. {REMEDY}"

    def collect(self) -> InMemory:
        refuse()

    def rebuilt(self) -> FitState:
        """The model on its rows, at the saved solution."""
        refuse()

    map_new = map_any_data


@dataclass(frozen=True, eq=False, kw_only=True)
class AttachedSource(SavedSource):
    """A source whose rows are read, and whose fit is rebuilt on them, when each is first needed."""

    in_memory = True

    rows: Deferred[InMemory]
    rebuild: Callable[[], FitState]

    @cached
    def _outcome(self) -> FitState | str:
        """The rebuilt fit, or why there is none. A failure is not tried again."""
        try:
            return self.rebuild()
        except Error as error:
            return f"The diagnostics cannot be rebuilt from the saved rows. {error} {STILL}"

    @property
    def why_no_summary(self) -> str:
        return self._outcome if isinstance(self._outcome, str) else ""

    def collect(self) -> InMemory:
        return self.rows.value

    def rebuilt(self) -> FitState:
        if isinstance(self._outcome, str):
            raise Undefined(self._outcome)
        return self._outcome
