"""What the bases of an additive model learn from rows in partitions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from formulasmooth._base import Error, Matrix, Vector, fieldwise
from formulasmooth._dask.sample import MOST_DISTINCT
from formulasmooth._dask.source import Partitioned
from formulasmooth._formula import DesignRows
from formulasmooth._numerics import distinct


@dataclass(frozen=True)
class PartitionedRows:
    """The rows of a Dask frame, with each spline's distinct points and each variable's mean."""

    source: Partitioned
    found: Mapping[tuple[str, ...], Matrix]
    means: Mapping[str, float]

    @classmethod
    def of(cls, source: Partitioned, knots: Mapping[str, Vector]) -> "PartitionedRows":
        """One pass. Where the knots are given, or there are none, a variable's two ends are enough."""
        smooths = source.design.all_smooths
        names = list(dict.fromkeys(name for smooth in smooths for name in smooth.variables))
        read = (name for smooth in smooths for name in (*smooth.variables, smooth.by) if name)
        wanted: dict[tuple[str, ...], bool] = {(name,): False for name in read}
        for smooth in smooths:
            margins = [smooth.variables] if smooth.kind == "s" else [(name,) for name in smooth.variables]
            for margin in margins:  # the variables of each basis that the smooth is made of
                placed = smooth.bases == ("re",) or all(len(knots.get(name, ())) > 2 for name in margin)
                wanted[margin] = wanted.get(margin, False) or not placed

        def reduced(margin: tuple[str, ...], points: Matrix) -> Matrix:
            if not wanted[margin]:
                return np.array([points.min(axis=0), points.max(axis=0)])
            unique = distinct(points[:, 0])[:, None] if len(margin) == 1 else np.unique(points, axis=0)
            return unique[: MOST_DISTINCT + 1]

        def of_part(part: Any) -> tuple[list[Matrix], Vector]:
            values = part.frame.rows.values
            points = [reduced(each, np.column_stack([values[name] for name in each])) for each in wanted]
            return points, np.array([values[name].sum(dtype=float) for name in names])

        def union(parts: Sequence[list[Matrix]]) -> list[Matrix]:
            return [reduced(each, np.vstack(own)) for each, *own in zip(wanted, *parts, strict=True)]

        points, sums = source.reduce(of_part, fieldwise(union, sum))
        for margin, own in zip(wanted, points, strict=True):
            if len(own) > MOST_DISTINCT:
                raise Error(
                    f"The knots of {', '.join(margin)} are placed among its distinct values, and the "
                    f"partitions hold more than {MOST_DISTINCT:,} of those. Give knots=, or round the values."
                )
        means = dict(zip(names, sums / source.n, strict=True))
        return cls(source, dict(zip(wanted, points, strict=True)), means)

    def __len__(self) -> int:
        return self.source.n

    def values(self, names: tuple[str, ...]) -> tuple[Vector, ...]:
        return tuple(np.array(column) for column in self.found[names].T)

    def each(self, work: Callable[[DesignRows], list[Any]]) -> list[Any]:
        return self.source.reduce(lambda part: work(part.frame.rows), lambda parts: list(chain(*parts)))
