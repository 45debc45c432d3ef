"""The covariance of estimates from a stratified sample, by linearisation (Binder 1983)."""

from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._base import Error, Matrix, listing, warn
from formulasmooth._formula.weights import aligned
from formulasmooth._numerics import stack, triangle_of
from formulasmooth._numerics.group_columns import totals_by
from formulasmooth._report import degrees
from formulasmooth._state.clusters import cell_scores, combined, named_by, one_way, spelt
from formulasmooth._state.equations import Equations, Sandwich
from formulasmooth._state.source import InMemory, RowSource


def stratified(equations: Equations, strata: Any, cluster: Any) -> Sandwich:
    """R: ``survey::svyglm`` with ``nest=TRUE``. The units are the clusters, or else the rows."""
    state, ways = equations.state, {"strata": strata}
    if cluster is not None:
        ways["cluster"] = one_way(state, cluster, "strata=")
    cells, nested = cell_scores(equations, ways)
    stratum = cells.codes[0]
    sizes = units_sampled(state.source, **ways).reindex(spelt(cells.labels[0]))
    scale = np.sqrt(sizes / (sizes - 1))

    def of_rows(part: InMemory, given: Any) -> Matrix:
        codes, labels = part.groups("strata", given)
        return equations.scores(part).triangle(scale.reindex(spelt(labels)).to_numpy()[codes])

    if cluster is None:
        units, squares = state.n, state.source.reduce(of_rows, stack, strata=strata)
    else:
        units, squares = len(stratum), triangle_of(cells.sums * scale.to_numpy()[stratum, None])
    means = totals_by(stratum, cells.sums, len(sizes)) / np.sqrt(sizes.to_numpy() - 1)[:, None]
    meat = combined(equations, [(1, squares), (-1, means)], " in strata")
    design_df = units - len(sizes)
    if (df := design_df + 1 - (state.n - equations.cluster_df_residual)) <= 0:
        warn(f"The design has {design_df} df, which the coefficients use up. Tests take all {design_df}.")
        df = design_df
    counts = f"{len(sizes)} strata, {units} {'rows' if cluster is None else 'clusters'}"
    name = f"stratified{named_by([strata])} ({counts}), with tests on {degrees(df)} df"
    return Sandwich(equations.completed(meat, nested), name, df, most_equations=design_df)


def units_sampled(source: RowSource, **ways: Any) -> pd.Series:
    """The number of clusters, or else rows, in each stratum. Those that the fit dropped count, as in R."""
    names = list(ways)

    def of_part(part: InMemory, *given: Any) -> pd.DataFrame:
        columns = [part.call.table.column(each) if isinstance(each, str) else each for each in given]
        try:
            columns = [aligned(each, part.frame.rows.input_index, "strata") for each in columns]
        except Error:  # the labels are those of the rows used
            columns = list(map(part.per_row, names, columns))
        labels = pd.DataFrame({name: each.array for name, each in zip(names, columns, strict=True)})
        return labels.groupby(names, observed=True, sort=False).size().reset_index(name="rows")

    cells = source.reduce(of_part, pd.concat, with_empty=True, **ways)
    by_stratum = cells.assign(**{name: spelt(cells[name]) for name in names}).groupby("strata", sort=False)
    sizes = by_stratum["cluster"].nunique() if "cluster" in ways else by_stratum["rows"].sum()
    if (lonely := sizes.index[sizes < 2]).size:
        raise Error(
            f"There is only one {'cluster' if 'cluster' in ways else 'row'} in stratum {listing(lonely)}, "
            "and a stratum needs two to show its variance. Merge it with a similar stratum."
        )
    return sizes
