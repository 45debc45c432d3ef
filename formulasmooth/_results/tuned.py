"""What a result says about its tuning value."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._base.arrays import Vector
from formulasmooth._formula import ModelFrame
from formulasmooth._report.numbers import number
from formulasmooth._results.fit import Call
from formulasmooth._results.regression import Regression
from formulasmooth._smoothing.tuning import Search, Tuned

CHOSEN = {"loocv": "chosen by leave-one-out error", "gcv": "chosen by GCV", "edf": "chosen to match edf"}


def tuning_value(tuned: Tuned, names: Sequence[str]) -> Any:
    """The value as users get it: a number, or a Series with a bandwidth for each of several predictors."""
    values = np.array(tuned.value, dtype=float).ravel()
    if tuned.argument == "bandwidth" and len(names) > 1:
        return pd.Series(np.resize(values, len(names)), index=list(names), name=tuned.argument)
    return int(values[0]) if tuned.argument == "k" else float(values[0])


def tuning_text(tuned: Tuned, names: Sequence[str]) -> str:
    """The value, and how it was chosen."""
    value = tuning_value(tuned, names)
    if isinstance(value, pd.Series):
        text = ", ".join(f"{number(each)} for {name}" for name, each in value.items())
    else:
        text = str(value) if isinstance(value, int) else number(value)
    if tuned.remarks:
        return f"{text} (chosen automatically)"
    return text if tuned.chosen_by == "user" else f"{text} ({CHOSEN[tuned.chosen_by]})"


def tuning_notes(tuned: Tuned) -> list[str]:
    """What a reader should know about a value that was chosen from the data."""
    if tuned.chosen_by not in ("loocv", "gcv"):
        return []
    name = tuned.argument
    notes = [
        f"The fit is linear only given the {name} that was chosen from these data. "
        "Degrees of freedom, standard errors and tests do not allow for that choice."
    ]
    if tuned.remarks:
        notes.append(f"In choosing the {name}, {', and '.join(tuned.remarks)}. The fit uses every row.")
    if tuned.edge:
        extreme = "smoothest" if tuned.edge == "smooth" else "roughest"
        notes.append(f"The best {name} is at the edge of the range searched, where the fit is {extreme}.")
    criterion = "auto" if tuned.remarks else tuned.chosen_by
    if tuned.edge == "rough" and tuned.search and np.isnan(getattr(tuned.search, criterion)).any():
        notes.append("Rougher fits were skipped, as in each of them some row decides its own fitted value.")
    return notes


def tuning_table(argument: str, search: Search, names: Sequence[str]) -> pd.DataFrame:
    """A row for each candidate: its value, or a bandwidth for each of these predictors, and its scores."""
    values = search.values.reshape(len(search.edf), -1).astype(int if argument == "k" else float)
    columns = [argument] if values.shape[1] == 1 else [f"{argument}[{name}]" for name in names]
    table = pd.DataFrame(values, columns=columns).assign(edf=search.edf, loocv=search.loocv, gcv=search.gcv)
    return table if search.auto is None else table.assign(auto=search.auto)


def kept_options(argument: str, options: Mapping[str, Any], changes: Mapping[str, Any]) -> Mapping[str, Any]:
    """What an update carries over. A tuning value and ``edf`` set one thing, so either replaces both."""
    pair = (argument, "edf")
    replaced = pair if any(changes.get(name) is not None for name in pair) else ()
    return {name: value for name, value in options.items() if name not in replaced}


class TunedFit(Regression):
    """A regression with a tuning value, which is the attribute of its argument's name."""

    def __init__(
        self, call: Call, frame: ModelFrame, tuned: Tuned, y: Vector, names: Sequence[str] = ()
    ) -> None:
        super().__init__(call, frame, tuned.smoother, y)
        self._tuned, self._coordinates = tuned, tuple(names)

    def _value(self, argument: str) -> Any:
        if argument != self._tuned.argument:
            method = self._call.function.__name__
            raise AttributeError(
                f"A {method} fit has no {argument}. Its tuning value is {self._tuned.argument}."
            )
        return tuning_value(self._tuned, self._coordinates)

    @property
    def tuning(self) -> pd.DataFrame:
        """The search: a row for each candidate tried, with its value, ``edf``, ``loocv`` and ``gcv``.

        A criterion is NaN where the candidate was skipped. Without a search, the one row is the fit's.
        Where ``"auto"`` departed from the textbook criterion, its own scores are in a column ``auto``.

        Examples
        --------
        >>> fit = fs.knn("dist ~ speed", fs.datasets.load("cars"))
        >>> round(float(fit.tuning["loocv"].min()), 2), round(fit.loocv, 2)
        (249.62, 249.62)
        """
        name, search = self._tuned.argument, self._tuned.search
        if search is None:
            search = Search(*(np.array([v]) for v in (self._value(name), self.edf, self.loocv, self.gcv)))
        return tuning_table(name, search, self._coordinates)

    def _kept_options(self, changes: Mapping[str, Any]) -> Mapping[str, Any]:
        return kept_options(self._tuned.argument, self._call.options, changes)

    def _notes(self) -> list[str]:
        return [*super()._notes(), *tuning_notes(self._tuned)]
