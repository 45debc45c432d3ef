"""The state of a density estimate."""

from collections.abc import Callable
from dataclasses import dataclass

from formulasmooth._base import Matrix, Vector
from formulasmooth._formula import DesignRows
from formulasmooth._numerics import Kernel
from formulasmooth._state.fit import FitState
from formulasmooth._state.predictor import Predictor


@dataclass(frozen=True, eq=False, kw_only=True)
class DensityPredictor(Predictor):
    """A kernel density estimate of one or two variables. It holds the rows, as a local smoother does."""

    names: tuple[str, ...]
    x: Matrix  # a column per variable
    bounds: Matrix  # the two limits of each variable
    kernel: Kernel
    bandwidths: Vector
    density: Callable[[Matrix], Vector]  # the estimate at points with a column per variable
    remarks: tuple[str, ...] = ()  # on the choice of bandwidths
    holds_rows = True

    def probe(self, rows: DesignRows) -> list[Matrix]:
        return [self.density(rows.coordinates().x)]

    def table_rows(self) -> dict[str, str | float]:
        widths = zip(self.names, self.bandwidths.tolist(), strict=True)
        return {"Kernel": self.kernel.name, **{f"Bandwidth of {name}": width for name, width in widths}}


@dataclass(frozen=True, eq=False)
class DensityState(FitState):
    """A fit that has no response."""

    predictor: DensityPredictor
