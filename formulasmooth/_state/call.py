"""A model function and its arguments."""

import copy
import inspect
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from formulasmooth._formula import ModelFrame, Table, model_frame
from formulasmooth._formula.snapshot import snapshot, snapshot_weights
from formulasmooth._smoothing import recalled


@dataclass(frozen=True)
class Call:
    """A model function and its arguments, safe from later edits to them."""

    function: Callable[..., Any]
    formula: str
    table: Table
    weights: Any
    env: Mapping[str, Any] | None
    options: Mapping[str, Any]
    printed: str = ""  # for a loaded fit, the call as it printed when it was saved

    @classmethod
    def of(
        cls, function: Callable[..., Any], formula: str, data: Any, weights: Any, env: Any, **options: Any
    ) -> "Call":
        if isinstance(env, Mapping):
            env = {name: snapshot(value) for name, value in env.items()}
        table = Table.copy_of(data)
        immutable = str | float | int | None
        options = {k: v if isinstance(v, immutable) else copy.deepcopy(v) for k, v in options.items()}
        return cls(function, formula, table, snapshot_weights(weights), env, options)

    def frame(self, **how: Any) -> ModelFrame:
        """Evaluate the formula on the data."""
        saved = recalled("frame")
        return saved or model_frame(self.formula, self.table, weights=self.weights, env=self.env, **how)

    def __str__(self) -> str:
        if self.printed:
            return self.printed
        defaults, given = _defaults(self.function), {"weights": self.weights, **self.options}
        shown = [f"{name}={_code(v)}" for name, v in given.items() if _code(v) != _code(defaults.get(name))]
        return f"{self.function.__name__}({', '.join([_code(' '.join(self.formula.split())), *shown])})"


@cache
def _defaults(function: Callable[..., Any]) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters.values()
    return {each.name: each.default for each in parameters if each.default is not each.empty}


def _code(value: Any) -> str:
    """An argument, as it would be typed."""
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, np.generic | np.ndarray | pd.Series | ExtensionArray | list | tuple):
        return repr(np.asarray(value).tolist()) if np.size(value) <= 6 else f"<{len(value)} values>"  # type: ignore[arg-type]
    return value.__name__ if isinstance(value, type) else repr(value)
