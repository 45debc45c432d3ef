"""How the tuning value of a fit came about, as users see it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._report import number, printed
from formulasmooth._smoothing.tuning import Search, TuningChoice

CHOSEN = {
    "loocv": "chosen by leave-one-out error",
    "gcv": "chosen by GCV",
    "edf": "chosen to match edf",
    "dpill": "chosen by the plug-in rule",
}
SKIPPED = "Rougher fits were skipped, as in each of them some row decides its own fitted value."


@dataclass(frozen=True)
class Tuning:
    """The outcome of ``tune``, and the names of the predictors that have a bandwidth each."""

    tuned: TuningChoice
    names: tuple[str, ...] = ()
    measure: str = "Estimated mean squared error"  # what the criteria estimate
    share: float = 1.0  # of the squared error, summed over the responses, that this measure is

    @property
    def argument(self) -> str:
        return self.tuned.argument

    @property
    def from_data(self) -> bool:
        """Whether a criterion chose the value, so that it depends on the response."""
        return self.tuned.chosen_by in ("loocv", "gcv", "dpill")

    @property
    def value(self) -> Any:
        """A number, or a Series with a bandwidth for each of several predictors."""
        values = np.array(self.tuned.value, dtype=float).ravel()
        if self.argument == "bandwidth" and len(self.names) > 1:
            return pd.Series(np.resize(values, len(self.names)), index=list(self.names), name=self.argument)
        return int(values[0]) if self.argument == "k" else float(values[0])

    def setting(self) -> tuple[str, str]:
        """A summary's line on the value and how it was chosen."""
        if isinstance(value := self.value, pd.Series):
            text = ", ".join(f"{number(each)} for {name}" for name, each in value.items())
        else:
            text = str(value) if isinstance(value, int) else number(value)
        how = "chosen automatically" if self.tuned.remarks else CHOSEN.get(self.tuned.chosen_by)
        return "k" if self.argument == "k" else self.argument.capitalize(), f"{text} ({how})" if how else text

    def notes(self) -> list[str]:
        """What a reader should know about the search."""
        tuned, name, notes = self.tuned, self.argument, []
        if tuned.remarks:
            notes.append(f"In choosing the {name}, {', and '.join(tuned.remarks)}. The fit uses every row.")
        if tuned.edge:
            extreme = "smoothest" if tuned.edge == "smooth" else "roughest"
            notes.append(f"The best {name} is at the edge of the range searched, where the fit is {extreme}.")
        criterion = "auto" if tuned.remarks else tuned.chosen_by
        if tuned.edge == "rough" and tuned.search and np.isnan(getattr(tuned.search, criterion)).any():
            notes.append(SKIPPED)
        return notes

    def table(self, search: Search) -> pd.DataFrame:
        """A row for each candidate: its value, or a bandwidth for each predictor, and its scores."""
        argument = self.argument
        values = search.values.reshape(len(search.edf), -1).astype(int if argument == "k" else float)
        columns = [argument] if values.shape[1] == 1 else [f"{argument}[{name}]" for name in self.names]
        scores = {"loocv": search.loocv, "gcv": search.gcv, "auto": search.auto}
        shown = {name: self.share * each for name, each in scores.items() if each is not None}
        return printed(pd.DataFrame(values, columns=columns).assign(edf=search.edf, **shown))
